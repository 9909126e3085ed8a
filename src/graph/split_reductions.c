/* reduce(x [1, 1000000])  ->  reduce(reduce(x [1, 200, 5000], axis 2), axis 1)
 *
 * A kernel gives each result of a reduction to one thread or block, so a few long rows leave the
 * machine idle. Partial results also keep a long sum accurate. A reduction across memory, such as
 * the sum of each channel, is cut into parts that stay in the cache while their channels take
 * turns. */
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
  x = cut_axis(x, axis, parts, alu);
  x = node_reduce(x, alu, (axes & ~axis_range(0, axis)) << 1);
  x = node_reduce(x, alu, axes & axis_range(0, axis + 1));
  return node_reshape(node_cast(x, old->dtype), old->shape);
}

void split_reductions(function *whole, int64_t wanted_rows) {
  function_rewrite(whole, split_reduction, &wanted_rows);
}
