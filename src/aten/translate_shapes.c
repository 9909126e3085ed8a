/* Operators that move elements. A graph has no aliases, so a view and a copy are the same. */
#include "aten/call.h"
#include "ops/indexing.h"

static const node *same(aten_call *call) {
  return given_tensor(call, is_given(call, "a") ? "a" : "self");
}

static const node *copy(aten_call *call) {
  return op_broadcast_to(given_operand(call, "src", result_dtype(call)), result_shape(call));
}

static const node *reshape(aten_call *call) {
  return op_reshape(given_tensor(call, "self"), result_shape(call));
}

static const node *reinterpret(aten_call *call) {
  return node_bitcast(given_tensor(call, "self"), result_dtype(call));
}

static const node *expand(aten_call *call) {
  return op_broadcast_to(given_tensor(call, "self"), result_shape(call));
}

static const node *resize(aten_call *call) {
  const node *x = flattened(given_tensor(call, "self"));
  const expr *count = shape_size(call->graph->exprs, result_shape(call));
  padding rest = {graph_number(call->graph, 0), .after = expr_sub(count, node_dim(x, 0))};
  return op_reshape(op_pad(x, 0, rest), result_shape(call));
}

/* ---- Orders */

static const node *permute(aten_call *call) {
  return op_transpose(given_tensor(call, "self"), given_integers(call, "dims"));
}

static const node *transpose(aten_call *call) {
  const node *x = given_array(call, "self");
  int first = is_given(call, "dim0") ? given_axis(call, "dim0", x) : 0;
  int second = is_given(call, "dim1") ? given_axis(call, "dim1", x) : node_rank(x) - 1;
  permutation order = permutation_identity(node_rank(x));
  order.from[first] = (uint8_t)second;
  order.from[second] = (uint8_t)first;
  return node_permute(x, order);
}

static const node *flip(aten_call *call) {
  const node *x = given_array(call, "self");
  number_list axes = given_integers(call, "dims");
  FOR_EACH (axis, axes) x = op_flip(x, *axis);
  return x;
}

/* ---- Parts */

static const node *slice(aten_call *call) {
  slicing range = {
      is_given(call, "start") ? given_size(call, "start") : graph_number(call->graph, 0),
      is_given(call, "end") ? given_size(call, "end") : graph_number(call->graph, INT64_MAX),
      given_integer(call, "step")};
  return op_slice(given_tensor(call, "self"), given_integer(call, "dim"), range);
}

static const node *select_one(aten_call *call) {
  const node *x = given_tensor(call, "self");
  return op_pick(x, given_axis(call, "dim", x), given_size(call, "index"));
}

/* The results say how long the parts are; those of unbind lack the axis. */
static const node *split(aten_call *call) {
  const node *x = given_tensor(call, "self");
  int axis = given_axis(call, "dim", x);
  expr_list lengths = {0};
  for (int i = 0; i < call->result_count; i++) {
    const shape *dims = &call->types[i].dims;
    PUSH(call->scope->scratch, lengths,
         dims->rank == node_rank(x) ? dims->dims[axis] : graph_number(call->graph, 1));
  }
  node_list parts = op_split(x, axis, lengths);
  for (int i = 0; i < parts.count; i++) set_result(call, i, parts.items[i]);
  return parts.items[0];
}

static const node *unfold(aten_call *call) {
  const node *x = given_array(call, "self");
  window taps = {given_integer(call, "size"), given_integer(call, "step"), 1};
  return node_window(x, given_axis(call, "dimension", x), taps);
}

static const node *diagonal(aten_call *call) {
  const node *x = given_tensor(call, "self");
  int rows = given_axis(call, "dim1", x), columns = given_axis(call, "dim2", x);
  int64_t offset = given_integer(call, "offset");
  x = op_move_axis(op_move_axis(x, rows, -1), columns - (columns > rows), -1);
  const expr *width = node_dim(x, -1);
  if (!expr_is_constant(width)) raise_error(TN_ERROR_UNSUPPORTED, "the width must be fixed");
  const expr *count = expr_min(expr_plus(node_dim(x, -2), smaller(offset, 0)),
                               expr_plus(width, -larger(offset, 0)));
  const expr *start = offset < 0 ? expr_times(width, -offset) : graph_number(call->graph, offset);
  int last = node_rank(x) - 2;
  return node_slice(op_merge_axes(x, last, 2), last, start, width->constant + 1,
                    expr_at_least(count, 0));
}

/* x, but for `update` at start, start + step... */
static const node *overwrite(const node *x, int axis, const expr *start, int64_t step,
                             const node *update) {
  graph *owner = x->graph;
  const expr *zero = graph_number(owner, 0), *length = node_dim(x, axis);
  const expr *count = node_dim(update, axis);
  update = op_cast(update, x->dtype);
  if (step > 1) {
    const node *places =
        op_range(op_size(owner, start), op_size(owner, graph_number(owner, step)), count);
    return op_scatter(x, axis, op_along(places, axis, node_rank(x)), update, false);
  }
  const node *pieces[] = {op_slice(x, axis, (slicing){zero, start, 1}), update,
                          op_slice(x, axis, (slicing){expr_add(start, count), length, 1})};
  return op_concat(pieces, COUNT_OF(pieces), axis);
}

static const node *overwrite_part(const aten_call *call, const node *part, const node *update) {
  const node *x = given_tensor(call, "self");
  update = op_broadcast_to(update, part->shape);
  if (part == x) return update;
  return overwrite(x, part->as.slice.axis, part->as.slice.start, part->as.slice.step, update);
}

static const node *slice_scatter(aten_call *call) {
  return overwrite_part(call, slice(call), given_tensor(call, "src"));
}

static const node *select_scatter(aten_call *call) {
  axis_set axis = AXIS(given_axis(call, "dim", given_tensor(call, "self")));
  return overwrite_part(call, select_one(call), op_unsqueeze(given_tensor(call, "src"), axis));
}

/* ---- Views by strides. Two further arguments say how "self", which is dense, lies in its storage:
 * "base_order" lists its axes from the outermost, and "storage_offset" counts from its start. */

static const node *storage_of(const aten_call *call, const node *x) {
  if (!is_given(call, "base_order")) {
    raise_error(TN_ERROR_UNSUPPORTED, "the tensor that is viewed must be dense");
  }
  return op_transpose(x, given_integers(call, "base_order"));
}

static const node *as_strided(aten_call *call) {
  const node *storage = flattened(storage_of(call, given_tensor(call, "self")));
  shape dims = given_shape(call, "size"), strides = given_shape(call, "stride");
  const expr *start = given_size(call, "storage_offset");
  const expr *last = start;
  if (dims.rank != strides.rank) raise_error(TN_ERROR_ARGUMENT, "each axis needs a stride");
  for (int axis = 0; axis < dims.rank; axis++) {
    last = expr_add(last, expr_mul(expr_plus(dims.dims[axis], -1), strides.dims[axis]));
  }
  if (!graph_require(call->graph,
                     expr_both(expr_nonnegative(start), expr_less(last, node_dim(storage, 0))))) {
    raise_error(TN_ERROR_UNSUPPORTED, "the view reaches outside its tensor");
  }
  const node *offsets = strided_offsets(call->graph, &dims, strides.dims);
  return op_gather(storage, 0, op_add(offsets, op_size(call->graph, start)));
}

/* The view of the elements' own places says where "src" goes. */
static const node *scatter_through_view(aten_call *call) {
  const node *x = given_tensor(call, "self");
  aten_call viewing = *call;
  viewing.self = op_reshape(op_count(call->graph, node_element_count(x)), x->shape);
  const node *places = call->entry->forward(&viewing);
  const node *updates = op_broadcast_to(given_operand(call, "src", x->dtype), places->shape);
  return op_reshape(op_scatter(flattened(x), 0, flattened(places), flattened(updates), false),
                    x->shape);
}

/* ---- Joining and padding */

/* A vector of no elements may stand among tensors of any shape. */
static node_list pieces_of(const aten_call *call) {
  node_list given = given_tensors(call, "tensors"), pieces = {0};
  FOR_EACH (piece, given) {
    if (!*piece || expr_is(node_element_count(*piece), 0)) continue;
    PUSH(call->scope->scratch, pieces, op_cast(*piece, result_dtype(call)));
  }
  if (pieces.count == 0) raise_error(TN_ERROR_ARGUMENT, "there is nothing to join");
  return pieces;
}

static const node *concatenate(aten_call *call) {
  node_list pieces = pieces_of(call);
  return op_concat(pieces.items, pieces.count, given_integer(call, "dim"));
}

static const node *stack(aten_call *call) {
  node_list pieces = pieces_of(call);
  return op_stack(pieces.items, pieces.count, given_integer(call, "dim"));
}

static const node *repeat(aten_call *call) {
  const node *x = given_tensor(call, "self");
  shape repeats = given_shape(call, "repeats");
  x = op_unsqueeze(x, op_axes_from(0, repeats.rank - node_rank(x)));
  for (int axis = 0; axis < repeats.rank; axis++) x = op_tile(x, axis, repeats.dims[axis]);
  return x;
}

/* The amounts come in pairs, from the last axis backwards. */
static const node *pad(aten_call *call) {
  const node *x = given_tensor(call, "self");
  padding how = {.mode = (pad_mode)call->entry->number};
  if (how.mode == PAD_CONSTANT) how.value = given_operand(call, "value", x->dtype);
  shape amounts = given_shape(call, how.mode == PAD_CONSTANT ? "pad" : "padding");
  for (int at = 0; at + 1 < amounts.rank; at += 2) {
    int axis = op_axis(-1 - at / 2, node_rank(x));
    how.before = amounts.dims[at];
    how.after = amounts.dims[at + 1];
    if (how.mode == PAD_CONSTANT) {
      x = op_pad(x, axis, how);
      continue;
    }
    /* PyTorch crops last, so what is cropped may be reflected. */
    padding grown = {expr_at_least(how.before, 0), expr_at_least(how.after, 0), how.mode, NULL};
    padding cropped = {expr_at_most(how.before, 0), .after = expr_at_most(how.after, 0)};
    x = op_pad(op_pad(x, axis, grown), axis, cropped);
  }
  return x;
}

static const node *triangle(aten_call *call) {
  return op_triangle(given_tensor(call, "self"), given_operand(call, "diagonal", TN_I64),
                     call->entry->number);
}

const aten_operator aten_shapes[] = {
    {"alias detach clone _to_copy lift_fresh_copy prims.convert_element_type", .translate = same},
    {"copy", .translate = copy},
    {"view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze", .translate = reshape},
    {"view.dtype", .translate = reinterpret},
    {"expand", .translate = expand},
    {"resize", .translate = resize},
    {"permute", .translate = permute},
    {"t transpose.int", .translate = transpose},
    {"flip", .translate = flip},
    {"slice.Tensor", .translate = slice},
    {"slice_backward", aten_gradient, .forward = slice},
    {"slice_scatter", .translate = slice_scatter},
    {"select.int", .translate = select_one},
    {"select_backward", aten_gradient, .forward = select_one},
    {"select_scatter", .translate = select_scatter},
    {"split.Tensor split_with_sizes unsafe_split.Tensor unbind.int", .translate = split},
    {"unfold", .translate = unfold},
    {"diagonal", .translate = diagonal},
    {"diagonal_scatter", scatter_through_view, .forward = diagonal},
    {"as_strided", .translate = as_strided},
    {"as_strided_scatter", scatter_through_view, .forward = as_strided},
    {"cat", .translate = concatenate},
    {"stack", .translate = stack},
    {"repeat", .translate = repeat},
    {"constant_pad_nd", pad, .number = PAD_CONSTANT},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", pad, .number = PAD_REFLECT},
    {"reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward", aten_gradient,
     .number = PAD_REFLECT, .forward = pad},
    {"replication_pad1d replication_pad2d replication_pad3d", pad, .number = PAD_EDGE},
    {"replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
     aten_gradient, .number = PAD_EDGE, .forward = pad},
    {"tril", triangle, .number = false},
    {"triu", triangle, .number = true},
    {0},
};
