/* The generator of users' kernels: one launch is a global stage, with all that is placed in it. */
#ifndef TENTER_KERNEL_STAGE_H
#define TENTER_KERNEL_STAGE_H

#include "compute/definition.h"
#include "lowered/builder.h"

/* `memories` has, by stage number, the parameter that holds each global tensor up to this one.
 * Raises TN_ERROR_ARGUMENT if the schedule asks for what cannot be built. */
void generate_stage(builder *b, const stage *launched, value **memories);

/* The elements from a tensor's start to just past its last one. */
const expr *stage_span(const stage *of);

#endif
