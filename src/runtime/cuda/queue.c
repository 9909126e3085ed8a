/* Runs commands on a stream. A program is issued command by command the first time, which is
 * cheapest if it never comes back. From then on its body is one launch of a CUDA graph. */
#include "runtime/cuda/cuda.h"

/* Of a step within one graph, to spread the cost of starting the graph. */
enum { TIMED_REPEATS = 10 };

typedef struct cuda_queue {
  const cuda_device *gpu;
  const cuda_api *api;
  void *stream;
  void *mark, *start, *stop, *handover; /* events */
  bool is_lent; /* work on `lent_to`, a caller's stream, ends at `handover` */
  void *lent_to;
} cuda_queue;

static void *create_event(arena *memory, const cuda_device *gpu) {
  void **event = cuda_own(memory, gpu, gpu->api.cuEventDestroy);
  cuda_check(&gpu->api, gpu->api.cuEventCreate(event, 0), "create an event");
  return *event;
}

void *cuda_create_queue(arena *memory, void *context) {
  const cuda_device *gpu = context;
  void **stream = cuda_own(memory, gpu, gpu->api.cuStreamDestroy);
  cuda_check(&gpu->api, gpu->api.cuStreamCreate(stream, CUDA_NON_BLOCKING), "create a stream");
  cuda_queue *queue = NEW(memory, cuda_queue);
  *queue = (cuda_queue){.gpu = gpu, .api = &gpu->api, .stream = *stream};
  queue->mark = create_event(memory, gpu);
  queue->start = create_event(memory, gpu);
  queue->stop = create_event(memory, gpu);
  queue->handover = create_event(memory, gpu);
  return queue;
}

/* ---- Single commands */

static cuda_result issue_launch(const cuda_queue *queue, const command *next, bool is_first) {
  void *parameters[CUDA_MOST_PARAMETERS];
  cuda_map maps[CUDA_MOST_MAPS];
  cuda_result result = cuda_gather_parameters(queue->api, next->arguments, next->argument_count,
                                              next->launch.map_count, maps, parameters);
  if (result != CUDA_OK) return result;
  cuda_launch_attribute attributes[2];
  cuda_launch how = {{(unsigned)next->launch.blocks, 1, 1},
                     {(unsigned)next->launch.threads, 1, 1},
                     (unsigned)next->launch.shared_bytes,
                     queue->stream,
                     attributes,
                     0};
  launch_order order = next->launch.order;
  if (order.cluster > 1) {
    attributes[how.attribute_count++] =
        (cuda_launch_attribute){CUDA_LAUNCH_CLUSTER, {(unsigned)order.cluster, 1, 1}};
  }
  if (order.starts_early && queue->gpu->can_start_early && !is_first) {
    attributes[how.attribute_count++] = (cuda_launch_attribute){CUDA_LAUNCH_EARLY, {1}};
  }
  return queue->api->cuLaunchKernelEx(&how, next->launch.kernel, parameters, NULL);
}

static cuda_result issue_copy(const cuda_queue *queue, const command *next) {
  const cuda_api *api = queue->api;
  void *to = next->arguments[0].address;
  const void *from = next->arguments[1].address;
  size_t size_bytes = (size_t)next->span.size_bytes;
  if (!next->span.from_host) {
    return (next->span.to_host ? api->cuMemcpyDtoHAsync : api->cuMemcpyDtoDAsync)(
        to, from, size_bytes, queue->stream);
  }
  /* A caller's input may be on the GPU already, which the driver can tell from its address. */
  return api->cuMemcpyAsync(to, from, size_bytes, queue->stream);
}

/* A kernel that starts early may read the program's inputs at once, so the first does not. */
static cuda_result issue(const cuda_queue *queue, const command *next, bool is_first) {
  const cuda_api *api = queue->api;
  switch (next->kind) {
    case COMMAND_LAUNCH: return issue_launch(queue, next, is_first);
    case COMMAND_COPY: return issue_copy(queue, next);
    case COMMAND_ZERO:
      return api->cuMemsetD8Async(next->arguments[0].address, 0, (size_t)next->span.size_bytes,
                                  queue->stream);
    case COMMAND_MARK: return api->cuEventRecord(queue->mark, queue->stream);
    case COMMAND_CALL: break;
  }
  cuda_result result = api->cuEventSynchronize(queue->mark);
  if (result == CUDA_OK) next->callback.call(next->callback.bytes, next->callback.size_bytes);
  return result;
}

/* Waits for the stream even after a failure, since it may be reading the caller's memory. */
static void finish(const cuda_queue *queue, cuda_result so_far, const command *latest) {
  cuda_result result = queue->api->cuStreamSynchronize(queue->stream);
  cuda_check(queue->api, result, "run the kernels");
  if (latest && latest->kind == COMMAND_LAUNCH) {
    cuda_check_kernel(queue->api, so_far, "launch", latest->launch.name);
  }
  cuda_check(queue->api, so_far, latest ? "copy data" : "queue the kernels");
}

static void check_queued(const cuda_queue *queue, cuda_result result, const command *latest) {
  if (result != CUDA_OK) finish(queue, result, latest);
}

/* Returns false if it was cancelled. */
static bool issue_range(const cuda_queue *queue, const batch *work, int first, int end,
                        const atomic_bool *cancel) {
  for (int i = first; i < end && !is_cancelled(cancel); i++) {
    check_queued(queue, issue(queue, &work->commands.items[i], i == 0), &work->commands.items[i]);
  }
  return !is_cancelled(cancel);
}

/* ---- Graphs */

static bool stays_on_device(const command *next) {
  if (next->kind == COMMAND_COPY) return !next->span.to_host && !next->span.from_host;
  return next->kind == COMMAND_LAUNCH;
}

static void check_limits(const command *next) {
  if (next->launch.blocks > INT32_MAX || next->argument_count > CUDA_MOST_PARAMETERS) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "the kernel %s has %lld blocks and %d arguments; CUDA allows %d and %d",
                next->launch.name, (long long)next->launch.blocks, next->argument_count, INT32_MAX,
                CUDA_MOST_PARAMETERS);
  }
}

static bool suits_a_graph(const batch *work) {
  bool suits = work->kept && work->first_body < work->end_body;
  for (int i = work->first_body; i < work->end_body; i++)
    suits &= stays_on_device(&work->commands.items[i]);
  return suits;
}

/* Returns NULL the first time, and if the body cannot be one. */
static void *find_body_graph(const cuda_queue *queue, const batch *work) {
  if (!suits_a_graph(work)) return NULL;
  if (!work->kept->own) {
    work->kept->own = cuda_create_graphs(work->kept->memory, queue->gpu);
    return NULL;
  }
  return cuda_find_graph(work->kept->own, work->commands.items + work->first_body,
                         work->end_body - work->first_body);
}

static void launch_graph(const cuda_queue *queue, void *graph) {
  check_queued(queue, queue->api->cuGraphLaunch(graph, queue->stream), NULL);
}

static bool issue_body(const cuda_queue *queue, const batch *work, void *graph,
                       const atomic_bool *cancel) {
  if (!graph) return issue_range(queue, work, work->first_body, work->end_body, cancel);
  launch_graph(queue, graph);
  return true;
}

/* ---- Running */

/* Runs share their working memory, so one on another stream waits for the last. Returns the queue
 * as it is for this run. */
static cuda_queue enter_stream(cuda_queue *own, void *const *stream) {
  if (own->is_lent && !(stream && *stream == own->lent_to)) {
    own->is_lent = false;
    cuda_check(own->api, own->api->cuEventSynchronize(own->handover), "run the kernels");
  }
  cuda_queue entered = *own;
  if (stream) entered.stream = *stream;
  return entered;
}

static void leave_stream(cuda_queue *own, const cuda_queue *entered, const batch *work) {
  bool must_wait = !work->stream;
  FOR_EACH (next, work->commands) must_wait |= !stays_on_device(next);
  if (must_wait) {
    finish(entered, CUDA_OK, NULL);
    return;
  }
  check_queued(entered, own->api->cuEventRecord(own->handover, entered->stream), NULL);
  own->is_lent = true;
  own->lent_to = entered->stream;
}

/* What the device has been given cannot be taken back, so cancelling only stops the queueing. */
bool cuda_run(void *state, batch *work, const atomic_bool *cancel) {
  const cuda_queue entered = enter_stream(state, work->stream), *queue = &entered;
  FOR_EACH (next, work->commands) {
    if (next->kind == COMMAND_LAUNCH) check_limits(next);
  }
  void *graph = find_body_graph(queue, work);
  bool is_complete = issue_range(queue, work, 0, work->first_body, cancel) &&
                     issue_body(queue, work, graph, cancel) &&
                     issue_range(queue, work, work->end_body, work->commands.count, cancel);
  leave_stream(state, queue, work);
  return is_complete && !is_cancelled(cancel);
}

/* ---- Timing */

static void start_clock(const cuda_queue *queue) {
  check_queued(queue, queue->api->cuEventRecord(queue->start, queue->stream), NULL);
}

static double stop_clock(const cuda_queue *queue) {
  const cuda_api *api = queue->api;
  float milliseconds = 0;
  finish(queue, api->cuEventRecord(queue->stop, queue->stream), NULL);
  cuda_check(api, api->cuEventElapsedTime(&milliseconds, queue->start, queue->stop), "read a time");
  return 1e-3 * milliseconds;
}

double cuda_time_body(void *state, batch *work) {
  const cuda_queue *queue = state;
  void *graph = find_body_graph(queue, work);
  if (graph) launch_graph(queue, graph); /* its first launch also uploads it */
  start_clock(queue);
  issue_body(queue, work, graph, NULL);
  return stop_clock(queue);
}

/* The untimed launch keeps the device busy while the timed one is queued. A step finds its
 * operands in the L2 cache if they fit there. */
static double time_repeats(const cuda_queue *queue, const command *step, arena *scratch) {
  command repeats[TIMED_REPEATS];
  for (int i = 0; i < TIMED_REPEATS; i++) repeats[i] = *step;
  void *graph = cuda_find_graph(cuda_create_graphs(scratch, queue->gpu), repeats, TIMED_REPEATS);
  launch_graph(queue, graph);
  start_clock(queue);
  launch_graph(queue, graph);
  return stop_clock(queue) / TIMED_REPEATS;
}

void cuda_time_steps(void *state, batch *work, double *seconds_by_step) {
  const cuda_queue *queue = state;
  for (int i = work->first_body; i < work->end_body; i++) {
    const command *next = &work->commands.items[i];
    arena *scratch = arena_create_child(work->memory);
    if (stays_on_device(next)) {
      seconds_by_step[next->step] = time_repeats(queue, next, scratch);
    } else {
      start_clock(queue);
      issue_range(queue, work, i, i + 1, NULL);
      seconds_by_step[next->step] = stop_clock(queue);
    }
    arena_destroy(scratch);
  }
}
