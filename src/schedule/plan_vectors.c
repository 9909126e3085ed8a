/* Products and attention with so few rows that a GPU only has to keep its memory busy, as when a
 * model decodes. Their blocks are small and their shared memory slight, so the blocks of the next
 * kernel find room beside them, and fetch their weights while they wait. */
#include "graph/views.h"
#include "schedule/matrix.h"
#include "schedule/planners.h"
#include "schedule/tuning.h"

enum { BLOCK_THREADS = 256, PROCESSOR_THREADS = 1024, FEW_KEYS = 1024 };

/* Whether a row of an operand runs through memory, once what is beneath its views is stored. */
static bool rows_lie_in_order(matrix operand) {
  const node *x = operand.value;
  if (expr_is(node_element_count(x), 0)) return false;
  shape batch = shape_part(x->shape, 0, operand.batch_axes);
  const expr *column = expr_counter("column", operand.columns);
  position at =
      matrix_position(&operand, expr_counter("batch", shape_size(x->graph->exprs, &batch)),
                      expr_counter("row", operand.rows), column);
  for (; node_class(x) == CLASS_VIEW || x->op == OP_PAD; x = x->inputs[0])
    at = x->op == OP_PAD ? pad_source(x, &at).at : view_source(x, &at);
  const expr *stride = lane_stride(shape_offset(x->graph->exprs, x->shape, &at), column, 4);
  return stride && expr_is(stride, 1);
}

static bool is_between(const expr *size, int64_t least, int64_t most) {
  return expr_is_constant(size) && size->constant >= least && size->constant <= most;
}

static bool has_warps_of_32(const target *machine) {
  return machine->warp_size == VECTOR_COLUMNS * VECTOR_PIECES;
}

/* ---- Products */

bool is_vector_product(const node *product, const target *machine) {
  enum { MOST_ROWS = 4, LEAST_DEPTH = 128, MOST_LONE_DEPTH = 16384 };
  if (product->op != OP_CONTRACT || !has_warps_of_32(machine)) return false;
  plan sizes = plan_axes_of(product, GENERATOR_VECTOR_CONTRACTION);
  const tiled_axis *axes = sizes.axes;
  int64_t columns = expr_estimate(axes[COLUMNS].extent);
  bool fills_machine = columns >= VECTOR_COLUMNS * (int64_t)machine->processors;
  return dtype_widened(product->inputs[0]->dtype) == TN_F32 && columns >= VECTOR_COLUMNS &&
         is_between(axes[ROWS].extent, 1, MOST_ROWS) &&
         is_between(axes[DEPTH].extent, LEAST_DEPTH, fills_machine ? INT32_MAX : MOST_LONE_DEPTH);
}

bool suits_vector_contraction(const node *product, const target *machine) {
  return is_vector_product(product, machine) && rows_lie_in_order(operand_matrix(product, 1));
}

/* The depth is dealt out evenly, in as few turns as a block's warps need. */
static plan plan_vector_contraction(const kernel *of, const target *machine) {
  graph *owner = of->anchor->graph;
  plan made = plan_axes_of(of->anchor, GENERATOR_VECTOR_CONTRACTION);
  tiled_axis *axes = made.axes;
  int64_t lanes = PIECE_BYTES / dtype_bytes(of->anchor->inputs[1]->dtype);
  int64_t rows = axes[ROWS].extent->constant, share = machine->warp_size * lanes;
  int64_t shares = ceil_divide(axes[DEPTH].extent->constant, share);
  int64_t most_warps = tuned(of, KNOB_LAUNCH, BLOCK_THREADS) / machine->warp_size;
  int64_t warps = ceil_divide(shares, ceil_divide(shares, most_warps));
  axes[ROWS].block = axes[ROWS].thread = rows;
  axes[COLUMNS].block = VECTOR_COLUMNS;
  axes[DEPTH].block = warps * share;
  axes[DEPTH].thread = share / VECTOR_PIECES;
  axes[DEPTH].vector = lanes;
  if (packed_tiles_of(of->anchor)) made.operands[1].fill = FILL_PACKED;
  made.reduction = ACROSS_LANES | ACROSS_WARP | ACROSS_BLOCK;
  made.resident = (int)larger(PROCESSOR_THREADS / (warps * machine->warp_size), 1);
  plan_add_local(&made, owner,
                 buffer_local(owner, "left", TN_F32, rows, warps * share, MEMORY_SHARED));
  plan_add_local(
      &made, owner,
      buffer_local(owner, "partials", TN_F32, warps, rows * VECTOR_COLUMNS, MEMORY_SHARED));
  return made;
}

/* ---- Attention */

static int64_t piece_lanes(const node *whole) {
  return PIECE_BYTES / dtype_bytes(whole->inputs[KEYS]->dtype);
}

bool suits_vector_attention(const node *whole, const target *machine) {
  enum { MOST_QUERIES = 8 };
  if (whole->op != OP_ATTENTION || !has_warps_of_32(machine)) return false;
  int64_t widest = machine->warp_size * piece_lanes(whole);
  return dtype_widened(whole->dtype) == TN_F32 &&
         is_between(node_dim(whole, -2), 1, MOST_QUERIES) &&
         is_between(node_dim(whole->inputs[KEYS], -1), 1, widest) &&
         is_between(node_dim(whole, -1), 1, widest) &&
         rows_lie_in_order(operand_matrix(whole, KEYS)) &&
         rows_lie_in_order(matrix_flipped(operand_matrix(whole, VALUES)));
}

/* Whether each run of so many queries, counted through all the heads, reads the same memory. */
static bool is_shared_by(const kernel *of, const tiled_axis *axes, int input, int64_t run) {
  const node *x = of->anchor->inputs[input];
  const expr *all = expr_mul(axes[BATCH].extent, axes[ROWS].extent);
  if (expr_known_divisor(all) % run != 0) return false;
  const expr *member = expr_counter("member", graph_number(x->graph, run));
  const expr *query = expr_tiled(expr_counter("run", expr_over(all, run)), run, member);
  matrix operand = operand_matrix(of->anchor, input);
  position at =
      matrix_position(&operand, expr_div(query, axes[ROWS].extent),
                      expr_counter("row", operand.rows), expr_counter("column", operand.columns));
  access_list accesses = operand_accesses(of, x, &at);
  FOR_EACH (next, accesses) {
    if (expr_uses(next->offset, member)) return false;
  }
  return true;
}

static int64_t count_sharers(const kernel *of, const tiled_axis *axes) {
  enum { MOST_SHARERS = 4 };
  int64_t run = MOST_SHARERS;
  while (run > 1 && !(is_shared_by(of, axes, KEYS, run) && is_shared_by(of, axes, VALUES, run)))
    run--;
  return run;
}

/* A cluster's blocks take turns along the keys, if there would be too few blocks otherwise. */
static plan plan_runs_of(const kernel *of, const target *machine, int64_t run, int64_t most_keys) {
  enum { KEYS_IN_FLIGHT = 4, MOST_SPLIT = 8 };
  graph *owner = of->anchor->graph;
  plan made = plan_axes_of(of->anchor, GENERATOR_VECTOR_ATTENTION);
  tiled_axis *axes = made.axes;
  int64_t lanes = piece_lanes(of->anchor);
  int64_t head = power_of_two_above(
      larger(lanes, larger(axes[DEPTH].extent->constant, axes[WIDTH].extent->constant)));
  axes[ROWS].block = axes[ROWS].thread = run;
  axes[COLUMNS].thread = KEYS_IN_FLIGHT;
  axes[COLUMNS].block = BLOCK_THREADS / (head / lanes) * KEYS_IN_FLIGHT;
  for (int axis = DEPTH; axis <= WIDTH; axis++) {
    axes[axis].block = head;
    axes[axis].thread = axes[axis].vector = lanes;
  }
  int64_t runs = expr_estimate(expr_mul(axes[BATCH].extent, axes[ROWS].extent)) / run;
  made.split = 1;
  while (machine->features & HAS_WARPGROUP_MATRIX && made.split < MOST_SPLIT &&
         2 * runs * made.split <= machine->processors * (most_keys > FEW_KEYS ? 2 : 1) &&
         made.split * axes[COLUMNS].block < most_keys) {
    made.split *= 2;
  }
  made.reduction = ACROSS_LANES | ACROSS_WARP | ACROSS_BLOCK;
  int64_t pitch = head + PART_HEADER;
  plan_add_local(&made, owner,
                 buffer_local(owner, "warps", TN_F32, BLOCK_THREADS / machine->warp_size * run,
                              pitch, MEMORY_SHARED));
  if (made.split == 1) return made;
  plan_add_local(&made, owner, buffer_local(owner, "meeting", TN_U64, 1, 1, MEMORY_SHARED));
  plan_add_local(&made, owner,
                 buffer_local(owner, "partials", TN_F32, made.split * run, pitch, MEMORY_SHARED));
  return made;
}

/* Few keys are soonest done with a block for each query. Many are read once for all that share. */
static void plan_vector_attention(kernel *planned, const target *machine) {
  graph *owner = planned->anchor->graph;
  plan sizes = plan_axes_of(planned->anchor, GENERATOR_VECTOR_ATTENTION);
  const expr *keys = sizes.axes[COLUMNS].extent;
  int64_t run = count_sharers(planned, sizes.axes);
  int64_t queries = expr_estimate(expr_mul(sizes.axes[BATCH].extent, sizes.axes[ROWS].extent));
  const expr *are_many =
      queries >= machine->processors ? NULL : expr_less(graph_number(owner, FEW_KEYS), keys);
  if (are_many) {
    PUSH(owner->memory, planned->plans,
         plan_runs_of(planned, machine, 1, smaller(keys->bounds.max, FEW_KEYS)));
    LAST(planned->plans).guard = expr_not(owner->exprs, are_many);
  }
  if (expr_never(are_many)) return;
  PUSH(owner->memory, planned->plans, plan_runs_of(planned, machine, run, keys->bounds.max));
  LAST(planned->plans).guard = are_many;
}

bool plan_vectors(kernel *planned, const target *machine) {
  const node *anchor = planned->anchor;
  if (!anchor || planned->companion) return false;
  if (suits_vector_contraction(anchor, machine))
    PUSH(anchor->graph->memory, planned->plans, plan_vector_contraction(planned, machine));
  if (suits_vector_attention(anchor, machine)) plan_vector_attention(planned, machine);
  return planned->plans.count > 0;
}
