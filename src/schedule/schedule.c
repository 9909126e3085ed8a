/* Builds a schedule: buffers for the stored values, the kernels in order, and around them the
 * transfers, synchronisations and callbacks that the target needs. */
#include "base/pages.h"
#include "schedule/overlap.h"
#include "schedule/planners.h"
#include "schedule/tuning.h"
#include "schedule/updates.h"

enum { OWN_ALIGNMENT = 128 };

typedef struct scheduler {
  const schedule_request *request;
  fusion fused;
  schedule *made;
  buffer **buffers;        /* by node id: where kernels find a stored value */
  int *reads_left;         /* by node id: kernels that have yet to read a weight */
  LIST(item_list) writers; /* by buffer id */
  LIST(item_list) readers; /* likewise */
  table twins;
  update_plan updates;
  buffer **places;    /* by output: where it must end up */
  buffer **set_aside; /* by node id: a copy of an input that is both replaced and an output */
  LIST(const weight *) released; /* the large ones */
  item_list starts;              /* of the buckets so far */
  int landed_count;              /* how many of those have been waited for */
} scheduler;

static buffer *list_buffer(scheduler *job, buffer *added) {
  added->id = job->made->buffers.count;
  PUSH(job->made->graph->memory, job->made->buffers, added);
  PUSH(job->fused.scratch, job->writers, (item_list){0});
  PUSH(job->fused.scratch, job->readers, (item_list){0});
  return added;
}

static buffer *add_buffer(scheduler *job, const node *held, storage kind, int number) {
  buffer *added = buffer_create(held->graph, held->dtype, held->shape, MEMORY_GLOBAL);
  added->storage = kind;
  added->held = held;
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

static void follow_readers(const use *by, const buffer *replaced) {
  FOR_EACH (reader, by->job->readers.items[replaced->id]) {
    if (*reader == by->user) continue;
    PUSH(by->job->made->graph->memory, by->user->control_dependencies, *reader);
  }
}

static void record_use(buffer *touched, bool is_written, void *state) {
  const use *by = state;
  buffer *owner = touched->alias_group;
  item_list *writers = &by->job->writers.items[owner->id];
  if (owner->first_item < 0) owner->first_item = by->user->id;
  owner->last_item = by->user->id;
  if (is_written) {
    PUSH(by->job->fused.scratch, *writers, by->user);
    if (owner->replaced) follow_readers(by, owner->replaced);
    return;
  }
  PUSH(by->job->fused.scratch, by->job->readers.items[owner->id], by->user);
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

/* The callback comes once the latest item is done. */
static void add_callback(scheduler *job, host_callback callback) {
  int latest = (int)larger(0, job->made->items.count - 1);
  if (!job->request->machine->shares_host_memory) {
    add_after(job, latest, (item){ITEM_SYNC, .sync = {SYNC_EVENT, SCOPE_DEVICE}});
    latest = job->made->items.count - 1;
  }
  add_after(job, latest, (item){ITEM_CALLBACK, .callback = callback});
}

static void add_drop(scheduler *job, const weight *done) {
  add_callback(job, (host_callback){"drop_pages", drop_pages, done->bytes, done->size_bytes});
}

/* Follows the last reader of a weight, so that weights are never resident twice over. Reading a
 * page brings back those around it, so neighbours that went earlier go again. */
static void release_weight(scheduler *job, const weight *done) {
  enum { MOST_NEIGHBOURS = 32 };
  if (!job->request->is_set_up || !done->is_mapped) return;
  add_drop(job, done);
  uintptr_t start = (uintptr_t)done->bytes - FAULT_REACH_BYTES;
  uintptr_t end = (uintptr_t)done->bytes + done->size_bytes + FAULT_REACH_BYTES;
  for (int i = (int)larger(0, job->released.count - MOST_NEIGHBOURS); i < job->released.count;
       i++) {
    const weight *earlier = job->released.items[i];
    uintptr_t first = (uintptr_t)earlier->bytes;
    if (first < end && first + earlier->size_bytes > start) add_drop(job, earlier);
  }
  if (done->size_bytes >= SMALL_MAPPING_BYTES) PUSH(job->fused.scratch, job->released, done);
}

/* ---- Buffers */

static buffer *source_buffer(scheduler *job, const node *source) {
  if (source->op == OP_WEIGHT) return add_buffer(job, source, STORAGE_WEIGHT, 0);
  if (source->op == OP_PREPARED)
    return add_buffer(job, source, STORAGE_PREPARED, source->as.number);
  buffer *input = add_buffer(job, source, STORAGE_INPUT, source->as.number);
  input->is_resident = job->request->destinations;
  const bool *is_unaligned = job->fused.whole->graph->unaligned_inputs;
  if (input->is_resident && !job->request->machine->shares_host_memory &&
      !(is_unaligned && is_unaligned[source->as.number])) {
    input->layout.alignment_bytes = OWN_ALIGNMENT;
  }
  return input;
}

static buffer *upload(scheduler *job, const node *source, buffer *to) {
  add_transfer(job, source_buffer(job, source), to);
  if (source->op == OP_WEIGHT) release_weight(job, source->as.weight);
  return to;
}

static bool must_upload(const scheduler *job, const node *x) {
  bool is_on_host = x->op == OP_WEIGHT || (x->op == OP_INPUT && !job->request->destinations);
  return is_on_host && !job->request->machine->shares_host_memory;
}

static buffer *buffer_of(scheduler *job, const node *x) {
  buffer **found = &job->buffers[x->id];
  if (*found) return *found;
  if (node_class(x) == CLASS_STORED && !must_upload(job, x)) return *found = source_buffer(job, x);
  *found = add_buffer(job, x, STORAGE_TEMPORARY, 0);
  return must_upload(job, x) ? upload(job, x, *found) : *found;
}

static buffer *add_place(scheduler *job, int output) {
  const function *whole = job->fused.whole;
  const node *x = whole->outputs.items[output].value;
  if (job->request->is_set_up) return add_buffer(job, x, STORAGE_PREPARED, output);
  buffer *place = add_buffer(job, x, STORAGE_OUTPUT, output);
  const destination *to = job->request->destinations ? &job->request->destinations[output] : NULL;
  if (!to || to->kind == TO_HOST) return place;
  place->is_resident = true;
  place->number = to->kind == TO_INPUT ? to->input : whole->inputs.count + output;
  if (to->kind != TO_INPUT) return place;
  place->replaced = buffer_of(job, whole->inputs.items[to->input].value);
  if (whole->graph->unaligned_inputs && whole->graph->unaligned_inputs[to->input])
    place->layout.alignment_bytes = 1;
  return place;
}

/* A computed output goes straight to its place, if kernels can reach that and it is safe. */
static void place_outputs(scheduler *job) {
  const port_list *outputs = &job->fused.whole->outputs;
  job->places = NEW_ARRAY(job->fused.scratch, buffer *, outputs->count);
  for (int i = 0; i < outputs->count; i++) {
    const node *x = outputs->items[i].value;
    buffer *place = job->places[i] = add_place(job, i);
    if (job->updates.is_in_place[i]) job->buffers[x->id] = place;
    bool is_reached =
        job->request->is_set_up || place->is_resident || job->request->machine->shares_host_memory;
    if (job->buffers[x->id] || place->replaced || !is_reached) continue;
    if (must_upload(job, x) || (job->request->is_set_up && x->op == OP_WEIGHT))
      job->buffers[x->id] = upload(job, x, place);
    if (node_class(x) != CLASS_STORED) job->buffers[x->id] = place;
  }
}

/* ---- Outputs that no kernel has put in their places */

static void set_replaced_outputs_aside(scheduler *job) {
  const function *whole = job->fused.whole;
  bool *is_replaced = NEW_ARRAY(job->fused.scratch, bool, whole->inputs.count);
  for (int i = 0; i < whole->outputs.count; i++) {
    if (job->places[i]->replaced) is_replaced[job->places[i]->number] = true;
  }
  FOR_EACH (output, whole->outputs) {
    const node *x = output->value;
    if (x->op != OP_INPUT || !is_replaced[x->as.number] || job->set_aside[x->id]) continue;
    job->set_aside[x->id] = add_buffer(job, x, STORAGE_TEMPORARY, 0);
    add_transfer(job, buffer_of(job, x), job->set_aside[x->id]);
  }
}

static void deliver_output(scheduler *job, int output) {
  const node *x = job->fused.whole->outputs.items[output].value;
  if (job->buffers[x->id] == job->places[output] || expr_is(node_element_count(x), 0)) return;
  buffer *copy = job->set_aside[x->id];
  add_transfer(job, copy ? copy : buffer_of(job, x), job->places[output]);
}

static void deliver_to_host(scheduler *job) {
  const destination *destinations = job->request->destinations;
  for (int i = 0; i < job->fused.whole->outputs.count; i++) {
    if (job->places[i]->is_resident) continue;
    deliver_output(job, i);
    if (destinations) add_callback(job, destinations[i].callback);
  }
  sync_kind kind = job->request->machine->shares_host_memory ? SYNC_FENCE : SYNC_BARRIER;
  int last = (int)larger(0, smaller(job->made->end_body_item, job->made->items.count - 1));
  add_after(job, last, (item){ITEM_SYNC, .sync = {kind, SCOPE_SYSTEM}});
}

/* ---- Collectives */

/* Buckets share one channel, so they land in the order in which they started. */
static void wait_for_buckets(scheduler *job, int count) {
  for (; job->landed_count < count; job->landed_count++) {
    item *start = job->starts.items[job->landed_count];
    item *wait = add_item(job, (item){ITEM_WAIT, .bucket = start->bucket});
    PUSH(job->made->graph->memory, wait->control_dependencies, start);
  }
}

static void wait_for_reads(scheduler *job, const kernel *reader) {
  FOR_EACH (read, reader->reads) {
    if (read->value->op != OP_COLLECTIVE) continue;
    const item *writer = LAST(job->writers.items[buffer_of(job, read->value)->id]);
    wait_for_buckets(job, writer->bucket->number + 1);
  }
}

/* A gradient is summed where it lies. */
static passage place_collective(scheduler *job, const node *y) {
  const node *x = y->inputs[0];
  buffer *from = buffer_of(job, x);
  bool is_spare = from->storage == STORAGE_TEMPORARY && job->fused.uses[x->id] == 1 &&
                  node_class(x) != CLASS_STORED;
  if (is_spare && y->as.collective.how.kind == ALL_REDUCE && !job->buffers[y->id]) {
    job->buffers[y->id] = from;
  }
  return (passage){from, buffer_of(job, y)};
}

/* Takes the kernels that have the first one's turn, and returns how many those are. */
static int start_bucket(scheduler *job, kernel *const *kernels, int most) {
  arena *memory = job->made->graph->memory;
  bucket *made = NEW(memory, bucket);
  *made = (bucket){job->starts.count, .how = kernels[0]->anchor->as.collective.how};
  item_list makers = {0}; /* of what it overwrites */
  for (int i = 0; i < most && kernel_turn(kernels[i]) == kernel_turn(kernels[0]); i++) {
    wait_for_reads(job, kernels[i]);
    PUSH(memory, made->members, place_collective(job, kernels[i]->anchor));
    FOR_EACH (writer, job->writers.items[LAST(made->members).to->id]) PUSH(memory, makers, *writer);
  }
  item *start = add_item(job, (item){ITEM_START, .data_dependencies = makers, .bucket = made});
  if (made->number > 0) PUSH(memory, start->control_dependencies, LAST(job->starts));
  PUSH(job->fused.scratch, job->starts, start);
  return made->members.count;
}

/* ---- The body */

static void bind_pieces(scheduler *job, const node *whole) {
  graph *owner = whole->graph;
  int axis = whole->as.axis;
  interval places = {0, node_dim(whole, axis)->bounds.max};
  const expr *variable = expr_size(owner->exprs, "start", places, owner->sizes.count);
  const expr *start = graph_number(owner, 0);
  /* A CPU gains little by knowing a place, and each kernel costs its compiler's time. */
  int most_fixed = job->request->machine->warp_size ? MOST_FIXED_PIECES : 2;
  for (int i = 0; i < whole->input_count; i++) {
    const node *piece = whole->inputs[i];
    buffer *all = buffer_of(job, whole);
    buffer *part =
        whole->input_count <= most_fixed
            ? buffer_part(owner, all, piece->shape, axis, start)
            : buffer_movable_part(owner, all, piece->shape, axis, (late_number){variable, start});
    binding *write = job->fused.notes[whole->id].writers.items[i]->writes.items;
    while (write->value != piece) write++;
    write->buffer = list_buffer(job, part);
    start = expr_add(start, node_dim(piece, axis));
  }
}

static void add_kernel(scheduler *job, kernel *added) {
  wait_for_reads(job, added);
  FOR_EACH (read, added->reads) read->buffer = buffer_of(job, read->value);
  FOR_EACH (write, added->writes) {
    if (!write->buffer) write->buffer = buffer_of(job, write->value);
  }
  find_twin(added, &job->twins, job->request->machine);
  if (added->twin == added) plan_as_tuned(added, job->request);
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
  for (int i = 0, end = job->updates.first_late; i < end;) {
    if (kernel_turn(kernels.items[i]) >= 0) {
      i += start_bucket(job, kernels.items + i, end - i);
    } else {
      add_kernel(job, kernels.items[i++]);
    }
  }
  wait_for_buckets(job, job->starts.count);
  set_replaced_outputs_aside(job);
  if (job->request->destinations) job->made->first_effect_item = job->made->items.count;
  for (int i = job->updates.first_late; i < kernels.count; i++) add_kernel(job, kernels.items[i]);
  for (int i = 0; i < job->fused.whole->outputs.count; i++) {
    if (job->places[i]->is_resident) deliver_output(job, i);
  }
  job->made->end_body_item = job->made->items.count;

  /* The body can be run again without its uploads. */
  for (int id = 0; id < job->made->first_body_item && !job->request->is_set_up; id++) {
    job->made->items.items[id]->transfer.to->last_item =
        (int)larger(id, job->made->end_body_item - 1);
  }
}

schedule *schedule_function(const function *whole, const schedule_request *request) {
  graph *owner = whole->graph;
  arena *scratch = arena_create_child(owner->memory);
  scheduler job = {
      .request = request,
      .fused = {scratch, whole, order_by_turns(whole, scratch),
                .notes = NEW_ARRAY(scratch, fusion_note, owner->node_count)},
      .made = NEW(owner->memory, schedule),
      .buffers = NEW_ARRAY(scratch, buffer *, owner->node_count),
      .reads_left = NEW_ARRAY(scratch, int, owner->node_count),
      .set_aside = NEW_ARRAY(scratch, buffer *, owner->node_count),
      .twins = {.memory = scratch},
  };
  job.made->graph = owner;
  job.fused.uses = function_count_uses(whole, job.fused.order, scratch);
  job.fused.machine = request->machine;
  grow_groups(&job.fused);
  choose_stored_values(&job.fused);
  kernel_list kernels = overlap_kernels(&job.fused, assemble_kernels(&job.fused));

  job.updates = plan_updates(&job.fused, kernels, request->destinations);
  for (int i = 0; i < whole->outputs.count; i++) {
    job.updates.is_in_place[i] &= !request->forbids_in_place;
  }
  place_outputs(&job);
  add_body(&job, kernels);
  deliver_to_host(&job);
  arena_destroy(scratch);
  return job.made;
}
