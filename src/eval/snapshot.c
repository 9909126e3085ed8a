#include "eval/snapshot.h"

typedef struct taking {
  const trace_request *request;
  arena *memory;
  recording_parts traced;
  const node **replacements; /* by the number of an input of the recording's function */
  LIST(const void *) values;
  snapshot made;
} taking;

/* The options may name a target that this machine cannot run, but tensors must be evaluated. */
static void trace_here(arena *scratch, void *state) {
  taking *job = state;
  trace_request request = *job->request;
  request.stays_uncompiled = true;
  evaluate_tensors(request.store, request.inputs, scratch);
  job->traced = recording_take_apart(record_function(&request, job->memory, scratch), job->memory);
}

static void trace_without_target(taking *job) {
  const trace_request *request = job->request;
  options *settings = &request->store->context->settings, asked = *settings;
  if (asked.arch[0]) settings->device = DEVICE_CPU;
  for (int n = 0; n < request->inputs.count; n++) {
    int device = request->inputs.items[n]->device;
    if (device != ANY_DEVICE) settings->device = (device_kind)device;
  }
  settings->arch = "";
  failure caught;
  tn_status status = enter(&caught, NULL, trace_here, job);
  settings->device = asked.device;
  settings->arch = asked.arch;
  if (status != TN_OK) raise_again(&caught);
}

static void keep_as_input(taking *job, int number, const char *kind, int place) {
  function *main = &job->made.main;
  const node *old = job->traced.main.inputs.items[number].value;
  job->replacements[number] = node_input(main->graph, main->inputs.count, old->dtype, old->shape);
  PUSH(job->memory, main->inputs,
       (port){format_string(job->memory, "%s_%d", kind, place), job->replacements[number]});
}

static void keep_as_variable(taking *job, int number) {
  keep_as_input(job, number, "variable", job->made.variable_count++);
  PUSH(job->memory, job->values, job->traced.leaves[number].bytes);
}

static void keep_listed_variable(taking *job, tn_list first, int place) {
  require_tensor(job->request->store, first.items[place]);
  for (int n = 0; n < job->traced.main.inputs.count; n++) {
    if (job->traced.leaves[n].variable != first.items[place] || job->replacements[n]) continue;
    keep_as_variable(job, n);
    return;
  }
  raise_error(TN_ERROR_ARGUMENT,
              "item %d of `variables` is listed twice, or is not a variable that the function uses",
              place);
}

static void sort_leaves(taking *job, tn_list first) {
  const function *traced = &job->traced.main;
  for (int n = 0; n < job->request->inputs.count; n++) keep_as_input(job, n, "input", n);
  for (int place = 0; place < first.count; place++) keep_listed_variable(job, first, place);
  for (int n = 0; n < traced->inputs.count; n++) {
    const node *old = traced->inputs.items[n].value;
    if (!job->replacements[n] && job->traced.leaves[n].is_assigned) keep_as_variable(job, n);
    if (job->replacements[n]) continue;
    weight *data = NEW(job->memory, weight);
    *data = (weight){"constant", job->traced.leaves[n].bytes,
                     .size_bytes = (size_t)node_size_bytes(old)};
    job->replacements[n] = node_weight(traced->graph, data, old->dtype, old->shape);
  }
}

static void list_outputs(taking *job) {
  const function *traced = &job->traced.main;
  destination *destinations = NEW_ARRAY(job->memory, destination, traced->outputs.count);
  for (int n = 0; n < traced->outputs.count; n++) {
    destination *to = &destinations[n];
    *to = job->traced.destinations[n];
    if (to->kind == TO_HOST) {
      raise_error(TN_ERROR_UNSUPPORTED, "a function that calls the host cannot be exported");
    }
    if (to->kind == TO_INPUT) to->input = job->replacements[to->input]->as.number;
    job->made.update_count += to->kind == TO_INPUT;
    const char *name = to->kind == TO_INPUT ? job->made.main.inputs.items[to->input].name
                                            : format_string(job->memory, "output_%d", n);
    PUSH(job->memory, job->made.main.outputs, (port){name, traced->outputs.items[n].value});
  }
  if (job->made.variable_count > 0) job->made.destinations = destinations;
}

static const node *replace_leaf(const node *old, const node *rebuilt, void *state) {
  (void)rebuilt;
  return old->op == OP_INPUT ? ((const taking *)state)->replacements[old->as.number] : NULL;
}

snapshot take_snapshot(const trace_request *request, tn_list first, arena *memory) {
  taking job = {request, .memory = memory};
  require_list(first, "variables");
  trace_without_target(&job);
  job.made.main.graph = job.traced.main.graph;
  job.replacements = NEW_ARRAY(memory, const node *, job.traced.main.inputs.count);
  sort_leaves(&job, first);
  list_outputs(&job);
  function_rewrite(&job.made.main, replace_leaf, &job);
  job.made.values = job.values.items;
  return job.made;
}
