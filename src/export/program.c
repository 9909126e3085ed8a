/* A host program as the tables of carried/tables.h.
 *
 * The arena holds the temporaries, the outputs, the fault records and the scratch memory. On a GPU
 * the temporaries are on the device instead, and the records are in both places. */
#include <inttypes.h>

#include "export/amounts.h"
#include "export/carry.h"
#include "graph/origin.h"
#include "runtime/memory_plan.h"

enum { FAULT_RECORD_BYTES = 2 * sizeof(int64_t) };

typedef struct translation {
  const bundle *whole;
  edition *of;
  const program *planned;
  arena *memory;
  value_list values;
  text steps;
  lifetime *buffers; /* by slot; then the fault records */
  amount *output_offsets;
  amount temporary_bytes, fault_offset, scratch_offset, arena_bytes;
  int64_t shared_bytes;
} translation;

free_sizes find_free_sizes(arena *memory, const export_source *source) {
  free_sizes found = {0};
  bool *is_found = NEW_ARRAY(memory, bool, source->main.graph->sizes.count);
  for (int input = 0; input < input_count_of(source); input++) {
    const node *given = source->main.inputs.items[input].value;
    for (int axis = 0; axis < node_rank(given); axis++) {
      const expr *length = node_dim(given, axis);
      if (length->kind != EXPR_VARIABLE || is_found[length->size_number]) continue;
      is_found[length->size_number] = true;
      PUSH(memory, found, (free_size){length, input, axis});
    }
  }
  return found;
}

static const char *number_of(translation *job, const expr *number) {
  return amount_string(&job->values, amount_of(&job->values, number));
}

/* ---- Memory */

static int64_t fault_bytes(const translation *job) {
  return job->planned->fault_sites.count * (int64_t)FAULT_RECORD_BYTES;
}

/* A resident program's addresses are those of its inputs, its variables and its outputs. */
static int variable_in(const translation *job, const slot *held) {
  int number = held->number - job->whole->inputs.count;
  return number >= 0 && number < job->whole->variables.count ? number : -1;
}

/* On a GPU, a resident input or output is copied to or from a buffer that lasts the whole run. */
static bool is_staged(const translation *job, const slot *held) {
  return job->whole->uses_gpu && held->kind == SLOT_RESIDENT && variable_in(job, held) < 0;
}

static void place_temporaries(translation *job) {
  const program *planned = job->planned;
  int count = planned->slots.count, last_step = planned->steps.count;
  job->buffers = NEW_ARRAY(job->memory, lifetime, count + 1);
  for (int n = 0; n < count; n++) {
    const slot *held = &planned->slots.items[n];
    lifetime *buffer = &job->buffers[n];
    if (held->kind == SLOT_TEMPORARY) {
      *buffer = (lifetime){held->size_bytes, held->first_step, .last_step = held->last_step};
    }
    if (is_staged(job, held)) *buffer = (lifetime){held->size_bytes, .last_step = last_step};
  }
  if (fault_bytes(job) > 0) {
    job->buffers[count] = (lifetime){graph_number(job->of->source.main.graph, fault_bytes(job)),
                                     .last_step = last_step};
  }
  job->temporary_bytes = place_buffers(&job->values, job->buffers, count + 1);
}

static void place_the_rest(translation *job) {
  bool uses_gpu = job->whole->uses_gpu;
  amount end = uses_gpu ? fixed_amount(0) : job->temporary_bytes;
  job->output_offsets = NEW_ARRAY(job->memory, amount, job->whole->outputs.count);
  for (int n = 0; n < job->whole->outputs.count; n++) {
    const node *output = job->of->source.main.outputs.items[n].value;
    const expr *size_bytes = expr_times(node_element_count(output), dtype_bytes(output->dtype));
    job->output_offsets[n] = end;
    end = amount_after(&job->values, end, amount_of(&job->values, size_bytes));
  }
  job->fault_offset = uses_gpu ? end : job->buffers[job->planned->slots.count].offset;
  if (uses_gpu) end = amount_after(&job->values, end, fixed_amount(fault_bytes(job)));
  FOR_EACH (next, job->planned->steps) {
    if (next->kind != STEP_LAUNCH) continue;
    job->shared_bytes = larger(job->shared_bytes, next->launch.shared_bytes);
  }
  job->scratch_offset = end;
  job->arena_bytes =
      amount_after(&job->values, end, fixed_amount(uses_gpu ? 0 : job->shared_bytes));
}

/* ---- Operands */

static const char *operand(const translation *job, const char *region, amount at) {
  return format_string(job->memory, "%s(%s)", region, amount_string(&job->values, at));
}

static const char *temporary(const translation *job, amount offset) {
  return operand(job, job->whole->uses_gpu ? "DEVICE" : "ARENA", offset);
}

static const char *callers_side(const translation *job, const slot *resident) {
  int output = resident->number - job->of->source.main.inputs.count;
  if (output >= 0) return operand(job, "ARENA", job->output_offsets[output]);
  int variable = variable_in(job, resident);
  if (variable < 0) return operand(job, "INPUT", fixed_amount(resident->number));
  return operand(job, "VARIABLES", fixed_amount(job->whole->variable_offsets[variable]));
}

static const char *fault_records(translation *job, int first) {
  amount start = job->buffers[job->planned->slots.count].offset;
  return temporary(job, amount_plus(&job->values, start, first * (int64_t)FAULT_RECORD_BYTES));
}

static const char *slot_operand(translation *job, int number) {
  const slot *held = &job->planned->slots.items[number];
  int64_t offset = 0;
  switch (held->kind) {
    case SLOT_INPUT:
    case SLOT_RESIDENT:
      if (!is_staged(job, held)) return callers_side(job, held);
      return temporary(job, job->buffers[number].offset);
    case SLOT_OUTPUT: return operand(job, "ARENA", job->output_offsets[held->number]);
    case SLOT_TEMPORARY: return temporary(job, job->buffers[number].offset);
    case SLOT_FAULTS: return fault_records(job, held->number);
    case SLOT_PREPARED: offset = job->of->prepared_offsets[held->number]; break;
    case SLOT_WEIGHT:
      offset = stored_offset(&job->whole->weights, held->bytes, held->size_bytes->constant);
      break;
  }
  return operand(job, "WEIGHTS", fixed_amount(offset));
}

/* ---- Steps */

static void begin_step(translation *job, const char *action, const char *count, const expr *guard) {
  text_print(&job->steps, "    {%s, .count = %s", action, count);
  if (guard) text_print(&job->steps, ", .guard = %s", number_of(job, guard));
  job->of->step_count++;
}

static void add_plain_step(translation *job, const char *action, const char *size_bytes,
                           const char *first, const char *second) {
  begin_step(job, action, size_bytes, NULL);
  text_print(&job->steps, ", WITH(%s%s%s)},\n", first, second ? ", " : "", second ? second : "");
}

static void add_launch(translation *job, const launch *call, const expr *guard) {
  text *out = &job->steps;
  bool uses_gpu = job->whole->uses_gpu;
  const entry_point *entry = &job->of->compiled->package.entry_points.items[call->entry_point];
  int code = uses_gpu ? call->entry_point % job->of->units.sources.count : call->entry_point;
  begin_step(job, format_string(job->memory, "LAUNCH, \"%s\", %d", entry->name, code),
             number_of(job, call->blocks), guard);
  if (uses_gpu) {
    text_print(out, ", .threads = %d, .shared_bytes = %" PRId64, call->threads, call->shared_bytes);
    if (call->order.cluster > 1) text_print(out, ", .cluster = %d", call->order.cluster);
    if (call->order.starts_early) text_append(out, ", .starts_early = 1");
  }
  int count = 0;
  text_append(out, ",\n     WITH(");
  FOR_EACH (number, call->slots) {
    text_print(out, "%s%s", count++ ? ", " : "", slot_operand(job, *number));
  }
  FOR_EACH (size, call->sizes) text_print(out, ", NUMBER(%s)", number_of(job, *size));
  text_append(out, ")},\n");
  job->of->most_operands = (int)larger(job->of->most_operands, count + call->sizes.count);
}

static void add_transfer(translation *job, transfer move, const expr *guard) {
  begin_step(job, "COPY", number_of(job, job->planned->slots.items[move.from].size_bytes), guard);
  const char *to = slot_operand(job, move.to);
  text_print(&job->steps, ", WITH(%s, %s)},\n", to, slot_operand(job, move.from));
}

/* A queue keeps its order and a run ends with a wait, so synchronisations need no step. */
static void add_steps(translation *job, int first, int end) {
  for (int n = first; n < end; n++) {
    const step *next = &job->planned->steps.items[n];
    switch (next->kind) {
      case STEP_LAUNCH: add_launch(job, &next->launch, next->guard); break;
      case STEP_TRANSFER: add_transfer(job, next->transfer, next->guard); break;
      case STEP_SYNC: break;
      case STEP_CALLBACK:
        raise_error(TN_ERROR_UNSUPPORTED, "the host callback %s cannot be exported",
                    quoted_string(job->memory, next->callback.name));
    }
  }
}

static void add_staging(translation *job, bool of_outputs) {
  for (int n = 0; n < job->planned->slots.count; n++) {
    const slot *held = &job->planned->slots.items[n];
    if (!is_staged(job, held) || (held->number >= job->whole->inputs.count) != of_outputs) continue;
    const char *ends[] = {slot_operand(job, n), callers_side(job, held)};
    add_plain_step(job, "COPY", number_of(job, held->size_bytes), ends[of_outputs],
                   ends[!of_outputs]);
  }
}

/* Variables are updated only once it is known that no index was bad. */
static void add_all_steps(translation *job) {
  const program *planned = job->planned;
  int count = planned->steps.count;
  int first_effect = planned->first_effect_step ? planned->first_effect_step : count;
  const char *size_bytes = amount_string(&job->values, fixed_amount(fault_bytes(job)));
  const char *on_host = operand(job, "ARENA", job->fault_offset);
  bool can_fault = planned->fault_sites.count > 0;
  if (can_fault) add_plain_step(job, "ZERO", size_bytes, fault_records(job, 0), NULL);
  add_staging(job, false);
  add_steps(job, 0, first_effect);
  if (can_fault && job->whole->uses_gpu) {
    add_plain_step(job, "COPY", size_bytes, on_host, fault_records(job, 0));
  }
  if (can_fault) add_plain_step(job, "CHECK", size_bytes, on_host, NULL);
  add_steps(job, first_effect, count);
  add_staging(job, true);
  if (job->of->step_count == 0) add_plain_step(job, "ZERO", "0", "ARENA(0)", NULL);
}

/* ---- Tables */

static void print_conditions(text *out, translation *job) {
  text_print(out, "static const condition CONDITIONS_%d[] = {\n", job->of->number);
  FOR_EACH (required, job->of->source.main.graph->requirements) {
    if (!required->condition) continue;
    text meaning = {.memory = job->memory};
    expr_print_condition(&meaning, required->condition, NULL, NULL);
    if (required->origin) {
      text_print(&meaning, " for %s", origin_string(required->origin, job->memory));
    }
    text_print(out, "    {%s, %s},\n", number_of(job, required->condition),
               literal_string(job->memory, text_string(&meaning)));
  }
  text_print(out, "    {0, NULL},\n};\n\nstatic const fault_site FAULT_SITES_%d[] = {\n",
             job->of->number);
  FOR_EACH (site, job->planned->fault_sites) {
    text_print(out, "    {%s, %s},\n", number_of(job, site->limit),
               literal_string(job->memory, site->where));
  }
  text_append(out, "    {0, NULL},\n};\n\n");
}

static void print_lengths(text *out, translation *job, const port *ports, int count) {
  for (const port *next = ports; next < ports + count; next++) {
    for (int axis = 0; axis < node_rank(next->value); axis++) {
      text_print(out, "%s, ", number_of(job, node_dim(next->value, axis)));
    }
  }
}

static void print_ports(text *out, translation *job) {
  const function *main = &job->of->source.main;
  text_print(out, "static const amount LENGTHS_%d[] = {", job->of->number);
  print_lengths(out, job, main->inputs.items, job->whole->inputs.count);
  print_lengths(out, job, main->outputs.items, job->whole->outputs.count);
  text_print(out, "0};\nstatic const amount OUTPUT_OFFSETS_%d[] = {", job->of->number);
  for (int n = 0; n < job->whole->outputs.count; n++) {
    text_print(out, "%s, ", amount_string(&job->values, job->output_offsets[n]));
  }
  text_append(out, "0};\n\n");
}

static const char *print_summary(const translation *job) {
  const value_list *values = &job->values;
  bool uses_gpu = job->whole->uses_gpu;
  int n = job->of->number;
  text out = {.memory = job->memory, .indent = 2};
  text_print(&out, "{\"%s\", compute_values_%d, CONDITIONS_%d, FAULT_SITES_%d,\n",
             job->of->machine.architecture, n, n, n);
  text_print(&out, " LENGTHS_%d, OUTPUT_OFFSETS_%d, .steps = STEPS_%d, .step_count = %d,\n", n, n,
             n, job->of->step_count);
  text_print(&out, " .arena_bytes = %s, .scratch_offset = %s, .shared_bytes = %" PRId64,
             amount_string(values, job->arena_bytes), amount_string(values, job->scratch_offset),
             job->shared_bytes);
  if (uses_gpu) {
    text_print(&out, ",\n .device_bytes = %s, .modules = MODULES_%d",
               amount_string(values, job->temporary_bytes), n);
  }
  text_append(&out, "},\n");
  return text_string(&out);
}

void print_program(const bundle *whole, edition *of) {
  arena *memory = whole->memory;
  translation job = {whole,
                     of,
                     &of->compiled->package.main,
                     memory,
                     value_list_create(memory, find_free_sizes(memory, &of->source)),
                     .steps = {memory}};
  of->most_operands = 2;
  place_temporaries(&job);
  place_the_rest(&job);
  add_all_steps(&job);
  text tables = {.memory = memory};
  print_conditions(&tables, &job);
  print_ports(&tables, &job);
  of->tables = format_string(memory,
                             "\n/* ---- The program for %s */\n\n"
                             "static void compute_values_%d(int64_t *v) {\n%s}\n\n"
                             "%sstatic const step STEPS_%d[] = {\n%s};\n",
                             of->machine.architecture, of->number,
                             job.values.count ? text_string(&job.values.code) : "  (void)v;\n",
                             text_string(&tables), of->number, text_string(&job.steps));
  of->summary = print_summary(&job);
  of->value_count = job.values.count;
  of->most_arena_bytes = job.arena_bytes.most < ABSURD_BYTES ? job.arena_bytes.most : INT64_MAX;
}
