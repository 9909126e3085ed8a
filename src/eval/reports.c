/* The public ways to read a report. */
#include <string.h>

#include "eval/context.h"
#include "formats/replace.h"
#include "inspect/report.h"

typedef struct export_request {
  const tn_report *report;
  tn_report_format format;
  const char *path;
} export_request;

static void write_report(text *out, const void *state) {
  const export_request *request = state;
  require_argument(request->report, "report");
  report_write(out, request->report, request->format);
}

tn_status tn_report_text(tn_context *context, const tn_report *report, tn_report_format format,
                         const char **text) {
  return context_report(context, NULL, write_report, &(export_request){report, format, NULL}, text);
}

static void save_report(arena *scratch, void *state) {
  const export_request *request = state;
  require_argument(request->path, "path");
  text out = {.memory = scratch};
  write_report(&out, request);
  replace_file(scratch, request->path, &(file_piece){text_string(&out), out.length}, 1);
}

tn_status tn_report_save(tn_context *context, const tn_report *report, tn_report_format format,
                         const char *path) {
  return context_enter(context, NULL, save_report, &(export_request){report, format, path});
}

static void save_case(arena *scratch, void *state) {
  const export_request *request = state;
  require_argument(request->report, "report");
  require_argument(request->path, "folder");
  report_save_case(request->report, request->path, scratch);
}

tn_status tn_report_save_case(tn_context *context, const tn_report *report, const char *folder) {
  return context_enter(context, NULL, save_case, &(export_request){report, .path = folder});
}
