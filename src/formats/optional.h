/* A system library that is opened when first needed, so that Tenter runs where it is missing. */
#ifndef TENTER_FORMATS_OPTIONAL_H
#define TENTER_FORMATS_OPTIONAL_H

#include "base/arena.h"

typedef struct optional_library {
  void *handle; /* NULL if it is missing */
  const char *file, *release, *package;
} optional_library;

optional_library optional_open(arena *memory, const char *file, const char *release,
                               const char *package);

/* Sets a function pointer, or raises TN_ERROR_UNSUPPORTED and says what to install. */
void optional_find(const optional_library *library, const char *name, void *pointer);

#endif
