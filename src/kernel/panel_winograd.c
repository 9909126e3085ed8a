/* A 3x3 convolution on a CPU by Winograd's F(4x4, 3x3), which takes a quarter of the products.
 *
 *   each block takes some squares of 4x4 pixels and a few panels of outputs:
 *     transform the 6x6 patch beneath each square into 36 points
 *     for each panel:
 *       for each chunk of the channels:
 *         transform the filters into 36 points, transposing them first if they are not packed
 *         for each point: multiply squares x channels by channels x outputs
 *       transform each square's 36 sums into pixels, and hand them to the group
 *
 * Transforming the filters here costs a little arithmetic, but leaves them a quarter of the size in
 * memory. The points are 0, +-1/sqrt(2), +-sqrt(2) and infinity, which round less than the whole
 * numbers do. In three dimensions, the planes of a filter count as further channels. */
#include <math.h>

#include "kernel/register_tile.h"

enum { PATCH = WINOGRAD_PATCH, SQUARE = WINOGRAD_SQUARE, TAPS = WINOGRAD_TAPS };
enum { ALL_TAPS = TAPS * TAPS };

/* ---- The three transforms, of one line of values in place */

typedef void line_transform(builder *b, value *line[PATCH]);

/* Places 1 and 2 of a line are for the first point and its negative; 3 and 4 for the second. */
static const double POINTS[2] = {M_SQRT1_2, M_SQRT2};
static const double SQUARES[2] = {0.5, 2};

static value *add_multiple(builder *b, value *base, double factor, value *x) {
  return build_multiply_add(b, build_real(b, TN_F32, factor), x, base);
}

/* The filter, as a polynomial, at each point. */
static void transform_taps(builder *b, value *line[PATCH]) {
  value *middle = line[1];
  line[5] = line[2];
  for (int p = 0; p < 2; p++) {
    value *even = add_multiple(b, line[0], SQUARES[p], line[5]);
    line[1 + 2 * p] = add_multiple(b, even, POINTS[p], middle);
    line[2 + 2 * p] = add_multiple(b, even, -POINTS[p], middle);
  }
}

/* The weights are the coefficients of the polynomial whose roots are the other points. */
static void transform_pixels(builder *b, value *line[PATCH]) {
  value *made[PATCH];
  for (int i = 0; i < 2; i++) {
    value *outer = build_binary(b, ALU_ADD, line[i], line[i + 4]);
    made[i * (PATCH - 1)] = add_multiple(b, outer, -SQUARES[0] - SQUARES[1], line[i + 2]);
  }
  for (int p = 0; p < 2; p++) {
    value *even = add_multiple(b, line[4], -SQUARES[1 - p], line[2]);
    value *odd = add_multiple(b, line[3], -SQUARES[1 - p], line[1]);
    made[1 + 2 * p] = add_multiple(b, even, POINTS[p], odd);
    made[2 + 2 * p] = add_multiple(b, even, -POINTS[p], odd);
  }
  for (int i = 0; i < PATCH; i++) line[i] = made[i];
}

/* Pixel n weighs each sum by the nth power of its point, over that polynomial's value there. */
static void transform_sums(builder *b, value *line[PATCH]) {
  value *made[SQUARE] = {line[0], NULL, NULL, line[5]};
  for (int p = 0; p < 2; p++) {
    value *even = build_binary(b, ALU_ADD, line[1 + 2 * p], line[2 + 2 * p]);
    value *odd = build_binary(b, ALU_SUB, line[1 + 2 * p], line[2 + 2 * p]);
    double weight = 1 / (2 * SQUARES[p] * (SQUARES[p] - SQUARES[1 - p]));
    for (int n = 0; n < SQUARE; n++) {
      value *part = n % 2 ? odd : even;
      made[n] = made[n] ? add_multiple(b, made[n], weight, part)
                        : build_binary(b, ALU_MUL, build_real(b, TN_F32, weight), part);
      weight *= POINTS[p];
    }
  }
  for (int n = 0; n < SQUARE; n++) line[n] = made[n];
}

/* ---- The kernel */

/* Scratch memory that holds a matrix for each of the 36 points. */
typedef struct point_matrices {
  scratch all;
  int64_t rows; /* from one matrix to the next */
} point_matrices;

typedef struct winograd_job {
  emitter *e;
  builder *b;
  const node *windows, *taps;
  const tiled_axis *squares, *columns, *depth;
  int y_axis;
  bool has_planes;
  const expr *channels; /* of one plane */
  point_matrices patches, filters, sums;
  scratch transposed_taps; /* [channel and tap, output], if the plan has it */

  /* This block's share. */
  position batch;
  row_share share;
  const expr *first_panel, *panel_count;
  /* Where its loops stand. */
  const expr *panel, *chunk, *chunk_depth, *point;
  row_tile tile;
  position pixel;
  const expr *sum_row, *sum_column;
} winograd_job;

static point_matrices declare_matrices(emitter *e, const char *name) {
  int64_t elements = buffer_element_count(plan_local(e->plan, name))->constant;
  scratch all = declare_scratch(e, name);
  return (point_matrices){all, elements / all.pitch / WINOGRAD_POINTS};
}

/* The same element of six of the matrices: those of a row of the 6x6, or of a column. */
typedef struct line_place {
  const point_matrices *in;
  const expr *row, *column;
  int64_t step;
} line_place;

static line_place place_line(const point_matrices *in, bool is_row, const expr *which,
                             const expr *row, const expr *column) {
  return (line_place){in, expr_tiled(which, in->rows * (is_row ? PATCH : 1), row), column,
                      in->rows * (is_row ? 1 : PATCH)};
}

static void store_line(builder *b, line_place at, value *const *line, int count) {
  for (int i = 0; i < count; i++) {
    scratch_store(b, at.in->all, expr_plus(at.row, i * at.step), at.column, line[i]);
  }
}

static void transform_line(builder *b, line_place at, line_transform *transform, int kept) {
  value *line[PATCH];
  for (int i = 0; i < PATCH; i++) {
    line[i] = scratch_load(b, at.in->all, expr_plus(at.row, i * at.step), at.column, NULL);
  }
  transform(b, line);
  store_line(b, at, line, kept);
}

static const expr *along_vectors(builder *b, int64_t count) {
  const expr *vectors = build_number(b, ceil_divide(count, b->lanes));
  return expr_tiled(build_range(b, "vector", vectors), b->lanes, b->lane);
}

static const expr *repeat(builder *b, const char *name, int64_t count) {
  return build_range(b, name, build_number(b, count));
}

/* Columns are split only where there are too few squares to keep all threads busy. */
static void find_share(winograd_job *job) {
  builder *b = job->b;
  const expr *batches = job->e->plan->axes[BATCH].extent;
  const expr *threads = build_number(b, b->code->machine->processors);
  const expr *panels = expr_ceil_over(job->columns->extent, job->columns->thread);
  const expr *fewest = expr_ceil_over(job->squares->extent, job->squares->block);
  const expr *column_blocks =
      expr_min(panels, expr_at_least(expr_div(threads, expr_mul(batches, fewest)), 1));
  const expr *rounded = expr_mul(expr_ceil_div(fewest, threads), threads);
  const expr *row_blocks = expr_min(rounded, expr_plus(expr_times(fewest, 2), -1));
  const expr *index = build_block_index(b, expr_mul(batches, expr_mul(row_blocks, column_blocks)));
  const expr *part = build_peel(b, "column_block", &index, column_blocks);
  job->share =
      share_rows(b, job->squares, build_peel(b, "row_block", &index, row_blocks), row_blocks);
  append_unflattened(&job->batch, job->windows->shape, 0, job->e->group->anchor->as.contract.batch,
                     build_let(b, "batch", index, batches));
  job->first_panel =
      build_let(b, "first_panel", expr_div(expr_mul(part, panels), column_blocks), panels);
  job->panel_count =
      expr_sub(expr_div(expr_mul(expr_plus(part, 1), panels), column_blocks), job->first_panel);
}

/* The position of a square's first pixel. */
static position corner_of(const winograd_job *job, const expr *square) {
  shape dims = *job->windows->shape;
  for (int axis = job->y_axis; axis < job->y_axis + 2; axis++) {
    dims.dims[axis] = expr_ceil_over(dims.dims[axis], SQUARE);
  }
  position at = job->batch;
  append_unflattened(&at, &dims, at.rank, job->y_axis + 2 - at.rank,
                     expr_add(job->share.first, square));
  for (int axis = job->y_axis; axis < at.rank; axis++) {
    at.dims[axis] = expr_times(build_let(job->b, "corner", at.dims[axis], dims.dims[axis]), SQUARE);
  }
  return at;
}

/* The windows are linear in the image, so the first tap of a window beyond the last still gives the
 * place of a pixel. That is found for any window, and then for the one that is wanted. */
static value *read_pixel(const winograd_job *job, const position *pixel, const expr *plane,
                         const expr *channel) {
  position any = shape_counters(job->windows->shape, "i");
  location found = locate(job->e, job->windows, &any, NULL);
  position wanted = *pixel;
  if (job->has_planes) shape_append(&wanted, plane);
  for (int i = 0; i < 2; i++) shape_append(&wanted, build_number(job->b, 0));
  shape_append(&wanted, channel);
  for (int axis = 0; axis < any.rank; axis++) {
    if (expr_is_constant(any.dims[axis])) continue;
    found.index = expr_substitute(found.index, any.dims[axis], wanted.dims[axis]);
    found.guard = expr_substitute(found.guard, any.dims[axis], wanted.dims[axis]);
  }
  const expr *guard = expr_both(found.guard ? expr_nonnegative(found.guard) : NULL,
                                expr_less(channel, job->channels));
  for (int axis = job->y_axis; axis < pixel->rank; axis++) {
    const expr *length = expr_plus(node_dim(job->windows, axis), TAPS - 1);
    guard = expr_both(guard, expr_less(pixel->dims[axis], length));
  }
  value *loaded = build_load(job->b, found.memory, found.index, guard);
  return build_splat(job->b, from_memory(job->b, loaded, job->windows->dtype), job->b->lanes);
}

/* A plane's last vector may run over, into what the next plane then fills. */
static void transform_patches(const winograd_job *job) {
  builder *b = job->b;
  const expr *square = build_range(b, "square", job->share.count);
  position corner = corner_of(job, square);
  const expr *y = repeat(b, "y", PATCH);
  const expr *plane = build_range(b, "plane", expr_div(job->depth->extent, job->channels));
  const expr *channel = along_vectors(b, job->channels->constant);
  value *line[PATCH];
  for (int x = 0; x < PATCH; x++) {
    position pixel = corner;
    pixel.dims[job->y_axis] = expr_add(corner.dims[job->y_axis], y);
    pixel.dims[job->y_axis + 1] = expr_plus(corner.dims[job->y_axis + 1], x);
    line[x] = read_pixel(job, &pixel, plane, channel);
  }
  transform_pixels(b, line);
  channel = expr_tiled(plane, job->channels->constant, channel);
  store_line(b, place_line(&job->patches, true, y, square, channel), line, PATCH);
  for (int loop = 0; loop < 3; loop++) build_end(b);

  const expr *x = repeat(b, "x", PATCH);
  channel = along_vectors(b, job->depth->extent->constant);
  transform_line(b, place_line(&job->patches, false, x, square, channel), transform_pixels, PATCH);
  for (int loop = 0; loop < 3; loop++) build_end(b);
}

static position tap_position(const winograd_job *job, const expr *tap, const expr *channel,
                             const expr *panel, const expr *column) {
  position at = job->batch;
  if (job->has_planes) shape_append(&at, expr_div(channel, job->channels));
  append_unflattened(&at, job->taps->shape, at.rank, 2, tap);
  shape_append(&at, job->has_planes ? expr_mod(channel, job->channels) : channel);
  shape_append(&at, expr_tiled(expr_add(job->first_panel, panel), job->columns->thread, column));
  return at;
}

/* `step` counts along one output's filter, where that is a run of [channels, taps]. */
static position place_in_run(const winograd_job *job, const expr *step, const expr *panel,
                             const expr *column) {
  position at =
      tap_position(job, expr_modulo(step, ALL_TAPS), expr_over(step, ALL_TAPS), panel, column);
  at.dims[at.rank - 1] = expr_at_most(at.dims[at.rank - 1], job->columns->extent->constant - 1);
  return at;
}

static void transpose_taps(const winograd_job *job) {
  builder *b = job->b;
  const expr *first = expr_times(repeat(b, "vector", job->columns->thread / b->lanes), b->lanes);
  const expr *squares = expr_ceil_over(expr_times(job->chunk_depth, ALL_TAPS), b->lanes);
  const expr *step = expr_times(build_range(b, "square", squares), b->lanes);
  const expr *along = expr_tiled(job->chunk, job->depth->block * ALL_TAPS, expr_add(step, b->lane));
  const expr *exists = expr_less(along, expr_times(job->depth->extent, ALL_TAPS));
  value *square[MAX_LANES];
  for (int i = 0; i < b->lanes; i++) {
    position at = place_in_run(job, along, job->panel, expr_plus(first, i));
    square[i] = build_splat(b, evaluate(job->e, job->taps, &at, exists), b->lanes);
  }
  build_transpose(b, square);
  for (int i = 0; i < b->lanes; i++) {
    scratch_store(b, job->transposed_taps, expr_plus(step, i), expr_add(first, b->lane), square[i]);
  }
  build_end(b);
  build_end(b);
}

static value *read_tap(const winograd_job *job, int tap, const expr *step, const expr *column) {
  builder *b = job->b;
  if (job->transposed_taps.memory) {
    const expr *row = expr_plus(expr_times(step, ALL_TAPS), tap);
    return scratch_load(b, job->transposed_taps, row, column, NULL);
  }
  const expr *channel = expr_tiled(job->chunk, job->depth->block, step);
  position at = tap_position(job, build_number(b, tap), channel, job->panel, column);
  bool is_padded = job->taps->op == OP_UNPACK;
  const expr *exists = is_padded ? NULL : expr_less(at.dims[at.rank - 1], job->columns->extent);
  return build_splat(b, evaluate(job->e, job->taps, &at, exists), b->lanes);
}

static void transform_filters(const winograd_job *job) {
  builder *b = job->b;
  if (job->transposed_taps.memory) transpose_taps(job);
  const expr *step = build_range(b, "k", job->chunk_depth);
  const expr *column = along_vectors(b, job->columns->thread);
  value *columns[TAPS][PATCH];
  for (int x = 0; x < TAPS; x++) {
    for (int y = 0; y < TAPS; y++) columns[x][y] = read_tap(job, y * TAPS + x, step, column);
    transform_taps(b, columns[x]);
  }
  for (int y = 0; y < PATCH; y++) {
    value *line[PATCH] = {columns[0][y], columns[1][y], columns[2][y]};
    transform_taps(b, line);
    store_line(b, place_line(&job->filters, true, build_number(b, y), step, column), line, PATCH);
  }
  build_end(b);
  build_end(b);
}

/* Each point fetches a quarter of one tap of the next chunk. */
static void prefetch_packed_filters(const winograd_job *job, const expr *chunks) {
  builder *b = job->b;
  int64_t quarter = job->depth->block / 4;
  const expr *next = expr_plus(job->chunk, 1);
  const expr *channel = expr_tiled(expr_mod(next, chunks), job->depth->block,
                                   expr_times(expr_modulo(job->point, 4), quarter));
  position at = tap_position(job, expr_over(job->point, 4), channel,
                             expr_add(job->panel, expr_div(next, chunks)), build_number(b, 0));
  location first = locate(job->e, job->taps, &at, NULL);
  int64_t line = LINE_SIZE / dtype_bytes(job->taps->dtype);
  const expr *step = repeat(b, "line", ceil_divide(quarter * job->columns->thread, line));
  build_prefetch(b, first.memory, expr_add(first.index, expr_times(step, line)));
  build_end(b);
}

/* Each point fetches its share of each output's next run. */
static void prefetch_runs(const winograd_job *job, const expr *chunks) {
  builder *b = job->b;
  const expr *next = expr_plus(job->chunk, 1);
  const expr *step = expr_tiled(expr_mod(next, chunks), job->depth->block * ALL_TAPS,
                                expr_times(job->point, job->depth->block / 4));
  position at = place_in_run(job, step, expr_add(job->panel, expr_div(next, chunks)),
                             repeat(b, "output", job->columns->thread));
  location share = locate(job->e, job->taps, &at, NULL);
  build_prefetch(b, share.memory, share.index);
  build_end(b);
}

static value *read_patch(const void *state, int64_t row, const expr *step) {
  const winograd_job *job = state;
  return scratch_load(job->b, job->patches.all,
                      expr_tiled(job->point, job->patches.rows, row_to_read(&job->tile, row)),
                      expr_tiled(job->chunk, job->depth->block, step), NULL);
}

static value *read_filter(const void *state, const expr *step, const expr *column) {
  const winograd_job *job = state;
  return scratch_load(job->b, job->filters.all, expr_tiled(job->point, job->filters.rows, step),
                      column, NULL);
}

static void multiply_panel(winograd_job *job) {
  builder *b = job->b;
  const expr *chunks = expr_ceil_over(job->depth->extent, job->depth->block);
  job->chunk = build_range(b, "chunk", chunks);
  job->chunk_depth = expr_at_most(
      expr_sub(job->depth->extent, expr_times(job->chunk, job->depth->block)), job->depth->block);
  transform_filters(job);
  job->point = repeat(b, "point", WINOGRAD_POINTS);
  if (job->taps->op == OP_UNPACK) prefetch_packed_filters(job, chunks);
  if (job->transposed_taps.memory) prefetch_runs(job, chunks);
  job->tile = build_row_tiles(b, job->squares, &job->share);
  tile_product product = {.columns = job->columns->thread,
                          .depth = job->chunk_depth,
                          .left = read_patch,
                          .right = read_filter,
                          .state = job,
                          .sums = job->sums.all,
                          .first_row = expr_tiled(job->point, job->sums.rows, job->tile.first),
                          .first_column = build_number(b, 0),
                          .resumes = expr_plus(job->chunk, -1)};
  multiply_tile(b, &product, &job->tile);
  for (int loop = 0; loop < 3; loop++) build_end(b);
}

static void finish_vector(void *state, const expr *mask) {
  const winograd_job *job = state;
  value *sum = scratch_load(job->b, job->sums.all, job->sum_row, job->sum_column, NULL);
  write_results(job->e, named("sum", sum), &job->pixel, mask);
}

static void finish_panel(winograd_job *job) {
  builder *b = job->b;
  const expr *square = build_range(b, "square", job->share.count);
  job->pixel = corner_of(job, square);
  for (int pass = 0; pass < 2; pass++) {
    const expr *which = repeat(b, "line", pass == 0 ? PATCH : SQUARE);
    const expr *column = along_vectors(b, job->columns->thread);
    transform_line(b, place_line(&job->sums, pass == 1, which, square, column), transform_sums,
                   SQUARE);
    build_end(b);
    build_end(b);
  }
  const expr *point = build_number(b, 0);
  for (int axis = job->y_axis; axis < job->pixel.rank; axis++) {
    const expr *length = node_dim(job->windows, axis);
    const expr *within =
        build_range(b, "pixel", expr_at_most(expr_sub(length, job->pixel.dims[axis]), SQUARE));
    job->pixel.dims[axis] = build_let(b, "place", expr_add(job->pixel.dims[axis], within), length);
    point = expr_tiled(point, PATCH, within);
  }
  job->sum_row = expr_tiled(point, job->sums.rows, square);
  job->sum_column = along_vectors(b, job->columns->thread);
  const expr *output =
      expr_tiled(expr_add(job->first_panel, job->panel), job->columns->thread, job->sum_column);
  shape_append(&job->pixel, output);
  bool is_ragged = job->columns->extent->constant % job->columns->thread != 0;
  build_whole_or_masked(b, is_ragged ? expr_less(output, job->columns->extent) : NULL,
                        finish_vector, job);
  for (int loop = 0; loop < 4; loop++) build_end(b);
}

void generate_panel_winograd(emitter *e) {
  const node *product = e->group->anchor;
  const tiled_axis *axes = e->plan->axes;
  builder *b = e->b;
  winograd_job job = {e,
                      b,
                      product->inputs[0],
                      product->inputs[1],
                      &axes[ROWS],
                      &axes[COLUMNS],
                      &axes[DEPTH],
                      .y_axis = node_rank(product) - 3,
                      .has_planes = product->as.contract.depth == 4,
                      .channels = node_dim(product->inputs[0], -1)};
  job.transposed_taps = declare_scratch(e, "taps");
  job.patches = declare_matrices(e, "patches");
  job.filters = declare_matrices(e, "filters");
  job.sums = declare_matrices(e, "sums");
  build_lanes(b, (int)job.columns->vector);
  find_share(&job);
  transform_patches(&job);
  job.panel = build_range(b, "panel", job.panel_count);
  multiply_panel(&job);
  finish_panel(&job);
  build_end(b);
}
