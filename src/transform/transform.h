/* Transformations of the graph: reverse mode, forward mode and batching.
 *
 * Each takes nodes and makes ordinary nodes, so they compose to any order. None recurses along the
 * graph, and each costs time in proportion to the nodes made between its first watched value and
 * its last output. Lists are only read; results go to arrays of the caller's. Failures raise. */
#ifndef TENTER_TRANSFORM_TRANSFORM_H
#define TENTER_TRANSFORM_TRANSFORM_H

#include "graph/marks.h"

/* A list that borrows an array. */
#define NODES(array, length) ((node_list){(array), (length), (length)})

/* gradients[i] = the sum over j of cotangents[j] * d outputs[j] / d watched[i].
 *
 * Watched values are floating, and should come from node_watch, since equal nodes are one node. A
 * cotangent has its output's shape and dtype; NULL stands for zeros, and is all that an output that
 * is not floating may have. A watched value that no output depends on gets zeros. */
void vjp(node_list outputs, node_list cotangents, node_list watched, const node **gradients);

/* changes[j] = the sum over i of d outputs[j] / d watched[i] * tangents[i].
 *
 * A tangent has its watched value's shape and dtype; NULL stands for zeros. An output that does not
 * change, as no integer does, gets zeros. */
void jvp(node_list outputs, node_list tangents, node_list watched, const node **changes);

/* Stands for any one item along the first axis of `batch`. It has no value of its own. */
const node *vmap_placeholder(const node *batch);

/* results[j][n] = outputs[j], with batches[i][n] in the place of each placeholders[i]. There is at
 * least one batch. Their first axes, which may be symbolic, are required to be equal. */
void vmap(node_list outputs, node_list placeholders, node_list batches, const node **results);

/* results[j] = outputs[j], but that their gradients with respect to `inputs` come from `rule`,
 * which must live as long as the nodes do. Compute the outputs from node_stop_gradient of each
 * input; anything else that they use is differentiated as usual. jvp transposes the rule, taking it
 * to be linear in the cotangents. */
void custom_gradient(node_list outputs, node_list inputs, const gradient_rule *rule,
                     const node **results);

/* results[j] = outputs[j], but that a backward pass keeps only `inputs`, which come from
 * node_watch, and computes what lies between again. Anything else that the outputs use is
 * differentiated too. */
void recompute(node_list outputs, node_list inputs, const node **results);

/* What attention's gradients need of each row of its scores. A row that sees nothing gets 0, which
 * leaves its every exp(score) at 0. */
const node *attention_log_totals(const node *y);

#endif
