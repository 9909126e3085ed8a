/* Constants, shapes, views and indexing. */
#include <math.h>

#include "onnx/operators.h"
#include "ops/indexing.h"

/* ---- Constants and sizes */

const node *onnx_constant(onnx_call *call) {
  FOR_EACH (attribute, call->attributes) {
    if (attribute->tensor) return onnx_tensor_node(call->graph, attribute->tensor);
  }
  raise_error(TN_ERROR_UNSUPPORTED, "a constant must be a dense tensor of numbers");
}

const node *onnx_constant_of_shape(onnx_call *call) {
  shape dims = call_lengths(call, "shape", 0);
  const node *value = call_argument(call, "value", NO_INPUT);
  if (!value) return node_literal(call->graph, TN_F32, (scalar){0}, &dims);
  return op_broadcast_to(op_single(value, "the value"), &dims);
}

static int clamped_axis(int64_t axis, int rank) {
  return (int)clamp(axis < 0 ? axis + rank : axis, 0, rank);
}

const node *onnx_shape(onnx_call *call) {
  const node *x = call_input(call, 0);
  int start = clamped_axis(call_integer(call, "start", 0), node_rank(x));
  int end = clamped_axis(call_integer(call, "end", node_rank(x)), node_rank(x));
  return op_shape(x, start, (int)larger(end - start, 0));
}

const node *onnx_size(onnx_call *call) {
  return op_size(call->graph, node_element_count(call_input(call, 0)));
}

static bool is_size(const onnx_call *call, int index) {
  const node *x = op_single(call_input(call, index), "an end of the range");
  const known_value *value = known_values(call->owner->known, x);
  return value && value->size;
}

static const expr *range_length(const onnx_call *call) {
  double step = call_lone_real(call, "delta", 2);
  if (step == 0) raise_error(TN_ERROR_ARGUMENT, "the step cannot be 0");
  bool is_real = dtype_is(call_input(call, 0)->dtype, FLOATING);
  if (is_real && (step != floor(step) || !(is_size(call, 0) || is_size(call, 1)))) {
    double steps = (call_lone_real(call, "limit", 1) - call_lone_real(call, "start", 0)) / step;
    return graph_number(call->graph, scalar_of_real(TN_I64, ceil(steps)).integer);
  }
  const expr *span = expr_sub(call_size(call, "limit", 1), call_size(call, "start", 0));
  return expr_ceil_over(expr_times(span, step > 0 ? 1 : -1),
                        scalar_of_real(TN_I64, fabs(step)).integer);
}

const node *onnx_range(onnx_call *call) {
  const expr *count = expr_at_least(range_length(call), 0);
  return op_range(call_input(call, 0), call_input(call, 2), count);
}

const node *onnx_eye_like(onnx_call *call) {
  const node *x = call_input(call, 0);
  op_check_rank(x, "the input", 2, 2);
  const node *diagonal =
      op_size(call->graph, graph_number(call->graph, call_integer(call, "k", 0)));
  return op_cast(op_equal(op_diagonal_numbers(x), diagonal),
                 call_dtype_or(call, "dtype", x->dtype));
}

/* ---- Views */

const node *onnx_reshape(onnx_call *call) {
  shape dims = call_shape(call, "shape", 1);
  return op_reshape_inferring(call_input(call, 0), &dims, !call_integer(call, "allowzero", 0));
}

const node *onnx_flatten(onnx_call *call) {
  const node *x = call_input(call, 0);
  int rank = node_rank(x);
  int64_t given = call_integer(call, "axis", 1);
  int axis = given == rank ? rank : op_axis(given, rank);
  shape rows = shape_part(x->shape, 0, axis);
  shape columns = shape_part(x->shape, axis, rank - axis);
  expr_pool *pool = call->graph->exprs;
  return op_reshape(x, &(shape){2, {shape_size(pool, &rows), shape_size(pool, &columns)}});
}

const node *onnx_squeeze(onnx_call *call) {
  const node *x = call_input(call, 0);
  number_list axes = call_integers(call, "axes", 1);
  return axes.count ? op_squeeze(x, op_axes(axes, node_rank(x))) : op_squeeze_all(x);
}

const node *onnx_unsqueeze(onnx_call *call) {
  const node *x = call_input(call, 0);
  if (!call_attribute(call, "axes")) call_input(call, 1);
  number_list axes = call_integers(call, "axes", 1);
  return op_unsqueeze(x, op_axes(axes, node_rank(x) + axes.count));
}

const node *onnx_transpose(onnx_call *call) {
  const node *x = call_input(call, 0);
  number_list order = call_integers(call, "perm", NO_INPUT);
  if (order.count == 0) {
    for (int axis = node_rank(x) - 1; axis >= 0; axis--) PUSH(call->graph->memory, order, axis);
  }
  return op_transpose(x, order);
}

const node *onnx_expand(onnx_call *call) {
  const node *x = call_input(call, 0);
  shape wanted = call_lengths(call, "shape", 1);
  shape dims = op_broadcast_shapes(call->graph, x->shape, &wanted);
  return op_broadcast_to(x, &dims);
}

const node *onnx_depth_to_space(onnx_call *call) {
  return op_depth_to_space(call_input(call, 0), call_required_integer(call, "blocksize"),
                           call_choice(call, "mode", "DCR|CRD"));
}

const node *onnx_space_to_depth(onnx_call *call) {
  return op_space_to_depth(call_input(call, 0), call_required_integer(call, "blocksize"),
                           call_choice(call, "mode", "DCR|CRD"));
}

/* ---- Parts */

/* Converters write these for "to the end" whichever way a slice runs, and ONNX Runtime obeys. */
static bool is_open_end(const expr *end) {
  return expr_is(end, INT32_MAX) || expr_is(end, INT64_MAX);
}

const node *onnx_slice(onnx_call *call) {
  const node *x = call_input(call, 0);
  if (!call_attribute(call, "starts")) call_input(call, 1);
  expr_list starts = call_sizes(call, "starts", 1);
  expr_list ends = call_sizes(call, "ends", 2);
  number_list axes = call_axes_or_first(call, 3, starts.count);
  number_list steps = call_integers(call, "steps", 4);
  call_check_count("ends", ends.count, starts.count);
  call_check_count("axes", axes.count, starts.count);
  if (steps.count) call_check_count("steps", steps.count, starts.count);
  for (int i = 0; i < starts.count; i++) {
    slicing range = {starts.items[i], ends.items[i], steps.count ? steps.items[i] : 1};
    if (range.step < 0 && is_open_end(range.end)) range.end = graph_number(call->graph, -INT64_MAX);
    x = op_slice(x, axes.items[i], range);
  }
  return x;
}

const node *onnx_split(onnx_call *call) {
  const node *x = call_input(call, 0);
  int64_t axis = call_integer(call, "axis", 0);
  expr_list lengths = call_sizes(call, "split", 1);
  if (lengths.count == 0)
    return call_set_outputs(call, op_split_evenly(x, axis, call->outputs.count));
  call_check_count("split", lengths.count, call->outputs.count);
  return call_set_outputs(call, op_split(x, axis, lengths));
}

/* As in ONNX Runtime, a piece that adds nothing need not fit: an empty cache may have any batch. */
const node *onnx_concat(onnx_call *call) {
  node_list pieces = call_all_inputs(call), kept = {0};
  int64_t axis =
      call->opset < 4 ? call_integer(call, "axis", 1) : call_required_integer(call, "axis");
  FOR_EACH (piece, pieces) {
    if (!expr_is(node_dim(*piece, op_axis(axis, node_rank(*piece))), 0))
      PUSH(call->owner->scratch, kept, *piece);
  }
  if (kept.count == 0) kept = pieces;
  return op_concat(kept.items, kept.count, axis);
}

const node *onnx_tile(onnx_call *call) {
  const node *x = call_input(call, 0);
  shape repeats = call_shape(call, "repeats", 1);
  call_check_count("repeats", repeats.rank, node_rank(x));
  for (int axis = 0; axis < repeats.rank; axis++) x = op_tile(x, axis, repeats.dims[axis]);
  return x;
}

const node *onnx_pad(onnx_call *call) {
  const node *x = call_input(call, 0);
  expr_list amounts = call_sizes(call, call->opset < 2 ? "paddings" : "pads", 1);
  number_list axes = call_axes_or_first(call, 3, node_rank(x));
  call_check_count("pads", amounts.count, 2 * axes.count);
  padding how = {.mode = (pad_mode)call_choice(call, "mode", "constant|reflect|edge|wrap"),
                 .value = call_argument(call, "value", 2)};
  if (how.value && expr_is(node_element_count(how.value), 0)) how.value = NULL;
  for (int i = 0; i < axes.count; i++) {
    how.before = amounts.items[i];
    how.after = amounts.items[axes.count + i];
    x = op_pad(x, axes.items[i], how);
  }
  return x;
}

/* ---- Picking */

const node *onnx_trilu(onnx_call *call) {
  const node *diagonal = call_optional_input(call, 1);
  if (!diagonal) diagonal = op_size(call->graph, graph_number(call->graph, 0));
  return op_triangle(call_input(call, 0), diagonal, call_integer(call, "upper", 1));
}

const node *onnx_one_hot(onnx_call *call) {
  const expr *depth =
      dtype_is(call_input(call, 1)->dtype, FLOATING) /* a fraction is cut short */
          ? graph_number(call->graph,
                         scalar_of_real(TN_I64, call_lone_real(call, "depth", 1)).integer)
          : call_size(call, "depth", 1);
  const node *is_hot = op_one_hot(call_input(call, 0), depth, call_integer(call, "axis", -1));
  const node *values = call_input(call, 2);
  op_check_rank(values, "the pair of values", 1, 1);
  return op_where(is_hot, op_pick(values, 0, graph_number(call->graph, 1)),
                  op_pick(values, 0, graph_number(call->graph, 0)));
}

const node *onnx_gather(onnx_call *call) {
  return op_gather(call_input(call, 0), call_integer(call, "axis", 0), call_input(call, 1));
}

const node *onnx_gather_elements(onnx_call *call) {
  return op_gather_elements(call_input(call, 0), call_integer(call, "axis", 0),
                            call_input(call, 1));
}

const node *onnx_gather_nd(onnx_call *call) {
  return op_gather_points(call_input(call, 0), call_input(call, 1),
                          call_integer(call, "batch_dims", 0));
}

/* Where the condition is known, the branch that it picks becomes part of the graph. */
const node *onnx_if(onnx_call *call) {
  bool holds = call_lone_real(call, "cond", 0) != 0;
  return call_set_outputs(
      call, call_subgraph(call, holds ? "then_branch" : "else_branch", (node_list){0}));
}
