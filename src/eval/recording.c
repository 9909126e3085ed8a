/* Tracing and replaying. A recording's routine takes the function's inputs, then the variables that
 * it uses, then its constants; it gives the function's outputs, then the variables' new values,
 * then what the host is shown. */
#include "eval/recording.h"

typedef struct used_variable {
  tn_tensor *tensor; /* retained */
  bool is_assigned;
} used_variable;

struct recording {
  tensor_store *store;
  routine *code;
  engine *on;
  int device; /* of the outputs */
  int input_count, leaf_count, output_count;
  LIST(used_variable) variables;
  void **addresses; /* those of the constants are set for good */
  backing **held;   /* during a replay: of the inputs and the outputs */
  int held_count;
};

static void release_recording(void *object) {
  recording *done = object;
  routine_destroy(done->code);
  FOR_EACH (used, done->variables) tensor_release(used->tensor);
}

/* ---- Tracing */

typedef struct tracer {
  const trace_request *request;
  frame *in;
  node_list holes;
  routine_request wanted;
} tracer;

static tn_tensor **make_traced_inputs(tracer *job) {
  const trace_request *request = job->request;
  history *nodes = &request->store->nodes;
  arena *scratch = job->in->memory;
  int size_count = request->axes ? request->size_names.count : 0;
  const expr **sizes = NEW_ARRAY(scratch, const expr *, size_count);
  job->wanted.sizes = (expr_list){sizes, size_count, size_count};
  for (int n = 0; n < size_count; n++) {
    const char *name = format_string(nodes->memory, "%s", request->size_names.items[n]);
    sizes[n] = graph_add_size(nodes->graph, name, (interval){1, INT64_MAX});
  }
  tn_tensor **cells = NEW_ARRAY(scratch, tn_tensor *, request->inputs.count);
  for (int i = 0; i < request->inputs.count; i++) {
    const tn_tensor *given = request->inputs.items[i];
    shape dims = *given->value->shape;
    for (int axis = 0; request->axes && axis < request->axes[i].rank; axis++) {
      int number = request->axes[i].numbers[axis];
      if (number != FIXED_AXIS) dims.dims[axis] = sizes[number];
    }
    PUSH(scratch, job->holes, history_leaf(nodes, NULL, given->value->dtype, &dims));
    cells[i] = tensor_create(request->store, LAST(job->holes), given->device);
    job->in->device = join_devices(job->in->device, given->device);
  }
  return cells;
}

static bool has_kept_new_variable(const tensor_store *store, const trace *tracing) {
  FOR_RING (link, store->all) {
    const tn_tensor *next = RING_MEMBER(link, tn_tensor, among_all);
    if (next->is_variable && next->made_in == tracing->number && next->keeps > 0) return true;
  }
  return false;
}

static void list_outlets(tracer *job, node_list outputs, recording *made, arena *memory) {
  frame *in = job->in;
  outlet_list *outlets = &job->wanted.outlets;
  FOR_EACH (output, outputs) PUSH(in->memory, *outlets, (outlet){*output, .kind = TO_OWN_BUFFER});
  FOR_EACH (used, in->tracing->variables) {
    bool is_assigned = history_source(&in->store->nodes, used->tensor->value) != used->stand_in;
    PUSH(memory, made->variables, (used_variable){used->tensor, is_assigned});
    tensor_retain(used->tensor);
    if (is_assigned) {
      in->device = join_devices(in->device, used->tensor->device);
      PUSH(in->memory, *outlets,
           (outlet){used->tensor->value, TO_INPUT, .input = job->holes.count,
                    .is_cache = used->tensor->is_cache});
    }
    PUSH(in->memory, job->holes, used->stand_in);
  }
  FOR_EACH (shown, in->tracing->observed) PUSH(in->memory, *outlets, *shown);
}

/* Tensors from outside are computed now, and not in every replay. */
static void compute_constants(const frame *in) {
  for (int device = 0; device < DEVICE_KINDS; device++) {
    node_list wanted = {0};
    FOR_EACH (used, in->tracing->constants) {
      if (used->tensor->device == device) PUSH(in->memory, wanted, used->previous);
    }
    compute_nodes(in->store, wanted, device, in->memory);
  }
}

static void build(tracer *job, recording *made, arena *memory) {
  tensor_store *store = made->store;
  arena *scratch = job->in->memory;
  compute_constants(job->in);
  made->device = job->in->device;
  made->on =
      find_engine(&store->devices, store->context, (device_kind)actual_device(store, made->device));
  node_list roots = {0};
  FOR_EACH (hole, job->holes) PUSH(scratch, roots, *hole);
  FOR_EACH (next, job->wanted.outlets) PUSH(scratch, roots, next->value);
  excerpt part = history_excerpt(&store->nodes, roots, scratch);
  part.freezes = !job->request->stays_uncompiled;
  made->leaf_count = part.leaves.count;
  made->addresses = NEW_ARRAY(memory, void *, part.leaves.count + job->wanted.outlets.count);
  made->held = NEW_ARRAY(memory, backing *, job->request->inputs.count + made->output_count);
  for (int i = job->holes.count; i < part.leaves.count; i++) {
    if (excerpt_constant(&store->nodes, &part, part.leaves.items[i])) continue;
    backing *constant = history_require_value(&store->nodes, part.leaves.items[i]);
    constant = backing_retain(backing_within_reach(constant, made->on->values, scratch));
    made->addresses[i] = backing_held_by(memory, constant)->bytes;
  }
  job->wanted.on = made->on;
  job->wanted.part = &part;
  made->code = routine_create(&job->wanted, scratch);
}

/* Returns NULL if the function made a variable that outlives it. */
static recording *try_to_record(const trace_request *request, arena *memory, arena *scratch) {
  tensor_store *store = request->store;
  trace *tracing = NEW(scratch, trace);
  *tracing = (trace){++store->trace_count, .first_handle = store->handle_count};
  tracer job = {request, frame_open(store, "jit", scratch),
                .wanted = {&store->devices, store->context, .nodes = &store->nodes}};
  job.in->tracing = tracing;
  job.wanted.stays_uncompiled = request->stays_uncompiled;
  job.wanted.first_requirement = store->nodes.graph->requirements.count;
  node_list outputs = frame_call(job.in, request->function, make_traced_inputs(&job), false);
  if (has_kept_new_variable(store, tracing)) return NULL;
  recording *made = NEW(memory, recording);
  *made = (recording){store, .input_count = request->inputs.count, .output_count = outputs.count};
  arena_defer(memory, release_recording, made);
  list_outlets(&job, outputs, made, memory);
  build(&job, made, memory);
  return made;
}

/* A function may make its variables when it is first called. A second trace then finds them. */
recording *record_function(const trace_request *request, arena *memory, arena *scratch) {
  for (int round = 0; round < 2; round++) {
    arena *own = arena_create_child(scratch);
    recording *made = try_to_record(request, memory, own);
    arena_destroy(own);
    if (made) return made;
  }
  raise_error(TN_ERROR_ARGUMENT,
              "the function keeps a new variable at every call; make it once, outside");
}

bool recording_is_current(const recording *traced) {
  tensor_store *store = traced->store;
  device_kind device = (device_kind)actual_device(store, traced->device);
  return traced->on == find_engine(&store->devices, store->context, device);
}

bool recording_serves(const recording *traced, const int64_t *sizes) {
  return routine_serves(traced->code, sizes);
}

/* ---- Replaying */

static void *hold_for_replay(recording *traced, backing *held) {
  traced->held[traced->held_count++] = held;
  return held->bytes;
}

void end_replay(recording *traced) {
  while (traced->held_count > 0) backing_release(traced->held[--traced->held_count]);
}

/* A variable that is written over must first be the only holder of its memory. */
static void *prepare_variable(const recording *traced, used_variable used, arena *scratch) {
  history *nodes = &traced->store->nodes;
  pool *values = traced->on->values;
  const node *leaf = used.tensor->value;
  const node_state *state = history_state(nodes, leaf);
  backing *present = state->value;
  bool is_own =
      state->holds == 1 && present->references == 1 && present->home == values && !present->is_lent;
  backing *usable = used.is_assigned && !is_own ? backing_copy(present, values, scratch)
                                                : backing_within_reach(present, values, scratch);
  if (usable != present) {
    tensor_repoint(used.tensor, history_leaf(nodes, usable, leaf->dtype, leaf->shape));
  }
  return usable->bytes;
}

static void evaluate_variables(const recording *traced, arena *scratch) {
  LIST(tn_tensor *) lazy = {0};
  FOR_EACH (used, traced->variables) {
    const node *value = used->tensor->value;
    if (value->op == OP_INPUT && history_state(&traced->store->nodes, value)->value) continue;
    PUSH(scratch, lazy, used->tensor);
  }
  evaluate_tensors(traced->store, (tn_list){lazy.items, lazy.count}, scratch);
}

static tn_tensor *make_output(recording *traced, int number, const int64_t *sizes, arena *scratch) {
  history *nodes = &traced->store->nodes;
  const node *model = routine_output(traced->code, number);
  shape dims = {.rank = node_rank(model)};
  for (int axis = 0; axis < dims.rank; axis++) {
    dims.dims[axis] = graph_number(nodes->graph, expr_evaluate(node_dim(model, axis), sizes));
  }
  backing *value = allocate_result(traced->on->values, model, sizes, scratch);
  traced->addresses[traced->leaf_count + number] = hold_for_replay(traced, value);
  return tensor_create(traced->store, history_leaf(nodes, value, model->dtype, &dims),
                       traced->device);
}

void replay(recording *traced, tn_list inputs, const int64_t *sizes, tn_tensor **outputs,
            arena *scratch) {
  evaluate_variables(traced, scratch);
  void **next = traced->addresses;
  for (int i = 0; i < inputs.count; i++) {
    backing *given = history_value(&traced->store->nodes, inputs.items[i]->value);
    given = backing_within_reach(given, traced->on->values, scratch);
    *next++ = hold_for_replay(traced, backing_retain(given));
  }
  FOR_EACH (used, traced->variables) *next++ = prepare_variable(traced, *used, scratch);
  for (int i = 0; i < traced->output_count; i++) {
    outputs[i] = make_output(traced, i, sizes, scratch);
  }
  routine_run(traced->code, sizes, traced->addresses, scratch);
}

/* ---- Taking apart */

recording_parts recording_take_apart(const recording *traced, arena *memory) {
  evaluate_variables(traced, memory);
  function main = routine_function(traced->code);
  recorded_leaf *leaves = NEW_ARRAY(memory, recorded_leaf, traced->leaf_count);
  for (int n = traced->input_count; n < traced->leaf_count; n++) {
    backing constant = {.bytes = traced->addresses[n],
                        .space = traced->on->values->space,
                        .size_bytes = node_size_bytes(main.inputs.items[n].value)};
    const backing *value = &constant;
    if (n - traced->input_count < traced->variables.count) {
      used_variable used = traced->variables.items[n - traced->input_count];
      leaves[n] = (recorded_leaf){used.tensor, used.is_assigned, NULL};
      value = history_value(&traced->store->nodes, used.tensor->value);
    }
    void *bytes = NEW_ARRAY(memory, char, constant.size_bytes);
    backing_read(value, bytes);
    leaves[n].bytes = bytes;
  }
  return (recording_parts){main, routine_destinations(traced->code), leaves};
}
