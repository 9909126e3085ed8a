/* A plain interpreter of the graph: the oracle, never the fast path. It shares no index arithmetic
 * with the compiler, rounds each node to its dtype, and sums in double. */
#ifndef TENTER_REFERENCE_REFERENCE_H
#define TENTER_REFERENCE_REFERENCE_H

#include <stdatomic.h>

#include "graph/function.h"
#include "tenter/array.h"

/* Arrays are row-major, in host memory, and need not be aligned. */
typedef struct reference_request {
  const int64_t *sizes;        /* by size_number; the graph's requirements hold for them */
  const void *const *inputs;   /* by number */
  const void *const *prepared; /* by number; may be NULL if the function reads none */
  const atomic_bool *cancel;   /* once true, TN_ERROR_CANCELLED is soon raised; may be NULL */
  void (*exchange)(collective how, const tn_array *sent, void *got); /* for collectives */
} reference_request;

/* Returns one array for each output, in `memory`. A gather index that is out of range raises
 * TN_ERROR_ARGUMENT. The graph is only read, so threads may share it. */
const void *const *reference_evaluate(const function *whole, const reference_request *request,
                                      arena *memory);

#endif
