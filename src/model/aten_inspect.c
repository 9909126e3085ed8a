/* Inspections of a program of ATen operators, on the inputs of its prepared run. */
#include "eval/store.h"
#include "inspect/inspect.h"
#include "model/aten_program.h"

void tn_aten_set_oracle(tn_aten *program, tn_aten_oracle *oracle, void *user) {
  if (!program) return;
  program->oracle = oracle;
  program->oracle_user = user;
}

static bool ask_host(void *user, const char *operation, bool is_wide, const tn_array *inputs,
                     int input_count, const tn_array *outputs, int output_count) {
  const tn_aten *program = user;
  tn_status status = program->oracle(program->oracle_user, operation, is_wide, inputs, input_count,
                                     outputs, output_count);
  if (status != TN_OK && status != TN_ERROR_UNSUPPORTED) {
    raise_error(status, "the oracle failed on node \"%s\"", operation);
  }
  return status == TN_OK;
}

/* The graph is imported afresh, for the sizes of the form that runs, or else for the present ones.
 */
static subject describe_subject(tn_aten *program, const aten_form *form, unsigned studies,
                                arena *scratch) {
  tn_context *context = program->context;
  const engine *on = find_engine(&context->tensors->devices, context, program->settings.device);
  require_kernels(&program->settings);
  interval *exact = NEW_ARRAY(scratch, interval, program->size_count);
  for (int n = 0; n < program->size_count; n++)
    exact[n] = (interval){program->sizes[n], program->sizes[n]};
  aten_request request = {form ? form->bounds : exact, program->layouts,
                          (const void *const *)program->data, NULL};
  subject of = {"graph of ATen operators",
                aten_import(program->source, &request, scratch).main,
                &program->settings,
                &on->machine,
                on->opened,
                program->sizes,
                .watcher = context->watcher,
                .oracle = {program->oracle ? ask_host : NULL, program}};
  if (studies & STUDIES_THAT_RUN) of.inputs = fetch_inputs(&of, on->space, program->data);
  return of;
}

void aten_inspect_as_asked(tn_aten *program, const aten_form *form, arena *scratch) {
  subject of = describe_subject(program, form, studies_asked_by(&program->settings), scratch);
  inspect_as_asked(&of);
}

typedef struct inquiry {
  tn_aten *program;
  unsigned studies;
  tn_report **report;
} inquiry;

static void inquire(arena *scratch, void *state) {
  const inquiry *job = state;
  require_argument(job->report, "report");
  require_studies(job->studies);
  if (!job->program->is_prepared) raise_error(TN_ERROR_ARGUMENT, "no run has been prepared");
  subject of = describe_subject(job->program, job->program->forms[0], job->studies, scratch);
  tn_report *report = report_create(scratch);
  inspect(&of, job->studies, report);
  *job->report = report_detach(report);
}

tn_status tn_aten_inspect(tn_aten *program, unsigned studies, tn_report **report) {
  if (report) *report = NULL;
  inquiry job = {program, studies, report};
  return program ? context_enter(program->context, NULL, inquire, &job) : TN_ERROR_ARGUMENT;
}
