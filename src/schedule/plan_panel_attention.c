/* Attention on a CPU: a block packs its queries once, and the keys and values chunk by chunk. */
#include "schedule/panels.h"
#include "schedule/tuning.h"

enum { LARGEST_HEAD = 512, FEWEST_TO_PACK = 5 };

static bool has_short_rows(const node *x) {
  return expr_is_constant(node_dim(x, -1)) && node_dim(x, -1)->constant <= LARGEST_HEAD;
}

bool suits_panel_attention(const node *whole) {
  return has_short_rows(whole) && has_short_rows(whole->inputs[KEYS]) &&
         dtype_widened(whole->dtype) == TN_F32 &&
         (whole->input_count < SLOPE_INPUTS || has_short_rows(whole->inputs[SLOPE_RIGHT]));
}

static plan plan_tiles(const kernel *of, bool packs, const target *machine) {
  enum { MOST_QUERIES = 264, MOST_KEYS = 256, MOST_VECTORS = 8 };
  plan made = plan_axes_of(of->anchor, GENERATOR_PANEL_ATTENTION);
  tiled_axis *queries = &made.axes[ROWS];
  tiled_axis *keys = &made.axes[COLUMNS];
  tiled_axis *depth = &made.axes[DEPTH];
  tiled_axis *width = &made.axes[WIDTH];

  register_tile tile = tile_of(2, TN_F32, machine);
  queries->thread = packs ? clamp(queries->extent->bounds.max, 1, tile.rows) : 1;
  queries->block = round_up(
      clamp(queries->extent->bounds.max, 1, tuned(of, KNOB_ROWS, MOST_QUERIES)), queries->thread);
  keys->vector = depth->vector = width->vector = tile.lanes;
  keys->thread = width->thread = tile.vectors * tile.lanes;
  if (!packs) width->thread = even_part(width->extent, MOST_VECTORS * tile.lanes, tile.lanes);
  keys->block = even_part(keys->extent, tuned(of, KNOB_COLUMNS, MOST_KEYS), keys->thread);
  depth->block = round_up(depth->extent->constant, tile.lanes);
  width->block = round_up(width->extent->constant, width->thread);
  made.reduction = ACROSS_LANES;

  const node *whole = of->anchor;
  int64_t value_rows = width->block / width->thread * keys->block;
  int64_t key_panels = keys->block / keys->thread;
  add_scratch(&made, whole, "queries", queries->block, depth->block);
  if (packs) add_scratch(&made, whole, "keys", key_panels * depth->block, keys->thread);
  bool sums_values = whole->op == OP_ATTENTION || whole->as.part.which != PART_LOG_TOTAL;
  if (packs && sums_values) add_scratch(&made, whole, "values", value_rows, width->thread);
  add_scratch(&made, whole, "scores", queries->thread, keys->block + tile.lanes);
  add_scratch(&made, whole, "sums", queries->block, width->block);
  add_scratch(&made, whole, "totals", queries->block, tile.lanes);
  add_scratch(&made, whole, "peaks", queries->block, 1);
  if (whole->input_count == SLOPE_INPUTS) {
    int64_t slope_depth = round_up(node_dim(whole->inputs[SLOPE_RIGHT], -1)->constant, tile.lanes);
    add_scratch(&made, whole, "lefts", queries->block, slope_depth);
    if (packs) add_scratch(&made, whole, "rights", key_panels * slope_depth, keys->thread);
    add_scratch(&made, whole, "slopes", queries->thread, keys->block + tile.lanes);
  }
  if (of->companion && of->companion->as.part.which == PART_WEIGHTED_SUM) {
    if (packs) add_scratch(&made, whole, "more_values", value_rows, width->thread);
    add_scratch(&made, whole, "more_sums", queries->block, width->block);
  }
  add_register_tile(&made, whole);
  return made;
}

/* Where the queries are also the keys, a few of them are too little work to deserve a plan. */
void plan_panel_attention(kernel *planned, const target *machine) {
  graph *owner = planned->anchor->graph;
  const expr *queries = node_dim(planned->anchor, -2);
  const expr *are_few = expr_less(queries, graph_number(owner, FEWEST_TO_PACK));
  if (are_few && queries == node_dim(planned->anchor->inputs[KEYS], -2))
    are_few = graph_number(owner, -1);
  for (int packs = 0; packs < 2; packs++) {
    const expr *guard = packs ? expr_not(owner->exprs, are_few) : are_few;
    if (expr_never(guard)) continue;
    PUSH(owner->memory, planned->plans, plan_tiles(planned, packs, machine));
    LAST(planned->plans).guard = guard;
  }
}
