/* The rules for contractions and for attention. */
#include <math.h>

#include "ops/reductions.h"
#include "transform/rules.h"

/* ---- Contractions */

/* [batch.., first.., second..] as [batch.., second.., first..]; `first` counts axes. */
static const node *swap_groups(const node *x, int batch, int first) {
  int rank = node_rank(x);
  permutation order = permutation_identity(rank);
  for (int i = 0; i < rank - batch; i++) {
    order.from[batch + i] = (uint8_t)(batch + (i + first) % (rank - batch));
  }
  return node_permute(x, order);
}

static bool lies_transposed(const node *x) {
  int last = node_rank(x) - 1;
  return x->op == OP_PERMUTE && x->as.order.from[last] != last;
}

/* a x b, in the order in which `model` lies in memory: a transposed weight's gradient is the
 * transposed product, so that nothing is written or read across. */
static const node *multiply_like(const node *model, const node *a, const node *b,
                                 contraction_axes axes) {
  if (!lies_transposed(model)) return node_contract(a, b, axes, model->dtype);
  contraction_axes swapped = {axes.batch, axes.columns, axes.depth, axes.rows};
  const node *product = node_contract(swap_groups(b, axes.batch, axes.depth),
                                      swap_groups(a, axes.batch, axes.rows), swapped, model->dtype);
  return swap_groups(product, axes.batch, axes.columns);
}

const node *pull_contract(const node *y, const node *g, int input) {
  contraction_axes axes = y->as.contract;
  const node *left = y->inputs[0];
  const node *right = y->inputs[1];
  g = node_cast(g, left->dtype);
  if (input == 0) {
    return multiply_like(left, g, swap_groups(right, axes.batch, axes.depth),
                         (contraction_axes){axes.batch, axes.rows, axes.columns, axes.depth});
  }
  return multiply_like(right, swap_groups(left, axes.batch, axes.rows), g,
                       (contraction_axes){axes.batch, axes.depth, axes.rows, axes.columns});
}

/* ---- Attention. With P = exp(scores - log total) and S = P * (g values^T - sum(g * y)):
 *
 *   d values = P^T g,   d queries = scale * S keys,   d keys = scale * S^T queries,   d bias = S
 *
 * The first three are ATTENTION_PARTs, which compute P again a tile at a time. */

static const node *transpose(const node *x) {
  return op_move_axis(x, -1, -2);
}

static bool keeps_last_two_axes(const node *reshape) {
  const node *x = reshape->inputs[0];
  return node_rank(x) >= 2 && node_dim(x, -1) == node_dim(reshape, -1) &&
         node_dim(x, -2) == node_dim(reshape, -2);
}

/* Transposes what a mask is computed from, so that one made of positions is never read across. */
static const node *transpose_mask(const node *x, int reach) {
  if (reach == 0) return transpose(x);
  const node *inputs[3] = {0};
  bool is_view = x->op == OP_EXPAND || (x->op == OP_RESHAPE && keeps_last_two_axes(x));
  if (!is_view && x->op != OP_ALU && x->op != OP_CAST) return transpose(x);
  for (int i = 0; i < x->input_count; i++) inputs[i] = transpose_mask(x->inputs[i], reach - 1);
  if (x->op == OP_ALU) return node_alu(x->as.alu, inputs);
  if (x->op == OP_CAST) return node_cast(inputs[0], x->dtype);
  return (x->op == OP_EXPAND ? node_expand : node_reshape)(inputs[0], transpose(x)->shape);
}

const node *attention_log_totals(const node *y) {
  const node *const *in = y->inputs;
  shape column = shape_with(in[VALUES]->shape, node_rank(y) - 1, graph_number(y->graph, 1));
  const node *unused = node_literal(y->graph, in[VALUES]->dtype, (scalar){0}, &column);
  const node *inputs[] = {in[QUERIES], in[KEYS], unused, op_widen(in[SCORE_BIAS]), in[SCORE_KEEP]};
  const node *totals = node_attention_part(inputs, PART_LOG_TOTAL, y->as.attention.scale);
  return node_where(op_equal(totals, node_like(totals, -INFINITY)), node_like(totals, 0), totals);
}

/* The inputs of the part that sums S keys, or with `by_keys` S^T queries. */
static void arrange_slopes(const node *y, const node *g, bool by_keys, const node **parts) {
  enum { MASK_REACH = 8 };
  const node *const *in = y->inputs;
  const node *bias = op_widen(in[SCORE_BIAS]);
  const node *totals = attention_log_totals(y);
  const node *offsets = op_sum(op_multiply(op_widen(g), op_widen(y)), AXIS(node_rank(y) - 1));
  parts[SCORE_KEEP] = in[SCORE_KEEP];
  if (by_keys) {
    parts[SCORE_KEEP] = transpose_mask(in[SCORE_KEEP], MASK_REACH);
    bias = transpose_mask(bias, MASK_REACH);
    totals = transpose(totals);
    offsets = transpose(offsets);
  }
  parts[QUERIES] = in[by_keys ? KEYS : QUERIES];
  parts[KEYS] = parts[VALUES] = in[by_keys ? QUERIES : KEYS];
  parts[SCORE_BIAS] = op_subtract(bias, totals);
  parts[by_keys ? SLOPE_RIGHT : SLOPE_LEFT] = node_cast(g, in[VALUES]->dtype);
  parts[by_keys ? SLOPE_LEFT : SLOPE_RIGHT] = in[VALUES];
  parts[SLOPE_OFFSET] = node_expand(offsets, bias->shape);
}

static const node *multiply_transposed(const node *a, const node *b) {
  contraction_axes axes = {node_rank(a) - 2, 1, 1, 1};
  return node_contract(a, transpose(b), axes, dtype_widened(a->dtype));
}

/* S itself, which is as large as the scores. */
static const node *spell_out_slopes(const node *const *parts, double scale) {
  const node *scores = op_times(multiply_transposed(parts[QUERIES], parts[KEYS]), scale);
  scores = op_add(node_where(parts[SCORE_KEEP], scores, node_like(scores, 0)), parts[SCORE_BIAS]);
  const node *products = multiply_transposed(parts[SLOPE_LEFT], parts[SLOPE_RIGHT]);
  return op_multiply(op_subtract(products, parts[SLOPE_OFFSET]), op_exp(scores));
}

const node *pull_attention(const node *y, const node *g, int input) {
  double scale = y->as.attention.scale;
  const node *parts[SLOPE_INPUTS];
  arrange_slopes(y, g, input == KEYS || input == VALUES, parts);
  const node *share;
  if (input == VALUES) {
    parts[VALUES] = parts[SLOPE_RIGHT];
    share = node_attention_part(parts, PART_WEIGHTED_SUM, scale);
  } else if (input == SCORE_BIAS) {
    share = spell_out_slopes(parts, scale);
  } else {
    share = op_times(node_attention_part(parts, PART_SLOPE_SUM, scale), scale);
  }
  return node_cast(share, y->inputs[input]->dtype);
}
