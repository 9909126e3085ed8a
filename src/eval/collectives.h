/* Operations over the ranks, for the layers above. Unlike the public ones these are always lazy, so
 * that a whole step becomes one program. */
#ifndef TENTER_EVAL_COLLECTIVES_H
#define TENTER_EVAL_COLLECTIVES_H

#include "base/collective.h"
#include "tenter/ops.h"

tn_tensor *lazy_collective(tn_tensor *x, collective how);
tn_tensor *lazy_sum_ranks(tn_tensor *x);

/* What part of all the ranks' rows those of `batch` are, as an f64 scalar. If it is NULL or has no
 * axes, the ranks count alike. */
tn_tensor *share_of_rows(tn_context *context, tn_tensor *batch);

/* As if the ranks' tensors were joined along the first axis, and each kept its rows of the result.
 */
tn_tensor *dropout_over_ranks(tn_tensor *state, tn_tensor *x, double rate);
tn_tensor *batch_norm_over_ranks(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                 tn_batch_norm_options options);

/* Outside a frame, evaluates these and the assignments that wait. A rank that read its values
 * sooner than the others would otherwise run their collectives alone. */
tn_status settle_among_ranks(tn_context *context, tn_list tensors);

#endif
