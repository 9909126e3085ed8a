/* Evaluation: from the history of some tensors to their values. */
#include <inttypes.h>
#include <math.h>

#include "eval/frame.h"
#include "ops/shapes.h"

backing **run_nodes(tensor_store *store, node_list wanted, int device, arena *scratch) {
  history *nodes = &store->nodes;
  engine *on = find_engine(&store->devices, store->context, (device_kind)device);
  excerpt part = history_excerpt(nodes, wanted, scratch);
  void **addresses = NEW_ARRAY(scratch, void *, part.leaves.count + wanted.count);
  void **next = addresses;
  FOR_EACH (leaf, part.leaves) {
    *next++ = backing_within_reach(history_require_value(nodes, *leaf), on->values, scratch)->bytes;
    store->run_bytes += node_size_bytes(*leaf);
  }
  routine_request request = {&store->devices, store->context, on, nodes, .part = &part};
  backing **values = NEW_ARRAY(scratch, backing *, wanted.count);
  for (int i = 0; i < wanted.count; i++) {
    const node *output = wanted.items[i];
    values[i] = backing_held_by(scratch, allocate_result(on->values, output, NULL, scratch));
    *next++ = values[i]->bytes;
    store->run_bytes += values[i]->size_bytes;
    PUSH(scratch, request.outlets, (outlet){output, .kind = TO_OWN_BUFFER});
  }
  routine_run(routine_find(&request, scratch), NULL, addresses, scratch);
  return values;
}

void compute_nodes(tensor_store *store, node_list wanted, int device, arena *scratch) {
  history *nodes = &store->nodes;
  node_list missing = {0};
  table listed = {.memory = scratch};
  FOR_EACH (next, wanted) {
    const node *source = history_source(nodes, *next);
    if (history_state(nodes, source)->value) continue;
    const void **seen = table_place(&listed, &source->id, sizeof source->id);
    if (!*seen) PUSH(scratch, missing, source);
    *seen = source;
  }
  if (missing.count == 0) return;
  backing **values = run_nodes(store, missing, device, scratch);
  for (int i = 0; i < missing.count; i++) {
    history_state(nodes, missing.items[i])->value = backing_retain(values[i]);
  }
}

/* ---- Tensors */

typedef struct evaluation {
  tensor_store *store;
  LIST(tn_tensor *) tensors;
  arena *scratch;
} evaluation;

/* Other tensors may still hold a node that has been computed, and through it all of its history.
 * That goes when the graph is next replaced, which the estimate of its size hastens. */
static void drop_histories(const evaluation *job) {
  history *nodes = &job->store->nodes;
  node_list sources = {0};
  FOR_EACH (next, job->tensors) {
    const node *old = (*next)->value;
    if (old->op != OP_INPUT) {
      PUSH(job->scratch, sources, history_source(nodes, old));
      tensor_repoint(*next, history_leaf(nodes, history_value(nodes, old), old->dtype, old->shape));
    }
    variable_settle(*next);
  }
  bool is_shadowing = false;
  FOR_EACH (source, sources) {
    is_shadowing |= (*source)->input_count > 0 && history_state(nodes, *source)->holds > 0;
  }
  if (is_shadowing) nodes->shadowed_bytes += job->store->run_bytes;
}

static void evaluate_together(void *state) {
  const evaluation *job = state;
  tensor_store *store = job->store;
  store->run_bytes = 0;
  for (int device = 0; device < DEVICE_KINDS; device++) {
    node_list wanted = {0};
    FOR_EACH (next, job->tensors) {
      if (actual_device(store, (*next)->device) != device) continue;
      PUSH(job->scratch, wanted, (*next)->value);
    }
    compute_nodes(store, wanted, device, job->scratch);
  }
  if (!store->innermost) drop_histories(job);
}

/* Assignments that cannot be evaluated would fail every later evaluation, so they are undone. */
static void evaluate_with_pending(evaluation *job) {
  int asked = job->tensors.count;
  FOR_RING (link, job->store->pending) {
    PUSH(job->scratch, job->tensors, RING_MEMBER(link, tn_tensor, among_pending));
  }
  failure caught, alone;
  if (attempt(evaluate_together, job, &caught) == TN_OK) return;
  if (caught.status == TN_ERROR_CANCELLED) raise_again(&caught);
  job->tensors.items += asked;
  job->tensors.count -= asked;
  if (asked > 0 && attempt(evaluate_together, job, &alone) == TN_OK) raise_again(&caught);
  if (!undo_pending_assignments(job->store)) raise_again(&caught);
  raise_error(caught.status, "%s; the assignments since the last evaluation are undone",
              caught.message);
}

void evaluate_tensors(tensor_store *store, tn_list wanted, arena *scratch) {
  bool has_pending = !store->innermost && !ring_is_empty(&store->pending);
  evaluation job = {store, .scratch = scratch};
  for (int i = 0; i < wanted.count; i++) {
    const node *value = tensor_node(store, wanted.items[i]);
    if (value->op == OP_INPUT) {
      history_require_value(&store->nodes, value);
    } else if (!has_pending || !wanted.items[i]->among_pending.next) {
      PUSH(scratch, job.tensors, wanted.items[i]);
    }
  }
  if (has_pending) {
    evaluate_with_pending(&job);
  } else if (job.tensors.count > 0) {
    evaluate_together(&job);
  }
}

tn_array tensor_elements(tensor_store *store, tn_tensor *tensor, arena *scratch) {
  evaluate_tensors(store, TN_LIST(tensor), scratch);
  const node *value = tensor->value;
  int64_t *dims = NEW_ARRAY(scratch, int64_t, node_rank(value));
  for (int axis = 0; axis < node_rank(value); axis++) dims[axis] = node_dim(value, axis)->constant;
  const backing *on_host = backing_within_reach(history_value(&store->nodes, value),
                                                &store->devices.pools[DEVICE_CPU], scratch);
  return (tn_array){value->dtype, node_rank(value), dims, on_host->bytes};
}

/* ---- The public calls */

typedef struct list_request {
  tn_context *context;
  tn_list tensors;
} list_request;

static void evaluate_list(arena *scratch, void *state) {
  const list_request *request = state;
  require_list(request->tensors, "tensors");
  evaluate_tensors(request->context->tensors, request->tensors, scratch);
}

tn_status tn_evaluate(tn_context *context, tn_list tensors) {
  return store_enter(context, NULL, evaluate_list, &(list_request){context, tensors});
}

typedef struct reading {
  tn_tensor *tensor;
  void *elements;
  size_t size_bytes;
} reading;

static void read_elements(arena *scratch, void *state) {
  const reading *request = state;
  tensor_store *store = request->tensor->context->tensors;
  const node *value = tensor_node(store, request->tensor);
  if (shape_is_constant(value->shape) && (size_t)node_size_bytes(value) != request->size_bytes) {
    raise_error(TN_ERROR_ARGUMENT, "read: %s takes %" PRId64 " bytes, but room for %zu is given",
                op_describe(value), node_size_bytes(value), request->size_bytes);
  }
  if (request->size_bytes > 0) require_argument(request->elements, "elements");
  evaluate_tensors(store, TN_LIST(request->tensor), scratch);
  backing_read(history_value(&store->nodes, request->tensor->value), request->elements);
}

tn_status tn_read(tn_tensor *tensor, void *elements, size_t size_bytes) {
  reading request = {tensor, elements, size_bytes};
  return store_enter(tn_context_of(tensor), NULL, read_elements, &request);
}

static void read_item(arena *scratch, void *state) {
  const reading *request = state;
  tensor_store *store = request->tensor->context->tensors;
  const node *value = tensor_node(store, request->tensor);
  if (shape_is_constant(value->shape) && node_size_bytes(value) != dtype_bytes(value->dtype)) {
    raise_error(TN_ERROR_ARGUMENT, "item: %s does not have exactly one element",
                op_describe(value));
  }
  tn_array one = tensor_elements(store, request->tensor, scratch);
  *(double *)request->elements = scalar_as_real(one.dtype, scalar_load(one.dtype, one.data, 0));
}

double tn_item(tn_tensor *tensor) {
  double item = NAN;
  store_enter(tn_context_of(tensor), NULL, read_item, &(reading){tensor, &item, sizeof item});
  return item;
}
