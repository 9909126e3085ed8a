/* Times and counts of a runner's last run. */
#include <string.h>

#include "inspect/roofline.h"
#include "model/library.h"

static void check_repeatable(const tn_runner *runner) {
  if (!runner->can_repeat) {
    raise_error(TN_ERROR_ARGUMENT, "only a run that has just succeeded can be measured");
  }
}

typedef struct timing {
  tn_runner *runner;
  double *seconds;
} timing;

static void time_last_run(arena *scratch, void *state) {
  const timing *job = state;
  require_argument(job->seconds, "seconds");
  check_repeatable(job->runner);
  atomic_store(&job->runner->cancel, false);
  if (job->runner->instance) {
    *job->seconds = library_time(job->runner);
    return;
  }
  if (job->runner->execution) {
    *job->seconds = execution_time_body(job->runner->execution);
    return;
  }
  double start = clock_seconds();
  if (job->runner->flow) {
    runner_run_stages(job->runner, NULL);
  } else {
    runner_interpret(job->runner, scratch);
  }
  *job->seconds = clock_seconds() - start;
}

tn_status tn_runner_time(tn_runner *runner, double *seconds) {
  return runner_enter(runner, time_last_run, &(timing){runner, seconds});
}

typedef struct profiling {
  tn_runner *runner;
  execution *state;
  const compilation *built;
  const int64_t *sizes;
} profiling;

static tn_launch describe_launch(const profiling *job, const step *taken, arena *scratch) {
  tn_runner *runner = job->runner;
  if (!runner->limits) {
    const tn_model *model = runner->model;
    roofline found = roofline_find(&model->settings, &model->machine, model->device);
    runner->limits = arena_copy(runner->memory, &found, sizeof found);
  }
  int64_t blocks = expr_evaluate(taken->launch.blocks, job->sizes);
  const item *own = job->built->main_plan->items.items[taken->item];
  estimate guess = estimate_item(runner->limits, own, blocks, job->sizes, scratch);
  return (tn_launch){
      .kernel = job->built->package.entry_points.items[taken->launch.entry_point].name,
      .blocks = blocks,
      .flops = guess.work.flops,
      .bytes = guess.work.bytes_read + guess.work.bytes_written,
      .roofline_seconds = guess.roofline_seconds,
      .estimated_seconds = guess.seconds};
}

static void add_launches(arena *scratch, void *state) {
  const profiling *job = state;
  const package *contents = &job->built->package;
  double *seconds = NEW_ARRAY(scratch, double, contents->main.steps.count);
  execution_time_steps(job->state, seconds);
  for (int n = 0; n < contents->main.steps.count; n++) {
    const step *planned = &contents->main.steps.items[n];
    if (planned->kind != STEP_LAUNCH || !step_is_taken(&contents->main, planned, job->sizes))
      continue;
    PUSH(job->runner->memory, job->runner->profile, describe_launch(job, planned, scratch));
    LAST(job->runner->profile).seconds = seconds[n];
  }
}

/* The kernels' names are copied, since a stage may be dropped before the run is over. */
static void profile_stage(void *owner, const cached_stage *finished) {
  tn_runner *runner = owner;
  profiling job = {runner, finished->execution, finished->of->compiled, finished->sizes};
  int first = runner->profile.count;
  failure caught;
  if (enter(&caught, NULL, add_launches, &job) != TN_OK) raise_again(&caught);
  for (int n = first; n < runner->profile.count; n++) {
    const char **name = &runner->profile.items[n].kernel;
    const void **kept = table_place(&runner->kernel_names, *name, strlen(*name));
    if (!*kept) *kept = format_string(runner->memory, "%s", *name);
    *name = *kept;
  }
}

static void profile_last_run(arena *scratch, void *state) {
  tn_runner *runner = state;
  check_repeatable(runner);
  atomic_store(&runner->cancel, false);
  runner->profile.count = 0;
  runner->kernel_names.memory = runner->memory;
  if (runner->flow) runner_run_stages(runner, profile_stage);
  if (runner->instance) library_profile(runner);
  if (!runner->execution) return;
  add_launches(scratch,
               &(profiling){runner, runner->execution, runner->variant->compiled, runner->sizes});
}

tn_status tn_runner_profile(tn_runner *runner) {
  return runner_enter(runner, profile_last_run, runner);
}

const tn_launch *tn_runner_launch(const tn_runner *runner, int index) {
  bool exists = runner && index >= 0 && index < runner->profile.count;
  return exists ? &runner->profile.items[index] : NULL;
}

static int64_t count_transferred_bytes(const tn_runner *runner) {
  const program *planned = &runner->variant->compiled->package.main;
  int64_t total = 0;
  FOR_EACH (next, planned->steps) {
    if (next->kind != STEP_TRANSFER || !step_is_taken(planned, next, runner->sizes)) continue;
    total += expr_evaluate(planned->slots.items[next->transfer.from].size_bytes, runner->sizes);
  }
  return total;
}

int64_t tn_runner_count(const tn_runner *runner, tn_counter counter) {
  if (!runner) return 0;
  if (runner->model->library) return library_count(runner, counter);
  bool has_run = runner->has_outputs && runner->execution;
  execution_counts last = has_run ? execution_count(runner->execution) : (execution_counts){0};
  if (runner->has_outputs && runner->flow) last = flow_count(runner->flow);
  switch (counter) {
    case TN_COUNT_LAUNCHES: return last.launches;
    case TN_COUNT_ACTIVATION_BYTES: return last.arena_bytes + last.output_bytes;
    case TN_COUNT_WEIGHT_BYTES: return last.constant_bytes;
    case TN_COUNT_TRANSFER_BYTES:
      return has_run && runner->variant->has_transfers ? count_transferred_bytes(runner) : 0;
    case TN_COUNT_COMPILATIONS: return atomic_load(&runner->model->compilations);
    case TN_COUNT_SOURCES_BUILT: return atomic_load(&runner->model->sources_built);
  }
  return 0;
}
