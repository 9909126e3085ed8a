/* Small questions about nodes, and small constructions, that several passes share. */
#ifndef TENTER_GRAPH_PATTERNS_H
#define TENTER_GRAPH_PATTERNS_H

#include "graph/graph.h"

/* Whether x is a literal equal to `value`. Either zero equals the other. */
bool is_literal(const node *x, double value);
bool is_zero_pad(const node *x);
bool is_empty(const node *x); /* an axis has the constant length 0 */

/* How much a PAD adds at the end of its axis. */
const expr *padding_after(const node *pad);

/* The axes from `first` up to, but without, `end`. */
axis_set axis_range(int first, int end);

/* The axes whose length is not the constant 1. */
axis_set long_axes(const shape *dims);

/* The axes along which x is not plainly a repetition. */
axis_set varying_axes(const node *x);

/* x with length 1 on all but the `kept` axes, which include its varying ones. */
const node *node_shrunk(const node *x, axis_set kept);

/* x without the cast beneath its views, if that is from one of these dtypes; else NULL. */
const node *without_cast(const node *x, unsigned sources);

/* The same view, barrier or zero pad, of an input that differs in dtype at most. */
const node *node_retyped(const node *view, const node *input);

/* If `sum` adds up exp(x - max x) along the axes of that maximum, as a softmax does: x. */
const node *softmax_operand(const node *sum);

/* A reshape falls into independent groups of neighbouring axes, equal in size on both sides. An
 * axis of length 1 belongs to the group before it. */
typedef struct regrouping {
  int count;
  axis_set from[MAX_RANK + 1], to[MAX_RANK + 1];
} regrouping;

/* False if the two sizes are not plainly equal. */
bool find_regrouping(const shape *from, const shape *to, regrouping *found);

/* reshape(permute(x)) as permute(reshape(x)), where either may turn out idle; or NULL if the
 * reshape joins axes that are not neighbours in x. */
const node *reshape_beneath_permute(const node *permute, const shape *dims);

/* window(permute(x)) as permute(window(x)). */
const node *window_beneath_permute(const node *windows, const node *permute);

/* ---- Layouts of [images, channels, spatial..] */

permutation to_channels_last(int rank);
permutation to_channels_first(int rank);
bool is_permute_by(const node *x, permutation (*order)(int rank));

/* Whether x can be computed with the channels last, if its operands lie so. */
bool follows_layout(const node *x);

#endif
