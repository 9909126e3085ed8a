/* Loads a shared library from bytes. It is mapped from a private copy, so that nothing that later
 * happens to the cache can harm running code. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/cpu/cpu.h"
#include "runtime/host.h"

static void *open_library(const char *path) {
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* dlopen answers a path that it has seen with the library that it loaded then, and descriptors'
 * numbers are reused. So each bit of the file's inode number goes into the path, as one of two
 * ways to spell "this folder". */
static void *open_descriptor(int file) {
  struct stat status;
  if (fstat(file, &status) != 0) return NULL;
  char path[256];
  char *end = stpcpy(path, "/proc/self/fd/");
  for (ino_t bits = status.st_ino; bits; bits /= 2) end = stpcpy(end, bits % 2 ? "./" : "/");
  snprintf(end, (size_t)(path + sizeof path - end), "%d", file);
  return open_library(path);
}

static void *load_from_memory(const binary *code) {
  int file = memfd_create("tenter-kernels", MFD_CLOEXEC);
  if (file < 0) return NULL;
  void *library = write_fully(file, code->bytes, code->size_bytes) ? open_descriptor(file) : NULL;
  close(file);
  return library;
}

/* For systems that lack /proc or forbid running memory files. */
static void *load_from_disk(arena *memory, const binary *code) {
  arena *scratch = arena_create_child(memory);
  const char *path = format_string(scratch, "%s/kernels.so", create_private_folder(scratch));
  int file = open_in(scratch, path, O_WRONLY | O_CREAT);
  void *library = write_fully(file, code->bytes, code->size_bytes) ? open_library(path) : NULL;
  arena_destroy(scratch);
  return library;
}

static void close_library(void *library) {
  dlclose(library);
}

void *cpu_load_module(arena *memory, void *context, const binary *code) {
  (void)context;
  /* perf sets this for the program that it records. It can name kernels only from a lasting file.
   */
  bool is_profiled = code->cache_path && getenv("PERF_BUILDID_DIR");
  void *library = is_profiled ? open_library(code->cache_path) : NULL;
  if (!library) library = load_from_memory(code);
  if (!library) library = load_from_disk(memory, code);
  if (!library) {
    const char *reason = dlerror();
    raise_error(TN_ERROR_DEVICE, "cannot load the compiled kernels: %s",
                reason ? reason : "no temporary file could be written");
  }
  arena_defer(memory, close_library, library);
  return library;
}

void *cpu_find_kernel(void *context, void *module, const char *name, int64_t shared_bytes) {
  (void)context;
  ENSURE(shared_bytes <= CPU_SHARED_BYTES);
  void *kernel = dlsym(module, name);
  if (!kernel) raise_error(TN_ERROR_INTERNAL, "the compiled code lacks the kernel %s", name);
  return kernel;
}
