/* Operators that read or write elements by index. */
#include "aten/call.h"
#include "ops/indexing.h"

/* Only subscripts may count from the end. Elsewhere a negative index is moved out of range, to
 * fail the run, whose message then has it less the length. */
static const node *from_start(const node *indices, const expr *length) {
  op_check_dtype(indices, "indices", INTEGER);
  indices = op_cast(indices, TN_I64);
  const node *beyond = op_subtract(indices, op_size(indices->graph, length));
  return op_where(op_less(indices, op_number(indices, 0)), beyond, indices);
}

static const node *leading_part(const node *x, int axis, const expr *length) {
  return op_slice(x, axis, (slicing){graph_number(x->graph, 0), length, 1});
}

/* ---- Along one axis */

static const node *embedding(aten_call *call) {
  const node *table = given_array(call, "weight");
  return op_gather(table, 0, from_start(given_tensor(call, "indices"), node_dim(table, 0)));
}

static const node *index_select(aten_call *call) {
  const node *x = given_array(call, "self");
  int axis = given_axis(call, "dim", x);
  return op_gather(x, axis, from_start(given_array(call, "index"), node_dim(x, axis)));
}

static const node *gather(aten_call *call) {
  const node *x = given_array(call, "self");
  int axis = given_axis(call, "dim", x);
  return op_gather_elements(x, axis, from_start(given_array(call, "index"), node_dim(x, axis)));
}

/* For each element that a mask selects, how many it selects before that one. */
static const node *ranks_in(const node *mask) {
  const node *totals =
      op_accumulate(op_cast(flattened(mask), TN_I64), 0, (accumulation){.by = ALU_ADD});
  return op_plus(totals, -1);
}

static const node *masked_scatter(aten_call *call) {
  const node *source = flattened(given_tensor(call, "source"));
  const node *mask = op_broadcast_to(given_operand(call, "mask", TN_BOOL), result_shape(call));
  if (expr_is(node_dim(source, 0), 0)) return given_tensor(call, "self");
  const node *taken = op_gather(source, 0, op_reshape(ranks_in(mask), mask->shape));
  return op_where(mask, taken, given_tensor(call, "self"));
}

/* ---- Scattering. Indices and updates have one shape, which is x's but on the axis. */

typedef struct scattering {
  int axis;
  const node *indices, *updates;
} scattering;

static const node *scatter_with(const node *x, scattering how, bool adds) {
  return node_scatter(x, how.axis, how.indices, how.updates, adds);
}

static const node *scatter_reducing(const node *x, scattering how, alu_op by) {
  return node_scatter_by(by, x, how.axis, how.indices, how.updates);
}

static const node *count_arrivals(const node *x, scattering how, double already) {
  how.updates = node_like(how.updates, 1);
  return op_maximum(scatter_with(node_like(x, already), how, true), op_number(x, 1));
}

static alu_op given_reducer(const aten_call *call) {
  if (given_word_is(call, "reduce", "amax")) return ALU_MAX;
  if (given_word_is(call, "reduce", "amin")) return ALU_MIN;
  bool multiplies =
      given_word_is(call, "reduce", "prod") || given_word_is(call, "reduce", "multiply");
  return multiplies ? ALU_MUL : ALU_ADD;
}

static const node *combine(const aten_call *call, const node *x, scattering how) {
  if (!call->entry->number) return scatter_with(x, how, false);
  tn_dtype dtype = x->dtype == TN_BOOL ? TN_I64 : dtype_widened(x->dtype);
  x = op_cast(x, dtype);
  how.updates = op_cast(how.updates, dtype);
  alu_op by = given_reducer(call);
  bool is_included = !given_word_is(call, "include_self", "false");
  if (!is_included) {
    const node *start =
        node_literal(call->graph, dtype, alu_identity(by, dtype), how.indices->shape);
    x = scatter_with(x, (scattering){how.axis, how.indices, start}, false);
  }
  const node *y = scatter_reducing(x, how, by);
  if (!given_word_is(call, "reduce", "mean")) return y;
  return (dtype_is(dtype, FLOATING) ? op_divide : op_floor_divide)(
      y, count_arrivals(x, how, is_included));
}

/* Indices may cover only a corner of x, from `axis` on; the rest stays. */
static const node *combine_in_corner(const aten_call *call, const node *x, scattering how,
                                     int axis) {
  if (axis == node_rank(x)) return op_cast(combine(call, x, how), x->dtype);
  const expr *length = node_dim(how.indices, axis);
  if (axis == how.axis || length == node_dim(x, axis))
    return combine_in_corner(call, x, how, axis + 1);
  shape corner = shape_with(x->shape, axis, length);
  const node *pieces[] = {
      combine_in_corner(call, node_conform(leading_part(x, axis, length), &corner), how, axis + 1),
      op_slice(x, axis, (slicing){length, node_dim(x, axis), 1})};
  return op_concat(pieces, COUNT_OF(pieces), axis);
}

static const node *scatter(aten_call *call) {
  const node *x = given_array(call, "self"), *indices = given_array(call, "index");
  if (expr_is(node_element_count(indices), 0)) return x;
  op_check_rank(indices, "the index", node_rank(x), node_rank(x));
  int axis = given_axis(call, "dim", x);
  const node *updates = given_operand(call, is_given(call, "src") ? "src" : "value", x->dtype);
  for (int other = 0; other < smaller(node_rank(updates), node_rank(x)); other++) {
    updates = leading_part(updates, other, node_dim(indices, other));
  }
  scattering how = {axis, from_start(indices, node_dim(x, axis)),
                    op_broadcast_to(updates, indices->shape)};
  return combine_in_corner(call, x, how, 0);
}

/* Whole slices of x, one for each of a vector of indices. */
static scattering by_slices(const node *x, int axis, const node *indices, const node *updates) {
  shape dims = shape_with(x->shape, axis, node_dim(indices, 0));
  return (scattering){axis, op_broadcast_to(op_along(indices, axis, dims.rank), &dims),
                      op_reshape(op_cast(updates, x->dtype), &dims)};
}

/* ---- Masks. The caller has counted what they select, so that is in the shape of the result. */

/* The row-major places of the first `count` elements that are not zero. */
static const node *selected_places(const node *mask, const expr *count) {
  graph *owner = mask->graph;
  mask = op_cast(flattened(mask), TN_BOOL);
  const node *targets = op_where(mask, ranks_in(mask), op_size(owner, count));
  const node *room = node_literal(owner, TN_I64, (scalar){0}, &(shape){1, {expr_plus(count, 1)}});
  return leading_part(op_scatter(room, 0, targets, op_count(owner, node_dim(mask, 0)), false), 0,
                      count);
}

static const expr *result_length(const aten_call *call, int axis) {
  return result_shape(call)->dims[op_axis(axis, result_shape(call)->rank)];
}

static const node *nonzero(aten_call *call) {
  const node *x = given_array(call, "self");
  const node *places = selected_places(x, result_length(call, 0));
  const node *coordinates[MAX_RANK];
  for (int axis = node_rank(x) - 1; axis >= 0; axis--) {
    const node *length = op_size(call->graph, node_dim(x, axis));
    coordinates[axis] = op_remainder(places, length);
    places = op_divide(places, length);
  }
  return op_stack(coordinates, node_rank(x), 1);
}

/* The subscript, if there is just one and it is a mask; else NULL. */
static const node *lone_mask(const aten_call *call, int *first_axis) {
  node_list given = given_tensors(call, "indices");
  int count = 0;
  for (int axis = 0; axis < given.count; axis++) {
    if (!given.items[axis]) continue;
    *first_axis = axis;
    count++;
  }
  return count == 1 && given.items[*first_axis]->dtype == TN_BOOL ? given.items[*first_axis] : NULL;
}

/* ---- Subscripts */

/* The subscripted axes come together: at the first of them if they are neighbours, else in front.
 */
typedef struct subscripts {
  permutation order;
  int first, count;
  const node *indices[MAX_USER_RANK];
} subscripts;

static subscripts read_subscripts(const aten_call *call, const node *x) {
  node_list given = given_tensors(call, "indices");
  op_check_rank(x, "the input", given.count, MAX_USER_RANK);
  subscripts made = {permutation_identity(node_rank(x)), .count = 0};
  axis_set axes = 0;
  for (int axis = 0; axis < given.count; axis++) {
    if (!given.items[axis]) continue;
    if (!dtype_is(given.items[axis]->dtype, SIGNED)) {
      raise_error(TN_ERROR_UNSUPPORTED, "what a mask selects has no known size");
    }
    axes |= AXIS(axis);
    made.indices[made.count++] = op_cast(given.items[axis], TN_I64);
  }
  if (!axes) raise_error(TN_ERROR_ARGUMENT, "there is no index");
  made.first = __builtin_ctz(axes);
  if (axes == op_axes_from(made.first, made.first + made.count)) return made;
  made.first = 0;
  for (int axis = 0, front = 0, back = made.count; axis < node_rank(x); axis++) {
    made.order.from[axes & AXIS(axis) ? front++ : back++] = (uint8_t)axis;
  }
  return made;
}

/* Places along the subscripted axes of x, which has been permuted, were they one axis. */
static const node *joint_places(const node *x, subscripts *by) {
  op_broadcast(by->indices, by->count);
  shape space = shape_part(x->shape, by->first, by->count);
  const node *points = op_stack(by->indices, by->count, -1);
  return op_reshape(op_point_offsets(points, &space), by->indices[0]->shape);
}

/* Whether subscript n varies along axis n of their broadcast alone, as those of a resize do. */
static bool form_a_grid(const subscripts *by) {
  bool has_all_axes = node_rank(by->indices[0]) == by->count;
  for (int i = 0; i < by->count; i++) {
    const node *index = by->indices[i];
    if (node_rank(index) > by->count || node_rank(index) < by->count - i) return false;
    if (node_element_count(index) != node_dim(index, i - by->count)) return false;
  }
  return has_all_axes;
}

static const node *subscript(aten_call *call) {
  const node *x = given_tensor(call, "self");
  int first = 0;
  const node *mask = lone_mask(call, &first);
  if (mask) {
    op_check_rank(x, "the input", first + node_rank(mask), MAX_RANK);
    return op_gather(op_merge_axes(x, first, node_rank(mask)), first,
                     selected_places(mask, result_length(call, first)));
  }
  subscripts by = read_subscripts(call, x);
  x = node_permute(x, by.order);
  if (!form_a_grid(&by)) {
    return op_gather(op_merge_axes(x, by.first, by.count), by.first, joint_places(x, &by));
  }
  for (int i = 0; i < by.count; i++) x = op_gather(x, by.first + i, flattened(by.indices[i]));
  return x;
}

/* x[mask] = values; or NULL if the call is something else. */
static const node *put_under_mask(const aten_call *call, const node *x, const node *values) {
  int first = 0;
  const node *mask = lone_mask(call, &first);
  if (!mask) return NULL;
  op_check_rank(x, "the input", first + node_rank(mask), MAX_RANK);
  const node *joined = op_merge_axes(x, first, node_rank(mask));
  values = op_unsqueeze(values, op_axes_from(0, node_rank(joined) - node_rank(values)));
  if (expr_is(node_dim(values, first), 0)) return x;
  if (!expr_is(node_dim(values, first), 1)) values = op_gather(values, first, ranks_in(mask));
  if (given_flag(call, "accumulate")) values = op_add(joined, values);
  return op_reshape(op_where(op_along(flattened(mask), first, node_rank(joined)), values, joined),
                    x->shape);
}

static const node *put_by_subscripts(aten_call *call) {
  const node *x = given_tensor(call, "self");
  if (x->dtype == TN_BOOL && given_flag(call, "accumulate")) x = op_cast(x, TN_I64);
  const node *values = given_operand(call, "values", x->dtype);
  const node *masked = put_under_mask(call, x, values);
  if (masked) return masked;
  subscripts by = read_subscripts(call, x);
  x = node_permute(x, by.order);
  const node *places = joint_places(x, &by);
  const node *joined = op_merge_axes(x, by.first, by.count);
  values = op_broadcast_to(values, op_gather(joined, by.first, places)->shape);
  const node *y = scatter_with(joined, by_slices(joined, by.first, flattened(places), values),
                               given_flag(call, "accumulate"));
  return node_permute(op_reshape(y, x->shape), permutation_inverse(by.order, node_rank(x)));
}

/* ---- Embeddings */

static const node *is_padding(const aten_call *call, const node *indices) {
  return op_equal(indices, given_operand(call, "padding_idx", TN_I64));
}

/* How often each of `length` places is among the indices, where they count. */
static const node *tally(const node *indices, const node *counts, const expr *length) {
  const node *zeros =
      node_literal(indices->graph, counts->dtype, (scalar){0}, &(shape){1, {length}});
  return op_scatter(zeros, 0, indices, counts, true);
}

static const node *embedding_backward(aten_call *call) {
  const node *table =
      node_literal(call->graph, dtype_widened(result_dtype(call)), (scalar){0}, result_shape(call));
  op_check_rank(table, "the result", 2, 2);
  const node *indices = flattened(given_operand(call, "indices", TN_I64));
  scattering how = by_slices(table, 0, indices, given_tensor(call, "grad_output"));
  if (given_flag(call, "scale_grad_by_freq")) {
    const node *counts = tally(indices, op_number(table, 1), node_dim(table, 0));
    how.updates = op_divide(how.updates, op_along(op_gather(counts, 0, indices), 0, 2));
  }
  if (given_integer(call, "padding_idx") >= 0) {
    how.updates = op_where(is_padding(call, how.indices), op_number(table, 0), how.updates);
  }
  return scatter_with(table, how, true);
}

/* The bag of each index, and past the last offset perhaps one bag more than there are. */
static const node *bags_of(const aten_call *call, const expr *count) {
  const node *offsets = given_operand(call, "offsets", TN_I64);
  const node *starts = tally(offsets, op_number(offsets, 1), expr_plus(count, 1));
  return op_plus(leading_part(op_accumulate(starts, 0, (accumulation){.by = ALU_ADD}), 0, count),
                 -1);
}

static void set_leading_result(aten_call *call, int number, const node *value) {
  if (!wants_result(call, number)) return;
  const expr *count = shape_size(call->graph->exprs, &call->types[number].dims);
  value = flattened(value);
  padding rest = {graph_number(call->graph, 0), .after = expr_sub(count, node_dim(value, 0))};
  set_result(call, number, op_pad(value, 0, rest));
}

/* The results are the bags, each index's bag, each bag's size, and where its maxima came from. */
static const node *embedding_bag(aten_call *call) {
  enum { SUM, MEAN, MAX };
  int64_t mode = given_integer(call, "mode");
  const node *indices = given_operand(call, "indices", TN_I64);
  op_check_rank(indices, "the tensor of indices", 1, 1);
  const node *rows = op_widen(embedding(call));
  op_check_rank(rows, "the weight", 2, 2);
  const node *scales = given_optional(call, "per_sample_weights");
  if (scales) rows = op_multiply(rows, op_along(op_cast(scales, rows->dtype), 0, 2));
  const node *bags = bags_of(call, node_dim(indices, 0));
  const expr *room = node_dim(given_array(call, "offsets"), 0);
  const node *is_counted = op_not(is_padding(call, indices));
  const node *sizes = tally(bags, op_cast(is_counted, TN_I64), room);

  alu_op by = mode == MAX ? ALU_MAX : ALU_ADD;
  const node *start = node_literal(call->graph, rows->dtype, alu_identity(by, rows->dtype),
                                   &(shape){2, {room, node_dim(rows, 1)}});
  rows = op_where(op_along(is_counted, 0, 2), rows,
                  node_literal(call->graph, rows->dtype, start->as.literal, rows->shape));
  scattering how = by_slices(start, 0, bags, rows);
  const node *y = scatter_reducing(start, how, by);
  const node *sources = sizes;
  if (mode == MAX) {
    const node *is_greatest = op_equal(rows, op_gather(y, 0, bags));
    how.updates = op_where(is_greatest, op_along(indices, 0, 2), op_number(indices, 0));
    sources = scatter_reducing(op_cast(node_like(y, 0), TN_I64), how, ALU_MAX);
  }
  set_leading_result(call, 1, bags);
  set_leading_result(call, 2, sizes);
  set_leading_result(call, 3, sources);
  const node *counts = op_along(op_cast(sizes, y->dtype), 0, 2);
  y = op_where(op_equal(counts, op_number(y, 0)), op_number(y, 0),
               mode == MEAN ? op_divide(y, counts) : y);
  return leading_part(y, 0, result_length(call, 0));
}

/* ---- The gradient of a loss at its labels, as a comparison, which fuses where a scatter cannot */

static const node *label_loss_backward(aten_call *call) {
  enum { NONE, MEAN, SUM };
  const node *x = given_array(call, "self");
  int classes = node_rank(x) > 1;
  const node *labels = given_operand(call, "target", TN_I64);
  const node *is_counted = op_not_equal(labels, given_operand(call, "ignore_index", TN_I64));
  const node *share = op_negate(op_widen(given_tensor(call, "grad_output")));
  if (given_integer(call, "reduction") == MEAN) {
    share = op_divide(share, given_operand(call, "total_weight", share->dtype));
  }
  if (is_given(call, "weight")) {
    const node *known = op_where(is_counted, labels, op_number(labels, 0));
    share = op_multiply(share, op_gather(given_operand(call, "weight", share->dtype), 0, known));
  }
  share = op_unsqueeze(op_where(is_counted, share, op_number(share, 0)), AXIS(classes));
  tn_dtype narrow = node_dim(x, classes)->bounds.max <= INT32_MAX ? TN_I32 : TN_I64;
  const node *is_label = op_equal(op_cast(node_iota(call->graph, x->shape, classes), narrow),
                                  op_cast(op_unsqueeze(labels, AXIS(classes)), narrow));
  return op_where(is_label, share, op_number(share, 0));
}

const aten_operator aten_indexing[] = {
    {"embedding", .translate = embedding},
    {"index_select", .translate = index_select},
    {"gather", .translate = gather},
    {"masked_scatter", .translate = masked_scatter},
    {"scatter.src scatter.value", scatter, .number = false},
    {"scatter_add scatter_reduce.two scatter.reduce scatter.value_reduce", scatter, .number = true},
    {"nonzero", .translate = nonzero},
    {"index.Tensor _unsafe_index.Tensor", .translate = subscript},
    {"index_put _unsafe_index_put", .translate = put_by_subscripts},
    {"embedding_dense_backward", .translate = embedding_backward},
    {"_embedding_bag _embedding_bag_forward_only", .translate = embedding_bag},
    {"nll_loss_backward nll_loss2d_backward", .translate = label_loss_backward},
    {0},
};
