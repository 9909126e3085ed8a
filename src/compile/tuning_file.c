#include "compile/tuning_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/replace.h"
#include "runtime/cache.h"
#include "runtime/driver.h"

#define WORK "work="
#define VERSION "1"
#define HEADING "tenter tuning " VERSION "\n"

const char *tuning_path(arena *memory, const options *settings, const target *machine) {
  const char *folder = settings->tuning_cache ? cache_folder(memory, settings) : NULL;
  if (!folder) return NULL;
  return format_string(memory, "%s/tuning-" VERSION "-%s-%s-%dx-%lldk.txt", folder,
                       driver_for(settings)->name, machine->architecture, machine->processors,
                       (long long)machine->l2_bytes >> 10);
}

const char *choice_string(arena *memory, const tuning_entry *of) {
  text out = {.memory = memory};
  for (int i = 0; i < KNOB_COUNT; i++) {
    if (of->choice.settings[i])
      text_print(&out, "%s%s=%d", out.length ? " " : "", knobs[i].name, of->choice.settings[i]);
  }
  if (out.length && of->work.max)
    text_print(&out, " " WORK "%lld:%lld", (long long)of->work.min, (long long)of->work.max);
  return text_string(&out);
}

static bool read_work(char **at, interval *work) {
  work->min = strtoll(*at + strlen(WORK), at, 10);
  work->max = **at == ':' ? strtoll(*at + 1, at, 10) : 0;
  return **at == '\t' && work->min > 0 && work->min <= work->max && work->max < INT64_MAX / 2;
}

static bool read_entry(arena *memory, char *at, tuning_entry *read) {
  while (*at != '\t') {
    if (strncmp(at, WORK, strlen(WORK)) == 0) {
      if (!read_work(&at, &read->work)) return false;
      break;
    }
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
  made->entries.memory = memory;
  FOR_EACH (entry, entries) {
    const void **place = table_place(&made->entries, entry->key, strlen(entry->key));
    if (!*place) *place = NEW(memory, tuning_entries);
    tuning_entry own = *entry;
    own.key = format_string(memory, "%s", entry->key);
    PUSH(memory, *(tuning_entries *)*place, own);
  }
  return made;
}

bool entries_collide(const tuning_entry *a, const tuning_entry *b) {
  return strcmp(a->key, b->key) == 0 &&
         (!a->work.max || !b->work.max ||
          (a->work.min <= b->work.max && b->work.min <= a->work.max));
}

tuning_entries tuning_merge(arena *memory, tuning_entries old, tuning_entries fresh) {
  tuning_entries all = {0};
  FOR_EACH (entry, old) {
    bool is_replaced = false;
    FOR_EACH (other, fresh) is_replaced |= entries_collide(entry, other);
    if (!is_replaced) PUSH(memory, all, *entry);
  }
  FOR_EACH (entry, fresh) {
    if (*choice_string(memory, entry)) PUSH(memory, all, *entry);
  }
  return all;
}

void tuning_store(arena *scratch, const char *path, tuning_entries entries) {
  tuning_entries all = tuning_merge(scratch, tuning_read(scratch, path), entries);
  text out = {.memory = scratch};
  text_append(&out, HEADING);
  FOR_EACH (entry, all)
    text_print(&out, "%s\t%d\t%s\n", choice_string(scratch, entry), entry->speed_percent,
               entry->key);
  create_folders_above(format_string(scratch, "%s", path));
  replace_file(scratch, path, &(file_piece){out.bytes, out.length}, 1);
}
