/* The spellings of attention, built with the op library as an importer would. */
#include <math.h>

#include "graph/patterns.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "support/small_graphs.h"

typedef struct heads {
  grower *g;
  const node *queries, *keys, *values;
} heads;

static heads make_heads(arena *memory, const char *query_dims, const char *key_dims) {
  heads made = {.g = small_graph_create(memory)};
  made.queries = float_input(made.g, query_dims);
  made.keys = float_input(made.g, key_dims);
  made.values = float_input(made.g, key_dims);
  return made;
}

static const node *score(const node *queries, const node *keys) {
  return op_matmul(queries, op_move_axis(keys, -1, -2));
}

static const node *softmax(const node *x) {
  return op_softmax(x, AXIS(node_rank(x) - 1));
}

static const node *mask(grower *g, const char *dims) {
  return new_input(g, TN_BOOL, shape_from(g, dims));
}

static const node *assert_found(grower *g, const node *result) {
  add_output(g, result);
  function *after = AFTER(g, simplify_graph, find_attention, simplify_graph);
  assert_int_equal(count_nodes(after, "contract") + count_nodes(after, "exp"), 0);
  return first_node(after, "attention");
}

static void scales_gather_from_everywhere(arena *memory) {
  heads h = make_heads(memory, "2 3 n 8", "2 3 m 8");
  const node *x = op_matmul(op_times(h.queries, 0.5), op_times(op_move_axis(h.keys, -1, -2), 3));
  x = op_divide(x, op_number(x, 4));
  const node *found = assert_found(h.g, op_matmul(softmax(x), h.values));
  assert_true(found->as.attention.scale == 0.375 && !found->as.attention.zero_void_rows);
  assert_ptr_equal(found->inputs[QUERIES], h.queries);
  assert_ptr_equal(found->inputs[KEYS], h.keys);
  assert_true(is_literal(found->inputs[SCORE_BIAS], 0) && is_literal(found->inputs[SCORE_KEEP], 1));
}

static void masks_and_biases_close_up(arena *memory) {
  heads h = make_heads(memory, "2 3 n 8", "2 3 n 8");
  const node *x = op_add(float_input(h.g, "3 n n"), score(h.queries, h.keys));
  x = op_times(op_where(mask(h.g, "n n"), x, op_number(x, -1e4)), 0.25);
  x = softmax(op_where(mask(h.g, "2 1 1 n"), op_number(x, -INFINITY), x));
  add_output(h.g, op_matmul(op_where(op_is_nan(x), op_number(x, 0), x), h.values));
  assert_listing(AFTER(h.g, simplify_graph, find_attention, simplify_graph), "masked_attention");
}

static void halves_with_a_wide_softmax(arena *memory) {
  heads h = make_heads(memory, "1 2 n 8", "1 2 n 8");
  const node *bias = new_input(h.g, TN_F16, shape_from(h.g, "1 2 n n"));
  const node *x = op_add(score(op_cast(h.queries, TN_F16), op_cast(h.keys, TN_F16)), bias);
  x = op_cast(softmax(op_cast(x, TN_F32)), TN_F16);
  assert_ptr_equal(assert_found(h.g, op_matmul(x, op_cast(h.values, TN_F16)))->inputs[SCORE_BIAS],
                   bias);
}

static void batched_products_with_reshapes_between(arena *memory) {
  heads h = make_heads(memory, "n 3 5 8", "n 3 7 8");
  const node *x = score(op_merge_axes(h.queries, 0, 2), op_merge_axes(h.keys, 0, 2));
  x = op_add(node_reshape(x, shape_from(h.g, "n 3 5 7")), float_input(h.g, "n 1 5 7"));
  x = op_matmul(softmax(op_merge_axes(x, 0, 2)), op_merge_axes(h.values, 0, 2));
  const node *found = assert_found(h.g, x);
  assert_ptr_equal(found->inputs[KEYS], h.keys);
  assert_int_equal(found->inputs[SCORE_BIAS]->op, OP_EXPAND);
}

static const node *repeat_heads(grower *g, const node *x) {
  return op_merge_axes(node_expand(op_unsqueeze(x, AXIS(2)), shape_from(g, "2 2 3 n 8")), 1, 2);
}

static void grouped_and_shared_heads(arena *memory) {
  heads h = make_heads(memory, "2 6 n 8", "2 2 n 8");
  const node *x = softmax(score(h.queries, repeat_heads(h.g, h.keys)));
  assert_found(h.g, op_matmul(x, repeat_heads(h.g, h.values)));
  h = make_heads(memory, "2 6 n 8", "2 1 n 8");
  assert_found(h.g, op_matmul(softmax(score(h.queries, h.keys)), h.values));
}

static void one_query_or_one_head(arena *memory) {
  const char *const dims[][2] = {{"2 3 1 8", "2 3 n 8"}, {"1 1 n 8", "1 1 n 8"}, {"4 8", "n 8"}};
  for (int i = 0; i < COUNT_OF(dims); i++) {
    heads h = make_heads(memory, dims[i][0], dims[i][1]);
    assert_found(h.g, op_matmul(softmax(score(h.queries, h.keys)), h.values));
  }
}

static void einsum_spellings(arena *memory) {
  heads h = make_heads(memory, "2 n 3 8", "2 5 3 8");
  const node *x = op_einsum("bqhd,bkhd->bhqk", (const node *[]){h.queries, h.keys}, 2);
  x = softmax(op_times(x, 0.3));
  assert_found(h.g, op_einsum("bhqk,bkhd->bqhd", (const node *[]){x, h.values}, 2));
}

static void a_mask_whose_length_has_another_name(arena *memory) {
  heads h = make_heads(memory, "2 3 4 8", "2 3 n 8");
  const node *x = score(h.queries, h.keys);
  shape dims = shape_with(x->shape, 3, expr_at_most(node_dim(x, 3), 512));
  x = op_add(node_conform(x, &dims), new_input(h.g, TN_F32, &dims));
  assert_found(h.g, op_matmul(softmax(x), h.values));
}

static void what_is_no_attention_stays(arena *memory) {
  enum { SCORES_SHOWN, PROBABILITIES_SHOWN, OTHER_AXIS, CAPPED, CASES };
  for (int which = 0; which < CASES; which++) {
    heads h = make_heads(memory, "2 5 8", "2 5 8");
    const node *scores = score(h.queries, h.keys);
    if (which == CAPPED) scores = op_tanh(scores);
    const node *probabilities = op_softmax(scores, AXIS(which == OTHER_AXIS ? 1 : 2));
    add_output(h.g, op_matmul(probabilities, h.values));
    if (which <= PROBABILITIES_SHOWN)
      add_output(h.g, which == SCORES_SHOWN ? scores : probabilities);
    assert_int_equal(count_nodes(AFTER(h.g, simplify_graph, find_attention), "attention"), 0);
  }
}

TEST_MAIN(TEST(scales_gather_from_everywhere), TEST(masks_and_biases_close_up),
          TEST(halves_with_a_wide_softmax), TEST(batched_products_with_reshapes_between),
          TEST(grouped_and_shared_heads), TEST(one_query_or_one_head), TEST(einsum_spellings),
          TEST(a_mask_whose_length_has_another_name), TEST(what_is_no_attention_stays))
