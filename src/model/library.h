/* Models that are exported libraries. They have no graph and no variants: the library checks the
 * sizes and runs its own program, in an instance for each runner. */
#ifndef TENTER_MODEL_LIBRARY_H
#define TENTER_MODEL_LIBRARY_H

#include "model/runner.h"

typedef struct library_instance library_instance;

/* Opens the library that the model names, and describes its ports. */
void library_load(tn_model *model);

/* Starts an instance, which shows that the weights and the processor will do. */
void library_prepare(tn_model *model);

void library_release(library_instance *held); /* accepts NULL */

void library_run(tn_runner *runner);

/* These repeat the last run. Its inputs and outputs do not stay on a GPU. */
double library_time(tn_runner *runner);
void library_profile(tn_runner *runner);

int64_t library_count(const tn_runner *runner, tn_counter counter);

#endif
