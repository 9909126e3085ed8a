/* Plans: plain data that tells a generator how to map one kernel onto one machine. */
#ifndef TENTER_SCHEDULE_PLAN_H
#define TENTER_SCHEDULE_PLAN_H

#include "schedule/buffer.h"
#include "schedule/nest.h"

/* X(id, name); each is a generate_<name> in src/kernel. */
#define GENERATORS(X)                                                                          \
  X(NEST, nest)                           /* maps, gathers, reductions and scans */            \
  X(PANEL_CONTRACTION, panel_contraction) /* SIMD register tiles over packed panels */         \
  X(PANEL_WINOGRAD, panel_winograd)       /* the same for 3x3 filters, with less arithmetic */ \
  X(PANEL_STREAMS, panel_streams)         /* a row or two, at the speed of memory */           \
  X(PANEL_CODES, panel_codes)             /* tiles over quantised weights */                   \
  X(PACK_CODES, pack_codes)                                                                    \
  X(PANEL_ATTENTION, panel_attention)                                                          \
  X(THREAD_CONTRACTION, thread_contraction)       /* a GPU's plain arithmetic */               \
  X(WARP_CONTRACTION, warp_contraction)           /* with HAS_WARP_MATRIX */                   \
  X(WARPGROUP_CONTRACTION, warpgroup_contraction) /* with HAS_WARPGROUP_MATRIX */              \
  X(WARP_ATTENTION, warp_attention)                                                            \
  X(WARPGROUP_ATTENTION, warpgroup_attention) /* on operands that have maps */                 \
  X(VECTOR_CONTRACTION, vector_contraction)   /* a GPU's, for a few rows */                    \
  X(VECTOR_ATTENTION, vector_attention)                                                        \
  X(CUSTOM, custom) /* a user's schedule; each plan is one of its launches, and all run */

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

/* Winograd's algorithm makes a square of 4 x 4 pixels from a patch of 6 x 6. ROWS counts squares.
 */
enum { WINOGRAD_TAPS = 3, WINOGRAD_SQUARE = 4, WINOGRAD_PATCH = 6, WINOGRAD_POINTS = 36 };

/* The places that a core reads weights from at once, when it uses each only once. */
enum { WEIGHT_STREAMS = 2 };

/* A warp of a vector product reads so many pieces of so many columns at a time. Vector attention
 * keeps so many numbers in front of each set of partial sums. */
enum { VECTOR_PIECES = 4, VECTOR_COLUMNS = 8, PART_HEADER = 4 };

/* How a GPU brings an operand's tiles into shared memory. */
typedef enum tile_fill {
  FILL_COMPUTED, /* through registers */
  FILL_COPIED,   /* in the background, piece by piece */
  FILL_PACKED,   /* in the background, from tiles that set-up has laid out */
  FILL_MAPPED,   /* in the background, in boxes of a tensor map */
} tile_fill;

typedef struct staging {
  tile_fill fill;
  bool is_transposed; /* its pieces run across the depth of the product, not along it */
} staging;

/* A value of this size would push too much else out of a CPU's caches to be worth keeping there. */
enum { STREAMED_BYTES = 16 << 20 };

/* A read that lies across a nest's vectors. Squares of it are transposed in registers. */
typedef struct crossing {
  const node *value;
  const expr *offset;  /* over the nest's counters */
  const expr *counter; /* of the loop that runs along it, with as many trips as there are lanes */
} crossing;

/* A read of attention's that is the same for all queries, and comes through shared memory. */
typedef struct key_term {
  const node *value;                /* NULL in an unused one */
  const expr *offset, *batch, *key; /* the first is in terms of the others */
  const char *local;
} key_term;
enum { MOST_KEY_TERMS = 2 };

typedef struct plan {
  generator generator;
  const expr *guard; /* the sizes that it is for; a kernel's plans cover all, without overlap */
  nest loops;        /* for GENERATOR_NEST */
  tiled_axis axes[TILED_AXES]; /* for the others; an unused one has no name */
  int reduction;               /* reduction_plan bits */
  bool columns_outermost;      /* neighbouring blocks share columns rather than rows */
  LIST(const buffer *) locals; /* shared and register buffers */
  /* On a CPU: */
  bool is_shallow; /* a product whose tiles of rows each go through all the block's panels */
  bool
      reads_runs; /* a product whose left operand is evenly spaced only within depth.thread steps */
  bool is_paired; /* a product of small integers: a step takes both halves of the last depth axis */
  bool is_streamed; /* a nest whose values may be too large for the caches */
  const node *kept; /* a softmax's exponentials, which wait in scratch memory for the last pass */
  crossing transposed; /* its value is NULL if there is none */
                       /* For tiles on a GPU: */
  staging operands[SLOPE_INPUTS];
  int stages;    /* of the ring of operand tiles */
  int split;     /* blocks that share the depth of one tile, or the places of a scatter's row */
  int teams;     /* of consumers in a block, which take tiles in turn */
  int resident;  /* blocks that should fit on one processor */
  bool is_paced; /* a team's fused work leaves the other team turns to multiply */
  int lookahead; /* results of a thread whose loads start before the sums are made */
  int sharers;   /* blocks of a cluster, one above the other, that fetch each right tile together */
  /* Unless this is 0, the one result leaves through a tensor map, from panels in shared memory. */
  int panel_columns;
  int panels;       /* that each warp has */
  bool keeps_pairs; /* threads finish their sums as the matrix units deal them out */
  bool runs_ahead;  /* attention starts a chunk's scores before it has done with the last */
  key_term key_terms[MOST_KEY_TERMS];
} plan;

const char *generator_name(generator which);
void plan_print(text *out, const plan *of);

buffer *plan_add_local(plan *to, graph *owner, buffer *local);

/* The local buffer with this name, or NULL. */
const buffer *plan_local(const plan *of, const char *name);

#endif
