/* The inner loop of every product on a CPU: a few rows by a few vectors of sums, in registers.
 * Each step of the depth loads one vector for each column and one scalar for each row. */
#ifndef TENTER_KERNEL_REGISTER_TILE_H
#define TENTER_KERNEL_REGISTER_TILE_H

#include "kernel/emitter.h"

enum { LINE_SIZE = 64 }; /* of the caches, in bytes */

enum { MOST_TILE_VECTORS = 8 };

const expr *lane_column(builder *b, int64_t vector);

/* sum plus the two products of the i16 that each i32 of x and y holds. */
value *add_pair_products(builder *b, value *x, value *y, value *sum);

/* `row` counts within the tile; `column` does too, and mentions the lane. */
typedef struct tile_product {
  int64_t columns;
  const expr *depth;
  value *(*left)(const void *state, int64_t row, const expr *step);
  value *(*right)(const void *state, const expr *step, const expr *column);
  void (*each_step)(const void *state, const expr *step); /* may be NULL */
  /* May be NULL. Else it gives what is stored, from a new sum and from what was there. */
  value *(*add_to)(const void *state, int64_t row, const expr *column, value *sum, value *earlier);
  const void *state;
  /* The tile's place in scratch memory. The sums are added to what is there if `resumes` holds. */
  scratch sums;
  const expr *first_row, *first_column, *resumes;
  bool is_paired; /* each i32 of the operands holds two i16 */
  int64_t run; /* if not 0, it divides the depth, and the operands are evenly spaced within each */
} tile_product;

/* Some rows of a matrix. `multiple` is known to divide their count. */
typedef struct row_share {
  const expr *first, *count;
  int64_t multiple;
} row_share;

/* One block's rows, when an axis is cut into `blocks` about equal runs. */
row_share share_rows(builder *b, const tiled_axis *rows, const expr *which, const expr *blocks);

/* Tiles are of the plan's height, but for the last two, which may be a third shorter. So the rows
 * that are computed in vain are few, and no tile is too small to keep the multipliers busy. */
typedef struct row_tile {
  const expr *number, *count; /* these count tiles */
  const expr *first, *rows;   /* within the share; only the rows that exist */
  const expr *is_tall;
  int64_t tall_rows, short_rows;
  const expr *last_row; /* of the share, if a tile may run over that; else NULL */
} row_tile;

/* Opens a loop over the tiles of a share. */
row_tile build_row_tiles(builder *b, const tiled_axis *rows, const row_share *share);

/* A row of the tile, counted within the share. Those that do not exist repeat the last. */
const expr *row_to_read(const row_tile *in, int64_t row);

void multiply_tile(builder *b, const tile_product *product, const row_tile *tile);

#endif
