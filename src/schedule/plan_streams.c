/* A product with a row or two uses each weight once, and goes at the speed of memory. Such sizes
 * get a plan of their own. */
#include "graph/codes.h"
#include "schedule/panels.h"
#include "schedule/tuning.h"

enum { BLOCK_BYTES = 16 << 10, FEWEST_WEIGHTS = 1 << 16 };

/* The weights [panels, .., width], if they are packed and worth a kernel more; else NULL. */
static const node *streamed_weights(const node *product, bool is_only_plan) {
  if (product->op == OP_CONTRACT_CODES) return product->inputs[CODED_WORDS];
  const node *right = product->inputs[1];
  bool suits = right->op == OP_UNPACK && dtype_is(product->dtype, FLOATING) &&
               product->as.contract.batch == 0 && product->as.contract.depth == 1 &&
               shape_is_constant(right->shape) &&
               (is_only_plan || node_element_count(right)->constant >= FEWEST_WEIGHTS);
  return suits ? right->inputs[0] : NULL;
}

static plan plan_streams(const kernel *of, const node *weights, const plan *tiled) {
  plan made = plan_axes_of(of->anchor, GENERATOR_PANEL_STREAMS);
  tiled_axis *columns = &made.axes[COLUMNS];
  columns->thread = tiled->axes[COLUMNS].thread;
  columns->vector = tiled->axes[COLUMNS].vector;
  int64_t turn_bytes = WEIGHT_STREAMS * node_dim(weights, 1)->constant * columns->thread *
                       dtype_bytes(weights->dtype);
  int64_t turns = ceil_divide(tuned(of, KNOB_LAUNCH, BLOCK_BYTES), larger(1, turn_bytes));
  columns->block = turns * WEIGHT_STREAMS * columns->thread;
  add_scratch(&made, of->anchor, "sums", WEIGHT_STREAMS, columns->thread);
  return made;
}

void plan_simd_product(kernel *planned, const schedule_request *request) {
  const node *product = planned->anchor;
  arena *memory = product->graph->memory;
  bool is_coded = product->op == OP_CONTRACT_CODES;
  plan tiled = is_coded ? plan_panel_codes(planned, request->machine)
                        : plan_panel_contraction(planned, request);
  const expr *rows = tiled.axes[ROWS].extent;
  const expr *are_few = expr_less(rows, graph_number(product->graph, is_coded ? 3 : 2));
  const node *weights = expr_never(are_few) ? NULL : streamed_weights(product, !are_few);
  if (weights) {
    PUSH(memory, planned->plans, plan_streams(planned, weights, &tiled));
    LAST(planned->plans).guard = are_few;
    tiled.guard = expr_not(product->graph->exprs, are_few);
  }
  if (!expr_never(tiled.guard)) PUSH(memory, planned->plans, tiled);
}
