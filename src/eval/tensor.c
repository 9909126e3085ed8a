/* Operations on cells, and questions about them. */
#include <inttypes.h>

#include "eval/frame.h"
#include "ops/shapes.h"

/* Handles lie far apart, so that arithmetic on one is caught and does not give another. */
static const int64_t FIRST_HANDLE = -(INT64_C(1) << 40), HANDLE_STEP = 1000003;

/* ---- Arguments */

void require_tensor(const tensor_store *store, const tn_tensor *tensor) {
  if (!tensor) raise_error(TN_ERROR_ARGUMENT, "a tensor is NULL");
  if (tensor->context != store->context) {
    raise_error(TN_ERROR_ARGUMENT, "the tensors belong to different contexts");
  }
  if (tensor->failure) raise_error(tensor->failure->status, "%s", tensor->failure->message);
}

void require_list(tn_list tensors, const char *role) {
  if (tensors.count < 0 || (tensors.count > 0 && !tensors.items)) {
    raise_error(TN_ERROR_ARGUMENT, "the list of %s has a count of %d%s", role, tensors.count,
                tensors.count < 0 ? "" : ", but no items");
  }
}

tn_dtype require_dtype(tn_dtype dtype) {
  if (!tn_dtype_name(dtype)) raise_error(TN_ERROR_ARGUMENT, "%d is not a dtype", (int)dtype);
  return dtype;
}

const node *tensor_node(tensor_store *store, tn_tensor *tensor) {
  require_tensor(store, tensor);
  const trace *tracing = current_trace(store);
  if (tracing && tensor->met_in != tracing->number) trace_meet(store->innermost->outermost, tensor);
  return tensor->value;
}

int join_devices(int a, int b) {
  if (a == b || b == ANY_DEVICE) return a;
  if (a == ANY_DEVICE) return b;
  raise_error(TN_ERROR_ARGUMENT,
              "one tensor is on %s and another on %s; move one with tn_to_device",
              device_kind_name((device_kind)a), device_kind_name((device_kind)b));
}

int actual_device(const tensor_store *store, int device) {
  return device == ANY_DEVICE ? (int)store->context->settings.device : device;
}

const node *require_like(const node *value, const node *model, const char *role,
                         const char *model_role) {
  bool may_match = value->dtype == model->dtype && node_rank(value) == node_rank(model);
  for (int axis = 0; may_match && axis < node_rank(value); axis++) {
    may_match = !expr_never(expr_equal(node_dim(value, axis), node_dim(model, axis)));
  }
  if (may_match) return node_conform(value, model->shape);
  raise_error(TN_ERROR_ARGUMENT, "%s is %s, but %s is %s", role, op_describe(value), model_role,
              op_describe(model));
}

const expr *operation_size(const operation *call, int64_t size) {
  if (size >= 0) return graph_number(call->graph, size);
  const trace *tracing = current_trace(call->context->tensors);
  if (tracing && size <= FIRST_HANDLE && (FIRST_HANDLE - size) % HANDLE_STEP == 0) {
    int64_t place = (FIRST_HANDLE - size) / HANDLE_STEP - tracing->first_handle;
    if (place >= 0 && place < tracing->handles.count) return tracing->handles.items[place];
  }
  raise_error(TN_ERROR_ARGUMENT, "%" PRId64 " is not a size", size);
}

shape operation_shape(const operation *call, const tn_shape *dims) {
  if (dims->rank < 0 || dims->rank > TN_MAX_RANK) {
    raise_error(TN_ERROR_ARGUMENT, "a shape has 0 to %d axes, not %d", TN_MAX_RANK, dims->rank);
  }
  shape made = {0};
  for (int axis = 0; axis < dims->rank; axis++) {
    shape_append(&made, operation_size(call, dims->dims[axis]));
  }
  return made;
}

const node *operation_scalar(const operation *call, tn_dtype dtype, scalar value) {
  tensor_store *store = call->context->tensors;
  if (current_trace(store)) return node_literal(call->graph, dtype, value, &(shape){0});
  backing *held = backing_allocate(&store->devices.pools[DEVICE_CPU], dtype_bytes(dtype));
  scalar_store(dtype, backing_held_by(call->scratch, held)->bytes, 0, value);
  return history_hold_for(&store->nodes, call->scratch,
                          history_leaf(&store->nodes, held, dtype, &(shape){0}));
}

/* ---- Operations */

typedef struct assignment {
  tn_tensor *variable;
  const node *value;
} assignment;

typedef struct operation_job {
  operation call; /* first, so that bodies' calls lead back here */
  const operation_request *request;
  tn_tensor **results;
  LIST(assignment) assignments;
} operation_job;

void operation_assign(const operation *call, int number, const node *value) {
  operation_job *job = (operation_job *)call;
  history_hold_for(&call->context->tensors->nodes, call->scratch, value);
  PUSH(call->scratch, job->assignments, (assignment){call->tensors[number], value});
}

static void require_possible(const node *result) {
  if (node_rank(result) > TN_MAX_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "the result would have %d axes, and %d is the most",
                node_rank(result), TN_MAX_RANK);
  }
  if (shape_is_constant(result->shape) && node_size_bytes(result) == INT64_MAX) {
    raise_error(TN_ERROR_MEMORY, "the size of the result, %s, does not fit in 64 bits",
                op_describe(result));
  }
}

static void build(arena *scratch, void *state) {
  operation_job *job = state;
  const operation_request *request = job->request;
  operation *call = &job->call;
  tensor_store *store = call->context->tensors;
  require_not_running(store);
  require_list(request->operands, "operands");
  history_begin_operation(&store->nodes, request->name);
  const node **operands = NEW_ARRAY(scratch, const node *, call->operand_count);
  int device = ANY_DEVICE;
  for (int i = 0; i < call->operand_count; i++) {
    tn_tensor *next = call->tensors[i];
    if (!next && i < 32 && (request->optional >> i & 1)) continue;
    operands[i] = tensor_node(store, next);
    device = join_devices(device, next->device);
  }
  call->graph = store->nodes.graph;
  call->scratch = scratch;
  call->operands = operands;
  call->results = NEW_ARRAY(scratch, const node *, larger(call->result_count, 1));
  call->results[0] = request->body(call);
  for (int i = 0; i < call->result_count; i++) {
    require_possible(call->results[i]);
    job->results[i] = tensor_create(store, call->results[i], device);
  }
  FOR_EACH (next, job->assignments) {
    variable_assign(store, next->variable, next->value, device, scratch);
  }
  if (!call->context->settings.lazy && !store->innermost) {
    evaluate_tensors(store, (tn_list){job->results, call->result_count}, scratch);
  }
}

tn_status operate_many(const operation_request *request, tn_tensor **results, int result_count) {
  tn_context *context = request->context;
  const tn_tensor *failed = NULL;
  for (int i = 0; request->operands.items && i < request->operands.count && !failed; i++) {
    const tn_tensor *next = request->operands.items[i];
    if (next && !context) context = next->context;
    if (next && next->failure && next->context == context) failed = next;
  }
  operation_job job = {{.context = context,
                        .operand_count = request->operands.count,
                        .arguments = request->arguments,
                        .result_count = result_count,
                        .tensors = request->operands.items},
                       request,
                       .results = results};
  tn_status status = failed ? tn_check(failed) : context_enter(context, request->name, build, &job);
  if (status != TN_OK) fail_tensors(context, results, result_count);
  if (context) store_tidy(context->tensors);
  return status;
}

tn_tensor *operate(const char *name, tn_list operands, operation_body *body,
                   const void *arguments) {
  tn_tensor *result = NULL;
  operate_many(&(operation_request){name, NULL, operands, 0, body, arguments}, &result, 1);
  return result;
}

tn_tensor *operate_in(tn_context *context, const char *name, operation_body *body,
                      const void *arguments) {
  tn_tensor *result = NULL;
  operate_many(&(operation_request){name, context, {0}, 0, body, arguments}, &result, 1);
  return result;
}

/* ---- Questions */

tn_context *tn_context_of(const tn_tensor *tensor) {
  return tensor ? tensor->context : NULL;
}

tn_dtype tn_dtype_of(const tn_tensor *tensor) {
  return tensor && tensor->value ? tensor->value->dtype : TN_F32;
}

int tn_rank(const tn_tensor *tensor) {
  return tensor && tensor->value ? node_rank(tensor->value) : 0;
}

typedef struct size_question {
  const tn_tensor *of;
  const expr *size; /* NULL for the number of elements */
  int64_t answer;
} size_question;

static void answer_with_handle(void *state) {
  size_question *question = state;
  const expr *size = question->size ? question->size : node_element_count(question->of->value);
  const frame *in = question->of->context->tensors->innermost;
  if (expr_is_constant(size)) question->answer = size->constant;
  if (expr_is_constant(size) || !in || !in->outermost->tracing) return;
  trace *tracing = in->outermost->tracing;
  int place = 0;
  while (place < tracing->handles.count && tracing->handles.items[place] != size) place++;
  if (place == tracing->handles.count) PUSH(in->outermost->memory, tracing->handles, size);
  question->answer = FIRST_HANDLE - (tracing->first_handle + place) * HANDLE_STEP;
}

/* Where no handle can be made, the answer is one that every operation refuses. */
static int64_t ask_size(const tn_tensor *of, const expr *size) {
  if (size && expr_is_constant(size)) return size->constant;
  size_question question = {of, size, FIRST_HANDLE + 1};
  failure unheeded;
  attempt(answer_with_handle, &question, &unheeded);
  return question.answer;
}

int64_t tn_dim(const tn_tensor *tensor, int axis) {
  int rank = tn_rank(tensor);
  return axis >= -rank && axis < rank ? ask_size(tensor, node_dim(tensor->value, axis)) : 0;
}

tn_shape tn_shape_of(const tn_tensor *tensor) {
  tn_shape dims = {.rank = tn_rank(tensor)};
  for (int axis = 0; axis < dims.rank; axis++) dims.dims[axis] = tn_dim(tensor, axis);
  return dims;
}

int64_t tn_element_count(const tn_tensor *tensor) {
  return tensor && tensor->value ? ask_size(tensor, NULL) : 0;
}

const char *tn_device_of(const tn_tensor *tensor) {
  if (!tensor || !tensor->value) return "";
  return device_kind_name((device_kind)actual_device(tensor->context->tensors, tensor->device));
}

int64_t tn_compilation_count(const tn_context *context) {
  return context ? context->tensors->devices.compilations : 0;
}

bool tensor_is_variable(const tn_tensor *tensor) {
  return tensor && tensor->is_variable;
}
