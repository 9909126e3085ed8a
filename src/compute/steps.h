/* The steps of a schedule. Those about tensors take effect as they are read. Those about loops wait
 * for their stage's nest, whose extents may follow from where the stage is computed. */
#ifndef TENTER_COMPUTE_STEPS_H
#define TENTER_COMPUTE_STEPS_H

#include "compute/definition.h"

typedef enum loop_change { CHANGE_SPLIT, CHANGE_FUSE, CHANGE_ORDER, CHANGE_MAPPING } loop_change;

enum { MOST_LOOPS = 32 };

typedef struct schedule_step {
  loop_change change;
  named_loop *loops[MOST_LOOPS]; /* those that it takes, then those that it makes */
  int loop_count;
  int64_t factor;
  mapping to;
} schedule_step;

/* loops.c: makes a stage's nest over these extents of its elements, and checks it. */
void make_nest(stage *of, const shape *extents, const target *machine);

/* regions.c: gives every stage that is computed its nest, and its box if it has a site. */
void arrange_stages(definition *whole, const target *machine);

#endif
