/* Convolution and pooling, of x [images, channels, spatial..] with one to three spatial axes. */
#ifndef TENTER_OPS_WINDOWS_H
#define TENTER_OPS_WINDOWS_H

#include "ops/elementwise.h"

/* "Same" padding makes the output the input's length over the stride (times the stride, when
 * transposed). The two kinds differ in where an odd element goes. */
typedef enum window_padding {
  PADDING_GIVEN,
  PADDING_SAME_AFTER,
  PADDING_SAME_BEFORE
} window_padding;

typedef struct sliding_axis {
  window taps; /* a convolution takes the length from its filters */
  int64_t before, after;
} sliding_axis;

typedef struct sliding {
  sliding_axis axes[MAX_SPATIAL_RANK];
  window_padding padding;
  bool rounds_up; /* pooling: a last window may hang over the end, if it starts within the input */
} sliding;

/* The number of spatial axes of x, which is checked. */
int op_spatial_rank(const node *x);

typedef struct filter_bank {
  const node *filters; /* [outputs, channels / groups, taps..]; transposed, the first two are
                          [channels, outputs / groups] */
  const node *bias;    /* [outputs], or NULL */
  int64_t groups;
} filter_bank;

const node *op_convolve(const node *x, filter_bank bank, const sliding *how);

/* For each spatial axis of a transposed convolution's result. */
typedef struct output_extent {
  int64_t extra;      /* added at the end */
  const expr *length; /* if not NULL, this decides the padding */
} output_extent;

const node *op_convolve_transposed(const node *x, filter_bank bank, const sliding *how,
                                   const output_extent *extents);

/* [images, channels, windows.., taps..], with `fill` for the padding. */
const node *op_pool_windows(const node *x, const sliding *how, scalar fill);

const node *op_max_pool(const node *x, const sliding *how);
const node *op_average_pool(const node *x, const sliding *how, bool counts_padding);
const node *op_norm_pool(const node *x, const sliding *how, double power);

/* For each window, the least of `labels`, an i64 tensor shaped as x, where x is greatest. */
const node *op_max_pool_labels(const node *x, const sliding *how, const node *labels);

/* ---- Adaptive pooling. `counts` has the number of windows on each spatial axis. Of n windows
 * along a length l, window i runs from floor(i * l / n) up to ceil((i + 1) * l / n). */

/* [images, channels, windows.., taps..]. A short window repeats its last element. */
const node *op_adaptive_windows(const node *x, const shape *counts);

const node *op_adaptive_average_pool(const node *x, const shape *counts);

#endif
