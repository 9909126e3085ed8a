#include "kernel/panel_block.h"

panel_block panel_block_create(emitter *e) {
  const node *product = e->group->anchor;
  const tiled_axis *axes = e->plan->axes;
  const expr *zero = build_number(e->b, 0);
  panel_block block = {
      e,
      product->op == OP_CONTRACT ? product->as.contract : (contraction_axes){0, 1, 1, 1},
      &axes[ROWS],
      &axes[COLUMNS],
      &axes[DEPTH],
      declare_scratch(e, "sums"),
      .share = {zero, axes[ROWS].extent, 1},
      .first_panel = zero,
      .panel_count = expr_ceil_over(axes[COLUMNS].extent, axes[COLUMNS].thread)};
  build_lanes(e->b, (int)block.columns->vector);
  return block;
}

const expr *first_column(const panel_block *block) {
  return expr_times(expr_add(block->first_panel, block->panel), block->columns->thread);
}

position row_position(const panel_block *block, const expr *row) {
  position at = block->batch;
  append_unflattened(&at, block->e->group->anchor->shape, block->axes.batch, block->axes.rows,
                     expr_add(block->share.first, row));
  return at;
}

/* ---- Sharing out the work */

/* As few as the cache allows, but enough to give every thread the same number of blocks. */
static const expr *count_row_blocks(const panel_block *block, const expr *other_blocks) {
  int64_t threads = block->e->b->code->machine->processors;
  const expr *tiles = expr_ceil_over(block->rows->extent, block->rows->thread);
  const expr *fewest = expr_ceil_over(tiles, block->rows->block / block->rows->thread);
  int64_t multiple = threads / common_divisor(threads, expr_known_divisor(other_blocks));
  if (other_blocks->bounds.min >= 8 * threads) multiple = 1;
  return expr_min(tiles, expr_times(expr_ceil_over(fewest, multiple), multiple));
}

/* 1 or 0. Where the rows turn out to be many, each thread had better keep to its own, which the
 * kernel before it has left in its cache. */
static const expr *do_rows_move_fastest(const panel_block *block) {
  builder *b = block->e->b;
  bool is_planned = block->e->plan->columns_outermost;
  if (!is_planned || expr_is_constant(block->rows->extent)) return build_number(b, is_planned);
  const expr *excess = expr_sub(block->columns->extent, block->rows->extent);
  return build_let(b, "is_wide", expr_at_most(expr_at_least(excess, 0), 1), build_number(b, 2));
}

static const expr *pick(const expr *bit, const expr *if_set, const expr *if_clear) {
  return expr_add(if_clear, expr_mul(bit, expr_sub(if_set, if_clear)));
}

static void find_share(panel_block *block) {
  emitter *e = block->e;
  builder *b = e->b;
  const expr *batches = e->plan->axes[BATCH].extent;
  const expr *column_blocks = expr_ceil_over(block->columns->extent, block->columns->block);
  const expr *row_blocks = count_row_blocks(block, expr_mul(batches, column_blocks));
  const expr *index = build_block_index(b, expr_mul(batches, expr_mul(row_blocks, column_blocks)));

  const expr *within = build_peel(b, "within", &index, expr_mul(row_blocks, column_blocks));
  const expr *rows_first = do_rows_move_fastest(block);
  const expr *row_block = build_let(
      b, "row_block",
      pick(rows_first, expr_mod(within, row_blocks), expr_div(within, column_blocks)), row_blocks);
  const expr *column_block =
      build_let(b, "column_block",
                pick(rows_first, expr_div(within, row_blocks), expr_mod(within, column_blocks)),
                column_blocks);
  append_unflattened(&block->batch, e->group->anchor->shape, 0, block->axes.batch,
                     build_let(b, "batch", index, batches));

  block->share = share_rows(b, block->rows, row_block, row_blocks);

  int64_t panels = block->columns->block / block->columns->thread;
  block->first_panel = expr_times(column_block, panels);
  block->panel_count = expr_at_most(expr_sub(block->panel_count, block->first_panel), panels);
}

const expr *chunk_count(const panel_block *block) {
  return expr_at_least(expr_ceil_over(block->depth->extent, block->depth->block), 1);
}

const expr *is_last_chunk(const panel_block *block) {
  return expr_sub(expr_plus(block->chunk, 1), chunk_count(block));
}

void begin_chunks(panel_block *block) {
  const tiled_axis *depth = block->depth;
  find_share(block);
  block->chunk = build_range(block->e->b, "chunk", chunk_count(block));
  block->chunk_depth =
      expr_at_most(expr_sub(depth->extent, expr_times(block->chunk, depth->block)), depth->block);
}

void begin_tiles(panel_block *block) {
  builder *b = block->e->b;
  block->tile = build_row_tiles(b, block->rows, &block->share);
  block->sums_row = expr_is(chunk_count(block), 1)
                        ? build_number(b, 0)
                        : expr_tiled(block->panel, block->rows->block, block->tile.first);
}

/* ---- Results */

typedef struct result_vector {
  const panel_block *block;
  const expr *row, *column; /* within the tile */
} result_vector;

static position result_position(const result_vector *of) {
  const panel_block *block = of->block;
  position point = row_position(block, expr_add(block->tile.first, of->row));
  append_unflattened(&point, block->e->group->anchor->shape, point.rank, block->axes.columns,
                     expr_add(first_column(block), of->column));
  return point;
}

static void finish_vector(void *state, const expr *mask) {
  const result_vector *result = state;
  const panel_block *block = result->block;
  position point = result_position(result);
  value *sum = scratch_load(block->e->b, block->sums, expr_add(block->sums_row, result->row),
                            result->column, NULL);
  write_results(block->e, named("sum", sum), &point, mask);
}

void prefetch_epilogue(const panel_block *block) {
  builder *b = block->e->b;
  int64_t line = LINE_SIZE / dtype_bytes(block->sums.memory->type.dtype);
  const expr *row = build_range(b, "row", block->tile.rows);
  for (int64_t column = 0; column < block->columns->thread; column += line) {
    position point = result_position(&(result_vector){block, row, build_number(b, column)});
    prefetch_results(block->e, &point);
  }
  build_end(b);
}

void finish_tile(const panel_block *block, int64_t panels) {
  builder *b = block->e->b;
  int64_t width = panels * block->columns->thread;
  int64_t multiple = expr_known_divisor(block->columns->extent);
  const expr *columns_left = expr_sub(block->columns->extent, first_column(block));
  result_vector result = {block, .row = build_range(b, "row", block->tile.rows)};
  const expr *vectors = expr_at_most(expr_ceil_over(columns_left, b->lanes), width / b->lanes);
  if (multiple % width == 0) vectors = build_number(b, width / b->lanes);
  result.column = expr_tiled(build_range(b, "vector", vectors), b->lanes, b->lane);
  build_whole_or_masked(b, multiple % b->lanes ? expr_less(result.column, columns_left) : NULL,
                        finish_vector, &result);
  build_end(b);
  build_end(b);
}
