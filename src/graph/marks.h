/* A MARK has the value of its first input, and means something only to src/transform. Marks are
 * stripped before anything is compiled. */
#ifndef TENTER_GRAPH_MARKS_H
#define TENTER_GRAPH_MARKS_H

#include "graph/function.h"

/* What a custom gradient is given. Nothing is NULL: an unused output's cotangent is zeros. */
typedef struct gradient_call {
  node_list inputs, outputs, cotangents;
} gradient_call;

/* `apply` sets gradients[i] to a node like inputs[i], or leaves it NULL for zeros. It may raise,
 * and may be called at any later time, more than once, and on placeholders. */
struct gradient_rule {
  void (*apply)(void *state, const gradient_call *call, const node **gradients);
  void *state;
};

const node *node_mark(node_list inputs, mark how);

/* x, as a node that is equal to no other. */
const node *node_watch(const node *x);

/* x, but constant to every derivative. */
const node *node_stop_gradient(const node *x);

bool node_is_mark(const node *of, mark_kind kind);

/* The first node beneath any marks. Raises at a placeholder, which has no value. */
const node *beneath_marks(const node *x);

/* The pass that leaves no MARK. */
void strip_marks(function *whole);

#endif
