/* The CPU's contraction and attention, at sizes that cross every tile, chunk and block, for each
 * vector width. */
#include <math.h>
#include <string.h>

#include "ops/activations.h"
#include "ops/products.h"
#include "ops/windows.h"
#include "support/pipeline.h"

static void build_products(sketch *s) {
  static const int64_t sizes[][3] = {{1, 1700, 70}, {271, 33, 130}, {13, 1601, 17}, {5, 1, 1}};
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    const int64_t *size = sizes[i];
    shape rows = {2, {sketch_size(s, "rows", size[0]), graph_number(s->graph, size[1])}};
    const node *x = sketch_input(s, TN_F32, i % 2 ? &rows : DIMS(s, size[0], size[1]), NULL);
    const node *product = op_matmul(x, sketch_weight(s, TN_F32, DIMS(s, size[1], size[2])));
    sketch_output(s, op_relu(op_add(product, sketch_weight(s, TN_F32, DIMS(s, size[2])))));
  }
  const expr *two = graph_number(s->graph, 2);
  const expr *depth = sketch_size(s, "depth", 801);
  const node *left =
      sketch_input(s, TN_F32, &(shape){3, {two, depth, sketch_size(s, "rows", 29)}}, NULL);
  const node *right =
      sketch_input(s, TN_F32, &(shape){3, {two, sketch_size(s, "columns", 75), depth}}, NULL);
  sketch_output(s, op_matmul(op_move_axis(left, 1, 2), op_move_axis(right, 1, 2)));
  const expr *none = sketch_size(s, "none", 0);
  const node *flat = sketch_input(s, TN_F32, &(shape){2, {two, none}}, NULL);
  sketch_output(s, op_plus(op_matmul(flat, op_move_axis(flat, 0, 1)), 1));
}

static void products_of_ragged_sizes(arena *memory) {
  on_each_architecture(memory, build_products, 1e-5);
}

/* Every value of the type comes up, the ends too. */
static const node *small_integers(sketch *s, tn_dtype dtype, const shape *dims) {
  int64_t count = shape_size(s->graph->exprs, dims)->constant * dtype_bytes(dtype);
  unsigned char *bytes = NEW_ARRAY(s->memory, unsigned char, count);
  for (int64_t i = 0; i < count; i++) bytes[i] = (unsigned char)(i * i / 7 + i);
  return node_cast(sketch_input(s, dtype, dims, bytes), TN_I32);
}

static void build_integer_products(sketch *s) {
  const node *x = small_integers(s, TN_U8, DIMS(s, 13, 901));
  const node *weights = node_cast(sketch_weight(s, TN_I8, DIMS(s, 901, 35)), TN_I32);
  sketch_output(s, op_matmul(x, weights));
  const node *product =
      op_matmul(x, op_move_axis(small_integers(s, TN_I16, DIMS(s, 19, 901)), 0, 1));
  sketch_output(s, product);
  sketch_output(s, node_cast(product, TN_U8));
  filter_bank bank = {small_integers(s, TN_I8, DIMS(s, 9, 17, 3, 3)), .groups = 1};
  sliding_axis axis = {{3, 1, 1}, 1, 1};
  sketch_output(s, op_convolve(small_integers(s, TN_I8, DIMS(s, 1, 17, 6, 5)), bank,
                               &(sliding){.axes = {axis, axis}}));
}

static void products_of_small_integers(arena *memory) {
  on_each_architecture(memory, build_integer_products, 0);
  sketch *s = sketch_create(memory);
  build_integer_products(s);
  assert_non_null(strstr(sketch_listing(s, DEPTH_SOURCE, false), "dot_pairs"));
}

static void build_half_weights(sketch *s) {
  const node *x = sketch_input(s, TN_F32, DIMS(s, 7, 300), NULL);
  sketch_output(s, op_matmul(x, node_cast(sketch_weight(s, TN_F16, DIMS(s, 300, 48)), TN_F32)));
  const node *turned =
      op_move_axis(node_cast(sketch_weight(s, TN_BF16, DIMS(s, 32, 300)), TN_F32), 0, 1);
  sketch_output(s, op_matmul(x, turned));
}

static void half_weights_stay_half_in_memory(arena *memory) {
  on_each_architecture(memory, build_half_weights, 1e-5);
  sketch *s = sketch_create(memory);
  build_half_weights(s);
  const char *listing = sketch_listing(s, DEPTH_SCHEDULE, false);
  assert_non_null(strstr(listing, "f16[3, 300, 16]"));
  assert_non_null(strstr(listing, "bf16[2, 300, 16]"));
}

static void add_convolution(sketch *s, const shape *image, const shape *filters, int64_t groups,
                            sliding_axis axis) {
  const node *x = sketch_input(s, TN_F32, image, NULL);
  filter_bank bank = {sketch_weight(s, TN_F32, filters), .groups = groups};
  bank.bias = sketch_weight(s, TN_F32, &(shape){1, {filters->dims[0]}});
  sketch_output(s, op_relu(op_convolve(x, bank, &(sliding){.axes = {axis, axis, axis}})));
}

static void build_convolutions(sketch *s) {
  add_convolution(s, DIMS(s, 2, 3, 37, 29), DIMS(s, 20, 3, 7, 7), 1,
                  (sliding_axis){{7, 2, 1}, 3, 3});
  add_convolution(s, DIMS(s, 1, 200, 9, 11), DIMS(s, 72, 200, 3, 3), 1,
                  (sliding_axis){{3, 1, 2}, 2, 1});
  add_convolution(s, DIMS(s, 2, 48, 10, 7), DIMS(s, 36, 24, 3, 3), 2,
                  (sliding_axis){{3, 1, 1}, 1, 1});
  add_convolution(s, DIMS(s, 1, 40, 12, 12), DIMS(s, 40, 1, 3, 3), 40,
                  (sliding_axis){{3, 2, 1}, 1, 1});
  add_convolution(s, DIMS(s, 2, 20, 9, 14), DIMS(s, 20, 1, 5, 5), 20,
                  (sliding_axis){{5, 1, 1}, 2, 2});
  add_convolution(s, DIMS(s, 1, 24, 9, 8), DIMS(s, 32, 3, 3, 3), 8,
                  (sliding_axis){{3, 1, 1}, 1, 1});
  add_convolution(s, DIMS(s, 1, 3, 44, 48), DIMS(s, 50, 3, 4, 4), 1,
                  (sliding_axis){{4, 4, 1}, 0, 0});
}

/* Filters that are inputs: as PyTorch keeps them, and as a backward pass reads them. */
static void add_variable_convolutions(sketch *s, sliding_axis axis) {
  const node *x = sketch_input(s, TN_F32, DIMS(s, 1, 134, 10, 11), NULL);
  const node *turned = sketch_input(s, TN_F32, DIMS(s, 134, 21, 3, 3), NULL);
  filter_bank banks[] = {{sketch_input(s, TN_F32, DIMS(s, 42, 67, 3, 3), NULL), .groups = 2},
                         {op_move_axis(turned, 0, 1), .groups = 1}};
  for (int i = 0; i < COUNT_OF(banks); i++) {
    sketch_output(s, op_convolve(x, banks[i], &(sliding){.axes = {axis, axis}}));
  }
}

/* Ragged squares, channels and panels; groups; no padding; several blocks; a symbolic image; three
 * dimensions; and so many channels that few patches fit. */
static void build_winograd(sketch *s) {
  sliding_axis padded = {{3, 1, 1}, 1, 1};
  add_convolution(s, DIMS(s, 1, 70, 7, 7), DIMS(s, 40, 70, 3, 3), 1, padded);
  add_convolution(s, DIMS(s, 2, 64, 15, 18), DIMS(s, 66, 32, 3, 3), 2,
                  (sliding_axis){{3, 1, 1}, 0, 2});
  shape image = {4,
                 {sketch_size(s, "images", 3), graph_number(s->graph, 24),
                  sketch_size(s, "height", 21), sketch_size(s, "width", 26)}};
  add_convolution(s, &image, DIMS(s, 24, 24, 3, 3), 1, padded);
  add_convolution(s, DIMS(s, 1, 27, 3, 8, 7), DIMS(s, 24, 27, 3, 3, 3), 1, padded);
  add_convolution(s, DIMS(s, 1, 1100, 8, 8), DIMS(s, 17, 1100, 3, 3), 1, padded);
  add_variable_convolutions(s, padded);
}

static void convolutions_by_winograd(arena *memory) {
  on_each_architecture(memory, build_winograd, 1e-5);
  sketch *s = sketch_create(memory);
  build_winograd(s);
  int plans = 0;
  for (const char *at = sketch_listing(s, DEPTH_SCHEDULE, false);
       (at = strstr(at, "plan panel_winograd")); at++)
    plans++;
  assert_int_equal(plans, 7);
  s = sketch_create(memory);
  s->settings.winograd = false;
  build_winograd(s);
  assert_null(strstr(sketch_listing(s, DEPTH_SCHEDULE, false), "winograd"));
}

static void convolutions_of_every_kind(arena *memory) {
  on_each_architecture(memory, build_convolutions, 1e-5);
}

/* Query 0 sees nothing, and query 1 only the last key, so that whole chunks are masked. */
static void add_attention(sketch *s, int64_t queries, int64_t keys, int64_t depth,
                          bool zero_void_rows) {
  const expr *heads = graph_number(s->graph, 2);
  shape scores = {3, {heads, sketch_size(s, "queries", queries), sketch_size(s, "keys", keys)}};
  float *bias = NEW_ARRAY(s->memory, float, 2 * queries * keys);
  for (int64_t i = 0; i < 2 * queries * keys; i++)
    bias[i] = i < 2 * keys - 1 ? -INFINITY : (float)(i % keys) / 50;
  shape rows = shape_with(&scores, 2, graph_number(s->graph, depth));
  const node *inputs[SLOPE_INPUTS] = {sketch_input(s, TN_F32, &rows, NULL)};
  rows.dims[1] = scores.dims[2];
  inputs[KEYS] = sketch_input(s, TN_F32, &rows, NULL);
  rows.dims[2] = graph_number(s->graph, depth + 3);
  inputs[VALUES] = sketch_input(s, TN_F32, &rows, NULL);
  inputs[SCORE_BIAS] = sketch_input(s, TN_F32, &scores, bias);
  inputs[SCORE_KEEP] = node_cast(sketch_input(s, TN_U8, &scores, NULL), TN_BOOL);
  sketch_output(s, node_attention(inputs, (attention){0.7, zero_void_rows}, TN_F32));
  if (!zero_void_rows) return;
  inputs[SLOPE_LEFT] = sketch_input(s, TN_F32, LAST(s->whole.outputs).value->shape, NULL);
  inputs[SLOPE_RIGHT] = inputs[VALUES];
  inputs[SLOPE_OFFSET] = sketch_input(s, TN_F32, &scores, NULL);
  sketch_output(s, node_attention_part(inputs, PART_WEIGHTED_SUM, 0.7));
  sketch_output(s, node_attention_part(inputs, PART_SLOPE_SUM, 0.7));
  rows.dims[2] = graph_number(s->graph, 1);
  inputs[VALUES] = node_literal(s->graph, TN_F32, (scalar){0}, &rows);
  sketch_output(s, op_clip(node_attention_part(inputs, PART_LOG_TOTAL, 0.7),
                           op_number(inputs[VALUES], -9), NULL));
}

/* Each query sees the keys from `behind` before its own place up to `ahead` after it. */
static void add_banded_attention(sketch *s, int64_t tokens, int64_t behind, int64_t ahead) {
  const expr *count = sketch_size(s, "tokens", tokens);
  shape rows = {2, {count, graph_number(s->graph, 16)}};
  shape scores = {2, {count, count}};
  const node *distance =
      op_subtract(node_iota(s->graph, &scores, 1), node_iota(s->graph, &scores, 0));
  const node *is_seen = op_and(op_less_equal(distance, op_number(distance, (double)ahead)),
                               op_not(op_less(distance, op_number(distance, (double)-behind))));
  const node *bias = node_cast(distance, TN_F32);
  const node *x = sketch_input(s, TN_F32, &rows, NULL);
  const node *inputs[] = {x, x, x,
                          op_where(is_seen, op_number(bias, 0), op_number(bias, -INFINITY)),
                          node_like(is_seen, 1)};
  sketch_output(s, node_attention(inputs, (attention){0.5, true}, TN_F32));
}

static void build_attention(sketch *s) {
  add_banded_attention(s, 601, 70, -3);
  add_attention(s, 283, 37, 64, false);
  add_attention(s, 15, 700, 21, true);
  add_attention(s, 3, 301, 69, false);
}

static void attention_over_masked_chunks(arena *memory) {
  on_each_architecture(memory, build_attention, 1e-5);
}

TEST_MAIN(TEST(products_of_ragged_sizes), TEST(products_of_small_integers),
          TEST(half_weights_stay_half_in_memory), TEST(convolutions_of_every_kind),
          TEST(convolutions_by_winograd), TEST(attention_over_masked_chunks))
