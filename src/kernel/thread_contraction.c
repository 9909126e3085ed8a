/* Contraction on a GPU in plain arithmetic, for any type and any operands.
 *
 *   each block takes a tile, and each thread a few squares of it:
 *     for each step of the depth:
 *       fetch the next tiles of both operands into registers
 *       multiply the ones in shared memory
 *       store the next ones beside them
 *     hand the sums to the group
 */
#include "kernel/result_tile.h"

/* One operand. Its tile lies with the depth outermost, so that a thread's rows are neighbours. */
typedef struct side {
  scratch ring;
  const tiled_axis *axis;
  const expr *place; /* of this thread along the axis */
  LIST(struct fetched_piece) fetched;
  const expr *lane; /* within those pieces */
} side;

typedef struct fetched_piece {
  value *elements;
  const expr *offset, *exists;
} fetched_piece;

typedef struct product_job {
  emitter *e;
  builder *b;
  const tiled_axis *depth;
  side sides[2];
  depth_share share;
  result_tile results;
} product_job;

static int64_t line_pitch(const product_job *job, const side *of) {
  return of->ring.pitch / job->depth->block;
}

static int64_t vector_count(const side *of) {
  return of->axis->thread / of->axis->vector;
}

/* A thread's vectors are spread over the tile, so that neighbouring threads read neighbours. */
static const expr *vector_start(const side *of, int64_t vector) {
  return expr_plus(expr_times(of->place, of->axis->vector),
                   vector * of->axis->block / vector_count(of));
}

static void fetch(product_job *job, int input, const expr *step) {
  builder *b = job->b;
  side *own = &job->sides[input];
  bool is_turned = job->e->plan->operands[input].is_transposed;
  matrix source = operand_matrix(job->e->group->anchor, input);
  corner first = operand_corner(job->e, input, job->results.first, &job->share, step);
  if (is_turned) {
    source = matrix_flipped(source);
    first = (corner){first.batch, first.column, first.row};
  }
  const expr *lane = build_lanes(b, (int)job->depth->vector);
  int64_t per_line = (is_turned ? own->axis->block : job->depth->block) / b->lanes;
  int64_t count = own->axis->block * job->depth->block / b->lanes;
  for (int64_t done = 0; done < count; done += job->results.workers.size) {
    const expr *number = expr_plus(job->results.workers.member, done);
    const expr *exists = expr_less(number, build_number(b, count));
    const expr *line = expr_over(number, per_line);
    const expr *along = expr_times(expr_modulo(number, per_line), b->lanes);
    corner from = {first.batch, expr_add(first.row, line), expr_add(first.column, along)};
    along = expr_add(along, lane);
    const expr *offset =
        expr_tiled(is_turned ? line : along, line_pitch(job, own), is_turned ? along : line);
    PUSH(b->memory, own->fetched,
         (fetched_piece){read_piece(job->e, &source, from, exists), offset, exists});
  }
  own->lane = lane;
}

static void store_fetched(const product_job *job, const side *own, const expr *stage) {
  builder_use_lane(job->b, own->lane);
  FOR_EACH (next, own->fetched) {
    build_store(job->b, own->ring.memory, expr_tiled(stage, own->ring.pitch, next->offset),
                next->elements, next->exists);
  }
}

static value *read_vector(const product_job *job, const side *own, const expr *stage, const expr *k,
                          int64_t vector) {
  const expr *place =
      expr_add(vector_start(own, vector), build_lanes(job->b, (int)own->axis->vector));
  return scratch_load(job->b, own->ring, stage, expr_tiled(k, line_pitch(job, own), place), NULL);
}

static void multiply_stage(const product_job *job, const expr *stage) {
  enum { MOST_VECTORS = 2, UNROLL = 8 };
  builder *b = job->b;
  const expr *k = build_unrolled_range(b, "k", build_number(b, job->depth->block), UNROLL);
  value *vectors[2][MOST_VECTORS] = {{0}};
  for (int input = 0; input < 2; input++) {
    for (int64_t i = 0; i < vector_count(&job->sides[input]); i++) {
      vectors[input][i] = read_vector(job, &job->sides[input], stage, k, i);
    }
  }
  const tiled_axis *rows = job->sides[0].axis;
  for (int i = 0; i < job->results.held.count; i++) {
    int64_t row = i % rows->thread;
    value *sums = job->results.held.items[i].sums;
    value *left = build_extract(b, vectors[0][row / rows->vector], (int)(row % rows->vector));
    build_assign(b, sums, build_multiply_add(b, left, vectors[1][i / rows->thread], sums));
  }
  build_end(b);
}

static void hold_sums(product_job *job) {
  builder *b = job->b;
  const side *left = &job->sides[0];
  const side *right = &job->sides[1];
  value *zeros = build_constant(
      b, (value_type){left->ring.memory->type.dtype, (int)right->axis->vector}, (scalar){0});
  for (int64_t vector = 0; vector < vector_count(right); vector++) {
    for (int64_t row = 0; row < left->axis->thread; row++) {
      PUSH(b->memory, job->results.held,
           (result_vector){
               expr_plus(vector_start(left, row / left->axis->vector), row % left->axis->vector),
               vector_start(right, vector), build_accumulator(b, "acc", zeros), NULL});
    }
  }
}

void generate_thread_contraction(emitter *e) {
  builder *b = e->b;
  const tiled_axis *axes = e->plan->axes;
  int64_t across = axes[COLUMNS].block / axes[COLUMNS].thread;
  int64_t threads = across * axes[ROWS].block / axes[ROWS].thread;
  const expr *thread = build_thread_index(b, (int)threads);
  product_job job = {e, b, .depth = &axes[DEPTH]};
  job.sides[0] =
      (side){declare_scratch(e, "left"), &axes[ROWS], .place = expr_over(thread, across)};
  job.sides[1] =
      (side){declare_scratch(e, "right"), &axes[COLUMNS], .place = expr_modulo(thread, across)};
  job.results = take_only_tile(e, (crew){thread, threads}, &job.share);
  hold_sums(&job);
  begin_results(&job.results);

  /* The last turn fetches the last step again, which is cheaper than a guard on every load. */
  const expr *steps = job.share.steps;
  const expr *turn = build_unrolled_range(b, "turn", expr_plus(steps, 1), 1);
  const expr *step = build_let(b, "ahead", expr_min(turn, expr_plus(steps, -1)), steps);
  for (int input = 0; input < 2; input++) fetch(&job, input, step);
  build_if(b, expr_plus(turn, -1));
  /* Named, so that a lone step's stage is a constant: ptxas 13.0 folds its parity wrongly. */
  multiply_stage(&job, expr_modulo(build_let(b, "step", expr_plus(turn, -1), steps), 2));
  build_end(b);
  for (int input = 0; input < 2; input++)
    store_fetched(&job, &job.sides[input], expr_modulo(turn, 2));
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  build_end(b);
  finish_results(&job.results);
}
