/* How the tuner steers planners. A planner passes some of its own figures through knobs, whose
 * every setting gives a right plan; so a stored choice is never wrong. Nor does it outlast the
 * default that it was measured against, which is a part of its key. */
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

/* A choice for the kernels with one key. It is made at some sizes, and holds only near those. */
typedef struct tuning_entry {
  const char *key;
  plan_choice choice;
  int speed_percent;
  interval work; /* the site's, for which it holds; zeros for any */
} tuning_entry;
typedef LIST(tuning_entry) tuning_entries;

typedef struct tuning_site {
  const char *key;  /* one line: what is computed, and a digest of how that is planned by default */
  const expr *work; /* the product of its extents */
  tuning_entry asked;
  unsigned consulted; /* a bit for each knob that the planner has read */
} tuning_site;

typedef struct tuning {
  table entries;     /* key -> tuning_entries */
  bool is_searching; /* every kernel gets a site; a choice is the only one, and serves all sizes */
} tuning;

/* Plans a kernel, with the request's choices for it if there are any. */
void plan_as_tuned(kernel *planned, const schedule_request *request);

/* A copy of a kernel that has a site, planned as `asked` says. It has no plans if they do not fit.
 */
kernel plan_with_choice(const kernel *of, const schedule_request *request, tuning_entry asked);

digest plans_digest(const kernel *of);

int tuned_setting(const kernel *of, knob which);

/* A positive figure, scaled as its knob says. */
int64_t tuned(const kernel *of, knob which, int64_t figure);

#endif
