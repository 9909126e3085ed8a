/* Losses, before any reduction over examples. Those of half types are f32. */
#ifndef TENTER_OPS_LOSSES_H
#define TENTER_OPS_LOSSES_H

#include "ops/elementwise.h"

/* Bools along a new last axis, true at each label. A label outside [0, classes) fails the run. */
const node *op_mark_classes(const node *labels, const expr *classes);

typedef struct label_rules {
  int64_t ignored;  /* this label has no loss */
  double smoothing; /* the share of the target that is spread over all classes */
} label_rules;

typedef struct labelled_losses {
  const node *losses, *is_counted; /* shaped as the labels */
} labelled_losses;

/* For logits [.., classes]. It and its gradient each read a row at a time, and scatter nothing. */
labelled_losses op_cross_entropy(const node *logits, const node *labels, label_rules rules);

/* Half the square within `delta` of zero, and straight beyond. */
const node *op_huber(const node *error, double delta);

#endif
