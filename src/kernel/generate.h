/* Kernel generation: a fused group and a plan become lowered instructions. */
#ifndef TENTER_KERNEL_GENERATE_H
#define TENTER_KERNEL_GENERATE_H

#include "lowered/lowered.h"
#include "schedule/schedule.h"

/* The parameters are the group's reads, its writes, and if it gathers, its fault records.
 * The code lives in `memory`, and has been through no pass yet. */
lowered_kernel *generate_kernel(arena *memory, const kernel *group, const plan *chosen,
                                const target *machine);

#endif
