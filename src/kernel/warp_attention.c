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

#define APPLY(op, x, y) build_binary(b, ALU_##op, x, y)
#define REAL(number) build_real(b, TN_F32, number)

static bool is_part(const node *x, attention_part which) {
  return x && x->op == OP_ATTENTION_PART && x->as.part.which == which;
}

static bool keeps_peaks(const attention_job *job) {
  return job->whole->op == OP_ATTENTION || is_part(job->whole, PART_LOG_TOTAL);
}

const expr *chunk_of(const attention_job *job, const expr *step) {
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

struct score_terms {
  value *keep, *bias, *offset; /* as they are if the key is visible */
  const expr *is_visible;
};

/* From here on the plan's key terms are those of this key of the chunk; NULL undoes that. */
static void give_key_terms(const attention_job *job, const expr *stage, const expr *key) {
  for (int i = 0; i < MOST_KEY_TERMS && job->key_terms[i].memory; i++) {
    const node *x = job->e->plan->key_terms[i].value;
    value *held = key ? scratch_load(job->b, job->key_terms[i], stage, key, NULL) : NULL;
    emitter_give(job->e, x, held ? from_memory(job->b, held, x->dtype) : NULL);
  }
}

const score_terms *read_terms(const attention_job *job, const expr *chunk, const expr *stage) {
  builder *b = job->b;
  score_terms *terms = NEW_ARRAY(b->memory, score_terms, score_count(job));
  emitter *e = job->e;
  const corner *first = &job->own.results.first;
  matrix all = operand_matrix(job->whole, SCORE_BIAS);
  for (int64_t i = 0; i < score_count(job); i++) {
    const expr *key = expr_tiled(chunk, job->keys.rows, key_of(job, i));
    const expr *exists = expr_less(key, all.columns);
    position at = matrix_position(&all, first->batch, job->clamped[i / 2 % 2], key);
    give_key_terms(job, stage, key_of(job, i));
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
  give_key_terms(job, NULL, NULL);
  return terms;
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
    value *score = build_where(b, terms[i].keep, scores[i], REAL(0));
    if (!scales_later) {
      value *bias = APPLY(MUL, terms[i].bias, REAL(1 / job->unit));
      score = build_multiply_add(b, score, REAL(scale / job->unit), bias);
    }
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

void scale_sums(const attention_job *job, value *const factors[2]) {
  for (int i = 0; i < job->own.results.held.count && keeps_peaks(job); i++) {
    value *sums = job->own.results.held.items[i].sums;
    build_assign(job->b, sums, build_binary(job->b, ALU_MUL, sums, factors[i % 2]));
  }
}

/* What earlier chunks added was relative to a lower peak. */
static value *raise_peak(const attention_job *job, int row, value *peak) {
  builder *b = job->b;
  value *fall = APPLY(SUB, job->peaks[row], peak);
  value *factor = exp2_of(b, APPLY(MUL, fall, REAL(job->unit * M_LOG2E)));
  build_assign(b, job->peaks[row], peak);
  build_assign(b, job->totals[row], APPLY(MUL, job->totals[row], factor));
  return factor;
}

/* For half types, (score - peak) * rate is one instruction, in which peak * rate is rounded. That
 * could overflow a share where the peak is huge; but there scores are too coarse for their rate to
 * matter, and a rate of 1 is exact. */
static value *exponent_of(const attention_job *job, value *score, value *peak) {
  builder *b = job->b;
  value *rate = REAL(job->unit * M_LOG2E);
  if (job->shares.memory) return APPLY(MUL, APPLY(SUB, score, peak), rate);
  value *is_usual = APPLY(LT, build_unary(b, ALU_ABS, peak), REAL(0x1p24 / job->unit));
  rate = build_where(b, is_usual, rate, REAL(1));
  return build_multiply_add(b, score, rate, APPLY(MUL, build_unary(b, ALU_NEG, peak), rate));
}

/* Each row has two chains of maxima, which do not wait for each other. */
static void raise_peaks(const attention_job *job, value **scores, value *factors[2]) {
  builder *b = job->b;
  value *peaks[] = {job->peaks[0], scores[1], job->peaks[1], scores[3]};
  for (int64_t i = 0; i < score_count(job); i++)
    peaks[i % 4] = peaks[i % 4] == scores[i] ? scores[i] : APPLY(MAX, peaks[i % 4], scores[i]);
  for (int64_t row = 0; row < 2; row++) {
    value *peak = across_row(b, ALU_MAX, APPLY(MAX, peaks[2 * row], peaks[2 * row + 1]));
    peaks[row] = named("highest", peak);
    factors[row] = raise_peak(job, (int)row, peak);
  }
  for (int64_t i = 0; i < score_count(job); i++)
    scores[i] = named("exponent", exponent_of(job, scores[i], peaks[i / 2 % 2]));
}

void find_exponents(attention_job *job, const expr *chunk, value **scores, const score_terms *terms,
                    value *factors[2]) {
  apply_terms(job, scores, terms);
  hide_keys(job, chunk, scores, terms);
  if (keeps_peaks(job)) raise_peaks(job, scores, factors);
}

void turn_into_shares(const attention_job *job, value **exponents) {
  builder *b = job->b;
  for (int64_t i = 0; i < score_count(job); i++) {
    value *total = job->totals[i / 2 % 2];
    exponents[i] = exp2_of(b, exponents[i]);
    if (keeps_peaks(job)) build_assign(b, total, APPLY(ADD, total, exponents[i]));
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

void start_chunk(const attention_job *job, const expr *stage, value **scores) {
  if (job->e->plan->axes[ROWS].vector == WARPGROUP_ROWS)
    build_effect(job->b, INTRINSIC_BEGIN_MATRICES, 0, NULL, 0);
  start_scores(job, &job->queries, &job->keys, stage, scores);
  if (job->lefts.ring.memory)
    start_scores(job, &job->lefts, &job->rights, stage, scores + score_count(job));
}

void await_sums(const attention_job *job, const weighted_sums *to) {
  if (to->strips.sums) await_product(job, to->strips.sums, to->strips.columns / 2, 0);
}

/* Each product runs while the arithmetic that does not need it is done. */
static void attend_to_visible(attention_job *job, const expr *chunk, const expr *stage) {
  int64_t count = score_count(job);
  const score_terms *terms = read_terms(job, chunk, stage);
  bool has_slopes = is_part(job->whole, PART_SLOPE_SUM);
  value **scores = create_sums(job->b, has_slopes ? 2 * count : count);
  value *factors[2] = {0};
  start_chunk(job, stage, scores);
  await_product(job, scores, count, has_slopes);
  find_exponents(job, chunk, scores, terms, factors);
  scale_sums(job, factors);
  turn_into_shares(job, scores);
  if (is_part(job->whole, PART_LOG_TOTAL)) return;
  if (job->beside.strips.sums) start_sums(job, &job->beside, stage, round_shares(job, scores));
  if (has_slopes) {
    await_product(job, scores + count, count, job->beside.strips.sums != NULL);
    weigh_by_slopes(job, scores, scores + count, terms);
  }
  start_sums(job, &job->own, stage, round_shares(job, scores));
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

void finish_block(attention_job *job) {
  for (int row = 0; row < 2 && keeps_peaks(job); row++) finish_row(job, row);
  arrange_sums(job, &job->own);
  if (job->beside.strips.sums) arrange_sums(job, &job->beside);
  for (int i = 0; i < job->beside.results.held.count; i++)
    job->own.results.held.items[i].beside = job->beside.results.held.items[i].sums;
  begin_results(&job->own.results);
  finish_results(&job->own.results);
}

/* ---- The block */

span keys_seen_by_any(const attention_job *job) {
  const tiled_axis *axes = job->e->plan->axes;
  position batch = {0};
  append_unflattened(&batch, job->whole->shape, 0, node_rank(job->whole) - 2,
                     expr_counter("batch", axes[BATCH].extent));
  const expr *query = expr_counter("query", axes[ROWS].extent);
  return visible_keys(job->e, &batch, (span){query, expr_plus(query, 1)},
                      (span){build_number(job->b, 0), axes[COLUMNS].extent});
}

corner enter_head(attention_job *job, const expr *batch, const expr *place) {
  const tiled_axis *axes = job->e->plan->axes;
  batch = build_let(job->b, "batch", batch, axes[BATCH].extent);
  job->batch = (position){0};
  append_unflattened(&job->batch, job->whole->shape, 0, node_rank(job->whole) - 2, batch);
  return (corner){batch, expr_times(place, axes[ROWS].block), build_number(job->b, 0)};
}

/* Under a causal mask the last queries have the most to do, so they go first. */
static corner place_block(attention_job *job) {
  builder *b = job->b;
  const tiled_axis *axes = job->e->plan->axes;
  const expr *blocks = expr_ceil_over(axes[ROWS].extent, axes[ROWS].block);
  const expr *index = build_block_index(b, expr_mul(axes[BATCH].extent, blocks));
  const expr *place = build_peel(b, "query_block", &index, blocks);
  if (keys_seen_by_any(job).end != axes[COLUMNS].extent)
    place = build_let(b, "query_block", expr_sub(expr_plus(blocks, -1), place), blocks);
  return enter_head(job, index, place);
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
  tile.map = NULL;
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
  for (int i = 0; i < MOST_KEY_TERMS && e->plan->key_terms[i].value; i++)
    job->key_terms[i] = declare_scratch(e, e->plan->key_terms[i].local);
}

attention_job declare_attention(emitter *e) {
  attention_job job = {e, e->b, .whole = e->group->anchor, .unit = 1,
                       .query_stage = build_number(e->b, 0)};
  declare_tiles(&job);
  return job;
}

const expr *find_chunks(attention_job *job, corner tile) {
  builder *b = job->b;
  int64_t length = job->keys.rows;
  job->all_chunks = expr_at_least(expr_ceil_over(job->keys.source.rows, length), 1);
  span seen =
      visible_keys(job->e, &job->batch, (span){tile.row, expr_plus(tile.row, job->queries.rows)},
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

void attend_to_chunk(attention_job *job, const expr *chunk, const expr *stage) {
  build_if(job->b, has_work(job, chunk));
  attend_to_visible(job, chunk, stage);
  build_end(job->b);
}

void begin_block(attention_job *job, corner first, crew workers, const expr *warp) {
  builder *b = job->b;
  create_weighted_sums(&job->own, job, first, workers, warp);
  if (is_part(job->e->group->companion, PART_WEIGHTED_SUM))
    create_weighted_sums(&job->beside, job, first, workers, warp);
  for (int row = 0; row < 2; row++) {
    /* Starting from the lowest finite number, a row that is all masked so far gets shares of 0. */
    job->peaks[row] = build_accumulator(b, "peak", REAL(-0x1.fffffep127));
    job->totals[row] = build_accumulator(b, "total", REAL(0));
    job->rows[row] = job->own.results.held.items[row].row;
    const expr *queries = job->queries.source.rows;
    const expr *query = expr_min(expr_add(first.row, job->rows[row]), expr_plus(queries, -1));
    job->clamped[row] = build_let(b, "query", query, queries);
  }
}

void generate_warp_attention(emitter *e) {
  builder *b = e->b;
  attention_job job = declare_attention(e);
  int warp_size = b->code->machine->warp_size;
  int64_t threads = job.queries.rows / WARP_ROWS * warp_size;
  crew workers = {build_thread_index(b, (int)threads), threads};
  corner first = place_block(&job);
  begin_block(&job, first, workers, build_uniform(b, "warp", expr_over(workers.member, warp_size)));
  fill_tile(e, &job.queries, job.query_stage, first, workers);
  if (job.lefts.ring.memory) fill_tile(e, &job.lefts, job.query_stage, first, workers);

  ring_turn turn = open_ring(e, find_chunks(&job, first), fill_chunk, &job);
  attend_to_chunk(&job, chunk_of(&job, turn.step), turn.stage);
  close_ring(e);
  finish_block(&job);
}
