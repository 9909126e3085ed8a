/* Attention on a GPU. The scores only ever exist in registers.
 *
 *   each block takes some queries of one head, and each warp 16 of them:
 *     for each chunk of keys, from a ring in shared memory:
 *       scores = queries x keys
 *       turn each row into shares, relative to its highest score so far
 *       sums += shares x values
 *     hand sums / total of shares to the group
 *
 * A thread holds parts of two rows, as matrix units deal them out, and four threads hold them
 * whole. Half types are multiplied by those units, and f32 in plain arithmetic.
 * The parts of its gradients are the same loop with other shares, or without the second product. */
#include <math.h>

#include "kernel/result_tile.h"
#include "lowered/math.h"

enum { SQUARE = 16, MOST_SCORES = 32 };

typedef struct attention_job {
  emitter *e;
  builder *b;
  const node *whole;
  shared_tile queries, keys, values;
  shared_tile lefts, rights; /* only for a sum of slopes */
  scratch shares;            /* only for plain arithmetic */
  result_tile results;
  sum_strips sums;
  value *peaks[2], *totals[2];
  const expr *rows[2]; /* within the block */
} attention_job;

#define APPLY(op, x, y) build_binary(b, ALU_##op, x, y)

static bool is_part(const attention_job *job, attention_part which) {
  return job->whole->op == OP_ATTENTION_PART && job->whole->as.part.which == which;
}

static int64_t score_count(const attention_job *job) {
  return job->keys.rows / 2;
}

/* Within the chunk, of one of this thread's scores. */
static const expr *key_of(const attention_job *job, int64_t score) {
  return expr_plus(expr_times(expr_modulo(job->sums.lane, 4), 2), score / 4 * 8 + score % 2);
}

static void fill_chunk(void *state, const expr *chunk, const expr *stage) {
  const attention_job *job = state;
  const expr *batch = job->results.first.batch;
  const expr *key = expr_times(chunk, job->keys.rows);
  const expr *zero = build_number(job->b, 0);
  fill_tile(job->e, &job->keys, stage, (corner){batch, key, zero}, job->results.workers);
  if (is_part(job, PART_SLOPE_SUM)) {
    fill_tile(job->e, &job->rights, stage, (corner){batch, key, zero}, job->results.workers);
  }
  if (is_part(job, PART_LOG_TOTAL)) return;
  fill_tile(job->e, &job->values, stage, (corner){batch, zero, key}, job->results.workers);
}

/* ---- The two products, on a warp's matrix unit */

static void score_by_warps(const attention_job *job, const shared_tile *lefts,
                           const shared_tile *rights, const expr *stage, value **scores) {
  builder *b = job->b;
  const expr *lane = job->sums.lane;
  for (int64_t depth = 0; depth < job->keys.depth; depth += SQUARE) {
    value *left = load_fragments(b, lefts, build_number(b, 0), job->sums.first_row, depth, lane);
    for (int64_t key = 0; key < job->keys.rows; key += SQUARE) {
      value *right = load_fragments(b, rights, stage, build_number(b, key), depth, lane);
      multiply_fragments(b, job->keys.source.value->dtype, scores + key / 2, left, right);
    }
  }
}

/* Rounded in pairs, the sums of one product are the left fragments of the next. */
static value **round_shares(const attention_job *job, value **shares) {
  bool is_bf16 = job->values.source.value->dtype == TN_BF16;
  custom_call pack = {is_bf16 ? INTRINSIC_PACK_BF16 : INTRINSIC_PACK_F16, 0};
  value **pairs = NEW_ARRAY(job->b->memory, value *, score_count(job) / 2);
  for (int64_t i = 0; i < score_count(job) / 2; i++) {
    pairs[i] =
        named("pair", build_custom(job->b, pack, (value_type){TN_U32, 1}, shares + 2 * i, 2));
  }
  return pairs;
}

static void sum_by_warps(const attention_job *job, const expr *stage, value **shares) {
  builder *b = job->b;
  value **pairs = round_shares(job, shares);
  for (int64_t key = 0; key < job->keys.rows; key += SQUARE) {
    for (int64_t column = 0; column < job->sums.columns; column += SQUARE) {
      value *right =
          load_fragments(b, &job->values, stage, build_number(b, column), key, job->sums.lane);
      multiply_fragments(b, job->values.source.value->dtype, job->sums.sums + column / 2,
                         build_vector(b, pairs + key / 4, 4), right);
    }
  }
}

/* ---- On a warpgroup's */

static void await_products(builder *b, value **sums, int64_t count) {
  build_effect(b, INTRINSIC_COMMIT_MATRICES, 0, NULL, 0);
  build_effect(b, INTRINSIC_AWAIT_MATRICES, 0, sums, (int)count);
}

static void score_by_warpgroup(const attention_job *job, const shared_tile *lefts,
                               const shared_tile *rights, const expr *stage, value **scores) {
  builder *b = job->b;
  const expr *zero = build_number(b, 0);
  matrix_step step = {WARPGROUP_ROWS,  (int)job->keys.rows, SQUARE, job->keys.source.value->dtype,
                      place_of(lefts), place_of(rights)};
  build_effect(b, INTRINSIC_BEGIN_MATRICES, 0, scores, (int)score_count(job));
  for (int64_t depth = 0; depth < job->keys.depth; depth += SQUARE) {
    value *left = describe_slice(b, lefts, zero, zero, depth);
    multiply_slices(b, step, scores, left, describe_slice(b, rights, stage, zero, depth));
  }
  await_products(b, scores, score_count(job));
}

static void sum_by_warpgroup(const attention_job *job, const expr *stage, value **shares) {
  builder *b = job->b;
  matrix_step step = {WARPGROUP_ROWS, (int)job->sums.columns,
                      SQUARE,         job->values.source.value->dtype,
                      IN_REGISTERS,   place_of(&job->values)};
  value **pairs = round_shares(job, shares);
  int count = step.columns / 2;
  value **read = NEW_ARRAY(b->memory, value *, count + score_count(job) / 2);
  for (int i = 0; i < count + score_count(job) / 2; i++)
    read[i] = i < count ? job->sums.sums[i] : pairs[i - count];
  build_effect(b, INTRINSIC_BEGIN_MATRICES, 0, read, count + (int)score_count(job) / 2);
  for (int64_t key = 0; key < job->keys.rows; key += SQUARE) {
    value *right = describe_slice(b, &job->values, stage, build_number(b, 0), key);
    multiply_slices(b, step, job->sums.sums, build_vector(b, pairs + key / 4, 4), right);
  }
  await_products(b, job->sums.sums, count);
}

/* ---- And in plain arithmetic */

static value *load_piece(builder *b, const shared_tile *from, const expr *stage, const expr *row,
                         const expr *depth) {
  return build_load(b, from->ring.memory,
                    expr_add(tile_offset(b, from, stage, row, depth), b->lane), NULL);
}

static void add_product(builder *b, value *sum, value *x, value *y) {
  build_assign(b, sum, build_multiply_add(b, x, y, sum));
}

static void score_plainly(const attention_job *job, const shared_tile *lefts,
                          const shared_tile *rights, const expr *stage, value **scores) {
  builder *b = job->b;
  build_lanes(b, 4);
  const expr *pieces = expr_ceil_over(job->keys.source.columns, b->lanes);
  const expr *depth = expr_times(build_unrolled_range(b, "piece", pieces, 2), b->lanes);
  value *queries[2];
  for (int row = 0; row < 2; row++)
    queries[row] = load_piece(b, lefts, build_number(b, 0), job->rows[row], depth);
  for (int64_t i = 0; i < score_count(job); i++) {
    if (i / 2 % 2) continue;
    value *key = load_piece(b, rights, stage, key_of(job, i), depth);
    for (int j = 0; j < 2 * b->lanes; j++) {
      add_product(b, scores[i + j % 2 * INT64_C(2)], build_extract(b, queries[j % 2], j / 2),
                  build_extract(b, key, j / 2));
    }
  }
  build_end(b);
}

/* Each thread takes the columns that it will store. */
static void sum_plainly(const attention_job *job, const expr *stage, value **shares) {
  builder *b = job->b;
  for (int64_t i = 0; i < score_count(job); i++)
    scratch_store(b, job->shares, job->rows[i / 2 % 2], key_of(job, i), shares[i]);
  build_sync(b, SYNC_BARRIER, SCOPE_WARP);
  const expr *key = build_unrolled_range(b, "key", build_number(b, job->keys.rows), 4);
  for (int i = 0; i < job->results.held.count; i += 2) {
    const result_vector *upper = &job->results.held.items[i];
    value *own[] = {scratch_load(b, job->shares, upper[0].row, key, NULL),
                    scratch_load(b, job->shares, upper[1].row, key, NULL)};
    for (int first = 0; first < upper->sums->type.lanes; first += b->lanes) {
      value *piece = load_piece(b, &job->values, stage, expr_plus(upper->column, first), key);
      for (int j = 0; j < 2 * b->lanes; j++) {
        add_product(b, build_extract(b, upper[j % 2].sums, first + j / 2), own[j % 2],
                    build_extract(b, piece, j / 2));
      }
    }
  }
  build_end(b);
}

/* ---- The softmax */

typedef struct score_terms {
  value *keep, *bias, *offset;
} score_terms;

/* A key past the last has a score of 0, and gets a bias that masks it. */
static void read_terms(const attention_job *job, const expr *chunk, score_terms *terms) {
  builder *b = job->b;
  matrix all = operand_matrix(job->whole, SCORE_BIAS);
  const expr *queries[2];
  for (int row = 0; row < 2; row++) {
    const expr *query = expr_add(job->results.first.row, job->rows[row]);
    queries[row] = build_let(b, "query", expr_min(query, expr_plus(all.rows, -1)), all.rows);
  }
  for (int64_t i = 0; i < score_count(job); i++) {
    const expr *key = expr_tiled(chunk, job->keys.rows, key_of(job, i));
    const expr *exists = expr_less(key, all.columns);
    position at = matrix_position(&all, job->results.first.batch, queries[i / 2 % 2], key);
    value *bias = evaluate(job->e, all.value, &at, exists);
    terms[i].bias =
        build_where(b, build_condition(b, exists), bias, build_real(b, TN_F32, -INFINITY));
    terms[i].keep = evaluate(job->e, job->whole->inputs[SCORE_KEEP], &at, exists);
    if (!is_part(job, PART_SLOPE_SUM)) continue;
    terms[i].offset = evaluate(job->e, job->whole->inputs[SLOPE_OFFSET], &at, exists);
    terms[i].keep = APPLY(AND, terms[i].keep, build_condition(b, exists));
  }
}

static value *across_row(builder *b, alu_op alu, value *x) {
  for (int distance = 1; distance <= 2; distance *= 2)
    x = build_binary(b, alu, x, build_shuffle_xor(b, x, distance));
  return x;
}

/* What earlier chunks added was relative to a lower peak. */
static void raise_peak(const attention_job *job, int row, value *peak) {
  builder *b = job->b;
  value *factor = named("factor", math_quick_exp(b, APPLY(SUB, job->peaks[row], peak)));
  build_assign(b, job->peaks[row], peak);
  build_assign(b, job->totals[row], APPLY(MUL, job->totals[row], factor));
  for (int i = row; i < job->results.held.count; i += 2) {
    value *sums = job->results.held.items[i].sums;
    build_assign(b, sums, APPLY(MUL, sums, factor));
  }
}

static value **multiply_rows_by_keys(const attention_job *job, const shared_tile *lefts,
                                     const shared_tile *rights, const expr *stage) {
  value **products = create_sums(job->b, score_count(job));
  int64_t rows = job->e->plan->axes[ROWS].vector;
  (rows == WARPGROUP_ROWS ? score_by_warpgroup
   : rows == WARP_ROWS    ? score_by_warps
                          : score_plainly)(job, lefts, rights, stage, products);
  return products;
}

static value **make_scores(const attention_job *job, const expr *stage, const score_terms *terms) {
  builder *b = job->b;
  const attributes *as = &job->whole->as;
  value *scale =
      build_real(b, TN_F32, job->whole->op == OP_ATTENTION ? as->attention.scale : as->part.scale);
  value **scores = multiply_rows_by_keys(job, &job->queries, &job->keys, stage);
  for (int64_t i = 0; i < score_count(job); i++) {
    value *score =
        build_where(b, terms[i].keep, APPLY(MUL, scores[i], scale), build_real(b, TN_F32, 0));
    scores[i] = named("score", APPLY(ADD, score, terms[i].bias));
  }
  return scores;
}

static void turn_into_plain_shares(const attention_job *job, value **scores, const expr *stage,
                                   const score_terms *terms) {
  builder *b = job->b;
  for (int64_t i = 0; i < score_count(job); i++)
    scores[i] = named("share", math_quick_exp(b, scores[i]));
  if (!is_part(job, PART_SLOPE_SUM)) return;
  value **slopes = multiply_rows_by_keys(job, &job->lefts, &job->rights, stage);
  for (int64_t i = 0; i < score_count(job); i++) {
    value *slope = APPLY(SUB, slopes[i], terms[i].offset);
    scores[i] =
        APPLY(MUL, scores[i], build_where(b, terms[i].keep, slope, build_real(b, TN_F32, 0)));
  }
}

static void turn_into_shares(const attention_job *job, value **scores) {
  builder *b = job->b;
  value *peaks[] = {job->peaks[0], job->peaks[1]};
  for (int64_t i = 0; i < score_count(job); i++)
    peaks[i / 2 % 2] = APPLY(MAX, peaks[i / 2 % 2], scores[i]);
  for (int row = 0; row < 2; row++) {
    peaks[row] = named("highest", across_row(b, ALU_MAX, peaks[row]));
    raise_peak(job, row, peaks[row]);
  }
  for (int64_t i = 0; i < score_count(job); i++) {
    value *total = job->totals[i / 2 % 2];
    scores[i] = named("share", math_quick_exp(b, APPLY(SUB, scores[i], peaks[i / 2 % 2])));
    build_assign(b, total, APPLY(ADD, total, scores[i]));
  }
}

static void attend_to_chunk(const attention_job *job, ring_turn turn) {
  score_terms terms[MOST_SCORES] = {{0}};
  ENSURE(score_count(job) <= MOST_SCORES);
  read_terms(job, turn.step, terms);
  value **scores = make_scores(job, turn.stage, terms);
  if (job->whole->op == OP_ATTENTION || is_part(job, PART_LOG_TOTAL)) {
    turn_into_shares(job, scores);
  } else {
    turn_into_plain_shares(job, scores, turn.stage, terms);
  }
  if (is_part(job, PART_LOG_TOTAL)) return;
  int64_t rows = job->e->plan->axes[ROWS].vector;
  (rows == WARPGROUP_ROWS ? sum_by_warpgroup
   : rows == WARP_ROWS    ? sum_by_warps
                          : sum_plainly)(job, turn.stage, scores);
}

static void normalise_row(const attention_job *job, int row) {
  builder *b = job->b;
  value *total = across_row(b, ALU_ADD, job->totals[row]);
  value *factor = named("factor", APPLY(DIV, build_real(b, TN_F32, 1), total));
  value *is_sound = build_condition(b, expr_nonnegative(expr_plus(job->keys.source.rows, -1)));
  if (job->whole->as.attention.zero_void_rows)
    is_sound = APPLY(LT, factor, build_real(b, TN_F32, INFINITY));
  for (int i = row; i < job->results.held.count; i += 2) {
    value *sums = job->results.held.items[i].sums;
    build_assign(b, sums,
                 build_where(b, is_sound, APPLY(MUL, sums, factor), build_real(b, TN_F32, 0)));
  }
}

static void take_log_total(const attention_job *job, int row) {
  builder *b = job->b;
  value *total = across_row(b, ALU_ADD, job->totals[row]);
  build_assign(b, job->results.held.items[row].sums,
               APPLY(ADD, job->peaks[row], build_unary(b, ALU_LOG, total)));
}

/* Whether the threads that multiply together have queries, and a causal or banded mask leaves them
 * any of a chunk's keys. */
static const expr *has_work(const attention_job *job, const expr *chunk) {
  int64_t count = larger(job->e->plan->axes[ROWS].vector, WARP_ROWS);
  const expr *query =
      expr_tiled(expr_over(job->sums.first_row, count), count, job->results.first.row);
  const expr *key = expr_times(chunk, job->keys.rows);
  position batch = {0};
  append_unflattened(&batch, job->whole->shape, 0, node_rank(job->whole) - 2,
                     job->results.first.batch);
  span seen = visible_keys(job->e, &batch, (span){query, expr_plus(query, count)},
                           (span){key, expr_plus(key, job->keys.rows)});
  return expr_both(expr_less(query, job->queries.source.rows), expr_less(seen.first, seen.end));
}

static void find_share(attention_job *job) {
  builder *b = job->b;
  const tiled_axis *axes = job->e->plan->axes;
  int warp_size = b->code->machine->warp_size;
  int64_t threads = axes[ROWS].block / SQUARE * warp_size;
  const expr *thread = build_thread_index(b, (int)threads);
  const expr *blocks = expr_ceil_over(axes[ROWS].extent, axes[ROWS].block);
  const expr *index = build_block_index(b, expr_mul(axes[BATCH].extent, blocks));
  const expr *first_query =
      expr_times(build_peel(b, "query_block", &index, blocks), axes[ROWS].block);
  corner first = {build_let(b, "batch", index, axes[BATCH].extent), first_query,
                  build_number(b, 0)};
  job->results = (result_tile){job->e, first, .workers = {thread, threads}};
  job->sums =
      (sum_strips){create_sums(b, axes[WIDTH].block / 2),
                   1,
                   SQUARE,
                   axes[WIDTH].block,
                   expr_times(build_uniform(b, "warp", expr_over(thread, warp_size)), SQUARE),
                   first.column,
                   expr_modulo(thread, warp_size)};
  hold_strips(&job->results, &job->sums);
  ENSURE(job->results.held.items);
}

void generate_warp_attention(emitter *e) {
  builder *b = e->b;
  attention_job job = {e, b, .whole = e->group->anchor};
  job.queries = declare_tile(e, "queries", QUERIES, ROWS, DEPTH);
  job.keys = declare_tile(e, "keys", KEYS, COLUMNS, DEPTH);
  job.values = declare_tile(e, "values", VALUES, WIDTH, COLUMNS);
  job.shares = declare_scratch(e, "shares");
  find_share(&job);
  for (int row = 0; row < 2; row++) {
    /* Starting from the lowest finite number, a row that is all masked so far gets shares of 0. */
    job.peaks[row] = build_accumulator(b, "peak", build_real(b, TN_F32, -0x1.fffffep127));
    job.totals[row] = build_accumulator(b, "total", build_real(b, TN_F32, 0));
    job.rows[row] = job.results.held.items[row].row;
  }
  fill_tile(e, &job.queries, build_number(b, 0), job.results.first, job.results.workers);

  if (is_part(&job, PART_SLOPE_SUM)) {
    job.lefts = declare_tile(e, "lefts", SLOPE_LEFT, ROWS, DEPTH);
    job.rights = declare_tile(e, "rights", SLOPE_RIGHT, COLUMNS, DEPTH);
    fill_tile(e, &job.lefts, build_number(b, 0), job.results.first, job.results.workers);
  }

  const expr *chunks = expr_at_least(expr_ceil_over(job.keys.source.rows, job.keys.rows), 1);
  ring_turn turn = open_ring(e, chunks, fill_chunk, &job);
  build_if(b, has_work(&job, turn.step));
  attend_to_chunk(&job, turn);
  build_end(b);
  close_ring(e);

  for (int row = 0; row < 2; row++) {
    if (job.whole->op == OP_ATTENTION) normalise_row(&job, row);
    if (is_part(&job, PART_LOG_TOTAL)) take_log_total(&job, row);
  }
  if (!job.shares.memory && !is_part(&job, PART_LOG_TOTAL))
    arrange_strips(&job.results, &job.sums, job.values.is_interleaved);
  begin_results(&job.results);
  finish_results(&job.results);
}
