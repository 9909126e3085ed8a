/* The tuner: a search for better plans than the planners' own, by timing them. */
#ifndef TENTER_TUNE_TUNE_H
#define TENTER_TUNE_TUNE_H

#include "compile/tuning_file.h"
#include "inspect/inspect.h"

/* Searches for `budget` seconds, stores what it finds, and says so in
 * `report`. Returns the choices if they make the whole function faster, and else none. */
tuning_entries tune(const subject *of, double budget, text *report, arena *scratch);

/* The same for "gemm:M,N,K" and the like, on made-up values. */
void tune_operation(const char *description, const options *settings, progress watcher,
                    text *report);

void print_stored_tuning(text *out, const options *settings);

#endif
