/* Checkpoints are safetensors files. That of a module alone is exactly PyTorch's state_dict.
 * docs/nn.md gives the format. They need the Jansson library at run time. */
#ifndef TENTER_CHECKPOINT_H
#define TENTER_CHECKPOINT_H

#include "tenter/optimizer.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A number of the caller's own, such as the step. */
typedef struct tn_checkpoint_counter {
  const char *name;
  int64_t *value;
} tn_checkpoint_counter;

/* What to save or load. With an optimiser or a counter, that includes the tree's random state. */
typedef struct tn_checkpoint {
  tn_module *module;
  tn_optimizer *optimizer; /* may be NULL */
  const tn_checkpoint_counter *counters;
  int counter_count;
  bool partial; /* a load passes over the names that only one side has, if some name matches */
} tn_checkpoint;

/* Whether this fails or is killed, `path` holds the old file or the new one, whole. */
TN_API tn_status tn_checkpoint_save(tn_context *context, const char *path, tn_checkpoint content);

/* Assigns all of the variables and counters, or on failure none. Shapes must match, and dtypes too,
 * except that any floating type serves for another. */
TN_API tn_status tn_checkpoint_load(tn_context *context, const char *path, tn_checkpoint content);

/* For a file whose names or shapes are not a network's: a new tree with a buffer for each of its
 * tensors, under the file's name for it. On failure, returns NULL and leaves a message. */
TN_API tn_module *tn_checkpoint_read(tn_context *context, const char *path);

#ifdef __cplusplus
}
#endif

#endif
