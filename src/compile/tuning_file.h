/* What the tuner has found for one device: a text file beside the cache of kernels.
 *
 *   tenter tuning 1
 *   rows=-1 depth=1 <tab> 112 <tab> product f32 [1, 128, 1536, 384] packed
 *
 * A line has the settings, the speed in hundredths of the default's, and the key. A line or a file
 * that cannot be understood is passed over. */
#ifndef TENTER_COMPILE_TUNING_FILE_H
#define TENTER_COMPILE_TUNING_FILE_H

#include "schedule/tuning.h"

typedef struct tuning_entry {
  const char *key;
  plan_choice choice;
  int speed_percent;
} tuning_entry;
typedef LIST(tuning_entry) tuning_entries;

/* NULL if results are not kept. */
const char *tuning_path(arena *memory, const options *settings, const target *machine);

/* Accepts NULL for the path. */
tuning_entries tuning_read(arena *memory, const char *path);

/* Replaces the entries with these keys. One that chooses nothing is dropped. */
void tuning_store(arena *scratch, const char *path, tuning_entries entries);

tuning *tuning_from(arena *memory, tuning_entries entries);

/* "rows=-1 depth=1", or "" */
const char *choice_string(arena *memory, const plan_choice *choice);

#endif
