/* A matrix times a few vectors, on a GPU: all that counts is to keep memory busy.
 *
 *   each block takes eight columns, and each warp a stretch of the depth:
 *     fetch the first weights into registers, and only then wait for the earlier kernels
 *     do the reductions of a norm, if the left operand has one
 *     for each turn along the depth:
 *       each thread computes one piece of the left operand, for its warp to share
 *       and multiplies eight pieces of one column
 *     add up across the warp, and across the block
 */
#include "kernel/shared_tile.h"

typedef struct vector_job {
  emitter *e;
  builder *b;
  const tiled_axis *axes;
  matrix left, right;
  scratch shared_left;
  const expr *thread, *warp, *batch;
  const expr *piece, *member, *column; /* this thread's: `member` counts the block's columns */
  value **sums;                        /* by row */
} vector_job;

static bool is_packed(const vector_job *job) {
  return job->e->plan->operands[1].fill == FILL_PACKED;
}

/* A block's columns are those that lie together in memory. */
static void place_thread(vector_job *job) {
  builder *b = job->b;
  int64_t warps = job->axes[DEPTH].block / job->axes[DEPTH].vector / b->code->machine->warp_size;
  const expr *columns = job->axes[COLUMNS].extent;
  const expr *blocks = is_packed(job) ? expr_times(expr_ceil_over(columns, COLUMN_GROUP),
                                                   COLUMN_GROUP / VECTOR_COLUMNS)
                                      : expr_ceil_over(columns, VECTOR_COLUMNS);
  const expr *block = build_block_index(b, expr_mul(job->axes[BATCH].extent, blocks));
  const expr *rest = job->thread = build_thread_index(b, (int)warps * b->code->machine->warp_size);
  if (is_packed(job)) {
    const expr *half = build_peel(b, "half", &rest, build_number(b, 2));
    const expr *owner = build_peel(b, "owner", &rest, build_number(b, 4));
    const expr *pair = build_peel(b, "pair", &block, build_number(b, 4));
    const expr *group = build_peel(b, "group", &block, expr_over(blocks, 4));
    job->piece = build_peel(b, "piece", &rest, build_number(b, VECTOR_PIECES));
    job->member = expr_tiled(owner, 2, half);
    job->column = expr_tiled(group, COLUMN_GROUP, expr_tiled(owner, 8, expr_tiled(pair, 2, half)));
  } else {
    job->piece = build_peel(b, "piece", &rest, build_number(b, VECTOR_PIECES));
    job->member = build_peel(b, "member", &rest, build_number(b, VECTOR_COLUMNS));
    job->column = expr_tiled(build_peel(b, "tile", &block, blocks), VECTOR_COLUMNS, job->member);
  }
  job->warp = build_let(b, "warp", rest, build_number(b, warps));
  job->batch = build_let(b, "batch", block, job->axes[BATCH].extent);
}

/* ---- Multiplying */

/* Within a turn, counted in pieces. */
static const expr *piece_of_step(const vector_job *job, int64_t step) {
  return expr_tiled(expr_plus(expr_times(job->warp, VECTOR_COLUMNS), step), VECTOR_PIECES,
                    job->piece);
}

static corner corner_of(const vector_job *job, const expr *line, const expr *turn,
                        const expr *piece) {
  const tiled_axis *depth = &job->axes[DEPTH];
  return (corner){job->batch, line,
                  expr_tiled(turn, depth->block, expr_times(piece, depth->vector))};
}

static void fetch_turn(const vector_job *job, const expr *turn, bool only_settled) {
  for (int64_t step = 0; step < VECTOR_COLUMNS; step++) {
    fetch_piece(job->e, &job->right, corner_of(job, job->column, turn, piece_of_step(job, step)),
                only_settled);
  }
  for (int64_t row = 0; row < job->axes[ROWS].block; row++) {
    fetch_piece(job->e, &job->left, corner_of(job, build_number(job->b, row), turn, job->thread),
                only_settled);
  }
}

/* A piece of the left operand lies in runs of four, so that threads never meet in a bank. */
static const expr *shared_place(const vector_job *job, const expr *piece) {
  const expr *lane = job->b->lane;
  return expr_tiled(expr_tiled(expr_over(lane, 4), job->b->code->threads, piece), 4,
                    expr_modulo(lane, 4));
}

static void multiply_turn(const vector_job *job, const expr *turn) {
  builder *b = job->b;
  fetch_turn(job, turn, false);
  for (int64_t i = 0; i < job->axes[ROWS].block; i++) {
    const expr *row = build_number(b, i);
    value *own = read_piece(job->e, &job->left, corner_of(job, row, turn, job->thread), NULL);
    scratch_store(b, job->shared_left, row, shared_place(job, job->thread), own);
  }
  build_sync(b, SYNC_BARRIER, SCOPE_WARP);
  for (int64_t step = 0; step < VECTOR_COLUMNS; step++) {
    const expr *piece = piece_of_step(job, step);
    value *right = read_piece(job->e, &job->right, corner_of(job, job->column, turn, piece), NULL);
    for (int64_t row = 0; row < job->axes[ROWS].block; row++) {
      value *left =
          scratch_load(b, job->shared_left, build_number(b, row), shared_place(job, piece), NULL);
      build_assign(b, job->sums[row], build_dot(b, left, right, job->sums[row]));
    }
  }
  build_sync(b, SYNC_BARRIER, SCOPE_WARP);
}

/* ---- A norm's reductions, each of which has one result */

static value *reduce_own_pieces(const vector_job *job, const node *reduction) {
  builder *b = job->b;
  const node *x = reduction->inputs[0];
  alu_op alu = reduction->as.reduce.alu;
  matrix row = {x, .rows = build_number(b, 1), .columns = node_element_count(x)};
  value *identity = build_constant(b, (value_type){TN_F32, 1}, alu_identity(alu, TN_F32));
  value *total = identity;
  for (int64_t done = 0; done < row.columns->constant; done += job->axes[DEPTH].block) {
    corner first = {build_number(b, 0), build_number(b, 0),
                    expr_plus(expr_times(job->thread, b->lanes), done)};
    value *exists = build_condition(b, expr_less(expr_add(first.column, b->lane), row.columns));
    value *piece = build_where(b, exists, read_piece(job->e, &row, first, NULL), identity);
    total = build_binary(b, alu, total, build_lane_reduction(b, alu, piece));
  }
  return total;
}

static void reduce_in_block(const vector_job *job, const node *reduction) {
  builder *b = job->b;
  alu_op alu = reduction->as.reduce.alu;
  int warp_size = b->code->machine->warp_size, warps = b->code->threads / warp_size;
  value *total = build_across_warp(b, alu, reduce_own_pieces(job, reduction), 1, warp_size);
  value *totals = build_shared(b, "totals", TN_F32, warps);
  build_store(b, totals, job->warp, total, expr_times(expr_modulo(job->thread, warp_size), -1));
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  for (int warp = 0; warp < warps; warp++) {
    value *part = build_load(b, totals, build_number(b, warp), NULL);
    total = warp ? build_binary(b, alu, total, part) : part;
  }
  emitter_give(job->e, reduction, total);
}

/* ---- Results. Those of row r fall to the first warp's threads whose piece is r. */

static const expr *has_result(const vector_job *job) {
  return expr_both(expr_both(expr_times(job->warp, -1), expr_less(job->piece, job->left.rows)),
                   expr_less(job->column, job->right.rows));
}

static position place_result(const vector_job *job) {
  matrix results = result_matrix(job->e->group->anchor);
  return matrix_position(&results, job->batch, job->piece, job->column);
}

static void finish_sums(const vector_job *job) {
  builder *b = job->b;
  scratch partials = declare_scratch(job->e, "partials");
  int64_t spacing = is_packed(job) ? VECTOR_COLUMNS : 1;
  for (int64_t row = 0; row < job->axes[ROWS].block; row++) {
    value *sum = build_across_warp(b, ALU_ADD, job->sums[row], spacing, spacing * VECTOR_PIECES);
    build_store(b, partials.memory,
                expr_tiled(job->warp, partials.pitch, expr_plus(job->member, row * VECTOR_COLUMNS)),
                sum, expr_times(job->piece, -1));
  }
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  build_if(b, has_result(job));
  value *sum = NULL;
  for (int warp = 0; warp < b->code->threads / b->code->machine->warp_size; warp++) {
    value *part = scratch_load(b, partials, build_number(b, warp),
                               expr_tiled(job->piece, VECTOR_COLUMNS, job->member), NULL);
    sum = sum ? build_binary(b, ALU_ADD, sum, part) : part;
  }
  position at = place_result(job);
  write_results(job->e, sum, &at, has_result(job));
  build_end(b);
}

void generate_vector_contraction(emitter *e) {
  builder *b = e->b;
  const node *product = e->group->anchor;
  vector_job job = {e,
                    b,
                    e->plan->axes,
                    operand_matrix(product, 0),
                    operand_matrix(product, 1),
                    .shared_left = declare_scratch(e, "left")};
  place_thread(&job);
  build_lanes(b, (int)job.axes[DEPTH].vector);
  fetch_turn(&job, build_number(b, 0), true);
  await_earlier_kernels(e);
  position at = place_result(&job);
  read_ahead(e, &at, has_result(&job));
  FOR_EACH (next, e->group->nodes) {
    if ((*next)->op == OP_REDUCE) reduce_in_block(&job, *next);
  }
  job.sums = NEW_ARRAY(b->memory, value *, job.axes[ROWS].block);
  for (int64_t row = 0; row < job.axes[ROWS].block; row++)
    job.sums[row] = build_accumulator(b, "acc", build_real(b, TN_F32, 0));
  multiply_turn(&job, build_number(b, 0));
  const expr *later = expr_plus(expr_ceil_over(job.axes[DEPTH].extent, job.axes[DEPTH].block), -1);
  if (later->constant > 0) {
    multiply_turn(&job, expr_plus(build_unrolled_range(b, "turn", later, 1), 1));
    build_end(b);
  }
  finish_sums(&job);
}
