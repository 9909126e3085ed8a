#include "base/dtype.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arrays are little-endian");

static const struct {
  const char *name;
  int bytes;
  dtype_family family;
} dtypes[DTYPE_COUNT] = {
#define X(id, name, bytes, family) [id] = {name, bytes, family},
    DTYPES(X)
#undef X
};

const char *tn_dtype_name(tn_dtype dtype) {
  return (unsigned)dtype < DTYPE_COUNT ? dtypes[dtype].name : NULL;
}

size_t tn_dtype_size(tn_dtype dtype) {
  return (unsigned)dtype < DTYPE_COUNT ? (size_t)dtypes[dtype].bytes : 0;
}

bool dtype_is(tn_dtype dtype, int families) {
  return ((int)dtypes[dtype].family & families) != 0;
}

int dtype_bytes(tn_dtype dtype) {
  return dtypes[dtype].bytes;
}

bool dtype_is_half(tn_dtype dtype) {
  return dtype == TN_F16 || dtype == TN_BF16;
}

tn_dtype dtype_widened(tn_dtype dtype) {
  return dtype_is_half(dtype) ? TN_F32 : dtype;
}

tn_dtype dtype_integer(dtype_family family, int bytes) {
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (dtypes[dtype].family == family && dtypes[dtype].bytes == bytes) return (tn_dtype)dtype;
  }
  UNREACHABLE();
}

bool dtype_holds(tn_dtype wide, tn_dtype narrow) {
  if (wide == narrow || narrow == TN_BOOL) return true;
  if (dtype_bytes(wide) <= dtype_bytes(narrow)) return false;
  return dtype_is(wide, FLOATING) || dtype_is(narrow, UNSIGNED) ||
         (dtype_is(wide, SIGNED) && dtype_is(narrow, SIGNED));
}

/* ---- The half types, described by their field widths */

static int fraction_bits(tn_dtype half) {
  return half == TN_F16 ? 10 : 7;
}

static int exponent_bias(tn_dtype half) {
  return half == TN_F16 ? 15 : 127;
}

static double decode_half(tn_dtype half, uint16_t bits) {
  int width = fraction_bits(half);
  int bias = exponent_bias(half);
  int exponent = (bits & 0x7fff) >> width;
  int fraction = bits & ((1 << width) - 1);
  double magnitude = exponent == 0 ? ldexp(fraction, 1 - bias - width)
                                   : ldexp(fraction + (1 << width), exponent - bias - width);
  if (exponent == 2 * bias + 1) magnitude = fraction ? NAN : INFINITY;
  return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t encode_half(tn_dtype half, double value) {
  int width = fraction_bits(half);
  int bias = exponent_bias(half);
  int sign = signbit(value) ? 0x8000 : 0;
  int infinity = (2 * bias + 1) << width;
  if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (width - 1));
  if (fabs(value) >= ldexp(1, bias + 1)) return (uint16_t)(sign | infinity);
  int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
  /* The leading bit of the steps, and any carry from rounding, add to the exponent field. */
  int steps = (int)nearbyint(ldexp(fabs(value), width - exponent));
  return (uint16_t)(sign | (((exponent + bias - 1) << width) + steps));
}

/* ---- Scalars */

scalar scalar_lowest(tn_dtype dtype) {
  if (dtype_is(dtype, FLOATING)) return (scalar){.real = -INFINITY};
  return (scalar){.integer = dtype_is(dtype, SIGNED) ? ~scalar_highest(dtype).integer : 0};
}

scalar scalar_highest(tn_dtype dtype) {
  if (dtype_is(dtype, FLOATING)) return (scalar){.real = INFINITY};
  int bits = dtype == TN_BOOL ? 1 : 8 * dtype_bytes(dtype) - dtype_is(dtype, SIGNED);
  return (scalar){.integer = (int64_t)(UINT64_MAX >> (64 - bits))};
}

double scalar_as_real(tn_dtype dtype, scalar value) {
  if (dtype_is(dtype, FLOATING)) return value.real;
  return dtype == TN_U64 ? (double)(uint64_t)value.integer : (double)value.integer;
}

scalar scalar_of_real(tn_dtype dtype, double value) {
  if (dtype == TN_BOOL) return (scalar){.integer = value != 0};
  if (dtype == TN_F64) return (scalar){.real = value};
  if (dtype == TN_F32) return (scalar){.real = (float)value};
  if (dtype_is_half(dtype)) return (scalar){.real = decode_half(dtype, encode_half(dtype, value))};
  if (isnan(value)) return (scalar){.integer = 0};
  if (value <= scalar_as_real(dtype, scalar_lowest(dtype))) return scalar_lowest(dtype);
  if (value >= scalar_as_real(dtype, scalar_highest(dtype))) return scalar_highest(dtype);
  return (scalar){.integer = dtype == TN_U64 ? (int64_t)(uint64_t)value : (int64_t)value};
}

scalar scalar_of_integer(tn_dtype dtype, int64_t value) {
  if (dtype == TN_BOOL) return (scalar){.integer = value != 0};
  if (dtype == TN_F64) return (scalar){.real = (double)value};
  if (dtype_is(dtype, FLOATING)) return scalar_of_real(dtype, (float)value);
  int spare = 64 - 8 * dtype_bytes(dtype);
  uint64_t top = (uint64_t)value << spare;
  return (scalar){.integer =
                      dtype_is(dtype, SIGNED) ? (int64_t)top >> spare : (int64_t)(top >> spare)};
}

scalar scalar_cast(scalar value, tn_dtype from, tn_dtype to) {
  /* The half types are reached through f32, as hardware does it. */
  if (dtype_is(from, FLOATING)) {
    return scalar_of_real(to, dtype_is_half(to) ? (float)value.real : value.real);
  }
  if (from == TN_U64 && dtype_is(to, FLOATING)) {
    uint64_t bits = (uint64_t)value.integer;
    return scalar_of_real(to, to == TN_F64 ? (double)bits : (float)bits);
  }
  return scalar_of_integer(to, value.integer);
}

typedef union element {
  int64_t integer;
  uint16_t half;
  float single;
  double real;
} element;

scalar scalar_load(tn_dtype dtype, const void *array, int64_t index) {
  element stored = {0};
  memcpy(&stored, (const char *)array + index * dtype_bytes(dtype), tn_dtype_size(dtype));
  if (dtype == TN_F32) return (scalar){.real = stored.single};
  if (dtype == TN_F64) return (scalar){.real = stored.real};
  if (dtype_is_half(dtype)) return (scalar){.real = decode_half(dtype, stored.half)};
  return scalar_of_integer(dtype, stored.integer);
}

void scalar_store(tn_dtype dtype, void *array, int64_t index, scalar value) {
  element stored = {.integer = value.integer};
  if (dtype == TN_F32) stored.single = (float)value.real;
  if (dtype_is_half(dtype)) stored.half = encode_half(dtype, value.real);
  memcpy((char *)array + index * dtype_bytes(dtype), &stored, tn_dtype_size(dtype));
}

void scalar_print(text *out, tn_dtype dtype, scalar value) {
  if (dtype_is(dtype, FLOATING)) {
    text_real(out, value.real, dtype != TN_F64);
  } else if (dtype == TN_U64) {
    text_print(out, "%" PRIu64, (uint64_t)value.integer);
  } else {
    text_print(out, "%" PRId64, value.integer);
  }
}
