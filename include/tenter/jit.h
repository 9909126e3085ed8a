/* Tracing a C function once, and replaying it as one program.
 *
 * The function is traced for each new combination of its inputs' dtypes, shapes and device.
 * Variables that it uses are read afresh at each call, and those that it assigns are updated in
 * place. All else that it looks at (C values, other tensors) is fixed when it is traced, so what
 * changes, such as a learning rate, must be an input or a variable. */
#ifndef TENTER_JIT_H
#define TENTER_JIT_H

#include "tenter/transform.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_jit tn_jit;

/* Zero means the default. */
typedef struct tn_jit_options {
  /* For each input, NULL or a word for each of its leading axes: "batch length", "_ length". A name
   * makes the axis symbolic, so that one program serves every size; `_` leaves it fixed. */
  const char *const *symbolic_axes;
} tn_jit_options;

/* Traces nothing yet. On failure, returns NULL and leaves a message. The result goes with its
 * context at the latest, and `function.user` must stay valid while it may be called. */
TN_API tn_jit *tn_jit_create(tn_context *context, tn_function function, tn_jit_options options);
TN_API void tn_jit_free(tn_jit *jit);

/* Runs the function now. The outputs are evaluated tensors, or on failure failed ones. Within a
 * transformation or another trace, this is a plain call of the function. */
TN_API tn_status tn_jit_call(tn_jit *jit, tn_list inputs, tn_tensor **outputs);

/* The array is valid until the callback returns. It must not use the context or its tensors. */
typedef void tn_host_callback(void *user, const tn_array *value);

/* Shows a tensor's value to the host. In a traced function, that happens inside the program, once
 * in each run, in the order of these calls; elsewhere it happens now. */
TN_API tn_status tn_call_host(tn_tensor *tensor, tn_host_callback *callback, void *user);

#ifdef __cplusplus
}
#endif

#endif
