/* The inside of a report. It owns copies of all that it holds. */
#ifndef TENTER_INSPECT_REPORT_H
#define TENTER_INSPECT_REPORT_H

#include "inspect/sheet.h"
#include "tenter/array.h"
#include "tenter/report.h"

typedef struct fact {
  const char *key;
  cell value;
} fact;

/* A file of the failing case: a text, or else an array. */
typedef struct case_file {
  const char *name, *text;
  tn_array array;
} case_file;

/* A sheet that no study has begun has no columns. */
struct tn_report {
  arena *memory;
  arena **owners_hold; /* what the owner destroys */
  LIST(fact) facts;
  sheet kernels, fusions, buffers, code, operations, checks;
  text analysis, verdict; /* what the text says before the kernels, and at its end */
  const char *first_failure;
  LIST(case_file) case_files;
};

/* It goes with `owner`, unless report_detach has handed it to a caller of tn_report_free. */
tn_report *report_create(arena *owner);
tn_report *report_detach(tn_report *report);

void report_add_fact(tn_report *to, const char *key, cell value);

void report_write(text *out, const tn_report *of, tn_report_format format);
void report_save_case(const tn_report *of, const char *folder, arena *scratch);

#endif
