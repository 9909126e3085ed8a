/* A stage: as many steps of a block as can be one program, traced while a run is at their start.
 *
 * It ends before a step that runs on the host, or that needs to know a value which the stage
 * computes. Each length and element that the trace looks at is a *reading*. A reading is taken as
 * a constant, unless its datum says that it varies or an earlier trace saw it differ; then it is a
 * size variable. A stage serves a later run if the readings and the graph's requirements hold. */
#ifndef TENTER_FLOW_STAGE_H
#define TENTER_FLOW_STAGE_H

#include "compile/compile.h"
#include "flow/datum.h"
#include "onnx/call.h"

typedef struct stage_start {
  const onnx_block *block;
  int place;            /* of its first step */
  int retries;          /* how many stages have just ended at the same place */
  datum *const *values; /* by value number */
} stage_start;

typedef struct stage_input {
  const onnx_value *value;
  tn_dtype dtype;
  int rank;
} stage_input;

typedef struct reading {
  int input;
  int place;          /* an axis; or the rank plus the index of an element */
  const expr *number; /* a constant (of a float, its bits), or a size variable */
  bool binds;         /* it is the first reading of that variable */
} reading;

typedef enum result_source {
  FROM_VALUES,  /* it was there before the stage */
  FROM_NOWHERE, /* only its shape is needed */
  FROM_INPUT,   /* the elements of input `number` */
  FROM_WEIGHT,
  FROM_NUMBERS,
  FROM_PROGRAM, /* output `number` */
} result_source;

typedef struct stage_result {
  const onnx_value *value; /* NULL for an argument that is skipped */
  result_source source;
  tn_dtype dtype;
  const shape *dims;
  int number;
  const void *bytes; /* the weight's, or the known_value of each element */
} stage_result;

typedef struct host_call host_call;
typedef void host_operator(host_call *call);

/* Immutable once compiled, and counted. */
typedef struct stage {
  arena *memory;
  atomic_int references;
  int retries;
  LIST(stage_input) inputs;
  LIST(reading) readings;

  function main;   /* without outputs if there is nothing to compute */
  function traced; /* `main` as it was before the passes */
  device *on;      /* NULL on the reference device, like the next two */
  const compilation *compiled;
  const executable *code;
  bool is_resident; /* it finds its inputs on the device, and leaves its outputs there */

  /* The first `kept_count` become values. The others are the inputs of the host's step, or the
   * outputs of the block. */
  LIST(stage_result) results;
  int kept_count;
  int end;             /* the place that it stops at */
  host_operator *host; /* runs the step there; or NULL */
  bool ends_block;
  onnx_values expired; /* nothing needs these afterwards */
} stage;

typedef struct tracing {
  const onnx_model *model;
  table *history; /* the readings of all traces of this model */
  bool is_exact;  /* every reading is a constant */
} tracing;

/* A stage that is not compiled yet, in `memory`, with one reference. */
stage *stage_trace(arena *memory, const stage_start *start, tracing how);

/* Also finds the stage's sizes. */
bool stage_serves(const stage *candidate, const stage_start *start, int64_t *sizes);

void stage_release(stage *held);

/* ---- The stages that were last used at each start */

typedef struct cached_stage {
  arena *memory;
  struct cached_stage *next;
  stage *of;
  int64_t *sizes;
  execution *execution;      /* for the cache's owner to make, in `memory` */
  const void *const *inputs; /* of its run, while that is observed */
} cached_stage;

typedef struct stage_cache stage_cache;
stage_cache *stage_cache_create(arena *memory, const onnx_linked *linked);

/* One that serves, with its sizes set; or NULL. */
cached_stage *stage_cache_find(stage_cache *cache, const stage_start *start);

/* Takes over a reference to a stage that serves, also if it raises. */
cached_stage *stage_cache_add(stage_cache *cache, const stage_start *start, stage *added);

#endif
