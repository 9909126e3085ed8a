/* The sum of the shares that a node's users send back to it. Zeros are never spelled out. */
#ifndef TENTER_TRANSFORM_COTANGENT_H
#define TENTER_TRANSFORM_COTANGENT_H

#include "graph/graph.h"

/* `scale` times `value` where `mask` holds, and 0 elsewhere. Each may be NULL: for ones, for zeros,
 * and for everywhere. The rules work on the value alone.
 *
 * The mask of a WHERE is carried down through the arithmetic of its branch and applied afterwards,
 * so that an infinite slope in the branch not taken makes no NaN. Likewise a cotangent waits as the
 * scale while the slope of a curve such as GELU is found, so that the forward pass can store that
 * one slope and not every step of the curve. */
typedef struct share {
  const node *value, *mask, *scale;
} share;

share share_scaled(share of); /* the same, without a scale */
const node *share_value(share of);

/* A slice or a gather, and its own cotangent. */
typedef struct part_share {
  const node *part, *value;
} part_share;

/* Parts are kept until all are known: slices are then joined, not each padded to the whole, and
 * gathers are scattered into one array. */
typedef struct cotangent {
  share whole;
  LIST(part_share) parts;
} cotangent;

void cotangent_add(cotangent *to, share added);
share cotangent_total(cotangent *of, arena *memory);

#endif
