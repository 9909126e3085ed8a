/* What the operations behind an integer value say about its elements. */
#ifndef TENTER_GRAPH_RANGES_H
#define TENTER_GRAPH_RANGES_H

#include "graph/graph.h"

/* Bounds on the elements of an integer of at most 32 bits; for any other dtype, no bounds. */
interval integer_range(const node *x);

/* Whether x is an integer subtraction that cannot wrap. */
bool is_exact_difference(const node *x);

#endif
