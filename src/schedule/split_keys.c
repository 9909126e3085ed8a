/* When a model decodes, a few queries meet many keys, and a block for each head leaves most of a
 * GPU idle. So the keys are cut into parts that attend side by side:
 *
 *   attention(q, k, v) = sum over the parts of softmax(log totals) * attention(q, k_part, v_part)
 */
#include <math.h>

#include "schedule/matrix.h"
#include "schedule/planners.h"

enum { FEWEST_KEYS = 1024, SHORTEST_PART = 128, KEY_MULTIPLE = 64, MOST_PARTS = 32 };

static const node *cut_keys(const node *x, int axis, int64_t parts, scalar padding) {
  const expr *keys = node_dim(x, axis);
  const expr *padded = expr_times(expr_ceil_over(keys, parts * KEY_MULTIPLE), parts * KEY_MULTIPLE);
  x = node_pad(x, axis, graph_number(x->graph, 0), expr_sub(padded, keys), padding);
  return deal_out(x, axis, parts);
}

static const node *repeat(const node *x, int64_t parts) {
  shape dims = {0};
  shape_append(&dims, graph_number(x->graph, 1));
  shape_extend(&dims, x->shape, 0, node_rank(x));
  x = node_reshape(x, &dims);
  dims.dims[0] = graph_number(x->graph, parts);
  return node_expand(x, &dims);
}

static const node *across_parts(const node *x, alu_op alu, const shape *dims) {
  return node_expand(node_reduce(x, alu, AXIS(0)), dims);
}

static const node *attend_in_parts(const node *whole, int64_t parts) {
  int last = node_rank(whole) - 1;
  attention how = whole->as.attention;
  const node *const *given = whole->inputs;
  const node *in[] = {repeat(given[QUERIES], parts),
                      cut_keys(given[KEYS], last - 1, parts, (scalar){0}),
                      cut_keys(given[VALUES], last - 1, parts, (scalar){0}),
                      cut_keys(node_cast(given[SCORE_BIAS], TN_F32), last, parts,
                               scalar_of_real(TN_F32, -INFINITY)),
                      cut_keys(given[SCORE_KEEP], last, parts, (scalar){.integer = 1})};
  const node *sums = node_attention(in, (attention){how.scale, true}, TN_F32);
  shape column = shape_with(in[VALUES]->shape, last + 1, graph_number(whole->graph, 1));
  in[VALUES] = node_literal(whole->graph, in[VALUES]->dtype, (scalar){0}, &column);
  const node *totals = node_attention_part(in, PART_LOG_TOTAL, how.scale);

  const node *peaks = across_parts(totals, ALU_MAX, totals->shape);
  const node *shares = node_unary(ALU_EXP, node_binary(ALU_SUB, totals, peaks));
  shares = node_binary(ALU_DIV, shares, across_parts(shares, ALU_ADD, totals->shape));
  if (how.zero_void_rows)
    shares = node_where(node_binary(ALU_EQ, shares, shares), shares, node_like(shares, 0));
  sums = node_binary(ALU_MUL, sums, node_expand(shares, sums->shape));
  return node_cast(node_reshape(node_reduce(sums, ALU_ADD, AXIS(0)), whole->shape), whole->dtype);
}

static const node *split(const node *old, const node *rebuilt, void *state) {
  const target *machine = state;
  if (old->op != OP_ATTENTION || node_rank(old) == MAX_RANK || !shape_is_constant(old->shape) ||
      node_dim(old, -2)->constant > WARPGROUP_ROWS || !suits_warp_attention(old, machine))
    return NULL;
  if (machine->features & HAS_WARPGROUP_MATRIX && suits_vector_attention(old, machine))
    return NULL; /* its own clusters split the keys */
  const expr *keys = node_dim(old->inputs[KEYS], -2);
  int64_t heads = plan_axes_of(old, GENERATOR_WARP_ATTENTION).axes[BATCH].extent->constant;
  int64_t parts = smaller(2 * (int64_t)machine->processors / larger(heads, 1), MOST_PARTS);
  parts = smaller(parts, keys->bounds.max / SHORTEST_PART);
  bool pays = keys->bounds.max >= FEWEST_KEYS && keys->bounds.min > 0 && parts >= 4;
  return pays ? attend_in_parts(rebuilt, parts) : NULL;
}

void split_keys(function *whole, const schedule_request *request) {
  if (request->machine->warp_size) function_rewrite(whole, split, (void *)request->machine);
}
