/* Whether a value is near enough to the oracle's.
 *
 * An element passes if |actual - expected| <= atol + rtol |expected|. Unless they are set, rtol
 * follows the coarsest dtype on the way, and atol is rtol times the typical size of the expected
 * elements. Integers must be equal, and NaNs and infinities must be in the same places. */
#ifndef TENTER_INSPECT_COMPARE_H
#define TENTER_INSPECT_COMPARE_H

#include "base/options.h"
#include "base/statistics.h"
#include "inspect/piece.h"

/* Beside the bit of each dtype. */
enum { ROUNDS_TO_TF32 = 1U << DTYPE_COUNT };

typedef struct comparison {
  sample actual, expected;
  int64_t count;
  unsigned dtypes;
  /* May be NULL: the oracle's value in the model's own dtypes. How far that lies from `expected` is
   * the model's doing, and is allowed too. But an overflow of f16 never is. */
  const sample *native;
} comparison;

typedef struct agreement {
  double pcc;                          /* NaN if either side is constant */
  double max_abs_error, max_rel_error; /* the latter over at least the typical size */
  int64_t nan_mismatches, inf_mismatches;
  int64_t wrong; /* elements that do not pass, those mismatches included */
  double rtol, atol;
  bool passes;
} agreement;

agreement compare(const comparison *both, const options *settings);

/* The root mean square of the differences, over that of the expected elements. */
double relative_distance(sample actual, sample expected, int64_t count);

/* Whether it failed by becoming infinite or NaN in f16, where the oracle stayed finite. */
bool has_overflowed(const comparison *both, const agreement *found);

/* The bits for what a node holds or computes in. */
unsigned dtypes_of(const node *x, const options *settings);

/* Whether a finite element would be infinite in f16. */
bool exceeds_f16(sample value, int64_t count);

#endif
