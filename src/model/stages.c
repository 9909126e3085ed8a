/* A model that runs in stages: compiles and keeps them for all its runners, and runs them. */
#include "model/runner.h"

/* ---- The model's side */

typedef struct stage_search {
  tn_model *model;
  const stage_start *start;
  bool is_exact;
  arena *memory;
  stage *found;
} stage_search;

/* A stage of small values is quicker as an ordinary program, whose copies share one wait. */
static bool should_be_resident(const stage_search *job) {
  enum { LARGE_BYTES = 64 << 10 };
  if (job->model->settings.device == DEVICE_REFERENCE) return false;
  model_ensure_device(job->model);
  const function *main = &job->found->main;
  int64_t *sizes = NEW_ARRAY(job->memory, int64_t, main->graph->sizes.count);
  if (job->model->machine.shares_host_memory || !stage_serves(job->found, job->start, sizes))
    return false;
  for (int side = 0; side < 2; side++) {
    FOR_EACH (next, *(side ? &main->outputs : &main->inputs)) {
      int64_t count = expr_evaluate(node_element_count(next->value), sizes);
      if (count >= LARGE_BYTES / dtype_bytes(next->value->dtype)) return true;
    }
  }
  return false;
}

static void construct_stage(void *state) {
  stage_search *job = state;
  tn_model *model = job->model;
  job->memory = arena_create();
  tracing how = {model->file, &model->readings, job->is_exact};
  stage *made = job->found = stage_trace(job->memory, job->start, how);
  if (made->main.outputs.count > 0) {
    made->traced = function_copy(&made->main);
    made->is_resident = should_be_resident(job);
    const destination *own_buffers =
        made->is_resident ? NEW_ARRAY(job->memory, destination, made->main.outputs.count) : NULL;
    made->code = model_compile(model, &made->main, own_buffers, &made->compiled);
    made->on = model->device;
    atomic_fetch_add(&model->compilations, 1);
  }
  if (!stage_serves(made, job->start,
                    NEW_ARRAY(job->memory, int64_t, made->main.graph->sizes.count))) {
    raise_error(TN_ERROR_UNSUPPORTED, "the sizes are beyond what the device can take");
  }
}

/* As with a whole model, fixing every size either works or says better what is wrong. */
static void make_stage(stage_search *job) {
  failure caught;
  while (attempt(construct_stage, job, &caught) != TN_OK) {
    arena_destroy(job->memory);
    job->memory = NULL;
    bool may_help = caught.status == TN_ERROR_UNSUPPORTED || caught.status == TN_ERROR_ARGUMENT;
    if (job->is_exact || !may_help) raise_again(&caught);
    job->is_exact = true;
  }
}

static void find_stage(arena *scratch, void *state) {
  stage_search *job = state;
  tn_model *model = job->model;
  if (!model->stages) {
    discard_arena(&model->stage_memory);
    model->stage_memory = arena_create();
    model->readings = (table){.memory = model->stage_memory};
    model->stages = stage_cache_create(model->stage_memory, onnx_link_of(model->file, scratch));
  }
  const cached_stage *entry = stage_cache_find(model->stages, job->start);
  if (!entry) {
    make_stage(job);
    entry = stage_cache_add(model->stages, job->start, job->found);
  }
  job->found = entry->of;
  atomic_fetch_add(&job->found->references, 1);
}

/* ---- A runner's side */

static stage *supply_stage(void *owner, const stage_start *start) {
  tn_runner *runner = owner;
  stage_search job = {runner->model, .start = start};
  model_enter_locked(runner->model, &runner->cancel, find_stage, &job);
  return job.found;
}

/* `declared` is NULL where the file says nothing of the axes. */
static datum *borrow_array(datum_pool *pool, const tn_model *model, const onnx_axis *declared,
                           const tn_array *given) {
  extent dims = {0};
  for (int axis = 0; axis < given->rank; axis++) {
    int number = declared ? declared[axis].size_number : -1;
    const interval *bounds = number < 0 ? NULL : &model->bounds[number];
    extent_insert(&dims, axis, given->shape[axis],
                  bounds && bounds->min < bounds->max ? bounds : NULL);
  }
  return datum_borrowing(pool, given->dtype, &dims, given->data);
}

static datum *borrow_items(datum_pool *pool, const tn_port *input, const held_array *held) {
  if (!held->view.shape || held->count < 0) return datum_nothing(pool);
  datum *all = datum_sequence(pool, held->count);
  for (int64_t n = 0; n < held->count; n++) {
    datum_assign(pool, &all->items[n], borrow_array(pool, NULL, NULL, &held->items[n]));
  }
  return input->is_sequence ? all : all->items[0];
}

static void borrow_inputs(void *owner, datum_pool *pool, datum **inputs) {
  const tn_runner *runner = owner;
  const tn_model *model = runner->model;
  for (int n = 0; n < model->about->inputs.count; n++) {
    const held_array *held = &runner->inputs[n];
    const onnx_port *declared = &model->about->inputs.items[n];
    inputs[n] =
        is_container(&model->inputs[n])
            ? borrow_items(pool, &model->inputs[n], held)
            : borrow_array(pool, model, declared->rank < 0 ? NULL : declared->axes, &held->view);
  }
}

static tn_array view_of(const datum *x) {
  return (tn_array){x->dtype, x->dims.rank, x->dims.lengths, x->bytes};
}

static void show_output(tn_runner *runner, int index, datum *made) {
  const tn_port *port = &runner->model->outputs[index];
  held_array *held = &runner->outputs[index];
  bool suits = made->kind == DATUM_NOTHING ? port->is_optional
                                           : port->is_sequence == (made->kind == DATUM_SEQUENCE);
  if (!suits) {
    raise_error(TN_ERROR_FILE, "output %s is %s, which is not what the file declares",
                quoted_string(runner->run_memory, port->name),
                datum_describe(made, runner->run_memory));
  }
  held->view = view_of(made);
  if (!is_container(port)) return;
  held->count = made->kind == DATUM_SEQUENCE ? made->count : made->kind == DATUM_TENSOR ? 1 : -1;
  tn_array *items = pool_scratch(flow_pool(runner->flow), larger(held->count, 0), sizeof *items);
  for (int64_t n = 0; n < held->count; n++)
    items[n] = view_of(port->is_sequence ? made->items[n] : made);
  held->items = items;
  held->view = (tn_array){TN_I64, 0, held->lengths, &held->count};
}

const tn_array *tn_runner_output_item(const tn_runner *runner, int index, int64_t item) {
  bool exists = tn_runner_output(runner, index) && item >= 0 && item < runner->outputs[index].count;
  return exists ? &runner->outputs[index].items[item] : NULL;
}

void runner_run_stages(tn_runner *runner, stage_observer *observe) {
  if (!runner->flow) {
    discard_arena(&runner->run_memory);
    runner->run_memory = arena_create();
    runner->flow =
        flow_create(runner->run_memory, onnx_link_of(runner->model->file, runner->run_memory),
                    supply_stage, runner);
  }
  runner->has_outputs = false;
  datum *const *outputs =
      flow_run(runner->flow, &(flow_request){borrow_inputs, observe, &runner->cancel});
  for (int n = 0; n < tn_model_output_count(runner->model); n++) show_output(runner, n, outputs[n]);
  runner->has_outputs = true;
}
