/* Random numbers as a pure function of a seed and a counter, so they fuse like any other map.
 *
 * Element i of a draw, in row-major order, comes from the block Threefry-2x32-20(key = seed,
 * counter + i), with the low words first. The draw then moves the counter past its elements. */
#ifndef TENTER_OPS_RANDOM_H
#define TENTER_OPS_RANDOM_H

#include "ops/elementwise.h"

/* A state is i64 {seed, counter}. Each of these replaces `*state` by the next. */

const node *op_uniform(const node **state, tn_dtype dtype, const shape *dims); /* in [0, 1) */
const node *op_normal(const node **state, tn_dtype dtype, const shape *dims);

/* low + (the block modulo count), as i64, for an i64 scalar `low` and a u64 one `count`. */
const node *op_random_integers(const node **state, const shape *dims, const node *low,
                               const node *count);

const node *op_random_permutation(const node **state, const expr *count);
const node *op_dropout(const node **state, const node *x, double rate);

#endif
