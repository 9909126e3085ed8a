/* Element types, and single values of them. */
#ifndef TENTER_BASE_DTYPE_H
#define TENTER_BASE_DTYPE_H

#include "base/text.h"

/* X(id, name, bytes, family) */
#define DTYPES(X)                 \
  X(TN_BOOL, "bool", 1, BOOLEAN)  \
  X(TN_I8, "i8", 1, SIGNED)       \
  X(TN_I16, "i16", 2, SIGNED)     \
  X(TN_I32, "i32", 4, SIGNED)     \
  X(TN_I64, "i64", 8, SIGNED)     \
  X(TN_U8, "u8", 1, UNSIGNED)     \
  X(TN_U16, "u16", 2, UNSIGNED)   \
  X(TN_U32, "u32", 4, UNSIGNED)   \
  X(TN_U64, "u64", 8, UNSIGNED)   \
  X(TN_F16, "f16", 2, FLOATING)   \
  X(TN_BF16, "bf16", 2, FLOATING) \
  X(TN_F32, "f32", 4, FLOATING)   \
  X(TN_F64, "f64", 8, FLOATING)

enum { DTYPE_COUNT = TN_F64 + 1 };

/* Bits, so that a set of families is their union. */
typedef enum dtype_family { BOOLEAN = 1, SIGNED = 2, UNSIGNED = 4, FLOATING = 8 } dtype_family;
enum { INTEGER = SIGNED | UNSIGNED, NUMERIC = INTEGER | FLOATING, ANY_DTYPE = NUMERIC | BOOLEAN };

bool dtype_is(tn_dtype dtype, int families);
int dtype_bytes(tn_dtype dtype);
bool dtype_is_half(tn_dtype dtype);

/* The type that arithmetic on `dtype` is done in: f32 for the half types, else itself. */
tn_dtype dtype_widened(tn_dtype dtype);

/* The SIGNED or UNSIGNED type of a size. */
tn_dtype dtype_integer(dtype_family family, int bytes);

/* Whether every value of `narrow` is a value of `wide`. */
bool dtype_holds(tn_dtype wide, tn_dtype narrow);

/* One value, whose dtype is known from elsewhere. Floating types use `real`, already rounded to
 * the type; the others use `integer`, sign- or zero-extended (u64 keeps its bits). */
typedef union scalar {
  double real;
  int64_t integer;
} scalar;

/* Conversions, as a cast does them: to nearest even between floats; wrapping between integers;
 * from float to integer towards zero, saturating, with NaN as 0; to bool as "is not zero". */
scalar scalar_cast(scalar value, tn_dtype from, tn_dtype to);
scalar scalar_of_real(tn_dtype dtype, double value);
scalar scalar_of_integer(tn_dtype dtype, int64_t value);
double scalar_as_real(tn_dtype dtype, scalar value);

/* The ends of the type's order; infinities for floats. */
scalar scalar_lowest(tn_dtype dtype);
scalar scalar_highest(tn_dtype dtype);

/* Element `index` of an array, which need not be aligned. */
scalar scalar_load(tn_dtype dtype, const void *array, int64_t index);
void scalar_store(tn_dtype dtype, void *array, int64_t index, scalar value);

void scalar_print(text *out, tn_dtype dtype, scalar value);

/* For sets of dtypes. */
#define DTYPE_BIT(dtype) (1 << (dtype))

#endif
