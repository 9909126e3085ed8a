/* How far a right answer may lie from the reference's, element by element.
 *
 * A bound is carried forward through the graph. It allows for FMA, any order of a sum, unrounded
 * intermediates and approximations of a few last bits. It is 0 where only one answer is right, and
 * infinite where any is, as after a comparison that rounding could tip. */
#ifndef TENTER_TESTS_ERROR_BOUNDS_H
#define TENTER_TESTS_ERROR_BOUNDS_H

#include "reference/reference.h"

/* One array for each output. Values of f32 may be rounded to `narrow`, which is f32 for none. */
const double *const *find_error_bounds(const function *whole, const reference_request *request,
                                       tn_dtype narrow, arena *memory);

#endif
