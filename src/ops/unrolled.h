/* Operations whose number of steps follows from a length, which must therefore be fixed. */
#ifndef TENTER_OPS_UNROLLED_H
#define TENTER_OPS_UNROLLED_H

#include "ops/elementwise.h"

/* The length of an axis, which is refused unless it is constant. */
int64_t op_fixed_length(const node *x, int axis);

/* Of each matrix in the last two axes, by elimination with row pivots. */
const node *op_determinant(const node *x);

/* log(cumulative sum of exp(x)), which neither overflows nor underflows. */
const node *op_log_cumulative_sum_exp(const node *x, int64_t axis);

#endif
