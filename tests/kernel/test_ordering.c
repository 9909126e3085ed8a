/* Sort and scatter. */
#include <math.h>

#include "support/pipeline.h"

static void sorting_is_stable_and_puts_nan_last(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = sketch_input(s, TN_F32, DIMS(s, 6), (float[]){2, NAN, -1, 2, INFINITY, -1});
  sketch_output(s, node_sort(x, 0, false));
  sketch_output(s, node_sort(x, 0, true));
  const void *const *y = sketch_run(s);
  assert_memory_equal(y[0], ((int64_t[]){2, 5, 0, 3, 4, 1}), 6 * sizeof(int64_t));
  assert_memory_equal(y[1], ((int64_t[]){1, 4, 0, 3, 2, 5}), 6 * sizeof(int64_t));
}

static void rows_of_any_length_sort(arena *memory) {
  sketch *s = sketch_create(memory);
  static const int64_t lengths[] = {0, 1, 2, 3, 64, 1001};
  for (int i = 0; i < COUNT_OF(lengths); i++) {
    shape dims = {
        3, {graph_number(s->graph, 2), sketch_size(s, "n", lengths[i]), graph_number(s->graph, 3)}};
    sketch_output(s,
                  node_sort(sketch_input(s, i % 2 ? TN_F16 : TN_I32, &dims, NULL), 1, i % 3 == 0));
    sketch_output(s, node_sort(sketch_input(s, TN_F32, DIMS(s, 3, lengths[i]), NULL), 1, false));
  }
  assert_matches_reference(s, 0);
}

static void repeated_indices_add_up_or_overwrite_in_order(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = sketch_input(s, TN_F32, DIMS(s, 5, 37), NULL);
  const node *updates = sketch_input(s, TN_F32, DIMS(s, 50, 37), NULL);
  const node *by_row = node_expand(sketch_input(s, TN_I64, DIMS(s, 50, 1), NULL), updates->shape);
  const node *by_element = sketch_input(s, TN_I32, updates->shape, NULL);
  for (int adds = 0; adds <= 1; adds++) {
    sketch_output(s, node_scatter(x, 0, by_row, updates, adds));
    sketch_output(s, node_scatter(node_like(x, 1), 0, by_element, updates, adds));
  }
  assert_matches_reference(s, 1e-6);
}

static void run(void *s) {
  sketch_run(s);
}

static void a_bad_index_fails_a_scatter(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = sketch_input(s, TN_F32, DIMS(s, 2), NULL);
  sketch_output(
      s, node_scatter(x, 0, sketch_input(s, TN_I64, DIMS(s, 2), (int64_t[]){-2, 2}), x, true));
  assert_raises(run, s, TN_ERROR_ARGUMENT, "index 2 is out of range for an axis of length 2");
}

TEST_MAIN(TEST(sorting_is_stable_and_puts_nan_last), TEST(rows_of_any_length_sort),
          TEST(repeated_indices_add_up_or_overwrite_in_order), TEST(a_bad_index_fails_a_scatter))
