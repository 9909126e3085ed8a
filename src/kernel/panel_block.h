/* What a CPU's products share: how blocks divide the result, and how tiles of sums are handed over.
 */
#ifndef TENTER_KERNEL_PANEL_BLOCK_H
#define TENTER_KERNEL_PANEL_BLOCK_H

#include "kernel/register_tile.h"

typedef struct panel_block {
  emitter *e;
  contraction_axes axes;
  const tiled_axis *rows, *columns, *depth;
  scratch sums;

  /* This block's share. */
  position batch;
  row_share share;
  const expr *first_panel, *panel_count;
  /* Where its loops stand. Rows and panels count from the block's first. */
  const expr *chunk, *chunk_depth, *panel;
  row_tile tile;
  const expr *sums_row;
} panel_block;

/* With the whole result as its share. It makes the lanes. */
panel_block panel_block_create(emitter *e);

/* Sets the size of the launch, takes this block's share, and opens a loop over the depth's chunks.
 */
void begin_chunks(panel_block *block);
const expr *chunk_count(const panel_block *block);
const expr *is_last_chunk(const panel_block *block);

/* Opens a loop over the tiles of the present panel. Their sums last from chunk to chunk. */
void begin_tiles(panel_block *block);

const expr *first_column(const panel_block *block);

/* The batch and row axes, which the left operand and the result share. */
position row_position(const panel_block *block, const expr *row);

/* The results' places, and operands such as a residual, are fetched while the tile is computed. */
void prefetch_epilogue(const panel_block *block);

/* Hands the group the sums of `panels` panels, from the present one on. */
void finish_tile(const panel_block *block, int64_t panels);

#endif
