/* The inside of the random graphs: what their steps draw on.
 * No call has two arguments that draw, so that a seed means one graph under every compiler. */
#ifndef TENTER_TESTS_RANDOM_STEPS_H
#define TENTER_TESTS_RANDOM_STEPS_H

#include "support/random_graph.h"

typedef struct grower {
  random_function *made;
  graph *graph;
  uint64_t seed;
  int64_t budget; /* elements in a new value */
  bool has_extremes, is_smooth;
  node_list values; /* of the earlier steps */
} grower;

int64_t draw(grower *g, int64_t low, int64_t high); /* inclusive */
bool one_in(grower *g, int odds);
tn_dtype draw_dtype(grower *g, int families);
const expr *draw_dim(grower *g, int64_t most);
const expr *draw_constant_dim(grower *g, int64_t most);
scalar draw_scalar(grower *g, tn_dtype dtype);
permutation draw_permutation(grower *g, int rank);

/* With the size variables at their largest, and never below 1. */
int64_t largest_value(const expr *size);
int64_t largest_count(const shape *dims);

const node *new_input(grower *g, tn_dtype dtype, const shape *dims);
const node *new_indices(grower *g, tn_dtype dtype, const shape *dims, const expr *limit);

/* A weight if the shape is constant, else an input. */
const node *new_weight(grower *g, tn_dtype dtype, const shape *dims);

/* A weight that is repeated along all but the `kept` axes. */
const node *new_broadcast(grower *g, tn_dtype dtype, const shape *dims, axis_set kept);

/* Anything of this dtype and shape: an earlier value, a source, a view of one, a broadcast... */
const node *draw_operand(grower *g, tn_dtype dtype, const shape *dims);

/* x, or if its dtype is of none of the families, a cast of it. */
const node *as_one_of(grower *g, const node *x, int families);

/* A step builds on x. It returns NULL where x does not suit it. */
typedef const node *random_step(grower *g, const node *x);
typedef struct weighted_step {
  random_step *step;
  int weight;
} weighted_step;

/* These end with a weight of 0. */
extern const weighted_step simple_steps[], layer_steps[];

#endif
