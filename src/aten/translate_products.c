/* Matrix products and attention. */
#include "aten/call.h"
#include "graph/marks.h"
#include "ops/attention.h"
#include "ops/products.h"
#include "ops/random.h"
#include "transform/transform.h"

static const node *product_of(const aten_call *call, const char *left, const char *right) {
  tn_dtype dtype = result_dtype(call);
  return op_matmul(op_cast(given_tensor(call, left), dtype),
                   op_cast(given_tensor(call, right), dtype));
}

static const node *multiply(aten_call *call) {
  return product_of(call, "self", "mat2");
}

static const node *scaled_by(const aten_call *call, const char *name, const node *x) {
  x = op_widen(x);
  return given_word_is(call, name, "1") ? x : op_multiply(x, given_operand(call, name, x->dtype));
}

/* With a beta of 0 the addend is not read, so that a NaN in it does not spread. */
static const node *multiply_and_add(aten_call *call) {
  const node *product = is_given(call, "mat1") ? product_of(call, "mat1", "mat2")
                                               : product_of(call, "batch1", "batch2");
  product = scaled_by(call, "alpha", product);
  if (given_word_is(call, "beta", "0") || given_word_is(call, "beta", "0.0")) return product;
  return op_add(product, scaled_by(call, "beta", given_operand(call, "self", product->dtype)));
}

/* ---- Attention, on [batch, heads, tokens, features]. The two operators are Tenter's own:
 *
 *   tenter.attention(query, key, value, mask?, seed?, dropout_p, is_causal, scale) -> out, totals
 *   tenter.attention_backward(grad_output, out, totals?, the same) -> the gradients of the first
 * four
 *
 * Neither keeps the scores. With dropout each spells them out, and draws its mask from the seed.
 * Without, the logarithm of each row's total saves the backward pass from finding it again. */

enum { QUERY, KEY, VALUE, MASK, OPERANDS };

static const node *attend(const aten_call *call, const node *const *operands) {
  attention_rules rules = {.mask = operands[MASK], .scale = given_real(call, "scale")};
  if (given_flag(call, "is_causal")) {
    op_check_rank(operands[QUERY], "the query", 4, 4);
    op_check_rank(operands[KEY], "the key", 4, 4);
    shape scores = {2, {node_dim(operands[QUERY], 2), node_dim(operands[KEY], 2)}};
    rules.allowed =
        op_less_equal(node_iota(call->graph, &scores, 1), node_iota(call->graph, &scores, 0));
  }
  attended result = op_attention(operands[QUERY], operands[KEY], operands[VALUE], rules);
  if (result.value->op != OP_ATTENTION) raise_error(TN_ERROR_ARGUMENT, "query and key differ");
  const node *state = given_optional(call, "seed");
  if (!state) return result.value;
  const node *weights = op_dropout(&state, result.weights, given_real(call, "dropout_p"));
  return op_matmul(weights, result.value->inputs[VALUES]);
}

static void read_operands(const aten_call *call, const node **operands) {
  operands[QUERY] = given_tensor(call, "query");
  operands[KEY] = given_tensor(call, "key");
  operands[VALUE] = given_tensor(call, "value");
  operands[MASK] = given_optional(call, "mask");
}

static const node *attention_forward(aten_call *call) {
  const node *operands[OPERANDS];
  read_operands(call, operands);
  const node *y = attend(call, operands);
  if (wants_result(call, 1)) {
    const aten_type *type = &call->types[1];
    set_result(call, 1,
               given_optional(call, "seed")
                   ? node_literal(call->graph, type->dtype, (scalar){0}, &type->dims)
                   : attention_log_totals(y));
  }
  return y;
}

static const node *attention_backward(aten_call *call) {
  const node *operands[OPERANDS];
  read_operands(call, operands);
  for (int i = 0; i < OPERANDS; i++) {
    if (operands[i] && wants_result(call, i)) operands[i] = node_watch(operands[i]);
  }
  const node *y = attend(call, operands);
  aten_recall(call, y, given_tensor(call, "out"));
  const node *totals = given_optional(call, "totals");
  if (totals && !given_optional(call, "seed")) aten_recall(call, attention_log_totals(y), totals);
  return pull_results(call, y, given_tensor(call, "grad_output"), operands, OPERANDS);
}

const aten_operator aten_products[] = {
    {"mm bmm mm.dtype bmm.dtype", .translate = multiply},
    {"addmm baddbmm", .translate = multiply_and_add},
    {"tenter.attention", .translate = attention_forward},
    {"tenter.attention_backward", .translate = attention_backward},
    {0},
};
