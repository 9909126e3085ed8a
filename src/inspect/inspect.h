/* Looking into a function, whichever front end built it. Everything here raises on failure; what
 * an inspection finds wrong is in its report. */
#ifndef TENTER_INSPECT_INSPECT_H
#define TENTER_INSPECT_INSPECT_H

#include "compile/compile.h"
#include "inspect/report.h"

/* A front end's own way to compute one of its operations, in place of the reference interpreter.
 * The arrays go as the operation's record has them; one that is skipped has rank -1. It writes the
 * elements of each output, whose floats are f64 if `is_wide`, and may raise. It returns false to
 * leave the operation to the interpreter. */
typedef struct outside_oracle {
  bool (*compute)(void *user, const char *operation, bool is_wide, const tn_array *inputs,
                  int input_count, const tn_array *outputs, int output_count);
  void *user;
} outside_oracle;

typedef struct subject {
  const char *name;
  function main; /* as it was built: no pass has seen its graph, which the inspection uses up */
  const options *settings;
  const target *machine;
  device *on;                /* may be NULL, unless a study runs code */
  const int64_t *sizes;      /* by size_number */
  const void *const *inputs; /* host memory; may be NULL, likewise */
  progress watcher;
  outside_oracle oracle; /* may be zeroed */
} subject;

enum {
  STUDIES_OF_OPERATIONS =
      TN_STUDY_COMPILE_OP_BY_OP | TN_STUDY_EXECUTE_OP_BY_OP | TN_STUDY_VERIFY_OP_BY_OP,
  STUDIES_OF_THE_WHOLE = TN_STUDY_SCHEDULE | TN_STUDY_PROFILE | TN_STUDY_VERIFY_INTERMEDIATES,
  STUDIES_THAT_RUN = TN_STUDY_PROFILE | TN_STUDY_EXECUTE_OP_BY_OP | TN_STUDY_VERIFY_OP_BY_OP |
                     TN_STUDY_VERIFY_INTERMEDIATES,
};

/* `studies` are tn_study bits. A report may take the checks and the operations of several
 * subjects, but the schedule of only one. */
void inspect(const subject *of, unsigned studies, tn_report *report);

/* Raises for the reference device. */
void require_kernels(const options *settings);

/* Raises unless they are one or more tn_study bits. */
void require_studies(unsigned studies);

/* ---- Options compile_depth, verify_op_by_op and verify_intermediates, which act before a run */

bool options_ask_for_inspection(const options *settings);
unsigned studies_asked_by(const options *settings);

/* Does as they ask, and logs the outcome. Raises TN_ERROR_VERIFICATION if a check fails, and else
 * TN_STOPPED unless the depth is DEPTH_EXECUTE. */
void inspect_as_asked(const subject *of);

/* Its second half, for a report that has been made of those studies. */
void conclude_as_asked(const options *settings, const tn_report *report, arena *scratch);

/* Copies of the function's inputs, which lie at `addresses` on the workspace's device. */
const void *const *fetch_inputs(const subject *of, const workspace *space, void *const *addresses);

#endif
