/* The inside of the pipeline: what its files hand to each other. */
#ifndef TENTER_COMPILE_STAGE_H
#define TENTER_COMPILE_STAGE_H

#include "compile/compile.h"
#include "render/render.h"
#include "schedule/schedule.h"

/* One plan of one kernel, made into source. Twins share these. */
typedef struct built_kernel {
  int entry_point;
  rendered_kernel source;
  expr_list sizes;
  const expr *blocks;
  int threads;
  int64_t shared_bytes;
  launch_order order;
} built_kernel;

typedef struct kernel_library {
  LIST(built_kernel) kernels; /* by entry point */
  table first_built;          /* a twin -> the entry point of its first plan; the rest follow */
} kernel_library;

program build_host_program(const schedule *planned, const kernel_library *library);

#endif
