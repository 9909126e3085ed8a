#include "export/carry.h"

#include <string.h>

#define X(id, path)                                                               \
  __asm__(".pushsection .rodata\ncarried_" #id ":\n.incbin \"" SOURCE_FOLDER path \
          "\"\n"                                                                  \
          ".byte 0\n.popsection");                                                \
  extern const char carried_##id[] __attribute__((visibility("hidden")));
CARRIED_FILES(X)
#undef X

static const char *const TEXTS[] = {
#define X(id, path) carried_##id,
    CARRIED_FILES(X)
#undef X
};

static bool starts_with(const char *string, const char *start) {
  return strncmp(string, start, strlen(start)) == 0;
}

void append_prefixed(text *out, const char *source, const char *prefix) {
  char *capitals = format_string(out->memory, "%s", prefix);
  for (char *at = capitals; *at; at++) {
    if (*at >= 'a' && *at <= 'z') *at += 'A' - 'a';
  }
  for (const char *at = source; (at = strchr(at, 'P')); at++) {
    bool is_plain = starts_with(at, "Prefix_");
    if (!is_plain && !starts_with(at, "PREFIX_")) continue;
    text_print(out, "%.*s%s", (int)(at - source), source, is_plain ? prefix : capitals);
    source = at + strlen("Prefix");
  }
  text_append(out, source);
}

void append_carried(text *out, carried_file which, const char *prefix) {
  text kept = {.memory = out->memory};
  for (const char *line = TEXTS[which]; *line;) {
    int length = (int)strcspn(line, "\n") + 1;
    if (!starts_with(line, "#include \"")) text_print(&kept, "%.*s", length, line);
    line += length;
  }
  text_append(out, "\n");
  append_prefixed(out, text_string(&kept), prefix);
}

/* An escaped question mark starts no trigraph. */
void append_literal(text *out, const void *bytes, size_t size_bytes) {
  text_append(out, "\"");
  for (const unsigned char *at = bytes, *end = at + size_bytes; at < end; at++) {
    char spelled[] = {'\\', '0' + (*at >> 6), '0' + (*at >> 3 & 7), '0' + (*at & 7), '\0'};
    bool is_printable = *at >= ' ' && *at <= '~';
    if (is_printable) {
      spelled[1] = (char)*at;
      spelled[2] = '\0';
    }
    text_append(out, spelled + (is_printable && !strchr("\"\\?", *at)));
  }
  text_append(out, "\"");
}

const char *literal_string(arena *memory, const char *string) {
  text out = {.memory = memory};
  append_literal(&out, string, strlen(string));
  return text_string(&out);
}

const char *comment_string(arena *memory, const char *string) {
  char *safe = format_string(memory, "%s", string);
  for (char *at = safe; *at; at++) {
    bool touches_star = *at == '/' && (at[1] == '*' || (at > safe && at[-1] == '*'));
    if (*at < ' ' || *at > '~' || *at == '\\' || *at == '?' || touches_star) *at = '_';
  }
  return safe;
}
