/* Contractions and attention on a CPU. The register tile is a few rows by a few vectors; the right
 * operand lies in panels as wide as the tile; and blocks are sized to keep both in the caches. */

#include "graph/views.h"
#include "schedule/planners.h"

enum { MOST_TILE_ROWS = 12, LARGEST_HEAD = 512 };

typedef struct register_tile {
  int64_t rows, vectors, lanes;
} register_tile;

static register_tile tile_of(int64_t vectors, tn_dtype dtype, const target *machine) {
  int64_t free_registers = machine->vector_registers - vectors - 1;
  return (register_tile){smaller(free_registers / vectors, MOST_TILE_ROWS), vectors,
                         machine->vector_bytes / larger(4, dtype_bytes(dtype))};
}

/* A wider tile needs fewer loads for each multiplication, but pads the last panel more. */
static register_tile choose_tile(const node *product, const expr *columns, const target *machine) {
  int64_t widest = machine->vector_registers / 8;
  if (!expr_is_constant(columns)) return tile_of(2, product->dtype, machine);
  register_tile best = {0};
  double least = 0;
  for (int64_t vectors = widest; vectors >= 1; vectors--) {
    register_tile tile = tile_of(vectors, product->dtype, machine);
    double padded = (double)round_up(columns->constant, vectors * tile.lanes);
    double cost = padded * (1 + 0.4 / (double)(vectors * vectors));
    if (vectors < widest && cost >= least) continue;
    least = cost;
    best = tile;
  }
  return best;
}

const node *pack_into_panels(const node *product, const target *machine) {
  const node *right = product->inputs[1];
  contraction_axes axes = product->as.contract;
  int last = axes.batch + axes.depth;
  if (expr_estimate(node_element_count(right)) >
      2 * expr_estimate(node_element_count(beneath_views(right)))) {
    return NULL; /* a broadcast is not worth storing */
  }
  const expr *columns = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION).axes[COLUMNS].extent;
  register_tile tile = choose_tile(product, columns, machine);
  const expr *width = graph_number(product->graph, tile.vectors * tile.lanes);
  const expr *panels = expr_ceil_div(columns, width);

  shape dims = shape_part(right->shape, 0, last);
  shape_append(&dims, columns);
  const node *packed = node_pad(node_reshape(right, &dims), last, graph_number(product->graph, 0),
                                expr_sub(expr_mul(panels, width), columns), (scalar){0});
  dims.dims[last] = panels;
  shape_append(&dims, width);
  packed =
      node_permute(node_reshape(packed, &dims), permutation_moving(dims.rank, last, axes.batch));

  axes.columns = 1;
  right = node_unpack(node_barrier(packed), axes.batch, columns);
  return node_reshape(node_contract(product->inputs[0], right, axes, product->dtype),
                      product->shape);
}

/* Whether a register tile can read the left operand where it lies: evenly spaced along the depth,
 * with no padding to test for and nothing to convert. */
static bool reads_left_in_place(const kernel *of, const plan *made) {
  const node *left = of->anchor->inputs[0];
  contraction_axes axes = of->anchor->as.contract;
  if (dtype_is_half(left->dtype)) return false;
  const expr *step = expr_counter("k", made->axes[DEPTH].extent);
  shape depth = shape_part(left->shape, axes.batch + axes.rows, axes.depth);
  position along = shape_position(&depth, step);
  position at = shape_part(&of->counters, 0, axes.batch + axes.rows);
  shape_extend(&at, &along, 0, along.rank);
  access_list accesses = operand_accesses(of, left, &at);
  return accesses.count == 1 && accesses.items[0].bytes == dtype_bytes(left->dtype) &&
         expr_stride(accesses.items[0].offset, step);
}

/* The largest part, of at most `most`, that cuts an extent into about equal parts. */
static int64_t even_part(const expr *extent, int64_t most, int64_t multiple) {
  int64_t whole = smaller(extent->bounds.max, INT32_MAX);
  if (!expr_is_constant(extent)) return round_up(clamp(whole, 1, most), multiple);
  return round_up(ceil_divide(whole, ceil_divide(whole, most)), multiple);
}

/* The left operand is packed in segments that lie within its last axis, as a filter's taps do. */
static void tile_depth(tiled_axis *depth, const node *product, int64_t most, bool packs_left) {
  const expr *run = product->as.contract.depth > 1 ? node_dim(product->inputs[0], -1) : NULL;
  if (!packs_left || !run || !expr_is_constant(run)) {
    depth->thread = depth->block = even_part(depth->extent, most, 1);
    return;
  }
  depth->thread = smaller(run->constant, most);
  while (run->constant % depth->thread != 0) depth->thread--;
  depth->block = even_part(depth->extent, most / depth->thread * depth->thread, depth->thread);
}

/* As wide as `most`, but cut so that every thread gets the same share where that is possible. */
static int64_t panels_per_block(const expr *panels, int64_t most, const target *machine) {
  if (!expr_is_constant(panels)) return most;
  for (int64_t count = most; count >= larger(1, most / 2); count--) {
    if (panels->constant % (count * machine->processors) == 0) return count;
  }
  return even_part(panels, most, 1);
}

/* A block's share of the left operand fills less than half of the second-level cache, and leaves
 * the rest to the panels and the sums. Packing is repeated for each block of columns, so those are
 * wider when there is packing to repay. */
static void choose_blocks(plan *made, const node *product, bool packs_left, const target *machine) {
  enum { MOST_ROWS = 256, FEWEST_ROWS = 48, ROWS_PER_CHUNK = 340 };
  int64_t cache = machine->l2_bytes / dtype_bytes(dtype_widened(product->dtype));
  tiled_axis *rows = &made->axes[ROWS];
  tiled_axis *columns = &made->axes[COLUMNS];
  tiled_axis *depth = &made->axes[DEPTH];
  tile_depth(depth, product, clamp(cache / ROWS_PER_CHUNK, 256, 768), packs_left);

  int64_t most_rows = clamp(cache * 2 / 5 / depth->block, FEWEST_ROWS, MOST_ROWS);
  rows->block = round_up(clamp(rows->extent->bounds.max, 1, most_rows), rows->thread);
  const expr *panels = expr_ceil_over(columns->extent, columns->thread);
  int64_t most_panels = larger(1, (packs_left ? 256 : 128) / columns->thread);
  columns->block = columns->thread * panels_per_block(panels, most_panels, machine);
  made->columns_outermost =
      expr_estimate(depth->extent) > cache / 4 / larger(1, expr_estimate(columns->extent));
}

static void add_scratch(plan *to, const node *anchor, const char *name, int64_t rows,
                        int64_t columns) {
  graph *owner = anchor->graph;

  plan_add_local(
      to, owner,
      buffer_local(owner, name, dtype_widened(anchor->dtype), rows, columns, MEMORY_SHARED));
}

static void add_register_tile(plan *to, const node *anchor) {
  buffer *tile = buffer_local(anchor->graph, "tile", dtype_widened(anchor->dtype),
                              to->axes[ROWS].thread, to->axes[COLUMNS].thread, MEMORY_REGISTER);
  tile->layout.vector_width = (int)to->axes[COLUMNS].vector;
  plan_add_local(to, anchor->graph, tile);
}

plan plan_panel_contraction(const kernel *of, const target *machine) {
  const node *product = of->anchor;
  plan made = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  tiled_axis *rows = &made.axes[ROWS];
  tiled_axis *columns = &made.axes[COLUMNS];
  tiled_axis *depth = &made.axes[DEPTH];
  bool packs_left = !reads_left_in_place(of, &made);

  register_tile tile = choose_tile(product, columns->extent, machine);
  rows->thread = smaller(tile.rows, larger(1, rows->extent->bounds.max));
  columns->vector = depth->vector = tile.lanes;
  columns->thread = tile.vectors * tile.lanes;
  choose_blocks(&made, product, packs_left, machine);

  /* Sums stay in scratch memory from one chunk of the depth to the next. */
  bool is_chunked = depth->extent->bounds.max > depth->block;
  int64_t sum_rows = is_chunked ? rows->block * (columns->block / columns->thread) : rows->thread;
  add_scratch(&made, product, "sums", sum_rows, columns->thread);
  if (packs_left) {
    /* A segment's last vector may run over; the odd pitch also spreads rows over cache sets. */
    add_scratch(&made, product, "left", rows->block,
                round_up(depth->block, 2 * tile.lanes) + tile.lanes);
  }
  if (product->inputs[1]->op != OP_UNPACK) {
    add_scratch(&made, product, "right", round_up(depth->block, tile.lanes), columns->thread);
  }
  add_register_tile(&made, product);
  return made;
}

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
