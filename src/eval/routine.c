/* An excerpt of a context's history is copied into a graph of its own and compiled there, or on the
 * reference device interpreted. Routines are found again by their structure. */
#include "eval/routine.h"

#include <string.h>

#include "graph/origin.h"
#include "inspect/inspect.h"
#include "reference/reference.h"
#include "runtime/world/world.h"

typedef struct observer {
  const routine *in;
  int output;
  tn_host_callback *callback;
  void *user;
} observer;

struct routine {
  arena *memory;
  machinery *devices;
  function main;
  destination *destinations;
  execution *run;                 /* NULL on the reference device */
  const int64_t *sizes;           /* of the run under way */
  struct inquiry *pending;        /* what the options ask before its first run, or NULL */
  const void *const *interpreted; /* its outputs, on the reference device */

  int references; /* its owner's, and one for each prepared value that another has borrowed */
  bool has_constants;
  ring among_lenders;
  table prepared; /* addresses, by key */
};

typedef struct inquiry {
  subject of;
  const workspace *space;
} inquiry;

static void show_to_host(const void *bytes, size_t size_bytes) {
  (void)size_bytes;
  const observer *to = bytes;
  const routine *code = to->in;
  const node *shown = routine_output(code, to->output);
  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < node_rank(shown); axis++) {
    dims[axis] = expr_evaluate(node_dim(shown, axis), code->sizes);
  }
  const void *elements =
      code->run ? execution_output(code->run, to->output) : code->interpreted[to->output];
  to->callback(to->user, &(tn_array){shown->dtype, node_rank(shown), dims, elements});
}

/* ---- Building */

typedef struct construction {
  const routine_request *request;
  arena *scratch, *memory;
  routine *made;
} construction;

static void add_output(routine *made, const outlet *wanted, const node *copy) {
  int number = made->main.outputs.count;
  PUSH(made->memory, made->main.outputs, (port){"output", copy});
  made->destinations[number] =
      (destination){wanted->kind, .input = wanted->input, .is_cache = wanted->is_cache};
  if (wanted->kind != TO_HOST) return;
  observer to = {made, number, wanted->callback, wanted->user};
  made->destinations[number].callback =
      (host_callback){"host", show_to_host, arena_copy(made->memory, &to, sizeof to), sizeof to};
}

static void copy_function(routine *made, const routine_request *request, arena *scratch) {
  history *nodes = request->nodes;
  graph *own = made->main.graph = graph_create(made->memory);
  copier job = copier_create(own, scratch);
  FOR_EACH (size, request->sizes) copy_expr(&job, *size);
  const node **copies = excerpt_copy(nodes, request->part, &job, scratch);
  FOR_EACH (leaf, request->part->leaves) {
    const node *copy = copies[history_place(nodes, *leaf)];
    backing *constant = excerpt_constant(nodes, request->part, *leaf);
    if (constant) backing_held_by(made->memory, backing_retain(constant));
    made->has_constants |= constant != NULL;
    PUSH(made->memory, made->main.inputs,
         (port){"input", node_input(own, made->main.inputs.count, copy->dtype, copy->shape)});
  }
  made->destinations = NEW_ARRAY(made->memory, destination, request->outlets.count);
  FOR_EACH (next, request->outlets)
    add_output(made, next, copies[history_place(nodes, next->value)]);
  int end = request->sizes.count > 0 ? nodes->graph->requirements.count : 0;
  for (int i = request->first_requirement; i < end; i++) {
    graph_require(own, copy_expr(&job, nodes->graph->requirements.items[i].condition));
  }
  if (own->sizes.count > request->sizes.count) {
    raise_error(TN_ERROR_ARGUMENT, "a traced tensor has no value, since its size %s is symbolic",
                quoted_string(scratch, LAST(own->sizes)->name));
  }
}

/* An inspection needs a copy of the function that no pass has seen. */
static inquiry *prepare_inquiry(const construction *job, const options *settings) {
  const engine *on = job->request->on;
  options kept = options_copy(settings, job->memory);
  inquiry made = {{"tensors", function_clone(&job->made->main, job->memory),
                   arena_copy(job->memory, &kept, sizeof kept), &on->machine, .on = on->opened},
                  on->space};
  return arena_copy(job->memory, &made, sizeof made);
}

static void release_lender(void *lender) {
  routine_destroy(lender);
}

/* A key names its constants by their addresses, which the lender keeps from being used again. */
static void *borrow_prepared(void *state, digest key) {
  const construction *job = state;
  FOR_RING (link, job->request->on->lenders) {
    routine *lender = RING_MEMBER(link, routine, among_lenders);
    const void *address = table_find(&lender->prepared, &key, sizeof key);
    if (!address) continue;
    lender->references++;
    arena_defer(job->memory, release_lender, lender);
    return (void *)address;
  }
  return NULL;
}

static void offer_prepared(routine *made, engine *on, const compilation *built,
                           const executable *code) {
  for (int n = 0; n < built->package.prepared_count; n++) {
    if (built->package.borrowed[n]) continue;
    *table_place(&made->prepared, &built->prepared_keys[n], sizeof(digest)) =
        executable_prepared(code, n);
  }
  ring_append(&on->lenders, &made->among_lenders);
}

static void construct(void *state) {
  construction *job = state;
  const routine_request *request = job->request;
  const engine *on = request->on;
  routine *made = job->made = NEW(job->memory, routine);
  *made = (routine){job->memory, .devices = request->devices, .references = 1,
                    .prepared = {.memory = job->memory}};
  copy_function(made, request, job->scratch);
  if (!on->opened || request->stays_uncompiled) return;
  options settings = request->context->settings;
  settings.device = on->settings.device;
  if (options_ask_for_inspection(&settings)) made->pending = prepare_inquiry(job, &settings);
  if (settings.compile_depth != DEPTH_EXECUTE) return;
  prepared_source earlier = {made->has_constants ? borrow_prepared : NULL, job};
  const compilation *built = compile(&(compile_request){.main = &made->main,
                                                        .settings = &settings,
                                                        .machine = &on->machine,
                                                        .watcher = request->context->watcher,
                                                        .stop_after = DEPTH_BINARY,
                                                        .destinations = made->destinations,
                                                        .earlier = earlier});
  executable *code = executable_create(made->memory, on->opened, &built->package, built->binaries);
  made->run = execution_create_in(made->memory, code, on->space);
  if (made->has_constants) offer_prepared(made, request->on, built, code);
}

routine *routine_create(const routine_request *request, arena *scratch) {
  construction job = {request, scratch, arena_create(), NULL};
  failure caught;
  if (attempt(construct, &job, &caught) != TN_OK) {
    arena_destroy(job.memory);
    raise_again(&caught);
  }
  request->devices->compilations++;
  return job.made;
}

void routine_destroy(routine *done) {
  if (!done || --done->references > 0) return;
  ring_remove(&done->among_lenders);
  arena_destroy(done->memory);
}

/* ---- The cache */

typedef struct key_writer {
  digest so_far;
  int count;
  int64_t words[256];
} key_writer;

static digest finish_key(const key_writer *key) {
  return digest_add(key->so_far, key->words, (size_t)key->count * sizeof *key->words);
}

static void add_word(key_writer *key, int64_t word) {
  if (key->count == COUNT_OF(key->words)) {
    key->so_far = finish_key(key);
    key->count = 0;
  }
  key->words[key->count++] = word;
}

/* A leaf is spelled as an input of its dtype and shape, whatever it was computed from. */
static void add_node(key_writer *key, history *nodes, const node *x, bool is_leaf) {
  node spelled = is_leaf ? (node){.op = OP_INPUT, .dtype = x->dtype, .shape = x->shape} : *x;
  int64_t words[MOST_PORTABLE_WORDS];
  int count = node_portable_signature(&spelled, words);
  if (count == 0) {
    raise_error(TN_ERROR_ARGUMENT, "a traced tensor has no value, since its size is symbolic");
  }
  for (int i = 0; i < count; i++) add_word(key, words[i]);
  add_word(key, spelled.input_count);
  for (int i = 0; i < spelled.input_count; i++) add_word(key, history_place(nodes, x->inputs[i]));
}

static digest find_key(const routine_request *request) {
  const excerpt *part = request->part;
  key_writer key = {0};
  add_word(&key, (intptr_t)request->on);
  add_word(&key, part->order.count);
  int leaf = 0;
  FOR_EACH (next, part->order) {
    bool is_leaf = leaf < part->leaves.count && part->leaves.items[leaf] == *next;
    add_node(&key, request->nodes, *next, is_leaf);
    leaf += is_leaf;
  }
  FOR_EACH (next, request->outlets) add_word(&key, history_place(request->nodes, next->value));
  return finish_key(&key);
}

routine *routine_find(const routine_request *request, arena *scratch) {
  cached_routine *recent = request->devices->recent;
  digest key = find_key(request);
  int place = 0;
  while (place < KEPT_ROUTINES - 1 && memcmp(&recent[place].key, &key, sizeof key) != 0) place++;
  cached_routine found = recent[place];
  if (!found.code || memcmp(&found.key, &key, sizeof key) != 0) {
    found = (cached_routine){key, routine_create(request, scratch)};
    routine_destroy(recent[place].code);
  }
  memmove(recent + 1, recent, (size_t)place * sizeof *recent);
  recent[0] = found;
  return found.code;
}

/* ---- Running */

bool routine_serves(const routine *code, const int64_t *sizes) {
  FOR_EACH (required, code->main.graph->requirements) {
    if (required->condition && expr_evaluate(required->condition, sizes) < 0) return false;
  }
  return true;
}

function routine_function(const routine *code) {
  return code->main;
}

const destination *routine_destinations(const routine *code) {
  return code->destinations;
}

const node *routine_output(const routine *code, int number) {
  return code->main.outputs.items[number].value;
}

static int64_t size_for(const node *value, const int64_t *sizes) {
  int64_t size_bytes = dtype_bytes(value->dtype);
  for (int axis = 0; axis < node_rank(value); axis++) {
    size_bytes = saturating_multiply(size_bytes, expr_evaluate(node_dim(value, axis), sizes));
  }
  return size_bytes;
}

static const char *describe_value(const node *value, const int64_t *sizes, arena *scratch) {
  const char *type = node_type_string(value, sizes, scratch);
  if (!node_origin(value)) return type;
  return format_string(scratch, "%s from %s", type, origin_string(node_origin(value), scratch));
}

typedef struct allocation {
  pool *values;
  int64_t size_bytes;
  backing *made;
} allocation;

static void allocate(void *state) {
  allocation *job = state;
  job->made = backing_allocate(job->values, job->size_bytes);
}

backing *allocate_result(pool *values, const node *result, const int64_t *sizes, arena *scratch) {
  allocation job = {values, size_for(result, sizes), NULL};
  failure caught;
  if (attempt(allocate, &job, &caught) == TN_OK) return job.made;
  raise_within(&caught, "%s", describe_value(result, sizes, scratch));
}

/* A run's memory is one block for all its values, of which the largest is the likely culprit. */
static _Noreturn void blame_largest(const routine *code, const failure *caught, arena *scratch) {
  const node *largest = NULL;
  node_list order = function_order(&code->main, scratch);
  FOR_EACH (next, order) {
    if ((*next)->input_count == 0 || node_class(*next) == CLASS_VIEW) continue;
    if (!largest || size_for(*next, code->sizes) > size_for(largest, code->sizes)) largest = *next;
  }
  if (!largest) raise_again(caught);
  raise_error(caught->status, "%s; the largest is %s", caught->message,
              describe_value(largest, code->sizes, scratch));
}

typedef struct errand {
  routine *code;
  void *const *addresses;
  arena *scratch;
} errand;

static void interpret_values(void *state) {
  const errand *job = state;
  reference_request request = {job->code->sizes, (const void *const *)job->addresses,
                               .exchange = world_exchange};
  job->code->interpreted = reference_evaluate(&job->code->main, &request, job->scratch);
}

static bool has_collectives(const function *whole, arena *scratch) {
  node_list order = function_order(whole, scratch);
  FOR_EACH (next, order) {
    if ((*next)->op == OP_COLLECTIVE) return true;
  }
  return false;
}

/* A rank that failed alone would pair its next collectives with the others' present ones. */
static void interpret(routine *code, void *const *addresses, arena *scratch) {
  errand job = {code, addresses, scratch};
  if (has_collectives(&code->main, scratch)) {
    world_attempt(interpret_values, &job);
  } else {
    interpret_values(&job);
  }
  for (int i = 0; i < code->main.outputs.count; i++) {
    const destination *to = &code->destinations[i];
    size_t size_bytes = (size_t)size_for(routine_output(code, i), code->sizes);
    if (to->kind == TO_HOST) {
      to->callback.call(to->callback.bytes, to->callback.size_bytes);
    } else if (size_bytes > 0) {
      int number = to->kind == TO_INPUT ? to->input : code->main.inputs.count + i;
      memcpy(addresses[number], code->interpreted[i], size_bytes);
    }
  }
}

static void run(void *state) {
  const errand *job = state;
  inquiry *pending = job->code->pending;
  if (pending) {
    pending->of.sizes = job->code->sizes;
    pending->of.inputs = fetch_inputs(&pending->of, pending->space, job->addresses);
    inspect_as_asked(&pending->of);
    job->code->pending = NULL;
  }
  if (!job->code->run) {
    interpret(job->code, job->addresses, job->scratch);
    return;
  }
  run_request request = {job->code->sizes, .inputs = (const void *const *)job->addresses};
  execution_run(job->code->run, &request);
}

void routine_run(routine *code, const int64_t *sizes, void *const *addresses, arena *scratch) {
  code->sizes = sizes;
  code->devices->is_running = true;
  failure caught;
  errand job = {code, addresses, scratch};
  if (attempt(run, &job, &caught) == TN_ERROR_MEMORY) { /* which is found before any effect */
    for (int kind = 0; kind < DEVICE_KINDS; kind++) pool_drain(&code->devices->pools[kind]);
    attempt(run, &job, &caught);
  }
  code->devices->is_running = false;
  if (caught.status == TN_ERROR_MEMORY) blame_largest(code, &caught, scratch);
  if (caught.status != TN_OK) raise_again(&caught);
}
