/* Evaluating small tensors over symbolic sizes. */
#include "ops/indexing.h"
#include "ops/known.h"
#include "ops/reductions.h"
#include "support/harness.h"

typedef struct scene {
  graph *graph;
  knowledge *known;
  const expr *size;
  const node *value; /* of the size */
} scene;

static scene scene_create(arena *memory) {
  graph *owner = graph_create(memory);
  const expr *size = graph_add_size(owner, "n", (interval){1, INT64_MAX});
  return (scene){owner, knowledge_create(memory), size, op_size(owner, size)};
}

static const expr *first_integer(scene *at, const node *x) {
  const known_value *values = known_values(at->known, x);
  return values ? known_integer(x, values[0]) : NULL;
}

static void sizes_are_followed_through_views_and_reductions(arena *memory) {
  scene at = scene_create(memory);
  shape dims = {3, {at.size, graph_number(at.graph, 6), at.size}};
  const node *lengths = op_shape(node_input(at.graph, 0, TN_F32, &dims), 0, 3);
  const node *count = known_fold(at.known, op_product(op_flip(lengths, 0), AXIS(0)));
  assert_int_equal(count->op, OP_SIZE);
  assert_ptr_equal(count->as.size, shape_size(at.graph->exprs, &dims));
  const node *width = op_cast(op_gather(lengths, 0, op_number(lengths, 1)), TN_F32);
  assert_ptr_equal(known_fold(at.known, op_sqrt(op_times(width, 6))), op_number(width, 6));
  assert_int_equal(at.graph->requirements.count, 0);
}

static void only_a_demand_makes_a_guess(arena *memory) {
  scene at = scene_create(memory);
  const node *is_one = op_equal(at.value, op_number(at.value, 1));
  assert_ptr_equal(known_fold(at.known, is_one), is_one);
  assert_int_equal(at.graph->requirements.count, 0);
  assert_true(expr_is(first_integer(&at, is_one), 0));
  assert_int_equal(at.graph->requirements.count, 1);
  assert_true(expr_evaluate(at.graph->requirements.items[0].condition, (int64_t[]){1}) < 0);
  assert_true(expr_evaluate(at.graph->requirements.items[0].condition, (int64_t[]){2}) >= 0);
}

static void floats_are_followed_only_while_they_are_exact(arena *memory) {
  scene at = scene_create(memory);
  const node *real = op_cast(at.value, TN_F32);
  const node *third = op_divide(real, op_number(real, 3));
  assert_ptr_equal(first_integer(&at, op_ceil(third)), expr_ceil_over(at.size, 3));
  assert_ptr_equal(first_integer(&at, op_cast(op_times(real, 0.5), TN_I64)), expr_over(at.size, 2));
  assert_null(first_integer(&at, op_floor(op_times(third, 3))));
  assert_null(first_integer(&at, op_floor(op_times(real, 0.1))));
}

static void expressions_do_not_grow_without_bound(arena *memory) {
  scene at = scene_create(memory);
  const node *x = at.value;
  for (int i = 0; i < 200; i++)
    x = op_minimum(op_remainder(op_plus(x, 3), op_number(x, 1000 - i)), x);
  assert_ptr_equal(known_fold(at.known, x), x);
}

TEST_MAIN(TEST(sizes_are_followed_through_views_and_reductions), TEST(only_a_demand_makes_a_guess),
          TEST(floats_are_followed_only_while_they_are_exact),
          TEST(expressions_do_not_grow_without_bound))
