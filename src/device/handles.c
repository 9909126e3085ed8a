/* Objects that users free, and the context's list of them. */
#include "device/device.h"

typedef struct creation {
  arena *memory;
  size_t size_bytes;
  void (*fill)(void *object, void *state);
  void *state;
  handle *made;
} creation;

static void create(void *state) {
  creation *job = state;
  job->made = arena_allocate(job->memory, 1, job->size_bytes);
  job->made->memory = job->memory;
  job->fill(job->made, job->state);
}

void *handle_create(ring *owner, size_t size_bytes, void (*fill)(void *object, void *state),
                    void *state) {
  creation job = {arena_create(), size_bytes, fill, state, NULL};
  failure caught;
  if (attempt(create, &job, &caught) != TN_OK) {
    arena_destroy(job.memory);
    raise_again(&caught);
  }
  ring_append(owner, &job.made->link);
  return job.made;
}

void handle_destroy(handle *gone) {
  ring_remove(&gone->link);
  arena_destroy(gone->memory);
}

void handles_destroy(ring *all) {
  while (!ring_is_empty(all)) handle_destroy(RING_MEMBER(all->previous, handle, link));
}

static void destroy_store(void *store) {
  handles_destroy(&((device_store *)store)->handles);
}

device_store *device_store_of(tn_context *context) {
  if (context->devices) return context->devices;
  if (!context->device_memory) context->device_memory = arena_create();
  device_store *made = NEW(context->device_memory, device_store);
  made->memory = made->custom_kernels.memory = context->device_memory;
  ring_start(&made->handles);
  arena_defer(made->memory, destroy_store, made);
  return context->devices = made;
}
