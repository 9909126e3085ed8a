/* The step between fusion and the schedule. */
#ifndef TENTER_SCHEDULE_ASSEMBLE_H
#define TENTER_SCHEDULE_ASSEMBLE_H

#include "schedule/fusion.h"

typedef LIST(kernel *) kernel_list;

/* Fills in what each kernel computes and reads, and returns them all, writers before readers. */
kernel_list assemble_kernels(const fusion *state);

/* Leaves some stored values to their readers, whose kernels must then be assembled again. Returns
 * whether there are any. */
bool absorb_norms(const fusion *state, kernel_list kernels);

/* Another such order, in which temporaries die sooner. */
kernel_list hasten_kernels(const fusion *state, kernel_list given);

/* Sets the kernel's twin. Its bindings must have their buffers. */
void find_twin(kernel *of, table *known, const target *machine);

#endif
