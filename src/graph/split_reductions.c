/* reduce(x [1, 1000000])  ->  reduce(reduce(x [1, 200, 5000], axis 2), axis 1)
 *
 * A kernel gives each result of a reduction to one thread or block, so a few long rows leave the
 * machine idle. Partial results also keep a long sum accurate. A reduction across memory, such as
 * the sum of each channel, is cut into parts that stay in the cache while their channels take
 * turns. The parts of a variance are joined as in Welford's and Chan's algorithms, so that it reads
 * memory once, in the same pass as the mean. */
#include "graph/passes.h"
#include "graph/patterns.h"

enum {
  FEWEST_COLUMNS_TO_SPLIT = 32768,
  SHORTEST_PART = 4096,
  MOST_PARTS = 4096,
  FEWEST_ACROSS_TO_SPLIT = 1024,
  ELEMENTS_IN_CACHE = 8192,
  PART_MULTIPLE = 64, /* whole vectors, where the last axis is padded anyway */
};

/* The length of each of about `parts` pieces of an axis. One that divides it needs no padding. */
static int64_t choose_part_length(int64_t length, int64_t parts, bool is_last_axis) {
  for (int64_t count = parts; 2 * count > parts; count--) {
    if (length % count == 0) return length / count;
  }
  return round_up(ceil_divide(length, parts), is_last_axis ? PART_MULTIPLE : 1);
}

/* [.., length, ..] -> [.., parts, length / parts, ..], padded with what changes no result. */
static const node *cut_axis(const node *x, int axis, int64_t parts, alu_op alu) {
  graph *owner = x->graph;
  int64_t length = node_dim(x, axis)->constant;
  int64_t part = choose_part_length(length, parts, axis == node_rank(x) - 1);
  shape dims = shape_part(x->shape, 0, axis);
  shape_append(&dims, graph_number(owner, ceil_divide(length, part)));
  shape_append(&dims, graph_number(owner, part));
  shape_extend(&dims, x->shape, axis + 1, node_rank(x) - axis - 1);
  const expr *padding = graph_number(owner, round_up(length, part) - length);
  x = node_pad(x, axis, graph_number(owner, 0), padding, alu_identity(alu, x->dtype));
  return node_reshape(x, &dims);
}

/* 0 if that is not a constant. */
static int64_t count_columns(const node *reduce) {
  const expr *columns = graph_number(reduce->graph, 1);
  for (int axis = 0; axis < node_rank(reduce); axis++) {
    if (!(reduce->as.reduce.axes & AXIS(axis))) continue;
    columns = expr_mul(columns, node_dim(reduce->inputs[0], axis));
  }
  return expr_is_constant(columns) ? columns->constant : 0;
}

/* 0 to leave the reduction whole. */
static int64_t count_parts(const node *reduce, int64_t wanted_rows) {
  int64_t columns = count_columns(reduce);
  int64_t spacing = 1; /* of the elements of a row */
  for (int axis = node_rank(reduce) - 1; !(reduce->as.reduce.axes & AXIS(axis)); axis--) {
    spacing =
        smaller(spacing * clamp(expr_estimate(node_dim(reduce, axis)), 1, INT32_MAX), INT32_MAX);
  }
  if (spacing >= 8 && columns >= FEWEST_ACROSS_TO_SPLIT) {
    return smaller(columns / clamp(ELEMENTS_IN_CACHE / spacing, 32, 256), MOST_PARTS);
  }
  bool has_few_rows = expr_estimate(node_element_count(reduce)) <= wanted_rows / 2;
  return has_few_rows && columns >= FEWEST_COLUMNS_TO_SPLIT
             ? smaller(columns / SHORTEST_PART, MOST_PARTS)
             : 0;
}

/* If a reduction adds up (x - m)^2, with one m for each result: x - m. */
static const node *squared_deviation(const node *reduce) {
  const node *square = reduce->inputs[0];
  if (reduce->as.reduce.alu != ALU_ADD || reduce->dtype != TN_F32) return NULL;
  if (!node_is_alu(square, ALU_MUL) || square->inputs[0] != square->inputs[1]) return NULL;
  const node *deviation = square->inputs[0];
  bool is_centred = node_is_alu(deviation, ALU_SUB) && deviation->inputs[1]->op == OP_EXPAND &&
                    deviation->inputs[1]->inputs[0]->shape == reduce->shape;
  return is_centred ? deviation : NULL;
}

static const node *square_of_difference(const node *x, const node *repeated) {
  const node *difference = node_binary(ALU_SUB, x, node_expand(repeated, x->shape));
  return node_binary(ALU_MUL, difference, difference);
}

/* For each part, sum (x - m)^2 = sum (x - its mean)^2 + its length * (its mean - m)^2. */
static const node *sum_deviations(const node *parts, axis_set within, const node *centre) {
  const node *sums = node_reduce(parts, ALU_ADD, within);
  const node *length = node_like(sums, (double)count_columns(sums));
  const node *means = node_binary(ALU_DIV, sums, length);
  const node *spread = node_reduce(square_of_difference(parts, means), ALU_ADD, within);
  return node_binary(ALU_ADD, spread,
                     node_binary(ALU_MUL, square_of_difference(means, centre), length));
}

/* The outer reduced axes wait for the second stage. The one that would give too many parts is cut.
 */
static const node *split_reduction(const node *old, const node *rebuilt, void *state) {
  int64_t wanted_rows = *(const int64_t *)state;
  if (old->op != OP_REDUCE || node_rank(old) == MAX_RANK) return NULL;
  int64_t parts = count_parts(old, wanted_rows);
  if (parts == 0) return NULL;
  alu_op alu = old->as.reduce.alu;
  axis_set axes = old->as.reduce.axes;
  const node *x = node_cast(rebuilt->inputs[0], dtype_widened(old->dtype));
  int axis = 0;
  for (; !(axes & AXIS(axis)) || node_dim(x, axis)->constant <= parts; axis++) {
    if (axes & AXIS(axis)) parts /= node_dim(x, axis)->constant;
  }
  axis_set within = (axes & ~axis_range(0, axis)) << 1;
  const node *cut = cut_axis(x, axis, parts, alu);
  const node *deviation = squared_deviation(rebuilt);
  if (deviation && node_element_count(cut) == node_element_count(x)) {
    const node *centre = cut_axis(deviation->inputs[1]->inputs[0], axis, 1, alu);
    x = sum_deviations(cut_axis(deviation->inputs[0], axis, parts, alu), within, centre);
  } else {
    x = node_reduce(cut, alu, within);
  }
  x = node_reduce(x, alu, axes & axis_range(0, axis + 1));
  return node_reshape(node_cast(x, old->dtype), old->shape);
}

void split_reductions(function *whole, int64_t wanted_rows) {
  function_rewrite(whole, split_reduction, &wanted_rows);
}
