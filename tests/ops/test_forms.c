/* The forms that the op library builds, which passes and generators look for. */
#include "graph/views.h"
#include "ops/activations.h"
#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "ops/windows.h"
#include "support/harness.h"

static const expr *free_size(graph *owner, const char *name) {
  return graph_add_size(owner, name, (interval){1, INT64_MAX});
}

static const node *input_of(graph *owner, shape dims) {
  return node_input(owner, owner->node_count, TN_F32, &dims);
}

static const node *fixed_input(graph *owner, int rank, const int64_t *dims) {
  return input_of(owner, shape_of_numbers(owner->exprs, rank, dims));
}

static void a_weight_matrix_is_not_broadcast(arena *memory) {
  graph *owner = graph_create(memory);
  const expr *batch = free_size(owner, "batch");
  const node *x = input_of(owner, (shape){3, {batch, batch, graph_number(owner, 8)}});
  const node *weights = fixed_input(owner, 2, (int64_t[]){8, 4});
  const node *product = op_matmul(x, weights);
  assert_int_equal(product->op, OP_CONTRACT);
  assert_int_equal(product->as.contract.rows, 2);
  assert_ptr_equal(product->inputs[0], x);
  assert_ptr_equal(product->inputs[1], weights);
  assert_int_equal(owner->requirements.count, 0);
}

static void softmax_divides_by_the_sum_of_its_powers(arena *memory) {
  graph *owner = graph_create(memory);
  const node *x = op_cast(fixed_input(owner, 2, (int64_t[]){3, 5}), TN_F16);
  const node *result = op_softmax(x, AXIS(1));
  assert_int_equal(result->dtype, TN_F16);
  const node *quotient = result->inputs[0];
  assert_true(node_is_alu(quotient, ALU_DIV) && quotient->dtype == TN_F32);
  assert_true(node_is_alu(quotient->inputs[0], ALU_EXP));
  assert_ptr_equal(beneath_views(quotient->inputs[1]), op_sum(quotient->inputs[0], AXIS(1)));
}

static void scalars_stay_literals_and_small_powers_multiply(arena *memory) {
  const node *x = fixed_input(graph_create(memory), 2, (int64_t[]){3, 5});
  assert_ptr_equal(op_maximum(x, op_number(x, 0)), node_binary(ALU_MAX, x, node_like(x, 0)));
  assert_ptr_equal(op_power(x, op_number(x, 2)), node_binary(ALU_MUL, x, x));
}

static void a_convolution_pads_first(arena *memory) {
  graph *owner = graph_create(memory);
  const node *x = fixed_input(owner, 3, (int64_t[]){1, 2, 9});
  filter_bank bank = {.filters = fixed_input(owner, 3, (int64_t[]){4, 2, 3}), .groups = 1};
  sliding how = {.axes[0].taps = {.stride = 2, .dilation = 1}, .padding = PADDING_SAME_AFTER};
  const node *y = op_convolve(x, bank, &how);
  assert_int_equal(y->op, OP_CONVOLVE);
  assert_int_equal(y->inputs[0]->op, OP_PAD);
  assert_string_equal(op_describe(y), "f32[1, 4, 5]");
}

static void a_gather_leaves_its_table_alone(arena *memory) {
  graph *owner = graph_create(memory);
  const node *rows = fixed_input(owner, 2, (int64_t[]){1000, 8});
  const node *indices = op_cast(fixed_input(owner, 2, (int64_t[]){2, 3}), TN_I64);
  assert_ptr_equal(beneath_views(op_gather(rows, 0, indices))->inputs[0], rows);
  assert_ptr_equal(beneath_views(op_gather(rows, 0, op_number(indices, -1))), rows);
}

static void broadcasting_keeps_the_simpler_size_and_requires_the_other(arena *memory) {
  graph *owner = graph_create(memory);
  const expr *tokens = free_size(owner, "tokens");
  const node *table = fixed_input(owner, 1, (int64_t[]){512});
  const node *first = op_slice(table, 0, (slicing){graph_number(owner, 0), tokens, 1});
  assert_int_equal(owner->requirements.count, 0);
  assert_ptr_equal(node_dim(op_add(first, input_of(owner, (shape){1, {tokens}})), 0), tokens);
  assert_int_equal(owner->requirements.count, 1);
  const expr *condition = owner->requirements.items[0].condition;
  assert_true(expr_evaluate(condition, (int64_t[]){512}) >= 0);
  assert_true(expr_evaluate(condition, (int64_t[]){513}) < 0);
}

static void a_slice_to_the_end_has_a_plain_length(arena *memory) {
  graph *owner = graph_create(memory);
  const expr *tokens = free_size(owner, "tokens");
  const node *x = input_of(owner, (shape){1, {tokens}});
  slicing rest = {graph_number(owner, 1), graph_number(owner, INT64_MAX), 1};
  assert_ptr_equal(node_dim(op_slice(x, 0, rest), 0), expr_plus(tokens, -1));
  assert_int_equal(owner->requirements.count, 0);
}

TEST_MAIN(TEST(a_weight_matrix_is_not_broadcast), TEST(softmax_divides_by_the_sum_of_its_powers),
          TEST(scalars_stay_literals_and_small_powers_multiply), TEST(a_convolution_pads_first),
          TEST(a_gather_leaves_its_table_alone),
          TEST(broadcasting_keeps_the_simpler_size_and_requires_the_other),
          TEST(a_slice_to_the_end_has_a_plain_length))
