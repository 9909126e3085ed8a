/* A growing string, for printers and renderers. Nothing here depends on the locale, provided that
 * floating-point numbers go through text_real and not through a format. */
#ifndef TENTER_BASE_TEXT_H
#define TENTER_BASE_TEXT_H

#include "base/arena.h"

/* `(text){.memory = arena}` is empty. */
typedef struct text {
  arena *memory;
  char *bytes;
  size_t length;
  size_t capacity;
  int indent; /* levels of two spaces, put before the first character of each line */
} text;

void text_append(text *out, const char *string);
void text_append_bytes(text *out, const char *bytes, size_t length); /* never indented */
void text_print(text *out, const char *format, ...) PRINTF_LIKE(2);

/* The shortest decimal that reads back as `value` (as a float, if `single`), always with a point
 * or an exponent; or "nan", "inf" or "-inf". */
void text_real(text *out, double value, bool single);

/* A user's text in double quotes, with quotes, backslashes and control characters escaped. */
void text_quoted(text *out, const char *string);

/* Valid until the next write. */
const char *text_string(const text *out);

char *format_string(arena *memory, const char *format, ...) PRINTF_LIKE(2);
const char *quoted_string(arena *memory, const char *string);

/* One number by a format such as "%.3g", with a point for its decimal mark; or as text_real. */
const char *real_string(arena *memory, const char *format, double value);

/* "12 bytes", "3.4 MB" */
const char *size_string(arena *memory, int64_t size_bytes);

/* A user's text as valid UTF-8, with \uXXXX for each control character or stray byte. */
const char *printable_string(arena *memory, const char *string);

#endif
