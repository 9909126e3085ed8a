/* Commands on a queue. Where the device has one that runs out of order, each command waits only for
 * those that it depends on, within windows that follow one another. */
#include <stdio.h>
#include <string.h>

#include "runtime/opencl/opencl.h"

/* What a command waits for, and where its own event goes, if anywhere. */
typedef struct ordering {
  unsigned count;
  void *const *awaited;
  void **event;
} ordering;
#define AFTER(order) (order).count, (order).count ? (order).awaited : NULL, (order).event

typedef struct opencl_queue {
  const opencl_device *on;
  const opencl_api *api;
  void *handle, *out_of_order; /* the second may be NULL */
  void *scratch;               /* the buffer that is a CPU's shared memory */
} opencl_queue;

void *opencl_create_queue(arena *memory, void *context) {
  const opencl_device *on = context;
  const opencl_api *api = on->api;
  void *scratch = NULL;
  if (!on->machine.warp_size) {
    scratch = opencl_allocate(memory, context, MEMORY_DEVICE,
                              on->machine.processors * on->machine.shared_bytes);
    if (!scratch) raise_error(TN_ERROR_MEMORY, "out of memory for the threads' scratch space");
  }
  void **handle = opencl_own(memory, api->clReleaseCommandQueue);
  opencl_result result = OPENCL_OK;
  *handle = api->clCreateCommandQueue(opencl_context(), opencl_start()->device, OPENCL_PROFILING,
                                      &result);
  opencl_check(result, "create a queue");
  void **loose = opencl_own(memory, api->clReleaseCommandQueue);
  if (!scratch) { /* which launches could not share */
    *loose = api->clCreateCommandQueue(opencl_context(), opencl_start()->device,
                                       OPENCL_OUT_OF_ORDER, &result);
  }
  opencl_queue made = {on, api, *handle, *loose, opencl_locate(scratch).buffer};
  return arena_copy(memory, &made, sizeof made);
}

/* ---- Launches */

typedef struct argument_setter {
  const opencl_api *api;
  void *kernel;
  unsigned count;
  opencl_result result; /* the first failure */
} argument_setter;

static void pass(argument_setter *to, const void *bytes, size_t size_bytes) {
  if (to->result != OPENCL_OK) return;
  to->result = to->api->clSetKernelArg(to->kernel, to->count++, size_bytes, bytes);
}

/* Each buffer is two parameters, and two more end the list: that tells how many are buffers. */
static opencl_result set_arguments(const opencl_queue *queue, const command *launch) {
  const opencl_kernel *kernel = launch->launch.kernel;
  int buffer_count = (int)kernel->parameter_count - 2 - launch->argument_count;
  argument_setter to = {queue->api, kernel->handle, 0, OPENCL_OK};
  for (int i = 0; i < launch->argument_count; i++) {
    int64_t number = launch->arguments[i].size;
    if (i < buffer_count) {
      opencl_place place = opencl_locate(launch->arguments[i].address);
      pass(&to, (const void *)&place.buffer, sizeof place.buffer);
      number = place.offset;
    }
    pass(&to, &number, sizeof number);
  }
  if (queue->scratch) {
    pass(&to, (const void *)&queue->scratch, sizeof queue->scratch);
  } else {
    pass(&to, NULL, (size_t)round_up(larger(launch->launch.shared_bytes, 1), 16));
  }
  pass(&to, &launch->launch.blocks, sizeof launch->launch.blocks);
  return to.result;
}

static opencl_result enqueue_launch(const opencl_queue *queue, const command *launch,
                                    ordering order) {
  opencl_kernel *kernel = launch->launch.kernel;
  int64_t groups = launch->launch.blocks;
  if (queue->scratch) groups = smaller(groups, queue->on->machine.processors);
  size_t group_items = (size_t)launch->launch.threads, items = (size_t)groups * group_items;
  pthread_mutex_lock(&kernel->lock);
  opencl_result result = set_arguments(queue, launch);
  if (result == OPENCL_OK) {
    result = queue->api->clEnqueueNDRangeKernel(queue->handle, kernel->handle, 1, NULL, &items,
                                                &group_items, AFTER(order));
  }
  pthread_mutex_unlock(&kernel->lock);
  return result;
}

/* ---- Other commands */

static opencl_result enqueue_copy(const opencl_queue *queue, const command *copy, ordering order) {
  const opencl_api *api = queue->api;
  void *to = copy->arguments[0].address, *from = copy->arguments[1].address;
  opencl_place sink = opencl_locate(to), source = opencl_locate(from);
  size_t size_bytes = (size_t)copy->span.size_bytes;
  if (to == from) return OPENCL_OK;
  if (sink.buffer && source.buffer) {
    return api->clEnqueueCopyBuffer(queue->handle, source.buffer, sink.buffer,
                                    (size_t)source.offset, (size_t)sink.offset, size_bytes,
                                    AFTER(order));
  }
  if (sink.buffer) {
    return api->clEnqueueWriteBuffer(queue->handle, sink.buffer, false, (size_t)sink.offset,
                                     size_bytes, from, AFTER(order));
  }
  if (source.buffer) {
    return api->clEnqueueReadBuffer(queue->handle, source.buffer, false, (size_t)source.offset,
                                    size_bytes, to, AFTER(order));
  }
  opencl_result result = api->clFinish(queue->handle);
  memmove(to, from, size_bytes);
  return result;
}

static opencl_result enqueue(const opencl_queue *queue, const command *next, ordering order) {
  static const char zero = 0;
  opencl_result result = OPENCL_OK;
  switch (next->kind) {
    case COMMAND_LAUNCH: return enqueue_launch(queue, next, order);
    case COMMAND_COPY: return next->span.size_bytes ? enqueue_copy(queue, next, order) : OPENCL_OK;
    case COMMAND_ZERO: {
      opencl_place place = opencl_locate(next->arguments[0].address);
      return queue->api->clEnqueueFillBuffer(queue->handle, place.buffer, &zero, 1,
                                             (size_t)place.offset, (size_t)next->span.size_bytes,
                                             AFTER(order));
    }
    case COMMAND_MARK: break;
    case COMMAND_CALL:
      result = queue->api->clFinish(queue->handle);
      if (result == OPENCL_OK) next->callback.call(next->callback.bytes, next->callback.size_bytes);
      break;
  }
  return result;
}

static void finish(const opencl_queue *queue) {
  opencl_check(queue->api->clFinish(queue->handle), "run the kernels");
}

/* The queue is idle if this raises. */
static void check_queued(const opencl_queue *queue, opencl_result result, const command *latest) {
  if (result == OPENCL_OK) return;
  queue->api->clFinish(queue->handle);
  char deed[256] = "move data";
  if (latest->kind == COMMAND_LAUNCH) {
    snprintf(deed, sizeof deed, "launch the kernel %s with %d work-items to a group",
             latest->launch.name, latest->launch.threads);
  }
  opencl_check(result, deed);
}

static void submit(const opencl_queue *queue, const command *next, ordering order) {
  check_queued(queue, enqueue(queue, next, order), next);
}

/* A wait that follows from another is left out. */
static void submit_out_of_order(const opencl_queue *queue, const command *window, int count) {
  void *events[OVERLAP_WINDOW] = {NULL}, *awaited[OVERLAP_WINDOW];
  uint32_t follows[OVERLAP_WINDOW] = {0}; /* a bit for each command that ends before this starts */
  opencl_result result = OPENCL_OK;
  int i = 0;
  for (; i < count && result == OPENCL_OK; i++) {
    ordering order = {0, awaited, &events[i]};
    for (int j = i - 1; j >= 0; j--) {
      if (!events[j] || (window[i].independent_of >> (i - 1 - j) | follows[i] >> j) & 1) continue;
      awaited[order.count++] = events[j];
      follows[i] |= follows[j] | 1U << j;
    }
    result = enqueue(queue, &window[i], order);
  }
  if (result == OPENCL_OK)
    result = queue->api->clEnqueueBarrierWithWaitList(queue->handle, 0, NULL, NULL);
  for (int j = 0; j < i; j++) {
    if (events[j]) queue->api->clReleaseEvent(events[j]);
  }
  check_queued(queue, result, &window[i - 1]);
}

/* A run that may be cancelled waits for each window, so that little is ever beyond recall. */
bool opencl_run(void *state, batch *work, const atomic_bool *cancel) {
  opencl_queue queue = *(const opencl_queue *)state;
  if (queue.out_of_order) queue.handle = queue.out_of_order;
  for (int first = 0; first < work->commands.count && !is_cancelled(cancel);
       first += OVERLAP_WINDOW) {
    const command *window = work->commands.items + first;
    int count = (int)smaller(OVERLAP_WINDOW, work->commands.count - first);
    if (queue.out_of_order) submit_out_of_order(&queue, window, count);
    for (int i = 0; i < count && !queue.out_of_order; i++)
      submit(&queue, &window[i], (ordering){0});
    if (cancel) finish(&queue);
  }
  finish(&queue);
  return !is_cancelled(cancel);
}

/* ---- Timing, by the device's clock */

typedef struct timing {
  const opencl_queue *queue;
  const batch *work;
  arena *scratch;
  double *seconds_by_step; /* may be NULL */
  double seconds;          /* from the start of the first command to the end of the last */
} timing;

static uint64_t time_of(const opencl_queue *queue, void *event, unsigned question) {
  uint64_t nanoseconds = 0;
  opencl_check(
      queue->api->clGetEventProfilingInfo(event, question, sizeof nanoseconds, &nanoseconds, NULL),
      "time the kernels");
  return nanoseconds;
}

static void time_commands(void *state) {
  timing *job = state;
  const command *body = job->work->commands.items + job->work->first_body;
  int count = job->work->end_body - job->work->first_body;
  void ***events = NEW_ARRAY(job->scratch, void **, count);
  for (int i = 0; i < count; i++)
    events[i] = opencl_own(job->scratch, job->queue->api->clReleaseEvent);
  for (int i = 0; i < count; i++) submit(job->queue, &body[i], (ordering){.event = events[i]});
  finish(job->queue);
  uint64_t earliest = UINT64_MAX;
  for (int i = 0; i < count; i++) {
    if (!*events[i]) continue;
    uint64_t start = time_of(job->queue, *events[i], OPENCL_START_TIME);
    uint64_t end = time_of(job->queue, *events[i], OPENCL_END_TIME);
    if (start < earliest) earliest = start;
    job->seconds = 1e-9 * (double)(end - earliest);
    if (job->seconds_by_step) job->seconds_by_step[body[i].step] = 1e-9 * (double)(end - start);
  }
}

static double measure(timing job) {
  job.scratch = arena_create();
  failure caught;
  attempt(time_commands, &job, &caught);
  arena_destroy(job.scratch);
  if (caught.status != TN_OK) raise_again(&caught);
  return job.seconds;
}

double opencl_time_body(void *queue, batch *work) {
  return measure((timing){.queue = queue, .work = work});
}

void opencl_time_steps(void *queue, batch *work, double *seconds_by_step) {
  measure((timing){queue, work, .seconds_by_step = seconds_by_step});
}
