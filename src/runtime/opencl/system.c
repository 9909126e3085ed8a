/* Loads OpenCL, chooses the device and makes its context: each once, and for good, since
 * implementations start threads of their own. */
#include <dlfcn.h>
#include <unistd.h>

#include "runtime/opencl/opencl.h"

static opencl_system loaded;
static void *context;
static failure loading, opening;

void opencl_check(opencl_result result, const char *doing) {
  if (result == OPENCL_OK) return;
  bool lacks_memory = result == OPENCL_NO_DEVICE_MEMORY || result == OPENCL_NO_HOST_MEMORY;
  raise_error(lacks_memory ? TN_ERROR_MEMORY : TN_ERROR_DEVICE, "OpenCL failed to %s: %serror %d",
              doing, lacks_memory ? "out of memory, " : "", result);
}

/* An answer of 32 bits fills the low half. */
int64_t opencl_figure(void *device, unsigned question) {
  int64_t figure = 0;
  opencl_check(loaded.api.clGetDeviceInfo(device, question, sizeof figure, &figure, NULL),
               "describe the device");
  return figure;
}

/* GPUs come first. A platform that fails is passed over. */
int opencl_find_devices(const opencl_api *api, void **devices) {
  static const uint64_t types[] = {OPENCL_GPU, OPENCL_ACCELERATOR, OPENCL_CPU};
  void *platforms[OPENCL_MOST_DEVICES];
  unsigned platform_count = 0;
  if (api->clGetPlatformIDs(COUNT_OF(platforms), platforms, &platform_count) != OPENCL_OK) return 0;
  int count = 0;
  for (int type = 0; type < COUNT_OF(types); type++) {
    for (int i = 0; i < smaller(platform_count, COUNT_OF(platforms)); i++) {
      unsigned room = (unsigned)(OPENCL_MOST_DEVICES - count), found = 0;
      if (api->clGetDeviceIDs(platforms[i], types[type], room, devices + count, &found)) continue;
      count += (int)smaller(found, room);
    }
  }
  return count;
}

static void *find_function(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function) raise_error(TN_ERROR_DEVICE, "this OpenCL is older than 1.2: it lacks %s", name);
  return function;
}

static void load(void *state) {
  (void)state;
  void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) {
    raise_error(
        TN_ERROR_DEVICE,
        "no OpenCL (%s). Install it (on Debian and Ubuntu, apt install ocl-icd-libopencl1), "
        "or use the device cpu",
        dlerror());
  }
#define X(result, name, parameters) \
  loaded.api.name = (__typeof__(loaded.api.name))find_function(library, #name);
  OPENCL_FUNCTIONS(X)
#undef X
  Dl_info found;
  ENSURE(dladdr((void *)loaded.api.clFinish, &found));
  loaded.path = found.dli_fname;
  loaded.process = getpid();
  void *devices[OPENCL_MOST_DEVICES];
  if (opencl_find_devices(&loaded.api, devices) == 0) {
    raise_error(TN_ERROR_DEVICE,
                "OpenCL finds no device. Install your GPU's OpenCL driver, or PoCL (on Debian and "
                "Ubuntu, apt install pocl-opencl-icd), or use the device cpu");
  }
  loaded.device = devices[0];
}

static void attempt_to_load(void) {
  attempt(load, NULL, &loading);
}

const opencl_system *opencl_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attempt_to_load);
  if (loading.status != TN_OK) raise_again(&loading);
  if (loaded.process == getpid()) return &loaded;
  raise_error(TN_ERROR_DEVICE, "OpenCL does not survive fork(); start the process anew instead");
}

static void create_context(void *state) {
  (void)state;
  opencl_result result = OPENCL_OK;
  context = loaded.api.clCreateContext(NULL, 1, &loaded.device, NULL, NULL, &result);
  opencl_check(result, "open the device");
}

static void attempt_to_open(void) {
  attempt(create_context, NULL, &opening);
}

void *opencl_context(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  opencl_start();
  pthread_once(&once, attempt_to_open);
  if (opening.status != TN_OK) raise_again(&opening);
  return context;
}

typedef struct owned {
  opencl_result (*release)(void *handle);
  void *handle;
} owned;

static void release_owned(void *object) {
  const owned *held = object;
  if (held->handle && loaded.process == getpid()) held->release(held->handle);
}

void **opencl_own(arena *memory, opencl_result (*release)(void *handle)) {
  owned *held = NEW(memory, owned);
  held->release = release;
  arena_defer(memory, release_owned, held);
  return &held->handle;
}
