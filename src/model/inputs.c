/* A runner's inputs. Each is checked against the model when it is set, and against the others when
 * a run takes its sizes from them. */
#include <inttypes.h>
#include <string.h>

#include "formats/npy.h"
#include "model/runner.h"

typedef enum input_source { BORROWED, COPIED, LOADED } input_source;

typedef struct assignment {
  tn_runner *runner;
  input_source source;
  const char *name;
  const void *given; /* the array, or the path */
  int number;
  arena *memory; /* destroyed afterwards: the new elements' until they are kept, then the old's */
} assignment;

/* The names of the inputs, or with `only_unset` of those that are not set. */
static text input_names(const tn_runner *runner, arena *memory, bool only_unset) {
  text names = {.memory = memory};
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    if (only_unset && tn_runner_input(runner, n)) continue;
    const tn_port *input = &runner->model->inputs[n];
    text_print(&names, "%s%s (%s %s)", names.length ? ", " : "", quoted_string(memory, input->name),
               tn_dtype_name(input->dtype), port_shape_string(memory, input));
  }
  return names;
}

static int find_input(const tn_runner *runner, const char *name, arena *scratch) {
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    if (strcmp(runner->model->inputs[n].name, name) == 0) return n;
  }
  text names = input_names(runner, scratch, false);
  raise_error(TN_ERROR_ARGUMENT, "there is no input %s; the model takes %s",
              quoted_string(scratch, name), names.length ? text_string(&names) : "none");
}

/* What is wrong with the array's shape, or NULL. */
static const char *shape_fault(const tn_model *model, const tn_port *input, const tn_array *array,
                               arena *scratch) {
  if (array->rank != input->rank) {
    return format_string(scratch, "the rank is %d, not %d", array->rank, input->rank);
  }
  for (int n = 0; n < input->rank; n++) {
    const tn_axis *axis = &input->axes[n];
    int64_t length = array->shape[n];
    if (length >= axis->min && length <= axis->max) continue;
    if (axis->name) {
      return format_string(scratch, "axis %d is %" PRId64 ", which %s rules out", n, length,
                           model->library ? "the export" : "option dim");
    }
    return format_string(scratch, "axis %d is %" PRId64 ", not %" PRId64, n, length, axis->min);
  }
  return NULL;
}

static void check_array(const tn_model *model, const tn_port *input, const tn_array *array,
                        arena *scratch) {
  if (dense_bytes(array) > 0) require_argument(array->data, "array->data");
  const char *fault = shape_fault(model, input, array, scratch);
  if (fault) {
    raise_error(TN_ERROR_ARGUMENT, "it takes shape %s and was given %s: %s",
                port_shape_string(scratch, input), dense_shape_string(scratch, array), fault);
  }
}

static bool lies_within(const void *data, const tn_array *array) {
  size_t size_bytes = (size_t)tn_array_count(array) * tn_dtype_size(array->dtype);
  return (uintptr_t)data - (uintptr_t)array->data < size_bytes;
}

/* Such elements cannot be borrowed: a run overwrites its outputs, and copied inputs get replaced.
 */
static bool is_runners_own(const tn_runner *runner, const void *data) {
  for (int n = 0; tn_runner_output(runner, n); n++) {
    if (lies_within(data, tn_runner_output(runner, n))) return true;
  }
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    if (runner->inputs[n].memory && lies_within(data, &runner->inputs[n].view)) return true;
  }
  return false;
}

void runner_hold_input(tn_runner *runner, int number, const tn_array *array) {
  held_array *held = &runner->inputs[number];
  runner->has_new_shapes |= !held->view.shape;
  for (int axis = 0; axis < array->rank; axis++) {
    runner->has_new_shapes |= held->lengths[axis] != array->shape[axis];
    held->lengths[axis] = array->shape[axis];
  }
  held->view = (tn_array){array->dtype, array->rank, held->lengths, array->data};
  runner->input_data[number] = array->data;
  runner->can_repeat = false;
}

static void keep(assignment *job, const tn_array *array) {
  held_array *held = &job->runner->inputs[job->number];
  runner_hold_input(job->runner, job->number, array);
  arena *replaced = held->memory;
  held->memory = job->memory;
  job->memory = replaced;
}

static void assign(arena *scratch, void *state) {
  assignment *job = state;
  const tn_port *input = &job->runner->model->inputs[job->number];
  require_argument(job->given, job->source == LOADED ? "path" : "array");
  if (job->source == LOADED) job->memory = arena_create();
  tn_array array =
      job->source == LOADED ? npy_read(job->memory, job->given) : *(const tn_array *)job->given;
  check_array(job->runner->model, input, &array, scratch);
  bool converts = array.dtype != input->dtype;
  if (converts && job->source == BORROWED) {
    raise_error(TN_ERROR_ARGUMENT, "it takes %s and was given %s; tn_runner_copy_input converts",
                tn_dtype_name(input->dtype), tn_dtype_name(array.dtype));
  }
  if (converts || job->source == COPIED || is_runners_own(job->runner, array.data)) {
    if (!job->memory) job->memory = arena_create();
    array.data = dense_convert(job->memory, &array, input->dtype);
    array.dtype = input->dtype;
  }
  keep(job, &array);
}

static void assign_by_name(arena *scratch, void *state) {
  assignment *job = state;
  require_argument(job->name, "name");
  model_check_supported(job->runner->model, scratch);
  job->number = find_input(job->runner, job->name, scratch);
  failure caught;
  if (enter(&caught, NULL, assign, job) != TN_OK) {
    raise_within(&caught, "input %s", quoted_string(scratch, job->name));
  }
}

static tn_status set_from(input_source source, tn_runner *runner, const char *name,
                          const void *given) {
  assignment job = {.runner = runner, .source = source, .name = name, .given = given};
  tn_status status = runner_enter(runner, assign_by_name, &job);
  arena_destroy(job.memory);
  return status;
}

tn_status tn_runner_set_input(tn_runner *runner, const char *name, const tn_array *array) {
  return set_from(BORROWED, runner, name, array);
}

tn_status tn_runner_copy_input(tn_runner *runner, const char *name, const tn_array *array) {
  return set_from(COPIED, runner, name, array);
}

tn_status tn_runner_load_input(tn_runner *runner, const char *name, const char *path) {
  return set_from(LOADED, runner, name, path);
}

void tn_runner_clear_inputs(tn_runner *runner) {
  if (!runner) return;
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    runner->inputs[n].view.shape = NULL;
    discard_arena(&runner->inputs[n].memory);
  }
  runner->has_new_shapes = true;
  runner->can_repeat = false;
}

const tn_array *tn_runner_input(const tn_runner *runner, int index) {
  bool exists = runner && tn_model_input(runner->model, index) && runner->inputs[index].view.shape;
  return exists ? &runner->inputs[index].view : NULL;
}

/* ---- Sizes */

static void bind_size(tn_runner *runner, int number, int input, int64_t length, arena *scratch) {
  const tn_model *model = runner->model;
  int earlier = runner->size_sources[number];
  if (earlier < 0) {
    runner->size_sources[number] = input;
    runner->sizes[number] = length;
  } else if (runner->sizes[number] != length) {
    raise_error(TN_ERROR_ARGUMENT, "axis %s is %" PRId64 " in input %s but %" PRId64 " in input %s",
                quoted_string(scratch, model->about->sizes.items[number]), runner->sizes[number],
                quoted_string(scratch, model->inputs[earlier].name), length,
                quoted_string(scratch, model->inputs[input].name));
  }
}

void runner_bind_sizes(tn_runner *runner, arena *scratch) {
  text unset = input_names(runner, scratch, true);
  if (unset.length) raise_error(TN_ERROR_ARGUMENT, "missing input: %s", text_string(&unset));
  runner_bind_given_sizes(runner, scratch);
}

void runner_bind_given_sizes(tn_runner *runner, arena *scratch) {
  const onnx_description *about = runner->model->about;
  for (int n = 0; n < about->sizes.count; n++) runner->size_sources[n] = -1;
  for (int input = 0; input < about->inputs.count; input++) {
    const onnx_port *declared = &about->inputs.items[input];
    for (int axis = 0; axis < declared->rank && tn_runner_input(runner, input); axis++) {
      int number = declared->axes[axis].size_number;
      if (number >= 0)
        bind_size(runner, number, input, runner->inputs[input].lengths[axis], scratch);
    }
  }
}
