/* Opening a shared library that an export made, and running it. Everything here raises on failure,
 * and is released with the arena that it was made in. */
#ifndef TENTER_EXPORT_REOPEN_H
#define TENTER_EXPORT_REOPEN_H

#include "base/options.h"
#include "export/carried/entry.h"

typedef struct reopened {
  const tnx_entry *entry;
  const char *weights_path;   /* NULL if they are inline */
  const char *weights_handle; /* a path that keeps to the file that was there at the opening */
} reopened;

/* Only a name that says so is taken for a library, since opening one runs its code. */
bool names_a_library(const char *path);

const reopened *reopen_library(arena *memory, const char *path, weight_loading loading);

/* An instance serves one thread at a time. */
void *start_instance(arena *memory, const reopened *library, int threads);
void run_instance(const reopened *library, void *instance, const tnx_array *inputs,
                  tnx_array *outputs, tnx_watch *watch);

#endif
