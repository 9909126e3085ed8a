/* A GPU keeps quantised weights as codes. The kernels run with TENTER_DEVICE=cuda. */
#include "ops/products.h"
#include "support/quantised.h"

static const format FORMATS[] = {
    {4, 0, 32, true}, {8, 0, 32, false}, {6, 32, 16, false}, {3, 4, 64, false}};

static void add_product(sketch *s, int64_t rows, const node *weights) {
  const node *x = sketch_input(s, TN_F32, DIMS(s, rows, node_dim(weights, 0)->constant), NULL);
  sketch_output(s, op_matmul(x, weights));
}

static const char *schedule_for(arena *memory, int64_t rows, precision operands) {
  sketch *s = sketch_create(memory);
  s->settings.precision = operands;
  add_product(s, rows, quantised(s, FORMATS[0], 256, 64));
  return sketch_listing(s, DEPTH_SCHEDULE, true);
}

static void a_few_rows_read_the_codes_and_many_read_floats(arena *memory) {
  const char *few = schedule_for(memory, 1, PRECISION_BF16);
  assert_int_equal(count_of(few, "plan vector_contraction"), 1);
  assert_int_not_equal(count_of(few, "u32["), 0);
  assert_int_equal(count_of(few, "bf16[64, 256]") + count_of(few, "bf16[64, 32, 8]"), 0);
  assert_int_equal(count_of(schedule_for(memory, 40, PRECISION_BF16), "u32["), 0);
}

static sketch *sketch_on_gpu(arena *memory, precision operands) {
  sketch *s = sketch_create(memory);
  if (s->settings.device != DEVICE_CUDA) skip();
  s->settings.precision = operands;
  return s;
}

static void every_width_of_code(arena *memory) {
  for (int is_rounded = 0; is_rounded < 2; is_rounded++) {
    sketch *s = sketch_on_gpu(memory, is_rounded ? PRECISION_BF16 : PRECISION_F32);
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
      add_product(s, 1 + i, quantised(s, FORMATS[i], i < 2 ? 2304 : 192, 11 + 8 * i));
    const node *pieces[] = {quantised(s, FORMATS[0], 128, 20), quantised(s, FORMATS[0], 128, 9),
                            quantised(s, FORMATS[1], 128, 16)};
    add_product(s, 1, node_concat(pieces, COUNT_OF(pieces), 1));
    assert_matches_reference(s, is_rounded ? 1e-2 : 1e-5);
  }
}

static sketch *sketch_many_rows(arena *memory) {
  sketch *s = sketch_on_gpu(memory, PRECISION_BF16);
  target *small = NEW(memory, target);
  *small = target_find(&s->settings);
  small->memory_bytes = 64 << 10;
  s->machine = small;
  for (int i = 0; i < 2; i++) add_product(s, 70, quantised(s, FORMATS[i], 128, 40 + 3 * i));
  return s;
}

static void many_rows_read_the_codes_where_memory_is_short(arena *memory) {
  sketch *s = sketch_many_rows(memory);
  text listing = {.memory = memory};
  compile(&(compile_request){&s->whole, &s->settings, s->machine, .stop_after = DEPTH_GRAPH,
                             .listing = &listing});
  assert_int_equal(count_of(text_string(&listing), "= shr"), 2);
  assert_matches_reference(sketch_many_rows(memory), 1e-2);
}

TEST_MAIN(TEST(a_few_rows_read_the_codes_and_many_read_floats), TEST(every_width_of_code),
          TEST(many_rows_read_the_codes_where_memory_is_short))
