#include "compute/tokens.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { LONGEST_WORD = 64 };

static const char *skip_blanks(const char *at) {
  for (at += strspn(at, " \t\r\n"); *at == '#'; at += strspn(at, " \t\r\n"))
    at += strcspn(at, "\n");
  return at;
}

static const char *scan_number(const char *at, token_kind *kind) {
  const char *whole = at += strspn(at, DIGITS);
  if (*at == '.') at += 1 + strspn(at + 1, DIGITS);
  if (*at == 'e' || *at == 'E') {
    const char *exponent = at + 1 + (at[1] == '-' || at[1] == '+');
    if (strspn(exponent, DIGITS)) at = exponent + strspn(exponent, DIGITS);
  }
  *kind = at == whole ? TOKEN_INTEGER : TOKEN_REAL;
  return at;
}

const char *scanner_advance(scanner *in) {
  const char *left = in->word;
  const char *at = in->start = skip_blanks(in->rest);
  if (!*at) {
    in->kind = TOKEN_END;
  } else if (strspn(at + (*at == '.'), DIGITS)) {
    at = scan_number(at, &in->kind);
  } else if (strchr(LETTERS, *at)) {
    in->kind = TOKEN_NAME;
    at += strspn(at, LETTERS DIGITS);
  } else {
    in->kind = TOKEN_SIGN;
    at += (strchr("<>=!", *at) && at[1] == '=') || (*at == '-' && at[1] == '>') ? 2 : 1;
  }
  in->rest = at;
  in->word = format_string(in->memory, "%.*s", (int)(at - in->start), in->start);
  return left;
}

scanner scanner_create(arena *memory, const char *source) {
  if (strlen(source) > LONGEST_KERNEL_TEXT) {
    raise_error(TN_ERROR_UNSUPPORTED, "the text is longer than %d bytes", LONGEST_KERNEL_TEXT);
  }
  scanner made = {memory, source, .rest = source};
  scanner_advance(&made);
  return made;
}

bool scanner_sees(const scanner *in, const char *word) {
  return strcmp(in->word, word) == 0;
}

bool scanner_accepts(scanner *in, const char *word) {
  return scanner_sees(in, word) && scanner_advance(in);
}

void scanner_refuse(const scanner *in, const char *wanted) {
  raise_error(TN_ERROR_ARGUMENT, "expected %s, but found %s", wanted,
              in->kind == TOKEN_END
                  ? "the end"
                  : quoted_string(in->memory, printable_string(in->memory, in->word)));
}

void scanner_expect(scanner *in, const char *word) {
  if (!scanner_accepts(in, word)) scanner_refuse(in, quoted_string(in->memory, word));
}

const char *scanner_name(scanner *in) {
  if (in->kind != TOKEN_NAME) scanner_refuse(in, "a name");
  if (strlen(in->word) > LONGEST_WORD) {
    raise_error(TN_ERROR_UNSUPPORTED, "a name is longer than %d letters", LONGEST_WORD);
  }
  return scanner_advance(in);
}

int64_t scanner_integer(scanner *in) {
  if (in->kind != TOKEN_INTEGER) scanner_refuse(in, "a whole number");
  if (strlen(in->word) > 18) raise_error(TN_ERROR_UNSUPPORTED, "a number has more than 18 digits");
  return strtoll(scanner_advance(in), NULL, 10);
}

double scanner_real(scanner *in) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) raise_error(TN_ERROR_MEMORY, "out of memory for reading a number");
  double number = strtod_l(in->word, NULL, plain);
  freelocale(plain);
  scanner_advance(in);
  return number;
}

void scanner_raise_within(const scanner *in, const failure *caught) {
  int line = 1, column = 1;
  for (const char *at = in->source; at < in->start; at++) {
    column = *at == '\n' ? 1 : column + 1;
    line += *at == '\n';
  }
  raise_within(caught, "line %d, column %d", line, column);
}
