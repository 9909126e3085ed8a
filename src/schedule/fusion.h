/* Fusion: from a function to kernels. */
#ifndef TENTER_SCHEDULE_FUSION_H
#define TENTER_SCHEDULE_FUSION_H

#include "schedule/schedule.h"

/* A kernel as it grows. Groups are numbered so that each depends only on lower ones. */
typedef struct group {
  kernel *kernel;
  int number;
  int member_count;
  int latest_read; /* the highest group that its anchor depends on, or -1 */
} group;

/* So many pieces of a concatenation are specialised to their places. More take them as arguments,
 * and so are twins. */
enum { MOST_FIXED_PIECES = 16 };

typedef struct roots roots;

/* What fusion knows of one node. */
typedef struct fusion_note {
  group *home;        /* the group that computes it once for each point of its space, if any */
  const position *at; /* its element at each such point */
  int latest;         /* the highest group that it depends on or is in, or -1 */
  uint64_t sources;   /* a bit, by id, for each whole value that computing it would load */
  int merges;         /* reshapes that merge axes, on the longest way down to memory */
  bool is_stored;
  bool is_recomputed; /* a member that its readers outside the group compute for themselves */
  roots *roots;
  group *attends;         /* of queries: the latest attention to have them */
  LIST(kernel *) writers; /* of a stored node: one, or one for each piece of a concatenation */
} fusion_note;

typedef struct fusion {
  arena *scratch;
  const function *whole;
  node_list order;
  fusion_note *notes; /* by node id */
  LIST(group *) groups;
  const int *uses; /* by node id */
  const target *machine;
} fusion;

kernel *kernel_create(graph *owner, const node *anchor, const shape *space, axis_set reduced);

/* Step one. Each anchor starts a group, and the operations after it join while they can. */
void grow_groups(fusion *state);

/* As a bias is, or a row's mean: whatever it takes to compute, it costs little to read. */
bool is_much_repeated(const node *x);

/* Part of step one on a GPU, where arithmetic is cheap: sets `is_recomputed`. */
void find_roots(fusion *state, const node *x);

/* Step two. Decides which values go to memory, and gives each a writer. The rest are computed
 * again wherever they are read. Bindings are left without buffers. */
void choose_stored_values(fusion *state);

#endif
