/* Tiles that the copy engine moves through tensor maps, a box at a time. */
#include "kernel/result_tile.h"

static int64_t line_length(const sheet *of) {
  return LINE_BYTES / dtype_bytes(of->bound->value->dtype);
}

/* A map cannot be empty. */
static value *declare_map(builder *b, value *global, const sheet *of, int64_t box_lines) {
  return build_map(b, global,
                   (tensor_map){expr_at_least(of->length, 1), expr_at_least(of->lines, 1),
                                of->pitch, (int)box_lines});
}

/* The three coordinates of a box. Those of an empty sheet lie outside its map. */
static void place_box(builder *b, const sheet *of, corner first, value **operands) {
  const expr *is_empty =
      expr_at_least(expr_sub(build_number(b, 1), expr_min(of->length, of->lines)), 0);
  const expr *line = expr_add(first.row, expr_substitute(of->first_line, of->batch, first.batch));
  const expr *start = expr_substitute(of->start, of->batch, first.batch);
  operands[0] = build_index(b, first.column, TN_I32);
  operands[1] = build_index(b, line, TN_I32);
  start = expr_over(start, line_length(of) / LINE_PIECES);
  operands[2] = build_index(b, expr_sub(start, expr_mul(is_empty, expr_plus(start, 1))), TN_I32);
}

/* ---- Operands */

static int64_t count_lines(const shared_tile *of) {
  return of->how.is_transposed ? of->depth : of->rows;
}

static int64_t count_boxes(const shared_tile *of) {
  return ceil_divide(of->how.is_transposed ? of->rows : of->depth, line_length(&of->lie));
}

void map_tile(emitter *e, shared_tile *tile, int blocks) {
  matrix source = tile->how.is_transposed ? matrix_flipped(tile->source) : tile->source;
  tile->lie = sheet_of_operand(e->group, &source);
  tile->blocks = blocks;
  tile->map = declare_map(e->b, e->reads[tile->lie.bound - e->group->reads.items], &tile->lie,
                          count_lines(tile) / blocks);
}

int64_t mapped_bytes(const shared_tile *tile) {
  return tile->map ? count_boxes(tile) * count_lines(tile) * LINE_BYTES : 0;
}

void prefetch_map(builder *b, const shared_tile *tile) {
  if (tile->map) build_effect(b, INTRINSIC_PREFETCH_MAP, 0, &tile->map, 1);
}

void fetch_boxes(builder *b, const shared_tile *tile, const expr *stage, corner first, value *gate,
                 const expr *rank) {
  int64_t length = line_length(&tile->lie);
  if (tile->how.is_transposed) first = (corner){first.batch, first.column, first.row};
  const expr *line =
      tile->blocks > 1 ? expr_times(rank, count_lines(tile) / tile->blocks) : build_number(b, 0);
  for (int64_t box = 0; box < count_boxes(tile); box++) {
    const expr *offset = expr_times(expr_plus(line, box * count_lines(tile)), length);
    value *operands[6] = {
        build_address(b, tile->ring.memory, expr_tiled(stage, tile->ring.pitch, offset)), gate,
        tile->map};
    place_box(
        b, &tile->lie,
        (corner){first.batch, expr_add(first.row, line), expr_plus(first.column, box * length)},
        operands + 3);
    build_effect(b, tile->blocks > 1 ? INTRINSIC_SPREAD_BOX : INTRINSIC_FETCH_BOX, 0, operands,
                 COUNT_OF(operands));
  }
}

/* ---- Results */

outlet declare_outlet(emitter *e) {
  outlet made = {.panels = declare_scratch(e, "panels")};
  if (!made.panels.memory) return made;
  made.lie = sheet_of_write(e->group, e->group->writes.items);
  made.map = declare_map(e->b, e->writes[0], &made.lie, WARP_ROWS);
  return made;
}

/* A panel has a box for each of the warp's strips. The row and the column count within the tile. */
static const expr *box_offset(const result_tile *tile, int64_t row, int64_t column) {
  const plan *chosen = tile->e->plan;
  int64_t panel = column / chosen->panel_columns % chosen->panels;
  int64_t box = (panel * chosen->axes[ROWS].thread + row) / WARPGROUP_ROWS;
  return expr_plus(expr_times(tile->out->warp, tile->out->panels.pitch),
                   box * WARP_ROWS * chosen->panel_columns);
}

/* A panel is free once the copies that were last started from it have read it. */
void open_panel(const result_tile *tile, int64_t column) {
  const plan *chosen = tile->e->plan;
  build_effect(tile->e->b, INTRINSIC_AWAIT_STORES, column ? chosen->panels - 1 : 0, NULL, 0);
  build_sync(tile->e->b, SYNC_BARRIER, SCOPE_WARP);
}

void put_in_panel(const result_tile *tile, const result_vector *within, value *result) {
  builder *b = tile->e->b;
  int64_t length = tile->e->plan->panel_columns;
  int64_t piece = length / LINE_PIECES;
  const expr *line = expr_modulo(within->row, WARP_ROWS);
  const expr *column = expr_modulo(within->column, length);
  const expr *place = expr_tiled(line, LINE_PIECES, swizzle(b, expr_over(column, piece), line));
  const expr *offset = expr_add(box_offset(tile, within->row->constant, within->column->constant),
                                expr_tiled(place, piece, expr_modulo(column, piece)));
  build_store(b, tile->out->panels.memory, expr_add(offset, b->lane), result, NULL);
}

void close_panel(const result_tile *tile, int64_t column) {
  builder *b = tile->e->b;
  const outlet *out = tile->out;
  build_effect(b, INTRINSIC_PUBLISH, 0, NULL, 0);
  build_sync(b, SYNC_BARRIER, SCOPE_WARP);
  for (int64_t row = 0; row < tile->e->plan->axes[ROWS].thread; row += WARPGROUP_ROWS) {
    value *operands[5] = {build_address(b, out->panels.memory, box_offset(tile, row, column)),
                          out->map};
    const expr *line = expr_add(tile->first.row, expr_plus(out->first_row, row));
    place_box(b, &out->lie,
              (corner){tile->first.batch, line, expr_plus(tile->first.column, column)},
              operands + 2);
    build_effect(b, INTRINSIC_STORE_BOX, 0, operands, COUNT_OF(operands));
  }
  build_effect(b, INTRINSIC_COMMIT_STORES, 0, NULL, 0);
}
