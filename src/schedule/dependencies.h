/* The items of a schedule as a graph, whatever order they were given. */
#ifndef TENTER_SCHEDULE_DEPENDENCIES_H
#define TENTER_SCHEDULE_DEPENDENCIES_H

#include "schedule/schedule.h"

/* The arrays go by item id. Data and control dependencies count alike, and each once. */
typedef struct item_graph {
  item_list *needs, *dependents;
  item_list order; /* each after all that it needs */
} item_graph;

/* Raises TN_ERROR_INTERNAL if items wait for each other in a cycle. */
item_graph find_dependencies(item_list items, arena *memory);

/* The chain that takes longest, first item first: no order or overlap can beat it. */
item_list find_critical_path(const item_graph *graph, const double *seconds, arena *memory);

#endif
