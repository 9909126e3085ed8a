/* Attention of a few queries on a GPU, as when a model decodes: one pass over the keys and values,
 * straight from memory, in plain arithmetic.
 *
 *   each block or cluster takes a run of queries that share their keys:
 *     a few threads share a key, with a piece each, and keep several keys in flight:
 *       score = query . key, across those threads
 *       sums += exp(score - highest so far) * value
 *     join the parts of the warp, then those of the block, then those of the cluster
 */
#include <math.h>

#include "kernel/result_tile.h"

#define APPLY(op, x, y) build_binary(b, ALU_##op, x, y)
#define REAL(number) build_real(b, TN_F32, number)

/* What some of the keys come to for one query. Both sums are relative to exp(peak). */
typedef struct part {
  value *peak, *total, *sums;
} part;

typedef struct running_query {
  corner place; /* of this thread's piece */
  value *elements;
  part so_far;
} running_query;

typedef struct decoding_job {
  emitter *e;
  builder *b;
  const node *whole;
  const tiled_axis *axes;
  const expr *thread, *piece, *run, *rank;
  int64_t pieces; /* of a key */
  LIST(running_query) queries;
  span keys;
} decoding_job;

static corner place_query(const decoding_job *job, const expr *member, const expr *column) {
  const expr *number = expr_tiled(job->run, job->axes[ROWS].block, member);
  const expr *queries = job->axes[ROWS].extent;
  return (corner){expr_div(number, queries), expr_mod(number, queries), column};
}

/* With the lowest finite peak, keys that are all masked so far get shares of 0. */
static void place_queries(decoding_job *job) {
  builder *b = job->b;
  span all = {build_number(b, 0), job->axes[COLUMNS].extent};
  for (int64_t member = 0; member < job->axes[ROWS].block; member++) {
    corner place = place_query(job, build_number(b, member), expr_times(job->piece, b->lanes));
    part start = {build_accumulator(b, "peak", REAL(-0x1.fffffep127)),
                  build_accumulator(b, "total", REAL(0)),
                  build_accumulator(b, "acc", build_splat(b, REAL(0), b->lanes))};
    PUSH(b->memory, job->queries, (running_query){place, NULL, start});
    position batch = {0};
    append_unflattened(&batch, job->whole->shape, 0, node_rank(job->whole) - 2, place.batch);
    span seen = visible_keys(job->e, &batch, (span){place.row, expr_plus(place.row, 1)}, all);
    job->keys =
        member ? (span){expr_min(job->keys.first, seen.first), expr_max(job->keys.end, seen.end)}
               : seen;
  }
}

/* ---- Along the keys */

static matrix lines_of(const decoding_job *job, int input) {
  matrix operand = operand_matrix(job->whole, input);
  return input == VALUES ? matrix_flipped(operand) : operand;
}

static const expr *key_at(const decoding_job *job, const expr *turn, int64_t flight) {
  const tiled_axis *keys = &job->axes[COLUMNS];
  const expr *chunk = expr_tiled(turn, job->e->plan->split, job->rank);
  const expr *within =
      expr_plus(expr_over(job->thread, job->pieces), flight * keys->block / keys->thread);
  return expr_add(job->keys.first, expr_tiled(chunk, keys->block, within));
}

static corner line_at(const decoding_job *job, const expr *key) {
  corner first = place_query(job, build_number(job->b, 0), expr_times(job->piece, job->b->lanes));
  return (corner){first.batch, key, first.column};
}

/* The last kernel may still be writing there, but a cache cannot go stale. */
static void prefetch_first_keys(const decoding_job *job) {
  for (int64_t flight = 0; flight < job->axes[COLUMNS].thread; flight++) {
    corner line = line_at(job, key_at(job, build_number(job->b, 0), flight));
    for (int input = KEYS; input <= VALUES; input++) {
      matrix lines = lines_of(job, input);
      position at = matrix_position(&lines, line.batch, line.row, line.column);
      location found = locate(job->e, lines.value, &at, expr_less(line.row, job->keys.end));
      if (!found.memory) continue;
      build_if(job->b, expr_both(found.guard, expr_less(line.column, lines.columns)));
      build_prefetch(job->b, found.memory, found.index);
      build_end(job->b);
    }
  }
}

static value *share_of(builder *b, value *score, value *peak) {
  value *power = APPLY(MUL, APPLY(SUB, score, peak), REAL(M_LOG2E));
  return named("share",
               build_custom(b, (custom_call){INTRINSIC_QUICK_EXP2, 0}, power->type, &power, 1));
}

static value *score_key(const decoding_job *job, const running_query *query, const expr *key,
                        value *elements) {
  builder *b = job->b;
  value *score = build_across_warp(b, ALU_ADD, build_dot(b, query->elements, elements, REAL(0)), 1,
                                   job->pieces);
  matrix all = operand_matrix(job->whole, SCORE_BIAS);
  const expr *exists = expr_less(key, job->keys.end);
  position at = matrix_position(&all, query->place.batch, query->place.row, key);
  score = build_where(b, evaluate(job->e, job->whole->inputs[SCORE_KEEP], &at, exists),
                      APPLY(MUL, score, REAL(job->whole->as.attention.scale)), REAL(0));
  score = APPLY(ADD, score, evaluate(job->e, all.value, &at, exists));
  return named("score", build_where(b, build_condition(b, exists), score, REAL(-INFINITY)));
}

static part rescaled(builder *b, part old, value *peak) {
  value *factor = share_of(b, old.peak, peak);
  return (part){peak, APPLY(MUL, old.total, factor), APPLY(MUL, old.sums, factor)};
}

static void attend_to_turn(const decoding_job *job, const expr *turn) {
  builder *b = job->b;
  int64_t count = job->axes[COLUMNS].thread;
  struct flight {
    const expr *key;
    value *lines[VALUES + 1], *score;
  } *flights = NEW_ARRAY(b->memory, struct flight, count);
  for (int input = KEYS; input <= VALUES; input++) {
    matrix lines = lines_of(job, input);
    for (int64_t i = 0; i < count; i++) {
      const expr *key = flights[i].key = key_at(job, turn, i);
      flights[i].lines[input] =
          read_piece(job->e, &lines, line_at(job, key), expr_less(key, job->keys.end));
    }
  }
  FOR_EACH (query, job->queries) {
    value *peak = query->so_far.peak;
    for (int64_t i = 0; i < count; i++) {
      flights[i].score = score_key(job, query, flights[i].key, flights[i].lines[KEYS]);
      peak = APPLY(MAX, peak, flights[i].score);
    }
    part next = rescaled(b, query->so_far, peak);
    for (int64_t i = 0; i < count; i++) {
      value *share = share_of(b, flights[i].score, peak);
      next.total = APPLY(ADD, next.total, share);
      next.sums = build_multiply_add(b, share, flights[i].lines[VALUES], next.sums);
    }
    build_assign(b, query->so_far.peak, next.peak);
    build_assign(b, query->so_far.total, next.total);
    build_assign(b, query->so_far.sums, next.sums);
  }
}

/* ---- Joining. A row of shared memory holds a part: a header of its peak and total, then its sums.
 */

static void join_warp(const decoding_job *job, scratch warps) {
  builder *b = job->b;
  int warp_size = b->code->machine->warp_size;
  const expr *is_first =
      expr_less(expr_modulo(job->thread, warp_size), build_number(b, job->pieces));
  FOR_EACH (query, job->queries) {
    value *peak = build_across_warp(b, ALU_MAX, query->so_far.peak, job->pieces, warp_size);
    part own = rescaled(b, query->so_far, peak);
    own.total = build_across_warp(b, ALU_ADD, own.total, job->pieces, warp_size);
    own.sums = build_across_warp(b, ALU_ADD, own.sums, job->pieces, warp_size);
    const expr *row = expr_plus(expr_times(expr_over(job->thread, warp_size), job->queries.count),
                                query - job->queries.items);
    build_if(b, is_first);
    scratch_store(b, warps, row, expr_add(expr_plus(query->place.column, PART_HEADER), b->lane),
                  own.sums);
    build_if(b, expr_times(job->piece, -1));
    scratch_store(b, warps, row, build_number(b, 0), own.peak);
    scratch_store(b, warps, row, build_number(b, 1), own.total);
    build_end(b);
    build_end(b);
  }
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
}

static part join_parts(const decoding_job *job, scratch from, int64_t count, const expr *member,
                       const expr *column) {
  builder *b = job->b;
  part *parts = NEW_ARRAY(b->memory, part, count);
  value *peak = NULL;
  for (int64_t i = 0; i < count; i++) {
    const expr *row = expr_plus(member, i * job->queries.count);
    parts[i] =
        (part){scratch_load(b, from, row, build_number(b, 0), NULL),
               scratch_load(b, from, row, build_number(b, 1), NULL),
               scratch_load(b, from, row, expr_add(expr_plus(column, PART_HEADER), b->lane), NULL)};
    peak = peak ? APPLY(MAX, peak, parts[i].peak) : parts[i].peak;
  }
  part joined = rescaled(b, parts[0], peak);
  for (int64_t i = 1; i < count; i++) {
    part next = rescaled(b, parts[i], peak);
    joined = (part){peak, APPLY(ADD, joined.total, next.total), APPLY(ADD, joined.sums, next.sums)};
  }
  return joined;
}

static void send_to_first(const decoding_job *job, const depth_share *cluster, const expr *member,
                          const expr *place, value *four) {
  builder *b = job->b;
  const expr *row = expr_tiled(job->rank, job->queries.count, member);
  value *operands[7] = {
      build_address(b, cluster->partials.memory, expr_tiled(row, cluster->partials.pitch, place)),
      cluster->gate, build_integer(b, TN_I32, 0)};
  for (int lane = 0; lane < 4; lane++) operands[3 + lane] = build_extract(b, four, lane);
  build_effect(b, INTRINSIC_SEND, 0, operands, COUNT_OF(operands));
}

static void write_part(const decoding_job *job, part all, corner first) {
  builder *b = job->b;
  value *factor = named("factor", APPLY(DIV, REAL(1), all.total));
  value *is_sound =
      job->whole->as.attention.zero_void_rows
          ? APPLY(LT, factor, REAL(INFINITY))
          : build_condition(b, expr_nonnegative(expr_plus(job->axes[COLUMNS].extent, -1)));
  matrix results = result_matrix(job->whole);
  const expr *column = expr_add(first.column, b->lane);
  position at = matrix_position(&results, first.batch, first.row, column);
  write_results(job->e, build_where(b, is_sound, APPLY(MUL, all.sums, factor), REAL(0)), &at,
                expr_less(column, results.columns));
}

/* Now a thread has four sums of one query. */
static void join_block(const decoding_job *job, scratch warps, const depth_share *cluster) {
  builder *b = job->b;
  int64_t fours = job->axes[WIDTH].block / 4;
  build_lanes(b, 4);
  build_if(b, expr_less(job->thread, build_number(b, fours * job->queries.count)));
  const expr *member =
      build_let(b, "member", expr_over(job->thread, fours), build_number(b, job->queries.count));
  const expr *column = expr_times(expr_modulo(job->thread, fours), 4);
  part all = join_parts(job, warps, b->code->threads / b->code->machine->warp_size, member, column);
  if (job->e->plan->split > 1) {
    send_to_first(job, cluster, member, expr_plus(column, PART_HEADER), all.sums);
    build_if(b, expr_times(column, -1));
    send_to_first(job, cluster, member, build_number(b, 0),
                  build_vector(b, (value *[]){all.peak, all.total, REAL(0), REAL(0)}, PART_HEADER));
    build_end(b);
  }
  build_if(b, expr_nonnegative(expr_times(job->rank, -1)));
  if (job->e->plan->split > 1) {
    build_effect(b, INTRINSIC_AWAIT_GATE, 0,
                 (value *[]){cluster->gate, build_integer(b, TN_I32, 0)}, 2);
    all = join_parts(job, cluster->partials, job->e->plan->split, member, column);
  }
  write_part(job, all, place_query(job, member, column));
  build_end(b);
  build_end(b);
}

void generate_vector_attention(emitter *e) {
  builder *b = e->b;
  const tiled_axis *axes = e->plan->axes;
  int split = b->code->order.cluster = e->plan->split;
  decoding_job job = {e, b, e->group->anchor, axes,
                      .pieces = axes[DEPTH].block / axes[DEPTH].vector};
  const expr *runs = expr_over(expr_mul(axes[BATCH].extent, axes[ROWS].extent), axes[ROWS].block);
  const expr *block = build_block_index(b, expr_times(runs, split));
  job.rank = build_peel(b, "rank", &block, build_number(b, split));
  job.run = build_let(b, "run", block, runs);
  job.thread =
      build_thread_index(b, (int)(axes[COLUMNS].block / axes[COLUMNS].thread * job.pieces));
  job.piece = expr_modulo(job.thread, job.pieces);
  build_lanes(b, (int)axes[DEPTH].vector);
  place_queries(&job);
  prefetch_first_keys(&job);
  depth_share cluster = {0};
  if (split > 1)
    expect_partials(e, job.thread, &cluster,
                    split * axes[ROWS].block * (axes[WIDTH].block + PART_HEADER));
  await_earlier_kernels(e);

  matrix queries = lines_of(&job, QUERIES);
  FOR_EACH (query, job.queries) query->elements = read_piece(e, &queries, query->place, NULL);
  const expr *chunks = expr_ceil_over(expr_sub(job.keys.end, job.keys.first), axes[COLUMNS].block);
  const expr *turns = expr_at_least(expr_ceil_over(expr_sub(chunks, job.rank), split), 0);
  attend_to_turn(&job, build_unrolled_range(b, "turn", turns, 1));
  build_end(b);
  scratch warps = declare_scratch(e, "warps");
  join_warp(&job, warps);
  join_block(&job, warps, &cluster);
}
