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
 * The ring runs on from tile to tile, and each lap of it is a phase of the gates.
 * With two teams, one multiplies while the other finishes its tile. */

#include "kernel/result_tile.h"

enum { WARP = 32, WARPS = 4, WARPGROUP = WARPS * WARP };

/* The rows of the plan's gates. */
typedef enum gate_kind { FULL, EMPTY, TURN } gate_kind;

typedef struct product_job {
  emitter *e;
  builder *b;
  const plan *plan;
  shared_tile tiles[2];
  scratch gates;
  depth_share share;
  int64_t team_size;                     /* in warpgroups */
  const expr *member;                    /* of this thread's warpgroup */
  const expr *warp;                      /* in the block */
  const expr *worker, *workers, *rounds; /* this block takes a tile in each round */
} product_job;

static value *gate_at(const product_job *job, gate_kind kind, const expr *which) {
  return build_address(job->b, job->gates.memory, expr_plus(which, kind * job->gates.pitch));
}

static void use_gate(const product_job *job, intrinsic action, value *gate, const expr *number) {
  value *operands[] = {gate, number ? build_index(job->b, number, TN_I32) : NULL};
  build_effect(job->b, action, 0, operands, number ? 2 : 1);
}

static void arrive_for_warp(const product_job *job, value *gate, const expr *guard) {
  build_if(job->b, expr_both(guard, expr_times(expr_modulo(job->member, WARP), -1)));
  use_gate(job, INTRINSIC_ARRIVE, gate, NULL);
  build_end(job->b);
}

static bool is_packed(const product_job *job) {
  return job->tiles[1].how.fill == FILL_PACKED;
}

/* There are at least as many warps as stages. */
static void create_gates(product_job *job) {
  builder *b = job->b;
  const expr *team_warps = build_number(b, job->team_size * WARPGROUP / WARP);
  build_if(b, expr_less(job->warp, build_number(b, job->plan->stages)));
  use_gate(job, INTRINSIC_CREATE_GATE, gate_at(job, FULL, job->warp),
           build_number(b, WARPGROUP + is_packed(job)));
  use_gate(job, INTRINSIC_CREATE_GATE, gate_at(job, EMPTY, job->warp), team_warps);
  if (job->plan->teams > 1)
    use_gate(job, INTRINSIC_CREATE_GATE, gate_at(job, TURN, job->warp), team_warps);
  build_end(b);
  if (job->plan->split > 1) {
    prepare_cluster(job->e, expr_times(job->warp, WARP), &job->share);
  } else {
    build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  }
}

static corner tile_of_round(const product_job *job, const expr *round) {
  const expr *number = expr_add(expr_mul(round, job->workers), job->worker);
  return place_tile(job->e, build_let(job->b, "number", number, count_tiles(job->plan)));
}

/* A place in the ring. It is carried along, since a division would take as long as a small step. */
typedef struct cursor {
  value *stage, *phase;
} cursor;

static cursor cursor_at(const product_job *job, const expr *count) {
  builder *b = job->b;
  value *stage = build_index(b, expr_modulo(count, job->plan->stages), TN_I32);
  value *phase = build_index(b, expr_over(count, job->plan->stages), TN_I32);
  return (cursor){build_accumulator(b, "stage", stage), build_accumulator(b, "phase", phase)};
}

static const expr *stage_in(const product_job *job, value *held) {
  return build_let_value(job->b, "slot", held, build_number(job->b, job->plan->stages));
}

/* Waits for the stage's gate of this kind, and moves on. Returns the stage. */
static const expr *take_stage(const product_job *job, cursor at, gate_kind kind) {
  builder *b = job->b;
  const expr *stage = stage_in(job, at.stage);
  build_effect(b, INTRINSIC_AWAIT_GATE, 0, (value *[]){gate_at(job, kind, stage), at.phase}, 2);
  value *wraps = build_condition(b, expr_plus(stage, 1 - job->plan->stages));
  build_assign(b, at.stage,
               build_where(b, wraps, build_integer(b, TN_I32, 0),
                           build_index(b, expr_plus(stage, 1), TN_I32)));
  build_assign(b, at.phase, build_binary(b, ALU_XOR, at.phase, build_cast(b, wraps, TN_I32)));
  return stage;
}

/* ---- The producer */

static void fetch_packed(const product_job *job, corner tile, const expr *step, const expr *stage) {
  builder *b = job->b;
  const shared_tile *right = &job->tiles[1];
  packed_run run = locate_packed(job->e, right, operand_corner(job->e, 1, tile, &job->share, step));
  value *from = build_address(b, run.memory, run.index);
  value *bytes = build_index(b, expr_times(run.rows, LINE_BYTES), TN_I32);
  value *to = build_address(b, right->ring.memory, expr_times(stage, right->ring.pitch));
  build_effect(b, INTRINSIC_BULK_COPY, 0, (value *[]){to, from, bytes, gate_at(job, FULL, stage)},
               4);
}

/* Weights do not depend on earlier kernels, so the first set out while those still run. */
static const expr *count_early_steps(const product_job *job) {
  return expr_at_most(job->share.steps, job->plan->stages);
}

/* The warps take turns at the weights. */
static void fetch_early_weights(const product_job *job) {
  builder *b = job->b;
  corner tile = tile_of_round(job, build_number(b, 0));
  for (int first = 0; first < job->plan->stages; first += WARPS) {
    const expr *step = expr_plus(expr_modulo(job->warp, WARPS), first);
    build_if(b, expr_less(step, count_early_steps(job)));
    fetch_packed(job, tile, step, step);
    build_end(b);
  }
}

static void produce_step(const product_job *job, corner tile, const expr *round, const expr *step,
                         const expr *stage) {
  builder *b = job->b;
  if (is_packed(job)) {
    const expr *is_due =
        expr_sub(expr_add(expr_mul(round, job->share.steps), step), count_early_steps(job));
    build_if(b, expr_both(expr_equal(expr_modulo(step, WARPS), expr_modulo(job->warp, WARPS)),
                          expr_nonnegative(is_due)));
    fetch_packed(job, tile, step, stage);
    build_end(b);
  }
  for (int input = 0; input < (is_packed(job) ? 1 : 2); input++) {
    corner first = operand_corner(job->e, input, tile, &job->share, step);
    fill_tile(job->e, &job->tiles[input], stage, first, (crew){job->member, WARPGROUP});
  }
  use_gate(job, INTRINSIC_ARRIVE_AFTER_COPIES, gate_at(job, FULL, stage), NULL);
}

/* It starts a lap ahead, since new gates count as having just opened. The wait for earlier kernels
 * comes after all the index arithmetic that it can. */
static void produce(const product_job *job) {
  builder *b = job->b;
  if (is_packed(job)) fetch_early_weights(job);
  cursor at = cursor_at(job, build_number(b, job->plan->stages));
  const expr *round = build_unrolled_range(b, "round", job->rounds, 1);
  corner tile = tile_of_round(job, round);
  const expr *step = build_unrolled_range(b, "step", job->share.steps, 1);
  const expr *stage = take_stage(job, at, EMPTY);
  build_if(b, expr_times(expr_add(round, step), -1));
  await_earlier_kernels(job->e);
  build_end(b);
  produce_step(job, tile, round, step, stage);
  build_end(b);
  build_end(b);
  build_effect(b, INTRINSIC_COMMIT_COPIES, 0, NULL, 0);
  build_effect(b, INTRINSIC_AWAIT_COPIES, 0, NULL, 0);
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
                      place_of(right)};
  build_effect(b, INTRINSIC_PUBLISH, 0, NULL, 0);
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
  cursor at = cursor_at(job, expr_mul(round, job->share.steps));
  value *previous = build_accumulator(b, "previous", at.stage);
  int sum_count = (int)(own->count * own->columns / 2);
  build_effect(b, INTRINSIC_BEGIN_MATRICES, 0, own->sums, sum_count);
  if (teams > 1) {
    use_gate(job, INTRINSIC_AWAIT_GATE, gate_at(job, TURN, expr_modulo(round, teams)),
             expr_over(expr_plus(round, 2 * teams - 1), teams));
  }
  const expr *step = build_unrolled_range(b, "step", job->share.steps, 1);
  const expr *stage = take_stage(job, at, FULL);
  multiply_stage(job, own, first_row, stage);
  build_effect(b, INTRINSIC_AWAIT_MATRICES, 1, NULL, 0);
  arrive_for_warp(job, gate_at(job, EMPTY, stage_in(job, previous)),
                  expr_nonnegative(expr_plus(step, -1)));
  build_assign(b, previous, build_index(b, stage, TN_I32));
  build_end(b);
  if (teams > 1)
    arrive_for_warp(job, gate_at(job, TURN, expr_modulo(expr_plus(round, 1), teams)), NULL);
  build_effect(b, INTRINSIC_AWAIT_MATRICES, 0, own->sums, sum_count);
  arrive_for_warp(job, gate_at(job, EMPTY, stage_in(job, previous)), NULL);
}

static void consume(const product_job *job) {
  builder *b = job->b;
  const tiled_axis *rows = &job->plan->axes[ROWS];
  int64_t columns = job->plan->axes[COLUMNS].block;
  int teams = job->plan->teams;
  const expr *team = expr_modulo(expr_over(job->warp, WARPS * job->team_size), teams);
  const expr *seat = expr_modulo(expr_over(job->warp, WARPS), job->team_size);
  const expr *first_row = expr_times(seat, rows->thread);
  await_earlier_kernels(job->e);

  const expr *turns = teams > 1 ? expr_ceil_over(expr_sub(job->rounds, team), teams) : job->rounds;
  const expr *round = expr_tiled(build_unrolled_range(b, "turn", turns, 1), teams, team);
  crew workers = {expr_tiled(seat, WARPGROUP, job->member), job->team_size * WARPGROUP};
  result_tile results = {job->e, tile_of_round(job, round), .workers = workers,
                         .share = &job->share};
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
}

/* ---- The block */

static void share_out_tiles(product_job *job) {
  builder *b = job->b;
  const expr *tiles = count_tiles(job->plan);
  int64_t places = (int64_t)b->code->machine->processors * job->plan->resident;
  job->workers = job->plan->split > 1 ? tiles : expr_at_most(tiles, places);
  job->worker = launch_workers(job->e, job->workers, &job->share);
  job->rounds = job->workers == tiles ? build_number(b, 1)
                                      : expr_ceil_over(expr_sub(tiles, job->worker), places);
  job->workers = build_number(b, places);
}

void generate_warpgroup_contraction(emitter *e) {
  /* Three warpgroups start with 168 registers a thread, and the sums need more. */
  enum { PRODUCER_REGISTERS = 72, CONSUMER_REGISTERS = 216 };
  builder *b = e->b;
  product_job job = {e, b, e->plan,
                     .team_size = e->plan->axes[ROWS].block / e->plan->axes[ROWS].thread};
  int64_t consumers = job.team_size * e->plan->teams;
  const expr *thread = build_thread_index(b, (int)(consumers + 1) * WARPGROUP);
  job.member = expr_modulo(thread, WARPGROUP);
  job.tiles[0] = declare_tile(e, "left", 0, ROWS, DEPTH);
  job.tiles[1] = declare_tile(e, "right", 1, COLUMNS, DEPTH);
  job.gates = declare_scratch(e, "gates");
  share_out_tiles(&job);
  job.warp = build_uniform(b, "warp", expr_over(thread, WARP));
  create_gates(&job);

  build_if(b, expr_plus(job.warp, -WARPS * consumers));
  if (consumers == 2) build_effect(b, INTRINSIC_SHED_REGISTERS, PRODUCER_REGISTERS, NULL, 0);
  produce(&job);
  build_else(b);
  if (consumers == 2) build_effect(b, INTRINSIC_CLAIM_REGISTERS, CONSUMER_REGISTERS, NULL, 0);
  consume(&job);
  build_end(b);
}
