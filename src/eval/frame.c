#include "eval/frame.h"

#include "graph/marks.h"

trace *current_trace(const tensor_store *store) {
  return store->innermost ? store->innermost->outermost->tracing : NULL;
}

void frame_note_failure(frame *in, const failure *error) {
  if (in->noted.status == TN_OK) in->noted = *error;
}

/* ---- Changes to cells */

static void record(frame *in, change_list *changes, tn_tensor *tensor, const node *stand_in) {
  PUSH(in->memory, *changes, (change){tensor, tensor->value, stand_in});
  tensor_retain(tensor);
}

static void put_stand_in(frame *in, change_list *changes, tn_tensor *tensor, const node *stand_in) {
  history_hold_for(&in->store->nodes, in->memory, stand_in);
  record(in, changes, tensor, stand_in);
  history_hold(&in->store->nodes, stand_in);
  tensor->value = stand_in;
}

/* Undoes changes, the latest first; with `spares_assigned`, but for cells assigned since. */
static void undo(history *nodes, change_list *changes, int first, bool spares_assigned) {
  while (changes->count > first) {
    const change *last = &changes->items[--changes->count];
    if (!spares_assigned || last->tensor->value == last->stand_in) {
      tensor_repoint(last->tensor, last->previous);
    }
    history_release(nodes, last->previous);
    tensor_release(last->tensor);
  }
}

void frame_journal(frame *in, tn_tensor *variable) {
  record(in->outermost, &in->outermost->journal, variable, NULL);
}

const node *frame_watch(frame *in, tn_tensor *tensor) {
  put_stand_in(in, &in->watched, tensor, node_watch(frame_take(in, tensor)));
  return tensor->value;
}

void trace_meet(frame *outermost, tn_tensor *tensor) {
  history *nodes = &outermost->store->nodes;
  trace *tracing = outermost->tracing;
  const node *value = tensor->value;
  if (tensor->is_variable) {
    const node *hole = history_leaf(nodes, NULL, value->dtype, value->shape);
    put_stand_in(outermost, &tracing->variables, tensor, hole);
  } else if (tensor->device != ANY_DEVICE && !history_value(nodes, value)) {
    put_stand_in(outermost, &tracing->constants, tensor, value);
  }
  tensor->met_in = tracing->number;
}

/* ---- Opening and closing */

static void close_frame(void *object) {
  frame *done = object;
  tensor_store *store = done->store;
  if (!done->has_succeeded)
    undo(&store->nodes, &done->outermost->journal, done->first_change, false);
  undo(&store->nodes, &done->watched, 0, true);
  if (done->tracing) {
    undo(&store->nodes, &done->tracing->variables, 0, false);
    undo(&store->nodes, &done->tracing->constants, 0, false);
    store->handle_count += done->tracing->handles.count;
  }
  FOR_EACH (made, done->journal) {
    variable_note_change(made->tensor, made->previous);
    tensor_release(made->tensor);
  }
  end_scopes(store, done->outer_scopes);
  store->innermost = done->outer;
}

frame *frame_open(tensor_store *store, const char *name, arena *memory) {
  frame *outer = store->innermost;
  if (!outer && has_overdue_variable(store)) evaluate_tensors(store, TN_EMPTY_LIST, memory);
  history_begin_operation(&store->nodes, name);
  frame *made = NEW(memory, frame);
  made->store = store;
  made->memory = memory;
  made->outer = outer;
  made->outermost = outer ? outer->outermost : made;
  made->differentiates = outer && outer->differentiates;
  made->device = ANY_DEVICE;
  made->outer_scopes = store->scope_depth++;
  made->first_change = made->outermost->journal.count;
  store->innermost = made;
  arena_defer(memory, close_frame, made);
  return made;
}

/* ---- Calls */

void require_function(tn_function function, tn_list inputs) {
  require_list(inputs, "inputs");
  if (!function.call) raise_error(TN_ERROR_ARGUMENT, "the function's `call` is NULL");
  if (function.output_count < 0 && function.output_count != TN_ANY_COUNT) {
    raise_error(TN_ERROR_ARGUMENT, "a function cannot have %d outputs", function.output_count);
  }
  if (function.input_count != inputs.count) {
    raise_error(TN_ERROR_ARGUMENT, "the function takes %d inputs, but is given %d",
                function.input_count, inputs.count);
  }
}

const node *frame_take(frame *in, tn_tensor *tensor) {
  const node *value = tensor_node(in->store, tensor);
  in->device = join_devices(in->device, tensor->device);
  return history_hold_for(&in->store->nodes, in->memory, value);
}

node_list frame_call(frame *in, tn_function function, tn_tensor *const *inputs, bool may_omit) {
  for (int i = 0; i < function.input_count; i++) require_tensor(in->store, inputs[i]);
  graph *owner = in->store->nodes.graph;
  const origin *own = owner->current_origin;
  bool is_open = function.output_count == TN_ANY_COUNT;
  int room = is_open ? TN_MOST_OUTPUTS : function.output_count;
  tn_tensor **outputs = NEW_ARRAY(in->memory, tn_tensor *, room);
  function.call(function.user, inputs, outputs);
  owner->current_origin = own;
  if (in->noted.status != TN_OK) raise_again(&in->noted);
  node_list values = {0};
  for (int i = 0; i < room && (outputs[i] || !is_open); i++) {
    if (!outputs[i] && !may_omit) {
      raise_error(TN_ERROR_ARGUMENT, "the function did not set its output %d", i);
    }
    PUSH(in->memory, values, outputs[i] ? frame_take(in, outputs[i]) : NULL);
  }
  return values;
}

void frame_return(frame *in, node_list values, tn_tensor **results) {
  end_scopes(in->store, in->outer_scopes);
  for (int i = 0; results && i < values.count; i++) {
    results[i] = tensor_create(in->store, values.items[i], in->device);
  }
}

void call_plainly(tensor_store *store, tn_function function, tn_list inputs, tn_tensor **outputs,
                  arena *scratch) {
  frame *call = frame_open(store, "call", scratch);
  frame_return(call, frame_call(call, function, inputs.items, false), outputs);
  call->has_succeeded = true;
}
