/* Views and selections as index arithmetic. */
#ifndef TENTER_GRAPH_VIEWS_H
#define TENTER_GRAPH_VIEWS_H

#include "graph/graph.h"

/* Where in its input the element at `at` of a CLASS_VIEW node lies. */
position view_source(const node *view, const position *at);

/* The other way, for the two views that keep each element exactly once: RESHAPE and PERMUTE. */
position view_destination(const node *view, const position *source);

/* An input's share of a PAD or a CONCAT: where the element lies, if `inside` holds. */
typedef struct piece {
  position at;
  const expr *inside;
} piece;

piece pad_source(const node *pad, const position *at);

/* `start` is the sum of the lengths of the inputs before `input`. */
piece concat_source(const node *concat, int input, const expr *start, const position *at);

/* The first node beneath any views. */
const node *beneath_views(const node *x);

#endif
