/* Convolution, pooling and resizing. */
#include <math.h>

#include "onnx/operators.h"
#include "ops/activations.h"
#include "ops/indexing.h"
#include "ops/resize.h"
#include "ops/unrolled.h"

/* An attribute with `count` entries, which are all `fallback` if it is not given. */
static const int64_t *integers_or(const onnx_call *call, const char *name, int count,
                                  int64_t fallback) {
  number_list given = call_integers(call, name, NO_INPUT);
  if (given.count == 0) {
    while (given.count < count) PUSH(call->graph->memory, given, fallback);
  }
  call_check_count(name, given.count, count);
  return given.items;
}

sliding onnx_sliding(const onnx_call *call, int spatial) {
  enum { NOT_SET, SAME_UPPER, SAME_LOWER, VALID };
  const int64_t *lengths = integers_or(call, "kernel_shape", spatial, 0);
  const int64_t *strides = integers_or(call, "strides", spatial, 1);
  const int64_t *dilations = integers_or(call, "dilations", spatial, 1);
  const int64_t *pads = integers_or(call, "pads", 2 * spatial, 0);
  int automatic = call_choice(call, "auto_pad", "NOTSET|SAME_UPPER|SAME_LOWER|VALID");
  sliding how = {.rounds_up = call_integer(call, "ceil_mode", 0)};
  if (automatic == SAME_UPPER) how.padding = PADDING_SAME_AFTER;
  if (automatic == SAME_LOWER) how.padding = PADDING_SAME_BEFORE;
  for (int i = 0; i < spatial; i++) {
    how.axes[i].taps = (window){lengths[i], strides[i], dilations[i]};
    if (automatic != NOT_SET) continue;
    how.axes[i].before = pads[i];
    how.axes[i].after = pads[spatial + i];
  }
  return how;
}

static sliding sliding_of(const onnx_call *call) {
  return onnx_sliding(call, op_spatial_rank(call_input(call, 0)));
}

/* ---- Convolution */

static filter_bank filters_of(const onnx_call *call) {
  return (filter_bank){call_input(call, 1), call_optional_input(call, 2),
                       call_integer(call, "group", 1)};
}

const node *onnx_conv(onnx_call *call) {
  sliding how = sliding_of(call);
  const node *of_codes = onnx_convolution_of_codes(call);
  return of_codes ? of_codes : op_convolve(call_input(call, 0), filters_of(call), &how);
}

const node *onnx_conv_transpose(onnx_call *call) {
  sliding how = sliding_of(call);
  int spatial = op_spatial_rank(call_input(call, 0));
  const int64_t *extras = integers_or(call, "output_padding", spatial, 0);
  expr_list lengths = call_sizes(call, "output_shape", NO_INPUT);
  if (lengths.count && lengths.count != 2 + spatial) {
    call_check_count("output_shape", lengths.count, spatial);
  }
  output_extent extents[MAX_SPATIAL_RANK] = {0};
  for (int i = 0; i < spatial; i++) {
    extents[i].extra = extras[i];
    if (lengths.count) extents[i].length = lengths.items[lengths.count - spatial + i];
  }
  return op_convolve_transposed(call_input(call, 0), filters_of(call), &how, extents);
}

const node *onnx_causal_conv(onnx_call *call) {
  const node *x = call_input(call, 0), *filters = call_input(call, 1);
  const node *bias = call_optional_input(call, 2), *past = call_optional_input(call, 3);
  op_check_rank(x, "the input", 3, 3);
  op_check_rank(filters, "the weight", 3, 3);
  int64_t dilation = call_integer(call, "dilation", 1);
  const expr *reach = expr_at_least(expr_times(expr_plus(node_dim(filters, 2), -1), dilation), 0);
  shape dims = shape_with(x->shape, 2, reach);
  past = op_broadcast_to(past ? past : op_number(x, 0), &dims);
  const node *joined = op_concat((const node *[]){past, x}, 2, 2);
  call_set_output(call, 1, node_slice(joined, 2, node_dim(x, 2), 1, reach));
  if (expr_is(node_dim(x, 2), 0)) return x;
  filter_bank bank = {op_widen(filters), bias ? op_widen(bias) : NULL, op_fixed_length(filters, 0)};
  const node *y = op_convolve(op_widen(joined), bank, &(sliding){.axes[0].taps = {0, 1, dilation}});
  return op_cast(call_choice(call, "activation", "none|silu|swish") ? op_swish(y, 1) : y, x->dtype);
}

/* ---- Pooling */

/* The offset of each element of x, with the spatial axes in row-major or column-major order. */
static const node *element_offsets(const node *x, bool is_column_major) {
  graph *owner = x->graph;
  const node *offsets = node_iota(owner, x->shape, 0);
  for (int i = 1; i < node_rank(x); i++) {
    int axis = is_column_major && i >= 2 ? node_rank(x) + 1 - i : i;
    offsets = op_multiply(offsets, op_size(owner, node_dim(x, axis)));
    offsets = op_add(offsets, node_iota(owner, x->shape, axis));
  }
  return offsets;
}

const node *onnx_max_pool(onnx_call *call) {
  const node *x = call_input(call, 0);
  sliding how = sliding_of(call);
  if (call->outputs.count > 1) {
    const node *offsets = element_offsets(x, call_integer(call, "storage_order", 0));
    call_set_output(call, 1, op_max_pool_labels(x, &how, offsets));
  }
  return op_max_pool(x, &how);
}

const node *onnx_average_pool(onnx_call *call) {
  sliding how = sliding_of(call);
  return op_average_pool(call_input(call, 0), &how, call_integer(call, "count_include_pad", 0));
}

const node *onnx_lp_pool(onnx_call *call) {
  sliding how = sliding_of(call);
  return op_norm_pool(call_input(call, 0), &how, call_real(call, "p", 2));
}

static axis_set spatial_axes(const node *x) {
  op_check_rank(x, "the input", 2, MAX_RANK);
  return op_axes_from(2, node_rank(x));
}

const node *onnx_global_pool(onnx_call *call) {
  const node *x = call_input(call, 0);
  return call->entry->reduction(x, spatial_axes(x));
}

const node *onnx_global_lp_pool(onnx_call *call) {
  const node *x = call_input(call, 0);
  return op_lp_norm(x, spatial_axes(x), call_real(call, "p", 2));
}

/* ---- Resizing */

static interpolation method_of(const onnx_call *call) {
  static const interpolation methods[] = {INTERPOLATE_NEAREST, INTERPOLATE_LINEAR,
                                          INTERPOLATE_CUBIC, INTERPOLATE_LINEAR};
  return methods[call_choice(call, "mode", "nearest|linear|cubic|bilinear")];
}

static number_list resized_axes(const onnx_call *call) {
  int rank = node_rank(call_input(call, 0));
  number_list axes = call_axes_or_first(call, NO_INPUT, rank);
  FOR_EACH (axis, axes) *axis = op_axis(*axis, rank);
  return axes;
}

static void aim_by_scales(const onnx_call *call, int index, resize_target *targets) {
  number_list axes = resized_axes(call);
  real_list scales = call_reals(call, "scales", index);
  call_check_count("scales", scales.count, axes.count);
  for (int i = 0; i < axes.count; i++) {
    if (!(scales.items[i] > 0)) raise_error(TN_ERROR_ARGUMENT, "a scale must be positive");
    targets[axes.items[i]].scale = scales.items[i];
  }
}

/* The one scale that stays within all the wanted lengths, or that covers them all. */
static double common_scale(const node *x, number_list axes, expr_list lengths, bool covers) {
  double scale = covers ? 0 : INFINITY;
  for (int i = 0; i < axes.count; i++) {
    const expr *from = node_dim(x, (int)axes.items[i]);
    const expr *to = lengths.items[i];
    if (!expr_is_constant(from) || !expr_is_constant(to)) {
      raise_error(TN_ERROR_UNSUPPORTED,
                  "keeping the aspect ratio needs fixed lengths; set them with --dim");
    }
    scale = (covers ? fmax : fmin)(scale, (double)to->constant / (double)from->constant);
  }
  return scale;
}

static void aim_by_sizes(const onnx_call *call, expr_list lengths, resize_target *targets) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  const node *x = call_input(call, 0);
  number_list axes = resized_axes(call);
  call_check_count("sizes", lengths.count, axes.count);
  int policy = call_choice(call, "keep_aspect_ratio_policy", "stretch|not_larger|not_smaller");
  if (policy == STRETCH) {
    for (int i = 0; i < axes.count; i++) targets[axes.items[i]].length = lengths.items[i];
    return;
  }
  double scale = common_scale(x, axes, lengths, policy == NOT_SMALLER);
  FOR_EACH (axis, axes) {
    double length = floor(scale * (double)node_dim(x, (int)*axis)->constant + 0.5);
    targets[*axis] = (resize_target){graph_number(x->graph, scalar_of_real(TN_I64, length).integer),
                                     .scale = scale};
  }
}

static void set_boxes(const onnx_call *call, resize_target *targets) {
  number_list axes = resized_axes(call);
  const node *box = call_input(call, 1);
  op_check_rank(box, "the region", 1, 1);
  for (int i = 0; i < 2 * axes.count; i++) {
    targets[axes.items[i % axes.count]].box[i / axes.count] =
        op_squeeze(op_pick(box, 0, graph_number(call->graph, i)), AXIS(0));
  }
}

/* Also Resize in opset 10. */
const node *onnx_upsample(onnx_call *call) {
  resize_target targets[MAX_RANK] = {0};
  aim_by_scales(call, 1, targets);
  resampling how = {method_of(call), ALIGN_STARTS, .rounding = ROUND_UP_IF_SHRINKING};
  return op_resize(call_input(call, 0), targets, &how);
}

const node *onnx_resize(onnx_call *call) {
  if (call->opset < 11) return onnx_upsample(call);
  resampling how = {
      .method = method_of(call),
      .alignment = (resize_alignment)call_choice(
          call, "coordinate_transformation_mode",
          "half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"
          "tf_half_pixel_for_nn|tf_crop_and_resize"),
      .rounding = (nearest_rounding)call_choice(call, "nearest_mode",
                                                "round_prefer_floor|round_prefer_ceil|floor|ceil"),
      .cubic_slope = call_real(call, "cubic_coeff_a", -0.75),
      .excludes_outside = call_integer(call, "exclude_outside", 0),
      .antialiases = call_integer(call, "antialias", 0),
      .outside = call_real(call, "extrapolation_value", 0),
  };
  resize_target targets[MAX_RANK] = {0};
  expr_list lengths = call_sizes(call, "sizes", 3);
  if (lengths.count) {
    aim_by_sizes(call, lengths, targets);
  } else {
    aim_by_scales(call, 2, targets);
  }
  if (how.alignment == ALIGN_BOX) set_boxes(call, targets);
  return op_resize(call_input(call, 0), targets, &how);
}
