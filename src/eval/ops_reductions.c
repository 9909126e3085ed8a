/* Reductions, running ones, and order. */
#include "eval/ops_support.h"
#include "ops/indexing.h"
#include "ops/reductions.h"

/* ---- Reductions */

static const node *sum(const node *x, axis_set axes) {
  return op_sum(op_as_total(x), axes);
}

static const node *product(const node *x, axis_set axes) {
  return op_product(op_as_total(x), axes);
}

static const node *with_elements(const node *x, axis_set axes) {
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (!(axes & AXIS(axis)) || !expr_is(node_dim(x, axis), 0)) continue;
    raise_error(TN_ERROR_ARGUMENT, "axis %d of %s has no element to pick", axis, op_describe(x));
  }
  return x;
}

static const node *greatest(const node *x, axis_set axes) {
  return op_max(with_elements(x, axes), axes);
}

static const node *least(const node *x, axis_set axes) {
  return op_min(with_elements(x, axes), axes);
}

static const node *any(const node *x, axis_set axes) {
  return op_max(op_cast(x, TN_BOOL), axes);
}

static const node *all(const node *x, axis_set axes) {
  return op_min(op_cast(x, TN_BOOL), axes);
}

typedef struct reducing {
  const tn_axes *axes;
  reduction_op *apply;
  int correction;
} reducing;

static axis_set reduced_axes(const operation *call) {
  const tn_axes *axes = ((const reducing *)call->arguments)->axes;
  int rank = node_rank(call->operands[0]);
  int64_t storage[TN_MAX_RANK];
  return axes->count == 0 ? op_axes_from(0, rank) : op_axes(listed_axes(axes, storage), rank);
}

static const node *keep_or_drop(const operation *call, const node *reduced) {
  const reducing *how = call->arguments;
  return how->axes->keep ? reduced : op_squeeze(reduced, reduced_axes(call));
}

static const node *build_exact(const operation *call) {
  const reducing *how = call->arguments;
  return keep_or_drop(call, how->apply(call->operands[0], reduced_axes(call)));
}

static const node *build_real(const operation *call) {
  const reducing *how = call->arguments;
  const node *x = op_as_float(call->operands[0]);
  return keep_or_drop(call, op_cast(how->apply(op_widen(x), reduced_axes(call)), x->dtype));
}

#define REDUCTION(name, body, operation)                                                     \
  tn_tensor *tn_##name(tn_tensor *x, tn_axes axes) {                                         \
    return operate(#name, TN_LIST(x), body, &(reducing){.axes = &axes, .apply = operation}); \
  }

REDUCTION(sum, build_exact, sum)
REDUCTION(product, build_exact, product)
REDUCTION(max, build_exact, greatest)
REDUCTION(min, build_exact, least)
REDUCTION(any, build_exact, any)
REDUCTION(all, build_exact, all)
REDUCTION(mean, build_real, op_mean)
REDUCTION(logsumexp, build_real, op_log_sum_exp)
REDUCTION(norm, build_real, op_l2_norm)

static const node *build_variance(const operation *call) {
  const reducing *how = call->arguments;
  const node *x = op_as_float(call->operands[0]);
  return keep_or_drop(call, op_variance(x, reduced_axes(call), how->correction));
}

tn_tensor *tn_variance(tn_tensor *x, tn_axes axes, int correction) {
  return operate("variance", TN_LIST(x), build_variance,
                 &(reducing){.axes = &axes, .correction = correction});
}

/* ---- Along one axis */

typedef struct seeking {
  int axis;
  reduction_op *extreme;
} seeking;

static const node *build_extreme_index(const operation *call) {
  const seeking *how = call->arguments;
  const node *found = op_find_extreme(call->operands[0], how->axis, how->extreme, false);
  return op_squeeze(found, AXIS(op_axis(how->axis, node_rank(found))));
}

tn_tensor *tn_argmax(tn_tensor *x, int axis) {
  return operate("argmax", TN_LIST(x), build_extreme_index, &(seeking){axis, op_max});
}

tn_tensor *tn_argmin(tn_tensor *x, int axis) {
  return operate("argmin", TN_LIST(x), build_extreme_index, &(seeking){axis, op_min});
}

typedef struct running {
  int axis;
  alu_op by;
} running;

static const node *build_running(const operation *call) {
  const running *how = call->arguments;
  return op_accumulate(op_as_total(call->operands[0]), how->axis, (accumulation){.by = how->by});
}

tn_tensor *tn_cumsum(tn_tensor *x, int axis) {
  return operate("cumsum", TN_LIST(x), build_running, &(running){axis, ALU_ADD});
}

tn_tensor *tn_cumprod(tn_tensor *x, int axis) {
  return operate("cumprod", TN_LIST(x), build_running, &(running){axis, ALU_MUL});
}

/* ---- Order */

typedef struct sorting {
  int axis;
  tn_order order;
  int64_t count; /* for top_k */
} sorting;

static const node *build_argsort(const operation *call) {
  const sorting *how = call->arguments;
  const node *x = call->operands[0];
  require_choice((int)how->order, TN_DESCENDING, "order");
  if (x->dtype == TN_BOOL) x = op_cast(x, TN_U8);
  return node_sort(x, op_axis(how->axis, node_rank(x)), how->order == TN_DESCENDING);
}

static const node *build_sort(const operation *call) {
  const sorting *how = call->arguments;
  return op_gather_elements(call->operands[0], how->axis, build_argsort(call));
}

static const node *build_top_k(const operation *call) {
  const sorting *how = call->arguments;
  const node *x = call->operands[0];
  int axis = op_axis(how->axis, node_rank(x));
  const expr *count = operation_size(call, how->count);
  if (!graph_require(call->graph, expr_nonnegative(expr_sub(node_dim(x, axis), count)))) {
    raise_error(TN_ERROR_ARGUMENT, "axis %d of %s has fewer than %s elements", axis, op_describe(x),
                expr_string(count));
  }
  const node *indices =
      node_slice(build_argsort(call), axis, graph_number(call->graph, 0), 1, count);
  if (call->result_count > 1) call->results[1] = indices;
  return node_gather(x, axis, indices);
}

tn_tensor *tn_sort(tn_tensor *x, int axis, tn_order order) {
  return operate("sort", TN_LIST(x), build_sort, &(sorting){.axis = axis, .order = order});
}

tn_tensor *tn_argsort(tn_tensor *x, int axis, tn_order order) {
  return operate("argsort", TN_LIST(x), build_argsort, &(sorting){.axis = axis, .order = order});
}

tn_tensor *tn_top_k(tn_tensor *x, int axis, int64_t k, tn_tensor **indices) {
  tn_tensor *results[2];
  operation_request request = {.name = "top_k",
                               .operands = TN_LIST(x),
                               .body = build_top_k,
                               .arguments = &(sorting){axis, TN_DESCENDING, k}};
  operate_many(&request, results, indices ? 2 : 1);
  if (indices) *indices = results[1];
  return results[0];
}
