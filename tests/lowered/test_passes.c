/* The builder, the lowered passes, the printer and the verifier, on kernels written here. */
#include "lowered/builder.h"
#include "render/render.h"
#include "support/harness.h"

static const target simd = {"avx2", LANGUAGE_C, HAS_AVX2, .vector_bytes = 32, .access_bytes = 32};
static const target threads = {"sm_80", LANGUAGE_CUDA, .warp_size = 32, .access_bytes = 16};

/* out[row][column] = max(in[row / 3][column], bias[row]), four columns at a time. */
static lowered_kernel *build_sample(arena *memory, const target *machine, int64_t width) {
  expr_pool *pool = expr_pool_create(memory);
  builder *b = builder_create(memory, pool, machine);
  const expr *rows = expr_size(pool, "my rows */", (interval){1, INT64_MAX}, 0);
  const expr *count = expr_times(rows, width);
  value *in = build_global(b, "in", TN_F32, count, (memory_attributes){.alignment_bytes = 16});
  value *bias = build_global(b, "in", TN_F32, rows, (memory_attributes){.alignment_bytes = 16});
  value *out = build_global(b, "out", TN_F32, count,
                            (memory_attributes){.alignment_bytes = 16, .is_written = true});
  const expr *row = build_range(b, "row", rows);
  const expr *lane = build_lanes(b, 4);
  const expr *column =
      expr_tiled(build_range(b, "vector", build_number(b, ceil_divide(width, 4))), 4, lane);
  const expr *inside = expr_less(column, build_number(b, width));
  value *x = build_load(b, in, expr_tiled(expr_over(row, 3), width, column), inside);
  build_unary(b, ALU_EXP, x); /* dead */
  value *y = build_binary(b, ALU_MAX, x, build_load(b, bias, row, NULL));
  build_store(b, out, expr_tiled(row, width, column), y, inside);
  build_end(b);
  build_end(b);
  return builder_finish(b);
}

static const char *after_passes(arena *memory, lowered_kernel *code) {
  void (*const passes[])(lowered_kernel *) = {legalize, remove_dead_code, join_accesses,
                                              hoist_indices, remove_dead_code};
  for (int i = 0; i < COUNT_OF(passes); i++) {
    passes[i](code);
    lowered_verify(code);
  }
  text out = {.memory = memory};
  lowered_print(&out, code);
  text_print(&out, "\n%s", render_kernel(memory, code).definition);
  return text_string(&out);
}

static void a_ragged_simd_row_is_masked(arena *memory) {
  assert_golden(after_passes(memory, build_sample(memory, &simd, 10)), "lowered/masked_simd.txt");
}

static void neighbours_join_as_widely_as_they_are_aligned(arena *memory) {
  assert_golden(after_passes(memory, build_sample(memory, &threads, 12)), "lowered/joined.txt");
  assert_contains(after_passes(memory, build_sample(memory, &threads, 10)), "f32x2 = load");
  assert_contains(after_passes(memory, build_sample(memory, &threads, 11)), "f32 = load in0");
}

static void equal_values_are_shared_unless_memory_can_change(arena *memory) {
  builder *b = builder_create(memory, expr_pool_create(memory), &simd);
  const expr *one = build_number(b, 1);
  value *in = build_global(b, "in", TN_F32, one, (memory_attributes){0});
  value *out = build_global(b, "out", TN_F32, one, (memory_attributes){.is_written = true});
  const expr *first = build_number(b, 0);
  value *x = build_load(b, in, first, NULL);
  assert_ptr_equal(build_load(b, in, first, NULL), x);
  value *before = build_load(b, out, first, NULL);
  assert_ptr_not_equal(build_load(b, out, first, NULL), before);
  assert_ptr_equal(build_binary(b, ALU_MUL, x, build_real(b, TN_F32, 1)), x);
  assert_ptr_not_equal(build_binary(b, ALU_ADD, x, build_real(b, TN_F32, 0)), x); /* -0 + 0 is 0 */
}

static void verify(void *code) {
  lowered_verify(code);
}

static void the_verifier_finds_broken_kernels(arena *memory) {
  static const char *const rules[] = {"operands are in scope", "variables are in scope",
                                      "types agree"};
  for (int fault = 0; fault < COUNT_OF(rules); fault++) {
    builder *b = builder_create(memory, expr_pool_create(memory), &simd);
    value *out = build_global(b, "out", TN_I32, build_number(b, 8),
                              (memory_attributes){.alignment_bytes = 4, .is_written = true});
    const expr *i = build_range(b, "i", build_number(b, 8));
    value *inner = build_index(b, i, TN_I32);
    build_end(b);
    value *stored = fault == 0 ? inner : build_integer(b, fault == 1 ? TN_I32 : TN_I64, 7);
    build_store(b, out, fault == 1 ? i : build_number(b, 0), stored, NULL);
    assert_raises(verify, builder_finish(b), TN_ERROR_INTERNAL, rules[fault]);
  }
}

TEST_MAIN(TEST(a_ragged_simd_row_is_masked), TEST(neighbours_join_as_widely_as_they_are_aligned),
          TEST(equal_values_are_shared_unless_memory_can_change),
          TEST(the_verifier_finds_broken_kernels))
