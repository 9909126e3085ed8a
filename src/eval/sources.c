/* Tensors from the host's memory, and from other devices. */
#include <inttypes.h>

#include "eval/frame.h"

typedef struct array_source {
  tn_context *context;
  const tn_array *array;
  tn_release_callback *release; /* until a backing has taken it over */
  void *user;
  tn_tensor *made;
} array_source;

/* A hole of the array's dtype and shape. */
static const node *describe_array(history *nodes, const tn_array *array) {
  require_argument(array, "array");
  require_dtype(array->dtype);
  if (array->rank < 0 || array->rank > TN_MAX_RANK) {
    raise_error(TN_ERROR_ARGUMENT, "a tensor has 0 to %d axes, not %d", TN_MAX_RANK, array->rank);
  }
  if (array->rank > 0) require_argument(array->shape, "array->shape");
  for (int axis = 0; axis < array->rank; axis++) {
    if (array->shape[axis] >= 0) continue;
    raise_error(TN_ERROR_ARGUMENT, "axis %d has a length of %" PRId64, axis, array->shape[axis]);
  }
  history_start(nodes);
  shape dims = shape_of_numbers(nodes->graph->exprs, array->rank, array->shape);
  const node *hole = history_leaf(nodes, NULL, array->dtype, &dims);
  if (node_size_bytes(hole) == INT64_MAX) {
    raise_error(TN_ERROR_MEMORY, "the size of an array of shape %s does not fit in 64 bits",
                shape_string(nodes->memory, &dims));
  }
  if (node_size_bytes(hole) > 0) require_argument(array->data, "array->data");
  return hole;
}

static tn_tensor *fill_hole(tensor_store *store, const node *hole, backing *value, int device) {
  history_state(&store->nodes, hole)->value = backing_retain(value);
  return tensor_create(store, hole, device);
}

static void copy_array(arena *scratch, void *state) {
  array_source *job = state;
  tensor_store *store = job->context->tensors;
  const node *hole = describe_array(&store->nodes, job->array);
  device_kind device = job->context->settings.device;
  pool *values = find_engine(&store->devices, job->context, device)->values;
  backing *value = backing_held_by(scratch, backing_allocate(values, node_size_bytes(hole)));
  backing_write(value, job->array->data);
  job->made = fill_hole(store, hole, value, device);
}

static void wrap_array(arena *scratch, void *state) {
  array_source *job = state;
  tensor_store *store = job->context->tensors;
  const node *hole = describe_array(&store->nodes, job->array);
  backing *value = backing_wrap(job->array->data, node_size_bytes(hole), job->release, job->user);
  job->release = NULL;
  bool is_interpreted = job->context->settings.device == DEVICE_REFERENCE;
  job->made = fill_hole(store, hole, backing_held_by(scratch, value),
                        is_interpreted ? DEVICE_REFERENCE : DEVICE_CPU);
}

tn_tensor *tn_from_array(tn_context *context, const tn_array *array) {
  array_source job = {context, .array = array};
  if (store_enter(context, "from_array", copy_array, &job) != TN_OK) {
    fail_tensors(context, &job.made, 1);
  }
  return job.made;
}

tn_tensor *tn_wrap(tn_context *context, const tn_array *array, tn_release_callback *release,
                   void *user) {
  array_source job = {context, array, release, user, NULL};
  if (store_enter(context, "wrap", wrap_array, &job) != TN_OK) fail_tensors(context, &job.made, 1);
  if (job.release) job.release(user);
  return job.made;
}

/* ---- Scalars */

typedef struct number {
  tn_dtype dtype;
  double value;
} number;

static const node *build_scalar(const operation *call) {
  const number *given = call->arguments;
  tn_dtype dtype = require_dtype(given->dtype);
  return operation_scalar(call, dtype, scalar_of_real(dtype, given->value));
}

tn_tensor *tn_scalar(tn_context *context, tn_dtype dtype, double value) {
  return operate_in(context, "scalar", build_scalar, &(number){dtype, value});
}

/* ---- Moves */

typedef struct move {
  tn_tensor *tensor;
  const char *device;
  tn_tensor *made;
} move;

static void move_tensor(arena *scratch, void *state) {
  move *job = state;
  tn_context *context = job->tensor->context;
  tensor_store *store = context->tensors;
  const node *value = tensor_node(store, job->tensor);
  require_argument(job->device, "device");
  options wanted = context->settings;
  options_set(&wanted, scratch, "device", job->device);
  pool *values = find_engine(&store->devices, context, wanted.device)->values;
  if (job->tensor->device != ANY_DEVICE && job->tensor->device != (int)wanted.device) {
    if (store->innermost && value->op != OP_INPUT) {
      raise_error(TN_ERROR_UNSUPPORTED,
                  "a function that is transformed or traced stays on one device; move its inputs "
                  "before the call");
    }
    evaluate_tensors(store, TN_LIST(job->tensor), scratch);
    backing *there = history_value(&store->nodes, job->tensor->value);
    value = history_leaf(&store->nodes, backing_within_reach(there, values, scratch), value->dtype,
                         value->shape);
  }
  job->made = tensor_create(store, value, wanted.device);
}

tn_tensor *tn_to_device(tn_tensor *tensor, const char *device) {
  move job = {tensor, device, NULL};
  if (tn_check(tensor) != TN_OK ||
      store_enter(tensor->context, "to_device", move_tensor, &job) != TN_OK) {
    fail_tensors(tn_context_of(tensor), &job.made, 1);
  }
  return job.made;
}
