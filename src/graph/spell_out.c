/* The definitions of attention and its parts, for whatever has no rule or plan of its own. */
#include <math.h>

#include "graph/graph.h"

static const node *reduce_rows(const node *x, alu_op alu) {
  return node_reduce(x, alu, AXIS(node_rank(x) - 1));
}

static const node *multiply(const node *left, const node *right, tn_dtype result) {
  return node_contract(left, right, (contraction_axes){node_rank(left) - 2, 1, 1, 1}, result);
}

static const node *multiply_transposed(const node *left, const node *right) {
  int rank = node_rank(right);
  right = node_permute(right, permutation_moving(rank, rank - 1, rank - 2));
  return multiply(left, right, dtype_widened(left->dtype));
}

static const node *scores_of(const node *const *inputs, double scale) {
  const node *scores = multiply_transposed(inputs[QUERIES], inputs[KEYS]);
  scores = node_binary(ALU_MUL, scores, node_like(scores, scale));
  scores = node_where(inputs[SCORE_KEEP], scores, node_like(scores, 0));
  return node_binary(ALU_ADD, scores, node_cast(inputs[SCORE_BIAS], scores->dtype));
}

static const node *exp_from(const node *scores, const node *peak) {
  return node_unary(ALU_EXP, node_binary(ALU_SUB, scores, node_expand(peak, scores->shape)));
}

/* A row that sees nothing gives -inf without log(0), whose derivative would spread NaN. */
static const node *log_total(const node *scores) {
  const node *peak = reduce_rows(scores, ALU_MAX);
  const node *is_void = node_binary(ALU_EQ, peak, node_like(peak, -INFINITY));
  const node *shift = node_where(is_void, node_like(peak, 0), peak);
  const node *total = reduce_rows(exp_from(scores, shift), ALU_ADD);
  total = node_where(is_void, node_like(peak, 1), total);
  return node_binary(ALU_ADD, peak, node_unary(ALU_LOG, total));
}

static const node *softmax(const node *scores, bool zero_void_rows) {
  const node *shares = exp_from(scores, reduce_rows(scores, ALU_MAX));
  shares = node_binary(ALU_DIV, shares, node_expand(reduce_rows(shares, ALU_ADD), shares->shape));
  if (!zero_void_rows) return shares;
  return node_where(node_binary(ALU_EQ, shares, shares), shares, node_like(shares, 0));
}

static const node *slopes(const node *const *inputs) {
  const node *products = multiply_transposed(inputs[SLOPE_LEFT], inputs[SLOPE_RIGHT]);
  const node *centred = node_binary(ALU_SUB, products, inputs[SLOPE_OFFSET]);
  return node_where(inputs[SCORE_KEEP], centred, node_like(centred, 0));
}

const node *spell_out_attention(const node *whole) {
  const node *const *inputs = whole->inputs;
  const node *shares;
  if (whole->op == OP_ATTENTION) {
    shares =
        softmax(scores_of(inputs, whole->as.attention.scale), whole->as.attention.zero_void_rows);
  } else {
    const node *scores = scores_of(inputs, whole->as.part.scale);
    if (whole->as.part.which == PART_LOG_TOTAL) return log_total(scores);
    shares = node_unary(ALU_EXP, scores);
    if (whole->as.part.which == PART_SLOPE_SUM)
      shares = node_binary(ALU_MUL, shares, slopes(inputs));
  }
  return multiply(node_cast(shares, inputs[VALUES]->dtype), inputs[VALUES], whole->dtype);
}
