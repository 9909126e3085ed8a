#include "ops/attention.h"

#include <math.h>

#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/reductions.h"

const node *op_split_heads(const node *x, int64_t heads) {
  op_check_rank(x, "a tensor of joined heads", 3, 3);
  return op_move_axis(op_split_axis(x, 2, graph_number(x->graph, heads)), 2, 1);
}

const node *op_join_heads(const node *x) {
  return op_merge_axes(op_move_axis(x, 1, 2), 2, 2);
}

/* Keys or values with a head for each head of the queries. */
static const node *share_heads(const node *x, const node *queries, const expr *tokens) {
  const expr *heads = node_dim(queries, 1), *shared = node_dim(x, 1);
  bool are_known = expr_is_constant(heads) && expr_is_constant(shared) && shared->constant > 0;
  if (are_known && heads->constant % shared->constant != 0) {
    raise_error(TN_ERROR_ARGUMENT, "the heads of queries %s cannot evenly share those of %s",
                op_describe(queries), op_describe(x));
  }
  const expr *sharers = node_dim(op_split_axis(queries, 1, node_dim(x, 1)), 2);
  x = op_merge_axes(op_tile(op_unsqueeze(x, AXIS(2)), 2, sharers), 1, 2);
  shape dims = {4, {node_dim(queries, 0), node_dim(queries, 1), tokens, node_dim(x, 3)}};
  return op_broadcast_to(x, &dims);
}

/* Both masks as one addend, of the dtype of `zero`. */
static const node *mask_as_bias(attention_rules rules, const node *zero) {
  const node *bias = zero;
  const node *hidden = op_number(zero, -INFINITY);
  if (rules.mask && rules.mask->dtype == TN_BOOL) {
    bias = op_where(rules.mask, zero, hidden);
  } else if (rules.mask) {
    bias = op_cast(rules.mask, zero->dtype);
  }
  return rules.allowed ? op_where(rules.allowed, bias, hidden) : bias;
}

static double default_scale(const node *queries) {
  const expr *features = node_dim(queries, -1);
  if (expr_is_constant(features)) return 1 / sqrt((double)features->constant);
  raise_error(TN_ERROR_UNSUPPORTED, "a head must have a fixed length, not %s; set it with --dim",
              expr_string(features));
}

attended op_attention(const node *queries, const node *keys, const node *values,
                      attention_rules rules) {
  op_check_rank(queries, "the tensor of queries", 4, 4);
  op_check_rank(keys, "the tensor of keys", 4, 4);
  op_check_rank(values, "the tensor of values", 4, 4);
  op_check_dtype(queries, "the queries", FLOATING);
  tn_dtype dtype = queries->dtype;
  double scale = isnan(rules.scale) ? default_scale(queries) : rules.scale;
  keys = share_heads(keys, queries, node_dim(keys, 2));
  values = share_heads(op_cast(values, dtype), queries, node_dim(keys, 2));

  const node *scores = op_matmul(op_widen(queries), op_move_axis(op_widen(keys), 3, 2));
  scores = op_times(scores, scale);
  const node *capped = scores;
  if (rules.cap != 0) capped = op_times(op_tanh(op_times(scores, 1 / rules.cap)), rules.cap);
  const node *zero = op_number(scores, 0);
  const node *bias = op_broadcast_to(mask_as_bias(rules, zero), scores->shape);
  const node *masked = op_add(capped, bias);
  const node *is_blind = op_is_infinite(op_max(masked, AXIS(3)), true, false);
  const node *weights = op_cast(op_where(is_blind, zero, op_softmax(masked, AXIS(3))), dtype);

  attended result = {op_matmul(weights, values), op_cast(scores, dtype), op_cast(capped, dtype),
                     op_cast(masked, dtype), weights};
  if (rules.cap == 0 && node_dim(keys, 3) == node_dim(queries, 3)) {
    const node *all = op_cast(node_like(scores, 1), TN_BOOL);
    attention how = {.scale = scale, .zero_void_rows = rules.mask || rules.allowed};
    result.value = node_attention((const node *[]){queries, keys, values, bias, all}, how, dtype);
  }
  return result;
}

const node *op_rotate_pairs(const node *x, const node *cosines, const node *sines,
                            bool interleaved) {
  op_check_rank(x, "the input", 1, MAX_RANK);
  op_check_rank(cosines, "the tensor of cosines", 1, node_rank(x));
  graph *owner = x->graph;
  int last = node_rank(x) - 1;
  const expr *pairs = node_dim(cosines, -1);
  const expr *lengths[] = {expr_times(pairs, 2), expr_sub(node_dim(x, last), expr_times(pairs, 2))};
  node_list parts = op_split(x, last, (expr_list){lengths, 2, 2});
  int64_t step = interleaved ? 2 : 1;
  const node *turned = op_widen(parts.items[0]);
  const node *a = node_slice(turned, last, graph_number(owner, 0), step, pairs);
  const node *b =
      node_slice(turned, last, interleaved ? graph_number(owner, 1) : pairs, step, pairs);
  cosines = op_broadcast_to(op_widen(cosines), a->shape);
  sines = op_broadcast_to(op_widen(sines), a->shape);
  int side = interleaved ? last + 1 : last;
  const node *sides[] = {
      op_unsqueeze(op_subtract(op_multiply(a, cosines), op_multiply(b, sines)), AXIS(side)),
      op_unsqueeze(op_add(op_multiply(a, sines), op_multiply(b, cosines)), AXIS(side)),
  };
  parts.items[0] = op_cast(op_merge_axes(op_concat(sides, 2, side), last, 2), x->dtype);
  return op_concat(parts.items, parts.count, last);
}
