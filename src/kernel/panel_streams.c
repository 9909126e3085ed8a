/* A row or two times packed weights, on a CPU. A core fetches faster from two places than from one,
 * so the panels are cut into long runs, and each turn takes one panel from every run. Nothing is
 * prefetched, since the processor's own guesses do better. */
#include "kernel/panel_streams.h"

static void stream_floats(const panel_block *block, const streamed_sum *sums, int count) {
  emitter *e = block->e;
  builder *b = e->b;
  const node *product = e->group->anchor;
  const expr *step = build_range(b, "k", block->depth->extent);
  position at = row_position(block, block->tile.first);
  shape_append(&at, step);
  value *left = named("a", evaluate(e, product->inputs[0], &at, NULL));
  for (const streamed_sum *sum = sums; sum < sums + count; sum++) {
    at = (position){2, {step, expr_tiled(sum->panel, block->columns->thread, sum->column)}};
    value *right = named("b", evaluate(e, product->inputs[1], &at, NULL));
    build_assign(b, sum->total, build_multiply_add(b, left, right, sum->total));
  }
  build_end(b);
}

void generate_panel_streams(emitter *e) {
  builder *b = e->b;
  panel_block block = panel_block_create(e);
  int vectors = (int)block.columns->thread / b->lanes;
  int64_t share = block.columns->block / block.columns->thread / WEIGHT_STREAMS;
  const expr *turns = expr_ceil_over(block.panel_count, WEIGHT_STREAMS);
  const expr *turn = expr_times(build_block_index(b, expr_ceil_over(turns, share)), share);
  turn = expr_add(turn, build_range(b, "turn", expr_at_most(expr_sub(turns, turn), share)));
  block.tile =
      (row_tile){.first = build_range(b, "row", block.rows->extent), .rows = build_number(b, 1)};

  streamed_sum sums[MOST_STREAMED_SUMS];
  int count = WEIGHT_STREAMS * vectors;
  value *zero =
      build_constant(b, (value_type){block.sums.memory->type.dtype, b->lanes}, (scalar){0});
  for (int i = 0; i < count; i++) {
    const expr *panel = expr_tiled(turns, i / vectors, turn);
    sums[i] = (streamed_sum){expr_min(panel, expr_plus(block.panel_count, -1)),
                             lane_column(b, i % vectors), build_accumulator(b, "acc", zero)};
  }
  if (e->group->anchor->op == OP_CONTRACT_CODES) {
    stream_codes(e, block.tile.first, sums, count);
  } else {
    stream_floats(&block, sums, count);
  }
  for (int i = 0; i < count; i++)
    scratch_store(b, block.sums, build_number(b, i / vectors), sums[i].column, sums[i].total);

  block.sums_row = build_range(b, "stream", build_number(b, WEIGHT_STREAMS));
  block.panel = expr_add(expr_mul(block.sums_row, turns), turn);
  build_if(b, expr_less(block.panel, block.panel_count));
  finish_tile(&block, 1);
  for (int level = 0; level < 4; level++) build_end(b);
}
