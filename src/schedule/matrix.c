#include "schedule/matrix.h"

#include "graph/views.h"
#include "schedule/planners.h"

static const expr *size_of_axes(const node *x, int first, int end) {
  shape part = shape_part(x->shape, first, end - first);
  return shape_size(x->graph->exprs, &part);
}

static matrix matrix_of(const node *x, int batch_axes, int first_axes) {
  int split = batch_axes + first_axes;
  return (matrix){x,
                  batch_axes,
                  first_axes,
                  false,
                  size_of_axes(x, batch_axes, split),
                  size_of_axes(x, split, node_rank(x))};
}

matrix matrix_flipped(matrix of) {
  return (matrix){of.value, of.batch_axes, of.first_axes, !of.is_flipped, of.columns, of.rows};
}

matrix operand_matrix(const node *anchor, int input) {
  const node *x = anchor->inputs[input];
  if (anchor->op != OP_CONTRACT) {
    matrix plain = matrix_of(x, node_rank(x) - 2, 1);
    return input == VALUES ? matrix_flipped(plain) : plain;
  }
  contraction_axes axes = anchor->as.contract;
  return input == 0 ? matrix_of(x, axes.batch, axes.rows)
                    : matrix_flipped(matrix_of(x, axes.batch, axes.depth));
}

matrix result_matrix(const node *anchor) {
  matrix left = operand_matrix(anchor, 0);
  return matrix_of(anchor, left.batch_axes, left.first_axes);
}

int paired_axis(const node *product, int input) {
  return node_rank(product->inputs[input]) - 1 - (input == 1 ? product->as.contract.columns : 0);
}

shape paired_shape(const node *product, int input) {
  const node *x = product->inputs[input];
  int axis = paired_axis(product, input);
  return shape_with(x->shape, axis, expr_ceil_over(node_dim(x, axis), 2));
}

position matrix_position(const matrix *in, const expr *batch, const expr *row, const expr *column) {
  const expr *flat[] = {batch, in->is_flipped ? column : row, in->is_flipped ? row : column};
  int ends[] = {in->batch_axes, in->batch_axes + in->first_axes, node_rank(in->value)};
  position at = {0};
  for (int i = 0; i < COUNT_OF(flat); i++) {
    shape dims = shape_part(in->value->shape, at.rank, ends[i] - at.rank);
    position part = shape_position(&dims, flat[i]);
    shape_extend(&at, &part, 0, part.rank);
  }
  return at;
}

/* ---- Staging */

typedef struct piece_accesses {
  access_list all;
  const expr *lane;
  int64_t lanes;
} piece_accesses;

/* What reading any one piece of a row comes to. */
static piece_accesses trace_piece(const kernel *in, const matrix *operand) {
  const node *x = operand->value;
  int64_t lanes = PIECE_BYTES / dtype_bytes(x->dtype);
  const expr *lane = expr_counter("lane", graph_number(x->graph, lanes));
  const expr *which = expr_counter("piece", expr_ceil_over(operand->columns, lanes));
  position at =
      matrix_position(operand, expr_counter("batch", size_of_axes(x, 0, operand->batch_axes)),
                      expr_counter("row", operand->rows), expr_tiled(which, lanes, lane));
  return (piece_accesses){operand_accesses(in, x, &at), lane, lanes};
}

static bool runs_through_memory(const memory_access *access, const expr *lane) {
  const expr *stride = expr_stride(access->offset, lane);
  return access->bytes && stride && expr_is(stride, 1);
}

const binding *plain_read(const kernel *in, const node *x) {
  for (; !kernel_find_read(in, x); x = x->inputs[0]) {
    if (node_class(x) != CLASS_VIEW && !(x->op == OP_PAD && x->as.pad.value.integer == 0))
      return NULL;
  }
  return kernel_find_read(in, x);
}

bool rows_can_be_copied(const kernel *in, const matrix *operand) {
  const binding *read = plain_read(in, operand->value);
  if (!read || read->buffer->layout.alignment_bytes < PIECE_BYTES) return false;
  piece_accesses found = trace_piece(in, operand);
  FOR_EACH (next, found.all) {
    bool is_whole =
        next->bytes ? runs_through_memory(next, found.lane) &&
                          expr_known_divisor(expr_sub(next->offset, found.lane)) % found.lanes == 0
                    : !expr_uses(next->offset, found.lane);
    if (!is_whole) return false;
  }
  return expr_known_divisor(operand->columns) % found.lanes == 0;
}

static bool rows_are_contiguous(const kernel *in, const matrix *operand) {
  piece_accesses found = trace_piece(in, operand);
  FOR_EACH (next, found.all) {
    if (runs_through_memory(next, found.lane)) return true;
  }
  return false;
}

staging choose_staging(const kernel *in, int input) {
  if (in->anchor->op == OP_CONTRACT && input == 1 && packed_tiles_of(in->anchor)) {
    return (staging){FILL_PACKED, false};
  }
  matrix operand = operand_matrix(in->anchor, input);
  matrix flipped = matrix_flipped(operand);
  if (rows_can_be_copied(in, &operand)) return (staging){FILL_COPIED, false};
  if (rows_can_be_copied(in, &flipped)) return (staging){FILL_COPIED, true};
  return (staging){FILL_COMPUTED,
                   !rows_are_contiguous(in, &operand) && rows_are_contiguous(in, &flipped)};
}

/* ---- Packing. A column is [group, thread, pair, half], and the depth [step, piece, element]. */

enum { TILE_AXES = 8 };
static const permutation TO_TILES = {{0, 1, 4, 6, 2, 5, 7, 3}};

typedef struct packing {
  shape plain, padded, split;
} packing;

static packing packing_of(const node *product) {
  matrix right = operand_matrix(product, 1);
  expr_pool *pool = product->graph->exprs;
  int64_t lanes = PIECE_BYTES / dtype_bytes(right.value->dtype);
  int64_t batch = size_of_axes(right.value, 0, right.batch_axes)->constant;
  int64_t steps = ceil_divide(right.columns->constant, LINE_PIECES * lanes);
  int64_t groups = ceil_divide(right.rows->constant, COLUMN_GROUP);
  return (packing){
      shape_of_numbers(pool, 3, (int64_t[]){batch, right.columns->constant, right.rows->constant}),
      shape_of_numbers(pool, 3,
                       (int64_t[]){batch, steps * LINE_PIECES * lanes, groups * COLUMN_GROUP}),
      shape_of_numbers(pool, TILE_AXES,
                       (int64_t[]){batch, steps, LINE_PIECES, lanes, groups, 4, 4, 2})};
}

static const node *view_of_tiles(const node *tiles, const packing *how, const shape *dims) {
  const node *x =
      node_reshape(node_permute(tiles, permutation_inverse(TO_TILES, TILE_AXES)), &how->padded);
  for (int axis = 1; axis <= 2; axis++) {
    x = node_slice(x, axis, graph_number(x->graph, 0), 1, how->plain.dims[axis]);
  }
  return node_reshape(x, dims);
}

const node *pack_into_tiles(const node *product) {
  const node *right = product->inputs[1];
  packing how = packing_of(product);
  const node *x = node_reshape(right, &how.plain);
  for (int axis = 1; axis <= 2; axis++) {
    x = node_pad(x, axis, graph_number(x->graph, 0),
                 expr_sub(how.padded.dims[axis], how.plain.dims[axis]), (scalar){0});
  }
  const node *tiles = node_barrier(node_permute(node_reshape(x, &how.split), TO_TILES));
  return node_contract(product->inputs[0], view_of_tiles(tiles, &how, right->shape),
                       product->as.contract, product->dtype);
}

const node *packed_tiles_of(const node *product) {
  const node *right = product->inputs[1];
  const node *tiles = beneath_views(right);
  if (tiles->op != OP_PREPARED || !shape_is_constant(right->shape)) return NULL;
  packing how = packing_of(product);
  shape dims = shape_permuted(&how.split, TO_TILES);
  return shape_equal(tiles->shape, &dims) && view_of_tiles(tiles, &how, right->shape) == right
             ? tiles
             : NULL;
}
