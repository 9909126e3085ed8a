/* Element types of 8 bits or fewer that are only stored: float8, float4, int4, int2 and their kin.
 * Inside a graph such a value is an f32, an i8 or a u8 that happens to fit. It is a *code* only in
 * a file's tensors, where codes are packed, and in a model's inputs and outputs: one in each u8. */
#ifndef TENTER_ONNX_NARROW_H
#define TENTER_ONNX_NARROW_H

#include "onnx/link.h"

/* Which codes of a float type are not numbers. */
typedef enum special_codes {
  ALL_FINITE,
  NAN_AT_TOP,    /* the last code of each sign */
  NAN_FOR_MINUS, /* what would be -0 */
  AS_IEEE,
} special_codes;

struct narrow_type {
  const char *name;
  int64_t number; /* in the file */
  int bits;
  tn_dtype computed;
  int fraction_bits, bias; /* of a float type; one with no fraction has no sign and no zero */
  special_codes specials;
};

const narrow_type *narrow_find(int64_t number); /* or NULL */

/* The narrow type of a step's first output, or NULL. */
const narrow_type *narrow_result_of(const onnx_step *step);

const node *narrow_decode(const narrow_type *type, const node *codes);
const node *narrow_encode(const narrow_type *type, const node *x); /* whose values fit the type */
const node *narrow_weight(graph *owner, const narrow_type *type, const weight *packed,
                          const shape *dims);

typedef enum power_rounding { POWER_UP, POWER_DOWN, POWER_NEAREST } power_rounding;
typedef struct narrowing {
  bool saturates;          /* floats: else what is out of range becomes infinite, or NaN */
  power_rounding to_power; /* for the type that has only powers of two */
} narrowing;

/* x, rounded to the type as Cast does it. A float beyond an integer type, for which ONNX says
 * nothing, becomes 0, as it does in ml_dtypes. */
const node *narrow_round(const narrow_type *type, const node *x, narrowing how);

/* The least and the greatest value of an integer type. */
interval narrow_range(const narrow_type *type);

#endif
