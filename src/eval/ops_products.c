/* Matrix products and attention. */
#include <math.h>

#include "eval/ops_support.h"
#include "ops/attention.h"
#include "ops/products.h"

static const node *build_matmul(const operation *call) {
  require_same_dtype(call->operands[0], call->operands[1]);
  return op_matmul(call->operands[0], call->operands[1]);
}

tn_tensor *tn_matmul(tn_tensor *a, tn_tensor *b) {
  return operate("matmul", TN_LIST(a, b), build_matmul, NULL);
}

static const node *build_linear(const operation *call) {
  const node *x = call->operands[0];
  const node *bias = call->operands[2];
  require_same_dtype(x, call->operands[1]);
  return op_linear(x, call->operands[1], bias ? op_cast(bias, x->dtype) : NULL);
}

tn_tensor *tn_linear(tn_tensor *x, tn_tensor *weight, tn_tensor *bias) {
  return operate_with_optional("linear", TN_LIST(x, weight, bias), 2, build_linear, NULL);
}

static const node *build_einsum(const operation *call) {
  if (!call->arguments) raise_error(TN_ERROR_ARGUMENT, "the equation is NULL");
  for (int i = 1; i < call->operand_count; i++) {
    require_same_dtype(call->operands[0], call->operands[i]);
  }
  return op_einsum(call->arguments, call->operands, call->operand_count);
}

tn_tensor *tn_einsum(const char *equation, tn_list operands) {
  return operate("einsum", operands, build_einsum, equation);
}

/* Computed from positions, so it takes no memory. */
static const node *causal_mask(const node *queries, const node *keys, const expr *past) {
  shape scores = {2, {node_dim(queries, 2), node_dim(keys, 2)}};
  const node *own = op_add(node_iota(keys->graph, &scores, 0), op_size(keys->graph, past));
  return op_less_equal(node_iota(keys->graph, &scores, 1), own);
}

static void check_attended(const node *queries, const node *keys, const node *values) {
  op_check_rank(queries, "the tensor of queries", 4, 4);
  op_check_rank(keys, "the tensor of keys", 4, 4);
  op_check_rank(values, "the tensor of values", 4, 4);
  require_same_dtype(queries, keys);
  require_same_dtype(keys, values);
  if (!op_same_size(keys->graph, node_dim(queries, 3), node_dim(keys, 3))) {
    raise_error(TN_ERROR_ARGUMENT, "queries %s and keys %s differ in their number of features",
                op_describe(queries), op_describe(keys));
  }
  if (!op_same_size(keys->graph, node_dim(keys, 2), node_dim(values, 2))) {
    raise_error(TN_ERROR_ARGUMENT, "keys %s and values %s differ in their number of tokens",
                op_describe(keys), op_describe(values));
  }
}

static const node *build_attention(const operation *call) {
  const tn_attention_options *options = call->arguments;
  const node *queries = call->operands[0];
  const node *keys = call->operands[1];
  const node *values = call->operands[2];
  check_attended(queries, keys, values);
  attention_rules rules = {.mask = call->operands[3], .scale = options->scale};
  if (rules.mask) op_check_dtype(rules.mask, "the mask", BOOLEAN | FLOATING);
  if (!isfinite(rules.scale)) raise_error(TN_ERROR_ARGUMENT, "the scale is %g", rules.scale);
  if (rules.scale == 0) rules.scale = NAN;
  if (options->causal)
    rules.allowed = causal_mask(queries, keys, operation_size(call, options->past));
  return op_attention(queries, keys, values, rules).value;
}

tn_tensor *tn_attention(tn_tensor *queries, tn_tensor *keys, tn_tensor *values,
                        tn_attention_options options) {
  return operate_with_optional("attention", TN_LIST(queries, keys, values, options.mask), 3,
                               build_attention, &options);
}
