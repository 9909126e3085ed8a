/* Random steps of one primitive each. */
#include "graph/patterns.h"
#include "support/random_steps.h"

static int draw_axis(grower *g, const node *x) {
  return (int)draw(g, 0, node_rank(x) - 1);
}

static const expr *draw_number(grower *g, int64_t low, int64_t high) {
  return graph_number(g->graph, draw(g, low, high));
}

/* ---- Elementwise */

static const node *apply_alu(grower *g, const node *x) {
  static const alu_op common[] = {ALU_ADD, ALU_SUB, ALU_MUL, ALU_DIV, ALU_MAX, ALU_WHERE};
  alu_op alu = one_in(g, 3) ? common[draw(g, 0, COUNT_OF(common) - 1)]
                            : (alu_op)draw(g, 0, ALU_OP_COUNT - 1);
  if (!dtype_is(x->dtype, alu_ops[alu].dtypes) && !one_in(g, 3)) return NULL;
  x = as_one_of(g, x, alu_ops[alu].dtypes);
  bool needs_positive = alu == ALU_SQRT || alu == ALU_LOG || alu == ALU_POW;
  if (needs_positive && !one_in(g, 4)) x = node_unary(ALU_ABS, x);
  int count = alu_ops[alu].operand_count;
  int64_t place = draw(g, alu == ALU_WHERE, alu == ALU_POW ? 0 : count - 1);
  const node *operands[3] = {0};
  for (int i = 0; i < count; i++) {
    tn_dtype dtype = alu == ALU_WHERE && i == 0 ? TN_BOOL : x->dtype;
    operands[i] = i == place ? x : draw_operand(g, dtype, x->shape);
  }
  return node_alu(alu, operands);
}

static const node *mask_by_position(grower *g, const node *x) {
  static const alu_op comparisons[] = {ALU_LT, ALU_LE, ALU_EQ, ALU_NE};
  if (node_rank(x) == 0) return NULL;
  const node *sides[2];
  for (int i = 0; i < 2; i++) {
    int axis = draw_axis(g, x);
    const node *offset = node_size(g->graph, draw_number(g, -1, 1), x->shape);
    const node *base = one_in(g, 2)   ? node_iota(g->graph, x->shape, axis)
                       : one_in(g, 2) ? node_size(g->graph, node_dim(x, axis), x->shape)
                                      : offset;
    sides[i] = node_binary(one_in(g, 2) ? ALU_ADD : ALU_SUB, base, offset);
  }
  const node *mask = node_alu(comparisons[draw(g, 0, 3)], sides);
  return node_where(mask, x, draw_operand(g, x->dtype, x->shape));
}

static const node *cast(grower *g, const node *x) {
  const node *converted = node_cast(x, draw_dtype(g, ANY_DTYPE));
  return one_in(g, 4) ? node_cast(converted, x->dtype) : converted;
}

static const node *bitcast(grower *g, const node *x) {
  tn_dtype dtype = draw_dtype(g, NUMERIC);
  bool suits = !g->is_smooth && x->dtype != TN_BOOL && dtype_bytes(dtype) == dtype_bytes(x->dtype);
  return suits ? node_bitcast(x, dtype) : NULL;
}

static const node *barrier(grower *g, const node *x) {
  return one_in(g, 2) ? node_barrier(x) : NULL;
}

/* ---- Views */

/* Joins, splits and adds axes as it goes along them. */
static const node *reshape(grower *g, const node *x) {
  shape dims = {0};
  for (int axis = 0; axis < node_rank(x); axis++) {
    const expr *dim = node_dim(x, axis);
    if (one_in(g, 8)) shape_append(&dims, graph_number(g->graph, 1));
    if (dims.rank > 0 && one_in(g, 3)) dim = expr_mul(dims.dims[--dims.rank], dim);
    int64_t factor = common_divisor(expr_known_divisor(dim), draw(g, 1, 16));
    if (factor > 1 && one_in(g, 2) && dims.rank < 4) {
      bool is_outer = one_in(g, 2);
      shape_append(&dims, is_outer ? graph_number(g->graph, factor) : expr_over(dim, factor));
      dim = is_outer ? expr_over(dim, factor) : graph_number(g->graph, factor);
    }
    shape_append(&dims, dim);
  }
  if (one_in(g, 8)) dims = shape_permuted(&dims, draw_permutation(g, dims.rank));
  return node_reshape(x, &dims);
}

static const node *permute(grower *g, const node *x) {
  return node_permute(x, draw_permutation(g, node_rank(x)));
}

static const node *expand(grower *g, const node *x) {
  int axis = (int)draw(g, 0, node_rank(x));
  if (axis == node_rank(x) || !expr_is(node_dim(x, axis), 1)) {
    shape dims = shape_part(x->shape, 0, axis);
    shape_append(&dims, graph_number(g->graph, 1));
    shape_extend(&dims, x->shape, axis, node_rank(x) - axis);
    x = node_reshape(x, &dims);
  }
  shape dims = shape_with(x->shape, axis, draw_dim(g, 2 * g->budget / largest_count(x->shape)));
  return node_expand(x, &dims);
}

static const node *slice(grower *g, const node *x) {
  if (node_rank(x) == 0) return NULL;
  int axis = draw_axis(g, x);
  const expr *length = node_dim(x, axis);
  int64_t skipped = draw(g, 0, (length->bounds.min + 1) / 2);
  int64_t step = one_in(g, 2) ? 1 : draw(g, 1, 3);
  const expr *count = expr_ceil_over(expr_plus(length, -skipped), step);
  if (one_in(g, 2)) count = expr_at_most(count, draw(g, 1, largest_value(count)));
  if (one_in(g, 4)) return node_slice(x, axis, expr_plus(length, -1 - skipped), -step, count);
  return node_slice(x, axis, graph_number(g->graph, skipped), step, count);
}

static const node *take_windows(grower *g, const node *x) {
  if (node_rank(x) == 0) return NULL;
  int axis = draw_axis(g, x);
  window taps = {.length = draw(g, 1, 4)};
  taps.stride = draw(g, 1, 3);
  taps.dilation = draw(g, 1, 2);
  bool fits = (taps.length - 1) * taps.dilation < node_dim(x, axis)->bounds.min;
  return fits ? node_window(x, axis, taps) : NULL;
}

static const node *unpack(grower *g, const node *x) {
  if (node_rank(x) < 2 || !expr_is_constant(node_dim(x, -1)) || is_empty(x)) return NULL;
  int batch = (int)draw(g, 0, node_rank(x) - 2);
  int64_t width = node_dim(x, -1)->constant;
  const expr *columns = expr_plus(expr_times(node_dim(x, batch), width), -draw(g, 0, width - 1));
  bool suits = columns->bounds.min >= 0 && expr_ceil_over(columns, width) == node_dim(x, batch);
  return suits ? node_unpack(node_barrier(x), batch, columns) : NULL;
}

/* ---- Selections */

static const node *pad(grower *g, const node *x) {
  if (node_rank(x) == 0) return NULL;
  int axis = draw_axis(g, x);
  const expr *before = one_in(g, 8) ? draw_dim(g, LARGEST_M) : draw_number(g, 0, 3);
  const expr *after = draw_number(g, 0, 3);
  return node_pad(x, axis, before, after, one_in(g, 2) ? (scalar){0} : draw_scalar(g, x->dtype));
}

static const node *concat(grower *g, const node *x) {
  if (node_rank(x) == 0) return NULL;
  int axis = draw_axis(g, x);
  const node *pieces[4] = {0};
  int count = (int)draw(g, 2, 4);
  int64_t place = draw(g, 0, count - 1);
  for (int i = 0; i < count; i++) {
    const expr *length = one_in(g, 2) ? node_dim(x, axis) : draw_dim(g, LARGEST_M);
    shape dims = shape_with(x->shape, axis, length);
    if (largest_count(&dims) > 4 * g->budget) return NULL;
    pieces[i] = i == place ? x : draw_operand(g, x->dtype, &dims);
  }
  return node_concat(pieces, count, axis);
}

static const node *gather(grower *g, const node *x) {
  if (node_rank(x) == 0) return NULL;
  int axis = draw_axis(g, x);
  const expr *length = node_dim(x, axis);
  shape dims = shape_with(x->shape, axis, draw_dim(g, LARGEST_M));
  if (length->bounds.min < 1 || largest_count(&dims) > 4 * g->budget) return NULL;
  if (one_in(g, 3)) {
    const node *any = draw_operand(g, TN_I64, &dims);
    return node_gather(x, axis, node_binary(ALU_REM, any, node_size(g->graph, length, &dims)));
  }
  shape small = dims;
  for (int other = 0; other < dims.rank; other++) {
    if (one_in(g, other == axis ? 8 : 2)) small.dims[other] = graph_number(g->graph, 1);
  }
  tn_dtype dtype = draw_dtype(g, SIGNED);
  return node_gather(x, axis, node_expand(new_indices(g, dtype, &small, length), &dims));
}

static const node *scatter(grower *g, const node *x) {
  const node *picked = gather(g, x);
  if (!picked) return NULL;
  bool adds = x->dtype != TN_BOOL && one_in(g, 2);
  const node *updates = one_in(g, 3) ? picked : draw_operand(g, x->dtype, picked->shape);
  const node *base = one_in(g, 3) ? node_like(x, 0) : x;
  return node_scatter(base, picked->as.axis, picked->inputs[1], updates, adds);
}

static const node *sort(grower *g, const node *x) {
  if (node_rank(x) == 0 || x->dtype == TN_BOOL) return NULL;
  int axis = draw_axis(g, x);
  const node *order = node_sort(x, axis, one_in(g, 2));
  return one_in(g, 3) && !g->is_smooth ? order : node_gather(x, axis, order);
}

/* ---- Reductions */

static alu_op draw_reducer(grower *g, const node *x) {
  static const alu_op reducers[] = {ALU_MAX, ALU_MIN, ALU_MUL, ALU_ADD, ALU_ADD, ALU_ADD};
  return reducers[draw(g, 0, x->dtype == TN_BOOL ? 1 : COUNT_OF(reducers) - 1)];
}

static const node *reduce(grower *g, const node *x) {
  alu_op alu = draw_reducer(g, x);
  const node *reduced = node_reduce(x, alu, (axis_set)draw(g, 0, AXIS(node_rank(x)) - 1));
  return one_in(g, 3) ? node_binary(ALU_MAX, x, node_expand(reduced, x->shape)) : reduced;
}

static const node *reduce_long_rows(grower *g, const node *x) {
  if (!one_in(g, 3) || g->is_smooth) return NULL;
  int64_t lengths[3] = {draw(g, 1, 2)};
  lengths[1] = one_in(g, 2) ? 1 : draw(g, 2, 40);
  lengths[2] = draw(g, 33000, 40000) / lengths[1];
  permutation order = draw_permutation(g, 3);
  shape dims = shape_of_numbers(g->graph->exprs, 3, lengths);
  dims = shape_permuted(&dims, order);
  alu_op alu = draw_reducer(g, x);
  axis_set axes = axis_range(0, 3) & ~AXIS(permutation_inverse(order, 3).from[0]);
  return node_reduce(new_input(g, x->dtype, &dims), alu, axes);
}

static const node *scan(grower *g, const node *x) {
  alu_op alu = draw_reducer(g, x);
  return node_rank(x) > 0 ? node_scan(x, alu, draw_axis(g, x)) : NULL;
}

const weighted_step simple_steps[] = {
    {apply_alu, 40},
    {mask_by_position, 3},
    {cast, 6},
    {bitcast, 4},
    {barrier, 2},
    {reshape, 10},
    {permute, 10},
    {expand, 4},
    {slice, 8},
    {take_windows, 3},
    {unpack, 1},
    {pad, 5},
    {concat, 6},
    {gather, 5},
    {reduce, 9},
    {scan, 2},
    {reduce_long_rows, 1},
    {scatter, 4},
    {sort, 2},
    {NULL, 0},
};
