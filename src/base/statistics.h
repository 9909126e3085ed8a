/* What an array holds, in a few numbers. */
#ifndef TENTER_BASE_STATISTICS_H
#define TENTER_BASE_STATISTICS_H

#include "base/dtype.h"

/* The range and the mean are those of the finite elements; NaN if there are none. */
typedef struct statistics {
  double least, most, mean;
  int64_t nans, infinities;
} statistics;

statistics statistics_of(tn_dtype dtype, const void *elements, int64_t count);

/* "range -1.5 to 2, mean 0.25, 3 NaN, 0 infinite" */
void statistics_print(text *out, statistics found);

#endif
