/* Quantised tensors, and operators on them. */
#include <string.h>

#include "onnx/narrow.h"
#include "onnx/operators.h"
#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/quantization.h"

static bool is_single(const node *x) {
  return expr_is(node_element_count(x), 1);
}

/* A scale or a zero, as one number or as a vector along an axis of x. */
static const node *per_axis(const node *parameter, const node *x, int64_t axis) {
  if (is_single(parameter)) return op_single(parameter, "a scale or a zero");
  if (node_rank(parameter) != 1) return parameter;
  return op_along(parameter, op_axis(axis, node_rank(x)), node_rank(x));
}

static const node *spread(const onnx_call *call, const node *parameter) {
  const node *x = call_input(call, 0);
  int64_t axis = call_integer(call, "axis", 1), block = call_integer(call, "block_size", 0);
  if (block == 0 || is_single(parameter)) return per_axis(parameter, x, axis);
  return op_per_block(parameter, x, op_axis(axis, node_rank(x)), block);
}

static quantized linear_parameters(const onnx_call *call) {
  const node *zero = call_optional_input(call, 2);
  return (quantized){call_input(call, 0), spread(call, call_input(call, 1)),
                     zero ? spread(call, zero) : NULL};
}

const node *onnx_quantize_linear(onnx_call *call) {
  const node *x = call_input(call, 0);
  quantized to = linear_parameters(call);
  tn_dtype precision = dtype_is(to.scale->dtype, FLOATING) ? to.scale->dtype : TN_F32;
  to.scale = op_cast(to.scale, call_dtype_or(call, "precision", precision));
  const narrow_type *narrow = narrow_result_of(call->step);
  if (!narrow) {
    tn_dtype dtype = to.zero ? to.zero->dtype : call_dtype_or(call, "output_dtype", TN_U8);
    return op_quantize(x, to, dtype_range(dtype), dtype);
  }
  if (narrow->computed != TN_F32) return op_quantize(x, to, narrow_range(narrow), narrow->computed);
  const node *steps = op_cast(op_divide(op_cast(x, to.scale->dtype), to.scale), TN_F32);
  if (to.zero) steps = op_add(steps, op_cast(to.zero, TN_F32));
  return narrow_round(narrow, steps, (narrowing){.saturates = call_integer(call, "saturate", 1)});
}

/* A constant matrix of 8-bit codes, with a scale for each whole block or for each row or column, in
 * the form of op_dequantize_groups. Otherwise NULL. */
static const node *dequantize_weights(const onnx_call *call) {
  quantized x = {call_input(call, 0), call_input(call, 1), call_optional_input(call, 2)};
  bool has_bytes = dtype_is(x.codes->dtype, INTEGER) && dtype_bytes(x.codes->dtype) == 1;
  if (!call->step->is_derived || !has_bytes || node_rank(x.codes) != 2) return NULL;
  if (is_single(x.scale) || (x.zero && x.zero->shape != x.scale->shape)) return NULL;
  int axis = op_axis(call_integer(call, "axis", 1), 2);
  int64_t block = call_integer(call, "block_size", 0);
  if (node_rank(x.scale) != (block ? 2 : 1)) return NULL;
  if (block && expr_times(node_dim(x.scale, axis), block) != node_dim(x.codes, axis)) return NULL;
  int grouped = block ? axis : 1 - axis;
  const node **parts[] = {&x.codes, &x.scale, &x.zero};
  for (int i = 0; i < COUNT_OF(parts) && *parts[i]; i++) {
    *parts[i] = node_rank(*parts[i]) == 1 ? op_unsqueeze(*parts[i], AXIS(1))
                                          : op_move_axis(*parts[i], grouped, 1);
  }
  return op_move_axis(op_dequantize_groups(x), 1, grouped);
}

const node *onnx_dequantize_linear(onnx_call *call) {
  const node *y = dequantize_weights(call);
  if (!y) y = op_dequantize(linear_parameters(call));
  return op_cast(y, call_dtype_or(call, "output_dtype", call_input(call, 1)->dtype));
}

const node *onnx_dynamic_quantize_linear(onnx_call *call) {
  quantized y = op_quantize_to_fit(call_input(call, 0));
  call_set_output(call, 1, y.scale);
  call_set_output(call, 2, y.zero);
  return y.codes;
}

/* ---- Products */

typedef struct operand_places {
  int codes, scale, zero; /* among the inputs */
} operand_places;

static quantized codes_at(const onnx_call *call, int index, int zero_index, int64_t axis) {
  const node *codes = call_input(call, index), *zero = call_optional_input(call, zero_index);
  return (quantized){codes, .zero = zero ? per_axis(zero, codes, axis) : NULL};
}

static quantized scaled_at(const onnx_call *call, operand_places at, int64_t axis) {
  quantized x = codes_at(call, at.codes, at.zero, axis);
  x.scale = per_axis(op_widen(call_input(call, at.scale)), x.codes, axis);
  return x;
}

static const node *integer_product(quantized left, quantized right) {
  return op_matmul(op_centred_codes(left), op_centred_codes(right));
}

static const node *scaled(const node *sums, const node *left_scale, const node *right_scale) {
  return op_multiply(op_cast(sums, left_scale->dtype), op_multiply(left_scale, right_scale));
}

static const node *real_product(quantized left, quantized right) {
  return scaled(integer_product(left, right), left.scale, right.scale);
}

static const node *requantized(const onnx_call *call, const node *x, int scale, tn_dtype dtype) {
  quantized to = {.scale = op_widen(op_single(call_input(call, scale), "the result's scale")),
                  .zero = call_optional_input(call, scale + 1)};
  if (to.zero) to.zero = per_axis(to.zero, x, 0);
  if (to.zero) dtype = to.zero->dtype;
  return op_quantize(x, to, dtype_range(dtype), dtype);
}

const node *onnx_matmul_integer(onnx_call *call) {
  return integer_product(codes_at(call, 0, 2, -2), codes_at(call, 1, 3, -1));
}

const node *onnx_q_linear_matmul(onnx_call *call) {
  const node *y = real_product(scaled_at(call, (operand_places){0, 1, 2}, -2),
                               scaled_at(call, (operand_places){3, 4, 5}, -1));
  return requantized(call, y, 6, TN_U8);
}

static const node *plus_optional(const onnx_call *call, const node *x, int index) {
  const node *bias = call_optional_input(call, index);
  return bias ? op_add(x, op_cast(bias, x->dtype)) : x;
}

const node *onnx_matmul_integer_to_float(onnx_call *call) {
  const node *y = real_product(scaled_at(call, (operand_places){0, 2, 4}, -2),
                               scaled_at(call, (operand_places){1, 3, 5}, -1));
  return op_cast(plus_optional(call, y, 6), call_input(call, 2)->dtype);
}

const node *onnx_dynamic_quantize_matmul(onnx_call *call) {
  const node *y = real_product(op_quantize_to_fit(call_input(call, 0)),
                               scaled_at(call, (operand_places){1, 2, 3}, -1));
  return plus_optional(call, y, 4);
}

static const node *transposed_if(const onnx_call *call, const char *name, const node *x) {
  return call_integer(call, name, 0) ? op_move_axis(x, -1, -2) : x;
}

const node *onnx_q_gemm(onnx_call *call) {
  quantized left = scaled_at(call, (operand_places){0, 1, 2}, 0);
  quantized right = scaled_at(call, (operand_places){3, 4, 5}, !call_integer(call, "transB", 0));
  const node *sums = op_matmul(transposed_if(call, "transA", op_centred_codes(left)),
                               transposed_if(call, "transB", op_centred_codes(right)));
  const node *y = scaled(plus_optional(call, sums, 6), left.scale,
                         op_merge_axes(right.scale, 0, node_rank(right.scale)));
  y = op_times(y, call_real(call, "alpha", 1));
  return call_optional_input(call, 7) ? requantized(call, y, 7, TN_U8) : y;
}

static const node *integer_convolution(const onnx_call *call, quantized x, quantized filters,
                                       const node *bias) {
  sliding how = onnx_sliding(call, op_spatial_rank(x.codes));
  filter_bank bank = {op_centred_codes(filters), bias, call_integer(call, "group", 1)};
  return op_convolve(op_centred_codes(x), bank, &how);
}

static const node *real_convolution(const onnx_call *call, quantized x, quantized filters,
                                    const node *bias) {
  const node *sums = integer_convolution(call, x, filters, bias);
  const node *scales = op_merge_axes(filters.scale, 0, node_rank(filters.scale));
  return scaled(sums, x.scale, op_along(scales, 1, node_rank(sums)));
}

const node *onnx_conv_integer(onnx_call *call) {
  return integer_convolution(call, codes_at(call, 0, 2, 1), codes_at(call, 1, 3, 0), NULL);
}

const node *onnx_q_linear_conv(onnx_call *call) {
  const node *y =
      real_convolution(call, scaled_at(call, (operand_places){0, 1, 2}, 1),
                       scaled_at(call, (operand_places){3, 4, 5}, 0), call_optional_input(call, 8));
  return requantized(call, y, 6, TN_U8);
}

const node *onnx_q_attention(onnx_call *call) {
  enum { BIAS = 2, MASK = 5, PAST = 8 };
  const node *projected = real_product(scaled_at(call, (operand_places){0, 3, 6}, -2),
                                       scaled_at(call, (operand_places){1, 4, 7}, -1));
  projected = op_cast(plus_optional(call, projected, BIAS), call_input(call, BIAS)->dtype);
  return onnx_attend_to_self(call, projected, (self_attention_inputs){MASK, PAST, NO_INPUT});
}

/* ---- QLinearX, which is X between a dequantisation and a quantisation */

/* The operands are inputs `first` to `end`, each with its scale and zero. `result` is the place of
 * the result's. A condition before them passes as it is. */
static const node *on_reals(const onnx_call *call, int first, int end, int result) {
  onnx_call plain = *call;
  plain.entry = onnx_find_operator(call->entry->name + strlen("com.microsoft.QLinear"));
  plain.opset = NEWEST_OPSET; /* whose softmax has the last axis by default, as this one does */
  if (call_attribute(call, "axis")) plain.opset = call_integer(call, "opset", NEWEST_OPSET);
  plain.inputs = (node_list){0};
  bool channels_last = call_integer(call, "channels_last", 0);
  if (first == 1) PUSH(call->owner->scratch, plain.inputs, call_input(call, 0));
  for (int i = first; i < end; i += 3) {
    const node *x = op_dequantize(scaled_at(call, (operand_places){i, i + 1, i + 2}, 0));
    PUSH(call->owner->scratch, plain.inputs, channels_last ? op_move_axis(x, -1, 1) : x);
  }
  const node *y = plain.entry->translate(&plain);
  return requantized(call, channels_last ? op_move_axis(y, 1, -1) : y, result,
                     call_input(call, first)->dtype);
}

const node *onnx_q_linear_unary(onnx_call *call) {
  return on_reals(call, 0, 3, 3);
}

const node *onnx_q_linear_binary(onnx_call *call) {
  return on_reals(call, 0, 6, 6);
}

const node *onnx_q_linear_where(onnx_call *call) {
  return on_reals(call, 1, 7, 7);
}

const node *onnx_q_linear_concat(onnx_call *call) {
  return on_reals(call, 2, call->inputs.count, 0);
}

/* ---- Products of dequantised operands, which are products of their codes */

/* What DequantizeLinear made an input of, if that has 8-bit codes, whose scale varies along no
 * axis but `free_axis`. Otherwise the codes are NULL. */
static quantized before_dequantizing(const onnx_call *call, int index, int free_axis) {
  const node *x = call_input(call, index);
  const onnx_value *value = call->step->inputs.items[index];
  const onnx_step *maker = value->maker;
  bool is_at_hand = maker && maker->entry->translate == onnx_dequantize_linear &&
                    (maker->is_derived || maker->time >= call->owner->first_time);
  if (!is_at_hand || x->dtype != TN_F32 || node_rank(x) < 2) return (quantized){0};
  onnx_call source = {call->graph, .attributes = maker->attributes};
  FOR_EACH (input, maker->inputs) {
    PUSH(call->owner->scratch, source.inputs, *input ? import_value(call->owner, *input) : NULL);
  }
  quantized found = linear_parameters(&source);
  bool suits = dtype_is(found.codes->dtype, INTEGER) && dtype_bytes(found.codes->dtype) == 1 &&
               found.scale->dtype == TN_F32;
  for (int axis = 0; axis < node_rank(found.scale); axis++) {
    suits &= axis == free_axis || expr_is(node_dim(found.scale, axis), 1);
  }
  return suits ? found : (quantized){0};
}

/* Beyond this many terms, a sum of products of centred codes might not fit an i32. */
static bool is_short_sum(const expr *terms) {
  return terms->bounds.max <= INT32_MAX / (255 * 255);
}

const node *onnx_product_of_codes(const onnx_call *call) {
  bool transposes = call_integer(call, "transB", 0);
  int columns = node_rank(call_input(call, 1)) - 1 - transposes;
  quantized left = before_dequantizing(call, 0, -1), right = before_dequantizing(call, 1, columns);
  if (!left.codes || !right.codes || call_integer(call, "transA", 0)) return NULL;
  if (!is_short_sum(node_dim(left.codes, -1))) return NULL;
  const node *sums =
      op_matmul(op_centred_codes(left), transposed_if(call, "transB", op_centred_codes(right)));
  return scaled(sums, left.scale, op_merge_axes(right.scale, 0, node_rank(right.scale)));
}

const node *onnx_convolution_of_codes(const onnx_call *call) {
  quantized x = before_dequantizing(call, 0, -1), filters = before_dequantizing(call, 1, 0);
  if (!x.codes || !filters.codes) return NULL;
  shape each = shape_part(filters.codes->shape, 1, node_rank(filters.codes) - 1);
  bool is_depthwise = expr_is(each.dims[0], 1); /* which floats do faster */
  if (is_depthwise || !is_short_sum(shape_size(call->graph->exprs, &each))) return NULL;
  const node *y = real_convolution(call, x, filters, NULL);
  const node *bias = call_optional_input(call, 2);
  return bias ? op_add(y, op_along(op_channel_vector(y, bias, "the bias"), 1, node_rank(y))) : y;
}
