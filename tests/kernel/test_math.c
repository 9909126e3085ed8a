/* Generated arithmetic against the C library, and against the answers that others got wrong. */
#include <float.h>
#include <math.h>

#include "ops/activations.h"
#include "ops/indexing.h"
#include "ops/reductions.h"
#include "support/pipeline.h"

enum { SAMPLES = 1 << 18 };

/* The special values, then by turns any bit pattern and ordinary sizes. */
static const float *sample_floats(sketch *s) {
  static const float special[] = {0,       -0.0F,  INFINITY, -INFINITY, NAN,   FLT_MAX,
                                  FLT_MIN, 1e-42F, 0.5F,     -0.5F,     1.5F,  2.5F,
                                  88.7F,   88.8F,  -103.9F,  65504,     65520, 1};
  float *x = NEW_ARRAY(s->memory, float, SAMPLES);
  for (int i = 0; i < SAMPLES; i++) {
    uint32_t bits = (uint32_t)random_bits(&s->seed);
    double ordinary = ldexp((int32_t)bits, -24 - i % 8);
    x[i] = i < COUNT_OF(special)
               ? special[i]
               : (float)(i % 4096 < 2048 ? scalar_load(TN_F32, &bits, 0).real : ordinary);
  }
  return x;
}

static void functions_keep_their_stated_error(arena *memory) {
  static const struct {
    alu_op alu;
    double error;
  } cases[] = {{ALU_EXP, 2e-7}, {ALU_LOG, 3e-7}, {ALU_TANH, 5e-7}, {ALU_ERF, 5e-7},
               {ALU_SIN, 3e-7}, {ALU_COS, 3e-7}, {ALU_SQRT, 0},    {ALU_FLOOR, 0},
               {ALU_CEIL, 0},   {ALU_ROUND, 0},  {ALU_ABS, 0}};
  sketch *s = sketch_create(memory);
  const float *x = sample_floats(s);
  const node *input = sketch_input(s, TN_F32, DIMS(s, SAMPLES), x);
  for (int i = 0; i < COUNT_OF(cases); i++) sketch_output(s, node_unary(cases[i].alu, input));
  const void *const *results = sketch_run(s);
  for (int i = 0; i < COUNT_OF(cases); i++) {
    for (int at = 0; at < SAMPLES; at++) {
      double wanted = alu_apply(cases[i].alu, TN_F64, &(scalar){.real = x[at]}).real;
      float got = ((const float *)results[i])[at];
      bool is_exact = got == (float)wanted && !signbit(got) == !signbit(wanted);
      bool is_close =
          wanted != 0 && fabs(got - wanted) <= cases[i].error * fmax(fabs(wanted), FLT_MIN);
      if (is_exact || is_close || (isnan(got) && isnan(wanted))) continue;
      fail_msg("%s(%.9g) is %.9g, not %.9g", alu_ops[cases[i].alu].name, x[at], got, wanted);
    }
  }
}

static void casts_round_and_saturate_exactly(arena *memory) {
  sketch *s = sketch_create(memory);
  const float *x = sample_floats(s);
  const node *input = sketch_input(s, TN_F32, DIMS(s, SAMPLES), x);
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
    sketch_output(s, node_cast(input, (tn_dtype)dtype));
  const node *every_half = node_cast(node_iota(s->graph, DIMS(s, 65536), 0), TN_U16);
  sketch_output(s, node_cast(node_bitcast(every_half, TN_F16), TN_F32));
  const void *const *results = sketch_run(s);
  for (int dtype = 0; dtype <= DTYPE_COUNT; dtype++) {
    for (int at = 0; at < (dtype == DTYPE_COUNT ? 65536 : SAMPLES); at++) {
      tn_dtype to = dtype == DTYPE_COUNT ? TN_F32 : (tn_dtype)dtype;
      scalar wanted = dtype == DTYPE_COUNT ? scalar_load(TN_F16, &at, 0)
                                           : scalar_cast((scalar){.real = x[at]}, TN_F32, to);
      scalar got = scalar_load(to, results[dtype], at);
      if (dtype_is(to, FLOATING) && isnan(got.real) && isnan(wanted.real)) continue;
      if (got.integer != wanted.integer) fail_msg("element %d as %s", at, tn_dtype_name(to));
    }
  }
}

static void nan_and_the_tails_survive(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *pair = sketch_input(s, TN_F32, DIMS(s, 2), (float[]){1, NAN});
  const node *signs = sketch_input(s, TN_F32, DIMS(s, 2), (float[]){1, -1});
  const node *far = sketch_input(s, TN_F32, DIMS(s, 2), (float[]){100, -200});
  sketch_output(s, op_max(pair, AXIS(0)));
  sketch_output(s, op_min(pair, AXIS(0)));
  sketch_output(s, op_where(op_greater(signs, op_number(signs, 0)), signs, op_number(signs, NAN)));
  sketch_output(s, op_tanh(far));
  sketch_output(s, op_sigmoid(far));
  sketch_output(s, op_maximum(sketch_input(s, TN_F32, DIMS(s, 64), NULL), op_max(pair, AXIS(0))));
  sketch_output(s, op_minimum(sketch_input(s, TN_F32, DIMS(s, 64), NULL),
                              sketch_input(s, TN_F32, DIMS(s, 1), (float[]){NAN})));
  const float *const *y = (const float *const *)sketch_run(s);
  assert_true(isnan(y[0][0]) && isnan(y[1][0]) && isnan(y[5][9]) && isnan(y[6][9]));
  assert_true(y[2][0] == 1 && isnan(y[2][1]));
  assert_true(y[3][0] == 1 && y[4][1] == 0);
}

static void integer_division_never_traps(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = sketch_input(s, TN_I32, DIMS(s, 3), (int32_t[]){-7, 5, INT32_MIN});
  const node *by = sketch_input(s, TN_I32, DIMS(s, 3), (int32_t[]){3, 0, -1});
  sketch_output(s, op_divide(x, by));
  sketch_output(s, op_modulo(x, by));
  sketch_output(s, op_divide(op_subtract(x, op_modulo(x, by)), by));
  const int32_t *const *y = (const int32_t *const *)sketch_run(s);
  assert_memory_equal(y[0], ((int32_t[]){-2, 0, INT32_MIN}), 3 * sizeof(int32_t));
  assert_memory_equal(y[1], ((int32_t[]){2, 0, 0}), 3 * sizeof(int32_t));
  assert_int_equal(y[2][0], -3);
}

static void long_and_empty_reductions(arena *memory) {
  enum { KEYS_SEEN = 4096 };
  sketch *s = sketch_create(memory);
  float *scores = NEW_ARRAY(memory, float, KEYS_SEEN);
  for (int i = 0; i < KEYS_SEEN - 1; i++) scores[i] = -INFINITY;
  uint16_t *ones = NEW_ARRAY(memory, uint16_t, 100000);
  for (int i = 0; i < 100000; i++) scalar_store(TN_F16, ones, i, (scalar){.real = 1});
  sketch_output(s, op_softmax(sketch_input(s, TN_F32, DIMS(s, KEYS_SEEN), scores), AXIS(0)));
  sketch_output(s,
                op_cast(op_mean(sketch_input(s, TN_F16, DIMS(s, 100000), ones), AXIS(0)), TN_F32));
  sketch_output(
      s, op_sum(sketch_input(s, TN_F32, &(shape){1, {sketch_size(s, "n", 0)}}, NULL), AXIS(0)));
  const float *const *y = (const float *const *)sketch_run(s);
  for (int i = 0; i < KEYS_SEEN; i++) assert_true(y[0][i] == (float)(i == KEYS_SEEN - 1));
  assert_true(y[1][0] == 1 && y[2][0] == 0);
}

TEST_MAIN(TEST(functions_keep_their_stated_error), TEST(casts_round_and_saturate_exactly),
          TEST(nan_and_the_tails_survive), TEST(integer_division_never_traps),
          TEST(long_and_empty_reductions))
