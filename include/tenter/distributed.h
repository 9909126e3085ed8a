/* Jobs of several processes, the *ranks*, as mpirun or srun starts them. MPI carries host memory
 * and NCCL a GPU's; both are found at run time. docs/distributed.md is the manual.
 *
 *     tn_world_join(context);
 *     tn_module_distribute(net, (tn_distribution){0});
 *     tn_world_split(context, batch, &first, &count);   then train on those rows, as ever
 *
 * Without a launcher the program is rank 0 of 1, and needs neither library. Every rank must make
 * the calls that involve the others, in the same order and from one thread at a time. Ranks that
 * disagree all get an error. */
#ifndef TENTER_DISTRIBUTED_H
#define TENTER_DISTRIBUTED_H

#include "tenter/nn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Joins the whole process to its job, until it exits. That gives it a GPU and a share of the
 * machine's cores, so call this after setting options and before making tensors. */
TN_API tn_status tn_world_join(tn_context *context);

TN_API int tn_world_rank(void);
TN_API int tn_world_size(void);

/* This rank's rows of a batch, which all ranks must give. Shares differ by one row at most. */
TN_API tn_status tn_world_split(tn_context *context, int64_t rows, int64_t *first, int64_t *count);

/* ---- Collectives. Every rank gives a tensor of the same dtype and shape. Outside a jitted
 * function or a transformation they run at once. Derivatives are those of the sum of all ranks'
 * outputs. */

typedef enum tn_combination {
  TN_COMBINE_SUM = 0,
  TN_COMBINE_MEAN = 1, /* of floats */
  TN_COMBINE_MAX = 2,
  TN_COMBINE_MIN = 3,
} tn_combination;

TN_API tn_tensor *tn_all_reduce(tn_tensor *x, tn_combination by);

/* All the ranks' tensors, joined along the first axis. */
TN_API tn_tensor *tn_all_gather(tn_tensor *x);

/* This rank's equal part of their sum, along the first axis. */
TN_API tn_tensor *tn_reduce_scatter(tn_tensor *x);

TN_API tn_tensor *tn_broadcast_from(tn_tensor *x, int root);

/* ---- Data-parallel training */

/* Zero stands for the default. */
typedef struct tn_distribution {
  bool shard_optimizer; /* each rank keeps and updates a part of the optimiser's state */
} tn_distribution;

/* Gives every rank the variables of rank 0's tree. From then on the ranks train it as one process
 * would on all their rows together: tn_minimize, tn_optimizer_step, batch norm, dropout and
 * checkpoints all involve every rank. Call it once, on a root, before making the optimiser. */
TN_API tn_status tn_module_distribute(tn_module *root, tn_distribution options);

#ifdef __cplusplus
}
#endif

#endif
