/* What both kinds of verification put in a report. */
#ifndef TENTER_INSPECT_CHECKS_H
#define TENTER_INSPECT_CHECKS_H

#include "inspect/compare.h"
#include "inspect/studies.h"

/* One value, and how it fared. */
typedef struct check {
  const origin *node; /* the user's operation that gives the value, or in which it overflows */
  const node *value;
  const step *launch;   /* of the kernel that wrote it; NULL op by op */
  cell_list operations; /* all that the comparison covers */
  const char *error;    /* if there is no value to compare */
  agreement found;
  statistics range;
  double drift; /* the relative distance from an oracle that has run from the start; or NaN */
} check;
typedef LIST(check) check_list;

static inline bool check_passes(const check *of) {
  return !of->error && of->found.passes;
}

/* Adds their rows, and says what they come to. `mode` is as `tenter verify` spells it. */
void report_checks(const inspection *job, const char *mode, check_list checks);

/* These fill the report's failing case. */
void add_case_text(const inspection *job, const char *name, const char *content);
void add_case_array(const inspection *job, const char *name, const node *x, sample value);
void add_case_source(const inspection *job, const rendered_kernel *kernels, int count);

#endif
