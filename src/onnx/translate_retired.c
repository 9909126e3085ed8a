/* Experimental operators that ONNX dropped with opset 10. Models converted from Core ML and Caffe
 * still have them. */
#include "onnx/activations.h"
#include "onnx/operators.h"
#include "ops/activations.h"
#include "ops/indexing.h"

const node *onnx_named_activation(onnx_call *call) {
  named_activation chosen = onnx_find_activation(call, call->entry->name);
  chosen.alpha = call_real(call, "alpha", chosen.alpha);
  chosen.beta = call_real(call, "beta", chosen.beta);
  return onnx_activate(chosen, call_input(call, 0));
}

const node *onnx_parametric_softplus(onnx_call *call) {
  const node *x = op_times(call_input(call, 0), call_real(call, "beta", 1));
  return op_times(op_softplus(x), call_real(call, "alpha", 1));
}

const node *onnx_scale(onnx_call *call) {
  return op_times(call_input(call, 0), call_real(call, "scale", 1));
}

const node *onnx_image_scaler(onnx_call *call) {
  const node *images = onnx_scale(call), *bias = call_argument(call, "bias", NO_INPUT);
  op_check_rank(images, "the input", 4, 4);
  if (!bias) return images;
  op_check_rank(bias, "the bias", 1, 1);
  return op_add(images, op_along(op_cast(bias, images->dtype), 1, 4));
}

/* The border is left, top, right and bottom. A "scale" is the height and width that are kept. */
const node *onnx_crop(onnx_call *call) {
  const node *images = call_input(call, 0);
  op_check_rank(images, "the input", 4, 4);
  expr_list border = call_sizes(call, "border", NO_INPUT);
  expr_list kept = call_sizes(call, "scale", NO_INPUT);
  call_check_count("border", border.count, 4);
  if (kept.count) call_check_count("scale", kept.count, 2);
  for (int i = 0; i < 2; i++) {
    const expr *start = border.items[1 - i];
    const expr *end = kept.count ? expr_add(start, kept.items[i])
                                 : expr_sub(node_dim(images, 2 + i), border.items[3 - i]);
    images = op_slice(images, 2 + i, (slicing){start, expr_at_least(end, 0), 1});
  }
  return images;
}
