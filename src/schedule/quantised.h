/* Recognises a quantised matrix in the arithmetic that makes floats of it. */
#ifndef TENTER_SCHEDULE_QUANTISED_H
#define TENTER_SCHEDULE_QUANTISED_H

#include "base/target.h"
#include "graph/codes.h"

typedef struct factor {
  const node *value; /* [columns, runs], in the narrowest dtype that holds it */
  int64_t run;       /* it is the same along each run of the depth of this length */
} factor;

typedef struct quantised {
  coding how;
  const node *codes; /* u8 [columns, depth]; NULL if the matrix is not of this form */
  int factor_count;
  factor factors[2 * MOST_FACTORS]; /* of the scale, and then of the offset */
} quantised;

/* `matrix` is f32 [columns, depth]. */
quantised find_quantised(const node *matrix);

/* Whether one kernel can serve both. */
bool are_coded_alike(const quantised *a, const quantised *b);

/* For a CPU: f32 x [rows, depth] times the matrix, [rows, columns]. */
const node *multiply_in_fixed_point(const node *x, const quantised *by, const target *machine);

/* For a GPU: the matrix in that dtype, as arithmetic that set-up leaves to each run. */
const node *decode_in_each_run(const quantised *of, tn_dtype dtype);

#endif
