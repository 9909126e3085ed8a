/* Ahead-of-time export: a function as C, as a shared library or as StableHLO. The kernels and the
 * plan come from the same pipeline as the JIT's. Everything here raises on failure. */
#ifndef TENTER_EXPORT_EXPORT_H
#define TENTER_EXPORT_EXPORT_H

#include "compile/compile.h"
#include "tenter/export.h"

/* A function whose last inputs may be variables. Its last outputs are then their new values. */
typedef struct export_source {
  function main;
  int variable_count, update_count;
  const void *const *first_values; /* by variable, in host memory */
  const destination *destinations; /* by output; NULL if there are no variables */
} export_source;

typedef struct export_request {
  tn_emit emit;
  const char *path;
  const options *settings;
  progress watcher;
  /* Builds the function in a new graph. It is called once for each architecture. */
  export_source (*build)(arena *memory, void *state);
  void *state;
} export_request;

void export_function(arena *scratch, const export_request *request);

#endif
