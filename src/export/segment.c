/* One compiled function's host program, as steps of carried/tables.h. */
#include <inttypes.h>

#include "export/carry.h"
#include "export/printer.h"

typedef struct translation {
  table_printer *to;
  const segment *part;
  const program *planned;
  bool uses_gpu;
  lifetime *buffers; /* by slot; then the fault records */
  int64_t fault_bytes;
} translation;

/* ---- Memory */

/* On a GPU, a resident input or output is copied to or from a buffer that lasts the whole run. */
static bool is_staged(const translation *job, const slot *held) {
  int variable = held->number - job->to->whole->inputs.count;
  return job->uses_gpu && held->kind == SLOT_RESIDENT &&
         (variable < 0 || variable >= job->to->whole->variables.count);
}

static amount place_work(translation *job) {
  const program *planned = job->planned;
  int count = planned->slots.count, last_step = planned->steps.count;
  job->buffers = NEW_ARRAY(job->to->memory, lifetime, count + 1);
  for (int n = 0; n < count; n++) {
    const slot *held = &planned->slots.items[n];
    lifetime *buffer = &job->buffers[n];
    if (held->kind == SLOT_TEMPORARY) {
      *buffer = (lifetime){held->size_bytes, held->first_step, .last_step = held->last_step};
    }
    if (is_staged(job, held)) *buffer = (lifetime){held->size_bytes, .last_step = last_step};
  }
  if (job->fault_bytes > 0) {
    job->buffers[count] =
        (lifetime){graph_number(job->part->whole->graph, job->fault_bytes), .last_step = last_step};
  }
  return place_buffers(&job->to->values, job->buffers, count + 1);
}

static const char *location_operand(const translation *job, int number) {
  const location *place = &job->to->locations[number];
  return spell_operand(job->to, place->region, place->offset);
}

static const char *fault_records(const translation *job, int first) {
  amount start = job->buffers[job->planned->slots.count].offset;
  return spell_operand(
      job->to, "WORK",
      amount_plus(&job->to->values, start, fixed_amount(first * (int64_t)FAULT_RECORD_BYTES)));
}

static const char *slot_operand(const translation *job, int number) {
  const slot *held = &job->planned->slots.items[number];
  int64_t offset = 0;
  switch (held->kind) {
    case SLOT_INPUT:
    case SLOT_RESIDENT:
      if (!is_staged(job, held)) return location_operand(job, held->number);
      return spell_operand(job->to, "WORK", job->buffers[number].offset);
    case SLOT_OUTPUT: return location_operand(job, job->part->first_cell + held->number);
    case SLOT_TEMPORARY: return spell_operand(job->to, "WORK", job->buffers[number].offset);
    case SLOT_FAULTS: return fault_records(job, held->number);
    case SLOT_PREPARED: offset = job->part->prepared_offsets[held->number]; break;
    case SLOT_WEIGHT:
      offset = stored_offset(&job->to->whole->weights, held->bytes, held->size_bytes->constant);
      break;
  }
  return spell_operand(job->to, "WEIGHTS", fixed_amount(offset));
}

/* ---- Steps */

static const char *count_and_guard(table_printer *to, const expr *count, const expr *guard) {
  const char *spelled = format_string(to->memory, ".count = %s", spell_amount(to, count));
  if (!guard) return spelled;
  return format_string(to->memory, "%s, .guard = %s", spelled, spell_amount(to, guard));
}

static void add_launch(const translation *job, const launch *call, const expr *guard) {
  table_printer *to = job->to;
  int number = job->part->first_kernel + call->entry_point;
  text out = {.memory = to->memory};
  text_print(&out, "LAUNCH, \"%s\", %d, %s", to->of->kernel_names.items[number],
             job->uses_gpu ? number % to->of->units.sources.count : number,
             count_and_guard(to, call->blocks, guard));
  if (job->uses_gpu) {
    text_print(&out, ", .threads = %d, .shared_bytes = %" PRId64, call->threads,
               call->shared_bytes);
    if (call->order.cluster > 1) text_print(&out, ", .cluster = %d", call->order.cluster);
    if (call->order.starts_early) text_append(&out, ", .starts_early = 1");
    if (call->map_count) text_print(&out, ", .map_count = %d", call->map_count);
  }
  int count = 0;
  text_append(&out, ",\n     WITH(");
  FOR_EACH (held, call->slots) {
    text_print(&out, "%s%s", count++ ? ", " : "", slot_operand(job, *held));
  }
  FOR_EACH (size, call->sizes) text_print(&out, ", NUMBER(%s)", spell_amount(to, *size));
  add_table_step(to, "%s)", text_string(&out));
  to->of->most_operands = (int)larger(to->of->most_operands, count + call->sizes.count);
}

static void add_transfer(const translation *job, transfer move, const expr *guard) {
  const char *count =
      count_and_guard(job->to, job->planned->slots.items[move.from].size_bytes, guard);
  const char *to = slot_operand(job, move.to);
  add_table_step(job->to, "COPY, %s, WITH(%s, %s)", count, to, slot_operand(job, move.from));
}

/* A queue keeps its order and a run ends with a wait, so synchronisations need no step. */
static void add_steps(const translation *job, int first, int end) {
  for (int n = first; n < end; n++) {
    const step *next = &job->planned->steps.items[n];
    switch (next->kind) {
      case STEP_LAUNCH: add_launch(job, &next->launch, next->guard); break;
      case STEP_TRANSFER: add_transfer(job, next->transfer, next->guard); break;
      case STEP_SYNC: break;
      case STEP_START:
      case STEP_WAIT: raise_error(TN_ERROR_UNSUPPORTED, "a collective cannot be exported");
      case STEP_CALLBACK:
        raise_error(TN_ERROR_UNSUPPORTED, "the host callback %s cannot be exported",
                    quoted_string(job->to->memory, next->callback.name));
    }
  }
}

static void add_staging(const translation *job, bool of_outputs) {
  for (int n = 0; n < job->planned->slots.count; n++) {
    const slot *held = &job->planned->slots.items[n];
    if (!is_staged(job, held) || (held->number >= job->part->first_cell) != of_outputs) continue;
    const char *ends[] = {slot_operand(job, n), location_operand(job, held->number)};
    add_table_step(job->to, "COPY, %s, WITH(%s, %s)",
                   count_and_guard(job->to, held->size_bytes, NULL), ends[of_outputs],
                   ends[!of_outputs]);
  }
}

static void add_fault_check(const translation *job) {
  table_printer *to = job->to;
  const char *records = fault_records(job, 0);
  if (job->uses_gpu) {
    const char *copy = spell_operand(to, "ARENA", to->fault_offset);
    add_table_step(to, "COPY, .count = %" PRId64 ", WITH(%s, %s)", job->fault_bytes, copy, records);
    records = copy;
  }
  add_table_step(to, "CHECK, .code = %d, .count = %d, WITH(%s)", to->fault_site_count,
                 job->planned->fault_sites.count, records);
  FOR_EACH (site, job->planned->fault_sites) {
    text_print(&to->fault_sites, "    {%s, %s},\n", spell_amount(to, site->limit),
               literal_string(to->memory, site->where));
    to->fault_site_count++;
  }
}

/* Variables are updated only once it is known that no index was bad. */
void add_segment(table_printer *to, const segment *part) {
  const program *planned = &part->compiled->package.main;
  translation job = {to, part, planned, to->whole->uses_gpu,
                     .fault_bytes = planned->fault_sites.count * (int64_t)FAULT_RECORD_BYTES};
  for (int n = 0; n < part->whole->outputs.count; n++) {
    make_room_in(to, part->first_cell + n, bytes_of_node(part->whole->outputs.items[n].value));
  }
  amount work_bytes = place_work(&job);
  if (work_bytes.is_late) {
    to->most_late_bytes = larger(to->most_late_bytes, work_bytes.most);
  } else {
    to->early_work_bytes = amount_higher(&to->values, to->early_work_bytes, work_bytes);
  }
  add_table_step(to, "BEGIN, .count = %s", amount_string(&to->values, work_bytes));

  int count = planned->steps.count;
  int first_effect = planned->first_effect_step ? planned->first_effect_step : count;
  if (job.fault_bytes > 0) {
    add_table_step(to, "ZERO, .count = %" PRId64 ", WITH(%s)", job.fault_bytes,
                   fault_records(&job, 0));
  }
  add_staging(&job, false);
  add_steps(&job, 0, first_effect);
  if (job.fault_bytes > 0) add_fault_check(&job);
  add_steps(&job, first_effect, count);
  add_staging(&job, true);
}
