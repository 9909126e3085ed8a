/* Operations that move elements and compute nothing.
 *
 * Like all of src/ops, these check their arguments and raise. An int64_t axis may count from the
 * end. Where symbolic sizes leave a choice open, the ordinary case is taken and required. */
#ifndef TENTER_OPS_SHAPES_H
#define TENTER_OPS_SHAPES_H

#include "graph/graph.h"

typedef LIST(int64_t) number_list;

/* ---- Arguments */

int op_axis(int64_t axis, int rank);
axis_set op_axes(number_list axes, int rank); /* none may repeat */
axis_set op_axes_from(int first, int rank);

/* "f32[batch, 384]", for messages. */
const char *op_describe(const node *x);
void op_check_rank(const node *x, const char *role, int least, int most);
void op_check_dtype(const node *x, const char *role, int families);

/* ---- Broadcasting, by NumPy's rules */

/* Requires two sizes to be equal, and gives the simpler; or NULL, if they never are. */
const expr *op_same_size(graph *owner, const expr *a, const expr *b);

/* Requires two shapes to be equal; false if they never are. */
bool op_same_shape(graph *owner, const shape *a, const shape *b);

shape op_broadcast_shapes(graph *owner, const shape *a, const shape *b);
const node *op_broadcast_to(const node *x, const shape *dims);

/* Replaces each operand by its broadcast to the shape that all share. */
void op_broadcast(const node **operands, int count);

/* A vector as a tensor of `rank` axes that lies along `axis`. */
const node *op_along(const node *vector, int axis, int rank);

/* ---- Reshaping */

const node *op_reshape(const node *x, const shape *dims);

/* One of `dims` may be -1, for what is left. With `zero_copies`, 0 stands for x's own length. */
const node *op_reshape_inferring(const node *x, const shape *dims, bool zero_copies);

/* `count` axes from `first` become one. With a count of 0, that is a new axis of length 1. */
const node *op_merge_axes(const node *x, int first, int count);

/* An axis becomes two, of which the first has length `outer`. */
const node *op_split_axis(const node *x, int axis, const expr *outer);

const node *op_squeeze(const node *x, axis_set axes);
const node *op_squeeze_all(const node *x);
const node *op_unsqueeze(const node *x, axis_set axes); /* of the result */

/* ---- Reordering */

const node *op_transpose(const node *x, number_list order);
const node *op_move_axis(const node *x, int64_t from, int64_t to);
const node *op_flip(const node *x, int64_t axis);

/* [images, channels, height, width] and blocks of `block` by `block` pixels. The deep form's
 * channel index is (row, column, channel), or with `channel_first` (channel, row, column). */
const node *op_depth_to_space(const node *x, int64_t block, bool channel_first);
const node *op_space_to_depth(const node *x, int64_t block, bool channel_first);

#endif
