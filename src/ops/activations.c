#include "ops/activations.h"

#include <math.h>

static const node *as_real(const node *x) {
  op_check_dtype(x, "the input", FLOATING);
  return op_widen(x);
}

/* Not a maximum, whose slope at 0 would be a half. */
const node *op_relu(const node *x) {
  return op_where(op_less_equal(x, op_number(x, 0)), op_number(x, 0), x);
}

const node *op_sigmoid(const node *x) {
  return op_cast(op_reciprocal(op_plus(op_exp(op_negate(as_real(x))), 1)), x->dtype);
}

/* max(x, 0) + log(1 + exp(-|x|)), which never overflows. */
const node *op_softplus(const node *x) {
  const node *wide = as_real(x);
  return op_cast(
      op_add(op_maximum(wide, op_number(wide, 0)), op_log1p(op_exp(op_negate(op_abs(wide))))),
      x->dtype);
}

const node *op_softsign(const node *x) {
  const node *wide = as_real(x);
  return op_cast(op_divide(wide, op_plus(op_abs(wide), 1)), x->dtype);
}

/* tanh(softplus(x)) is n / (n + 2) for n = e^x (e^x + 2), and is 1 from x = 20 on. */
const node *op_mish(const node *x) {
  const node *wide = as_real(x);
  const node *power = op_exp(op_minimum(wide, op_number(wide, 20)));
  const node *n = op_multiply(power, op_plus(power, 2));
  return op_cast(op_multiply(wide, op_divide(n, op_plus(n, 2))), x->dtype);
}

const node *op_hard_swish(const node *x) {
  const node *wide = as_real(x);
  return op_cast(op_multiply(wide, op_hard_sigmoid(wide, 1.0 / 6, 0.5)), x->dtype);
}

const node *op_gelu(const node *x) {
  const node *wide = as_real(x);
  const node *gate = op_plus(op_erf(op_times(wide, M_SQRT1_2)), 1);
  return op_cast(op_multiply(op_times(wide, 0.5), gate), x->dtype);
}

const node *op_gelu_curve(const node *x) {
  return op_plus(op_times(op_multiply(x, x), 0.044715 * GELU_SLOPE), GELU_SLOPE);
}

const node *op_gelu_tanh(const node *x) {
  const node *wide = as_real(x);
  const node *gate = op_plus(op_tanh(op_multiply(wide, op_gelu_curve(wide))), 1);
  return op_cast(op_multiply(op_times(wide, 0.5), gate), x->dtype);
}

const node *op_leaky_relu(const node *x, const node *slope) {
  const node *scaled = op_multiply(x, op_broadcast_to(slope, x->shape));
  return op_where(op_less(op_number(x, 0), x), x, scaled);
}

const node *op_thresholded_relu(const node *x, double threshold) {
  const node *wide = as_real(x);
  return op_where(op_less(op_number(wide, threshold), wide), x, op_number(x, 0));
}

const node *op_swish(const node *x, double sharpness) {
  const node *wide = as_real(x);
  return op_cast(op_multiply(wide, op_sigmoid(op_times(wide, sharpness))), x->dtype);
}

const node *op_hard_sigmoid(const node *x, double slope, double offset) {
  const node *line = op_plus(op_times(as_real(x), slope), offset);
  return op_cast(op_clip(line, op_number(line, 0), op_number(line, 1)), x->dtype);
}

/* The exponential is kept from overflowing where it is not used, or its gradient would be NaN. */
const node *op_elu(const node *x, elu_shape curve) {
  const node *wide = as_real(x);
  const node *is_positive = op_less(op_number(wide, 0), wide);
  const node *power = op_times(op_where(is_positive, op_number(wide, 0), wide), 1 / curve.width);
  const node *below = op_times(op_plus(op_exp(power), -1), curve.depth);
  const node *result = op_where(is_positive, wide, below);
  return op_cast(op_times(result, curve.scale), x->dtype);
}

const node *op_shrink(const node *x, double threshold, double bias) {
  const node *wide = dtype_is(x->dtype, FLOATING) ? op_widen(x) : op_cast(x, TN_F64);
  const node *is_high = op_less(op_number(wide, threshold), wide);
  const node *is_low = op_less(wide, op_number(wide, -threshold));
  const node *others = op_where(is_high, op_plus(wide, -bias), op_number(wide, 0));
  return op_cast(op_where(is_low, op_plus(wide, bias), others), x->dtype);
}
