/* A weight as it is stored, and the tensor operations that give its values. They are meant for a
 * trace, where the compiler sees through them to the stored bytes. */
#ifndef TENTER_TEXT_MATRIX_H
#define TENTER_TEXT_MATRIX_H

#include "formats/gguf.h"
#include "tenter/ops.h"

/* Floats are [rows, columns], or a vector. Quantised rows are [rows, blocks, bytes of a block], and
 * `halves` is the same memory as f16, which is what the scales are. */
typedef struct stored_matrix {
  encoding kind;
  tn_tensor *elements; /* NULL for a weight that the model does not have */
  tn_tensor *halves;
} stored_matrix;

stored_matrix matrix_take_rows(stored_matrix whole, tn_tensor *rows);

/* Of one encoding. */
enum { MOST_STACKED = 3 };
stored_matrix matrix_stack(const stored_matrix *parts, int count);

/* Within each head, the even rows and then the odd ones. */
stored_matrix matrix_part_neighbours(stored_matrix whole, int64_t heads);

tn_tensor *matrix_values(stored_matrix whole, tn_dtype dtype);

#endif
