/* The inside of an optimiser, for checkpoints. */
#ifndef TENTER_NN_OPTIMIZER_H
#define TENTER_NN_OPTIMIZER_H

#include "nn/module.h"
#include "tenter/optimizer.h"

/* What is remembered about one parameter. */
typedef struct parameter_state {
  double weight_decay;
  tn_tensor *velocity;           /* SGD with momentum */
  tn_tensor *mean, *mean_square; /* Adam and AdamW */
} parameter_state;

struct tn_optimizer {
  const tn_module *module;
  tn_algorithm algorithm;
  tn_optimizer_options options; /* with the defaults filled in */
  parameter_state *states;      /* one for each of options.parameters */
  tn_tensor *steps;             /* how many were taken */
  named_variables variables;    /* all of the above, under PyTorch's names: "fc.weight.exp_avg" */
  int first_kept;               /* where they start in the tree's `kept` */
};

#endif
