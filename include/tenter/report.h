/* Reports: what an inspection found about a model's kernels, speed and answers. */
#ifndef TENTER_REPORT_H
#define TENTER_REPORT_H

#include "tenter/context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What to look into. These are bits, and their values are fixed for good. */
typedef enum tn_study {
  TN_STUDY_SCHEDULE = 1,              /* each kernel's work and estimate, memory, and fusions */
  TN_STUDY_PROFILE = 2,               /* the same, beside measured times */
  TN_STUDY_COMPILE_OP_BY_OP = 4,      /* how far each distinct operation compiles alone */
  TN_STUDY_EXECUTE_OP_BY_OP = 8,      /* the same, and whether it runs */
  TN_STUDY_VERIFY_OP_BY_OP = 16,      /* each operation alone, on the oracle's inputs */
  TN_STUDY_VERIFY_INTERMEDIATES = 32, /* each fused kernel, on the inputs that it really gets */
} tn_study;

/* Values are fixed for good; later releases only add to them. */
typedef enum tn_report_format {
  TN_FORMAT_TEXT = 0, /* for people; its wording may change */
  TN_FORMAT_JSON = 1,
  TN_FORMAT_CSV = 2,   /* the checks if there are any, else the operations, else the kernels */
  TN_FORMAT_HTML = 3,  /* one page that needs no other file */
  TN_FORMAT_TRACE = 4, /* the kernels as Chrome's trace events, which Perfetto opens */
} tn_report_format;

/* It is immutable, and does not depend on the model that it is about. */
typedef struct tn_report tn_report;

TN_API void tn_report_free(tn_report *report);

/* The name of the node where an operation or a check first failed; NULL if none did. */
TN_API const char *tn_report_first_failure(const tn_report *report);

/* The context owns the text, until the next report that it is asked for. */
TN_API tn_status tn_report_text(tn_context *context, const tn_report *report,
                                tn_report_format format, const char **text);

/* Writes a file, whole or not at all. */
TN_API tn_status tn_report_save(tn_context *context, const tn_report *report,
                                tn_report_format format, const char *path);

/* Writes the first check that failed into a folder, which is created if need be: the kernel's
 * source and IR, its inputs, and the expected and actual results. */
TN_API tn_status tn_report_save_case(tn_context *context, const tn_report *report,
                                     const char *folder);

#ifdef __cplusplus
}
#endif

#endif
