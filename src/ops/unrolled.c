#include "ops/unrolled.h"

#include <math.h>

#include "ops/indexing.h"
#include "ops/reductions.h"

enum { LARGEST_MATRIX = 128 };

int64_t op_fixed_length(const node *x, int axis) {
  const expr *length = node_dim(x, axis);
  if (expr_is_constant(length)) return length->constant;
  raise_error(TN_ERROR_UNSUPPORTED, "this needs a fixed length, not %s; set it with --dim",
              expr_string(length));
}

static const node *first_of(const node *x, int axis) {
  return op_pick(x, axis, graph_number(x->graph, 0));
}

static const node *rest_of(const node *x, int axis) {
  return node_slice(x, axis, graph_number(x->graph, 1), 1, expr_plus(node_dim(x, axis), -1));
}

const node *op_determinant(const node *x) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  op_check_dtype(x, "the input", FLOATING);
  int rows = node_rank(x) - 2, columns = rows + 1;
  int64_t side = op_fixed_length(x, rows);
  if (side != op_fixed_length(x, columns)) {
    raise_error(TN_ERROR_ARGUMENT, "the matrices of %s are not square", op_describe(x));
  }
  if (side > LARGEST_MATRIX) {
    raise_error(TN_ERROR_UNSUPPORTED, "a matrix may have at most %d rows", LARGEST_MATRIX);
  }
  const node *left = op_widen(x);
  const node *zero = op_number(left, 0);
  const node *product = op_product(node_like(left, 1), AXIS(rows) | AXIS(columns));
  for (; side > 0; side--) {
    const node *chosen = op_find_extreme(op_abs(first_of(left, columns)), rows, op_max, false);
    const node *top = first_of(left, rows);
    const node *row = node_gather(left, rows, op_broadcast_to(chosen, top->shape));
    const node *pivot = first_of(row, columns);
    const node *stays = op_equal(chosen, op_number(chosen, 0));
    product = op_multiply(product, op_where(stays, pivot, op_negate(pivot)));
    left = rest_of(op_where(op_equal(node_iota(x->graph, left->shape, rows), chosen), top, left),
                   rows);
    const node *factors =
        op_where(op_equal(pivot, zero), zero, op_divide(first_of(left, columns), pivot));
    left = node_barrier(rest_of(op_subtract(left, op_multiply(factors, row)), columns));
  }
  return op_cast(op_squeeze(product, AXIS(rows) | AXIS(columns)), x->dtype);
}

static const node *log_add_exp(const node *a, const node *b) {
  const node *high = op_maximum(a, b);
  const node *rest = op_log1p(op_exp(op_subtract(op_minimum(a, b), high)));
  return op_where(op_is_infinite(high, true, true), high, op_add(high, rest));
}

/* Each step doubles how far back the sums reach. */
const node *op_log_cumulative_sum_exp(const node *x, int64_t axis) {
  op_check_dtype(x, "the input", FLOATING);
  int along = op_axis(axis, node_rank(x));
  const node *sums = op_widen(x);
  for (int64_t reach = 1; reach < op_fixed_length(x, along);
       reach = saturating_multiply(reach, 2)) {
    padding shift = {graph_number(x->graph, reach), graph_number(x->graph, -reach), PAD_CONSTANT,
                     op_number(sums, -INFINITY)};
    sums = node_barrier(log_add_exp(sums, op_pad(sums, along, shift)));
  }
  return op_cast(sums, x->dtype);
}
