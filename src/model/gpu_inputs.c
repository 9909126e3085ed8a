/* Inputs that lie in a GPU's memory. They are set for one run only, so that nothing else ever finds
 * an input that the host cannot read. */
#include <string.h>

#include "model/runner.h"

static int number_of(const tn_runner *runner, const char *name) {
  int number = 0;
  while (strcmp(runner->model->inputs[number].name, name) != 0) number++;
  return number;
}

static workspace *open_gpu(const tn_model *model, arena *memory) {
  options settings = model->settings;
  if (settings.device != DEVICE_CUDA) settings.arch = "";
  settings.device = DEVICE_CUDA;
  target *machine = NEW(memory, target);
  *machine = target_find(&settings);
  return workspace_create(memory, device_open(memory, &settings, machine));
}

static void fetch(tn_runner *runner, int number, const workspace *space) {
  held_array *held = &runner->inputs[number];
  if (held->memory) return; /* it was named twice */
  size_t size_bytes = (size_t)tn_array_count(&held->view) * tn_dtype_size(held->view.dtype);
  held->memory = arena_create();
  void *copy = arena_allocate(held->memory, size_bytes, 64);
  workspace_copy(space, (copy_request){copy, held->view.data, (int64_t)size_bytes, true, false});
  runner->input_data[number] = held->view.data = copy;
}

/* A program for the GPU starts by copying its inputs to where its CUDA graph reads them, and can do
 * so from either side. All else reads them on the host. */
void runner_meet_gpu_inputs(tn_runner *runner, arena *scratch) {
  if (runner->gpu_input_count == 0) return;
  if (runner->variant && runner->variant->has_transfers) {
    device_wait_for_all(runner->model->device);
    return;
  }
  const workspace *space = open_gpu(runner->model, scratch);
  workspace_wait_for_all(space);
  for (int n = 0; n < runner->gpu_input_count; n++) {
    fetch(runner, number_of(runner, runner->gpu_inputs[n].name), space);
  }
}

static void require_inputs(arena *scratch, void *inputs) {
  (void)scratch;
  require_argument(inputs, "inputs");
}

tn_status tn_runner_run_from_gpu(tn_runner *runner, const tn_gpu_input *inputs, int count) {
  if (count <= 0) return tn_runner_run(runner);
  tn_status status = runner_enter(runner, require_inputs, (void *)inputs);
  int set = 0;
  while (status == TN_OK && set < count) {
    status = tn_runner_set_input(runner, inputs[set].name, &inputs[set].array);
    set += status == TN_OK;
  }
  if (status == TN_OK) {
    runner->gpu_inputs = inputs;
    runner->gpu_input_count = count;
    status = tn_runner_run(runner);
    runner->gpu_input_count = 0;
  }
  for (int n = 0; n < set; n++) {
    runner->inputs[number_of(runner, inputs[n].name)].view.shape = NULL;
    runner->has_new_shapes = true;
    runner->can_repeat = false;
  }
  return status;
}
