/* Collectives run beside the kernels: each bucket starts as soon as it can, and is waited for as
 * late as it can be. Until the schedule is made, a collective is a kernel of its own. */
#ifndef TENTER_SCHEDULE_OVERLAP_H
#define TENTER_SCHEDULE_OVERLAP_H

#include "schedule/assemble.h"

/* As function_order, but it makes for each bucket in turn, and a bucket's members are neighbours.
 * Fusion then never makes one kernel both feed a bucket and wait for it. */
node_list order_by_turns(const function *whole, arena *memory);

/* The turn of a collective; -1 for any other kernel. */
int kernel_turn(const kernel *of);

/* The kernels in their final order, where the buckets come whole and in turn. */
kernel_list overlap_kernels(const fusion *state, kernel_list given);

#endif
