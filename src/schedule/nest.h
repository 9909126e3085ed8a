/* Loop nests: an iteration space, and the transformations that map it onto a machine.
 *
 * A loop is known by its counter. However the loops are split, fused or moved, `point` says which
 * element of the space they stand at, and the guards say whether there is one. */
#ifndef TENTER_SCHEDULE_NEST_H
#define TENTER_SCHEDULE_NEST_H

#include "base/shape.h"

typedef enum mapping {
  TO_SERIAL,
  TO_BLOCK,       /* normal loops only. The last of them varies fastest, as for threads. */
  TO_THREAD,      /* of constant extent; a power of two, if there is a reduction across threads */
  TO_VECTOR,      /* at most one loop, of constant extent */
  TO_UNROLLED,    /* written out, so that later passes over a row find its values in registers */
  TO_INTERLEAVED, /* at most one loop, with no guard: its trips reduce side by side, each in a
                     register */
} mapping;

typedef struct loop {
  const expr *counter;
  const expr *extent;
  bool reduces;
  mapping mapping;
} loop;

/* Serial and unrolled loops run in their order here, but with the reducing ones inside the rest. */
typedef struct nest {
  arena *memory;
  LIST(loop) loops;
  position point;
  expr_list guards; /* one for each split that does not come out even */
} nest;

/* One serial loop for each of the `counters` that is a variable. */
nest nest_create(arena *memory, const position *counters, axis_set reduced);

loop *nest_find(const nest *in, const expr *counter);

typedef struct split_loops {
  const expr *outer, *inner;
} split_loops;

/* The inner loop has `factor` trips. */
split_loops nest_split(nest *in, const expr *counter, int64_t factor);

/* The same with no guard: the last run moves back over its neighbour until it fits. That is for
 * loops of at least `factor` trips, none of which minds being done twice. */
split_loops nest_split_overlapping(nest *in, const expr *counter, int64_t factor);

/* Two loops of one kind become one, in the place of `inner`. */
const expr *nest_fuse(nest *in, const expr *outer, const expr *inner);

/* Makes a loop the innermost. */
void nest_sink(nest *in, const expr *counter);

void nest_bind(nest *in, const expr *counter, mapping to);

/* The product of the extents of the loops with this mapping. */
const expr *nest_extent(const nest *of, expr_pool *pool, mapping which);

const char *mapping_name(mapping which);

#endif
