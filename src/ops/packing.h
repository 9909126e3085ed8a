/* Small unsigned codes, packed into words along the last axis, the lowest bits first. */
#ifndef TENTER_OPS_PACKING_H
#define TENTER_OPS_PACKING_H

#include "ops/elementwise.h"

/* The first `count` codes of each row, which may straddle words. They are u8, or i64 if `bits` is
 * more than 8. */
const node *op_unpack_bits(const node *words, int bits, const expr *count);

/* The last word of each row is filled up with zeros. */
const node *op_pack_bits(const node *codes, int bits, tn_dtype word);

/* Each `group` digits in base `radix` as one i64, the lowest first; and back again, as u8. */
const node *op_join_digits(const node *digits, int64_t radix, int64_t group);
const node *op_split_digits(const node *numbers, int64_t radix, int64_t group);

#endif
