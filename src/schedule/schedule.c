/* Builds a schedule: buffers for the stored values, the kernels in order, and around them the
 * transfers, synchronisations and callbacks that the target needs. */
#include "base/pages.h"
#include "schedule/assemble.h"
#include "schedule/planners.h"

enum { OWN_ALIGNMENT = 128 };

typedef struct scheduler {
  const schedule_request *request;
  fusion fused;
  schedule *made;
  buffer **buffers;        /* by node id: where kernels find a stored value */
  int *reads_left;         /* by node id: kernels that have yet to read a weight */
  LIST(item_list) writers; /* by buffer id */
  table twins;
} scheduler;

static buffer *list_buffer(scheduler *job, buffer *added) {
  added->id = job->made->buffers.count;
  PUSH(job->made->graph->memory, job->made->buffers, added);
  PUSH(job->fused.scratch, job->writers, (item_list){0});
  return added;
}

static buffer *add_buffer(scheduler *job, const node *held, storage kind, int number) {
  buffer *added = buffer_create(held->graph, held->dtype, held->shape, MEMORY_GLOBAL);
  added->storage = kind;
  added->number = number;
  added->weight = kind == STORAGE_WEIGHT ? held->as.weight : NULL;
  added->layout.alignment_bytes =
      kind == STORAGE_INPUT || kind == STORAGE_WEIGHT ? 1 : OWN_ALIGNMENT;
  added->layout.vector_width = job->request->machine->access_bytes / dtype_bytes(held->dtype);
  return list_buffer(job, added);
}

/* ---- Items */

typedef struct use {
  scheduler *job;
  item *user;
} use;

static void record_use(buffer *touched, bool is_written, void *state) {
  const use *by = state;
  buffer *owner = touched->alias_group;
  item_list *writers = &by->job->writers.items[owner->id];
  if (owner->first_item < 0) owner->first_item = by->user->id;
  owner->last_item = by->user->id;
  if (is_written) {
    PUSH(by->job->fused.scratch, *writers, by->user);
    return;
  }
  FOR_EACH (writer, *writers)
    PUSH(by->job->made->graph->memory, by->user->data_dependencies, *writer);
}

static item *add_item(scheduler *job, item draft) {
  arena *memory = job->made->graph->memory;
  item *added = arena_copy(memory, &draft, sizeof draft);
  added->id = job->made->items.count;
  PUSH(memory, job->made->items, added);
  item_visit_buffers(added, record_use, &(use){job, added});
  return added;
}

/* An item that reads nothing, and comes after those from `first` on. */
static void add_after(scheduler *job, int first, item draft) {
  item *added = add_item(job, draft);
  for (int id = first; id < added->id; id++) {
    PUSH(job->made->graph->memory, added->control_dependencies, job->made->items.items[id]);
  }
}

static void add_transfer(scheduler *job, buffer *from, buffer *to) {
  add_item(job, (item){ITEM_TRANSFER, .transfer = {from, to}});
}

/* Follows the last reader of a weight, so that weights are never resident twice over. */
static void release_weight(scheduler *job, const weight *done) {
  if (!job->request->is_set_up || !done->is_mapped) return;
  if (!job->request->machine->shares_host_memory) {
    add_after(job, job->made->items.count - 1,
              (item){ITEM_SYNC, .sync = {SYNC_EVENT, SCOPE_DEVICE}});
  }
  host_callback release = {"drop_pages", drop_pages, done->bytes, done->size_bytes};
  add_after(job, job->made->items.count - 1, (item){ITEM_CALLBACK, .callback = release});
}

/* ---- Buffers */

static buffer *source_buffer(scheduler *job, const node *source) {
  if (source->op == OP_WEIGHT) return add_buffer(job, source, STORAGE_WEIGHT, 0);
  return add_buffer(job, source, source->op == OP_INPUT ? STORAGE_INPUT : STORAGE_PREPARED,
                    source->as.number);
}

static buffer *upload(scheduler *job, const node *source, buffer *to) {
  add_transfer(job, source_buffer(job, source), to);
  if (source->op == OP_WEIGHT) release_weight(job, source->as.weight);
  return to;
}

static bool must_upload(const scheduler *job, const node *x) {
  return !job->request->machine->shares_host_memory && (x->op == OP_INPUT || x->op == OP_WEIGHT);
}

static buffer *buffer_of(scheduler *job, const node *x) {
  buffer **found = &job->buffers[x->id];
  if (*found) return *found;
  if (node_class(x) == CLASS_STORED && !must_upload(job, x)) return *found = source_buffer(job, x);
  *found = add_buffer(job, x, STORAGE_TEMPORARY, 0);
  return must_upload(job, x) ? upload(job, x, *found) : *found;
}

/* A computed output goes straight to its place, if kernels can reach that. */
static buffer **place_outputs(scheduler *job) {
  const port_list *outputs = &job->fused.whole->outputs;
  bool is_set_up = job->request->is_set_up;
  buffer **places = NEW_ARRAY(job->fused.scratch, buffer *, outputs->count);
  for (int i = 0; i < outputs->count; i++) {
    const node *x = outputs->items[i].value;
    places[i] = add_buffer(job, x, is_set_up ? STORAGE_PREPARED : STORAGE_OUTPUT, i);
    if (job->buffers[x->id] || !(is_set_up || job->request->machine->shares_host_memory)) continue;
    if (must_upload(job, x)) job->buffers[x->id] = upload(job, x, places[i]);
    if (node_class(x) != CLASS_STORED) job->buffers[x->id] = places[i];
  }
  return places;
}

static void bind_pieces(scheduler *job, const node *whole) {
  const expr *start = graph_number(whole->graph, 0);
  for (int i = 0; i < whole->input_count; i++) {
    const node *piece = whole->inputs[i];
    buffer *part =
        buffer_part(whole->graph, buffer_of(job, whole), piece->shape, whole->as.axis, start);
    job->fused.notes[whole->id].writers.items[i]->writes.items[0].buffer = list_buffer(job, part);
    start = expr_add(start, node_dim(piece, whole->as.axis));
  }
}

static void add_kernel(scheduler *job, kernel *added) {
  FOR_EACH (read, added->reads) read->buffer = buffer_of(job, read->value);
  FOR_EACH (write, added->writes) {
    if (!write->buffer) write->buffer = buffer_of(job, write->value);
  }
  find_twin(added, &job->twins, job->request->machine);
  if (added->twin == added) plan_kernel(added, job->request);
  add_item(job, (item){ITEM_KERNEL, .kernel = added});
  FOR_EACH (read, added->reads) {
    if (--job->reads_left[read->value->id] == 0 && read->buffer->weight) {
      release_weight(job, read->buffer->weight);
    }
  }
}

static void add_body(scheduler *job, kernel_list kernels) {
  FOR_EACH (next, job->fused.order) {
    if ((*next)->op == OP_INPUT) buffer_of(job, *next);
    if (job->fused.notes[(*next)->id].writers.count > 1) bind_pieces(job, *next);
  }
  FOR_EACH (next, kernels) {
    FOR_EACH (read, (*next)->reads) job->reads_left[read->value->id]++;
  }
  job->made->first_body_item = job->made->items.count;
  FOR_EACH (next, kernels) add_kernel(job, *next);
  job->made->end_body_item = job->made->items.count;

  /* The body can be run again without its uploads. */
  for (int id = 0; id < job->made->first_body_item && !job->request->is_set_up; id++) {
    job->made->items.items[id]->transfer.to->last_item =
        (int)larger(id, job->made->end_body_item - 1);
  }
}

static void deliver_outputs(scheduler *job, buffer *const *places) {
  const port_list *outputs = &job->fused.whole->outputs;
  for (int i = 0; i < outputs->count; i++) {
    const node *x = outputs->items[i].value;
    if (job->buffers[x->id] == places[i] || expr_is(node_element_count(x), 0)) continue;
    add_transfer(job, buffer_of(job, x), places[i]);
  }
  sync_kind kind = job->request->machine->shares_host_memory ? SYNC_FENCE : SYNC_BARRIER;
  int last = (int)larger(0, smaller(job->made->end_body_item, job->made->items.count - 1));
  add_after(job, last, (item){ITEM_SYNC, .sync = {kind, SCOPE_SYSTEM}});
}

schedule *schedule_function(const function *whole, const schedule_request *request) {
  graph *owner = whole->graph;
  arena *scratch = arena_create_child(owner->memory);
  scheduler job = {
      .request = request,
      .fused = {scratch, whole, function_order(whole, scratch),
                NEW_ARRAY(scratch, fusion_note, owner->node_count)},
      .made = NEW(owner->memory, schedule),
      .buffers = NEW_ARRAY(scratch, buffer *, owner->node_count),
      .reads_left = NEW_ARRAY(scratch, int, owner->node_count),
      .twins = {.memory = scratch},
  };
  job.made->graph = owner;
  grow_groups(&job.fused);
  choose_stored_values(&job.fused);
  kernel_list kernels = assemble_kernels(&job.fused);

  buffer **places = place_outputs(&job);
  add_body(&job, kernels);
  deliver_outputs(&job, places);
  arena_destroy(scratch);
  return job.made;
}
