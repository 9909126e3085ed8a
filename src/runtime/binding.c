#include "runtime/binding.h"

#include "base/shape.h"
#include "runtime/memory_plan.h"
#include "runtime/world/world.h"

static int64_t evaluate(const binding *bound, const expr *value) {
  return expr_evaluate(value, bound->sizes);
}

bool step_is_taken(const program *steps, const step *next, const int64_t *sizes) {
  if (next->guard && expr_evaluate(next->guard, sizes) < 0) return false;
  if (next->kind == STEP_LAUNCH) return expr_evaluate(next->launch.blocks, sizes) > 0;
  if (next->kind != STEP_TRANSFER) return true;
  return expr_evaluate(steps->slots.items[next->transfer.from].size_bytes, sizes) > 0;
}

static bool is_skipped(const binding *bound, const step *next) {
  return !step_is_taken(bound->steps, next, bound->sizes);
}

static int64_t fault_bytes(const binding *bound) {
  return bound->steps->fault_sites.count * (int64_t)sizeof(fault_record);
}

/* ---- Planning */

static void measure_slot(binding *bound, int number) {
  const expr *size_bytes = bound->steps->slots.items[number].size_bytes;
  if (size_bytes) bound->slot_bytes[number] = larger(evaluate(bound, size_bytes), 0);
}

static void measure_used_slots(binding *bound) {
  FOR_EACH (next, bound->steps->steps) {
    if (is_skipped(bound, next)) continue;
    if (next->kind == STEP_LAUNCH) {
      FOR_EACH (number, next->launch.slots) measure_slot(bound, *number);
    } else if (next->kind == STEP_TRANSFER) {
      measure_slot(bound, next->transfer.from);
      measure_slot(bound, next->transfer.to);
    } else if (next->kind == STEP_START) {
      FOR_EACH (member, next->exchange->members) {
        measure_slot(bound, member->slots.from);
        measure_slot(bound, member->slots.to);
      }
    }
  }
}

static placement *list_temporaries(const binding *bound, arena *scratch) {
  int count = bound->steps->slots.count;
  placement *buffers = NEW_ARRAY(scratch, placement, count);
  for (int i = 0; i < count; i++) {
    const slot *held = &bound->steps->slots.items[i];
    if (held->kind != SLOT_TEMPORARY || bound->slot_bytes[i] == 0) continue;
    buffers[i] = (placement){bound->slot_bytes[i], held->first_step, held->last_step, 0};
  }
  return buffers;
}

static bool borrow_offsets(binding *bound, const binding *earlier) {
  for (int i = 0; i < bound->steps->slots.count; i++) {
    if (bound->steps->slots.items[i].kind != SLOT_TEMPORARY) continue;
    if (bound->slot_bytes[i] != earlier->slot_bytes[i]) return false;
    bound->slot_offsets[i] = earlier->slot_offsets[i];
  }
  bound->arena_bytes = earlier->arena_bytes;
  return true;
}

static void plan_temporaries(binding *bound) {
  arena *scratch = arena_create_child(bound->work.memory);
  int count = bound->steps->slots.count;
  placement *buffers = list_temporaries(bound, scratch);
  bound->arena_bytes = plan_memory(scratch, buffers, count);
  for (int i = 0; i < count; i++) bound->slot_offsets[i] = buffers[i].offset;
  arena_destroy(scratch);
}

static void plan_outputs(binding *bound) {
  int count = bound->code->compiled->output_count;
  int64_t *output_bytes = NEW_ARRAY(bound->work.memory, int64_t, count);
  FOR_EACH (held, bound->steps->slots) {
    if (held->kind != SLOT_OUTPUT) continue;
    output_bytes[held->number] =
        clamp(evaluate(bound, held->size_bytes), output_bytes[held->number], ABSURD_BYTES);
  }
  int64_t offset = 0;
  for (int number = 0; number < count; number++) {
    bound->output_offsets[number] = offset;
    offset = offset_after(offset, output_bytes[number]);
    bound->output_bytes = smaller(bound->output_bytes + output_bytes[number], ABSURD_BYTES);
  }
  bound->fault_offsets[MEMORY_HOST] = offset;
}

binding *binding_plan(arena *memory, const executable *code, const program *steps,
                      const int64_t *sizes, const binding *earlier) {
  binding *bound = NEW(memory, binding);
  size_t size_count = sizes ? (size_t)code->compiled->size_count : 0;
  *bound = (binding){
      .code = code,
      .steps = steps,
      .sizes = sizes ? arena_copy(memory, sizes, size_count * sizeof *sizes) : NULL,
      .slot_bytes = NEW_ARRAY(memory, int64_t, steps->slots.count),
      .slot_offsets = NEW_ARRAY(memory, int64_t, steps->slots.count),
      .output_offsets = NEW_ARRAY(memory, int64_t, code->compiled->output_count),
      .work.memory = memory,
      .effects.memory = memory,
  };
  measure_used_slots(bound);
  if (!earlier || !borrow_offsets(bound, earlier)) plan_temporaries(bound);
  bound->fault_offsets[MEMORY_DEVICE] = bound->arena_bytes;
  plan_outputs(bound);
  for (int kind = 0; kind < COUNT_OF(bound->block_bytes); kind++) {
    bound->block_bytes[kind] = offset_after(bound->fault_offsets[kind], fault_bytes(bound));
  }
  return bound;
}

program_memory plan_program(arena *memory, const package *compiled, const int64_t *sizes) {
  const binding *bound =
      binding_plan(memory, &(executable){.compiled = compiled}, &compiled->main, sizes, NULL);
  int count = compiled->main.slots.count;
  program_memory made = {list_temporaries(bound, memory), count, bound->arena_bytes,
                         bound->output_bytes};
  for (int i = 0; i < count; i++) made.buffers[i].offset = bound->slot_offsets[i];
  return made;
}

/* ---- Commands */

static fault_record *fault_records(const binding *bound, memory_kind kind) {
  return (fault_record *)(bound->blocks[kind] + bound->fault_offsets[kind]);
}

static bool is_on_host(const slot *held) {
  return held->kind == SLOT_INPUT || held->kind == SLOT_OUTPUT || held->kind == SLOT_WEIGHT;
}

static void bind_slot(binding *bound, int number, argument *place) {
  const slot *held = &bound->steps->slots.items[number];
  switch (held->kind) {
    case SLOT_INPUT:
    case SLOT_RESIDENT: PUSH(bound->work.memory, bound->input_uses, {place, held->number}); break;
    case SLOT_OUTPUT:
      place->address = bound->blocks[MEMORY_HOST] + bound->output_offsets[held->number];
      break;
    case SLOT_WEIGHT: place->address = (void *)held->bytes; break;
    case SLOT_PREPARED: place->address = bound->code->prepared[held->number]; break;
    case SLOT_TEMPORARY:
      place->address = bound->blocks[MEMORY_DEVICE] + bound->slot_offsets[number];
      break;
    case SLOT_FAULTS: place->address = fault_records(bound, MEMORY_DEVICE) + held->number; break;
  }
}

static command *add_command(binding *bound, command_kind kind, int step, int argument_count) {
  batch *work = bound->filling;
  argument *arguments = NEW_ARRAY(work->memory, argument, argument_count);
  PUSH(work->memory, work->commands,
       {.kind = kind, .step = step, .arguments = arguments, .argument_count = argument_count});
  return &LAST(work->commands);
}

static void add_launch(binding *bound, int step, const launch *call) {
  command *added = add_command(bound, COMMAND_LAUNCH, step, call->slots.count + call->sizes.count);
  added->launch.kernel = bound->code->kernels[call->entry_point];
  added->launch.name = bound->code->compiled->entry_points.items[call->entry_point].name;
  added->launch.blocks = evaluate(bound, call->blocks);
  added->launch.threads = call->threads;
  added->launch.shared_bytes = call->shared_bytes;
  added->launch.order = call->order;
  added->launch.map_count = call->map_count;
  added->launch.source = call;
  added->launch.slot_bytes = bound->slot_bytes;
  argument *next = added->arguments;
  FOR_EACH (number, call->slots) bind_slot(bound, *number, next++);
  FOR_EACH (size, call->sizes) next++->size = evaluate(bound, *size);
  bound->launches++;
}

static void add_transfer(binding *bound, int step, transfer move) {
  ENSURE(bound->slot_bytes[move.from] <= bound->slot_bytes[move.to]);
  command *added = add_command(bound, COMMAND_COPY, step, 2);
  added->span.size_bytes = bound->slot_bytes[move.from];
  added->span.to_host = is_on_host(&bound->steps->slots.items[move.to]);
  added->span.from_host = is_on_host(&bound->steps->slots.items[move.from]);
  bind_slot(bound, move.to, &added->arguments[0]);
  bind_slot(bound, move.from, &added->arguments[1]);
}

static void add_shipment(binding *bound, const exchange *what) {
  arena *memory = bound->work.memory;
  shipment *made = NEW(memory, shipment);
  *made = (shipment){what, .parcels = NEW_ARRAY(memory, parcel, what->members.count)};
  parcel *next = made->parcels;
  FOR_EACH (member, what->members) {
    bind_slot(bound, member->slots.from, &next->from);
    bind_slot(bound, member->slots.to, &next->to);
    next++->count = bound->slot_bytes[member->slots.from] / dtype_bytes(what->dtype);
  }
  PUSH(memory, bound->shipments, made);
}

static void add_junction(binding *bound, const step *at) {
  ENSURE(bound->filling == &bound->work);
  if (at->kind == STEP_START) add_shipment(bound, at->exchange);
  PUSH(bound->work.memory, bound->junctions,
       {bound->work.commands.count, bound->shipments.items[at->exchange->number],
        at->kind == STEP_START});
}

/* A queue keeps its order and a run ends with a wait, so only a callback can tell whether a
 * synchronisation took place. */
static bool is_observable(const binding *bound, int number) {
  const step *steps = bound->steps->steps.items;
  synchronisation sync = steps[number].sync;
  bool reaches_host = sync.kind == SYNC_BARRIER && sync.scope == SCOPE_SYSTEM;
  return number < bound->last_callback && (sync.kind == SYNC_EVENT || reaches_host);
}

static void add_steps(binding *bound, int first, int end) {
  for (int number = first; number < end; number++) {
    const step *next = &bound->steps->steps.items[number];
    if (is_skipped(bound, next)) continue;
    switch (next->kind) {
      case STEP_LAUNCH: add_launch(bound, number, &next->launch); break;
      case STEP_TRANSFER: add_transfer(bound, number, next->transfer); break;
      case STEP_SYNC:
        if (is_observable(bound, number)) add_command(bound, COMMAND_MARK, number, 0);
        break;
      case STEP_START:
      case STEP_WAIT: add_junction(bound, next); break;
      case STEP_CALLBACK:
        add_command(bound, COMMAND_CALL, number, 0)->callback = next->callback;
        break;
    }
  }
}

static void add_fault_reset(binding *bound) {
  command *added = add_command(bound, COMMAND_ZERO, -1, 1);
  added->arguments[0].address = fault_records(bound, MEMORY_DEVICE);
  added->span.size_bytes = fault_bytes(bound);
}

static void add_fault_readback(binding *bound) {
  command *added = add_command(bound, COMMAND_COPY, -1, 2);
  added->arguments[0].address = fault_records(bound, MEMORY_HOST);
  added->arguments[1].address = fault_records(bound, MEMORY_DEVICE);
  added->span.size_bytes = fault_bytes(bound);
  added->span.to_host = true;
}

/* Makes a batch of the steps from `first` up to `end`. */
static void fill_batch(binding *bound, int first, int end) {
  int first_body = (int)clamp(bound->steps->first_body_step, first, end);
  int end_body = (int)clamp(bound->steps->end_body_step, first, end);
  add_steps(bound, first, first_body);
  bound->filling->first_body = bound->filling->commands.count;
  add_steps(bound, first_body, end_body);
  bound->filling->end_body = bound->filling->commands.count;
  add_steps(bound, end_body, end);
}

void binding_place(binding *bound, char *device_block, char *host_block) {
  const program *steps = bound->steps;
  ENSURE(steps->first_body_step <= steps->end_body_step);
  ENSURE(steps->end_body_step <= steps->steps.count);
  bound->blocks[MEMORY_DEVICE] = device_block;
  bound->blocks[MEMORY_HOST] = host_block;
  for (int number = 0; number < steps->steps.count; number++) {
    if (steps->steps.items[number].kind == STEP_CALLBACK) bound->last_callback = number;
  }
  bool can_fault = steps->fault_sites.count > 0;
  int end = can_fault && steps->first_effect_step ? steps->first_effect_step : steps->steps.count;
  bound->filling = &bound->work;
  if (can_fault) add_fault_reset(bound);
  fill_batch(bound, 0, end);
  if (can_fault) add_fault_readback(bound);
  if (bound->code->on->driver->overlaps) find_overlaps(bound, &bound->work);
  bound->filling = &bound->effects;
  fill_batch(bound, end, steps->steps.count);
  if (bound->junctions.count > 0) {
    bound->exchanges = relay_create(bound->code->on, &bound->work, bound->junctions, bound->sizes);
  }
}

/* ---- Running */

static void raise_first_fault(void *state) {
  const binding *bound = state;
  const fault_record *record = fault_records(bound, MEMORY_HOST);
  FOR_EACH (site, bound->steps->fault_sites) {
    if (record->happened) raise_bad_index(site->where, record->index, evaluate(bound, site->limit));
    record++;
  }
}

static void run_batch(const binding *bound, void *queue, batch *work, const atomic_bool *cancel) {
  const device *on = bound->code->on;
  bool is_watched = bound->steps->watcher.after || on->is_traced;
  if (!(is_watched ? run_watched(bound, queue, work, cancel)
                   : on->driver->run(queue, work, cancel))) {
    raise_error(TN_ERROR_CANCELLED, "the run was cancelled");
  }
}

typedef struct relayed_run {
  const binding *bound;
  void *queue;
} relayed_run;

/* A rank cannot be cancelled alone, since the others would wait for it. */
static void run_leg(void *state, batch *leg) {
  const relayed_run *job = state;
  run_batch(job->bound, job->queue, leg, NULL);
}

void binding_run(binding *bound, void *queue, const void *const *inputs,
                 const atomic_bool *cancel) {
  FOR_EACH (use, bound->input_uses) {
    use->place->address = (void *)inputs[use->number];
  }
  if (bound->exchanges) {
    relay_run(bound->exchanges, run_leg, &(relayed_run){bound, queue});
    world_attempt(raise_first_fault, bound); /* one rank's fault has reached all the others' sums */
  } else {
    run_batch(bound, queue, &bound->work, cancel);
    raise_first_fault(bound);
  }
  if (bound->effects.commands.count > 0) run_batch(bound, queue, &bound->effects, NULL);
}
