/* A convolution's two gradients. The image's is another convolution; the filters' is a contraction
 * of the image's windows. Both leave the channels last in memory. */
#include "graph/patterns.h"
#include "ops/elementwise.h"
#include "transform/rules.h"

static int spatial_rank(const node *convolve) {
  return node_rank(convolve) - 2;
}

static window taps_along(const node *convolve, int i) {
  const convolution *how = &convolve->as.convolve;
  return (window){node_dim(convolve->inputs[1], 2 + i)->constant, how->strides[i],
                  how->dilations[i]};
}

static const node *split_groups(const node *convolve, const node *x, int axis) {
  return op_split_axis(x, axis, graph_number(x->graph, convolve->as.convolve.groups));
}

/* Also says how many zeros were put before each spatial axis. */
static const node *remove_padding(const node *convolve, const expr **before) {
  const node *x = convolve->inputs[0];
  for (int i = spatial_rank(convolve) - 1; i >= 0; i--) {
    bool is_padded = is_zero_pad(x) && x->as.pad.axis == 2 + i;
    before[i] = is_padded ? x->as.pad.before : graph_number(x->graph, 0);
    if (is_padded) x = x->inputs[0];
  }
  return x;
}

const node *convolved_image(const node *convolve) {
  const expr *before[MAX_SPATIAL_RANK] = {0};
  return remove_padding(convolve, before);
}

/* ---- The image. Place q * stride + r of it is the sum of g[q - m] filters[m * stride + r]: a
 * convolution for each phase r, so no zeros are put between the elements of g. */

/* [groups, phases.., channels, outputs, steps..], with the steps reversed. With a stride of 1 the
 * dilation need not be spelled out. */
static const node *turn_filters(const node *y) {
  int spatial = spatial_rank(y);
  const node *filters = y->inputs[1];
  permutation order = {{0}};
  order.from[1 + spatial] = 2;
  order.from[2 + spatial] = 1;
  for (int i = spatial - 1; i >= 0; i--) {
    window taps = taps_along(y, i);
    if (taps.stride == 1) taps.dilation = 1;
    filters = op_flip(split_taps_by_phase(filters, 2 + i, taps), 2 + i);
    order.from[1 + i] = (uint8_t)(4 + 2 * i);
    order.from[3 + spatial + i] = (uint8_t)(3 + 2 * i);
  }
  return node_permute(split_groups(y, filters, 0), order);
}

/* [images, groups * phases * channels, pixels..] -> [images, groups * channels, pixels * strides..]
 */
static const node *interleave_phases(const node *y, const node *x, const node *turned_filters) {
  int spatial = spatial_rank(y);
  shape dims = shape_permuted(x->shape, to_channels_last(node_rank(x)));
  dims.rank--;
  shape_extend(&dims, turned_filters->shape, 0, 2 + spatial);
  permutation order = {{0}};
  for (int i = 0; i < spatial; i++) {
    order.from[1 + 2 * i] = (uint8_t)(1 + i);
    order.from[2 + 2 * i] = (uint8_t)(2 + spatial + i);
  }
  order.from[1 + 2 * spatial] = (uint8_t)(1 + spatial);
  order.from[2 + 2 * spatial] = (uint8_t)(2 + 2 * spatial);
  x = node_permute(node_reshape(node_permute(x, to_channels_last(node_rank(x))), &dims), order);
  for (int i = 0; i < spatial; i++) x = interleave_by_phase(x, 1 + i, taps_along(y, i).stride);
  return node_permute(op_merge_axes(x, 1 + spatial, 2), to_channels_first(node_rank(y)));
}

/* g is padded or cropped so that only the q which touch the image itself are computed. */
static const node *pull_to_image(const node *y, const node *g) {
  int spatial = spatial_rank(y);
  const expr *before[MAX_SPATIAL_RANK] = {0};
  const node *image = remove_padding(y, before);
  const node *filters = turn_filters(y);
  convolution how = {.groups = y->as.convolve.groups};
  for (int i = 0; i < spatial; i++) {
    window taps = taps_along(y, i);
    how.strides[i] = 1;
    how.dilations[i] = taps.stride == 1 ? (int)taps.dilation : 1;
    const expr *reach =
        expr_times(expr_plus(node_dim(filters, 3 + spatial + i), -1), how.dilations[i]);
    const expr *first = expr_over(before[i], taps.stride);
    const expr *end = expr_ceil_over(expr_add(before[i], node_dim(image, 2 + i)), taps.stride);
    end = expr_max(end, expr_plus(first, 1)); /* the image may be empty, but no convolution is */
    const expr *front = expr_sub(reach, first);
    const expr *back = expr_sub(end, node_dim(g, 2 + i));
    const node *padded =
        node_pad(g, 2 + i, expr_at_least(front, 0), expr_at_least(back, 0), (scalar){0});
    g = node_slice(padded, 2 + i, expr_sub(expr_at_least(front, 0), front), 1,
                   expr_add(expr_sub(end, first), reach));
  }
  g = interleave_phases(y, node_convolve(g, op_merge_axes(filters, 0, 2 + spatial), how), filters);
  for (int i = 0; i < spatial; i++) {
    const expr *start = expr_modulo(before[i], taps_along(y, i).stride);
    g = node_slice(g, 2 + i, start, 1, node_dim(image, 2 + i));
  }
  return g;
}

/* ---- The filters */

/* [images, pixels.., taps.., groups, channels]. The pads stay above the permutation, where a kernel
 * reads them freely. */
static const node *take_patches(const node *y) {
  int spatial = spatial_rank(y);
  const expr *before[MAX_SPATIAL_RANK] = {0};
  const node *x = node_permute(remove_padding(y, before), to_channels_last(node_rank(y)));
  for (int i = 0; i < spatial; i++) {
    x = place_in_zeros(x, 1 + i, before[i], node_dim(y->inputs[0], 2 + i));
  }
  for (int i = 0; i < spatial; i++) x = node_window(x, 1 + i, taps_along(y, i));
  return split_groups(y, op_move_axis(x, 1 + spatial, -1), 1 + 2 * spatial);
}

/* From g [images, pixels.., groups, outputs] to [groups, taps.., channels, outputs]. */
static const node *contract_patches(const node *patches, const node *g, int spatial) {
  for (int i = 0; i <= spatial; i++) patches = op_move_axis(patches, 0, -1);
  patches = op_move_axis(patches, spatial, 0);
  g = op_move_axis(g, -2, 0);
  contraction_axes axes = {.rows = spatial + 1, .depth = spatial + 1, .columns = 1};
  if (expr_is(node_dim(g, 0), 1)) {
    patches = op_squeeze(patches, AXIS(0));
    return op_unsqueeze(node_contract(patches, op_squeeze(g, AXIS(0)), axes, g->dtype), AXIS(0));
  }
  axes.batch = 1;
  return node_contract(patches, g, axes, g->dtype);
}

/* The same for one channel in each group, where vectors had better run along the groups. */
static const node *reduce_patches(const node *patches, const node *g, int spatial) {
  axis_set pixels = axis_range(0, 1 + spatial);
  g = op_unsqueeze(g, axis_range(1 + spatial, 1 + 2 * spatial));
  const node *products = op_multiply(op_widen(patches), op_widen(g));
  const node *sums =
      node_cast(op_squeeze(node_reduce(products, ALU_ADD, pixels), pixels), g->dtype);
  return op_unsqueeze(op_move_axis(sums, spatial, 0), AXIS(1 + spatial));
}

static const node *pull_to_filters(const node *y, const node *g) {
  int spatial = spatial_rank(y);
  const node *filters = y->inputs[1];
  g = split_groups(y, node_permute(g, to_channels_last(node_rank(y))), 1 + spatial);
  bool is_depthwise = y->as.convolve.groups > 1 && expr_is(node_dim(filters, 1), 1);
  const node *sums =
      (is_depthwise ? reduce_patches : contract_patches)(take_patches(y), g, spatial);
  return node_reshape(op_move_axis(op_move_axis(sums, -2, 1), -1, 1), filters->shape);
}

const node *pull_convolve(const node *y, const node *g, int input) {
  if (is_empty(y) || is_empty(convolved_image(y))) return NULL;
  return input == 0 ? pull_to_image(y, g) : pull_to_filters(y, g);
}

const node *spell_out_convolution(const node *convolve) {
  int spatial = spatial_rank(convolve);
  const node *patches = op_move_axis(take_patches(convolve), -2, 0);
  const node *filters = split_groups(convolve, convolve->inputs[1], 0);
  filters = op_move_axis(op_move_axis(filters, 2, -1), 1, -1);
  contraction_axes axes = {1, 1 + spatial, 1 + spatial, 1};
  const node *product = op_move_axis(node_contract(patches, filters, axes, convolve->dtype), 0, -2);
  return node_permute(op_merge_axes(product, 1 + spatial, 2), to_channels_first(2 + spatial));
}
