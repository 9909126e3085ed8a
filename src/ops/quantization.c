#include "ops/quantization.h"

#include "ops/indexing.h"
#include "ops/reductions.h"

interval dtype_range(tn_dtype dtype) {
  if (!dtype_is(dtype, INTEGER) || dtype_bytes(dtype) > 4) {
    raise_error(TN_ERROR_ARGUMENT, "codes cannot be of type %s", tn_dtype_name(dtype));
  }
  return (interval){scalar_lowest(dtype).integer, scalar_highest(dtype).integer};
}

static bool is_all_zero(const node *x) {
  while (x && node_class(x) == CLASS_VIEW) x = x->inputs[0];
  if (!x || x->op == OP_LITERAL) return !x || x->as.literal.integer == 0;
  if (x->op != OP_WEIGHT) return false;
  const char *bytes = x->as.weight->bytes;
  for (size_t i = 0; i < x->as.weight->size_bytes; i++) {
    if (bytes[i]) return false;
  }
  return true;
}

const node *op_per_block(const node *parameter, const node *codes, int axis, int64_t block) {
  op_check_rank(parameter, "a scale or zero of blocks", node_rank(codes), node_rank(codes));
  graph *owner = codes->graph;
  const node *each =
      op_tile(op_unsqueeze(parameter, AXIS(axis + 1)), axis + 1, graph_number(owner, block));
  return op_slice(op_merge_axes(each, axis, 2), axis,
                  (slicing){graph_number(owner, 0), node_dim(codes, axis), 1});
}

const node *op_centred_codes(quantized x) {
  dtype_range(x.codes->dtype);
  if (is_all_zero(x.zero)) return op_cast(x.codes, TN_I32);
  tn_dtype wide = dtype_bytes(x.codes->dtype) == 1 ? TN_I16 : TN_I32;
  const node *zero = op_broadcast_to(op_cast(x.zero, wide), x.codes->shape);
  return op_cast(op_subtract(op_cast(x.codes, wide), zero), TN_I32);
}

const node *op_dequantize(quantized x) {
  op_check_dtype(x.scale, "the scale", FLOATING);
  const node *scale = op_widen(x.scale);
  const node *steps = op_cast(x.codes, scale->dtype);
  if (!is_all_zero(x.zero)) steps = op_subtract(steps, op_cast(x.zero, scale->dtype));
  return op_multiply(steps, op_broadcast_to(scale, steps->shape));
}

const node *op_dequantize_groups(quantized x) {
  op_check_dtype(x.scale, "the scale", FLOATING);
  const node *scale = op_unsqueeze(op_widen(x.scale), AXIS(2));
  const node *steps = op_cast(op_split_axis(x.codes, 1, node_dim(scale, 1)), scale->dtype);
  const node *y = op_multiply(steps, op_broadcast_to(scale, steps->shape));
  if (!is_all_zero(x.zero)) {
    const node *zero = op_unsqueeze(op_broadcast_to(x.zero, x.scale->shape), AXIS(2));
    y = op_add(y, op_multiply(op_negate(op_cast(zero, scale->dtype)), scale));
  }
  return op_merge_axes(y, 1, 2);
}

const node *op_quantize(const node *x, quantized to, interval range, tn_dtype dtype) {
  op_check_dtype(to.scale, "the scale", FLOATING);
  const node *steps = op_divide(op_cast(x, to.scale->dtype), op_broadcast_to(to.scale, x->shape));
  steps = op_round(op_widen(steps));
  if (to.zero) steps = op_add(steps, op_cast(to.zero, steps->dtype));
  steps = op_cast(steps, TN_I32);
  steps = op_clip(steps, op_number(steps, (double)range.min), op_number(steps, (double)range.max));
  return op_cast(steps, dtype);
}

quantized op_quantize_to_fit(const node *x) {
  op_check_dtype(x, "the input", FLOATING);
  axis_set all = op_axes_from(0, node_rank(x));
  interval range = dtype_range(TN_U8);
  const node *nought = op_number(x, 0);
  const node *low = op_minimum(op_squeeze(op_min(x, all), all), nought);
  const node *high = op_maximum(op_squeeze(op_max(x, all), all), nought);
  const node *scale = op_divide(op_subtract(high, low), op_number(x, (double)range.max));
  quantized y = {.scale = node_barrier(op_where(op_equal(high, low), op_number(x, 1), scale))};
  y.zero = node_barrier(op_quantize(op_negate(low), y, range, TN_U8));
  y.codes = op_quantize(x, y, range, TN_U8);
  return y;
}
