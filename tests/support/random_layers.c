/* Random steps shaped like the layers of real models, which is what passes and generators seek. */
#include <math.h>

#include "graph/patterns.h"
#include "support/random_steps.h"

enum { MOST_PRODUCTS = 400 }; /* in one step, for each element of the budget */

static const node *transposed(const node *x) {
  return node_permute(x, permutation_moving(node_rank(x), node_rank(x) - 1, node_rank(x) - 2));
}

static const node *times(const node *x, double factor) {
  return node_binary(ALU_MUL, x, node_like(x, factor));
}

static const node *multiply_matrices(const node *left, const node *right, tn_dtype result) {
  return node_contract(left, right, (contraction_axes){node_rank(left) - 2, 1, 1, 1}, result);
}

static const node *nan_to_zero(const node *x) {
  return node_where(node_binary(ALU_NE, x, x), node_like(x, 0), x);
}

static const node *reduce_and_repeat(const node *x, alu_op alu, axis_set axes) {
  return node_expand(node_reduce(x, alu, axes), x->shape);
}

const node *spell_softmax(const node *x) {
  axis_set last = AXIS(node_rank(x) - 1);
  const node *shifted = node_binary(ALU_SUB, x, reduce_and_repeat(x, ALU_MAX, last));
  const node *powers = node_unary(ALU_EXP, shifted);
  return node_binary(ALU_DIV, powers, reduce_and_repeat(powers, ALU_ADD, last));
}

const node *spell_attention(const node *fused) {
  const node *const *in = fused->inputs;
  tn_dtype wide = dtype_widened(in[QUERIES]->dtype);
  const node *x = multiply_matrices(in[QUERIES], transposed(in[KEYS]), wide);
  x = node_where(in[SCORE_KEEP], times(x, fused->as.attention.scale), node_like(x, 0));
  x = spell_softmax(node_binary(ALU_ADD, x, node_cast(in[SCORE_BIAS], wide)));
  if (fused->as.attention.zero_void_rows) x = nan_to_zero(x);
  return multiply_matrices(node_cast(x, in[VALUES]->dtype), in[VALUES], fused->dtype);
}

/* ---- Products */

/* Biases, scales and activations, with constants along the `channels` axes. */
static const node *add_epilogue(grower *g, const node *x, axis_set channels) {
  static const alu_op steps[] = {ALU_ADD, ALU_ADD, ALU_MUL, ALU_SUB, ALU_MAX};
  for (int64_t count = draw(g, 0, 3); count > 0; count--) {
    alu_op alu = steps[draw(g, 0, COUNT_OF(steps) - 1)];
    const node *other = one_in(g, 5) ? draw_operand(g, x->dtype, x->shape)
                                     : new_broadcast(g, x->dtype, x->shape, channels);
    x = one_in(g, 4) ? node_binary(alu, other, x) : node_binary(alu, x, other);
  }
  return x;
}

static const node *contract(grower *g, const node *x) {
  x = as_one_of(g, x, NUMERIC);
  int rank = node_rank(x);
  contraction_axes axes = {.depth = (int)smaller(rank, one_in(g, 2) ? 1 : draw(g, 0, 3))};
  axes.batch = one_in(g, 2) ? 0 : (int)draw(g, 0, rank - axes.depth);
  axes.rows = rank - axes.batch - axes.depth;
  axes.columns = one_in(g, 2) ? 1 : (int)draw(g, 0, 2);
  shape dims = shape_part(x->shape, 0, axes.batch);
  shape_extend(&dims, x->shape, rank - axes.depth, axes.depth);
  shape outer = shape_part(x->shape, 0, rank - axes.depth);
  int64_t room =
      smaller(4 * g->budget / largest_count(&outer), 8 * g->budget / largest_count(&dims));
  for (int i = 0; i < axes.columns; i++) {
    shape_append(&dims, draw_dim(g, room));
    room /= largest_value(dims.dims[dims.rank - 1]);
  }
  const node *right =
      one_in(g, 2) ? new_weight(g, x->dtype, &dims) : draw_operand(g, x->dtype, &dims);
  const node *product =
      node_contract(x, right, axes, one_in(g, 2) ? x->dtype : dtype_widened(x->dtype));
  return add_epilogue(g, product, ~axis_range(0, outer.rank));
}

/* Several linear layers on one value, which meet again in a concatenation. */
static const node *project(grower *g, const node *x) {
  if (node_rank(x) == 0) return NULL;
  x = as_one_of(g, x, NUMERIC);
  int last = node_rank(x) - 1;
  shape outer = shape_part(x->shape, 0, last);
  int64_t room = g->budget / larger(largest_count(&outer), largest_value(node_dim(x, last)) / 4);
  const node *results[3];
  for (int i = 0; i < COUNT_OF(results); i++) {
    shape dims = {2, {node_dim(x, last), draw_constant_dim(g, room)}};
    const node *y = node_contract(x, new_weight(g, x->dtype, &dims),
                                  (contraction_axes){0, last, 1, 1}, x->dtype);
    if (!one_in(g, 4))
      y = node_binary(ALU_ADD, y, new_broadcast(g, y->dtype, y->shape, AXIS(last)));
    results[i] = one_in(g, 6) ? node_unary(ALU_ABS, y) : y;
  }
  return node_concat(results, COUNT_OF(results), last);
}

/* ---- Images */

/* x if it can serve as one, else a new one. */
static const node *as_image(grower *g, const node *x) {
  x = as_one_of(g, x, NUMERIC);
  bool suits = node_rank(x) >= 3 && node_rank(x) <= 5 && expr_is_constant(node_dim(x, 1));
  if (suits && !one_in(g, 8)) return x;
  shape dims = {2, {one_in(g, 2) ? graph_number(g->graph, 1) : draw_dim(g, g->budget / 100)}};
  dims.dims[1] = draw_constant_dim(g, smaller(40, g->budget / 6));
  for (int64_t spatial = one_in(g, 2) ? 2 : draw(g, 1, 3); spatial > 0; spatial--) {
    shape_append(&dims, draw_dim(g, g->budget / largest_count(&dims) / (spatial * spatial)));
  }
  return new_input(g, x->dtype, &dims);
}

/* Draws taps for an axis, and pads it so that they fit. */
static window draw_taps(grower *g, const node **x, int axis, scalar padding) {
  window taps = {.length = one_in(g, 2) ? 3 : draw(g, 1, 4)};
  taps.stride = one_in(g, 2) ? 1 : draw(g, 1, 3);
  taps.dilation = 1 + one_in(g, 5);
  int64_t before = draw(g, 0, taps.length / 2);
  int64_t lacking = (taps.length - 1) * taps.dilation + 1 - node_dim(*x, axis)->bounds.min - before;
  int64_t after = larger(draw(g, 0, taps.length / 2), lacking);
  *x = node_pad(*x, axis, graph_number(g->graph, before), graph_number(g->graph, after), padding);
  return taps;
}

static const node *convolve_once(grower *g, const node *x) {
  int64_t channels = node_dim(x, 1)->constant;
  convolution how = {.groups = 1};
  if (one_in(g, 3) && channels > 0) {
    how.groups = (int)(one_in(g, 2) ? channels : common_divisor(channels, draw(g, 2, 6)));
  }
  int64_t room = 2 * g->budget * larger(channels, 1) / largest_count(x->shape) / how.groups;
  const expr *outputs = draw_constant_dim(g, how.groups > 6 ? 1 + one_in(g, 4) : smaller(room, 70));
  shape dims = {2,
                {expr_times(outputs, how.groups), graph_number(g->graph, channels / how.groups)}};
  bool is_pointwise = one_in(g, 4) && node_element_count(x)->bounds.min > 0;
  for (int axis = 2; axis < node_rank(x); axis++) {
    window taps = is_pointwise ? (window){1, 1, 1} : draw_taps(g, &x, axis, (scalar){0});
    how.strides[axis - 2] = (int)taps.stride;
    how.dilations[axis - 2] = (int)taps.dilation;
    shape_append(&dims, graph_number(g->graph, taps.length));
  }
  int64_t pixels = largest_count(x->shape) / larger(channels, 1);
  if (largest_count(&dims) > 8 * g->budget) return NULL;
  if (pixels * largest_count(&dims) > MOST_PRODUCTS * g->budget) return NULL;
  const node *filters = (one_in(g, 5) ? draw_operand : new_weight)(g, x->dtype, &dims);
  return add_epilogue(g, node_convolve(x, filters, how), AXIS(1));
}

static const node *convolve(grower *g, const node *x) {
  const node *first = convolve_once(g, as_image(g, x));
  const node *second = first && one_in(g, 2) ? convolve_once(g, first) : NULL;
  return second ? second : first;
}

static const node *pool(grower *g, const node *x) {
  x = as_image(g, x);
  int rank = node_rank(x);
  alu_op alu = one_in(g, 2) ? ALU_MAX : ALU_ADD;
  for (int axis = 2; axis < rank; axis++) {
    window taps = draw_taps(g, &x, axis, alu_identity(alu, x->dtype));
    x = node_window(x, axis, taps);
  }
  if (largest_count(x->shape) > 16 * g->budget) return NULL;
  shape dims = shape_part(x->shape, 0, rank);
  return node_reshape(node_reduce(x, alu, axis_range(rank, node_rank(x))), &dims);
}

/* ---- Rows */

static const node *softmax(grower *g, const node *x) {
  return node_rank(x) > 0 ? spell_softmax(as_one_of(g, x, FLOATING)) : NULL;
}

static const node *normalise(grower *g, const node *x) {
  if (node_rank(x) == 0) return NULL;
  x = as_one_of(g, x, FLOATING);
  axis_set axes =
      one_in(g, 2) ? AXIS(node_rank(x) - 1) : (axis_set)draw(g, 1, AXIS(node_rank(x)) - 1);
  if (one_in(g, 2)) x = node_binary(ALU_SUB, x, times(reduce_and_repeat(x, ALU_ADD, axes), 0.02));
  const node *squares = node_reduce(node_binary(ALU_MUL, x, x), ALU_ADD, axes);
  const node *spread =
      node_unary(ALU_SQRT, node_binary(ALU_ADD, squares, node_like(squares, 0.01)));
  return add_epilogue(g, node_binary(ALU_DIV, x, node_expand(spread, x->shape)), axes);
}

/* ---- Attention */

static const node *draw_mask(grower *g, const shape *dims) {
  if (one_in(g, 2)) return draw_operand(g, TN_BOOL, dims);
  return node_binary(ALU_LE, node_iota(g->graph, dims, dims->rank - 1),
                     node_iota(g->graph, dims, dims->rank - 2));
}

static const node *draw_fill(grower *g, const node *scores) {
  return node_like(scores, one_in(g, 2) ? -INFINITY : -10000);
}

static const node *draw_bias(grower *g, const node *scores) {
  if (one_in(g, 2)) return draw_operand(g, scores->dtype, scores->shape);
  const node *mask = draw_mask(g, scores->shape);
  return node_where(mask, node_like(scores, 0), draw_fill(g, scores));
}

static const node *change_scores(grower *g, const node *x) {
  int64_t kind = draw(g, 0, 5);
  if (kind == 0) return times(x, 0.75);
  if (kind == 1) return node_binary(ALU_DIV, x, node_like(x, 3));
  if (kind == 2) return node_binary(ALU_ADD, x, draw_bias(g, x));
  if (kind == 3) return node_binary(ALU_ADD, draw_bias(g, x), x);
  const node *mask = draw_mask(g, x->shape);
  const node *fill = draw_fill(g, x);
  return kind == 4 ? node_where(mask, x, fill) : node_where(node_unary(ALU_NOT, mask), fill, x);
}

static const node *with_one_batch_axis(const node *x) {
  shape batch = shape_part(x->shape, 0, node_rank(x) - 2);
  shape dims = {3, {shape_size(x->graph->exprs, &batch), node_dim(x, -2), node_dim(x, -1)}};
  return node_reshape(x, &dims);
}

static const node *attend_in_primitives(grower *g, const node *const *in, attention how) {
  tn_dtype dtype = in[QUERIES]->dtype;
  const node *queries = one_in(g, 3) ? times(in[QUERIES], 0.5) : in[QUERIES];
  const node *keys = times(transposed(in[KEYS]), one_in(g, 3) ? 1.25 : 1);
  bool is_flat = one_in(g, 3);
  const node *x =
      is_flat ? multiply_matrices(with_one_batch_axis(queries), with_one_batch_axis(keys), dtype)
              : multiply_matrices(queries, keys, dtype);
  x = node_reshape(times(x, how.scale), in[SCORE_BIAS]->shape);
  for (int64_t count = draw(g, 0, 3); count > 0; count--) x = change_scores(g, x);
  if (is_flat) x = with_one_batch_axis(x);
  x = node_cast(spell_softmax(node_cast(x, dtype_widened(dtype))), dtype);
  if (how.zero_void_rows) x = nan_to_zero(x);
  return multiply_matrices(x, is_flat ? with_one_batch_axis(in[VALUES]) : in[VALUES], dtype);
}

static const node *attend_in_part(grower *g, const node **in, double scale) {
  attention_part which = (attention_part)draw(g, PART_LOG_TOTAL, PART_SLOPE_SUM);
  tn_dtype dtype = in[QUERIES]->dtype;
  int last = node_rank(in[QUERIES]) - 1;
  in[SCORE_BIAS] = node_cast(in[SCORE_BIAS], dtype_widened(dtype));
  if (which == PART_LOG_TOTAL) {
    shape column = shape_with(in[VALUES]->shape, last, graph_number(g->graph, 1));
    in[VALUES] = node_literal(g->graph, dtype, (scalar){0}, &column);
  } else if (which == PART_SLOPE_SUM) {
    shape left = shape_with(in[QUERIES]->shape, last, node_dim(in[VALUES], last));
    in[SLOPE_LEFT] = draw_operand(g, dtype, &left);
    in[SLOPE_RIGHT] = draw_operand(g, dtype, in[VALUES]->shape);
    in[SLOPE_OFFSET] = draw_operand(g, in[SCORE_BIAS]->dtype, in[SCORE_BIAS]->shape);
  }
  return node_attention_part(in, which, scale);
}

static const node *attend(grower *g, const node *x) {
  if (node_rank(x) < 2 || largest_value(node_dim(x, -1)) > 130) return NULL;
  x = as_one_of(g, x, FLOATING);
  int last = node_rank(x) - 1;
  int64_t rows = largest_count(x->shape) / largest_value(node_dim(x, last));
  int64_t room =
      4 * g->budget / larger(rows, largest_count(x->shape) / largest_value(node_dim(x, -2)));
  shape key_dims = shape_with(x->shape, last - 1, draw_dim(g, room));
  shape value_dims = key_dims;
  if (one_in(g, 3)) value_dims.dims[last] = draw_dim(g, largest_value(node_dim(x, last)));
  shape scores = shape_with(x->shape, last, key_dims.dims[last - 1]);
  attention how = {1 / sqrt((double)largest_value(node_dim(x, last))), one_in(g, 3)};
  tn_dtype result = one_in(g, 2) ? x->dtype : dtype_widened(x->dtype);
  const node *in[SLOPE_INPUTS] = {x, draw_operand(g, x->dtype, &key_dims)};
  /* Zeros times an infinite value are NaN, where a void row is simply zero. */
  g->has_extremes &= !how.zero_void_rows;
  in[VALUES] = (how.zero_void_rows ? new_input : draw_operand)(g, x->dtype, &value_dims);
  in[SCORE_BIAS] = node_literal(g->graph, result, (scalar){0}, &scores);
  if (one_in(g, 2)) return attend_in_primitives(g, in, how);
  in[SCORE_KEEP] = node_literal(g->graph, TN_BOOL, (scalar){.integer = true}, &scores);
  if (one_in(g, 3)) in[SCORE_KEEP] = draw_mask(g, &scores);
  if (one_in(g, 2)) in[SCORE_BIAS] = draw_bias(g, in[SCORE_BIAS]);
  return one_in(g, 3) ? attend_in_part(g, in, how.scale) : node_attention(in, how, result);
}

const weighted_step layer_steps[] = {
    {contract, 8}, {project, 2},   {convolve, 6}, {pool, 2},
    {softmax, 2},  {normalise, 3}, {attend, 6},   {NULL, 0},
};
