/* Ahead-of-time export: a function as C, as a shared library or as StableHLO. The kernels and the
 * plan come from the same pipeline as the JIT's. Everything here raises on failure. */
#ifndef TENTER_EXPORT_EXPORT_H
#define TENTER_EXPORT_EXPORT_H

#include "compile/compile.h"
#include "export/outline.h"
#include "tenter/export.h"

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
