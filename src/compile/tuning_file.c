#include "compile/tuning_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/replace.h"
#include "runtime/cache.h"
#include "runtime/driver.h"

#define VERSION "1"
#define HEADING "tenter tuning " VERSION "\n"

const char *tuning_path(arena *memory, const options *settings, const target *machine) {
  const char *folder = settings->tuning_cache ? cache_folder(memory, settings) : NULL;
  if (!folder) return NULL;
  return format_string(memory, "%s/tuning-" VERSION "-%s-%s-%dx-%lldk.txt", folder,
                       driver_for(settings)->name, machine->architecture, machine->processors,
                       (long long)machine->l2_bytes >> 10);
}

const char *choice_string(arena *memory, const plan_choice *choice) {
  text out = {.memory = memory};
  for (int i = 0; i < KNOB_COUNT; i++) {
    if (choice->settings[i])
      text_print(&out, "%s%s=%d", out.length ? " " : "", knobs[i].name, choice->settings[i]);
  }
  return text_string(&out);
}

static bool read_entry(arena *memory, char *at, tuning_entry *read) {
  while (*at != '\t') {
    size_t length = strcspn(at, "=");
    int i = 0;
    while (i < KNOB_COUNT &&
           (strlen(knobs[i].name) != length || strncmp(at, knobs[i].name, length) != 0))
      i++;
    if (i == KNOB_COUNT || !at[length]) return false;
    long setting = strtol(at + length + 1, &at, 10);
    if (setting < knobs[i].least || setting > knobs[i].most) return false;
    read->choice.settings[i] = (int)setting;
    at += *at == ' ';
  }
  read->speed_percent = (int)clamp(strtol(at + 1, &at, 10), 0, INT32_MAX);
  if (*at != '\t' || !strchr(at, '\n')) return false;
  at[strcspn(at, "\r\n")] = '\0';
  read->key = printable_string(memory, format_string(memory, "%s", at + 1));
  return true;
}

static void close_file(void *file) {
  fclose(file);
}

tuning_entries tuning_read(arena *memory, const char *path) {
  tuning_entries entries = {0};
  arena *scratch = arena_create_child(memory);
  char line[1024];
  FILE *file = path ? fopen(path, "re") : NULL;
  if (file) arena_defer(scratch, close_file, file);
  bool is_ours = file && fgets(line, sizeof line, file) && strcmp(line, HEADING) == 0;
  while (is_ours && fgets(line, sizeof line, file)) {
    tuning_entry read = {0};
    if (read_entry(memory, line, &read)) PUSH(memory, entries, read);
  }
  arena_destroy(scratch);
  return entries;
}

tuning *tuning_from(arena *memory, tuning_entries entries) {
  tuning *made = NEW(memory, tuning);
  made->choices.memory = memory;
  FOR_EACH (entry, entries) {
    *table_place(&made->choices, entry->key, strlen(entry->key)) =
        arena_copy(memory, &entry->choice, sizeof entry->choice);
  }
  return made;
}

static void print_entry(text *out, const tuning_entry *entry) {
  const char *settings = choice_string(out->memory, &entry->choice);
  if (*settings) text_print(out, "%s\t%d\t%s\n", settings, entry->speed_percent, entry->key);
}

void tuning_store(arena *scratch, const char *path, tuning_entries entries) {
  const tuning *fresh = tuning_from(scratch, entries);
  tuning_entries old = tuning_read(scratch, path);
  text out = {.memory = scratch};
  text_append(&out, HEADING);
  FOR_EACH (entry, old) {
    if (!table_find(&fresh->choices, entry->key, strlen(entry->key))) print_entry(&out, entry);
  }
  FOR_EACH (entry, entries) print_entry(&out, entry);
  create_folders_above(format_string(scratch, "%s", path));
  replace_file(scratch, path, &(file_piece){out.bytes, out.length}, 1);
}
