/* The pipeline, from a function to something that runs. Everything here raises on failure. */
#ifndef TENTER_COMPILE_COMPILE_H
#define TENTER_COMPILE_COMPILE_H

#include "graph/function.h"
#include "runtime/runtime.h"
#include "schedule/destination.h"

typedef enum depth { DEPTH_GRAPH, DEPTH_SCHEDULE, DEPTH_LOWERED, DEPTH_SOURCE, DEPTH_BINARY } depth;

typedef struct compile_request {
  function *main; /* passes change its outputs, and may add to its graph's requirements */
  const options *settings;
  const target *machine;
  progress watcher;
  depth stop_after;
  text *listing;                   /* if not NULL, the last stage is printed here */
  const destination *destinations; /* one for each output, for a resident program; else NULL */
} compile_request;

typedef struct compilation {
  package package;        /* from DEPTH_SOURCE on */
  const binary *binaries; /* at DEPTH_BINARY; one for each source */
} compilation;

/* The result lives in the arena of the function's graph. */
const compilation *compile(const compile_request *request);

#endif
