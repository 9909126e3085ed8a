/* What a tree does differently once it is distributed. In one that is not, these involve no other
 * rank. */
#ifndef TENTER_NN_DISTRIBUTE_H
#define TENTER_NN_DISTRIBUTE_H

#include "nn/module.h"

tn_tensor *module_dropout(const tn_module *layer, tn_tensor *x, double rate);

/* world_agree and world_attempt. */
void module_agree(const module_tree *tree, const char *plan);
void module_attempt(const module_tree *tree, void (*body)(void *state), void *state);

/* ---- Shards. A tensor is flattened, padded with zeros, and cut into one equal part for each rank.
 */

/* This rank's part of x; and of the sum of all the ranks' x. */
tn_tensor *shard_take(tn_tensor *x);
tn_tensor *shard_take_sum(tn_tensor *x);

/* All the ranks' parts, with the padding; and without, in the shape of `model`. */
tn_tensor *shard_gather_padded(tn_tensor *part);
tn_tensor *shard_gather(tn_tensor *part, const tn_tensor *model);

/* As shard_take, of an array. */
tn_array shard_of_array(arena *memory, const tn_array *whole);

#endif
