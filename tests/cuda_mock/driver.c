/* The mock GPU's properties, context, memory and modules. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda_mock/mock.h"
#include "runtime/cpu/cpu.h"

enum { PROCESSORS = 4, ALLOCATION_ALIGNMENT = 256 };
static const size_t MEMORY_BYTES = (size_t)4 << 30;

mock_counters mock_counts;

/* ---- Errors */

static _Thread_local char reason[512];

cuda_result refuse(cuda_result result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  return result;
}

cuda_result cuGetErrorName(cuda_result error, const char **name) {
  *name = error == CUDA_OK ? "CUDA_SUCCESS" : "mock error";
  return CUDA_OK;
}

cuda_result cuGetErrorString(cuda_result error, const char **description) {
  *description = error == CUDA_OK ? "no error" : reason;
  return CUDA_OK;
}

/* ---- The device */

int capability(void) {
  const char *name = getenv("CUDA_MOCK_ARCH");
  return name && strncmp(name, "sm_90", strlen("sm_90")) == 0 ? 90 : 80;
}

static int shared_limit_bytes(void) {
  return capability() == 90 ? MOST_SHARED_BYTES : 163 << 10;
}

cuda_result cuInit(unsigned flags) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && !visible[0]) return refuse(CUDA_NO_DEVICE, "no device is visible");
  return flags ? refuse(MOCK_INVALID_VALUE, "flags must be 0") : CUDA_OK;
}

cuda_result cuDriverGetVersion(int *version) {
  const char *older = getenv("CUDA_MOCK_DRIVER");
  *version = older ? (int)strtol(older, NULL, 10) : 13000;
  return CUDA_OK;
}

static int count_gpus(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && strchr(visible, ',') ? 2 : 1;
}

static _Atomic int latest_opened;

int opened_gpu(void) {
  return latest_opened;
}

cuda_result cuDeviceGetCount(int *count) {
  *count = count_gpus();
  return CUDA_OK;
}

static cuda_result check_gpu(int gpu) {
  return gpu >= 0 && gpu < count_gpus() ? CUDA_OK
                                        : refuse(MOCK_INVALID_VALUE, "there is no GPU %d", gpu);
}

cuda_result cuDeviceGet(int *gpu, int ordinal) {
  *gpu = ordinal;
  return check_gpu(ordinal);
}

cuda_result cuDeviceGetName(char *name, int capacity, int gpu) {
  snprintf(name, (size_t)capacity, "Mock GPU");
  return check_gpu(gpu);
}

cuda_result cuDeviceGetAttribute(int *value, int attribute, int gpu) {
  switch (attribute) {
    case CUDA_PROCESSORS: *value = PROCESSORS; break;
    case CUDA_L2_BYTES: *value = 40 << 20; break;
    case CUDA_MAJOR: *value = capability() / 10; break;
    case CUDA_MINOR: *value = capability() % 10; break;
    case CUDA_SHARED_BYTES: *value = shared_limit_bytes(); break;
    default: return refuse(MOCK_INVALID_VALUE, "the mock lacks attribute %d", attribute);
  }
  return check_gpu(gpu);
}

cuda_result cuDeviceTotalMem_v2(size_t *size_bytes, int gpu) {
  *size_bytes = MEMORY_BYTES;
  return check_gpu(gpu);
}

/* ---- The context */

static char primary_context;
static _Thread_local int context_depth;

bool has_context(void) {
  return context_depth > 0;
}

cuda_result cuDevicePrimaryCtxRetain(void **context, int gpu) {
  *context = &primary_context;
  latest_opened = gpu;
  return check_gpu(gpu);
}

cuda_result cuCtxPushCurrent_v2(void *context) {
  if (context != &primary_context) return refuse(MOCK_INVALID_CONTEXT, "not a context");
  context_depth++;
  return CUDA_OK;
}

cuda_result cuCtxPopCurrent_v2(void **context) {
  REQUIRE_CONTEXT();
  context_depth--;
  *context = &primary_context;
  return CUDA_OK;
}

/* ---- Memory */

char *map_guarded(size_t size_bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (size_bytes + page - 1) / page * page;
  char *start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  if (mprotect(start + page, usable, PROT_READ | PROT_WRITE) == 0) {
    return start + page + usable - size_bytes;
  }
  munmap(start, usable + 2 * page);
  return NULL;
}

void unmap_guarded(char *bytes, size_t size_bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (size_bytes + page - 1) / page * page;
  munmap(bytes + size_bytes - usable - page, usable + 2 * page);
}

typedef struct allocation {
  struct allocation *next;
  address_space space;
  char *bytes;
  size_t size_bytes, padded_bytes;
} allocation;

static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;

address_space space_of(const void *address, size_t size_bytes) {
  address_space space = SPACE_PAGEABLE;
  pthread_mutex_lock(&allocations_lock);
  for (const allocation *held = allocations; held; held = held->next) {
    size_t offset = (uintptr_t)address - (uintptr_t)held->bytes;
    if (offset <= held->size_bytes && size_bytes <= held->size_bytes - offset) space = held->space;
  }
  pthread_mutex_unlock(&allocations_lock);
  return space;
}

static cuda_result allocate(void **address, size_t size_bytes, address_space space) {
  REQUIRE_CONTEXT();
  if (size_bytes == 0) return refuse(MOCK_INVALID_VALUE, "an allocation of no bytes");
  if (size_bytes > MEMORY_BYTES / 2) return refuse(CUDA_OUT_OF_MEMORY, "out of memory");
  size_t padded_bytes = (size_t)round_up((int64_t)size_bytes, ALLOCATION_ALIGNMENT);
  char *bytes = map_guarded(padded_bytes);
  if (!bytes) return refuse(CUDA_OUT_OF_MEMORY, "out of memory");
  *address = memset(bytes, POISON, padded_bytes);
  allocation *held = malloc(sizeof *held);
  pthread_mutex_lock(&allocations_lock);
  *held = (allocation){allocations, space, bytes, size_bytes, padded_bytes};
  allocations = held;
  pthread_mutex_unlock(&allocations_lock);
  mock_counts.live_objects++;
  return CUDA_OK;
}

static cuda_result release(const void *address, address_space space) {
  REQUIRE_CONTEXT();
  pthread_mutex_lock(&allocations_lock);
  allocation **link = &allocations;
  while (*link && ((*link)->bytes != address || (*link)->space != space)) link = &(*link)->next;
  allocation *held = *link;
  if (held) *link = held->next;
  pthread_mutex_unlock(&allocations_lock);
  if (!held) return refuse(MOCK_INVALID_VALUE, "not the start of an allocation");
  unmap_guarded(held->bytes, held->padded_bytes);
  free(held);
  mock_counts.live_objects--;
  return CUDA_OK;
}

cuda_result cuMemAlloc_v2(void **address, size_t size_bytes) {
  return allocate(address, size_bytes, SPACE_DEVICE);
}

cuda_result cuMemFree_v2(void *address) {
  return release(address, SPACE_DEVICE);
}

cuda_result cuMemHostAlloc(void **address, size_t size_bytes, unsigned flags) {
  if (flags) return refuse(MOCK_INVALID_VALUE, "the mock knows no flags");
  return allocate(address, size_bytes, SPACE_PINNED);
}

cuda_result cuMemFreeHost(void *address) {
  return release(address, SPACE_PINNED);
}

cuda_result cuTensorMapEncodeTiled(cuda_map *map, int type, unsigned rank, void *address,
                                   const uint64_t *extents, const uint64_t *strides_bytes,
                                   const unsigned *box, const unsigned *steps, int interleave,
                                   int swizzle, int promotion, int fill) {
  REQUIRE_CONTEXT();
  mock_map made = {address, type == CUDA_MAP_U16 ? 2 : 4, .box_lines = box[1]};
  if (rank != 3 || interleave || fill || swizzle != CUDA_MAP_SWIZZLE_128 || promotion > 3 ||
      box[0] * made.element_bytes != 128 || box[2] != 1 || steps[0] * steps[1] * steps[2] != 1) {
    return refuse(MOCK_INVALID_VALUE, "the mock knows only flat, swizzled boxes");
  }
  bool is_sound = space_of(address, 0) == SPACE_DEVICE && (uintptr_t)address % 16 == 0;
  for (int axis = 0; axis < 3; axis++) {
    made.extents[axis] = (long long)extents[axis];
    is_sound &= extents[axis] - 1 <= UINT32_MAX && box[axis] - 1 < 256;
    if (axis == 2) break;
    made.strides_bytes[axis] = (long long)strides_bytes[axis];
    is_sound &= strides_bytes[axis] % 16 == 0 && strides_bytes[axis] >> 40 == 0;
  }
  memcpy(map, &made, sizeof made);
  return is_sound ? CUDA_OK : refuse(MOCK_INVALID_VALUE, "a tensor map is out of range");
}

/* ---- Modules */

typedef struct loaded_module {
  arena *memory;
  void *library;
} loaded_module;

/* A request, and then its answer. */
typedef struct errand {
  const void *asked;
  arena *memory;
  loaded_module *module;
  loaded_kernel *kernel;
} errand;

static void load_module(void *state) {
  errand *job = state;
  const image_header *header = job->asked;
  if (memcmp(header->magic, IMAGE_MAGIC, sizeof header->magic) != 0) {
    raise_error(TN_ERROR_DEVICE, "not compiled by the mock NVRTC");
  }
  if (header->capability < 0 ? -header->capability > capability()
                             : header->capability != capability()) {
    raise_error(TN_ERROR_DEVICE, "compiled for another GPU");
  }
  job->memory = arena_create();
  job->module = NEW(job->memory, loaded_module);
  binary code = {.bytes = header + 1, .size_bytes = header->library_bytes};
  *job->module = (loaded_module){job->memory, cpu_load_module(job->memory, NULL, &code)};
}

cuda_result cuModuleLoadData(void **module, const void *image) {
  REQUIRE_CONTEXT();
  errand job = {.asked = image};
  failure caught;
  if (attempt(load_module, &job, &caught) != TN_OK) {
    arena_destroy(job.memory);
    return refuse(MOCK_INVALID_IMAGE, "%.400s", caught.message);
  }
  *module = job.module;
  mock_counts.live_objects++;
  return CUDA_OK;
}

cuda_result cuModuleUnload(void *module) {
  REQUIRE_CONTEXT();
  arena_destroy(((loaded_module *)module)->memory);
  mock_counts.live_objects--;
  return CUDA_OK;
}

static void find_kernel(void *state) {
  errand *job = state;
  arena *memory = job->module->memory;
  const char *name = format_string(memory, "%s", (const char *)job->asked);
  const char *symbol = format_string(memory, "%s_description", name);
  const mock_kernel *description = cpu_find_kernel(NULL, job->module->library, symbol, 0);
  job->kernel = NEW(memory, loaded_kernel);
  *job->kernel = (loaded_kernel){name, description, CUDA_DEFAULT_SHARED_BYTES};
}

cuda_result cuModuleGetFunction(void **kernel, void *module, const char *name) {
  REQUIRE_CONTEXT();
  errand job = {.asked = name, .module = module};
  if (attempt(find_kernel, &job, &(failure){0}) != TN_OK) {
    return refuse(MOCK_NOT_FOUND, "named symbol not found");
  }
  *kernel = job.kernel;
  return CUDA_OK;
}

cuda_result cuFuncSetAttribute(void *kernel, int attribute, int value) {
  REQUIRE_CONTEXT();
  if (attribute != CUDA_KERNEL_SHARED_BYTES || value < 0 || value > shared_limit_bytes()) {
    return refuse(MOCK_INVALID_VALUE, "attribute %d cannot be %d", attribute, value);
  }
  ((loaded_kernel *)kernel)->shared_limit_bytes = (unsigned)value;
  return CUDA_OK;
}
