/* Plans for quantised weights on a CPU: their packing, and their products with many rows. */
#include "graph/codes.h"
#include "schedule/panels.h"
#include "schedule/tuning.h"

plan plan_pack_codes(const kernel *of, const target *machine) {
  const node *words = of->anchor;
  int64_t width = node_dim(words, 2)->constant;
  int64_t lanes = smaller(width, tile_of(1, TN_U32, machine).lanes);
  plan made = {.generator = GENERATOR_PACK_CODES};
  made.axes[COLUMNS] =
      (tiled_axis){"columns", node_dim(words->inputs[0], 0), false, width, width, lanes};
  add_scratch(&made, words, "codes", words->as.coding.group, width);
  return made;
}

static void add_pairs(plan *to, graph *owner, const char *name, int64_t rows, int64_t columns) {
  plan_add_local(to, owner, buffer_local(owner, name, TN_I32, rows, columns, MEMORY_SHARED));
}

plan plan_panel_codes(const kernel *of, const target *machine) {
  enum { MOST_DEPTH = 768, MOST_ROWS = 130, MOST_COLUMNS = 256 };
  const node *product = of->anchor;
  graph *owner = product->graph;
  int64_t group = product->as.coding.group;
  plan made = plan_axes_of(product, GENERATOR_PANEL_CODES);
  tiled_axis *rows = &made.axes[ROWS], *columns = &made.axes[COLUMNS], *depth = &made.axes[DEPTH];
  columns->thread = node_dim(product->inputs[CODED_WORDS], 2)->constant;
  columns->vector = tile_of(1, TN_F32, machine).lanes;
  register_tile tile = tile_of(columns->thread / columns->vector, TN_I32, machine);
  int64_t most_rows = clamp(rows->extent->bounds.max, 1, tuned(of, KNOB_ROWS, MOST_ROWS));
  rows->thread = smaller(tile.rows, most_rows);
  rows->block = round_up(most_rows, rows->thread);
  int64_t most_panels = tuned(of, KNOB_COLUMNS, larger(1, MOST_COLUMNS / columns->thread));
  int64_t panels =
      panels_per_block(expr_ceil_over(columns->extent, columns->thread), most_panels, machine);
  columns->block = panels * columns->thread;
  depth->thread = group;
  depth->block = even_part(depth->extent, tuned(of, KNOB_DEPTH, MOST_DEPTH), group);

  bool is_chunked = depth->extent->constant > depth->block;
  add_scratch(&made, product, "sums", is_chunked ? rows->block * panels : rows->thread,
              columns->thread);
  add_scratch(&made, product, "factors", 2 * depth->block / group, columns->thread);
  add_scratch(&made, product, "measures", rows->block, 2 * depth->block / group);
  /* The odd pitch spreads rows over cache sets. */
  add_pairs(&made, owner, "left", rows->block, round_up(depth->block / 2, 32) + 16);
  add_pairs(&made, owner, "right", depth->block / 2, columns->thread);
  add_register_tile(&made, product);
  return made;
}
