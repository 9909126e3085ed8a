/* One compilation of the subject under some choices, ready to be timed. */
#ifndef TENTER_TUNE_TRIAL_H
#define TENTER_TUNE_TRIAL_H

#include "tune/tune.h"

typedef struct trial {
  arena *memory;
  const compilation *built;
  execution *state;
  double *seconds; /* by step: the least so far */
} trial;

/* Has run once. It goes with `memory`. */
trial trial_create(arena *memory, const subject *of, tuning_entries choices);

/* Whether two trials' outputs agree, as closely as two orders of summing should. */
bool trials_agree(const subject *of, const trial *a, const trial *b);

/* Times the steps of both in turns, so that what disturbs one disturbs the other. */
void trials_time_steps(const subject *of, trial *a, trial *b);

/* Of all the launches of the kernels with this key. */
double trial_seconds(const trial *of, const char *key);

/* How many times faster the whole challenger is: what it reaches in three turns out of four. */
double trials_race(const subject *of, const trial *holder, const trial *challenger);

/* The kernel that a step launches, as it was planned; NULL for any other step. */
const kernel *trial_kernel(const trial *of, const step *taken);

#endif
