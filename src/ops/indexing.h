/* Operations that take parts of tensors, join them, or pick elements by index. */
#ifndef TENTER_OPS_INDEXING_H
#define TENTER_OPS_INDEXING_H

#include "ops/shapes.h"

/* ---- Parts */

/* As Python's start:end:step. Negative ends count from the back, and both are clamped. */
typedef struct slicing {
  const expr *start, *end;
  int64_t step;
} slicing;

const node *op_slice(const node *x, int64_t axis, slicing range);

/* Cuts an axis into parts of these lengths, which must add up to it. */
node_list op_split(const node *x, int64_t axis, expr_list lengths);

/* Into `count` parts of one length, but for the last, which may be shorter. */
node_list op_split_evenly(const node *x, int64_t axis, int count);

const node *op_concat(const node *const *pieces, int count, int64_t axis);
const node *op_stack(const node *const *pieces, int count, int64_t axis); /* along a new axis */
const node *op_tile(const node *x, int64_t axis, const expr *repeats);

typedef enum pad_mode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

typedef struct padding {
  const expr *before, *after; /* a negative amount crops */
  pad_mode mode;
  const node *value; /* for PAD_CONSTANT: one element, or NULL for zero */
} padding;

const node *op_pad(const node *x, int64_t axis, padding how);

/* ---- Picking. Negative indices count from the end; one out of range fails the run. */

/* One place of an axis, which stays with length 1. */
const node *op_pick(const node *x, int axis, const expr *index);

/* As i64, with the negative ones out of range, as is right for labels and tokens. */
const node *op_from_front_only(const node *indices);

/* result[a.., i.., b..] = x[a.., indices[i..], b..] */
const node *op_gather(const node *x, int64_t axis, const node *indices);

/* result[a.., i, b..] = x[a.., indices[a.., i, b..], b..] */
const node *op_gather_elements(const node *x, int64_t axis, const node *indices);

/* Row-major offsets of i64 points [.., coordinates] within `space`. A point that is out of range
 * on any one axis gets an offset that is out of range. */
const node *op_point_offsets(const node *points, const shape *space);

/* result[b.., i.., c..] = x[b.., indices[b.., i.., 0], indices[b.., i.., 1].., c..], where `batch`
 * counts the axes b. */
const node *op_gather_points(const node *x, const node *indices, int64_t batch);

/* x, with updates[a.., i, b..] put at or added to x[a.., indices[a.., i, b..], b..]. Indices and
 * updates broadcast to each other and, off the axis, to x. */
const node *op_scatter(const node *x, int64_t axis, const node *indices, const node *updates,
                       bool adds);

/* ---- Made from positions */

/* The i64 vector 0, 1... count - 1. */
const node *op_count(graph *owner, const expr *count);

/* start, start + step..., `count` of them, from tensors of one element. */
const node *op_range(const node *start, const node *step, const expr *count);

/* The lengths of some axes, as an i64 vector. */
const node *op_shape(const node *x, int first, int count);

/* column - row, over the last two axes of x. */
const node *op_diagonal_numbers(const node *x);

/* Zeroes what lies below (`upper`) or above a diagonal, which is a tensor of one element. */
const node *op_triangle(const node *x, const node *diagonal, bool upper);

/* Bools along a new axis of length `depth`, true at each index. An index may be out of range. */
const node *op_one_hot(const node *indices, const expr *depth, int64_t axis);

#endif
