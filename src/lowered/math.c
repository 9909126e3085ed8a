/* The coefficients are minimax fits of relative error over each reduced range, lowest power first.
 */
#include "lowered/math.h"

#include <math.h>

#define APPLY(op, x, y) build_binary(b, ALU_##op, x, y)

static value *like(builder *b, const value *model, double number) {
  return build_real(b, model->type.dtype, number);
}

static value *bits_of(builder *b, value *x) {
  return build_bitcast(b, x, dtype_integer(UNSIGNED, dtype_bytes(x->type.dtype)));
}

/* x op number, for an integer x. */
static value *with(builder *b, alu_op alu, value *x, int64_t number) {
  return build_binary(b, alu, x, build_integer(b, x->type.dtype, number));
}

static int64_t sign_bit(const value *x) {
  return (int64_t)(UINT64_C(1) << (8 * dtype_bytes(x->type.dtype) - 1));
}

static value *polynomial(builder *b, value *x, const double *coefficients, int count) {
  value *sum = like(b, x, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--) {
    sum = build_multiply_add(b, sum, x, like(b, x, coefficients[i]));
  }
  return sum;
}
#define POLYNOMIAL(x, coefficients) polynomial(b, x, coefficients, COUNT_OF(coefficients))

value *math_abs(builder *b, value *x) {
  return build_bitcast(b, with(b, ALU_AND, bits_of(b, x), ~sign_bit(x)), x->type.dtype);
}

/* Sets the sign bit of x if that of `signed_one` is set. */
static value *add_sign(builder *b, value *x, value *signed_one) {
  value *sign = with(b, ALU_AND, bits_of(b, signed_one), sign_bit(signed_one));
  return build_bitcast(b, APPLY(OR, bits_of(b, x), sign), signed_one->type.dtype);
}

/* Adding 2^(fraction bits) leaves no room for a fraction, so the hardware rounds it away. */
value *math_round(builder *b, alu_op alu, value *x) {
  value *all_whole = like(b, x, x->type.dtype == TN_F64 ? 0x1p52 : 0x1p23);
  value *size = math_abs(b, x);
  value *whole = add_sign(b, APPLY(SUB, APPLY(ADD, size, all_whole), all_whole), x);
  if (alu == ALU_FLOOR) {
    whole = build_where(b, APPLY(LT, x, whole), APPLY(SUB, whole, like(b, x, 1)), whole);
  } else if (alu == ALU_CEIL) {
    value *above = add_sign(b, APPLY(ADD, whole, like(b, x, 1)), x);
    whole = build_where(b, APPLY(LT, whole, x), above, whole);
  }
  return build_where(b, APPLY(LT, size, all_whole), whole, x);
}

/* ---- exp(x) = 2^n exp(r), where x = n ln 2 + r */

typedef struct reduced_exponent {
  value *biased; /* u32, whose low bits are n + 127 */
  value *rest;
} reduced_exponent;

static reduced_exponent reduce_exponent(builder *b, value *x) {
  value *shifter = like(b, x, 0x1.8p23 + 127);
  value *shifted = build_multiply_add(b, x, like(b, x, M_LOG2E), shifter);
  value *n = APPLY(SUB, shifted, shifter);
  const double ln2_high = 0x1.63p-1; /* few enough bits that n times it is exact */
  value *rest = build_multiply_add(b, n, like(b, x, -ln2_high), x);
  rest = build_multiply_add(b, n, like(b, x, ln2_high - M_LN2), rest);
  return (reduced_exponent){bits_of(b, shifted), rest};
}

static value *power_of_two(builder *b, value *biased) {
  return build_bitcast(b, with(b, ALU_SHL, biased, 23), TN_F32);
}

value *math_exp(builder *b, value *x) {
  static const double series[] = {
      1, 1, 0.49999994, 0.166665211, 0.041668389, 0.00836871564, 0.00138146023};
  /* Far inputs are replaced, not clamped: making a subnormal stalls a CPU for 100 cycles. */
  value *zero = like(b, x, 0);
  value *is_far = APPLY(LT, like(b, x, 104), math_abs(b, x));
  reduced_exponent parts = reduce_exponent(b, build_where(b, is_far, zero, x));
  /* 2^n goes on in two halves, so that overflow and subnormals come out by themselves. */
  value *twice_biased = with(b, ALU_SUB, parts.biased, 0x4b400000 - 127);
  value *half = with(b, ALU_SHR, twice_biased, 1);
  value *result = APPLY(MUL, POLYNOMIAL(parts.rest, series), power_of_two(b, half));
  result = APPLY(MUL, result, power_of_two(b, APPLY(SUB, twice_biased, half)));
  value *limit = build_where(b, APPLY(LT, x, zero), zero, like(b, x, INFINITY));
  return named("exponential", build_where(b, is_far, limit, result));
}

static value *exp_in_range(builder *b, value *x) {
  static const double series[] = {1,           0.999999702,  0.499991506,
                                  0.166676372, 0.0418979637, 0.00829030853};
  /* At the floor, n + 127 is 0, and so is the power of two. */
  value *floor = like(b, x, -88);
  reduced_exponent parts = reduce_exponent(b, build_where(b, APPLY(LT, x, floor), floor, x));
  return named("exponential",
               APPLY(MUL, POLYNOMIAL(parts.rest, series), power_of_two(b, parts.biased)));
}

/* At the ceiling, n + 127 is 255, and the power of two is infinite. */
value *math_logistic(builder *b, value *numerator, value *x) {
  value *ceiling = like(b, x, 89);
  value *power = exp_in_range(b, build_where(b, APPLY(LT, ceiling, x), ceiling, x));
  return APPLY(DIV, numerator, APPLY(ADD, power, like(b, x, 1)));
}

/* log(x) = n ln 2 + log(1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2). */
value *math_log(builder *b, value *x) {
  static const double series[] = {-0.499999881, 0.333333254,  -0.250015825,
                                  0.200019747,  -0.166090816, 0.141818225,
                                  -0.132429868, 0.129044473,  -0.0762179568};
  const int64_t root_half = 0x3f3504f3;
  value *zero = like(b, x, 0);
  value *is_tiny = APPLY(LT, x, like(b, x, 0x1p-126));
  value *normal = build_where(b, is_tiny, APPLY(MUL, x, like(b, x, 0x1p24)), x);
  value *above = with(b, ALU_SUB, bits_of(b, normal), root_half);
  value *n = build_cast(b, with(b, ALU_SHR, build_bitcast(b, above, TN_I32), 23), TN_F32);
  n = APPLY(SUB, n, build_where(b, is_tiny, like(b, x, 24), zero));
  value *mantissa = with(b, ALU_ADD, with(b, ALU_AND, above, 0x7fffff), root_half);
  value *f = APPLY(SUB, build_bitcast(b, mantissa, TN_F32), like(b, x, 1));
  value *result = build_multiply_add(b, APPLY(MUL, f, f), POLYNOMIAL(f, series), f);
  result = build_multiply_add(b, n, like(b, x, M_LN2), result);
  result = build_where(b, APPLY(LT, x, like(b, x, INFINITY)), result, x);
  value *edge = build_where(b, APPLY(EQ, x, zero), like(b, x, -INFINITY), like(b, x, NAN));
  return named("logarithm", build_where(b, APPLY(LE, x, zero), edge, result));
}

/* ---- Odd functions that level off at 1: x P(x^2) / Q(x^2), up to where f32 cannot tell */

typedef struct sigmoid_fit {
  double level_from;
  int count;
  double numerator[6], denominator[6];
} sigmoid_fit;

static value *evaluate_sigmoid(builder *b, value *x, const sigmoid_fit *fit) {
  value *one = like(b, x, 1);
  value *size = math_abs(b, x);
  value *square = APPLY(MUL, x, x);
  value *ratio = APPLY(DIV, APPLY(MUL, size, polynomial(b, square, fit->numerator, fit->count)),
                       polynomial(b, square, fit->denominator, fit->count));
  ratio = build_where(b, APPLY(LT, one, ratio), one, ratio);
  return add_sign(b, build_where(b, APPLY(LE, like(b, x, fit->level_from), size), one, ratio), x);
}

value *math_tanh(builder *b, value *x) {
  static const sigmoid_fit fit = {9,
                                  5,
                                  {1, 0.133810267, 0.00349558936, 2.06091026e-05, 1.33546889e-08},
                                  {1, 0.467143416, 0.0258769877, 0.000328563707, 7.77656965e-07}};
  return evaluate_sigmoid(b, x, &fit);
}

value *math_erf(builder *b, value *x) {
  static const sigmoid_fit fit = {
      3.92,
      6,
      {1.12837911, 0.190406993, 0.0527487993, 0.00376564148, 0.000284883572, 2.05008678e-06},
      {1, 0.502076566, 0.114109337, 0.0149692651, 0.00116254203, 3.80917554e-05}};
  return evaluate_sigmoid(b, x, &fit);
}

/* sin(x) = (-1)^n sin(x - n pi), and cos(x) = (-1)^n sin(x - (n - 1/2) pi). The reduction is in f64
 * and exact below 2^24; a vector with a lane beyond that goes to the C library. */
value *math_sine(builder *b, alu_op alu, value *x) {
  static const double series[] = {1, -0.166666597, 0.00833306648, -0.00019809595, 2.60576098e-06};
  value *wide = build_cast(b, x, TN_F64);
  value *phase = like(b, wide, alu == ALU_COS ? 0.5 : 0);
  value *shifter = like(b, wide, 0x1.8p52);
  value *shifted = APPLY(ADD, build_multiply_add(b, wide, like(b, wide, M_1_PI), phase), shifter);
  value *turns = APPLY(SUB, APPLY(SUB, shifted, shifter), phase);
  wide = APPLY(SUB, wide, APPLY(MUL, turns, like(b, wide, 0x1.921fb5p1)));
  wide = APPLY(SUB, wide, APPLY(MUL, turns, like(b, wide, 0x1.110b4611a6263p-25)));
  value *rest = build_cast(b, wide, TN_F32);
  value *sine = APPLY(MUL, rest, POLYNOMIAL(APPLY(MUL, rest, rest), series));
  value *flip = with(b, ALU_SHL, build_cast(b, bits_of(b, shifted), TN_U32), 31);
  value *result =
      build_accumulator(b, "sine", build_bitcast(b, APPLY(XOR, bits_of(b, sine), flip), TN_F32));

  value *is_huge = APPLY(LT, like(b, x, 0x1p24), math_abs(b, x));
  value *flags = build_where(b, is_huge, build_integer(b, TN_I32, 1), build_integer(b, TN_I32, 0));
  value *any = build_lane_reduction(b, ALU_OR, flags);
  build_if(b, expr_plus(build_let_value(b, "is_huge", any, build_number(b, 2)), -1));
  build_assign(b, result, build_unary(b, alu, x));
  build_end(b);
  return result;
}

/* ---- A GPU's special-function unit. `y` is NULL for a function of one operand. */

static value *quickly(builder *b, intrinsic which, value *x, value *y) {
  int count = (int)larger(x->type.lanes, y ? y->type.lanes : 1);
  value *lanes[MAX_LANES];
  for (int lane = 0; lane < count; lane++) {
    value *operands[] = {build_extract(b, x, lane), y ? build_extract(b, y, lane) : NULL};
    lanes[lane] = build_custom(b, (custom_call){which, 0}, operands[0]->type, operands, y ? 2 : 1);
  }
  return build_vector(b, lanes, count);
}

value *math_quick_exp(builder *b, value *x) {
  if (b->code->machine->vector_bytes) return exp_in_range(b, x);
  return quickly(b, INTRINSIC_QUICK_EXP2, APPLY(MUL, x, like(b, x, M_LOG2E)), NULL);
}

value *math_native(builder *b, alu_op alu, value *x) {
  if (b->code->machine->vector_bytes) {
    if (alu != ALU_EXP) return NULL;
    value *beyond = APPLY(MUL, x, like(b, x, INFINITY));
    return build_where(b, APPLY(LT, x, like(b, x, 88.3)), exp_in_range(b, x), beyond);
  }
  if (alu != ALU_LOG) return alu == ALU_EXP ? math_quick_exp(b, x) : NULL;
  return APPLY(MUL, quickly(b, INTRINSIC_QUICK_LOG2, x, NULL), like(b, x, M_LN2));
}

/* erf(x) = tanh(x P(x^2)), where P is held level from the point at which the result is 1. */
static value *coarse_erf(builder *b, value *x) {
  static const double series[] = {1.1283138, 0.10364224, -0.0016163627};
  value *square = APPLY(MIN, APPLY(MUL, x, x), like(b, x, 25));
  return quickly(b, INTRINSIC_QUICK_TANH, APPLY(MUL, x, POLYNOMIAL(square, series)), NULL);
}

value *math_coarse(builder *b, alu_op alu, value *const *operands) {
  if (alu == ALU_EXP) return math_quick_exp(b, operands[0]);
  if (alu == ALU_ERF) return coarse_erf(b, operands[0]);
  if (alu == ALU_TANH) return quickly(b, INTRINSIC_QUICK_TANH, operands[0], NULL);
  return alu == ALU_DIV ? quickly(b, INTRINSIC_QUICK_DIVIDE, operands[0], operands[1]) : NULL;
}

/* ---- Halves. An f16 shifted into place is an f32 that is 2^112 times too small. */

value *math_widen_half(builder *b, value *x) {
  value *bits = build_cast(b, bits_of(b, x), TN_U32);
  value *top = with(b, ALU_SHL, bits, 16);
  if (x->type.dtype == TN_BF16) return build_bitcast(b, top, TN_F32);
  value *placed = with(b, ALU_SHL, with(b, ALU_AND, bits, 0x7fff), 13);
  value *finite = APPLY(MUL, build_bitcast(b, placed, TN_F32), build_real(b, TN_F32, 0x1p112));
  value *endless = build_bitcast(b, with(b, ALU_OR, placed, 0x7f800000), TN_F32);
  value *size = build_where(b, with(b, ALU_LT, placed, 0x7c00 << 13), finite, endless);
  return add_sign(b, size, build_bitcast(b, top, TN_F32));
}

/* Drops the low bits, rounding to the nearest even. */
static value *shift_rounding(builder *b, value *bits, int count) {
  value *is_odd = with(b, ALU_AND, with(b, ALU_SHR, bits, count), 1);
  value *nudged = APPLY(ADD, with(b, ALU_ADD, bits, (1 << (count - 1)) - 1), is_odd);
  return with(b, ALU_SHR, nudged, count);
}

static value *narrow_to_f16_bits(builder *b, value *x) {
  value *size = math_abs(b, x);
  value *normal = shift_rounding(b, with(b, ALU_SUB, bits_of(b, size), 112 << 23), 13);
  /* The last place of a half is that of an f16 subnormal. */
  value *subnormal = with(b, ALU_SUB, bits_of(b, APPLY(ADD, size, like(b, x, 0.5))), 0x3f000000);
  value *bits = build_where(b, APPLY(LT, size, like(b, x, 0x1p-14)), subnormal, normal);
  value *infinity = build_integer(b, TN_U32, 0x7c00);
  bits = build_where(b, APPLY(LT, size, like(b, x, 0x1p16)), bits, infinity);
  return APPLY(OR, bits, with(b, ALU_AND, with(b, ALU_SHR, bits_of(b, x), 16), 0x8000));
}

value *math_narrow_to_half(builder *b, value *x, tn_dtype half) {
  value *bits = half == TN_F16 ? narrow_to_f16_bits(b, x) : shift_rounding(b, bits_of(b, x), 16);
  bits = build_where(b, APPLY(EQ, x, x), bits, build_integer(b, TN_U32, 0x7fff));
  return build_bitcast(b, build_cast(b, bits, TN_U16), half);
}
