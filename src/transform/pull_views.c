/* The rules for operations that move elements. Only loaded indices lead to a SCATTER: all else is
 * undone by views, pads and sums, which fuse. */
#include "graph/patterns.h"
#include "ops/elementwise.h"
#include "transform/rules.h"

static const node *take_front(const node *x, int axis, const expr *count) {
  return node_slice(x, axis, graph_number(x->graph, 0), 1, count);
}

static const node *extend(const node *x, int axis, const expr *length) {
  return place_in_zeros(x, axis, graph_number(x->graph, 0), length);
}

static const node *split_axis(const node *x, int axis, const expr *outer, const expr *inner) {
  shape dims = shape_part(x->shape, 0, axis);
  shape_append(&dims, outer);
  shape_append(&dims, inner);
  shape_extend(&dims, x->shape, axis + 1, node_rank(x) - axis - 1);
  return node_reshape(x, &dims);
}

const node *place_in_zeros(const node *x, int axis, const expr *before, const expr *length) {
  const expr *after = expr_sub(length, expr_add(before, node_dim(x, axis)));
  return node_pad(x, axis, before, after, (scalar){0});
}

const node *interleave_by_phase(const node *x, int axis, int64_t stride) {
  return op_merge_axes(extend(x, axis + 1, graph_number(x->graph, stride)), axis, 2);
}

/* Element i goes to i * step, and the last ends the axis. */
static const node *spread(const node *x, int axis, int64_t step) {
  if (step == 1) return x;
  const expr *span = expr_plus(expr_times(node_dim(x, axis), step), 1 - step);
  x = interleave_by_phase(op_unsqueeze(x, AXIS(axis + 1)), axis, step);
  return take_front(x, axis, expr_at_least(span, 0));
}

const node *split_taps_by_phase(const node *x, int axis, window taps) {
  x = spread(x, axis, taps.dilation);
  int64_t span = node_dim(x, axis)->constant;
  const expr *steps = graph_number(x->graph, ceil_divide(span, taps.stride));
  const expr *phases = graph_number(x->graph, smaller(span, taps.stride));
  return split_axis(extend(x, axis, expr_mul(steps, phases)), axis, steps, phases);
}

/* ---- Views */

static const node *pull_expand(const node *y, const node *g) {
  return node_reduce(g, ALU_ADD, long_axes(y->shape) & ~long_axes(y->inputs[0]->shape));
}

static const node *pull_slice(const node *y, const node *g) {
  int axis = y->as.slice.axis;
  int64_t step = y->as.slice.step;
  const expr *length = node_dim(y->inputs[0], axis);
  const expr *count = node_dim(y, axis);
  const expr *first = y->as.slice.start;
  if (step < 0) {
    first = expr_tiled(expr_plus(count, -1), step, first);
    g = op_flip(g, axis);
  }
  g = spread(g, axis, step < 0 ? -step : step);
  if (count->bounds.min <= 0) { /* an empty slice may start anywhere */
    first = expr_at_least(expr_min(first, expr_sub(length, node_dim(g, axis))), 0);
  }
  return place_in_zeros(g, axis, first, length);
}

/* The axes [steps, count] become one, in which [m, i] is added at i + m. Rows that are padded, and
 * then read as one shorter than they are, each start one place further on. */
static const node *add_shifted_rows(const node *x, int axis) {
  const expr *steps = node_dim(x, axis);
  if (!expr_is(steps, 1)) {
    const expr *length = expr_plus(expr_add(node_dim(x, axis + 1), steps), -1);
    x = op_merge_axes(extend(x, axis + 1, expr_plus(length, 1)), axis, 2);
    x = split_axis(take_front(x, axis, expr_mul(steps, length)), axis, steps, length);
  }
  return op_squeeze(node_reduce(x, ALU_ADD, AXIS(axis)), AXIS(axis));
}

/* Overlap and add. Windows that tile their axis are only reshaped. */
static const node *pull_window(const node *y, const node *g) {
  int axis = y->as.window.axis;
  window taps = {node_dim(y, -1)->constant, y->as.window.stride, y->as.window.dilation};
  g = split_taps_by_phase(op_move_axis(g, -1, axis + 1), axis + 1, taps);
  if (expr_is(node_dim(g, axis + 1), 1)) {
    g = op_squeeze(g, AXIS(axis + 1));
  } else {
    g = add_shifted_rows(op_move_axis(g, axis + 1, axis), axis);
  }
  g = interleave_by_phase(g, axis, taps.stride);
  const expr *last_start = expr_times(expr_plus(node_dim(y, axis), -1), taps.stride);
  g = take_front(g, axis, expr_plus(last_start, (taps.length - 1) * taps.dilation + 1));
  return extend(g, axis, node_dim(y->inputs[0], axis));
}

static const node *pull_unpack(const node *y, const node *g) {
  int last = node_rank(y) - 1;
  const expr *panels = node_dim(y->inputs[0], y->as.axis);
  const expr *width = node_dim(y->inputs[0], -1);
  g = split_axis(extend(g, last, expr_mul(panels, width)), last, panels, width);
  return op_move_axis(g, last, y->as.axis);
}

const node *pull_view(const node *y, const node *g, int input) {
  if (y->op == OP_RESHAPE) return node_reshape(g, y->inputs[input]->shape);
  if (y->op == OP_PERMUTE) return node_permute(g, permutation_inverse(y->as.order, node_rank(y)));
  if (y->op == OP_EXPAND) return pull_expand(y, g);
  if (y->op == OP_SLICE) return pull_slice(y, g);
  return y->op == OP_WINDOW ? pull_window(y, g) : pull_unpack(y, g);
}

/* ---- Selections */

const node *pull_pad(const node *y, const node *g, int input) {
  int axis = y->as.pad.axis;
  return node_slice(g, axis, y->as.pad.before, 1, node_dim(y->inputs[input], axis));
}

/* One pick from each line, as in a cross-entropy, is a comparison with every place. */
static const node *pull_single_pick(const node *y, const node *g) {
  const node *x = y->inputs[0];
  const expr *length = node_dim(x, y->as.axis);
  const node *index = node_cast(y->inputs[1], TN_I64);
  const node *from_end = op_add(index, op_size(y->graph, length));
  index = node_where(op_less(index, node_like(index, 0)), from_end, index);
  tn_dtype narrow = length->bounds.max <= INT32_MAX ? TN_I32 : TN_I64;
  const node *places = node_cast(node_iota(y->graph, x->shape, y->as.axis), narrow);
  return op_where(op_equal(places, node_cast(index, narrow)), g, node_like(x, 0));
}

const node *add_pulled_gather(const node *total, const node *y, const node *g) {
  if (expr_is(node_dim(y, y->as.axis), 1)) {
    return total ? op_add(total, pull_single_pick(y, g)) : pull_single_pick(y, g);
  }
  return node_scatter(total ? total : node_like(y->inputs[0], 0), y->as.axis, y->inputs[1], g,
                      true);
}

/* An element that is overwritten gets nothing, be it one of x or an earlier update. */
const node *pull_scatter(const node *y, const node *g, int input) {
  int axis = y->as.scatter.axis;
  const node *indices = y->inputs[1];
  if (y->as.scatter.adds) return input == 0 ? g : node_gather(g, axis, indices);
  const node *zeros = node_like(y->inputs[2], 0);
  if (input == 0) return node_scatter(g, axis, indices, zeros, false);
  const node *turns = node_iota(y->graph, indices->shape, axis);
  const node *unwritten = node_literal(y->graph, TN_I64, (scalar){0}, y->shape);
  const node *last_turns = node_scatter(unwritten, axis, indices, turns, false);
  const node *stays = op_equal(node_gather(last_turns, axis, indices), turns);
  return node_where(stays, node_gather(g, axis, indices), zeros);
}
