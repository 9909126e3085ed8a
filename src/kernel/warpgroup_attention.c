/* Attention whose operands all have tensor maps. Blocks stay resident and take tile after tile of
 * queries. One warp fetches for all, and each warpgroup of consumers has 64 of the queries.
 *
 * The forward pass runs ahead. A chunk's exponents leave the registers of its scores free, so the
 * next scores are made during its exponentials, and its own sums during the next maxima:
 *
 *   arithmetic     exponents 0 | shares 0 | exponents 1 | shares 1 | ...
 *   matrix units               | scores 1 | sums 0      | scores 2 | ...
 *
 * The parts of the gradient gain nothing by that, and take one chunk at a time. The queries stay in
 * shared memory: ptxas 13.0 overwrites registers that a loop's matrix steps only ever read. */
#include "kernel/gates.h"
#include "kernel/warp_attention.h"

typedef struct resident_block {
  attention_job job;
  gated_ring chunks, queries;
  roles teams;
  const expr *thread, *warp;
  const expr *worker, *rounds;
  int64_t run; /* of neighbouring tiles that a block takes */
} resident_block;

/* ---- Sharing out. Where a mask gives the tiles of a head more and more to do, or less and less,
 * they are taken from both ends in turn, so that any two neighbours cost about the same. */

static const expr *tiles_per_head(const plan *of) {
  return expr_ceil_over(of->axes[ROWS].extent, of->axes[ROWS].block);
}

static const expr *count_all_tiles(const plan *of) {
  return expr_mul(of->axes[BATCH].extent, tiles_per_head(of));
}

static void share_out_tiles(resident_block *own) {
  builder *b = own->job.b;
  const expr *tiles = count_all_tiles(own->job.e->plan);
  int64_t places = b->code->machine->processors;
  span seen = keys_seen_by_any(&own->job);
  own->run = expr_is(seen.first, 0) && seen.end == own->job.keys.source.rows ? 1 : 2;
  own->worker = build_block_index(b, expr_at_most(expr_ceil_over(tiles, own->run), places));
  own->rounds = build_number(b, 0);
  for (int64_t i = 0; i < own->run; i++) {
    const expr *left = expr_sub(tiles, expr_plus(expr_times(own->worker, own->run), i));
    own->rounds = expr_add(own->rounds, expr_ceil_over(left, own->run * places));
  }
}

static corner tile_of_round(resident_block *own, const expr *round) {
  builder *b = own->job.b;
  const plan *chosen = own->job.e->plan;
  const expr *tiles = tiles_per_head(chosen);
  const expr *run =
      expr_tiled(expr_over(round, own->run), b->code->machine->processors, own->worker);
  const expr *index =
      build_let(b, "number", expr_tiled(run, own->run, expr_modulo(round, own->run)),
                count_all_tiles(chosen));
  const expr *place = build_peel(b, "query_block", &index, tiles);
  if (own->run > 1) {
    const expr *early = expr_over(place, 2);
    const expr *late = expr_sub(expr_plus(tiles, -1), early);
    place =
        build_let(b, "query_block",
                  expr_add(late, expr_mul(expr_modulo(place, 2), expr_sub(early, late))), tiles);
  }
  return enter_head(&own->job, index, place);
}

/* ---- The producer */

static void fetch_tiles(const gated_ring *ring, cursor at, const shared_tile *const *tiles,
                        const corner *corners, int count) {
  builder *b = ring->b;
  const expr *stage = take_stage(ring, at, EMPTY);
  value *gate = gate_at(ring, FULL, stage);
  int64_t bytes = 0;
  for (int i = 0; i < count; i++) bytes += mapped_bytes(tiles[i]);
  use_gate(b, INTRINSIC_EXPECT_BYTES, gate, build_number(b, bytes));
  for (int i = 0; i < count; i++) {
    if (tiles[i]->map) fetch_boxes(b, tiles[i], stage, corners[i], gate, NULL);
  }
}

static void fetch_queries(resident_block *own, cursor at, corner first) {
  const shared_tile *tiles[] = {&own->job.queries, &own->job.lefts};
  fetch_tiles(&own->queries, at, tiles, (corner[]){first, first}, COUNT_OF(tiles));
}

static void fetch_chunk(resident_block *own, cursor at, corner first) {
  const shared_tile *tiles[] = {&own->job.keys, &own->job.rights, &own->job.own.values};
  corner flipped = {first.batch, first.column, first.row};
  fetch_tiles(&own->chunks, at, tiles, (corner[]){first, first, flipped}, COUNT_OF(tiles));
}

/* They are loaded before the wait for their stage. */
static void fetch_key_terms(resident_block *own, cursor at, corner first) {
  attention_job *job = &own->job;
  builder *b = job->b;
  int64_t each = job->keys.rows / WARP;
  value **loaded = NEW_ARRAY(b->memory, value *, MOST_KEY_TERMS * each);
  int64_t count = 0;
  for (; count < MOST_KEY_TERMS * each && job->key_terms[count / each].memory; count++) {
    const key_term *term = &job->e->plan->key_terms[count / each];
    const binding *read = kernel_find_read(job->e->group, term->value);
    const expr *key = expr_add(first.row, expr_plus(own->chunks.lane, count % each * WARP));
    const expr *offset =
        expr_substitute(expr_substitute(term->offset, term->batch, first.batch), term->key, key);
    /* Beneath a pad, not every key has an element. */
    const expr *exists = expr_within(offset, buffer_element_count(read->buffer->alias_group));
    loaded[count] = build_load(b, job->e->reads[read - job->e->group->reads.items], offset,
                               expr_both(exists, expr_less(key, job->keys.source.rows)));
  }
  const expr *stage = take_stage(&own->chunks, at, EMPTY);
  for (int64_t i = 0; i < count; i++) {
    scratch_store(b, job->key_terms[i / each], stage, expr_plus(own->chunks.lane, i % each * WARP),
                  loaded[i]);
  }
  use_gate(b, INTRINSIC_ARRIVE, gate_at(&own->chunks, FULL, stage), NULL);
}

/* Each has a warp of its own, so that none holds another up. */
typedef enum task { FETCH_CHUNKS, FETCH_QUERIES, FETCH_KEY_TERMS } task;

static void produce(resident_block *own, task which) {
  attention_job *job = &own->job;
  builder *b = job->b;
  build_if(b, expr_equal(expr_modulo(own->warp, WARPS), build_number(b, which)));
  cursor at = filling_cursor(which == FETCH_QUERIES ? &own->queries : &own->chunks);
  await_earlier_kernels(job->e);
  corner first = tile_of_round(own, build_unrolled_range(b, "round", own->rounds, 1));
  if (which == FETCH_QUERIES) {
    fetch_queries(own, at, first);
  } else {
    const expr *step = build_unrolled_range(b, "step", find_chunks(job, first), 1);
    first.row = expr_times(chunk_of(job, step), job->keys.rows);
    (which == FETCH_CHUNKS ? fetch_chunk : fetch_key_terms)(own, at, first);
    build_end(b);
  }
  build_end(b);
  build_end(b);
}

/* ---- Consumers */

/* Where each thread has read key terms from a stage, each must release it. */
static void release_chunk(const resident_block *own, const expr *stage, const expr *guard) {
  builder *b = own->job.b;
  if (!own->job.key_terms[0].memory) {
    release_stage(&own->chunks, stage, guard);
    return;
  }
  build_if(b, guard);
  use_gate(b, INTRINSIC_ARRIVE, gate_at(&own->chunks, EMPTY, stage), NULL);
  build_end(b);
}

/* ptxas moves a wait as early as it can, so the one for the sums stands behind a gate's loop. That
 * keeps three stages in use. */
static void attend_ahead(resident_block *own, cursor at, const expr *steps) {
  attention_job *job = &own->job;
  builder *b = job->b;
  const gated_ring *ring = &own->chunks;
  int64_t count = score_count(job);
  value **scores = create_sums(b, count);
  value *next = build_accumulator(b, "next", at.stage);
  value *previous = build_accumulator(b, "previous", at.stage);
  await_sums(job, &job->own);
  start_chunk(job, take_stage(ring, at, FULL), scores);
  await_product(job, scores, count, 0);

  const expr *step = build_unrolled_range(b, "step", steps, 1);
  const expr *has_more = expr_less(expr_plus(step, 1), steps);
  const expr *stage = stage_in(ring, next);
  const expr *chunk = chunk_of(job, step);
  value **shares = arena_copy(b->memory, scores, sizeof(value *) * (size_t)count);
  value *factors[2];
  find_exponents(job, chunk, shares, read_terms(job, chunk, stage), factors);
  await_product(job, shares, count, 2); /* waits for nothing, but keeps the exponents above it */
  build_if(b, has_more);
  build_assign(b, next, build_index(b, take_stage(ring, at, FULL), TN_I32));
  build_end(b);
  await_sums(job, &job->own);
  build_if(b, has_more);
  start_chunk(job, stage_in(ring, next), scores);
  build_end(b);
  release_chunk(own, stage_in(ring, previous), expr_nonnegative(expr_plus(step, -1)));
  build_assign(b, previous, build_index(b, stage, TN_I32));
  scale_sums(job, factors);
  turn_into_shares(job, shares);
  start_sums(job, &job->own, stage, round_shares(job, shares));
  await_product(job, scores, count, 1);
  build_end(b);
  release_stage(&own->queries, job->query_stage, NULL);
  await_sums(job, &job->own);
  release_chunk(own, stage_in(ring, previous), NULL);
}

static void attend_in_order(resident_block *own, cursor at, const expr *steps) {
  attention_job *job = &own->job;
  const expr *step = build_unrolled_range(job->b, "step", steps, 1);
  const expr *stage = take_stage(&own->chunks, at, FULL);
  attend_to_chunk(job, chunk_of(job, step), stage);
  release_chunk(own, stage, NULL);
  build_end(job->b);
  release_stage(&own->queries, job->query_stage, NULL);
}

/* Terms that are the same for all keys are loaded once, and the builder shares those loads. The
 * rest is dropped, and must be forgotten: no stage holds key terms yet. */
static void load_query_terms(const attention_job *job) {
  table known = job->e->evaluated;
  job->e->evaluated = (table){.memory = job->b->memory};
  read_terms(job, job->first_chunk, build_number(job->b, 0));
  job->e->evaluated = known;
}

static void consume(resident_block *own) {
  attention_job *job = &own->job;
  builder *b = job->b;
  int64_t threads = own->teams.consumers * WARPGROUP;
  cursor chunk_at = cursor_at(&own->chunks, build_number(b, 0));
  cursor query_at = cursor_at(&own->queries, build_number(b, 0));
  const expr *warp = build_let(b, "warp", own->warp, build_number(b, threads / WARP));
  await_earlier_kernels(job->e);
  corner first = tile_of_round(own, build_unrolled_range(b, "round", own->rounds, 1));
  const expr *steps = find_chunks(job, first);
  begin_block(job, first, (crew){own->thread, threads}, warp);
  load_query_terms(job);
  job->query_stage = take_stage(&own->queries, query_at, FULL);
  (job->e->plan->runs_ahead ? attend_ahead : attend_in_order)(own, chunk_at, steps);
  finish_block(job);
  build_end(b);
}

void generate_warpgroup_attention(emitter *e) {
  builder *b = e->b;
  resident_block own = {.job = declare_attention(e)};
  int64_t consumers = own.job.queries.rows / WARPGROUP_ROWS;
  own.teams = (roles){consumers, 24};
  own.thread = build_thread_index(b, (int)(consumers + 1) * WARPGROUP);
  own.warp = build_uniform(b, "warp", expr_over(own.thread, WARP));
  own.chunks = (gated_ring){b, declare_scratch(e, "gates"),  0, e->plan->stages,
                            1, expr_modulo(own.thread, WARP)};
  own.queries = own.chunks;
  own.queries.first_row = GATE_KINDS;
  own.queries.stages = (int)plan_local(e->plan, "queries")->layout.dims.dims[0]->constant;
  share_out_tiles(&own);
  bool has_key_terms = own.job.key_terms[0].memory;
  create_gates(&own.chunks, own.warp, has_key_terms ? 1 + WARP : 1,
               consumers * (has_key_terms ? WARPGROUP : WARPS));
  create_gates(&own.queries, own.warp, 1, consumers * WARPS);
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);

  open_producer(b, own.teams, own.warp);
  produce(&own, FETCH_CHUNKS);
  produce(&own, FETCH_QUERIES);
  if (has_key_terms) produce(&own, FETCH_KEY_TERMS);
  open_consumers(b, own.teams);
  consume(&own);
  build_end(b);
}
