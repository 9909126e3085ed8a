/* Fourier transforms, windows, and mel filters. */
#include "onnx/operators.h"
#include "ops/signals.h"
#include "ops/unrolled.h"

const node *onnx_dft(onnx_call *call) {
  const node *x = call_input(call, 0);
  int axis = op_axis(call_lone_integer(call, "axis", 2, call->opset < 20 ? 1 : -2), node_rank(x));
  fourier_rules how = {0, call_integer(call, "inverse", 0), call_integer(call, "onesided", 0)};
  if (call_optional_input(call, 1)) {
    how.length = call_lone_integer(call, "dft_length", 1, 0);
  } else {
    how.length = op_fixed_length(x, axis);
    if (how.is_inverse && how.is_one_sided) how.length = saturating_multiply(how.length - 1, 2);
  }
  return op_fourier(x, axis, how);
}

const node *onnx_stft(onnx_call *call) {
  const node *x = call_input(call, 0), *weights = call_optional_input(call, 2);
  if (node_rank(x) == 2) x = op_unsqueeze(x, AXIS(2));
  op_check_rank(x, "the signal", 3, 3);
  if (weights) op_check_rank(weights, "the window", 1, 1);
  int64_t length = call_lone_integer(call, "frame_length", 3, 0);
  if (length == 0) length = weights ? op_fixed_length(weights, 0) : op_fixed_length(x, 1);
  const node *frames =
      node_window(x, 1, (window){length, call_lone_integer(call, "frame_step", 1, 0), 1});
  if (weights) frames = op_multiply(frames, op_broadcast_to(weights, frames->shape));
  return op_fourier(op_move_axis(frames, 3, 2), 2,
                    (fourier_rules){length, false, call_integer(call, "onesided", 1)});
}

static const node *as_output_type(const onnx_call *call, const node *x) {
  const char *name = "output_datatype";
  return op_cast(x, call_attribute(call, name) ? call_dtype(call, name) : TN_F32);
}

static const node *cosine_window(const onnx_call *call, const double a[3]) {
  const expr *length = expr_at_least(call_size(call, "size", 0), 0);
  const expr *period = expr_plus(length, call_integer(call, "periodic", 1) ? 0 : -1);
  return as_output_type(call, op_cosine_window(call->graph, length, period, a));
}

const node *onnx_hann_window(onnx_call *call) {
  return cosine_window(call, (double[]){0.5, 0.5, 0});
}

const node *onnx_hamming_window(onnx_call *call) {
  if (call->opset < 29) return cosine_window(call, (double[]){25.0 / 46, 21.0 / 46, 0});
  return cosine_window(
      call, (double[]){call_real(call, "alpha", 0.54), call_real(call, "beta", 0.46), 0});
}

const node *onnx_blackman_window(onnx_call *call) {
  return cosine_window(call, (double[]){0.42, 0.5, 0.08});
}

const node *onnx_mel_weight_matrix(onnx_call *call) {
  mel_bands bands = {
      call_lone_integer(call, "num_mel_bins", 0, 0), call_lone_integer(call, "dft_length", 1, 0),
      call_lone_real(call, "sample_rate", 2), call_lone_real(call, "lower_edge_hertz", 3),
      call_lone_real(call, "upper_edge_hertz", 4)};
  return as_output_type(call, op_mel_weights(call->graph, bands));
}
