/* The words of definitions and of schedules. `#` starts a comment, which ends with its line. */
#ifndef TENTER_COMPUTE_TOKENS_H
#define TENTER_COMPUTE_TOKENS_H

#include "base/text.h"

enum { LONGEST_KERNEL_TEXT = 1 << 16 };

typedef enum token_kind { TOKEN_END, TOKEN_NAME, TOKEN_INTEGER, TOKEN_REAL, TOKEN_SIGN } token_kind;

/* Stands at one token. A copy of it can look ahead. */
typedef struct scanner {
  arena *memory;
  const char *source, *start, *rest;
  token_kind kind;
  const char *word;
} scanner;

scanner scanner_create(arena *memory, const char *source);

/* Returns the token that it leaves. */
const char *scanner_advance(scanner *in);

bool scanner_sees(const scanner *in, const char *word);
bool scanner_accepts(scanner *in, const char *word);
void scanner_expect(scanner *in, const char *word);
const char *scanner_name(scanner *in);
int64_t scanner_integer(scanner *in);
double scanner_real(scanner *in);

/* Raises that the token is not what was `wanted`. */
_Noreturn void scanner_refuse(const scanner *in, const char *wanted);

/* Raises a failure again, headed by the line and column that the scanner has reached. */
_Noreturn void scanner_raise_within(const scanner *in, const failure *caught);

#endif
