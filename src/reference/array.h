/* The interpreter's values: strided arrays of known size, and cursors that walk them. */
#ifndef TENTER_REFERENCE_ARRAY_H
#define TENTER_REFERENCE_ARRAY_H

#include <stdatomic.h>

#include "graph/graph.h"

/* Element [i, j..] is number first + i * strides[0] + j * strides[1]... of `bytes`. */
typedef struct array {
  tn_dtype dtype;
  int rank;
  int64_t dims[MAX_RANK];
  int64_t strides[MAX_RANK];
  int64_t first;
  void *bytes;
} array;

/* The product of `count` lengths, from axis `first` on. */
int64_t array_span(const array *of, int first, int count);
int64_t array_count(const array *of);

/* `bytes`, or new zeroed memory, as a row-major array with the dtype and lengths of `model`. */
array array_over(const array *model, const void *bytes);
array array_like(const array *model, arena *memory);

bool array_is_row_major(const array *of);
array array_permuted(const array *of, permutation order);
array array_sliced(const array *of, int axis, int64_t start, int64_t step, int64_t count);
array array_windowed(const array *of, int axis, window taps);

/* Bit for bit, between arrays of one dtype and as many elements. */
void array_copy(const array *to, const array *from);
void array_fill(const array *to, scalar value);

/* `(cursor){.over = &values}` is at the first element, and moves in row-major order. */
typedef struct cursor {
  const array *over;
  int64_t offset;
  int64_t index[MAX_RANK];
} cursor;

/* Each of these moves on by one element. The first returns that element's number in `bytes`. */
int64_t cursor_next(cursor *at);
scalar cursor_read(cursor *at);
void cursor_write(cursor *at, scalar value);

/* One node's evaluation: its inputs' values, and where its own goes. */
typedef struct evaluation {
  const node *node;
  const array *inputs;
  array result;
  const int64_t *sizes;
  const atomic_bool *cancel;
  arena *scratch; /* goes when the node is done */
} evaluation;

void stop_if_cancelled(const evaluation *step);

#endif
