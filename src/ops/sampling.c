/* A sample is a weighted sum of pixels. Each pixel is read as a row of channels, so that one loaded
 * index serves whole vectors. */
#include "ops/sampling.h"

#include <math.h>

#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/reductions.h"

/* Both are [.., taps]. */
typedef struct taps {
  const node *offsets, *weights;
} taps;

static const node *with_last_axis(const node *x) {
  return op_unsqueeze(x, AXIS(node_rank(x)));
}

static const node *size_like(const node *model, const expr *size) {
  return op_cast(op_size(model->graph, size), model->dtype);
}

static const node *count_like(const node *model, const expr *count) {
  return op_cast(op_count(model->graph, count), model->dtype);
}

static const node *pick(const node *x, int axis, int64_t index) {
  return op_squeeze(op_pick(x, axis, graph_number(x->graph, index)), AXIS(axis));
}

static const node *is_between(const node *x, const node *low, const node *high) {
  return op_and(op_less_equal(low, x), op_less_equal(x, high));
}

static const node *all_pairs(binary_op *combine, const node *outer, const node *inner) {
  const node *pairs =
      combine(with_last_axis(outer), op_unsqueeze(inner, AXIS(node_rank(inner) - 1)));
  return op_merge_axes(pairs, node_rank(pairs) - 2, 2);
}

/* Extends taps by those along a further axis. */
static taps cross(taps outer, taps inner, const expr *length) {
  const node *starts = op_multiply(outer.offsets, op_size(outer.offsets->graph, length));
  return (taps){all_pairs(op_add, starts, inner.offsets),
                all_pairs(op_multiply, outer.weights, inner.weights)};
}

static taps choosing_images(const node *images, const node *weight_model) {
  return (taps){with_last_axis(images), with_last_axis(op_number(weight_model, 1))};
}

/* [.., taps, channels] */
static const node *weighted_pixels(const node *x, taps at) {
  op_check_dtype(x, "the input", FLOATING);
  const node *rows = op_merge_axes(op_move_axis(op_widen(x), 1, -1), 0, node_rank(x) - 1);
  const node *weights = node_barrier(op_cast(at.weights, rows->dtype));
  return op_multiply(op_gather(node_barrier(rows), 0, node_barrier(at.offsets)),
                     with_last_axis(weights));
}

static const node *over_taps(reduction_op *reduce, const node *pixels) {
  axis_set axis = AXIS(node_rank(pixels) - 2);
  return op_squeeze(reduce(pixels, axis), axis);
}

/* ---- Grids */

static const node *reflect(const node *places, const expr *length, bool aligns_corners) {
  double margin = aligns_corners ? 0 : 0.5;
  const node *period =
      size_like(places, expr_at_least(expr_times(expr_plus(length, -aligns_corners), 2), 1));
  const node *phase = op_remainder(op_abs(op_plus(places, margin)), period);
  return op_plus(op_minimum(phase, op_subtract(period, phase)), -margin);
}

/* For places in pixels. */
static taps taps_along(const node *places, const expr *length, grid_rules how) {
  bool reflects = how.beyond == BEYOND_REFLECTION;
  const node *pixels, *weights;
  places = with_last_axis(places);
  if (how.method == INTERPOLATE_NEAREST) {
    pixels = op_round(reflects ? reflect(places, length, how.aligns_corners) : places);
    weights = node_like(pixels, 1);
  } else {
    int64_t reach = how.method == INTERPOLATE_LINEAR ? 1 : 2;
    const node *steps = count_like(places, graph_number(places->graph, 2 * reach));
    pixels = op_add(op_floor(places), op_plus(steps, (double)(1 - reach)));
    weights = op_tap_weights(op_abs(op_subtract(pixels, places)),
                             &(resampling){how.method, .cubic_slope = -0.75});
    if (reflects) pixels = reflect(pixels, length, how.aligns_corners);
  }
  const node *zero = op_number(pixels, 0);
  const node *last = size_like(pixels, expr_plus(length, -1));
  if (how.beyond == BEYOND_ZEROS) weights = op_where(is_between(pixels, zero, last), weights, zero);
  return (taps){op_cast(op_clip(pixels, zero, last), TN_I64), weights};
}

/* Places [images, points] along each spatial axis, in pixels, give [images, points, channels]. */
static const node *sample(const node *x, const node *const *places, grid_rules how) {
  taps at = choosing_images(with_last_axis(op_count(x->graph, node_dim(x, 0))), places[0]);
  for (int axis = 2; axis < node_rank(x); axis++) {
    at = cross(at, taps_along(places[axis - 2], node_dim(x, axis), how), node_dim(x, axis));
  }
  return over_taps(op_sum, weighted_pixels(x, at));
}

static void check_agreement(bool holds, const char *role, const node *given, const node *x) {
  if (holds) return;
  raise_error(TN_ERROR_ARGUMENT, "%s %s cannot go with the input %s", role, op_describe(given),
              op_describe(x));
}

const node *op_grid_sample(const node *x, const node *grid, grid_rules how) {
  int spatial = op_spatial_rank(x);
  graph *owner = x->graph;
  op_check_dtype(grid, "the grid", FLOATING);
  check_agreement(node_rank(grid) == node_rank(x) &&
                      op_same_size(owner, node_dim(grid, 0), node_dim(x, 0)) &&
                      op_same_size(owner, node_dim(grid, -1), graph_number(owner, spatial)),
                  "the grid", grid, x);
  const node *points = op_merge_axes(op_widen(grid), 1, spatial);
  const node *places[MAX_SPATIAL_RANK] = {0};
  for (int i = 0; i < spatial; i++) {
    const node *span = size_like(points, expr_plus(node_dim(x, 2 + i), -how.aligns_corners));
    const node *doubled = op_multiply(op_plus(pick(points, 2, spatial - 1 - i), 1), span);
    places[i] = op_times(op_plus(doubled, how.aligns_corners - 1), 0.5);
  }
  shape dims = shape_part(x->shape, 0, 2);
  shape_extend(&dims, grid->shape, 1, spatial);
  return op_cast(op_reshape(op_move_axis(sample(x, places, how), 2, 1), &dims), x->dtype);
}

const node *op_affine_grid(const node *matrices, const shape *spatial, bool aligns_corners) {
  op_check_rank(matrices, "the tensor of matrices", 3, 3);
  op_check_dtype(matrices, "the matrices", FLOATING);
  int count = spatial->rank;
  const node *wide = op_unsqueeze(op_widen(matrices), op_axes_from(1, 1 + count));
  const node *grid = pick(wide, count + 2, count);
  for (int axis = 0; axis < count; axis++) {
    const expr *length = spatial->dims[axis];
    const node *doubled = op_plus(op_times(count_like(wide, length), 2), !aligns_corners);
    const node *span = size_like(wide, expr_at_least(expr_plus(length, -aligns_corners), 1));
    const node *places = op_along(op_plus(op_divide(doubled, span), -1), 1 + axis, count + 2);
    grid = op_add(grid, op_multiply(places, pick(wide, count + 2, count - 1 - axis)));
  }
  return op_cast(grid, matrices->dtype);
}

/* ---- Regions. Side 0 is the height. */

/* [regions], in pixels; `corner` is 0 for the start and 1 for the end. */
static const node *edge_of(const regions *of, int side, int corner) {
  op_check_rank(of->boxes, "the tensor of boxes", 2, 2);
  op_check_dtype(of->boxes, "the boxes", FLOATING);
  if (of->bins[side] < 1 || of->bins[side] > INT32_MAX || of->samples < 0) {
    raise_error(TN_ERROR_ARGUMENT, "the numbers of bins and of samples must be positive");
  }
  const node *edge = op_times(pick(op_widen(of->boxes), 1, 2 * corner + 1 - side), of->scale);
  return of->is_centred ? op_plus(edge, -0.5) : edge;
}

static const node *bin_length(const regions *of, int side) {
  const node *length = op_subtract(edge_of(of, side, 1), edge_of(of, side, 0));
  if (!of->is_centred) length = op_maximum(length, op_number(length, 1));
  return op_divide(length, op_number(length, (double)of->bins[side]));
}

static const node *samples_along(const regions *of, int side) {
  const node *length = bin_length(of, side);
  return of->samples ? node_like(length, (double)of->samples) : op_ceil(length);
}

const node *op_most_samples(const regions *of) {
  const node *counts = op_cast(op_maximum(samples_along(of, 0), samples_along(of, 1)), TN_I64);
  return op_maximum(op_squeeze(op_max(counts, AXIS(0)), AXIS(0)), op_number(counts, 1));
}

/* [regions, bins, 2 * most]. The weight is NaN for a sample that a region does not have. */
static taps region_taps(const regions *of, int side, const expr *length, const expr *most) {
  const node *bin = op_along(bin_length(of, side), 0, 3);
  const node *count = op_along(samples_along(of, side), 0, 3);
  const node *bins = with_last_axis(count_like(bin, graph_number(bin->graph, of->bins[side])));
  const node *steps = count_like(bin, most);
  const node *places = op_add(op_along(edge_of(of, side, 0), 0, 3), op_multiply(bins, bin));
  places = op_add(places, op_divide(op_multiply(op_plus(steps, 0.5), bin), count));
  const node *zero = op_number(bin, 0);
  const node *is_near = is_between(places, op_number(bin, -1), size_like(bin, length));
  places = op_clip(places, zero, size_like(bin, expr_plus(length, -1)));
  taps at = taps_along(places, length, (grid_rules){INTERPOLATE_LINEAR, BEYOND_BORDER, false});
  at.weights = op_where(with_last_axis(is_near), at.weights, zero);
  at.weights = op_where(with_last_axis(op_less(steps, count)), at.weights, op_number(bin, NAN));
  return (taps){op_merge_axes(at.offsets, 2, 2), op_merge_axes(at.weights, 2, 2)};
}

/* The gather checks them. */
static const node *checked_images(const node *x, const regions *of) {
  op_check_rank(x, "the input", 4, 4);
  op_check_rank(of->images, "the vector of images", 1, 1);
  return op_gather(op_count(x->graph, node_dim(x, 0)), 0, of->images);
}

const node *op_roi_align(const node *x, const regions *of, const expr *most_samples,
                         bool takes_max) {
  taps at = choosing_images(op_along(checked_images(x, of), 0, 3), op_widen(of->boxes));
  for (int side = 0; side < 2; side++) {
    taps along = region_taps(of, side, node_dim(x, 2 + side), most_samples);
    along = (taps){op_unsqueeze(along.offsets, AXIS(2 - side)),
                   op_unsqueeze(along.weights, AXIS(2 - side))};
    at = cross(at, along, node_dim(x, 2 + side));
  }
  const node *is_missing = op_is_nan(at.weights);
  const node *count = op_along(op_multiply(samples_along(of, 0), samples_along(of, 1)), 0, 4);
  if (!takes_max) at.weights = op_divide(at.weights, op_maximum(count, op_number(count, 1)));
  at.weights = op_where(is_missing, op_number(count, 0), at.weights);
  const node *pixels = weighted_pixels(x, at);
  if (takes_max) {
    const node *is_idle = op_and(is_missing, op_less(op_number(count, 0), count));
    pixels = op_where(with_last_axis(is_idle), op_number(pixels, -INFINITY), pixels);
  }
  return op_cast(op_move_axis(over_taps(takes_max ? op_max : op_sum, pixels), 3, 1), x->dtype);
}

/* [regions, bins, length] */
static const node *lies_in_bin(const regions *of, int side, const expr *length) {
  const node *ends[2];
  for (int corner = 0; corner < 2; corner++) {
    const node *edge = edge_of(of, side, corner);
    ends[corner] = op_along(op_multiply(op_sign(edge), op_floor(op_plus(op_abs(edge), 0.5))), 0, 3);
  }
  const node *span = op_maximum(op_plus(op_subtract(ends[1], ends[0]), 1), op_number(ends[0], 1));
  const node *bin = op_divide(span, op_number(span, (double)of->bins[side]));
  const node *bins = with_last_axis(count_like(bin, graph_number(bin->graph, of->bins[side])));
  const node *places = op_subtract(count_like(bin, length), ends[0]);
  return is_between(places, op_floor(op_multiply(bins, bin)),
                    op_plus(op_ceil(op_multiply(op_plus(bins, 1), bin)), -1));
}

const node *op_roi_max_pool(const node *x, const regions *of) {
  const node *y = op_gather(x, 0, checked_images(x, of));
  const node *lowest = op_number(x, -INFINITY);
  for (int side = 1; side >= 0; side--) { /* each turn pools the last axis, and puts it third */
    const node *is_inside = lies_in_bin(of, side, node_dim(x, 2 + side));
    y = op_where(op_unsqueeze(is_inside, AXIS(1) | AXIS(3)), op_unsqueeze(y, AXIS(2)), lowest);
    y = op_squeeze(op_max(y, AXIS(4)), AXIS(4));
  }
  return op_where(op_equal(y, lowest), op_number(x, 0), y);
}

/* ---- Windows */

/* Where each tap of each window lies along a spatial axis, as [taps, windows]. */
static const node *window_places(const shape *sides, const shape *outputs, sliding_axis along,
                                 int axis, graph *owner) {
  const node *steps = op_merge_axes(node_iota(owner, sides, axis), 0, sides->rank);
  const node *windows = op_merge_axes(node_iota(owner, outputs, axis), 0, outputs->rank);
  return op_add(with_last_axis(op_times(steps, (double)along.taps.dilation)),
                op_plus(op_times(windows, (double)along.taps.stride), (double)-along.before));
}

const node *op_deform_convolve(const node *x, filter_bank bank, const sliding *how,
                               deformation moved) {
  graph *owner = x->graph;
  const shape *result = op_convolve(x, bank, how)->shape; /* which also checks the arguments */
  int spatial = op_spatial_rank(x);
  shape sides = shape_part(bank.filters->shape, 2, spatial);
  shape outputs = shape_part(result, 2, spatial);
  const node *planes = op_merge_axes(op_split_axis(x, 1, graph_number(owner, moved.groups)), 0, 2);
  const expr *points = shape_size(owner->exprs, &outputs);
  shape each = {3, {node_dim(planes, 0), shape_size(owner->exprs, &sides), points}};
  const node *offsets =
      op_reshape(op_widen(moved.offsets),
                 &(shape){4, {each.dims[0], each.dims[1], graph_number(owner, spatial), points}});
  const node *places[MAX_SPATIAL_RANK] = {0};
  for (int i = 0; i < spatial; i++) {
    const node *regular =
        op_cast(window_places(&sides, &outputs, how->axes[i], i, owner), offsets->dtype);
    places[i] = op_merge_axes(op_add(regular, pick(offsets, 2, i)), 1, 2);
  }
  const node *columns =
      sample(planes, places, (grid_rules){INTERPOLATE_LINEAR, BEYOND_ZEROS, false});
  if (moved.mask) {
    const node *mask = op_merge_axes(op_reshape(op_widen(moved.mask), &each), 1, 2);
    columns = op_multiply(columns, with_last_axis(mask));
  }
  const expr *groups = graph_number(owner, bank.groups);
  const node *filters =
      op_split_axis(op_merge_axes(op_widen(bank.filters), 1, 1 + spatial), 0, groups);
  columns = op_reshape(op_move_axis(columns, 2, 1),
                       &(shape){4, {node_dim(x, 0), groups, node_dim(filters, 2), points}});
  const node *y = op_reshape(op_matmul(filters, columns), result);
  if (bank.bias) y = op_add(y, op_along(op_widen(bank.bias), 1, node_rank(y)));
  return op_cast(y, x->dtype);
}

const node *op_fold_columns(const node *columns, const shape *spatial, const sliding *how) {
  graph *owner = columns->graph;
  op_check_rank(columns, "the input", 3, 3);
  const expr *one = graph_number(owner, 1);
  const expr *pixels = shape_size(owner->exprs, spatial);
  shape image = {2, {one, one}};
  shape_extend(&image, spatial, 0, spatial->rank);
  const node *numbers = op_reshape(op_plus(op_count(owner, pixels), 1), &image);
  const node *targets = op_pool_windows(numbers, how, (scalar){0}); /* padding goes to place 0 */
  targets =
      op_merge_axes(op_merge_axes(targets, 2 + spatial->rank, spatial->rank), 2, spatial->rank);
  const expr *channels = expr_div(node_dim(columns, 1), node_dim(targets, 3));
  targets = op_merge_axes(op_move_axis(targets, 3, 2), 2, 2);
  shape dims = {3, {node_dim(columns, 0), channels, node_dim(targets, 2)}};
  const node *updates = op_reshape(columns, &dims);
  dims.dims[2] = expr_plus(pixels, 1);
  const node *sums = op_scatter(node_literal(owner, columns->dtype, (scalar){0}, &dims), 2, targets,
                                updates, true);
  image.dims[0] = dims.dims[0];
  image.dims[1] = channels;
  return op_reshape(node_slice(sums, 2, one, 1, pixels), &image);
}
