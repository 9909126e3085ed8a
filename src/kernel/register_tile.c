
#include "kernel/register_tile.h"

enum { MOST_ROWS = 16, MOST_VECTORS = 4, STEPS_UNROLLED = 2 };

/* A multiply-add takes four cycles, and two start in each. */
enum { SUMS_IN_FLIGHT = 8 };

static const expr *lane_column(builder *b, int64_t vector) {
  return expr_plus(b->lane, vector * b->lanes);
}

void multiply_tile(builder *b, const tile_product *product) {
  int64_t vectors = product->columns / b->lanes;
  ENSURE(product->rows <= MOST_ROWS && vectors <= MOST_VECTORS);
  value *sums[MOST_ROWS][MOST_VECTORS];
  const expr *places[MOST_ROWS][MOST_VECTORS];
  value *zero =
      build_constant(b, (value_type){product->sums.memory->type.dtype, b->lanes}, (scalar){0});
#define FOR_EACH_SUM                                \
  for (int64_t row = 0; row < product->rows; row++) \
    for (int64_t vector = 0; vector < vectors; vector++)

  FOR_EACH_SUM {
    places[row][vector] = expr_tiled(expr_plus(product->first_row, row), product->sums.pitch,
                                     expr_add(product->first_column, lane_column(b, vector)));
    sums[row][vector] = build_accumulator(b, "acc", zero);
  }
  build_if(b, product->resumes);
  FOR_EACH_SUM {
    build_assign(b, sums[row][vector],
                 build_load(b, product->sums.memory, places[row][vector], NULL));
  }
  build_end(b);

  const expr *step = build_unrolled_range(b, "k", product->depth, STEPS_UNROLLED);
  if (product->each_step) product->each_step(product->state, step);
  value *right[MOST_VECTORS];
  value *left = NULL;
  for (int64_t vector = 0; vector < vectors; vector++) {
    right[vector] = named("b", product->right(product->state, step, lane_column(b, vector)));
  }
  FOR_EACH_SUM {
    if (vector == 0)
      left = named("a", build_splat(b, product->left(product->state, row, step), b->lanes));
    build_assign(b, sums[row][vector],
                 build_multiply_add(b, left, right[vector], sums[row][vector]));
  }
  build_end(b);

  FOR_EACH_SUM build_store(b, product->sums.memory, places[row][vector], sums[row][vector], NULL);
#undef FOR_EACH_SUM
}

void multiply_rows(builder *b, tile_product product, const expr *rows, tile_placer *place,
                   void *state) {
  int64_t short_rows = smaller(product.rows, SUMS_IN_FLIGHT * b->lanes / product.columns);
  while (product.rows % short_rows != 0) short_rows--;
  build_if(b, expr_plus(rows, -product.rows));
  place(state, build_number(b, 0), false);
  multiply_tile(b, &product);
  build_else(b);
  const expr *first =
      expr_times(build_range(b, "part", expr_ceil_over(rows, short_rows)), short_rows);
  product.rows = short_rows;
  product.first_row = expr_add(product.first_row, first);
  place(state, first, short_rows > 1);
  multiply_tile(b, &product);
  build_end(b);
  build_end(b);
}

row_share share_rows(builder *b, const tiled_axis *rows, const expr *which, const expr *blocks) {
  const expr *tiles = expr_ceil_over(rows->extent, rows->thread);
  const expr *first_tile =
      build_let(b, "first_tile", expr_div(expr_mul(which, tiles), blocks), tiles);
  const expr *end_tile = expr_div(expr_mul(expr_plus(which, 1), tiles), blocks);
  const expr *first = expr_times(first_tile, rows->thread);
  const expr *end = expr_min(expr_times(end_tile, rows->thread), rows->extent);
  return (row_share){first,
                     build_let(b, "rows", expr_sub(end, first), build_number(b, rows->block + 1))};
}
