/* tenter inspect and tenter verify, and the depths of compilation that take each operation alone.
 */
#include <string.h>

#include "cli.h"

enum { VERIFICATIONS = TN_STUDY_VERIFY_OP_BY_OP | TN_STUDY_VERIFY_INTERMEDIATES };

static outcome check_context(const invocation *call, tn_status status) {
  return status == TN_OK ? DONE : complain(FAILED, "%s", tn_error_message(call->context));
}

/* A page or a trace with no file goes to stdout. Else the findings are printed beside the files. */
static outcome deliver(const invocation *call, const tn_report *report) {
  tn_report_format format = call->wants_json  ? TN_FORMAT_JSON
                            : call->wants_csv ? TN_FORMAT_CSV
                                              : TN_FORMAT_TEXT;
  tn_status status = TN_OK;
  if (call->page_path && !*call->page_path) {
    format = TN_FORMAT_HTML;
  } else if (call->page_path) {
    status = tn_report_save(call->context, report, TN_FORMAT_HTML, call->page_path);
  }
  if (status == TN_OK && call->trace_path) {
    status = tn_report_save(call->context, report, TN_FORMAT_TRACE, call->trace_path);
  }
  const char *text;
  if (status == TN_OK) status = tn_report_text(call->context, report, format, &text);
  if (status == TN_OK) print_lines(stdout, text);
  return check_context(call, status);
}

static outcome save_case(const invocation *call, const tn_report *report) {
  const char *value;
  char folder[4096];
  if (check_context(call, tn_get_option(call->context, "verify_case", &value)) != DONE)
    return FAILED;
  snprintf(folder, sizeof folder, "%s", value);
  if (!*folder) return DONE;
  outcome result = check_context(call, tn_report_save_case(call->context, report, folder));
  return result == DONE ? complain(DONE, "the failing case is in %s", folder) : result;
}

outcome make_studies(invocation *call, unsigned studies) {
  tn_report *report = NULL;
  outcome result = call->runner ? DONE : start_runner(call);
  if (result == DONE)
    result = check_runner(call, tn_runner_inspect(call->runner, studies, &report));
  if (result == DONE) result = deliver(call, report);
  if (result == DONE && tn_report_first_failure(report)) {
    if (studies & VERIFICATIONS) save_case(call, report);
    result = FAILED;
  }
  tn_report_free(report);
  return result;
}

static bool option_is(const invocation *call, const char *name, const char *value) {
  const char *actual;
  return tn_get_option(call->context, name, &actual) == TN_OK && strcmp(actual, value) == 0;
}

/* Those of --mode, or else of the options, or else the command's own. */
static unsigned choose_verifications(const invocation *call, unsigned usual) {
  static const unsigned by_mode[] = {TN_STUDY_VERIFY_OP_BY_OP, TN_STUDY_VERIFY_INTERMEDIATES,
                                     VERIFICATIONS, 0};
  if (call->mode >= 0) return by_mode[call->mode];
  unsigned asked =
      (option_is(call, "verify_op_by_op", "on") ? TN_STUDY_VERIFY_OP_BY_OP : 0) |
      (option_is(call, "verify_intermediates", "on") ? TN_STUDY_VERIFY_INTERMEDIATES : 0);
  return asked ? asked : usual;
}

outcome command_verify(invocation *call) {
  unsigned studies = choose_verifications(call, VERIFICATIONS);
  return studies ? make_studies(call, studies)
                 : complain(MISUSED, "verify needs a mode other than none");
}

/* Whatever keeps a model from compiling, it can still be described. */
static outcome describe_and_analyse(invocation *call) {
  const char *text;
  if (check_context(call, tn_model_describe(call->context, call->model, &text)) != DONE)
    return FAILED;
  print_lines(stdout, text);
  if (start_runner(call) != DONE) return FAILED;
  tn_report *report;
  tn_status status = tn_runner_inspect(call->runner, TN_STUDY_SCHEDULE, &report);
  erase_progress();
  if (status == TN_ERROR_CANCELLED) return check_runner(call, status);
  fputs("\nschedule\n", stdout);
  outcome result = status == TN_OK ? deliver(call, report) : DONE;
  if (status != TN_OK) {
    fputs("  none: ", stdout);
    print_name(stdout, tn_runner_error_message(call->runner));
    putchar('\n');
  }
  tn_report_free(report);
  return result;
}

/* A page has all that can be had: with option arch, the device may not be there to run on. */
outcome command_inspect(invocation *call) {
  bool is_full = call->page_path && option_is(call, "arch", "");
  bool profiles = is_full || call->wants_profile || call->trace_path;
  unsigned studies = (profiles ? TN_STUDY_PROFILE : TN_STUDY_SCHEDULE) |
                     choose_verifications(call, is_full ? TN_STUDY_VERIFY_INTERMEDIATES : 0);
  bool is_for_programs = call->wants_json || call->wants_csv || call->page_path;
  if (studies == TN_STUDY_SCHEDULE && !is_for_programs) return describe_and_analyse(call);
  return make_studies(call, studies);
}
