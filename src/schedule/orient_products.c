/* A CPU multiplies scalars of the left operand by vectors of the right, so it matters which is
 * which. This pass is about products of two variable operands, as backward passes have.
 *
 *   contract(windows(x)^T, g)  ->  permute(contract(g^T, windows(x)))    vectors run along channels
 *   contract(x, w^T)           ->  contract(x, unpack(barrier(pack(w))))  if x has many rows
 */
#include "graph/patterns.h"
#include "graph/survey.h"
#include "graph/views.h"
#include "schedule/planners.h"

enum { MANY_ROWS = 768 };

/* How an operand lies in memory, if what is beneath its views and pads is stored. */
typedef struct lie {
  axis_set contiguous; /* the axes along which neighbours are neighbours */
  bool is_plain;       /* without pads or windows, so that it can be read in place */
} lie;

static lie lie_of(const node *x) {
  position counters = shape_counters(x->shape, "i");
  position at = counters;
  lie found = {.is_plain = true};
  for (; node_class(x) == CLASS_VIEW || x->op == OP_PAD; x = x->inputs[0]) {
    found.is_plain &= x->op != OP_PAD && x->op != OP_WINDOW;
    at = x->op == OP_PAD ? pad_source(x, &at).at : view_source(x, &at);
  }
  const expr *offset = shape_offset(x->graph->exprs, x->shape, &at);
  for (int axis = 0; axis < counters.rank; axis++) {
    if (expr_is_constant(counters.dims[axis])) continue;
    const expr *stride = lane_stride(offset, counters.dims[axis], 4);
    if (stride && expr_is(stride, 1)) found.contiguous |= AXIS(axis);
  }
  return found;
}

/* [batch.., first.., second..] -> [batch.., second.., first..] */
static const node *swap_groups(const node *x, int batch, int first) {
  permutation order = permutation_identity(batch);
  int moved = node_rank(x) - batch;
  for (int i = 0; i < moved; i++) order.from[batch + i] = (uint8_t)(batch + (first + i) % moved);
  return node_permute(x, order);
}

static const node *transpose_product(const node *product) {
  contraction_axes axes = product->as.contract;
  const node *left = swap_groups(product->inputs[1], axes.batch, axes.depth);
  const node *right = swap_groups(product->inputs[0], axes.batch, axes.rows);
  contraction_axes swapped = {axes.batch, axes.columns, axes.depth, axes.rows};
  return swap_groups(node_contract(left, right, swapped, product->dtype), axes.batch, axes.columns);
}

static bool is_better_transposed(const node *product) {
  contraction_axes axes = product->as.contract;
  plan sizes = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  const tiled_axis *extents = sizes.axes;
  bool lacks_columns =
      extents[COLUMNS].extent->bounds.max < 4 && expr_estimate(extents[ROWS].extent) >= 8;
  lie left = lie_of(product->inputs[0]);
  if (!(left.contiguous & axis_range(axes.batch, axes.batch + axes.rows))) return false;
  bool is_packed_across =
      !left.is_plain && !(left.contiguous & AXIS(node_rank(product->inputs[0]) - 1));
  bool is_mostly_depth = expr_estimate(extents[DEPTH].extent) > expr_estimate(extents[ROWS].extent);
  return lacks_columns || ((is_packed_across || (!left.is_plain && is_mostly_depth)) &&
                           lie_of(product->inputs[1]).is_plain);
}

typedef struct orientation {
  survey graph;
  const target *machine;
} orientation;

static const node *orient(const node *old, const node *rebuilt, void *state) {
  const orientation *pass = state;
  if (old->op != OP_CONTRACT || pass->graph.is_constant[old->inputs[1]->id]) return NULL;
  if (is_better_transposed(rebuilt)) return transpose_product(rebuilt);
  const node *right = rebuilt->inputs[1];
  const expr *rows = plan_axes_of(old, GENERATOR_PANEL_CONTRACTION).axes[ROWS].extent;
  bool is_reused =
      expr_estimate(rows) >= MANY_ROWS && shape_is_constant(right->shape) &&
      2 * node_element_count(right)->constant <= expr_estimate(node_element_count(old->inputs[0]));
  return is_reused ? pack_into_panels(rebuilt, pass->machine) : NULL;
}

void orient_products(function *whole, const schedule_request *request) {
  if (!request->machine->vector_bytes) return;
  orientation pass = {survey_begin(whole), request->machine};
  survey_rewrite(&pass.graph, orient, &pass);
}
