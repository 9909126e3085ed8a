/* Losses. */
#include "eval/ops_gradients.h"
#include "eval/ops_support.h"
#include "ops/losses.h"

static const node *total_of(const node *x) {
  return op_reshape(op_sum(x, op_axes_from(0, node_rank(x))), &(shape){0});
}

/* `count` is what a mean divides by. */
static const node *reduce_losses(const node *losses, tn_reduction reduction, const node *count) {
  require_choice((int)reduction, TN_REDUCE_NONE, "reduction");
  if (reduction == TN_REDUCE_NONE) return losses;
  if (reduction == TN_REDUCE_SUM) return total_of(losses);
  return op_divide(total_of(losses), op_cast(count, losses->dtype));
}

static const node *build_cross_entropy(const operation *call) {
  enum { USUALLY_IGNORED = -100 };
  const tn_cross_entropy_options *options = call->arguments;
  label_rules rules = {options->has_ignore_index ? options->ignore_index : USUALLY_IGNORED,
                       options->label_smoothing};
  labelled_losses each = op_cross_entropy(call->operands[0], call->operands[1], rules);
  return reduce_losses(each.losses, options->reduction, total_of(op_as_total(each.is_counted)));
}

tn_tensor *tn_cross_entropy(tn_tensor *logits, tn_tensor *labels,
                            tn_cross_entropy_options options) {
  return operate("cross_entropy", TN_LIST(logits, labels), build_cross_entropy, &options);
}

/* ---- Element by element */

typedef struct comparing comparing;
struct comparing {
  const node *(*loss)(const node *x, const node *targets, const comparing *how);
  tn_reduction reduction;
  double delta;
};

/* Broadcasting [n, 1] against [n] here is a common slip, and would train on nonsense. */
static const node *build_comparison(const operation *call) {
  const comparing *how = call->arguments;
  const node *pair[] = {op_widen(op_as_float(call->operands[0])), call->operands[1]};
  if (!op_same_shape(call->graph, pair[0]->shape, pair[1]->shape)) {
    raise_error(TN_ERROR_ARGUMENT, "the input is %s, but the targets are %s",
                op_describe(call->operands[0]), op_describe(pair[1]));
  }
  op_promote(pair, 2);
  const node *losses = how->loss(pair[0], pair[1], how);
  return reduce_losses(losses, how->reduction, op_size(call->graph, node_element_count(losses)));
}

static const node *binary_cross_entropy(const node *x, const node *targets, const comparing *how) {
  (void)how;
  const node *against = op_subtract(op_number(x, 1), targets);
  return op_add(op_multiply(against, x), differentiable_softplus(op_negate(x)));
}

static const node *squared_error(const node *x, const node *targets, const comparing *how) {
  (void)how;
  const node *error = op_subtract(x, targets);
  return op_multiply(error, error);
}

static const node *absolute_error(const node *x, const node *targets, const comparing *how) {
  (void)how;
  return op_abs(op_subtract(x, targets));
}

static const node *huber_loss(const node *x, const node *targets, const comparing *how) {
  return op_huber(op_subtract(x, targets), how->delta);
}

tn_tensor *tn_binary_cross_entropy(tn_tensor *logits, tn_tensor *targets, tn_reduction reduction) {
  return operate("binary_cross_entropy", TN_LIST(logits, targets), build_comparison,
                 &(comparing){.loss = binary_cross_entropy, .reduction = reduction});
}

tn_tensor *tn_squared_error(tn_tensor *x, tn_tensor *targets, tn_reduction reduction) {
  return operate("squared_error", TN_LIST(x, targets), build_comparison,
                 &(comparing){.loss = squared_error, .reduction = reduction});
}

tn_tensor *tn_absolute_error(tn_tensor *x, tn_tensor *targets, tn_reduction reduction) {
  return operate("absolute_error", TN_LIST(x, targets), build_comparison,
                 &(comparing){.loss = absolute_error, .reduction = reduction});
}

tn_tensor *tn_huber_loss(tn_tensor *x, tn_tensor *targets, double delta, tn_reduction reduction) {
  return operate("huber_loss", TN_LIST(x, targets), build_comparison,
                 &(comparing){huber_loss, reduction, delta});
}
