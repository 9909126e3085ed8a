/* Attention on a CPU: a block packs its queries once, and the keys and values chunk by chunk. */
#include "schedule/panels.h"

enum { LARGEST_HEAD = 512 };

static bool has_short_rows(const node *x) {
  return expr_is_constant(node_dim(x, -1)) && node_dim(x, -1)->constant <= LARGEST_HEAD;
}

bool suits_panel_attention(const node *whole) {
  return has_short_rows(whole) && has_short_rows(whole->inputs[KEYS]) &&
         dtype_widened(whole->dtype) == TN_F32 &&
         (whole->input_count < SLOPE_INPUTS || has_short_rows(whole->inputs[SLOPE_RIGHT]));
}

plan plan_panel_attention(const kernel *of, const target *machine) {
  enum { MOST_QUERIES = 264, MOST_KEYS = 256 };
  plan made = plan_axes_of(of->anchor, GENERATOR_PANEL_ATTENTION);
  tiled_axis *queries = &made.axes[ROWS];
  tiled_axis *keys = &made.axes[COLUMNS];
  tiled_axis *depth = &made.axes[DEPTH];
  tiled_axis *width = &made.axes[WIDTH];

  register_tile tile = tile_of(2, TN_F32, machine);
  queries->thread = smaller(tile.rows, larger(1, queries->extent->bounds.max));
  queries->block = round_up(clamp(queries->extent->bounds.max, 1, MOST_QUERIES), queries->thread);
  keys->vector = depth->vector = width->vector = tile.lanes;
  keys->thread = width->thread = tile.vectors * tile.lanes;
  keys->block = even_part(keys->extent, MOST_KEYS, keys->thread);
  depth->block = round_up(depth->extent->constant, tile.lanes);
  width->block = round_up(width->extent->constant, width->thread);
  made.reduction = ACROSS_LANES;

  const node *whole = of->anchor;
  int64_t key_panels = keys->block / keys->thread;
  add_scratch(&made, whole, "queries", queries->block, depth->block);
  add_scratch(&made, whole, "keys", key_panels * depth->block, keys->thread);
  add_scratch(&made, whole, "values", width->block / width->thread * keys->block, width->thread);
  add_scratch(&made, whole, "scores", queries->thread, keys->block + tile.lanes);
  add_scratch(&made, whole, "sums", queries->block, width->block);
  add_scratch(&made, whole, "totals", queries->block, tile.lanes);
  add_scratch(&made, whole, "peaks", queries->block, 1);
  if (whole->input_count == SLOPE_INPUTS) {
    int64_t slope_depth = round_up(node_dim(whole->inputs[SLOPE_RIGHT], -1)->constant, tile.lanes);
    add_scratch(&made, whole, "lefts", queries->block, slope_depth);
    add_scratch(&made, whole, "rights", key_panels * slope_depth, keys->thread);
    add_scratch(&made, whole, "slopes", queries->thread, keys->block + tile.lanes);
  }
  add_register_tile(&made, whole);
  return made;
}
