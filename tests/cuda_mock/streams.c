/* Streams, events and graphs. A stream is a list of operations that run only when somebody waits
 * for them, the latest that CUDA allows. A graph is such a list, kept, in the order that is
 * furthest from the one in which its nodes were added. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cuda_mock/mock.h"

typedef struct event event;

enum { MOST_EDGES = 16 };

typedef struct operation {
  struct operation *next;
  enum { LAUNCH, COPY, FILL, STAMP, CALL } kind;
  grid launched;
  void *to;
  const void *from; /* NULL if the bytes are in `held` */
  size_t size_bytes;
  unsigned char value;
  event *stamped;
  stream_call *call;
  const struct operation *node; /* in an instance of a graph: what it was made from */
  const struct operation *awaited[MOST_EDGES];
  int awaited_count;
  bool is_placed;
  size_t held_bytes;
  long long held[]; /* arguments, or a copy of pageable memory */
} operation;

typedef struct sequence {
  operation *first, *last;
} sequence;

typedef struct queue {
  sequence pending;
  sequence *captured; /* NULL unless a capture is under way */
} queue;

struct event {
  queue *awaited; /* NULL once it has happened */
  double milliseconds;
};

static void *create_object(size_t size_bytes) {
  mock_counts.live_objects++;
  return calloc(1, size_bytes);
}

static cuda_result destroy_object(void *object) {
  free(object);
  mock_counts.live_objects--;
  return CUDA_OK;
}

static void append(sequence *list, const operation *added, const void *held) {
  operation *copy = malloc(sizeof *copy + added->held_bytes);
  *copy = *added;
  copy->next = NULL;
  if (held) memcpy(copy->held, held, added->held_bytes);
  *(list->first ? &list->last->next : &list->first) = copy;
  list->last = copy;
}

static void append_all(sequence *list, const sequence *added) {
  for (const operation *next = added->first; next; next = next->next) {
    append(list, next, next->held);
  }
}

static void drop_first(sequence *list) {
  operation *dropped = list->first;
  list->first = dropped->next;
  free(dropped);
}

static cuda_result enqueue(queue *stream, const operation *added, const void *held) {
  REQUIRE_CONTEXT();
  operation placed = *added;
  if (stream->captured && stream->captured->first)
    placed.awaited[placed.awaited_count++] = stream->captured->last;
  append(stream->captured ? stream->captured : &stream->pending, &placed, held);
  return CUDA_OK;
}

cuda_result enqueue_call(void *stream, stream_call *call, const void *state, size_t size_bytes) {
  return enqueue(stream, &(operation){.kind = CALL, .call = call, .held_bytes = size_bytes}, state);
}

/* ---- Running */

static cuda_result perform_launch(operation *next) {
  const loaded_kernel *kernel = next->launched.kernel;
  const long long *word = next->held;
  for (int i = 0; i < kernel->description->parameter_count;
       word += kernel->description->words[i++]) {
    const void *address = (const void *)*word;
    if (kernel->description->is_pointer[i] && space_of(address, 0) != SPACE_DEVICE) {
      return refuse(MOCK_LAUNCH_FAILED, "%s: argument %d is not device memory", kernel->name, i);
    }
  }
  next->launched.arguments = next->held;
  const char *failure = run_grid(&next->launched);
  return failure ? refuse(MOCK_LAUNCH_FAILED, "%s: %s", kernel->name, failure) : CUDA_OK;
}

static cuda_result perform(operation *next) {
  struct timespec now;
  switch (next->kind) {
    case LAUNCH: return perform_launch(next);
    case CALL: return next->call(next->held);
    case COPY: memmove(next->to, next->from ? next->from : next->held, next->size_bytes); break;
    case FILL: memset(next->to, next->value, next->size_bytes); break;
    case STAMP:
      clock_gettime(CLOCK_MONOTONIC, &now);
      *next->stamped = (event){NULL, 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec};
      break;
  }
  return CUDA_OK;
}

/* After a failure only events still happen. Unlike a real one, the context then recovers. */
static cuda_result run_until(queue *stream, const event *awaited) {
  REQUIRE_CONTEXT();
  if (stream->captured) return refuse(MOCK_CAPTURE_UNSUPPORTED, "a wait during a capture");
  cuda_result result = CUDA_OK;
  for (; stream->pending.first; drop_first(&stream->pending)) {
    if (result == CUDA_OK && awaited && !awaited->awaited) break;
    if (result == CUDA_OK) {
      result = perform(stream->pending.first);
    } else if (stream->pending.first->kind == STAMP) {
      perform(stream->pending.first);
    }
  }
  return result;
}

/* ---- Streams */

cuda_result cuStreamCreate(void **stream, unsigned flags) {
  REQUIRE_CONTEXT();
  if (flags > CUDA_NON_BLOCKING) return refuse(MOCK_INVALID_VALUE, "unknown flags");
  *stream = create_object(sizeof(queue));
  return CUDA_OK;
}

cuda_result cuStreamSynchronize(void *stream) {
  return run_until(stream, NULL);
}

/* Only other libraries would leave work queued, and none runs on the mock. */
cuda_result cuCtxSynchronize(void) {
  REQUIRE_CONTEXT();
  mock_counts.context_waits++;
  return CUDA_OK;
}

cuda_result cuStreamDestroy_v2(void *stream) {
  cuda_result result = run_until(stream, NULL);
  return result == CUDA_OK ? destroy_object(stream) : result;
}

/* The size of a launch's clusters; 0 if it asks for something that this GPU cannot do. Kernels run
 * one after another, so leave to start early changes nothing. */
static unsigned cluster_of(const cuda_launch *how) {
  unsigned cluster = 1;
  for (unsigned i = 0; i < how->attribute_count; i++) {
    const cuda_launch_attribute *next = &how->attributes[i];
    bool is_cluster =
        next->which == CUDA_LAUNCH_CLUSTER && next->values[1] == 1 && next->values[2] == 1;
    if (capability() < 90 || (!is_cluster && next->which != CUDA_LAUNCH_EARLY)) return 0;
    if (is_cluster) cluster = next->values[0];
  }
  return cluster <= MOST_CLUSTER ? cluster : 0;
}

static cuda_result launch(const cuda_launch *how, void *kernel, void **parameters, void **extra) {
  const loaded_kernel *loaded = kernel;
  unsigned grid_x = how->grid[0], block_x = how->block[0], shared_bytes = how->shared_bytes;
  unsigned cluster = cluster_of(how);
  void *stream = how->stream;
  if (how->grid[1] != 1 || how->grid[2] != 1 || how->block[1] != 1 || how->block[2] != 1 || extra) {
    return refuse(MOCK_INVALID_VALUE, "the mock takes one dimension and plain parameters");
  }
  if (cluster == 0 || grid_x % cluster != 0) return refuse(MOCK_INVALID_VALUE, "bad attributes");
  if (grid_x == 0 || grid_x > INT32_MAX || block_x == 0 || block_x > MOST_THREADS ||
      block_x > (unsigned)loaded->description->most_threads) {
    return refuse(MOCK_INVALID_VALUE, "%u blocks of %u threads", grid_x, block_x);
  }
  if (shared_bytes > loaded->shared_limit_bytes) {
    return refuse(MOCK_INVALID_VALUE, "%u bytes of shared memory", shared_bytes);
  }
  long long arguments[MOCK_MOST_PARAMETERS];
  size_t count = 0;
  for (int i = 0; i < loaded->description->parameter_count; i++) {
    memcpy(&arguments[count], parameters[i], loaded->description->words[i] * sizeof *arguments);
    count += loaded->description->words[i];
  }
  operation added = {.kind = LAUNCH,
                     .launched = {loaded, grid_x, block_x, shared_bytes, cluster, NULL},
                     .held_bytes = count * sizeof *arguments};
  return enqueue(stream, &added, arguments);
}

cuda_result cuLaunchKernelEx(const cuda_launch *how, void *kernel, void **parameters,
                             void **extra) {
  mock_counts.plain_launches += !((queue *)how->stream)->captured;
  return launch(how, kernel, parameters, extra);
}

/* Pageable memory is read at once, and writing it waits for the stream. */
static cuda_result copy(queue *stream, void *to, bool to_device, const void *from, bool from_device,
                        size_t size_bytes) {
  address_space written = space_of(to, size_bytes), read = space_of(from, size_bytes);
  if ((written == SPACE_DEVICE) != to_device || (read == SPACE_DEVICE) != from_device) {
    return refuse(MOCK_INVALID_VALUE, "a copy of %zu bytes is out of bounds or on the wrong side",
                  size_bytes);
  }
  if (stream->captured && (read == SPACE_PAGEABLE || written == SPACE_PAGEABLE)) {
    return refuse(MOCK_CAPTURE_UNSUPPORTED, "pageable memory in a graph");
  }
  operation added = {.kind = COPY, .to = to, .size_bytes = size_bytes};
  if (read == SPACE_PAGEABLE) {
    added.held_bytes = size_bytes;
    return enqueue(stream, &added, from);
  }
  added.from = from;
  cuda_result result = enqueue(stream, &added, NULL);
  return result == CUDA_OK && written == SPACE_PAGEABLE ? run_until(stream, NULL) : result;
}

cuda_result cuMemcpyAsync(void *to, const void *from, size_t size_bytes, void *stream) {
  return copy(stream, to, space_of(to, 0) == SPACE_DEVICE, from, space_of(from, 0) == SPACE_DEVICE,
              size_bytes);
}

cuda_result cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size_bytes, void *stream) {
  return copy(stream, to, true, from, false, size_bytes);
}

cuda_result cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size_bytes, void *stream) {
  return copy(stream, to, false, from, true, size_bytes);
}

cuda_result cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size_bytes, void *stream) {
  return copy(stream, to, true, from, true, size_bytes);
}

cuda_result cuMemsetD8Async(void *to, unsigned char value, size_t size_bytes, void *stream) {
  if (space_of(to, size_bytes) != SPACE_DEVICE) return refuse(MOCK_INVALID_VALUE, "out of bounds");
  operation added = {.kind = FILL, .to = to, .size_bytes = size_bytes, .value = value};
  return enqueue(stream, &added, NULL);
}

/* ---- Events */

cuda_result cuEventCreate(void **created, unsigned flags) {
  REQUIRE_CONTEXT();
  if (flags) return refuse(MOCK_INVALID_VALUE, "the mock knows no flags");
  *created = create_object(sizeof(event));
  return CUDA_OK;
}

cuda_result cuEventSynchronize(void *handle) {
  const event *awaited = handle;
  return awaited->awaited ? run_until(awaited->awaited, awaited) : CUDA_OK;
}

cuda_result cuEventDestroy_v2(void *handle) {
  REQUIRE_CONTEXT();
  cuEventSynchronize(handle);
  return destroy_object(handle);
}

cuda_result cuEventRecord(void *handle, void *stream) {
  cuda_result result = cuEventSynchronize(handle);
  if (result != CUDA_OK) return result;
  ((event *)handle)->awaited = stream;
  return enqueue(stream, &(operation){.kind = STAMP, .stamped = handle}, NULL);
}

cuda_result cuEventElapsedTime(float *milliseconds, void *start, void *end) {
  const event *first = start, *second = end;
  if (first->awaited || second->awaited) return refuse(MOCK_INVALID_VALUE, "not ready");
  *milliseconds = (float)(second->milliseconds - first->milliseconds);
  return CUDA_OK;
}

/* ---- Graphs */

cuda_result cuStreamBeginCapture_v2(void *stream, int mode) {
  REQUIRE_CONTEXT();
  queue *capturing = stream;
  if (capturing->captured || mode != CUDA_CAPTURE_THREAD_LOCAL) {
    return refuse(MOCK_INVALID_VALUE, "a capture within a capture, or in another mode");
  }
  capturing->captured = create_object(sizeof(sequence));
  return CUDA_OK;
}

cuda_result cuStreamEndCapture(void *stream, void **graph) {
  queue *capturing = stream;
  *graph = capturing->captured;
  capturing->captured = NULL;
  return *graph ? CUDA_OK : refuse(MOCK_INVALID_VALUE, "no capture is under way");
}

cuda_result cuGraphCreate(void **graph, unsigned flags) {
  REQUIRE_CONTEXT();
  if (flags) return refuse(MOCK_INVALID_VALUE, "the mock knows no flags");
  *graph = create_object(sizeof(sequence));
  return CUDA_OK;
}

/* A node is checked and made as on a stream, here the one called `draft`. */
static cuda_result draft_launch(queue *draft, const cuda_kernel_node *what, unsigned cluster) {
  cuda_launch_attribute attribute = {CUDA_LAUNCH_CLUSTER, {cluster, 1, 1}};
  cuda_launch how = {.shared_bytes = what->shared_bytes, draft, &attribute, cluster > 1};
  memcpy(how.grid, what->grid, sizeof how.grid);
  memcpy(how.block, what->block, sizeof how.block);
  return launch(&how, what->kernel, what->parameters, what->extra);
}

static cuda_result draft_copy(queue *draft, const cuda_copy_node *what, const void *context) {
  if (what->from.space != CUDA_ON_DEVICE || what->to.space != CUDA_ON_DEVICE || !context ||
      what->extent[1] != 1 || what->extent[2] != 1) {
    return refuse(MOCK_INVALID_VALUE, "the mock's nodes copy one row within the device");
  }
  return copy(draft, what->to.address, true, what->from.address, true, what->extent[0]);
}

static cuda_result add_node(void **node, sequence *graph, void *const *after, size_t count,
                            queue *draft) {
  append_all(graph, &draft->pending);
  drop_first(&draft->pending);
  for (size_t i = 0; i < count; i++) graph->last->awaited[graph->last->awaited_count++] = after[i];
  *node = graph->last;
  return CUDA_OK;
}

cuda_result cuGraphAddKernelNode(void **node, void *graph, void *const *after, size_t count,
                                 const cuda_kernel_node *what) {
  queue draft = {0};
  cuda_result result = draft_launch(&draft, what, 1);
  return draft.pending.first ? add_node(node, graph, after, count, &draft) : result;
}

cuda_result cuGraphAddMemcpyNode(void **node, void *graph, void *const *after, size_t count,
                                 const cuda_copy_node *what, void *context) {
  queue draft = {0};
  cuda_result result = draft_copy(&draft, what, context);
  return draft.pending.first ? add_node(node, graph, after, count, &draft) : result;
}

cuda_result cuGraphKernelNodeSetAttribute(void *node, int which, const unsigned *values) {
  grid *launched = &((operation *)node)->launched;
  cuda_launch_attribute attribute = {which, {values[0], values[1], values[2]}};
  launched->cluster = cluster_of(&(cuda_launch){.attributes = &attribute, .attribute_count = 1});
  bool fits = launched->cluster > 0 && launched->blocks % launched->cluster == 0;
  return fits ? CUDA_OK : refuse(MOCK_INVALID_VALUE, "bad attributes");
}

cuda_result cuGraphAddDependencies_v2(void *graph, void *const *from, void *const *to,
                                      const cuda_edge *edges, size_t count) {
  for (size_t i = 0; i < count; i++) {
    operation *first = from[i], *second = to[i];
    if (!graph || capability() < 90 || first->kind != LAUNCH || second->kind != LAUNCH ||
        edges[i].type != CUDA_EARLY_EDGE || edges[i].from_port != CUDA_EARLY_PORT) {
      return refuse(MOCK_INVALID_VALUE, "the mock takes only early edges between kernels");
    }
    second->awaited[second->awaited_count++] = first;
  }
  return CUDA_OK;
}

static cuda_result rewrite_node(sequence *instance, const operation *node, queue *draft) {
  operation **place = &instance->first, *made = draft->pending.first;
  while ((*place)->node != node) place = &(*place)->next;
  made->next = (*place)->next;
  made->node = node;
  if (instance->last == *place) instance->last = made;
  free(*place);
  *place = made;
  mock_counts.nodes_rewritten++;
  return CUDA_OK;
}

cuda_result cuGraphExecKernelNodeSetParams(void *instance, void *node,
                                           const cuda_kernel_node *what) {
  queue draft = {0};
  cuda_result result = draft_launch(&draft, what, ((operation *)node)->launched.cluster);
  return draft.pending.first ? rewrite_node(instance, node, &draft) : result;
}

cuda_result cuGraphExecMemcpyNodeSetParams(void *instance, void *node, const cuda_copy_node *what,
                                           void *context) {
  queue draft = {0};
  cuda_result result = draft_copy(&draft, what, context);
  return draft.pending.first ? rewrite_node(instance, node, &draft) : result;
}

/* The last node that is free to run, so that a missing edge shows. */
static operation *find_ready(const sequence *graph) {
  operation *found = NULL;
  for (operation *next = graph->first; next; next = next->next) {
    bool is_ready = !next->is_placed;
    for (int i = 0; i < next->awaited_count && is_ready; i++)
      is_ready = next->awaited[i]->is_placed;
    if (is_ready && found) mock_counts.nodes_reordered++;
    if (is_ready) found = next;
  }
  return found;
}

cuda_result cuGraphInstantiateWithFlags(void **instance, void *graph, unsigned long long flags) {
  REQUIRE_CONTEXT();
  if (flags) return refuse(MOCK_INVALID_VALUE, "the mock knows no flags");
  sequence *made = *instance = create_object(sizeof(sequence));
  for (operation *next; (next = find_ready(graph)); next->is_placed = true) {
    append(made, next, next->held);
    made->last->node = next;
  }
  mock_counts.graphs_built++;
  return CUDA_OK;
}

cuda_result cuGraphLaunch(void *instance, void *stream) {
  REQUIRE_CONTEXT();
  append_all(&((queue *)stream)->pending, instance);
  mock_counts.graph_launches++;
  return CUDA_OK;
}

cuda_result cuGraphDestroy(void *graph) {
  REQUIRE_CONTEXT();
  while (((sequence *)graph)->first) drop_first(graph);
  return destroy_object(graph);
}

cuda_result cuGraphExecDestroy(void *instance) {
  return cuGraphDestroy(instance);
}
