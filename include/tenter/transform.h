/* Transformations of C functions: derivatives, batching and recomputation.
 *
 * Each calls its function once, in a scope of its own, and returns lazy tensors. They compose: a
 * function may use any of them, to any depth. On failure every result is a failed tensor, and the
 * variables that the function assigned have their old values again. */
#ifndef TENTER_TRANSFORM_H
#define TENTER_TRANSFORM_H

#include "tenter/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `call` reads input_count tensors and sets output_count. It may also use and assign tensors that
 * it reaches through `user`. It fails by returning a failed tensor, or if it makes a call that
 * fails with a status, as tn_assign and tn_read can. */
typedef struct tn_function {
  void (*call)(void *user, tn_tensor *const *inputs, tn_tensor **outputs);
  void *user;
  int input_count, output_count;
} tn_function;

/* As an output_count, for bindings of languages in which only a call can tell: the function sets as
 * many outputs as it has, from the first on. Arrays of results need room for those, and are left
 * alone on failure. A jit's function must give as many each time, and a custom gradient's backward
 * function then gets as many inputs as that takes, whatever its input_count. */
enum { TN_ANY_COUNT = INT32_MIN, TN_MOST_OUTPUTS = 16384 };

/* ---- Derivatives. `with_respect_to` lists floating tensors: inputs, or variables and other
 * tensors that the function uses. If it is empty, it stands for the inputs, one by one. `gradients`
 * and `tangents` have an entry for each. `outputs` may be NULL. */

/* The gradients of the first output, which has one element. Other outputs are passed through. */
TN_API tn_status tn_value_and_grad(tn_context *context, tn_function function, tn_list inputs,
                                   tn_list with_respect_to, tn_tensor **outputs,
                                   tn_tensor **gradients);
TN_API tn_status tn_grad(tn_context *context, tn_function function, tn_list inputs,
                         tn_list with_respect_to, tn_tensor **gradients);

/* Reverse mode: the gradients of the sum of each output times its cotangent. Outputs beyond the
 * last cotangent are passed through. */
TN_API tn_status tn_vjp(tn_context *context, tn_function function, tn_list inputs,
                        tn_list with_respect_to, tn_list cotangents, tn_tensor **outputs,
                        tn_tensor **gradients);

/* Forward mode: how each output changes along the tangents; zeros where it is not floating. */
TN_API tn_status tn_jvp(tn_context *context, tn_function function, tn_list inputs,
                        tn_list with_respect_to, tn_list tangents, tn_tensor **outputs,
                        tn_tensor **output_tangents);

/* The same value, through which no derivative flows. */
TN_API tn_tensor *tn_stop_gradient(tn_tensor *tensor);

/* Calls `forward`, whose gradients are then given by `backward`. That takes forward's inputs, its
 * outputs and a cotangent for each output, in this order, and gives a gradient for each input (NULL
 * for none). If a derivative is being taken, it is called before this returns; else never. */
TN_API tn_status tn_custom_gradient(tn_context *context, tn_function forward, tn_function backward,
                                    tn_list inputs, tn_tensor **outputs);

/* Calls the function. Its gradients compute its intermediate values again instead of holding them,
 * with the same random draws. */
TN_API tn_status tn_recompute(tn_context *context, tn_function function, tn_list inputs,
                              tn_tensor **outputs);

/* Zero means the default, which suits the dtype. */
typedef struct tn_check_options {
  double step;
  double tolerance; /* on |difference| / (1 + |estimate|) */
  int samples;      /* how many elements of each tensor are tried; 32 by default */
} tn_check_options;

/* Compares the gradients of the floating outputs with central differences. A mismatch is
 * TN_ERROR_ARGUMENT, with the place and both values. No variable changes. */
TN_API tn_status tn_check_gradients(tn_context *context, tn_function function, tn_list inputs,
                                    tn_list with_respect_to, tn_check_options options);

/* ---- Batching */

/* In `input_axes`: every example gets the whole input. */
enum { TN_UNBATCHED = INT32_MIN };

typedef struct tn_vmap_options {
  const int *input_axes;  /* the batch axis of each input; NULL means 0 for all */
  const int *output_axes; /* where each output gets it; NULL means 0 for all */
} tn_vmap_options;

/* Applies a function of one example to a whole batch. */
TN_API tn_status tn_vmap(tn_context *context, tn_function function, tn_list inputs,
                         tn_vmap_options options, tn_tensor **outputs);

#ifdef __cplusplus
}
#endif

#endif
