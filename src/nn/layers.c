/* Layers that are one operation each: products, embeddings, norms, dropout. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "eval/collectives.h"
#include "nn/distribute.h"
#include "ops/indexing.h"

static tn_tensor *weight_of(const tn_module *layer) {
  return module_member(layer, "weight");
}

static tn_tensor *bias_of(const tn_module *layer) {
  return module_member(layer, "bias");
}

/* ---- Without parameters */

typedef tn_tensor *unary_function(tn_tensor *x);

static tn_tensor *run_function(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  (void)mode;
  unary_function *const *function = (unary_function *const *)layer->settings;
  return (*function)(x);
}

tn_module *tn_nn_apply(tn_module *parent, const char *name, unary_function *function) {
  layer_recipe recipe = {run_function, (const void *)&function, sizeof function};
  tn_module *layer = module_add_layer(parent, name, recipe);
  module_require(layer, function, "the function is NULL");
  return layer;
}

static tn_tensor *run_dropout(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  const double *rate = layer->settings;
  return mode == TN_TRAINING && *rate > 0 ? module_dropout(layer, x, *rate) : x;
}

tn_module *tn_nn_dropout(tn_module *parent, const char *name, double rate) {
  tn_module *layer =
      module_add_layer(parent, name, (layer_recipe){run_dropout, &rate, sizeof rate});
  module_require(layer, rate >= 0 && rate <= 1, "the rate is %g, and must be from 0 to 1", rate);
  module_summarize(layer, "a rate of %g", rate);
  return layer;
}

/* ---- Products */

static tn_tensor *run_linear(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  (void)mode;
  return tn_linear(module_factor(layer, x), module_factor(layer, weight_of(layer)), bias_of(layer));
}

tn_module *tn_nn_linear(tn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                        tn_linear_layer options) {
  tn_module *layer = module_add_layer(parent, name, (layer_recipe){.forward = run_linear});
  module_require_size(layer, "inputs", inputs);
  if (!module_require_size(layer, "outputs", outputs)) return layer;
  double bound = 1 / sqrt((double)inputs);
  if (options.weight) {
    tn_tensor *weight = tn_module_parameter(layer, "weight", options.weight);
    module_require(
        layer, tn_rank(weight) == 2 && tn_dim(weight, 0) == outputs && tn_dim(weight, 1) == inputs,
        "the weight must be [%" PRId64 ", %" PRId64 "]", outputs, inputs);
  } else {
    module_add_uniform(layer, "weight", TN_SHAPE(outputs, inputs), bound);
  }
  if (!options.no_bias) module_add_uniform(layer, "bias", TN_SHAPE(outputs), bound);
  return layer;
}

static tn_tensor *run_convolution(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  (void)mode;
  const tn_convolution_layer *options = layer->settings;
  tn_tensor *weight = module_factor(layer, weight_of(layer));
  return (options->transposed ? tn_convolve_transposed : tn_convolve)(
      module_factor(layer, x), weight, bias_of(layer), options->window);
}

tn_module *tn_nn_convolution(tn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                             tn_convolution_layer options) {
  tn_module *layer =
      module_add_layer(parent, name, (layer_recipe){run_convolution, &options, sizeof options});
  int groups = options.window.groups ? options.window.groups : 1;
  module_require_size(layer, "inputs", inputs);
  module_require_size(layer, "outputs", outputs);
  module_require(layer, groups > 0 && inputs % groups == 0 && outputs % groups == 0,
                 "%" PRId64 " inputs and %" PRId64 " outputs do not divide into %d groups", inputs,
                 outputs, groups);
  if (!module_require(layer, options.kernel.rank >= 1 && options.kernel.rank <= 3,
                      "`kernel` has %d lengths, and needs 1 to 3", options.kernel.rank)) {
    return layer;
  }
  module_summarize(layer, "stride %d, padding %d and dilation %d", options.window.stride,
                   options.window.padding, options.window.dilation);
  tn_shape shape =
      options.transposed ? TN_SHAPE(inputs, outputs / groups) : TN_SHAPE(outputs, inputs / groups);
  double fan_in = (double)shape.dims[1];
  for (int axis = 0; axis < options.kernel.rank; axis++) {
    module_require_size(layer, "taps", options.kernel.dims[axis]);
    shape.dims[shape.rank++] = options.kernel.dims[axis];
    fan_in *= (double)options.kernel.dims[axis];
  }
  module_add_uniform(layer, "weight", shape, 1 / sqrt(fan_in));
  if (!options.no_bias) module_add_uniform(layer, "bias", TN_SHAPE(outputs), 1 / sqrt(fan_in));
  return layer;
}

/* A token of -1 is a mistake, and not the last entry. */
static const node *build_lookup(const operation *call) {
  return op_gather(call->operands[0], 0, op_from_front_only(call->operands[1]));
}

static tn_tensor *run_embedding(const tn_module *layer, tn_tensor *indices, tn_mode mode) {
  (void)mode;
  return operate("embedding", TN_LIST(weight_of(layer), indices), build_lookup, NULL);
}

tn_module *tn_nn_embedding(tn_module *parent, const char *name, int64_t entries, int64_t features,
                           tn_embedding_layer options) {
  tn_module *layer = module_add_layer(parent, name, (layer_recipe){.forward = run_embedding});
  module_require_size(layer, "entries", entries);
  if (!module_require_size(layer, "features", features)) return layer;
  tn_scope_begin(layer->tree->context);
  tn_tensor *normal = tn_normal(layer->tree->random_state, TN_F32, TN_SHAPE(entries, features));
  double deviation = options.deviation != 0 ? options.deviation : 1;
  tn_module_parameter(layer, "weight", tn_times(normal, deviation));
  tn_scope_end(layer->tree->context);
  return layer;
}

/* ---- Norms */

typedef struct norm_settings {
  tn_norm_layer options;
  int64_t size;
  int groups;
} norm_settings;

static tn_module *add_norm(tn_module *parent, const char *name, layer_function *forward,
                           norm_settings norm) {
  tn_norm_layer *options = &norm.options;
  if (options->epsilon == 0) options->epsilon = 1e-5;
  tn_module *layer = module_add_layer(parent, name, (layer_recipe){forward, &norm, sizeof norm});
  module_require_size(layer, "features", norm.size);
  module_require(layer, options->epsilon > 0, "epsilon is %g, and must be positive",
                 options->epsilon);
  module_summarize(layer, "%d groups, epsilon %g and momentum %g", norm.groups, options->epsilon,
                   options->momentum);
  if (!options->no_weight) module_add_filled(layer, "weight", TN_SHAPE(norm.size), 1);
  if (!options->no_bias) module_add_filled(layer, "bias", TN_SHAPE(norm.size), 0);
  return layer;
}

/* x, or a failure if it has the wrong number of features, which no weight is there to notice. */
static tn_tensor *with_features(const tn_module *layer, tn_tensor *x, int axis) {
  const norm_settings *norm = layer->settings;
  int64_t found = tn_dim(x, axis);
  if (found == norm->size || found < 0 || weight_of(layer)) return x;
  return tensor_failure(layer->tree->context, TN_ERROR_ARGUMENT,
                        "it takes %" PRId64 " features, and was given %" PRId64, norm->size, found);
}

static tn_tensor *run_batch_norm(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  const norm_settings *norm = layer->settings;
  tn_batch_norm_options options = {
      .running_mean = module_member(layer, "running_mean"),
      .running_variance = module_member(layer, "running_var"),
      .training = mode == TN_TRAINING,
      .momentum = norm->options.momentum,
      .epsilon = norm->options.epsilon,
  };
  bool is_shared = options.training && layer->tree->is_distributed;
  tn_tensor *y = (is_shared ? batch_norm_over_ranks : tn_batch_norm)(x, weight_of(layer),
                                                                     bias_of(layer), options);
  tn_tensor *batches = module_member(layer, "num_batches_tracked");
  if (options.training && tn_check(y) == TN_OK) tn_assign(batches, tn_plus(batches, 1));
  return y;
}

tn_module *tn_nn_batch_norm(tn_module *parent, const char *name, int64_t channels,
                            tn_norm_layer options) {
  tn_module *layer = add_norm(parent, name, run_batch_norm, (norm_settings){options, channels, 1});
  if (!module_require(layer, options.momentum >= 0 && options.momentum <= 1,
                      "the momentum is %g, and must be from 0 to 1", options.momentum)) {
    return layer;
  }
  tn_context *context = layer->tree->context;
  tn_scope_begin(context);
  tn_module_buffer(layer, "running_mean", tn_zeros(context, TN_F32, TN_SHAPE(channels)));
  tn_module_buffer(layer, "running_var", tn_ones(context, TN_F32, TN_SHAPE(channels)));
  tn_module_buffer(layer, "num_batches_tracked", tn_zeros(context, TN_I64, TN_SCALAR_SHAPE));
  tn_scope_end(context);
  return layer;
}

static tn_tensor *run_group_norm(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  (void)mode;
  const norm_settings *norm = layer->settings;
  x = with_features(layer, x, 1);
  return tn_group_norm(x, norm->groups, weight_of(layer), bias_of(layer), norm->options.epsilon);
}

tn_module *tn_nn_group_norm(tn_module *parent, const char *name, int groups, int64_t channels,
                            tn_norm_layer options) {
  tn_module *layer =
      add_norm(parent, name, run_group_norm, (norm_settings){options, channels, groups});
  module_require(layer, groups > 0 && channels % groups == 0,
                 "%" PRId64 " channels do not divide into %d groups", channels, groups);
  return layer;
}

static tn_tensor *run_layer_norm(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  (void)mode;
  const norm_settings *norm = layer->settings;
  x = with_features(layer, x, -1);
  return tn_layer_norm(x, weight_of(layer), bias_of(layer), norm->options.epsilon);
}

tn_module *tn_nn_layer_norm(tn_module *parent, const char *name, int64_t features,
                            tn_norm_layer options) {
  return add_norm(parent, name, run_layer_norm, (norm_settings){options, features, 1});
}

static tn_tensor *run_rms_norm(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  (void)mode;
  const norm_settings *norm = layer->settings;
  x = with_features(layer, x, -1);
  return tn_rms_norm(x, weight_of(layer), norm->options.epsilon);
}

tn_module *tn_nn_rms_norm(tn_module *parent, const char *name, int64_t features,
                          tn_norm_layer options) {
  if (options.epsilon == 0) options.epsilon = FLT_EPSILON;
  options.no_bias = true;
  return add_norm(parent, name, run_rms_norm, (norm_settings){options, features, 1});
}
