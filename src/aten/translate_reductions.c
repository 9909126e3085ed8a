/* Reductions, running totals and sorting. */
#include <math.h>

#include "aten/call.h"
#include "ops/indexing.h"

/* No axis means all of them. */
static axis_set reduced_axes(const aten_call *call, const node *x) {
  number_list axes = given_integers(call, "dim");
  return axes.count ? op_axes(axes, node_rank(x)) : op_axes_from(0, node_rank(x));
}

/* Bools are added and multiplied as numbers. */
static const node *promoted_input(const aten_call *call) {
  const node *x = op_cast(given_array(call, "self"), result_dtype(call));
  return x->dtype == TN_BOOL ? op_cast(x, TN_I64) : x;
}

static const node *reduce(aten_call *call) {
  const node *x = promoted_input(call);
  return call->entry->reduction(x, reduced_axes(call, x));
}

/* Here an empty list means no axis. */
static const node *reduce_truths(aten_call *call) {
  const node *x = op_cast(given_array(call, "self"), TN_BOOL);
  bool is_idle = is_given(call, "dim") && given_integers(call, "dim").count == 0;
  return is_idle ? x : call->entry->reduction(x, reduced_axes(call, x));
}

/* The mean is a second result, for those that have one. */
static const node *variance(aten_call *call) {
  const node *x = op_widen(promoted_input(call));
  axis_set axes = reduced_axes(call, x);
  const node *mean = op_mean(x, axes);
  const node *correction =
      is_given(call, "correction") ? given_operand(call, "correction", x->dtype) : op_number(x, 1);
  const node *freedom = op_subtract(op_reduced_count(x, axes), correction);
  set_result(call, 1, mean);
  return op_divide(op_sum_of_squares(op_subtract(x, mean), axes),
                   op_maximum(freedom, op_number(x, 0)));
}

static const node *norm_of(const node *x, axis_set axes, double power) {
  if (power == 0) return op_sum(op_cast(op_cast(x, TN_BOOL), x->dtype), axes);
  if (power == 1) return op_l1_norm(x, axes);
  if (power == 2) return op_l2_norm(x, axes);
  if (isinf(power)) return (power > 0 ? op_max : op_min)(op_abs(x), axes);
  return op_lp_norm(x, axes, power);
}

static const node *vector_norm(aten_call *call) {
  const node *x = op_widen(promoted_input(call));
  return norm_of(x, reduced_axes(call, x), given_real(call, "ord"));
}

/* ---- Distances between rows */

static const node *distances(const aten_call *call, const node *a, const node *b) {
  const node *differences = op_subtract(op_widen(a), op_widen(b));
  return norm_of(differences, AXIS(node_rank(differences) - 1), given_real(call, "p"));
}

static const node *all_distances(aten_call *call) {
  const node *a = given_array(call, "x1"), *b = given_array(call, "x2");
  op_check_rank(b, "x2", 2, MAX_RANK);
  return distances(call, op_unsqueeze(a, AXIS(node_rank(a) - 1)),
                   op_unsqueeze(b, AXIS(node_rank(b) - 2)));
}

/* Counted from the end, pair k is in the row r that has r (r + 1) / 2 <= k pairs after it. */
static const node *pair_distances(aten_call *call) {
  const node *x = given_array(call, "self");
  const node *back =
      op_flip(op_count(call->graph, shape_size(call->graph->exprs, result_shape(call))), 0);
  const node *root = op_sqrt(op_plus(op_times(op_cast(back, TN_F64), 8), 1));
  const node *row = op_cast(op_times(op_plus(root, -1), 0.5), TN_I64);
  const node *after = op_divide(op_multiply(row, op_plus(row, 1)), op_number(row, 2));
  return distances(call, op_gather(x, 0, op_subtract(op_number(row, -2), row)),
                   op_gather(x, 0, op_plus(op_subtract(after, back), -1)));
}

/* ---- Extremes and order */

static const node *place_of_extreme(aten_call *call) {
  const node *x = given_array(call, "self");
  if (is_given(call, "dim")) {
    return op_find_extreme(x, given_integer(call, "dim"), call->entry->reduction, false);
  }
  const node *place = op_find_extreme(flattened(x), 0, call->entry->reduction, false);
  return op_reshape(place, result_shape(call));
}

static const node *extreme_with_place(aten_call *call) {
  const node *x = given_array(call, "self");
  set_result(call, 1, place_of_extreme(call));
  return call->entry->reduction(x, AXIS(given_axis(call, "dim", x)));
}

static const node *accumulate(aten_call *call) {
  accumulation how = {.by = (alu_op)call->entry->number};
  return op_accumulate(promoted_input(call), given_integer(call, "dim"), how);
}

static const node *sort(aten_call *call) {
  const node *x = given_array(call, "self");
  int axis = given_axis(call, "dim", x);
  bool descends = given_flag(call, "descending") || given_flag(call, "largest");
  const node *places = node_sort(x->dtype == TN_BOOL ? op_cast(x, TN_U8) : x, axis, descends);
  if (is_given(call, "k")) {
    places =
        op_slice(places, axis, (slicing){graph_number(call->graph, 0), given_size(call, "k"), 1});
  }
  set_result(call, 1, places);
  return node_gather(x, axis, places);
}

const aten_operator aten_reductions[] = {
    {"sum sum.dim_IntList", reduce, .reduction = op_sum},
    {"prod prod.dim_int", reduce, .reduction = op_product},
    {"mean mean.dim", reduce, .reduction = op_mean},
    {"max amax", reduce, .reduction = op_max},
    {"min amin", reduce, .reduction = op_min},
    {"logsumexp", reduce, .reduction = op_log_sum_exp},
    {"any any.dim any.dims", reduce_truths, .reduction = op_max},
    {"all all.dim all.dims", reduce_truths, .reduction = op_min},
    {"var.correction var_mean.correction", .translate = variance},
    {"linalg_vector_norm", .translate = vector_norm},
    {"_cdist_forward", .translate = all_distances},
    {"_pdist_forward", .translate = pair_distances},
    {"argmax", place_of_extreme, .reduction = op_max},
    {"argmin", place_of_extreme, .reduction = op_min},
    {"max.dim", extreme_with_place, .reduction = op_max},
    {"min.dim", extreme_with_place, .reduction = op_min},
    {"cumsum", accumulate, .number = ALU_ADD},
    {"cumprod", accumulate, .number = ALU_MUL},
    {"sort sort.stable topk", .translate = sort},
    {0},
};
