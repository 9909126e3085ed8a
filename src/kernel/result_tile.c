#include "kernel/result_tile.h"

/* ---- Sharing out */

/* Blocks that share their right tiles count as one. */
static const expr *tiles_along(const plan *of, int axis) {
  return expr_ceil_over(of->axes[axis].extent,
                        of->axes[axis].block * (axis == ROWS ? of->sharers : 1));
}

const expr *count_tiles(const plan *of) {
  return expr_mul(of->axes[BATCH].extent,
                  expr_mul(tiles_along(of, ROWS), tiles_along(of, COLUMNS)));
}

/* Each part of the depth has a step, if only of zeros. */
static const expr *count_steps(const plan *of) {
  return expr_at_least(tiles_along(of, DEPTH), of->split);
}

const expr *launch_workers(emitter *e, const expr *workers, depth_share *share) {
  builder *b = e->b;
  int split = e->plan->split;
  int cluster = split * e->plan->sharers;
  const expr *index = build_block_index(b, expr_times(workers, cluster));
  const expr *steps = count_steps(e->plan);
  b->code->order.cluster = cluster;
  share->rank = build_peel(b, "rank", &index, build_number(b, cluster));
  const expr *part = expr_modulo(share->rank, split);
  share->first_step = expr_over(expr_mul(part, steps), split);
  const expr *end = expr_over(expr_mul(expr_plus(part, 1), steps), split);
  share->steps = expr_at_least(expr_sub(end, share->first_step), 1);
  return index;
}

/* Tiles that run side by side share a few rows of tiles. Where the right operand is too large for
 * the cache they go down bands of rows instead, so that they share columns too. */
corner place_tile(emitter *e, const expr *number, const depth_share *share) {
  builder *b = e->b;
  const plan *chosen = e->plan;
  int64_t band = 16 / chosen->sharers;
  const expr *rows = tiles_along(chosen, ROWS);
  const expr *columns = tiles_along(chosen, COLUMNS);
  const expr *area = expr_mul(rows, columns);
  const expr *within = expr_is(chosen->axes[BATCH].extent, 1) ? number : expr_mod(number, area);
  within = build_let(b, "tile", within, area);
  const expr *row = expr_div(within, columns);
  const expr *column = expr_mod(within, columns);
  if (chosen->columns_outermost) {
    const expr *top = expr_times(expr_over(row, band), band);
    const expr *height = expr_at_least(expr_at_most(expr_sub(rows, top), band), 1);
    const expr *rest = expr_mod(within, expr_times(columns, band));
    row = expr_add(top, expr_mod(rest, height));
    column = expr_div(rest, height);
  }
  row = build_let(b, "row_tile", row, rows);
  row = expr_tiled(row, chosen->sharers, expr_modulo(share->rank, chosen->sharers));
  column = build_let(b, "column_tile", column, columns);
  return (corner){build_let(b, "batch", expr_div(number, area), chosen->axes[BATCH].extent),
                  expr_times(row, chosen->axes[ROWS].block),
                  expr_times(column, chosen->axes[COLUMNS].block)};
}

corner operand_corner(emitter *e, int input, corner tile, const depth_share *share,
                      const expr *step) {
  if (e->plan->split > 1) {
    step = build_let(e->b, "step", expr_add(share->first_step, step), count_steps(e->plan));
  }
  return (corner){tile.batch, input == 0 ? tile.row : tile.column,
                  expr_times(step, e->plan->axes[DEPTH].block)};
}

void expect_partials(emitter *e, const expr *thread, depth_share *share, int64_t count) {
  builder *b = e->b;
  share->partials = declare_scratch(e, "partials");
  share->gate = build_address(b, declare_scratch(e, "meeting").memory, build_number(b, 0));
  value *bytes = build_integer(b, TN_I32, count * dtype_bytes(TN_F32));
  build_if(b, expr_less(thread, build_number(b, b->code->machine->warp_size)));
  build_effect(b, INTRINSIC_CREATE_GATE, 0, (value *[]){share->gate, build_integer(b, TN_I32, 1)},
               2);
  build_sync(b, SYNC_BARRIER, SCOPE_WARP);
  build_effect(b, INTRINSIC_EXPECT_BYTES, 0, (value *[]){share->gate, bytes}, 2);
  build_end(b);
  build_effect(b, INTRINSIC_CLUSTER_BARRIER, 0, NULL, 0);
}

void prepare_cluster(emitter *e, const expr *thread, depth_share *share) {
  expect_partials(e, thread, share, e->plan->axes[ROWS].block * e->plan->axes[COLUMNS].block);
}

result_tile take_only_tile(emitter *e, crew workers, depth_share *share) {
  corner first = place_tile(e, launch_workers(e, count_tiles(e->plan), share), share);
  if (e->plan->split > 1) prepare_cluster(e, workers.member, share);
  return (result_tile){e, first, .workers = workers, .share = share};
}

/* ---- The sums of matrix units */

value **create_sums(builder *b, int64_t count) {
  value **sums = NEW_ARRAY(b->memory, value *, count);
  for (int64_t i = 0; i < count; i++)
    sums[i] = build_accumulator(b, "acc", build_real(b, TN_F32, 0));
  return sums;
}

/* A store must fill whole sectors of 32 bytes, so a thread holds no more neighbours than make one.
 */
static int neighbours_held(const result_tile *tile) {
  if (tile->e->plan->keeps_pairs) return 2;
  bool is_wide = false;
  FOR_EACH (write, tile->e->group->writes) {
    bool is_column = node_rank(write->value) > 0 && expr_is(node_dim(write->value, -1), 1);
    is_wide |= dtype_bytes(write->value->dtype) >= 4 && !(is_column && tile->e->group->companion);
  }
  return is_wide && tile->e->plan->split <= 1 ? 4 : 8;
}

void hold_strips(result_tile *tile, const sum_strips *strips) {
  builder *b = tile->e->b;
  int count = neighbours_held(tile);
  const expr *thread = expr_modulo(strips->lane, 4);
  if (count == 4) thread = expr_tiled(expr_modulo(thread, 2), 2, expr_over(thread, 2));
  const expr *row = expr_add(strips->first_row, expr_over(strips->lane, 4));
  const expr *column = expr_tiled(thread, count, strips->first_column);
  for (int64_t done = 0; done < strips->columns; done += INT64_C(4) * count) {
    for (int64_t half = 0; half < 2 * strips->count; half++) {
      value **sums = strips->sums + (half / 2 * strips->columns + done) / 2 + half % 2 * 2;
      value *lanes[8];
      for (int i = 0; i < count; i++) lanes[i] = sums[i / 2 * 4 + i % 2];
      PUSH(b->memory, tile->held,
           (result_vector){expr_plus(row, half / 2 * strips->spacing + half % 2 * 8),
                           expr_plus(column, done), build_vector(b, lanes, count), NULL});
    }
  }
}

/* Exchanges one bit of a pair's number in its group with that bit of the thread's. */
static void exchange_pairs(builder *b, const sum_strips *strips, int64_t bit) {
  value *is_high = build_condition(b, expr_plus(expr_modulo(expr_over(strips->lane, bit), 2), -1));
  for (int64_t i = 0; i < strips->count * strips->columns / 2; i++) {
    if (i / 4 & bit) continue;
    value *low = strips->sums[i];
    value *high = strips->sums[i + 4 * bit];
    value *taken = build_shuffle_xor(b, build_where(b, is_high, low, high), bit);
    build_assign(b, low, build_where(b, is_high, taken, low));
    build_assign(b, high, build_where(b, is_high, high, taken));
  }
}

/* The first exchange leaves a thread four neighbours, and both, like interleaving, leave eight. */
void arrange_strips(const result_tile *tile, const sum_strips *strips, bool are_interleaved) {
  if (tile->e->plan->keeps_pairs) return;
  if (!are_interleaved) exchange_pairs(tile->e->b, strips, 1);
  if (are_interleaved == (neighbours_held(tile) == 4)) exchange_pairs(tile->e->b, strips, 2);
}

/* ---- Results */

/* A row past the last reads what the last does, so that loads need no guard and rows share them. */
typedef struct outgoing_vector {
  result_vector within;
  position point;
  const expr *guard, *is_stored;
} outgoing_vector;

static void add_outgoing(result_tile *tile, result_vector within, const expr *first_row,
                         const expr *exists) {
  builder *b = tile->e->b;
  matrix whole = result_matrix(tile->e->group->anchor);
  const expr *row = expr_add(first_row, within.row);
  const expr *is_inside = expr_less(row, whole.rows);
  if (expr_never(is_inside)) return;
  if (is_inside) row = build_let(b, "row", expr_min(row, expr_plus(whole.rows, -1)), whole.rows);
  const expr *first = expr_add(tile->first.column, within.column);
  const expr *column = expr_add(first, b->lane);
  bool is_ragged = expr_known_divisor(whole.columns) % b->lanes != 0;
  PUSH(b->memory, tile->outgoing,
       (outgoing_vector){within, matrix_position(&whole, tile->first.batch, row, column),
                         expr_less(is_ragged ? column : first, whole.columns),
                         expr_both(exists, is_inside)});
}

static int64_t rows_per_rank(const result_tile *tile) {
  return tile->e->plan->axes[ROWS].block / tile->e->plan->split;
}

/* Each block of a cluster finishes some of the tile's rows. */
static void share_out_rows(result_tile *tile) {
  builder *b = tile->e->b;
  int64_t per_row = tile->e->plan->axes[COLUMNS].block / b->lanes;
  int64_t count = rows_per_rank(tile) * per_row;
  for (int64_t done = 0; done < count; done += tile->workers.size) {
    const expr *number = expr_plus(tile->workers.member, done);
    result_vector within = {expr_modulo(expr_over(number, per_row), rows_per_rank(tile)),
                            expr_times(expr_modulo(number, per_row), b->lanes), NULL, NULL};
    add_outgoing(tile, within, expr_tiled(tile->share->rank, rows_per_rank(tile), tile->first.row),
                 expr_less(number, build_number(b, count)));
  }
}

static void read_up_to(result_tile *tile, int end) {
  for (; tile->vectors_read < smaller(end, tile->outgoing.count); tile->vectors_read++) {
    const outgoing_vector *next = &tile->outgoing.items[tile->vectors_read];
    read_ahead(tile->e, &next->point, next->guard);
  }
}

void begin_results(result_tile *tile) {
  builder *b = tile->e->b;
  build_lanes(b, tile->e->plan->split > 1 ? 4 : tile->held.items[0].sums->type.lanes);
  tile->lane = b->lane;
  if (tile->e->plan->split > 1) {
    share_out_rows(tile);
  } else {
    FOR_EACH (next, tile->held) add_outgoing(tile, *next, tile->first.row, NULL);
  }
  read_up_to(tile, tile->e->plan->lookahead / b->lanes);
}

/* Every block sends its sums to the one that finishes their row, which adds them in one order. */
static void add_up_cluster(result_tile *tile) {
  builder *b = tile->e->b;
  int64_t rows = rows_per_rank(tile);
  FOR_EACH (next, tile->held) {
    const expr *row = expr_tiled(tile->share->rank, rows, expr_modulo(next->row, rows));
    for (int lane = 0; lane < next->sums->type.lanes; lane += 4) {
      const expr *place =
          expr_tiled(row, tile->share->partials.pitch, expr_plus(next->column, lane));
      value *operands[7] = {build_address(b, tile->share->partials.memory, place),
                            tile->share->gate, build_index(b, expr_over(next->row, rows), TN_I32)};
      for (int i = 0; i < 4; i++) operands[3 + i] = build_extract(b, next->sums, lane + i);
      build_effect(b, INTRINSIC_SEND, 0, operands, COUNT_OF(operands));
    }
  }
  build_effect(b, INTRINSIC_AWAIT_GATE, 0,
               (value *[]){tile->share->gate, build_integer(b, TN_I32, 0)}, 2);
  FOR_EACH (next, tile->outgoing) {
    result_vector *own = &next->within;
    for (int rank = 0; rank < tile->e->plan->split; rank++) {
      value *part = scratch_load(b, tile->share->partials, expr_plus(own->row, rank * rows),
                                 expr_add(own->column, b->lane), NULL);
      own->sums = rank ? build_binary(b, ALU_ADD, own->sums, part) : part;
    }
  }
}

/* Arithmetic that never waits would take every turn of its scheduler, and starve the warp that
 * feeds the matrix unit. A branch before each vector keeps the compiler from making it so. */
static const expr *opaque_condition(builder *b) {
  value *one =
      build_custom(b, (custom_call){INTRINSIC_OPAQUE_ONE, 0}, (value_type){TN_I32, 1}, NULL, 0);
  return expr_plus(build_let_value(b, "one", one, build_number(b, 2)), -1);
}

static void finish_vector(const result_tile *tile, const outgoing_vector *next) {
  emitter *e = tile->e;
  /* Copies can be rounded in pairs. Where sums are rounded singly, ptxas runs the matrix steps one
   * at a time. */
  value *sums = build_snapshot(e->b, next->within.sums);
  if (e->group->companion)
    emitter_give(e, e->group->companion, build_snapshot(e->b, next->within.beside));
  if (!e->plan->panel_columns) {
    write_results_if(e, sums, &next->point, next->guard, next->is_stored);
    return;
  }
  emitter_give(e, e->group->anchor, sums);
  put_in_panel(tile, &next->within, evaluate_write(e, 0, &next->point, next->guard));
}

/* The registers of each finished vector make room for the loads of more. */
static void finish_vectors(result_tile *tile, int first, int end) {
  emitter *e = tile->e;
  int run = e->plan->keeps_pairs ? 2 : 1;
  for (int i = first; i < end; i += run) {
    read_up_to(tile, (int)larger(e->plan->lookahead / e->b->lanes, 2 * (int64_t)run) + 2 * i);
    build_if(e->b, e->plan->is_paced ? opaque_condition(e->b) : NULL);
    for (int j = i; j < smaller(i + run, end); j++) finish_vector(tile, &tile->outgoing.items[j]);
    build_end(e->b);
  }
}

void finish_results(result_tile *tile) {
  const plan *chosen = tile->e->plan;
  builder_use_lane(tile->e->b, tile->lane);
  if (chosen->split > 1) add_up_cluster(tile);
  if (!chosen->panel_columns) {
    finish_vectors(tile, 0, tile->outgoing.count);
    return;
  }
  int per_panel =
      (int)((int64_t)tile->outgoing.count * chosen->panel_columns / chosen->axes[COLUMNS].block);
  for (int panel = 0; panel * per_panel < tile->outgoing.count; panel++) {
    open_panel(tile, (int64_t)panel * chosen->panel_columns);
    finish_vectors(tile, panel * per_panel, (panel + 1) * per_panel);
    close_panel(tile, (int64_t)panel * chosen->panel_columns);
  }
}
