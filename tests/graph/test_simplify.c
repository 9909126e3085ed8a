#include <math.h>

#include "graph/origin.h"
#include "graph/patterns.h"
#include "support/small_graphs.h"

static const node *simplified(grower *g, const node *x) {
  g->made->whole.outputs.count = 0;
  add_output(g, x);
  return AFTER(g, simplify_graph)->outputs.items[0].value;
}

static const node *with_number(alu_op alu, const node *x, double value) {
  return node_binary(alu, x, node_like(x, value));
}

static const node *sliced(const node *x, int axis, int64_t start, int64_t step, int64_t count) {
  return node_slice(x, axis, graph_number(x->graph, start), step, graph_number(x->graph, count));
}

static void view_chains_collapse(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 5 3 4");
  const node *heads = permuted(x, "0213");
  shape flat = {3, {expr_times(node_dim(x, 0), 3), node_dim(x, 1), node_dim(x, 3)}};
  const node *turned = permuted(node_reshape(heads, &flat), "021");
  assert_ptr_equal(simplified(g, node_reshape(turned, shape_from(g, "n 3 4 5"))),
                   permuted(x, "0231"));
  assert_ptr_equal(simplified(g, permuted(heads, "0213")), x);
  const node *thin = node_reshape(x, shape_from(g, "n 1 60"));
  assert_ptr_equal(simplified(g, permuted(thin, "102")), node_reshape(x, shape_from(g, "1 n 60")));
  assert_ptr_equal(simplified(g, sliced(sliced(x, 1, 4, -1, 5), 1, 3, -2, 2)),
                   sliced(x, 1, 1, 2, 2));
}

static void slices_find_their_piece(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *a = float_input(g, "2");
  const node *b = float_input(g, "3");
  const node *both = node_concat((const node *[]){a, b}, 2, 0);
  assert_ptr_equal(simplified(g, sliced(both, 0, 2, 1, 3)), b);
  assert_ptr_equal(simplified(g, sliced(both, 0, 1, 1, 2)), sliced(both, 0, 1, 1, 2));
  const expr *zero = graph_number(g->graph, 0);
  const expr *one = graph_number(g->graph, 1);
  const node *padded = node_pad(a, 0, zero, one, (scalar){.real = 2});
  assert_true(is_literal(simplified(g, sliced(padded, 0, 2, 1, 1)), 2));
  assert_ptr_equal(simplified(g, sliced(padded, 0, 0, 1, 2)), a);
  const node *padded_otherwise = node_pad(padded, 0, zero, one, (scalar){0});
  assert_ptr_equal(simplified(g, padded_otherwise), padded_otherwise);
}

static void a_slice_of_a_broadcast_sum_keeps_its_shape(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "1 197 384");
  const node *row = float_input(g, "1 1 384");
  const node *sum = node_binary(ALU_ADD, x, node_expand(row, x->shape));
  const shape *shorter = shape_from(g, "1 196 384");
  assert_true(shape_equal(simplified(g, sliced(sum, 1, 1, 1, 196))->shape, shorter));
  assert_ptr_equal(simplified(g, sliced(sum->inputs[1], 1, 1, 1, 196)), node_expand(row, shorter));
}

static void only_exact_identities_apply(arena *memory) {
  grower *g = small_graph_create(memory);
  g->has_extremes = true;
  const node *x = float_input(g, "9");
  const node *i = new_input(g, TN_I32, x->shape);
  const node *idle[] = {with_number(ALU_MUL, x, 1), with_number(ALU_ADD, x, -0.0),
                        with_number(ALU_SUB, x, 0), node_cast(node_cast(x, TN_F64), TN_F32)};
  for (int n = 0; n < COUNT_OF(idle); n++) assert_ptr_equal(simplified(g, idle[n]), x);
  const node *needed[] = {with_number(ALU_MUL, x, 0),
                          with_number(ALU_ADD, x, 0),
                          node_binary(ALU_SUB, x, x),
                          node_binary(ALU_EQ, x, x),
                          node_cast(node_cast(x, TN_F16), TN_F32),
                          node_cast(node_cast(i, TN_F64), TN_I8),
                          with_number(ALU_MUL, node_barrier(node_like(x, 2)), 3)};
  for (int n = 0; n < COUNT_OF(needed); n++) assert_ptr_equal(simplified(g, needed[n]), needed[n]);
  assert_true(is_literal(simplified(g, with_number(ALU_MUL, i, 0)), 0));
  const node *widened = permuted(node_cast(float_input(g, "2 3"), TN_F64), "10");
  assert_int_equal(simplified(g, node_cast(widened, TN_F32))->inputs[0]->op, OP_INPUT);
}

static void reciprocals_replace_only_safe_divisions(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 8");
  assert_true(node_is_alu(simplified(g, with_number(ALU_DIV, x, 49)), ALU_MUL));
  assert_true(node_is_alu(simplified(g, spell_softmax(x)), ALU_MUL));
  const node *any_sum = node_reduce(node_unary(ALU_EXP, x), ALU_ADD, AXIS(1));
  const node *needed[] = {with_number(ALU_DIV, x, 1e-40),
                          node_unary(ALU_FLOOR, with_number(ALU_DIV, x, 49)),
                          node_binary(ALU_DIV, x, node_expand(any_sum, x->shape))};
  for (int n = 0; n < COUNT_OF(needed); n++) assert_ptr_equal(simplified(g, needed[n]), needed[n]);
}

static void masks_are_computed_at_their_smallest(arena *memory) {
  grower *g = small_graph_create(memory);
  const shape *dims = shape_from(g, "2 12 n n");
  const node *key = node_iota(g->graph, dims, 3);
  const node *causal = node_binary(ALU_LE, key, node_iota(g->graph, dims, 2));
  const node *exists = node_binary(ALU_LT, key, node_size(g->graph, dims->dims[3], dims));
  const node *given = node_expand(new_input(g, TN_I64, shape_from(g, "2 1 1 n")), dims);
  const node *keep =
      node_binary(ALU_AND, node_binary(ALU_AND, exists, causal), node_cast(given, TN_BOOL));
  const node *zero = node_literal(g->graph, TN_F32, (scalar){0}, dims);
  add_output(g, node_where(node_unary(ALU_NOT, keep), node_like(zero, -INFINITY), zero));
  assert_listing(AFTER(g, simplify_graph), "small_mask");
}

static void empty_values_become_literals(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *none = float_input(g, "3 0");
  const node *x = float_input(g, "3 2");
  assert_true(is_literal(simplified(g, node_reduce(none, ALU_ADD, AXIS(1))), 0));
  assert_true(is_literal(simplified(g, node_reduce(none, ALU_MAX, AXIS(1))), -INFINITY));
  contraction_axes plain = {0, 1, 1, 1};
  assert_true(
      is_literal(simplified(g, node_contract(none, permuted(none, "10"), plain, TN_F32)), 0));
  assert_ptr_equal(simplified(g, node_concat((const node *[]){none, x, none}, 3, 1)), x);
}

static void a_repeated_right_operand_turns_the_batch_into_rows(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 3 4");
  const node *w = float_weight(g, "4 5");
  const node *each = node_expand(node_reshape(w, shape_from(g, "1 4 5")), shape_from(g, "n 4 5"));
  assert_ptr_equal(simplified(g, node_contract(x, each, (contraction_axes){1, 1, 1, 1}, TN_F32)),
                   node_contract(x, w, (contraction_axes){0, 2, 1, 1}, TN_F32));
}

static void origins_survive(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "2 6");
  g->graph->current_origin = origin_create(g->graph, "first", "Reshape");
  x = node_reshape(x, shape_from(g, "12"));
  g->graph->current_origin = origin_create(g->graph, "second", "Reshape");
  x = node_reshape(x, shape_from(g, "3 4"));
  assert_int_equal(origin_members(node_origin(simplified(g, x)), memory).count, 2);
}

/* Nothing may recurse as deep as the graph, nor walk a chain once for each of its links. */
static void every_pass_takes_a_very_deep_graph(arena *memory) {
  enum { LINKS = 30000 };
  grower *g = small_graph_create(memory);
  const node *x = node_cast(float_input(g, "2 3"), TN_F64);
  for (int i = 0; i < LINKS; i++) x = node_reshape(permuted(x, "10"), x->shape);
  x = node_cast(x, TN_F32);
  for (int i = 0; i < LINKS; i++) x = with_number(ALU_ADD, x, 1);
  add_output(g, node_contract(x, float_weight(g, "3 2"), (contraction_axes){0, 1, 1, 1}, TN_F32));
  pass_list all = {{simplify_graph, find_attention, fold_scales, merge_siblings, lower_convolutions,
                    choose_layouts, round_to_bf16, split_for_64_rows},
                   ALL_PREPARED,
                   TN_BF16};
  subject passes = subject_of_passes(&all);
  passes.prepare(&g->made->whole, &all);
  assert_int_equal(count_nodes(&g->made->whole, "add"), LINKS);
}

TEST_MAIN(TEST(view_chains_collapse), TEST(slices_find_their_piece),
          TEST(a_slice_of_a_broadcast_sum_keeps_its_shape), TEST(only_exact_identities_apply),
          TEST(reciprocals_replace_only_safe_divisions), TEST(masks_are_computed_at_their_smallest),
          TEST(empty_values_become_literals),
          TEST(a_repeated_right_operand_turns_the_batch_into_rows), TEST(origins_survive),
          TEST(every_pass_takes_a_very_deep_graph))
