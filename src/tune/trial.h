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

/* The same code, loaded again with weights and activations of its own. */
trial trial_reload(arena *memory, const subject *of, const compilation *built);

/* Whether two trials' outputs agree, as closely as two orders of summing should. */
bool trials_agree(const subject *of, const trial *a, const trial *b);

/* Times the steps of both in turns, so that what disturbs one disturbs the other. */
void trials_time_steps(const subject *of, trial *a, trial *b, double seconds);

/* Of all the launches of the kernels with this key. */
double trial_seconds(const trial *of, const char *key);

enum { HEATS = 2, FEWEST_TURNS = 16 };

/* How many times faster the whole challenger is, or 0 unless it clearly wins every heat. Each heat
 * loads both afresh, since where memory happens to lie can be worth some hundredths. */
double trials_race(const subject *of, const compilation *holder, const compilation *challenger,
                   double seconds);

/* The median of the challenger's speeds in a heat's turns, which it sorts; 0 if that is less than a
 * hundredth above 1, or if an equal would win so many turns more than once in a hundred heats. */
double judge_heat(double *speeds, int count);

/* The kernel that a step launches, as it was planned; NULL for any other step. */
const kernel *trial_kernel(const trial *of, const step *taken);

#endif
