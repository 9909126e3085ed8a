/* Symbolic integers, for sizes and for indices alike.
 *
 * An expression is a polynomial over atoms: variables, and floor divisions, moduli, minima and
 * maxima that could not be simplified. Expressions are interned in a canonical form, so equal
 * pointers mean equal values; unequal pointers prove nothing. Every rule is exact for all values
 * within the variables' bounds. Divisors are taken to be positive; division by 0 acts as by 1.
 *
 * A condition is an expression too. It holds when it is not negative; NULL always holds. */
#ifndef TENTER_BASE_EXPR_H
#define TENTER_BASE_EXPR_H

#include "base/integer.h"
#include "base/table.h"
#include "base/text.h"

typedef struct expr expr;
typedef LIST(const expr *) expr_list;

/* Makes and owns expressions. Reading and evaluating them is safe from any thread. */
typedef struct expr_pool {
  arena *memory;
  table interned;
  table divisions; /* the quotients and remainders found so far */
  int count;
} expr_pool;

/* Inclusive. INT64_MIN and INT64_MAX stand for no bound. */
typedef struct interval {
  int64_t min, max;
} interval;

/* These give the one for no bound where they would overflow. */
int64_t saturating_add(int64_t a, int64_t b);
int64_t saturating_multiply(int64_t a, int64_t b);

typedef enum expr_kind {
  EXPR_CONSTANT,
  EXPR_VARIABLE,
  EXPR_DIV,
  EXPR_MOD,
  EXPR_MIN,
  EXPR_MAX,
  EXPR_PRODUCT, /* an atom (left) times an atom or a product (right) */
  EXPR_SUM,
} expr_kind;

typedef struct term {
  int64_t coefficient;
  const expr *factor; /* an atom or a product */
} term;

struct expr {
  expr_pool *pool;
  expr_kind kind;
  int id;
  int newest; /* the id of the last-made variable in it, or -1 */
  int term_count;
  interval bounds;
  int64_t constant; /* the value of a CONSTANT; the constant part of a SUM */
  const term *terms;
  const expr *left, *right;
  /* Variables only: */
  const char *name;
  const expr *limit; /* a value that it stays below, or NULL */
  int size_number;   /* for a size, its place among the values that a run binds; else -1 */
};

expr_pool *expr_pool_create(arena *memory);

const expr *expr_constant(expr_pool *pool, int64_t value);

/* Each call makes a new variable. `name` must live as long as the pool. */
const expr *expr_variable(expr_pool *pool, const char *name, interval bounds);
const expr *expr_size(expr_pool *pool, const char *name, interval bounds, int size_number);
const expr *expr_counter(const char *name, const expr *limit); /* 0 <= counter < limit */

/* These raise TN_ERROR_UNSUPPORTED if a coefficient overflows. */
const expr *expr_add(const expr *a, const expr *b);
const expr *expr_sub(const expr *a, const expr *b);
const expr *expr_mul(const expr *a, const expr *b);
const expr *expr_div(const expr *a, const expr *divisor); /* rounds down */
const expr *expr_mod(const expr *a, const expr *divisor); /* never negative */
const expr *expr_ceil_div(const expr *a, const expr *divisor);
const expr *expr_min(const expr *a, const expr *b);
const expr *expr_max(const expr *a, const expr *b);

/* The same, with a number on the right. */
const expr *expr_plus(const expr *a, int64_t b);
const expr *expr_times(const expr *a, int64_t b);
const expr *expr_over(const expr *a, int64_t divisor);
const expr *expr_modulo(const expr *a, int64_t divisor);
const expr *expr_ceil_over(const expr *a, int64_t divisor);
const expr *expr_at_most(const expr *a, int64_t b);
const expr *expr_at_least(const expr *a, int64_t b);

/* outer * size + inner: the index that a split loop stands for. */
const expr *expr_tiled(const expr *outer, int64_t size, const expr *inner);

/* ---- Conditions. Each comes back as NULL if it provably holds, as -1 if it provably fails. */

const expr *expr_nonnegative(const expr *a);
const expr *expr_less(const expr *a, const expr *b);
const expr *expr_within(const expr *a, const expr *limit); /* 0 <= a < limit */
const expr *expr_equal(const expr *a, const expr *b);
const expr *expr_both(const expr *condition, const expr *other);
const expr *expr_not(expr_pool *pool, const expr *condition);
bool expr_never(const expr *condition);

/* ---- Questions */

bool expr_is_constant(const expr *a);
bool expr_is(const expr *a, int64_t value);
bool expr_uses(const expr *a, const expr *variable);

/* True only if a <= b can be shown. */
bool expr_provably_at_most(const expr *a, const expr *b);

/* A number that divides every value of `a`; 0 if `a` is 0. */
int64_t expr_known_divisor(const expr *a);

/* The step of `a` per step of `variable`, or NULL if `a` is not linear in it. */
const expr *expr_stride(const expr *a, const expr *variable);

/* Adds the variables of `a` that the list lacks. */
void expr_collect_variables(const expr *a, arena *memory, expr_list *variables);

/* The value, if constant; else a plausible one, for cost models. */
int64_t expr_estimate(const expr *a);

/* With sizes[n] for the size numbered n. Saturates instead of overflowing. */
int64_t expr_evaluate(const expr *a, const int64_t *sizes);

/* ---- Rewriting and printing. These accept NULL. */

const expr *expr_substitute(const expr *a, const expr *variable, const expr *value);

/* Rebuilds `a` with replace(atom) for each atom where that is not NULL, outermost first. */
typedef const expr *expr_replacer(const expr *atom, void *state);
const expr *expr_rewrite(const expr *a, expr_replacer *replace, void *state);

/* As C would have it, with calls for min, max, and floor_div and floor_mod of what may be
 * negative. `namer` may rename variables, and may be NULL. */
typedef const char *expr_namer(const expr *variable, void *state);
void expr_print(text *out, const expr *a, expr_namer *namer, void *state);
void expr_print_condition(text *out, const expr *condition, expr_namer *namer, void *state);
const char *expr_string(const expr *a);

#endif
