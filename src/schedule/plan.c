/* What all plans share, and the choice of a planner for each kernel. */
#include <string.h>

#include "graph/passes.h"
#include "graph/views.h"
#include "schedule/matrix.h"
#include "schedule/planners.h"

const char *generator_name(generator which) {
  static const char *const names[] = {
#define X(id, name) #name,
      GENERATORS(X)
#undef X
  };
  return names[which];
}

buffer *plan_add_local(plan *to, graph *owner, buffer *local) {
  PUSH(owner->memory, to->locals, local);
  return local;
}

const buffer *plan_local(const plan *of, const char *name) {
  FOR_EACH (local, of->locals) {
    if (strcmp((*local)->name, name) == 0) return *local;
  }
  return NULL;
}

static tiled_axis axis_of(const char *name, const node *x, int first, int count, bool reduces) {
  shape part = shape_part(x->shape, first, count);
  return (tiled_axis){name, shape_size(x->graph->exprs, &part), reduces, 1, 1, 1};
}

plan plan_axes_of(const node *anchor, generator which) {
  plan made = {.generator = which, .sharers = 1};
  if (anchor->op == OP_CONTRACT) {
    contraction_axes axes = anchor->as.contract;
    int split = axes.batch + axes.rows;
    made.axes[BATCH] = axis_of("batch", anchor, 0, axes.batch, false);
    made.axes[ROWS] = axis_of("rows", anchor, axes.batch, axes.rows, false);
    made.axes[COLUMNS] = axis_of("columns", anchor, split, axes.columns, false);
    made.axes[DEPTH] = axis_of("depth", anchor->inputs[0], split, axes.depth, true);
  } else if (anchor->op == OP_CONTRACT_CODES) {
    made.axes[BATCH] = axis_of("batch", anchor, 0, 0, false);
    made.axes[ROWS] = axis_of("rows", anchor, 0, 1, false);
    made.axes[COLUMNS] = axis_of("columns", anchor, 1, 1, false);
    made.axes[DEPTH] = axis_of("depth", anchor->inputs[0], 1, 2, true);
    made.axes[DEPTH].extent = expr_times(made.axes[DEPTH].extent, 2); /* it holds pairs */
  } else {
    int batch = node_rank(anchor) - 2;
    made.axes[BATCH] = axis_of("batch", anchor, 0, batch, false);
    made.axes[ROWS] = axis_of("queries", anchor, batch, 1, false);
    made.axes[COLUMNS] = axis_of("keys", anchor->inputs[KEYS], batch, 1, true);
    made.axes[DEPTH] = axis_of("depth", anchor->inputs[KEYS], batch + 1, 1, true);
    made.axes[WIDTH] = axis_of("width", anchor, batch + 1, 1, false);
  }
  return made;
}

/* 64-bit arithmetic is slow on a GPU. With this much room, not even the index of a masked lane
 * overflows 32 bits. Sizes that break the requirement are compiled for again, as constants. */
static tn_dtype choose_index_dtype(const kernel *of, graph *owner) {
  const expr *limit = graph_number(owner, INT64_C(1) << 30);
  expr_list counts = {0};
  FOR_EACH (computed, of->nodes) PUSH(owner->memory, counts, node_element_count(*computed));
  FOR_EACH (read, of->reads) PUSH(owner->memory, counts, node_element_count(read->value));
  FOR_EACH (write, of->writes) {
    PUSH(owner->memory, counts, buffer_element_count(write->buffer->alias_group));
  }
  FOR_EACH (count, counts) {
    if (expr_estimate(*count) >= limit->constant) return TN_I64;
  }
  FOR_EACH (count, counts) graph_require(owner, expr_less(*count, limit));
  return TN_I32;
}

static plan choose_only_plan(const kernel *of, const schedule_request *request) {
  const target *machine = request->machine;
  op anchor = of->anchor ? of->anchor->op : OP_ALU;
  if (anchor == OP_PACK_CODES) return plan_pack_codes(of, machine);
  return machine->warp_size ? plan_thread_nest(of, machine) : plan_simd_nest(of, request);
}

void plan_kernel(kernel *planned, const schedule_request *request) {
  const target *machine = request->machine;
  graph *owner = planned->writes.items[0].value->graph;
  if (planned->anchor && planned->anchor->op == OP_CUSTOM) {
    for (int i = 0; i < planned->anchor->as.custom->launches; i++)
      PUSH(owner->memory, planned->plans, (plan){.generator = GENERATOR_CUSTOM});
    return;
  }
  if (machine->warp_size) planned->index_dtype = choose_index_dtype(planned, owner);
  if (plan_vectors(planned, machine)) return;
  op anchor = planned->anchor ? planned->anchor->op : OP_ALU;
  if (anchor == OP_CONTRACT || anchor == OP_CONTRACT_CODES) {
    (machine->warp_size ? plan_tiled_contraction : plan_simd_product)(planned, request);
  } else if (anchor == OP_ATTENTION || anchor == OP_ATTENTION_PART) {
    (machine->warp_size ? plan_tiled_attention : plan_panel_attention)(planned, machine);
  } else {
    PUSH(owner->memory, planned->plans, choose_only_plan(planned, request));
  }
}

typedef struct preparation {
  const schedule_request *request;
  const bool *is_constant; /* by node id */
} preparation;

static const node *replace_unplanned(const node *old, const node *rebuilt, void *state) {
  const preparation *job = state;
  if (old->op != OP_ATTENTION && old->op != OP_ATTENTION_PART) return NULL;
  const target *machine = job->request->machine;
  bool has_plan =
      machine->warp_size ? suits_warp_attention(old, machine) : suits_panel_attention(old);
  return has_plan ? NULL : spell_out_attention(rebuilt);
}

/* Not if it is a broadcast, or would be mostly padding. */
static bool is_worth_tiling(const node *product) {
  matrix right = operand_matrix(product, 1);
  return right.rows->constant >= COLUMN_GROUP / 4 && right.columns->constant >= LINE_PIECES &&
         node_element_count(right.value)->constant <=
             2 * node_element_count(beneath_views(right.value))->constant;
}

static const node *pack_constant(const node *old, const node *rebuilt, void *state) {
  const preparation *job = state;
  if (old->op != OP_CONTRACT || job->is_constant[old->id]) return NULL;
  if (!job->is_constant[old->inputs[1]->id]) return NULL;
  if (!job->request->machine->warp_size) return pack_into_panels(rebuilt, job->request->machine);
  bool packs = suits_matrix_units(old->inputs[1]->dtype, job->request) ||
               is_vector_product(old, job->request->machine);
  return packs && is_worth_tiling(old) ? pack_into_tiles(rebuilt) : NULL;
}

void prepare_heavy_nodes(function *whole, const schedule_request *request) {
  arena *scratch = arena_create_child(whole->graph->memory);
  preparation job = {request, NULL};
  function_rewrite(whole, replace_unplanned, &job);
  job.is_constant = find_constants(whole, function_order(whole, scratch), scratch);
  function_rewrite(whole, pack_constant, &job);
  arena_destroy(scratch);
}
