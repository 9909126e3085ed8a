#include "runtime/workspace.h"

static void release_block(block *held) {
  arena_destroy(held->memory);
  *held = (block){0};
}

static void release_workspace(void *object) {
  workspace *space = object;
  release_block(&space->blocks[MEMORY_DEVICE]);
  release_block(&space->blocks[MEMORY_HOST]);
  release_block(&space->lent);
}

/* The arguments and the result of whatever is done on the device. */
typedef struct errand {
  const device *on;
  arena *memory;
  int64_t size_bytes;
  void *queue, *bytes;
  batch *work;
} errand;

static void create_queue(void *object) {
  errand *job = object;
  job->queue = job->on->driver->create_queue(job->memory, job->on->context);
}

workspace *workspace_create(arena *memory, const device *on) {
  errand job = {.on = on, .memory = memory};
  device_perform(on, create_queue, &job);
  workspace *space = NEW(memory, workspace);
  *space = (workspace){.on = on, .queue = job.queue};
  arena_defer(memory, release_workspace, space);
  return space;
}

/* A block that grows gets an eighth to spare, so that sizes that creep up seldom replace it. */
char *workspace_reserve(workspace *space, memory_kind kind, int64_t size_bytes) {
  const device *on = space->on;
  block *held = &space->blocks[kind];
  if (held->bytes && size_bytes <= held->size_bytes) return held->bytes;
  int64_t roomy_bytes = held->size_bytes + held->size_bytes / 8;
  space->generation++;
  release_block(held);
  held->memory = arena_create();
  if (roomy_bytes > size_bytes) {
    held->bytes = on->driver->allocate(held->memory, on->context, kind, roomy_bytes);
    if (held->bytes) size_bytes = roomy_bytes;
  }
  if (!held->bytes) {
    const char *purpose = kind == MEMORY_HOST ? "the outputs" : "the intermediate values";
    held->bytes = device_allocate(held->memory, on, kind, size_bytes, purpose);
  }
  held->size_bytes = size_bytes;
  return held->bytes;
}

void workspace_protect(workspace *space, const void *const *inputs, int count) {
  block outputs = space->blocks[MEMORY_HOST];
  for (int i = 0; i < count; i++) {
    if ((uintptr_t)inputs[i] - (uintptr_t)outputs.bytes >= (uintptr_t)outputs.size_bytes) continue;
    space->blocks[MEMORY_HOST] = space->lent;
    space->lent = outputs;
    space->generation++;
    return;
  }
}

/* ---- Resident memory */

static void allocate(void *object) {
  errand *job = object;
  job->bytes =
      device_allocate(job->memory, job->on, MEMORY_DEVICE, job->size_bytes, "the elements");
}

void *workspace_allocate(const workspace *space, arena *memory, int64_t size_bytes) {
  errand job = {.on = space->on, .memory = memory, .size_bytes = size_bytes};
  device_perform(space->on, allocate, &job);
  return job.bytes;
}

static void run_batch(void *object) {
  const errand *job = object;
  job->on->driver->run(job->queue, job->work, NULL);
}

static void perform_batch(void *object) {
  const errand *job = object;
  device_perform(job->on, run_batch, object);
}

void workspace_copy(const workspace *space, copy_request request) {
  if (request.size_bytes == 0) return;
  argument ends[] = {{request.to}, {(void *)request.from}};
  command copy = {COMMAND_COPY, -1, ends, COUNT_OF(ends),
                  .span = {request.size_bytes, request.to_host, request.from_host}};
  if (space->on->is_traced) trace_command(space->on->log, &copy);
  batch work = {.memory = arena_create(), .commands = {&copy, 1, 1}};
  failure caught;
  attempt(perform_batch, &(errand){.on = space->on, .queue = space->queue, .work = &work}, &caught);
  arena_destroy(work.memory);
  if (caught.status != TN_OK) raise_again(&caught);
}

void device_wait_for_all(const device *on) {
  device_perform(on, on->driver->wait_for_all, on->context);
}

void workspace_wait_for_all(const workspace *space) {
  device_wait_for_all(space->on);
}
