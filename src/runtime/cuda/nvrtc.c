/* Compiles CUDA source to a cubin with NVRTC. The library is a hundred megabytes, so it is looked
 * for as a file, and loaded only when the cache lacks something. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "runtime/cuda/cuda.h"
#include "runtime/host.h"

enum { NEWEST_VERSION = 13, OLDEST_VERSION = 12 };

/* X(name, result, parameters) */
#define NVRTC_FUNCTIONS(X)                                                               \
  X(nvrtcVersion, int, (int *major, int *minor))                                         \
  X(nvrtcGetErrorString, const char *, (int result))                                     \
  X(nvrtcCreateProgram, int,                                                             \
    (void **program, const char *source, const char *name, int header_count,             \
     const char *const *headers, const char *const *header_names))                       \
  X(nvrtcDestroyProgram, int, (void **program))                                          \
  X(nvrtcCompileProgram, int, (void *program, int flag_count, const char *const *flags)) \
  X(nvrtcGetProgramLogSize, int, (void *program, size_t *size_bytes))                    \
  X(nvrtcGetProgramLog, int, (void *program, char *log))                                 \
  X(nvrtcGetPTXSize, int, (void *program, size_t *size_bytes))                           \
  X(nvrtcGetPTX, int, (void *program, char *ptx))                                        \
  X(nvrtcGetCUBINSize, int, (void *program, size_t *size_bytes))                         \
  X(nvrtcGetCUBIN, int, (void *program, char *cubin))

typedef struct nvrtc {
#define X(name, result, parameters) result(*name) parameters;
  NVRTC_FUNCTIONS(X)
#undef X
  void *program;
} nvrtc;

static void *open_library(const char *path) {
  return dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

/* As a Python package, Tenter lies beside those that NVIDIA publishes for pip. */
static void add_package_folders(text *folders) {
  static const char own_part = 0;
  Dl_info own;
  const char *end = dladdr(&own_part, &own) && own.dli_fname ? strrchr(own.dli_fname, '/') : NULL;
  if (!end || strcmp(end, "/_native.abi3.so") != 0) return;
  int length = (int)(end - own.dli_fname);
  text_print(folders, ":%.*s/../nvidia/cu%d/lib", length, own.dli_fname, NEWEST_VERSION);
  text_print(folders, ":%.*s/../nvidia/cuda_nvrtc/lib", length, own.dli_fname);
}

static const char *likely_folders(arena *memory) {
  text folders = {.memory = memory};
  if (getenv("LD_LIBRARY_PATH")) text_print(&folders, "%s:", getenv("LD_LIBRARY_PATH"));
  const char *toolkits[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"};
  for (int i = 0; i < COUNT_OF(toolkits); i++) {
    if (toolkits[i] && toolkits[i][0]) {
      text_print(&folders, "%s/lib64:%s/lib:", toolkits[i], toolkits[i]);
    }
  }
  text_append(&folders, "/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64");
  add_package_folders(&folders);
  return text_string(&folders);
}

/* The dynamic linker also knows its own cache, and what the process has loaded already. */
static const char *ask_dynamic_linker(arena *memory, const char *name) {
  void *library = open_library(name);
  struct link_map *loaded = NULL;
  if (!library || dlinfo(library, RTLD_DI_LINKMAP, (void *)&loaded) != 0) return NULL;
  return format_string(memory, "%s", loaded->l_name);
}

static const char *find_library(arena *memory, int newest) {
  const char *folders = likely_folders(memory), *path = NULL;
  for (int version = newest; version >= OLDEST_VERSION && !path; version--) {
    const char *name = format_string(memory, "libnvrtc.so.%d", version);
    path = find_in_folders(memory, folders, name, R_OK);
    if (!path) path = ask_dynamic_linker(memory, name);
  }
  return path;
}

/* A driver cannot load what a later major version compiled. */
static const char *find_usable_library(arena *memory) {
  int supported = cuda_major_version();
  int newest = supported ? (int)smaller(supported, NEWEST_VERSION) : NEWEST_VERSION;
  const char *path = find_library(memory, newest);
  if (path) return path;
  const char *later = find_library(memory, NEWEST_VERSION);
  if (later || newest < OLDEST_VERSION) {
    raise_error(TN_ERROR_DEVICE,
                "the NVIDIA driver is for CUDA %d, and cannot load what %s compiles; update the "
                "driver%s",
                supported, later ? later : "a supported NVRTC",
                newest < OLDEST_VERSION ? "" : ", or install the NVRTC of its version");
  }
  raise_error(TN_ERROR_COMPILER,
              "no CUDA compiler: libnvrtc.so.%d was not found. Install the CUDA toolkit, or "
              "point CUDA_HOME or LD_LIBRARY_PATH to it",
              newest);
}

/* ---- NVRTC parses one program at a time, which is a tenth of its work, and so cannot keep many
 * threads busy. For a long build it is loaded again, from copies in memory that go with the build.
 */

enum { MOST_COPIES = 3, THREADS_PER_COPY = 4, LONG_SOURCE_BYTES = 32 << 10 };

typedef struct library_copy {
  pthread_mutex_t lock;
  bool was_tried;
  int file;
  void *library; /* NULL if it could not be made */
} library_copy;

typedef struct library_copies {
  atomic_uint taken;
  library_copy items[MOST_COPIES];
} library_copies;

static void release_copy(void *object) {
  library_copy *copy = object;
  if (copy->library) dlclose(copy->library);
  if (copy->file >= 0) close(copy->file);
  pthread_mutex_destroy(&copy->lock);
}

static library_copies *prepare_copies(arena *memory) {
  library_copies *copies = NEW(memory, library_copies);
  for (int i = 0; i < MOST_COPIES; i++) {
    copies->items[i] = (library_copy){PTHREAD_MUTEX_INITIALIZER, .file = -1};
    arena_defer(memory, release_copy, &copies->items[i]);
  }
  return copies;
}

/* The file stays open, since the dynamic linker knows a library by its path. */
static void make_copy(library_copy *copy, const char *path) {
  int original = open(path, O_RDONLY | O_CLOEXEC);
  if (original < 0) return;
  copy->file = memfd_create("nvrtc", MFD_CLOEXEC);
  ssize_t sent = 1;
  while (sent > 0) sent = copy->file < 0 ? -1 : sendfile(copy->file, original, NULL, INT32_MAX);
  close(original);
  char name[32];
  snprintf(name, sizeof name, "/proc/self/fd/%d", copy->file);
  if (sent == 0) copy->library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

/* Returns NULL for the library itself. */
static void *choose_copy(const toolchain *tools, const char *source) {
  library_copies *copies = tools->shared;
  unsigned count = (unsigned)clamp(build_parallelism() / THREADS_PER_COPY, 1, MOST_COPIES + 1);
  unsigned number = strlen(source) < LONG_SOURCE_BYTES ? 0 : copies->taken++ % count;
  if (number == 0) return NULL;
  library_copy *copy = &copies->items[number - 1];
  pthread_mutex_lock(&copy->lock);
  if (!copy->was_tried) make_copy(copy, tools->path);
  copy->was_tried = true;
  pthread_mutex_unlock(&copy->lock);
  return copy->library;
}

/* ---- Compiling */

toolchain cuda_find_toolchain(arena *memory, const options *settings, const target *machine) {
  (void)settings;
  toolchain tools = {.path = find_usable_library(memory), .shared = prepare_copies(memory)};
  PUSH(memory, tools.flags, "-std=c++17");
  PUSH(memory, tools.flags, format_string(memory, "--gpu-architecture=%s", machine->architecture));
  PUSH(memory, tools.flags, "--disable-warnings");
  return tools;
}

static void *find_function(void *library, const char *path, const char *name) {
  void *function = dlsym(library, name);
  if (!function) raise_error(TN_ERROR_COMPILER, "%s is not NVRTC: it lacks %s", path, name);
  return function;
}

static void check(const nvrtc *compiler, int result) {
  if (result == 0) return;
  raise_error(TN_ERROR_COMPILER, "NVRTC failed: %s", compiler->nvrtcGetErrorString(result));
}

/* NVRTC opens its built-in headers by name alone, which fails outside the linker's search path
 * unless they are loaded already. */
static void preload_builtins(arena *memory, const nvrtc *compiler, const char *path) {
  int major = 0, minor = 0;
  check(compiler, compiler->nvrtcVersion(&major, &minor));
  const char *slash = strrchr(path, '/');
  if (!slash) return;
  open_library(format_string(memory, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - path), path,
                             major, minor));
}

static void destroy_program(void *state) {
  nvrtc *compiler = state;
  if (compiler->program) compiler->nvrtcDestroyProgram(&compiler->program);
}

static nvrtc *load(arena *memory, const char *path, void *copy) {
  void *library = copy ? copy : open_library(path);
  if (!library) raise_error(TN_ERROR_COMPILER, "cannot load NVRTC: %s", dlerror());
  nvrtc *compiler = NEW(memory, nvrtc);
#define X(name, result, parameters) \
  compiler->name = (__typeof__(compiler->name))find_function(library, path, #name);
  NVRTC_FUNCTIONS(X)
#undef X
  preload_builtins(memory, compiler, path);
  arena_defer(memory, destroy_program, compiler);
  return compiler;
}

static _Noreturn void raise_failure(arena *memory, const nvrtc *compiler, int result) {
  size_t size_bytes = 0;
  check(compiler, compiler->nvrtcGetProgramLogSize(compiler->program, &size_bytes));
  char *log = NEW_ARRAY(memory, char, size_bytes + 1);
  check(compiler, compiler->nvrtcGetProgramLog(compiler->program, log));
  raise_error(TN_ERROR_COMPILER, "NVRTC failed: %s%s", compiler->nvrtcGetErrorString(result),
              first_lines(memory, log));
}

binary cuda_compile(arena *memory, const toolchain *tools, const char *source) {
  arena *scratch = arena_create_child(memory);
  nvrtc *compiler = load(scratch, tools->path, choose_copy(tools, source));
  check(compiler,
        compiler->nvrtcCreateProgram(&compiler->program, source, "kernels.cu", 0, NULL, NULL));
  int result =
      compiler->nvrtcCompileProgram(compiler->program, tools->flags.count, tools->flags.items);
  if (result != 0) raise_failure(scratch, compiler, result);
  size_t size_bytes = 0;
  check(compiler, compiler->nvrtcGetCUBINSize(compiler->program, &size_bytes));
  bool is_ptx = size_bytes == 0; /* a virtual architecture, such as compute_80, has no cubin */
  if (is_ptx) check(compiler, compiler->nvrtcGetPTXSize(compiler->program, &size_bytes));
  char *code = NEW_ARRAY(memory, char, size_bytes);
  check(compiler,
        (is_ptx ? compiler->nvrtcGetPTX : compiler->nvrtcGetCUBIN)(compiler->program, code));
  arena_destroy(scratch);
  return (binary){.bytes = code, .size_bytes = size_bytes};
}
