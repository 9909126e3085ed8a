/* Tiles of an operand in a GPU's shared memory, in the layouts that matrix units read.
 *
 * A tile is made of boxes whose lines are eight pieces long. Piece p of line n lies at place
 * p ^ n % 8, so that neither a line nor a column of pieces meets itself in a bank. Packed tiles
 * keep the order that they have in global memory, which needs no such swizzle. */
#ifndef TENTER_KERNEL_SHARED_TILE_H
#define TENTER_KERNEL_SHARED_TILE_H

#include "kernel/emitter.h"
#include "schedule/sheets.h"

typedef struct shared_tile {
  scratch ring; /* a row for each stage */
  staging how;
  matrix source;
  int64_t rows, depth;
  bool is_interleaved; /* its rows are, as the columns of packed tiles are */
  /* If it is mapped: */
  sheet lie;
  value *map;
  int blocks; /* that fetch it together */
} shared_tile;

/* A place in a batch of matrices. */
typedef struct corner {
  const expr *batch, *row, *column;
} corner;

/* The threads that share a job, and which of them this is. */
typedef struct crew {
  const expr *member;
  int64_t size;
} crew;

/* For one of the anchor's inputs, with the block sizes of two of the plan's axes. */
shared_tile declare_tile(emitter *e, const char *name, int input, int row_axis, int depth_axis);

/* The place of a piece in its line. */
const expr *swizzle(builder *b, const expr *piece, const expr *line);

/* Of the piece that begins at this row and depth. */
const expr *tile_offset(builder *b, const shared_tile *in, const expr *stage, const expr *row,
                        const expr *depth);

/* Neighbours in a row, one for each lane, from `first` on. They are zero outside the matrix, and
 * unless `guard` holds. */
value *read_piece(emitter *e, const matrix *source, corner first, const expr *guard);

/* Starts the loads of a piece that is to be read; see read_settled_ahead. */
void fetch_piece(emitter *e, const matrix *source, corner first, bool only_settled);

/* Starts to fill one stage from the source, with zeros beyond its edges. */
void fill_tile(emitter *e, const shared_tile *tile, const expr *stage, corner first, crew workers);

/* boxes.c: gives a tile its map; and says how many bytes fetching it brings, or 0 if it has none.
 */
void map_tile(emitter *e, shared_tile *tile, int blocks);
int64_t mapped_bytes(const shared_tile *tile);

/* A whole warp issues these. The gate must expect the bytes. `rank` matters if blocks share them.
 */
void prefetch_map(builder *b, const shared_tile *tile);
void fetch_boxes(builder *b, const shared_tile *tile, const expr *stage, corner first, value *gate,
                 const expr *rank);

/* Where a packed tile lies in global memory, and how many of its rows exist there. */
typedef struct packed_run {
  value *memory;
  const expr *index, *rows;
} packed_run;
packed_run locate_packed(emitter *e, const shared_tile *tile, corner first);

/* A warp's fragments of 16 rows by two pieces: upper and lower of the first piece, then of the
 * second. `lane` is the thread's place in its warp. */
value *load_fragments(builder *b, const shared_tile *from, const expr *stage, const expr *row,
                      int64_t depth, const expr *lane);

/* Adds the product of two sets of fragments to the sums of 16 rows by 16 columns. */
void multiply_fragments(builder *b, tn_dtype operands, value *const *sums, value *left,
                        value *right);

/* For a warpgroup: the slice of a tile from this row on, two pieces deep. */
value *describe_slice(builder *b, const shared_tile *of, const expr *stage, const expr *row,
                      int64_t depth);
matrix_place place_of(const shared_tile *tile);

/* Starts to add a product to the sums of 64 rows. `left` is a description, or fragments. */
void multiply_slices(builder *b, matrix_step step, value *const *sums, value *left, value *right);

/* ---- A ring that every thread of the block both fills and uses */

typedef void stage_filler(void *state, const expr *step, const expr *stage);

typedef struct ring_turn {
  const expr *step, *stage;
} ring_turn;

/* Opens a loop over the steps, in which each is filled some turns before it is used. */
ring_turn open_ring(emitter *e, const expr *steps, stage_filler *fill, void *state);
void close_ring(emitter *e);

#endif
