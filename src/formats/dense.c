#include "formats/dense.h"

#include <inttypes.h>
#include <math.h>

#include "base/shape.h"

/* Far past any memory, and low enough that no count of bytes overflows. */
static const int64_t most_elements = INT64_C(1) << 56;

int64_t tn_array_count(const tn_array *array) {
  if (!array) return 0;
  if (array->rank < 0 || (array->rank > 0 && !array->shape)) return -1;
  /* The other axes of an empty array are held to the limit too, since strides multiply them. */
  int64_t count = 1;
  bool is_empty = false;
  for (int axis = 0; axis < array->rank; axis++) {
    int64_t length = array->shape[axis];
    if (length < 0 || length > most_elements / count) return -1;
    is_empty |= length == 0;
    count *= larger(length, 1);
  }
  return is_empty ? 0 : count;
}

double tn_array_element(const tn_array *array, int64_t index) {
  bool exists = index >= 0 && index < tn_array_count(array);
  if (!exists || !array->data || !tn_dtype_size(array->dtype)) return NAN;
  return scalar_as_real(array->dtype, scalar_load(array->dtype, array->data, index));
}

size_t dense_bytes(const tn_array *array) {
  size_t element_bytes = tn_dtype_size(array->dtype);
  if (!element_bytes) raise_error(TN_ERROR_ARGUMENT, "%d is not a dtype", (int)array->dtype);
  if (array->rank < 0 || array->rank > MAX_USER_RANK) {
    raise_error(TN_ERROR_ARGUMENT, "the array has %d axes, and may have 0 to %d", array->rank,
                MAX_USER_RANK);
  }
  int64_t count = tn_array_count(array);
  if (count < 0) {
    raise_error(TN_ERROR_ARGUMENT, "the array's shape is missing, negative or too large");
  }
  return (size_t)count * element_bytes;
}

const char *dense_shape_string(arena *memory, const tn_array *array) {
  text out = {.memory = memory};
  text_append(&out, "[");
  for (int axis = 0; axis < array->rank; axis++) {
    text_print(&out, "%s%" PRId64, axis ? ", " : "", array->shape[axis]);
  }
  text_append(&out, "]");
  return text_string(&out);
}

/* As a double, the largest 64-bit integer equals the number after it, which it is not. */
static bool is_below_end(double value, tn_dtype integer) {
  return value < (integer == TN_I64 ? 0x1p63 : 0x1p64);
}

/* Whether `converted` is `value` still. The way back alone would miss a wrapped sign. */
static bool survives(scalar value, tn_dtype from, scalar converted, tn_dtype to) {
  double before = scalar_as_real(from, value), after = scalar_as_real(to, converted);
  if (dtype_is(from, FLOATING) && dtype_is(to, FLOATING)) return isinf(before) || !isinf(after);
  if (before != after) return false;
  if (dtype_is(from, FLOATING)) return is_below_end(before, to);
  if (dtype_is(to, FLOATING) && !is_below_end(after, from)) return false;
  return scalar_cast(converted, to, from).integer == value.integer;
}

void *dense_convert(arena *memory, const tn_array *array, tn_dtype dtype) {
  if (array->dtype == dtype) return arena_copy(memory, array->data, dense_bytes(array));
  int64_t count = tn_array_count(array);
  void *elements = arena_allocate(memory, (size_t)count, tn_dtype_size(dtype));
  for (int64_t index = 0; index < count; index++) {
    scalar value = scalar_load(array->dtype, array->data, index);
    scalar converted = scalar_cast(value, array->dtype, dtype);
    if (!survives(value, array->dtype, converted, dtype)) {
      text printed = {.memory = memory};
      scalar_print(&printed, array->dtype, value);
      raise_error(TN_ERROR_ARGUMENT,
                  "it takes %s, which cannot hold element %" PRId64 " of the %s array, %s",
                  tn_dtype_name(dtype), index, tn_dtype_name(array->dtype), text_string(&printed));
    }
    scalar_store(dtype, elements, index, converted);
  }
  return elements;
}
