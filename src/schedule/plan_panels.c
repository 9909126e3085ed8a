/* Contractions and attention on a CPU. The register tile is a few rows by a few vectors; the right
 * operand lies in panels as wide as the tile; and blocks are sized to keep both in the caches. */
#include <stdlib.h>

#include "graph/views.h"
#include "schedule/planners.h"

#define KNOB(name, fallback) (getenv(name) ? atoll(getenv(name)) : (fallback))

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

plan plan_panel_contraction(const kernel *of, const target *machine) {
  const node *product = of->anchor;
  graph *owner = product->graph;
  tn_dtype dtype = dtype_widened(product->dtype);
  int64_t bytes = dtype_bytes(dtype);
  plan made = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  tiled_axis *rows = &made.axes[ROWS];
  tiled_axis *columns = &made.axes[COLUMNS];
  tiled_axis *depth = &made.axes[DEPTH];
  bool packs_left = !reads_left_in_place(of, &made);
  bool packs_right = product->inputs[1]->op != OP_UNPACK;

  register_tile tile = choose_tile(product, columns->extent, machine);
  rows->thread = smaller(tile.rows, larger(1, rows->extent->bounds.max));
  columns->vector = tile.lanes;
  columns->thread = tile.vectors * tile.lanes;
  depth->vector = tile.lanes;
  tile_depth(depth, product, KNOB("KC", 768), packs_left);

  int64_t most_rows =
      clamp(machine->l2_bytes * KNOB("RB", 40) / 100 / (depth->block * bytes), 48, KNOB("MR", 256));
  rows->block = round_up(clamp(rows->extent->bounds.max, 1, most_rows), rows->thread);
  int64_t most_panels = (packs_left ? KNOB("NP", 256) : KNOB("ND", 128)) / columns->thread;
  columns->block =
      columns->thread * panels_per_block(expr_ceil_over(columns->extent, columns->thread),
                                         larger(most_panels, 1), machine);
  int64_t right_bytes = expr_estimate(depth->extent) * expr_estimate(columns->extent) * bytes;
  made.columns_outermost = right_bytes > machine->l2_bytes * KNOB("CO", 25) / 100;

  /* Sums stay in scratch memory from one chunk of the depth to the next. */
  bool is_chunked = depth->extent->bounds.max > depth->block;
  int64_t sum_rows = is_chunked ? rows->block * (columns->block / columns->thread) : rows->thread;
  plan_add_local(&made, owner,
                 buffer_local(owner, "sums", dtype, sum_rows, columns->thread, MEMORY_SHARED));
  if (packs_left) {
    /* A segment's last vector may run over; the odd pitch also spreads rows over cache sets. */
    int64_t pitch = round_up(depth->block, 2 * tile.lanes) + tile.lanes;
    plan_add_local(&made, owner,
                   buffer_local(owner, "left", dtype, rows->block, pitch, MEMORY_SHARED));
  }
  if (packs_right) {
    plan_add_local(&made, owner,
                   buffer_local(owner, "right", dtype, round_up(depth->block, tile.lanes),
                                columns->thread, MEMORY_SHARED));
  }
  plan_add_local(&made, owner,
                 buffer_local(owner, "tile", dtype, rows->thread, columns->thread, MEMORY_REGISTER))
      ->layout.vector_width = (int)tile.lanes;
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
  graph *owner = of->anchor->graph;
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

  bool has_slopes = of->anchor->input_count == SLOPE_INPUTS;
  int64_t slope_depth =
      has_slopes ? round_up(node_dim(of->anchor->inputs[SLOPE_RIGHT], -1)->constant, tile.lanes)
                 : 0;
  const struct {
    const char *name;
    int64_t rows, columns;
  } locals[] = {
      {"queries", queries->block, depth->block},
      {"keys", keys->block / keys->thread * depth->block, keys->thread},
      {"values", width->block / width->thread * keys->block, width->thread},
      {"scores", queries->thread, keys->block + tile.lanes},
      {"sums", queries->block, width->block},
      {"totals", queries->block, tile.lanes},
      {"peaks", queries->block, 1},
      {"lefts", queries->block, slope_depth},
      {"rights", keys->block / keys->thread * slope_depth, keys->thread},
      {"slopes", has_slopes ? queries->thread : 0, keys->block + tile.lanes},
  };
  for (int i = 0; i < COUNT_OF(locals); i++) {
    if (locals[i].rows * locals[i].columns == 0) continue;
    plan_add_local(&made, owner,
                   buffer_local(owner, locals[i].name, TN_F32, locals[i].rows, locals[i].columns,
                                MEMORY_SHARED));
  }
  plan_add_local(
      &made, owner,
      buffer_local(owner, "tile", TN_F32, queries->thread, keys->thread, MEMORY_REGISTER))
      ->layout.vector_width = (int)tile.lanes;
  return made;
}
