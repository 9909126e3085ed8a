/* A schedule, with its kernels built, as a program for the runtime. */
#include "compile/stage.h"
#include "graph/origin.h"
#include "runtime/precedence.h"

/* Where commands overlap, one that took over another's memory would have to wait for it. So small
 * temporaries linger. */
static int last_item_of(const buffer *of, const schedule *planned, const target *machine) {
  enum { SMALL_BYTES = 64 << 10 };
  bool lingers =
      machine->language == LANGUAGE_CUDA && buffer_size_bytes(of)->bounds.max <= SMALL_BYTES;
  return (int)smaller(of->last_item + (lingers ? MOST_AT_ONCE : 0), planned->items.count - 1);
}

static slot slot_for(const buffer *of, int last_item, const int *first_steps) {
  static const slot_kind kinds[] = {[STORAGE_TEMPORARY] = SLOT_TEMPORARY,
                                    [STORAGE_INPUT] = SLOT_INPUT,
                                    [STORAGE_OUTPUT] = SLOT_OUTPUT,
                                    [STORAGE_WEIGHT] = SLOT_WEIGHT,
                                    [STORAGE_PREPARED] = SLOT_PREPARED};
  slot made = {kinds[of->storage], of->number, of->weight ? of->weight->bytes : NULL,
               .size_bytes = buffer_size_bytes(of)};
  if (of->is_resident) made.kind = SLOT_RESIDENT;
  if (of->first_item >= 0) {
    made.first_step = first_steps[of->first_item];
    made.last_step = first_steps[last_item + 1] - 1;
  }
  return made;
}

typedef struct translation {
  arena *memory;
  program made;
  int *slots; /* by buffer id */
} translation;

static int add_fault_records(translation *job, node_list gathers) {
  const expr *size_bytes =
      graph_number(gathers.items[0]->graph, 2 * (int64_t)sizeof(int64_t) * gathers.count);
  PUSH(job->memory, job->made.slots,
       (slot){SLOT_FAULTS, job->made.fault_sites.count, .size_bytes = size_bytes});
  FOR_EACH (next, gathers) {
    const node *gather = *next;
    PUSH(job->memory, job->made.fault_sites,
         (fault_site){origin_string(node_origin(gather), job->memory), node_index_limit(gather)});
  }
  return job->made.slots.count - 1;
}

static expr_list size_arguments(translation *job, const kernel *of, expr_list parameters) {
  late_number start = of->writes.items[0].buffer->layout.start;
  expr_list arguments = {0};
  FOR_EACH (size, parameters)
    PUSH(job->memory, arguments, *size == start.variable ? start.value : *size);
  return arguments;
}

static void add_launches(translation *job, const item *from, const kernel_library *library) {
  const kernel *of = from->kernel;
  launch call = {0};
  bool is_source = kernel_is_source(of); /* which takes an input as often as it is given */
  for (int i = 0; i < (is_source ? of->anchor->input_count : of->reads.count); i++) {
    const binding *read =
        is_source ? kernel_find_read(of, of->anchor->inputs[i]) : &of->reads.items[i];
    PUSH(job->memory, call.slots, job->slots[read->buffer->alias_group->id]);
  }
  call.read_count = call.slots.count;
  FOR_EACH (write, of->writes)
    PUSH(job->memory, call.slots, job->slots[write->buffer->alias_group->id]);
  node_list gathers = kernel_gathers(of, job->memory);
  if (gathers.count > 0) PUSH(job->memory, call.slots, add_fault_records(job, gathers));

  call.entry_point = *(const int *)table_find(&library->first_built, &of->twin, sizeof(kernel *));
  FOR_EACH (variant, of->twin->plans) {
    const built_kernel *built = &library->kernels.items[call.entry_point];
    call.sizes = size_arguments(job, of, built->sizes);
    call.blocks = built->blocks;
    call.threads = built->threads;
    call.shared_bytes = built->shared_bytes;
    call.order = built->order;
    call.map_count = built->map_count;
    PUSH(job->memory, job->made.steps,
         (step){STEP_LAUNCH, variant->guard, .launch = call, .item = from->id});
    call.entry_point++;
  }
}

static const exchange *exchange_for(const translation *job, const bucket *of) {
  exchange *made = NEW(job->memory, exchange);
  *made = (exchange){of->number, of->how, .dtype = of->members.items[0].from->dtype};
  FOR_EACH (member, of->members) {
    transfer slots = {job->slots[member->from->id], job->slots[member->to->id]};
    PUSH(job->memory, made->members, (exchange_member){slots, &member->from->layout.dims});
  }
  return made;
}

static void add_steps(translation *job, const item *of, const kernel_library *library) {
  step added;
  switch (of->kind) {
    case ITEM_KERNEL: add_launches(job, of, library); return;
    case ITEM_TRANSFER:
      added = (step){STEP_TRANSFER, .transfer = {job->slots[of->transfer.from->id],
                                                 job->slots[of->transfer.to->id]}};
      break;
    case ITEM_START: added = (step){STEP_START, .exchange = exchange_for(job, of->bucket)}; break;
    case ITEM_WAIT: added = (step){STEP_WAIT, .exchange = exchange_for(job, of->bucket)}; break;
    case ITEM_SYNC: added = (step){STEP_SYNC, .sync = of->sync}; break;
    case ITEM_CALLBACK: added = (step){STEP_CALLBACK, .callback = of->callback}; break;
  }
  added.item = of->id;
  PUSH(job->memory, job->made.steps, added);
}

program build_host_program(const schedule *planned, const kernel_library *library,
                           const target *machine) {
  arena *memory = planned->graph->memory;
  int *first_steps = NEW_ARRAY(memory, int, planned->items.count + 1);
  FOR_EACH (next, planned->items) {
    int steps = (*next)->kind == ITEM_KERNEL ? (*next)->kernel->twin->plans.count : 1;
    first_steps[(*next)->id + 1] = first_steps[(*next)->id] + steps;
  }
  translation job = {memory, .slots = NEW_ARRAY(memory, int, planned->buffers.count)};
  FOR_EACH (next, planned->buffers) {
    if ((*next)->alias_group != *next) continue;
    job.slots[(*next)->id] = job.made.slots.count;
    PUSH(memory, job.made.slots,
         slot_for(*next, last_item_of(*next, planned, machine), first_steps));
  }
  FOR_EACH (next, planned->items) add_steps(&job, *next, library);
  job.made.first_body_step = first_steps[planned->first_body_item];
  job.made.end_body_step = first_steps[planned->end_body_item];
  job.made.first_effect_step = first_steps[planned->first_effect_item];
  return job.made;
}
