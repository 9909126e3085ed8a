/* Plans: plain data that tells a generator how to map one kernel onto one machine. */
#ifndef TENTER_SCHEDULE_PLAN_H
#define TENTER_SCHEDULE_PLAN_H

#include "schedule/buffer.h"
#include "schedule/nest.h"

/* X(id, name); each is a generate_<name> in src/kernel. */
#define GENERATORS(X)                                                                  \
  X(NEST, nest)                           /* maps, gathers, reductions and scans */    \
  X(PANEL_CONTRACTION, panel_contraction) /* SIMD register tiles over packed panels */ \
  X(PANEL_ATTENTION, panel_attention)

typedef enum generator {
#define X(id, name) GENERATOR_##id,
  GENERATORS(X)
#undef X
} generator;

/* How partial results meet, after each thread has run its serial loops. Bits. */
typedef enum reduction_plan {
  ACROSS_LANES = 1,
  ACROSS_WARP = 2,  /* by shuffles */
  ACROSS_BLOCK = 4, /* through shared memory */
} reduction_plan;

/* One axis of a contraction or of attention, with the axes of each group flattened. */
typedef struct tiled_axis {
  const char *name;
  const expr *extent;
  bool reduces;
  int64_t block;  /* the most that a block takes; of a reducing axis, at one time */
  int64_t thread; /* what one thread, or one group of them, holds in registers */
  int64_t vector; /* what one instruction takes */
} tiled_axis;

/* In attention ROWS are queries, COLUMNS are keys, and WIDTH is that of the values. */
enum { BATCH, ROWS, COLUMNS, DEPTH, WIDTH, TILED_AXES };

typedef struct plan {
  generator generator;
  const expr *guard; /* the sizes that it is for; a kernel's plans cover all, without overlap */
  nest loops;        /* for GENERATOR_NEST */
  tiled_axis axes[TILED_AXES]; /* for the others; an unused one has no name */
  int reduction;               /* reduction_plan bits */
  bool columns_outermost;      /* neighbouring blocks share columns rather than rows */
  LIST(const buffer *) locals; /* shared and register buffers */
} plan;

const char *generator_name(generator which);

buffer *plan_add_local(plan *to, graph *owner, buffer *local);

/* The local buffer with this name, or NULL. */
const buffer *plan_local(const plan *of, const char *name);

#endif
