/* The activations that an attribute names, in recurrent and in fused operators. */
#ifndef TENTER_ONNX_ACTIVATIONS_H
#define TENTER_ONNX_ACTIVATIONS_H

#include "onnx/call.h"
#include "ops/elementwise.h"

/* It has one of the three functions. */
typedef struct named_activation {
  const char *name;
  unary_op *plain;
  const node *(*with_alpha)(const node *x, double alpha);
  const node *(*with_both)(const node *x, double alpha, double beta);
  double alpha, beta;
} named_activation;

/* With its default parameters. Raises if there is none of that name. */
named_activation onnx_find_activation(const onnx_call *call, const char *name);

const node *onnx_activate(named_activation chosen, const node *x);

#endif
