/* Activation functions. Those of several steps compute half types in f32. */
#ifndef TENTER_OPS_ACTIVATIONS_H
#define TENTER_OPS_ACTIVATIONS_H

#include <math.h>

#include "ops/elementwise.h"

unary_op op_relu, op_sigmoid, op_softplus, op_softsign, op_mish, op_hard_swish;
unary_op op_gelu, op_gelu_tanh;

/* GELU_SLOPE + b x^2, where op_gelu_tanh's gate is tanh(x times this). */
#define GELU_SLOPE (M_2_SQRTPI * M_SQRT1_2)
unary_op op_gelu_curve;

/* x where it is positive, else slope * x. The slope broadcasts to x. */
const node *op_leaky_relu(const node *x, const node *slope);

/* x where it is above the threshold, else 0. */
const node *op_thresholded_relu(const node *x, double threshold);

/* x * sigmoid(sharpness * x) */
const node *op_swish(const node *x, double sharpness);

/* slope * x + offset, kept within [0, 1]. */
const node *op_hard_sigmoid(const node *x, double slope, double offset);

/* scale * x where x is positive, else scale * depth * (exp(x / width) - 1): ELU, SELU and CELU. */
typedef struct elu_shape {
  double depth, width, scale;
} elu_shape;
const node *op_elu(const node *x, elu_shape curve);

/* 0 within the threshold of zero; elsewhere x, moved towards zero by `bias`. */
const node *op_shrink(const node *x, double threshold, double bias);

#endif
