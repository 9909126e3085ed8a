/* How the tuner steers planners. A planner passes some of its own figures through knobs, whose
 * every setting gives a right plan; so a stored choice can go stale, but never wrong. */
#ifndef TENTER_SCHEDULE_TUNING_H
#define TENTER_SCHEDULE_TUNING_H

#include "schedule/schedule.h"

/* X(id, name, least, most). A setting of 0 leaves the planner alone. */
#define KNOBS(X)                                                               \
  X(LAUNCH, "launch", -2, 2) /* these scale a block's share, by powers of 2 */ \
  X(ROWS, "rows", -2, 2)                                                       \
  X(COLUMNS, "columns", -2, 2)                                                 \
  X(DEPTH, "depth", -2, 2)                                                     \
  X(ORDER, "order", 0, 1)   /* the other order of the blocks */                \
  X(DIRECT, "direct", 0, 1) /* in place of Winograd's algorithm */             \
  X(TILE, "tile", 0, 7)     /* a GPU's tile, by its rank in the cost model */

typedef enum knob {
#define X(id, name, least, most) KNOB_##id,
  KNOBS(X)
#undef X
      KNOB_COUNT
} knob;

typedef struct knob_description {
  const char *name;
  int least, most;
} knob_description;
extern const knob_description knobs[KNOB_COUNT];

typedef struct plan_choice {
  int settings[KNOB_COUNT];
} plan_choice;

typedef struct tuning_site {
  const char *key; /* one line, which says what is computed; equal keys get equal choices */
  plan_choice choice;
  unsigned consulted; /* a bit for each knob that the planner has read */
} tuning_site;

typedef struct tuning {
  table choices;     /* key -> plan_choice */
  bool is_searching; /* so every kernel gets a site, not only those with a choice */
} tuning;

/* Gives a kernel its site, if it is to have one. */
void tuning_attach(const tuning *from, kernel *to);

int tuned_setting(const kernel *of, knob which);

/* A positive figure, scaled as its knob says. */
int64_t tuned(const kernel *of, knob which, int64_t figure);

#endif
