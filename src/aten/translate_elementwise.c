/* Elementwise operators. As in PyTorch, operands are promoted to the result's dtype, and half types
 * are then computed in f32, in which numbers keep their precision. */
#include <math.h>

#include "aten/call.h"
#include "ops/activations.h"

static const node *operand(const aten_call *call, const char *name) {
  return given_operand(call, name, dtype_widened(result_dtype(call)));
}

static const node *optional_operand(const aten_call *call, const char *name) {
  return is_given(call, name) ? operand(call, name) : NULL;
}

static bool is_floating(const node *x) {
  return dtype_is(x->dtype, FLOATING);
}

static const node *one_minus(const node *x) {
  return op_subtract(op_number(x, 1), x);
}

/* ---- Functions of one value */

static const node *unary(aten_call *call) {
  return call->entry->unary(operand(call, "self"));
}

static const node *rounding(aten_call *call) {
  const node *x = operand(call, "self");
  return is_floating(x) ? call->entry->unary(x) : x;
}

static const node *predicate(aten_call *call) {
  return call->entry->unary(op_widen(given_tensor(call, "self")));
}

static const node *truncated(const node *x) {
  return op_where(op_less(x, op_number(x, 0)), op_ceil(x), op_floor(x));
}

static const node *magnitude(const node *x) {
  return dtype_is(x->dtype, BOOLEAN | UNSIGNED) ? x : op_abs(x);
}

/* That of NaN is 0. */
static const node *sign(const node *x) {
  if (x->dtype == TN_BOOL) return x;
  const node *zero = op_number(x, 0);
  return op_subtract(op_cast(op_less(zero, x), x->dtype), op_cast(op_less(x, zero), x->dtype));
}

static const node *inverse_root(const node *x) {
  return op_reciprocal(op_sqrt(x));
}

static const node *log_two(const node *x) {
  return op_times(op_log(x), M_LOG2E);
}

static const node *log_ten(const node *x) {
  return op_times(op_log(x), M_LOG10E);
}

static const node *power_of_two(const node *x) {
  return op_power(op_number(x, 2), x);
}

static const node *silu(const node *x) {
  return op_swish(x, 1);
}

static const node *is_zero(const node *x) {
  return op_not(op_cast(x, TN_BOOL));
}

static const node *is_infinite(const node *x) {
  return is_floating(x) ? op_is_infinite(x, true, true) : node_like(x, 0);
}

static const node *has_sign_bit(const node *x) {
  if (x->dtype == TN_BOOL) return node_like(x, 0);
  if (is_floating(x)) x = node_bitcast(x, dtype_integer(SIGNED, dtype_bytes(x->dtype)));
  return op_less(x, op_number(x, 0));
}

/* ---- Functions of two */

static const node *binary(aten_call *call) {
  return call->entry->binary(operand(call, "self"), operand(call, "other"));
}

static const node *plus(const node *a, const node *b) {
  return (a->dtype == TN_BOOL ? op_or : op_add)(a, b);
}

static const node *times(const node *a, const node *b) {
  return (a->dtype == TN_BOOL ? op_and : op_multiply)(a, b);
}

static const node *scaled_by(const aten_call *call, const char *name, const node *x) {
  return given_word_is(call, name, "1") ? x : times(x, operand(call, name));
}

static const node *combine_scaled(aten_call *call) {
  return call->entry->binary(operand(call, "self"),
                             scaled_by(call, "alpha", operand(call, "other")));
}

static const node *subtract_reversed(aten_call *call) {
  return op_subtract(operand(call, "other"), scaled_by(call, "alpha", operand(call, "self")));
}

static const node *add_combined(aten_call *call) {
  const node *first = scaled_by(call, "value", operand(call, "tensor1"));
  return op_add(operand(call, "self"), call->entry->binary(first, operand(call, "tensor2")));
}

static const node *divide(aten_call *call) {
  const node *a = operand(call, "self"), *b = operand(call, "other");
  if (given_word_is(call, "rounding_mode", "floor")) return op_floor_divide(a, b);
  bool truncates = given_word_is(call, "rounding_mode", "trunc") && is_floating(a);
  return truncates ? truncated(op_divide(a, b)) : op_divide(a, b);
}

static const node *power(aten_call *call) {
  tn_dtype dtype = result_dtype(call) == TN_BOOL ? TN_I8 : dtype_widened(result_dtype(call));
  return op_power(given_operand(call, "self", dtype), given_operand(call, "exponent", dtype));
}

static const node *copy_sign(const node *x, const node *model) {
  return op_where(has_sign_bit(model), op_negate(op_abs(x)), op_abs(x));
}

static const node *angle_of(const node *y, const node *x) {
  const node *rise = op_abs(y), *run = op_abs(x);
  const node *zero = op_number(x, 0);
  const node *slope =
      op_where(op_equal(rise, run), op_cast(op_less(zero, run), x->dtype), op_divide(rise, run));
  const node *angle = op_atan(slope);
  return copy_sign(op_where(has_sign_bit(x), op_subtract(op_number(x, M_PI), angle), angle), y);
}

static const node *compare(aten_call *call) {
  tn_dtype dtype = given_common_dtype(call, "self", "other");
  if (dtype == TN_BOOL) dtype = TN_U8;
  return call->entry->binary(given_operand(call, "self", dtype),
                             given_operand(call, "other", dtype));
}

/* ---- Choices */

static const node *where(aten_call *call) {
  tn_dtype dtype = result_dtype(call);
  return op_where(given_operand(call, "condition", TN_BOOL), given_operand(call, "self", dtype),
                  given_operand(call, "other", dtype));
}

static const node *masked_fill(aten_call *call) {
  return op_where(given_operand(call, "mask", TN_BOOL),
                  given_operand(call, "value", result_dtype(call)), given_tensor(call, "self"));
}

static const node *clip(aten_call *call) {
  return op_clip(operand(call, "self"), optional_operand(call, "min"),
                 optional_operand(call, "max"));
}

static const node *hard_tanh(aten_call *call) {
  return op_clip(operand(call, "self"), operand(call, "min_val"), operand(call, "max_val"));
}

/* ---- Activations */

static const node *leaky_relu(aten_call *call) {
  return op_leaky_relu(operand(call, "self"), operand(call, "negative_slope"));
}

static const node *elu(aten_call *call) {
  const node *x = operand(call, "self");
  const node *curve = op_expm1(op_multiply(x, operand(call, "input_scale")));
  const node *below = op_multiply(curve, operand(call, "alpha"));
  return scaled_by(call, "scale", op_where(op_less(op_number(x, 0), x), x, below));
}

static const node *gelu(aten_call *call) {
  return (given_word_is(call, "approximate", "tanh") ? op_gelu_tanh
                                                     : op_gelu)(operand(call, "self"));
}

static const node *threshold_backward(aten_call *call) {
  const node *gradient = operand(call, "grad_output");
  return op_where(op_less_equal(operand(call, "self"), operand(call, "threshold")),
                  op_number(gradient, 0), gradient);
}

static const node *silu_backward(aten_call *call) {
  const node *x = operand(call, "self");
  const node *gate = op_sigmoid(x);
  const node *slope = op_multiply(gate, op_plus(op_multiply(x, one_minus(gate)), 1));
  return op_multiply(operand(call, "grad_output"), slope);
}

static const node *sigmoid_slope(const node *y) {
  return op_multiply(y, one_minus(y));
}

static const node *tanh_slope(const node *y) {
  return one_minus(op_multiply(y, y));
}

static const node *backward_from_output(aten_call *call) {
  return op_multiply(operand(call, "grad_output"), call->entry->unary(operand(call, "output")));
}

static const node *dropout_backward(aten_call *call) {
  const node *gain = op_multiply(operand(call, "mask"), operand(call, "scale"));
  return op_multiply(operand(call, "grad_output"), gain);
}

#define BOTH(name) #name ".Tensor " #name ".Scalar"

const aten_operator aten_elementwise[] = {
    {"abs", unary, .unary = magnitude},
    {"neg", unary, .unary = op_negate},
    {"sign sgn", unary, .unary = sign},
    {"reciprocal", unary, .unary = op_reciprocal},
    {"sqrt", unary, .unary = op_sqrt},
    {"rsqrt", unary, .unary = inverse_root},
    {"exp", unary, .unary = op_exp},
    {"exp2", unary, .unary = power_of_two},
    {"expm1", unary, .unary = op_expm1},
    {"log", unary, .unary = op_log},
    {"log2", unary, .unary = log_two},
    {"log10", unary, .unary = log_ten},
    {"log1p", unary, .unary = op_log1p},
    {"erf", unary, .unary = op_erf},
    {"sin", unary, .unary = op_sin},
    {"cos", unary, .unary = op_cos},
    {"tan", unary, .unary = op_tan},
    {"asin", unary, .unary = op_asin},
    {"acos", unary, .unary = op_acos},
    {"atan", unary, .unary = op_atan},
    {"sinh", unary, .unary = op_sinh},
    {"cosh", unary, .unary = op_cosh},
    {"tanh", unary, .unary = op_tanh},
    {"asinh", unary, .unary = op_asinh},
    {"acosh", unary, .unary = op_acosh},
    {"atanh", unary, .unary = op_atanh},
    {"bitwise_not", unary, .unary = op_not},
    {"floor", rounding, .unary = op_floor},
    {"ceil", rounding, .unary = op_ceil},
    {"round", rounding, .unary = op_round},
    {"trunc", rounding, .unary = truncated},
    {"isnan", predicate, .unary = op_is_nan},
    {"isinf", predicate, .unary = is_infinite},
    {"signbit", predicate, .unary = has_sign_bit},
    {"logical_not", predicate, .unary = is_zero},

    {BOTH(add), combine_scaled, .binary = plus},
    {BOTH(sub), combine_scaled, .binary = op_subtract},
    {BOTH(rsub), .translate = subtract_reversed},
    {BOTH(mul), binary, .binary = times},
    {BOTH(div) " div.Tensor_mode div.Scalar_mode " BOTH(true_divide), .translate = divide},
    {"floor_divide floor_divide.Scalar", binary, .binary = op_floor_divide},
    {BOTH(fmod), binary, .binary = op_remainder},
    {BOTH(remainder) " remainder.Scalar_Tensor", binary, .binary = op_modulo},
    {"pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", .translate = power},
    {"addcmul", add_combined, .binary = op_multiply},
    {"addcdiv", add_combined, .binary = op_divide},
    {"maximum", binary, .binary = op_maximum},
    {"minimum", binary, .binary = op_minimum},
    {"atan2", binary, .binary = angle_of},
    {BOTH(copysign), binary, .binary = copy_sign},
    {BOTH(bitwise_and) " bitwise_and.Scalar_Tensor logical_and", binary, .binary = op_and},
    {BOTH(bitwise_or) " bitwise_or.Scalar_Tensor logical_or", binary, .binary = op_or},
    {BOTH(bitwise_xor) " bitwise_xor.Scalar_Tensor logical_xor", binary, .binary = op_xor},
    {BOTH(__lshift__) " bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar "
                      "bitwise_left_shift.Scalar_Tensor",
     binary, .binary = op_shift_left},
    {BOTH(__rshift__) " bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
                      "bitwise_right_shift.Scalar_Tensor",
     binary, .binary = op_shift_right},
    {BOTH(eq), compare, .binary = op_equal},
    {BOTH(ne), compare, .binary = op_not_equal},
    {BOTH(lt), compare, .binary = op_less},
    {BOTH(le), compare, .binary = op_less_equal},
    {BOTH(gt), compare, .binary = op_greater},
    {BOTH(ge), compare, .binary = op_greater_equal},

    {"where.self", .translate = where},
    {BOTH(masked_fill), .translate = masked_fill},
    {"clamp clamp.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor", .translate = clip},
    {"hardtanh", .translate = hard_tanh},

    {"relu", unary, .unary = op_relu},
    {"sigmoid", unary, .unary = op_sigmoid},
    {"silu", unary, .unary = silu},
    {"leaky_relu", .translate = leaky_relu},
    {"elu", .translate = elu},
    {"gelu", .translate = gelu},
    {"gelu_backward", aten_gradient, .forward = gelu},
    {"threshold_backward", .translate = threshold_backward},
    {"silu_backward", .translate = silu_backward},
    {"sigmoid_backward", backward_from_output, .unary = sigmoid_slope},
    {"tanh_backward", backward_from_output, .unary = tanh_slope},
    {"native_dropout_backward", .translate = dropout_backward},
    {0},
};
