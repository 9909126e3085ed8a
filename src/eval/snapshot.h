/* A jitted function as a graph that stands alone, for an export. */
#ifndef TENTER_EVAL_SNAPSHOT_H
#define TENTER_EVAL_SNAPSHOT_H

#include "eval/recording.h"

/* Its inputs are the function's, then the variables; its outputs are the function's, then the new
 * values of those variables that it assigns. All else that it reads is a weight. */
typedef struct snapshot {
  function main;
  int variable_count, update_count;
  const void *const *values;       /* of the variables, in host memory */
  const destination *destinations; /* by output; NULL if there are no variables */
} snapshot;

/* The variables in `first` come first, and are variables even if they are not assigned. The result
 * lives in `memory`. */
snapshot take_snapshot(const trace_request *request, tn_list first, arena *memory);
snapshot jit_snapshot(tn_jit *jit, tn_list inputs, tn_list first, arena *memory);

tn_context *jit_context(const tn_jit *jit);

#endif
