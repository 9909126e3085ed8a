/* The inner loop of every product on a CPU: a few rows by a few vectors of sums, in registers.
 * Each step of the depth loads one vector for each column and one scalar for each row. */
#ifndef TENTER_KERNEL_REGISTER_TILE_H
#define TENTER_KERNEL_REGISTER_TILE_H

#include "kernel/emitter.h"

/* `row` counts within the tile; `column` does too, and mentions the lane. */
typedef struct tile_product {
  int64_t rows, columns;
  const expr *depth;
  value *(*left)(const void *state, int64_t row, const expr *step);
  value *(*right)(const void *state, const expr *step, const expr *column);
  void (*each_step)(const void *state, const expr *step); /* may be NULL */
  const void *state;
  /* The tile's place in scratch memory. The sums start from what is there if `resumes` holds. */
  scratch sums;
  const expr *first_row, *first_column, *resumes;
} tile_product;

void multiply_tile(builder *b, const tile_product *product);

/* Covers `rows` rows, at most those of the product, with it or with shorter tiles. `place` is told
 * the first row of each tile before it is built. Rows beyond the last may be computed too. */
typedef void tile_placer(void *state, const expr *first_row, bool may_overrun);
void multiply_rows(builder *b, tile_product product, const expr *rows, tile_placer *place,
                   void *state);

/* One block's rows, when an axis is cut into `blocks` about equal runs of whole tiles. */
typedef struct row_share {
  const expr *first, *count;
} row_share;
row_share share_rows(builder *b, const tiled_axis *rows, const expr *which, const expr *blocks);

#endif
