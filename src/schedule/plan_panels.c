/* Contractions on a CPU. The register tile is a few rows by a few vectors; the right
 * operand lies in panels as wide as the tile; and blocks are sized to keep both in the caches. */

#include "graph/views.h"
#include "schedule/matrix.h"
#include "schedule/panels.h"
#include "schedule/tuning.h"

enum { MOST_TILE_ROWS = 12 };

register_tile tile_of(int64_t vectors, tn_dtype dtype, const target *machine) {
  /* Integers are multiplied and added in two steps, which takes spare registers. */
  int64_t free_registers = machine->vector_registers - vectors - (dtype == TN_I32 ? 2 : 1);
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
  /* Three vectors leave few rows, so they are only for a matrix that is just that wide. */
  bool fits_three = ceil_divide(columns->constant, best.lanes) == 3;
  return fits_three ? tile_of(3, product->dtype, machine) : best;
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

typedef enum left_reading { IN_PLACE, PACKED_ALONG, PACKED_ACROSS } left_reading;

/* The only read of the left operand, if there is no padding to test for; else NULL. */
static const expr *left_offset(const kernel *of, const plan *made, const expr *row,
                               const expr *step) {
  matrix whole = operand_matrix(of->anchor, 0);
  position at = matrix_position(&whole, expr_counter("batch", made->axes[BATCH].extent), row, step);
  access_list accesses = operand_accesses(of, whole.value, &at);
  bool is_plain = accesses.count == 1 && accesses.items[0].bytes == dtype_bytes(whole.value->dtype);
  return is_plain ? accesses.items[0].offset : NULL;
}

/* The longest run of the depth that is contiguous, as a row of a filter's taps is; or 0. */
static int64_t contiguous_run(const kernel *of, const plan *made) {
  const node *left = of->anchor->inputs[0];
  const expr *row = expr_counter("row", made->axes[ROWS].extent);
  int64_t longest = 0;
  for (int axis = 1;
       axis < of->anchor->as.contract.depth && expr_is_constant(node_dim(left, -axis)); axis++) {
    int64_t run = larger(longest, 1) * larger(node_dim(left, -axis)->constant, 1);
    if (run == 1) continue;
    const expr *step = expr_counter("k", graph_number(left->graph, run));
    const expr *which = expr_counter("run", expr_over(made->axes[DEPTH].extent, run));
    const expr *offset = left_offset(of, made, row, expr_tiled(which, run, step));
    const expr *stride = offset ? expr_stride(offset, step) : NULL;
    if (!stride || !expr_is(stride, 1)) break;
    longest = run;
  }
  return longest;
}

/* A register tile reads the left operand where it lies if that is evenly spaced along the depth, or
 * along runs of it, with nothing to convert. But where it is the rows that are neighbours, each
 * step would take a new cache line, and often from the same set. Sets *run to what a chunk must
 * respect. */
static left_reading choose_left_reading(const kernel *of, plan *made, int64_t *run) {
  enum { WIDEST_STEP_BYTES = 128, SHORTEST_RUN = 3 };
  const node *left = of->anchor->inputs[0];
  bool has_runs = of->anchor->as.contract.depth > 1 && expr_is_constant(node_dim(left, -1));
  *run = has_runs ? node_dim(left, -1)->constant : 0;
  if (made->is_paired) {
    *run = ceil_divide(*run, 2);
    return PACKED_ALONG;
  }
  const expr *row = expr_counter("row", made->axes[ROWS].extent);
  const expr *step = expr_counter("k", made->axes[DEPTH].extent);
  const expr *offset = left_offset(of, made, row, step);
  if (!offset) return PACKED_ALONG;
  const expr *stride = expr_stride(offset, step);
  const expr *row_stride = expr_stride(offset, row);
  bool is_far = !stride || expr_estimate(stride) * dtype_bytes(left->dtype) > WIDEST_STEP_BYTES;
  int64_t contiguous = stride ? 0 : contiguous_run(of, made);
  if (row_stride && expr_is(row_stride, 1) && is_far && contiguous < SHORTEST_RUN) {
    return PACKED_ACROSS;
  }
  if (dtype_is_half(left->dtype) || (!stride && contiguous < SHORTEST_RUN)) return PACKED_ALONG;
  made->reads_runs = !stride;
  if (!stride) *run = contiguous;
  if (stride && of->anchor->inputs[1]->op == OP_UNPACK) *run = 0;
  return IN_PLACE;
}

int64_t even_part(const expr *extent, int64_t most, int64_t multiple) {
  int64_t whole = smaller(extent->bounds.max, INT32_MAX);
  if (!expr_is_constant(extent)) return round_up(clamp(whole, 1, most), multiple);
  return round_up(ceil_divide(whole, ceil_divide(whole, most)), multiple);
}

/* A chunk is made of segments that each lie within one run, if there are runs. */
static void tile_depth(tiled_axis *depth, int64_t run, int64_t most) {
  if (run == 0) {
    depth->thread = depth->block = even_part(depth->extent, most, 1);
    return;
  }
  depth->thread = smaller(run, most);
  while (run % depth->thread != 0) depth->thread--;
  depth->block = even_part(depth->extent, most / depth->thread * depth->thread, depth->thread);
}

int64_t panels_per_block(const expr *panels, int64_t most, const target *machine) {
  if (!expr_is_constant(panels)) return most;
  for (int64_t count = most; count >= larger(1, most / 2); count--) {
    if (panels->constant % (count * machine->processors) == 0) return count;
  }
  return even_part(panels, most, 1);
}

static bool packs_right(const plan *made, const node *product) {
  return made->is_paired || product->inputs[1]->op != OP_UNPACK;
}

/* A block's share of the left operand fills less than half of the second-level cache, and leaves
 * the rest to the panels and the sums. Each block packs for itself, so it is wider when there is a
 * left operand to pack, and taller when there is a right one. */
static void choose_blocks(plan *made, const kernel *of, bool packs_left, int64_t run,
                          const target *machine) {
  enum { MOST_ROWS = 264, FEWEST_ROWS = 48, ROWS_PER_CHUNK = 340, SHALLOW_DEPTH = 256 };
  const node *product = of->anchor;
  int64_t cache = machine->l2_bytes / dtype_bytes(dtype_widened(product->dtype));
  tiled_axis *rows = &made->axes[ROWS];
  tiled_axis *columns = &made->axes[COLUMNS];
  tiled_axis *depth = &made->axes[DEPTH];
  bool is_across = made->operands[0].is_transposed;
  /* One tile of rows uses each weight once, so it reads whole panels, straight through memory. */
  bool is_one_tile = rows->extent->bounds.max <= rows->thread && !packs_right(made, product);
  int64_t most_depth =
      is_one_tile ? cache / 4 / rows->thread : clamp(cache / ROWS_PER_CHUNK, 256, 768);
  tile_depth(depth, run, tuned(of, KNOB_DEPTH, is_across ? 256 : most_depth));

  int64_t most_rows = clamp(cache * 2 / 5 / depth->block, FEWEST_ROWS, MOST_ROWS);
  if (packs_right(made, product) && !is_across) most_rows = MOST_ROWS;
  most_rows = tuned(of, KNOB_ROWS, clamp(rows->extent->bounds.max, 1, most_rows));
  rows->block = round_up(clamp(rows->extent->bounds.max, 1, most_rows), rows->thread);
  const expr *panels = expr_ceil_over(columns->extent, columns->thread);
  int64_t most_panels = larger(1, (packs_left ? 256 : 128) / columns->thread);
  made->is_shallow = !packs_right(made, product) &&
                     depth->extent->bounds.max <= smaller(SHALLOW_DEPTH, depth->block) &&
                     expr_estimate(rows->extent) >= 2 * (int64_t)FEWEST_ROWS;
  if (made->is_shallow)
    most_panels = clamp(cache / 8 / larger(1, depth->block), 128, 512) / columns->thread;
  most_panels = tuned(of, KNOB_COLUMNS, most_panels);
  bool has_rows_enough =
      made->is_shallow && rows->extent->bounds.min >= (int64_t)machine->processors * FEWEST_ROWS;
  columns->block =
      columns->thread * (has_rows_enough ? even_part(panels, most_panels, 1)
                                         : panels_per_block(panels, most_panels, machine));
  made->columns_outermost =
      expr_estimate(depth->extent) > cache / 4 / larger(1, expr_estimate(columns->extent)) &&
      rows->extent->bounds.min < expr_estimate(columns->extent);
  if (tuned_setting(of, KNOB_ORDER)) made->columns_outermost = !made->columns_outermost;
}

void add_scratch(plan *to, const node *anchor, const char *name, int64_t rows, int64_t columns) {
  graph *owner = anchor->graph;

  plan_add_local(
      to, owner,
      buffer_local(owner, name, dtype_widened(anchor->dtype), rows, columns, MEMORY_SHARED));
}

void add_register_tile(plan *to, const node *anchor) {
  buffer *tile = buffer_local(anchor->graph, "tile", dtype_widened(anchor->dtype),
                              to->axes[ROWS].thread, to->axes[COLUMNS].thread, MEMORY_REGISTER);
  tile->layout.vector_width = (int)to->axes[COLUMNS].vector;
  plan_add_local(to, anchor->graph, tile);
}

plan plan_panel_contraction(const kernel *of, const schedule_request *request) {
  const target *machine = request->machine;
  const node *product = of->anchor;
  plan made = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  tiled_axis *rows = &made.axes[ROWS];
  tiled_axis *columns = &made.axes[COLUMNS];
  tiled_axis *depth = &made.axes[DEPTH];
  made.is_paired = machine->features & HAS_AVX2 && product->dtype == TN_I32 &&
                   product->as.contract.depth > 0 && dtype_bytes(product->inputs[0]->dtype) < 4 &&
                   dtype_bytes(product->inputs[1]->dtype) < 4;
  if (made.is_paired) {
    shape dims = paired_shape(product, 1);
    dims = shape_part(&dims, product->as.contract.batch, product->as.contract.depth);
    depth->extent = shape_size(product->graph->exprs, &dims);
  }
  int64_t run = 0;
  left_reading reading = choose_left_reading(of, &made, &run);
  bool packs_left = reading != IN_PLACE;
  made.operands[0].is_transposed = reading == PACKED_ACROSS;

  register_tile tile = choose_tile(product, columns->extent, machine);
  rows->thread = smaller(tile.rows, larger(1, rows->extent->bounds.max));
  columns->vector = depth->vector = tile.lanes;
  columns->thread = tile.vectors * tile.lanes;
  if (!request->forbids_winograd && suits_winograd(of, &made, machine) &&
      !tuned_setting(of, KNOB_DIRECT))
    return plan_winograd(of, made, machine);
  choose_blocks(&made, of, packs_left, run, machine);

  /* Sums stay in scratch memory from one chunk of the depth to the next. */
  bool is_chunked = depth->extent->bounds.max > depth->block;
  int64_t sum_rows = is_chunked ? rows->block * (columns->block / columns->thread) : rows->thread;
  add_scratch(&made, product, "sums", sum_rows, made.is_shallow ? columns->block : columns->thread);
  if (reading == PACKED_ACROSS) {
    add_scratch(&made, product, "left", rows->block / rows->thread * (depth->block + 2),
                power_of_two_above(larger(rows->thread, 4)));
  } else if (packs_left) {
    /* A segment's last vector may run over; the odd pitch also spreads rows over cache sets. */
    add_scratch(&made, product, "left", rows->block,
                round_up(depth->block, 2 * tile.lanes) + tile.lanes);
  }
  if (packs_right(&made, product)) {
    add_scratch(&made, product, "right", round_up(depth->block, tile.lanes), columns->thread);
  }
  add_register_tile(&made, product);
  return made;
}
