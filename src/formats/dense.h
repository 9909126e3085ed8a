/* Dense arrays in host memory: their size, their description and their conversion. */
#ifndef TENTER_FORMATS_DENSE_H
#define TENTER_FORMATS_DENSE_H

#include "base/dtype.h"
#include "tenter/array.h"

/* Raises TN_ERROR_ARGUMENT unless the dtype, rank and shape are possible ones. */
size_t dense_bytes(const tn_array *array);

/* "[2, 3]" */
const char *dense_shape_string(arena *memory, const tn_array *array);

/* A copy of the elements as `dtype`. A float may be rounded to another float type; any other change
 * of value raises TN_ERROR_ARGUMENT. */
void *dense_convert(arena *memory, const tn_array *array, tn_dtype dtype);

#endif
