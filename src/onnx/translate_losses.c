/* Losses over scores [examples, classes, positions..]. */
#include "onnx/operators.h"
#include "ops/indexing.h"

static const node *likelihood_loss(const onnx_call *call, const node *logs) {
  enum { MEAN, SUM, NONE };
  op_check_rank(logs, "the input", 2, MAX_RANK);
  const node *labels = op_unsqueeze(op_cast(call_input(call, 1), TN_I64), AXIS(1));
  const node *is_counted = op_cast(node_like(labels, 1), TN_BOOL);
  if (call_attribute(call, "ignore_index")) {
    const expr *ignored = graph_number(call->graph, call_required_integer(call, "ignore_index"));
    is_counted = op_not_equal(labels, op_size(call->graph, ignored));
    labels = op_where(is_counted, labels, op_number(labels, 0));
  }
  const node *zero = op_number(logs, 0), *given = call_optional_input(call, 2);
  const node *weights = given ? op_gather(op_widen(given), 0, labels) : op_number(logs, 1);
  const node *losses = op_negate(op_multiply(op_gather_elements(logs, 1, labels), weights));
  losses = op_where(is_counted, losses, zero);
  int reduction = call_choice(call, "reduction", "mean|sum|none");
  axis_set axes = reduction == NONE ? AXIS(1) : op_axes_from(0, node_rank(losses));
  losses = op_sum(losses, axes);
  if (reduction == MEAN)
    losses = op_divide(losses, op_sum(op_where(is_counted, weights, zero), axes));
  return op_cast(op_squeeze(losses, axes), call_input(call, 0)->dtype);
}

const node *onnx_negative_log_likelihood_loss(onnx_call *call) {
  return likelihood_loss(call, op_widen(call_input(call, 0)));
}

const node *onnx_softmax_cross_entropy_loss(onnx_call *call) {
  const node *scores = call_input(call, 0);
  op_check_rank(scores, "the input", 2, MAX_RANK);
  const node *logs = onnx_log_softmax_along(op_widen(scores), AXIS(1));
  call_set_output(call, 1, op_cast(logs, scores->dtype));
  return likelihood_loss(call, logs);
}
