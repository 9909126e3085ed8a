/* Matrix products and attention. */
#include <math.h>

#include "onnx/operators.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/products.h"

static const node *gemm_operand(const onnx_call *call, int index, const char *transposition) {
  const node *x = call_input(call, index);
  return call_integer(call, transposition, 0) && node_rank(x) > 1 ? op_move_axis(x, -1, -2) : x;
}

const node *onnx_matmul(onnx_call *call) {
  const node *product = onnx_product_of_codes(call);
  return product ? product : op_matmul(call_input(call, 0), call_input(call, 1));
}

const node *onnx_grouped_matmul(onnx_call *call) {
  const node *x = call_input(call, 0), *groups = call_input(call, 2);
  const node *bias = call_optional_input(call, 3);
  op_check_rank(x, "the input", 2, 2);
  const node *weights = op_gather(gemm_operand(call, 1, "transB"), 0, groups);
  const node *y = op_squeeze(op_matmul(op_unsqueeze(x, AXIS(1) | AXIS(2)), weights), AXIS(2));
  return bias ? op_add(y, op_gather(bias, 0, groups)) : y;
}

const node *onnx_gemm(onnx_call *call) {
  scaled_sum how = {call_real(call, "alpha", 1), call_real(call, "beta", 1),
                    call_optional_input(call, 2)};
  if (call->opset < 29) op_check_rank(call_input(call, 0), "left", 2, 2);
  const node *product =
      how.product_scale == 1 && how.addend_scale == 1 ? onnx_product_of_codes(call) : NULL;
  if (product)
    return how.addend ? op_add(product, op_broadcast_to(how.addend, product->shape)) : product;
  return op_matmul_add(gemm_operand(call, 0, "transA"), gemm_operand(call, 1, "transB"), how);
}

const node *onnx_einsum(onnx_call *call) {
  node_list operands = call_all_inputs(call);
  return op_einsum(call_string(call, "equation"), operands.items, operands.count);
}

/* ---- Attention */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

static const node *input_by_heads(const onnx_call *call, int index, const char *heads) {
  const node *x = call_input(call, index);
  op_check_rank(x, "an input", 3, 4);
  return node_rank(x) == 4 ? x : op_split_heads(x, call_required_integer(call, heads));
}

static const node *with_past(const onnx_call *call, int index, int past_index) {
  const node *latest = input_by_heads(call, index, "kv_num_heads");
  const node *past = call_optional_input(call, past_index);
  return past ? op_concat((const node *[]){past, latest}, 2, 2) : latest;
}

static const node *also(const node *condition, const node *other) {
  return condition ? op_and(condition, other) : other;
}

/* Which keys each query may see by their positions alone; NULL for all. */
static const node *visible_keys(const onnx_call *call, const node *queries, const node *keys) {
  graph *owner = call->graph;
  const node *key_places = op_count(owner, node_dim(keys, 2));
  const node *query_places = op_along(op_count(owner, node_dim(queries, 2)), 0, 2);
  const node *past = call_optional_input(call, PAST_KEY);
  const node *counts = call_optional_input(call, KEY_COUNTS);
  const node *visible = NULL;
  if (past) query_places = op_add(query_places, op_size(owner, node_dim(past, 2)));
  if (counts) {
    op_check_rank(counts, "the tensor of key counts", 1, 1);
    counts = op_along(counts, 0, 4);
    visible = op_less(key_places, counts);
    query_places = op_add(query_places, op_subtract(counts, op_size(owner, node_dim(queries, 2))));
  }
  const node *ahead = op_subtract(key_places, query_places);
  double left = call_real(call, "left_window_size", -1);
  double right = call_integer(call, "is_causal", 0) ? 0 : call_real(call, "right_window_size", -1);
  if (left >= 0) visible = also(visible, op_less_equal(op_number(ahead, -left), ahead));
  if (right >= 0) visible = also(visible, op_less_equal(ahead, op_number(ahead, right)));
  return visible;
}

/* A mask that stops short hides the remaining keys. */
static const node *full_mask(const onnx_call *call, const node *keys) {
  const node *mask = call_optional_input(call, MASK);
  if (!mask || node_rank(mask) == 0) return mask;
  const expr *length = node_dim(mask, -1);
  if (op_same_size(call->graph, length, node_dim(keys, 2))) return mask;
  if (call->opset < 24 && expr_is(length, 1)) return mask;
  const expr *missing = expr_at_least(expr_sub(node_dim(keys, 2), length), 0);
  const node *hidden = op_number(mask, mask->dtype == TN_BOOL ? 0 : -INFINITY);
  return op_pad(mask, -1, (padding){graph_number(call->graph, 0), missing, PAD_CONSTANT, hidden});
}

const node *onnx_attention(onnx_call *call) {
  const node *queries = input_by_heads(call, QUERY, "q_num_heads");
  const node *keys = with_past(call, KEY, PAST_KEY);
  const node *values = with_past(call, VALUE, PAST_VALUE);
  attention_rules rules = {full_mask(call, keys), visible_keys(call, queries, keys),
                           call_real(call, "scale", NAN), call_real(call, "softcap", 0)};
  attended result = op_attention(queries, keys, values, rules);
  const node *steps[] = {result.scores, result.capped, result.masked, result.weights};
  int64_t shown = call_integer(call, "qk_matmul_output_mode", 0);
  call_set_output(call, 1, keys);
  call_set_output(call, 2, values);
  if (shown >= 0 && shown < COUNT_OF(steps)) call_set_output(call, 3, steps[shown]);
  return node_rank(call_input(call, QUERY)) == 4 ? result.value : op_join_heads(result.value);
}

static const node *modified(const onnx_call *call, const char *name, const node *x) {
  if (!call_attribute(call, name)) return x;
  node_list results = call_subgraph(call, name, (node_list){&x, 1, 1});
  call_check_count(name, results.count, 1);
  return results.items[0];
}

const node *onnx_flex_attention(onnx_call *call) {
  const node *queries = call_input(call, QUERY), *values = call_input(call, VALUE);
  tn_dtype wide = dtype_widened(queries->dtype);
  attended plain = op_attention(op_widen(queries), op_widen(call_input(call, KEY)), values,
                                (attention_rules){.scale = call_real(call, "scale", NAN)});
  if (call_attribute(call, "softmax_precision")) wide = call_dtype(call, "softmax_precision");
  const node *scores = modified(call, "score_mod", op_cast(plain.scores, wide));
  const node *weights =
      modified(call, "prob_mod", op_softmax(scores, AXIS(op_axis(3, node_rank(scores)))));
  const node *y = op_matmul(
      op_split_axis(op_broadcast_to(weights, plain.scores->shape), 1, node_dim(values, 1)),
      op_unsqueeze(op_cast(values, wide), AXIS(2)));
  return op_cast(op_merge_axes(y, 1, 2), queries->dtype);
}

/* [batch, 1, tokens, pairs] */
static const node *rotary_table(const onnx_call *call, int index, const expr *pairs) {
  const node *angles = call_input(call, index);
  const node *positions = call_optional_input(call, 3);
  if (positions) angles = op_gather(angles, 0, positions);
  op_check_rank(angles, "the cache, for each position,", 3, 3);
  shape dims = shape_with(angles->shape, 2, pairs);
  return op_unsqueeze(node_conform(angles, &dims), AXIS(1));
}

const node *onnx_rotary_embedding(onnx_call *call) {
  const node *x = input_by_heads(call, 0, "num_heads");
  int64_t turned = call_integer(call, "rotary_embedding_dim", 0);
  const expr *pairs = expr_over(turned ? graph_number(call->graph, turned) : node_dim(x, 3), 2);
  const node *y = op_rotate_pairs(x, rotary_table(call, 1, pairs), rotary_table(call, 2, pairs),
                                  call_integer(call, "interleaved", 0));
  return node_rank(call_input(call, 0)) == 4 ? y : op_join_heads(y);
}
