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

static bool has_time(const subject *of, double start, int turn, int fewest, int most) {
  progress_check(of->watcher);
  return turn < fewest ||
         (turn < most && clock_seconds() - start < (double)of->settings->tune_seconds / 100);
}

void trials_time_steps(const subject *of, trial *a, trial *b) {
  double start = clock_seconds();
  for (int turn = 0; has_time(of, start, turn, 3, 100); turn++) {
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

double trials_race(const subject *of, const trial *holder, const trial *challenger) {
  enum { FEWEST_TURNS = 12, MOST_TURNS = 200 };
  double ratios[MOST_TURNS], start = clock_seconds();
  int count = 0;
  for (; has_time(of, start, count, FEWEST_TURNS, MOST_TURNS); count++) {
    double seconds[2];
    for (int i = 0; i < 2; i++) {
      int side = (count + i) % 2;
      execution *state = (side ? challenger : holder)->state;
      execution_time_body(state); /* for the caches */
      seconds[side] = execution_time_body(state);
    }
    ratios[count] = seconds[0] / fmax(seconds[1], 1e-12);
  }
  qsort(ratios, (size_t)count, sizeof *ratios, compare_ratios);
  return ratios[count / 4];
}
