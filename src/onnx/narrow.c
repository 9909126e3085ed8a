#include "onnx/narrow.h"

#include <math.h>
#include <string.h>

#include "onnx/call.h"
#include "ops/packing.h"

enum { F32_FRACTION_BITS = 23, F32_BIAS = 127, F32_EXPONENT_MASK = 0x7f800000 };

static const narrow_type types[] = {
    {"float8e4m3fn", 17, 8, TN_F32, 3, 7, NAN_AT_TOP},
    {"float8e4m3fnuz", 18, 8, TN_F32, 3, 8, NAN_FOR_MINUS},
    {"float8e5m2", 19, 8, TN_F32, 2, 15, AS_IEEE},
    {"float8e5m2fnuz", 20, 8, TN_F32, 2, 16, NAN_FOR_MINUS},
    {"uint4", 21, 4, .computed = TN_U8},
    {"int4", 22, 4, .computed = TN_I8},
    {"float4e2m1", 23, 4, TN_F32, 1, 1, ALL_FINITE},
    {"float8e8m0", 24, 8, TN_F32, 0, F32_BIAS, NAN_AT_TOP},
    {"uint2", 25, 2, .computed = TN_U8},
    {"int2", 26, 2, .computed = TN_I8},
};

const narrow_type *narrow_find(int64_t number) {
  for (int i = 0; i < COUNT_OF(types); i++) {
    if (types[i].number == number) return &types[i];
  }
  return NULL;
}

/* ---- Which values are narrow */

static const narrow_type *of_input(const onnx_step *step, int index) {
  const onnx_value *input = index < step->inputs.count ? step->inputs.items[index] : NULL;
  return input ? input->narrow : NULL;
}

static const narrow_type *named_by(const onnx_step *step, const char *name) {
  return narrow_find(call_integer(&(onnx_call){.attributes = step->attributes}, name, 0));
}

static bool is_among(const char *kind, const char *const *kinds) {
  while (*kinds && strcmp(*kinds, kind) != 0) kinds++;
  return *kinds != NULL;
}

const narrow_type *narrow_result_of(const onnx_step *step) {
  static const char *const movers[] = {"Identity",  "Reshape",   "Flatten", "Squeeze",
                                       "Unsqueeze", "Transpose", "Expand",  "Slice",
                                       "Concat",    "Gather",    "Pad",     NULL};
  const char *kind = step->kind;
  if (is_among(kind, movers)) return of_input(step, 0);
  if (is_among(kind, (const char *[]){"Cast", "BitCast", NULL})) return named_by(step, "to");
  if (strcmp(kind, "CastLike") == 0) return of_input(step, 1);
  if (is_among(kind, (const char *[]){"QuantizeLinear", "com.microsoft.QuantizeLinear", NULL})) {
    return of_input(step, 2) ? of_input(step, 2) : named_by(step, "output_dtype");
  }
  if (!is_among(kind, (const char *[]){"Constant", "ConstantOfShape", NULL})) return NULL;
  const onnx_attribute *value = find_attribute(step->attributes, "value");
  return value && value->tensor ? value->tensor->narrow : NULL;
}

/* ---- Integers */

interval narrow_range(const narrow_type *type) {
  int64_t count = INT64_C(1) << type->bits;
  return type->computed == TN_I8 ? (interval){-count / 2, count / 2 - 1} : (interval){0, count - 1};
}

static const node *masked(const node *x, int64_t mask) {
  return op_and(x, op_number(x, (double)mask));
}

static const node *wrap_integers(const narrow_type *type, const node *x) {
  double least = (double)narrow_range(type).min;
  const node *raised = op_plus(op_cast(x, TN_I32), -least);
  return op_cast(op_plus(masked(raised, (1 << type->bits) - 1), least), type->computed);
}

/* ---- Floats. A magnitude's code is the top bits of an f32 that is scaled to have the same bias.
 */

static int sign_code(const narrow_type *type) {
  return type->fraction_bits ? 1 << (type->bits - 1) : 1 << type->bits;
}

static int greatest_code(const narrow_type *type) {
  if (type->specials == AS_IEEE) return sign_code(type) - (1 << type->fraction_bits) - 1;
  return sign_code(type) - (type->specials == NAN_AT_TOP ? 2 : 1);
}

static double greatest_value(const narrow_type *type) {
  int code = greatest_code(type), steps = 1 << type->fraction_bits;
  int exponent = code / steps - type->bias;
  return ldexp(1 + (double)(code % steps) / steps, exponent);
}

static const node *is_at_least(const node *x, double least) {
  return op_less_equal(op_number(x, least), x);
}

static const node *with_sign_of(const node *magnitude, const node *x) {
  const node *sign = masked(node_bitcast(x, TN_I32), INT32_MIN);
  return node_bitcast(op_or(node_bitcast(magnitude, TN_I32), sign), TN_F32);
}

static const node *decode_floats(const narrow_type *type, const node *codes) {
  const node *rest = masked(codes, sign_code(type) - 1);
  const node *bits = op_times(rest, 1 << (F32_FRACTION_BITS - type->fraction_bits));
  const node *x = op_times(node_bitcast(bits, TN_F32), ldexp(1, F32_BIAS - type->bias));
  if (!type->fraction_bits) x = op_maximum(x, op_number(x, ldexp(1, -F32_BIAS)));
  int first_special = greatest_code(type) + 1;
  x = op_where(is_at_least(rest, first_special), op_number(x, NAN), x);
  if (type->specials == AS_IEEE) {
    x = op_where(op_equal(rest, op_number(rest, first_special)), op_number(x, INFINITY), x);
  }
  if (type->specials == NAN_FOR_MINUS) {
    x = op_where(op_equal(codes, op_number(codes, sign_code(type))), op_number(x, NAN), x);
  }
  return op_where(is_at_least(codes, sign_code(type)), op_negate(x), x);
}

static const node *encode_floats(const narrow_type *type, const node *x) {
  const node *bits = node_bitcast(op_times(op_abs(x), ldexp(1, type->bias - F32_BIAS)), TN_I32);
  const node *codes =
      op_shift_right(bits, op_number(bits, F32_FRACTION_BITS - type->fraction_bits));
  codes = op_minimum(codes, op_number(codes, greatest_code(type) + 1));
  const node *is_negative = op_less(node_bitcast(x, TN_I32), op_number(codes, 0));
  if (type->fraction_bits) codes = op_where(is_negative, op_plus(codes, sign_code(type)), codes);
  bool has_own = type->specials == NAN_AT_TOP || type->specials == AS_IEEE;
  return op_where(op_is_nan(x), op_number(codes, sign_code(type) - has_own), codes);
}

static const node *round_to_power(const narrow_type *type, const node *x, narrowing how) {
  static const int carries[] = {[POWER_UP] = (1 << F32_FRACTION_BITS) - 1,
                                [POWER_DOWN] = 0,
                                [POWER_NEAREST] = 1 << (F32_FRACTION_BITS - 1)};
  const node *least = op_number(x, ldexp(1, -F32_BIAS));
  const node *most = op_number(x, greatest_value(type));
  const node *size = op_abs(x);
  const node *bits = op_plus(node_bitcast(op_minimum(size, most), TN_I32), carries[how.to_power]);
  const node *power = node_bitcast(masked(bits, F32_EXPONENT_MASK), TN_F32);
  power = op_where(op_less_equal(size, least), least, power);
  const node *fits = how.saturates ? op_equal(x, x)
                                   : op_and(op_less_equal(least, size), op_less_equal(size, most));
  return op_where(fits, power, op_number(x, NAN));
}

static const node *round_floats(const narrow_type *type, const node *x, narrowing how) {
  if (!type->fraction_bits) return round_to_power(type, x, how);
  const node *most = op_number(x, greatest_value(type));
  const node *size = op_minimum(op_abs(x), op_times(most, 2));
  const node *power = node_bitcast(masked(node_bitcast(size, TN_I32), F32_EXPONENT_MASK), TN_F32);
  const node *step = op_times(op_maximum(power, op_number(x, ldexp(1, 1 - type->bias))),
                              ldexp(1, -type->fraction_bits));
  size = op_multiply(op_round(op_divide(size, step)), step);
  const node *beyond = op_number(x, type->specials == AS_IEEE ? INFINITY : NAN);
  if (how.saturates || type->specials == ALL_FINITE) beyond = most;
  size = op_where(op_less(most, size), beyond, size);
  const node *y = with_sign_of(size, x);
  const node *zero = op_number(x, 0);
  if (type->specials == ALL_FINITE) return op_where(op_is_nan(x), op_number(x, -0.0), y);
  return type->specials == NAN_FOR_MINUS ? op_where(op_equal(size, zero), zero, y) : y;
}

/* ---- Either */

const node *narrow_decode(const narrow_type *type, const node *codes) {
  if (type->computed != TN_F32) return wrap_integers(type, codes);
  return decode_floats(type, masked(op_cast(codes, TN_I32), (1 << type->bits) - 1));
}

const node *narrow_encode(const narrow_type *type, const node *x) {
  if (type->computed == TN_F32) return op_cast(encode_floats(type, op_cast(x, TN_F32)), TN_U8);
  return masked(op_cast(x, TN_U8), (1 << type->bits) - 1);
}

const node *narrow_round(const narrow_type *type, const node *x, narrowing how) {
  if (type->computed == TN_F32) return round_floats(type, op_cast(x, TN_F32), how);
  const node *whole = op_cast(x, TN_I64);
  const node *wrapped = wrap_integers(type, whole);
  if (!dtype_is(x->dtype, FLOATING)) return wrapped;
  return op_where(op_equal(op_cast(wrapped, TN_I64), whole), wrapped, op_number(wrapped, 0));
}

const node *narrow_weight(graph *owner, const narrow_type *type, const weight *packed,
                          const shape *dims) {
  if (packed->size_bytes == 0) return node_literal(owner, type->computed, (scalar){0}, dims);
  shape bytes = {1, {graph_number(owner, (int64_t)packed->size_bytes)}};
  const node *codes = op_unpack_bits(node_weight(owner, packed, TN_U8, &bytes), type->bits,
                                     shape_size(owner->exprs, dims));
  return narrow_decode(type, op_reshape(codes, dims));
}
