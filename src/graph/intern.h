/* The inside of graph: how the constructors make a node once its rules hold. */
#ifndef TENTER_GRAPH_INTERN_H
#define TENTER_GRAPH_INTERN_H

#include "graph/graph.h"

/* `draft` gives the graph, op, dtype, shape, inputs and attributes, and may all be on the stack. */
const node *node_intern(const node *draft);

#endif
