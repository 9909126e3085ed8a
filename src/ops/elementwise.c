#include "ops/elementwise.h"

#include <math.h>

/* ---- Scalars and types */

const node *op_number(const node *model, double value) {
  return node_literal(model->graph, model->dtype, scalar_of_real(model->dtype, value), &(shape){0});
}

const node *op_size(graph *owner, const expr *size) {
  return node_size(owner, size, &(shape){0});
}

const node *op_single(const node *x, const char *role) {
  if (!op_same_size(x->graph, node_element_count(x), graph_number(x->graph, 1))) {
    raise_error(TN_ERROR_ARGUMENT, "%s is %s, but must be one number", role, op_describe(x));
  }
  return op_reshape(x, &(shape){0});
}

const node *op_cast(const node *x, tn_dtype dtype) {
  if (x->op != OP_LITERAL || x->dtype == dtype) return node_cast(x, dtype);
  return node_literal(x->graph, dtype, scalar_cast(x->as.literal, x->dtype, dtype), x->shape);
}

const node *op_widen(const node *x) {
  return op_cast(x, dtype_widened(x->dtype));
}

/* ---- Primitives */

static void check_same_dtype(const node *a, const node *b) {
  if (a->dtype == b->dtype) return;
  raise_error(TN_ERROR_ARGUMENT, "the operands differ in type: %s and %s", op_describe(a),
              op_describe(b));
}

static const node *apply_binary(alu_op alu, const node *a, const node *b) {
  check_same_dtype(a, b);
  const node *operands[] = {a, b};
  op_broadcast(operands, COUNT_OF(operands));
  return node_binary(alu, operands[0], operands[1]);
}

#define X(name, alu)                 \
  const node *name(const node *x) {  \
    return node_unary(ALU_##alu, x); \
  }
UNARY_PRIMITIVES(X)
#undef X

#define X(name, alu)                               \
  const node *name(const node *a, const node *b) { \
    return apply_binary(ALU_##alu, a, b);          \
  }
BINARY_PRIMITIVES(X)
#undef X

const node *op_where(const node *condition, const node *a, const node *b) {
  op_check_dtype(condition, "the condition", BOOLEAN);
  check_same_dtype(a, b);
  const node *operands[] = {condition, a, b};
  op_broadcast(operands, COUNT_OF(operands));
  return node_alu(ALU_WHERE, operands);
}

/* ---- Composed */

const node *op_plus(const node *x, double addend) {
  return node_binary(ALU_ADD, x, node_like(x, addend));
}

const node *op_times(const node *x, double factor) {
  return factor == 1 ? x : node_binary(ALU_MUL, x, node_like(x, factor));
}

const node *op_greater(const node *a, const node *b) {
  return op_less(b, a);
}

const node *op_greater_equal(const node *a, const node *b) {
  return op_less_equal(b, a);
}

const node *op_reciprocal(const node *x) {
  return op_divide(op_number(x, 1), x);
}

/* Zeros and NaN stay as they are. */
const node *op_sign(const node *x) {
  const node *zero = op_number(x, 0);
  const node *others = op_where(op_less(x, zero), op_number(x, -1), x);
  return op_where(op_less(zero, x), op_number(x, 1), others);
}

const node *op_is_nan(const node *x) {
  return op_not_equal(x, x);
}

const node *op_is_infinite(const node *x, bool negative, bool positive) {
  op_check_dtype(x, "the input", FLOATING);
  if (!negative && !positive) return op_cast(node_like(x, 0), TN_BOOL);
  if (negative && positive) x = op_abs(x);
  return op_equal(x, op_number(x, positive ? INFINITY : -INFINITY));
}

const node *op_clip(const node *x, const node *low, const node *high) {
  if (low) x = op_maximum(x, low);
  return high ? op_minimum(x, high) : x;
}

/* Whether a truncating division, which left `rest`, rounded up. */
static const node *has_rounded_up(const node *rest, const node *divisor) {
  const node *zero = op_number(rest, 0);
  const node *is_negative = op_less(rest, zero);
  if (divisor->op == OP_LITERAL && scalar_as_real(divisor->dtype, divisor->as.literal) >= 0) {
    return is_negative;
  }
  return op_where(op_less(divisor, zero), op_less(zero, rest), is_negative);
}

/* For floats, floor(a / b) would be one too many where the quotient rounds up to a whole number. */
const node *op_floor_divide(const node *a, const node *b) {
  const node *rest = op_remainder(a, b);
  const node *quotient = op_divide(a, b);
  if (dtype_is(rest->dtype, UNSIGNED)) return quotient;
  if (dtype_is(rest->dtype, FLOATING)) {
    const node *whole = op_round(op_divide(op_subtract(a, rest), b));
    quotient = op_where(op_equal(b, op_number(b, 0)), quotient, whole);
  }
  return op_where(has_rounded_up(rest, b), op_plus(quotient, -1), quotient);
}

const node *op_modulo(const node *a, const node *b) {
  const node *rest = op_remainder(a, b);
  if (dtype_is(rest->dtype, UNSIGNED)) return rest;
  return op_where(has_rounded_up(rest, b), op_add(rest, b), rest);
}

/* ---- Powers */

static const node *multiply_repeatedly(const node *base, int count) {
  if (count <= 1) return count == 1 ? base : node_like(base, 1);
  const node *half = multiply_repeatedly(base, count / 2);
  const node *square = op_multiply(half, half);
  return count % 2 ? op_multiply(square, base) : square;
}

/* NULL if the exponent has no cheaper form. */
static const node *power_by_number(const node *base, double exponent) {
  enum { MOST_FACTORS = 8 };
  bool is_whole = exponent == floor(exponent) && fabs(exponent) <= MOST_FACTORS;
  if (is_whole && exponent >= 0) return multiply_repeatedly(base, (int)exponent);
  if (!dtype_is(base->dtype, FLOATING)) return NULL;
  if (is_whole) return multiply_repeatedly(op_reciprocal(base), (int)-exponent);
  if (exponent == 0.5) return op_sqrt(base);
  return exponent == -0.5 ? op_reciprocal(op_sqrt(base)) : NULL;
}

/* By squaring. Past 63 only bases -1, 0 and 1 fit, and for those only the lowest bit counts. */
static const node *power_of_integers(const node *base, const node *exponent) {
  enum { BITS = 7, LARGE = 1 << (BITS - 1) };
  const node *one = op_number(base, 1);
  const node *zero = op_number(exponent, 0);
  const node *is_negative = op_less(exponent, zero);
  const node *is_large = op_or(is_negative, op_less(op_number(exponent, LARGE), exponent));
  const node *stand_in = op_plus(op_and(exponent, op_number(exponent, 1)), LARGE);
  exponent = op_where(is_large, stand_in, exponent);
  const node *result = one;
  const node *square = base;
  for (int bit = 0; bit < BITS; bit++) {
    const node *is_set = op_not_equal(op_and(exponent, op_number(exponent, 1 << bit)), zero);
    result = op_multiply(result, op_where(is_set, square, one));
    square = op_multiply(square, square);
  }
  const node *is_fraction = op_and(is_negative, op_not_equal(op_abs(base), one));
  return op_where(is_fraction, op_number(base, 0), result);
}

const node *op_power(const node *base, const node *exponent) {
  op_check_dtype(base, "the base", NUMERIC);
  op_check_dtype(exponent, "the exponent", NUMERIC);
  const node *operands[] = {op_widen(base), exponent};
  op_broadcast(operands, COUNT_OF(operands));
  const node *result = NULL;
  if (exponent->op == OP_LITERAL) {
    result = power_by_number(operands[0], scalar_as_real(exponent->dtype, exponent->as.literal));
  }
  if (!result && dtype_is(base->dtype, INTEGER) && dtype_is(exponent->dtype, INTEGER)) {
    result = power_of_integers(operands[0], operands[1]);
  }
  if (!result) {
    tn_dtype real = dtype_is(base->dtype, INTEGER) ? TN_F64 : operands[0]->dtype;
    result = node_binary(ALU_POW, op_cast(operands[0], real), op_cast(operands[1], real));
  }
  return op_cast(result, base->dtype);
}

/* ---- Functions that the ALU lacks, each accurate near zero */

static const node *is_below(const node *x, double bound) {
  return op_less(x, op_number(x, bound));
}

static const node *subtract_from(double value, const node *x) {
  return op_subtract(op_number(x, value), x);
}

static const node *with_sign_of(const node *x, const node *magnitude) {
  return op_where(is_below(x, 0), op_negate(magnitude), magnitude);
}

/* log(1 + x), corrected by the error that rounding 1 + x made. */
const node *op_log1p(const node *x) {
  const node *wide = op_widen(x);
  const node *sum = op_plus(wide, 1);
  const node *correction = op_divide(op_subtract(wide, op_plus(sum, -1)), sum);
  const node *plain = op_log(sum);
  return op_cast(op_where(is_below(op_abs(wide), 1), op_add(plain, correction), plain), x->dtype);
}

/* Near zero, 2t / (1 - t) for t = tanh(x / 2). */
const node *op_expm1(const node *x) {
  const node *wide = op_widen(x);
  const node *half = op_tanh(op_times(wide, 0.5));
  const node *near = op_divide(op_times(half, 2), subtract_from(1, half));
  return op_cast(op_where(is_below(op_abs(wide), 0.5), near, op_plus(op_exp(wide), -1)), x->dtype);
}

const node *op_tan(const node *x) {
  return op_cast(op_divide(op_sin(op_widen(x)), op_cos(op_widen(x))), x->dtype);
}

/* x / (1 + sqrt(1 + x^2)): the tangent of half the angle. */
static const node *halve_angle(const node *x) {
  return op_divide(x, op_plus(op_sqrt(op_plus(op_multiply(x, x), 1)), 1));
}

/* The angle is brought below pi / 16, where the Taylor series gains 4.6 bits a term. */
const node *op_atan(const node *x) {
  const node *size = op_abs(op_widen(x));
  const node *is_steep = op_less(op_number(size, 1), size);
  const node *tangent = halve_angle(halve_angle(op_where(is_steep, op_reciprocal(size), size)));
  const node *square = op_multiply(tangent, tangent);
  int terms = x->dtype == TN_F64 ? 12 : 6;
  const node *series = op_number(size, 4.0 / (2 * terms - 1));
  for (int n = terms - 2; n >= 0; n--) {
    series = subtract_from(4.0 / (2 * n + 1), op_multiply(square, series));
  }
  const node *angle = op_multiply(tangent, series);
  angle = op_where(is_steep, subtract_from(M_PI_2, angle), angle);
  return op_cast(with_sign_of(x, angle), x->dtype);
}

const node *op_asin(const node *x) {
  const node *wide = op_widen(x);
  const node *cosine = op_sqrt(op_multiply(subtract_from(1, wide), op_plus(wide, 1)));
  return op_cast(op_atan(op_divide(wide, cosine)), x->dtype);
}

const node *op_acos(const node *x) {
  const node *wide = op_widen(x);
  const node *half_tangent = op_sqrt(op_divide(subtract_from(1, wide), op_plus(wide, 1)));
  return op_cast(op_times(op_atan(half_tangent), 2), x->dtype);
}

const node *op_sinh(const node *x) {
  return op_cast(op_multiply(op_tanh(op_widen(x)), op_cosh(op_widen(x))), x->dtype);
}

/* exp(|x|) overflows a little before cosh(x) does, so it is made in two halves. */
const node *op_cosh(const node *x) {
  const node *root = op_exp(op_times(op_abs(op_widen(x)), 0.5));
  const node *rising = op_multiply(op_times(root, 0.5), root);
  return op_cast(op_add(rising, op_divide(op_number(rising, 0.25), rising)), x->dtype);
}

/* Past this, sqrt(x^2 + 1) and sqrt(x^2 - 1) are x, even in f64; and x^2 may overflow. */
static const double huge_argument = 1e9;

const node *op_asinh(const node *x) {
  const node *size = op_abs(op_widen(x));
  const node *usual = op_log1p(op_add(size, op_multiply(size, halve_angle(size))));
  const node *result = op_where(is_below(size, huge_argument), usual, op_plus(op_log(size), M_LN2));
  return op_cast(with_sign_of(x, result), x->dtype);
}

const node *op_acosh(const node *x) {
  const node *wide = op_widen(x);
  const node *excess = op_plus(wide, -1);
  const node *root = op_multiply(op_sqrt(excess), op_sqrt(op_plus(wide, 1)));
  const node *usual = op_log1p(op_add(excess, root));
  const node *result = op_where(is_below(wide, huge_argument), usual, op_plus(op_log(wide), M_LN2));
  return op_cast(result, x->dtype);
}

const node *op_atanh(const node *x) {
  const node *wide = op_widen(x);
  return op_cast(op_times(op_subtract(op_log1p(wide), op_log1p(op_negate(wide))), 0.5), x->dtype);
}
