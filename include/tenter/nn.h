/* Neural networks: a tree of modules whose tensors have PyTorch's names, shapes and initial
 * distributions. docs/nn.md is the reference.
 *
 *     tn_module *net = tn_module_create(context, (tn_module_options){.seed = 1});
 *     tn_nn_linear(net, "hidden", 784, 128, (tn_linear_layer){0});
 *     tn_nn_apply(net, "relu", tn_relu);
 *     tn_nn_linear(net, "output", 128, 10, (tn_linear_layer){0});
 *     tn_tensor *logits = tn_forward(net, images, TN_TRAINING);
 *
 * If anything cannot be added to a tree, the whole tree has failed, and whatever uses it later
 * fails with that first message. So building needs no checks. In options, zero stands for the
 * default. */
#ifndef TENTER_NN_H
#define TENTER_NN_H

#include "tenter/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_module tn_module;

typedef struct tn_module_options {
  uint64_t seed;          /* of the initial values and of dropout */
  tn_dtype compute_dtype; /* of the layers' products: TN_BF16, TN_F16 or by default TN_F32 */
} tn_module_options;

/* The root of a new tree. On failure, returns NULL and leaves a message. A tree owns its modules
 * and their tensors, and goes with its context at the latest. Freeing any but a root does nothing.
 */
TN_API tn_module *tn_module_create(tn_context *context, tn_module_options options);
TN_API void tn_module_free(tn_module *root);

/* TN_OK, or why the tree failed, which tn_error_message then puts in words. */
TN_API tn_status tn_module_check(const tn_module *module);

/* ---- Building. A name has no dot. A module whose name is NULL gets its number in its parent. */

/* A module that holds others. Run, it runs them one after another. */
TN_API tn_module *tn_module_group(tn_module *parent, const char *name);

/* These return a new variable. Optimisers change parameters and leave buffers alone; checkpoints
 * hold both. If `initial` is one of the tree's own, it gains a second name and is returned. */
TN_API tn_tensor *tn_module_parameter(tn_module *module, const char *name, tn_tensor *initial);
TN_API tn_tensor *tn_module_buffer(tn_module *module, const char *name, tn_tensor *initial);

/* ---- Questions. They cover a module and all below it, and names are relative to it. */

/* The parameter or buffer with a name like "blocks.0.norm.weight"; else a failed tensor. */
TN_API tn_tensor *tn_module_find(const tn_module *module, const char *name);

/* The module's own child of that name; else NULL. */
TN_API tn_module *tn_module_child(const tn_module *module, const char *name);

/* The first name of a parameter or buffer; else NULL. */
TN_API const char *tn_module_name_of(const tn_module *module, const tn_tensor *tensor);

/* In the order of their making, each once. A list is valid as long as the tree, and does not grow.
 */
TN_API tn_list tn_module_parameters(const tn_module *module);
TN_API tn_list tn_module_buffers(const tn_module *module);

/* The tree's random state, which checkpoints of a training run hold. Draw from it freely. */
TN_API tn_tensor *tn_module_random_state(const tn_module *module);

/* ---- Running. The mode is an argument and no module remembers one, so a jitted function cannot be
 * left behind by a switch: each traces the mode that it asks for. */

typedef enum tn_mode {
  TN_EVALUATING = 0,
  TN_TRAINING = 1, /* dropout drops; batch norm uses the batch's statistics, and records them */
} tn_mode;

TN_API tn_tensor *tn_forward(const tn_module *module, tn_tensor *x, tn_mode mode);

/* For inference: a new tree like the module, whose tensors are constants with its present values.
 * A jitted function that runs it folds batch norms and packs weights once, not at every call. On
 * failure, returns NULL and leaves a message. */
TN_API tn_module *tn_module_freeze(const tn_module *module);

/* ---- Layers. Each returns a new child of `parent`. */

/* A group that `forward` runs, as it likes: it reaches the group's children with tn_module_child,
 * and its variables with tn_module_find. */
typedef tn_tensor *tn_forward_function(const tn_module *group, tn_tensor *x, tn_mode mode);
TN_API tn_module *tn_nn_custom(tn_module *parent, const char *name, tn_forward_function *forward);

/* A layer without tensors, such as tn_relu. */
TN_API tn_module *tn_nn_apply(tn_module *parent, const char *name,
                              tn_tensor *(*function)(tn_tensor *x));

TN_API tn_module *tn_nn_dropout(tn_module *parent, const char *name, double rate);

typedef struct tn_linear_layer {
  bool no_bias;
  tn_tensor *weight; /* to start from; if it is one of the tree's parameters, to share */
} tn_linear_layer;

TN_API tn_module *tn_nn_linear(tn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                               tn_linear_layer options);

typedef struct tn_convolution_layer {
  tn_shape kernel; /* one to three lengths */
  tn_convolution_options window;
  bool transposed, no_bias;
} tn_convolution_layer;

TN_API tn_module *tn_nn_convolution(tn_module *parent, const char *name, int64_t inputs,
                                    int64_t outputs, tn_convolution_layer options);

typedef struct tn_embedding_layer {
  double deviation; /* of the initial values, which are normal; by default 1 */
} tn_embedding_layer;

/* Takes integers, and adds a last axis. */
TN_API tn_module *tn_nn_embedding(tn_module *parent, const char *name, int64_t entries,
                                  int64_t features, tn_embedding_layer options);

typedef struct tn_norm_layer {
  double epsilon;  /* by default 1e-5; in RMS norm, 2^-23 */
  double momentum; /* batch norm only; by default 0.1 */
  bool no_weight, no_bias;
} tn_norm_layer;

/* On [batch, channels, ..]. */
TN_API tn_module *tn_nn_batch_norm(tn_module *parent, const char *name, int64_t channels,
                                   tn_norm_layer options);
TN_API tn_module *tn_nn_group_norm(tn_module *parent, const char *name, int groups,
                                   int64_t channels, tn_norm_layer options);

/* On [.., features]. */
TN_API tn_module *tn_nn_layer_norm(tn_module *parent, const char *name, int64_t features,
                                   tn_norm_layer options);
TN_API tn_module *tn_nn_rms_norm(tn_module *parent, const char *name, int64_t features,
                                 tn_norm_layer options);

typedef struct tn_attention_layer {
  int key_heads; /* of the keys and values; by default as many as the queries have */
  bool causal, no_bias;
} tn_attention_layer;

/* Multi-head attention on [batch, tokens, features]. tn_forward has the tokens attend to
 * themselves. */
TN_API tn_module *tn_nn_attention(tn_module *parent, const char *name, int64_t features, int heads,
                                  tn_attention_layer options);

/* The keys and values come from `source`, or if that is NULL from x. The mask, which may be NULL,
 * is that of tn_attention. */
TN_API tn_tensor *tn_forward_attention(const tn_module *layer, tn_tensor *x, tn_tensor *source,
                                       tn_tensor *mask, tn_mode mode);

typedef struct tn_recurrent_layer {
  int layers;     /* by default 1 */
  double dropout; /* between layers */
  bool bidirectional, no_bias;
} tn_recurrent_layer;

/* From [batch, tokens, inputs] to [batch, tokens, directions * hidden]. The tokens are unrolled, so
 * each number of them is a new trace. tn_forward starts from a state of zeros. */
TN_API tn_module *tn_nn_lstm(tn_module *parent, const char *name, int64_t inputs, int64_t hidden,
                             tn_recurrent_layer options);
TN_API tn_module *tn_nn_gru(tn_module *parent, const char *name, int64_t inputs, int64_t hidden,
                            tn_recurrent_layer options);

/* Each is [layers * directions, batch, hidden], or NULL for zeros. A GRU has no cell. */
typedef struct tn_recurrent_state {
  tn_tensor *hidden, *cell;
} tn_recurrent_state;

/* Starts from `state`, and leaves the last state there. */
TN_API tn_tensor *tn_forward_recurrent(const tn_module *layer, tn_tensor *x,
                                       tn_recurrent_state *state, tn_mode mode);

#ifdef __cplusplus
}
#endif

#endif
