#ifndef TENTER_KERNEL_PANEL_STREAMS_H
#define TENTER_KERNEL_PANEL_STREAMS_H

#include "kernel/panel_block.h"

/* One vector of one row's sums. `column` counts within the panel, and mentions the lane. */
typedef struct streamed_sum {
  const expr *panel, *column;
  value *total; /* an accumulator */
} streamed_sum;

enum { MOST_STREAMED_SUMS = WEIGHT_STREAMS * MOST_TILE_VECTORS };

/* Adds the products of a row with quantised weights. */
void stream_codes(emitter *e, const expr *row, const streamed_sum *sums, int count);

#endif
