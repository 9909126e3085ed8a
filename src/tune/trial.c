#include "tune/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/copy.h"

trial trial_create(arena *memory, const subject *of, tuning_entries choices) {
  function clone = function_clone(&of->main, memory);
  tuning *steering = tuning_from(memory, choices);
  steering->is_searching = true;
  progress silent = {.interrupts = of->watcher.interrupts,
                     .interrupt_user = of->watcher.interrupt_user};
  const compilation *built = compile(&(compile_request){&clone, of->settings, of->machine, silent,
                                                        DEPTH_BINARY, .tuning = steering});
  FOR_EACH (needed, clone.graph->requirements) {
    if (expr_evaluate(needed->condition, of->sizes) >= 0) continue;
    raise_error(TN_ERROR_UNSUPPORTED,
                "these sizes need a compilation of their own; fix them with option dim");
  }
  return trial_reload(memory, of, built);
}

trial trial_reload(arena *memory, const subject *of, const compilation *built) {
  executable *code = executable_create(memory, of->on, &built->package, built->binaries);
  trial made = {memory, built, execution_create(memory, code),
                NEW_ARRAY(memory, double, built->package.main.steps.count)};
  execution_run(made.state, &(run_request){.sizes = of->sizes, .inputs = of->inputs});
  return made;
}

static bool outputs_agree(const subject *of, const node *output, const void *a, const void *b) {
  tn_dtype dtype = output->dtype;
  int64_t count = expr_evaluate(node_element_count(output), of->sizes);
  if (!dtype_is(dtype, FLOATING))
    return !count || memcmp(a, b, (size_t)count * tn_dtype_size(dtype)) == 0;
  double largest = 0, worst = 0;
  for (int64_t i = 0; i < count; i++) {
    double x = scalar_load(dtype, a, i).real, y = scalar_load(dtype, b, i).real;
    if (isfinite(x)) largest = fmax(largest, fabs(x));
    if (x == y || (isnan(x) && isnan(y))) continue;
    if (!isfinite(x - y)) return false;
    worst = fmax(worst, fabs(x - y));
  }
  bool is_coarse = dtype_is_half(dtype) || of->settings->precision != PRECISION_F32;
  return worst <= largest * (is_coarse ? 2e-2 : 2e-4);
}

bool trials_agree(const subject *of, const trial *a, const trial *b) {
  for (int n = 0; n < a->built->main.outputs.count; n++) {
    const node *output = a->built->main.outputs.items[n].value;
    if (!outputs_agree(of, output, execution_output(a->state, n), execution_output(b->state, n)))
      return false;
  }
  return true;
}

/* ---- Timing */

const kernel *trial_kernel(const trial *of, const step *taken) {
  return taken->kind == STEP_LAUNCH ? of->built->main_plan->items.items[taken->item]->kernel->twin
                                    : NULL;
}

static void time_once(trial *of, bool is_first) {
  int count = of->built->package.main.steps.count;
  arena *scratch = arena_create_child(of->memory);
  double *seconds = NEW_ARRAY(scratch, double, count);
  execution_time_steps(of->state, seconds);
  for (int n = 0; n < count; n++)
    of->seconds[n] = is_first ? seconds[n] : fmin(of->seconds[n], seconds[n]);
  arena_destroy(scratch);
}

static bool has_time(const subject *of, double end, int turn, int fewest, int most) {
  progress_check(of->watcher);
  return turn < fewest || (turn < most && clock_seconds() < end);
}

void trials_time_steps(const subject *of, trial *a, trial *b, double seconds) {
  double end = clock_seconds() + seconds;
  for (int turn = 0; has_time(of, end, turn, 3, 100); turn++) {
    time_once(a, turn == 0);
    if (b) time_once(b, turn == 0);
  }
}

double trial_seconds(const trial *of, const char *key) {
  double total = 0;
  for (int n = 0; n < of->built->package.main.steps.count; n++) {
    const kernel *launched = trial_kernel(of, &of->built->package.main.steps.items[n]);
    if (launched && launched->tuning && strcmp(launched->tuning->key, key) == 0)
      total += of->seconds[n];
  }
  return total;
}

static int compare_ratios(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* A sign test, which asks nothing of the noise but that it hits both sides alike. */
double judge_heat(double *speeds, int count) {
  qsort(speeds, (size_t)count, sizeof *speeds, compare_ratios);
  int most_lost = (int)(count / 2.0 - 1.25 * sqrt(count) - 0.25);
  double median = speeds[(count - 1) / 2];
  return speeds[larger(most_lost, 0)] > 1 && median > 1.01 ? median : 0;
}

/* The two take turns to go first. A brief run is timed the second time, with its caches warm. */
static double run_heat(const subject *of, const trial sides[2], double seconds) {
  enum { MOST_TURNS = 1000 };
  static const double BRIEF_SECONDS = 0.02;
  double speeds[MOST_TURNS], end = clock_seconds() + seconds;
  bool is_brief = execution_time_body(sides[0].state) < BRIEF_SECONDS;
  int count = 0;
  for (; has_time(of, end, count, FEWEST_TURNS, MOST_TURNS); count++) {
    double taken[2];
    for (int i = 0; i < 2; i++) {
      int side = (count + i) % 2;
      if (is_brief) execution_time_body(sides[side].state);
      taken[side] = execution_time_body(sides[side].state);
    }
    speeds[count] = taken[0] / fmax(taken[1], 1e-12);
  }
  return judge_heat(speeds, count);
}

double trials_race(const subject *of, const compilation *holder, const compilation *challenger,
                   double seconds) {
  double least = INFINITY;
  for (int heat = 0; heat < HEATS && least > 0; heat++) {
    arena *memory = arena_create_child(challenger->main.graph->memory);
    trial sides[2];
    for (int i = 0; i < 2; i++) {
      int side = (heat + i) % 2;
      sides[side] = trial_reload(memory, of, side ? challenger : holder);
    }
    least = fmin(least, run_heat(of, sides, seconds / HEATS));
    arena_destroy(memory);
  }
  return least;
}
