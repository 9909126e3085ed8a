/* A runner's life, its runs and their outputs. */
#include "model/runner.h"

#include "formats/npy.h"
#include "inspect/inspect.h"
#include "model/library.h"
#include "reference/reference.h"

tn_status runner_enter(tn_runner *runner, entry_body *body, void *state) {
  return runner ? enter(&runner->error, runner->model->name, body, state) : TN_ERROR_ARGUMENT;
}

typedef struct creation {
  tn_model *model;
  arena *memory;
  tn_runner *made;
} creation;

static void create(void *state) {
  creation *job = state;
  const onnx_description *about = job->model->about;
  arena *memory = job->memory = arena_create();
  tn_runner *runner = job->made = NEW(memory, tn_runner);
  runner->memory = memory;
  runner->model = job->model;
  runner->inputs = NEW_ARRAY(memory, held_array, about->inputs.count);
  runner->outputs = NEW_ARRAY(memory, held_array, about->outputs.count);
  runner->input_data = NEW_ARRAY(memory, const void *, about->inputs.count);
  runner->sizes = NEW_ARRAY(memory, int64_t, about->sizes.count);
  runner->size_sources = NEW_ARRAY(memory, int, about->sizes.count);
  runner->has_new_shapes = true;
}

tn_runner *tn_runner_create(tn_model *model) {
  creation job = {.model = model};
  failure caught;
  if (!model || attempt(create, &job, &caught) != TN_OK) {
    arena_destroy(job.memory);
    return NULL;
  }
  atomic_fetch_add(&model->references, 1);
  return job.made;
}

static void drop_variant(tn_runner *runner) {
  runner->execution = NULL;
  runner->flow = NULL;
  discard_arena(&runner->run_memory);
  variant_release(runner->variant);
  runner->variant = NULL;
}

void tn_runner_free(tn_runner *runner) {
  if (!runner) return;
  drop_variant(runner);
  library_release(runner->instance);
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    arena_destroy(runner->inputs[n].memory);
  }
  tn_model_free(runner->model);
  arena_destroy(runner->memory);
}

const char *tn_runner_error_message(const tn_runner *runner) {
  return runner ? runner->error.message : "";
}

/* ---- Running */

static void shape_outputs(tn_runner *runner) {
  const port_list *ports = &runner->variant->main.outputs;
  ENSURE(ports->count == tn_model_output_count(runner->model));
  for (int n = 0; n < ports->count; n++) {
    const node *value = ports->items[n].value;
    held_array *output = &runner->outputs[n];
    output->view = (tn_array){value->dtype, node_rank(value), output->lengths, NULL};
    for (int axis = 0; axis < node_rank(value); axis++) {
      output->lengths[axis] = expr_evaluate(node_dim(value, axis), runner->sizes);
    }
  }
}

static void inspect_new_sizes(tn_runner *runner, arena *scratch) {
  size_t size_bytes = (size_t)runner->model->about->sizes.count * sizeof *runner->sizes;
  runner->verified.memory = runner->memory;
  const void **was_verified = table_place(&runner->verified, runner->sizes, size_bytes);
  if (*was_verified) return;
  drop_variant(runner); /* so that inputs on a GPU come to the host, for the oracle */
  runner_meet_gpu_inputs(runner, scratch);
  runner->gpu_input_count = 0;
  runner_inspect_as_asked(runner, scratch);
  *was_verified = runner;
}

static void follow_new_shapes(tn_runner *runner, arena *scratch) {
  model_check_supported(runner->model, scratch);
  runner_bind_sizes(runner, scratch);
  if (runner->model->settings.tune && !runner->gpu_input_count) runner_tune_as_asked(runner);
  if (options_ask_for_inspection(&runner->model->settings)) inspect_new_sizes(runner, scratch);
  if (runner->variant ? !variant_serves(runner->variant, runner->sizes) : !runner->flow) {
    drop_variant(runner);
    runner->variant = variant_acquire(runner->model, runner->sizes, &runner->cancel);
  }
  if (runner->variant) shape_outputs(runner);
  runner->has_new_shapes = false;
}

const void *const *runner_interpret(tn_runner *runner, arena *memory) {
  reference_request request = {
      .sizes = runner->sizes, .inputs = runner->input_data, .cancel = &runner->cancel};
  return reference_evaluate(&runner->variant->main, &request, memory);
}

static void interpret(tn_runner *runner) {
  discard_arena(&runner->run_memory);
  runner->run_memory = arena_create();
  const void *const *results = runner_interpret(runner, runner->run_memory);
  for (int n = 0; n < tn_model_output_count(runner->model); n++) {
    runner->outputs[n].view.data = results[n];
  }
}

static void execute(tn_runner *runner) {
  if (!runner->execution) {
    discard_arena(&runner->run_memory);
    runner->run_memory = arena_create();
    runner->execution = execution_create(runner->run_memory, runner->variant->code);
  }
  run_request request = {
      .sizes = runner->sizes, .inputs = runner->input_data, .cancel = &runner->cancel};
  execution_run(runner->execution, &request);
  for (int n = 0; n < tn_model_output_count(runner->model); n++) {
    runner->outputs[n].view.data = execution_output(runner->execution, n);
  }
}

static void run(arena *scratch, void *state) {
  tn_runner *runner = state;
  if (runner->model->library) {
    runner_bind_sizes(runner, scratch);
    runner_meet_gpu_inputs(runner, scratch);
    library_run(runner);
    return;
  }
  if (runner->has_new_shapes) follow_new_shapes(runner, scratch);
  runner_meet_gpu_inputs(runner, scratch);
  if (!runner->variant) {
    runner_run_stages(runner, NULL);
  } else if (runner->variant->code) {
    execute(runner);
  } else {
    interpret(runner);
  }
}

tn_status tn_runner_run(tn_runner *runner) {
  if (!runner) return TN_ERROR_ARGUMENT;
  atomic_store(&runner->cancel, false);
  runner->profile.count = 0;
  tn_status status = runner_enter(runner, run, runner);
  runner->has_outputs = runner->can_repeat = status == TN_OK;
  return status;
}

void tn_runner_cancel(tn_runner *runner) {
  if (runner) atomic_store(&runner->cancel, true);
}

/* ---- Outputs */

const tn_array *tn_runner_output(const tn_runner *runner, int index) {
  bool exists = runner && runner->has_outputs && tn_model_output(runner->model, index);
  return exists ? &runner->outputs[index].view : NULL;
}

typedef struct saving {
  const tn_runner *runner;
  int index;
  const char *path;
} saving;

static void save_output(arena *scratch, void *state) {
  const saving *job = state;
  require_argument(job->path, "path");
  const tn_array *output = tn_runner_output(job->runner, job->index);
  if (!output) raise_error(TN_ERROR_ARGUMENT, "the last run left no output %d", job->index);
  if (is_container(&job->runner->model->outputs[job->index])) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "output %d is a sequence or an optional, which a .npy file cannot hold",
                job->index);
  }
  npy_write(scratch, job->path, output);
}

tn_status tn_runner_save_output(tn_runner *runner, int index, const char *path) {
  return runner_enter(runner, save_output, &(saving){runner, index, path});
}
