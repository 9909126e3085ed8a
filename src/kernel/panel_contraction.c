/* Contraction, and so convolution, on a CPU.
 *
 *   each block takes some rows and a few panels of columns:
 *     for each chunk of the depth:
 *       pack the left operand, unless it can be read where it lies (this is im2col)
 *       for each panel:
 *         pack it, unless set-up has
 *         for each tile of rows: multiply, while fetching the next panel; after the last chunk,
 *         hand the sums to the group
 *
 * Where the depth is short, writing the results is much of the work. Each tile of rows then goes
 * through all the panels, and hands over its rows whole.
 */

#include "kernel/register_tile.h"
#include "schedule/matrix.h"

typedef struct product_job {
  emitter *e;
  builder *b;
  contraction_axes axes;
  const node *left, *right;
  const tiled_axis *rows, *columns, *depth;
  scratch packed_left, packed_right, sums;
  shape dims[2]; /* of the operands, as the steps go through them */

  /* This block's share. */
  position batch;
  row_share share;
  const expr *first_panel, *panel_count;
  /* Where its loops stand. Rows count from the block's first. */
  const expr *chunk, *chunk_depth, *panel;
  row_tile tile;
  const expr *sums_row, *result_row, *result_column;
} product_job;

static const expr *chunk_count(const product_job *job) {
  return expr_at_least(expr_ceil_over(job->depth->extent, job->depth->block), 1);
}

static const expr *first_column(const product_job *job, const expr *panel) {
  return expr_times(expr_add(job->first_panel, panel), job->columns->thread);
}

/* The batch and row axes, which the left operand and the result share. */
static position row_position(const product_job *job, const expr *row) {
  position at = job->batch;
  append_unflattened(&at, &job->dims[0], job->axes.batch, job->axes.rows,
                     expr_add(job->share.first, row));
  return at;
}

static position right_position(const product_job *job, const expr *step, const expr *column) {
  position at = job->batch;
  append_unflattened(&at, &job->dims[1], job->axes.batch, job->axes.depth, step);
  append_unflattened(&at, &job->dims[1], at.rank, job->axes.columns, column);
  return at;
}

/* An element in the dtype of the sums; or if the plan pairs them, two in one. */
static value *read_operand(const product_job *job, int input, const position *at,
                           const expr *guard) {
  builder *b = job->b;
  const node *product = job->e->group->anchor;
  const node *x = product->inputs[input];
  value *low = build_cast(b, evaluate(job->e, x, at, guard), dtype_widened(product->dtype));
  if (!job->e->plan->is_paired) return low;
  int axis = paired_axis(product, input);
  position other = shape_with(at, axis, expr_add(at->dims[axis], job->dims[input].dims[axis]));
  bool is_odd = expr_known_divisor(node_dim(x, axis)) % 2 != 0;
  const expr *exists = is_odd ? expr_less(other.dims[axis], node_dim(x, axis)) : NULL;
  value *high = build_cast(b, evaluate(job->e, x, &other, expr_both(guard, exists)), TN_I32);
  high = build_where(b, build_condition(b, exists), high, build_integer(b, TN_I32, 0));
  return build_binary(b, ALU_OR, build_binary(b, ALU_AND, low, build_integer(b, TN_I32, 0xffff)),
                      build_binary(b, ALU_SHL, high, build_integer(b, TN_I32, 16)));
}

/* ---- Sharing out the work */

/* As few as the cache allows, but enough to give every thread the same number of blocks. */
static const expr *count_row_blocks(const product_job *job, const expr *tiles,
                                    const expr *other_blocks) {
  int64_t threads = job->b->code->machine->processors;
  const expr *fewest = expr_ceil_over(tiles, job->rows->block / job->rows->thread);
  int64_t multiple = threads / common_divisor(threads, expr_known_divisor(other_blocks));
  if (other_blocks->bounds.min >= 8 * threads) multiple = 1;
  return expr_min(tiles, expr_times(expr_ceil_over(fewest, multiple), multiple));
}

static void find_share(product_job *job) {
  builder *b = job->b;
  const expr *batches = job->e->plan->axes[BATCH].extent;
  const expr *tiles = expr_ceil_over(job->rows->extent, job->rows->thread);
  const expr *column_blocks = expr_ceil_over(job->columns->extent, job->columns->block);
  const expr *row_blocks = count_row_blocks(job, tiles, expr_mul(batches, column_blocks));
  const expr *index = build_block_index(b, expr_mul(batches, expr_mul(row_blocks, column_blocks)));

  bool rows_first = job->e->plan->columns_outermost;
  const expr *row_block = rows_first ? build_peel(b, "row_block", &index, row_blocks) : NULL;
  const expr *column_block = build_peel(b, "column_block", &index, column_blocks);
  if (!rows_first) row_block = build_peel(b, "row_block", &index, row_blocks);
  append_unflattened(&job->batch, &job->dims[0], 0, job->axes.batch,
                     build_let(b, "batch", index, batches));

  job->share = share_rows(b, job->rows, row_block, row_blocks);

  int64_t panels = job->columns->block / job->columns->thread;
  job->first_panel = expr_times(column_block, panels);
  job->panel_count = expr_at_most(
      expr_sub(expr_ceil_over(job->columns->extent, job->columns->thread), job->first_panel),
      panels);
}

/* ---- Packing */

typedef struct left_piece {
  const product_job *job;
  position at;
  const expr *row, *step;
} left_piece;

static void pack_left_vector(void *state, const expr *mask) {
  const left_piece *piece = state;
  const product_job *job = piece->job;
  scratch_store(job->b, job->packed_left, piece->row, piece->step,
                read_operand(job, 0, &piece->at, mask));
}

static bool left_lies_across(const product_job *job) {
  return job->e->plan->operands[0].is_transposed;
}

/* Packed across, each tile is a run of its own, with one short row for each step. */
static const expr *tile_step(const product_job *job, const expr *tile, const expr *step) {
  return expr_tiled(tile, job->depth->block + 2, step);
}

static void pack_left_across(const product_job *job) {
  builder *b = job->b;
  const expr *tile_lane = b->lane;
  const expr *lane = build_lanes(b, (int)smaller(job->packed_left.pitch, b->lanes));
  const expr *step = build_range(b, "k", job->chunk_depth);
  row_tile tile = build_row_tiles(b, job->rows, &job->share);
  for (int64_t first = 0; first < job->rows->thread; first += b->lanes) {
    const expr *row = expr_add(tile.first, expr_plus(lane, first));
    left_piece piece = {job, row_position(job, row), tile_step(job, tile.number, step),
                        expr_plus(lane, first)};
    append_unflattened(&piece.at, &job->dims[0], piece.at.rank, job->axes.depth,
                       expr_tiled(job->chunk, job->depth->block, step));
    build_whole_or_masked(b, expr_less(row, job->share.count), pack_left_vector, &piece);
  }
  build_end(b);
  build_end(b);
  builder_use_lane(b, tile_lane);
}

/* Segments lie within the last axis of the depth, so that what is contiguous moves in vectors. */
static void pack_left(const product_job *job) {
  builder *b = job->b;
  int64_t length = job->depth->thread;
  int first_axis = job->axes.batch + job->axes.rows;
  bool has_runs = job->axes.depth > 1 && expr_is_constant(job->dims[0].dims[job->dims[0].rank - 1]);
  int run_axes = has_runs ? 1 : job->axes.depth;
  const expr *run = has_runs ? job->dims[0].dims[job->dims[0].rank - 1] : job->depth->extent;

  left_piece piece = {job, .row = build_range(b, "row", job->share.count)};
  const expr *segment = build_range(b, "segment", expr_ceil_over(job->chunk_depth, length));
  const expr *number = expr_tiled(job->chunk, job->depth->block / length, segment);
  const expr *segments_per_run = expr_ceil_over(run, length);
  const expr *within = expr_tiled(
      build_range(b, "vector", build_number(b, ceil_divide(length, b->lanes))), b->lanes, b->lane);
  const expr *along =
      expr_tiled(has_runs ? expr_mod(number, segments_per_run) : number, length, within);

  piece.at = row_position(job, piece.row);
  append_unflattened(&piece.at, &job->dims[0], first_axis, job->axes.depth - run_axes,
                     expr_div(number, segments_per_run));
  append_unflattened(&piece.at, &job->dims[0], piece.at.rank, run_axes, along);
  piece.step = expr_tiled(segment, length, within);
  build_whole_or_masked(b, expr_less(along, run), pack_left_vector, &piece);
  for (int loop = 0; loop < 3; loop++) build_end(b);
}

/* Where the depth is what lies along memory, squares of it are transposed in registers. */
static void pack_right_across(const product_job *job) {
  builder *b = job->b;
  const expr *first = expr_times(
      build_range(b, "vector", build_number(b, job->columns->thread / b->lanes)), b->lanes);
  const expr *step =
      expr_times(build_range(b, "square", expr_ceil_over(job->chunk_depth, b->lanes)), b->lanes);
  const expr *along = expr_tiled(job->chunk, job->depth->block, expr_add(step, b->lane));
  value *square[MAX_LANES];
  for (int i = 0; i < b->lanes; i++) {
    const expr *column = expr_add(first_column(job, job->panel), expr_plus(first, i));
    position at = right_position(job, along, expr_min(column, expr_plus(job->columns->extent, -1)));
    square[i] =
        build_splat(b, read_operand(job, 1, &at, expr_less(along, job->depth->extent)), b->lanes);
  }
  build_transpose(b, square);
  for (int i = 0; i < b->lanes; i++) {
    scratch_store(b, job->packed_right, expr_plus(step, i), expr_add(first, b->lane), square[i]);
  }
  build_end(b);
  build_end(b);
}

static bool right_lies_along_depth(const product_job *job) {
  const expr *step = expr_counter("k", job->depth->extent);
  position at = right_position(job, step, expr_counter("column", job->columns->extent));
  location place = locate(job->e, job->right, &at, NULL);
  const expr *stride = place.memory && !place.guard ? expr_stride(place.index, step) : NULL;
  return stride && expr_is(stride, 1);
}

static void pack_right(const product_job *job) {
  builder *b = job->b;
  if (right_lies_along_depth(job)) {
    pack_right_across(job);
    return;
  }
  bool has_segments = job->depth->thread < job->depth->block;
  const expr *length = has_segments ? build_number(b, job->depth->thread) : job->chunk_depth;
  const expr *segments =
      has_segments ? expr_over(job->chunk_depth, job->depth->thread) : build_number(b, 1);
  const expr *first = expr_times(build_range(b, "segment", segments), job->depth->thread);
  const expr *step = expr_add(first, build_range(b, "k", length));
  for (int64_t start = 0; start < job->columns->thread; start += b->lanes) {
    const expr *within = expr_plus(b->lane, start);
    const expr *column = expr_add(first_column(job, job->panel), within);
    position at = right_position(job, expr_tiled(job->chunk, job->depth->block, step), column);
    value *packed = read_operand(job, 1, &at, expr_less(column, job->columns->extent));
    scratch_store(b, job->packed_right, step, within, build_splat(b, packed, b->lanes));
  }
  build_end(b);
  build_end(b);
}

/* ---- Multiplying */

static value *read_left(const void *state, int64_t within, const expr *step) {
  const product_job *job = state;
  if (left_lies_across(job)) {
    return scratch_load(job->b, job->packed_left, tile_step(job, job->tile.number, step),
                        build_number(job->b, within), NULL);
  }
  const expr *row = row_to_read(&job->tile, within);
  if (job->packed_left.memory) return scratch_load(job->b, job->packed_left, row, step, NULL);
  position at = row_position(job, row);
  append_unflattened(&at, &job->dims[0], at.rank, job->axes.depth,
                     expr_tiled(job->chunk, job->depth->block, step));
  return read_operand(job, 0, &at, NULL);
}

static value *read_right(const void *state, const expr *step, const expr *column) {
  const product_job *job = state;
  if (job->packed_right.memory) return scratch_load(job->b, job->packed_right, step, column, NULL);
  position at = right_position(job, expr_tiled(job->chunk, job->depth->block, step),
                               expr_add(first_column(job, job->panel), column));
  return read_operand(job, 1, &at, NULL);
}

/* An element of the panel that is multiplied next; after a block's last comes the next block's
 * first. */
static location locate_in_next_panel(const product_job *job, const expr *step, const expr *column) {
  int64_t panels = job->columns->block / job->columns->thread;
  const expr *turn = expr_plus(expr_tiled(job->chunk, panels, job->panel), 1);
  const expr *round = expr_over(turn, panels);
  const expr *panel =
      expr_tiled(expr_div(round, chunk_count(job)), panels, expr_modulo(turn, panels));
  position at =
      right_position(job, expr_tiled(expr_mod(round, chunk_count(job)), job->depth->block, step),
                     expr_add(first_column(job, panel), column));
  return locate(job->e, job->right, &at, NULL);
}

/* Each tile fetches its share of the cache lines that the next panel will be packed from. */
static void prefetch_unpacked_panel(const product_job *job) {
  builder *b = job->b;
  if (job->axes.depth > 2 || job->axes.columns > 1) return;
  int64_t line = LINE_SIZE / dtype_bytes(job->right->dtype);
  bool is_along = right_lies_along_depth(job);
  int64_t across = is_along ? job->columns->thread : ceil_divide(job->columns->thread, line);
  int64_t lines = across * (is_along ? ceil_divide(job->depth->block, line) : job->depth->block);
  const expr *share = expr_ceil_div(build_number(b, lines), job->tile.count);
  const expr *which = expr_add(expr_mul(job->tile.number, share), build_range(b, "line", share));
  location next =
      locate_in_next_panel(job, expr_times(expr_over(which, across), is_along ? line : 1),
                           expr_times(expr_modulo(which, across), is_along ? 1 : line));
  if (next.memory) build_prefetch(b, next.memory, next.index);
  build_end(b);
}

/* Weights come from main memory. The tiles of one panel share the fetching of the next between
 * them, so that it arrives evenly and in time. */
static void prefetch_next_panel(const void *state, const expr *step) {
  const product_job *job = state;
  builder *b = job->b;
  location next = locate_in_next_panel(job, build_number(b, 0), build_number(b, 0));
  const expr *pace = expr_ceil_div(build_number(b, job->columns->thread), job->tile.count);
  const expr *done = expr_mul(expr_add(expr_mul(job->tile.number, job->chunk_depth), step), pace);
  build_prefetch(b, next.memory, expr_add(next.index, done));
}

static void finish_vector(void *state, const expr *mask) {
  const product_job *job = state;
  position point = row_position(job, expr_add(job->tile.first, job->result_row));
  append_unflattened(&point, job->e->group->anchor->shape, point.rank, job->axes.columns,
                     expr_add(first_column(job, job->panel), job->result_column));
  value *sum = scratch_load(job->b, job->sums, expr_add(job->sums_row, job->result_row),
                            job->result_column, NULL);
  write_results(job->e, named("sum", sum), &point, mask);
}

/* The results' places, and operands such as a residual, are fetched while the tile is computed. */
static void prefetch_epilogue(const product_job *job) {
  builder *b = job->b;
  int64_t line = LINE_SIZE / dtype_bytes(job->sums.memory->type.dtype);
  position point =
      row_position(job, expr_add(job->tile.first, build_range(b, "row", job->tile.rows)));
  int first_column_axis = point.rank;
  for (int64_t column = 0; column < job->columns->thread; column += line) {
    point.rank = first_column_axis;
    append_unflattened(&point, job->e->group->anchor->shape, point.rank, job->axes.columns,
                       expr_plus(first_column(job, job->panel), column));
    prefetch_results(job->e, &point);
  }
  build_end(b);
}

/* Of the sums of `panels` panels, from the present one on. */
static void finish_tile(product_job *job, int64_t panels) {
  builder *b = job->b;
  int64_t width = panels * job->columns->thread;
  const expr *columns_left = expr_sub(job->columns->extent, first_column(job, job->panel));
  job->result_row = build_range(b, "row", job->tile.rows);
  const expr *vectors = expr_at_most(expr_ceil_over(columns_left, b->lanes), width / b->lanes);
  if (expr_known_divisor(job->columns->extent) % width == 0)
    vectors = build_number(b, width / b->lanes);
  job->result_column = expr_tiled(build_range(b, "vector", vectors), b->lanes, b->lane);
  bool is_ragged = expr_known_divisor(job->columns->extent) % b->lanes != 0;
  build_whole_or_masked(b, is_ragged ? expr_less(job->result_column, columns_left) : NULL,
                        finish_vector, job);
  build_end(b);
  build_end(b);
}

static tile_product describe_product(const product_job *job) {
  bool has_runs = job->e->plan->reads_runs && job->depth->thread < job->depth->block;
  return (tile_product){.columns = job->columns->thread,
                        .depth = job->chunk_depth,
                        .left = read_left,
                        .right = read_right,
                        .state = job,
                        .sums = job->sums,
                        .first_row = job->sums_row,
                        .first_column = build_number(job->b, 0),
                        .resumes = expr_plus(job->chunk, -1),
                        .is_paired = job->e->plan->is_paired,
                        .run = has_runs ? job->depth->thread : 0};
}

static void multiply_by_panels(product_job *job) {
  builder *b = job->b;
  job->panel = build_range(b, "panel", job->panel_count);
  if (job->packed_right.memory) pack_right(job);
  job->tile = build_row_tiles(b, job->rows, &job->share);
  job->sums_row = expr_is(chunk_count(job), 1)
                      ? build_number(b, 0)
                      : expr_tiled(job->panel, job->rows->block, job->tile.first);
  tile_product product = describe_product(job);
  if (job->packed_right.memory) {
    prefetch_unpacked_panel(job);
  } else if (job->rows->extent->bounds.max > job->rows->thread) {
    product.each_step = prefetch_next_panel;
  }
  const expr *is_last_chunk = expr_sub(expr_plus(job->chunk, 1), chunk_count(job));
  build_if(b, is_last_chunk);
  prefetch_epilogue(job);
  build_end(b);
  multiply_tile(b, &product, &job->tile);
  build_if(b, is_last_chunk);
  finish_tile(job, 1);
  for (int level = 0; level < 3; level++) build_end(b);
}

static void multiply_by_rows(product_job *job) {
  builder *b = job->b;
  job->tile = build_row_tiles(b, job->rows, &job->share);
  job->sums_row = build_number(b, 0);
  job->panel = build_range(b, "panel", job->panel_count);
  tile_product product = describe_product(job);
  product.first_column = expr_times(job->panel, job->columns->thread);
  prefetch_epilogue(job);
  multiply_tile(b, &product, &job->tile);
  build_end(b);
  job->panel = build_number(b, 0);
  finish_tile(job, job->columns->block / job->columns->thread);
  build_end(b);
}

void generate_panel_contraction(emitter *e) {
  const node *product = e->group->anchor;
  const tiled_axis *axes = e->plan->axes;
  builder *b = e->b;
  product_job job = {e,
                     b,
                     product->as.contract,
                     product->inputs[0],
                     product->inputs[1],
                     &axes[ROWS],
                     &axes[COLUMNS],
                     &axes[DEPTH],
                     .sums = declare_scratch(e, "sums")};
  job.packed_left = declare_scratch(e, "left");
  job.packed_right = declare_scratch(e, "right");
  for (int i = 0; i < 2; i++)
    job.dims[i] = e->plan->is_paired ? paired_shape(product, i) : *product->inputs[i]->shape;
  build_lanes(b, (int)job.columns->vector);
  find_share(&job);

  job.chunk = build_range(b, "chunk", chunk_count(&job));
  job.chunk_depth = expr_at_most(
      expr_sub(job.depth->extent, expr_times(job.chunk, job.depth->block)), job.depth->block);
  if (job.packed_left.memory) (left_lies_across(&job) ? pack_left_across : pack_left)(&job);
  (e->plan->is_shallow ? multiply_by_rows : multiply_by_panels)(&job);
  build_end(b);
}
