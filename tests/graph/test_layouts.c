/* Convolutions become contractions, and what lies between them keeps its channels last. */
#include "graph/patterns.h"
#include "graph/views.h"
#include "ops/activations.h"
#include "ops/reductions.h"
#include "ops/resize.h"
#include "ops/windows.h"
#include "support/small_graphs.h"

static sliding centred(int64_t length, int64_t stride) {
  sliding_axis axis = {{length, stride, 1}, length / 2, length / 2};
  return (sliding){.axes = {axis, axis, axis}};
}

static const node *convolve(grower *g, const node *x, const char *filter_dims) {
  const node *filters = float_weight(g, filter_dims);
  shape outputs = shape_part(filters->shape, 0, 1);
  filter_bank bank = {filters, new_weight(g, TN_F32, &outputs),
                      node_dim(x, 1)->constant / node_dim(filters, 1)->constant};
  sliding how = centred(node_dim(filters, 2)->constant, 1);
  return op_convolve(x, bank, &how);
}

static function *lowered(grower *g, const node *result) {
  add_output(g, result);
  return AFTER(g, simplify_graph, fold_scales, lower_convolutions, choose_layouts, simplify_graph);
}

/* No image but an input or an output is ever read or written with its channels anywhere but last.
 */
static void assert_no_layout_change(const function *whole) {
  node_list order = function_order(whole, whole->graph->memory);
  const bool *is_constant = find_constants(whole, order, whole->graph->memory);
  FOR_EACH (next, order) {
    const node *x = *next;
    assert_int_not_equal(x->op, OP_BARRIER);
    if (x->op != OP_PERMUTE || is_constant[x->id] || x == whole->outputs.items[0].value) continue;
    bool orders_taps = x->inputs[0]->op == OP_WINDOW;
    assert_true(orders_taps || beneath_views(x)->op == OP_INPUT);
  }
}

static void a_small_network(arena *memory) {
  grower *g = small_graph_create(memory);
  sliding pool = centred(3, 2);
  const node *x = op_max_pool(convolve(g, float_input(g, "n 3 8 8"), "4 3 3 3"), &pool);
  x = op_add(x, convolve(g, convolve(g, x, "4 1 3 3"), "4 4 1 1"));
  assert_listing(lowered(g, op_merge_axes(op_mean(x, AXIS(2) | AXIS(3)), 1, 3)), "small_network");
}

static void gates_concatenations_and_resizes_stay_channels_last(arena *memory) {
  for (int method = INTERPOLATE_NEAREST; method <= INTERPOLATE_LINEAR; method++) {
    grower *g = small_graph_create(memory);
    const node *x = convolve(g, float_input(g, "2 3 5 6"), "16 3 1 1");
    const node *gate = convolve(g, op_mean(x, AXIS(2) | AXIS(3)), "16 16 1 1");
    const node *half = node_slice(x, 1, graph_number(g->graph, 8), 1, graph_number(g->graph, 8));
    x = node_concat((const node *[]){op_multiply(op_tanh(gate), x), half}, 2, 1);
    resize_target twice[] = {{0}, {0}, {.scale = 2}, {.scale = 2}};
    x = op_resize(x, twice, &(resampling){.method = method, .rounding = ROUND_DOWN});
    assert_no_layout_change(lowered(g, convolve(g, x, "5 24 3 3")));
  }
}

static void a_norm_over_channels_becomes_a_row_norm(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = convolve(g, float_input(g, "n 2 5"), "16 2 3");
  x = op_rms_norm(x, AXIS(1), (affine){0}, 1e-5);
  function *after = lowered(g, convolve(g, x, "4 16 3"));
  assert_no_layout_change(after);
  assert_int_equal(first_node(after, "reduce")->as.reduce.axes, AXIS(2));
}

static void many_channels_are_copied_once_beneath_the_pads(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "1 16 5 6");
  function *after = lowered(g, op_add(convolve(g, x, "4 16 3 3"), convolve(g, x, "4 16 1 1")));
  assert_int_equal(count_nodes(after, "barrier"), 1);
  assert_ptr_equal(first_node(after, "pad")->inputs[0], node_barrier(permuted(x, "0231")));
}

static void a_pointwise_convolution_reads_the_plain_tensor(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 5 6 16");
  function *after = lowered(g, convolve(g, permuted(x, "0312"), "4 16 1 1"));
  assert_ptr_equal(first_node(after, "contract")->inputs[0], x);
}

static void groups_are_a_batch_axis(arena *memory) {
  grower *g = small_graph_create(memory);
  function *after = lowered(g, convolve(g, float_input(g, "n 6 4 3 3"), "4 3 3 3 3"));
  assert_int_equal(first_node(after, "contract")->as.contract.batch, 1);
}

static void a_batch_norm_moves_into_the_filters(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = convolve(g, float_input(g, "n 3 5 5"), "4 3 3 3");
  moments of = {float_weight(g, "4"), NULL};
  of.variance = op_abs(float_weight(g, "4"));
  const node *scale = float_weight(g, "4");
  add_output(g, op_batch_norm(x, of, (affine){scale, float_weight(g, "4")}, 1e-5));
  pass_list passes = {{simplify_graph, fold_scales, simplify_graph}, WEIGHTS_STAY, TN_F32};
  assert_listing(after_passes(g, &passes), "folded_batch_norm");
}

TEST_MAIN(TEST(a_small_network), TEST(gates_concatenations_and_resizes_stay_channels_last),
          TEST(a_norm_over_channels_becomes_a_row_norm),
          TEST(many_channels_are_copied_once_beneath_the_pads),
          TEST(a_pointwise_convolution_reads_the_plain_tensor), TEST(groups_are_a_batch_axis),
          TEST(a_batch_norm_moves_into_the_filters))
