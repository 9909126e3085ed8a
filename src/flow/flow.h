/* Runs a model that is not one program: one with control flow, sequences, or sizes that depend on
 * data. The host walks the model's blocks. It runs those few operators itself, and all that lies
 * between them as compiled stages (stage.h). */
#ifndef TENTER_FLOW_FLOW_H
#define TENTER_FLOW_FLOW_H

#include "flow/stage.h"

/* One thread's state for running one model. */
typedef struct flow flow;

/* Gives a reference to a compiled stage that serves. */
typedef stage *stage_supplier(void *owner, const stage_start *start);

flow *flow_create(arena *memory, const onnx_linked *linked, stage_supplier *supply, void *owner);

typedef void stage_observer(void *owner, const cached_stage *finished);

typedef struct flow_request {
  /* Called once, to make the model's inputs in the pool. */
  void (*make_inputs)(void *owner, datum_pool *pool, datum **inputs);
  stage_observer *observe; /* called after each stage that ran on a device; may be NULL */
  const atomic_bool *cancel;
} flow_request;

/* Returns the outputs, which are the flow's own until its next run. */
datum *const *flow_run(flow *state, const flow_request *request);

datum_pool *flow_pool(flow *state);
execution_counts flow_count(const flow *state); /* of the last run */

#endif
