/* Tensors from the caller's memory and from other devices, and memory lent to the caller. */
#include <inttypes.h>

#include "eval/frame.h"

typedef struct array_source {
  tn_context *context;
  const tn_array *array;
  tn_release_callback *release; /* until a backing has taken it over */
  void *user;
  const char *device; /* of wrapped memory; NULL for the host */
  tn_tensor *made;
  bool is_constant, is_mapped;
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

/* Makes the tensor, and returns the memory that its elements are to go into. */
static backing *allocate_array(array_source *job, arena *scratch) {
  tensor_store *store = job->context->tensors;
  const node *hole = describe_array(&store->nodes, job->array);
  device_kind device = job->context->settings.device;
  pool *values = find_engine(&store->devices, job->context, device)->values;
  backing *value = backing_held_by(scratch, backing_allocate(values, node_size_bytes(hole)));
  job->made = fill_hole(store, hole, value, device);
  return value;
}

static void copy_array(arena *scratch, void *state) {
  array_source *job = state;
  backing_write(allocate_array(job, scratch), job->array->data);
}

static device_kind device_named(const tn_context *context, const char *name, arena *scratch) {
  require_argument(name, "device");
  options wanted = context->settings;
  options_set(&wanted, scratch, "device", name);
  return wanted.device;
}

/* The backing, once others have finished writing it; or a copy, if kernels cannot read it there. */
static backing *adopt(backing *wrapped, const engine *on, arena *scratch) {
  wrapped->space = on->values->space;
  if (!wrapped->space) return wrapped;
  if (on->settings.device == DEVICE_OPENCL) {
    raise_error(TN_ERROR_UNSUPPORTED, "the memory of the device opencl has no addresses to wrap");
  }
  workspace_wait_for_all(wrapped->space);
  bool is_aligned = wrapped->bytes && (uintptr_t)wrapped->bytes % on->machine.access_bytes == 0;
  return is_aligned ? wrapped : backing_copy(wrapped, on->values, scratch);
}

static void wrap_array(arena *scratch, void *state) {
  array_source *job = state;
  tensor_store *store = job->context->tensors;
  const node *hole = describe_array(&store->nodes, job->array);
  backing *value = backing_wrap(job->array->data, node_size_bytes(hole), job->release, job->user);
  job->release = NULL;
  backing_held_by(scratch, value);
  bool is_interpreted = job->context->settings.device == DEVICE_REFERENCE;
  int device = is_interpreted ? DEVICE_REFERENCE : DEVICE_CPU;
  if (job->is_constant) {
    value->frozen = (weight){"constant", value->bytes, (size_t)value->size_bytes, job->is_mapped};
    device = ANY_DEVICE;
  } else if (job->device) {
    device = device_named(job->context, job->device, scratch);
    value = adopt(value, find_engine(&store->devices, job->context, (device_kind)device), scratch);
  }
  job->made = fill_hole(store, hole, value, device);
}

tn_tensor *tn_from_array(tn_context *context, const tn_array *array) {
  array_source job = {context, .array = array};
  if (store_enter(context, "from_array", copy_array, &job) != TN_OK) {
    fail_tensors(context, &job.made, 1);
  }
  return job.made;
}

static tn_tensor *wrapped(array_source job) {
  if (store_enter(job.context, "wrap", wrap_array, &job) != TN_OK) {
    fail_tensors(job.context, &job.made, 1);
  }
  if (job.release) job.release(job.user);
  return job.made;
}

tn_tensor *tn_wrap_on(tn_context *context, const char *device, const tn_array *array,
                      tn_release_callback *release, void *user) {
  return wrapped((array_source){context, array, release, user, .device = device});
}

tn_tensor *tn_wrap_constant(tn_context *context, const tn_array *array, tn_constant_memory memory,
                            tn_release_callback *release, void *user) {
  return wrapped((array_source){context, array, release, user, .is_constant = true,
                                .is_mapped = memory == TN_MAPPED_FILE});
}

tn_tensor *tn_wrap(tn_context *context, const tn_array *array, tn_release_callback *release,
                   void *user) {
  return tn_wrap_on(context, NULL, array, release, user);
}

static void make_cache(arena *scratch, void *state) {
  array_source *job = state;
  tensor_store *store = job->context->tensors;
  if (current_trace(store)) raise_error(TN_ERROR_ARGUMENT, "make it outside the jitted function");
  backing_clear(allocate_array(job, scratch), scratch);
  job->made->is_variable = job->made->is_cache = true;
}

tn_tensor *tn_cache_variable(tn_context *context, tn_dtype dtype, tn_shape dims) {
  array_source job = {context, .array = &(tn_array){dtype, dims.rank, dims.dims, .data = ""}};
  if (store_enter(context, "cache_variable", make_cache, &job) != TN_OK) {
    fail_tensors(context, &job.made, 1);
  }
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
  device_kind device = device_named(context, job->device, scratch);
  pool *values = find_engine(&store->devices, context, device)->values;
  if (job->tensor->device != ANY_DEVICE && job->tensor->device != (int)device) {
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
  job->made = tensor_create(store, value, device);
}

tn_tensor *tn_to_device(tn_tensor *tensor, const char *device) {
  move job = {tensor, device, NULL};
  if (tn_check(tensor) != TN_OK ||
      store_enter(tensor->context, "to_device", move_tensor, &job) != TN_OK) {
    fail_tensors(tn_context_of(tensor), &job.made, 1);
  }
  return job.made;
}

/* ---- Loans and copies */

typedef struct exposure {
  tn_tensor *tensor;
  bool copies;
  const void **elements; /* of a loan */
  tn_tensor *made;
} exposure;

static void expose(arena *scratch, void *state) {
  exposure *job = state;
  tn_context *context = job->tensor->context;
  tensor_store *store = context->tensors;
  if (!job->copies) require_argument(job->elements, "elements");
  evaluate_tensors(store, TN_LIST(job->tensor), scratch);
  const node *value = job->tensor->value;
  int device = actual_device(store, job->tensor->device);
  pool *values = find_engine(&store->devices, context, (device_kind)device)->values;
  backing *there = history_value(&store->nodes, value);
  there = job->copies ? backing_copy(there, values, scratch)
                      : backing_within_reach(there, values, scratch);
  const node *leaf = history_leaf(&store->nodes, there, value->dtype, value->shape);
  job->made = tensor_create(store, leaf, device);
  if (job->copies) return;
  there->is_lent = there->space != NULL;
  *job->elements = there->bytes;
}

static tn_tensor *exposed(exposure job) {
  if (store_enter(tn_context_of(job.tensor), NULL, expose, &job) != TN_OK) {
    fail_tensors(tn_context_of(job.tensor), &job.made, 1);
  }
  return job.made;
}

tn_tensor *tn_lend(tn_tensor *tensor, const void **elements) {
  if (elements) *elements = NULL;
  return exposed((exposure){tensor, .elements = elements});
}

tn_tensor *tn_copy(tn_tensor *tensor) {
  return exposed((exposure){tensor, .copies = true});
}
