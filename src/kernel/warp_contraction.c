/* Contraction, and so convolution, on the matrix units of single warps.
 *
 *   each block takes a tile, and each warp a part of it:
 *     for each step of the depth:
 *       start to fill a later stage of the ring (this is im2col)
 *       load fragments from the stage that has arrived, and multiply them
 *     hand the sums to the group
 */
#include "kernel/result_tile.h"

enum { SQUARE = 16, MOST_SQUARES = 4 };

typedef struct product_job {
  emitter *e;
  shared_tile tiles[2];
  depth_share share;
  result_tile results;
  sum_strips strips;
} product_job;

static void fill_stage(void *state, const expr *step, const expr *stage) {
  const product_job *job = state;
  for (int input = 0; input < 2; input++) {
    corner first = operand_corner(job->e, input, job->results.first, &job->share, step);
    fill_tile(job->e, &job->tiles[input], stage, first, job->results.workers);
  }
}

static void multiply_slice(const product_job *job, const expr *stage, int64_t depth) {
  builder *b = job->e->b;
  const sum_strips *own = &job->strips;
  value *left[MOST_SQUARES];
  ENSURE(own->count <= MOST_SQUARES);
  for (int64_t strip = 0; strip < own->count; strip++) {
    left[strip] = load_fragments(b, &job->tiles[0], stage,
                                 expr_plus(own->first_row, strip * SQUARE), depth, own->lane);
  }
  for (int64_t column = 0; column < own->columns; column += SQUARE) {
    value *right = load_fragments(b, &job->tiles[1], stage, expr_plus(own->first_column, column),
                                  depth, own->lane);
    for (int64_t strip = 0; strip < own->count; strip++) {
      multiply_fragments(b, job->tiles[0].ring.memory->type.dtype,
                         own->sums + (strip * own->columns + column) / 2, left[strip], right);
    }
  }
}

void generate_warp_contraction(emitter *e) {
  builder *b = e->b;
  const tiled_axis *rows = &e->plan->axes[ROWS];
  const tiled_axis *columns = &e->plan->axes[COLUMNS];
  const tiled_axis *depth = &e->plan->axes[DEPTH];
  int warp_size = b->code->machine->warp_size;
  int64_t across = columns->block / columns->thread;
  int64_t threads = across * rows->block / rows->thread * warp_size;
  const expr *thread = build_thread_index(b, (int)threads);
  const expr *warp = expr_over(thread, warp_size);

  product_job job = {.e = e};
  job.tiles[0] = declare_tile(e, "left", 0, ROWS, DEPTH);
  job.tiles[1] = declare_tile(e, "right", 1, COLUMNS, DEPTH);
  job.results = take_only_tile(e, (crew){thread, threads}, &job.share);
  job.strips = (sum_strips){create_sums(b, rows->thread * columns->thread / warp_size),
                            rows->thread / SQUARE,
                            SQUARE,
                            columns->thread,
                            expr_times(expr_over(warp, across), rows->thread),
                            expr_times(expr_modulo(warp, across), columns->thread),
                            expr_modulo(thread, warp_size)};
  hold_strips(&job.results, &job.strips);
  begin_results(&job.results);

  ring_turn turn = open_ring(e, job.share.steps, fill_stage, &job);
  for (int64_t k = 0; k < depth->block; k += depth->vector) multiply_slice(&job, turn.stage, k);
  close_ring(e);
  arrange_strips(&job.results, &job.strips, job.tiles[1].is_interleaved);
  finish_results(&job.results);
}
