/* Your own kernels: a definition says what to compute, and a schedule how. See docs/kernels.md.
 *
 *     tn_kernel_define(context, "scale(x: f32[n]) -> y   y[i < n] = 2 * x[i]", &kernel);
 *     tn_kernel_schedule(kernel, "split(i, 8, run, lane); vectorize(lane)");
 *     tn_kernel_apply(kernel, TN_LIST(x), &y, 1);
 *
 * A kernel belongs to its context, leaves its messages there, and goes with it at the latest. */
#ifndef TENTER_KERNEL_H
#define TENTER_KERNEL_H

#include "tenter/device.h"
#include "tenter/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_kernel tn_kernel;
typedef struct tn_library tn_library;
typedef struct tn_entry tn_entry;

TN_API tn_status tn_kernel_define(tn_context *context, const char *definition, tn_kernel **kernel);

/* What was made from a kernel does not need it. */
TN_API void tn_kernel_free(tn_kernel *kernel);

/* Adds steps to the schedule. If that would make it illegal on the context's device, the message
 * says why and nothing changes. */
TN_API tn_status tn_kernel_schedule(tn_kernel *kernel, const char *steps);

/* The code for the context's device. The text lasts as a report does. */
TN_API tn_status tn_kernel_source(tn_kernel *kernel, const char **source);

TN_API int tn_kernel_output_count(const tn_kernel *kernel);

/* ---- Libraries: modules of kernels that are compiled together, for all sizes */

TN_API tn_status tn_library_build(tn_device *device, tn_kernel *const *kernels, int count,
                                  tn_library **library);
TN_API void tn_library_free(tn_library *library);

/* By the name in the definition. The library owns the entry. */
TN_API tn_status tn_library_find(tn_library *library, const char *name, const tn_entry **entry);

/* One of a kernel's inputs, outputs or sizes. Its layout is fixed for good. */
typedef struct tn_argument {
  const char *name;
  tn_buffer *buffer; /* for an array; else NULL, and at most one of the numbers is other than 0 */
  int64_t integer;
  double real;
} tn_argument;

/* Checks the arguments, each of which must be there once, and queues the work. */
TN_API tn_status tn_stream_launch(tn_stream *stream, const tn_entry *entry,
                                  const tn_argument *arguments, int count);

/* ---- Kernels as operations on tensors. To give one a gradient, call it from the `forward` of
 * tn_custom_gradient. */

/* The inputs' shapes give the sizes, and a scalar is a tensor of rank 0. On failure every output
 * is a failed tensor. */
TN_API tn_status tn_kernel_apply(tn_kernel *kernel, tn_list inputs, tn_tensor **outputs,
                                 int output_count);

/* A kernel in the device's own language, which Tenter trusts. Its arguments are the inputs, then
 * the result, all dense, and then the `numbers`. Its layout is fixed for good. */
typedef struct tn_source_kernel {
  const char *source;
  const char *entry; /* the function's name */
  tn_dtype dtype;    /* of the result */
  tn_shape shape;
  int64_t blocks;
  int threads; /* of a block; 0 means 1 */
  int64_t shared_bytes;
  tn_shape numbers;
} tn_source_kernel;

TN_API tn_tensor *tn_source_apply(tn_context *context, const tn_source_kernel *kernel,
                                  tn_list inputs);

#ifdef __cplusplus
}
#endif

#endif
