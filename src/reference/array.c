#include "reference/array.h"

#include <string.h>

int64_t array_span(const array *of, int first, int count) {
  int64_t span = 1;
  for (int axis = first; axis < first + count; axis++) {
    if (of->dims[axis] == 0) return 0;
  }
  for (int axis = first; axis < first + count; axis++) {
    if (__builtin_mul_overflow(span, of->dims[axis], &span)) {
      raise_error(TN_ERROR_MEMORY, "a value has more elements than 64 bits can count");
    }
  }
  return span;
}

int64_t array_count(const array *of) {
  return array_span(of, 0, of->rank);
}

array array_over(const array *model, const void *bytes) {
  array made = *model;
  made.bytes = (void *)bytes;
  made.first = 0;
  int64_t stride = array_count(model) > 0;
  for (int axis = made.rank - 1; axis >= 0; axis--) {
    made.strides[axis] = stride;
    stride *= made.dims[axis];
  }
  return made;
}

array array_like(const array *model, arena *memory) {
  size_t count = (size_t)array_count(model);
  return array_over(model, arena_allocate(memory, count, tn_dtype_size(model->dtype)));
}

bool array_is_row_major(const array *of) {
  array plain = array_over(of, NULL);
  for (int axis = 0; axis < of->rank; axis++) {
    if (of->dims[axis] > 1 && of->strides[axis] != plain.strides[axis]) return false;
  }
  return true;
}

array array_permuted(const array *of, permutation order) {
  array made = *of;
  for (int axis = 0; axis < of->rank; axis++) {
    made.dims[axis] = of->dims[order.from[axis]];
    made.strides[axis] = of->strides[order.from[axis]];
  }
  return made;
}

array array_sliced(const array *of, int axis, int64_t start, int64_t step, int64_t count) {
  array made = *of;
  made.dims[axis] = count;
  if (count > 0) made.first += start * of->strides[axis];
  if (count > 1) made.strides[axis] *= step;
  return made;
}

array array_windowed(const array *of, int axis, window taps) {
  int64_t starts = of->dims[axis] - (taps.length - 1) * taps.dilation;
  array made = array_sliced(of, axis, 0, taps.stride, ceil_divide(starts, taps.stride));
  made.dims[made.rank] = taps.length;
  made.strides[made.rank++] = taps.length > 1 ? of->strides[axis] * taps.dilation : 0;
  return made;
}

void array_copy(const array *to, const array *from) {
  cursor reader = {.over = from};
  cursor writer = {.over = to};
  int64_t bytes = dtype_bytes(from->dtype);
  for (int64_t left = array_count(from); left > 0; left--) {
    memcpy((char *)to->bytes + cursor_next(&writer) * bytes,
           (const char *)from->bytes + cursor_next(&reader) * bytes, (size_t)bytes);
  }
}

void array_fill(const array *to, scalar value) {
  cursor writer = {.over = to};
  for (int64_t left = array_count(to); left > 0; left--) cursor_write(&writer, value);
}

int64_t cursor_next(cursor *at) {
  const array *over = at->over;
  int64_t element = over->first + at->offset;
  for (int axis = over->rank - 1; axis >= 0; axis--) {
    at->offset += over->strides[axis];
    if (++at->index[axis] < over->dims[axis]) break;
    at->offset -= over->strides[axis] * over->dims[axis];
    at->index[axis] = 0;
  }
  return element;
}

scalar cursor_read(cursor *at) {
  return scalar_load(at->over->dtype, at->over->bytes, cursor_next(at));
}

void cursor_write(cursor *at, scalar value) {
  scalar_store(at->over->dtype, at->over->bytes, cursor_next(at), value);
}

void stop_if_cancelled(const evaluation *step) {
  if (step->cancel && atomic_load(step->cancel)) {
    raise_error(TN_ERROR_CANCELLED, "the run was cancelled");
  }
}
