/* The life of a store, and of the cells in it. */
#include "eval/store.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "eval/frame.h"

tensor_store *store_create(tn_context *context) {
  tensor_store *store = calloc(1, sizeof *store);
  if (!store) return NULL;
  store->context = context;
  ring_start(&store->all);
  ring_start(&store->pending);
  ring_start(&store->jits);
  store->out_of_memory = (shared_failure){1, TN_ERROR_MEMORY, "out of memory"};
  store->exhausted =
      (tn_tensor){context, .failure = &store->out_of_memory, .references = 1, .scope = 0};
  return store;
}

static void destroy_tensor(tn_tensor *done) {
  tensor_store *store = done->context->tensors;
  variable_settle(done);
  history_release(&store->nodes, done->value);
  if (done->failure && --done->failure->references == 0) free(done->failure);
  ring_remove(&done->among_all);
  store->tensor_count--;
  free(done);
}

void store_destroy(tensor_store *store) {
  if (!store) return;
  free_jits(store);
  for (ring *link = store->all.next, *next; link != &store->all; link = next) {
    next = link->next;
    destroy_tensor(RING_MEMBER(link, tn_tensor, among_all));
  }
  history_destroy(&store->nodes);
  machinery_destroy(&store->devices);
  free(store);
}

/* ---- The way in */

static void renew_graph(arena *scratch, void *state) {
  tensor_store *store = state;
  root_list roots = {0};
  FOR_RING (link, store->all) {
    tn_tensor *next = RING_MEMBER(link, tn_tensor, among_all);
    if (next->value) PUSH(scratch, roots, &next->value);
    if (next->settled) PUSH(scratch, roots, &next->settled);
  }
  history_renew(&store->nodes, roots, scratch);
}

void store_tidy(tensor_store *store) {
  if (store->innermost || store->devices.is_running) return;
  if (!history_is_untidy(&store->nodes, store->tensor_count)) return;
  failure unheeded; /* the old graph still serves */
  enter(&unheeded, NULL, renew_graph, store);
}

void require_not_running(const tensor_store *store) {
  if (!store->devices.is_running) return;
  raise_error(TN_ERROR_ARGUMENT, "a host callback must not use its context");
}

typedef struct guarded {
  const tensor_store *store;
  entry_body *body;
  void *state;
} guarded;

static void run_guarded(arena *scratch, void *state) {
  const guarded *call = state;
  require_not_running(call->store);
  call->body(scratch, call->state);
}

tn_status store_enter(tn_context *context, const char *subject, entry_body *body, void *state) {
  if (!context) return TN_ERROR_ARGUMENT;
  tensor_store *store = context->tensors;
  tn_status status = context_enter(context, subject, run_guarded, &(guarded){store, body, state});
  if (status != TN_OK && store->innermost) frame_note_failure(store->innermost, &context->error);
  store_tidy(store);
  return status;
}

/* ---- Cells */

static void join_scope(tensor_store *store, tn_tensor *tensor) {
  tensor->references++;
  tensor->scope = store->scope_depth;
  tensor->next_in_scope = store->newest_in_scope;
  store->newest_in_scope = tensor;
}

static tn_tensor *try_to_add_cell(tensor_store *store) {
  tn_tensor *made = malloc(sizeof *made);
  if (!made) return NULL;
  const trace *tracing = current_trace(store);
  *made = (tn_tensor){store->context, .device = ANY_DEVICE};
  made->made_in = made->met_in = tracing ? tracing->number : 0;
  ring_append(&store->all, &made->among_all);
  store->tensor_count++;
  join_scope(store, made);
  return made;
}

tn_tensor *tensor_create(tensor_store *store, const node *value, int device) {
  history_hold(&store->nodes, value);
  tn_tensor *made = try_to_add_cell(store);
  if (!made) {
    history_release(&store->nodes, value);
    raise_error(TN_ERROR_MEMORY, "out of memory");
  }
  made->value = value;
  made->device = device;
  return made;
}

tn_tensor *tensor_retain(tn_tensor *tensor) {
  tensor->references++;
  return tensor;
}

void tensor_release(tn_tensor *tensor) {
  if (--tensor->references == 0) destroy_tensor(tensor);
}

void tensor_repoint(tn_tensor *tensor, const node *value) {
  history *nodes = &tensor->context->tensors->nodes;
  history_hold(nodes, value);
  history_release(nodes, tensor->value);
  tensor->value = value;
}

/* ---- Failures */

static tn_tensor *failed_tensor(tn_context *context) {
  tensor_store *store = context->tensors;
  size_t message_bytes = strlen(context->error.message) + 1;
  shared_failure *why = malloc(sizeof *why + message_bytes);
  tn_tensor *made = why ? try_to_add_cell(store) : NULL;
  if (!made) {
    free(why);
    return &store->exhausted;
  }
  const char *message = memcpy(why + 1, context->error.message, message_bytes);
  *why = (shared_failure){1, context->error.status, message};
  made->failure = why;
  return made;
}

void fail_tensors(tn_context *context, tn_tensor **results, int count) {
  if (!results || count <= 0) return;
  tn_tensor *failed = context ? failed_tensor(context) : NULL;
  for (int i = 0; i < count; i++) results[i] = failed;
}

tn_tensor *tensor_failure(tn_context *context, tn_status status, const char *format, ...) {
  if (!context) return NULL;
  failure raised = {.status = status};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(raised.message, sizeof raised.message, format, arguments);
  va_end(arguments);
  if (context->memory) context->error = raised;
  return failed_tensor(context);
}

tn_status tn_check(const tn_tensor *tensor) {
  if (!tensor) return TN_ERROR_ARGUMENT;
  if (!tensor->failure) return TN_OK;
  failure *error = &tensor->context->error;
  if (tensor->context->memory) {
    error->status = tensor->failure->status;
    snprintf(error->message, sizeof error->message, "%s", tensor->failure->message);
  }
  return tensor->failure->status;
}

/* ---- Scopes */

void end_scopes(tensor_store *store, int depth) {
  while (store->newest_in_scope && store->newest_in_scope->scope > depth) {
    tn_tensor *ended = store->newest_in_scope;
    store->newest_in_scope = ended->next_in_scope;
    ended->scope = -1;
    tensor_release(ended);
  }
  store->scope_depth = depth;
}

void tn_scope_begin(tn_context *context) {
  if (context) context->tensors->scope_depth++;
}

/* A function that is being transformed cannot end its caller's scopes. */
void tn_scope_end(tn_context *context) {
  if (!context) return;
  tensor_store *store = context->tensors;
  int floor = store->innermost ? store->innermost->outer_scopes + 1 : 0;
  if (store->scope_depth > floor) end_scopes(store, store->scope_depth - 1);
}

tn_tensor *tn_scope_return(tn_context *context, tn_tensor *result) {
  if (!result || result->context != context) {
    tn_scope_end(context);
    return result;
  }
  tensor_retain(result);
  tn_scope_end(context);
  if (result->scope < 0) join_scope(context->tensors, result);
  result->references--;
  return result;
}

tn_tensor *tn_keep(tn_tensor *tensor) {
  if (tensor) tensor_retain(tensor)->keeps++;
  return tensor;
}

void tn_release(tn_tensor *tensor) {
  if (!tensor || tensor->keeps == 0) return;
  tensor->keeps--;
  tensor_release(tensor);
}
