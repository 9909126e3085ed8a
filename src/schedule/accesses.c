/* The offsets that a kernel will compute, found without generating it. Planners read strides off
 * them to decide which loops to fuse and which to vectorise. */
#include "graph/views.h"
#include "schedule/planners.h"

typedef struct tracer {
  const kernel *in;
  arena *memory;
  table seen;
  access_list found;
} tracer;

static bool is_new(tracer *trace, const node *x, const position *at) {
  int key[1 + MAX_RANK] = {x->id};
  for (int axis = 0; axis < at->rank; axis++) key[1 + axis] = at->dims[axis]->id;
  const void **place = table_place(&trace->seen, key, sizeof *key * (size_t)(1 + at->rank));
  bool is_first = !*place;
  *place = x;
  return is_first;
}

static void note_index(tracer *trace, const expr *index) {
  PUSH(trace->memory, trace->found, (memory_access){index, 0, false, NULL});
}

static void follow(tracer *trace, const node *x, position at);

static void follow_selection(tracer *trace, const node *x, const position *at) {
  if (x->op == OP_GATHER) {
    follow(trace, x->inputs[1], *at);
    const expr *loaded = expr_counter("index", node_dim(x->inputs[0], x->as.axis));
    follow(trace, x->inputs[0], shape_with(at, x->as.axis, loaded));
  } else if (x->op == OP_PAD) {
    note_index(trace, at->dims[x->as.pad.axis]);
    follow(trace, x->inputs[0], pad_source(x, at).at);
  } else {
    note_index(trace, at->dims[x->as.axis]);
    const expr *start = graph_number(x->graph, 0);
    for (int i = 0; i < x->input_count; i++) {
      follow(trace, x->inputs[i], concat_source(x, i, start, at).at);
      start = expr_add(start, node_dim(x->inputs[i], x->as.axis));
    }
  }
}

static void follow(tracer *trace, const node *x, position at) {
  if (!is_new(trace, x, &at)) return;
  const binding *read = kernel_find_read(trace->in, x);
  if (read) {
    PUSH(trace->memory, trace->found,
         (memory_access){buffer_offset(read->buffer, &at), dtype_bytes(x->dtype), false, x});
    return;
  }
  switch (node_class(x)) {
    case CLASS_STORED: UNREACHABLE();
    case CLASS_GENERATED:
      if (x->op == OP_IOTA) note_index(trace, at.dims[x->as.axis]);
      return;
    case CLASS_ELEMENTWISE:
      for (int i = 0; i < x->input_count; i++) follow(trace, x->inputs[i], at);
      return;
    case CLASS_VIEW: follow(trace, x->inputs[0], view_source(x, &at)); return;
    case CLASS_SELECTION: follow_selection(trace, x, &at); return;
    case CLASS_ANCHOR:
      for (int i = 0; trace->in->reduced && i < x->input_count; i++) {
        follow(trace, x->inputs[i], trace->in->counters);
      }
      return;
  }
}

static tracer start_tracer(const kernel *in) {
  arena *memory = in->writes.items[0].value->graph->memory;
  return (tracer){in, memory, {.memory = memory}, {0}};
}

access_list kernel_accesses(const kernel *of) {
  tracer trace = start_tracer(of);
  FOR_EACH (write, of->writes) {
    const expr *offset = buffer_offset(write->buffer, &write->at);
    PUSH(trace.memory, trace.found,
         (memory_access){offset, dtype_bytes(write->value->dtype), true, NULL});
    follow(&trace, write->value, write->at);
  }
  return trace.found;
}

access_list operand_accesses(const kernel *in, const node *operand, const position *at) {
  tracer trace = start_tracer(in);
  follow(&trace, operand, *at);
  return trace.found;
}

static bool run_as_one(const access_list *accesses, const loop *outer, const loop *inner) {
  FOR_EACH (next, *accesses) {
    const expr *long_step = expr_stride(next->offset, outer->counter);
    const expr *step = expr_stride(next->offset, inner->counter);
    if (!step || long_step != expr_mul(step, inner->extent)) return false;
  }
  return outer->reduces == inner->reduces;
}

nest coalesced_nest(const kernel *of, access_list *accesses) {
  graph *owner = of->writes.items[0].value->graph;
  nest loops = nest_create(owner->memory, &of->counters, of->reduced);
  for (int i = loops.loops.count - 1; i > 0; i--) {
    loop outer = loops.loops.items[i - 1];
    loop inner = loops.loops.items[i];
    if (!run_as_one(accesses, &outer, &inner)) continue;
    const expr *both = nest_fuse(&loops, outer.counter, inner.counter);
    FOR_EACH (next, *accesses) {
      next->offset = expr_substitute(next->offset, outer.counter, graph_number(owner, 0));
      next->offset = expr_substitute(next->offset, inner.counter, both);
    }
  }
  return loops;
}

const expr *lane_stride(const expr *offset, const expr *counter, int lanes) {
  const expr *stride = expr_stride(offset, counter);
  if (stride) return stride;
  const expr *vector = expr_counter("vector", expr_ceil_over(counter->limit, lanes));
  const expr *lane = expr_counter("lane", expr_constant(counter->pool, lanes));
  return expr_stride(expr_substitute(offset, counter, expr_tiled(vector, lanes, lane)), lane);
}

bool may_spread(const kernel *of, const loop *along) {
  if (!of->anchor || of->anchor->op == OP_REDUCE) return true;
  return !along->reduces && of->anchor->op != OP_SORT;
}
