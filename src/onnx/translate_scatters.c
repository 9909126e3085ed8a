/* Scattering, ordering and rearranging. */
#include "onnx/operators.h"
#include "ops/indexing.h"
#include "ops/unrolled.h"

/* The indices have the shape of the updates, which is x's but on the axis. */
static const node *scatter_reducing(const onnx_call *call, const node *x, int axis,
                                    const node *indices, const node *updates) {
  enum { NONE, MEAN = 5 };
  static const alu_op rules[] = {ALU_ADD, ALU_ADD, ALU_MUL, ALU_MAX, ALU_MIN, ALU_ADD};
  int reduction = call_choice(call, "reduction", "none|add|mul|max|min|mean");
  if (reduction == NONE) return node_scatter(x, axis, indices, updates, false);
  alu_op by = rules[reduction];
  if (x->dtype == TN_BOOL) by = by == ALU_ADD || by == ALU_MAX ? ALU_MAX : ALU_MIN;
  if (reduction != MEAN) return node_scatter_by(by, x, axis, indices, updates);
  bool is_real = dtype_is(x->dtype, FLOATING);
  tn_dtype wide = is_real ? dtype_widened(x->dtype) : x->dtype == TN_U64 ? TN_U64 : TN_I64;
  const node *starts = op_cast(x, wide), *addends = op_cast(updates, wide);
  const node *sums = node_scatter(starts, axis, indices, addends, true);
  const node *counts =
      node_scatter(node_like(starts, 1), axis, indices, node_like(addends, 1), true);
  return op_cast((is_real ? op_divide : op_floor_divide)(sums, counts), x->dtype);
}

/* Off the axis, the indices may cover only a corner of x. */
static const node *scatter_in_corner(const onnx_call *call, const node *x, int axis, int next) {
  const node *indices = call_input(call, 1);
  if (next == node_rank(x)) {
    return scatter_reducing(call, x, axis, indices,
                            node_conform(call_input(call, 2), indices->shape));
  }
  if (next == axis) return scatter_in_corner(call, x, axis, next + 1);
  const expr *covered = node_dim(indices, next);
  const expr *lengths[] = {covered, expr_sub(node_dim(x, next), covered)};
  node_list parts = op_split(x, next, (expr_list){lengths, 2, 2});
  parts.items[0] = scatter_in_corner(call, parts.items[0], axis, next + 1);
  return node_conform(op_concat(parts.items, 2, next), x->shape);
}

const node *onnx_scatter_elements(onnx_call *call) {
  const node *x = call_input(call, 0);
  op_check_rank(call_input(call, 1), "the tensor of indices", node_rank(x), node_rank(x));
  return scatter_in_corner(call, x, op_axis(call_integer(call, "axis", 0), node_rank(x)), 0);
}

const node *onnx_scatter_nd(onnx_call *call) {
  const node *x = call_input(call, 0), *points = op_cast(call_input(call, 1), TN_I64);
  op_check_rank(points, "the tensor of indices", 1, MAX_RANK);
  int last = node_rank(points) - 1;
  int64_t width = op_fixed_length(points, last);
  if (width > node_rank(x)) {
    raise_error(TN_ERROR_ARGUMENT, "indices %s cannot address %s", op_describe(points),
                op_describe(x));
  }
  shape space = shape_part(x->shape, 0, (int)width);
  points = op_merge_axes(points, 0, last);
  const node *rows =
      op_merge_axes(op_merge_axes(x, space.rank, node_rank(x) - space.rank), 0, space.rank);
  shape dims = {2, {node_dim(points, 0), node_dim(rows, 1)}};
  const node *offsets = width ? op_point_offsets(points, &space) : op_number(points, 0);
  const node *y = scatter_reducing(call, rows, 0, op_broadcast_to(offsets, &dims),
                                   op_reshape(call_input(call, 2), &dims));
  return op_reshape(y, x->shape);
}

const node *onnx_tensor_scatter(onnx_call *call) {
  const node *cache = call_input(call, 0), *updates = call_input(call, 1);
  int rank = node_rank(cache), axis = op_axis(call_integer(call, "axis", -2), rank);
  op_check_rank(updates, "the update", rank, rank);
  const node *places = op_along(op_count(call->graph, node_dim(updates, axis)), axis, rank);
  const node *starts = call_optional_input(call, 2);
  if (starts) places = op_add(places, op_along(starts, 0, rank));
  if (call_choice(call, "mode", "linear|circular")) {
    places = op_modulo(places, op_size(call->graph, node_dim(cache, axis)));
  }
  return op_scatter(cache, axis, places, updates, false);
}

const node *onnx_top_k(onnx_call *call) {
  const node *x = call_input(call, 0);
  int axis = op_axis(call_integer(call, "axis", -1), node_rank(x));
  if (call->owner->as_input && !call->step->is_derived)
    onnx_between_stages(call); /* which need not sort it all */
  const expr *count = call_size(call, "k", 1);
  if (!graph_require(call->graph, expr_within(count, expr_plus(node_dim(x, axis), 1)))) {
    raise_error(TN_ERROR_ARGUMENT, "cannot take %s from axis %d of %s", expr_string(count), axis,
                op_describe(x));
  }
  const node *order = node_sort(x, axis, call_integer(call, "largest", 1));
  const node *places = node_slice(order, axis, graph_number(call->graph, 0), 1, count);
  call_set_output(call, 1, places);
  return node_gather(x, axis, places);
}

const node *onnx_reverse_sequence(onnx_call *call) {
  const node *x = call_input(call, 0), *lengths = call_input(call, 1);
  int rank = node_rank(x), time = op_axis(call_integer(call, "time_axis", 0), rank);
  op_check_rank(lengths, "the vector of lengths", 1, 1);
  lengths =
      op_along(op_cast(lengths, TN_I64), op_axis(call_integer(call, "batch_axis", 1), rank), rank);
  const node *places = op_along(op_count(call->graph, node_dim(x, time)), time, rank);
  places = op_where(op_less(places, lengths), op_subtract(op_plus(lengths, -1), places), places);
  return node_gather(x, time, op_broadcast_to(places, x->shape));
}

const node *onnx_center_crop_pad(onnx_call *call) {
  const node *x = call_input(call, 0);
  expr_list lengths = call_sizes(call, "shape", 1);
  number_list axes = call_axes_or_first(call, NO_INPUT, node_rank(x));
  call_check_count("shape", lengths.count, axes.count);
  for (int i = 0; i < axes.count; i++) {
    const expr *growth = expr_sub(lengths.items[i], node_dim(x, (int)axes.items[i]));
    const expr *added = expr_at_least(growth, 0), *removed = expr_sub(added, growth);
    const expr *before = expr_sub(expr_over(added, 2), expr_over(removed, 2));
    x = op_pad(x, axes.items[i], (padding){.before = before, .after = expr_sub(growth, before)});
  }
  return x;
}
