/* Arrays in host memory, as they enter and leave a run. */
#ifndef TENTER_ARRAY_H
#define TENTER_ARRAY_H

#include "tenter/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A view of dense, row-major elements. It owns nothing, and its layout is fixed for good. */
typedef struct tn_array {
  tn_dtype dtype;
  int rank;
  const int64_t *shape; /* may be NULL at rank 0 */
  const void *data;     /* may be NULL if there are no elements */
} tn_array;

/* The number of elements; -1 if the shape is not a possible one. */
TN_API int64_t tn_array_count(const tn_array *array);

/* Element `index` in row-major order, whatever the dtype; NaN if there is no such element. */
TN_API double tn_array_element(const tn_array *array, int64_t index);

#ifdef __cplusplus
}
#endif

#endif
