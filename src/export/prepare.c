/* Folds and packs the weights. A set-up function is a graph like any other, so this machine can run
 * it for any target: its weights become inputs, and it is compiled as a main function. */
#include "export/bundle.h"

typedef struct conversion {
  function whole;
  LIST(const void *) inputs;
} conversion;

/* Panels that were packed for the target may not be as wide as this machine's, so are unpacked. */
static const node *take_weight_as_input(const node *old, const node *rebuilt, void *state) {
  conversion *job = state;
  arena *memory = old->graph->memory;
  if (old->op == OP_UNPACK) return node_barrier(rebuilt);
  if (old->op != OP_WEIGHT) return NULL;
  const node *input = node_input(old->graph, job->inputs.count, old->dtype, old->shape);
  PUSH(memory, job->inputs, old->as.weight->bytes);
  PUSH(memory, job->whole.inputs, (port){"weight", input});
  return input;
}

static const execution *run_on_host(arena *memory, conversion *job, const export_request *request) {
  options settings = *request->settings;
  if (settings.arch[0]) settings.cc = "cc"; /* the one that was named may be a cross compiler */
  settings.device = DEVICE_CPU;
  settings.precision = PRECISION_F32; /* any rounding is in the graph by now */
  settings.arch = "";
  settings.early_stopping = 0;
  settings.graph = false;
  target *machine = NEW(memory, target);
  *machine = target_find(&settings);
  const compilation *built = compile(&(compile_request){.main = &job->whole,
                                                        .settings = &settings,
                                                        .machine = machine,
                                                        .watcher = request->watcher,
                                                        .stop_after = DEPTH_BINARY});
  device *host = device_open(memory, &settings, machine);
  execution *run =
      execution_create(memory, executable_create(memory, host, &built->package, built->binaries));
  execution_run(run, &(run_request){.sizes = NEW_ARRAY(memory, int64_t, built->package.size_count),
                                    .inputs = job->inputs.items});
  return run;
}

const void *const *run_set_up(arena *memory, const function *set_up,
                              const export_request *request) {
  conversion job = {.whole = {.graph = set_up->graph}};
  FOR_EACH (output, set_up->outputs) {
    if (output->value->op != OP_WEIGHT) PUSH(memory, job.whole.outputs, *output);
  }
  function_rewrite(&job.whole, take_weight_as_input, &job);
  const execution *run = job.whole.outputs.count ? run_on_host(memory, &job, request) : NULL;
  const void **results = NEW_ARRAY(memory, const void *, set_up->outputs.count);
  for (int n = 0, computed = 0; n < set_up->outputs.count; n++) {
    const node *value = set_up->outputs.items[n].value;
    results[n] =
        value->op == OP_WEIGHT ? value->as.weight->bytes : execution_output(run, computed++);
  }
  return results;
}
