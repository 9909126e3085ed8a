/* The dtypes in which operands of different ones meet. Values and ranks play no part. */
#ifndef TENTER_OPS_PROMOTION_H
#define TENTER_OPS_PROMOTION_H

#include "ops/elementwise.h"

/* Across kinds (bool, integer, float), the dtype of the higher kind. Within one, the narrowest that
 * holds both; u64 and a signed type have none, which raises. */
tn_dtype promoted_dtype(tn_dtype a, tn_dtype b);

/* Casts each operand to the dtype that all of them promote to. */
void op_promote(const node **operands, int count);

/* The dtype of a number that stands beside `other`: that one, unless it is no float and cannot
 * hold the number. */
tn_dtype dtype_for_number(tn_dtype other, double value);

/* Bools and integers as f32. */
const node *op_as_float(const node *x);

/* Bools and integers as the i64 (or u64) in which they are summed. */
const node *op_as_total(const node *x);

#endif
