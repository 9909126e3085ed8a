/* Reductions, and the softmax and norms built on them. Half types are computed in f32. */
#ifndef TENTER_OPS_REDUCTIONS_H
#define TENTER_OPS_REDUCTIONS_H

#include "ops/elementwise.h"

/* ---- The reduced axes stay, with length 1; op_squeeze drops them. */

typedef const node *reduction_op(const node *x, axis_set axes);

reduction_op op_sum, op_product, op_max, op_min, op_mean;
reduction_op op_sum_of_squares, op_l1_norm, op_l2_norm, op_log_sum, op_log_sum_exp;

/* How many elements each result takes in, as a scalar of x's dtype. */
const node *op_reduced_count(const node *x, axis_set axes);

/* The sum of squares about the mean, over the count less `correction`. */
const node *op_variance(const node *x, axis_set axes, int correction);

const node *op_lp_norm(const node *x, axis_set axes, double power);

/* The i64 index of the first (or last) element that `extreme`, op_max or op_min, picks. */
const node *op_find_extreme(const node *x, int64_t axis, reduction_op *extreme, bool last);

/* ---- The shape stays */

typedef struct accumulation {
  alu_op by;      /* ADD or MUL */
  bool exclusive; /* each result leaves its own element out */
  bool reverse;
} accumulation;
const node *op_accumulate(const node *x, int64_t axis, accumulation how);

reduction_op op_softmax, op_log_softmax;

/* 1 at the first greatest element along the axis, 0 elsewhere. */
const node *op_hardmax(const node *x, int64_t axis);

/* x / norm(x), and 0 where the norm is. */
const node *op_normalize(const node *x, axis_set axes, reduction_op *norm);

/* (x - mean) / (deviation + epsilon) */
const node *op_standardize(const node *x, axis_set axes, double epsilon);

/* What follows a norm. Either may be NULL. */
typedef struct affine {
  const node *scale, *shift;
} affine;

/* Scale and shift take x's dtype, and broadcast to it. */
const node *op_affine(const node *x, affine after);

typedef struct normalized {
  const node *value;
  const node *mean, *inverse_deviation; /* on the reduced shape, in the widened dtype */
} normalized;

/* Scale and shift broadcast to x. */
normalized op_layer_norm(const node *x, axis_set axes, affine after, double epsilon);
const node *op_rms_norm(const node *x, axis_set axes, affine after, double epsilon);

/* ---- For x [images, channels, spatial..], with one parameter for each channel */

typedef struct moments {
  const node *mean, *variance;
} moments;

/* Checks such a parameter, and gives it the dtype that x is computed in. */
const node *op_channel_vector(const node *x, const node *parameter, const char *role);
affine op_along_channels(const node *x, affine given); /* the same, shaped to broadcast */

moments op_batch_moments(const node *x);
const node *op_batch_norm(const node *x, moments of, affine after, double epsilon);
const node *op_instance_norm(const node *x, affine after, double epsilon);

/* The parameters may also be one for each group. */
const node *op_group_norm(const node *x, int64_t groups, affine after, double epsilon);

/* x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta */
typedef struct local_response {
  int64_t size;
  double alpha, beta, bias;
} local_response;
const node *op_local_response_norm(const node *x, local_response how);

#endif
