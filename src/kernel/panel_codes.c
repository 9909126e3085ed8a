/* Quantised weights on a CPU; graph/codes.h has their layout. The products of a group are summed as
 * integers, and then scaled. For a row or two the codes are taken apart in registers. For more,
 * each chunk of a panel is taken apart once, into scratch memory, and serves all the tiles of rows.
 */
#include "graph/codes.h"
#include "kernel/panel_streams.h"

#define APPLY(op, x, y) build_binary(b, ALU_##op, x, y)
#define WITH_BITS(op, x, bits) APPLY(op, x, build_integer(b, TN_U32, bits))

static int64_t in_both_halves(int64_t bits) {
  return bits << HALF_WORD_BITS | bits;
}

/* Where the code of a step starts, and how much of it that word holds. */
typedef struct field {
  int word, shift, bits;
} field;

static field field_of(coding how, int step) {
  int shift = step * how.bits % HALF_WORD_BITS;
  return (field){step * how.bits / HALF_WORD_BITS, shift,
                 (int)smaller(how.bits, HALF_WORD_BITS - shift)};
}

/* ---- Packing */

/* One group of a panel goes to scratch memory, with the columns along the lanes. */
static void transpose_group(emitter *e, scratch to, const expr *panel, const expr *group) {
  builder *b = e->b;
  const node *codes = e->group->anchor->inputs[0];
  int length = e->group->anchor->as.coding.group;
  const expr *column =
      expr_times(build_range(b, "vector", build_number(b, to.pitch / b->lanes)), b->lanes);
  const expr *step =
      expr_times(build_range(b, "square", build_number(b, length / b->lanes)), b->lanes);
  const expr *row = build_range(b, "column", build_number(b, b->lanes));
  const expr *source = expr_tiled(panel, to.pitch, expr_add(column, row));
  position at = {2,
                 {expr_min(source, expr_plus(node_dim(codes, 0), -1)),
                  expr_tiled(group, length, expr_add(step, b->lane))}};
  scratch_store(b, to, expr_add(step, row), expr_add(column, b->lane),
                build_cast(b, evaluate(e, codes, &at, NULL), TN_U32));
  build_end(b);
  value *square[MAX_LANES];
  for (int i = 0; i < b->lanes; i++)
    square[i] = scratch_load(b, to, expr_plus(step, i), expr_add(column, b->lane), NULL);
  build_transpose(b, square);
  for (int i = 0; i < b->lanes; i++)
    scratch_store(b, to, expr_plus(step, i), expr_add(column, b->lane), square[i]);
  build_end(b);
  build_end(b);
}

void generate_pack_codes(emitter *e) {
  builder *b = e->b;
  const node *packed = e->group->anchor;
  coding how = packed->as.coding;
  scratch codes = declare_scratch(e, "codes");
  build_lanes(b, (int)e->plan->axes[COLUMNS].vector);
  const expr *panel = build_block_index(b, node_dim(packed, 0));
  const expr *group = build_range(b, "group", expr_over(node_dim(packed->inputs[0], 1), how.group));
  transpose_group(e, codes, panel, group);

  const expr *column = expr_tiled(build_range(b, "vector", build_number(b, codes.pitch / b->lanes)),
                                  b->lanes, b->lane);
  value *word = build_integer(b, TN_U32, 0);
  for (int step = 0; step < how.group / 2; step++) {
    field place = field_of(how, step);
    value *high = scratch_load(b, codes, build_number(b, step + how.group / 2), column, NULL);
    value *pair = APPLY(OR, scratch_load(b, codes, build_number(b, step), column, NULL),
                        WITH_BITS(SHL, high, HALF_WORD_BITS));
    int64_t fitting = in_both_halves((1 << place.bits) - 1);
    word = APPLY(OR, word, WITH_BITS(SHL, WITH_BITS(AND, pair, fitting), place.shift));
    if (place.shift + place.bits < HALF_WORD_BITS) continue;
    position at = {3,
                   {panel, expr_plus(expr_times(group, words_in_group(how)), place.word), column}};
    write_results(e, word, &at, NULL);
    word = WITH_BITS(SHR, WITH_BITS(AND, pair, ~fitting), place.bits);
  }
  build_end(b);
  build_end(b);
}

/* ---- Reading the operands */

/* A vector of columns, in one group of the depth. */
typedef struct coded_place {
  const expr *panel, *group, *column;
} coded_place;

static position word_position(coding how, coded_place at, const expr *word) {
  return (position){3, {at.panel, expr_tiled(at.group, words_in_group(how), word), at.column}};
}

static value *read_word(emitter *e, coded_place at, int word) {
  const node *product = e->group->anchor;
  position source = word_position(product->as.coding, at, build_number(e->b, word));
  return named("word", evaluate(e, product->inputs[CODED_WORDS], &source, NULL));
}

static value *read_codes(emitter *e, coded_place at, int step) {
  builder *b = e->b;
  coding how = e->group->anchor->as.coding;
  field place = field_of(how, step);
  int64_t low = in_both_halves((1 << place.bits) - 1);
  value *codes = WITH_BITS(AND, WITH_BITS(SHR, read_word(e, at, place.word), place.shift), low);
  if (place.bits == how.bits) return codes;
  value *rest = WITH_BITS(SHL, read_word(e, at, place.word + 1), place.bits);
  return APPLY(OR, codes, WITH_BITS(AND, rest, in_both_halves((1 << how.bits) - 1) ^ low));
}

static bool has_offset(const node *product) {
  return product->input_count > CODED_FACTORS + product->as.coding.scale_factors;
}

/* The scale, or the offset. */
static value *read_factors(emitter *e, coded_place at, bool of_offset) {
  builder *b = e->b;
  const node *product = e->group->anchor;
  int middle = CODED_FACTORS + product->as.coding.scale_factors;
  value *result = build_real(b, TN_F32, 1);
  for (int i = of_offset ? middle : CODED_FACTORS; i < (of_offset ? product->input_count : middle);
       i++) {
    const node *factor = product->inputs[i];
    const expr *run = expr_div(node_dim(product->inputs[CODED_PAIRS], 1), node_dim(factor, 1));
    position source = {3, {at.panel, expr_div(at.group, run), at.column}};
    result = APPLY(MUL, result, build_cast(b, evaluate(e, factor, &source, NULL), TN_F32));
  }
  return result;
}

static value *read_left(emitter *e, int input, const expr *row, const expr *group,
                        const expr *step) {
  position at = {3, {row, group, step ? step : build_number(e->b, 0)}};
  return evaluate(e, e->group->anchor->inputs[input], &at, NULL);
}

/* ---- A row at a time */

void stream_codes(emitter *e, const expr *row, const streamed_sum *sums, int count) {
  builder *b = e->b;
  const node *product = e->group->anchor;
  coding how = product->as.coding;
  const expr *group = build_range(b, "group", node_dim(product->inputs[CODED_PAIRS], 1));
  value *dots[MOST_STREAMED_SUMS];
  for (int i = 0; i < count; i++) dots[i] = build_splat(b, build_integer(b, TN_I32, 0), b->lanes);
  for (int step = 0; step < how.group / 2; step++) {
    value *pair = read_left(e, CODED_PAIRS, row, group, build_number(b, step));
    for (int i = 0; i < count; i++) {
      value *codes = read_codes(e, (coded_place){sums[i].panel, group, sums[i].column}, step);
      dots[i] = add_pair_products(b, pair, build_bitcast(b, codes, TN_I32), dots[i]);
    }
  }
  value *unit = read_left(e, CODED_UNITS, row, group, NULL);
  value *total = read_left(e, CODED_TOTALS, row, group, NULL);
  value *excess =
      how.zero ? APPLY(MUL, total, build_real(b, TN_F32, -how.zero)) : build_real(b, TN_F32, -0.0);
  for (int i = 0; i < count; i++) {
    coded_place at = {sums[i].panel, group, sums[i].column};
    value *dot = build_multiply_add(b, build_cast(b, dots[i], TN_F32), unit, excess);
    value *sum = build_multiply_add(b, dot, read_factors(e, at, false), sums[i].total);
    if (has_offset(product)) sum = build_multiply_add(b, total, read_factors(e, at, true), sum);
    build_assign(b, sums[i].total, sum);
  }
  build_end(b);
}

/* ---- Tiles of rows */

typedef struct coded_job {
  panel_block block;
  coding how;
  scratch left, measures; /* of a chunk: its pairs; each group's unit and total */
  scratch right, factors; /* its codes less their zero; each group's scale and offset */
  const expr *group;      /* within the chunk */
} coded_job;

static const expr *present_group(const coded_job *job) {
  return expr_tiled(job->block.chunk, job->block.depth->block / job->how.group, job->group);
}

static coded_place present_place(const coded_job *job, const expr *column) {
  return (coded_place){expr_add(job->block.first_panel, job->block.panel), present_group(job),
                       column};
}

static const expr *begin_groups(const coded_job *job) {
  return build_range(job->block.e->b, "group", expr_over(job->block.chunk_depth, job->how.group));
}

/* The zero is taken from both halves at once. With their top bits set, neither borrows. */
static void unpack_chunk(coded_job *job) {
  emitter *e = job->block.e;
  builder *b = e->b;
  int64_t tops = in_both_halves(1 << (HALF_WORD_BITS - 1));
  job->group = begin_groups(job);
  const expr *vector = build_range(b, "vector", build_number(b, job->right.pitch / b->lanes));
  coded_place at = present_place(job, expr_tiled(vector, b->lanes, b->lane));
  for (int step = 0; step < job->how.group / 2; step++) {
    value *codes = read_codes(e, at, step);
    if (job->how.zero)
      codes = WITH_BITS(XOR, WITH_BITS(ADD, codes, tops - in_both_halves(job->how.zero)), tops);
    scratch_store(b, job->right, expr_plus(expr_times(job->group, job->how.group / 2), step),
                  at.column, build_bitcast(b, codes, TN_I32));
  }
  for (int i = 0; i <= has_offset(e->group->anchor); i++) {
    scratch_store(b, job->factors, expr_plus(expr_times(job->group, 2), i), at.column,
                  read_factors(e, at, i));
  }
  build_end(b);
  build_end(b);
}

/* Rows at a fixed pitch need one address between them. The last is repeated to fill its tile. */
static void copy_left(coded_job *job) {
  const panel_block *block = &job->block;
  emitter *e = block->e;
  builder *b = e->b;
  int64_t height = block->rows->thread, steps = job->how.group / 2;
  const expr *row =
      build_range(b, "row", expr_times(expr_ceil_over(block->share.count, height), height));
  const expr *source =
      expr_add(block->share.first, expr_min(row, expr_plus(block->share.count, -1)));
  job->group = begin_groups(job);
  const expr *group = present_group(job);
  const expr *tile_lane = b->lane;
  const expr *lane = build_lanes(b, (int)smaller(steps, b->lanes));
  for (int64_t first = 0; first < steps; first += b->lanes) {
    const expr *step = expr_plus(lane, first);
    scratch_store(b, job->left, row, expr_tiled(job->group, steps, step),
                  read_left(e, CODED_PAIRS, source, group, step));
  }
  builder_use_lane(b, tile_lane);
  for (int i = 0; i < 2; i++) {
    scratch_store(b, job->measures, row, expr_plus(expr_times(job->group, 2), i),
                  read_left(e, CODED_UNITS + i, source, group, NULL));
  }
  build_end(b);
  build_end(b);
}

static value *read_pairs(const void *state, int64_t row, const expr *step) {
  const coded_job *job = state;
  return scratch_load(job->block.e->b, job->left, expr_plus(job->block.tile.first, row),
                      expr_tiled(job->group, job->how.group / 2, step), NULL);
}

static value *read_unpacked(const void *state, const expr *step, const expr *column) {
  const coded_job *job = state;
  return scratch_load(job->block.e->b, job->right, expr_tiled(job->group, job->how.group / 2, step),
                      column, NULL);
}

static value *add_scaled(const void *state, int64_t row, const expr *column, value *dot,
                         value *sum) {
  const coded_job *job = state;
  builder *b = job->block.e->b;
  const expr *own = expr_plus(job->block.tile.first, row);
  const expr *first = expr_times(job->group, 2), *second = expr_plus(first, 1);
  dot = APPLY(MUL, build_cast(b, dot, TN_F32), scratch_load(b, job->measures, own, first, NULL));
  sum = build_multiply_add(b, dot, scratch_load(b, job->factors, first, column, NULL), sum);
  if (!has_offset(job->block.e->group->anchor)) return sum;
  return build_multiply_add(b, scratch_load(b, job->measures, own, second, NULL),
                            scratch_load(b, job->factors, second, column, NULL), sum);
}

static void clear_tile(const panel_block *block) {
  builder *b = block->e->b;
  const expr *row = expr_add(block->sums_row, build_range(b, "row", block->tile.rows));
  for (int64_t vector = 0; vector < block->sums.pitch / b->lanes; vector++)
    scratch_store(b, block->sums, row, lane_column(b, vector), build_real(b, TN_F32, 0));
  build_end(b);
}

/* Each tile fetches one word of every group of the next panel. */
static void prefetch_next_panel(const coded_job *job) {
  emitter *e = job->block.e;
  coded_place next = present_place(job, build_number(e->b, 0));
  next.panel = expr_plus(next.panel, 1);
  position at =
      word_position(job->how, next, expr_modulo(job->block.tile.number, words_in_group(job->how)));
  prefetch_element(e, e->group->anchor->inputs[CODED_WORDS], &at);
}

void generate_panel_codes(emitter *e) {
  builder *b = e->b;
  coded_job job = {panel_block_create(e), .how = e->group->anchor->as.coding};
  panel_block *block = &job.block;
  job.right = declare_scratch(e, "right");
  job.factors = declare_scratch(e, "factors");
  job.left = declare_scratch(e, "left");
  job.measures = declare_scratch(e, "measures");
  begin_chunks(block);
  copy_left(&job);
  block->panel = build_range(b, "panel", block->panel_count);
  unpack_chunk(&job);
  begin_tiles(block);
  build_if(b, expr_times(block->chunk, -1));
  clear_tile(block);
  build_end(b);
  build_if(b, is_last_chunk(block));
  prefetch_epilogue(block);
  build_end(b);

  job.group = begin_groups(&job);
  prefetch_next_panel(&job);
  tile_product product = {.columns = block->columns->thread,
                          .depth = build_number(b, job.how.group / 2),
                          .left = read_pairs,
                          .right = read_unpacked,
                          .add_to = add_scaled,
                          .state = &job,
                          .sums = block->sums,
                          .first_row = block->sums_row,
                          .first_column = build_number(b, 0),
                          .is_paired = true};
  multiply_tile(b, &product, &block->tile);
  build_end(b);

  build_if(b, is_last_chunk(block));
  finish_tile(block, 1);
  for (int level = 0; level < 4; level++) build_end(b);
}
