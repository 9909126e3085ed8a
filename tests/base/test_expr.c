#include "base/shape.h"
#include "support/harness.h"

static const interval UNBOUNDED = {1, INT64_MAX};

static void splits_rejoin_over_symbolic_sizes(arena *memory) {
  expr_pool *pool = expr_pool_create(memory);
  const expr *batch = expr_size(pool, "batch", UNBOUNDED, 0);
  const expr *tokens = expr_size(pool, "tokens", UNBOUNDED, 1);
  shape dims = {4, {batch, expr_constant(pool, 12), expr_plus(tokens, 2), tokens}};
  const expr *flat = expr_counter("i", shape_size(pool, &dims));
  position split = shape_position(&dims, flat);
  assert_string_equal(expr_string(shape_offset(pool, &dims, &split)), "i");

  position at = {4, {0}};
  for (int axis = 0; axis < 4; axis++) at.dims[axis] = expr_counter("j", dims.dims[axis]);
  position again = shape_position(&dims, shape_offset(pool, &dims, &at));
  assert_true(shape_equal(&again, &at));
}

static void lanes_stay_linear_under_division(arena *memory) {
  expr_pool *pool = expr_pool_create(memory);
  const expr *n = expr_size(pool, "n", UNBOUNDED, 0);
  const expr *i = expr_counter("i", n);
  const expr *index = expr_tiled(i, 16, expr_counter("lane", expr_constant(pool, 16)));
  assert_string_equal(expr_string(expr_modulo(index, 64)), "(i % 4)*16 + lane");
  assert_string_equal(expr_string(expr_over(index, 64)), "i / 4");
  assert_null(expr_less(index, expr_times(n, 16)));
  assert_ptr_equal(expr_less(index, expr_constant(pool, 64)), expr_less(i, expr_constant(pool, 4)));
}

static void overflow(void *pool) {
  expr_times(expr_constant(pool, INT64_MAX / 2), 3);
}

static void overflow_is_an_error(arena *memory) {
  assert_raises(overflow, expr_pool_create(memory), TN_ERROR_UNSUPPORTED, "64 bits");
}

/* Each random expression is built twice: symbolically, and as plain numbers at sample points. */
enum { POINTS = 24, VARIABLES = 5, STEPS = 14 };

typedef struct sample {
  const expr *symbolic;
  int64_t values[POINTS];
} sample;

static sample combine(int how, const sample *a, const sample *b) {
  const expr *(*const symbolic[])(const expr *, const expr *) = {
      expr_add, expr_sub, expr_mul, expr_min, expr_max, expr_div, expr_mod};
  sample made = {.symbolic = symbolic[how](a->symbolic, b->symbolic)};
  for (int point = 0; point < POINTS; point++) {
    int64_t x = a->values[point];
    int64_t y = b->values[point];
    int64_t divisor = larger(y, 1);
    int64_t results[] = {x + y,
                         x - y,
                         x * y,
                         smaller(x, y),
                         larger(x, y),
                         floor_divide(x, divisor),
                         floor_modulo(x, divisor)};
    made.values[point] = results[how];
  }
  return made;
}

static void check_sample(const sample *made, int64_t points[POINTS][VARIABLES], uint64_t seed) {
  const expr *symbolic = made->symbolic;
  const expr *condition = expr_nonnegative(symbolic);
  int64_t divisor = expr_known_divisor(symbolic);
  for (int point = 0; point < POINTS; point++) {
    int64_t value = made->values[point];
    bool holds = !condition || expr_evaluate(condition, points[point]) >= 0;
    if (expr_evaluate(symbolic, points[point]) != value || holds != (value >= 0) ||
        value < symbolic->bounds.min || value > symbolic->bounds.max ||
        (divisor ? value % divisor : value) != 0) {
      fail_msg("seed %d: %s is wrong", (int)seed, expr_string(symbolic));
    }
  }
}

/* Two sizes, two counters below them, and a lane. */
static void start_samples(expr_pool *pool, uint64_t *state, sample *samples,
                          int64_t points[POINTS][VARIABLES]) {
  for (int i = 0; i < VARIABLES; i++) {
    const expr *limit = i == 4 ? expr_constant(pool, 4) : i >= 2 ? samples[i - 2].symbolic : NULL;
    const char *name = (const char *[]){"m", "n", "i", "j", "lane"}[i];
    samples[i].symbolic = limit ? expr_counter(name, limit) : expr_variable(pool, name, UNBOUNDED);
    ((expr *)samples[i].symbolic)->size_number = i; /* so that it can be evaluated */
    for (int point = 0; point < POINTS; point++) {
      points[point][i] = limit ? random_between(state, 0, expr_evaluate(limit, points[point]) - 1)
                               : random_between(state, 1, 9);
      samples[i].values[point] = points[point][i];
    }
  }
}

static void random_expressions_keep_their_values(arena *memory) {
  for (uint64_t seed = 0; seed < 20000; seed++) {
    arena *scratch = arena_create_child(memory);
    expr_pool *pool = expr_pool_create(scratch);
    uint64_t state = seed;
    int64_t points[POINTS][VARIABLES];
    sample samples[VARIABLES + STEPS];
    start_samples(pool, &state, samples, points);
    for (int count = VARIABLES; count < VARIABLES + STEPS; count++) {
      int64_t number = (int64_t[]){1, 2, 3, 4, 8, 12}[random_between(&state, 0, 5)];
      sample other = {.symbolic = expr_constant(pool, number)};
      for (int point = 0; point < POINTS; point++) other.values[point] = number;
      int how = (int)random_between(&state, 0, 8) % 7;
      if (random_bits(&state) % 2) {
        other = samples[random_between(&state, 0, how == 2 ? 1 : count - 1)];
      }
      if (how >= 5 && other.symbolic->bounds.min < 1) how = 0;
      samples[count] = combine(how, &samples[random_between(&state, count / 2, count - 1)], &other);
      check_sample(&samples[count], points, seed);
    }
    arena_destroy(scratch);
  }
}

TEST_MAIN(TEST(splits_rejoin_over_symbolic_sizes), TEST(lanes_stay_linear_under_division),
          TEST(overflow_is_an_error), TEST(random_expressions_keep_their_values))
