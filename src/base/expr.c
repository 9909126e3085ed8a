/* The canonical form of expressions: interning, sums and products, and walks over them. */
#include "base/expr.h"

#include <string.h>

#include "base/polynomial.h"

expr_pool *expr_pool_create(arena *memory) {
  expr_pool *pool = NEW(memory, expr_pool);
  *pool = (expr_pool){
      .memory = memory, .interned = {.memory = memory}, .divisions = {.memory = memory}};
  return pool;
}

static expr *create(expr_pool *pool, expr_kind kind) {
  expr *made = NEW(pool->memory, expr);
  *made = (expr){.pool = pool, .kind = kind, .id = pool->count++, .newest = -1, .size_number = -1};
  return made;
}

/* The three kinds of key differ in length modulo 16, so they cannot meet. */
const expr *expr_constant(expr_pool *pool, int64_t value) {
  const void **place = table_place(&pool->interned, &value, sizeof value);
  if (!*place) {
    expr *made = create(pool, EXPR_CONSTANT);
    made->constant = value;
    made->bounds = (interval){value, value};
    *place = made;
  }
  return *place;
}

const expr *atom_create(expr_kind kind, const expr *left, const expr *right) {
  int key[] = {(int)kind, left->id, right->id};
  const void **place = table_place(&left->pool->interned, key, sizeof key);
  if (!*place) {
    expr *made = create(left->pool, kind);
    made->left = left;
    made->right = right;
    made->newest = (int)larger(left->newest, right->newest);
    made->bounds = bounds_of_pair(kind, left->bounds, right->bounds);
    *place = made;
  }
  return *place;
}

static const expr *intern_sum(polynomial *sum) {
  expr_pool *pool = sum->pool;
  sum->terms[sum->count] = (term){sum->constant, NULL}; /* there is always room for one more */
  size_t key_bytes = (size_t)(sum->count + 1) * sizeof(term);
  const void **place = table_place(&pool->interned, sum->terms, key_bytes);
  if (!*place) {
    expr *made = create(pool, EXPR_SUM);
    made->constant = sum->constant;
    made->term_count = sum->count;
    made->terms = arena_copy(pool->memory, sum->terms, key_bytes - sizeof(term));
    made->newest = sum->terms[sum->count - 1].factor->newest;
    made->bounds = bounds_of_sum(sum->terms, sum->count, sum->constant);
    *place = made;
  }
  return *place;
}

static expr *create_variable(expr_pool *pool, const char *name, interval bounds) {
  expr *made = create(pool, EXPR_VARIABLE);
  made->newest = made->id;
  made->name = name;
  made->bounds = bounds;
  return made;
}

const expr *expr_variable(expr_pool *pool, const char *name, interval bounds) {
  return create_variable(pool, name, bounds);
}

const expr *expr_size(expr_pool *pool, const char *name, interval bounds, int size_number) {
  expr *made = create_variable(pool, name, bounds);
  made->size_number = size_number;
  return made;
}

const expr *expr_counter(const char *name, const expr *limit) {
  interval bounds = {0, larger(0, saturating_add(limit->bounds.max, -1))};
  expr *made = create_variable(limit->pool, name, bounds);
  made->limit = limit;
  return made;
}

/* ---- Terms */

/* Outer loops' variables come before inner ones', so equal kernels print equal text. */
static bool precedes(const expr *a, const expr *b) {
  return a->newest != b->newest ? a->newest < b->newest : a->id < b->id;
}

const expr *factor_first(const expr *factor) {
  return factor->kind == EXPR_PRODUCT ? factor->left : factor;
}

const expr *factor_rest(const expr *factor) {
  return factor->kind == EXPR_PRODUCT ? factor->right : NULL;
}

static const expr *multiply_factors(const expr *a, const expr *b) {
  if (!a || !b) return a ? a : b;
  if (precedes(factor_first(b), factor_first(a))) return multiply_factors(b, a);
  return atom_create(EXPR_PRODUCT, factor_first(a), multiply_factors(factor_rest(a), b));
}

static _Noreturn void raise_overflow(void) {
  raise_error(TN_ERROR_UNSUPPORTED, "a size or an index does not fit in 64 bits");
}

static term multiply_terms(term a, term b) {
  term product = {0, multiply_factors(a.factor, b.factor)};
  if (__builtin_mul_overflow(a.coefficient, b.coefficient, &product.coefficient)) raise_overflow();
  return product;
}

bool term_divide(term value, term divisor, term *quotient) {
  if (divisor.coefficient == -1 && value.coefficient == INT64_MIN) return false;
  if (value.coefficient % divisor.coefficient != 0) return false;
  const expr *kept = NULL;
  const expr *wanted = divisor.factor;
  for (const expr *rest = value.factor; rest; rest = factor_rest(rest)) {
    if (wanted && factor_first(wanted) == factor_first(rest)) {
      wanted = factor_rest(wanted);
    } else {
      kept = multiply_factors(kept, factor_first(rest));
    }
  }
  *quotient = (term){value.coefficient / divisor.coefficient, kept};
  return !wanted;
}

/* ---- Sums */

void polynomial_start(polynomial *sum, expr_pool *pool) {
  sum->pool = pool;
  sum->constant = 0;
  sum->count = 0;
  sum->capacity = COUNT_OF(sum->few);
  sum->terms = sum->few;
}

void polynomial_of(polynomial *sum, const expr *a) {
  polynomial_start(sum, a->pool);
  polynomial_add(sum, a, (term){1, NULL});
}

void polynomial_add_term(polynomial *sum, term added) {
  if (added.coefficient == 0) return;
  if (!added.factor) {
    if (__builtin_add_overflow(sum->constant, added.coefficient, &sum->constant)) raise_overflow();
    return;
  }
  if (sum->count + 2 > sum->capacity) {
    sum->terms = list_grow(sum->pool->memory, sum->terms, &sum->capacity, sizeof(term));
  }
  term *at = sum->terms;
  term *end = sum->terms + sum->count;
  while (at < end && precedes(at->factor, added.factor)) at++;
  if (at == end || at->factor != added.factor) {
    memmove(at + 1, at, (size_t)(end - at) * sizeof *at);
    *at = added;
    sum->count++;
  } else if (__builtin_add_overflow(at->coefficient, added.coefficient, &at->coefficient)) {
    raise_overflow();
  } else if (at->coefficient == 0) {
    memmove(at, at + 1, (size_t)(end - at - 1) * sizeof *at);
    sum->count--;
  }
}

void polynomial_add(polynomial *sum, const expr *a, term scale) {
  if (a->kind != EXPR_SUM && a->kind != EXPR_CONSTANT) {
    polynomial_add_term(sum, multiply_terms((term){1, a}, scale));
  }
  for (int i = 0; i < a->term_count; i++) {
    polynomial_add_term(sum, multiply_terms(a->terms[i], scale));
  }
  polynomial_add_term(sum, multiply_terms((term){a->constant, NULL}, scale));
}

const expr *polynomial_finish(polynomial *sum) {
  while (sum->count > 1 && rejoin_remainder(sum)) continue;
  if (sum->count == 0) return expr_constant(sum->pool, sum->constant);
  bool is_bare = sum->count == 1 && sum->constant == 0 && sum->terms[0].coefficient == 1;
  return is_bare ? sum->terms[0].factor : intern_sum(sum);
}

const expr *term_expr(expr_pool *pool, term value) {
  polynomial sum;
  polynomial_start(&sum, pool);
  polynomial_add_term(&sum, value);
  return polynomial_finish(&sum);
}

static const expr *add_scaled(const expr *a, const expr *b, int64_t scale) {
  if (expr_is(b, 0)) return a;
  polynomial sum;
  polynomial_of(&sum, a);
  polynomial_add(&sum, b, (term){scale, NULL});
  return polynomial_finish(&sum);
}

const expr *expr_add(const expr *a, const expr *b) {
  return add_scaled(a, b, 1);
}

const expr *expr_sub(const expr *a, const expr *b) {
  return add_scaled(a, b, -1);
}

const expr *expr_mul(const expr *a, const expr *b) {
  if (expr_is(a, 0) || expr_is(b, 1)) return a;
  if (expr_is(b, 0) || expr_is(a, 1)) return b;
  polynomial right;
  polynomial product;
  polynomial_of(&right, b);
  polynomial_start(&product, a->pool);
  for (int i = 0; i < right.count; i++) polynomial_add(&product, a, right.terms[i]);
  polynomial_add(&product, a, (term){right.constant, NULL});
  return polynomial_finish(&product);
}

const expr *expr_ceil_div(const expr *a, const expr *divisor) {
  return expr_div(expr_add(a, expr_plus(divisor, -1)), divisor);
}

#define WITH_NUMBER(name, general)                \
  const expr *name(const expr *a, int64_t b) {    \
    return general(a, expr_constant(a->pool, b)); \
  }
WITH_NUMBER(expr_plus, expr_add)
WITH_NUMBER(expr_times, expr_mul)
WITH_NUMBER(expr_over, expr_div)
WITH_NUMBER(expr_modulo, expr_mod)
WITH_NUMBER(expr_ceil_over, expr_ceil_div)
WITH_NUMBER(expr_at_most, expr_min)
WITH_NUMBER(expr_at_least, expr_max)

const expr *expr_tiled(const expr *outer, int64_t size, const expr *inner) {
  return add_scaled(inner, outer, size);
}

/* ---- Questions */

bool expr_is_constant(const expr *a) {
  return a->kind == EXPR_CONSTANT;
}

bool expr_is(const expr *a, int64_t value) {
  return a->kind == EXPR_CONSTANT && a->constant == value;
}

bool expr_uses(const expr *a, const expr *variable) {
  if (!a || !variable || a->newest < variable->id) return false;
  if (a->newest == variable->id) return true;
  for (int i = 0; i < a->term_count; i++) {
    if (expr_uses(a->terms[i].factor, variable)) return true;
  }
  return expr_uses(a->left, variable) || expr_uses(a->right, variable);
}

int64_t expr_known_divisor(const expr *a) {
  if (a->kind == EXPR_MIN || a->kind == EXPR_MAX || a->kind == EXPR_MOD) {
    return common_divisor(expr_known_divisor(a->left), expr_known_divisor(a->right));
  }
  if (a->kind != EXPR_SUM && a->kind != EXPR_CONSTANT) return 1;
  int64_t divisor = common_divisor(a->constant, 0);
  for (int i = 0; i < a->term_count; i++) {
    int64_t multiple;
    const term *part = &a->terms[i];
    if (__builtin_mul_overflow(part->coefficient, expr_known_divisor(part->factor), &multiple)) {
      multiple = part->coefficient;
    }
    divisor = common_divisor(divisor, multiple);
  }
  return divisor;
}

const expr *expr_stride(const expr *a, const expr *variable) {
  polynomial all;
  polynomial stride;
  polynomial_of(&all, a);
  polynomial_start(&stride, a->pool);
  for (int i = 0; i < all.count; i++) {
    term step;
    if (!expr_uses(all.terms[i].factor, variable)) continue;
    if (!term_divide(all.terms[i], (term){1, variable}, &step)) return NULL;
    if (expr_uses(step.factor, variable)) return NULL;
    polynomial_add_term(&stride, step);
  }
  return polynomial_finish(&stride);
}

void expr_collect_variables(const expr *a, arena *memory, expr_list *variables) {
  if (!a) return;
  if (a->kind == EXPR_VARIABLE) {
    FOR_EACH (known, *variables) {
      if (*known == a) return;
    }
    PUSH(memory, *variables, a);
  }
  for (int i = 0; i < a->term_count; i++) {
    expr_collect_variables(a->terms[i].factor, memory, variables);
  }
  expr_collect_variables(a->left, memory, variables);
  expr_collect_variables(a->right, memory, variables);
}

/* Without `sizes`, every variable takes a middling value. */
int64_t expr_evaluate(const expr *a, const int64_t *sizes) {
  enum { TYPICAL_SIZE = 32 };
  int64_t left = a->left ? expr_evaluate(a->left, sizes) : 0;
  int64_t right = a->right ? expr_evaluate(a->right, sizes) : 0;
  int64_t total = a->constant;
  switch (a->kind) {
    case EXPR_VARIABLE:
      return sizes ? sizes[a->size_number] : clamp(TYPICAL_SIZE, a->bounds.min, a->bounds.max);
    case EXPR_DIV: return floor_divide(left, larger(right, 1));
    case EXPR_MOD: return floor_modulo(left, larger(right, 1));
    case EXPR_MIN: return smaller(left, right);
    case EXPR_MAX: return larger(left, right);
    case EXPR_PRODUCT: return saturating_multiply(left, right);
    case EXPR_CONSTANT:
    case EXPR_SUM: break;
  }
  for (int i = 0; i < a->term_count; i++) {
    int64_t factor = expr_evaluate(a->terms[i].factor, sizes);
    total = saturating_add(total, saturating_multiply(a->terms[i].coefficient, factor));
  }
  return total;
}

int64_t expr_estimate(const expr *a) {
  return expr_evaluate(a, NULL);
}

/* ---- Rewriting */

static const expr *rewrite_sum(const expr *a, expr_replacer *replace, void *state) {
  polynomial sum;
  polynomial_start(&sum, a->pool);
  sum.constant = a->constant;
  for (int i = 0; i < a->term_count; i++) {
    const expr *factor = expr_rewrite(a->terms[i].factor, replace, state);
    polynomial_add(&sum, factor, (term){a->terms[i].coefficient, NULL});
  }
  return polynomial_finish(&sum);
}

const expr *expr_rewrite(const expr *a, expr_replacer *replace, void *state) {
  if (!a || a->kind == EXPR_CONSTANT) return a;
  if (a->kind == EXPR_SUM) return rewrite_sum(a, replace, state);
  const expr *replaced = a->kind == EXPR_PRODUCT ? NULL : replace(a, state);
  if (replaced) return replaced;
  const expr *left = expr_rewrite(a->left, replace, state);
  const expr *right = expr_rewrite(a->right, replace, state);
  if (left == a->left && right == a->right) return a;
  if (a->kind == EXPR_DIV) return expr_div(left, right);
  if (a->kind == EXPR_MOD) return expr_mod(left, right);
  if (a->kind == EXPR_MIN) return expr_min(left, right);
  return a->kind == EXPR_MAX ? expr_max(left, right) : expr_mul(left, right);
}

typedef struct substitution {
  const expr *variable, *value;
} substitution;

static const expr *substitute_atom(const expr *atom, void *state) {
  const substitution *change = state;
  if (atom == change->variable) return change->value;
  return expr_uses(atom, change->variable) ? NULL : atom;
}

const expr *expr_substitute(const expr *a, const expr *variable, const expr *value) {
  if (!expr_uses(a, variable)) return a;
  return expr_rewrite(a, substitute_atom, &(substitution){variable, value});
}
