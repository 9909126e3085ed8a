#include "ops/reductions.h"

#include "graph/patterns.h"
#include "ops/indexing.h"

/* ---- Reductions */

const node *op_sum(const node *x, axis_set axes) {
  return node_reduce(x, ALU_ADD, axes);
}

const node *op_product(const node *x, axis_set axes) {
  return node_reduce(x, ALU_MUL, axes);
}

const node *op_max(const node *x, axis_set axes) {
  return node_reduce(x, ALU_MAX, axes);
}

const node *op_min(const node *x, axis_set axes) {
  return node_reduce(x, ALU_MIN, axes);
}

const node *op_reduced_count(const node *x, axis_set axes) {
  const expr *count = graph_number(x->graph, 1);
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (axes & AXIS(axis)) count = expr_mul(count, node_dim(x, axis));
  }
  return op_cast(op_size(x->graph, count), x->dtype);
}

const node *op_mean(const node *x, axis_set axes) {
  bool is_narrow = dtype_is(x->dtype, INTEGER) && dtype_holds(TN_I64, x->dtype);
  const node *wide = is_narrow ? op_cast(x, TN_I64) : op_widen(x);
  return op_cast(op_divide(op_sum(wide, axes), op_reduced_count(wide, axes)), x->dtype);
}

const node *op_variance(const node *x, axis_set axes, int correction) {
  const node *wide = op_widen(x);
  const node *total = op_sum_of_squares(op_subtract(wide, op_mean(wide, axes)), axes);
  const node *freedom = op_plus(op_reduced_count(wide, axes), -(double)correction);
  return op_cast(op_divide(total, op_maximum(freedom, op_number(wide, 0))), x->dtype);
}

static const node *as_real(const node *x) {
  return dtype_is(x->dtype, INTEGER) ? op_cast(x, TN_F64) : op_widen(x);
}

const node *op_sum_of_squares(const node *x, axis_set axes) {
  return op_cast(op_sum(op_multiply(op_widen(x), op_widen(x)), axes), x->dtype);
}

const node *op_l1_norm(const node *x, axis_set axes) {
  return op_sum(op_abs(x), axes);
}

const node *op_l2_norm(const node *x, axis_set axes) {
  if (!(axes & long_axes(x->shape))) return op_abs(x);
  return op_cast(op_sqrt(op_sum_of_squares(as_real(x), axes)), x->dtype);
}

const node *op_lp_norm(const node *x, axis_set axes, double power) {
  const node *wide = as_real(x);
  const node *total = op_sum(op_power(op_abs(wide), op_number(wide, power)), axes);
  return op_cast(op_power(total, op_number(wide, 1 / power)), x->dtype);
}

const node *op_log_sum(const node *x, axis_set axes) {
  return op_cast(op_log(op_sum(as_real(x), axes)), x->dtype);
}

/* An infinite maximum is not subtracted, since that would make NaN. */
const node *op_log_sum_exp(const node *x, axis_set axes) {
  const node *wide = as_real(x);
  const node *most = op_max(wide, axes);
  most = op_where(op_is_infinite(most, true, true), op_number(most, 0), most);
  return op_cast(op_add(op_log_sum(op_exp(op_subtract(wide, most)), axes), most), x->dtype);
}

const node *op_find_extreme(const node *x, int64_t axis, reduction_op *extreme, bool last) {
  int along = op_axis(axis, node_rank(x));
  if (expr_is(node_dim(x, along), 0)) {
    raise_error(TN_ERROR_ARGUMENT, "axis %d of %s has no element to pick", along, op_describe(x));
  }
  const node *is_found = op_equal(x, extreme(x, AXIS(along)));
  if (dtype_is(x->dtype, FLOATING)) is_found = op_or(is_found, op_is_nan(x));
  const node *places = node_iota(x->graph, x->shape, along);
  const node *nowhere = last ? op_number(places, 0) : op_size(x->graph, node_dim(x, along));
  tn_dtype narrow = node_dim(x, along)->bounds.max <= INT32_MAX ? TN_I32 : TN_I64;
  places = op_where(is_found, op_cast(places, narrow), op_cast(nowhere, narrow));
  return op_cast((last ? op_max : op_min)(places, AXIS(along)), TN_I64);
}

const node *op_accumulate(const node *x, int64_t axis, accumulation how) {
  int along = op_axis(axis, node_rank(x));
  if (how.reverse) x = op_flip(x, along);
  if (how.exclusive) {
    const expr *zero = graph_number(x->graph, 0);
    const node *later =
        node_pad(x, along, graph_number(x->graph, 1), zero, alu_identity(how.by, x->dtype));
    x = node_slice(later, along, zero, 1, node_dim(x, along));
  }
  x = node_scan(x, how.by, along);
  return how.reverse ? op_flip(x, along) : x;
}

/* ---- Softmax */

static const node *below_maximum(const node *x, axis_set axes) {
  op_check_dtype(x, "the input", FLOATING);
  return op_subtract(op_widen(x), op_max(op_widen(x), axes));
}

const node *op_softmax(const node *x, axis_set axes) {
  const node *powers = op_exp(below_maximum(x, axes));
  return op_cast(op_divide(powers, op_sum(powers, axes)), x->dtype);
}

const node *op_log_softmax(const node *x, axis_set axes) {
  const node *shifted = below_maximum(x, axes);
  return op_cast(op_subtract(shifted, op_log_sum(op_exp(shifted), axes)), x->dtype);
}

const node *op_hardmax(const node *x, int64_t axis) {
  const node *places = node_iota(x->graph, x->shape, op_axis(axis, node_rank(x)));
  return op_cast(op_equal(places, op_find_extreme(x, axis, op_max, false)), x->dtype);
}

/* ---- Norms */

const node *op_normalize(const node *x, axis_set axes, reduction_op *norm) {
  const node *length = norm(op_widen(x), axes);
  const node *zero = op_number(length, 0);
  return op_cast(op_where(op_equal(length, zero), zero, op_divide(op_widen(x), length)), x->dtype);
}

static const node *inverse_root(const node *variance, double epsilon) {
  return op_reciprocal(op_sqrt(op_plus(variance, epsilon)));
}

static const node *mean_square(const node *x, axis_set axes) {
  return op_mean(op_multiply(x, x), axes);
}

const node *op_standardize(const node *x, axis_set axes, double epsilon) {
  const node *centred = op_subtract(op_widen(x), op_mean(op_widen(x), axes));
  const node *deviation = op_sqrt(mean_square(centred, axes));
  return op_cast(op_divide(centred, op_plus(deviation, epsilon)), x->dtype);
}

const node *op_affine(const node *x, affine after) {
  if (after.scale) x = op_multiply(x, op_broadcast_to(op_cast(after.scale, x->dtype), x->shape));
  return after.shift ? op_add(x, op_broadcast_to(op_cast(after.shift, x->dtype), x->shape)) : x;
}

normalized op_layer_norm(const node *x, axis_set axes, affine after, double epsilon) {
  op_check_dtype(x, "the input", FLOATING);
  normalized result = {.mean = op_mean(op_widen(x), axes)};
  const node *centred = op_subtract(op_widen(x), result.mean);
  result.inverse_deviation = inverse_root(mean_square(centred, axes), epsilon);
  const node *scaled = op_multiply(centred, result.inverse_deviation);
  result.value = op_cast(op_affine(scaled, after), x->dtype);
  return result;
}

const node *op_rms_norm(const node *x, axis_set axes, affine after, double epsilon) {
  op_check_dtype(x, "the input", FLOATING);
  const node *wide = op_widen(x);
  const node *scaled = op_multiply(wide, inverse_root(mean_square(wide, axes), epsilon));
  return op_cast(op_affine(scaled, after), x->dtype);
}

/* ---- Norms of images */

const node *op_channel_vector(const node *x, const node *parameter, const char *role) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  if (node_rank(parameter) != 1 ||
      !op_same_size(x->graph, node_dim(parameter, 0), node_dim(x, 1))) {
    raise_error(TN_ERROR_ARGUMENT, "%s is %s, but the input has %s channels", role,
                op_describe(parameter), expr_string(node_dim(x, 1)));
  }
  return op_cast(parameter, dtype_widened(x->dtype));
}

affine op_along_channels(const node *x, affine given) {
  int rank = node_rank(x);
  return (affine){
      given.scale ? op_along(op_channel_vector(x, given.scale, "the scale"), 1, rank) : NULL,
      given.shift ? op_along(op_channel_vector(x, given.shift, "the bias"), 1, rank) : NULL,
  };
}

moments op_batch_moments(const node *x) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  axis_set others = op_axes_from(0, node_rank(x)) & ~AXIS(1);
  const node *mean = op_mean(op_widen(x), others);
  const node *variance = mean_square(op_subtract(op_widen(x), mean), others);
  return (moments){op_squeeze(mean, others), op_squeeze(variance, others)};
}

const node *op_batch_norm(const node *x, moments of, affine after, double epsilon) {
  const node *scale = inverse_root(op_channel_vector(x, of.variance, "the variance"), epsilon);
  if (after.scale) scale = op_multiply(op_channel_vector(x, after.scale, "the scale"), scale);
  const node *offset = op_multiply(op_channel_vector(x, of.mean, "the mean"), scale);
  const node *shift = after.shift
                          ? op_subtract(op_channel_vector(x, after.shift, "the bias"), offset)
                          : op_negate(offset);
  return op_cast(op_affine(op_widen(x), op_along_channels(x, (affine){scale, shift})), x->dtype);
}

const node *op_instance_norm(const node *x, affine after, double epsilon) {
  return op_layer_norm(x, op_axes_from(2, node_rank(x)), op_along_channels(x, after), epsilon)
      .value;
}

const node *op_group_norm(const node *x, int64_t groups, affine after, double epsilon) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  const node *grouped = op_split_axis(op_widen(x), 1, graph_number(x->graph, groups));
  bool is_by_group =
      after.scale && node_rank(after.scale) == 1 && expr_is(node_dim(after.scale, 0), groups);
  grouped = op_instance_norm(grouped, is_by_group ? after : (affine){0}, epsilon);
  const node *result = op_reshape(grouped, x->shape);
  return op_cast(is_by_group ? result : op_affine(result, op_along_channels(x, after)), x->dtype);
}

const node *op_local_response_norm(const node *x, local_response how) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  if (how.size < 1) raise_error(TN_ERROR_ARGUMENT, "the size must be positive");
  const node *wide = op_widen(x);
  padding around = {.before = graph_number(x->graph, (how.size - 1) / 2),
                    .after = graph_number(x->graph, how.size / 2)};
  const node *squares = op_pad(op_multiply(wide, wide), 1, around);
  axis_set taps = AXIS(node_rank(x));
  const node *total = op_sum(node_window(squares, 1, (window){how.size, 1, 1}), taps);
  const node *base =
      op_plus(op_times(op_squeeze(total, taps), how.alpha / (double)how.size), how.bias);
  return op_cast(op_divide(wide, op_power(base, op_number(base, how.beta))), x->dtype);
}
