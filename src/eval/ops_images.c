/* Convolution, pooling and resizing. */
#include "eval/ops_gradients.h"
#include "eval/ops_support.h"
#include "ops/resize.h"
#include "ops/windows.h"

/* An option for one axis, or else for all, or else by default. */
static int64_t first_given(int for_axis, int for_all, int64_t otherwise) {
  return for_axis ? for_axis : for_all ? for_all : otherwise;
}

/* ---- Convolution */

static sliding convolution_sliding(const tn_convolution_options *given) {
  sliding how = {0};
  for (int i = 0; i < MAX_SPATIAL_RANK; i++) {
    how.axes[i].taps.stride = first_given(given->strides[i], given->stride, 1);
    how.axes[i].taps.dilation = first_given(given->dilations[i], given->dilation, 1);
    how.axes[i].before = how.axes[i].after = first_given(given->paddings[i], given->padding, 0);
  }
  return how;
}

static filter_bank filters_of(const operation *call) {
  const tn_convolution_options *given = call->arguments;
  const node *filters = call->operands[1];
  const node *bias = call->operands[2];
  require_same_dtype(call->operands[0], filters);
  return (filter_bank){filters, bias ? op_cast(bias, filters->dtype) : NULL,
                       first_given(0, given->groups, 1)};
}

static const node *build_convolve(const operation *call) {
  sliding how = convolution_sliding(call->arguments);
  return op_convolve(call->operands[0], filters_of(call), &how);
}

static const node *build_convolve_transposed(const operation *call) {
  const tn_convolution_options *given = call->arguments;
  sliding how = convolution_sliding(given);
  output_extent extents[MAX_SPATIAL_RANK] = {0};
  for (int i = 0; i < MAX_SPATIAL_RANK; i++) {
    extents[i].extra = first_given(given->output_paddings[i], given->output_padding, 0);
  }
  return op_convolve_transposed(call->operands[0], filters_of(call), &how, extents);
}

tn_tensor *tn_convolve(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                       tn_convolution_options options) {
  return operate_with_optional("convolve", TN_LIST(x, weight, bias), 2, build_convolve, &options);
}

tn_tensor *tn_convolve_transposed(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                  tn_convolution_options options) {
  return operate_with_optional("convolve_transposed", TN_LIST(x, weight, bias), 2,
                               build_convolve_transposed, &options);
}

/* ---- Pooling */

static sliding pool_sliding(const tn_pool_options *given) {
  sliding how = {.rounds_up = given->ceil};
  for (int i = 0; i < MAX_SPATIAL_RANK; i++) {
    window *taps = &how.axes[i].taps;
    taps->length = first_given(given->sizes[i], given->size, 0);
    taps->stride = first_given(given->strides[i], given->stride, taps->length);
    taps->dilation = first_given(given->dilations[i], given->dilation, 1);
    how.axes[i].before = how.axes[i].after = first_given(given->paddings[i], given->padding, 0);
  }
  return how;
}

static const node *greatest_taps(const node *x, const node *windows) {
  axis_set taps = op_axes_from(node_rank(x), node_rank(windows));
  reduction_op *greatest = dtype_is(x->dtype, FLOATING) ? differentiable_first_max : op_max;
  return op_squeeze(greatest(windows, taps), taps);
}

static const node *build_max_pool(const operation *call) {
  const node *x = call->operands[0];
  sliding how = pool_sliding(call->arguments);
  return greatest_taps(x, op_pool_windows(x, &how, scalar_lowest(x->dtype)));
}

static const node *build_average_pool(const operation *call) {
  const tn_pool_options *given = call->arguments;
  sliding how = pool_sliding(given);
  return op_average_pool(op_as_float(call->operands[0]), &how, !given->exclude_padding);
}

static const node *build_adaptive_max_pool(const operation *call) {
  shape counts = operation_shape(call, call->arguments);
  return greatest_taps(call->operands[0], op_adaptive_windows(call->operands[0], &counts));
}

static const node *build_adaptive_average_pool(const operation *call) {
  shape counts = operation_shape(call, call->arguments);
  return op_adaptive_average_pool(op_as_float(call->operands[0]), &counts);
}

tn_tensor *tn_max_pool(tn_tensor *x, tn_pool_options options) {
  return operate("max_pool", TN_LIST(x), build_max_pool, &options);
}

tn_tensor *tn_average_pool(tn_tensor *x, tn_pool_options options) {
  return operate("average_pool", TN_LIST(x), build_average_pool, &options);
}

tn_tensor *tn_adaptive_max_pool(tn_tensor *x, tn_shape size) {
  return operate("adaptive_max_pool", TN_LIST(x), build_adaptive_max_pool, &size);
}

tn_tensor *tn_adaptive_average_pool(tn_tensor *x, tn_shape size) {
  return operate("adaptive_average_pool", TN_LIST(x), build_adaptive_average_pool, &size);
}

/* ---- Resizing */

static resampling resampling_of(const tn_resize_options *given) {
  require_choice((int)given->method, TN_CUBIC, "method of interpolation");
  if (given->method == TN_NEAREST) {
    if (given->align_corners || given->antialias) {
      raise_error(TN_ERROR_ARGUMENT, "align_corners and antialias need TN_LINEAR or TN_CUBIC");
    }
    return (resampling){
        .method = INTERPOLATE_NEAREST, .alignment = ALIGN_STARTS, .rounding = ROUND_DOWN};
  }
  return (resampling){
      .method = given->method == TN_LINEAR ? INTERPOLATE_LINEAR : INTERPOLATE_CUBIC,
      .alignment = given->align_corners ? ALIGN_CORNERS : ALIGN_CENTRES,
      .cubic_slope = given->antialias ? -0.5 : -0.75,
      .excludes_outside = given->antialias,
      .antialiases = given->antialias,
  };
}

static const node *build_resize(const operation *call) {
  const tn_resize_options *given = call->arguments;
  const node *x = call->operands[0];
  int spatial = op_spatial_rank(x);
  shape size = operation_shape(call, &given->size);
  if (size.rank != (given->scale == 0 ? spatial : 0)) {
    raise_error(TN_ERROR_ARGUMENT, "%s needs either a scale or a size of rank %d", op_describe(x),
                spatial);
  }
  resize_target targets[2 + MAX_SPATIAL_RANK] = {0};
  for (int i = 0; i < spatial; i++) {
    targets[2 + i] = (resize_target){size.rank > 0 ? size.dims[i] : NULL, .scale = given->scale};
  }
  resampling how = resampling_of(given);
  return op_resize(x, targets, &how);
}

tn_tensor *tn_resize(tn_tensor *x, tn_resize_options options) {
  return operate("resize", TN_LIST(x), build_resize, &options);
}
