/* Gradients against central differences. The function is called once; what it built is then run
 * again and again, as one program, on copies of the watched values that are nudged in place. */
#include <inttypes.h>
#include <math.h>

#include "eval/derivative.h"
#include "transform/transform.h"

enum { DEFAULT_SAMPLES = 32 };

typedef struct checker {
  tn_context *context;
  tn_function function;
  tn_list inputs, with_respect_to;
  tn_check_options options;

  tensor_store *store;
  int device;
  node_list outputs; /* the floating ones, on the copies */
  node_list weights; /* their cotangents */
} checker;

static pool *host_pool(const checker *check) {
  return &check->store->devices.pools[DEVICE_CPU];
}

static double element(const backing *of, tn_dtype dtype, int64_t index) {
  return scalar_as_real(dtype, scalar_load(dtype, of->bytes, index));
}

static int64_t count_of(const node *x) {
  return node_size_bytes(x) / dtype_bytes(x->dtype);
}

static const node *leaf_like(checker *check, const node *model, backing *value, arena *scratch) {
  history *nodes = &check->store->nodes;
  return history_hold_for(nodes, scratch, history_leaf(nodes, value, model->dtype, model->shape));
}

/* Uneven weights, since an even sum hides the gradient of a softmax or a norm. */
static const node *make_weights(checker *check, const node *output, arena *scratch) {
  backing *made = backing_allocate(host_pool(check), node_size_bytes(output));
  backing_held_by(scratch, made);
  for (int64_t i = 0; i < count_of(output); i++) {
    double weight = 1 + sin(2.4 * (double)(i + check->weights.count)) / 2;
    scalar_store(output->dtype, made->bytes, i, scalar_of_real(output->dtype, weight));
  }
  return leaf_like(check, output, made, scratch);
}

static backing **run_to_host(checker *check, node_list wanted, arena *scratch) {
  backing **values = run_nodes(check->store, wanted, check->device, scratch);
  for (int i = 0; i < wanted.count; i++) {
    values[i] = backing_within_reach(values[i], host_pool(check), scratch);
  }
  return values;
}

static double weighted_sum(checker *check, arena *memory) {
  arena *scratch = arena_create_child(memory);
  backing **values = run_to_host(check, check->outputs, scratch);
  double sum = 0;
  for (int n = 0; n < check->outputs.count; n++) {
    const node *weights = check->weights.items[n];
    const backing *factors = history_value(&check->store->nodes, weights);
    for (int64_t i = 0; i < count_of(weights); i++) {
      sum += element(values[n], weights->dtype, i) * element(factors, weights->dtype, i);
    }
  }
  arena_destroy(scratch);
  return sum;
}

/* The step is near the cube root of the precision, where truncation and rounding balance. */
static tn_check_options options_for(tn_check_options given, tn_dtype dtype) {
  bool is_half = dtype_is_half(dtype);
  if (given.step == 0) given.step = dtype == TN_F64 ? 1e-5 : is_half ? 0x1p-4 : 0x1p-8;
  if (given.tolerance == 0) given.tolerance = dtype == TN_F64 ? 1e-6 : is_half ? 0.25 : 1e-2;
  if (given.samples == 0) given.samples = DEFAULT_SAMPLES;
  return given;
}

static double estimate_slope(checker *check, const node *copy, int64_t index, double step,
                             arena *scratch) {
  backing *nudged = history_value(&check->store->nodes, copy);
  scalar original = scalar_load(copy->dtype, nudged->bytes, index);
  step *= fmax(1, fabs(original.real));
  double places[2], sums[2];
  for (int side = 0; side < 2; side++) {
    scalar place = scalar_of_real(copy->dtype, original.real + (side ? step : -step));
    scalar_store(copy->dtype, nudged->bytes, index, place);
    places[side] = place.real;
    sums[side] = weighted_sum(check, scratch);
  }
  scalar_store(copy->dtype, nudged->bytes, index, original);
  return (sums[1] - sums[0]) / (places[1] - places[0]);
}

static void check_tensor(checker *check, int number, const node *copy, const backing *gradient,
                         arena *scratch) {
  tn_check_options options = options_for(check->options, copy->dtype);
  int64_t count = count_of(copy), samples = smaller(count, options.samples);
  for (int64_t sample = 0; sample < samples; sample++) {
    int64_t stretch = count / samples;
    int64_t index = sample * stretch + smaller(sample, count % samples) + sample % stretch;
    double estimate = estimate_slope(check, copy, index, options.step, scratch);
    double claimed = element(gradient, copy->dtype, index);
    if (fabs(claimed - estimate) <= options.tolerance * (1 + fabs(estimate))) continue;
    text both = {.memory = scratch};
    text_real(&both, claimed, copy->dtype != TN_F64);
    text_append(&both, ", but differences give ");
    text_real(&both, estimate, copy->dtype != TN_F64);
    raise_error(TN_ERROR_ARGUMENT, "the gradient of tensor %d at element %" PRId64 " is %s", number,
                index, text_string(&both));
  }
}

static void check_gradients(arena *scratch, void *state) {
  checker *check = state;
  require_function(check->function, check->inputs);
  if (!(check->options.step >= 0 && check->options.tolerance >= 0) || check->options.samples < 0) {
    raise_error(TN_ERROR_ARGUMENT, "the step, the tolerance and the samples cannot be negative");
  }
  check->store = check->context->tensors;
  frame *in = frame_open(check->store, "check_gradients", scratch);
  watched_call call = call_watching(in, check->function, check->inputs, check->with_respect_to);
  check->device = actual_device(check->store, in->device);
  FOR_EACH (output, call.outputs) {
    if (!dtype_is((*output)->dtype, FLOATING)) continue;
    PUSH(scratch, check->outputs, *output);
    PUSH(scratch, check->weights, make_weights(check, *output, scratch));
  }
  if (check->outputs.count == 0) raise_error(TN_ERROR_ARGUMENT, "no output is floating");

  node_list gradients =
      NODES(NEW_ARRAY(scratch, const node *, call.watched.count), call.watched.count);
  vjp(check->outputs, check->weights, call.watched, gradients.items);
  backing **claimed = run_to_host(check, gradients, scratch);
  compute_nodes(check->store, call.watched, check->device, scratch);
  node_list copies = {0};
  FOR_EACH (watched, call.watched) {
    const backing *value = history_value(&check->store->nodes, *watched);
    PUSH(scratch, copies,
         leaf_like(check, *watched, backing_copy(value, host_pool(check), scratch), scratch));
  }
  check->outputs.items = substitute_nodes(check->outputs, call.watched, copies.items, scratch);
  for (int i = 0; i < copies.count; i++)
    check_tensor(check, i, copies.items[i], claimed[i], scratch);
}

tn_status tn_check_gradients(tn_context *context, tn_function function, tn_list inputs,
                             tn_list with_respect_to, tn_check_options options) {
  checker check = {context, function, inputs, with_respect_to, .options = options};
  return store_enter(context, "check_gradients", check_gradients, &check);
}
