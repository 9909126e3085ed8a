/* Which of the user's operations stand behind each node. Errors and listings speak in these names.
 * Sets are immutable and share their parts, so that a union costs one cell. NULL is empty. */
#ifndef TENTER_GRAPH_ORIGIN_H
#define TENTER_GRAPH_ORIGIN_H

#include "graph/graph.h"

struct origin {
  const char *name, *kind; /* of one operation: "encoder/MatMul_3", "MatMul"; NULL in a union */
  const origin *left, *right;
};

typedef LIST(const origin *) origin_list;

/* The strings must live as long as the graph. */
const origin *origin_create(graph *owner, const char *name, const char *kind);
const origin *origin_union(graph *owner, const origin *a, const origin *b);

const origin *node_origin(const node *of);

/* Sources other than inputs and weights are shared too widely to have an origin, and ignore this.
 */
void node_add_origin(const node *to, const origin *added);

/* The oldest operation in a set; NULL if it is empty. */
const origin *origin_first(const origin *set);

/* The single operations in a set, each once, oldest first. */
origin_list origin_members(const origin *set, arena *memory);

/* `node "encoder/MatMul_3" (MatMul)`, for the first member; its bare name if it has no kind. */
const char *origin_string(const origin *set, arena *memory);

#endif
