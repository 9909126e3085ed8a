#include "ops/shapes.h"

#include <inttypes.h>

/* ---- Arguments */

int op_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    raise_error(TN_ERROR_ARGUMENT, "axis %" PRId64 " is out of range for %d axes", axis, rank);
  }
  return (int)(axis < 0 ? axis + rank : axis);
}

axis_set op_axes(number_list axes, int rank) {
  if (rank > MAX_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "a tensor may have at most %d axes", MAX_USER_RANK);
  }
  axis_set set = 0;
  FOR_EACH (given, axes) {
    int axis = op_axis(*given, rank);
    if (set & AXIS(axis)) raise_error(TN_ERROR_ARGUMENT, "axis %d is named twice", axis);
    set |= AXIS(axis);
  }
  return set;
}

axis_set op_axes_from(int first, int rank) {
  return first < rank ? AXIS(rank) - AXIS(first) : 0;
}

const char *op_describe(const node *x) {
  arena *memory = x->graph->memory;
  return format_string(memory, "%s%s", tn_dtype_name(x->dtype), shape_string(memory, x->shape));
}

void op_check_rank(const node *x, const char *role, int least, int most) {
  if (node_rank(x) >= least && node_rank(x) <= most) return;
  bool has_few = node_rank(x) < least;
  const char *bound = has_few ? "at least " : "at most ";
  int wanted = has_few ? least : most;
  raise_error(TN_ERROR_ARGUMENT, "%s is %s, but must have %s%d %s", role, op_describe(x),
              least == most ? "" : bound, wanted, wanted == 1 ? "axis" : "axes");
}

void op_check_dtype(const node *x, const char *role, int families) {
  if (dtype_is(x->dtype, families)) return;
  raise_error(TN_ERROR_ARGUMENT, "%s cannot be of type %s", role, tn_dtype_name(x->dtype));
}

/* ---- Broadcasting */

static int complexity(const expr *size) {
  if (!size || expr_is_constant(size)) return 0;
  int total = 1 + complexity(size->left) + complexity(size->right);
  for (int i = 0; i < size->term_count; i++) total += complexity(size->terms[i].factor);
  return total;
}

const expr *op_same_size(graph *owner, const expr *a, const expr *b) {
  if (a == b) return a;
  if (!graph_require(owner, expr_equal(a, b))) return NULL;
  int lead = complexity(a) - complexity(b);
  return lead < 0 || (lead == 0 && a->id < b->id) ? a : b;
}

bool op_same_shape(graph *owner, const shape *a, const shape *b) {
  bool same = a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; axis++) {
    same = op_same_size(owner, a->dims[axis], b->dims[axis]) != NULL;
  }
  return same;
}

static bool require_one(graph *owner, const expr *size) {
  return graph_require(owner, expr_equal(size, graph_number(owner, 1)));
}

static const expr *broadcast_size(graph *owner, const expr *a, const expr *b) {
  if (expr_is(a, 1) || expr_is(b, 1)) return expr_is(a, 1) ? b : a;
  const expr *same = op_same_size(owner, a, b);
  if (same) return same;
  if (require_one(owner, a)) return b;
  return require_one(owner, b) ? a : NULL;
}

static shape with_leading_ones(graph *owner, const shape *dims, int rank) {
  shape longer = {0};
  while (longer.rank + dims->rank < rank) shape_append(&longer, graph_number(owner, 1));
  shape_extend(&longer, dims, 0, dims->rank);
  return longer;
}

shape op_broadcast_shapes(graph *owner, const shape *a, const shape *b) {
  shape common = with_leading_ones(owner, a, b->rank);
  for (int axis = 0; axis < b->rank; axis++) {
    const expr **dim = &common.dims[common.rank - b->rank + axis];
    *dim = broadcast_size(owner, *dim, b->dims[axis]);
    if (!*dim) {
      raise_error(TN_ERROR_ARGUMENT, "shapes %s and %s do not broadcast",
                  shape_string(owner->memory, a), shape_string(owner->memory, b));
    }
  }
  return common;
}

/* A view of a node that has one value everywhere is that value in another shape. */
static const node *simplest_view(const node *x, const node *view) {
  if (x->op == OP_LITERAL) return node_literal(x->graph, x->dtype, x->as.literal, view->shape);
  return x->op == OP_SIZE ? node_size(x->graph, x->as.size, view->shape) : view;
}

const node *op_broadcast_to(const node *x, const shape *dims) {
  if (shape_equal(x->shape, dims)) return x;
  graph *owner = x->graph;
  shape aligned = with_leading_ones(owner, x->shape, dims->rank);
  shape matched = aligned;
  bool fits = aligned.rank == dims->rank;
  for (int axis = 0; fits && axis < dims->rank; axis++) {
    const expr *dim = aligned.dims[axis];
    bool is_kept = !expr_is(dim, 1) && op_same_size(owner, dim, dims->dims[axis]);
    fits = is_kept || require_one(owner, dim);
    matched.dims[axis] = is_kept ? dims->dims[axis] : graph_number(owner, 1);
  }
  if (!fits) {
    raise_error(TN_ERROR_ARGUMENT, "%s does not broadcast to %s", op_describe(x),
                shape_string(owner->memory, dims));
  }
  return simplest_view(x, node_expand(node_conform(node_reshape(x, &aligned), &matched), dims));
}

void op_broadcast(const node **operands, int count) {
  shape common = *operands[0]->shape;
  for (int i = 1; i < count; i++) {
    common = op_broadcast_shapes(operands[0]->graph, &common, operands[i]->shape);
  }
  for (int i = 0; i < count; i++) operands[i] = op_broadcast_to(operands[i], &common);
}

const node *op_along(const node *vector, int axis, int rank) {
  return op_unsqueeze(vector, op_axes_from(0, rank) & ~AXIS(axis));
}

/* ---- Reshaping */

const node *op_reshape(const node *x, const shape *dims) {
  return simplest_view(x, node_reshape(x, dims));
}

static _Noreturn void refuse_reshape(const node *x, const shape *dims) {
  raise_error(TN_ERROR_ARGUMENT, "cannot reshape %s to %s", op_describe(x),
              shape_string(x->graph->memory, dims));
}

const node *op_reshape_inferring(const node *x, const shape *dims, bool zero_copies) {
  graph *owner = x->graph;
  shape resolved = *dims;
  int open_axis = -1;
  for (int axis = 0; axis < dims->rank; axis++) {
    const expr *dim = dims->dims[axis];
    if (expr_is(dim, -1) && open_axis < 0) {
      open_axis = axis;
      resolved.dims[axis] = graph_number(owner, 1);
    } else if (zero_copies && axis < node_rank(x) &&
               (expr_is(dim, 0) || dim == node_dim(x, axis))) {
      resolved.dims[axis] = node_dim(x, axis);
    } else if (!graph_require(owner, expr_less(graph_number(owner, zero_copies ? 0 : -1), dim))) {
      refuse_reshape(x, dims);
    }
  }
  if (open_axis >= 0) {
    const expr *rest = shape_size(owner->exprs, &resolved);
    const expr *count = node_element_count(x);
    if (!graph_require(owner, expr_less(graph_number(owner, 0), rest))) refuse_reshape(x, dims);
    resolved.dims[open_axis] = expr_div(count, rest);
    if (!op_same_size(owner, count, shape_size(owner->exprs, &resolved))) refuse_reshape(x, dims);
  }
  return op_reshape(x, &resolved);
}

const node *op_merge_axes(const node *x, int first, int count) {
  shape merged = shape_part(x->shape, first, count);
  shape dims = shape_part(x->shape, 0, first);
  shape_append(&dims, shape_size(x->graph->exprs, &merged));
  shape_extend(&dims, x->shape, first + count, node_rank(x) - first - count);
  return op_reshape(x, &dims);
}

const node *op_split_axis(const node *x, int axis, const expr *outer) {
  const expr *whole = node_dim(x, axis);
  const expr *inner = expr_div(whole, outer);
  if (outer->bounds.max < 1 || !op_same_size(x->graph, whole, expr_mul(outer, inner))) {
    raise_error(TN_ERROR_ARGUMENT, "axis %d of %s does not divide into %s equal parts", axis,
                op_describe(x), expr_string(outer));
  }
  shape dims = shape_part(x->shape, 0, axis);
  shape_append(&dims, outer);
  shape_append(&dims, inner);
  shape_extend(&dims, x->shape, axis + 1, node_rank(x) - axis - 1);
  return op_reshape(x, &dims);
}

const node *op_squeeze(const node *x, axis_set axes) {
  shape dims = {0};
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (!(axes & AXIS(axis))) {
      shape_append(&dims, node_dim(x, axis));
    } else if (!require_one(x->graph, node_dim(x, axis))) {
      raise_error(TN_ERROR_ARGUMENT, "cannot drop axis %d of %s, whose length is not 1", axis,
                  op_describe(x));
    }
  }
  return op_reshape(x, &dims);
}

const node *op_squeeze_all(const node *x) {
  axis_set axes = 0;
  for (int axis = 0; axis < node_rank(x); axis++) {
    const expr *is_one = expr_equal(node_dim(x, axis), graph_number(x->graph, 1));
    if (!graph_require(x->graph, expr_not(x->graph->exprs, is_one))) axes |= AXIS(axis);
  }
  return op_squeeze(x, axes);
}

const node *op_unsqueeze(const node *x, axis_set axes) {
  shape dims = {0};
  int taken = 0;
  while (taken < node_rank(x) || axes >> dims.rank) {
    bool is_new = axes & AXIS(dims.rank);
    if (!is_new && taken == node_rank(x)) {
      raise_error(TN_ERROR_ARGUMENT, "%s has too few axes", op_describe(x));
    }
    shape_append(&dims, is_new ? graph_number(x->graph, 1) : node_dim(x, taken++));
  }
  return op_reshape(x, &dims);
}

/* ---- Reordering */

const node *op_transpose(const node *x, number_list order) {
  if (order.count != node_rank(x)) {
    raise_error(TN_ERROR_ARGUMENT, "a permutation of %d axes cannot apply to %s", order.count,
                op_describe(x));
  }
  permutation axes = {0};
  for (int i = 0; i < order.count; i++) {
    axes.from[i] = (uint8_t)op_axis(order.items[i], order.count);
  }
  return node_permute(x, axes);
}

const node *op_move_axis(const node *x, int64_t from, int64_t to) {
  int rank = node_rank(x);
  return node_permute(x, permutation_moving(rank, op_axis(from, rank), op_axis(to, rank)));
}

const node *op_flip(const node *x, int64_t axis) {
  int flipped = op_axis(axis, node_rank(x));
  const expr *length = node_dim(x, flipped);
  return node_slice(x, flipped, expr_plus(length, -1), -1, length);
}

static const expr *block_size(const node *x, int64_t block) {
  op_check_rank(x, "the input", 4, 4);
  if (block < 1) raise_error(TN_ERROR_ARGUMENT, "the block size must be positive");
  return graph_number(x->graph, block);
}

/* From the deep form's axes to [images, channels, height, row, width, column]. */
static permutation blocks_to_space(bool channel_first) {
  return channel_first ? (permutation){{0, 1, 4, 2, 5, 3}} : (permutation){{0, 3, 4, 1, 5, 2}};
}

const node *op_depth_to_space(const node *x, int64_t block, bool channel_first) {
  const expr *side = block_size(x, block);
  x = op_split_axis(x, 1, expr_mul(side, side));
  if (channel_first) {
    shape dims = shape_permuted(x->shape, permutation_moving(node_rank(x), 1, 2));
    x = op_reshape(x, &dims);
  }
  x = node_permute(op_split_axis(x, channel_first ? 2 : 1, side), blocks_to_space(channel_first));
  return op_merge_axes(op_merge_axes(x, 4, 2), 2, 2);
}

const node *op_space_to_depth(const node *x, int64_t block, bool channel_first) {
  const expr *side = block_size(x, block);
  shape dims = shape_part(x->shape, 0, 2);
  for (int axis = 2; axis < 4; axis++) {
    shape_append(&dims, node_dim(op_split_axis(x, axis, side), axis + 1));
    shape_append(&dims, side);
  }
  permutation to_depth = permutation_inverse(blocks_to_space(channel_first), dims.rank);
  return op_merge_axes(node_permute(op_reshape(x, &dims), to_depth), 1, 3);
}
