/* The operands and results of contractions and attention, seen as batches of matrices; and the ways
 * in which a GPU can bring tiles of them into shared memory.
 *
 * Tiles move in pieces of 16 bytes, and one step of the depth is a line of eight pieces. */
#ifndef TENTER_SCHEDULE_MATRIX_H
#define TENTER_SCHEDULE_MATRIX_H

#include "schedule/schedule.h"

enum { PIECE_BYTES = 16, LINE_PIECES = 8, LINE_BYTES = LINE_PIECES * PIECE_BYTES };

/* The rows of one matrix step. */
enum { WARP_ROWS = 16, WARPGROUP_ROWS = 64 };

/* Matrix units deal each 32 columns of their sums out to four threads, in pairs. */
enum { COLUMN_GROUP = 32 };

/* A node [batch.., first.., second..], with each group of axes flattened. */
typedef struct matrix {
  const node *value;
  int batch_axes, first_axes;
  bool is_flipped; /* its rows are the second group */
  const expr *rows, *columns;
} matrix;

/* The columns of an operand are the depth of its product, whichever side it is on. */
matrix operand_matrix(const node *anchor, int input);
matrix result_matrix(const node *anchor);
matrix matrix_flipped(matrix of);

/* The last axis of the depth, in an operand of a contraction; and its shape with that halved. */
int paired_axis(const node *product, int input);
shape paired_shape(const node *product, int input);

position matrix_position(const matrix *in, const expr *batch, const expr *row, const expr *column);

/* The kernel's read that x is made of by views and zero pads alone, or NULL. */
const binding *plain_read(const kernel *in, const node *x);

/* Whether each piece of a row can be copied as it lies: contiguous, aligned, and all or none of it
 * padding. */
bool rows_can_be_copied(const kernel *in, const matrix *operand);

/* The best way to fetch an operand: along whichever axis runs through memory. */
staging choose_staging(const kernel *in, int input);

/* ---- Constant right operands are packed as the matrix units read them, so that the tile for any
 * run of columns, at one step of the depth, is one stretch of memory:
 *
 *   [batch, step, eight columns, piece, column, element]
 *
 * The columns of each group are interleaved, which leaves a thread with eight neighbours. */

/* The node to use in place of a contraction. */
const node *pack_into_tiles(const node *product);

/* The packed array that a contraction's right operand is a view of, or NULL. */
const node *packed_tiles_of(const node *product);

#endif
