/* A jitted function keeps a recording for each of the signatures that it has met lately. */
#include <inttypes.h>
#include <string.h>

#include "eval/snapshot.h"
#include "ops/shapes.h"

enum { KEPT_RECORDINGS = 64, WORDS_PER_INPUT = 3 + TN_MAX_RANK, SYMBOLIC = -1 };

/* For each input: its dtype, its device, its rank, and each length or SYMBOLIC. */
typedef LIST(int64_t) signature;

typedef struct entry {
  arena *memory;
  signature key;
  recording *traced;
} entry;

struct tn_jit {
  arena *memory;
  tn_context *context;
  ring among_all;
  tn_function function;
  axis_sizes *axes; /* for each input */
  name_list size_names;
  entry recent[KEPT_RECORDINGS]; /* the latest first */
  int recent_count;

  /* Of the call under way: */
  signature key;
  int64_t *sizes;
};

/* ---- Life */

static int number_size(tn_jit *jit, const char *name) {
  if (strcmp(name, "_") == 0) return FIXED_AXIS;
  for (int n = 0; n < jit->size_names.count; n++) {
    if (strcmp(jit->size_names.items[n], name) == 0) return n;
  }
  PUSH(jit->memory, jit->size_names, name);
  return jit->size_names.count - 1;
}

static axis_sizes parse_axes(tn_jit *jit, const char *words) {
  axis_sizes axes = {0};
  char *rest = arena_copy(jit->memory, words, strlen(words) + 1);
  for (const char *word; (word = strtok_r(rest, " ,", &rest));) {
    if (axes.rank == TN_MAX_RANK) {
      raise_error(TN_ERROR_ARGUMENT, "%s names more than %d axes",
                  quoted_string(jit->memory, words), TN_MAX_RANK);
    }
    axes.numbers[axes.rank++] = number_size(jit, word);
  }
  return axes;
}

typedef struct creation {
  tn_context *context;
  tn_function function;
  tn_jit_options options;
  arena *memory;
  tn_jit *made;
} creation;

static void create(arena *scratch, void *state) {
  (void)scratch;
  creation *job = state;
  int count = job->function.input_count;
  require_function(job->function, (tn_list){(tn_tensor *[]){NULL}, count});
  job->memory = arena_create();
  tn_jit *jit = NEW(job->memory, tn_jit);
  *jit = (tn_jit){job->memory, job->context, .function = job->function};
  jit->axes = NEW_ARRAY(jit->memory, axis_sizes, count);
  for (int i = 0; job->options.symbolic_axes && i < count; i++) {
    const char *words = job->options.symbolic_axes[i];
    if (words) jit->axes[i] = parse_axes(jit, words);
  }
  jit->key.items = NEW_ARRAY(jit->memory, int64_t, (int64_t)count * WORDS_PER_INPUT);
  jit->sizes = NEW_ARRAY(jit->memory, int64_t, jit->size_names.count);
  ring_append(&job->context->tensors->jits, &jit->among_all);
  job->made = jit;
}

tn_jit *tn_jit_create(tn_context *context, tn_function function, tn_jit_options options) {
  creation job = {context, function, .options = options};
  if (store_enter(context, "jit", create, &job) != TN_OK) arena_destroy(job.memory);
  return job.made;
}

void tn_jit_free(tn_jit *jit) {
  if (!jit) return;
  for (int i = 0; i < jit->recent_count; i++) arena_destroy(jit->recent[i].memory);
  ring_remove(&jit->among_all);
  arena_destroy(jit->memory);
}

void free_jits(tensor_store *store) {
  while (!ring_is_empty(&store->jits))
    tn_jit_free(RING_MEMBER(store->jits.next, tn_jit, among_all));
}

/* ---- Signatures */

/* Returns whether there are symbolic sizes, and none is 0. */
static bool bind_sizes(tn_jit *jit, tn_list inputs, arena *scratch) {
  bool are_usable = jit->size_names.count > 0;
  for (int n = 0; n < jit->size_names.count; n++) jit->sizes[n] = -1;
  for (int i = 0; i < inputs.count; i++) {
    const node *given = inputs.items[i]->value;
    if (node_rank(given) < jit->axes[i].rank) {
      raise_error(TN_ERROR_ARGUMENT, "input %d is %s, but %d of its axes are named", i,
                  op_describe(given), jit->axes[i].rank);
    }
    for (int axis = 0; axis < jit->axes[i].rank; axis++) {
      int n = jit->axes[i].numbers[axis];
      if (n == FIXED_AXIS) continue;
      int64_t length = node_dim(given, axis)->constant;
      if (jit->sizes[n] >= 0 && jit->sizes[n] != length) {
        raise_error(TN_ERROR_ARGUMENT, "%s is %" PRId64 " in input %d, but %" PRId64 " before that",
                    quoted_string(scratch, jit->size_names.items[n]), length, i, jit->sizes[n]);
      }
      jit->sizes[n] = length;
      are_usable &= length > 0;
    }
  }
  return are_usable;
}

static void spell_signature(tn_jit *jit, tn_list inputs, bool is_symbolic) {
  int64_t *next = jit->key.items;
  for (int i = 0; i < inputs.count; i++) {
    const node *given = inputs.items[i]->value;
    *next++ = given->dtype;
    *next++ = inputs.items[i]->device;
    *next++ = node_rank(given);
    for (int axis = 0; axis < node_rank(given); axis++) {
      bool is_named = axis < jit->axes[i].rank && jit->axes[i].numbers[axis] != FIXED_AXIS;
      *next++ = is_symbolic && is_named ? SYMBOLIC : node_dim(given, axis)->constant;
    }
  }
  jit->key.count = (int)(next - jit->key.items);
}

static size_t key_bytes(signature key) {
  return (size_t)key.count * sizeof *key.items;
}

static recording *move_to_front(tn_jit *jit, int place, entry latest) {
  memmove(jit->recent + 1, jit->recent, (size_t)place * sizeof latest);
  jit->recent[0] = latest;
  return latest.traced;
}

static recording *find_recording(tn_jit *jit, tn_list inputs, bool is_symbolic) {
  spell_signature(jit, inputs, is_symbolic);
  for (int place = 0; place < jit->recent_count; place++) {
    const entry *next = &jit->recent[place];
    if (next->key.count != jit->key.count) continue;
    if (memcmp(next->key.items, jit->key.items, key_bytes(jit->key)) != 0) continue;
    if (recording_is_current(next->traced)) return move_to_front(jit, place, *next);
  }
  return NULL;
}

/* ---- Calls */

typedef struct call {
  tn_jit *jit;
  tn_list inputs;
  tn_tensor **outputs;
  bool is_symbolic; /* the trace that is being made */
  entry made;
  recording *replayed;
} call;

static void make_entry(arena *scratch, void *state) {
  call *job = state;
  tn_jit *jit = job->jit;
  job->made.memory = arena_create();
  spell_signature(jit, job->inputs, job->is_symbolic);
  job->made.key = jit->key;
  job->made.key.items = arena_copy(job->made.memory, jit->key.items, key_bytes(jit->key));
  trace_request request = {jit->context->tensors, jit->function, job->inputs,
                           job->is_symbolic ? jit->axes : NULL, .size_names = jit->size_names};
  job->made.traced = record_function(&request, job->made.memory, scratch);
}

/* A trace with symbolic sizes may fail because of them; then this returns NULL. */
static recording *add_recording(call *job, bool is_symbolic) {
  tn_jit *jit = job->jit;
  job->is_symbolic = is_symbolic;
  job->made = (entry){0};
  failure caught;
  tn_status status = enter(&caught, NULL, make_entry, job);
  if (status != TN_OK) {
    arena_destroy(job->made.memory);
    if (is_symbolic && (status == TN_ERROR_ARGUMENT || status == TN_ERROR_UNSUPPORTED)) return NULL;
    raise_again(&caught);
  }
  if (jit->recent_count == KEPT_RECORDINGS) arena_destroy(jit->recent[--jit->recent_count].memory);
  return move_to_front(jit, jit->recent_count++, job->made);
}

static recording *choose_recording(call *job, arena *scratch) {
  tn_jit *jit = job->jit;
  bool may_be_symbolic = bind_sizes(jit, job->inputs, scratch);
  recording *general = may_be_symbolic ? find_recording(jit, job->inputs, true) : NULL;
  if (general && recording_serves(general, jit->sizes)) return general;
  recording *exact = find_recording(jit, job->inputs, false);
  if (exact) return exact;
  if (may_be_symbolic && !general) general = add_recording(job, true);
  return general && recording_serves(general, jit->sizes) ? general : add_recording(job, false);
}

static void run_call(arena *scratch, void *state) {
  call *job = state;
  tn_function function = job->jit->function;
  tensor_store *store = job->jit->context->tensors;
  require_function(function, job->inputs);
  if (function.output_count != 0) require_argument(job->outputs, "outputs");
  const options *settings = &store->context->settings;
  if (store->innermost || !settings->jit || !settings->lazy) {
    call_plainly(store, function, job->inputs, job->outputs, scratch);
    return;
  }
  evaluate_tensors(store, job->inputs, scratch);
  job->replayed = choose_recording(job, scratch);
  replay(job->replayed, job->inputs, job->jit->sizes, job->outputs, scratch);
}

tn_status tn_jit_call(tn_jit *jit, tn_list inputs, tn_tensor **outputs) {
  if (!jit) return TN_ERROR_ARGUMENT;
  call job = {jit, inputs, .outputs = outputs};
  tn_status status = store_enter(jit->context, "jit", run_call, &job);
  if (job.replayed) end_replay(job.replayed);
  if (status != TN_OK) fail_tensors(jit->context, outputs, jit->function.output_count);
  return status;
}

/* ---- Exports */

tn_context *jit_context(const tn_jit *jit) {
  return jit->context;
}

snapshot jit_snapshot(tn_jit *jit, tn_list inputs, tn_list first, arena *memory) {
  tensor_store *store = jit->context->tensors;
  require_function(jit->function, inputs);
  if (store->innermost) raise_error(TN_ERROR_ARGUMENT, "a traced function cannot export another");
  for (int i = 0; i < inputs.count; i++) require_tensor(store, inputs.items[i]);
  bind_sizes(jit, inputs, memory);
  trace_request request = {store, jit->function, inputs, jit->axes, .size_names = jit->size_names};
  return take_snapshot(&request, first, memory);
}

/* ---- Host callbacks */

typedef struct showing {
  tn_tensor *tensor;
  tn_host_callback *callback;
  void *user;
} showing;

static void show(arena *scratch, void *state) {
  const showing *job = state;
  tensor_store *store = job->tensor->context->tensors;
  if (!job->callback) raise_error(TN_ERROR_ARGUMENT, "the callback is NULL");
  trace *tracing = current_trace(store);
  if (tracing) {
    frame *outermost = store->innermost->outermost;
    PUSH(outermost->memory, tracing->observed,
         (outlet){frame_take(outermost, job->tensor), TO_HOST, 0, job->callback, job->user, false});
    return;
  }
  tn_array value = tensor_elements(store, job->tensor, scratch);
  store->devices.is_running = true;
  job->callback(job->user, &value);
  store->devices.is_running = false;
}

tn_status tn_call_host(tn_tensor *tensor, tn_host_callback *callback, void *user) {
  return store_enter(tn_context_of(tensor), "call_host", show, &(showing){tensor, callback, user});
}
