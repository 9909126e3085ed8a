/* The generator against its published answers, and the distributions against their laws. */
#include <math.h>

#include "api/tensors.h"

enum { COUNT = 100000 };

static double *reals_of(arena *memory, tn_tensor *x) {
  return elements_of(memory, tn_cast(x, TN_F64));
}

/* Random123's known answers for threefry2x32 with 20 rounds, as key, counter and block. */
static void blocks_are_threefry(arena *memory) {
  static const uint64_t known[][3] = {
      {0, 0, 0x99ba4efe6b200159},
      {UINT64_MAX, UINT64_MAX, 0xbb002be71cb996fc},
      {0x0370734413198a2e, 0x85a308d3243f6a88, 0x483df7a0c4923a9c},
  };
  tn_context *context = open_context(memory);
  for (int i = 0; i < COUNT_OF(known); i++) {
    /* The block is element 40, so the second counter's run starts below it and wraps around. */
    uint64_t start[] = {known[i][0], known[i][1] - 40};
    tn_tensor *state = tn_variable(vector_of(context, TN_I64, 2, start));
    const uint64_t *drawn = elements_of(memory, tn_integers(state, TN_SHAPE(50), 0, INT64_MAX));
    assert_int_equal(drawn[40], known[i][2] % INT64_MAX);
    assert_int_equal(((uint64_t *)elements_of(memory, state))[1], known[i][1] + 10);
  }
}

static void draws_continue_one_stream(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *state = tn_random_state(context, 5);
  tn_tensor *first = tn_uniform(state, TN_F32, TN_SHAPE(2, 3));
  tn_tensor *second = tn_uniform(state, TN_F32, TN_SHAPE(4));
  float *parts = elements_of(memory, tn_concat(TN_LIST(tn_flatten(first, 0), second), 0));
  float *whole = elements_of(memory, tn_uniform(tn_random_state(context, 5), TN_F32, TN_SHAPE(10)));
  float *other = elements_of(memory, tn_uniform(tn_random_state(context, 6), TN_F32, TN_SHAPE(10)));
  assert_memory_equal(parts, whole, 10 * sizeof(float));
  for (int i = 0; i < 10; i++) assert_true(whole[i] != other[i]);
}

static void draw_from(void *state, tn_tensor *const *inputs, tn_tensor **outputs) {
  outputs[0] = tn_add(inputs[0], tn_uniform(state, TN_F32, TN_SHAPE(4)));
}

static void a_replay_draws_anew(arena *memory) {
  tn_context *context = open_context(memory);
  tn_function draw = {draw_from, tn_random_state(context, 9), 1, 1};
  tn_jit *jit = tn_jit_create(context, draw, (tn_jit_options){0});
  float *stream =
      elements_of(memory, tn_uniform(tn_random_state(context, 9), TN_F32, TN_SHAPE(12)));
  tn_tensor *zero = vector_of(context, TN_F32, 1, &(float){0});
  for (size_t call = 0; call < 3; call++) {
    tn_tensor *drawn;
    assert_int_equal(tn_jit_call(jit, TN_LIST(zero), &drawn), TN_OK);
    assert_memory_equal(elements_of(memory, drawn), stream + 4 * call, 4 * sizeof(float));
  }
}

/* Pearson's statistic for numbers that should be even over [0, 1), and for pairs of neighbours.
 * With 63 degrees of freedom it passes 120 once in 50,000 times. */
static void assert_even_and_independent(const double *fractions) {
  enum { SIDE = 8, BINS = SIDE * SIDE };
  double singles[BINS] = {0};
  double pairs[BINS] = {0};
  for (int i = 0; i < COUNT; i++) {
    assert_true(fractions[i] >= 0 && fractions[i] < 1);
    singles[(int)(fractions[i] * BINS)]++;
    if (i % 2) pairs[(int)(fractions[i - 1] * SIDE) * SIDE + (int)(fractions[i] * SIDE)]++;
  }
  double expected = (double)COUNT / BINS;
  double statistics[2] = {0};
  for (int bin = 0; bin < BINS; bin++) {
    statistics[0] += pow(singles[bin] - expected, 2) / expected;
    statistics[1] += pow(pairs[bin] - expected / 2, 2) / (expected / 2);
  }
  assert_true(statistics[0] < 120 && statistics[1] < 120);
}

static void uniform_numbers_are_even_and_below_one(arena *memory) {
  tn_tensor *state = tn_random_state(open_context(memory), 1);
  for (tn_dtype dtype = TN_F16; dtype <= TN_F64; dtype++) {
    assert_even_and_independent(reals_of(memory, tn_uniform(state, dtype, TN_SHAPE(COUNT))));
  }
}

static void normal_numbers_follow_the_bell(arena *memory) {
  tn_tensor *state = tn_random_state(open_context(memory), 2);
  for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++) {
    double *drawn = reals_of(memory, tn_normal(state, dtype, TN_SHAPE(COUNT)));
    for (int i = 0; i < COUNT; i++) drawn[i] = erfc(-drawn[i] * M_SQRT1_2) / 2;
    assert_even_and_independent(drawn);
  }
}

static void integers_cover_their_range(arena *memory) {
  tn_tensor *state = tn_random_state(open_context(memory), 3);
  double *drawn = reals_of(memory, tn_integers(state, TN_SHAPE(COUNT), -100, 92));
  for (int i = 0; i < COUNT; i++) drawn[i] = (drawn[i] + 100.5) / 192;
  assert_even_and_independent(drawn);
}

static void a_permutation_has_each_number_once(arena *memory) {
  tn_tensor *state = tn_random_state(open_context(memory), 4);
  const int64_t *order = elements_of(memory, tn_permutation(state, COUNT));
  bool *is_seen = NEW_ARRAY(memory, bool, COUNT);
  double *fractions = NEW_ARRAY(memory, double, COUNT);
  for (int i = 0; i < COUNT; i++) {
    assert_in_range(order[i], 0, COUNT - 1);
    assert_false(is_seen[order[i]]);
    is_seen[order[i]] = true;
    fractions[i] = (double)order[i] / COUNT;
  }
  assert_even_and_independent(fractions);
}

static void dropout_keeps_the_mean(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *state = tn_random_state(context, 5);
  tn_tensor *ones = tn_ones(context, TN_F32, TN_SHAPE(COUNT));
  const float *thinned = elements_of(memory, tn_dropout(state, ones, 0.2));
  int dropped = 0;
  for (int i = 0; i < COUNT; i++) {
    assert_true(thinned[i] == 0 || thinned[i] == 1.25F);
    dropped += thinned[i] == 0;
  }
  assert_in_range(dropped, 19500, 20500); /* four deviations */
  assert_true(tn_item(tn_min(tn_dropout(state, ones, 0), TN_ALL_AXES)) == 1);
  assert_true(tn_item(tn_max(tn_dropout(state, ones, 1), TN_ALL_AXES)) == 0);
}

TEST_MAIN(TEST(blocks_are_threefry), TEST(draws_continue_one_stream), TEST(a_replay_draws_anew),
          TEST(uniform_numbers_are_even_and_below_one), TEST(normal_numbers_follow_the_bell),
          TEST(integers_cover_their_range), TEST(a_permutation_has_each_number_once),
          TEST(dropout_keeps_the_mean))
