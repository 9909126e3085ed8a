/* The public transformations: each calls a function in a frame, and hands the nodes that it made to
 * src/transform. */
#include "transform/transform.h"

#include "eval/derivative.h"
#include "ops/shapes.h"

typedef struct request {
  tn_context *context;
  const char *name;
  tn_function function;
  tn_list inputs, with_respect_to;
  tn_list directions; /* cotangents or tangents */
  bool is_of_scalar;  /* the only cotangent is 1 */
  tn_function backward;
  tn_vmap_options axes;
  tn_tensor **outputs, **derivatives;
  int derivative_count;
} request;

static tn_status perform(entry_body *body, request *job) {
  tn_status status = store_enter(job->context, job->name, body, job);
  if (status != TN_OK) {
    fail_tensors(job->context, job->outputs, job->function.output_count);
    fail_tensors(job->context, job->derivatives, job->derivative_count);
  }
  return status;
}

static frame *open_for(const request *job, arena *scratch) {
  require_function(job->function, job->inputs);
  return frame_open(job->context->tensors, job->name, scratch);
}

static node_list node_array(arena *memory, int count) {
  return NODES(NEW_ARRAY(memory, const node *, count), count);
}

/* ---- Derivatives */

watched_call call_watching(frame *in, tn_function function, tn_list inputs,
                           tn_list with_respect_to) {
  require_list(with_respect_to, "tensors to differentiate by");
  in->differentiates = true;
  if (with_respect_to.count == 0) {
    tn_tensor **own = NEW_ARRAY(in->memory, tn_tensor *, inputs.count);
    for (int i = 0; i < inputs.count; i++) {
      const node *value = frame_take(in, inputs.items[i]);
      own[i] = tensor_create(in->store, value, inputs.items[i]->device);
    }
    with_respect_to = inputs = (tn_list){own, inputs.count};
  }
  watched_call made = {0};
  for (int i = 0; i < with_respect_to.count; i++) {
    PUSH(in->memory, made.watched, frame_watch(in, with_respect_to.items[i]));
    if (dtype_is(LAST(made.watched)->dtype, FLOATING)) continue;
    raise_error(TN_ERROR_ARGUMENT,
                "tensor %d of those to differentiate by is %s, but only floating tensors have "
                "gradients",
                i, op_describe(LAST(made.watched)));
  }
  made.outputs = frame_call(in, function, inputs.items, false);
  return made;
}

static node_list take_directions(frame *in, const request *job, const char *role) {
  require_list(job->directions, role);
  if (job->derivative_count != 0) require_argument(job->derivatives, "derivatives");
  node_list taken = {0};
  for (int i = 0; i < job->directions.count; i++) {
    PUSH(in->memory, taken, frame_take(in, job->directions.items[i]));
  }
  return taken;
}

static const node *require_differentiable(const node *output, int number) {
  if (dtype_is(output->dtype, FLOATING)) return output;
  raise_error(TN_ERROR_ARGUMENT, "output %d is %s, but only floating tensors have gradients",
              number, op_describe(output));
}

static const node *unit_cotangent(node_list outputs) {
  if (outputs.count == 0) raise_error(TN_ERROR_ARGUMENT, "the function has no output");
  const node *first = require_differentiable(outputs.items[0], 0);
  if (expr_is(node_element_count(first), 1)) return node_like(first, 1);
  raise_error(TN_ERROR_ARGUMENT,
              "the first output is %s, but must have one element; sum it, or use tn_vjp",
              op_describe(first));
}

static void finish(frame *in, const request *job, node_list outputs, node_list derivatives) {
  frame_return(in, outputs, job->outputs);
  frame_return(in, derivatives, job->derivatives);
  in->has_succeeded = true;
}

static void pull_back(arena *scratch, void *state) {
  const request *job = state;
  frame *in = open_for(job, scratch);
  node_list given = take_directions(in, job, "cotangents");
  watched_call call = call_watching(in, job->function, job->inputs, job->with_respect_to);
  if (given.count > call.outputs.count) {
    raise_error(TN_ERROR_ARGUMENT, "there are %d cotangents for %d outputs", given.count,
                call.outputs.count);
  }
  if (job->is_of_scalar) PUSH(scratch, given, unit_cotangent(call.outputs));
  for (int i = 0; i < given.count; i++) {
    const node *output = require_differentiable(call.outputs.items[i], i);
    given.items[i] = require_like(given.items[i], output, "a cotangent", "its output");
  }
  node_list gradients = node_array(scratch, call.watched.count);
  vjp(NODES(call.outputs.items, given.count), given, call.watched, gradients.items);
  finish(in, job, call.outputs, gradients);
}

static void push_forward(arena *scratch, void *state) {
  const request *job = state;
  frame *in = open_for(job, scratch);
  node_list given = take_directions(in, job, "tangents");
  watched_call call = call_watching(in, job->function, job->inputs, job->with_respect_to);
  if (given.count != call.watched.count) {
    raise_error(TN_ERROR_ARGUMENT, "there are %d tangents for %d tensors", given.count,
                call.watched.count);
  }
  for (int i = 0; i < given.count; i++) {
    given.items[i] = require_like(given.items[i], call.watched.items[i], "a tangent", "its tensor");
  }
  node_list changes = node_array(scratch, call.outputs.count);
  jvp(call.outputs, given, call.watched, changes.items);
  finish(in, job, call.outputs, changes);
}

static tn_status reverse(request job, tn_tensor **outputs, tn_tensor **gradients) {
  job.outputs = outputs;
  job.derivatives = gradients;
  job.derivative_count = job.with_respect_to.count ? job.with_respect_to.count : job.inputs.count;
  return perform(pull_back, &job);
}

tn_status tn_value_and_grad(tn_context *context, tn_function function, tn_list inputs,
                            tn_list with_respect_to, tn_tensor **outputs, tn_tensor **gradients) {
  request job = {context, "grad", function, inputs, with_respect_to, .is_of_scalar = true};
  return reverse(job, outputs, gradients);
}

tn_status tn_grad(tn_context *context, tn_function function, tn_list inputs,
                  tn_list with_respect_to, tn_tensor **gradients) {
  return tn_value_and_grad(context, function, inputs, with_respect_to, NULL, gradients);
}

tn_status tn_vjp(tn_context *context, tn_function function, tn_list inputs, tn_list with_respect_to,
                 tn_list cotangents, tn_tensor **outputs, tn_tensor **gradients) {
  request job = {context, "vjp", function, inputs, with_respect_to, .directions = cotangents};
  return reverse(job, outputs, gradients);
}

tn_status tn_jvp(tn_context *context, tn_function function, tn_list inputs, tn_list with_respect_to,
                 tn_list tangents, tn_tensor **outputs, tn_tensor **output_tangents) {
  request job = {context, "jvp", function, inputs, with_respect_to, .directions = tangents};
  job.outputs = outputs;
  job.derivatives = output_tangents;
  job.derivative_count = function.output_count;
  return perform(push_forward, &job);
}

static const node *build_stop(const operation *call) {
  return node_stop_gradient(call->operands[0]);
}

tn_tensor *tn_stop_gradient(tn_tensor *tensor) {
  return operate("stop_gradient", TN_LIST(tensor), build_stop, NULL);
}

/* ---- Calls that only a derivative can tell from plain ones */

/* Calls a function on wrap(input) for each input. Those nodes are left in `wrapped`. */
static node_list call_wrapped(frame *in, const request *job, const node *(*wrap)(const node *),
                              node_list *originals, node_list *wrapped) {
  tn_tensor **cells = NEW_ARRAY(in->memory, tn_tensor *, job->inputs.count);
  for (int i = 0; i < job->inputs.count; i++) {
    PUSH(in->memory, *originals, frame_take(in, job->inputs.items[i]));
    PUSH(in->memory, *wrapped, wrap(LAST(*originals)));
    cells[i] = tensor_create(in->store, LAST(*wrapped), job->inputs.items[i]->device);
  }
  return frame_call(in, job->function, cells, false);
}

/* A backward function, traced on holes. */
typedef struct traced_rule {
  gradient_rule rule;
  node_list holes;
  node_list gradients; /* zeros where it gave none */
} traced_rule;

static void apply_traced_rule(void *state, const gradient_call *call, const node **gradients) {
  const traced_rule *traced = state;
  if (traced->gradients.count == 0) return;
  arena *scratch = arena_create_child(call->inputs.items[0]->graph->memory);
  node_list actual = {0};
  FOR_EACH (next, call->inputs) PUSH(scratch, actual, *next);
  FOR_EACH (next, call->outputs) PUSH(scratch, actual, *next);
  FOR_EACH (next, call->cotangents) PUSH(scratch, actual, *next);
  const node **found = substitute_nodes(traced->gradients, traced->holes, actual.items, scratch);
  for (int i = 0; i < traced->gradients.count; i++) {
    if (dtype_is(found[i]->dtype, FLOATING)) gradients[i] = found[i];
  }
  arena_destroy(scratch);
}

/* The rule is applied before the outermost frame closes, or never. */
static const gradient_rule *trace_rule(frame *in, tn_function backward, node_list inputs,
                                       node_list outputs) {
  history *nodes = &in->store->nodes;
  arena *lasting = in->outermost->memory;
  traced_rule *made = NEW(lasting, traced_rule);
  made->rule = (gradient_rule){apply_traced_rule, made};
  backward.input_count = inputs.count + 2 * outputs.count;
  tn_tensor **cells = NEW_ARRAY(in->memory, tn_tensor *, backward.input_count);
  for (int i = 0; i < backward.input_count; i++) {
    const node *model =
        i < inputs.count ? inputs.items[i] : outputs.items[(i - inputs.count) % outputs.count];
    PUSH(lasting, made->holes, history_leaf(nodes, NULL, model->dtype, model->shape));
    cells[i] = tensor_create(in->store, LAST(made->holes), in->device);
  }
  node_list gradients = frame_call(in, backward, cells, true);
  for (int i = 0; i < inputs.count; i++) {
    const node *found = gradients.items[i] ? gradients.items[i] : node_like(inputs.items[i], 0);
    found = require_like(found, inputs.items[i], "a gradient", "its input");
    PUSH(lasting, made->gradients, history_hold_for(nodes, lasting, found));
  }
  return &made->rule;
}

static bool is_differentiated(const request *job) {
  const frame *around = job->context->tensors->innermost;
  return around && around->differentiates && job->function.output_count != 0;
}

static void call_with_rule(arena *scratch, void *state) {
  const request *job = state;
  require_function(job->function, job->inputs);
  int64_t taken = job->function.output_count == TN_ANY_COUNT
                      ? job->backward.input_count
                      : job->inputs.count + 2 * (int64_t)job->function.output_count;
  if (!job->backward.call || job->backward.input_count != taken ||
      job->backward.output_count != job->inputs.count) {
    raise_error(TN_ERROR_ARGUMENT,
                "the backward function must take %lld inputs and give %d outputs", (long long)taken,
                job->inputs.count);
  }
  if (!is_differentiated(job)) {
    call_plainly(job->context->tensors, job->function, job->inputs, job->outputs, scratch);
    return;
  }
  frame *in = open_for(job, scratch);
  node_list inputs = {0}, stopped = {0};
  node_list outputs = call_wrapped(in, job, node_stop_gradient, &inputs, &stopped);
  node_list results = node_array(scratch, outputs.count);
  if (outputs.count > 0) {
    custom_gradient(outputs, inputs, trace_rule(in, job->backward, inputs, outputs), results.items);
  }
  finish(in, job, results, (node_list){0});
}

tn_status tn_custom_gradient(tn_context *context, tn_function forward, tn_function backward,
                             tn_list inputs, tn_tensor **outputs) {
  return perform(call_with_rule, &(request){context, "custom_gradient", forward, inputs,
                                            .backward = backward, .outputs = outputs});
}

static void call_forgetting(arena *scratch, void *state) {
  const request *job = state;
  require_function(job->function, job->inputs);
  if (!is_differentiated(job)) {
    call_plainly(job->context->tensors, job->function, job->inputs, job->outputs, scratch);
    return;
  }
  frame *in = open_for(job, scratch);
  node_list inputs = {0}, watched = {0};
  node_list outputs = call_wrapped(in, job, node_watch, &inputs, &watched);
  node_list results = node_array(scratch, outputs.count);
  if (outputs.count > 0) recompute(outputs, watched, results.items);
  finish(in, job, results, (node_list){0});
}

tn_status tn_recompute(tn_context *context, tn_function function, tn_list inputs,
                       tn_tensor **outputs) {
  return perform(call_forgetting,
                 &(request){context, "recompute", function, inputs, .outputs = outputs});
}

/* ---- Batching */

static void require_no_batched_assignment(const frame *in, node_list placeholders) {
  const change_list *journal = &in->outermost->journal;
  node_list values = {0}, holes = {0};
  for (int i = in->first_change; i < journal->count; i++) {
    PUSH(in->memory, values, journal->items[i].tensor->value);
  }
  FOR_EACH (next, placeholders) {
    PUSH(in->memory, holes, history_leaf(&in->store->nodes, NULL, (*next)->dtype, (*next)->shape));
  }
  const node **without = substitute_nodes(values, placeholders, holes.items, in->memory);
  for (int i = 0; i < values.count; i++) {
    if (without[i] == values.items[i]) continue;
    raise_error(TN_ERROR_ARGUMENT,
                "a variable %s is assigned a value that depends on one example; return it instead",
                op_describe(values.items[i]));
  }
}

static const node *move_axis(const node *x, int from, int to) {
  int rank = node_rank(x);
  return node_permute(x, permutation_moving(rank, op_axis(from, rank), op_axis(to, rank)));
}

static void call_batched(arena *scratch, void *state) {
  const request *job = state;
  frame *in = open_for(job, scratch);
  node_list batches = {0}, placeholders = {0};
  tn_tensor **cells = NEW_ARRAY(scratch, tn_tensor *, job->inputs.count);
  for (int i = 0; i < job->inputs.count; i++) {
    int axis = job->axes.input_axes ? job->axes.input_axes[i] : 0;
    const node *value = frame_take(in, cells[i] = job->inputs.items[i]);
    if (axis == TN_UNBATCHED) continue;
    PUSH(scratch, batches, move_axis(value, axis, 0));
    PUSH(scratch, placeholders, vmap_placeholder(LAST(batches)));
    cells[i] = tensor_create(in->store, LAST(placeholders), cells[i]->device);
  }
  if (batches.count == 0) raise_error(TN_ERROR_ARGUMENT, "no input has a batch axis");
  node_list outputs = frame_call(in, job->function, cells, false);
  require_no_batched_assignment(in, placeholders);
  node_list results = node_array(scratch, outputs.count);
  vmap(outputs, placeholders, batches, results.items);
  for (int i = 0; i < results.count; i++) {
    op_check_rank(results.items[i], "an output", 1, TN_MAX_RANK);
    int axis = job->axes.output_axes ? job->axes.output_axes[i] : 0;
    results.items[i] = move_axis(results.items[i], 0, axis);
  }
  finish(in, job, results, (node_list){0});
}

tn_status tn_vmap(tn_context *context, tn_function function, tn_list inputs,
                  tn_vmap_options options, tn_tensor **outputs) {
  return perform(call_batched, &(request){context, "vmap", function, inputs, .axes = options,
                                          .outputs = outputs});
}
