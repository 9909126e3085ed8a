/* The inside of expr: sums under construction. Only the expr files use this. */
#ifndef TENTER_BASE_POLYNOMIAL_H
#define TENTER_BASE_POLYNOMIAL_H

#include "base/expr.h"

/* Terms are in canonical order, and none has a zero coefficient. Never copied by value. */
typedef struct polynomial {
  expr_pool *pool;
  int64_t constant;
  int count;
  int capacity;
  term *terms;
  term few[12];
} polynomial;

void polynomial_start(polynomial *sum, expr_pool *pool);
void polynomial_of(polynomial *sum, const expr *a);

/* In a term given to these, a NULL factor stands for 1. */
void polynomial_add_term(polynomial *sum, term added);
void polynomial_add(polynomial *sum, const expr *a, term scale);
const expr *term_expr(expr_pool *pool, term value);

const expr *polynomial_finish(polynomial *sum);

/* Interns a DIV, MOD, MIN or MAX as it stands. */
const expr *atom_create(expr_kind kind, const expr *left, const expr *right);

/* A factor as a list of atoms; NULL is the empty one. */
const expr *factor_first(const expr *factor);
const expr *factor_rest(const expr *factor);

/* Sets `quotient` and returns true if `divisor` divides `value` exactly. */
bool term_divide(term value, term divisor, term *quotient);

/* Undoes one split of an index into quotient and remainder, if `sum` holds both halves. */
bool rejoin_remainder(polynomial *sum);

interval bounds_of_sum(const term *terms, int count, int64_t constant);
interval bounds_of_pair(expr_kind kind, interval left, interval right);

#endif
