/* Sampling images at places that are data, and putting windows back. */
#include "onnx/operators.h"
#include "ops/indexing.h"
#include "ops/sampling.h"

const node *onnx_grid_sample(onnx_call *call) {
  static const interpolation methods[] = {INTERPOLATE_LINEAR, INTERPOLATE_LINEAR,
                                          INTERPOLATE_NEAREST, INTERPOLATE_CUBIC,
                                          INTERPOLATE_CUBIC};
  grid_rules how = {methods[call_choice(call, "mode", "linear|bilinear|nearest|cubic|bicubic")],
                    (beyond_edge)call_choice(call, "padding_mode", "zeros|border|reflection"),
                    call_integer(call, "align_corners", 0)};
  return op_grid_sample(call_input(call, 0), call_input(call, 1), how);
}

const node *onnx_affine_grid(onnx_call *call) {
  shape size = call_lengths(call, "size", 1);
  if (size.rank != 4) call_check_count("size", size.rank, 5);
  shape spatial = shape_part(&size, 2, size.rank - 2);
  return op_affine_grid(call_input(call, 0), &spatial, call_integer(call, "align_corners", 0));
}

/* ---- Regions */

static regions regions_to_align(const onnx_call *call) {
  const char *mode = "coordinate_transformation_mode";
  bool is_centred = call_attribute(call, mode)
                        ? !call_choice(call, mode, "half_pixel|output_half_pixel")
                        : call->opset >= 16;
  return (regions){call_input(call, 1),
                   call_input(call, 2),
                   call_real(call, "spatial_scale", 1),
                   {call_integer(call, "output_height", 1), call_integer(call, "output_width", 1)},
                   is_centred,
                   call_integer(call, "sampling_ratio", 0)};
}

static const node *count_samples(onnx_call *call) {
  regions boxes = regions_to_align(call);
  return op_most_samples(&boxes);
}

static const node *align_regions(onnx_call *call) {
  regions boxes = regions_to_align(call);
  const expr *most =
      boxes.samples ? graph_number(call->graph, boxes.samples) : call_size(call, "samples", 3);
  return op_roi_align(call_input(call, 0), &boxes, most, call_choice(call, "mode", "avg|max"));
}

/* Where the boxes decide how many samples there are, a first step finds the most. */
onnx_values onnx_expand_roi_align(linker *job, const onnx_step *whole) {
  static const onnx_operator count = {"count", .translate = count_samples};
  static const onnx_operator align = {"align", .translate = align_regions};
  onnx_value *inputs[4] = {0};
  for (int i = 0; i < smaller(whole->inputs.count, 3); i++) inputs[i] = whole->inputs.items[i];
  if (call_integer(&(onnx_call){.attributes = whole->attributes}, "sampling_ratio", 0) == 0) {
    inputs[3] = link_step(job, whole, &count, whole->inputs, 1).items[0];
  }
  return link_step(job, whole, &align, (onnx_values){inputs, 4, 4}, 1);
}

const node *onnx_max_roi_pool(onnx_call *call) {
  graph *owner = call->graph;
  op_check_rank(call_input(call, 1), "the tensor of regions", 2, 2);
  const expr *widths[] = {graph_number(owner, 1), graph_number(owner, 4)};
  node_list parts = op_split(call_input(call, 1), 1, (expr_list){widths, 2, 2});
  regions boxes = {parts.items[1], op_cast(op_squeeze(parts.items[0], AXIS(1)), TN_I64),
                   call_real(call, "spatial_scale", 1),
                   .bins = {call_integer_at(call, "pooled_shape", 0, 0),
                            call_integer_at(call, "pooled_shape", 1, 0)}};
  return op_roi_max_pool(call_input(call, 0), &boxes);
}

/* ---- Windows */

const node *onnx_deform_conv(onnx_call *call) {
  const node *x = call_input(call, 0);
  sliding how = onnx_sliding(call, op_spatial_rank(x));
  filter_bank bank = {call_input(call, 1), call_optional_input(call, 3),
                      call_integer(call, "group", 1)};
  deformation moved = {call_input(call, 2), call_optional_input(call, 4),
                       call_integer(call, "offset_group", 1)};
  return op_deform_convolve(x, bank, &how, moved);
}

const node *onnx_col2im(onnx_call *call) {
  shape spatial = call_lengths(call, "image_shape", 1);
  number_list block = call_integers(call, "block_shape", 2);
  if (spatial.rank < 1 || spatial.rank > MAX_SPATIAL_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "an image must have 1 to %d axes", MAX_SPATIAL_RANK);
  }
  call_check_count("block_shape", block.count, spatial.rank);
  sliding how = onnx_sliding(call, spatial.rank);
  for (int i = 0; i < spatial.rank; i++) how.axes[i].taps.length = block.items[i];
  return op_fold_columns(call_input(call, 0), &spatial, &how);
}

const node *onnx_max_unpool(onnx_call *call) {
  const node *x = call_input(call, 0), *indices = call_input(call, 1);
  graph *owner = call->graph;
  op_check_rank(x, "the input", 3, MAX_RANK);
  shape dims = *x->shape;
  for (int axis = 2; axis < dims.rank; axis++) {
    const expr *length =
        expr_times(expr_plus(dims.dims[axis], -1), call_integer_at(call, "strides", axis - 2, 1));
    length = expr_plus(length, call_integer_at(call, "kernel_shape", axis - 2, 1));
    for (int side = axis - 2; side < 2 * (dims.rank - 2); side += dims.rank - 2) {
      length = expr_sub(length, graph_number(owner, call_integer_at(call, "pads", side, 0)));
    }
    dims.dims[axis] = expr_at_least(length, 0);
  }
  if (call_optional_input(call, 2)) dims = call_lengths(call, "output_shape", 2);
  const node *zeros =
      node_literal(owner, x->dtype, (scalar){0}, &(shape){1, {shape_size(owner->exprs, &dims)}});
  return op_reshape(op_scatter(zeros, 0, op_merge_axes(indices, 0, node_rank(indices)),
                               op_merge_axes(x, 0, node_rank(x)), false),
                    &dims);
}
