#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void text_append_bytes(text *out, const char *bytes, size_t length) {
  if (out->length + length >= out->capacity) {
    size_t capacity = 2 * (out->length + length) + 16;
    char *moved = arena_allocate(out->memory, capacity, 1);
    if (out->length) memcpy(moved, out->bytes, out->length);
    out->bytes = moved;
    out->capacity = capacity;
  }
  memcpy(out->bytes + out->length, bytes, length);
  out->length += length;
  out->bytes[out->length] = '\0';
}

void text_append(text *out, const char *string) {
  while (*string) {
    bool starts_line = out->length == 0 || out->bytes[out->length - 1] == '\n';
    if (starts_line && *string != '\n') {
      for (int level = 0; level < out->indent; level++) text_append_bytes(out, "  ", 2);
    }
    size_t length = strcspn(string, "\n");
    if (string[length]) length++;
    text_append_bytes(out, string, length);
    string += length;
  }
}

void text_print(text *out, const char *format, ...) {
  char small[256];
  char *formatted = small;
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(small, sizeof small, format, arguments);
  va_end(arguments);
  if (length >= sizeof small) {
    formatted = arena_allocate(out->memory, length + 1, 1);
    va_start(arguments, format);
    vsnprintf(formatted, length + 1, format, arguments);
    va_end(arguments);
  }
  text_append(out, formatted);
}

void text_real(text *out, double value, bool single) {
  if (!isfinite(value)) {
    text_append(out, isnan(value) ? "nan" : value > 0 ? "inf" : "-inf");
    return;
  }
  /* snprintf and strtod agree on the locale's decimal mark, which is replaced afterwards. */
  char digits[64];
  for (int precision = 6; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    if (single ? strtof(digits, NULL) == (float)value : strtod(digits, NULL) == value) break;
  }
  bool has_point = false;
  for (const char *at = digits; *at; at++) {
    bool is_mark = !isdigit((unsigned char)*at) && !strchr("+-e", *at);
    if (!is_mark || !has_point) text_print(out, "%c", is_mark ? '.' : *at);
    has_point |= is_mark;
  }
  if (!has_point && !strchr(digits, 'e')) text_append(out, ".0");
}

void text_quoted(text *out, const char *string) {
  text_append(out, "\"");
  for (const char *at = string; *at; at++) {
    unsigned char byte = (unsigned char)*at;
    if (byte < ' ' || byte == 0x7f) {
      text_print(out, "\\u%04x", byte);
    } else {
      if (byte == '"' || byte == '\\') text_append_bytes(out, "\\", 1);
      text_append_bytes(out, at, 1);
    }
  }
  text_append(out, "\"");
}

const char *text_string(const text *out) {
  return out->bytes ? out->bytes : "";
}

char *format_string(arena *memory, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char *formatted = arena_allocate(memory, length + 1, 1);
  va_start(arguments, format);
  vsnprintf(formatted, length + 1, format, arguments);
  va_end(arguments);
  return formatted;
}

const char *quoted_string(arena *memory, const char *string) {
  text out = {.memory = memory};
  text_quoted(&out, string);
  return text_string(&out);
}

const char *real_string(arena *memory, const char *format, double value) {
  if (!isfinite(value)) return isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
  char digits[400];
  snprintf(digits, sizeof digits, format, value);
  size_t whole = strspn(digits, "0123456789+-e");
  const char *fraction = digits + whole + strcspn(digits + whole, "0123456789");
  return format_string(memory, "%.*s%s%s", (int)whole, digits, *fraction ? "." : "", fraction);
}

const char *size_string(arena *memory, int64_t size_bytes) {
  if (size_bytes < 1000) return format_string(memory, "%" PRId64 " bytes", size_bytes);
  const char *prefix = "kMGTPE";
  int64_t tenths = (size_bytes / 50 + 1) / 2;
  for (; tenths >= 10000; prefix++) tenths = (tenths + 500) / 1000;
  return format_string(memory, "%d.%d %cB", (int)(tenths / 10), (int)(tenths % 10), *prefix);
}

/* The length of the printable character that starts here, or 0. */
static size_t printable_length(const unsigned char *at) {
  if (at[0] < 0x80) return at[0] >= ' ' && at[0] != 0x7f;
  if (at[0] < 0xc2 || at[0] > 0xf4) return 0;
  size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
  unsigned least = at[0] == 0xc2 || at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
  unsigned most = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
  if (at[1] < least || at[1] > most) return 0;
  for (size_t i = 2; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
  }
  return length;
}

const char *printable_string(arena *memory, const char *string) {
  text out = {.memory = memory};
  while (*string) {
    size_t length = printable_length((const unsigned char *)string);
    text_append_bytes(&out, string, length);
    if (length == 0) text_print(&out, "\\u%04x", (unsigned char)*string);
    string += length ? length : 1;
  }
  return text_string(&out);
}
