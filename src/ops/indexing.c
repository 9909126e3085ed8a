#include "ops/indexing.h"

#include <inttypes.h>

#include "ops/elementwise.h"

/* ---- Parts */

/* No axis of a real tensor is this long. */
static const int64_t endless = INT64_C(1) << 48;

/* Exporters write "to the end" as some huge number. Taking it so keeps it out of the shapes. */
static bool lies_beyond(graph *owner, int64_t distance, const expr *length) {
  if (distance >= endless) return true;
  return distance >= INT32_MAX &&
         graph_require(owner, expr_less(length, graph_number(owner, distance)));
}

/* An end of a slice, counted from the front and not yet clamped. */
static const expr *from_front(graph *owner, const expr *index, const expr *length) {
  if (lies_beyond(owner, index->bounds.min, length)) return length;
  if (lies_beyond(owner, ~index->bounds.max, length)) return graph_number(owner, -1);
  const expr *is_forward = expr_nonnegative(index);
  if (expr_estimate(index) >= 0 && graph_require(owner, is_forward)) return index;
  return graph_require(owner, expr_not(owner->exprs, is_forward)) ? expr_add(index, length) : index;
}

const node *op_slice(const node *x, int64_t axis, slicing range) {
  if (range.step == 0) raise_error(TN_ERROR_ARGUMENT, "a slice's step cannot be 0");
  int along = op_axis(axis, node_rank(x));
  int64_t step = clamp(range.step, -endless, endless);
  const expr *length = node_dim(x, along);
  const expr *start = expr_at_least(from_front(x->graph, range.start, length), 0);
  const expr *end = from_front(x->graph, range.end, length);
  if (step < 0) start = expr_min(start, expr_plus(length, -1));
  const expr *span =
      step > 0 ? expr_sub(expr_min(end, length), start) : expr_sub(start, expr_at_least(end, -1));
  const expr *count = expr_at_least(expr_ceil_over(span, step > 0 ? step : -step), 0);
  if (expr_is(count, 0)) return node_slice(x, along, count, 1, count);
  return node_slice(x, along, start, step, count);
}

node_list op_split(const node *x, int64_t axis, expr_list lengths) {
  graph *owner = x->graph;
  int along = op_axis(axis, node_rank(x));
  node_list parts = {0};
  const expr *start = graph_number(owner, 0);
  FOR_EACH (length, lengths) {
    if (!graph_require(owner, expr_nonnegative(*length))) {
      raise_error(TN_ERROR_ARGUMENT, "a part cannot have length %s", expr_string(*length));
    }
    PUSH(owner->memory, parts, node_slice(x, along, start, 1, *length));
    start = expr_add(start, *length);
  }
  if (!op_same_size(owner, start, node_dim(x, along))) {
    raise_error(TN_ERROR_ARGUMENT, "the parts add up to %s, but axis %d of %s has length %s",
                expr_string(start), along, op_describe(x), expr_string(node_dim(x, along)));
  }
  return parts;
}

node_list op_split_evenly(const node *x, int64_t axis, int count) {
  if (count < 1) raise_error(TN_ERROR_ARGUMENT, "there must be at least one part");
  const expr *whole = node_dim(x, op_axis(axis, node_rank(x)));
  const expr *usual = expr_ceil_over(whole, count);
  expr_list lengths = {0};
  for (int i = 1; i < count; i++) PUSH(x->graph->memory, lengths, usual);
  PUSH(x->graph->memory, lengths, expr_sub(whole, expr_times(usual, count - 1)));
  return op_split(x, axis, lengths);
}

const node *op_concat(const node *const *pieces, int count, int64_t axis) {
  const node *first = pieces[0];
  graph *owner = first->graph;
  int along = op_axis(axis, node_rank(first));
  shape common = *first->shape;
  for (int i = 1; i < count; i++) {
    bool fits = pieces[i]->dtype == first->dtype && node_rank(pieces[i]) == common.rank;
    for (int other = 0; fits && other < common.rank; other++) {
      if (other == along) continue;
      common.dims[other] = op_same_size(owner, common.dims[other], node_dim(pieces[i], other));
      fits = common.dims[other] != NULL;
    }
    if (!fits) {
      raise_error(TN_ERROR_ARGUMENT, "cannot join %s and %s along axis %d", op_describe(first),
                  op_describe(pieces[i]), along);
    }
  }
  node_list filled = {0};
  for (int i = 0; i < count; i++) {
    common.dims[along] = node_dim(pieces[i], along);
    bool is_needed = !expr_is(common.dims[along], 0) || (i == count - 1 && filled.count == 0);
    if (is_needed) PUSH(owner->memory, filled, node_conform(pieces[i], &common));
  }
  return node_concat(filled.items, filled.count, along);
}

const node *op_stack(const node *const *pieces, int count, int64_t axis) {
  graph *owner = pieces[0]->graph;
  int along = op_axis(axis, node_rank(pieces[0]) + 1);
  const node **layers = NEW_ARRAY(owner->memory, const node *, count);
  for (int i = 0; i < count; i++) {
    if (!op_same_shape(owner, pieces[0]->shape, pieces[i]->shape)) {
      raise_error(TN_ERROR_ARGUMENT, "cannot stack %s and %s", op_describe(pieces[0]),
                  op_describe(pieces[i]));
    }
    layers[i] = op_unsqueeze(pieces[i], AXIS(along));
  }
  return op_concat(layers, count, along);
}

const node *op_tile(const node *x, int64_t axis, const expr *repeats) {
  int along = op_axis(axis, node_rank(x));
  if (expr_is(repeats, 1)) return x;
  if (!graph_require(x->graph, expr_nonnegative(repeats))) {
    raise_error(TN_ERROR_ARGUMENT, "cannot repeat %s times", expr_string(repeats));
  }
  x = op_unsqueeze(x, AXIS(along));
  shape dims = shape_with(x->shape, along, repeats);
  return op_merge_axes(op_broadcast_to(x, &dims), along, 2);
}

/* The part of an amount of padding that crops, as a length. */
static const expr *cropped_by(const expr *amount) {
  return expr_times(amount, expr_estimate(amount) < 0 ? -1 : 0);
}

static const node *crop(const node *x, int axis, const expr *front, const expr *back) {
  const expr *kept = expr_sub(node_dim(x, axis), expr_add(front, back));
  const expr *are_lengths = expr_both(expr_nonnegative(front), expr_nonnegative(back));
  if (!graph_require(x->graph, expr_both(are_lengths, expr_nonnegative(kept)))) {
    raise_error(TN_ERROR_ARGUMENT, "cannot crop %s and %s from axis %d of %s", expr_string(front),
                expr_string(back), axis, op_describe(x));
  }
  return node_slice(x, axis, front, 1, kept);
}

static const node *pad_with_value(const node *x, int axis, padding how) {
  const node *value = how.value ? op_single(how.value, "the padding value") : op_number(x, 0);
  value = op_cast(value, x->dtype);
  if (value->op == OP_LITERAL) return node_pad(x, axis, how.before, how.after, value->as.literal);
  const node *everywhere = node_literal(x->graph, TN_BOOL, (scalar){.integer = 1}, x->shape);
  const node *inside = node_pad(everywhere, axis, how.before, how.after, (scalar){0});
  return op_where(inside, node_pad(x, axis, how.before, how.after, (scalar){0}), value);
}

/* Brings places outside [0, length) into it. */
static const node *fold_places(const node *places, const expr *length, pad_mode mode) {
  graph *owner = places->graph;
  const expr *last = expr_plus(length, -1);
  if (mode == PAD_EDGE) return op_clip(places, op_number(places, 0), op_size(owner, last));
  if (mode == PAD_WRAP) return op_modulo(places, op_size(owner, length));
  const node *period = op_size(owner, expr_at_least(expr_times(last, 2), 1));
  const node *phase = op_remainder(op_abs(places), period);
  return op_minimum(phase, op_subtract(period, phase));
}

static const node *pad_with_elements(const node *x, int axis, padding how) {
  const expr *length = node_dim(x, axis);
  const expr *are_lengths = expr_both(expr_nonnegative(how.before), expr_nonnegative(how.after));
  if (!graph_require(x->graph, expr_both(are_lengths, expr_nonnegative(expr_plus(length, -1))))) {
    raise_error(TN_ERROR_ARGUMENT, "axis %d of %s has nothing to pad with", axis, op_describe(x));
  }
  const node *places = op_count(x->graph, expr_add(length, expr_add(how.before, how.after)));
  places = op_subtract(places, op_size(x->graph, how.before));
  return op_gather(x, axis, fold_places(places, length, how.mode));
}

/* A crop may reach into constant padding, but what it takes is not there to be reflected. */
const node *op_pad(const node *x, int64_t axis, padding how) {
  int along = op_axis(axis, node_rank(x));
  const expr *front = cropped_by(how.before);
  const expr *back = cropped_by(how.after);
  how.before = expr_add(how.before, front);
  how.after = expr_add(how.after, back);
  if (expr_is(how.before, 0) && expr_is(how.after, 0)) return crop(x, along, front, back);
  if (how.mode == PAD_CONSTANT) return crop(pad_with_value(x, along, how), along, front, back);
  return pad_with_elements(crop(x, along, front, back), along, how);
}

/* ---- Picking */

static const node *as_indices(const node *indices) {
  op_check_dtype(indices, "indices", INTEGER);
  if (indices->dtype == TN_U64) { /* the greatest must not wrap round, and count from the end */
    scalar greatest = {.integer = INT64_MAX};
    indices = op_minimum(indices, node_literal(indices->graph, TN_U64, greatest, indices->shape));
  }
  return dtype_is(indices->dtype, SIGNED) ? indices : op_cast(indices, TN_I64);
}

const node *op_from_front_only(const node *indices) {
  if (!dtype_is(indices->dtype, SIGNED)) return as_indices(indices);
  indices = op_cast(indices, TN_I64);
  const node *is_negative = op_and(op_less(indices, op_number(indices, 0)),
                                   op_less(op_number(indices, LEAST_REFUSED_INDEX), indices));
  return op_where(is_negative, op_add(indices, op_number(indices, REFUSED_INDEX_OFFSET)), indices);
}

const node *op_pick(const node *x, int axis, const expr *index) {
  graph *owner = x->graph;
  const expr *length = node_dim(x, axis);
  const expr *place = index;
  if (expr_is_constant(index))
    place = graph_number(owner, clamp(index->constant, -endless, endless));
  if (index->bounds.max < 0) place = expr_add(place, length);
  if (!graph_require(owner, expr_within(place, length))) {
    raise_error(TN_ERROR_ARGUMENT, "index %s is out of range for axis %d of %s", expr_string(index),
                axis, op_describe(x));
  }
  return node_slice(x, axis, place, 1, graph_number(owner, 1));
}

const node *op_gather(const node *x, int64_t axis, const node *indices) {
  int rank = node_rank(x);
  int along = op_axis(axis, rank);
  indices = as_indices(indices);
  shape dims = shape_part(x->shape, 0, along);
  shape_extend(&dims, indices->shape, 0, node_rank(indices));
  shape_extend(&dims, x->shape, along + 1, rank - along - 1);
  const expr *count = node_element_count(indices);
  if (indices->op == OP_LITERAL && expr_is(count, 1)) {
    return op_reshape(op_pick(x, along, graph_number(x->graph, indices->as.literal.integer)),
                      &dims);
  }
  shape picked = shape_with(x->shape, along, count);
  const node *flat = op_along(op_merge_axes(indices, 0, node_rank(indices)), along, rank);
  return op_reshape(node_gather(x, along, op_broadcast_to(flat, &picked)), &dims);
}

const node *op_gather_elements(const node *x, int64_t axis, const node *indices) {
  int along = op_axis(axis, node_rank(x));
  op_check_rank(indices, "the tensor of indices", node_rank(x), node_rank(x));
  const node *part = x;
  for (int other = 0; other < node_rank(x); other++) {
    if (other == along) continue;
    const expr *length = node_dim(indices, other);
    if (!graph_require(x->graph, expr_nonnegative(expr_sub(node_dim(x, other), length)))) {
      raise_error(TN_ERROR_ARGUMENT, "indices %s reach past axis %d of %s", op_describe(indices),
                  other, op_describe(x));
    }
    part = node_slice(part, other, graph_number(x->graph, 0), 1, length);
  }
  return node_gather(part, along, as_indices(indices));
}

const node *op_point_offsets(const node *points, const shape *space) {
  graph *owner = points->graph;
  int last = node_rank(points) - 1;
  if (space->rank == 1) return points;
  const node *zero = op_number(points, 0);
  const node *offset = zero;
  const node *is_valid = op_cast(op_number(points, 1), TN_BOOL);
  for (int axis = 0; axis < space->rank; axis++) {
    const node *length = op_size(owner, space->dims[axis]);
    const node *index = op_pick(points, last, graph_number(owner, axis));
    index = op_where(op_less(index, zero), op_add(index, length), index);
    is_valid = op_and(is_valid, op_and(op_less_equal(zero, index), op_less(index, length)));
    offset = axis == 0 ? index : op_add(op_multiply(offset, length), index);
  }
  return op_where(is_valid, offset, op_size(owner, shape_size(owner->exprs, space)));
}

const node *op_gather_points(const node *x, const node *indices, int64_t batch) {
  op_check_rank(indices, "the tensor of indices", 1, MAX_RANK);
  int last = node_rank(indices) - 1;
  const expr *width = node_dim(indices, last);
  if (batch < 0 || batch > last || !expr_is_constant(width) || width->constant < 1 ||
      width->constant > node_rank(x) - batch) {
    raise_error(TN_ERROR_ARGUMENT, "indices %s with %" PRId64 " batch axes cannot address %s",
                op_describe(indices), batch, op_describe(x));
  }
  int axis = (int)batch;
  shape space = shape_part(x->shape, axis, (int)width->constant);
  const node *offsets = op_point_offsets(op_cast(as_indices(indices), TN_I64), &space);
  x = op_merge_axes(x, axis, space.rank);
  offsets = op_merge_axes(offsets, axis, last + 1 - axis);
  offsets = op_unsqueeze(offsets, op_axes_from(axis + 1, node_rank(x)));
  shape picked = shape_with(x->shape, axis, node_dim(offsets, axis));
  shape dims = shape_part(x->shape, 0, axis);
  shape_extend(&dims, indices->shape, axis, last - axis);
  shape_extend(&dims, x->shape, axis + 1, node_rank(x) - axis - 1);
  return op_reshape(node_gather(x, axis, op_broadcast_to(offsets, &picked)), &dims);
}

const node *op_scatter(const node *x, int64_t axis, const node *indices, const node *updates,
                       bool adds) {
  int along = op_axis(axis, node_rank(x));
  op_check_rank(indices, "the tensor of indices", node_rank(x), node_rank(x));
  op_check_rank(updates, "the tensor of updates", 0, node_rank(x));
  shape both = op_broadcast_shapes(x->graph, indices->shape, updates->shape);
  shape dims = shape_with(x->shape, along, both.dims[along]);
  return node_scatter(x, along, op_broadcast_to(as_indices(indices), &dims),
                      op_broadcast_to(updates, &dims), adds);
}

/* ---- Made from positions */

const node *op_count(graph *owner, const expr *count) {
  return node_iota(owner, &(shape){1, {count}}, 0);
}

static bool is_number(const node *x, double value) {
  return x->op == OP_LITERAL && scalar_as_real(x->dtype, x->as.literal) == value;
}

const node *op_range(const node *start, const node *step, const expr *count) {
  const node *first = op_widen(op_single(start, "the start"));
  const node *values = op_cast(op_count(start->graph, count), first->dtype);
  if (!is_number(step, 1)) values = op_multiply(values, op_widen(op_single(step, "the step")));
  return op_cast(is_number(first, 0) ? values : op_add(values, first), start->dtype);
}

const node *op_shape(const node *x, int first, int count) {
  graph *owner = x->graph;
  shape dims = {1, {graph_number(owner, count > 0)}};
  if (count == 0) return node_literal(owner, TN_I64, (scalar){0}, &dims);
  const node *lengths[MAX_RANK];
  for (int i = 0; i < count; i++) lengths[i] = node_size(owner, node_dim(x, first + i), &dims);
  return node_concat(lengths, count, 0);
}

const node *op_diagonal_numbers(const node *x) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  shape matrix = shape_part(x->shape, node_rank(x) - 2, 2);
  return op_subtract(node_iota(x->graph, &matrix, 1), node_iota(x->graph, &matrix, 0));
}

const node *op_triangle(const node *x, const node *diagonal, bool upper) {
  const node *numbers = op_diagonal_numbers(x);
  const node *edge = op_single(diagonal, "the diagonal");
  const node *is_kept = upper ? op_less_equal(edge, numbers) : op_less_equal(numbers, edge);
  return op_where(is_kept, x, op_number(x, 0));
}

const node *op_one_hot(const node *indices, const expr *depth, int64_t axis) {
  graph *owner = indices->graph;
  int rank = node_rank(indices) + 1;
  int along = op_axis(axis, rank);
  if (!graph_require(owner, expr_nonnegative(depth))) {
    raise_error(TN_ERROR_ARGUMENT, "the depth cannot be %s", expr_string(depth));
  }
  const node *hot = op_unsqueeze(op_cast(indices, TN_I64), AXIS(along));
  hot = op_where(op_less(hot, op_number(hot, 0)), op_add(hot, op_size(owner, depth)), hot);
  return op_equal(hot, op_along(op_count(owner, depth), along, rank));
}
