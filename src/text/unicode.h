/* UTF-8, regular expressions through PCRE2, and normal forms through utf8proc. */
#ifndef TENTER_TEXT_UNICODE_H
#define TENTER_TEXT_UNICODE_H

#include "base/text.h"

tn_text text_of_string(const char *string);
tn_text text_content(const text *whole);
tn_text text_between(tn_text whole, size_t start, size_t end);

typedef enum character_state { WHOLE, UNFINISHED, BROKEN } character_state;

/* The start of some bytes, of which there is at least one. */
typedef struct character {
  character_state state;
  size_t size_bytes; /* unless whole, the most that could begin a character, and at least 1 */
  uint32_t code;
} character;

character first_character(tn_text bytes);

/* Raises TN_ERROR_ARGUMENT, naming the first bad byte. */
void require_utf8(tn_text bytes, const char *what);

/* Valid UTF-8 without Unicode's white space on one side. */
tn_text trim_start(tn_text valid);
tn_text trim_end(tn_text valid);

typedef struct pattern pattern;
const pattern *pattern_compile(arena *memory, const char *expression, bool is_literal);

/* Finds the first match that is not empty, from *start on. The text must be valid UTF-8. */
bool pattern_find(const pattern *wanted, tn_text within, size_t *start, size_t *end);

/* `form` is "NFC", "NFD", "NFKC" or "NFKD"; the result is NULL for any other. */
typedef struct normalizer normalizer;
const normalizer *normalizer_create(arena *memory, const char *form);
tn_text normalize(const normalizer *how, tn_text valid, arena *memory);

#endif
