#include "export/reopen.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "export/publish.h"
#include "runtime/cpu/cpu.h"
#include "runtime/host.h"

#if defined(__x86_64__)
enum { OWN_MACHINE = EM_X86_64 };
#elif defined(__aarch64__)
enum { OWN_MACHINE = EM_AARCH64 };
#else
enum { OWN_MACHINE = EM_NONE };
#endif

bool names_a_library(const char *path) {
  return is_library_name(name_part(path));
}

/* The dynamic linker trusts a file, and faults on one that is cut short. */
static void check_library(file_piece file) {
  Elf64_Ehdr header = {0};
  if (file.size_bytes >= sizeof header) memcpy(&header, file.bytes, sizeof header);
  bool is_elf = memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
  bool is_foreign = header.e_ident[EI_CLASS] != ELFCLASS64 ||
                    (OWN_MACHINE != EM_NONE && header.e_machine != OWN_MACHINE);
  if (is_elf && is_foreign) {
    raise_error(TN_ERROR_DEVICE, "the library is for another kind of processor");
  }
  if (is_elf && !cpu_is_whole_library(file.bytes, file.size_bytes)) {
    raise_error(TN_ERROR_FILE, "the file is cut short");
  }
  if (!is_elf || !is_exported_library(file)) {
    raise_error(TN_ERROR_FILE, "this is not a library that Tenter exported");
  }
}

static const tnx_entry *load_entry(arena *memory, const char *path) {
  char reason[128];
  if (access(path, R_OK) != 0) {
    raise_error(TN_ERROR_FILE, "cannot read it: %s", strerror_r(errno, reason, sizeof reason));
  }
  arena *scratch = arena_create_child(memory);
  file_piece file = map_whole_file(scratch, path);
  check_library(file);
  void *module =
      cpu_load_module(memory, NULL, &(binary){file.bytes, .size_bytes = file.size_bytes});
  arena_destroy(scratch);
  const tnx_entry *entry = dlsym(module, EXPORT_SYMBOL);
  if (!entry) raise_error(TN_ERROR_FILE, "this is not a library that Tenter exported");
  if (entry->format != TNX_FORMAT) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "the export has format %d, and this release reads format %d; update Tenter",
                entry->format, TNX_FORMAT);
  }
  return entry;
}

static const char *handle_of(arena *memory, int file) {
  return format_string(memory, "/proc/self/fd/%d", file);
}

/* A later export may replace the file, and with WEIGHTS_COPIED anything may overwrite it. If it
 * cannot be held, the library gets the plain path, and says what is wrong with that. */
static const char *hold_weights(arena *memory, const char *path, weight_loading loading) {
  int file = open_in(memory, path, O_RDONLY | O_NONBLOCK);
  if (file < 0 || access(handle_of(memory, file), R_OK) != 0) return path;
  if (loading == WEIGHTS_MAPPED) return handle_of(memory, file);
  arena *scratch = arena_create_child(memory);
  file_piece content = map_whole_file(scratch, path);
  int copy = memfd_create("tenter-weights", MFD_CLOEXEC);
  if (content.bytes && write_fully(copy, content.bytes, content.size_bytes)) {
    dup3(copy, file, O_CLOEXEC);
  }
  if (copy >= 0) close(copy);
  arena_destroy(scratch);
  return handle_of(memory, file);
}

const reopened *reopen_library(arena *memory, const char *path, weight_loading loading) {
  reopened *library = NEW(memory, reopened);
  library->entry = load_entry(memory, path);
  const char *name = library->entry->about->weights_file;
  if (!name) return library;
  char *resolved = realpath(path, NULL);
  arena_defer(memory, free, resolved);
  const char *folder = folder_part(memory, resolved ? resolved : path);
  library->weights_path = path_within(memory, folder, name);
  library->weights_handle = hold_weights(memory, library->weights_path, loading);
  return library;
}

/* An export's statuses are some of Tenter's own. */
static void check(const reopened *library, const char *message, tnx_status status) {
  if (status == TNX_OK) return;
  const char *handle = library->weights_handle;
  bool names_handle = handle && strncmp(message, handle, strlen(handle)) == 0;
  raise_error((tn_status)status, "%s%s", names_handle ? library->weights_path : "",
              names_handle ? message + strlen(handle) : message);
}

void *start_instance(arena *memory, const reopened *library, int threads) {
  const tnx_entry *entry = library->entry;
  void *instance = arena_allocate(memory, 1, entry->instance_bytes);
  tnx_options wanted = {.weights = library->weights_handle, .threads = threads};
  check(library, instance, entry->open(instance, &wanted));
  arena_defer(memory, entry->close, instance);
  return instance;
}

void run_instance(const reopened *library, void *instance, const tnx_array *inputs,
                  tnx_array *outputs, tnx_watch *watch) {
  check(library, instance, library->entry->run(instance, inputs, outputs, watch));
}
