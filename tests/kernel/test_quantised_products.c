/* Products with quantised weights, which a CPU keeps packed; and products of a single row. */
#include <math.h>

#include "ops/activations.h"
#include "ops/products.h"
#include "support/quantised.h"

static const node *rows_of(sketch *s, int64_t rows, int64_t depth) {
  shape dims = {2, {sketch_size(s, "rows", rows), graph_number(s->graph, depth)}};
  return sketch_input(s, TN_F32, &dims, NULL);
}

static void build_formats(sketch *s) {
  static const format formats[] = {{8, 0, 32, false},
                                   {5, 16, 32, false},
                                   {6, 32, 16, false},
                                   {4, 0, 64, true},
                                   {3, 0, 16, true}};
  for (int i = 0; i < COUNT_OF(formats); i++) {
    const node *x = sketch_input(s, TN_F32, DIMS(s, 1 + i % 2, 128), NULL);
    sketch_output(s, op_matmul(x, quantised(s, formats[i], 128, 35 + 16 * i)));
  }
  sketch_output(s, op_relu(op_matmul(rows_of(s, 139, 832), quantised(s, formats[3], 832, 19))));
  const node *x = sketch_input(s, TN_F32, DIMS(s, 2, 5, 64), NULL);
  sketch_output(s, op_matmul(x, quantised(s, formats[1], 64, 150)));
}

static void every_width_of_code(arena *memory) {
  sketch *s = sketch_create(memory);
  build_formats(s);
  assert_matches_reference(s, 5e-5);
}

static void build_both_plans(sketch *s) {
  sketch_output(s, op_matmul(sketch_input(s, TN_F32, DIMS(s, 1, 64), NULL),
                             quantised(s, (format){6, 32, 16, true}, 64, 35)));
  const node *x = sketch_input(s, TN_F32, DIMS(s, 3, 64), NULL);
  sketch_output(s, op_matmul(x, quantised(s, (format){6, 32, 16, true}, 64, 35)));
}

static void every_width_of_vector(arena *memory) {
  on_each_architecture(memory, build_both_plans, 5e-5);
}

static void build_merged(sketch *s) {
  format narrow = {4, 8, 32, false};
  const node *pieces[] = {quantised(s, narrow, 64, 20), quantised(s, narrow, 64, 9),
                          quantised(s, (format){8, 0, 32, false}, 64, 16)};
  const node *x = sketch_input(s, TN_F32, DIMS(s, 1, 64), NULL);
  sketch_output(s, op_matmul(x, node_concat(pieces, COUNT_OF(pieces), 1)));
}

static void merged_weights_share_a_kernel_if_coded_alike(arena *memory) {
  sketch *s = sketch_create(memory);
  build_merged(s);
  const char *listing = sketch_listing(s, DEPTH_GRAPH, false);
  assert_int_equal(count_of(listing, "contract_codes"), 2);
  assert_int_equal(count_of(listing, "bits=4 group=32 zero=8"), 1);
  s = sketch_create(memory);
  build_merged(s);
  assert_matches_reference(s, 5e-5);
}

/* As ONNX has them: [depth, columns], with one scale and one zero point for each column. */
static void build_zero_points(sketch *s) {
  const node *codes = node_cast(bytes_of(s, TN_U8, DIMS(s, 80, 24)), TN_I32);
  const node *levels = op_subtract(codes, node_cast(bytes_of(s, TN_U8, DIMS(s, 24)), TN_I32));
  const node *scales = sketch_weight(s, TN_F32, DIMS(s, 24));
  sketch_output(s, op_matmul(rows_of(s, 2, 80), op_multiply(node_cast(levels, TN_F32), scales)));
}

static void zero_points_are_offsets_and_the_option_restores_floats(arena *memory) {
  for (int is_fixed = 0; is_fixed < 2; is_fixed++) {
    sketch *listed = sketch_create(memory), *run = sketch_create(memory);
    listed->settings.fixed_point = run->settings.fixed_point = is_fixed;
    build_zero_points(listed);
    assert_int_equal(count_of(sketch_listing(listed, DEPTH_GRAPH, false), "contract_codes"),
                     is_fixed);
    build_zero_points(run);
    assert_matches_reference(run, is_fixed ? 5e-5 : 1e-6);
  }
}

static void zeros_stay_zero_and_nan_stays_in_its_row(arena *memory) {
  enum { DEPTH_OF_ROW = 64, WIDTH_OF_ROW = 8 };
  sketch *s = sketch_create(memory);
  float rows[4][DEPTH_OF_ROW] = {{0}, {1, NAN}, {[40] = INFINITY}, {3e-30F}};
  const node *x = sketch_input(s, TN_F32, DIMS(s, 4, DEPTH_OF_ROW), rows);
  sketch_output(s,
                op_matmul(x, quantised(s, (format){4, 0, 32, true}, DEPTH_OF_ROW, WIDTH_OF_ROW)));
  const float(*result)[WIDTH_OF_ROW] = sketch_run(s)[0];
  for (int column = 0; column < WIDTH_OF_ROW; column++) {
    assert_true(result[0][column] == 0 && isnan(result[1][column]));
    assert_true(!isfinite(result[2][column]) && fabsf(result[3][column]) < 1e-25F);
  }
}

static void build_single_rows(sketch *s) {
  const node *half = node_cast(sketch_weight(s, TN_F16, DIMS(s, 301, 229)), TN_F32);
  sketch_output(s, op_relu(op_matmul(rows_of(s, 1, 301), half)));
  const node *x = sketch_input(s, TN_F64, DIMS(s, 1, 1, 9), NULL);
  sketch_output(s, op_matmul(x, sketch_weight(s, TN_F64, DIMS(s, 9, 3))));
}

static void few_rows_times_a_variable_are_sums(arena *memory) {
  for (int is_listed = 0; is_listed < 2; is_listed++) {
    sketch *s = sketch_create(memory);
    const node *matrix = sketch_input(s, TN_F32, DIMS(s, 48, 259), NULL);
    const node *rows = sketch_input(s, TN_F32, DIMS(s, 2, 3, 259), NULL);
    sketch_output(s, op_matmul(sketch_input(s, TN_F32, DIMS(s, 1, 48), NULL), matrix));
    sketch_output(s, op_matmul(matrix, sketch_input(s, TN_F32, DIMS(s, 259), NULL)));
    const node *keys = sketch_input(s, TN_F32, DIMS(s, 2, 21, 259), NULL);
    sketch_output(s, op_matmul(rows, op_move_axis(keys, 1, 2)));
    if (is_listed) {
      assert_int_equal(count_of(sketch_listing(s, DEPTH_GRAPH, false), "contract"), 0);
    } else {
      assert_matches_reference(s, 1e-5);
    }
  }
}

static void a_single_row_streams_its_weights(arena *memory) {
  on_each_architecture(memory, build_single_rows, 1e-5);
  sketch *s = sketch_create(memory);
  build_single_rows(s);
  assert_int_equal(count_of(sketch_listing(s, DEPTH_SCHEDULE, false), "panel_streams"), 2);
}

TEST_MAIN(TEST(every_width_of_code), TEST(every_width_of_vector),
          TEST(merged_weights_share_a_kernel_if_coded_alike),
          TEST(zero_points_are_offsets_and_the_option_restores_floats),
          TEST(zeros_stay_zero_and_nan_stays_in_its_row), TEST(few_rows_times_a_variable_are_sums),
          TEST(a_single_row_streams_its_weights))
