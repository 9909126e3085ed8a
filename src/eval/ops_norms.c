/* Softmax and the norms. Half types are computed in f32. */
#include "eval/collectives.h"
#include "eval/ops_gradients.h"
#include "eval/ops_support.h"
#include "graph/marks.h"
#include "graph/patterns.h"
#include "ops/collectives.h"
#include "runtime/world/world.h"

/* ---- Softmax */

typedef struct softening {
  int axis;
  reduction_op *apply;
} softening;

static const node *build_softmax(const operation *call) {
  const softening *how = call->arguments;
  const node *x = op_as_float(call->operands[0]);
  return op_cast(how->apply(op_widen(x), AXIS(op_axis(how->axis, node_rank(x)))), x->dtype);
}

tn_tensor *tn_softmax(tn_tensor *x, int axis) {
  return operate("softmax", TN_LIST(x), build_softmax, &(softening){axis, op_softmax});
}

tn_tensor *tn_log_softmax(tn_tensor *x, int axis) {
  return operate("log_softmax", TN_LIST(x), build_softmax, &(softening){axis, op_log_softmax});
}

/* ---- Norms. Their first operands are the input, the weight and the bias. */

enum { INPUT, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE };

static const node *checked_input(const operation *call, int least_rank, double epsilon) {
  const node *x = call->operands[INPUT];
  op_check_dtype(x, "the input", FLOATING);
  op_check_rank(x, "the input", least_rank, MAX_RANK);
  if (!(epsilon >= 0)) raise_error(TN_ERROR_ARGUMENT, "epsilon cannot be %g", epsilon);
  return x;
}

static affine affine_of(const operation *call) {
  return (affine){call->operands[WEIGHT], call->operands[BIAS]};
}

static void check_trailing(const node *x, int count, const node *parameter, const char *role) {
  if (!parameter) return;
  shape trailing = shape_part(x->shape, node_rank(x) - count, count);
  if (op_same_shape(x->graph, &trailing, parameter->shape)) return;
  raise_error(TN_ERROR_ARGUMENT, "%s is %s, but the input %s ends in %s", role,
              op_describe(parameter), op_describe(x), shape_string(x->graph->memory, &trailing));
}

static axis_set trailing_axes(const node *x, affine after) {
  int count = (int)clamp(after.scale ? node_rank(after.scale) : 1, 1, node_rank(x));
  check_trailing(x, count, after.scale, "the weight");
  check_trailing(x, count, after.shift, "the bias");
  return op_axes_from(node_rank(x) - count, node_rank(x));
}

static const node *build_layer_norm(const operation *call) {
  double epsilon = *(const double *)call->arguments;
  const node *x = checked_input(call, 1, epsilon);
  axis_set axes = trailing_axes(x, affine_of(call));
  const node *standard = differentiable_standardize(op_widen(x), axes, (affine){0}, epsilon);
  return op_cast(op_affine(standard, affine_of(call)), x->dtype);
}

tn_tensor *tn_layer_norm(tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon) {
  return operate_with_optional("layer_norm", TN_LIST(x, weight, bias), 1, build_layer_norm,
                               &epsilon);
}

static const node *build_rms_norm(const operation *call) {
  double epsilon = *(const double *)call->arguments;
  const node *x = checked_input(call, 1, epsilon);
  affine after = {.scale = call->operands[WEIGHT]};
  return op_rms_norm(x, trailing_axes(x, after), after, epsilon);
}

tn_tensor *tn_rms_norm(tn_tensor *x, tn_tensor *weight, double epsilon) {
  return operate_with_optional("rms_norm", TN_LIST(x, weight), 1, build_rms_norm, &epsilon);
}

typedef struct grouping {
  int groups;
  double epsilon;
} grouping;

static const node *build_group_norm(const operation *call) {
  const grouping *how = call->arguments;
  const node *x = checked_input(call, 2, how->epsilon);
  const node *grouped = op_split_axis(op_widen(x), 1, graph_number(call->graph, how->groups));
  axis_set axes = op_axes_from(2, node_rank(grouped));
  const node *standard = differentiable_standardize(grouped, axes, (affine){0}, how->epsilon);
  affine after = op_along_channels(x, affine_of(call));
  return op_cast(op_affine(op_reshape(standard, x->shape), after), x->dtype);
}

tn_tensor *tn_group_norm(tn_tensor *x, int groups, tn_tensor *weight, tn_tensor *bias,
                         double epsilon) {
  return operate_with_optional("group_norm", TN_LIST(x, weight, bias), 1, build_group_norm,
                               &(grouping){groups, epsilon});
}

/* ---- Batch norm */

static void move_towards(const operation *call, int number, const char *role, const node *target) {
  const tn_batch_norm_options *options = call->arguments;
  const node *old = op_channel_vector(call->operands[INPUT], call->operands[number], role);
  const node *moved = op_add(op_times(old, 1 - options->momentum),
                             op_times(node_stop_gradient(target), options->momentum));
  operation_assign(call, number, op_cast(moved, call->operands[number]->dtype));
}

/* The running variance is that of a sample. */
static void track_moments(const operation *call, moments own, const node *count) {
  const node *x = call->operands[INPUT];
  if (is_literal(count, 0) || is_literal(count, 1)) {
    raise_error(TN_ERROR_ARGUMENT, "training needs more than one value a channel, but has %s",
                op_describe(x));
  }
  const node *freedom = op_maximum(op_plus(count, -1), op_number(count, 1));
  move_towards(call, RUNNING_MEAN, "the running mean", own.mean);
  move_towards(call, RUNNING_VARIANCE, "the running variance",
               op_multiply(own.variance, op_divide(count, freedom)));
}

static const node *build_batch_norm(const operation *call) {
  const tn_batch_norm_options *options = call->arguments;
  const node *x = checked_input(call, 2, options->epsilon);
  moments running = {call->operands[RUNNING_MEAN], call->operands[RUNNING_VARIANCE]};
  if (!running.mean != !running.variance) {
    raise_error(TN_ERROR_ARGUMENT, "give both the running mean and the variance, or neither");
  }
  if (running.mean && !options->training) {
    return op_batch_norm(x, running, affine_of(call), options->epsilon);
  }
  axis_set axes = op_axes_from(0, node_rank(x)) & ~AXIS(1);
  affine after = op_along_channels(x, affine_of(call));
  if (running.mean) track_moments(call, op_batch_moments(x), op_reduced_count(op_widen(x), axes));
  return op_cast(differentiable_standardize(op_widen(x), axes, after, options->epsilon), x->dtype);
}

/* For training, with running moments. */
static const node *build_pooled_batch_norm(const operation *call) {
  const tn_batch_norm_options *options = call->arguments;
  const node *x = checked_input(call, 2, options->epsilon), *wide = op_widen(x);
  int rank = node_rank(x);
  const node *count = op_reduced_count(wide, op_axes_from(0, rank) & ~AXIS(1));
  moments all = op_pool_moments(op_batch_moments(x), &count, world_standing());
  track_moments(call, all, count);
  const node *inverse = op_reciprocal(op_sqrt(op_plus(all.variance, options->epsilon)));
  normalized by = {NULL, op_along(all.mean, 1, rank), op_along(inverse, 1, rank)};
  affine after = op_along_channels(x, affine_of(call));
  return op_cast(differentiable_standardize_by(wide, by, count, after), x->dtype);
}

static tn_tensor *normalize_batch(operation_body *body, tn_tensor *x, tn_tensor *weight,
                                  tn_tensor *bias, tn_batch_norm_options options) {
  if (options.momentum == 0) options.momentum = 0.1;
  if (options.epsilon == 0) options.epsilon = 1e-5;
  tn_list operands = TN_LIST(x, weight, bias, options.running_mean, options.running_variance);
  return operate_with_optional("batch_norm", operands, 1, body, &options);
}

tn_tensor *tn_batch_norm(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                         tn_batch_norm_options options) {
  return normalize_batch(build_batch_norm, x, weight, bias, options);
}

tn_tensor *batch_norm_over_ranks(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                 tn_batch_norm_options options) {
  return normalize_batch(build_pooled_batch_norm, x, weight, bias, options);
}
