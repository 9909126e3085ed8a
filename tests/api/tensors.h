/* A context that goes with a test's arena, and tensors in and out of it. */
#ifndef TENTER_TESTS_API_TENSORS_H
#define TENTER_TESTS_API_TENSORS_H

#include "support/harness.h"
#include "tenter/jit.h"
#include "tenter/ops.h"

static inline void close_context(void *context) {
  tn_context_free(context);
}

static inline tn_context *open_context(arena *memory) {
  tn_context *context = tn_context_create();
  arena_defer(memory, close_context, context);
  return context;
}

static inline tn_tensor *vector_of(tn_context *context, tn_dtype dtype, int64_t count,
                                   const void *elements) {
  return tn_from_array(context, &(tn_array){dtype, 1, &count, elements});
}

#define INTEGERS(context, ...) \
  vector_of(context, TN_I64, TN_COUNT_OF(int64_t, __VA_ARGS__), (int64_t[]){__VA_ARGS__})

static inline void *elements_of(arena *memory, tn_tensor *x) {
  size_t size_bytes = (size_t)tn_element_count(x) * tn_dtype_size(tn_dtype_of(x));
  void *elements = arena_allocate(memory, size_bytes, 1);
  if (tn_read(x, elements, size_bytes) != TN_OK) fail_msg("%s", tn_error_message(tn_context_of(x)));
  return elements;
}

#endif
