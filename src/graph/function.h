/* A function is the part of a graph that some outputs need. Passes replace its outputs. */
#ifndef TENTER_GRAPH_FUNCTION_H
#define TENTER_GRAPH_FUNCTION_H

#include "graph/graph.h"

typedef struct port {
  const char *name;
  const node *value;
} port;
typedef LIST(port) port_list;

/* inputs.items[n] is the INPUT node numbered n, used or not. */
typedef struct function {
  graph *graph;
  port_list inputs, outputs;
} function;

/* The same function in the same graph, with outputs of its own for passes to replace. */
function function_copy(const function *whole);

/* Every node that the outputs need, each after its inputs. The order depends on structure alone. */
node_list function_order(const function *whole, arena *memory);

/* How often each node is an input of a node in `order` or an output, by node id. */
int *function_count_uses(const function *whole, node_list order, arena *memory);

/* `rebuilt` is `old` on its inputs' replacements. Returns the replacement of `old`, which keeps its
 * shape and dtype, or NULL for `rebuilt`. Nodes made meanwhile take the origin of `old`. */
typedef const node *rewrite_rule(const node *old, const node *rebuilt, void *state);

/* Applies a rule once to each node, inputs first. */
void function_rewrite(function *whole, rewrite_rule *rule, void *state);

/* The same, for a caller that has the function_order. */
void function_rewrite_in(function *whole, node_list order, rewrite_rule *rule, void *state);

/* One line for each node, numbered in function_order. */
void function_print(text *out, const function *whole);

/* Raises TN_ERROR_INTERNAL if a node breaks its constructor's rules. */
void function_verify(const function *whole);

#endif
