/* Convolution, pooling and torchvision's RoIAlign, with their gradients. */
#include "aten/call.h"
#include "graph/marks.h"
#include "ops/indexing.h"
#include "ops/sampling.h"

/* A list of one number stands for every axis. */
static int64_t along(const aten_call *call, const char *name, int axis, int64_t fallback) {
  number_list numbers = given_integers(call, name);
  return numbers.count ? numbers.items[smaller(axis, numbers.count - 1)] : fallback;
}

static sliding given_sliding(const aten_call *call, int spatial) {
  sliding how = {.rounds_up = given_flag(call, "ceil_mode")};
  for (int i = 0; i < spatial; i++) {
    int64_t length = along(call, "kernel_size", i, 1), padding = along(call, "padding", i, 0);
    window taps = {length, along(call, "stride", i, length), along(call, "dilation", i, 1)};
    how.axes[i] = (sliding_axis){taps, padding, padding};
  }
  return how;
}

/* ---- Convolution */

enum { IMAGE, FILTERS, BIAS, OPERANDS };

static const node *convolve(const aten_call *call, const node *const *operands) {
  int spatial = op_spatial_rank(operands[IMAGE]);
  sliding how = given_sliding(call, spatial);
  filter_bank bank = {operands[FILTERS], operands[BIAS], given_integer(call, "groups")};
  if (!given_flag(call, "transposed")) return op_convolve(operands[IMAGE], bank, &how);
  output_extent extents[MAX_SPATIAL_RANK] = {0};
  for (int i = 0; i < spatial; i++) extents[i].extra = along(call, "output_padding", i, 0);
  return op_convolve_transposed(operands[IMAGE], bank, &how, extents);
}

static const node *convolution_forward(aten_call *call) {
  return convolve(call, (const node *[]){given_tensor(call, "input"), given_tensor(call, "weight"),
                                         given_optional(call, "bias")});
}

static const node *convolution_backward(aten_call *call) {
  const node *gradient = given_tensor(call, "grad_output");
  const node *operands[OPERANDS] = {node_watch(given_tensor(call, "input")),
                                    node_watch(given_tensor(call, "weight"))};
  set_result(call, BIAS, op_sum(gradient, op_axes_from(0, node_rank(gradient)) & ~AXIS(1)));
  return pull_results(call, convolve(call, operands), gradient, operands, OPERANDS);
}

/* ---- Pooling. An entry's number counts the spatial axes. */

static const node *in_batch(const aten_call *call, const node *x) {
  int spatial = call->entry->number;
  op_check_rank(x, "the input", spatial + 1, spatial + 2);
  return node_rank(x) == spatial + 1 ? op_unsqueeze(x, AXIS(0)) : x;
}

static const node *images(const aten_call *call) {
  return in_batch(call, given_tensor(call, "self"));
}

static axis_set tap_axes(const aten_call *call) {
  return op_axes_from(2 + call->entry->number, 2 + 2 * call->entry->number);
}

static const node *average_pool(aten_call *call) {
  sliding how = given_sliding(call, call->entry->number);
  const node *x = op_widen(images(call));
  if (!dtype_is(x->dtype, FLOATING)) x = op_cast(x, TN_F64);
  if (!is_given(call, "divisor_override")) {
    return op_average_pool(x, &how, given_flag(call, "count_include_pad"));
  }
  const node *totals = op_sum(op_pool_windows(x, &how, (scalar){0}), tap_axes(call));
  return op_divide(op_squeeze(totals, tap_axes(call)),
                   given_operand(call, "divisor_override", x->dtype));
}

static shape window_counts(const aten_call *call, const shape *result) {
  int spatial = call->entry->number;
  if (result->rank <= spatial) raise_error(TN_ERROR_ARGUMENT, "the result has too few axes");
  return shape_part(result, result->rank - spatial, spatial);
}

static const node *adaptive_average_pool(aten_call *call) {
  shape counts = window_counts(call, result_shape(call));
  return op_adaptive_average_pool(images(call), &counts);
}

/* ---- Max pooling. An index is a place within one channel of one image. */

static const node *pixel_places(const node *x) {
  shape dims = *x->shape;
  dims.dims[0] = dims.dims[1] = graph_number(x->graph, 1);
  return op_reshape(op_count(x->graph, shape_size(x->graph->exprs, &dims)), &dims);
}

/* Windows of x and of its places; padding has a place beyond all others. */
static void take_windows(const aten_call *call, const node *x, const shape *result,
                         const node **windows, const node **places) {
  *places = pixel_places(x);
  if (node_element_count(*places)->bounds.max < INT32_MAX) *places = op_cast(*places, TN_I32);
  if (is_given(call, "kernel_size")) {
    sliding how = given_sliding(call, call->entry->number);
    *windows = op_pool_windows(x, &how, scalar_lowest(x->dtype));
    *places = op_pool_windows(*places, &how, scalar_highest((*places)->dtype));
  } else {
    shape counts = window_counts(call, result);
    *windows = op_adaptive_windows(x, &counts);
    *places = op_adaptive_windows(*places, &counts);
  }
}

static const node *max_pool(aten_call *call) {
  const node *windows, *places;
  take_windows(call, images(call), result_shape(call), &windows, &places);
  const node *greatest = op_max(windows, tap_axes(call));
  const node *is_greatest = op_or(op_equal(windows, greatest), op_is_nan(windows));
  const node *nowhere =
      node_literal(call->graph, places->dtype, scalar_highest(places->dtype), &(shape){0});
  const node *first = op_min(op_where(is_greatest, places, nowhere), tap_axes(call));
  set_result(call, 1, op_squeeze(first, tap_axes(call)));
  return op_squeeze(greatest, tap_axes(call));
}

/* Each element gathers from the windows that chose it, so nothing is scattered. */
static const node *max_pool_backward(aten_call *call) {
  const node *x = node_watch(images(call));
  const node *gradient = in_batch(call, given_tensor(call, "grad_output"));
  const node *windows, *places;
  take_windows(call, x, gradient->shape, &windows, &places);
  const node *chosen = op_cast(in_batch(call, given_tensor(call, "indices")), places->dtype);
  const node *shares = op_where(op_equal(places, op_unsqueeze(chosen, tap_axes(call))),
                                op_unsqueeze(gradient, tap_axes(call)), op_number(gradient, 0));
  return pull_results(call, windows, shares, &x, 1);
}

/* ---- Regions. A row of "rois" is an image's number and a box. */

static const node *align_regions(const aten_call *call, const node *x) {
  int64_t samples = given_integer(call, "sampling_ratio");
  if (samples <= 0) raise_error(TN_ERROR_UNSUPPORTED, "the boxes decide its sampling_ratio");
  const node *rows = given_tensor(call, "rois");
  op_check_rank(rows, "the tensor of regions", 2, 2);
  const expr *widths[] = {graph_number(call->graph, 1), graph_number(call->graph, 4)};
  node_list parts = op_split(rows, 1, (expr_list){widths, 2, 2});
  regions of = {parts.items[1],
                op_cast(flattened(parts.items[0]), TN_I64),
                given_real(call, "spatial_scale"),
                {given_integer(call, "pooled_height"), given_integer(call, "pooled_width")},
                given_flag(call, "aligned"),
                samples};
  return op_roi_align(x, &of, graph_number(call->graph, samples), false);
}

static const node *roi_align(aten_call *call) {
  return align_regions(call, given_tensor(call, "input"));
}

static const node *roi_align_backward(aten_call *call) {
  tn_dtype dtype = dtype_widened(result_dtype(call));
  const node *x = node_watch(node_literal(call->graph, dtype, (scalar){0}, result_shape(call)));
  return pull_results(call, align_regions(call, x), given_tensor(call, "grad"), &x, 1);
}

const aten_operator aten_images[] = {
    {"convolution", .translate = convolution_forward},
    {"convolution_backward", .translate = convolution_backward},
    {"avg_pool2d", average_pool, .number = 2},
    {"avg_pool3d", average_pool, .number = 3},
    {"avg_pool2d_backward", aten_gradient, .number = 2, .forward = average_pool},
    {"avg_pool3d_backward", aten_gradient, .number = 3, .forward = average_pool},
    {"_adaptive_avg_pool2d", adaptive_average_pool, .number = 2},
    {"_adaptive_avg_pool3d", adaptive_average_pool, .number = 3},
    {"_adaptive_avg_pool2d_backward", aten_gradient, .number = 2, .forward = adaptive_average_pool},
    {"_adaptive_avg_pool3d_backward", aten_gradient, .number = 3, .forward = adaptive_average_pool},
    {"max_pool2d_with_indices adaptive_max_pool2d", max_pool, .number = 2},
    {"max_pool3d_with_indices adaptive_max_pool3d", max_pool, .number = 3},
    {"max_pool2d_with_indices_backward", max_pool_backward, .number = 2},
    {"max_pool3d_with_indices_backward", max_pool_backward, .number = 3},
    {"torchvision.roi_align", .translate = roi_align},
    {"torchvision._roi_align_backward", .translate = roi_align_backward},
    {0},
};
