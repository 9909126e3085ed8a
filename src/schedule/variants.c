/* One plan cannot serve every size. The candidates are priced at a ladder of sizes, and the
 * cheapest path up the ladder is found, with a toll on each change of plan since each must be
 * compiled. */
#include <math.h>

#include "schedule/planners.h"
#include "schedule/tuning.h"

enum { MOST_RUNGS = 40, MOST_CANDIDATES = 64 };

/* In units of one rung's least cost. */
static const double TOLL = 0.8;

typedef struct rung {
  int64_t extents[TILED_AXES];
  int64_t measure;
  double totals[MOST_CANDIDATES]; /* of the best path that ends here with each candidate */
  int came_from[MOST_CANDIDATES];
} rung;

static void measure_rung(rung *at, const graph *owner, const plan *model, const expr *measure,
                         int64_t scale) {
  int64_t *sizes = NEW_ARRAY(owner->memory, int64_t, owner->sizes.count);
  FOR_EACH (size, owner->sizes) {
    sizes[(*size)->size_number] = clamp(scale, (*size)->bounds.min, (*size)->bounds.max);
  }
  for (int axis = 0; axis < TILED_AXES && model->axes[axis].name; axis++) {
    at->extents[axis] = larger(1, expr_evaluate(model->axes[axis].extent, sizes));
  }
  at->measure = expr_evaluate(measure, sizes);
}

static int cheapest(const double *costs, int count) {
  int best = 0;
  for (int i = 1; i < count; i++) best = costs[i] < costs[best] ? i : best;
  return best;
}

/* The lowest rungs count for more: a batch of one is common. */
static void price_rung(rung *at, int height, const plan_contest *contest) {
  const rung *below = height ? at - 1 : NULL;
  int count = contest->candidates.count;
  double costs[MOST_CANDIDATES] = {0};
  for (int i = 0; i < count; i++) {
    costs[i] = contest->cost(&contest->candidates.items[i], at->extents, contest->state);
  }
  double least = costs[cheapest(costs, count)];
  int leader = below ? cheapest(below->totals, count) : 0;
  for (int i = 0; i < count; i++) {
    at->totals[i] = (height < 2 ? 4 : 1) * costs[i] / least;
    if (!below) continue;
    bool stays = below->totals[i] <= below->totals[leader] + TOLL;
    at->came_from[i] = stays ? i : leader;
    at->totals[i] += stays ? below->totals[i] : below->totals[leader] + TOLL;
  }
}

static double work_at(const rung *at) {
  double work = 1;
  for (int axis = 0; axis < TILED_AXES; axis++) work *= (double)larger(at->extents[axis], 1);
  return work;
}

/* The candidate that the tuner asks for, by its rank at the rung that is nearest to the tuned
 * sizes. One that the cost model finds much slower than the best is not worth a trial, and gives
 * way. */
static int ranked_candidate(const kernel *planned, const plan_contest *contest, const rung *ladder,
                            int height) {
  interval work = planned->tuning->asked.work;
  double middle = sqrt((double)work.min * (double)work.max);
  int place = 0, count = contest->candidates.count;
  while (place + 1 < height &&
         work_at(&ladder[place]) * work_at(&ladder[place + 1]) < middle * middle)
    place++;
  rung near = ladder[place];
  price_rung(&near, 0, contest);
  int best = cheapest(near.totals, count), chosen = best;
  double least = near.totals[best];
  /* With several rungs the best at this one need not be the default, and so has a rank too. */
  for (int rank = tuned_setting(planned, KNOB_TILE) - (height > 1); rank > 0; rank--) {
    near.totals[chosen] = INFINITY;
    chosen = cheapest(near.totals, count);
  }
  return near.totals[chosen] <= 2 * least ? chosen : best;
}

void choose_variants(kernel *planned, const plan_contest *contest) {
  graph *owner = planned->anchor->graph;
  ENSURE(contest->candidates.count > 0 && contest->candidates.count <= MOST_CANDIDATES);
  arena *scratch = arena_create_child(owner->memory);
  rung *ladder = NEW_ARRAY(scratch, rung, MOST_RUNGS);
  int count = 0;
  for (int64_t scale = 1; count < MOST_RUNGS && scale < 1 << 24; scale += (scale + 2) / 3) {
    rung *next = &ladder[count];
    measure_rung(next, owner, &contest->candidates.items[0], contest->measure, scale);
    if (count > 0 && next->measure <= next[-1].measure) continue;
    price_rung(next, count, contest);
    count++;
    if (next->measure > contest->largest_measure) break;
  }

  int chosen = cheapest(ladder[count - 1].totals, contest->candidates.count);
  if (tuned_setting(planned, KNOB_TILE)) {
    chosen = ranked_candidate(planned, contest, ladder, count);
    count = 1;
  }
  const expr *is_not_above = NULL;
  for (int i = count - 1; i >= 0; i--) {
    if (i > 0 && ladder[i].came_from[chosen] == chosen) continue;
    const expr *is_above = NULL;
    if (i > 0) {
      int64_t boundary = ladder[i - 1].measure + (ladder[i].measure - ladder[i - 1].measure) / 2;
      is_above = expr_less(graph_number(owner, boundary), contest->measure);
    }
    PUSH(owner->memory, planned->plans, contest->candidates.items[chosen]);
    LAST(planned->plans).guard = expr_both(is_above, is_not_above);
    is_not_above = expr_not(owner->exprs, is_above);
    chosen = ladder[i].came_from[chosen];
  }
  arena_destroy(scratch);
}
