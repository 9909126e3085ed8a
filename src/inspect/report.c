/* A report in each of its formats. */
#include "inspect/report.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/npy.h"
#include "formats/replace.h"

/* Of the JSON. Later releases may add keys without changing it. */
enum { FORMAT_VERSION = 1 };

/* The files of src/inspect/page, which the build embeds. */
extern const char page_html[], page_css[], page_js[], page_charts_js[];

static void release_hold(void *hold) {
  arena_destroy(*(arena **)hold);
}

tn_report *report_create(arena *owner) {
  arena **hold = NEW(owner, arena *);
  arena_defer(owner, release_hold, hold);
  *hold = arena_create();
  tn_report *made = NEW(*hold, tn_report);
  made->owners_hold = hold;
  made->memory = made->analysis.memory = made->verdict.memory = *hold;
  return made;
}

tn_report *report_detach(tn_report *report) {
  *report->owners_hold = NULL;
  return report;
}

void tn_report_free(tn_report *report) {
  if (report) arena_destroy(report->memory);
}

const char *tn_report_first_failure(const tn_report *report) {
  return report ? report->first_failure : NULL;
}

void report_add_fact(tn_report *to, const char *key, cell value) {
  PUSH(to->memory, to->facts, (fact){key, cell_copy(to->memory, value)});
}

static void write_table(text *out, const sheet *table, int most_rows) {
  if (sheet_row_count(table) == 0) return;
  text_print(out, "%s%s\n", out->length ? "\n" : "", table->key);
  out->indent++;
  sheet_write_text(out, table, most_rows);
  out->indent--;
}

static void write_text(text *out, const tn_report *of) {
  enum { MOST_FUSIONS = 24 };
  text_append(out, text_string(&of->analysis));
  write_table(out, &of->kernels, INT_MAX);
  write_table(out, &of->fusions, MOST_FUSIONS);
  write_table(out, &of->operations, INT_MAX);
  write_table(out, &of->checks, INT_MAX);
  if (of->verdict.length) text_print(out, "\n%s", text_string(&of->verdict));
}

static void open_json(text *out, const tn_report *of) {
  text_print(out, "{\"version\": %d,\n\"first_failure\": ", FORMAT_VERSION);
  cell_write_json(out, cell_copy(out->memory, TEXT(of->first_failure)));
  FOR_EACH (next, of->facts) {
    text_print(out, ",\n\"%s\": ", next->key);
    cell_write_json(out, next->value);
  }
}

static void write_json(text *out, const tn_report *of, bool with_code) {
  const sheet *all[] = {&of->kernels,    &of->fusions, &of->buffers,
                        &of->operations, &of->checks,  &of->code};
  open_json(out, of);
  for (int i = 0; i < COUNT_OF(all); i++) {
    if (!all[i]->columns || (all[i] == &of->code && !with_code)) continue;
    text_print(out, ",\n\"%s\": ", all[i]->key);
    sheet_write_json(out, all[i]);
  }
  text_append(out, "}\n");
}

static void write_html(text *out, const tn_report *of) {
  text_print(out, "%s<style>\n%s</style>\n", page_html, page_css);
  text_append(out, "<script id=\"report\" type=\"application/json\">");
  write_json(out, of, true);
  text_print(out, "</script>\n<script>\n%s\n%s</script>\n", page_charts_js, page_js);
}

/* Complete events, end to end. The measured ones and the estimates each have a track. */
static void write_track(text *out, const sheet *kernels, int track, const char *key) {
  static const char *const details[] = {"operations", "flops", "bytes_read", "bytes_written"};
  text_print(out,
             "%s\n{\"ph\": \"M\", \"pid\": 1, \"tid\": %d, \"name\": \"thread_name\", "
             "\"args\": {\"name\": \"%.*s\"}}",
             track > 1 ? "," : "", track, (int)strcspn(key, "_"), key);
  long long start_ns = 0;
  for (int row = 0; row < sheet_row_count(kernels); row++) {
    long long length_ns = (long long)(1e3 * sheet_cell(kernels, row, key)->number);
    text_print(
        out,
        ",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": %d, \"cat\": \"kernel\", \"ts\": %lld.%03lld, "
        "\"dur\": %lld.%03lld, \"name\": ",
        track, start_ns / 1000, start_ns % 1000, length_ns / 1000, length_ns % 1000);
    cell_write_json(out, *sheet_cell(kernels, row, "kernel"));
    for (int i = 0; i < COUNT_OF(details); i++) {
      text_print(out, ", %s\"%s\": ", i ? "" : "\"args\": {", details[i]);
      cell_write_json(out, *sheet_cell(kernels, row, details[i]));
    }
    text_append(out, "}}");
    start_ns += length_ns;
  }
}

static void write_trace(text *out, const sheet *kernels) {
  if (!kernels->columns) {
    raise_error(TN_ERROR_ARGUMENT, "a trace needs a study of the schedule or a profile");
  }
  bool is_measured = sheet_row_count(kernels) > 0 && sheet_cell(kernels, 0, "measured_us")->kind;
  text_append(out, "{\"displayTimeUnit\": \"ms\", \"traceEvents\": [");
  if (is_measured) write_track(out, kernels, 1, "measured_us");
  write_track(out, kernels, 1 + is_measured, "estimated_us");
  text_append(out, "]}\n");
}

void report_write(text *out, const tn_report *of, tn_report_format format) {
  const sheet *without_checks = of->operations.columns ? &of->operations : &of->kernels;
  switch (format) {
    case TN_FORMAT_TEXT: write_text(out, of); return;
    case TN_FORMAT_JSON: write_json(out, of, false); return;
    case TN_FORMAT_CSV:
      sheet_write_csv(out, of->checks.columns ? &of->checks : without_checks);
      return;
    case TN_FORMAT_HTML: write_html(out, of); return;
    case TN_FORMAT_TRACE: write_trace(out, &of->kernels); return;
  }
  raise_error(TN_ERROR_ARGUMENT, "%d is not a format", (int)format);
}

/* ---- The failing case. No file is named after anything of the user's. */

static void save_text(const char *folder, const char *name, const char *content, arena *scratch) {
  replace_file(scratch, format_string(scratch, "%s/%s", folder, name),
               &(file_piece){content, strlen(content)}, 1);
}

void report_save_case(const tn_report *of, const char *folder, arena *scratch) {
  if (of->case_files.count == 0) {
    raise_error(TN_ERROR_ARGUMENT, "no kernel gave a wrong result, so there is no case to save");
  }
  if (mkdir(folder, 0777) != 0 && errno != EEXIST) {
    raise_error(TN_ERROR_FILE, "%s: cannot create the folder: %s", folder, strerror(errno));
  }
  FOR_EACH (file, of->case_files) {
    if (file->text) {
      save_text(folder, file->name, file->text, scratch);
    } else {
      npy_write(scratch, format_string(scratch, "%s/%s", folder, file->name), &file->array);
    }
  }
  text facts = {.memory = scratch};
  open_json(&facts, of);
  text_append(&facts, "}\n");
  save_text(folder, "case.json", text_string(&facts), scratch);
}
