/* The inside of simplify_graph. A rule takes a node that is not empty and whose inputs are already
 * simple. It returns an equal node, whose new parts are simplified in turn, or NULL. */
#ifndef TENTER_GRAPH_SIMPLIFY_RULES_H
#define TENTER_GRAPH_SIMPLIFY_RULES_H

#include "graph/graph.h"

/* How far a rule looks down a chain of nodes, and how many rules may fire one within another. This
 * bounds the work for each node, and the stack. */
enum { SIMPLIFY_REACH = 32 };

const node *simplify_view(const node *view);
const node *simplify_selection(const node *selection);
const node *simplify_elementwise(const node *x);

/* x / y -> x * (1 / y), where 1 / y is cheaper and cannot overflow. The last bit may change. */
const node *multiply_by_reciprocal(const node *x);

#endif
