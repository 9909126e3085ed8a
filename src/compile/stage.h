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
  int map_count;
  const char *listing; /* of its lowered IR, if that is wanted */
  int registers;       /* likewise */
  bool is_own_unit;    /* its source is a whole file */
} built_kernel;

typedef struct kernel_library {
  LIST(built_kernel) kernels; /* by entry point */
  table first_built;          /* a twin -> the entry point of its first plan; the rest follow */
} kernel_library;

void run_lowered_passes(lowered_kernel *code, const options *settings);

program build_host_program(const schedule *planned, const kernel_library *library,
                           const target *machine);

/* ---- listings.c */

void list_stage(text *out, const compilation *built, depth stage);

/* These log what the options ask for, which is usually nothing. */
void log_stage(const options *settings, const compilation *built, depth stage);
void log_summary(const options *settings, const compilation *built, double seconds);

/* picture.c: writes the files of option `graph`. */
void save_picture(const options *settings, const compilation *built);

/* watch.c: none, unless the options ask something of each launch. */
launch_watcher watcher_for(const options *settings, const compilation *built, arena *memory);

/* Keys the prepared values, and takes those that are there already out of the set-up function. */
void borrow_prepared_values(compilation *built, prepared_source earlier);

#endif
