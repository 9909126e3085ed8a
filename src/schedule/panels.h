/* What the planners of a CPU's products share. */
#ifndef TENTER_SCHEDULE_PANELS_H
#define TENTER_SCHEDULE_PANELS_H

#include "schedule/planners.h"

typedef struct register_tile {
  int64_t rows, vectors, lanes;
} register_tile;

/* The tallest tile of this width that the registers hold. */
register_tile tile_of(int64_t vectors, tn_dtype dtype, const target *machine);

/* The largest part, of at most `most`, that cuts an extent into about equal parts. */
int64_t even_part(const expr *extent, int64_t most, int64_t multiple);

/* As many as `most`, but cut so that every thread gets the same share where that is possible. */
int64_t panels_per_block(const expr *panels, int64_t most, const target *machine);

plan plan_panel_contraction(const kernel *of, const schedule_request *request);
plan plan_panel_codes(const kernel *of, const target *machine);

void add_scratch(plan *to, const node *anchor, const char *name, int64_t rows, int64_t columns);
void add_register_tile(plan *to, const node *anchor);

/* `direct` is the contraction's plan, with its register tile chosen. */
bool suits_winograd(const kernel *of, const plan *direct, const target *machine);
plan plan_winograd(const kernel *of, plan direct, const target *machine);

#endif
