/* The ways into the tuner. */
#include "tenter/tune.h"

#include "model/runner.h"
#include "tune/tune.h"

typedef struct finding {
  tn_model *model;
  tuning_entries winners;
} finding;

/* The model remembers them itself, for when they are not kept on disk. */
static void adopt(arena *scratch, void *state) {
  (void)scratch;
  const finding *found = state;
  if (found->winners.count && !found->model->settings.tuning_cache)
    found->model->tuned = tuning_from(found->model->memory, found->winners);
}

static const char *tune_model(tn_runner *runner, arena *scratch) {
  subject of = runner_subject(runner, scratch);
  text report = {.memory = scratch};
  finding found = {runner->model, tune(&of, &report, scratch)};
  model_enter_locked(runner->model, NULL, adopt, &found);
  return text_string(&report);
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
