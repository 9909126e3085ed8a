/* Recognises a quantised matrix in the arithmetic that makes floats of it. */
#ifndef TENTER_SCHEDULE_QUANTISED_H
#define TENTER_SCHEDULE_QUANTISED_H

#include "graph/codes.h"

/* All values have the shape of the matrix, [columns, depth]. */
typedef struct factor {
  const node *value; /* in the narrowest dtype that holds it */
  int64_t run;       /* it is the same along each run of the depth of this length */
} factor;

typedef struct quantised {
  coding how;
  const node *codes; /* u8; NULL if the matrix is not of this form */
  int factor_count;
  factor factors[2 * MOST_FACTORS]; /* of the scale, and then of the offset */
} quantised;

/* `matrix` is f32 [columns, depth]. */
quantised find_quantised(const node *matrix);

/* Whether one kernel can serve both. */
bool are_coded_alike(const quantised *a, const quantised *b);

#endif
