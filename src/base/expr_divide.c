/* Division and modulo of expressions. Reshapes and loop splits take indices apart with these; the
 * rules here remove what the bounds make idle, and put the halves together again. */
#include "base/polynomial.h"

/* value = quotient * divisor + remainder, for some remainder that is no more complex. */
typedef struct division {
  const expr *quotient, *remainder;
} division;

static int degree(const expr *factor) {
  return factor ? 1 + degree(factor_rest(factor)) : 0;
}

static term leading_term(const expr *a) {
  polynomial sum;
  polynomial_of(&sum, a);
  term lead = {sum.constant, NULL};
  for (int i = 0; i < sum.count; i++) {
    if (degree(sum.terms[i].factor) >= degree(lead.factor)) lead = sum.terms[i];
  }
  return lead;
}

static bool find_multiple(const polynomial *sum, term divisor, term *quotient) {
  for (int i = sum->count - 1; i >= 0; i--) {
    if (term_divide(sum->terms[i], divisor, quotient)) return true;
  }
  return false;
}

/* Long division: takes out the terms that are multiples of the divisor. */
static division take_multiples(const expr *value, const expr *divisor) {
  polynomial quotient;
  polynomial rest;
  polynomial_start(&quotient, value->pool);
  polynomial_of(&rest, value);
  int original_count = rest.count;
  term lead = leading_term(divisor);
  term step;
  for (int round = 0; round < 64 && find_multiple(&rest, lead, &step); round++) {
    polynomial_add_term(&quotient, step);
    polynomial_add(&rest, divisor, (term){-step.coefficient, step.factor});
  }
  if (expr_is_constant(divisor)) {
    quotient.constant += floor_divide(rest.constant, divisor->constant);
    rest.constant = floor_modulo(rest.constant, divisor->constant);
  } else if (rest.count >= original_count) {
    return (division){expr_constant(value->pool, 0), value};
  }
  return (division){polynomial_finish(&quotient), polynomial_finish(&rest)};
}

/* Whether the division can be done outright, with 0 <= remainder < divisor. */
static bool divide_outright(const expr *value, const expr *divisor, division *result) {
  *result = take_multiples(value, divisor);
  const expr *rest = result->remainder;
  int64_t turns = rest->bounds.min < 0 ? -1 : 0;
  if (expr_is_constant(divisor)) {
    if (rest->bounds.min == INT64_MIN) return false;
    turns = floor_divide(rest->bounds.min, divisor->constant);
  }
  rest = expr_sub(rest, expr_times(divisor, turns));
  if (!expr_is(rest, 0) && expr_within(rest, divisor) != NULL) return false;
  *result = (division){expr_plus(result->quotient, turns), rest};
  return true;
}

/* Finds a proper factor of the divisor that divides the value outright: 16 in (16*i + lane) / 64,
 * which is then i / 4. */
static const expr *find_inner_divisor(const expr *value, const expr *divisor, division *result) {
  if (value->kind != EXPR_SUM) return NULL;
  int64_t multiple = divisor->kind == EXPR_SUM || expr_is_constant(divisor)
                         ? common_divisor(leading_term(divisor).coefficient, divisor->constant)
                         : 1;
  for (int i = 0; i < divisor->term_count; i++) {
    multiple = common_divisor(multiple, divisor->terms[i].coefficient);
  }
  for (int i = 0; i < value->term_count; i++) {
    int64_t shared = common_divisor(multiple, value->terms[i].coefficient);
    const expr *inner = expr_constant(value->pool, shared);
    if (shared > 1 && inner != divisor && divide_outright(value, inner, result)) return inner;
  }
  if (divisor->term_count > 1 || divisor->constant != 0) return NULL;
  for (const expr *rest = leading_term(divisor).factor; rest; rest = factor_rest(rest)) {
    const expr *inner = factor_first(rest);
    if (inner == divisor || inner->bounds.min < 1) continue;
    if (divide_outright(value, inner, result)) return inner;
  }
  return NULL;
}

/* The exact quotient, or NULL. */
static const expr *divide_exactly(const expr *value, const expr *divisor) {
  division parts = take_multiples(value, divisor);
  return expr_is(parts.remainder, 0) ? parts.quotient : NULL;
}

/* A term of `value` that is a lone atom of this kind, or NULL. */
static const expr *find_atom(const expr *value, expr_kind kind) {
  if (value->kind == kind) return value;
  for (int i = 0; i < value->term_count; i++) {
    const term *part = &value->terms[i];
    if (part->coefficient == 1 && part->factor->kind == kind) return part->factor;
  }
  return NULL;
}

/* (y + x/a) / b -> (y*a + x) / (a*b), and (x % (a*b)) / a -> (x / a) % b: one spelling each. */
static const expr *divide_nested(const expr *value, const expr *divisor) {
  const expr *inner = find_atom(value, EXPR_DIV);
  if (inner && inner->right->bounds.min >= 1) {
    const expr *whole = expr_add(expr_mul(expr_sub(value, inner), inner->right), inner->left);
    return expr_div(whole, expr_mul(inner->right, divisor));
  }
  const expr *turns = value->kind == EXPR_MOD ? divide_exactly(value->right, divisor) : NULL;
  return turns ? expr_mod(expr_div(value->left, divisor), turns) : NULL;
}

static bool acts_as_one(const expr *divisor) {
  return divisor->bounds.max <= 1;
}

static const expr *find_quotient(const expr *a, const expr *divisor) {
  division parts;
  if (divide_outright(a, divisor, &parts)) return parts.quotient;
  division inner_parts;
  const expr *inner = find_inner_divisor(parts.remainder, divisor, &inner_parts);
  const expr *rest = inner ? expr_div(inner_parts.quotient, divide_exactly(divisor, inner))
                           : divide_nested(parts.remainder, divisor);
  return expr_add(parts.quotient, rest ? rest : atom_create(EXPR_DIV, parts.remainder, divisor));
}

static const expr *find_remainder(const expr *a, const expr *divisor) {
  division parts;
  if (divide_outright(a, divisor, &parts)) return parts.remainder;
  const expr *rest = parts.remainder;
  const expr *inner = find_inner_divisor(rest, divisor, &parts);
  if (inner) {
    const expr *outer = expr_mod(parts.quotient, divide_exactly(divisor, inner));
    return expr_add(expr_mul(outer, inner), parts.remainder);
  }
  /* (y + x % (a*b)) % a -> (y + x) % a */
  const expr *nested = find_atom(rest, EXPR_MOD);
  if (nested && nested->right->bounds.min >= 1 && divide_exactly(nested->right, divisor)) {
    return expr_mod(expr_add(expr_sub(rest, nested), nested->left), divisor);
  }
  return atom_create(EXPR_MOD, rest, divisor);
}

/* Dividing makes sums, and every sum tries its divisions again to rejoin them. Unless the answers
 * are kept, that takes time exponential in their nesting. */
static const expr *divide_once(expr_kind kind, const expr *a, const expr *divisor) {
  int key[] = {(int)kind, a->id, divisor->id};
  const void **known = table_place(&a->pool->divisions, key, sizeof key);
  if (!*known) *known = kind == EXPR_DIV ? find_quotient(a, divisor) : find_remainder(a, divisor);
  return *known;
}

const expr *expr_div(const expr *a, const expr *divisor) {
  return acts_as_one(divisor) ? a : divide_once(EXPR_DIV, a, divisor);
}

const expr *expr_mod(const expr *a, const expr *divisor) {
  return acts_as_one(divisor) ? expr_constant(a->pool, 0) : divide_once(EXPR_MOD, a, divisor);
}

/* ---- Rejoining */

static bool holds_terms(const polynomial *sum, const expr *wanted, term scale) {
  polynomial parts;
  polynomial_start(&parts, sum->pool);
  polynomial_add(&parts, wanted, scale);
  int found = 0;
  for (int i = 0; i < parts.count; i++) {
    for (int j = 0; j < sum->count; j++) {
      found += sum->terms[j].factor == parts.terms[i].factor &&
               sum->terms[j].coefficient == parts.terms[i].coefficient;
    }
  }
  return found > 0 && found == parts.count;
}

/* Replaces scale * (low + divisor * high) by scale * whole, if the sum holds that. */
static bool rejoin(polynomial *sum, const expr *low, term scale, const expr *high,
                   const expr *whole) {
  const expr *upper = expr_mul(high, low->right);
  if (!holds_terms(sum, upper, scale)) return false;
  term negated = {-scale.coefficient, scale.factor};
  polynomial_add(sum, low, negated);
  polynomial_add(sum, upper, negated);
  polynomial_add(sum, whole, scale);
  return true;
}

static const expr *atom_of_kind(const expr *factor, expr_kind kind) {
  for (; factor; factor = factor_rest(factor)) {
    if (factor_first(factor)->kind == kind) return factor_first(factor);
  }
  return NULL;
}

/* x % a + a * (x / a) -> x, and x % a + a * (x / a % b) -> x % (a*b). */
static bool rejoin_term(polynomial *sum, term part, const expr *low) {
  term scale;
  term_divide(part, (term){1, low}, &scale);
  const expr *quotient = NULL;
  for (int i = 0; i < sum->count; i++) {
    const expr *factor = sum->terms[i].factor;
    const expr *high = atom_of_kind(factor, EXPR_MOD);
    if (factor == part.factor || !(high || atom_of_kind(factor, EXPR_DIV))) continue;
    if (!quotient) {
      quotient = expr_div(low->left, low->right);
      if (rejoin(sum, low, scale, quotient, low->left)) return true;
    }
    if (!high || high->right->bounds.min < 1 || expr_mod(quotient, high->right) != high) continue;
    const expr *whole = expr_mod(low->left, expr_mul(low->right, high->right));
    if (whole->kind == EXPR_MOD && rejoin(sum, low, scale, high, whole)) return true;
  }
  return false;
}

bool rejoin_remainder(polynomial *sum) {
  for (int i = 0; i < sum->count; i++) {
    const expr *low = atom_of_kind(sum->terms[i].factor, EXPR_MOD);
    if (low && rejoin_term(sum, sum->terms[i], low)) return true;
  }
  return false;
}
