/* The result's side of a product on a GPU: which tile a block takes, and how the sums that its
 * threads hold reach the group, 16 bytes at a time. */
#ifndef TENTER_KERNEL_RESULT_TILE_H
#define TENTER_KERNEL_RESULT_TILE_H

#include "kernel/shared_tile.h"

/* ---- Sharing out a contraction */

/* The part of the depth that a block takes. Where the plan splits it, the blocks of a cluster have
 * one part each. */
typedef struct depth_share {
  const expr *rank;               /* in its cluster, whichever way that shares the work */
  const expr *first_step, *steps; /* there is at least one */
  scratch partials;               /* where this block is sent sums */
  value *gate;                    /* which opens when it has them all */
} depth_share;

const expr *count_tiles(const plan *of);

/* Launches `workers` blocks or clusters, and returns which of them this is. */
const expr *launch_workers(emitter *e, const expr *workers, depth_share *share);

/* Every thread does this first, if the depth is split. It is also a barrier of the block. */
void prepare_cluster(emitter *e, const expr *thread, depth_share *share);

/* The same for blocks that may be sent `count` numbers, whatever those are. */
void expect_partials(emitter *e, const expr *thread, depth_share *share, int64_t count);

/* The corner of this block's tile, among those with this number. */
corner place_tile(emitter *e, const expr *number, const depth_share *share);

/* Where one operand's tile begins, for a tile of the result and one of the share's steps. */
corner operand_corner(emitter *e, int input, corner tile, const depth_share *share,
                      const expr *step);

/* ---- Results */

/* Neighbours in a row, placed within the tile. */
typedef struct result_vector {
  const expr *row, *column;
  value *sums;
  value *beside; /* of the group's companion, if it has one */
} result_vector;

/* The way out for a result that leaves through a tensor map. Each warp has panels of its own. */
typedef struct outlet {
  scratch panels;
  sheet lie;
  value *map;                   /* NULL if threads store their results themselves */
  const expr *warp, *first_row; /* among the consumers; and its place in a tile */
} outlet;

typedef struct result_tile {
  emitter *e;
  corner first;
  LIST(result_vector) held;
  crew workers;
  const depth_share *share; /* NULL for attention */
  const outlet *out;        /* may be NULL */
  /* The rest is this file's own. */
  LIST(struct outgoing_vector) outgoing;
  const expr *lane;
  int vectors_read;
} result_tile;

/* For a block that takes one tile, with all of its threads. */
result_tile take_only_tile(emitter *e, crew workers, depth_share *share);

/* Zeroed accumulators. Matrix units keep sum i of 16 rows in row lane/4 + 8 (i/2 % 2) and column
 * 8 (i/4) + 2 (lane % 4) + i % 2, where `lane` is the thread's place in its warp. */
value **create_sums(builder *b, int64_t count);

/* Adds the sums of some strips of 16 rows, `spacing` rows apart. Two that follow each other
 * are the same columns of this thread's two rows. */
typedef struct sum_strips {
  value **sums;
  int64_t count, spacing, columns;
  const expr *first_row, *first_column, *lane;
} sum_strips;
void hold_strips(result_tile *tile, const sum_strips *strips);

/* Once they are made, moves the sums to the threads that hold them. */
void arrange_strips(const result_tile *tile, const sum_strips *strips, bool are_interleaved);

/* Comes once all vectors are held, and before the sums are made: it starts the group's loads. */
void begin_results(result_tile *tile);
void finish_results(result_tile *tile);

/* ---- boxes.c. A panel is named by its first column in the tile, and closing it sends it out. */

outlet declare_outlet(emitter *e);
void open_panel(const result_tile *tile, int64_t column);
void put_in_panel(const result_tile *tile, const result_vector *within, value *result);
void close_panel(const result_tile *tile, int64_t column);

#endif
