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
 * Steps are counted on across tiles: the count gives both the stage and the phase of its gates.
 * With two teams, one multiplies while the other finishes its tile. */

#include "kernel/result_tile.h"

enum { WARP = 32, WARPGROUP = 4 * WARP, STRIP = 16, MOST_OPERANDS = 128 + 2 };

/* The rows of the plan's gates. */
typedef enum gate_kind { FULL, EMPTY, TURN } gate_kind;

typedef struct product_job {
  emitter *e;
  builder *b;
  const plan *plan;
  shared_tile tiles[2];
  scratch partials, gates;
  depth_share share;
  int64_t team_size;                     /* in warpgroups */
  const expr *member;                    /* of this thread's warpgroup */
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

static void create_gates(const product_job *job, const expr *thread) {
  builder *b = job->b;
  const expr *team_warps = build_number(b, job->team_size * WARPGROUP / WARP);
  build_if(b, expr_less(thread, build_number(b, job->gates.pitch)));
  use_gate(job, INTRINSIC_CREATE_GATE, gate_at(job, FULL, thread),
           build_number(b, WARPGROUP + is_packed(job)));
  use_gate(job, INTRINSIC_CREATE_GATE, gate_at(job, EMPTY, thread), team_warps);
  use_gate(job, INTRINSIC_CREATE_GATE, gate_at(job, TURN, thread), team_warps);
  build_effect(b, INTRINSIC_PUBLISH, 0, NULL, 0);
  build_end(b);
  if (job->plan->split > 1) {
    build_effect(b, INTRINSIC_CLUSTER_BARRIER, 0, NULL, 0);
  } else {
    build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  }
}

static corner tile_of_round(const product_job *job, const expr *round) {
  const expr *number = expr_add(expr_mul(round, job->workers), job->worker);
  return place_tile(job->e, build_let(job->b, "number", number, count_tiles(job->plan)));
}

static const expr *count_steps(const product_job *job, const expr *round, const expr *step) {
  return build_let(job->b, "count", expr_add(expr_mul(round, job->share.steps), step),
                   build_number(job->b, INT32_MAX));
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

/* Weights do not depend on earlier kernels, so those of the first tile set out while these run. */
static void fetch_first_weights(const product_job *job) {
  builder *b = job->b;
  corner tile = tile_of_round(job, build_number(b, 0));
  build_if(b, expr_less(job->member, expr_at_most(job->share.steps, job->plan->stages)));
  const expr *step = build_let(b, "step", job->member, job->share.steps);
  fetch_packed(job, tile, step, step);
  build_end(b);
}

static void produce_step(const product_job *job, corner tile, const expr *round, const expr *step) {
  builder *b = job->b;
  const expr *count = count_steps(job, round, step);
  const expr *stage = expr_modulo(count, job->plan->stages);
  use_gate(job, INTRINSIC_AWAIT_GATE, gate_at(job, EMPTY, stage),
           expr_plus(expr_over(count, job->plan->stages), 1));
  if (is_packed(job)) {
    const expr *is_unfetched = expr_sub(count, expr_at_most(job->share.steps, job->plan->stages));
    build_if(b, expr_both(expr_times(job->member, -1), expr_nonnegative(is_unfetched)));
    fetch_packed(job, tile, step, stage);
    build_end(b);
  }
  for (int input = 0; input < (is_packed(job) ? 1 : 2); input++) {
    fill_tile(job->e, &job->tiles[input], stage,
              operand_corner(job->e, input, tile, &job->share, step),
              (crew){job->member, WARPGROUP});
  }
  use_gate(job, INTRINSIC_ARRIVE_AFTER_COPIES, gate_at(job, FULL, stage), NULL);
}

static void produce(const product_job *job) {
  builder *b = job->b;
  if (is_packed(job)) fetch_first_weights(job);
  await_earlier_kernels(job->e);
  const expr *round = build_unrolled_range(b, "round", job->rounds, 1);
  corner tile = tile_of_round(job, round);
  produce_step(job, tile, round, build_unrolled_range(b, "step", job->share.steps, 1));
  build_end(b);
  build_end(b);
  build_effect(b, INTRINSIC_COMMIT_COPIES, 0, NULL, 0);
  build_effect(b, INTRINSIC_AWAIT_COPIES, 0, NULL, 0);
  if (job->plan->split > 1) build_effect(b, INTRINSIC_CLUSTER_BARRIER, 0, NULL, 0);
}

/* ---- Consumers */

/* Of the slice of a tile that begins `row` rows and `depth` elements beyond `start`. */
static value *describe(builder *b, const shared_tile *tile, const expr *start, int64_t row,
                       int64_t depth) {
  int64_t depth_bytes = depth * dtype_bytes(tile->ring.memory->type.dtype);
  custom_call call = {INTRINSIC_DESCRIBE_SWIZZLED, (int)tile->depth * LINE_BYTES};
  if (tile->how.is_transposed) depth_bytes = depth * LINE_BYTES;
  if (tile->how.fill == FILL_PACKED) {
    call = (custom_call){INTRINSIC_DESCRIBE_PACKED, 0};
    depth_bytes *= 8;
  }
  value *operands[] = {build_address(b, tile->ring.memory, start),
                       build_integer(b, TN_U32, row * LINE_BYTES + depth_bytes)};
  return build_custom(b, call, (value_type){TN_U64, 1}, operands, 2);
}

static void multiply_stage(const product_job *job, const sum_strips *own, const expr *first_row,
                           const expr *stage) {
  builder *b = job->b;
  const shared_tile *left = &job->tiles[0];
  const shared_tile *right = &job->tiles[1];
  matrix_step step = {(int)own->spacing,
                      (int)own->columns,
                      (int)job->plan->axes[DEPTH].vector,
                      left->ring.memory->type.dtype,
                      left->how.is_transposed,
                      right->how.is_transposed};
  const expr *left_start = expr_tiled(stage, left->ring.pitch, expr_times(first_row, left->depth));
  int count = step.columns / 2;
  build_effect(b, INTRINSIC_BEGIN_MATRICES, 0, NULL, 0);
  for (int64_t depth = 0; depth < left->depth; depth += step.depth) {
    for (int64_t strip = 0; strip < own->count; strip++) {
      value *operands[MOST_OPERANDS];
      for (int i = 0; i < count; i++) operands[i] = own->sums[strip * count + i];
      operands[count] = describe(b, left, left_start, strip * step.rows, depth);
      operands[count + 1] = describe(b, right, expr_times(stage, right->ring.pitch), 0, depth);
      build_matrix(b, step, operands, count + 2);
    }
  }
  build_effect(b, INTRINSIC_COMMIT_MATRICES, 0, NULL, 0);
}

static void multiply_tile(const product_job *job, const sum_strips *own, const expr *first_row,
                          const expr *round) {
  builder *b = job->b;
  int stages = job->plan->stages;
  int teams = job->plan->teams;
  if (teams > 1) {
    use_gate(job, INTRINSIC_AWAIT_GATE, gate_at(job, TURN, expr_modulo(round, teams)),
             expr_over(expr_plus(round, 2 * teams - 1), teams));
  }
  const expr *step = build_unrolled_range(b, "step", job->share.steps, 1);
  const expr *count = count_steps(job, round, step);
  use_gate(job, INTRINSIC_AWAIT_GATE, gate_at(job, FULL, expr_modulo(count, stages)),
           expr_over(count, stages));
  build_effect(b, INTRINSIC_PUBLISH, 0, NULL, 0);
  multiply_stage(job, own, first_row, expr_modulo(count, stages));
  build_effect(b, INTRINSIC_AWAIT_MATRICES, 1, NULL, 0);
  arrive_for_warp(job, gate_at(job, EMPTY, expr_modulo(expr_plus(count, stages - 1), stages)),
                  expr_nonnegative(expr_plus(step, -1)));
  build_end(b);
  if (teams > 1)
    arrive_for_warp(job, gate_at(job, TURN, expr_modulo(expr_plus(round, 1), teams)), NULL);
  build_effect(b, INTRINSIC_AWAIT_MATRICES, 0, own->sums, (int)(own->count * own->columns / 2));
  const expr *last = count_steps(job, round, expr_plus(job->share.steps, -1));
  arrive_for_warp(job, gate_at(job, EMPTY, expr_modulo(last, stages)), NULL);
}

static void consume(const product_job *job, const expr *warpgroup) {
  builder *b = job->b;
  const tiled_axis *rows = &job->plan->axes[ROWS];
  int64_t columns = job->plan->axes[COLUMNS].block;
  int teams = job->plan->teams;
  const expr *team = expr_modulo(expr_over(warpgroup, job->team_size), teams);
  const expr *seat = expr_modulo(warpgroup, job->team_size);
  const expr *first_row = expr_times(seat, rows->thread);
  await_earlier_kernels(job->e);

  const expr *turns = teams > 1 ? expr_ceil_over(expr_sub(job->rounds, team), teams) : job->rounds;
  const expr *round = expr_tiled(build_unrolled_range(b, "turn", turns, 1), teams, team);
  result_tile results = {
      job->e, tile_of_round(job, round), .partials = job->partials, .rank = job->share.rank,
      .workers = {expr_tiled(seat, WARPGROUP, job->member), job->team_size * WARPGROUP}};
  sum_strips own = {create_sums(b, rows->thread * columns / WARPGROUP),
                    rows->thread / rows->vector,
                    rows->vector,
                    columns,
                    expr_tiled(expr_over(job->member, WARP), STRIP, first_row),
                    build_number(b, 0),
                    expr_modulo(job->member, WARP)};
  hold_strips(&results, &own);
  begin_results(&results);
  multiply_tile(job, &own, first_row, round);
  if (!job->tiles[1].is_interleaved) interleave_strips(b, &own);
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
  job.partials = declare_scratch(e, "partials");
  job.gates = declare_scratch(e, "gates");
  share_out_tiles(&job);
  create_gates(&job, thread);

  const expr *warpgroup = build_uniform(b, "warpgroup", expr_over(thread, WARPGROUP));
  build_if(b, expr_plus(warpgroup, -consumers));
  if (consumers == 2) build_effect(b, INTRINSIC_SHED_REGISTERS, PRODUCER_REGISTERS, NULL, 0);
  produce(&job);
  build_else(b);
  if (consumers == 2) build_effect(b, INTRINSIC_CLAIM_REGISTERS, CONSUMER_REGISTERS, NULL, 0);
  consume(&job, warpgroup);
  build_end(b);
}
