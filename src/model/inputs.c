/* A runner's inputs. Each is checked against the model when it is set, and against the others when
 * a run takes its sizes from them. */
#include <inttypes.h>
#include <string.h>

#include "formats/arrays.h"
#include "model/runner.h"

typedef enum input_source { BORROWED, COPIED, LOADED, ITEMS } input_source;

typedef struct assignment {
  tn_runner *runner;
  input_source source;
  const char *name;
  const void *given; /* the array, the path or the items */
  int64_t count;     /* of the items */
  const array_file *file;
  int number;
  arena *memory; /* destroyed afterwards: the new elements' until they are kept, then the old's */
} assignment;

/* The names of the inputs, or with `only_unset` of those that are not set. */
static text input_names(const tn_runner *runner, arena *memory, bool only_unset) {
  text names = {.memory = memory};
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    const tn_port *input = &runner->model->inputs[n];
    if (only_unset && (tn_runner_input(runner, n) || input->is_optional)) continue;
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
  if (input->rank < 0) return array->rank > MAX_USER_RANK ? "it has too many axes" : NULL;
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
    for (int64_t item = 0; tn_runner_output_item(runner, n, item); item++) {
      if (lies_within(data, tn_runner_output_item(runner, n, item))) return true;
    }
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

static void assign_items(assignment *job, const tn_port *input, arena *scratch) {
  bool suits = input->is_sequence ? job->count >= 0 : job->count == 1;
  if (!suits && !(input->is_optional && job->count == -1)) {
    raise_error(TN_ERROR_ARGUMENT, "it cannot have %" PRId64 " items", job->count);
  }
  if (job->count > 0) require_argument(job->given, "items");
  job->memory = arena_create();
  tn_array *items = NEW_ARRAY(job->memory, tn_array, larger(job->count, 0));
  for (int64_t n = 0; n < job->count; n++) {
    const tn_array *given = (const tn_array *)job->given + n;
    check_array(job->runner->model, input, given, scratch);
    items[n] =
        (tn_array){input->dtype, given->rank,
                   arena_copy(job->memory, given->shape, (size_t)given->rank * sizeof(int64_t)),
                   dense_convert(job->memory, given, input->dtype)};
  }
  held_array *held = &job->runner->inputs[job->number];
  held->items = items;
  held->count = job->count;
  keep(job, &(tn_array){TN_I64, .data = &held->count});
}

static tn_array load_array(assignment *job, arena *scratch) {
  const array_file *file = job->file ? job->file : array_file_open(scratch, job->given);
  int place = file->names.count == 1 ? 0 : array_file_find(file, job->name);
  if (place < 0) raise_error(TN_ERROR_FILE, "%s: it has no array of that name", file->path);
  job->memory = arena_create();
  return array_file_read(job->memory, file, place);
}

static void assign(arena *scratch, void *state) {
  assignment *job = state;
  const tn_port *input = &job->runner->model->inputs[job->number];
  if (is_container(input) != (job->source == ITEMS)) {
    raise_error(
        TN_ERROR_ARGUMENT,
        is_container(input)
            ? "it is a sequence or an optional, which only tn_runner_copy_items and Python can set"
            : "it is a tensor, and has no items");
  }
  if (job->source == ITEMS) {
    assign_items(job, input, scratch);
    return;
  }
  require_argument(job->given, job->source == LOADED ? "path" : "array");
  tn_array array = job->source == LOADED ? load_array(job, scratch) : *(const tn_array *)job->given;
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

static tn_status carry_out(entry_body *body, assignment job) {
  tn_status status = runner_enter(job.runner, body, &job);
  arena_destroy(job.memory);
  return status;
}

tn_status tn_runner_set_input(tn_runner *runner, const char *name, const tn_array *array) {
  return carry_out(assign_by_name, (assignment){runner, BORROWED, name, .given = array});
}

tn_status tn_runner_copy_input(tn_runner *runner, const char *name, const tn_array *array) {
  return carry_out(assign_by_name, (assignment){runner, COPIED, name, .given = array});
}

tn_status tn_runner_load_input(tn_runner *runner, const char *name, const char *path) {
  return carry_out(assign_by_name, (assignment){runner, LOADED, name, .given = path});
}

static void load_all(arena *scratch, void *state) {
  assignment *job = state;
  require_argument(job->given, "path");
  job->file = array_file_open(scratch, job->given);
  const tn_model *model = job->runner->model;
  bool is_lone = job->file->names.count == 1 && tn_model_input_count(model) == 1;
  for (int n = 0; n < tn_model_input_count(model); n++) {
    if (!is_lone && array_file_find(job->file, model->inputs[n].name) < 0) continue;
    job->name = model->inputs[n].name;
    assign_by_name(scratch, job);
    discard_arena(&job->memory);
  }
  if (job->name) return;
  text names = input_names(job->runner, scratch, false);
  raise_error(TN_ERROR_ARGUMENT, "%s: no array in it is named after an input; the model takes %s",
              job->file->path, names.length ? text_string(&names) : "none");
}

tn_status tn_runner_load_inputs(tn_runner *runner, const char *path) {
  return carry_out(load_all, (assignment){runner, LOADED, .given = path});
}

tn_status tn_runner_copy_items(tn_runner *runner, const char *name, const tn_array *items,
                               int64_t count) {
  return carry_out(assign_by_name, (assignment){runner, ITEMS, name, items, .count = count});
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

static void bind_size(tn_runner *runner, int number, int input, int axis, arena *scratch) {
  const tn_model *model = runner->model;
  int64_t length = runner->inputs[input].lengths[axis];
  int earlier = runner->size_sources[number];
  if (earlier < 0) {
    runner->size_sources[number] = input;
    runner->sizes[number] = length;
  } else if (runner->sizes[number] != length) {
    const char *own = format_string(scratch, "%s_%d", model->inputs[input].name, axis);
    const char *advice =
        format_string(scratch, "; if they may differ, give option dim a range for %s",
                      quoted_string(scratch, own));
    raise_error(TN_ERROR_ARGUMENT,
                "axis %s is %" PRId64 " in input %s but %" PRId64 " in input %s%s",
                quoted_string(scratch, model->about->sizes.items[number]), runner->sizes[number],
                quoted_string(scratch, model->inputs[earlier].name), length,
                quoted_string(scratch, model->inputs[input].name), model->library ? "" : advice);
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
      if (number >= 0) bind_size(runner, number, input, axis, scratch);
    }
  }
}
