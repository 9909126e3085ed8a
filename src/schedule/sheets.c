#include "schedule/sheets.h"

#include "graph/views.h"

/* Any one element of a batch of matrices. */
typedef struct probe {
  const expr *batch, *row, *column;
  position at;
} probe;

static probe probe_of(const matrix *of) {
  shape batch = shape_part(of->value->shape, 0, of->batch_axes);
  probe made = {expr_counter("batch", shape_size(of->value->graph->exprs, &batch)),
                expr_counter("row", of->rows), .column = expr_counter("column", of->columns)};
  made.at = matrix_position(of, made.batch, made.row, made.column);
  return made;
}

static bool varies_within_sheet(const expr *x, const probe *any) {
  return expr_uses(x, any->row) || expr_uses(x, any->column);
}

/* A map's coordinates have 32 bits. */
static bool is_within_reach(const kernel *in, const binding *bound) {
  const expr *count = buffer_element_count(bound->buffer->alias_group);
  return in->index_dtype == TN_I32 || count->bounds.max <= INT32_MAX ||
         (expr_is_constant(count) &&
          count->constant * dtype_bytes(bound->value->dtype) / PIECE_BYTES < INT32_MAX);
}

static bool is_aligned(const expr *offset, int64_t piece) {
  return offset->bounds.min >= 0 && expr_known_divisor(offset) % piece == 0;
}

/* Fills in the pitch and the start of a sheet whose lines are known. */
static sheet lay_out(const kernel *in, sheet made, const probe *any, const expr *offset) {
  int bytes = dtype_bytes(made.bound->value->dtype);
  if ((bytes != 2 && bytes != 4) || !is_within_reach(in, made.bound)) return (sheet){0};
  int64_t piece = PIECE_BYTES / bytes;
  bool has_one_row = any->row->bounds.max <= 0;
  made.batch = any->batch;
  made.pitch = has_one_row ? made.length : expr_stride(offset, any->row);
  if (!made.pitch || expr_is(made.pitch, 0) || expr_uses(made.pitch, any->batch)) return (sheet){0};
  made.start = expr_sub(expr_sub(offset, any->column),
                        expr_mul(made.pitch, expr_add(any->row, made.first_line)));
  bool is_sound = !varies_within_sheet(made.start, any) && !varies_within_sheet(made.pitch, any) &&
                  is_aligned(made.start, piece) && is_aligned(made.pitch, piece) &&
                  is_aligned(made.length, piece) &&
                  expr_estimate(expr_max(made.length, made.lines)) < INT32_MAX / 2 &&
                  made.bound->buffer->layout.alignment_bytes >= PIECE_BYTES;
  return is_sound ? made : (sheet){0};
}

/* A pad after the last row is the sheet's end. A depth that was cut into parts has one sheet for
 * all of them, which is sound since no tile straddles two. */
static bool end_at_pad(sheet *made, const probe *any, const expr *inside, bool may_share) {
  const expr *last = expr_add(inside, any->row);
  if (varies_within_sheet(last, any)) return false;
  const expr *first_last = expr_substitute(last, any->batch, expr_constant(last->pool, 0));
  const expr *lines = expr_at_least(expr_plus(first_last, 1), 0);
  made->first_line = expr_sub(first_last, last);
  if (expr_is(made->first_line, 0)) {
    made->lines = expr_min(made->lines, lines);
    return true;
  }
  bool has_whole_tiles =
      expr_is_constant(made->lines) && made->lines->constant % (LINE_BYTES / 2) == 0;
  made->lines = lines;
  return may_share && has_whole_tiles && made->first_line->bounds.min >= 0;
}

sheet sheet_of_operand(const kernel *in, const matrix *operand) {
  probe any = probe_of(operand);
  const node *x = operand->value;
  const expr *inside = NULL;
  for (; !kernel_find_read(in, x); x = x->inputs[0]) {
    piece source =
        x->op == OP_PAD ? pad_source(x, &any.at) : (piece){view_source(x, &any.at), NULL};
    any.at = source.at;
    inside = expr_both(inside, source.inside);
  }
  sheet made = {kernel_find_read(in, x), operand->columns, operand->rows,
                .first_line = graph_number(x->graph, 0)};
  if (inside && !end_at_pad(&made, &any, inside, in->anchor->op == OP_CONTRACT)) return (sheet){0};
  return lay_out(in, made, &any, buffer_offset(made.bound->buffer, &any.at));
}

sheet sheet_of_write(const kernel *in, const binding *write) {
  matrix whole = result_matrix(in->anchor);
  probe any = probe_of(&whole);
  position at = position_substitute(&write->at, &in->counters, &any.at);
  sheet made = {write, whole.columns, whole.rows, .first_line = graph_number(in->anchor->graph, 0)};
  return lay_out(in, made, &any, buffer_offset(write->buffer, &at));
}

staging mapped_if_possible(const kernel *in, int input, staging how) {
  matrix operand = operand_matrix(in->anchor, input);
  if (how.is_transposed) operand = matrix_flipped(operand);
  if (how.fill == FILL_COPIED && sheet_of_operand(in, &operand).bound) how.fill = FILL_MAPPED;
  return how;
}
