/* The part of a graph that lies between some nodes and some outputs. */
#ifndef TENTER_TRANSFORM_REGION_H
#define TENTER_TRANSFORM_REGION_H

#include "transform/transform.h"

/* Nothing older than a node can depend on it, so only a stretch of ids is ever looked at. */
typedef struct region {
  arena *memory; /* the region's own; destroy it when done */
  int first_id, id_count;
  int *places;     /* by id from first_id: 1 + the place in `order`, or 0 */
  node_list order; /* each node after its inputs */
} region;

/* Whether a change in the inputs of a node can reach it. */
typedef bool region_filter(const node *of);

/* The sources that the outputs need, and all on the way that depends on them. There is at least one
 * source. `passes` may be NULL. */
region region_between(node_list sources, node_list outputs, region_filter *passes);

/* The place of a node in the order, or -1. */
int region_place(const region *within, const node *of);

/* Whether any input of a node lies within. */
bool region_feeds(const region *within, const node *of);

#endif
