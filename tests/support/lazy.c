#include "support/lazy.h"

#include <math.h>

static void free_context(void *context) {
  tn_context_free(context);
}

tn_context *lazy_context(arena *memory, const char *device) {
  tn_context *context = tn_context_create();
  arena_defer(memory, free_context, context);
  assert_ok(context, tn_set_option(context, "check_ir", "on"));
  assert_ok(context, tn_set_option(context, "cache_limit_mb", "0"));
  if (device) assert_ok(context, tn_set_option(context, "device", device));
  return context;
}

tn_tensor *lazy_vector(tn_context *context, tn_dtype dtype, int64_t count, const void *elements) {
  return tn_from_array(context, &(tn_array){dtype, 1, &count, elements});
}

tn_tensor *lazy_ramp(tn_context *context, tn_shape dims) {
  tn_array array = {TN_F32, dims.rank, dims.dims, NULL};
  int64_t count = tn_array_count(&array);
  arena *scratch = arena_create();
  float *elements = NEW_ARRAY(scratch, float, count);
  for (int64_t i = 0; i < count; i++) elements[i] = (float)i;
  array.data = elements;
  tn_tensor *made = tn_from_array(context, &array);
  arena_destroy(scratch);
  return made;
}

tn_tensor *call_jit(tn_jit *jit, tn_list inputs) {
  tn_tensor *output = NULL;
  tn_jit_call(jit, inputs, &output);
  return output;
}

static const float *read_floats(tn_tensor *tensor, arena *memory) {
  assert_ok(tn_context_of(tensor), tn_check(tensor));
  size_t count = (size_t)tn_element_count(tensor);
  float *elements = NEW_ARRAY(memory, float, count);
  assert_ok(tn_context_of(tensor), tn_read(tensor, elements, count * sizeof(float)));
  return elements;
}

void assert_elements(tn_tensor *tensor, int64_t count, const float *expected) {
  arena *scratch = arena_create();
  const float *found = read_floats(tensor, scratch);
  assert_int_equal(tn_element_count(tensor), count);
  for (int64_t i = 0; i < count; i++) {
    if (fabsf(found[i] - expected[i]) <= 1e-5F * fmaxf(1, fminf(fabsf(expected[i]), 1e4F)))
      continue;
    fail_msg("element %lld is %g, not %g", (long long)i, found[i], expected[i]);
  }
  arena_destroy(scratch);
}

void assert_same_elements(tn_tensor *tensor, tn_tensor *expected) {
  arena *scratch = arena_create();
  assert_elements(tensor, tn_element_count(expected), read_floats(expected, scratch));
  arena_destroy(scratch);
}

void assert_ok(tn_context *context, tn_status status) {
  if (status != TN_OK) fail_msg("status %d: %s", status, tn_error_message(context));
}

void assert_refused(tn_context *context, tn_status status, const char *part) {
  assert_int_equal(status, TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(context), part);
}

void assert_failed(tn_tensor *tensor, tn_status status, const char *part) {
  assert_int_equal(tn_check(tensor), status);
  assert_contains(tn_error_message(tn_context_of(tensor)), part);
}
