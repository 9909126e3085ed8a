#include <string.h>

#include "flow/host.h"
#include "reference/reference.h"

struct flow {
  const onnx_linked *linked;
  stage_supplier *supply;
  void *owner;
  arena *space_memory;
  stage_cache *stages;
  datum_pool pool; /* its workspace serves all stages, whose results are therefore copied out */
  datum **values;  /* by number */
  uint64_t random_draws;

  const flow_request *request;
  arena *interpreted;       /* the reference interpreter's last results */
  const onnx_step *culprit; /* the host's step that is running, outside its blocks */
  datum **outputs;
  execution_counts counts;
};

static void forget_interpreted(void *object) {
  flow *state = object;
  arena_destroy(state->interpreted);
  state->interpreted = NULL;
}

flow *flow_create(arena *memory, const onnx_linked *linked, stage_supplier *supply, void *owner) {
  flow *state = NEW(memory, flow);
  *state = (flow){linked, supply, owner, .pool.memory = memory};
  state->space_memory = arena_create_child(memory); /* first, so that it outlives the executions */
  state->stages = stage_cache_create(memory, linked);
  state->values = NEW_ARRAY(memory, datum *, linked->value_count);
  arena_defer(memory, forget_interpreted, state);
  return state;
}

/* ---- One stage */

static void add_counts(execution_counts *total, execution_counts more) {
  total->launches += more.launches;
  total->arena_bytes = larger(total->arena_bytes, more.arena_bytes + more.output_bytes);
}

static extent extent_of(const shape *dims, const int64_t *sizes) {
  extent made = {0};
  for (int axis = 0; axis < dims->rank; axis++) {
    const expr *length = dims->dims[axis];
    extent_insert(&made, axis, expr_evaluate(length, sizes),
                  expr_is_constant(length) ? NULL : length);
  }
  return made;
}

/* With room after them for the addresses of the outputs. */
static const void **input_addresses(flow *state, const stage *of, bool on_device) {
  datum_pool *pool = &state->pool;
  const void **addresses =
      pool_scratch(pool, of->inputs.count + of->main.outputs.count, sizeof(void *));
  for (int i = 0; i < of->inputs.count; i++) {
    const datum *given = state->values[of->inputs.items[i].value->number];
    if (!on_device) datum_fetch(pool, given);
    addresses[i] = on_device ? datum_on_device(pool, given) : given->bytes;
  }
  return addresses;
}

static void fill(datum *to, const void *bytes) {
  if (datum_count(to) > 0) memcpy(to->bytes, bytes, (size_t)datum_size_bytes(to));
}

static void interpret(flow *state, cached_stage *entry, datum **outputs) {
  const function *main = &entry->of->main;
  forget_interpreted(state);
  state->interpreted = arena_create();
  reference_request request = {.sizes = entry->sizes,
                               .inputs = input_addresses(state, entry->of, false),
                               .cancel = state->request->cancel};
  const void *const *results = reference_evaluate(main, &request, state->interpreted);
  for (int i = 0; i < main->outputs.count; i++) fill(outputs[i], results[i]);
}

static void execute(flow *state, cached_stage *entry, datum **outputs) {
  const stage *of = entry->of;
  datum_pool *pool = &state->pool;
  if (!pool->space) pool->space = workspace_create(state->space_memory, of->on);
  bool is_new = !entry->execution;
  if (is_new) entry->execution = execution_create_in(entry->memory, of->code, pool->space);
  const void **addresses = input_addresses(state, of, of->is_resident);
  for (int i = 0; of->is_resident && i < of->main.outputs.count; i++) {
    addresses[of->inputs.count + i] = datum_left_to_device(pool, outputs[i]);
  }
  execution_run(
      entry->execution,
      &(run_request){.sizes = entry->sizes, .inputs = addresses, .cancel = state->request->cancel});
  for (int i = 0; i < of->main.outputs.count; i++) {
    if (!of->is_resident) fill(outputs[i], execution_output(entry->execution, i));
    if (datum_count(outputs[i]) <= KNOWN_ELEMENT_LIMIT) datum_fetch(pool, outputs[i]);
  }
  execution_counts counts = execution_count(entry->execution);
  add_counts(&state->counts, counts);
  if (is_new) state->counts.constant_bytes += counts.constant_bytes;
  if (!state->request->observe) return;
  entry->inputs = input_addresses(state, of, false);
  state->request->observe(state->owner, entry);
}

/* Returns the outputs, which are young. */
static datum *const *run_program(flow *state, cached_stage *entry) {
  const port_list *ports = &entry->of->main.outputs;
  datum **outputs = pool_scratch(&state->pool, ports->count, sizeof(datum *));
  for (int i = 0; i < ports->count; i++) {
    extent dims = extent_of(ports->items[i].value->shape, entry->sizes);
    outputs[i] = datum_tensor(&state->pool, ports->items[i].value->dtype, &dims);
  }
  if (ports->count > 0) (entry->of->code ? execute : interpret)(state, entry, outputs);
  return outputs;
}

static void write_numbers(datum *to, const known_value *numbers, const int64_t *sizes) {
  for (int64_t i = 0; i < datum_count(to); i++) {
    scalar number = numbers[i].number;
    if (numbers[i].size) {
      int64_t size = expr_evaluate(numbers[i].size, sizes);
      number = numbers[i].denominator == 1
                   ? scalar_of_integer(to->dtype, size)
                   : scalar_of_real(to->dtype, (double)size / (double)numbers[i].denominator);
    }
    scalar_store(to->dtype, to->bytes, i, number);
  }
}

static datum *take_result(flow *state, const cached_stage *entry, const stage_result *result,
                          datum *const *computed) {
  datum_pool *pool = &state->pool;
  if (result->source == FROM_VALUES) {
    return result->value ? state->values[result->value->number] : NULL;
  }
  if (result->source == FROM_PROGRAM) return computed[result->number];
  extent dims = extent_of(result->dims, entry->sizes);
  switch (result->source) {
    case FROM_VALUES:
    case FROM_PROGRAM:
    case FROM_NOWHERE:
    case FROM_WEIGHT: return datum_borrowing(pool, result->dtype, &dims, result->bytes);
    case FROM_INPUT:
      return datum_view(pool, state->values[entry->of->inputs.items[result->number].value->number],
                        &dims, 0);
    case FROM_NUMBERS: break;
  }
  datum *made = datum_tensor(pool, result->dtype, &dims);
  write_numbers(made, result->bytes, entry->sizes);
  return made;
}

/* Sets the values that the stage keeps, and returns its other results as a young sequence. */
static const datum *run_stage(flow *state, cached_stage *entry) {
  const stage *of = entry->of;
  datum *const *computed = run_program(state, entry);
  datum *arguments = datum_sequence(&state->pool, of->results.count - of->kept_count);
  for (int i = 0; i < of->results.count; i++) {
    const stage_result *result = &of->results.items[i];
    datum **place = i < of->kept_count ? &state->values[result->value->number]
                                       : &arguments->items[i - of->kept_count];
    datum_assign(&state->pool, place, take_result(state, entry, result, computed));
  }
  return arguments;
}

/* ---- Blocks */

static void run_on_host(flow *state, host_operator *run, const onnx_step *step,
                        const datum *arguments) {
  host_call call = {state,
                    &state->pool,
                    {.step = step, .opset = step->opset, .attributes = step->attributes},
                    arguments->items,
                    datum_sequence(&state->pool, step->outputs.count)->items,
                    step->inputs.count,
                    step->outputs.count,
                    &state->random_draws,
                    state->request->cancel};
  state->culprit = step;
  host_stop_if_cancelled(&call);
  run(&call);
  for (int i = 0; i < step->outputs.count; i++) {
    const onnx_value *output = step->outputs.items[i];
    if (output->last_use < 0) continue;
    if (!call.outputs[i]) check_output_count(step->outputs.count, i);
    datum_assign(&state->pool, &state->values[output->number], call.outputs[i]);
  }
  state->culprit = NULL;
}

static void forget(flow *state, onnx_values values) {
  FOR_EACH (value, values) datum_assign(&state->pool, &state->values[(*value)->number], NULL);
}

static cached_stage *find_stage(flow *state, const stage_start *start) {
  cached_stage *found = stage_cache_find(state->stages, start);
  return found ? found : stage_cache_add(state->stages, start, state->supply(state->owner, start));
}

void flow_call(flow *state, const onnx_block *block, datum *const *inputs, datum **outputs) {
  datum_pool *pool = &state->pool;
  const onnx_step *caller = state->culprit;
  state->culprit = NULL;
  for (int i = 0; i < block->inputs.count; i++) {
    datum_assign(pool, &state->values[block->inputs.items[i]->number], inputs[i]);
  }
  stage_start start = {block, .values = state->values};
  for (bool is_done = false; !is_done;) {
    int mark = pool->young.count;
    cached_stage *entry = find_stage(state, &start);
    const stage *of = entry->of;
    const datum *arguments = run_stage(state, entry);
    if (of->host) run_on_host(state, of->host, block->steps.items[of->end], arguments);
    is_done = of->ends_block;
    for (int i = 0; is_done && i < block->outputs.count; i++) {
      if (!arguments->items[i]) raise_error(TN_ERROR_FILE, "an output has no value");
      datum_assign(pool, &outputs[i], arguments->items[i]);
    }
    forget(state, is_done ? block->values : of->expired);
    pool_release(pool, mark);
    int next = of->end + (of->host != NULL);
    start.retries = next == start.place ? start.retries + 1 : 0;
    start.place = next;
  }
  state->culprit = caller;
}

/* ---- Runs */

static datum *owned(datum_pool *pool, datum *x) {
  datum_fetch(pool, x);
  if (x->is_borrowed) return datum_copying(pool, x->dtype, &x->dims, x->bytes);
  if (x->kind != DATUM_SEQUENCE) return x;
  datum *copy = datum_sequence(pool, x->count);
  for (int64_t i = 0; i < x->count; i++) {
    datum_assign(pool, &copy->items[i], owned(pool, x->items[i]));
  }
  return copy;
}

static void run_model(void *object) {
  flow *state = object;
  datum_pool *pool = &state->pool;
  const onnx_block *main = &state->linked->main;
  datum **inputs = pool_scratch(pool, main->inputs.count, sizeof(datum *));
  state->request->make_inputs(state->owner, pool, inputs);
  state->outputs = datum_sequence(pool, main->outputs.count)->items;
  flow_call(state, main, inputs, state->outputs);
  for (int i = 0; i < main->outputs.count; i++) {
    datum_assign(pool, &state->outputs[i], owned(pool, state->outputs[i]));
  }
}

datum *const *flow_run(flow *state, const flow_request *request) {
  pool_reset(&state->pool);
  memset((void *)state->values, 0, (size_t)state->linked->value_count * sizeof(datum *));
  state->request = request;
  state->culprit = NULL;
  state->counts = (execution_counts){.constant_bytes = state->counts.constant_bytes};
  failure caught;
  if (attempt(run_model, state, &caught) == TN_OK) return state->outputs;
  const onnx_step *step = state->culprit;
  if (!step || caught.status == TN_ERROR_CANCELLED) raise_again(&caught);
  raise_within(&caught, "%s", step_string(state->pool.memory, step->name, step->kind));
}

datum_pool *flow_pool(flow *state) {
  return &state->pool;
}

execution_counts flow_count(const flow *state) {
  execution_counts counts = state->counts;
  counts.output_bytes = state->pool.size_bytes;
  return counts;
}
