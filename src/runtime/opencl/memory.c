/* A device address is a buffer's number and an offset into it, under a bit that no address of the
 * host's has. The runtime can then lay out an arena by arithmetic, as on any other device. */
#include "runtime/cpu/cpu.h"
#include "runtime/opencl/opencl.h"

enum { OFFSET_BITS = 42, NUMBER_BITS = 20, MOST_BUFFERS = 1 << NUMBER_BITS };
static const uintptr_t DEVICE_BIT = (uintptr_t)1 << (OFFSET_BITS + NUMBER_BITS);

typedef union entry {
  void *buffer;
  union entry *next_free;
} entry;

/* Its pages cost nothing until they are used. The lock guards the taking and freeing of entries. */
static entry entries[MOST_BUFFERS], *first_free;
static int used_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static entry *take_entry(void) {
  pthread_mutex_lock(&lock);
  entry *taken = first_free;
  if (taken) {
    first_free = taken->next_free;
  } else if (used_count < MOST_BUFFERS) {
    taken = &entries[used_count++];
  }
  pthread_mutex_unlock(&lock);
  return taken;
}

static void free_entry(void *object) {
  entry *freed = object;
  pthread_mutex_lock(&lock);
  freed->next_free = first_free;
  first_free = freed;
  pthread_mutex_unlock(&lock);
}

void *opencl_allocate(arena *memory, void *context, memory_kind kind, int64_t size_bytes) {
  if (kind == MEMORY_HOST) return CPU_DRIVER.allocate(memory, NULL, kind, size_bytes);
  const opencl_api *api = ((const opencl_device *)context)->api;
  int64_t most_bytes = opencl_figure(opencl_start()->device, OPENCL_LARGEST_BUFFER);
  if (size_bytes > smaller(most_bytes, INT64_C(1) << (OFFSET_BITS - 1))) return NULL;
  void **buffer = opencl_own(memory, api->clReleaseMemObject);
  opencl_result result = OPENCL_OK;
  *buffer =
      api->clCreateBuffer(opencl_context(), OPENCL_READ_WRITE, (size_t)size_bytes, NULL, &result);
  if (result == OPENCL_NO_DEVICE_MEMORY || result == OPENCL_NO_HOST_MEMORY) return NULL;
  opencl_check(result, "allocate memory");
  entry *taken = take_entry();
  if (!taken) return NULL;
  taken->buffer = *buffer;
  arena_defer(memory, free_entry, taken);
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  return (void *)(DEVICE_BIT | (uintptr_t)(taken - entries) << OFFSET_BITS);
}

/* A slot of no bytes may have no address, and gets no buffer. */
opencl_place opencl_locate(const void *address) {
  uintptr_t bits = (uintptr_t)address;
  if (!(bits & DEVICE_BIT)) return (opencl_place){0};
  return (opencl_place){entries[(bits >> OFFSET_BITS) % MOST_BUFFERS].buffer,
                        (int64_t)(bits % ((uintptr_t)1 << OFFSET_BITS))};
}
