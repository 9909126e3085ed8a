#include "model/library.h"

#include <string.h>

#include "export/reopen.h"

struct library_instance {
  arena *memory;
  void *handle;
  tnx_array *inputs, *outputs;
  tnx_watch last_run;
};

/* ---- Ports */

static tn_dtype dtype_named(const char *name) {
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    if (strcmp(tn_dtype_name((tn_dtype)dtype), name) == 0) return (tn_dtype)dtype;
  }
  raise_error(TN_ERROR_UNSUPPORTED, "the export uses a dtype that this release lacks");
}

static tn_axis narrowed(const tn_model *model, tnx_axis given) {
  tn_axis axis = {given.name, given.min, given.max};
  FOR_EACH (range, model->settings.dim) {
    if (!axis.name || strcmp(range->name, axis.name) != 0) continue;
    axis.min = larger(axis.min, range->bounds.min);
    axis.max = smaller(axis.max, range->bounds.max);
    if (axis.min <= axis.max) continue;
    raise_error(TN_ERROR_ARGUMENT, "option dim puts %s beyond the bounds that it was exported with",
                quoted_string(model->memory, axis.name));
  }
  return axis;
}

static const tn_port *take_ports(const tn_model *model, const tnx_port *given, int count,
                                 onnx_ports *declared) {
  tn_port *ports = NEW_ARRAY(model->memory, tn_port, count);
  for (int n = 0; n < count; n++) {
    tn_axis *axes = NEW_ARRAY(model->memory, tn_axis, given[n].rank);
    for (int axis = 0; axis < given[n].rank; axis++) {
      axes[axis] = narrowed(model, given[n].axes[axis]);
    }
    ports[n] = (tn_port){given[n].name, dtype_named(given[n].dtype), given[n].rank, .axes = axes};
    PUSH(model->memory, *declared,
         {.name = given[n].name, .type_name = given[n].dtype, .dtype = ports[n].dtype, .rank = -1});
  }
  return ports;
}

void library_load(tn_model *model) {
  model->library = reopen_library(model->memory, model->name, model->settings.weights);
  const tnx_about *given = model->library->entry->about;
  onnx_description *about = NEW(model->memory, onnx_description);
  about->producer = format_string(model->memory, "an export for %s", given->target);
  about->weight_bytes = (size_t)given->weight_bytes;
  model->inputs = take_ports(model, given->inputs, given->input_count, &about->inputs);
  model->outputs = take_ports(model, given->outputs, given->output_count, &about->outputs);
  model->about = about;
}

/* ---- Instances */

typedef struct starting {
  const tn_model *model;
  arena *memory;
  library_instance *made;
} starting;

static void start(void *state) {
  starting *job = state;
  const tn_model *model = job->model;
  job->made = NEW(job->memory, library_instance);
  *job->made = (library_instance){
      job->memory, start_instance(job->memory, model->library, (int)model->settings.threads),
      NEW_ARRAY(job->memory, tnx_array, tn_model_input_count(model)),
      .outputs = NEW_ARRAY(job->memory, tnx_array, tn_model_output_count(model))};
}

static library_instance *take_instance(tn_model *model) {
  library_instance *spare = atomic_exchange(&model->spare_instance, NULL);
  if (spare) return spare;
  starting job = {model, arena_create(), NULL};
  failure caught;
  if (attempt(start, &job, &caught) == TN_OK) return job.made;
  arena_destroy(job.memory);
  raise_again(&caught);
}

void library_release(library_instance *held) {
  if (held) arena_destroy(held->memory);
}

void library_prepare(tn_model *model) {
  library_release(atomic_exchange(&model->spare_instance, take_instance(model)));
}

/* ---- Running */

static void run_watched(tn_runner *runner, tnx_watch watch) {
  if (!runner->instance) runner->instance = take_instance(runner->model);
  library_instance *own = runner->instance;
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    own->inputs[n] = (tnx_array){runner->inputs[n].view.data, runner->inputs[n].lengths};
  }
  own->last_run = watch;
  run_instance(runner->model->library, own->handle, own->inputs, own->outputs, &own->last_run);
  for (int n = 0; n < tn_model_output_count(runner->model); n++) {
    const tn_port *port = &runner->model->outputs[n];
    held_array *output = &runner->outputs[n];
    memcpy(output->lengths, own->outputs[n].shape, (size_t)port->rank * sizeof(int64_t));
    output->view = (tn_array){port->dtype, port->rank, output->lengths, own->outputs[n].data};
  }
}

static int go_on_unless_cancelled(void *user, const char *kernel, int64_t blocks) {
  (void)kernel;
  (void)blocks;
  return !atomic_load(&((tn_runner *)user)->cancel);
}

/* A GPU that is watched waits before each launch. */
void library_run(tn_runner *runner) {
  bool is_watched = !runner->model->library->entry->uses_gpu;
  run_watched(runner, (tnx_watch){is_watched ? go_on_unless_cancelled : NULL, .user = runner});
}

double library_time(tn_runner *runner) {
  double start_seconds = clock_seconds();
  library_run(runner);
  return clock_seconds() - start_seconds;
}

/* Each entry holds its start until the next begins. There is room, so this cannot raise. */
static int note_launch(void *user, const char *kernel, int64_t blocks) {
  tn_runner *runner = user;
  if (runner->profile.count == runner->profile.capacity) return 1;
  runner->profile.items[runner->profile.count++] =
      (tn_launch){kernel, blocks, .seconds = clock_seconds()};
  return 1;
}

void library_profile(tn_runner *runner) {
  for (int n = 0; n < runner->instance->last_run.launches; n++) {
    PUSH(runner->memory, runner->profile, {0});
  }
  runner->profile.count = 0;
  run_watched(runner, (tnx_watch){note_launch, .user = runner});
  double end = clock_seconds();
  for (int n = runner->profile.count - 1; n >= 0; n--) {
    double begin = runner->profile.items[n].seconds;
    runner->profile.items[n].seconds = end - begin;
    end = begin;
  }
}

int64_t library_count(const tn_runner *runner, tn_counter counter) {
  if (counter == TN_COUNT_WEIGHT_BYTES) return (int64_t)runner->model->about->weight_bytes;
  if (!runner->has_outputs) return 0;
  if (counter == TN_COUNT_LAUNCHES) return runner->instance->last_run.launches;
  return counter == TN_COUNT_ACTIVATION_BYTES ? runner->instance->last_run.activation_bytes : 0;
}
