/* Small helpers for tests of lazy tensors. */
#ifndef TENTER_TESTS_LAZY_H
#define TENTER_TESTS_LAZY_H

#include "support/harness.h"
#include "tenter/tenter.h"

/* With the verifiers on and no disk cache. It goes with the arena. NULL is TENTER_DEVICE's device.
 */
tn_context *lazy_context(arena *memory, const char *device);

/* An f32 vector, and an i64 one. */
#define FLOATS(context, ...) \
  lazy_vector(context, TN_F32, TN_COUNT_OF(float, __VA_ARGS__), (float[]){__VA_ARGS__})
#define INTEGERS(context, ...) \
  lazy_vector(context, TN_I64, TN_COUNT_OF(int64_t, __VA_ARGS__), (int64_t[]){__VA_ARGS__})
tn_tensor *lazy_vector(tn_context *context, tn_dtype dtype, int64_t count, const void *elements);

/* The f32 tensor 0, 1, 2... in memory. */
tn_tensor *lazy_ramp(tn_context *context, tn_shape dims);

#define FUNCTION(call, user, inputs, outputs) ((tn_function){call, user, inputs, outputs})

/* The one output of a jitted function. */
tn_tensor *call_jit(tn_jit *jit, tn_list inputs);

/* That an f32 tensor has these elements, to within rounding. */
#define assert_floats(tensor, ...) \
  assert_elements(tensor, TN_COUNT_OF(float, __VA_ARGS__), (float[]){__VA_ARGS__})
void assert_elements(tn_tensor *tensor, int64_t count, const float *expected);
void assert_same_elements(tn_tensor *tensor, tn_tensor *expected);

void assert_ok(tn_context *context, tn_status status);
void assert_refused(tn_context *context, tn_status status, const char *part);
void assert_failed(tn_tensor *tensor, tn_status status, const char *part);

#endif
