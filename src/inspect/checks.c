#include "inspect/checks.h"

#include <inttypes.h>
#include <math.h>

#include "graph/origin.h"

static const column columns[] = {
    {.key = "mode"},
    {"verdict", .title = "verdict"},
    {"item", "#", .format = "%.0f"},
    {"pcc", "pcc", .format = "%.6f"},
    {"max_abs_error", "abs error", .format = "%.1e"},
    {"max_rel_error", "rel error", .format = "%.1e"},
    {"drift", "drift", .format = "%.1e"},
    {"nan_mismatches", "NaN", .format = "%.0f"},
    {"inf_mismatches", "inf", .format = "%.0f"},
    {.key = "wrong_elements"},
    {.key = "rtol"},
    {.key = "atol"},
    {.key = "min"},
    {.key = "max"},
    {.key = "mean"},
    {.key = "nans"},
    {"type", .title = "type"},
    {"kind", .title = "kind"},
    {"node", .title = "node"},
    {"kernel", .title = "kernel"},
    {.key = "operations"},
    {"error", .title = "error"},
};

static const char *verdict_of(const check *of) {
  if (check_passes(of)) return "ok";
  return of->error ? "ERROR" : of->found.overflows ? "OVERFLOW" : "WRONG";
}

static void add_row(const inspection *job, const char *mode, const check *of) {
  const agreement *found = &of->found;
  double compared = of->error ? NAN : 1; /* empties the figures */
  const cell row[COUNT_OF(columns)] = {
      TEXT(mode),
      TEXT(verdict_of(of)),
      NUMBER(of->launch ? of->launch->item : NAN),
      NUMBER(compared * found->pcc),
      NUMBER(compared * found->max_abs_error),
      NUMBER(compared * found->max_rel_error),
      NUMBER(of->drift),
      NUMBER(compared * (double)found->nan_mismatches),
      NUMBER(compared * (double)found->inf_mismatches),
      NUMBER(compared * (double)found->wrong),
      NUMBER(compared * found->rtol),
      NUMBER(compared * found->atol),
      NUMBER(compared * of->range.least),
      NUMBER(compared * of->range.most),
      NUMBER(compared * of->range.mean),
      NUMBER(compared * (double)of->range.nans),
      TEXT(of->value ? node_type_string(of->value, job->of->sizes, job->memory) : NULL),
      TEXT(of->node->kind),
      TEXT(of->node->name),
      TEXT(of->launch ? launched_name(job, of->launch) : NULL),
      CELLS(of->operations),
      TEXT(of->error),
  };
  sheet_add_row(&job->report->checks, row);
}

static void trace_value(const inspection *job, const check *of) {
  text line = {.memory = job->memory};
  text_print(&line, "%s: %s, ", origin_string(of->node, job->memory),
             node_type_string(of->value, job->of->sizes, job->memory));
  statistics_print(&line, of->range);
  log_text(job->settings.log, TN_LOG_INFO, &line);
}

static void explain(text *out, const inspection *job, const check *failed) {
  const agreement *found = &failed->found;
  text_print(out, "first failure: %s\n", origin_string(failed->node, job->memory));
  if (failed->launch) {
    text_print(out, "in kernel #%d, %s, which computes", failed->launch->item,
               launched_name(job, failed->launch));
    FOR_EACH (name, failed->operations) {
      text_print(out, "%s %s", name == failed->operations.items ? "" : ",",
                 quoted_string(job->memory, name->text));
    }
    text_append(out, "\n");
  }
  if (failed->error) {
    text_print(out, "%s\n", failed->error);
    return;
  }
  if (found->overflows) text_append(out, "a value goes past 65504, the most that f16 holds\n");
  text_print(
      out, "%" PRId64 " of %" PRId64 " elements are wrong, with rtol %s and atol %s; pcc %s\n",
      found->wrong, element_count_at(failed->value, job->of->sizes),
      real_string(job->memory, "%.2g", found->rtol), real_string(job->memory, "%.2g", found->atol),
      real_string(job->memory, "%.6f", found->pcc));
}

static void record_first_failure(const inspection *job, const check *failed) {
  tn_report *report = job->report;
  if (report->first_failure) return;
  report->first_failure = format_string(report->memory, "%s", failed->node->name);
  report_add_fact(report, "failing_kernel",
                  TEXT(failed->launch ? launched_name(job, failed->launch) : NULL));
  report_add_fact(report, "failing_operations", CELLS(failed->operations));
}

void report_checks(const inspection *job, const char *mode, check_list checks) {
  tn_report *report = job->report;
  if (!report->checks.columns) report->checks = SHEET(report->memory, "checks", columns);
  const check *first = NULL;
  int failures = 0;
  FOR_EACH (next, checks) {
    add_row(job, mode, next);
    if (job->of->settings->trace_values && !next->error) trace_value(job, next);
    if (!check_passes(next) && failures++ == 0) first = next;
  }
  if (!first) {
    text_print(&report->verdict, "%s: all %d checks pass\n", mode, checks.count);
    return;
  }
  text_print(&report->verdict, "%s: %d of %d checks failed\n", mode, failures, checks.count);
  report->verdict.indent++;
  explain(&report->verdict, job, first);
  report->verdict.indent--;
  record_first_failure(job, first);
}

/* ---- The failing case */

void add_case_text(const inspection *job, const char *name, const char *content) {
  arena *memory = job->report->memory;
  PUSH(memory, job->report->case_files,
       (case_file){name, .text = format_string(memory, "%s", content)});
}

void add_case_array(const inspection *job, const char *name, const node *x, sample value) {
  arena *memory = job->report->memory;
  value = sample_convert(value, value.dtype, element_count_at(x, job->of->sizes), memory);
  case_file added = {format_string(memory, "%s.npy", name),
                     .array = sample_array(value, x, job->of->sizes, memory)};
  PUSH(memory, job->report->case_files, added);
}

static const char *source_file_name(language spoken) {
  switch (spoken) {
    case LANGUAGE_C: return "kernel.c";
    case LANGUAGE_CUDA: return "kernel.cu";
    case LANGUAGE_LLVM: return "kernel.ll";
    case LANGUAGE_OPENCL: return "kernel.cl";
    case LANGUAGE_METAL: return "kernel.metal";
  }
  UNREACHABLE();
}

void add_case_source(const inspection *job, const rendered_kernel *kernels, int count) {
  const target *machine = job->of->machine;
  add_case_text(job, source_file_name(machine->language),
                render_unit(job->memory, machine, kernels, count));
}
