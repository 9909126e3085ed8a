/* A context's graph, with what tensors need to know of each node: who holds it, and whether its
 * value is in memory.
 *
 * A held node holds its inputs, and a node's backing goes as soon as nothing holds the node. Dead
 * nodes stay in the graph until it is replaced by a copy of its live part. */
#ifndef TENTER_EVAL_HISTORY_H
#define TENTER_EVAL_HISTORY_H

#include "eval/backing.h"
#include "graph/copy.h"

typedef struct node_state {
  int holds;
  int place; /* in the order of the latest excerpt, if `visit` is that one's */
  int64_t visit;
  backing *value;   /* of a leaf, or of a node that has been computed */
  const node *next; /* in a stack, while holds are passed on */
} node_state;

typedef struct history {
  arena *memory;
  graph *graph;       /* NULL until history_start */
  node_state *states; /* by node id */
  int capacity;
  int held_count;
  int64_t visit;
  table origins;          /* by the address of an operation's name */
  int first_new_node;     /* since the graph was replaced */
  int64_t operations;     /* likewise */
  int64_t shadowed_bytes; /* likewise: an estimate of what only computed nodes' inputs hold */
} history;

/* Makes sure of a graph. */
void history_start(history *nodes);
void history_destroy(history *nodes);

/* Nodes made from now on come from the operation of this name, which is a literal. */
void history_begin_operation(history *nodes, const char *name);

/* Valid until more nodes are made. It raises only for a node that has never been held. */
node_state *history_state(history *nodes, const node *of);

void history_hold(history *nodes, const node *held);
void history_release(history *nodes, const node *held); /* accepts NULL */

/* Holds a node until an arena goes, and returns it. */
const node *history_hold_for(history *nodes, arena *memory, const node *held);

/* A new input that retains `value`. Without a value it is a hole, which only stands for one. */
const node *history_leaf(history *nodes, backing *value, tn_dtype dtype, const shape *dims);

/* The node, beneath marks and reshapes, whose elements are those of `of`. */
const node *history_source(history *nodes, const node *of);

/* The backing of that node, or NULL. */
backing *history_value(history *nodes, const node *of);

/* What some nodes are computed from, without marks. It is valid until the next one is taken. */
typedef struct excerpt {
  node_list order;  /* inputs first; it depends on structure alone */
  node_list leaves; /* those of them that have values, or are holes or placeholders */
  bool freezes;     /* its copies of constants are weights, not inputs */
} excerpt;

excerpt history_excerpt(history *nodes, node_list roots, arena *scratch);

/* Where a root, or an input of a node that is no leaf, is in the latest excerpt's order. */
int history_place(history *nodes, const node *of);

/* The backing of a leaf that the excerpt's copies take as a weight; else NULL. */
backing *excerpt_constant(history *nodes, const excerpt *part, const node *leaf);

/* The copy of each node in the order. Leaf n becomes input n. */
const node **excerpt_copy(history *nodes, const excerpt *part, copier *job, arena *scratch);

/* Raises for a leaf that has no value. */
backing *history_require_value(history *nodes, const node *leaf);

/* Whether replacing the graph, for so many roots, would cost less than the work done since. */
bool history_is_untidy(const history *nodes, int root_count);

/* Replaces the graph by what the roots need, and each root by its copy. They must account for all
 * holds. If it raises, nothing has changed. */
typedef LIST(const node **) root_list;
void history_renew(history *nodes, root_list roots, arena *scratch);

/* The size of a node whose shape is constant. It saturates. */
int64_t node_size_bytes(const node *of);

/* values[i], with each from[j] replaced by to[j]. It costs no more than the nodes made since the
 * oldest of `from`. */
const node **substitute_nodes(node_list values, node_list from, const node *const *to,
                              arena *scratch);

#endif
