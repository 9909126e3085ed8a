/* Operations of src/ops with their derivatives given by hand. The values are spelled as ever, so
 * the passes know them; but differentiating that spelling step by step would give NaN in a tail,
 * another value than PyTorch's at a corner, or more passes over memory. Each rule is built of nodes
 * that can be differentiated in turn. Operands are f32 or f64, but a maximum's may be any float. */
#ifndef TENTER_EVAL_OPS_GRADIENTS_H
#define TENTER_EVAL_OPS_GRADIENTS_H

#include "ops/reductions.h"

/* X(name): differentiable_name is op_name. */
#define CURVES(X) \
  X(softplus)     \
  X(gelu)         \
  X(gelu_tanh)    \
  X(expm1)        \
  X(log1p)        \
  X(tan)          \
  X(asin)         \
  X(acos)         \
  X(atan)         \
  X(sinh)         \
  X(cosh)         \
  X(asinh)        \
  X(acosh)        \
  X(atanh)

#define X(name) unary_op differentiable_##name;
CURVES(X)
#undef X

/* op_max, whose gradient goes whole to the first greatest element. */
reduction_op differentiable_first_max;

/* (x - mean) / sqrt(variance + epsilon) * scale + shift, by x's own moments over the axes. Scale
 * and shift, which may be NULL, are constant along those. */
const node *differentiable_standardize(const node *x, axis_set axes, affine after, double epsilon);

/* The same, given the moments. With a count, they are those of so many values on all the ranks. */
const node *differentiable_standardize_by(const node *x, normalized by, const node *count,
                                          affine after);

#endif
