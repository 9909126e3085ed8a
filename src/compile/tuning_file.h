/* What the tuner has found for one device: a text file beside the cache of kernels.
 *
 *   tenter tuning 1
 *   rows=-1 work=900:1800 <tab> 112 <tab> product f32 [1, n, 6, 2] packed #5c01e7
 *
 * A line has the settings, the speed in hundredths of the default's, and the key. `work` is only
 * for kernels with dynamic axes. A line or a file that cannot be understood is passed over. */
#ifndef TENTER_COMPILE_TUNING_FILE_H
#define TENTER_COMPILE_TUNING_FILE_H

#include "schedule/tuning.h"

/* NULL if results are not kept. */
const char *tuning_path(arena *memory, const options *settings, const target *machine);

/* Accepts NULL for the path. */
tuning_entries tuning_read(arena *memory, const char *path);

/* The fresh entries replace the old ones for the same keys and work. One that chooses nothing is
 * dropped. */
tuning_entries tuning_merge(arena *memory, tuning_entries old, tuning_entries fresh);
bool entries_collide(const tuning_entry *a, const tuning_entry *b);

/* Merges them into the file. */
void tuning_store(arena *scratch, const char *path, tuning_entries entries);

tuning *tuning_from(arena *memory, tuning_entries entries);

/* "rows=-1 work=900:1800", or "" if it chooses nothing */
const char *choice_string(arena *memory, const tuning_entry *of);

#endif
