/* Both libraries are opened when first needed, and the little that is used of them is declared
 * here, so that Tenter builds and runs where they are missing. */
#include "text/unicode.h"

#include <stdlib.h>
#include <string.h>

#include "formats/optional.h"

tn_text text_of_string(const char *string) {
  return (tn_text){string, strlen(string)};
}

tn_text text_content(const text *whole) {
  return (tn_text){text_string(whole), whole->length};
}

tn_text text_between(tn_text whole, size_t start, size_t end) {
  return (tn_text){whole.bytes + start, end - start};
}

/* ---- UTF-8 */

character first_character(tn_text bytes) {
  const unsigned char *at = (const unsigned char *)bytes.bytes;
  if (at[0] < 0x80) return (character){WHOLE, 1, at[0]};
  if (at[0] < 0xc2 || at[0] > 0xf4) return (character){BROKEN, 1, 0};
  size_t length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
  uint32_t code = at[0] & (0x7fU >> length);
  /* The second byte rules out long forms, surrogates, and what lies past U+10FFFF. */
  unsigned least = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
  unsigned most = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
  for (size_t i = 1; i < length; i++, least = 0x80, most = 0xbf) {
    if (i == bytes.size_bytes) return (character){UNFINISHED, i, 0};
    if (at[i] < least || at[i] > most) return (character){BROKEN, i, 0};
    code = code << 6 | (at[i] & 0x3fU);
  }
  return (character){WHOLE, length, code};
}

void require_utf8(tn_text bytes, const char *what) {
  for (size_t at = 0; at < bytes.size_bytes;) {
    character next = first_character(text_between(bytes, at, bytes.size_bytes));
    if (next.state != WHOLE) {
      raise_error(TN_ERROR_ARGUMENT, "%s is not UTF-8: its byte %zu is 0x%02x", what, at,
                  (unsigned char)bytes.bytes[at]);
    }
    at += next.size_bytes;
  }
}

static bool is_white_space(uint32_t code) {
  return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85 || code == 0xa0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 ||
         code == 0x202f || code == 0x205f || code == 0x3000;
}

tn_text trim_start(tn_text valid) {
  while (valid.size_bytes > 0 && is_white_space(first_character(valid).code)) {
    valid = text_between(valid, first_character(valid).size_bytes, valid.size_bytes);
  }
  return valid;
}

tn_text trim_end(tn_text valid) {
  for (size_t at = valid.size_bytes; at-- > 0;) {
    character last = first_character(text_between(valid, at, valid.size_bytes));
    if (last.state != WHOLE) continue;
    if (!is_white_space(last.code)) break;
    valid.size_bytes = at;
  }
  return valid;
}

/* ---- Patterns */

enum {
  PCRE2_JIT_COMPLETE = 0x1,
  PCRE2_NOTEMPTY = 0x4,
  PCRE2_NO_JIT = 0x2000,
  PCRE2_UCP = 0x20000,
  PCRE2_UTF = 0x80000,
  PCRE2_NEVER_BACKSLASH_C = 0x100000,
  PCRE2_LITERAL = 0x2000000,
  PCRE2_NO_UTF_CHECK = 0x40000000,
  PCRE2_ERROR_NOMATCH = -1,
  PCRE2_ERROR_JIT_STACKLIMIT = -46,
};

/* X(result, name between "pcre2_" and "_8", parameters) */
#define PCRE2_FUNCTIONS(X)                                                        \
  X(void *, compile, (const char *, size_t, uint32_t, int *, size_t *, void *))   \
  X(int, jit_compile, (void *, uint32_t))                                         \
  X(void, code_free, (void *))                                                    \
  X(void *, match_data_create, (uint32_t, void *))                                \
  X(void, match_data_free, (void *))                                              \
  X(int, match, (void *, const char *, size_t, size_t, uint32_t, void *, void *)) \
  X(size_t *, get_ovector_pointer, (void *))                                      \
  X(int, get_error_message, (int, char *, size_t))

struct pattern {
#define X(result, name, parameters) result(*name) parameters; /* NOLINT */
  PCRE2_FUNCTIONS(X)
#undef X
  void *code, *found;
};

static void free_pattern(void *object) {
  const pattern *done = object;
  done->match_data_free(done->found);
  done->code_free(done->code);
}

static _Noreturn void raise_from_pcre2(const pattern *of, int code, const char *what) {
  char reason[256];
  of->get_error_message(code, reason, sizeof reason);
  raise_error(TN_ERROR_UNSUPPORTED, "the tokeniser's pattern %s: %s", what, reason);
}

/* To PCRE2, but not to Unicode, U+180E is still a space. */
static const char *with_unicode_spaces(arena *memory, const char *expression) {
  text out = {.memory = memory};
  for (const char *at = expression; *at; at++) {
    bool is_escape = at[0] == '\\' && at[1];
    if (is_escape && (at[1] == 's' || at[1] == 'S')) {
      text_append(&out, at[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
    } else {
      text_append_bytes(&out, at, is_escape ? 2 : 1);
    }
    at += is_escape;
  }
  return text_string(&out);
}

const pattern *pattern_compile(arena *memory, const char *expression, bool is_literal) {
  pattern *made = NEW(memory, pattern);
  optional_library library =
      optional_open(memory, "libpcre2-8.so.0", "PCRE2 10.30", "libpcre2-8-0");
#define X(result, name, parameters) \
  optional_find(&library, "pcre2_" #name "_8", (void *)&made->name);
  PCRE2_FUNCTIONS(X)
#undef X
  arena_defer(memory, free_pattern, made);
  uint32_t flags = PCRE2_UTF | (is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C);
  /* Releases before 10.40 lack the property of being a space. */
  const char *spellings[] = {is_literal ? expression : with_unicode_spaces(memory, expression),
                             expression};
  int error = 0;
  size_t place = 0;
  for (int n = 0; n < COUNT_OF(spellings) && !made->code; n++) {
    made->code = made->compile(spellings[n], strlen(spellings[n]), flags, &error, &place, NULL);
  }
  if (!made->code) raise_from_pcre2(made, error, quoted_string(memory, expression));
  made->jit_compile(made->code, PCRE2_JIT_COMPLETE); /* if it fails, the pattern is interpreted */
  made->found = made->match_data_create(1, NULL);
  if (!made->found) raise_error(TN_ERROR_MEMORY, "out of memory");
  return made;
}

bool pattern_find(const pattern *wanted, tn_text within, size_t *start, size_t *end) {
  uint32_t flags = PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK;
  int result = PCRE2_ERROR_JIT_STACKLIMIT;
  for (; result == PCRE2_ERROR_JIT_STACKLIMIT; flags |= PCRE2_NO_JIT) {
    result = wanted->match(wanted->code, within.bytes, within.size_bytes, *start, flags,
                           wanted->found, NULL);
  }
  if (result == PCRE2_ERROR_NOMATCH) return false;
  if (result < 0) raise_from_pcre2(wanted, result, "fails on this text");
  const size_t *span = wanted->get_ovector_pointer(wanted->found);
  if (span[0] < *start || span[1] <= span[0]) return false; /* \K can do that */
  *start = span[0];
  *end = span[1];
  return true;
}

/* ---- Normal forms */

enum { UTF8PROC_STABLE = 2, UTF8PROC_COMPAT = 4, UTF8PROC_COMPOSE = 8, UTF8PROC_DECOMPOSE = 16 };

struct normalizer {
  ptrdiff_t (*map)(const char *bytes, ptrdiff_t size_bytes, char **result, int flags);
  int flags;
};

const normalizer *normalizer_create(arena *memory, const char *form) {
  static const char *const forms[] = {"NFC", "NFD", "NFKC", "NFKD"};
  static const char *const files[] = {"libutf8proc.so.3", "libutf8proc.so.2"};
  int place = 0;
  while (place < COUNT_OF(forms) && strcmp(form, forms[place]) != 0) place++;
  if (place == COUNT_OF(forms)) return NULL;
  normalizer *made = NEW(memory, normalizer);
  made->flags = UTF8PROC_STABLE | (place % 2 ? UTF8PROC_DECOMPOSE : UTF8PROC_COMPOSE) |
                (place / 2 ? UTF8PROC_COMPAT : 0);
  optional_library library = {0};
  for (int n = 0; n < COUNT_OF(files) && !library.handle; n++) {
    library = optional_open(memory, files[n], "utf8proc 2", "libutf8proc-dev");
  }
  optional_find(&library, "utf8proc_map", (void *)&made->map);
  return made;
}

tn_text normalize(const normalizer *how, tn_text valid, arena *memory) {
  char *result = NULL;
  ptrdiff_t length = how->map(valid.bytes, (ptrdiff_t)valid.size_bytes, &result, how->flags);
  if (length < 0) raise_error(TN_ERROR_MEMORY, "out of memory");
  arena_defer(memory, free, result);
  return (tn_text){result, (size_t)length};
}
