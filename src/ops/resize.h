/* Resampling along one axis. Resizing several, one after another, interpolates in all of them. */
#ifndef TENTER_OPS_RESIZE_H
#define TENTER_OPS_RESIZE_H

#include "ops/elementwise.h"

typedef enum interpolation {
  INTERPOLATE_NEAREST,
  INTERPOLATE_LINEAR,
  INTERPOLATE_CUBIC
} interpolation;

/* Where in the input output element i lies. */
typedef enum resize_alignment {
  ALIGN_CENTRES,           /* (i + 0.5) / scale - 0.5 */
  ALIGN_CENTRES_SYMMETRIC, /* the same, with what rounding the length lost shared by both ends */
  ALIGN_CENTRES_OR_FIRST,  /* the same, but a lone output is at 0 */
  ALIGN_CORNERS,           /* the first at the first, the last at the last */
  ALIGN_STARTS,            /* i / scale */
  ALIGN_CENTRE_TO_START,   /* (i + 0.5) / scale */
  ALIGN_BOX,               /* the first and the last at the ends of the target's box */
} resize_alignment;

typedef enum nearest_rounding {
  TIES_DOWN,
  TIES_UP,
  ROUND_DOWN,
  ROUND_UP,
  ROUND_UP_IF_SHRINKING,
} nearest_rounding;

typedef struct resampling {
  interpolation method;
  resize_alignment alignment;
  nearest_rounding rounding;
  double cubic_slope;    /* of the kernel at distance 1: -0.75 or -0.5, as a rule */
  bool excludes_outside; /* taps past an edge get no weight, instead of the edge's value */
  bool antialiases;      /* shrinking widens the kernel */
  double outside;        /* the value where a box reaches past the input */
} resampling;

/* Either may be missing (NULL, 0), and then follows from the other. */
typedef struct resize_target {
  const expr *length;
  double scale;
  const node
      *box[2]; /* for ALIGN_BOX: scalars, which are 0 at the first element and 1 at the last */
} resize_target;

/* The weight of a linear or cubic tap at each distance. */
const node *op_tap_weights(const node *distance, const resampling *how);

/* `targets` has an entry for each axis of x. One with neither field leaves its axis alone. */
const node *op_resize(const node *x, const resize_target *targets, const resampling *how);

#endif
