#include "inspect/piece.h"

#include "graph/copy.h"
#include "reference/reference.h"

int64_t element_count_at(const node *x, const int64_t *sizes) {
  int64_t count = 1;
  for (int axis = 0; axis < node_rank(x); axis++) {
    count = saturating_multiply(count, expr_evaluate(node_dim(x, axis), sizes));
  }
  return count;
}

tn_array sample_array(sample value, const node *x, const int64_t *sizes, arena *memory) {
  int64_t *dims = NEW_ARRAY(memory, int64_t, node_rank(x));
  for (int axis = 0; axis < node_rank(x); axis++)
    dims[axis] = expr_evaluate(node_dim(x, axis), sizes);
  return (tn_array){value.dtype, node_rank(x), dims, value.bytes};
}

sample sample_convert(sample value, tn_dtype dtype, int64_t count, arena *memory) {
  if (dtype == value.dtype) {
    value.bytes = arena_copy(memory, value.bytes, (size_t)count * tn_dtype_size(dtype));
    return value;
  }
  void *bytes = arena_allocate(memory, (size_t)count, tn_dtype_size(dtype));
  for (int64_t i = 0; i < count; i++) {
    scalar element = scalar_load(value.dtype, value.bytes, i);
    scalar_store(dtype, bytes, i, scalar_cast(element, value.dtype, dtype));
  }
  return (sample){dtype, value.is_constant, bytes};
}

typedef struct jitter {
  knower exact;
  const int64_t *sizes;
  table moved; /* by node id */
} jitter;

static const sample *find_jittered(const node *x, void *state) {
  jitter *of = state;
  const sample *exact = of->exact.find(x, of->exact.state);
  if (!exact || !dtype_is(exact->dtype, FLOATING)) return exact;
  const void **place = table_place(&of->moved, &x->id, sizeof x->id);
  if (*place) return *place;
  int64_t count = element_count_at(x, of->sizes);
  sample moved = sample_convert(*exact, TN_F64, count, of->moved.memory);
  uint64_t bits = (uint64_t)x->id;
  for (int64_t i = 0; i < count; i++) {
    bits = bits * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    ((double *)moved.bytes)[i] *= bits >> 63 ? 1 + 0x1p-14 : 1 - 0x1p-14;
  }
  return *place = arena_copy(of->moved.memory, &moved, sizeof moved);
}

knower knower_jittered(knower exact, const int64_t *sizes, arena *memory) {
  jitter made = {exact, sizes, {.memory = memory}};
  return (knower){find_jittered, arena_copy(memory, &made, sizeof made)};
}

typedef struct visit {
  const node *at;
  int next_input;
} visit;

node_list piece_order(node_list roots, knower known, arena *memory) {
  node_list order = {0};
  LIST(visit) path = {0};
  table seen = {.memory = memory};
  for (int root = 0; root < roots.count || path.count > 0;) {
    const node *next;
    if (path.count == 0) {
      next = roots.items[root++];
    } else if (LAST(path).next_input < LAST(path).at->input_count) {
      next = LAST(path).at->inputs[LAST(path).next_input++];
    } else {
      PUSH(memory, order, path.items[--path.count].at);
      continue;
    }
    const void **place = table_place(&seen, &next->id, sizeof next->id);
    if (*place) continue;
    *place = next;
    PUSH(memory, path, (visit){next, known.find(next, known.state) ? next->input_count : 0});
  }
  return order;
}

/* ---- Cutting */

static const node *widened(const node *x) {
  return dtype_is(x->dtype, FLOATING) ? node_cast(x, TN_F64) : x;
}

/* Elements are widened only where arithmetic needs it, and the interpreter reads the operands of a
 * product whatever their dtype. So no weight is ever copied for this. */
static const node *copy_wide(copier *job, const node *x, const node **inputs) {
  node draft = *x;
  bool is_floating = dtype_is(x->dtype, FLOATING);
  if (node_class(x) == CLASS_VIEW || x->op == OP_GATHER) {
    draft.dtype = inputs[0]->dtype;
  } else if (x->op == OP_BITCAST) {
    inputs[0] = node_cast(inputs[0], x->inputs[0]->dtype);
  } else if (x->op == OP_CAST && is_floating && dtype_is(inputs[0]->dtype, FLOATING)) {
    return inputs[0];
  } else if (x->input_count > 0) {
    bool is_product = x->op == OP_CONTRACT || x->op == OP_CONVOLVE;
    for (int i = 0; i < x->input_count && !is_product; i++) inputs[i] = widened(inputs[i]);
    if (is_floating) draft.dtype = TN_F64;
  }
  return copy_node(job, &draft, inputs);
}

typedef struct cutter {
  arena *memory;
  copier copies;
  table nodes; /* old id -> copy */
  piece made;
  LIST(const void *) inputs;
} cutter;

static const node *copy_of(const cutter *job, const node *x) {
  return table_find(&job->nodes, &x->id, sizeof x->id);
}

static const node *add_leaf(cutter *job, const node *x, const sample *value) {
  graph *owner = job->made.main.graph;
  const shape *dims = copy_shape(&job->copies, x->shape);
  if (value->is_constant) {
    size_t size_bytes = (size_t)element_count_at(x, NULL) * tn_dtype_size(value->dtype);
    weight data = {"constant", value->bytes, .size_bytes = size_bytes};
    return node_weight(owner, arena_copy(job->memory, &data, sizeof data), value->dtype, dims);
  }
  const node *input = node_input(owner, job->inputs.count, value->dtype, dims);
  PUSH(job->memory, job->made.main.inputs, (port){NULL, input});
  PUSH(job->memory, job->made.leaves, x);
  PUSH(job->memory, job->inputs, value->bytes);
  return input;
}

static const node *add_node(cutter *job, const node *x, tn_dtype arithmetic) {
  const node **inputs = NEW_ARRAY(job->memory, const node *, x->input_count);
  for (int i = 0; i < x->input_count; i++) inputs[i] = copy_of(job, x->inputs[i]);
  if (arithmetic == TN_F64) return copy_wide(&job->copies, x, inputs);
  for (int i = 0; i < smaller(x->input_count, VALUES + 1) && node_is_product(x); i++) {
    if (inputs[i]->dtype == TN_F32) inputs[i] = node_cast(node_cast(inputs[i], arithmetic), TN_F32);
  }
  return copy_node(&job->copies, x, inputs);
}

piece piece_cut(node_list roots, knower known, tn_dtype arithmetic, arena *memory) {
  graph *owner = graph_create(memory);
  cutter job = {memory, copier_create(owner, memory), {.memory = memory}, .made.main.graph = owner};
  FOR_EACH (size, roots.items[0]->graph->sizes) copy_expr(&job.copies, *size);
  node_list order = piece_order(roots, known, memory);
  FOR_EACH (next, order) {
    const sample *value = known.find(*next, known.state);
    const node *copy = value ? add_leaf(&job, *next, value) : add_node(&job, *next, arithmetic);
    *table_place(&job.nodes, &(*next)->id, sizeof(int)) = copy;
  }
  FOR_EACH (root, roots) PUSH(memory, job.made.main.outputs, (port){NULL, copy_of(&job, *root)});
  job.made.inputs = job.inputs.items;
  return job.made;
}

sample *piece_evaluate(node_list roots, knower known, tn_dtype arithmetic, const int64_t *sizes,
                       arena *memory) {
  arena *scratch = arena_create_child(memory);
  piece part = piece_cut(roots, known, arithmetic, scratch);
  reference_request request = {.sizes = sizes, .inputs = part.inputs};
  const void *const *results = reference_evaluate(&part.main, &request, memory);
  sample *samples = NEW_ARRAY(memory, sample, roots.count);
  for (int i = 0; i < roots.count; i++) {
    samples[i] = (sample){part.main.outputs.items[i].value->dtype, .bytes = results[i]};
  }
  arena_destroy(scratch);
  return samples;
}
