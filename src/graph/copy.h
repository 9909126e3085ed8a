/* Copying nodes from one graph to another. */
#ifndef TENTER_GRAPH_COPY_H
#define TENTER_GRAPH_COPY_H

#include "graph/function.h"

/* Remembers what it has copied, but for nodes, which the caller walks in its own way. */
typedef struct copier {
  graph *to;
  table copies; /* by the address of an expression, a shape or an origin */
} copier;

copier copier_create(graph *to, arena *scratch);

/* A size variable that is met for the first time becomes the next size of the new graph. */
const expr *copy_expr(copier *job, const expr *from);
const shape *copy_shape(copier *job, const shape *from);

/* `inputs` are the copies of its inputs. Of its origins, the copy keeps the first. */
const node *copy_node(copier *job, const node *from, const node *const *inputs);

/* The function in a new graph, with the records of its operations. Its nodes keep their order,
 * and those that passes have made since are left behind. */
function function_clone(const function *whole, arena *memory);

/* All that sets a node apart but its inputs, in words that mean the same in every graph. Returns
 * how many there are, or 0 if the node involves a symbolic size. */
enum { MOST_PORTABLE_WORDS = SIGNATURE_WORDS + MAX_RANK + 1 };
int node_portable_signature(const node *of, int64_t words[MOST_PORTABLE_WORDS]);

#endif
