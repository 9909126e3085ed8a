/* Inputs for timing a model whose user has none at hand. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { DEFAULT_BATCH = 1, DEFAULT_LENGTH = 128 };

/* SplitMix64 */
static uint64_t random_bits(uint64_t *seed) {
  uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

/* Floats are uniform in [-1, 1). Integers are 0 or 1, which suits indices and masks alike. */
static float random_value(tn_dtype dtype, uint64_t *seed) {
  uint64_t bits = random_bits(seed);
  return is_floating(dtype) ? (float)(bits >> 40) * 0x1p-23F - 1 : (float)(bits >> 63);
}

/* The length that an input which is set gives an axis of this name; else the default one. */
static int64_t choose_length(invocation *call, const tn_axis *axis, int position) {
  for (int n = 0; axis->name && n < tn_model_input_count(call->model); n++) {
    const tn_array *given = tn_runner_input(call->runner, n);
    const tn_axis *axes = tn_model_input(call->model, n)->axes;
    for (int at = 0; given && at < given->rank; at++) {
      if (axes[at].name && strcmp(axes[at].name, axis->name) == 0) return given->shape[at];
    }
  }
  call->has_guessed_lengths |= axis->min != axis->max;
  int64_t length = position == 0 ? DEFAULT_BATCH : DEFAULT_LENGTH;
  return length < axis->min ? axis->min : length > axis->max ? axis->max : length;
}

static outcome set_random_input(invocation *call, const tn_port *input, uint64_t seed) {
  int rank = input->rank > 0 ? input->rank : 0;
  int64_t *shape = calloc((size_t)rank + 1, sizeof *shape);
  if (!shape) return complain(FAILED, "out of memory");
  for (int axis = 0; axis < rank; axis++) {
    shape[axis] = choose_length(call, &input->axes[axis], axis);
  }
  tn_array array = {TN_F32, rank, shape, NULL};
  int64_t count = tn_array_count(&array);
  float *values = count < 0 ? NULL : malloc(((size_t)count + 1) * sizeof *values);
  for (int64_t n = 0; values && n < count; n++) values[n] = random_value(input->dtype, &seed);
  array.data = values;
  outcome result = values
                       ? check_runner(call, tn_runner_copy_input(call->runner, input->name, &array))
                       : complain(FAILED, "%s: input \"%s\" is too large for this machine's memory",
                                  call->operand, input->name);
  free(values);
  free(shape);
  return result;
}

outcome set_random_inputs(invocation *call) {
  outcome result = DONE;
  for (int n = 0; n < tn_model_input_count(call->model) && result == DONE; n++) {
    if (tn_runner_input(call->runner, n)) continue;
    result = set_random_input(call, tn_model_input(call->model, n), (uint64_t)n);
  }
  return result;
}
