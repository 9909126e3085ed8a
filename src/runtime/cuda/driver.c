/* The GPU's context, modules and memory. The context is the primary one, which other libraries in
 * the process share, and it is current on a thread only while that thread is inside Tenter. */
#include "runtime/cuda/cuda.h"
#include "runtime/host.h"

/* The context stays retained until the process ends, as under the CUDA runtime: to make it anew
 * for the next model would take a good part of a second. */
static void *open_device(arena *memory, const target *machine) {
  cuda_device *gpu = NEW(memory, cuda_device);
  const cuda_api *api = &gpu->api;
  gpu->api = cuda_start();
  gpu->machine = *machine;
  int chosen = cuda_choose_gpu(api, machine);
  cuda_check(api, api->cuDeviceTotalMem(&gpu->memory_bytes, chosen), "describe the GPU");
  cuda_check(api, api->cuDevicePrimaryCtxRetain(&gpu->context, chosen), "open the GPU");
  int version = 0;
  cuda_check(api, api->cuDriverGetVersion(&version), "tell its version");
  gpu->can_start_early = version >= 12030;
  return gpu;
}

static void enter(void *context) {
  const cuda_device *gpu = context;
  cuda_check(&gpu->api, gpu->api.cuCtxPushCurrent(gpu->context), "select the GPU");
}

static void leave(void *context) {
  const cuda_device *gpu = context;
  void *popped;
  gpu->api.cuCtxPopCurrent(&popped);
}

typedef struct owned {
  const cuda_device *gpu;
  cuda_result (*destroy)(void *handle);
  void *handle;
} owned;

/* A failure here means that the context is lost or is a parent process's: nothing is left to free.
 */
static void release_owned(void *object) {
  const owned *held = object;
  if (!held->handle || held->gpu->api.cuCtxPushCurrent(held->gpu->context) != CUDA_OK) return;
  held->destroy(held->handle);
  leave((void *)held->gpu);
}

void **cuda_own(arena *memory, const cuda_device *gpu, cuda_result (*destroy)(void *handle)) {
  owned *held = NEW(memory, owned);
  *held = (owned){gpu, destroy, NULL};
  arena_defer(memory, release_owned, held);
  return &held->handle;
}

static void *load_module(arena *memory, void *context, const binary *code) {
  const cuda_device *gpu = context;
  void **module = cuda_own(memory, gpu, gpu->api.cuModuleUnload);
  cuda_check(&gpu->api, gpu->api.cuModuleLoadData(module, code->bytes), "load the kernels");
  return *module;
}

static void *find_kernel(void *context, void *module, const char *name, int64_t shared_bytes) {
  const cuda_api *api = &((const cuda_device *)context)->api;
  void *kernel = NULL;
  cuda_check_kernel(api, api->cuModuleGetFunction(&kernel, module, name), "load", name);
  if (shared_bytes > CUDA_DEFAULT_SHARED_BYTES) {
    int asked_bytes = (int)smaller(shared_bytes, INT32_MAX);
    cuda_check_kernel(api, api->cuFuncSetAttribute(kernel, CUDA_KERNEL_SHARED_BYTES, asked_bytes),
                      "reserve shared memory for", name);
  }
  return kernel;
}

/* Host memory is pinned, so that outputs come back at the full speed of the bus. */
static void *allocate(arena *memory, void *context, memory_kind kind, int64_t size_bytes) {
  const cuda_device *gpu = context;
  const cuda_api *api = &gpu->api;
  bool is_host = kind == MEMORY_HOST;
  if (size_bytes > (is_host ? host_memory_bytes(false) : (int64_t)gpu->memory_bytes)) return NULL;
  void **place = cuda_own(memory, gpu, is_host ? api->cuMemFreeHost : api->cuMemFree);
  void *bytes = NULL;
  cuda_result result = is_host ? api->cuMemHostAlloc(&bytes, (size_t)size_bytes, 0)
                               : api->cuMemAlloc(&bytes, (size_t)size_bytes);
  if (result == CUDA_OUT_OF_MEMORY) return NULL;
  cuda_check(api, result, "allocate memory");
  *place = bytes;
  return bytes;
}

static void wait_for_all(void *context) {
  const cuda_api *api = &((const cuda_device *)context)->api;
  cuda_check(api, api->cuCtxSynchronize(), "wait for other work");
}

const driver CUDA_DRIVER = {
    .name = "cuda",
    .list_devices = cuda_list_devices,
    .find_target = cuda_find_target,
    .find_toolchain = cuda_find_toolchain,
    .compile = cuda_compile,
    .open = open_device,
    .enter = enter,
    .leave = leave,
    .load_module = load_module,
    .find_kernel = find_kernel,
    .allocate = allocate,
    .wait_for_all = wait_for_all,
    .create_queue = cuda_create_queue,
    .run = cuda_run,
    .time_body = cuda_time_body,
    .time_steps = cuda_time_steps,
};
