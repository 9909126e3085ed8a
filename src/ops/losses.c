#include "ops/losses.h"

#include "graph/marks.h"
#include "ops/indexing.h"
#include "ops/reductions.h"

/* Looking each label up among the classes changes none, and checks them all. */
const node *op_mark_classes(const node *labels, const expr *classes) {
  graph *owner = labels->graph;
  op_check_dtype(labels, "labels", INTEGER);
  labels = op_from_front_only(labels);
  tn_dtype narrow = classes->bounds.max <= INT32_MAX ? TN_I32 : TN_I64;
  const node *all = op_cast(op_count(owner, classes), narrow);
  return op_equal(op_unsqueeze(op_gather(all, 0, labels), AXIS(node_rank(labels))), all);
}

static const node *one_for_each_row(const node *labels, const node *logits) {
  shape rows = shape_part(logits->shape, 0, node_rank(logits) - 1);
  if (!op_same_shape(labels->graph, labels->shape, &rows)) {
    raise_error(TN_ERROR_ARGUMENT, "the labels are %s, but logits %s need one for each row",
                op_describe(labels), op_describe(logits));
  }
  return node_conform(labels, &rows);
}

labelled_losses op_cross_entropy(const node *logits, const node *labels, label_rules rules) {
  op_check_dtype(logits, "logits", FLOATING);
  op_check_dtype(labels, "labels", INTEGER);
  op_check_rank(logits, "the tensor of logits", 1, MAX_RANK);
  if (!(rules.smoothing >= 0 && rules.smoothing <= 1)) {
    raise_error(TN_ERROR_ARGUMENT, "the label smoothing is %g, but must be from 0 to 1",
                rules.smoothing);
  }
  labels = op_cast(one_for_each_row(labels, logits), TN_I64);
  scalar ignored = {.integer = rules.ignored};
  const node *is_counted =
      op_not_equal(labels, node_literal(labels->graph, TN_I64, ignored, labels->shape));
  const node *is_label =
      op_mark_classes(op_where(is_counted, labels, op_number(labels, 0)), node_dim(logits, -1));

  axis_set classes = AXIS(node_rank(labels));
  const node *wide = op_widen(logits);
  const node *zero = op_number(wide, 0);
  const node *shifted = op_subtract(wide, node_stop_gradient(op_max(wide, classes)));
  const node *expected = op_sum(op_where(is_label, shifted, zero), classes);
  if (rules.smoothing > 0) {
    expected = op_add(op_times(expected, 1 - rules.smoothing),
                      op_times(op_mean(shifted, classes), rules.smoothing));
  }
  const node *losses = op_subtract(op_log_sum(op_exp(shifted), classes), expected);
  return (labelled_losses){op_where(is_counted, op_squeeze(losses, classes), zero), is_counted};
}

const node *op_huber(const node *error, double delta) {
  if (!(delta > 0)) raise_error(TN_ERROR_ARGUMENT, "delta is %g, but must be positive", delta);
  const node *size = op_abs(error);
  return op_where(op_less(size, op_number(size, delta)), op_times(op_multiply(error, error), 0.5),
                  op_times(op_plus(size, -0.5 * delta), delta));
}
