/* The products of attention on a GPU, in three ways. */
#include "kernel/warp_attention.h"

enum { SQUARE = 16 };

const expr *key_of(const attention_job *job, int64_t score) {
  return expr_plus(expr_times(expr_modulo(job->own.strips.lane, 4), 2), score / 4 * 8 + score % 2);
}

/* ---- On a warp's matrix unit */

static void score_by_warps(const attention_job *job, const shared_tile *lefts,
                           const shared_tile *rights, const expr *stage, value **scores) {
  builder *b = job->b;
  const expr *lane = job->own.strips.lane;
  for (int64_t depth = 0; depth < job->keys.depth; depth += SQUARE) {
    value *left =
        load_fragments(b, lefts, build_number(b, 0), job->own.strips.first_row, depth, lane);
    for (int64_t key = 0; key < job->keys.rows; key += SQUARE) {
      value *right = load_fragments(b, rights, stage, build_number(b, key), depth, lane);
      multiply_fragments(b, job->keys.source.value->dtype, scores + key / 2, left, right);
    }
  }
}

/* Rounded in pairs, the sums of one product are the left fragments of the next. */
value **round_shares(const attention_job *job, value **shares) {
  if (job->shares.memory) return shares;
  bool is_bf16 = job->keys.source.value->dtype == TN_BF16;
  custom_call pack = {is_bf16 ? INTRINSIC_PACK_BF16 : INTRINSIC_PACK_F16, 0};
  value **pairs = NEW_ARRAY(job->b->memory, value *, score_count(job) / 2);
  for (int64_t i = 0; i < score_count(job) / 2; i++) {
    pairs[i] =
        named("pair", build_custom(job->b, pack, (value_type){TN_U32, 1}, shares + 2 * i, 2));
  }
  return pairs;
}

static void sum_by_warps(const attention_job *job, const weighted_sums *to, const expr *stage,
                         value **pairs) {
  builder *b = job->b;
  for (int64_t key = 0; key < job->keys.rows; key += SQUARE) {
    for (int64_t column = 0; column < to->strips.columns; column += SQUARE) {
      value *right =
          load_fragments(b, &to->values, stage, build_number(b, column), key, job->own.strips.lane);
      multiply_fragments(b, job->keys.source.value->dtype, to->strips.sums + column / 2,
                         build_vector(b, pairs + key / 4, 4), right);
    }
  }
}

/* ---- On a warpgroup's */

static void score_by_warpgroup(const attention_job *job, const shared_tile *lefts,
                               const shared_tile *rights, const expr *stage, value **scores) {
  builder *b = job->b;
  const expr *zero = build_number(b, 0);
  const expr *first_row =
      expr_times(expr_over(job->own.strips.first_row, WARPGROUP_ROWS), WARPGROUP_ROWS);
  matrix_step step = {WARPGROUP_ROWS,  (int)job->keys.rows, SQUARE, job->keys.source.value->dtype,
                      place_of(lefts), place_of(rights),    true};
  for (int64_t depth = 0; depth < job->keys.depth; depth += SQUARE) {
    value *left = describe_slice(b, lefts, job->query_stage, first_row, depth);
    multiply_slices(b, step, scores, left, describe_slice(b, rights, stage, zero, depth));
    step.replaces = false;
  }
  build_effect(b, INTRINSIC_COMMIT_MATRICES, 0, NULL, 0);
}

static void sum_by_warpgroup(const attention_job *job, const weighted_sums *to, const expr *stage,
                             value **pairs) {
  builder *b = job->b;
  matrix_step step = {
      WARPGROUP_ROWS, (int)to->strips.columns, SQUARE, job->keys.source.value->dtype,
      IN_REGISTERS,   place_of(&to->values),   false};
  int count = step.columns / 2;
  value **read = NEW_ARRAY(b->memory, value *, count + score_count(job) / 2);
  for (int i = 0; i < count + score_count(job) / 2; i++)
    read[i] = i < count ? to->strips.sums[i] : pairs[i - count];
  build_effect(b, INTRINSIC_BEGIN_MATRICES, 0, read, count + (int)score_count(job) / 2);
  for (int64_t key = 0; key < job->keys.rows; key += SQUARE) {
    value *right = describe_slice(b, &to->values, stage, build_number(b, 0), key);
    multiply_slices(b, step, to->strips.sums, build_vector(b, pairs + key / 4, 4), right);
  }
  build_effect(b, INTRINSIC_COMMIT_MATRICES, 0, NULL, 0);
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
static void sum_plainly(const attention_job *job, const weighted_sums *to, const expr *stage,
                        value **shares) {
  builder *b = job->b;
  build_sync(b, SYNC_BARRIER, SCOPE_WARP);
  for (int64_t i = 0; i < score_count(job); i++)
    scratch_store(b, job->shares, job->rows[i / 2 % 2], key_of(job, i), shares[i]);
  build_sync(b, SYNC_BARRIER, SCOPE_WARP);
  const expr *key = build_unrolled_range(b, "key", build_number(b, job->keys.rows), 4);
  for (int i = 0; i < to->results.held.count; i += 2) {
    const result_vector *upper = &to->results.held.items[i];
    value *own[] = {scratch_load(b, job->shares, upper[0].row, key, NULL),
                    scratch_load(b, job->shares, upper[1].row, key, NULL)};
    for (int first = 0; first < upper->sums->type.lanes; first += b->lanes) {
      value *piece = load_piece(b, &to->values, stage, expr_plus(upper->column, first), key);
      for (int j = 0; j < 2 * b->lanes; j++) {
        add_product(b, build_extract(b, upper[j % 2].sums, first + j / 2), own[j % 2],
                    build_extract(b, piece, j / 2));
      }
    }
  }
  build_end(b);
}

/* ---- Whichever the plan has */

static int64_t rows_per_step(const attention_job *job) {
  return job->e->plan->axes[ROWS].vector;
}

void start_scores(const attention_job *job, const shared_tile *lefts, const shared_tile *rights,
                  const expr *stage, value **scores) {
  (rows_per_step(job) == WARPGROUP_ROWS ? score_by_warpgroup
   : rows_per_step(job) == WARP_ROWS    ? score_by_warps
                                        : score_plainly)(job, lefts, rights, stage, scores);
}

void start_sums(const attention_job *job, const weighted_sums *to, const expr *stage,
                value **rounded) {
  (rows_per_step(job) == WARPGROUP_ROWS ? sum_by_warpgroup
   : rows_per_step(job) == WARP_ROWS    ? sum_by_warps
                                        : sum_plainly)(job, to, stage, rounded);
}

void await_product(const attention_job *job, value **sums, int64_t count, int later) {
  if (rows_per_step(job) == WARPGROUP_ROWS)
    build_effect(job->b, INTRINSIC_AWAIT_MATRICES, later, sums, (int)count);
}
