/* Arithmetic, real functions, activations, comparison and logic. */
#include <math.h>

#include "eval/ops_gradients.h"
#include "eval/ops_support.h"
#include "graph/marks.h"
#include "ops/activations.h"

/* ---- Of one operand */

static const node *square(const node *x) {
  return op_multiply(x, x);
}

static const node *sign(const node *x) {
  return op_sign(node_stop_gradient(x));
}

static const node *is_finite(const node *x) {
  x = op_as_float(x);
  return op_less(op_abs(x), op_number(x, INFINITY));
}

static const node *inverse_root(const node *x) {
  return op_reciprocal(op_sqrt(x));
}

static const node *silu(const node *x) {
  return op_multiply(x, op_sigmoid(x));
}

/* Flat at both corners. */
static const node *hard_sigmoid(const node *x) {
  const node *line = op_plus(op_times(x, 1.0 / 6), 0.5);
  line = op_where(op_less_equal(x, op_number(x, -3)), op_number(x, 0), line);
  return op_where(op_less_equal(op_number(x, 3), x), op_number(x, 1), line);
}

static const node *hard_swish(const node *x) {
  return op_multiply(x, hard_sigmoid(x));
}

typedef struct unary {
  unary_op *apply;
} unary;

static const node *build_exact(const operation *call) {
  return ((const unary *)call->arguments)->apply(call->operands[0]);
}

static const node *build_rounding(const operation *call) {
  return dtype_is(call->operands[0]->dtype, FLOATING) ? build_exact(call) : call->operands[0];
}

static const node *build_real(const operation *call) {
  const node *x = op_as_float(call->operands[0]);
  return op_cast(((const unary *)call->arguments)->apply(op_widen(x)), x->dtype);
}

#define UNARY(name, body, apply)                              \
  tn_tensor *tn_##name(tn_tensor *x) {                        \
    return operate(#name, TN_LIST(x), body, &(unary){apply}); \
  }

UNARY(negate, build_exact, op_negate)
UNARY(abs, build_exact, op_abs)
UNARY(sign, build_exact, sign)
UNARY(square, build_exact, square)
UNARY(relu, build_exact, op_relu)
UNARY(not, build_exact, op_not)
UNARY(is_nan, build_exact, op_is_nan)
UNARY(is_finite, build_exact, is_finite)
UNARY(floor, build_rounding, op_floor)
UNARY(ceil, build_rounding, op_ceil)
UNARY(round, build_rounding, op_round)
UNARY(reciprocal, build_real, op_reciprocal)
UNARY(sqrt, build_real, op_sqrt)
UNARY(rsqrt, build_real, inverse_root)
UNARY(exp, build_real, op_exp)
UNARY(expm1, build_real, differentiable_expm1)
UNARY(log, build_real, op_log)
UNARY(log1p, build_real, differentiable_log1p)
UNARY(erf, build_real, op_erf)
UNARY(sin, build_real, op_sin)
UNARY(cos, build_real, op_cos)
UNARY(tan, build_real, differentiable_tan)
UNARY(asin, build_real, differentiable_asin)
UNARY(acos, build_real, differentiable_acos)
UNARY(atan, build_real, differentiable_atan)
UNARY(sinh, build_real, differentiable_sinh)
UNARY(cosh, build_real, differentiable_cosh)
UNARY(tanh, build_real, op_tanh)
UNARY(asinh, build_real, differentiable_asinh)
UNARY(acosh, build_real, differentiable_acosh)
UNARY(atanh, build_real, differentiable_atanh)
UNARY(gelu, build_real, differentiable_gelu)
UNARY(gelu_tanh, build_real, differentiable_gelu_tanh)
UNARY(sigmoid, build_real, op_sigmoid)
UNARY(silu, build_real, silu)
UNARY(softplus, build_real, differentiable_softplus)
UNARY(mish, build_real, op_mish)
UNARY(hard_sigmoid, build_real, hard_sigmoid)
UNARY(hard_swish, build_real, hard_swish)

static const node *build_cast(const operation *call) {
  return op_cast(call->operands[0], require_dtype(*(const tn_dtype *)call->arguments));
}

tn_tensor *tn_cast(tn_tensor *x, tn_dtype dtype) {
  return operate("cast", TN_LIST(x), build_cast, &dtype);
}

/* ---- Of two */

static const node *divide(const node *a, const node *b) {
  return op_divide(op_as_float(a), op_as_float(b));
}

static const node *whole_quotient(const node *a, const node *b) {
  return op_cast(node_stop_gradient(op_floor_divide(op_widen(a), op_widen(b))), a->dtype);
}

typedef struct binary {
  binary_op *apply;
} binary;

static const node *build_binary(const operation *call) {
  const node *pair[] = {call->operands[0], call->operands[1]};
  op_promote(pair, 2);
  return ((const binary *)call->arguments)->apply(pair[0], pair[1]);
}

#define BINARY(name, apply)                                               \
  tn_tensor *tn_##name(tn_tensor *a, tn_tensor *b) {                      \
    return operate(#name, TN_LIST(a, b), build_binary, &(binary){apply}); \
  }

BINARY(add, op_add)
BINARY(subtract, op_subtract)
BINARY(multiply, op_multiply)
BINARY(divide, divide)
BINARY(floor_divide, whole_quotient)
BINARY(modulo, op_modulo)
BINARY(power, op_power)
BINARY(maximum, op_maximum)
BINARY(minimum, op_minimum)
BINARY(equal, op_equal)
BINARY(not_equal, op_not_equal)
BINARY(less, op_less)
BINARY(less_equal, op_less_equal)
BINARY(greater, op_greater)
BINARY(greater_equal, op_greater_equal)
BINARY(and, op_and)
BINARY(or, op_or)
BINARY(xor, op_xor)
BINARY(shift_left, op_shift_left)
BINARY(shift_right, op_shift_right)

static const node *build_where(const operation *call) {
  const node *pair[] = {call->operands[1], call->operands[2]};
  op_promote(pair, 2);
  return op_where(call->operands[0], pair[0], pair[1]);
}

tn_tensor *tn_where(tn_tensor *condition, tn_tensor *a, tn_tensor *b) {
  return operate("where", TN_LIST(condition, a, b), build_where, NULL);
}

/* ---- With numbers, which are not rounded to a half type */

typedef struct with_number {
  binary_op *apply;
  double number;
} with_number;

static const node *apply_with_number(const operation *call, const node *x, with_number how) {
  tn_dtype dtype = dtype_for_number(x->dtype, how.number);
  const node *wide = op_widen(op_cast(x, promoted_dtype(x->dtype, dtype)));
  return op_cast(how.apply(wide, operation_number(call, wide, how.number)), dtype);
}

static const node *build_with_number(const operation *call) {
  return apply_with_number(call, call->operands[0], *(const with_number *)call->arguments);
}

static const node *build_real_with_number(const operation *call) {
  const node *x = op_as_float(call->operands[0]);
  return apply_with_number(call, x, *(const with_number *)call->arguments);
}

tn_tensor *tn_plus(tn_tensor *x, double addend) {
  return operate("plus", TN_LIST(x), build_with_number, &(with_number){op_add, addend});
}

tn_tensor *tn_times(tn_tensor *x, double factor) {
  return operate("times", TN_LIST(x), build_with_number, &(with_number){op_multiply, factor});
}

tn_tensor *tn_leaky_relu(tn_tensor *x, double slope) {
  return operate("leaky_relu", TN_LIST(x), build_real_with_number,
                 &(with_number){op_leaky_relu, slope});
}

static const node *build_elu(const operation *call) {
  elu_shape curve = {.depth = *(const double *)call->arguments, .width = 1, .scale = 1};
  return op_elu(op_as_float(call->operands[0]), curve);
}

tn_tensor *tn_elu(tn_tensor *x, double alpha) {
  return operate("elu", TN_LIST(x), build_elu, &alpha);
}

/* Unlike a maximum, this gives an element that is on its bound no gradient. */
static const node *at_least(const node *x, const node *low) {
  return op_where(op_less_equal(x, low), low, x);
}

static const node *at_most(const node *x, const node *high) {
  return op_where(op_less_equal(high, x), high, x);
}

static const node *build_clip(const operation *call) {
  const double *bounds = call->arguments;
  const node *x = call->operands[0];
  if (isnan(bounds[0]) || isnan(bounds[1])) raise_error(TN_ERROR_ARGUMENT, "a bound is NaN");
  if (bounds[0] > -INFINITY) x = apply_with_number(call, x, (with_number){at_least, bounds[0]});
  if (bounds[1] < INFINITY) x = apply_with_number(call, x, (with_number){at_most, bounds[1]});
  return x;
}

tn_tensor *tn_clip(tn_tensor *x, double low, double high) {
  return operate("clip", TN_LIST(x), build_clip, (double[]){low, high});
}
