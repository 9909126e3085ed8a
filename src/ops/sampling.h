/* Reading images [images, channels, spatial..] at places that are data. */
#ifndef TENTER_OPS_SAMPLING_H
#define TENTER_OPS_SAMPLING_H

#include "ops/resize.h"
#include "ops/windows.h"

typedef enum beyond_edge { BEYOND_ZEROS, BEYOND_BORDER, BEYOND_REFLECTION } beyond_edge;

typedef struct grid_rules {
  interpolation method;
  beyond_edge beyond;
  bool aligns_corners; /* -1 and 1 are the centres of the outer pixels, not their edges */
} grid_rules;

/* x at the points of a grid [images, points.., coordinates]. Coordinates run from -1 to 1, and the
 * last axis comes first. Gives [images, channels, points..]. */
const node *op_grid_sample(const node *x, const node *grid, grid_rules how);

/* Such a grid over `spatial`, moved by the matrices [images, n, n + 1]. */
const node *op_affine_grid(const node *matrices, const shape *spatial, bool aligns_corners);

/* Boxes [regions, 4] of x1, y1, x2, y2, each in one of the images, each cut into bins. */
typedef struct regions {
  const node *boxes, *images;
  double scale; /* from the boxes' units to pixels */
  int64_t bins[2];
  bool is_centred; /* pixels' centres are at half-integers */
  int64_t samples; /* along each side of a bin; 0 for one in each pixel */
} regions;

/* An i64 scalar: the most samples that any bin has along a side. */
const node *op_most_samples(const regions *of);

/* [regions, channels, bins..]: the mean of the samples, or their greatest weighted pixel. */
const node *op_roi_align(const node *x, const regions *of, const expr *most_samples,
                         bool takes_max);

/* The greatest pixel in each bin, whose edges are rounded outwards; 0 for an empty bin. */
const node *op_roi_max_pool(const node *x, const regions *of);

typedef struct deformation {
  const node *offsets; /* [images, groups * taps * spatial axes, outputs..] */
  const node *mask;    /* [images, groups * taps, outputs..], or NULL */
  int64_t groups;
} deformation;

const node *op_deform_convolve(const node *x, filter_bank bank, const sliding *how,
                               deformation moved);

/* The adjoint of taking windows: adds columns [images, channels * taps, windows] into images. */
const node *op_fold_columns(const node *columns, const shape *spatial, const sliding *how);

#endif
