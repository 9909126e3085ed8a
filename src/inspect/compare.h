/* Whether a value is near enough to the oracle's.
 *
 * An element passes if |actual - expected| <= atol + rtol |expected|. Unless they are set, rtol
 * follows the coarsest dtype on the way, and atol is rtol times the typical size of the expected
 * elements. Integers must be equal, and NaNs and infinities must be in the same places.
 *
 * A value that fails gets two more looks, so that the model's own doing is no alarm. The default
 * atol grows by how far the model's dtypes take the oracle itself, and then by how much the value
 * hangs on the last digits of its inputs, as a sum that cancels does. Nothing excuses an overflow
 * of f16. */
#ifndef TENTER_INSPECT_COMPARE_H
#define TENTER_INSPECT_COMPARE_H

#include "base/options.h"
#include "base/statistics.h"
#include "inspect/piece.h"

/* Beside the bit of each dtype. */
enum { ROUNDS_TO_TF32 = 1U << DTYPE_COUNT };

/* The ways to ask the oracle. */
typedef enum opinion {
  OPINION_WIDE,   /* in f64: what is expected */
  OPINION_NATIVE, /* in the model's own dtypes, with the operands that option `precision` rounds */
  OPINION_JITTERED, /* in f64, on inputs that are slightly off */
} opinion;

typedef struct comparison {
  sample actual, expected;
  int64_t count;
  unsigned dtypes;
  sample (*ask)(void *state, opinion kind); /* the oracle again, for the same value */
  void *state;
} comparison;

typedef struct agreement {
  double pcc;                          /* NaN if either side is constant */
  double max_abs_error, max_rel_error; /* the latter over at least the typical size */
  int64_t nan_mismatches, inf_mismatches;
  int64_t wrong; /* elements that do not pass, those mismatches included */
  double rtol, atol;
  bool passes;
  bool overflows; /* it fails by going infinite or NaN in f16, where the oracle stays finite */
} agreement;

agreement compare(const comparison *both, const options *settings);

/* The root mean square of the differences, over that of the expected elements. */
double relative_distance(sample actual, sample expected, int64_t count);

/* The bits for what a node holds or computes in. */
unsigned dtypes_of(const node *x, const options *settings);

/* Whether a finite element would be infinite in f16. */
bool exceeds_f16(sample value, int64_t count);

#endif
