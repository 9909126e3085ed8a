/* The inside of an inspection: what its files hand to each other. */
#ifndef TENTER_INSPECT_STUDIES_H
#define TENTER_INSPECT_STUDIES_H

#include "compile/stage.h"
#include "inspect/inspect.h"
#include "inspect/piece.h"
#include "inspect/roofline.h"

typedef LIST(const step *) launch_list;

typedef struct inspection {
  const subject *of;
  options settings; /* the subject's, without those that log or halt */
  arena *memory;
  tn_report *report;
  sample *inputs; /* by number */

  /* For the studies of the whole function: */
  compilation *built;
  launch_list launches; /* those that the sizes choose, in order */
  execution *run;       /* NULL unless a study runs code */
  table chief;          /* the user's operations that have a kernel of their own to be listed in */
} inspection;

/* Runs the whole function once. The watcher may be zeroed. */
void run_whole(const inspection *job, launch_watcher watcher);

const kernel *launched_kernel(const inspection *job, const step *launch);
const built_kernel *launched_code(const inspection *job, const step *launch);
const char *launched_name(const inspection *job, const step *launch);

/* The graph IR of a kernel. */
const char *kernel_listing(const kernel *of, arena *memory);

/* The names of the user's operations behind a kernel. */
cell_list kernel_operations(const inspection *job, const kernel *of);

/* ---- The studies */

/* `studies` has one of STUDIES_OF_OPERATIONS or more. */
void study_operations(const inspection *job, unsigned studies);

void study_intermediates(const inspection *job);
void study_schedule(const inspection *job, bool with_profile);
void study_fusions(const inspection *job, const roofline *limits);

#endif
