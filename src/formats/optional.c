#include "formats/optional.h"

#include <dlfcn.h>
#include <string.h>

static void close_library(void *handle) {
  dlclose(handle);
}

optional_library optional_open(arena *memory, const char *file, const char *release,
                               const char *package) {
  void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle) arena_defer(memory, close_library, handle);
  return (optional_library){handle, file, release, package};
}

void optional_find(const optional_library *library, const char *name, void *pointer) {
  void *function = library->handle ? dlsym(library->handle, name) : NULL;
  if (!function) {
    raise_error(TN_ERROR_UNSUPPORTED, "this needs %s or later (%s); install the package %s",
                library->release, library->file, library->package);
  }
  memcpy(pointer, (const void *)&function, sizeof function);
}
