/* Arithmetic, logic, casts and activations. */
#include "onnx/narrow.h"
#include "onnx/operators.h"
#include "ops/activations.h"

const node *onnx_unary(onnx_call *call) {
  return call->entry->unary(call_input(call, 0));
}

/* Before opset 7, an attribute could say at which axis of the left operand the right one starts. */
const node *onnx_binary(onnx_call *call) {
  const node *a = call_input(call, 0);
  const node *b = call_input(call, 1);
  if (call->opset < 7 && call_attribute(call, "axis")) {
    int first = op_axis(call_required_integer(call, "axis"), node_rank(a));
    b = op_unsqueeze(b, op_axes_from(node_rank(b), node_rank(a) - first));
  }
  return call->entry->binary(a, b);
}

static const node *combine_inputs(const onnx_call *call, binary_op *combine) {
  node_list inputs = call_all_inputs(call);
  const node *result = inputs.items[0];
  for (int i = 1; i < inputs.count; i++) result = combine(result, inputs.items[i]);
  return result;
}

const node *onnx_variadic(onnx_call *call) {
  return combine_inputs(call, call->entry->binary);
}

static const node *add_widened(const node *a, const node *b) {
  return op_add(op_widen(a), op_widen(b));
}

const node *onnx_mean(onnx_call *call) {
  const node *total = combine_inputs(call, add_widened);
  return op_cast(op_divide(total, op_number(total, call->inputs.count)),
                 call_input(call, 0)->dtype);
}

const node *onnx_where(onnx_call *call) {
  return op_where(call_input(call, 0), call_input(call, 1), call_input(call, 2));
}

const node *onnx_mod(onnx_call *call) {
  binary_op *apply = call_integer(call, "fmod", 0) ? op_remainder : op_modulo;
  return apply(call_input(call, 0), call_input(call, 1));
}

const node *onnx_bit_shift(onnx_call *call) {
  binary_op *apply = call_choice(call, "direction", "LEFT|RIGHT") ? op_shift_right : op_shift_left;
  return apply(call_input(call, 0), call_input(call, 1));
}

static const node *narrowed(const onnx_call *call, const node *x) {
  narrowing how = {call_integer(call, "saturate", 1),
                   (power_rounding)call_choice(call, "round_mode", "up|down|nearest")};
  return narrow_round(narrow_result_of(call->step), x, how);
}

const node *onnx_cast(onnx_call *call) {
  const node *x = call_input(call, 0);
  return narrow_result_of(call->step) ? narrowed(call, x) : op_cast(x, call_dtype(call, "to"));
}

const node *onnx_cast_like(onnx_call *call) {
  const node *x = call_input(call, 0);
  return narrow_result_of(call->step) ? narrowed(call, x) : op_cast(x, call_input(call, 1)->dtype);
}

const node *onnx_bit_cast(onnx_call *call) {
  const node *x = call_input(call, 0);
  const narrow_type *from = call->step->inputs.items[0]->narrow;
  const narrow_type *narrow = narrow_result_of(call->step);
  if (from) x = narrow_encode(from, x);
  if (x->dtype == TN_BOOL) x = op_cast(x, TN_U8);
  if (narrow) return narrow_decode(narrow, node_bitcast(x, TN_U8));
  tn_dtype to = call_dtype(call, "to");
  return op_cast(node_bitcast(x, to == TN_BOOL ? TN_U8 : to), to);
}

static const node *clip_bound(const onnx_call *call, const char *name, int index) {
  const node *bound = call_argument(call, name, index);
  return bound ? op_cast(op_single(bound, name), call_input(call, 0)->dtype) : NULL;
}

const node *onnx_clip(onnx_call *call) {
  return op_clip(call_input(call, 0), clip_bound(call, "min", 1), clip_bound(call, "max", 2));
}

const node *onnx_is_inf(onnx_call *call) {
  return op_is_infinite(call_input(call, 0), call_integer(call, "detect_negative", 1),
                        call_integer(call, "detect_positive", 1));
}

const node *onnx_identity(onnx_call *call) {
  return call_input(call, 0);
}

/* ---- Activations */

const node *onnx_gelu(onnx_call *call) {
  return (call_choice(call, "approximate", "none|tanh") ? op_gelu_tanh
                                                        : op_gelu)(call_input(call, 0));
}

const node *onnx_elu(onnx_call *call) {
  return op_elu(call_input(call, 0), (elu_shape){call_real(call, "alpha", 1), 1, 1});
}

const node *onnx_selu(onnx_call *call) {
  elu_shape curve = {call_real(call, "alpha", 1.67326319217681884765625), 1,
                     call_real(call, "gamma", 1.05070102214813232421875)};
  return op_elu(call_input(call, 0), curve);
}

const node *onnx_celu(onnx_call *call) {
  double alpha = call_real(call, "alpha", 1);
  return op_elu(call_input(call, 0), (elu_shape){alpha, alpha, 1});
}

const node *onnx_leaky_relu(onnx_call *call) {
  const node *x = call_input(call, 0);
  return op_leaky_relu(x, op_number(x, call_real(call, "alpha", 0.01F)));
}

/* Before opset 7, a vector of slopes went along the channels. */
const node *onnx_prelu(onnx_call *call) {
  const node *x = call_input(call, 0);
  const node *slope = call_input(call, 1);
  if (call->opset < 7 && node_rank(slope) == 1 && node_rank(x) > 1) {
    slope = op_along(slope, 1, node_rank(x));
  }
  return op_leaky_relu(x, slope);
}

const node *onnx_thresholded_relu(onnx_call *call) {
  return op_thresholded_relu(call_input(call, 0), call_real(call, "alpha", 1));
}

const node *onnx_hard_sigmoid(onnx_call *call) {
  return op_hard_sigmoid(call_input(call, 0), call_real(call, "alpha", 0.2F),
                         call_real(call, "beta", 0.5));
}

const node *onnx_swish(onnx_call *call) {
  return op_swish(call_input(call, 0), call_real(call, "alpha", 1));
}

const node *onnx_shrink(onnx_call *call) {
  return op_shrink(call_input(call, 0), call_real(call, "lambd", 0.5), call_real(call, "bias", 0));
}

const node *onnx_geglu(onnx_call *call) {
  return op_multiply(onnx_gelu(call), call_input(call, 1));
}

const node *onnx_swiglu(onnx_call *call) {
  return op_multiply(onnx_swish(call), call_input(call, 1));
}
