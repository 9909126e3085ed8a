/* Rules for views and selections. They sort a chain of views towards expand(permute(the rest)), so
 * that views of one kind meet and join, and so that an operation can see that it reads a broadcast.
 */
#include "graph/patterns.h"
#include "graph/simplify_rules.h"

/* ---- Reshapes */

/* reshape(expand(x)) -> expand(reshape(x)), unless a repeated axis is joined with another kind. */
static const node *reshape_beneath_expand(const node *expand, const shape *dims) {
  regrouping groups;
  if (!find_regrouping(expand->shape, dims, &groups)) return NULL;
  shape inner = *dims;
  for (int group = 0; group < groups.count; group++) {
    axis_set varying = groups.from[group] & varying_axes(expand);
    if (varying == (groups.from[group] & long_axes(expand->shape))) continue;
    if (varying) return NULL;
    for (int axis = 0; axis < dims->rank; axis++) {
      if (groups.to[group] & AXIS(axis)) inner.dims[axis] = graph_number(expand->graph, 1);
    }
  }
  return node_expand(node_reshape(expand->inputs[0], &inner), dims);
}

/* An iota stays one, if its axis comes through whole. */
static const node *reshape_iota(const node *iota, const shape *dims) {
  regrouping groups;
  if (!find_regrouping(iota->shape, dims, &groups)) return NULL;
  for (int group = 0; group < groups.count; group++) {
    axis_set to = groups.to[group] & long_axes(dims);
    if ((groups.from[group] & long_axes(iota->shape)) != AXIS(iota->as.axis)) continue;
    if (__builtin_popcount(to) == 1) return node_iota(iota->graph, dims, __builtin_ctz(to));
  }
  return NULL;
}

static const node *simplify_reshape(const node *x, const shape *dims) {
  if (x->op == OP_RESHAPE) return node_reshape(x->inputs[0], dims);
  if (x->op == OP_PERMUTE) return reshape_beneath_permute(x, dims);
  if (x->op == OP_EXPAND) return reshape_beneath_expand(x, dims);
  return x->op == OP_IOTA ? reshape_iota(x, dims) : NULL;
}

/* ---- Permutations, expansions and windows */

static bool keeps_long_axes_in_order(const node *permute) {
  int previous = -1;
  for (int axis = 0; axis < node_rank(permute); axis++) {
    if (expr_is(node_dim(permute, axis), 1)) continue;
    if (permute->as.order.from[axis] < previous) return false;
    previous = permute->as.order.from[axis];
  }
  return true;
}

static const node *simplify_permute(const node *view, const node *x) {
  permutation order = view->as.order;
  int rank = node_rank(x);
  if (x->op == OP_PERMUTE) {
    return node_permute(x->inputs[0], permutation_then(x->as.order, order, rank));
  }
  if (x->op == OP_EXPAND) return node_expand(node_permute(x->inputs[0], order), view->shape);
  if (x->op == OP_IOTA) {
    return node_iota(x->graph, view->shape, permutation_inverse(order, rank).from[x->as.axis]);
  }
  return keeps_long_axes_in_order(view) ? node_reshape(x, view->shape) : NULL;
}

static const node *simplify_expand(const node *x, const shape *dims) {
  if (x->op == OP_EXPAND) return node_expand(x->inputs[0], dims);
  bool is_iota = x->op == OP_IOTA && varying_axes(x);
  return is_iota ? node_iota(x->graph, dims, x->as.axis) : NULL;
}

static const node *simplify_window(const node *view, const node *x) {
  if (x->op == OP_PERMUTE) return window_beneath_permute(view, x);
  if (!expr_is(node_dim(view, -1), 1)) return NULL;
  int axis = view->as.window.axis;
  const expr *zero = graph_number(x->graph, 0);
  x = node_slice(x, axis, zero, view->as.window.stride, node_dim(view, axis));
  return node_reshape(x, view->shape);
}

/* ---- Slices */

/* The same elements of `x`, in which they lie along `axis`, earlier by `offset`. */
static const node *slice_again(const node *slice, const node *x, int axis, const expr *offset) {
  const expr *start = offset ? expr_sub(slice->as.slice.start, offset) : slice->as.slice.start;
  return node_slice(x, axis, start, slice->as.slice.step, node_dim(slice, slice->as.slice.axis));
}

/* Whether all of a slice provably lies from `start` up to, but without, `end`. */
static bool lies_within(const node *slice, const expr *start, const expr *end) {
  int64_t step = slice->as.slice.step;
  const expr *first = slice->as.slice.start;
  const expr *last = expr_tiled(expr_plus(node_dim(slice, slice->as.slice.axis), -1), step, first);
  return expr_provably_at_most(start, step > 0 ? first : last) &&
         expr_provably_at_most(step > 0 ? last : first, expr_plus(end, -1));
}

static bool has_modest_step(const node *slice) {
  return slice->as.slice.step > INT32_MIN && slice->as.slice.step < INT32_MAX;
}

/* Slices of different axes are sorted, so that those of one axis meet. */
static const node *slice_slice(const node *outer, const node *inner) {
  int axis = outer->as.slice.axis;
  if (axis > inner->as.slice.axis || !has_modest_step(inner)) return NULL;
  if (axis < inner->as.slice.axis) {
    const node *first = slice_again(outer, inner->inputs[0], axis, NULL);
    return slice_again(inner, first, inner->as.slice.axis, NULL);
  }
  int64_t step = inner->as.slice.step;
  const expr *start = expr_tiled(outer->as.slice.start, step, inner->as.slice.start);
  return node_slice(inner->inputs[0], axis, start, step * outer->as.slice.step,
                    node_dim(outer, axis));
}

static const node *slice_concat(const node *slice, const node *concat) {
  int axis = slice->as.slice.axis;
  if (concat->as.axis != axis) return NULL;
  const expr *start = graph_number(slice->graph, 0);
  for (int i = 0; i < concat->input_count && i < SIMPLIFY_REACH; i++) {
    const expr *end = expr_add(start, node_dim(concat->inputs[i], axis));
    if (lies_within(slice, start, end)) return slice_again(slice, concat->inputs[i], axis, start);
    start = end;
  }
  return NULL;
}

static const node *slice_pad(const node *slice, const node *pad) {
  int axis = slice->as.slice.axis;
  if (pad->as.pad.axis != axis) return NULL;
  const expr *start = pad->as.pad.before;
  const expr *end = expr_add(start, node_dim(pad->inputs[0], axis));
  if (lies_within(slice, start, end)) return slice_again(slice, pad->inputs[0], axis, start);
  bool is_padding = lies_within(slice, graph_number(pad->graph, 0), start) ||
                    lies_within(slice, end, node_dim(pad, axis));
  return is_padding ? node_literal(pad->graph, pad->dtype, pad->as.pad.value, slice->shape) : NULL;
}

static const node *slice_iota(const node *slice, const node *iota) {
  graph *owner = iota->graph;
  const node *counted = node_iota(owner, slice->shape, iota->as.axis);
  if (iota->as.axis != slice->as.slice.axis) return counted;
  const node *step = node_size(owner, graph_number(owner, slice->as.slice.step), slice->shape);
  return node_binary(ALU_ADD, node_binary(ALU_MUL, counted, step),
                     node_size(owner, slice->as.slice.start, slice->shape));
}

static const node *simplify_slice(const node *view, const node *x) {
  int axis = view->as.slice.axis;
  if (!has_modest_step(view)) return NULL;
  if (x->op == OP_SLICE) return slice_slice(view, x);
  if (x->op == OP_CONCAT) return slice_concat(view, x);
  if (x->op == OP_PAD) return slice_pad(view, x);
  if (x->op == OP_IOTA) return slice_iota(view, x);
  if (x->op == OP_PERMUTE) {
    return node_permute(slice_again(view, x->inputs[0], x->as.order.from[axis], NULL), x->as.order);
  }
  if (x->op != OP_EXPAND) return NULL;
  const node *source = x->inputs[0];
  if (varying_axes(x) & AXIS(axis)) source = slice_again(view, source, axis, NULL);
  return node_expand(source, view->shape);
}

const node *simplify_view(const node *view) {
  const node *x = view->inputs[0];
  if (x->op == OP_LITERAL) return node_literal(x->graph, x->dtype, x->as.literal, view->shape);
  if (x->op == OP_SIZE) return node_size(x->graph, x->as.size, view->shape);
  if (view->op == OP_RESHAPE) return simplify_reshape(x, view->shape);
  if (view->op == OP_PERMUTE) return simplify_permute(view, x);
  if (view->op == OP_EXPAND) return simplify_expand(x, view->shape);
  if (view->op == OP_WINDOW) return simplify_window(view, x);
  return view->op == OP_SLICE ? simplify_slice(view, x) : NULL;
}

/* ---- Selections */

static const node *simplify_pad(const node *pad, const node *x) {
  int axis = pad->as.pad.axis;
  scalar value = pad->as.pad.value;
  if (is_empty(x) || (x->op == OP_LITERAL && x->as.literal.integer == value.integer)) {
    return node_literal(x->graph, x->dtype, value, pad->shape);
  }
  if (x->op != OP_PAD || x->as.pad.axis != axis || x->as.pad.value.integer != value.integer) {
    return NULL;
  }
  const expr *before = expr_add(pad->as.pad.before, x->as.pad.before);
  return node_pad(x->inputs[0], axis, before, expr_add(padding_after(x), padding_after(pad)),
                  value);
}

static const node *simplify_concat(const node *concat) {
  const node *first = concat->inputs[0];
  bool is_one_literal = true;
  bool has_empty_piece = false;
  for (int i = 0; i < concat->input_count; i++) {
    const node *piece = concat->inputs[i];
    has_empty_piece |= is_empty(piece);
    is_one_literal &=
        piece->op == OP_LITERAL && piece->as.literal.integer == first->as.literal.integer;
  }
  if (is_one_literal) {
    return node_literal(first->graph, first->dtype, first->as.literal, concat->shape);
  }
  if (!has_empty_piece) return NULL;
  node_list pieces = {0};
  for (int i = 0; i < concat->input_count; i++) {
    if (!is_empty(concat->inputs[i])) PUSH(concat->graph->memory, pieces, concat->inputs[i]);
  }
  return node_concat(pieces.items, pieces.count, concat->as.axis);
}

/* Indices that count up, or are one number, make a slice if they are sure to be in range. */
static const node *gather_as_slice(const node *x, int axis, const node *indices) {
  const expr *length = node_dim(x, axis);
  const expr *count = node_dim(indices, axis);
  if (indices->op == OP_IOTA && indices->as.axis == axis && expr_provably_at_most(count, length)) {
    return node_slice(x, axis, graph_number(x->graph, 0), 1, count);
  }
  if (indices->op != OP_LITERAL || !expr_is(count, 1)) return NULL;
  int64_t index = indices->as.literal.integer;
  if (index >= length->bounds.min || index < -larger(length->bounds.min, 0)) return NULL;
  const expr *start = index < 0 ? expr_plus(length, index) : graph_number(x->graph, index);
  return node_slice(x, axis, start, 1, count);
}

/* gather(expand(x), expand(indices)) -> expand(gather(x, indices)), on axes that both repeat. */
static const node *simplify_gather(const node *gather) {
  const node *x = gather->inputs[0];
  const node *indices = gather->inputs[1];
  int axis = gather->as.axis;
  axis_set kept = (varying_axes(x) & ~AXIS(axis)) | varying_axes(indices);
  if (kept == long_axes(gather->shape)) return gather_as_slice(x, axis, indices);
  x = node_shrunk(x, kept | AXIS(axis));
  return node_expand(node_gather(x, axis, node_shrunk(indices, kept)), gather->shape);
}

const node *simplify_selection(const node *selection) {
  if (selection->op == OP_PAD) return simplify_pad(selection, selection->inputs[0]);
  return selection->op == OP_CONCAT ? simplify_concat(selection) : simplify_gather(selection);
}
