/* The pipeline, from a function to something that runs. Everything here raises on failure. */
#ifndef TENTER_COMPILE_COMPILE_H
#define TENTER_COMPILE_COMPILE_H

#include "graph/function.h"
#include "runtime/runtime.h"
#include "schedule/destination.h"

/* Where a prepared value of that key lies on the device already, or NULL. */
typedef struct prepared_source {
  void *(*find)(void *state, digest key);
  void *state;
} prepared_source;

typedef struct compile_request {
  function *main; /* passes change its outputs, and may add to its graph's requirements */
  const options *settings;
  const target *machine;
  progress watcher;
  depth stop_after;                /* DEPTH_BINARY at most */
  text *listing;                   /* if not NULL, the last stage is printed here */
  const destination *destinations; /* one for each output, for a resident program; else NULL */
  bool keeps_lowered;              /* each built kernel then has its listing and registers */
  int *stages_done;        /* if not NULL, it counts them: which tells how far a failure got */
  int first_kernel_number; /* keeps apart the names of kernels that share a file */
  struct tuning *tuning;   /* NULL takes what the tuner has stored for the device */
  prepared_source earlier; /* may be zeroed */
} compile_request;

typedef struct compilation {
  target machine;
  function main, set_up;
  const struct schedule *main_plan, *set_up_plan; /* from DEPTH_SCHEDULE on */
  const struct kernel_library *library;           /* from DEPTH_LOWERED on */
  package package;                                /* from DEPTH_SOURCE on */
  const binary *binaries;                         /* at DEPTH_BINARY; one for each source */
  const digest *prepared_keys;                    /* by number, if the request has earlier values */
} compilation;

/* The result lives in the arena of the function's graph. */
compilation *compile(const compile_request *request);

const char *depth_name(depth stage);

#endif
