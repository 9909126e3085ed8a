/* A family of classifiers: its sizes, its layers, and what other libraries call its weights. */
#ifndef VISION_FAMILY_H
#define VISION_FAMILY_H

#include "settings.h"

typedef struct design {
  const char *name, *size;
  const char *repository; /* of its pretrained weights on the Hugging Face hub, or NULL */
  int side, width;
  int depths[4];              /* blocks: in each stage of a ResNet, or in all of a ViT */
  int expansion;              /* of the width, in a ResNet's blocks or a ViT's perceptrons */
  int heads, patch;           /* ViT */
  double widening, deepening; /* EfficientNet */
  double epsilon;             /* of the norms; 0 is the layer's default */
  double torchvision_epsilon; /* where that differs */
} design;

typedef enum source { TENTER, TIMM, TORCHVISION, TRANSFORMERS, SOURCES } source;

/* How a name starts, in each source. A # is the next number in Tenter's name, and a + is one more
 * than that. A * joins three tensors: the query's, the key's and the value's. */
typedef const char *const alias[SOURCES];

/* Its lists end with zeros. */
typedef struct family {
  const char *name, *usual_size, *large_size;
  const design *designs;
  const alias *aliases; /* the first that fits counts */
  /* Adds all but the last linear layer, and returns the number of features that it gets. */
  int (*build)(tn_module *root, const design *plan);
} family;

extern const family resnets, vits, efficientnets;

/* ---- Parts that they share */

/* A convolution that keeps the size but for its stride, a batch norm, and perhaps an activation. */
typedef struct unit {
  int inputs, outputs, taps, stride, groups;
  tn_tensor *(*activation)(tn_tensor *x);
  double epsilon;
} unit;

static inline void add_unit(tn_module *parent, const char *name, unit plan) {
  tn_module *group = tn_module_group(parent, name);
  tn_convolution_layer layer = {
      .kernel = TN_SHAPE(plan.taps, plan.taps),
      .window = {.stride = plan.stride, .padding = plan.taps / 2, .groups = plan.groups},
      .no_bias = true,
  };
  tn_nn_convolution(group, "conv", plan.inputs, plan.outputs, layer);
  tn_nn_batch_norm(group, "norm", plan.outputs, (tn_norm_layer){.epsilon = plan.epsilon});
  if (plan.activation) tn_nn_apply(group, "activation", plan.activation);
}

static inline tn_tensor *run_child(const tn_module *group, const char *name, tn_tensor *x,
                                   tn_mode mode) {
  return tn_forward(tn_module_child(group, name), x, mode);
}

static inline tn_tensor *run_residual(const tn_module *group, tn_tensor *x, tn_mode mode) {
  return tn_add(x, run_child(group, "branch", x, mode));
}

static inline tn_tensor *average_places(tn_tensor *x) {
  return tn_mean(x, TN_AXES(2, 3));
}

#endif
