/* Contraction, and so convolution, on the matrix units of warpgroups. Blocks stay resident and take
 * tile after tile, and their warpgroups have roles:
 *
 *   the producer, for each step of each tile:    a team of consumers, for each of its tiles:
 *     wait until the stage is empty                wait for its turn
 *     start the copies that fill it                for each step:
 *                                                    wait until the stage is full, and multiply
 *                                                    declare the stage before it empty
 *                                                  pass the turn on, and hand the sums to the group
 *
 * The ring runs on from tile to tile. With two teams, one multiplies while the other finishes its
 * tile. Two blocks that share their right tiles each fetch half of one, for both. */

#include "kernel/gates.h"
#include "kernel/result_tile.h"

/* The row of the plan's gates at which teams wait. */
enum { TURN = GATE_KINDS };

typedef struct product_job {
  emitter *e;
  builder *b;
  const plan *plan;
  shared_tile tiles[2];
  outlet out;
  gated_ring ring;
  depth_share share;
  int64_t team_size;                     /* in warpgroups */
  const expr *member;                    /* of this thread's warpgroup */
  const expr *warp;                      /* in the block */
  const expr *worker, *workers, *rounds; /* this block takes a tile in each round */
} product_job;

static bool is_filled_by(const product_job *job, int input, tile_fill fill) {
  return job->tiles[input].how.fill == fill;
}

static bool copies_pieces(const product_job *job) {
  return is_filled_by(job, 0, FILL_COPIED) || is_filled_by(job, 1, FILL_COPIED);
}

/* There are at least as many warps as stages. */
static void prepare_gates(product_job *job) {
  builder *b = job->b;
  int64_t fillers = copies_pieces(job) ? WARPGROUP : 0;
  for (int input = 0; input < 2; input++) fillers += !is_filled_by(job, input, FILL_COPIED);
  create_gates(&job->ring, job->warp, fillers, job->team_size * WARPS);
  if (job->plan->teams > 1) {
    build_if(b, expr_less(job->warp, build_number(b, job->plan->teams)));
    use_gate(b, INTRINSIC_CREATE_GATE, gate_at(&job->ring, TURN, job->warp),
             build_number(b, job->team_size * WARPS));
    build_end(b);
  }
  if (job->plan->split > 1) {
    prepare_cluster(job->e, expr_times(job->warp, WARP), &job->share);
  } else if (job->plan->sharers > 1) {
    build_effect(b, INTRINSIC_CLUSTER_BARRIER, 0, NULL, 0);
  } else {
    build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  }
}

static corner tile_of_round(const product_job *job, const expr *round) {
  const expr *number = expr_add(expr_mul(round, job->workers), job->worker);
  return place_tile(job->e, build_let(job->b, "number", number, count_tiles(job->plan)),
                    &job->share);
}

/* ---- The producer */

static void fetch_packed(const product_job *job, corner first, const expr *stage, value *gate) {
  builder *b = job->b;
  const shared_tile *right = &job->tiles[1];
  int sharers = job->plan->sharers;
  packed_run run = locate_packed(job->e, right, first);
  const expr *length = expr_times(run.rows, right->depth / sharers);
  const expr *skipped = expr_mul(expr_modulo(job->share.rank, sharers), length);
  value *operands[] = {
      build_address(b, right->ring.memory, expr_tiled(stage, right->ring.pitch, skipped)),
      build_address(b, run.memory, expr_add(run.index, skipped)),
      build_index(b, expr_times(run.rows, LINE_BYTES / sharers), TN_I32), gate};
  build_effect(b, sharers > 1 ? INTRINSIC_SPREAD_BYTES : INTRINSIC_BULK_COPY, 0, operands,
               COUNT_OF(operands));
}

/* One warp does this for a tile that is packed or mapped. */
static void fetch_whole(const product_job *job, int input, corner tile, const expr *step,
                        const expr *stage) {
  builder *b = job->b;
  corner first = operand_corner(job->e, input, tile, &job->share, step);
  value *gate = gate_at(&job->ring, FULL, stage);
  if (is_filled_by(job, input, FILL_PACKED)) {
    fetch_packed(job, first, stage, gate);
    return;
  }
  use_gate(b, INTRINSIC_EXPECT_BYTES, gate, build_number(b, mapped_bytes(&job->tiles[input])));
  fetch_boxes(b, &job->tiles[input], stage, first, gate, job->share.rank);
}

/* Weights do not depend on earlier kernels, so the first set out while those still run. */
static const expr *count_early_steps(const product_job *job, int input) {
  return expr_at_most(job->share.steps,
                      is_filled_by(job, input, FILL_PACKED) ? job->plan->stages : 0);
}

/* The warps take turns at the weights. */
static void fetch_early_weights(const product_job *job) {
  builder *b = job->b;
  corner tile = tile_of_round(job, build_number(b, 0));
  for (int first = 0; first < job->plan->stages; first += WARPS) {
    const expr *step = expr_plus(expr_modulo(job->warp, WARPS), first);
    build_if(b, expr_less(step, count_early_steps(job, 1)));
    fetch_whole(job, 1, tile, step, step);
    build_end(b);
  }
}

/* All the threads copy pieces, and the warps take turns at an operand that comes whole. */
static void fill_together(const product_job *job, corner tile, const expr *round, const expr *step,
                          const expr *stage) {
  builder *b = job->b;
  for (int input = 0; input < 2; input++) {
    if (is_filled_by(job, input, FILL_COPIED)) continue;
    const expr *is_due =
        expr_sub(expr_add(expr_mul(round, job->share.steps), step), count_early_steps(job, input));
    build_if(b, expr_both(expr_equal(expr_modulo(step, WARPS), expr_modulo(job->warp, WARPS)),
                          expr_nonnegative(is_due)));
    fetch_whole(job, input, tile, step, stage);
    build_end(b);
  }
  for (int input = 0; input < 2; input++) {
    if (!is_filled_by(job, input, FILL_COPIED)) continue;
    corner first = operand_corner(job->e, input, tile, &job->share, step);
    fill_tile(job->e, &job->tiles[input], stage, first, (crew){job->member, WARPGROUP});
  }
  use_gate(b, INTRINSIC_ARRIVE_AFTER_COPIES, gate_at(&job->ring, FULL, stage), NULL);
}

enum { BOTH_INPUTS = -1 };

/* The wait for earlier kernels comes after all the index arithmetic that it can. A block must not
 * end while another can still arrive at its gates. */
static void fill_ring(const product_job *job, int input) {
  builder *b = job->b;
  cursor at = filling_cursor(&job->ring);
  const expr *round = build_unrolled_range(b, "round", job->rounds, 1);
  corner tile = tile_of_round(job, round);
  const expr *step = build_unrolled_range(b, "step", job->share.steps, 1);
  const expr *stage = take_stage(&job->ring, at, EMPTY);
  build_if(b, expr_times(expr_add(round, step), -1));
  if (input == BOTH_INPUTS || is_filled_by(job, input, FILL_MAPPED)) await_earlier_kernels(job->e);
  build_end(b);
  if (input == BOTH_INPUTS) {
    fill_together(job, tile, round, step, stage);
  } else {
    fetch_whole(job, input, tile, step, stage);
  }
  build_end(b);
  build_end(b);
  if (job->plan->sharers == 1) return;
  build_unrolled_range(b, "last", build_number(b, job->plan->stages), 1);
  take_stage(&job->ring, at, EMPTY);
  build_end(b);
}

/* Where both operands come whole, each has a warp of its own. */
static void produce(const product_job *job) {
  builder *b = job->b;
  if (copies_pieces(job)) {
    if (is_filled_by(job, 1, FILL_PACKED)) fetch_early_weights(job);
    fill_ring(job, BOTH_INPUTS);
    build_effect(b, INTRINSIC_COMMIT_COPIES, 0, NULL, 0);
    build_effect(b, INTRINSIC_AWAIT_COPIES, 0, NULL, 0);
    return;
  }
  for (int input = 0; input < 2; input++) {
    build_if(b, expr_equal(expr_modulo(job->warp, WARPS), build_number(b, input)));
    prefetch_map(b, &job->tiles[input]);
    fill_ring(job, input);
    build_end(b);
  }
}

/* ---- Consumers */

static void multiply_stage(const product_job *job, const sum_strips *own, const expr *first_row,
                           const expr *stage) {
  builder *b = job->b;
  const shared_tile *left = &job->tiles[0];
  const shared_tile *right = &job->tiles[1];
  matrix_step step = {WARPGROUP_ROWS,
                      (int)own->columns,
                      (int)job->plan->axes[DEPTH].vector,
                      left->ring.memory->type.dtype,
                      place_of(left),
                      place_of(right),
                      false};
  if (copies_pieces(job)) build_effect(b, INTRINSIC_PUBLISH, 0, NULL, 0);
  build_effect(b, INTRINSIC_BEGIN_MATRICES, 0, NULL, 0);
  for (int64_t depth = 0; depth < left->depth; depth += step.depth) {
    value *columns = describe_slice(b, right, stage, build_number(b, 0), depth);
    for (int64_t strip = 0; strip < own->count; strip++) {
      value *rows = describe_slice(b, left, stage, expr_plus(first_row, strip * step.rows), depth);
      multiply_slices(b, step, own->sums + strip * step.columns / 2, rows, columns);
    }
  }
  build_effect(b, INTRINSIC_COMMIT_MATRICES, 0, NULL, 0);
}

static void multiply_tile(const product_job *job, const sum_strips *own, const expr *first_row,
                          const expr *round) {
  builder *b = job->b;
  int teams = job->plan->teams;
  const gated_ring *ring = &job->ring;
  cursor at = cursor_at(ring, expr_mul(round, job->share.steps));
  value *previous = build_accumulator(b, "previous", at.stage);
  int sum_count = (int)(own->count * own->columns / 2);
  build_effect(b, INTRINSIC_BEGIN_MATRICES, 0, own->sums, sum_count);
  if (teams > 1) {
    use_gate(b, INTRINSIC_AWAIT_GATE, gate_at(ring, TURN, expr_modulo(round, teams)),
             expr_over(expr_plus(round, 2 * teams - 1), teams));
  }
  const expr *step = build_unrolled_range(b, "step", job->share.steps, 1);
  const expr *stage = take_stage(ring, at, FULL);
  multiply_stage(job, own, first_row, stage);
  build_effect(b, INTRINSIC_AWAIT_MATRICES, 1, NULL, 0);
  release_stage(ring, stage_in(ring, previous), expr_nonnegative(expr_plus(step, -1)));
  build_assign(b, previous, build_index(b, stage, TN_I32));
  build_end(b);
  if (teams > 1)
    arrive_for_warp(ring, gate_at(ring, TURN, expr_modulo(expr_plus(round, 1), teams)), NULL);
  build_effect(b, INTRINSIC_AWAIT_MATRICES, 0, own->sums, sum_count);
  release_stage(ring, stage_in(ring, previous), NULL);
}

static void consume(product_job *job) {
  builder *b = job->b;
  const tiled_axis *rows = &job->plan->axes[ROWS];
  int64_t columns = job->plan->axes[COLUMNS].block;
  int teams = job->plan->teams;
  const expr *team = expr_modulo(expr_over(job->warp, WARPS * job->team_size), teams);
  const expr *seat = expr_modulo(expr_over(job->warp, WARPS), job->team_size);
  const expr *first_row = expr_times(seat, rows->thread);
  job->out.warp = job->warp;
  job->out.first_row = expr_tiled(expr_modulo(job->warp, WARPS), WARP_ROWS, first_row);
  await_earlier_kernels(job->e);

  const expr *turns = teams > 1 ? expr_ceil_over(expr_sub(job->rounds, team), teams) : job->rounds;
  const expr *round = expr_tiled(build_unrolled_range(b, "turn", turns, 1), teams, team);
  crew workers = {expr_tiled(seat, WARPGROUP, job->member), job->team_size * WARPGROUP};
  result_tile results = {job->e, tile_of_round(job, round), .workers = workers,
                         .share = &job->share, .out = &job->out};
  sum_strips own = {create_sums(b, rows->thread * columns / WARPGROUP),
                    rows->thread / WARPGROUP_ROWS,
                    WARPGROUP_ROWS,
                    columns,
                    expr_tiled(expr_over(job->member, WARP), WARP_ROWS, first_row),
                    build_number(b, 0),
                    expr_modulo(job->member, WARP)};
  hold_strips(&results, &own);
  begin_results(&results);
  multiply_tile(job, &own, first_row, round);
  arrange_strips(&results, &own, job->tiles[1].is_interleaved);
  finish_results(&results);
  build_end(b);
  if (job->out.map) build_effect(b, INTRINSIC_AWAIT_STORES, 0, NULL, 0);
}

/* ---- The block */

static void share_out_tiles(product_job *job) {
  builder *b = job->b;
  const expr *tiles = count_tiles(job->plan);
  int64_t places = (int64_t)b->code->machine->processors * job->plan->resident / job->plan->sharers;
  job->workers = job->plan->split > 1 ? tiles : expr_at_most(tiles, places);
  job->worker = launch_workers(job->e, job->workers, &job->share);
  job->rounds = job->workers == tiles ? build_number(b, 1)
                                      : expr_ceil_over(expr_sub(tiles, job->worker), places);
  job->workers = build_number(b, places);
}

void generate_warpgroup_contraction(emitter *e) {
  builder *b = e->b;
  product_job job = {e, b, e->plan,
                     .team_size = e->plan->axes[ROWS].block / e->plan->axes[ROWS].thread};
  int64_t consumers = job.team_size * e->plan->teams;
  const expr *thread = build_thread_index(b, (int)(consumers + 1) * WARPGROUP);
  job.member = expr_modulo(thread, WARPGROUP);
  job.tiles[0] = declare_tile(e, "left", 0, ROWS, DEPTH);
  job.tiles[1] = declare_tile(e, "right", 1, COLUMNS, DEPTH);
  job.out = declare_outlet(e);
  job.ring = (gated_ring){b,
                          declare_scratch(e, "gates"),
                          0,
                          e->plan->stages,
                          e->plan->sharers,
                          expr_modulo(thread, WARP)};
  share_out_tiles(&job);
  job.warp = build_uniform(b, "warp", expr_over(thread, WARP));
  prepare_gates(&job);

  roles teams = {consumers, copies_pieces(&job) ? 72 : 40};
  open_producer(b, teams, job.warp);
  produce(&job);
  open_consumers(b, teams);
  consume(&job);
  build_end(b);
}
