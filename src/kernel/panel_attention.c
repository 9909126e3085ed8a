/* Attention on a CPU. Only one register tile's rows of scores ever exist.
 *
 *   each block takes some queries of one head, and packs them:
 *     for each chunk of keys:
 *       pack the keys, transposed, and the values
 *       for each tile of queries:
 *         scores = queries x the keys that a causal or banded mask leaves them
 *         turn each row into shares, relative to its highest score so far
 *         sums += shares x values
 *     hand sums / total of shares to the group
 *
 * A few queries would not repay the packing, so each reads the keys and values where they lie.
 * The parts of its gradients are the same loops with other shares, or without the second product.
 * A companion part takes the same scores: the log of the total, or a second sum.
 */
#include <math.h>

#include "kernel/register_tile.h"
#include "lowered/math.h"

/* A product of something for each query with something for each key: the scores, or the slopes. */
typedef struct pairing {
  int left_input, right_input;
  scratch left, right, result;
} pairing;

/* A product of shares with something for each key: the anchor's, or its companion's. */
typedef struct weighing {
  int input;
  scratch shares, values, sums;
} weighing;

typedef struct attention_job {
  emitter *e;
  builder *b;
  const node *whole;
  const tiled_axis *query_axis, *key_axis, *width;
  pairing scores, slopes;
  const pairing *current;
  weighing own, beside;
  const weighing *weighed;
  scratch peaks;  /* of each row's scores so far */
  scratch totals; /* of each row's shares, still spread over the lanes */

  position batch;
  row_share rows;
  /* Where the loops stand. Rows count from the block's first query, and keys from the chunk's. */
  const expr *chunk, *key_count, *panel, *row, *column;
  row_tile tile;
  const expr *first_panel, *seen_count; /* the keys that this tile may see; columns count these */
  value *running; /* the accumulator of the loop along a row, or the factor for its results */
} attention_job;

static position matrix_position(const attention_job *job, const expr *row, const expr *column) {
  position at = job->batch;
  shape_append(&at, row);
  shape_append(&at, column);
  return at;
}

static value *element_of(const attention_job *job, int input, const expr *row, const expr *column,
                         const expr *guard) {
  position at = matrix_position(job, row, column);
  return build_splat(job->b, evaluate(job->e, job->whole->inputs[input], &at, guard),
                     job->b->lanes);
}

static const expr *key_number(const attention_job *job, const expr *key) {
  return expr_tiled(job->chunk, job->key_axis->block, key);
}

static const expr *seen_key(const attention_job *job, const expr *column) {
  return expr_tiled(job->first_panel, job->key_axis->thread, column);
}

/* Opens a loop over the vectors that cover `count` columns, and returns the column of a lane. */
static const expr *along_columns(builder *b, const expr *count) {
  return expr_tiled(build_range(b, "vector", expr_ceil_over(count, b->lanes)), b->lanes, b->lane);
}

static value *lanes_of(builder *b, double number) {
  return build_splat(b, build_real(b, TN_F32, number), b->lanes);
}

static bool is_part(const attention_job *job, attention_part which) {
  return job->whole->op == OP_ATTENTION_PART && job->whole->as.part.which == which;
}

static bool is_normalised(const attention_job *job) {
  return job->whole->op == OP_ATTENTION || is_part(job, PART_LOG_TOTAL);
}

static const expr *depth_of(const attention_job *job, const pairing *of) {
  return node_dim(job->whole->inputs[of->left_input], -1);
}

/* A NaN is lost here, but reaches the result through its own share. */
static value *higher(builder *b, value *x, value *y) {
  return build_where(b, build_binary(b, ALU_LT, y, x), x, y);
}

static void find_share(attention_job *job) {
  builder *b = job->b;
  const expr *batches = job->e->plan->axes[BATCH].extent;
  const expr *queries = job->query_axis->extent;
  const expr *tiles = expr_ceil_over(queries, job->query_axis->thread);
  const expr *wanted =
      expr_ceil_div(build_number(b, 2 * (int64_t)b->code->machine->processors), batches);
  const expr *blocks =
      expr_min(tiles, expr_max(wanted, expr_ceil_over(queries, job->query_axis->block)));
  const expr *index = build_block_index(b, expr_mul(batches, blocks));
  job->rows = share_rows(b, job->query_axis, build_peel(b, "query_block", &index, blocks), blocks);
  append_unflattened(&job->batch, job->whole->shape, 0, node_rank(job->whole) - 2,
                     build_let(b, "batch", index, batches));
}

/* ---- Packing */

/* Rows past the last repeat it, so that a tile may run over. */
static void pack_queries(const attention_job *job, const pairing *of) {
  builder *b = job->b;
  int64_t height = job->query_axis->thread;
  const expr *row =
      build_range(b, "row", expr_times(expr_ceil_over(job->rows.count, height), height));
  const expr *query = expr_add(job->rows.first, expr_min(row, expr_plus(job->rows.count, -1)));
  const expr *column = along_columns(b, depth_of(job, of));
  value *element =
      element_of(job, of->left_input, query, column, expr_less(column, depth_of(job, of)));
  scratch_store(b, of->left, row, column, element);
  build_end(b);
  build_end(b);
}

static void pack_keys(const attention_job *job, const pairing *of) {
  builder *b = job->b;
  int64_t width = job->key_axis->thread;
  const expr *panel = build_range(b, "panel", expr_ceil_over(job->key_count, width));
  const expr *first =
      expr_times(build_range(b, "vector", build_number(b, width / b->lanes)), b->lanes);
  const expr *step =
      expr_times(build_range(b, "square", build_number(b, of->left.pitch / b->lanes)), b->lanes);
  const expr *column = expr_add(step, b->lane);
  value *square[MAX_LANES];
  for (int i = 0; i < b->lanes; i++) {
    const expr *key =
        expr_min(expr_tiled(panel, width, expr_plus(first, i)), expr_plus(job->key_count, -1));
    square[i] = element_of(job, of->right_input, key_number(job, key), column,
                           expr_less(column, depth_of(job, of)));
  }
  build_transpose(b, square);
  for (int i = 0; i < b->lanes; i++) {
    const expr *row = expr_tiled(panel, of->left.pitch, expr_plus(step, i));
    scratch_store(b, of->right, row, expr_add(first, b->lane), square[i]);
  }
  for (int loop = 0; loop < 3; loop++) build_end(b);
}

static void pack_values(const attention_job *job, const weighing *of) {
  builder *b = job->b;
  const expr *key = build_range(b, "key", job->key_count);
  const expr *panel =
      build_range(b, "panel", build_number(b, job->width->block / job->width->thread));
  const expr *within = along_columns(b, build_number(b, job->width->thread));
  const expr *column = expr_tiled(panel, job->width->thread, within);
  value *element = element_of(job, of->input, key_number(job, key), column,
                              expr_less(column, job->width->extent));
  scratch_store(b, of->values, expr_tiled(panel, job->key_axis->block, key), within, element);
  for (int loop = 0; loop < 3; loop++) build_end(b);
}

/* ---- The two products */

static value *read_query(const void *state, int64_t row, const expr *step) {
  const attention_job *job = state;
  return scratch_load(job->b, job->current->left, expr_plus(job->tile.first, row), step, NULL);
}

static value *read_keys(const void *state, const expr *step, const expr *column) {
  const attention_job *job = state;
  return scratch_load(
      job->b, job->current->right,
      expr_tiled(expr_add(job->first_panel, job->panel), job->current->left.pitch, step), column,
      NULL);
}

static value *read_share(const void *state, int64_t row, const expr *step) {
  const attention_job *job = state;
  return scratch_load(job->b, job->weighed->shares, build_number(job->b, row), step, NULL);
}

static value *read_values(const void *state, const expr *step, const expr *column) {
  const attention_job *job = state;
  if (!job->weighed->values.memory) {
    column = expr_tiled(job->panel, job->width->thread, column);
    return element_of(job, job->weighed->input, key_number(job, seen_key(job, step)), column,
                      expr_less(column, job->width->extent));
  }
  return scratch_load(job->b, job->weighed->values,
                      expr_tiled(job->panel, job->key_axis->block, seen_key(job, step)), column,
                      NULL);
}

/* Runs a product over all the panels that cover `columns`. */
static void multiply_panels(attention_job *job, tile_product product, const expr *columns) {
  job->panel = build_range(job->b, "panel", expr_ceil_over(columns, product.columns));
  product.first_column = expr_times(job->panel, product.columns);
  product.state = job;
  multiply_tile(job->b, &product, &job->tile);
  build_end(job->b);
}

/* One query: a vector of sums for each key, which a transpose turns into one vector of scores. */
static void multiply_in_place(const attention_job *job, const pairing *of) {
  builder *b = job->b;
  const expr *key = along_columns(b, job->seen_count);
  value **sums = NEW_ARRAY(b->memory, value *, b->lanes);
  for (int i = 0; i < b->lanes; i++) sums[i] = build_accumulator(b, "acc", lanes_of(b, 0));
  const expr *column = along_columns(b, depth_of(job, of));
  value *query = scratch_load(b, of->left, job->tile.first, column, NULL);
  for (int i = 0; i < b->lanes; i++) {
    const expr *own = expr_min(index_in_lane(b, key, i), expr_plus(job->seen_count, -1));
    value *element = element_of(job, of->right_input, key_number(job, seen_key(job, own)), column,
                                expr_less(column, depth_of(job, of)));
    build_assign(b, sums[i], build_multiply_add(b, query, element, sums[i]));
  }
  build_end(b);
  scratch_store(b, of->result, build_number(b, 0), key, build_lane_sums(b, sums));
  build_end(b);
}

static void multiply_pairing(attention_job *job, const pairing *of) {
  if (!of->right.memory) {
    multiply_in_place(job, of);
    return;
  }
  job->current = of;
  tile_product product = {.columns = job->key_axis->thread,
                          .depth = depth_of(job, of),
                          .left = read_query,
                          .right = read_keys,
                          .sums = of->result,
                          .first_row = build_number(job->b, 0),
                          .resumes = build_number(job->b, -1)};
  multiply_panels(job, product, job->seen_count);
}

static void multiply_weighing(attention_job *job, const weighing *of) {
  job->weighed = of;
  tile_product product = {.columns = job->width->thread,
                          .depth = job->seen_count,
                          .left = read_share,
                          .right = read_values,
                          .sums = of->sums,
                          .first_row = job->tile.first,
                          .resumes = expr_plus(job->chunk, -1)};
  multiply_panels(job, product, job->width->extent);
}

/* ---- The shares of one row */

/* Of an input that is shaped as the scores. */
static value *current_element(const attention_job *job, int input, const expr *mask) {
  const expr *query = expr_add(job->rows.first, expr_add(job->tile.first, job->row));
  return element_of(job, input, query, key_number(job, seen_key(job, job->column)), mask);
}

static value *where_kept(const attention_job *job, value *x, const expr *mask) {
  return build_where(job->b, current_element(job, SCORE_KEEP, mask), x, lanes_of(job->b, 0));
}

static value *current_score(const attention_job *job, const expr *mask) {
  builder *b = job->b;
  const attributes *as = &job->whole->as;
  value *scale = lanes_of(b, job->whole->op == OP_ATTENTION ? as->attention.scale : as->part.scale);
  value *score = build_binary(
      b, ALU_MUL, scratch_load(b, job->scores.result, job->row, job->column, NULL), scale);
  return build_binary(b, ALU_ADD, where_kept(job, score, mask),
                      current_element(job, SCORE_BIAS, mask));
}

static void finish_plain_shares(void *state, const expr *mask) {
  const attention_job *job = state;
  builder *b = job->b;
  value *score = named("score", current_score(job, mask));
  value *share = build_where(b, build_binary(b, ALU_LT, lanes_of(b, 88.3), score),
                             lanes_of(b, INFINITY), math_quick_exp(b, score));
  if (is_part(job, PART_SLOPE_SUM)) {
    value *slope = scratch_load(b, job->slopes.result, job->row, job->column, NULL);
    if (job->beside.sums.memory) scratch_store(b, job->beside.shares, job->row, job->column, share);
    slope = build_binary(b, ALU_SUB, slope, current_element(job, SLOPE_OFFSET, mask));
    share = build_binary(b, ALU_MUL, share, where_kept(job, slope, mask));
  }
  scratch_store(b, job->scores.result, job->row, job->column, share);
}

static void finish_scores(void *state, const expr *mask) {
  const attention_job *job = state;
  builder *b = job->b;
  value *score = current_score(job, mask);
  score = named("score", build_where(b, build_condition(b, mask), score, lanes_of(b, -INFINITY)));
  scratch_store(b, job->scores.result, job->row, job->column, score);
  build_assign(b, job->running, higher(b, score, job->running));
}

/* What earlier chunks added was relative to a lower peak. */
static void rescale_earlier(const attention_job *job, const expr *row, value *factor,
                            value *total) {
  builder *b = job->b;
  build_assign(b, total,
               build_binary(b, ALU_MUL, scratch_load(b, job->totals, row, b->lane, NULL), factor));
  if (is_part(job, PART_LOG_TOTAL)) return;
  const expr *column = along_columns(b, build_number(b, job->width->block));
  scratch_store(
      b, job->own.sums, row, column,
      build_binary(b, ALU_MUL, scratch_load(b, job->own.sums, row, column, NULL), factor));
  build_end(b);
}

static void share_out_row(attention_job *job) {
  builder *b = job->b;
  const expr *row = expr_add(job->tile.first, job->row);
  const expr *resumes = expr_nonnegative(expr_plus(job->chunk, -1));
  /* Starting from the lowest finite number, a row that is all masked so far gets shares of 0. */
  value *earlier = build_where(b, build_condition(b, resumes),
                               scratch_load(b, job->peaks, row, build_number(b, 0), resumes),
                               build_real(b, TN_F32, -0x1.fffffep127));
  job->running = build_accumulator(b, "peak", build_splat(b, earlier, b->lanes));
  job->column = along_columns(b, job->seen_count);
  build_whole_or_masked(b, expr_less(job->column, job->seen_count), finish_scores, job);
  build_end(b);
  value *peak = named("highest", build_all_lanes(b, higher, job->running));
  scratch_store(b, job->peaks, row, build_number(b, 0), peak);

  value *total = build_accumulator(b, "total", lanes_of(b, 0));
  build_if(b, resumes);
  rescale_earlier(job, row, math_quick_exp(b, build_binary(b, ALU_SUB, earlier, peak)), total);
  build_end(b);
  const expr *column = along_columns(b, job->seen_count);
  value *share = math_quick_exp(
      b,
      build_binary(b, ALU_SUB, scratch_load(b, job->scores.result, job->row, column, NULL), peak));
  scratch_store(b, job->scores.result, job->row, column, share);
  build_assign(b, total, build_binary(b, ALU_ADD, total, share));
  build_end(b);
  scratch_store(b, job->totals, row, b->lane, total);
}

static void find_seen_keys(attention_job *job) {
  builder *b = job->b;
  const expr *query = expr_add(job->rows.first, job->tile.first);
  span all = {key_number(job, build_number(b, 0)), key_number(job, job->key_count)};
  span seen =
      visible_keys(job->e, &job->batch, (span){query, expr_add(query, job->tile.rows)}, all);
  job->first_panel = expr_over(expr_sub(seen.first, all.first), job->key_axis->thread);
  job->seen_count = job->key_count;
  if (seen.first == all.first && seen.end == all.end) return;
  const expr *count = expr_sub(seen.end, key_number(job, seen_key(job, build_number(b, 0))));
  job->seen_count =
      build_let(b, "seen", expr_at_least(count, 0), build_number(b, job->key_axis->block + 1));
}

static void attend_to_chunk(attention_job *job) {
  builder *b = job->b;
  job->tile = build_row_tiles(b, job->query_axis, &job->rows);
  find_seen_keys(job);
  multiply_pairing(job, &job->scores);
  if (is_part(job, PART_SLOPE_SUM)) multiply_pairing(job, &job->slopes);
  job->row = build_range(b, "row", job->tile.rows);
  if (is_normalised(job)) {
    share_out_row(job);
  } else {
    job->column = along_columns(b, job->seen_count);
    build_whole_or_masked(b, expr_less(job->column, job->seen_count), finish_plain_shares, job);
    build_end(b);
  }
  build_end(b);
  if (!is_part(job, PART_LOG_TOTAL)) multiply_weighing(job, &job->own);
  if (job->beside.sums.memory) multiply_weighing(job, &job->beside);
  build_end(b);
}

/* ---- Results */

static value *normalise(const attention_job *job, value *sum) {
  builder *b = job->b;
  value *is_sound =
      job->whole->as.attention.zero_void_rows
          ? build_binary(b, ALU_LT, job->running, build_real(b, TN_F32, INFINITY))
          : build_condition(b, expr_nonnegative(expr_plus(job->key_axis->extent, -1)));
  return build_where(b, is_sound, build_binary(b, ALU_MUL, sum, job->running), lanes_of(b, 0));
}

static void finish_vector(void *state, const expr *mask) {
  const attention_job *job = state;
  value *sum = scratch_load(job->b, job->own.sums, job->row, job->column, NULL);
  position point = matrix_position(job, expr_add(job->rows.first, job->row), job->column);
  if (job->beside.sums.memory) {
    emitter_give(job->e, job->e->group->companion,
                 scratch_load(job->b, job->beside.sums, job->row, job->column, NULL));
  }
  write_results(job->e, job->whole->op == OP_ATTENTION ? normalise(job, sum) : sum, &point, mask);
}

static void finish_rows(attention_job *job) {
  builder *b = job->b;
  job->row = build_range(b, "row", job->rows.count);
  value *total =
      build_lane_reduction(b, ALU_ADD, scratch_load(b, job->totals, job->row, b->lane, NULL));
  value *peak = scratch_load(b, job->peaks, job->row, build_number(b, 0), NULL);
  value *log_total = build_binary(b, ALU_ADD, peak, build_unary(b, ALU_LOG, total));
  if (is_part(job, PART_LOG_TOTAL)) {
    position point = matrix_position(job, expr_add(job->rows.first, job->row), build_number(b, 0));
    write_results(job->e, log_total, &point, NULL);
  } else {
    if (job->e->group->companion) emitter_give(job->e, job->e->group->companion, log_total);
    job->running = named("factor", build_binary(b, ALU_DIV, build_real(b, TN_F32, 1), total));
    job->column = along_columns(b, job->width->extent);
    build_whole_or_masked(b, expr_less(job->column, job->width->extent), finish_vector, job);
    build_end(b);
  }
  build_end(b);
}

static pairing declare_pairing(emitter *e, int left_input, const char *left, const char *right,
                               const char *result) {
  pairing made = {left_input, left_input + 1, .left = declare_scratch(e, left)};
  made.right = declare_scratch(e, right);
  made.result = declare_scratch(e, result);
  return made;
}

void generate_panel_attention(emitter *e) {
  builder *b = e->b;
  const tiled_axis *axes = e->plan->axes;
  attention_job job = {e, b, e->group->anchor, &axes[ROWS], &axes[COLUMNS], .width = &axes[WIDTH]};
  job.scores = declare_pairing(e, QUERIES, "queries", "keys", "scores");
  job.slopes = declare_pairing(e, SLOPE_LEFT, "lefts", "rights", "slopes");
  job.own = (weighing){VALUES, job.scores.result, .values = declare_scratch(e, "values")};
  job.own.sums = declare_scratch(e, "sums");
  job.beside =
      (weighing){SLOPE_RIGHT, job.slopes.result, .values = declare_scratch(e, "more_values")};
  job.beside.sums = declare_scratch(e, "more_sums");
  job.peaks = declare_scratch(e, "peaks");
  job.totals = declare_scratch(e, "totals");
  build_lanes(b, (int)job.key_axis->vector);
  find_share(&job);
  pack_queries(&job, &job.scores);
  if (is_part(&job, PART_SLOPE_SUM)) pack_queries(&job, &job.slopes);

  const tiled_axis *keys = job.key_axis;
  job.chunk = build_range(b, "chunk", expr_at_least(expr_ceil_over(keys->extent, keys->block), 1));
  job.key_count =
      expr_at_most(expr_sub(keys->extent, expr_times(job.chunk, keys->block)), keys->block);
  if (job.scores.right.memory) pack_keys(&job, &job.scores);
  if (job.slopes.right.memory) pack_keys(&job, &job.slopes);
  if (job.own.values.memory) pack_values(&job, &job.own);
  if (job.beside.values.memory) pack_values(&job, &job.beside);
  attend_to_chunk(&job);
  build_end(b);
  finish_rows(&job);
}
