/* What is differentiated is the sum of all the ranks' outputs. So each rule is the transpose of the
 * whole job's operation, and every rank must apply it. */
#include "ops/collectives.h"
#include "transform/rules.h"

/* Equal extremes share evenly. */
static const node *pull_extreme(const node *y, const node *total) {
  const node *is_extreme = op_equal(y->inputs[0], y);
  const node *ties = op_sum_ranks(op_cast(is_extreme, y->dtype), y->as.collective.place);
  return op_where(is_extreme, op_divide(total, ties), op_number(y, 0));
}

const node *pull_collective(const node *y, const node *g, int input) {
  (void)input;
  collective how = y->as.collective.how;
  standing place = y->as.collective.place;
  switch (how.kind) {
    case ALL_GATHER: return op_collective(g, (collective){REDUCE_SCATTER, ALU_ADD, 0}, place);
    case REDUCE_SCATTER: return op_collective(g, (collective){ALL_GATHER, ALU_ADD, 0}, place);
    case ALL_REDUCE:
      return how.by == ALU_ADD ? op_sum_ranks(g, place) : pull_extreme(y, op_sum_ranks(g, place));
    case BROADCAST: break;
  }
  const node *rank = op_own_rank(y->graph, place);
  const node *is_root = op_equal(rank, op_number(rank, how.root));
  return op_where(is_root, op_sum_ranks(g, place), op_number(g, 0));
}
