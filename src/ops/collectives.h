/* Operations over all the ranks of a job; see base/collective.h. Where there is no job, they check
 * their arguments and return x. Narrow types are combined in f32 or i32. */
#ifndef TENTER_OPS_COLLECTIVES_H
#define TENTER_OPS_COLLECTIVES_H

#include "ops/reductions.h"

const node *op_collective(const node *x, collective how, standing place);

/* This rank's number, as an i64 scalar that the passes cannot see into. They might otherwise find a
 * collective needless on one rank alone. */
const node *op_own_rank(graph *owner, standing place);

/* An all-reduce by ADD. */
const node *op_sum_ranks(const node *x, standing place);

/* Every rank's x, along a new first axis. */
const node *op_stack_ranks(const node *x, standing place);

/* The moments of all the ranks' values together, from the vectors of each and the scalar *count of
 * its values, which becomes that of all. */
moments op_pool_moments(moments own, const node **count, standing place);

#endif
