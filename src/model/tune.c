/* The ways into the tuner. */
#include "tenter/tune.h"

#include <math.h>

#include "model/runner.h"
#include "tune/tune.h"

typedef struct stage_times {
  double seconds; /* in one run of the model */
  bool is_tuned;
} stage_times;

typedef struct model_tuning {
  tn_model *model;
  arena *scratch;
  text report;
  tuning_entries winners;
  table stages; /* stage -> stage_times */
  double stage_seconds, end;
} model_tuning;

static void tune_subject(model_tuning *job, const subject *of, double budget) {
  arena *memory = arena_create_child(job->scratch);
  tuning_entries found = tune(of, budget, &job->report, memory);
  FOR_EACH (entry, found) entry->key = format_string(job->scratch, "%s", entry->key);
  job->winners = tuning_merge(job->scratch, job->winners, found);
  arena_destroy(memory);
}

/* ---- Stages share the budget as they share the time of a run. */

static stage_times *times_of(model_tuning *job, const cached_stage *finished) {
  const void **place = table_place(&job->stages, &finished->of, sizeof(stage *));
  if (!*place) *place = NEW(job->scratch, stage_times);
  return (stage_times *)*place;
}

static void time_stage(tn_runner *runner, const cached_stage *finished, void *state) {
  (void)runner;
  model_tuning *job = state;
  double seconds = execution_time_body(finished->execution);
  times_of(job, finished)->seconds += seconds;
  job->stage_seconds += seconds;
}

/* What one stage leaves of its share goes to those after it. */
static void tune_stage(tn_runner *runner, const cached_stage *finished, void *state) {
  static const double LEAST_SHARE = 0.03;
  model_tuning *job = state;
  stage_times *times = times_of(job, finished);
  if (times->is_tuned || times->seconds == 0) return;
  times->is_tuned = true;
  double share = fmin(times->seconds / job->stage_seconds, 1);
  double budget = share * (job->end - clock_seconds());
  job->stage_seconds = fmax(job->stage_seconds - times->seconds, 1e-12);
  if (budget < LEAST_SHARE * (double)job->model->settings.tune_seconds) return;
  subject of = stage_subject(runner->model, finished, job->scratch);
  text_append(&job->report, "a stage: ");
  tune_subject(job, &of, budget);
  arena_destroy(of.main.graph->memory);
}

/* The first run settles which lengths vary, and so what the stages are. */
static void tune_stages(tn_runner *runner, model_tuning *job) {
  runner_visit_stages(runner, time_stage, job, job->scratch);
  job->stages = (table){.memory = job->scratch};
  job->stage_seconds = 0;
  runner_visit_stages(runner, time_stage, job, job->scratch);
  job->end = clock_seconds() + (double)job->model->settings.tune_seconds;
  runner_visit_stages(runner, tune_stage, job, job->scratch);
  if (!job->report.length) text_append(&job->report, "no stage takes long enough to be tuned\n");
  runner->has_outputs = false;
  runner->flow = NULL;
  runner->has_new_shapes = true;
  discard_arena(&runner->run_memory);
}

/* ---- Models */

/* The model remembers the winners itself, for when they are not kept on disk. It forgets the stages
 * that the tuner's own runs compiled without them. */
static void adopt(arena *scratch, void *state) {
  (void)scratch;
  const model_tuning *job = state;
  tn_model *model = job->model;
  if (!job->winners.count) return;
  if (!model->settings.tuning_cache) model->tuned = tuning_from(model->memory, job->winners);
  model->stages = NULL;
}

static const char *tune_model(tn_runner *runner, arena *scratch) {
  model_tuning job = {runner->model, scratch, {.memory = scratch}, .stages.memory = scratch};
  if (runner_has_stages(runner, scratch)) {
    tune_stages(runner, &job);
  } else {
    subject of = runner_subject(runner, scratch);
    tune_subject(&job, &of, (double)runner->model->settings.tune_seconds);
  }
  model_enter_locked(runner->model, NULL, adopt, &job);
  return text_string(&job.report);
}

typedef struct tuning_request {
  tn_runner *runner;
  const char **report;
} tuning_request;

static void tune_and_report(arena *scratch, void *state) {
  const tuning_request *job = state;
  atomic_store(&job->runner->model->was_tuned, true);
  const char *report = tune_model(job->runner, scratch);
  if (job->report) *job->report = format_string(job->runner->memory, "%s", report);
}

tn_status tn_runner_tune(tn_runner *runner, const char **report) {
  if (report) *report = "";
  return runner_enter(runner, tune_and_report, &(tuning_request){runner, report});
}

static void tune_quietly(arena *scratch, void *runner) {
  const options *settings = &((const tn_runner *)runner)->model->settings;
  text report = {.memory = scratch};
  text_append(&report, tune_model(runner, scratch));
  if (settings->debug) log_text(settings->log, TN_LOG_INFO, &report);
}

void runner_tune_as_asked(tn_runner *runner) {
  tn_model *model = runner->model;
  if (model->settings.device == DEVICE_REFERENCE || atomic_exchange(&model->was_tuned, true))
    return;
  failure caught;
  if (enter(&caught, NULL, tune_quietly, runner) == TN_OK) return;
  if (caught.status != TN_ERROR_UNSUPPORTED) raise_again(&caught);
  log_line(model->settings.log, TN_LOG_WARNING, "%s is not tuned: %s", model->name, caught.message);
}

typedef struct operation_tuning {
  const tn_context *context;
  const char *description;
} operation_tuning;

static void write_operation_report(text *out, const void *state) {
  const operation_tuning *job = state;
  require_argument(job->description, "operation");
  tune_operation(job->description, &job->context->settings, job->context->watcher, out);
}

tn_status tn_tune_operation(tn_context *context, const char *operation, const char **report) {
  return context_report(context, NULL, write_operation_report,
                        &(operation_tuning){context, operation}, report);
}

static void write_stored(text *out, const void *context) {
  print_stored_tuning(out, &((const tn_context *)context)->settings);
}

tn_status tn_describe_tuning(tn_context *context, const char **report) {
  return context_report(context, NULL, write_stored, context, report);
}
