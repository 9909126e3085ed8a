/* Quantised weights for a sketch. */
#ifndef TENTER_TESTS_QUANTISED_H
#define TENTER_TESTS_QUANTISED_H

#include "support/pipeline.h"

typedef struct format {
  int bits, zero, group;
  bool has_offset;
} format;

/* A weight in which every byte comes up. */
const node *bytes_of(sketch *s, tn_dtype dtype, const shape *dims);

/* f32 [depth, columns], with a scale of two levels. */
const node *quantised(sketch *s, format how, int64_t depth, int64_t columns);

#endif
