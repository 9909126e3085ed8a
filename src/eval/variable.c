/* Variables. An assignment is as lazy as any operation: the variable joins a list of pending ones,
 * which are all evaluated with whatever is read next. If nothing is read, they are evaluated when
 * the next step begins, so that every step of a loop has the same short history. */
#include "eval/frame.h"
#include "ops/shapes.h"

/* A counter, such as a random state, is assigned many times in one step. */
enum { LARGEST_COUNTER_BYTES = 32, MOST_COUNTS = 256 };

static bool is_overdue(const tn_tensor *variable) {
  const node *value = variable->value;
  bool is_counter =
      dtype_is(value->dtype, INTEGER) && node_size_bytes(value) <= LARGEST_COUNTER_BYTES;
  return variable->among_pending.next && (!is_counter || variable->assignments >= MOST_COUNTS);
}

bool has_overdue_variable(const tensor_store *store) {
  FOR_RING (link, store->pending) {
    const tn_tensor *next = RING_MEMBER(link, tn_tensor, among_pending);
    if (next->assignments > 0 && is_overdue(next)) return true;
  }
  return false;
}

void variable_settle(tn_tensor *variable) {
  ring_remove(&variable->among_pending);
  history_release(&variable->context->tensors->nodes, variable->settled);
  variable->settled = NULL;
  variable->assignments = 0;
}

static bool is_evaluated(history *nodes, const node *value) {
  return value->op == OP_INPUT && history_state(nodes, value)->value;
}

void variable_note_change(tn_tensor *variable, const node *previous) {
  tensor_store *store = variable->context->tensors;
  if (!variable->among_pending.next) ring_append(&store->pending, &variable->among_pending);
  if (variable->assignments++ == 0) {
    variable->settled = previous;
  } else {
    history_release(&store->nodes, previous);
  }
  if (is_evaluated(&store->nodes, variable->value)) variable_settle(variable);
}

bool undo_pending_assignments(tensor_store *store) {
  bool has_undone = false;
  while (!ring_is_empty(&store->pending)) {
    tn_tensor *next = RING_MEMBER(store->pending.next, tn_tensor, among_pending);
    if (next->settled) tensor_repoint(next, next->settled);
    has_undone |= next->settled != NULL;
    variable_settle(next);
  }
  return has_undone;
}

void variable_assign(tensor_store *store, tn_tensor *variable, const node *value, int device,
                     arena *scratch) {
  history *nodes = &store->nodes;
  const node *old = tensor_node(store, variable);
  if (!variable->is_variable) {
    raise_error(TN_ERROR_ARGUMENT, "the tensor %s is not a variable; make one with tn_variable",
                op_describe(old));
  }
  join_devices(variable->device, device);
  value = history_hold_for(nodes, scratch, require_like(value, old, "the value", "the variable"));
  if (store->innermost) {
    frame_journal(store->innermost, variable);
  } else if (is_overdue(variable) && !is_evaluated(nodes, value)) {
    evaluate_tensors(store, TN_EMPTY_LIST, scratch);
  }
  const node *previous = variable->value;
  history_hold(nodes, value);
  variable->value = value;
  if (!store->innermost) variable_note_change(variable, previous);
}

/* ---- The public calls */

static const node *same_value(const operation *call) {
  return call->operands[0];
}

tn_tensor *tn_snapshot(tn_tensor *tensor) {
  return operate("snapshot", TN_LIST(tensor), same_value, NULL);
}

tn_tensor *tn_variable(tn_tensor *initial) {
  tn_tensor *made = operate("variable", TN_LIST(initial), same_value, NULL);
  if (!made || made->failure) return made;
  tensor_store *store = made->context->tensors;
  made->is_variable = true;
  made->device = actual_device(store, made->device);
  if (!current_trace(store) && !is_evaluated(&store->nodes, made->value)) {
    ring_append(&store->pending, &made->among_pending);
  }
  return made;
}

typedef struct assignment {
  tn_context *context;
  tn_tensor *variable, *value;
} assignment;

static void assign(arena *scratch, void *state) {
  const assignment *job = state;
  tensor_store *store = job->context->tensors;
  const node *value = tensor_node(store, job->value);
  variable_assign(store, job->variable, value, job->value->device, scratch);
}

tn_status tn_assign(tn_tensor *variable, tn_tensor *value) {
  assignment job = {tn_context_of(variable ? variable : value), variable, value};
  return store_enter(job.context, "assign", assign, &job);
}
