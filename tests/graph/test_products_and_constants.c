/* Merging products, rounding their operands, splitting reductions, and preparing constants. */
#include "graph/views.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "support/small_graphs.h"

static const node *linear(grower *g, const node *x, bool has_bias) {
  const node *product = op_matmul(x, float_weight(g, "4 4"));
  return has_bias ? op_add(product, float_weight(g, "4")) : product;
}

static void projections_merge(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 4");
  const node *queries = linear(g, x, true);
  const node *scores = op_matmul(queries, permuted(linear(g, x, false), "10"));
  add_output(g, op_matmul(op_softmax(scores, AXIS(1)), linear(g, x, true)));
  pass_list passes = {
      {simplify_graph, find_attention, merge_siblings, simplify_graph}, WEIGHTS_STAY, TN_F32};
  assert_listing(after_passes(g, &passes), "merged_projections");
}

static void products_with_activations_stay_apart(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 4");
  const node *gate = op_tanh(linear(g, x, true));
  add_output(g, op_multiply(gate, linear(g, x, false)));
  assert_int_equal(count_nodes(AFTER(g, simplify_graph, merge_siblings), "contract"), 2);
}

static void a_shared_product_keeps_its_weights(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *y = linear(g, float_input(g, "n 4"), false);
  add_output(g, op_multiply(y, float_weight(g, "4")));
  add_output(g, y);
  assert_int_equal(count_nodes(AFTER(g, simplify_graph, fold_scales), "contract"), 1);
}

static void rounded_values_are_stored_once(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *table = float_weight(g, "9 4");
  const node *ids = new_indices(g, TN_I64, shape_from(g, "n 1"), node_dim(table, 0));
  const node *x = op_tanh(node_gather(table, 0, node_expand(ids, shape_from(g, "n 4"))));
  const node *y = op_add(x, linear(g, x, false));
  add_output(g, y);
  add_output(g, op_matmul(y, permuted(table, "10")));
  pass_list passes = {{simplify_graph, round_to_bf16, simplify_graph}, CONSTANTS_STAY, TN_BF16};
  assert_listing(after_passes(g, &passes), "rounded_operands");
}

static void a_max_pool_reads_rounded_values(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *windows = node_window(op_tanh(float_input(g, "6 4")), 0, (window){2, 2, 1});
  add_output(g, linear(g, op_squeeze(op_max(windows, AXIS(2)), AXIS(2)), false));
  pass_list passes = {{simplify_graph, round_to_bf16, simplify_graph}, CONSTANTS_STAY, TN_BF16};
  const node *pooled = beneath_views(first_node(after_passes(g, &passes), "window"));
  assert_int_equal(pooled->inputs[0]->dtype, TN_BF16);
}

static void a_shortcut_waits_rounded_if_its_sum_is_rounded(arena *memory) {
  for (int feeds_product = 0; feeds_product < 2; feeds_product++) {
    grower *g = small_graph_create(memory);
    const node *x = float_input(g, "6 4");
    const node *sum = op_add(linear(g, x, true), linear(g, op_tanh(x), true));
    add_output(g, feeds_product ? linear(g, sum, false) : sum);
    pass_list passes = {{simplify_graph, round_to_bf16, simplify_graph}, CONSTANTS_STAY, TN_BF16};
    const node *y = after_passes(g, &passes)->outputs.items[0].value;
    while (!node_is_alu(y, ALU_ADD)) y = y->inputs[0];
    assert_int_equal(y->inputs[0]->op == OP_CAST, feeds_product);
    assert_int_not_equal(y->inputs[1]->op, OP_CAST);
  }
}

static void few_long_rows_get_two_stages(arena *memory) {
  const struct {
    const char *dims;
    axis_set axes;
    int reductions, pads;
  } cases[] = {{"65536", 1, 2, 0},    {"2 40009", 2, 2, 1}, {"3 2 20011", 5, 2, 1},
               {"33 32768", 2, 1, 0}, {"1 30000", 2, 1, 0}, {"n 1000", 3, 1, 0}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    grower *g = small_graph_create(memory);
    add_output(
        g, node_reduce(new_input(g, TN_I32, shape_from(g, cases[i].dims)), ALU_ADD, cases[i].axes));
    function *after = AFTER(g, split_for_64_rows);
    assert_int_equal(count_nodes(after, "reduce"), cases[i].reductions);
    assert_int_equal(count_nodes(after, "pad"), cases[i].pads);
  }
}

static void partial_sums_of_halves_are_wide(arena *memory) {
  grower *g = small_graph_create(memory);
  add_output(g, node_reduce(new_input(g, TN_F16, shape_from(g, "100000")), ALU_ADD, AXIS(0)));
  assert_int_equal(first_node(AFTER(g, split_for_64_rows), "reduce")->dtype, TN_F32);
}

static void only_what_pays_is_prepared(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 4");
  const node *positions = node_cast(node_iota(g->graph, shape_from(g, "1 4"), 1), TN_F32);
  x = op_add(x, float_weight(g, "4"));
  x = op_multiply(op_add(x, positions), op_sin(positions));
  x = op_matmul(x, permuted(float_weight(g, "4 4"), "10"));
  add_output(g, op_matmul(x, node_barrier(float_weight(g, "4 4"))));
  pass_list passes = {{simplify_graph}, WEIGHTS_STAY, TN_F32};
  assert_listing(after_passes(g, &passes), "prepared_constants");
}

static void a_large_outer_product_is_not_stored(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *column = op_exp(float_weight(g, "4000 1"));
  add_output(g, op_multiply(column, float_weight(g, "4000")));
  simplify_graph(&g->made->whole);
  function set_up = split_constants(&g->made->whole, true);
  assert_int_equal(set_up.outputs.count, 1);
  assert_ptr_equal(set_up.outputs.items[0].value, column);
}

TEST_MAIN(TEST(projections_merge), TEST(products_with_activations_stay_apart),
          TEST(a_shared_product_keeps_its_weights), TEST(rounded_values_are_stored_once),
          TEST(a_max_pool_reads_rounded_values),
          TEST(a_shortcut_waits_rounded_if_its_sum_is_rounded), TEST(few_long_rows_get_two_stages),
          TEST(partial_sums_of_halves_are_wide), TEST(only_what_pays_is_prepared),
          TEST(a_large_outer_product_is_not_stored))
