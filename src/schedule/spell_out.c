/* Attention in simpler nodes, for the shapes that no plan of its own covers. */
#include "schedule/planners.h"

static const node *reduce_rows(const node *x, alu_op alu) {
  return node_expand(node_reduce(x, alu, AXIS(node_rank(x) - 1)), x->shape);
}

const node *spell_out_attention(const node *whole) {
  const node *const *inputs = whole->inputs;
  int rank = node_rank(whole);
  contraction_axes axes = {rank - 2, 1, 1, 1};
  tn_dtype wide = dtype_widened(whole->dtype);

  const node *keys = node_permute(inputs[KEYS], permutation_moving(rank, rank - 1, rank - 2));
  const node *scores = node_contract(inputs[QUERIES], keys, axes, wide);
  const node *zero = node_like(scores, 0);
  scores = node_binary(ALU_MUL, scores, node_like(scores, whole->as.attention.scale));
  scores = node_where(inputs[SCORE_KEEP], scores, zero);
  scores = node_binary(ALU_ADD, scores, node_cast(inputs[SCORE_BIAS], wide));

  const node *shares =
      node_unary(ALU_EXP, node_binary(ALU_SUB, scores, reduce_rows(scores, ALU_MAX)));
  shares = node_binary(ALU_DIV, shares, reduce_rows(shares, ALU_ADD));
  if (whole->as.attention.zero_void_rows) {
    shares = node_where(node_binary(ALU_EQ, shares, shares), shares, zero);
  }
  return node_contract(node_cast(shares, inputs[VALUES]->dtype), inputs[VALUES], axes,
                       whole->dtype);
}
