/* Which outputs can be written straight over the inputs that they replace. */
#ifndef TENTER_SCHEDULE_UPDATES_H
#define TENTER_SCHEDULE_UPDATES_H

#include "schedule/assemble.h"

typedef struct update_plan {
  int first_late;    /* the kernels from here on run only once the others have found no bad index */
  bool *is_in_place; /* by output */
} update_plan;

/* Moves the kernels that do nothing but update to the end of the list. */
update_plan plan_updates(const fusion *state, kernel_list kernels, const destination *destinations);

#endif
