/* Commands as a CUDA graph, whose edges are their real dependencies. A graph outlives the sizes and
 * addresses that it was built for: before each launch, the nodes that differ are rewritten. Only
 * other edges, clusters or kinds of node need another graph, and a program keeps a few. */
#include <string.h>

#include "runtime/cuda/cuda.h"
#include "runtime/precedence.h"

enum { KEPT_GRAPHS = 8 };

typedef struct graph_node {
  void *handle;
  command held; /* with arguments of its own, for which there is `room` */
  int room;
  precedence order;
} graph_node;

typedef struct recorded_graph {
  arena *memory;
  void **plan, **instance; /* nodes are known by their handles in the plan, so that is kept too */
  graph_node *nodes;
  int count;
} recorded_graph;

struct cuda_graphs {
  arena *memory;
  const cuda_device *gpu;
  recorded_graph recent[KEPT_GRAPHS]; /* the latest first */
  int count;
  arena *unfinished;       /* of a graph that is being built, or could not be */
  LIST(precedence) wanted; /* by the commands at hand */
};

static void release_graphs(void *object) {
  const cuda_graphs *kept = object;
  for (int i = 0; i < kept->count; i++) arena_destroy(kept->recent[i].memory);
  arena_destroy(kept->unfinished);
}

cuda_graphs *cuda_create_graphs(arena *memory, const cuda_device *gpu) {
  cuda_graphs *kept = NEW(memory, cuda_graphs);
  *kept = (cuda_graphs){.memory = memory, .gpu = gpu};
  arena_defer(memory, release_graphs, kept);
  return kept;
}

/* ---- Nodes */

static bool can_become(const command *held, const command *next) {
  if (held->kind != next->kind) return false;
  return next->kind != COMMAND_LAUNCH ||
         (held->launch.order.cluster == next->launch.order.cluster &&
          held->launch.order.starts_early == next->launch.order.starts_early);
}

/* A kernel always has the same threads and shared memory. */
static bool is_same(const command *held, const command *next) {
  if (held->kind != next->kind || held->argument_count != next->argument_count) return false;
  bool is_alike = next->kind == COMMAND_LAUNCH ? held->launch.kernel == next->launch.kernel &&
                                                     held->launch.blocks == next->launch.blocks
                                               : held->span.size_bytes == next->span.size_bytes;
  return is_alike && memcmp(held->arguments, next->arguments,
                            (size_t)next->argument_count * sizeof(argument)) == 0;
}

static void remember(const recorded_graph *in, graph_node *node, const command *next) {
  argument *arguments = node->held.arguments;
  if (!arguments || next->argument_count > node->room) {
    arguments = NEW_ARRAY(in->memory, argument, next->argument_count + 1);
    node->room = next->argument_count;
  }
  memcpy(arguments, next->arguments, (size_t)next->argument_count * sizeof(argument));
  node->held = *next;
  node->held.arguments = arguments;
}

typedef struct handle_list {
  void *handles[2 * MOST_AT_ONCE];
  size_t count;
} handle_list;

/* These two add a node that comes `after` others; or if that is NULL, rewrite it. */
static cuda_result write_launch(const cuda_device *gpu, const recorded_graph *in, void **node,
                                const command *next, const handle_list *after) {
  const cuda_api *api = &gpu->api;
  void *parameters[CUDA_MOST_PARAMETERS];
  cuda_map maps[CUDA_MOST_MAPS];
  cuda_result result = cuda_gather_parameters(api, next->arguments, next->argument_count,
                                              next->launch.map_count, maps, parameters);
  if (result != CUDA_OK) return result;
  cuda_kernel_node what = {next->launch.kernel,
                           {(unsigned)next->launch.blocks, 1, 1},
                           {(unsigned)next->launch.threads, 1, 1},
                           (unsigned)next->launch.shared_bytes,
                           .parameters = parameters};
  if (!after) return api->cuGraphExecKernelNodeSetParams(*in->instance, *node, &what);
  result = api->cuGraphAddKernelNode(node, *in->plan, after->handles, after->count, &what);
  if (result != CUDA_OK || next->launch.order.cluster <= 1) return result;
  cuda_launch_attribute cluster = {.values = {(unsigned)next->launch.order.cluster, 1, 1}};
  return api->cuGraphKernelNodeSetAttribute(*node, CUDA_LAUNCH_CLUSTER, cluster.values);
}

static cuda_result write_copy(const cuda_device *gpu, const recorded_graph *in, void **node,
                              const command *next, const handle_list *after) {
  const cuda_api *api = &gpu->api;
  cuda_copy_node what = {.from = {.space = CUDA_ON_DEVICE, .address = next->arguments[1].address},
                         .to = {.space = CUDA_ON_DEVICE, .address = next->arguments[0].address},
                         .extent = {(size_t)next->span.size_bytes, 1, 1}};
  if (!after) return api->cuGraphExecMemcpyNodeSetParams(*in->instance, *node, &what, gpu->context);
  return api->cuGraphAddMemcpyNode(node, *in->plan, after->handles, after->count, &what,
                                   gpu->context);
}

static cuda_result write_node(const cuda_device *gpu, const recorded_graph *in, graph_node *node,
                              const command *next, const handle_list *after) {
  cuda_result result = (next->kind == COMMAND_LAUNCH ? write_launch : write_copy)(
      gpu, in, &node->handle, next, after);
  if (result == CUDA_OK) remember(in, node, next);
  return result;
}

/* ---- Building */

/* Only a kernel can let another start before it has ended. */
static cuda_result add_node(const cuda_device *gpu, const recorded_graph *to, int place,
                            const command *next) {
  graph_node *node = &to->nodes[place];
  bool is_early = next->kind == COMMAND_LAUNCH && next->launch.order.starts_early &&
                  gpu->can_start_early && gpu->api.add_edges;
  handle_list awaited = {0};
  for (int gap = 1; node->order.awaited >> (gap - 1); gap++) {
    if (!(node->order.awaited >> (gap - 1) & 1)) continue;
    awaited.handles[awaited.count++] = node[-gap].handle;
    is_early &= node[-gap].held.kind == COMMAND_LAUNCH;
  }
  cuda_result result = write_node(gpu, to, node, next, is_early ? &(handle_list){0} : &awaited);
  for (size_t i = 0; is_early && i < awaited.count && result == CUDA_OK; i++) {
    cuda_edge edge = {.from_port = CUDA_EARLY_PORT, .type = CUDA_EARLY_EDGE};
    result = gpu->api.add_edges(*to->plan, &awaited.handles[i], &node->handle, &edge, 1);
  }
  return result;
}

static void drop_graph(cuda_graphs *kept, int place) {
  arena_destroy(kept->recent[place].memory);
  kept->count--;
  memmove(&kept->recent[place], &kept->recent[place + 1],
          (size_t)(kept->count - place) * sizeof *kept->recent);
}

/* It becomes the last of the recent ones. */
static void build_graph(cuda_graphs *kept, const command *commands, int count) {
  const cuda_device *gpu = kept->gpu;
  if (kept->count == KEPT_GRAPHS) drop_graph(kept, KEPT_GRAPHS - 1);
  arena_destroy(kept->unfinished);
  kept->unfinished = NULL;
  kept->unfinished = arena_create();
  recorded_graph made = {.memory = kept->unfinished, .count = count};
  made.plan = cuda_own(made.memory, gpu, gpu->api.cuGraphDestroy);
  made.instance = cuda_own(made.memory, gpu, gpu->api.cuGraphExecDestroy);
  made.nodes = NEW_ARRAY(made.memory, graph_node, count);
  cuda_result result = gpu->api.cuGraphCreate(made.plan, 0);
  for (int i = 0; i < count && result == CUDA_OK; i++) {
    made.nodes[i].order = kept->wanted.items[i];
    result = add_node(gpu, &made, i, &commands[i]);
  }
  if (result == CUDA_OK)
    result = gpu->api.cuGraphInstantiateWithFlags(made.instance, *made.plan, 0);
  cuda_check(&gpu->api, result, "build a graph");
  kept->recent[kept->count++] = made;
  kept->unfinished = NULL;
}

/* ---- Using one again */

static bool is_current(const recorded_graph *old, const command *commands, int count) {
  bool is_alike = old->count == count;
  for (int i = 0; i < count && is_alike; i++) is_alike = is_same(&old->nodes[i].held, &commands[i]);
  return is_alike;
}

static bool can_serve(const recorded_graph *old, const command *commands, int count,
                      const precedence *wanted) {
  bool fits = old->count == count;
  for (int i = 0; i < count && fits; i++) {
    fits = can_become(&old->nodes[i].held, &commands[i]) &&
           !(wanted[i].awaited & ~old->nodes[i].order.earlier);
  }
  return fits;
}

/* Returns false if the driver refuses. Launches that are under way do not see the changes. */
static bool rewrite_graph(const cuda_device *gpu, const recorded_graph *old,
                          const command *commands) {
  for (int i = 0; i < old->count; i++) {
    if (is_same(&old->nodes[i].held, &commands[i])) continue;
    if (write_node(gpu, old, &old->nodes[i], &commands[i], NULL) != CUDA_OK) return false;
  }
  return true;
}

/* Returns its place among the recent ones. */
static int prepare_graph(cuda_graphs *kept, const command *commands, int count) {
  if (kept->count > 0 && is_current(&kept->recent[0], commands, count)) return 0;
  while (kept->wanted.count < count) PUSH(kept->memory, kept->wanted, (precedence){0});
  find_precedence(commands, count, &kept->gpu->machine, kept->wanted.items);
  for (int place = 0; place < kept->count; place++) {
    if (!can_serve(&kept->recent[place], commands, count, kept->wanted.items)) continue;
    if (rewrite_graph(kept->gpu, &kept->recent[place], commands)) return place;
    drop_graph(kept, place);
    break;
  }
  build_graph(kept, commands, count);
  return kept->count - 1;
}

void *cuda_find_graph(cuda_graphs *kept, const command *commands, int count) {
  int place = prepare_graph(kept, commands, count);
  recorded_graph found = kept->recent[place];
  for (; place > 0; place--) kept->recent[place] = kept->recent[place - 1];
  kept->recent[0] = found;
  return *found.instance;
}
