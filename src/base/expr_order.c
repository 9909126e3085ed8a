/* What is known about the order of expressions: intervals, proofs of inequalities, and on these,
 * minima, maxima and conditions. */
#include "base/polynomial.h"

/* ---- Intervals */

static bool is_endless(int64_t bound) {
  return bound == INT64_MIN || bound == INT64_MAX;
}

int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum;
  if (is_endless(a) || is_endless(b)) return is_endless(a) ? a : b;
  if (__builtin_add_overflow(a, b, &sum)) return a < 0 ? INT64_MIN : INT64_MAX;
  return sum;
}

int64_t saturating_multiply(int64_t a, int64_t b) {
  int64_t product;
  if (a == 0 || b == 0) return 0;
  if (!is_endless(a) && !is_endless(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

static int64_t saturating_divide(int64_t a, int64_t divisor) {
  return is_endless(a) ? a : floor_divide(a, larger(divisor, 1));
}

static interval span_corners(int64_t (*apply)(int64_t, int64_t), interval a, interval b) {
  int64_t corners[] = {apply(a.min, b.min), apply(a.min, b.max), apply(a.max, b.min),
                       apply(a.max, b.max)};
  return (interval){smaller(smaller(corners[0], corners[1]), smaller(corners[2], corners[3])),
                    larger(larger(corners[0], corners[1]), larger(corners[2], corners[3]))};
}

interval bounds_of_pair(expr_kind kind, interval left, interval right) {
  if (kind == EXPR_PRODUCT) return span_corners(saturating_multiply, left, right);
  if (kind == EXPR_DIV) return span_corners(saturating_divide, left, right);
  if (kind == EXPR_MIN) return span_corners(smaller, left, right);
  if (kind == EXPR_MAX) return span_corners(larger, left, right);
  int64_t most = saturating_add(larger(right.max, 1), -1);
  return (interval){0, left.min >= 0 ? smaller(left.max, most) : most};
}

interval bounds_of_sum(const term *terms, int count, int64_t constant) {
  interval total = {constant, constant};
  for (int i = 0; i < count; i++) {
    interval scale = {terms[i].coefficient, terms[i].coefficient};
    interval part = span_corners(saturating_multiply, terms[i].factor->bounds, scale);
    total.min = part.min == INT64_MIN ? INT64_MIN : saturating_add(total.min, part.min);
    total.max = part.max == INT64_MAX ? INT64_MAX : saturating_add(total.max, part.max);
  }
  return total;
}

/* ---- Proofs. Intervals cannot show that i < n, so the newest atom is replaced by its worst
 * symbolic bound, and so on outwards, until intervals decide. */

enum { PROOF_STEPS = 24 };

/* Whether proofs can multiply by `a`, or add to it, with no risk of overflow. */
static bool is_modest(const expr *a, int bits) {
  int64_t limit = INT64_C(1) << bits;
  for (int i = 0; i < a->term_count; i++) {
    if (a->terms[i].coefficient > limit || a->terms[i].coefficient < -limit) return false;
  }
  return a->constant <= limit && a->constant >= -limit;
}

static bool prove_nonnegative(const expr *a, int *steps);

/* A sum to prove not negative, seen as rest + scale * atom, where the sign of scale is known. */
typedef struct claim {
  const expr *rest, *scale, *atom;
  bool falls; /* as the atom grows */
} claim;

static bool prove_with(const claim *goal, const expr *bound, int *steps) {
  if (!is_modest(bound, 31) || !is_modest(goal->scale, 30)) return false;
  return prove_nonnegative(expr_add(goal->rest, expr_mul(goal->scale, bound)), steps);
}

/* x - d + 1 <= d * (x / d) <= x, and an integer is not negative if it is above -1. */
static bool prove_with_quotient(const claim *goal, int *steps) {
  const expr *divisor = goal->atom->right;
  if (divisor->bounds.min < 1 || !is_modest(divisor, 30) || !is_modest(goal->rest, 30))
    return false;
  claim scaled = *goal;
  scaled.rest = expr_plus(expr_mul(expr_plus(goal->rest, 1), divisor), -1);
  const expr *most = goal->atom->left;
  return prove_with(&scaled, goal->falls ? most : expr_sub(most, expr_plus(divisor, -1)), steps);
}

static bool prove_claim(const claim *goal, int *steps) {
  const expr *atom = goal->atom;
  if (atom->kind == EXPR_MIN || atom->kind == EXPR_MAX) {
    bool either_will_do = (atom->kind == EXPR_MIN) == goal->falls;
    bool left = prove_with(goal, atom->left, steps);
    return left == either_will_do ? left : prove_with(goal, atom->right, steps);
  }
  if (atom->kind == EXPR_DIV && prove_with_quotient(goal, steps)) return true;
  bool is_modulo = atom->kind == EXPR_MOD && atom->right->bounds.min >= 1;
  const expr *limit = is_modulo ? atom->right : atom->limit;
  if (goal->falls && limit) return prove_with(goal, expr_plus(limit, -1), steps);
  int64_t worst = goal->falls ? atom->bounds.max : atom->bounds.min;
  return prove_with(goal, expr_constant(atom->pool, worst), steps);
}

static const expr *factor_last(const expr *factor) {
  return factor_rest(factor) ? factor_last(factor_rest(factor)) : factor;
}

static bool prove_nonnegative(const expr *a, int *steps) {
  if (a->bounds.min >= 0) return true;
  if (a->bounds.max < 0 || (*steps)-- <= 0 || !is_modest(a, 60)) return false;
  polynomial rest;
  polynomial scale;
  polynomial_of(&rest, a);
  polynomial_start(&scale, a->pool);
  claim goal = {.atom = factor_last(rest.terms[rest.count - 1].factor)};
  for (int i = rest.count - 1; i >= 0; i--) {
    term part = rest.terms[i];
    term step;
    if (!term_divide(part, (term){1, goal.atom}, &step)) continue;
    polynomial_add_term(&scale, step);
    polynomial_add_term(&rest, (term){-part.coefficient, part.factor});
  }
  goal.rest = polynomial_finish(&rest);
  goal.scale = polynomial_finish(&scale);
  goal.falls = goal.scale->bounds.max <= 0;
  return (goal.falls || goal.scale->bounds.min >= 0) && prove_claim(&goal, steps);
}

bool expr_provably_at_most(const expr *a, const expr *b) {
  if (a == b || b->bounds.min == INT64_MAX || a->bounds.max == INT64_MIN) return true;
  if (a->bounds.max <= b->bounds.min) return true;
  if (a->bounds.min > b->bounds.max || !is_modest(a, 60) || !is_modest(b, 60)) return false;
  return prove_nonnegative(expr_sub(b, a), &(int){PROOF_STEPS});
}

/* ---- Minima and maxima */

static const expr *create_ordered(expr_kind kind, const expr *a, const expr *b) {
  bool in_order = a->newest != b->newest ? a->newest > b->newest : a->id > b->id;
  return in_order ? atom_create(kind, a, b) : atom_create(kind, b, a);
}

const expr *expr_min(const expr *a, const expr *b) {
  if (expr_provably_at_most(a, b)) return a;
  return expr_provably_at_most(b, a) ? b : create_ordered(EXPR_MIN, a, b);
}

const expr *expr_max(const expr *a, const expr *b) {
  if (expr_provably_at_most(b, a)) return a;
  return expr_provably_at_most(a, b) ? b : create_ordered(EXPR_MAX, a, b);
}

/* ---- Conditions */

/* a / scale, if the terms that `scale` does not divide are too small to change it. */
static const expr *drop_small_terms(const expr *a, int64_t scale) {
  polynomial large;
  polynomial small;
  polynomial_start(&large, a->pool);
  polynomial_start(&small, a->pool);
  for (int i = 0; i < a->term_count; i++) {
    term part = a->terms[i];
    bool divides = part.coefficient % scale == 0;
    if (divides) part.coefficient /= scale;
    polynomial_add_term(divides ? &large : &small, part);
  }
  interval spread = bounds_of_sum(small.terms, small.count, a->constant);
  large.constant = floor_divide(spread.min, scale);
  if (is_endless(spread.min) || large.constant != floor_divide(spread.max, scale)) return NULL;
  return polynomial_finish(&large);
}

/* 4*i + lane < 4*n -> i < n, so that the lanes of a vector share one condition. */
static const expr *reduce_condition(const expr *a) {
  for (int i = 0; i < a->term_count; i++) {
    int64_t size = common_divisor(a->terms[i].coefficient, 0);
    int64_t scale = size;
    for (int j = 0; j < a->term_count; j++) {
      int64_t other = common_divisor(a->terms[j].coefficient, 0);
      if (other > size) scale = common_divisor(scale, other);
    }
    const expr *reduced = scale > 1 ? drop_small_terms(a, scale) : NULL;
    if (reduced) return reduce_condition(reduced);
  }
  return a;
}

const expr *expr_nonnegative(const expr *a) {
  if (!a) return NULL;
  if (a->kind == EXPR_MIN) return expr_both(expr_nonnegative(a->left), expr_nonnegative(a->right));
  if (prove_nonnegative(a, &(int){PROOF_STEPS})) return NULL;
  const expr *never = expr_constant(a->pool, -1);
  return expr_provably_at_most(a, never) ? never : reduce_condition(a);
}

const expr *expr_less(const expr *a, const expr *b) {
  return expr_nonnegative(expr_plus(expr_sub(b, a), -1));
}

const expr *expr_within(const expr *a, const expr *limit) {
  return expr_both(expr_nonnegative(a), expr_less(a, limit));
}

const expr *expr_equal(const expr *a, const expr *b) {
  return expr_both(expr_nonnegative(expr_sub(a, b)), expr_nonnegative(expr_sub(b, a)));
}

const expr *expr_both(const expr *condition, const expr *other) {
  if (!condition || expr_never(other)) return other;
  return !other || expr_never(condition) ? condition : expr_min(condition, other);
}

const expr *expr_not(expr_pool *pool, const expr *condition) {
  const expr *never = expr_constant(pool, -1);
  return condition ? expr_nonnegative(expr_sub(never, condition)) : never;
}

bool expr_never(const expr *condition) {
  return condition && condition->bounds.max < 0;
}
