/* Attention on a GPU. The scores only ever exist in registers.
 *
 *   each block takes some queries of one head, and each warp 16 of them:
 *     for each chunk of the keys that they may see, from a ring in shared memory:
 *       scores = queries x keys
 *       turn each row into shares, relative to its highest score so far
 *       sums += shares x values
 *     hand sums / total of shares to the group
 *
 * The parts of its gradients are the same loop with other shares, or without the second product.
 * One of them may accompany the anchor, and use the same shares. */
#include "kernel/warp_attention.h"

#include <math.h>

enum { MOST_SCORES = 64 };

#define APPLY(op, x, y) build_binary(b, ALU_##op, x, y)
#define REAL(number) build_real(b, TN_F32, number)

static bool is_part(const node *x, attention_part which) {
  return x && x->op == OP_ATTENTION_PART && x->as.part.which == which;
}

static bool keeps_peaks(const attention_job *job) {
  return job->whole->op == OP_ATTENTION || is_part(job->whole, PART_LOG_TOTAL);
}

static const expr *chunk_of(const attention_job *job, const expr *step) {
  return build_let(job->b, "chunk", expr_add(job->first_chunk, step), job->all_chunks);
}

static void fill_chunk(void *state, const expr *step, const expr *stage) {
  const attention_job *job = state;
  const result_tile *results = &job->own.results;
  const expr *key = expr_times(chunk_of(job, step), job->keys.rows);
  const expr *zero = build_number(job->b, 0);
  corner first = {results->first.batch, key, zero};
  fill_tile(job->e, &job->keys, stage, first, results->workers);
  if (job->rights.ring.memory) fill_tile(job->e, &job->rights, stage, first, results->workers);
  if (job->own.values.ring.memory == job->keys.ring.memory) return;
  fill_tile(job->e, &job->own.values, stage, (corner){first.batch, zero, key}, results->workers);
}

/* ---- Scores. A mask that positions decide is kept apart from the rest of the bias, since most
 * chunks lie wholly on one side of it. */

typedef struct score_terms {
  value *keep, *bias, *offset; /* as they are if the key is visible */
  const expr *is_visible;
} score_terms;

static void read_terms(const attention_job *job, const expr *chunk, score_terms *terms) {
  builder *b = job->b;
  emitter *e = job->e;
  const corner *first = &job->own.results.first;
  matrix all = operand_matrix(job->whole, SCORE_BIAS);
  const expr *queries[2];
  for (int row = 0; row < 2; row++) {
    const expr *query = expr_add(first->row, job->rows[row]);
    queries[row] = build_let(b, "query", expr_min(query, expr_plus(all.rows, -1)), all.rows);
  }
  for (int64_t i = 0; i < score_count(job); i++) {
    const expr *key = expr_tiled(chunk, job->keys.rows, key_of(job, i));
    const expr *exists = expr_less(key, all.columns);
    position at = matrix_position(&all, first->batch, queries[i / 2 % 2], key);
    terms[i].keep = evaluate(e, job->whole->inputs[SCORE_KEEP], &at, exists);
    if (is_part(job->whole, PART_SLOPE_SUM)) {
      terms[i].offset = evaluate(e, job->whole->inputs[SLOPE_OFFSET], &at, exists);
      terms[i].offset = build_where(b, build_condition(b, exists), terms[i].offset, REAL(0));
    }
    e->assumed = key_is_visible(e, &at);
    terms[i].bias = evaluate(e, all.value, &at, exists);
    terms[i].is_visible = expr_both(e->assumed, exists);
    e->assumed = NULL;
  }
}

static bool adds_nothing(const score_terms *terms) {
  return terms->bias->opcode == INSTR_CONSTANT && terms->bias->as.constant.real == 0;
}

/* Scaling is left to the exponential, unless there is a bias to add. */
static void apply_terms(attention_job *job, value **scores, const score_terms *terms) {
  builder *b = job->b;
  const attributes *as = &job->whole->as;
  double scale = job->whole->op == OP_ATTENTION ? as->attention.scale : as->part.scale;
  bool scales_later = keeps_peaks(job) && scale > 0 && scale <= 1;
  for (int64_t i = 0; i < score_count(job); i++) scales_later &= adds_nothing(&terms[i]);
  job->unit = scales_later ? scale : keeps_peaks(job) ? 1 : M_LN2;
  for (int64_t i = 0; i < score_count(job); i++) {
    value *score = APPLY(MUL, scores[i], REAL(scale / job->unit));
    score = build_where(b, terms[i].keep, score, REAL(0));
    if (!scales_later) score = APPLY(ADD, score, APPLY(MUL, terms[i].bias, REAL(1 / job->unit)));
    build_assign(b, scores[i], score);
  }
}

static span keys_of_chunk(const attention_job *job, const expr *chunk) {
  const expr *key = expr_times(chunk, job->keys.rows);
  return (span){key, expr_plus(key, job->keys.rows)};
}

/* Those of the `count` neighbouring rows that this thread's are among. */
static span queries_around(const attention_job *job, int64_t count) {
  const expr *query =
      expr_tiled(expr_over(job->own.strips.first_row, count), count, job->own.results.first.row);
  return (span){query, expr_plus(query, count)};
}

static void hide_keys(const attention_job *job, const expr *chunk, value **scores,
                      const score_terms *terms) {
  builder *b = job->b;
  span keys = keys_of_chunk(job, chunk);
  const expr *is_whole =
      expr_both(keys_are_all_visible(job->e, &job->batch, queries_around(job, WARP_ROWS), keys),
                expr_nonnegative(expr_sub(job->keys.source.rows, keys.end)));
  build_if(b, expr_not(b->code->exprs, is_whole));
  for (int64_t i = 0; i < score_count(job); i++) {
    value *is_visible = build_condition(b, terms[i].is_visible);
    build_assign(b, scores[i], build_where(b, is_visible, scores[i], REAL(-INFINITY)));
  }
  build_end(b);
}

/* ---- Shares */

static value *exp2_of(builder *b, value *x) {
  return named("share", build_custom(b, (custom_call){INTRINSIC_QUICK_EXP2, 0}, x->type, &x, 1));
}

static value *across_row(builder *b, alu_op alu, value *x) {
  for (int distance = 1; distance <= 2; distance *= 2)
    x = build_binary(b, alu, x, build_shuffle_xor(b, x, distance));
  return x;
}

static void scale_row(const attention_job *job, int row, value *factor) {
  for (int i = row; i < job->own.results.held.count; i += 2) {
    value *sums = job->own.results.held.items[i].sums;
    build_assign(job->b, sums, build_binary(job->b, ALU_MUL, sums, factor));
  }
}

/* What earlier chunks added was relative to a lower peak. */
static void raise_peak(const attention_job *job, int row, value *peak) {
  builder *b = job->b;
  value *fall = APPLY(SUB, job->peaks[row], peak);
  value *factor = exp2_of(b, APPLY(MUL, fall, REAL(job->unit * M_LOG2E)));
  build_assign(b, job->peaks[row], peak);
  build_assign(b, job->totals[row], APPLY(MUL, job->totals[row], factor));
  scale_row(job, row, factor);
}

/* For half types, (score - peak) * rate is one instruction, in which peak * rate is rounded. That
 * could overflow a share where the peak is huge; but there scores are too coarse for their rate to
 * matter, and a rate of 1 is exact. */
static value *share_of(const attention_job *job, value *score, value *peak) {
  builder *b = job->b;
  value *rate = REAL(job->unit * M_LOG2E);
  if (job->shares.memory) return exp2_of(b, APPLY(MUL, APPLY(SUB, score, peak), rate));
  value *is_usual = APPLY(LT, build_unary(b, ALU_ABS, peak), REAL(0x1p24 / job->unit));
  rate = build_where(b, is_usual, rate, REAL(1));
  return exp2_of(
      b, build_multiply_add(b, score, rate, APPLY(MUL, build_unary(b, ALU_NEG, peak), rate)));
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
    scores[i] = share_of(job, scores[i], peaks[i / 2 % 2]);
    build_assign(b, total, APPLY(ADD, total, scores[i]));
  }
}

static void weigh_by_slopes(const attention_job *job, value **shares, value **slopes,
                            const score_terms *terms) {
  builder *b = job->b;
  for (int64_t i = 0; i < score_count(job); i++) {
    value *slope = APPLY(SUB, slopes[i], terms[i].offset);
    shares[i] = APPLY(MUL, shares[i], build_where(b, terms[i].keep, slope, REAL(0)));
  }
}

static void await_sums(const attention_job *job, const weighted_sums *to) {
  if (to->strips.sums) await_product(job, to->strips.sums, to->strips.columns / 2, 0);
}

/* Each product runs while the arithmetic that does not need it is done. */
static void attend_to_chunk(attention_job *job, const expr *chunk, const expr *stage) {
  builder *b = job->b;
  int64_t count = score_count(job);
  score_terms terms[MOST_SCORES] = {{0}};
  ENSURE(count > 0 && count <= MOST_SCORES);
  read_terms(job, chunk, terms);
  bool has_slopes = is_part(job->whole, PART_SLOPE_SUM);
  value **scores = create_scores(job, has_slopes ? 2 * count : count);
  value **slopes = has_slopes ? scores + count : NULL;
  start_scores(job, &job->queries, &job->keys, stage, scores);
  if (slopes) start_scores(job, &job->lefts, &job->rights, stage, slopes);
  await_product(job, scores, count, slopes != NULL);
  apply_terms(job, scores, terms);
  hide_keys(job, chunk, scores, terms);
  if (keeps_peaks(job)) turn_into_shares(job, scores);
  for (int64_t i = 0; i < count && !keeps_peaks(job); i++) scores[i] = exp2_of(b, scores[i]);
  if (is_part(job->whole, PART_LOG_TOTAL)) return;
  if (job->beside.strips.sums) start_sums(job, &job->beside, stage, scores);
  if (slopes) {
    await_product(job, slopes, count, job->beside.strips.sums != NULL);
    weigh_by_slopes(job, scores, slopes, terms);
  }
  start_sums(job, &job->own, stage, scores);
  await_sums(job, &job->own);
  await_sums(job, &job->beside);
}

/* ---- The end of a row */

static void normalise_row(const attention_job *job, int row, value *total) {
  builder *b = job->b;
  value *factor = named("factor", APPLY(DIV, REAL(1), total));
  value *is_sound = build_condition(b, expr_nonnegative(expr_plus(job->keys.source.rows, -1)));
  if (job->whole->as.attention.zero_void_rows) is_sound = APPLY(LT, factor, REAL(INFINITY));
  for (int i = row; i < job->own.results.held.count; i += 2) {
    value *sums = job->own.results.held.items[i].sums;
    build_assign(b, sums, build_where(b, is_sound, APPLY(MUL, sums, factor), REAL(0)));
  }
}

static void finish_row(const attention_job *job, int row) {
  builder *b = job->b;
  result_vector *held = job->own.results.held.items;
  value *total = across_row(b, ALU_ADD, job->totals[row]);
  value *log_total =
      APPLY(ADD, APPLY(MUL, job->peaks[row], REAL(job->unit)), build_unary(b, ALU_LOG, total));
  if (job->whole->op != OP_ATTENTION) {
    build_assign(b, held[row].sums, build_splat(b, log_total, held[row].sums->type.lanes));
    return;
  }
  normalise_row(job, row, total);
  for (int i = row; i < job->own.results.held.count; i += 2) held[i].beside = log_total;
}

static void arrange_sums(const attention_job *job, const weighted_sums *of) {
  if (job->shares.memory || is_part(job->whole, PART_LOG_TOTAL)) return;
  arrange_strips(&of->results, &of->strips, of->values.is_interleaved);
}

static void finish_block(attention_job *job) {
  for (int row = 0; row < 2 && keeps_peaks(job); row++) finish_row(job, row);
  arrange_sums(job, &job->own);
  if (job->beside.strips.sums) arrange_sums(job, &job->beside);
  for (int i = 0; i < job->beside.results.held.count; i++)
    job->own.results.held.items[i].beside = job->beside.results.held.items[i].sums;
  begin_results(&job->own.results);
  finish_results(&job->own.results);
}

/* ---- The block */

/* Under a causal mask the last queries have the most to do, so they go first. */
static corner place_block(attention_job *job) {
  builder *b = job->b;
  const tiled_axis *axes = job->e->plan->axes;
  const expr *blocks = expr_ceil_over(axes[ROWS].extent, axes[ROWS].block);
  const expr *index = build_block_index(b, expr_mul(axes[BATCH].extent, blocks));
  const expr *place = build_peel(b, "query_block", &index, blocks);
  const expr *batch = build_let(b, "batch", index, axes[BATCH].extent);
  append_unflattened(&job->batch, job->whole->shape, 0, node_rank(job->whole) - 2, batch);
  span keys = {build_number(b, 0), axes[COLUMNS].extent};
  if (expr_uses(visible_keys(job->e, &job->batch, (span){place, place}, keys).end, place))
    place = build_let(b, "query_block", expr_sub(expr_plus(blocks, -1), place), blocks);
  return (corner){batch, expr_times(place, axes[ROWS].block), keys.first};
}

static void create_weighted_sums(weighted_sums *made, const attention_job *job, corner first,
                                 crew workers, const expr *warp) {
  int64_t width = job->e->plan->axes[WIDTH].block;
  made->results = (result_tile){job->e, first, .workers = workers};
  made->strips = (sum_strips){create_sums(job->b, width / 2),
                              1,
                              WARP_ROWS,
                              width,
                              expr_times(warp, WARP_ROWS),
                              first.column,
                              expr_modulo(workers.member, job->b->code->machine->warp_size)};
  hold_strips(&made->results, &made->strips);
  ENSURE(made->results.held.items);
}

/* A tile of keys, or of the like, serves as values too. */
static shared_tile as_values(const attention_job *job, shared_tile tile) {
  tile.how.is_transposed = true;
  tile.depth = tile.rows;
  tile.rows = job->e->plan->axes[WIDTH].block;
  return tile;
}

static void declare_tiles(attention_job *job) {
  emitter *e = job->e;
  job->queries = declare_tile(e, "queries", QUERIES, ROWS, DEPTH);
  job->keys = declare_tile(e, "keys", KEYS, COLUMNS, DEPTH);
  job->own.values = plan_local(e->plan, "values")
                        ? declare_tile(e, "values", VALUES, WIDTH, COLUMNS)
                        : as_values(job, job->keys);
  if (is_part(job->whole, PART_SLOPE_SUM)) {
    job->lefts = declare_tile(e, "lefts", SLOPE_LEFT, ROWS, DEPTH);
    job->rights = declare_tile(e, "rights", SLOPE_RIGHT, COLUMNS, DEPTH);
    job->beside.values = as_values(job, job->rights);
  }
  job->shares = declare_scratch(e, "shares");
}

/* Returns how many there are, which is at least one. */
static const expr *find_chunks(attention_job *job) {
  builder *b = job->b;
  int64_t length = job->keys.rows;
  job->all_chunks = expr_at_least(expr_ceil_over(job->keys.source.rows, length), 1);
  span seen = visible_keys(job->e, &job->batch, queries_around(job, job->queries.rows),
                           (span){build_number(b, 0), job->keys.source.rows});
  const expr *first = expr_min(expr_over(seen.first, length), expr_plus(job->all_chunks, -1));
  job->first_chunk = build_let(b, "first_chunk", first, job->all_chunks);
  return expr_at_least(expr_sub(expr_ceil_over(seen.end, length), job->first_chunk), 1);
}

/* Whether the threads that multiply together have queries, and any of a chunk's keys to see. */
static const expr *has_work(const attention_job *job, const expr *chunk) {
  span queries = queries_around(job, larger(job->e->plan->axes[ROWS].vector, WARP_ROWS));
  span seen = visible_keys(job->e, &job->batch, queries, keys_of_chunk(job, chunk));
  return expr_both(expr_less(queries.first, job->queries.source.rows),
                   expr_less(seen.first, seen.end));
}

void generate_warp_attention(emitter *e) {
  builder *b = e->b;
  attention_job job = {e, b, .whole = e->group->anchor, .unit = 1};
  declare_tiles(&job);
  int warp_size = b->code->machine->warp_size;
  int64_t threads = job.queries.rows / WARP_ROWS * warp_size;
  crew workers = {build_thread_index(b, (int)threads), threads};
  corner first = place_block(&job);
  const expr *warp = build_uniform(b, "warp", expr_over(workers.member, warp_size));
  create_weighted_sums(&job.own, &job, first, workers, warp);
  if (is_part(e->group->companion, PART_WEIGHTED_SUM))
    create_weighted_sums(&job.beside, &job, first, workers, warp);
  for (int row = 0; row < 2; row++) {
    /* Starting from the lowest finite number, a row that is all masked so far gets shares of 0. */
    job.peaks[row] = build_accumulator(b, "peak", REAL(-0x1.fffffep127));
    job.totals[row] = build_accumulator(b, "total", REAL(0));
    job.rows[row] = job.own.results.held.items[row].row;
  }
  fill_tile(e, &job.queries, build_number(b, 0), first, workers);
  if (job.lefts.ring.memory) fill_tile(e, &job.lefts, build_number(b, 0), first, workers);

  ring_turn turn = open_ring(e, find_chunks(&job), fill_chunk, &job);
  const expr *chunk = chunk_of(&job, turn.step);
  build_if(b, has_work(&job, chunk));
  attend_to_chunk(&job, chunk, turn.stage);
  build_end(b);
  close_ring(e);
  finish_block(&job);
}
