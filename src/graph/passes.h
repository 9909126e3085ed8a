/* The rewrites of the graph, in the order in which they run. One pass is one file.
 *
 * A pass replaces a function's outputs by nodes of the same shapes, dtypes and values, to within
 * rounding. It keeps origins, never looks through a barrier, and takes time linear in the graph. */
#ifndef TENTER_GRAPH_PASSES_H
#define TENTER_GRAPH_PASSES_H

#include "graph/function.h"

/* Decides which collectives travel together, and in which order. */
void bucket_collectives(function *whole);

/* Collapses views, folds literals and applies exact identities. Afterwards only literals have a
 * constant axis of length 0. It also tidies up after the other passes. */
void simplify_graph(function *whole);

/* softmax(scores of queries and keys) values -> ATTENTION, however it is spelled. */
void find_attention(function *whole);

/* Moves a constant factor for each output channel into the constant weights before it. */
void fold_scales(function *whole);

/* Makes one contraction of those that share a left operand and have constant right ones. */
void merge_siblings(function *whole);

/* Replaces every CONVOLVE by a contraction or a reduction of windows, with the channels last. */
void lower_convolutions(function *whole);

/* Sinks the permutations that lower_convolutions leaves, until they cancel. */
void choose_layouts(function *whole);

/* Rounds the f32 operands of contractions and attention to `half`, and perhaps the images of
 * depthwise convolutions. This one changes values. */
void lower_precision(function *whole, tn_dtype half, bool includes_depthwise);

/* Gives two stages to a very long reduction that has far fewer than `wanted_rows` results. */
void split_reductions(function *whole, int64_t wanted_rows);

/* Reads the steps of a long unrolled sequence by gathers, so that their kernels are twins. */
void share_steps(function *whole);

/* Has each operation's result stored, or only each anchor's, so that nothing is fused after it. */
void separate_operations(function *whole, bool anchors_only);

/* Gives a long scatter that adds whole rows parts that can run side by side. */
void split_scatters(function *whole);

/* Returns the set-up function, which has no inputs; `main` then reads its output n as the PREPARED
 * node numbered n. Unless `keep_weights_in_place`, no WEIGHT is left in `main`. */
function split_constants(function *main, bool keep_weights_in_place);

/* By node id: whether a node of `order` depends on no input, no size and no kept value. */
bool *find_constants(const function *whole, node_list order, arena *memory);

#endif
