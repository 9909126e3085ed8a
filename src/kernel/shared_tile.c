#include "kernel/shared_tile.h"

#include "graph/views.h"

static int64_t piece_length(const shared_tile *of) {
  return PIECE_BYTES / dtype_bytes(of->ring.memory->type.dtype);
}

shared_tile declare_tile(emitter *e, const char *name, int input, int row_axis, int depth_axis) {
  staging how = e->plan->operands[input];
  bool gives_result_columns = input == (e->group->anchor->op == OP_CONTRACT ? 1 : VALUES);
  shared_tile made = {
      declare_scratch(e, name),
      how,
      operand_matrix(e->group->anchor, input),
      e->plan->axes[row_axis].block,
      e->plan->axes[depth_axis].block,
      .is_interleaved = gives_result_columns && !how.is_transposed && how.fill != FILL_MAPPED};
  if (how.fill == FILL_MAPPED) map_tile(e, &made, input == 1 && e->plan->sharers > 1 ? 2 : 1);
  return made;
}

const expr *swizzle(builder *b, const expr *piece, const expr *line) {
  value *place = build_binary(b, ALU_XOR, build_index(b, expr_modulo(piece, LINE_PIECES), TN_I32),
                              build_index(b, expr_modulo(line, 8), TN_I32));
  return build_let_value(b, "place", place, build_number(b, LINE_PIECES));
}

const expr *tile_offset(builder *b, const shared_tile *in, const expr *stage, const expr *row,
                        const expr *depth) {
  const expr *line = in->how.is_transposed ? depth : row;
  const expr *piece = expr_over(in->how.is_transposed ? row : depth, piece_length(in));
  const expr *place;
  if (in->how.fill == FILL_PACKED) {
    place = expr_tiled(expr_tiled(expr_over(line, 8), LINE_PIECES, piece), 8, expr_modulo(line, 8));
  } else {
    int64_t lines = in->how.is_transposed ? in->depth : in->rows;
    place = expr_tiled(expr_tiled(expr_over(piece, LINE_PIECES), lines, line), LINE_PIECES,
                       swizzle(b, piece, line));
  }
  return expr_tiled(stage, in->ring.pitch, expr_times(place, piece_length(in)));
}

/* ---- Filling */

static piece place_piece(builder *b, const matrix *source, corner first, const expr *guard) {
  const expr *column = expr_add(first.column, b->lane);
  bool is_ragged = expr_known_divisor(source->columns) % b->lanes != 0;
  guard =
      expr_both(guard, expr_both(expr_less(first.row, source->rows),
                                 expr_less(is_ragged ? column : first.column, source->columns)));
  return (piece){matrix_position(source, first.batch, first.row, column), guard};
}

void fetch_piece(emitter *e, const matrix *source, corner first, bool only_settled) {
  piece wanted = place_piece(e->b, source, first, NULL);
  (only_settled ? read_settled_ahead : read_operand_ahead)(e, source->value, &wanted.at,
                                                           wanted.inside);
}

value *read_piece(emitter *e, const matrix *source, corner first, const expr *guard) {
  builder *b = e->b;
  piece wanted = place_piece(b, source, first, guard);
  guard = wanted.inside;
  value *found = evaluate(e, source->value, &wanted.at, guard);
  if (!locate(e, source->value, &wanted.at, guard).memory) {
    found =
        build_where(b, build_condition(b, guard), found, build_integer(b, found->type.dtype, 0));
  }
  return build_splat(b, found, b->lanes);
}

static void start_copy(builder *b, const shared_tile *to, const expr *offset, location from) {
  value *operands[] = {build_address(b, to->ring.memory, offset),
                       build_address(b, from.memory, from.index), build_condition(b, from.guard)};
  build_effect(b, INTRINSIC_COPY, 0, operands, COUNT_OF(operands));
}

/* The row of the source that a row of an interleaved tile holds: pair and thread change places. */
static const expr *interleave(const expr *row) {
  const expr *thread = expr_modulo(expr_over(row, 2), 4);
  const expr *pair = expr_modulo(expr_over(row, 8), 4);
  return expr_tiled(expr_over(row, COLUMN_GROUP), COLUMN_GROUP,
                    expr_tiled(expr_tiled(thread, 4, pair), 2, expr_modulo(row, 2)));
}

/* Pieces are numbered along the lines. */
static void fill_piece(emitter *e, const shared_tile *tile, const expr *stage, corner first,
                       const expr *number) {
  builder *b = e->b;
  bool is_turned = tile->how.is_transposed;
  int64_t pieces = (is_turned ? tile->rows : tile->depth) / piece_length(tile);
  const expr *line = expr_over(number, pieces);
  const expr *along = expr_times(expr_modulo(number, pieces), piece_length(tile));
  const expr *offset =
      tile_offset(b, tile, stage, is_turned ? along : line, is_turned ? line : along);

  matrix source = is_turned ? matrix_flipped(tile->source) : tile->source;
  corner from = {first.batch,
                 expr_add(is_turned ? first.column : first.row,
                          tile->is_interleaved ? interleave(line) : line),
                 expr_add(is_turned ? first.row : first.column, along)};
  if (tile->how.fill == FILL_COPIED) {
    position at = matrix_position(&source, from.batch, from.row, from.column);
    const expr *exists =
        expr_both(expr_less(from.row, source.rows), expr_less(from.column, source.columns));
    start_copy(b, tile, offset, locate(e, source.value, &at, exists));
    return;
  }
  const expr *lane = build_lanes(b, (int)piece_length(tile));
  value *piece = to_memory(b, read_piece(e, &source, from, NULL), tile->ring.memory->type.dtype);
  build_store(b, tile->ring.memory, expr_add(offset, lane), piece, NULL);
}

packed_run locate_packed(emitter *e, const shared_tile *tile, corner first) {
  const binding *read = kernel_find_read(e->group, packed_tiles_of(e->group->anchor));
  int64_t rows = round_up(tile->source.rows->constant, COLUMN_GROUP);
  int64_t depth = round_up(tile->source.columns->constant, tile->depth);
  const expr *slab = expr_times(expr_tiled(first.batch, depth, first.column), rows);
  return (packed_run){e->reads[read - e->group->reads.items],
                      expr_tiled(first.row, tile->depth, slab),
                      expr_at_most(expr_sub(build_number(e->b, rows), first.row), tile->rows)};
}

static void fill_packed_piece(emitter *e, const shared_tile *tile, const expr *stage, corner first,
                              const expr *number) {
  packed_run run = locate_packed(e, tile, first);
  const expr *within = expr_times(number, piece_length(tile));
  start_copy(e->b, tile, expr_tiled(stage, tile->ring.pitch, within),
             (location){run.memory, expr_add(run.index, within),
                        expr_less(expr_over(number, LINE_PIECES), run.rows)});
}

/* Copies are written out, so that all that does not change from step to step is computed once. */
void fill_tile(emitter *e, const shared_tile *tile, const expr *stage, corner first, crew workers) {
  builder *b = e->b;
  int64_t pieces = tile->rows * tile->depth / piece_length(tile);
  int64_t turns = ceil_divide(pieces, workers.size);
  bool is_rolled = tile->how.fill == FILL_COMPUTED;
  const expr *turn = build_unrolled_range(b, "turn", build_number(b, is_rolled ? turns : 1), 2);
  for (int64_t i = 0; i < (is_rolled ? 1 : turns); i++) {
    const expr *number = expr_tiled(expr_plus(turn, i), workers.size, workers.member);
    build_if(b, expr_less(number, build_number(b, pieces)));
    (tile->how.fill == FILL_PACKED ? fill_packed_piece : fill_piece)(e, tile, stage, first, number);
    build_end(b);
  }
  build_end(b);
}

/* ---- A warp's matrix steps */

value *load_fragments(builder *b, const shared_tile *from, const expr *stage, const expr *row,
                      int64_t depth, const expr *lane) {
  const expr *line = expr_modulo(lane, 8);
  row = expr_add(row, expr_times(expr_modulo(expr_over(lane, 8), 2), 8));
  const expr *along = expr_plus(expr_times(expr_over(lane, 16), piece_length(from)), depth);
  const expr *offset = from->how.is_transposed
                           ? tile_offset(b, from, stage, row, expr_add(along, line))
                           : tile_offset(b, from, stage, expr_add(row, line), along);
  value *address = build_address(b, from->ring.memory, offset);
  return named("fragments",
               build_custom(b, (custom_call){INTRINSIC_LOAD_SQUARES, from->how.is_transposed},
                            (value_type){TN_U32, 4}, &address, 1));
}

void multiply_fragments(builder *b, tn_dtype operands, value *const *sums, value *left,
                        value *right) {
  matrix_step step = {
      16, 8, 2 * PIECE_BYTES / dtype_bytes(operands), operands, IN_REGISTERS, IN_REGISTERS, false};
  for (int half = 0; half < 2; half++) {
    value *all[10];
    for (int i = 0; i < 4; i++) {
      all[i] = sums[4 * half + i];
      all[4 + i] = build_extract(b, left, i);
    }
    all[8] = build_extract(b, right, half);
    all[9] = build_extract(b, right, half + 2);
    build_matrix(b, step, all, COUNT_OF(all));
  }
}

/* ---- A warpgroup's matrix steps */

matrix_place place_of(const shared_tile *tile) {
  return tile->how.is_transposed ? ACROSS_DEPTH : ALONG_DEPTH;
}

value *describe_slice(builder *b, const shared_tile *of, const expr *stage, const expr *row,
                      int64_t depth) {
  int64_t piece = depth / piece_length(of);
  int64_t box = of->depth * LINE_PIECES;
  custom_call call = {INTRINSIC_DESCRIBE_SWIZZLED, (int)box};
  const expr *place = expr_plus(expr_times(row, LINE_PIECES),
                                piece / LINE_PIECES * of->rows * LINE_PIECES + piece % LINE_PIECES);
  if (of->how.is_transposed) {
    place = expr_plus(expr_times(expr_over(row, LINE_PIECES * piece_length(of)), box),
                      depth * LINE_PIECES);
  } else if (of->how.fill == FILL_PACKED) {
    call = (custom_call){INTRINSIC_DESCRIBE_PACKED, 0};
    place = expr_plus(expr_times(row, LINE_PIECES), piece * 8);
  }
  value *operands[] = {
      build_address(b, of->ring.memory, build_number(b, 0)),
      build_index(b, expr_tiled(stage, of->ring.pitch / piece_length(of), place), TN_U32)};
  return build_custom(b, call, (value_type){TN_U64, 1}, operands, COUNT_OF(operands));
}

void multiply_slices(builder *b, matrix_step step, value *const *sums, value *left, value *right) {
  value **all = NEW_ARRAY(b->memory, value *, step.columns / 2 + left->type.lanes + 1);
  int count = 0;
  for (; count < step.columns / 2; count++) all[count] = sums[count];
  for (int lane = 0; lane < left->type.lanes; lane++) all[count++] = build_extract(b, left, lane);
  all[count++] = right;
  build_matrix(b, step, all, count);
}

/* ---- Rings. One barrier a turn does both jobs: the oldest stage has arrived, and the one that was
 * used last turn is free. */

ring_turn open_ring(emitter *e, const expr *steps, stage_filler *fill, void *state) {
  builder *b = e->b;
  int lead = e->plan->stages - 1;
  bool has_copies = b->code->machine->features & HAS_WARP_MATRIX;
  const expr *turn = build_unrolled_range(b, "turn", expr_plus(steps, lead), 1);
  if (has_copies) build_effect(b, INTRINSIC_AWAIT_COPIES, lead - 1, NULL, 0);
  if (e->plan->axes[ROWS].vector == WARPGROUP_ROWS) build_effect(b, INTRINSIC_PUBLISH, 0, NULL, 0);
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  build_if(b, expr_less(turn, steps));
  fill(state, build_let(b, "ahead", turn, steps), expr_modulo(turn, lead + 1));
  build_end(b);
  if (has_copies) build_effect(b, INTRINSIC_COMMIT_COPIES, 0, NULL, 0);
  build_if(b, expr_plus(turn, -lead));
  const expr *step = build_let(b, "step", expr_plus(turn, -lead), steps);
  return (ring_turn){step, expr_modulo(step, lead + 1)};
}

void close_ring(emitter *e) {
  build_end(e->b);
  build_end(e->b);
}
