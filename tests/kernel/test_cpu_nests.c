/* The CPU's loop nests, at the sizes that interleave, keep, transpose and stream. */
#include <string.h>

#include "ops/activations.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/shapes.h"
#include "support/pipeline.h"

static void build_rows_and_columns(sketch *s) {
  sketch_output(s, op_softmax(sketch_input(s, TN_F32, DIMS(s, 3, 768), NULL), AXIS(1)));
  sketch_output(s, op_softmax(sketch_input(s, TN_F16, DIMS(s, 2, 301), NULL), AXIS(1)));
  const node *x = sketch_input(s, TN_F32, DIMS(s, 50, 96), NULL);
  sketch_output(s, op_sum(x, AXIS(0)));
  sketch_output(s, op_max(x, AXIS(0)));
  sketch_output(s, op_sigmoid(op_times(x, 200)));
}

static void rows_and_columns(arena *memory) {
  on_each_architecture(memory, build_rows_and_columns, 1e-3);
}

static void build_transposes(sketch *s) {
  sketch_output(s, op_move_axis(sketch_input(s, TN_F32, DIMS(s, 2, 131, 70), NULL), 1, 2));
  sketch_output(s, op_move_axis(sketch_input(s, TN_I32, DIMS(s, 16, 16), NULL), 0, 1));
  shape dims = {2, {sketch_size(s, "rows", 67), sketch_size(s, "columns", 67)}};
  const node *other = sketch_input(s, TN_F32, &dims, NULL);
  dims = (shape){2, {dims.dims[1], dims.dims[0]}};
  sketch_output(s, op_add(op_move_axis(sketch_input(s, TN_F32, &dims, NULL), 0, 1), other));
}

static void transposes_of_ragged_sizes(arena *memory) {
  on_each_architecture(memory, build_transposes, 0);
}

/* Every other row starts at an address that a streaming store cannot take. */
static void a_value_larger_than_the_caches(arena *memory) {
  sketch *s = sketch_create(memory);
  s->settings.device = DEVICE_CPU;
  shape dims = {2, {sketch_size(s, "rows", 1030), graph_number(s->graph, 4100)}};
  const node *x = sketch_input(s, TN_F32, &dims, NULL);
  sketch_output(s, op_subtract(x, op_max(x, AXIS(1))));
  assert_matches_reference(s, 0);
}

static void build_moments(sketch *s) {
  const node *x = op_plus(sketch_input(s, TN_F32, DIMS(s, 4096, 16), NULL), 100);
  const node *centred = op_subtract(x, op_mean(x, AXIS(0)));
  sketch_output(s, op_mean(op_multiply(centred, centred), AXIS(0)));
}

static void a_long_variance_reads_memory_once(arena *memory) {
  on_each_architecture(memory, build_moments, 1e-4);
  sketch *s = sketch_create(memory);
  build_moments(s);
  const char *listing = sketch_listing(s, DEPTH_SCHEDULE, false);
  assert_non_null(strstr(listing, "b1: global f32[4096, 16]"));
  const char *reader = strstr(listing, " b1 ");
  assert_non_null(reader);
  assert_null(strstr(reader + 1, " b1 "));
}

TEST_MAIN(TEST(rows_and_columns), TEST(transposes_of_ragged_sizes),
          TEST(a_value_larger_than_the_caches), TEST(a_long_variance_reads_memory_once))
