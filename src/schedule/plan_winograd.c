/* When a contraction is a convolution that Winograd's algorithm computes faster, and its blocks. */
#include "schedule/matrix.h"
#include "schedule/panels.h"
#include "schedule/tuning.h"

/* Multiplications of a vector that take as long as transforming one vector of a patch, of a filter
 * and of a square of results. */
enum { PATCH_COST = 220, FILTER_COST = 110, SQUARE_COST = 180 };

/* The left operand is [batch.., rows.., y, x, tap y, tap x, channels]. In three dimensions an axis
 * of planes comes before the taps, and counts as further channels. */
enum { TAP_AXIS = -3 };

static int y_axis(const node *product) {
  return product->as.contract.batch + product->as.contract.rows - 2;
}

static bool slides_along(const memory_access *access, const expr *pixel, const expr *tap) {
  const expr *stride = expr_stride(access->offset, pixel);
  return stride && stride == expr_stride(access->offset, tap);
}

/* Whether a step to the next pixel and a step to the next tap are the same, on both axes. */
static bool is_window_of_image(const kernel *of) {
  const node *left = of->anchor->inputs[0];
  contraction_axes axes = of->anchor->as.contract;
  if (axes.rows < 2 || axes.depth < 3 || axes.depth > 4 || !plain_read(of, left)) return false;
  position at = shape_counters(left->shape, "i");
  access_list accesses = operand_accesses(of, left, &at);
  for (int i = 0; i < 2; i++) {
    const expr *pixel = at.dims[y_axis(of->anchor) + i];
    const expr *tap = at.dims[at.rank + TAP_AXIS + i];
    if (!expr_is(node_dim(left, TAP_AXIS + i), WINOGRAD_TAPS) || expr_is_constant(pixel))
      return false;
    FOR_EACH (next, accesses) {
      if (!slides_along(next, pixel, tap)) return false;
    }
  }
  return true;
}

static const expr *count_squares(const node *product) {
  const node *left = product->inputs[0];
  contraction_axes axes = product->as.contract;
  shape images = shape_part(left->shape, axes.batch, axes.rows - 2);
  const expr *count = shape_size(left->graph->exprs, &images);
  for (int i = 0; i < 2; i++) {
    count = expr_mul(count, expr_ceil_over(node_dim(left, y_axis(product) + i), WINOGRAD_SQUARE));
  }
  return count;
}

static const expr *count_channels(const plan *direct) {
  return expr_over(direct->axes[DEPTH].extent, (int64_t)WINOGRAD_TAPS * WINOGRAD_TAPS);
}

static int64_t patch_pitch(const plan *direct) {
  int64_t lanes = direct->axes[DEPTH].vector;
  return round_up(count_channels(direct)->constant, 2 * lanes) + lanes;
}

static int64_t patch_bytes(const plan *direct) {
  return WINOGRAD_POINTS * patch_pitch(direct) * (int64_t)sizeof(float);
}

/* The most squares, in whole tiles, whose patches fit the scratch memory. */
static int64_t room_for_squares(const plan *direct, const target *machine) {
  int64_t tile = direct->axes[ROWS].thread;
  return machine->shared_bytes * 2 / 3 / patch_bytes(direct) / tile * tile;
}

/* Whether each output's filter is one run of memory, [channels, y, x], as frameworks keep them. */
static bool filters_lie_in_runs(const kernel *of, const plan *direct) {
  const node *filters = of->anchor->inputs[1];
  if (of->anchor->as.contract.depth != 3) return false;
  const expr *step = expr_counter("k", direct->axes[DEPTH].extent);
  position at = shape_counters(filters->shape, "i");
  at.dims[at.rank - 4] = expr_modulo(expr_over(step, WINOGRAD_TAPS), WINOGRAD_TAPS);
  at.dims[at.rank - 3] = expr_modulo(step, WINOGRAD_TAPS);
  at.dims[at.rank - 2] = expr_over(step, (int64_t)WINOGRAD_TAPS * WINOGRAD_TAPS);
  access_list accesses = operand_accesses(of, filters, &at);
  const expr *stride = accesses.count == 1 ? expr_stride(accesses.items[0].offset, step) : NULL;
  return stride && expr_is(stride, 1);
}

bool suits_winograd(const kernel *of, const plan *direct, const target *machine) {
  const node *product = of->anchor;
  const node *filters = product->inputs[1];
  if (product->dtype != TN_F32 || product->as.contract.columns != 1 || !is_window_of_image(of))
    return false;
  if (!shape_is_constant(filters->shape) || !plain_read(of, filters)) return false;
  int64_t lanes = direct->axes[COLUMNS].vector;
  int64_t depth = count_channels(direct)->constant;
  int64_t block = smaller(room_for_squares(direct, machine), 32);
  if (block == 0) return false;
  double inputs = (double)depth;
  double input_vectors = (double)ceil_divide(depth, lanes);
  double output_vectors = (double)ceil_divide(node_dim(filters, -1)->constant, lanes);
  double squares = (double)larger(4, expr_estimate(count_squares(product)));
  double pixels = (double)expr_estimate(direct->axes[ROWS].extent);
  double cost = squares * (WINOGRAD_POINTS * inputs * output_vectors + PATCH_COST * input_vectors +
                           SQUARE_COST * output_vectors) +
                (1 + squares / (double)block) * FILTER_COST * inputs * output_vectors;
  return cost < 0.9 * pixels * WINOGRAD_TAPS * WINOGRAD_TAPS * inputs * output_vectors;
}

/* A block's patches should stay in the second-level cache, but each block transforms the filters
 * anew, and too few squares do not repay that. */
plan plan_winograd(const kernel *of, plan direct, const target *machine) {
  enum { FEWEST_SQUARES = 18, MOST_SQUARES = 60, MOST_DEPTH = 64 };
  const node *product = of->anchor;
  plan made = direct;
  made.generator = GENERATOR_PANEL_WINOGRAD;
  tiled_axis *squares = &made.axes[ROWS];
  tiled_axis *columns = &made.axes[COLUMNS];
  tiled_axis *depth = &made.axes[DEPTH];
  squares->name = "squares";
  squares->extent = count_squares(product);
  squares->thread = smaller(squares->thread, squares->extent->bounds.max);
  depth->extent = count_channels(&direct);
  depth->thread = depth->block = even_part(depth->extent, tuned(of, KNOB_DEPTH, MOST_DEPTH), 4);
  columns->block = round_up(columns->extent->constant, columns->thread);

  int64_t cached = clamp(machine->l2_bytes / patch_bytes(&direct), FEWEST_SQUARES, MOST_SQUARES);
  int64_t most = smaller(room_for_squares(&direct, machine), tuned(of, KNOB_ROWS, cached));
  squares->block = round_up(smaller(squares->extent->bounds.max, most), squares->thread);

  /* The odd row keeps the points of one patch out of each other's cache sets. */
  add_scratch(&made, product, "patches", WINOGRAD_POINTS * (squares->block + 1),
              patch_pitch(&direct));
  add_scratch(&made, product, "filters", WINOGRAD_POINTS * (depth->block + 1), columns->thread);
  add_scratch(&made, product, "sums", WINOGRAD_POINTS * (squares->block + 1), columns->thread);
  if (filters_lie_in_runs(of, &direct)) {
    int64_t taps = depth->block * WINOGRAD_TAPS * WINOGRAD_TAPS;
    add_scratch(&made, product, "taps", round_up(taps, depth->vector), columns->thread);
  }
  add_register_tile(&made, product);
  return made;
}
