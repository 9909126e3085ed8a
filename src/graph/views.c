#include "graph/views.h"

/* Axes whose lengths multiply to the same size on both sides are converted by themselves, so that
 * divisions appear only where the reshape really splits an axis. */
static position reshape_position(expr_pool *pool, const shape *from, const position *at,
                                 const shape *to) {
  position result = {0};
  int first_from = 0;
  while (result.rank < to->rank) {
    int end_from = first_from;
    int end_to = result.rank;
    const expr *size_from = expr_constant(pool, 1);
    const expr *size_to = to->dims[end_to++];
    while (size_from != size_to && (end_from < from->rank || end_to < to->rank)) {
      bool behind = expr_estimate(size_from) <= expr_estimate(size_to);
      if (end_to == to->rank || (end_from < from->rank && behind)) {
        size_from = expr_mul(size_from, from->dims[end_from++]);
      } else {
        size_to = expr_mul(size_to, to->dims[end_to++]);
      }
    }
    shape part_from = shape_part(from, first_from, end_from - first_from);
    position part_at = shape_part(at, first_from, end_from - first_from);
    shape part_to = shape_part(to, result.rank, end_to - result.rank);
    position converted = shape_position(&part_to, shape_offset(pool, &part_from, &part_at));
    shape_extend(&result, &converted, 0, converted.rank);
    first_from = end_from;
  }
  return result;
}

static position expand_source(const node *view, const position *at) {
  position source = *at;
  for (int axis = 0; axis < at->rank; axis++) {
    if (expr_is(node_dim(view->inputs[0], axis), 1)) {
      source.dims[axis] = graph_number(view->graph, 0);
    }
  }
  return source;
}

static position window_source(const node *view, const position *at) {
  position source = shape_part(at, 0, at->rank - 1);
  const expr *tap = expr_times(at->dims[at->rank - 1], view->as.window.dilation);
  int axis = view->as.window.axis;
  source.dims[axis] = expr_tiled(at->dims[axis], view->as.window.stride, tap);
  return source;
}

static position unpack_source(const node *view, const position *at) {
  const expr *width = node_dim(view->inputs[0], -1);
  const expr *column = at->dims[at->rank - 1];
  int batch = view->as.axis;
  position source = shape_part(at, 0, batch);
  shape_append(&source, expr_div(column, width));
  shape_extend(&source, at, batch, at->rank - batch - 1);
  shape_append(&source, expr_mod(column, width));
  return source;
}

position view_source(const node *view, const position *at) {
  if (view->op == OP_RESHAPE) {
    return reshape_position(view->graph->exprs, view->shape, at, view->inputs[0]->shape);
  }
  if (view->op == OP_PERMUTE) {
    return shape_permuted(at, permutation_inverse(view->as.order, at->rank));
  }
  if (view->op == OP_EXPAND) return expand_source(view, at);
  if (view->op == OP_WINDOW) return window_source(view, at);
  if (view->op == OP_UNPACK) return unpack_source(view, at);
  ENSURE(view->op == OP_SLICE);
  int axis = view->as.slice.axis;
  return shape_with(at, axis,
                    expr_tiled(at->dims[axis], view->as.slice.step, view->as.slice.start));
}

position view_destination(const node *view, const position *source) {
  if (view->op == OP_PERMUTE) return shape_permuted(source, view->as.order);
  ENSURE(view->op == OP_RESHAPE);
  return reshape_position(view->graph->exprs, view->inputs[0]->shape, source, view->shape);
}

/* A piece that touches an end of the whole needs no test at that end. */
static piece locate_piece(const node *whole, const node *input, int axis, const expr *start,
                          const position *at) {
  const expr *index = expr_sub(at->dims[axis], start);
  const expr *length = node_dim(input, axis);
  piece found = {shape_with(at, axis, index), expr_is(start, 0) ? NULL : expr_nonnegative(index)};
  if (expr_add(start, length) != node_dim(whole, axis)) {
    found.inside = expr_both(found.inside, expr_less(index, length));
  }
  return found;
}

piece pad_source(const node *pad, const position *at) {
  return locate_piece(pad, pad->inputs[0], pad->as.pad.axis, pad->as.pad.before, at);
}

piece concat_source(const node *concat, int input, const expr *start, const position *at) {
  return locate_piece(concat, concat->inputs[input], concat->as.axis, start, at);
}

const node *beneath_views(const node *x) {
  while (node_class(x) == CLASS_VIEW) x = x->inputs[0];
  return x;
}
