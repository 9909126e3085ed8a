/* How Tenter itself drives a shared library that it exported. The format comes first in every
 * format, so that a newer one can be refused. */
#ifndef TNX_ENTRY_H
#define TNX_ENTRY_H

#include "export/carried/types.h"

typedef struct tnx_watch {
  /* Called before each launch, once all earlier ones have ended. Returns 0 to cancel the run. */
  int (*before_launch)(void *user, const char *kernel, int64_t blocks);
  void *user;
  /* Set by the run: */
  int launches;
  int64_t activation_bytes;
} tnx_watch;

/* A library has one, under the name tenter_export. An instance starts with its message. */
typedef struct tnx_entry {
  int format;
  int uses_gpu;
  size_t instance_bytes;
  const tnx_about *about;
  tnx_status (*open)(void *self, const tnx_options *options);
  tnx_status (*run)(void *self, const tnx_array *inputs, tnx_array *outputs, tnx_watch *watch);
  void (*close)(void *self);
} tnx_entry;

#endif
