/* Integers that stand for reals: real = (code - zero) * scale. */
#ifndef TENTER_OPS_QUANTIZATION_H
#define TENTER_OPS_QUANTIZATION_H

#include "ops/elementwise.h"

/* The scale and the zero broadcast to the codes. A zero of NULL is 0. */
typedef struct quantized {
  const node *codes, *scale, *zero;
} quantized;

/* A scale or a zero for each `block` codes along an axis, as one for each code. */
const node *op_per_block(const node *parameter, const node *codes, int axis, int64_t block);

/* code - zero, as i32. For 8-bit codes that is a cast of a narrow value, which is how the CPU's
 * products come to read their operands as such. */
const node *op_centred_codes(quantized x);

const node *op_dequantize(quantized x); /* in the widened dtype of the scale */

/* For codes [rows, groups * group], whose scale and zero are [rows, groups]. It is spelt as
 * code * scale + offset, which is how products come to leave such weights narrow in memory. */
const node *op_dequantize_groups(quantized x);

/* Rounds x / scale to the nearest even, adds the zero, and keeps the result within `range`. */
const node *op_quantize(const node *x, quantized to, interval range, tn_dtype dtype);

/* As u8, with the one scale and zero that cover x and 0. */
quantized op_quantize_to_fit(const node *x);

/* The values of an integer dtype of at most 32 bits. */
interval dtype_range(tn_dtype dtype);

#endif
