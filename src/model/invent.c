/* Inputs for timing or checking a model whose user has none at hand. */
#include <string.h>

#include "model/runner.h"
#include "runtime/host.h"

enum { DEFAULT_BATCH = 1, DEFAULT_LENGTH = 128 };

static int64_t usual_length(const tn_axis *allowed, int place) {
  return clamp(place ? DEFAULT_LENGTH : DEFAULT_BATCH, allowed->min, allowed->max);
}

void runner_guess_sizes(tn_runner *runner, arena *scratch) {
  const tn_model *model = runner->model;
  runner_bind_given_sizes(runner, scratch);
  for (int input = 0; input < model->about->inputs.count; input++) {
    const onnx_port *declared = &model->about->inputs.items[input];
    for (int axis = 0; axis < declared->rank; axis++) {
      int number = declared->axes[axis].size_number;
      if (number < 0 || runner->size_sources[number] >= 0) continue;
      runner->sizes[number] = usual_length(&model->inputs[input].axes[axis], axis);
      runner->size_sources[number] = input;
    }
  }
  runner->has_new_shapes = true;
}

/* SplitMix64 */
static uint64_t random_bits(uint64_t *seed) {
  uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

/* Floats are uniform in [-1, 1). Integers are 0 or 1, which suits indices and masks alike. */
static scalar random_value(tn_dtype dtype, uint64_t *seed) {
  uint64_t bits = random_bits(seed);
  if (dtype_is(dtype, FLOATING)) return scalar_of_real(dtype, (double)(bits >> 40) * 0x1p-23 - 1);
  return scalar_of_integer(dtype, (int64_t)(bits >> 63));
}

/* An exported library binds its own sizes, so here its axes are known only by name. */
static int64_t guess_length(const tn_runner *runner, const tn_axis *wanted, int place) {
  for (int n = 0; wanted->name && n < tn_model_input_count(runner->model); n++) {
    const tn_array *given = tn_runner_input(runner, n);
    const tn_port *port = &runner->model->inputs[n];
    for (int axis = 0; given && axis < smaller(given->rank, port->rank); axis++) {
      const char *name = port->axes[axis].name;
      if (name && strcmp(name, wanted->name) == 0) return given->shape[axis];
    }
  }
  return usual_length(wanted, place);
}

static void invent_input(tn_runner *runner, int number, arena *scratch) {
  const onnx_port *declared = &runner->model->about->inputs.items[number];
  if (declared->is_optional) return;
  const tn_port *port = &runner->model->inputs[number];
  if (port->rank < 0) {
    raise_error(TN_ERROR_ARGUMENT, "input %s has no declared shape, so it must be given",
                quoted_string(scratch, declared->name));
  }
  int64_t lengths[MAX_RANK];
  for (int axis = 0; axis < declared->rank; axis++) {
    const onnx_axis *own = &declared->axes[axis];
    lengths[axis] = own->size_number < 0 ? own->length : runner->sizes[own->size_number];
  }
  for (int axis = 0; declared->rank < 0 && axis < port->rank; axis++)
    lengths[axis] = guess_length(runner, &port->axes[axis], axis);
  tn_array array = {declared->dtype, port->rank, lengths, NULL};
  int64_t count = tn_array_count(&array);
  if (count < 0 || count > host_memory_bytes(true) / dtype_bytes(array.dtype)) {
    raise_error(TN_ERROR_MEMORY, "input %s is too large for this machine's memory",
                quoted_string(scratch, declared->name));
  }
  held_array *held = &runner->inputs[number];
  discard_arena(&held->memory);
  held->memory = arena_create();
  void *elements = arena_allocate(held->memory, (size_t)count, tn_dtype_size(array.dtype));
  uint64_t seed = (uint64_t)number;
  for (int64_t i = 0; i < count; i++) {
    scalar_store(array.dtype, elements, i, random_value(array.dtype, &seed));
  }
  array.data = elements;
  runner_hold_input(runner, number, &array);
}

void runner_invent_inputs(tn_runner *runner, arena *scratch) {
  runner_guess_sizes(runner, scratch);
  for (int n = 0; n < tn_model_input_count(runner->model); n++) {
    if (!tn_runner_input(runner, n)) invent_input(runner, n, scratch);
  }
}

static void invent(arena *scratch, void *state) {
  tn_runner *runner = state;
  model_check_supported(runner->model, scratch);
  runner_invent_inputs(runner, scratch);
}

tn_status tn_runner_invent_inputs(tn_runner *runner) {
  return runner_enter(runner, invent, runner);
}
