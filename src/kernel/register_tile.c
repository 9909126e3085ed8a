
#include "kernel/register_tile.h"

enum { MOST_ROWS = 16, STEPS_UNROLLED = 2 };

const expr *lane_column(builder *b, int64_t vector) {
  return expr_plus(b->lane, vector * b->lanes);
}

static value *half_of(builder *b, value *pairs, bool is_high) {
  value *sixteen = build_integer(b, TN_I32, 16);
  return build_binary(b, ALU_SHR, is_high ? pairs : build_binary(b, ALU_SHL, pairs, sixteen),
                      sixteen);
}

value *add_pair_products(builder *b, value *x, value *y, value *sum) {
  if (b->code->machine->features & HAS_AVX2) {
    value *operands[] = {build_splat(b, x, b->lanes), build_splat(b, y, b->lanes), sum};
    return build_custom(b, (custom_call){INTRINSIC_DOT_PAIRS, 0}, sum->type, operands, 3);
  }
  sum = build_multiply_add(b, half_of(b, x, false), half_of(b, y, false), sum);
  return build_multiply_add(b, half_of(b, x, true), half_of(b, y, true), sum);
}

static void multiply_rows(builder *b, const tile_product *product, int64_t rows, bool is_usual) {
  int64_t vectors = product->columns / b->lanes;
  ENSURE(rows <= MOST_ROWS && vectors <= MOST_TILE_VECTORS);
  value *sums[MOST_ROWS][MOST_TILE_VECTORS];
  const expr *places[MOST_ROWS][MOST_TILE_VECTORS];
  tn_dtype dtype = product->is_paired ? TN_I32 : product->sums.memory->type.dtype;
  value *zero = build_constant(b, (value_type){dtype, b->lanes}, (scalar){0});
#define FOR_EACH_SUM                       \
  for (int64_t row = 0; row < rows; row++) \
    for (int64_t vector = 0; vector < vectors; vector++)

  /* Else the constants of an epilogue keep their registers, and sums are spilled in their stead. */
  build_effect(b, INTRINSIC_VACATE, 0, NULL, 0);
  FOR_EACH_SUM {
    places[row][vector] = expr_tiled(expr_plus(product->first_row, row), product->sums.pitch,
                                     expr_add(product->first_column, lane_column(b, vector)));
    sums[row][vector] = build_accumulator(b, "acc", zero);
  }

  const expr *runs = product->run ? expr_over(product->depth, product->run) : build_number(b, 1);
  const expr *first = expr_times(build_range(b, "run", runs), product->run);
  const expr *length = product->run ? build_number(b, product->run) : product->depth;
  bool is_odd = expr_is_constant(length) && length->constant % STEPS_UNROLLED;
  /* gcc keeps sums of pairs on the stack if it unrolls their loop. */
  bool unrolls = is_usual && !is_odd && !product->is_paired;
  const expr *step =
      expr_add(first, build_unrolled_range(b, "k", length, unrolls ? STEPS_UNROLLED : 0));
  if (product->each_step) product->each_step(product->state, step);
  value *right[MOST_TILE_VECTORS];
  value *left = NULL;
  for (int64_t vector = 0; vector < vectors; vector++) {
    right[vector] = named("b", product->right(product->state, step, lane_column(b, vector)));
  }
  FOR_EACH_SUM {
    if (vector == 0)
      left = named("a", build_splat(b, product->left(product->state, row, step), b->lanes));
    build_assign(b, sums[row][vector],
                 (product->is_paired ? add_pair_products : build_multiply_add)(
                     b, left, right[vector], sums[row][vector]));
  }
  build_end(b);
  build_end(b);

  /* Each chunk is summed from zero, so that rounding does not pile up along a great depth. */
  if (!product->add_to) {
    build_if(b, product->resumes);
    FOR_EACH_SUM {
      value *earlier = build_load(b, product->sums.memory, places[row][vector], NULL);
      build_assign(b, sums[row][vector], build_binary(b, ALU_ADD, earlier, sums[row][vector]));
    }
    build_end(b);
  }
  FOR_EACH_SUM {
    value *sum = sums[row][vector];
    if (product->add_to) {
      sum = product->add_to(product->state, row, lane_column(b, vector), sum,
                            build_load(b, product->sums.memory, places[row][vector], NULL));
    }
    build_store(b, product->sums.memory, places[row][vector], sum, NULL);
  }
#undef FOR_EACH_SUM
}

void multiply_tile(builder *b, const tile_product *product, const row_tile *tile) {
  build_if(b, tile->is_tall);
  if (!expr_never(tile->is_tall)) multiply_rows(b, product, tile->tall_rows, true);
  build_else(b);
  if (tile->is_tall) multiply_rows(b, product, tile->short_rows, false);
  build_end(b);
}

/* By how many rows a short tile is shorter; or the whole height, if there are none. Among many rows
 * they are not worth compiling. */
static int64_t grain_of(const tiled_axis *rows) {
  enum { MANY_ROWS = 512 };
  bool has_short_tiles = rows->thread >= 6 && rows->thread % 3 == 0 &&
                         rows->extent->bounds.min < MANY_ROWS &&
                         expr_known_divisor(rows->extent) % rows->thread != 0;
  return has_short_tiles ? rows->thread / 3 : rows->thread;
}

row_share share_rows(builder *b, const tiled_axis *rows, const expr *which, const expr *blocks) {
  int64_t grain = grain_of(rows);
  int64_t multiple = common_divisor(grain, expr_known_divisor(rows->extent));
  if (expr_is(blocks, 1) && expr_is_constant(rows->extent)) {
    return (row_share){build_number(b, 0), rows->extent, multiple};
  }
  const expr *grains = expr_ceil_over(rows->extent, grain);
  const expr *first =
      expr_times(build_let(b, "start", expr_div(expr_mul(which, grains), blocks), grains), grain);
  const expr *end = expr_times(expr_div(expr_mul(expr_plus(which, 1), grains), blocks), grain);
  const expr *count = expr_sub(expr_min(end, rows->extent), first);
  return (row_share){first, build_let(b, "rows", count, build_number(b, rows->block + 1)),
                     multiple};
}

row_tile build_row_tiles(builder *b, const tiled_axis *rows, const row_share *share) {
  int64_t height = rows->thread;
  int64_t grain = grain_of(rows);
  row_tile tile = {.count = expr_ceil_over(share->count, height), .tall_rows = height};
  const expr *spare = expr_sub(expr_times(tile.count, height), share->count);
  const expr *tall_count = grain == height
                               ? tile.count
                               : expr_at_least(expr_sub(tile.count, expr_over(spare, grain)), 0);
  tile.number = build_range(b, "tile", tile.count);
  tile.first = expr_times(tile.number, height);
  tile.rows = build_number(b, height);
  if (grain < height) {
    const expr *past_tall = expr_sub(tile.number, tall_count);
    tile.is_tall = expr_less(tile.number, tall_count);
    tile.short_rows = height - grain;
    tile.first =
        build_let(b, "top", expr_sub(tile.first, expr_times(expr_at_least(past_tall, 0), grain)),
                  share->count);
    tile.rows =
        expr_plus(expr_times(expr_at_most(expr_at_least(expr_times(past_tall, -1), 0), 1), grain),
                  tile.short_rows);
  }
  if (share->multiple % grain != 0 || grain < height) {
    tile.rows = expr_min(tile.rows, expr_sub(share->count, tile.first));
    tile.last_row = expr_plus(share->count, -1);
  }
  return tile;
}

const expr *row_to_read(const row_tile *in, int64_t row) {
  const expr *wanted = expr_plus(in->first, row);
  return in->last_row && row > 0 ? expr_min(wanted, in->last_row) : wanted;
}
