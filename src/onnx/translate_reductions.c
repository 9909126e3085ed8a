/* Reductions, softmax and norms. */
#include "onnx/operators.h"
#include "ops/unrolled.h"

static const node *keep_or_drop(const onnx_call *call, const node *reduced, axis_set axes) {
  return call_integer(call, "keepdims", 1) ? reduced : op_squeeze(reduced, axes);
}

const node *onnx_reduce(onnx_call *call) {
  const node *x = call_input(call, 0);
  axis_set axes = op_axes(call_integers(call, "axes", 1), node_rank(x));
  if (!axes && !call_integer(call, "noop_with_empty_axes", 0)) axes = op_axes_from(0, node_rank(x));
  return keep_or_drop(call, call->entry->reduction(x, axes), axes);
}

const node *onnx_arg_extreme(onnx_call *call) {
  const node *x = call_input(call, 0);
  int axis = op_axis(call_integer(call, "axis", 0), node_rank(x));
  bool last = call_integer(call, "select_last_index", 0);
  return keep_or_drop(call, op_find_extreme(x, axis, call->entry->reduction, last), AXIS(axis));
}

const node *onnx_accumulate(onnx_call *call) {
  number_list axis = call_integers(call, "axis", 1);
  call_check_count("axis", axis.count, 1);
  accumulation how = {call->entry->alu, call_integer(call, "exclusive", 0),
                      call_integer(call, "reverse", 0)};
  return op_accumulate(call_input(call, 0), axis.items[0], how);
}

const node *onnx_log_cumulative_sum_exp(onnx_call *call) {
  return op_log_cumulative_sum_exp(call_input(call, 0), call_integer(call, "axis", 0));
}

/* The sum leaves out the 1 that the greatest element gives, so a logarithm near 0 keeps its digits.
 */
const node *onnx_log_softmax_along(const node *x, axis_set axes) {
  op_check_dtype(x, "the input", FLOATING);
  const node *shifted = op_subtract(op_widen(x), op_max(op_widen(x), axes));
  const node *zero = op_number(shifted, 0), *is_greatest = op_equal(shifted, zero);
  const node *others = op_sum(op_where(is_greatest, zero, op_exp(shifted)), axes);
  const node *ties = op_plus(op_sum(op_cast(is_greatest, zero->dtype), axes), -1);
  return op_cast(op_subtract(shifted, op_log1p(op_add(others, ties))), x->dtype);
}

const node *onnx_hardmax_along(const node *x, axis_set axes) {
  return op_hardmax(x, __builtin_ctz(axes));
}

/* Before opset 13, everything from the axis on was one row. */
const node *onnx_softmax(onnx_call *call) {
  const node *x = call_input(call, 0);
  bool flattens = call->opset < 13;
  int axis = op_axis(call_integer(call, "axis", flattens ? 1 : -1), node_rank(x));
  const node *rows = flattens ? op_merge_axes(x, axis, node_rank(x) - axis) : x;
  return op_reshape(call->entry->reduction(rows, AXIS(axis)), x->shape);
}

/* ---- Norms */

static double epsilon_of(const onnx_call *call) {
  return call_real(call, "epsilon", 1e-5F);
}

static affine affine_of(const onnx_call *call) {
  return (affine){call_input(call, 1), call_optional_input(call, 2)};
}

static axis_set trailing_axes(const onnx_call *call) {
  int rank = node_rank(call_input(call, 0));
  return op_axes_from(op_axis(call_integer(call, "axis", -1), rank), rank);
}

const node *onnx_layer_norm(onnx_call *call) {
  normalized result =
      op_layer_norm(call_input(call, 0), trailing_axes(call), affine_of(call), epsilon_of(call));
  tn_dtype stashed = call_attribute(call, "stash_type") ? call_dtype(call, "stash_type") : TN_F32;
  call_set_output(call, 1, op_cast(result.mean, stashed));
  call_set_output(call, 2, op_cast(result.inverse_deviation, stashed));
  return result.value;
}

const node *onnx_rms_norm(onnx_call *call) {
  const node *y =
      op_rms_norm(call_input(call, 0), trailing_axes(call), affine_of(call), epsilon_of(call));
  return op_cast(y, call_input(call, 1)->dtype);
}

static const node *running_average(const onnx_call *call, const node *old, const node *latest) {
  double momentum = call_real(call, "momentum", 0.9F);
  const node *kept = op_times(op_cast(old, latest->dtype), momentum);
  return op_cast(op_add(kept, op_times(latest, 1 - momentum)), old->dtype);
}

const node *onnx_batch_norm(onnx_call *call) {
  const node *x = call_input(call, 0);
  moments used = {call_input(call, 3), call_input(call, 4)};
  if (call_integer(call, "training_mode", 0)) {
    moments seen = op_batch_moments(x);
    call_set_output(call, 1, running_average(call, used.mean, seen.mean));
    call_set_output(call, 2, running_average(call, used.variance, seen.variance));
    used = seen;
  }
  affine after = affine_of(call);
  if (call_integer(call, "spatial", 1) || node_rank(used.mean) < 2) {
    return op_batch_norm(x, used, after, epsilon_of(call));
  }
  /* Before opset 9, every position could have parameters of its own. */
  op_check_rank(x, "the input", 2, MAX_RANK);
  const node **parameters[] = {&used.mean, &used.variance, &after.scale, &after.shift};
  for (int i = 0; i < COUNT_OF(parameters); i++) {
    const node *given = *parameters[i];
    if (given) *parameters[i] = op_merge_axes(given, 0, node_rank(given));
  }
  const node *rows = op_merge_axes(x, 1, node_rank(x) - 1);
  return op_reshape(op_batch_norm(rows, used, after, epsilon_of(call)), x->shape);
}

const node *onnx_instance_norm(onnx_call *call) {
  return op_instance_norm(call_input(call, 0), affine_of(call), epsilon_of(call));
}

const node *onnx_group_norm(onnx_call *call) {
  return op_group_norm(call_input(call, 0), call_required_integer(call, "num_groups"),
                       affine_of(call), epsilon_of(call));
}

const node *onnx_lp_normalization(onnx_call *call) {
  const node *x = call_input(call, 0);
  int64_t power = call_integer(call, "p", 2);
  if (power != 1 && power != 2) raise_error(TN_ERROR_ARGUMENT, "\"p\" must be 1 or 2");
  int axis = op_axis(call_integer(call, "axis", -1), node_rank(x));
  return op_normalize(x, AXIS(axis), power == 1 ? op_l1_norm : op_l2_norm);
}

const node *onnx_mean_variance_normalization(onnx_call *call) {
  const node *x = call_input(call, 0);
  number_list given = {(int64_t[]){0, 2, 3}, 3, 3};
  if (call_attribute(call, "axes")) given = call_integers(call, "axes", NO_INPUT);
  axis_set axes = given.count ? op_axes(given, node_rank(x)) : op_axes_from(0, node_rank(x));
  return op_standardize(x, axes, call_real(call, "epsilon", 1e-9F));
}

const node *onnx_lrn(onnx_call *call) {
  local_response how = {call_required_integer(call, "size"), call_real(call, "alpha", 1e-4F),
                        call_real(call, "beta", 0.75), call_real(call, "bias", 1)};
  return op_local_response_norm(call_input(call, 0), how);
}
