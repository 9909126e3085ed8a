/* ---- An NVIDIA GPU as a device, through its driver alone. Steps are issued one by one at first.
 * While the sizes stay the same, each stretch of them that stays on the GPU is one CUDA graph. */

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct Prefix_device {
  cuda_api api;
  void *context, *stream;
  bool can_start_early, has_graphs;
  tnx_block weights;
  void *modules[MOST_MODULES];
  void *kernels[MOST_STEPS];
  void *graphs[MOST_STEPS]; /* of the stretch that starts at each step */
};

static tnx_status check(Prefix_instance *self, cuda_result result, const char *doing) {
  if (result == CUDA_OK) return TNX_OK;
  const char *cause = NULL;
  if (self->device->api.cuGetErrorString(result, &cause) != CUDA_OK) cause = "unknown cause";
  return fail(self, result == CUDA_OUT_OF_MEMORY ? TNX_ERROR_MEMORY : TNX_ERROR_DEVICE,
              "CUDA failed to %s: %s (%lld)", doing, cause, (long long)result);
}

#define CALL(doing, function, ...) TRY(check(self, self->device->api.function(__VA_ARGS__), doing))

/* The driver starts threads and registers exit handlers, so it is never unloaded. */
static tnx_status load_driver(Prefix_instance *self, cuda_api *api) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) return fail(self, TNX_ERROR_DEVICE, "no NVIDIA driver (%s)", dlerror());
  const char *lacking = NULL;
#define X(name, suffix, parameters)                                               \
  api->name = __extension__(__typeof__(api->name)) dlsym(library, #name #suffix); \
  if (!api->name) lacking = #name;
  CUDA_FUNCTIONS(X)
#undef X
  api->encode_map = __extension__(cuda_map_encoder *) dlsym(library, CUDA_MAP_ENCODER);
  if (!lacking) return TNX_OK;
  return fail(self, TNX_ERROR_DEVICE, "the NVIDIA driver is too old (it lacks %s)", lacking);
}

/* Machine code runs on its own generation, from its minor number up, and PTX on all later ones. */
static bool suits(const program *candidate, int capability, int shared_bytes) {
  bool is_ptx = candidate->architecture[0] == 'c';
  long wanted = strtol(strchr(candidate->architecture, '_') + 1, NULL, 10);
  return wanted <= capability && (is_ptx || wanted / 10 == capability / 10) &&
         candidate->shared_bytes <= shared_bytes;
}

/* The programs are listed best first. */
static tnx_status choose_program(Prefix_instance *self, int gpu) {
  int major = 0, minor = 0, shared_bytes = 0;
  CALL("describe the GPU", cuDeviceGetAttribute, &major, CUDA_MAJOR, gpu);
  CALL("describe the GPU", cuDeviceGetAttribute, &minor, CUDA_MINOR, gpu);
  CALL("describe the GPU", cuDeviceGetAttribute, &shared_bytes, CUDA_SHARED_BYTES, gpu);
  for (int n = 0; n < PROGRAM_COUNT; n++) {
    self->program = &PROGRAMS[n];
    if (suits(self->program, 10 * major + minor, shared_bytes)) return TNX_OK;
  }
  return fail(self, TNX_ERROR_DEVICE, "this GPU is sm_%lld, and the export is for %s",
              10LL * major + minor, Prefix_about.target);
}

static tnx_status start_device(Prefix_instance *self, int threads) {
  (void)threads;
  struct Prefix_device *device = self->device = calloc(1, sizeof *device);
  if (!device) return fail(self, TNX_ERROR_MEMORY, "out of memory");
  TRY(load_driver(self, &device->api));
  int gpu = 0, version = 0;
  CALL("find a GPU", cuInit, 0);
  CALL("find a GPU", cuDeviceGet, &gpu, 0);
  TRY(choose_program(self, gpu));
  CALL("tell its version", cuDriverGetVersion, &version);
  device->can_start_early = version >= 12030;
  CALL("open the GPU", cuDevicePrimaryCtxRetain, &device->context, gpu);
  return TNX_OK;
}

static tnx_status enter_device(Prefix_instance *self) {
  if (!self->device || !self->device->context) return TNX_ERROR_DEVICE;
  return check(self, self->device->api.cuCtxPushCurrent(self->device->context), "select the GPU");
}

static void leave_device(Prefix_instance *self) {
  void *popped;
  self->device->api.cuCtxPopCurrent(&popped);
}

/* The arena is pinned, so that outputs come back at the full speed of the bus. */
static bool allocate(Prefix_instance *self, tnx_block *made, region where, size_t size_bytes) {
  const cuda_api *api = &self->device->api;
  void *bytes = NULL;
  cuda_result result = where == IN_ARENA ? api->cuMemHostAlloc(&bytes, size_bytes + 1, 0)
                                         : api->cuMemAlloc(&bytes, size_bytes + 1);
  if (result == CUDA_OK) *made = (tnx_block){bytes, size_bytes};
  return result == CUDA_OK;
}

static void release(Prefix_instance *self, tnx_block held, region where) {
  (where == IN_ARENA ? self->device->api.cuMemFreeHost : self->device->api.cuMemFree)(held.bytes);
}

static tnx_status copy_now(Prefix_instance *self, void *to, const void *from, size_t size_bytes,
                           bool to_host) {
  const struct Prefix_device *device = self->device;
  if (size_bytes == 0) return TNX_OK;
  if (to_host) CALL("copy data", cuMemcpyDtoHAsync, to, from, size_bytes, device->stream);
  if (!to_host) CALL("copy data", cuMemcpyHtoDAsync, to, from, size_bytes, device->stream);
  CALL("copy data", cuStreamSynchronize, device->stream);
  return TNX_OK;
}

static tnx_status load_kernels(Prefix_instance *self) {
  struct Prefix_device *device = self->device;
  const program *chosen = self->program;
  for (int n = 0; chosen->modules[n]; n++) {
    CALL("load the kernels", cuModuleLoadData, &device->modules[n], chosen->modules[n]);
  }
  for (int n = 0; n < chosen->step_count; n++) {
    const step *next = &chosen->steps[n];
    if (next->does != LAUNCH) continue;
    CALL("find a kernel", cuModuleGetFunction, &device->kernels[n], device->modules[next->code],
         next->name);
    if (next->shared_bytes <= CUDA_DEFAULT_SHARED_BYTES) continue;
    CALL("reserve shared memory", cuFuncSetAttribute, device->kernels[n], CUDA_KERNEL_SHARED_BYTES,
         next->shared_bytes);
  }
  return TNX_OK;
}

static tnx_status place_weights(Prefix_instance *self) {
  struct Prefix_device *device = self->device;
  CALL("create a stream", cuStreamCreate, &device->stream, CUDA_NON_BLOCKING);
  TRY(load_kernels(self));
  if (!allocate(self, &device->weights, IN_WEIGHTS, (size_t)Prefix_about.weight_bytes)) {
    return fail(self, TNX_ERROR_MEMORY, "out of GPU memory: the weights need %lld bytes",
                (long long)Prefix_about.weight_bytes);
  }
  TRY(copy_now(self, device->weights.bytes, self->weights, device->weights.size_bytes, false));
  self->weights = device->weights.bytes;
  return TNX_OK;
}

static void drop_graphs(struct Prefix_device *device) {
  for (int n = 0; n < MOST_STEPS; n++) {
    if (device->graphs[n]) device->api.cuGraphExecDestroy(device->graphs[n]);
    device->graphs[n] = NULL;
  }
  device->has_graphs = false;
}

/* The context stays retained until the process ends, as under the CUDA runtime. */
static void stop_device(Prefix_instance *self) {
  struct Prefix_device *device = self->device;
  if (enter_device(self) == TNX_OK) {
    drop_graphs(device);
    for (int n = 0; n < MOST_MODULES; n++) {
      if (device->modules[n]) device->api.cuModuleUnload(device->modules[n]);
    }
    if (device->weights.bytes) release(self, device->weights, IN_WEIGHTS);
    if (device->stream) device->api.cuStreamDestroy(device->stream);
    leave_device(self);
  }
  free(device);
}

static cuda_result issue_launch(const Prefix_instance *self, const step *next,
                                argument *arguments) {
  const struct Prefix_device *device = self->device;
  int64_t blocks = value_of(self, next->count);
  if (blocks > INT32_MAX) return CUDA_INVALID_VALUE;
  void *parameters[MOST_OPERANDS];
  cuda_map maps[CUDA_MOST_MAPS];
  cuda_result result = cuda_gather_parameters(&device->api, arguments, next->operand_count,
                                              next->map_count, maps, parameters);
  if (result != CUDA_OK) return result;
  cuda_launch_attribute attributes[2];
  cuda_launch how = {.grid = {(unsigned)blocks, 1, 1},
                     .block = {(unsigned)next->threads, 1, 1},
                     .shared_bytes = (unsigned)next->shared_bytes,
                     .stream = device->stream,
                     .attributes = attributes};
  if (next->cluster > 1) {
    attributes[how.attribute_count++] =
        (cuda_launch_attribute){CUDA_LAUNCH_CLUSTER, {(unsigned)next->cluster, 1, 1}};
  }
  if (next->starts_early && device->can_start_early) {
    attributes[how.attribute_count++] = (cuda_launch_attribute){CUDA_LAUNCH_EARLY, {1}};
  }
  return device->api.cuLaunchKernelEx(&how, device->kernels[next - self->program->steps],
                                      parameters, NULL);
}

static bool is_on_host(operand given) {
  return given.where == AN_INPUT || given.where == IN_ARENA;
}

static cuda_result issue(const errand *job, const step *next) {
  const cuda_api *api = &job->self->device->api;
  void *stream = job->self->device->stream;
  argument arguments[MOST_OPERANDS] = {{0}};
  for (int i = 0; i < next->operand_count; i++) arguments[i] = resolve(job, next->operands[i]);
  if (next->does == LAUNCH) return issue_launch(job->self, next, arguments);
  void *to = arguments[0].address, *from = arguments[1].address;
  size_t size_bytes = (size_t)value_of(job->self, next->count);
  if (next->does == ZERO) return api->cuMemsetD8Async(to, 0, size_bytes, stream);
  bool to_host = is_on_host(next->operands[0]);
  if (!is_on_host(next->operands[1])) {
    return (to_host ? api->cuMemcpyDtoHAsync : api->cuMemcpyDtoDAsync)(to, from, size_bytes,
                                                                       stream);
  }
  if (!to_host) return api->cuMemcpyHtoDAsync(to, from, size_bytes, stream);
  memmove(to, from, size_bytes);
  return CUDA_OK;
}

static cuda_result issue_all(const errand *job, const step *next, const step *end) {
  cuda_result result = CUDA_OK;
  for (; next < end && result == CUDA_OK; next++) {
    if (!is_skipped(job->self, next)) result = issue(job, next);
  }
  return result;
}

static bool stays_on_device(const step *next) {
  if (next->does != COPY) return next->does == LAUNCH;
  return !is_on_host(next->operands[0]) && !is_on_host(next->operands[1]);
}

/* Returns NULL if the capture was spoilt, as another thread can do. */
static void *capture(const errand *job, const step *first, const step *end) {
  const cuda_api *api = &job->self->device->api;
  void *stream = job->self->device->stream, *graph = NULL, *instance = NULL;
  if (api->cuStreamBeginCapture(stream, CUDA_CAPTURE_THREAD_LOCAL) != CUDA_OK) return NULL;
  bool is_whole = issue_all(job, first, end) == CUDA_OK;
  is_whole &= api->cuStreamEndCapture(stream, &graph) == CUDA_OK;
  is_whole = is_whole && api->cuGraphInstantiateWithFlags(&instance, graph, 0) == CUDA_OK;
  if (graph) api->cuGraphDestroy(graph);
  return is_whole ? instance : NULL;
}

static tnx_status issue_stretches(const errand *job, const step *first, const step *end) {
  Prefix_instance *self = job->self;
  struct Prefix_device *device = self->device;
  bool is_watched = job->watch && job->watch->before_launch;
  for (const step *stop = first + 1; first < end; first = stop++) {
    while (!is_watched && stop < end && stays_on_device(first) && stays_on_device(stop)) stop++;
    if (is_watched && first->does == LAUNCH && !is_skipped(self, first)) {
      CALL("run the kernels", cuStreamSynchronize, device->stream);
      TRY(announce(job, first));
    }
    void **graph = &device->graphs[first - self->program->steps];
    bool wants_graph = stop - first > 1 && !self->has_moved;
    if (wants_graph && !*graph) *graph = capture(job, first, stop);
    device->has_graphs |= wants_graph;
    cuda_result result = wants_graph && *graph ? device->api.cuGraphLaunch(*graph, device->stream)
                                               : issue_all(job, first, stop);
    TRY(check(self, result, "queue the kernels"));
  }
  return TNX_OK;
}

/* Waits even after a failure, since the stream may be reading the caller's memory. */
static tnx_status perform(const errand *job, const step *first, const step *end) {
  Prefix_instance *self = job->self;
  if (self->has_moved && self->device->has_graphs) drop_graphs(self->device);
  tnx_status status = issue_stretches(job, first, end);
  CALL("run the kernels", cuStreamSynchronize, self->device->stream);
  return status;
}
