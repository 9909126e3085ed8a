/* Inspections of a model, for a runner's inputs. Each imports the model afresh. */
#include "inspect/inspect.h"

#include "graph/copy.h"
#include "model/runner.h"

typedef struct preparation {
  const onnx_model *file;
  const interval *bounds;
  arena *memory;
  function main;
} preparation;

static void import(void *state) {
  preparation *job = state;
  job->main = onnx_import(job->file, job->bounds, job->memory);
}

static bool has_refusal(const graph *built) {
  FOR_EACH (record, built->operations) {
    if (record->refusal) return true;
  }
  return false;
}

/* As a run would have it: for all sizes if that serves these, and else for these alone. */
static function import_for_sizes(tn_runner *runner, const onnx_model *file, arena *memory) {
  const tn_model *model = runner->model;
  preparation job = {file, model->bounds, .memory = memory};
  failure unheeded;
  if (attempt(import, &job, &unheeded) == TN_OK && !has_refusal(job.main.graph) &&
      graph_serves(job.main.graph, job.bounds, runner->sizes)) {
    return job.main;
  }
  interval *exact = NEW_ARRAY(memory, interval, model->about->sizes.count);
  for (int n = 0; n < model->about->sizes.count; n++) {
    exact[n] = (interval){runner->sizes[n], runner->sizes[n]};
  }
  return onnx_import(file, exact, memory);
}

static void open_models_device(void *model) {
  model_open_device(model);
}

static subject describe_subject(tn_runner *runner, unsigned studies, arena *scratch) {
  tn_model *model = runner->model;
  const onnx_model *file = model->file;
  if (studies && !(studies & STUDIES_OF_THE_WHOLE)) file = onnx_leniently(file, scratch);
  if (onnx_describe(file)->unsupported.count) onnx_import(file, model->bounds, scratch);
  (studies & STUDIES_THAT_RUN ? runner_invent_inputs : runner_guess_sizes)(runner, scratch);
  target machine = target_find(&model->settings);
  failure absence;
  bool is_open = attempt(open_models_device, model, &absence) == TN_OK;
  if (!is_open && studies & STUDIES_THAT_RUN) raise_again(&absence);
  return (subject){model->name,
                   import_for_sizes(runner, file, scratch),
                   &model->settings,
                   arena_copy(scratch, &machine, sizeof machine),
                   is_open ? model->device : NULL,
                   runner->sizes,
                   runner->input_data,
                   .watcher = model->watcher};
}

/* ---- A model that runs in stages. Each is inspected on the inputs that it first gets. */

typedef struct stage_inquiry {
  stage_visitor *visit;
  void *state;
} stage_inquiry;

static void pass_stage_on(void *owner, const cached_stage *finished) {
  tn_runner *runner = owner;
  runner->inquiry->visit(runner, finished, runner->inquiry->state);
}

void runner_visit_stages(tn_runner *runner, stage_visitor *visit, void *state, arena *scratch) {
  stage_inquiry job = {visit, state};
  runner_invent_inputs(runner, scratch);
  runner->inquiry = &job;
  runner->can_repeat = false;
  runner_run_stages(runner, pass_stage_on);
  runner->inquiry = NULL;
}

subject stage_subject(const tn_model *model, const cached_stage *finished, arena *scratch) {
  function clone = function_clone(&finished->of->traced, arena_create_child(scratch));
  return (subject){model->name,   clone,           &model->settings, &model->machine,
                   model->device, finished->sizes, finished->inputs, .watcher = model->watcher};
}

typedef struct stage_inspection {
  unsigned studies;
  tn_report *report;
  arena *scratch;
  table seen;
} stage_inspection;

static void inspect_stage(tn_runner *runner, const cached_stage *finished, void *state) {
  stage_inspection *job = state;
  const void **place = table_place(&job->seen, &finished->of, sizeof(stage *));
  if (*place) return;
  *place = finished->of;
  subject of = stage_subject(runner->model, finished, job->scratch);
  inspect(&of, job->studies, job->report);
  arena_destroy(of.main.graph->memory);
}

bool runner_has_stages(const tn_runner *runner, arena *scratch) {
  const tn_model *model = runner->model;
  model_require_graph(model);
  require_kernels(&model->settings);
  return !model->about->unsupported.count && onnx_needs_stages(model->file, model->bounds, scratch);
}

static tn_report *inspect_stages(tn_runner *runner, unsigned studies, arena *scratch) {
  if (!studies || studies & (TN_STUDY_SCHEDULE | TN_STUDY_PROFILE)) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "it runs in stages that depend on its data, so it has no one schedule; it can be "
                "verified, and bench --profile times its kernels");
  }
  stage_inspection job = {studies, report_create(scratch), scratch, .seen.memory = scratch};
  runner_visit_stages(runner, inspect_stage, &job, scratch);
  return job.report;
}

/* ---- The ways in */

subject runner_subject(tn_runner *runner, arena *scratch) {
  return describe_subject(runner, TN_STUDY_PROFILE, scratch);
}

typedef struct inquiry {
  tn_runner *runner;
  unsigned studies;
  tn_report **report;
} inquiry;

static void inquire(arena *scratch, void *state) {
  const inquiry *job = state;
  require_argument(job->report, "report");
  require_studies(job->studies);
  if (runner_has_stages(job->runner, scratch)) {
    *job->report = report_detach(inspect_stages(job->runner, job->studies, scratch));
    return;
  }
  subject of = describe_subject(job->runner, job->studies, scratch);
  tn_report *report = report_create(scratch);
  inspect(&of, job->studies, report);
  *job->report = report_detach(report);
}

tn_status tn_runner_inspect(tn_runner *runner, unsigned studies, tn_report **report) {
  if (report) *report = NULL;
  return runner_enter(runner, inquire, &(inquiry){runner, studies, report});
}

void runner_inspect_as_asked(tn_runner *runner, arena *scratch) {
  const tn_model *model = runner->model;
  unsigned studies = studies_asked_by(&model->settings);
  if (runner_has_stages(runner, scratch)) {
    conclude_as_asked(&model->settings, inspect_stages(runner, studies, scratch), scratch);
    return;
  }
  subject of = describe_subject(runner, studies, scratch);
  inspect_as_asked(&of);
}
