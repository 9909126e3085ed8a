/* Softmax and the norms, with their gradients. Half types are computed in f32. */
#include "aten/call.h"

static const node *wide(const aten_call *call, const char *name) {
  return op_widen(given_array(call, name));
}

static affine given_affine(const aten_call *call) {
  return (affine){given_optional(call, "weight"), given_optional(call, "bias")};
}

/* ---- Softmax */

static const node *softmax(aten_call *call) {
  const node *x = op_cast(given_array(call, "self"), dtype_widened(result_dtype(call)));
  return call->entry->reduction(x, AXIS(given_axis(call, "dim", x)));
}

/* A row of nothing but -infinity gives zeros. */
static const node *safe_softmax(const node *x, axis_set axes) {
  const node *is_void = op_is_infinite(op_max(x, axes), true, false);
  return op_where(is_void, op_number(x, 0), op_softmax(x, axes));
}

static const node *softmax_backward(aten_call *call) {
  const node *y = wide(call, "output"), *gradient = wide(call, "grad_output");
  const node *total = op_sum(op_multiply(gradient, y), AXIS(given_axis(call, "dim", y)));
  return op_multiply(y, op_subtract(gradient, total));
}

static const node *log_softmax_backward(aten_call *call) {
  const node *y = wide(call, "output"), *gradient = wide(call, "grad_output");
  const node *total = op_sum(gradient, AXIS(given_axis(call, "dim", y)));
  return op_subtract(gradient, op_multiply(op_exp(y), total));
}

/* ---- What the norms share */

/* A statistic that PyTorch has kept, in the shape of x's sum over the axes. */
static const node *kept(const aten_call *call, const char *name, const node *x, axis_set axes) {
  return op_reshape(op_cast(given_tensor(call, name), x->dtype), op_sum(x, axes)->shape);
}

static const node *times_weight(const node *gradient, const node *weight) {
  return op_affine(gradient, (affine){.scale = weight});
}

/* x, standardised over `axes`, then scaled and shifted along `own_axes`. */
typedef struct standardised {
  const node *x, *gradient, *weight;
  const node *mean, *inverse_deviation; /* the mean is NULL for an RMS norm */
  axis_set axes, own_axes;
} standardised;

static const node *pull_standardised(aten_call *call, standardised norm) {
  const node *centred = norm.mean ? op_subtract(norm.x, norm.mean) : norm.x;
  const node *standard = op_multiply(centred, norm.inverse_deviation);
  axis_set shared = op_axes_from(0, node_rank(norm.x)) & ~norm.own_axes;
  const node *sums[] = {op_sum(op_multiply(norm.gradient, standard), shared),
                        op_sum(norm.gradient, shared)};
  for (int i = 0; i < COUNT_OF(sums); i++) {
    if (wants_result(call, 1 + i))
      set_result(call, 1 + i, op_reshape(sums[i], &call->types[1 + i].dims));
  }
  const node *scaled = times_weight(norm.gradient, norm.weight);
  const node *trend = op_multiply(standard, op_mean(op_multiply(scaled, standard), norm.axes));
  if (norm.mean) trend = op_add(trend, op_mean(scaled, norm.axes));
  return op_multiply(op_subtract(scaled, trend), norm.inverse_deviation);
}

static const node *with_statistics(aten_call *call, normalized result) {
  set_result(call, 1, result.mean);
  set_result(call, 2, result.inverse_deviation);
  return result.value;
}

/* ---- Layer and RMS norms */

static axis_set trailing_axes(const aten_call *call, const node *x) {
  int count = given_shape(call, "normalized_shape").rank;
  op_check_rank(x, "the input", count, MAX_RANK);
  return op_axes_from(node_rank(x) - count, node_rank(x));
}

static const node *layer_norm(aten_call *call) {
  const node *x = wide(call, "input");
  return with_statistics(
      call, op_layer_norm(x, trailing_axes(call, x), given_affine(call), given_real(call, "eps")));
}

static const node *trailing_norm_backward(aten_call *call) {
  const node *x = wide(call, "input");
  axis_set axes = trailing_axes(call, x);
  const node *mean = is_given(call, "mean") ? kept(call, "mean", x, axes) : NULL;
  return pull_standardised(
      call, (standardised){x, wide(call, "grad_out"), given_optional(call, "weight"), mean,
                           kept(call, "rstd", x, axes), axes, axes});
}

/* ---- Group norms, on [images, groups, channels, spatial..] */

static const node *in_groups(const aten_call *call, const node *x, int axis) {
  if (x) op_check_rank(x, "a tensor with channels", axis + 1, MAX_RANK);
  return x ? op_split_axis(x, axis, given_size(call, "group")) : NULL;
}

static const node *group_parameter(const aten_call *call, const char *name, const node *grouped) {
  const node *parameter = in_groups(call, given_optional(call, name), 0);
  return parameter ? op_unsqueeze(parameter, op_axes_from(2, node_rank(grouped) - 1)) : NULL;
}

static const node *group_norm(aten_call *call) {
  const node *x = in_groups(call, wide(call, "input"), 1);
  affine after = {group_parameter(call, "weight", x), group_parameter(call, "bias", x)};
  return with_statistics(
      call, op_layer_norm(x, op_axes_from(2, node_rank(x)), after, given_real(call, "eps")));
}

static const node *group_norm_backward(aten_call *call) {
  const node *x = in_groups(call, wide(call, "input"), 1);
  axis_set axes = op_axes_from(2, node_rank(x));
  return pull_standardised(
      call, (standardised){x, in_groups(call, wide(call, "grad_out"), 1),
                           group_parameter(call, "weight", x), kept(call, "mean", x, axes),
                           kept(call, "rstd", x, axes), axes, AXIS(1) | AXIS(2)});
}

/* ---- Batch norms */

static axis_set all_but_channels(const node *x) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  return op_axes_from(0, node_rank(x)) & ~AXIS(1);
}

static const node *inverse_deviation(const aten_call *call, const node *variance) {
  return op_reciprocal(op_sqrt(op_add(variance, given_operand(call, "eps", variance->dtype))));
}

static const node *moved_towards(const aten_call *call, const char *name, const node *target) {
  const node *old = op_cast(given_tensor(call, name), target->dtype);
  const node *momentum = given_operand(call, "momentum", target->dtype);
  return op_add(op_multiply(old, op_subtract(op_number(old, 1), momentum)),
                op_multiply(op_squeeze_all(target), momentum));
}

static void update_running_moments(aten_call *call, const node *x, moments found) {
  const node *count = op_reduced_count(x, all_but_channels(x));
  const node *unbiased = op_multiply(found.variance, op_divide(count, op_plus(count, -1)));
  set_result(call, 3, moved_towards(call, "running_mean", found.mean));
  set_result(call, 4, moved_towards(call, "running_var", unbiased));
}

/* The results are the value, the mean, the inverse deviation and the new running statistics.
 * Centring x leaves one vector to work out beforehand, where a scale and a shift would be two. */
static const node *batch_norm(aten_call *call) {
  const node *x = wide(call, "input");
  axis_set axes = all_but_channels(x);
  moments used;
  if (given_flag(call, "training")) {
    used = (moments){op_mean(x, axes), op_variance(x, axes, 0)};
    if (wants_result(call, 3)) update_running_moments(call, x, used);
  } else {
    used = (moments){kept(call, "running_mean", x, axes), kept(call, "running_var", x, axes)};
    set_result(call, 3, used.mean);
    set_result(call, 4, used.variance);
  }
  affine after = op_along_channels(x, given_affine(call));
  const node *inverse = inverse_deviation(call, used.variance);
  after.scale = times_weight(inverse, after.scale);
  const node *value = op_affine(op_subtract(x, used.mean), after);
  return with_statistics(call, (normalized){value, used.mean, inverse});
}

/* The weight is constant along the sums, so those for the input serve the weight and the bias. */
static const node *batch_norm_backward(aten_call *call) {
  const node *x = wide(call, "input"), *gradient = wide(call, "grad_out");
  axis_set axes = all_but_channels(x);
  bool trains = given_flag(call, "train");
  const node *centred = op_subtract(x, kept(call, trains ? "save_mean" : "running_mean", x, axes));
  const node *inverse = trains ? kept(call, "save_invstd", x, axes)
                               : inverse_deviation(call, kept(call, "running_var", x, axes));
  const node *by_weight = op_multiply(op_sum(op_multiply(gradient, centred), axes), inverse);
  const node *by_bias = op_sum(gradient, axes);
  set_result(call, 1, by_weight);
  set_result(call, 2, by_bias);
  if (trains) {
    const node *count = op_reduced_count(x, axes);
    const node *slope = op_divide(op_multiply(by_weight, inverse), count);
    gradient =
        op_subtract(gradient, op_add(op_multiply(centred, slope), op_divide(by_bias, count)));
  }
  return op_multiply(gradient,
                     times_weight(inverse, op_along_channels(x, given_affine(call)).scale));
}

const aten_operator aten_norms[] = {
    {"_softmax", softmax, .reduction = op_softmax},
    {"_safe_softmax", softmax, .reduction = safe_softmax},
    {"_log_softmax", softmax, .reduction = op_log_softmax},
    {"_softmax_backward_data", .translate = softmax_backward},
    {"_log_softmax_backward_data", .translate = log_softmax_backward},
    {"native_layer_norm", .translate = layer_norm},
    {"native_layer_norm_backward _fused_rms_norm_backward", .translate = trailing_norm_backward},
    {"native_group_norm", .translate = group_norm},
    {"native_group_norm_backward", .translate = group_norm_backward},
    {"_native_batch_norm_legit_functional _native_batch_norm_legit.no_stats "
     "_native_batch_norm_legit_no_training",
     .translate = batch_norm},
    {"native_batch_norm_backward", .translate = batch_norm_backward},
    {0},
};
