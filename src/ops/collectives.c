#include "ops/collectives.h"

/* One that both MPI and NCCL can combine. */
static tn_dtype carried_dtype(tn_dtype dtype) {
  if (dtype_is(dtype, FLOATING)) return dtype_widened(dtype);
  return dtype_bytes(dtype) < 4 ? TN_I32 : dtype;
}

static void check_arguments(const node *x, collective how, int ranks) {
  if (collective_reduces(how)) op_check_dtype(x, "the input", NUMERIC);
  if (how.kind == ALL_GATHER || how.kind == REDUCE_SCATTER) {
    op_check_rank(x, "the input", 1, MAX_RANK);
  }
  if (how.root < 0 || how.root >= ranks) {
    raise_error(TN_ERROR_ARGUMENT, "the root is %d, but the ranks are 0 to %d", how.root,
                ranks - 1);
  }
}

const node *op_collective(const node *x, collective how, standing place) {
  check_arguments(x, how, (int)larger(place.size, 1));
  if (place.size == 0) return x;
  const node *sent = collective_reduces(how) ? op_cast(x, carried_dtype(x->dtype)) : x;
  if (how.kind == REDUCE_SCATTER) {
    sent = op_split_axis(sent, 0, graph_number(x->graph, place.size));
  }
  const node *got = node_collective(sent, (participation){how, place, x->graph->node_count, 0});
  return op_cast(how.kind == REDUCE_SCATTER ? op_squeeze(got, AXIS(0)) : got, x->dtype);
}

const node *op_own_rank(graph *owner, standing place) {
  return node_barrier(op_size(owner, graph_number(owner, place.rank)));
}

const node *op_sum_ranks(const node *x, standing place) {
  return op_collective(x, (collective){ALL_REDUCE, ALU_ADD, 0}, place);
}

const node *op_stack_ranks(const node *x, standing place) {
  return op_collective(op_unsqueeze(x, AXIS(0)), (collective){ALL_GATHER, ALU_ADD, 0}, place);
}

/* The three travel in one bucket. Deviations are taken from the joint mean, so nothing cancels. */
moments op_pool_moments(moments own, const node **count, standing place) {
  const node *means = op_stack_ranks(own.mean, place);
  const node *variances = op_stack_ranks(own.variance, place);
  const node *counts = op_unsqueeze(op_stack_ranks(*count, place), AXIS(1));
  const node *total = op_sum(counts, AXIS(0));
  const node *shares = op_divide(counts, total);
  const node *mean = op_sum(op_multiply(means, shares), AXIS(0));
  const node *apart = op_subtract(means, mean);
  const node *spreads = op_add(variances, op_multiply(apart, apart));
  const node *variance = op_sum(op_multiply(spreads, shares), AXIS(0));
  *count = op_squeeze_all(total);
  return (moments){op_squeeze(mean, AXIS(0)), op_squeeze(variance, AXIS(0))};
}
