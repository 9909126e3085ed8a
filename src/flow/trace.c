/* Traces a stage: imports steps, with the data of a run at hand, until one cannot be imported. */
#include "flow/host.h"
#include "onnx/operators.h"
#include "ops/indexing.h"

typedef struct tracer {
  importer owner; /* first, so that its callbacks can find the rest */
  const stage_start *start;
  tracing how;
  stage *made;
  int *input_numbers;  /* by value number; one more than its place among the inputs, or 0 */
  number_list example; /* the sizes of this run */
  table sizes_by_symbol;
  int place; /* of the step at hand */
} tracer;

static int64_t take_reading(const datum *from, int place) {
  int rank = from->dims.rank;
  return place < rank ? from->dims.lengths[place]
                      : scalar_load(from->dtype, from->bytes, place - rank).integer;
}

/* ---- Readings */

typedef struct past_reading {
  int64_t first;
  bool has_varied;
} past_reading;

static bool has_varied(const tracer *job, const onnx_value *value, int place, int64_t number) {
  int key[] = {block_time(job->start->block, job->start->place), value->number, place};
  table *history = job->how.history;
  const void **seen = table_place(history, key, sizeof key);
  if (!*seen)
    *seen = arena_copy(history->memory, &(past_reading){number, false}, sizeof(past_reading));
  past_reading *past = (past_reading *)*seen;
  return past->has_varied |= past->first != number;
}

static const expr *add_reading(tracer *job, const onnx_value *value, int place, const expr *number,
                               bool binds) {
  PUSH(job->made->memory, job->made->readings,
       (reading){job->input_numbers[value->number] - 1, place, number, binds});
  return number;
}

static const expr *read_constant(tracer *job, const onnx_value *value, int place) {
  int64_t number = take_reading(job->start->values[value->number], place);
  return add_reading(job, value, place, graph_number(job->owner.graph, number), false);
}

static const expr *read_variable(tracer *job, const onnx_value *value, int place, interval bounds) {
  graph *built = job->owner.graph;
  PUSH(job->owner.scratch, job->example, take_reading(job->start->values[value->number], place));
  const char *name = format_string(built->memory, "n%d", built->sizes.count);
  return add_reading(job, value, place, graph_add_size(built, name, bounds), true);
}

static const expr *read_length(tracer *job, const onnx_value *value, int axis) {
  const extent *dims = &job->start->values[value->number]->dims;
  int64_t length = dims->lengths[axis];
  const void *symbol = dims->symbols[axis];
  bool varies = has_varied(job, value, axis, length) || symbol;
  if (!varies || length == 0 || job->how.is_exact) return read_constant(job, value, axis);
  const expr *shared = table_find(&job->sizes_by_symbol, (const void *)&symbol, sizeof symbol);
  if (shared && job->example.items[shared->size_number] == length) {
    return add_reading(job, value, axis, shared, false);
  }
  const expr *size = read_variable(job, value, axis, (interval){1, INT64_MAX});
  if (symbol) *table_place(&job->sizes_by_symbol, (const void *)&symbol, sizeof symbol) = size;
  return size;
}

static const node *read_element(tracer *job, const onnx_value *value, int index) {
  graph *built = job->owner.graph;
  const datum *from = job->start->values[value->number];
  int place = from->dims.rank + index;
  int64_t number = take_reading(from, place);
  shape one = {1, {graph_number(built, 1)}};
  if (!has_varied(job, value, place, number) || job->how.is_exact ||
      !dtype_is(from->dtype, SIGNED) || number <= INT32_MIN || number >= INT32_MAX) {
    read_constant(job, value, place);
    return node_literal(built, from->dtype, (scalar){.integer = number}, &one);
  }
  interval bounds = number < 0 ? (interval){INT32_MIN + 1, -1} : (interval){0, INT32_MAX - 1};
  return node_cast(node_size(built, read_variable(job, value, place, bounds), &one), from->dtype);
}

/* ---- Inputs */

static const node *as_input(importer *owner, const onnx_value *value) {
  tracer *job = (tracer *)owner;
  stage *made = job->made;
  const datum *from = job->start->values[value->number];
  if (!from) raise_error(TN_ERROR_FILE, "an input has no value");
  if (from->kind != DATUM_TENSOR) {
    owner->needs_data = true;
    raise_error(TN_ERROR_ARGUMENT, "an input is %s, but must be a tensor",
                datum_describe(from, owner->scratch));
  }
  int *number = &job->input_numbers[value->number];
  if (!*number) {
    PUSH(made->memory, made->inputs, (stage_input){value, from->dtype, from->dims.rank});
    *number = made->inputs.count;
    shape dims = {0};
    while (dims.rank < from->dims.rank) shape_append(&dims, read_length(job, value, dims.rank));
    PUSH(made->memory, made->main.inputs,
         (port){format_string(made->memory, "value %d", value->number),
                node_input(owner->graph, *number - 1, from->dtype, &dims)});
  }
  return import_input(value, made->main.inputs.items[*number - 1].value);
}

static const node *as_numbers(importer *owner, const onnx_value *value) {
  tracer *job = (tracer *)owner;
  const datum *from = job->start->values[value->number];
  if (!from) return NULL;
  const node *whole = as_input(owner, value);
  if (datum_count(from) > KNOWN_ELEMENT_LIMIT) return whole;
  shape dims = {0};
  while (dims.rank < from->dims.rank) shape_append(&dims, read_constant(job, value, dims.rank));
  node_list elements = {0};
  while (elements.count < datum_count(from)) {
    PUSH(owner->scratch, elements, read_element(job, value, elements.count));
  }
  if (elements.count == 0) return node_literal(owner->graph, whole->dtype, (scalar){0}, &dims);
  return import_input(value, op_reshape(node_concat(elements.items, elements.count, 0), &dims));
}

bool stage_serves(const stage *candidate, const stage_start *start, int64_t *sizes) {
  if (candidate->retries != start->retries) return false;
  FOR_EACH (input, candidate->inputs) {
    const datum *given = start->values[input->value->number];
    if (!given || given->kind != DATUM_TENSOR) return false;
    if (given->dtype != input->dtype || given->dims.rank != input->rank) return false;
  }
  FOR_EACH (next, candidate->readings) {
    const onnx_value *value = candidate->inputs.items[next->input].value;
    int64_t number = take_reading(start->values[value->number], next->place);
    if (next->binds) sizes[next->number->size_number] = number;
    if (number < next->number->bounds.min || number > next->number->bounds.max) return false;
    if (number != expr_evaluate(next->number, sizes)) return false;
  }
  FOR_EACH (required, candidate->main.graph->requirements) {
    if (required->condition && expr_evaluate(required->condition, sizes) < 0) return false;
  }
  return true;
}

/* ---- Results */

static int output_number(stage *made, const node *computed) {
  port_list *outputs = &made->main.outputs;
  FOR_EACH (output, *outputs) {
    if (output->value == computed) return (int)(output - outputs->items);
  }
  PUSH(made->memory, *outputs,
       (port){format_string(made->memory, "result %d", outputs->count), computed});
  return outputs->count - 1;
}

/* A kernel is launched only for what cannot be had more cheaply. */
static stage_result result_of(tracer *job, const onnx_value *value, const node *x, bool is_read) {
  stage_result result = {value, FROM_NOWHERE, x->dtype, .dims = x->shape};
  if (!is_read || expr_is(node_element_count(x), 0)) return result;
  const node *stored = x;
  while (stored->op == OP_RESHAPE) stored = stored->inputs[0];
  const known_value *numbers = stored->op == OP_WEIGHT ? NULL : known_values(job->owner.known, x);
  if (numbers) {
    result.source = FROM_NUMBERS;
    result.bytes = arena_copy(job->made->memory, numbers,
                              (size_t)node_element_count(x)->constant * sizeof *numbers);
  } else if (stored->op == OP_WEIGHT) {
    result.source = FROM_WEIGHT;
    result.bytes = stored->as.weight->bytes;
  } else {
    result.source = stored->op == OP_INPUT ? FROM_INPUT : FROM_PROGRAM;
    result.number = stored->op == OP_INPUT ? stored->as.number : output_number(job->made, x);
  }
  return result;
}

static void keep_result(tracer *job, const onnx_value *value, bool is_read) {
  stage *made = job->made;
  stage_result result = result_of(job, value, import_value(&job->owner, value), is_read);
  PUSH(made->memory, made->results, result);
  made->kept_count++;
}

/* What the host is handed where the stage stops. */
static onnx_values arguments_at(const tracer *job) {
  const onnx_block *block = job->start->block;
  return job->place < block->steps.count ? block->steps.items[job->place]->inputs : block->outputs;
}

/* NULL for one that an earlier stage left as it is needed. */
static const node *import_argument(tracer *job, int index) {
  const onnx_block *block = job->start->block;
  const onnx_value *value = arguments_at(job).items[index];
  if (!value) return NULL;
  bool is_port = block->depth == 0 && job->place == block->steps.count;
  bool is_coded = is_port ? block->declared.items[index].narrow != NULL : is_coded_input(value);
  if (!is_coded && !value->derivation && job->start->values[value->number]) return NULL;
  return is_port ? import_output(&job->owner, block, index) : import_value(&job->owner, value);
}

static void import_arguments(void *state) {
  tracer *job = state;
  for (int i = 0; i < arguments_at(job).count; i++) import_argument(job, i);
}

static void list_results(tracer *job) {
  stage *made = job->made;
  const onnx_block *block = job->start->block;
  bool has_arguments = made->host || made->ends_block;
  int end_time = block_time(block, job->place);
  for (int place = job->start->place; place < job->place; place++) {
    FOR_EACH (output, block->steps.items[place]->outputs) {
      if ((*output)->derivation || (*output)->last_use < end_time) continue;
      keep_result(job, *output, (*output)->last_read >= end_time);
    }
  }
  if (!has_arguments && job->owner.wanted->derivation) keep_result(job, job->owner.wanted, true);
  for (int i = 0; has_arguments && i < arguments_at(job).count; i++) {
    const onnx_value *value = arguments_at(job).items[i];
    const node *x = import_argument(job, i);
    bool is_kept = x && !value->derivation && x == job->owner.nodes[value->number] && value->maker;
    stage_result result =
        x && !is_kept ? result_of(job, value, x, true) : (stage_result){.value = value};
    PUSH(made->memory, made->results, result);
  }
}

static void list_expired(const tracer *job) {
  stage *made = job->made;
  const onnx_block *block = job->start->block;
  int first = block_time(block, job->start->place);
  int end = block_time(block, job->place + (made->host != NULL));
  FOR_EACH (value, block->values) {
    int last = (*value)->last_use;
    if (last >= first && last < end) PUSH(made->memory, made->expired, *value);
  }
}

/* ---- The walk */

static void import_next(void *state) {
  tracer *job = state;
  import_step(&job->owner, job->start->block->steps.items[job->place]);
}

/* Returns false if it must wait for data. */
static bool can_import(tracer *job, void (*import)(void *state), failure *caught) {
  job->owner.needs_data = false;
  job->owner.wanted = NULL;
  job->owner.graph->current_origin = NULL;
  if (attempt(import, job, caught) == TN_OK) return true;
  if (!job->owner.needs_data) import_blame(&job->owner, caught);
  return false;
}

/* Whether a step adds rows to a loop's state. A kernel would copy all of it in every round. */
static bool extends_state(const onnx_step *step) {
  if (step->entry->translate != onnx_concat || step->inputs.count != 2) return false;
  if (call_integer(&(onnx_call){.attributes = step->attributes}, "axis", 1) != 0) return false;
  bool takes_state = false, gives_state = false;
  FOR_EACH (input, step->block->inputs) takes_state |= *input == step->inputs.items[0];
  FOR_EACH (output, step->block->outputs) gives_state |= (*output)->maker == step;
  return step->block->depth > 0 && takes_state && gives_state;
}

static void find_end(tracer *job) {
  const onnx_block *block = job->start->block;
  failure caught;
  host_operator *host = NULL;
  for (; job->place < block->steps.count; job->place++) {
    const onnx_step *step = block->steps.items[job->place];
    bool extends = extends_state(step);
    bool is_compiled = !extends && step->entry->translate != onnx_between_stages;
    if (is_compiled && can_import(job, import_next, &caught)) continue;
    host = extends ? host_extend_state : find_host_operator(step->entry->name);
    break;
  }
  bool is_last = job->place == block->steps.count;
  if ((host || is_last) && can_import(job, import_arguments, &caught)) {
    job->made->host = host;
    job->made->ends_block = is_last;
    return;
  }
  const onnx_value *wanted = job->owner.wanted;
  if (!wanted || wanted->block->depth > block->depth) import_blame(&job->owner, &caught);
}

stage *stage_trace(arena *memory, const stage_start *start, tracing how) {
  arena *scratch = arena_create_child(memory);
  stage *made = NEW(memory, stage);
  made->memory = memory;
  atomic_init(&made->references, 1);
  made->retries = start->retries;
  graph *built = made->main.graph = graph_create(memory);
  tracer job = {importer_create(how.model, built, scratch),
                start,
                how,
                made,
                NEW_ARRAY(scratch, int, how.model->linked->value_count),
                .sizes_by_symbol = {.memory = scratch},
                .place = start->place};
  job.owner.first_time = block_time(start->block, start->place);
  job.owner.as_input = as_input;
  job.owner.as_numbers = as_numbers;
  built->example = (const int64_t *const *)&job.example.items;
  find_end(&job);
  made->end = job.place;
  built->current_origin = NULL;
  list_results(&job);
  list_expired(&job);
  built->example = NULL;
  arena_destroy(scratch);
  return made;
}
