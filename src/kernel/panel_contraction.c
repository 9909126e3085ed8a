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

#include "kernel/panel_block.h"
#include "schedule/matrix.h"

typedef struct product_job {
  emitter *e;
  builder *b;
  contraction_axes axes;
  const node *left, *right;
  const tiled_axis *rows, *columns, *depth;
  panel_block block;
  scratch packed_left, packed_right;
  shape dims[2]; /* of the operands, as the steps go through them */
} product_job;

/* Of a step of the present chunk, in the whole depth. */
static const expr *depth_of(const product_job *job, const expr *step) {
  return expr_tiled(job->block.chunk, job->depth->block, step);
}

static position right_position(const product_job *job, const expr *step, const expr *column) {
  position at = job->block.batch;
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
  const expr *step = build_range(b, "k", job->block.chunk_depth);
  row_tile tile = build_row_tiles(b, job->rows, &job->block.share);
  for (int64_t first = 0; first < job->rows->thread; first += b->lanes) {
    const expr *row = expr_add(tile.first, expr_plus(lane, first));
    left_piece piece = {job, row_position(&job->block, row), tile_step(job, tile.number, step),
                        expr_plus(lane, first)};
    append_unflattened(&piece.at, &job->dims[0], piece.at.rank, job->axes.depth,
                       depth_of(job, step));
    build_whole_or_masked(b, expr_less(row, job->block.share.count), pack_left_vector, &piece);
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

  left_piece piece = {job, .row = build_range(b, "row", job->block.share.count)};
  const expr *segment = build_range(b, "segment", expr_ceil_over(job->block.chunk_depth, length));
  const expr *number = expr_tiled(job->block.chunk, job->depth->block / length, segment);
  const expr *segments_per_run = expr_ceil_over(run, length);
  const expr *within = expr_tiled(
      build_range(b, "vector", build_number(b, ceil_divide(length, b->lanes))), b->lanes, b->lane);
  const expr *along =
      expr_tiled(has_runs ? expr_mod(number, segments_per_run) : number, length, within);

  piece.at = row_position(&job->block, piece.row);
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
  const expr *step = expr_times(
      build_range(b, "square", expr_ceil_over(job->block.chunk_depth, b->lanes)), b->lanes);
  const expr *along = depth_of(job, expr_add(step, b->lane));
  value *square[MAX_LANES];
  for (int i = 0; i < b->lanes; i++) {
    const expr *column = expr_add(first_column(&job->block), expr_plus(first, i));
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
  const expr *length = has_segments ? build_number(b, job->depth->thread) : job->block.chunk_depth;
  const expr *segments =
      has_segments ? expr_over(job->block.chunk_depth, job->depth->thread) : build_number(b, 1);
  const expr *first = expr_times(build_range(b, "segment", segments), job->depth->thread);
  const expr *step = expr_add(first, build_range(b, "k", length));
  for (int64_t start = 0; start < job->columns->thread; start += b->lanes) {
    const expr *within = expr_plus(b->lane, start);
    const expr *column = expr_add(first_column(&job->block), within);
    position at = right_position(job, depth_of(job, step), column);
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
    return scratch_load(job->b, job->packed_left, tile_step(job, job->block.tile.number, step),
                        build_number(job->b, within), NULL);
  }
  const expr *row = row_to_read(&job->block.tile, within);
  if (job->packed_left.memory) return scratch_load(job->b, job->packed_left, row, step, NULL);
  position at = row_position(&job->block, row);
  append_unflattened(&at, &job->dims[0], at.rank, job->axes.depth, depth_of(job, step));
  return read_operand(job, 0, &at, NULL);
}

static value *read_right(const void *state, const expr *step, const expr *column) {
  const product_job *job = state;
  if (job->packed_right.memory) return scratch_load(job->b, job->packed_right, step, column, NULL);
  position at =
      right_position(job, depth_of(job, step), expr_add(first_column(&job->block), column));
  return read_operand(job, 1, &at, NULL);
}

/* An element of the panel that is multiplied next; after a block's last comes the next block's
 * first. */
static location locate_in_next_panel(const product_job *job, const expr *step, const expr *column) {
  int64_t panels = job->columns->block / job->columns->thread;
  const expr *turn = expr_plus(expr_tiled(job->block.chunk, panels, job->block.panel), 1);
  const expr *round = expr_over(turn, panels);
  const expr *panel =
      expr_tiled(expr_div(round, chunk_count(&job->block)), panels, expr_modulo(turn, panels));
  position at = right_position(
      job, expr_tiled(expr_mod(round, chunk_count(&job->block)), job->depth->block, step),
      expr_tiled(expr_add(job->block.first_panel, panel), job->columns->thread, column));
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
  const expr *share = expr_ceil_div(build_number(b, lines), job->block.tile.count);
  const expr *which =
      expr_add(expr_mul(job->block.tile.number, share), build_range(b, "line", share));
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
  const expr *pace = expr_ceil_div(build_number(b, job->columns->thread), job->block.tile.count);
  const expr *done =
      expr_mul(expr_add(expr_mul(job->block.tile.number, job->block.chunk_depth), step), pace);
  build_prefetch(b, next.memory, expr_add(next.index, done));
}

static tile_product describe_product(const product_job *job) {
  bool has_runs = job->e->plan->reads_runs && job->depth->thread < job->depth->block;
  return (tile_product){.columns = job->columns->thread,
                        .depth = job->block.chunk_depth,
                        .left = read_left,
                        .right = read_right,
                        .state = job,
                        .sums = job->block.sums,
                        .first_row = job->block.sums_row,
                        .first_column = build_number(job->b, 0),
                        .resumes = expr_plus(job->block.chunk, -1),
                        .is_paired = job->e->plan->is_paired,
                        .run = has_runs ? job->depth->thread : 0};
}

static void multiply_by_panels(product_job *job) {
  builder *b = job->b;
  job->block.panel = build_range(b, "panel", job->block.panel_count);
  if (job->packed_right.memory) pack_right(job);
  begin_tiles(&job->block);
  tile_product product = describe_product(job);
  if (job->packed_right.memory) {
    prefetch_unpacked_panel(job);
  } else if (job->rows->extent->bounds.max > job->rows->thread) {
    product.each_step = prefetch_next_panel;
  }
  build_if(b, is_last_chunk(&job->block));
  prefetch_epilogue(&job->block);
  build_end(b);
  multiply_tile(b, &product, &job->block.tile);
  build_if(b, is_last_chunk(&job->block));
  finish_tile(&job->block, 1);
  for (int level = 0; level < 3; level++) build_end(b);
}

static void multiply_by_rows(product_job *job) {
  builder *b = job->b;
  job->block.tile = build_row_tiles(b, job->rows, &job->block.share);
  job->block.sums_row = build_number(b, 0);
  job->block.panel = build_range(b, "panel", job->block.panel_count);
  tile_product product = describe_product(job);
  product.first_column = expr_times(job->block.panel, job->columns->thread);
  prefetch_epilogue(&job->block);
  multiply_tile(b, &product, &job->block.tile);
  build_end(b);
  job->block.panel = build_number(b, 0);
  finish_tile(&job->block, job->columns->block / job->columns->thread);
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
                     .block = panel_block_create(e)};
  job.packed_left = declare_scratch(e, "left");
  job.packed_right = declare_scratch(e, "right");
  for (int i = 0; i < 2; i++)
    job.dims[i] = e->plan->is_paired ? paired_shape(product, i) : *product->inputs[i]->shape;
  begin_chunks(&job.block);
  if (job.packed_left.memory) (left_lies_across(&job) ? pack_left_across : pack_left)(&job);
  (e->plan->is_shallow ? multiply_by_rows : multiply_by_panels)(&job);
  build_end(b);
}
