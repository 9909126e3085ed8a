/* Optimisers, with the arithmetic of PyTorch's, and learning-rate schedules.
 *
 * A step only assigns variables, so in a jitted function the loss, its gradients, their clipping
 * and the update are one program. The learning rate is a tensor: make it an input of that function.
 */
#ifndef TENTER_OPTIMIZER_H
#define TENTER_OPTIMIZER_H

#include "tenter/nn.h"
#include "tenter/transform.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_optimizer tn_optimizer;

typedef enum tn_algorithm {
  TN_SGD = 0,
  TN_ADAM = 1,
  TN_ADAMW = 2, /* decays the weights themselves, where the others add to the gradients */
} tn_algorithm;

/* Zero stands for the default. */
typedef struct tn_optimizer_options {
  double max_gradient_norm; /* of all the gradients together; by default there is no clipping */
  double weight_decay;      /* by default none, in AdamW too */
  /* Asked once about each parameter. By default all of them decay. */
  bool (*decays)(const char *name, const tn_tensor *parameter);
  tn_list parameters; /* those to train; by default all that the module has now */

  double momentum; /* SGD */
  bool nesterov;

  double beta1, beta2, epsilon; /* Adam and AdamW; by default 0.9, 0.999 and 1e-8 */
} tn_optimizer_options;

/* On failure, returns NULL and leaves a message. It goes with the module's tree at the latest. */
TN_API tn_optimizer *tn_optimizer_create(tn_module *module, tn_algorithm algorithm,
                                         tn_optimizer_options options);
TN_API void tn_optimizer_free(tn_optimizer *optimizer);

/* One step, from a gradient for each parameter that it trains. A failure changes nothing. */
TN_API tn_status tn_optimizer_step(tn_optimizer *optimizer, tn_list gradients,
                                   tn_tensor *learning_rate);

/* tn_value_and_grad of `loss` with respect to those parameters, then a step. If either fails, the
 * outputs are failed tensors and no variable of the module's tree has changed. */
TN_API tn_status tn_minimize(tn_optimizer *optimizer, tn_function loss, tn_list inputs,
                             tn_tensor *learning_rate, tn_tensor **outputs);

/* Scales the gradients so that their joint norm is at most `max_norm`. Returns what it was. */
TN_API tn_tensor *tn_clip_gradients(tn_tensor **gradients, int count, double max_norm);

/* ---- Schedules: factors to multiply a rate by, and each other. Steps count from 0. */

/* Rises evenly, from 1 / steps at step 0 to 1, and stays there. */
TN_API double tn_schedule_warmup(int64_t step, int64_t steps);

/* Fall from 1, at step 0 and before, to `last`, at step `steps` and after. */
TN_API double tn_schedule_linear(int64_t step, int64_t steps, double last);
TN_API double tn_schedule_cosine(int64_t step, int64_t steps, double last);

/* Starts at 1, and is multiplied by `factor` after every `period` steps. */
TN_API double tn_schedule_step(int64_t step, int64_t period, double factor);

#ifdef __cplusplus
}
#endif

#endif
