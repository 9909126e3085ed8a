#include "onnx/activations.h"

#include <math.h>
#include <strings.h>

#include "ops/activations.h"

static const node *affine_map(const node *x, double slope, double offset) {
  return op_plus(op_times(x, slope), offset);
}

static const node *scaled_tanh(const node *x, double height, double slope) {
  return op_times(op_tanh(op_times(x, slope)), height);
}

static const node *leaky_relu(const node *x, double slope) {
  return op_leaky_relu(x, op_number(x, slope));
}

static const node *elu(const node *x, double depth) {
  return op_elu(x, (elu_shape){depth, 1, 1});
}

static const node *clip(const node *x, double low, double high) {
  return op_clip(x, op_number(x, low), op_number(x, high));
}

named_activation onnx_find_activation(const onnx_call *call, const char *name) {
  static const named_activation known[] = {
      {"Sigmoid", .plain = op_sigmoid},
      {"Tanh", .plain = op_tanh},
      {"Relu", .plain = op_relu},
      {"Softsign", .plain = op_softsign},
      {"Softplus", .plain = op_softplus},
      {"LeakyRelu", .with_alpha = leaky_relu, .alpha = 0.01F},
      {"ThresholdedRelu", .with_alpha = op_thresholded_relu, .alpha = 1},
      {"Elu", .with_alpha = elu, .alpha = 1},
      {"Affine", .with_both = affine_map, .alpha = 1},
      {"ScaledTanh", .with_both = scaled_tanh, .alpha = 1, .beta = 1},
      {"HardSigmoid", .with_both = op_hard_sigmoid, .alpha = 0.2F, .beta = 0.5},
      {"Clip", .with_both = clip, .alpha = -INFINITY, .beta = INFINITY},
  };
  for (int i = 0; i < COUNT_OF(known); i++) {
    if (strcasecmp(known[i].name, name) == 0) return known[i];
  }
  raise_error(TN_ERROR_UNSUPPORTED, "the activation %s is not supported",
              quoted_string(call->graph->memory, name));
}

const node *onnx_activate(named_activation chosen, const node *x) {
  if (chosen.with_both) return chosen.with_both(x, chosen.alpha, chosen.beta);
  if (chosen.with_alpha) return chosen.with_alpha(x, chosen.alpha);
  ENSURE(chosen.plain);
  return chosen.plain(x);
}
