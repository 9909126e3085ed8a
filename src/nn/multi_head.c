/* Multi-head attention. The rows of in_proj_weight make the queries, the keys and the values, in
 * that order; with grouped heads, the last two have fewer. */
#include <inttypes.h>
#include <math.h>

#include "nn/module.h"

typedef struct attention_settings {
  int64_t features, head_features;
  int heads, key_heads;
  bool causal;
} attention_settings;

/* x through some rows of the input projection. */
static tn_tensor *project(const tn_module *layer, tn_tensor *x, int64_t start, int64_t end) {
  tn_tensor *weight = tn_slice(module_member(layer, "in_proj_weight"), 0, start, end, 1);
  tn_tensor *bias = module_member(layer, "in_proj_bias");
  return tn_linear(module_factor(layer, x), module_factor(layer, weight),
                   bias ? tn_slice(bias, 0, start, end, 1) : NULL);
}

/* [batch, tokens, heads * features] -> [batch, heads, tokens, features] */
static tn_tensor *split_heads(tn_tensor *x, int heads, int64_t features) {
  return tn_transpose(tn_reshape(x, TN_SHAPE(tn_dim(x, 0), tn_dim(x, 1), heads, features)), 1, 2);
}

static tn_tensor *attend(const tn_module *layer, tn_tensor *x, tn_tensor *source, tn_tensor *mask,
                         tn_mode mode) {
  const attention_settings *my = layer->settings;
  if (tn_rank(x) != 3 || (source && tn_check(source) == TN_OK && tn_rank(source) != 3)) {
    return tensor_failure(layer->tree->context, TN_ERROR_ARGUMENT,
                          "it takes [batch, tokens, features], not %d axes",
                          tn_rank(x) != 3 ? tn_rank(x) : tn_rank(source));
  }
  enum { QUERIES, KEYS, VALUES };
  tn_tensor *parts[3];
  int64_t key_features = my->key_heads * my->head_features;
  if (source) {
    parts[QUERIES] = project(layer, x, 0, my->features);
    tn_split(project(layer, source, my->features, TN_END), -1, 2, NULL, parts + KEYS);
  } else {
    const int64_t lengths[] = {my->features, key_features, key_features};
    tn_split(project(layer, x, 0, TN_END), -1, 3, lengths, parts);
  }
  tn_tensor *heads = tn_attention(split_heads(parts[QUERIES], my->heads, my->head_features),
                                  split_heads(parts[KEYS], my->key_heads, my->head_features),
                                  split_heads(parts[VALUES], my->key_heads, my->head_features),
                                  (tn_attention_options){.causal = my->causal, .mask = mask});
  return tn_forward(layer->children.items[0], tn_flatten(tn_transpose(heads, 1, 2), 2), mode);
}

static tn_tensor *run_attention(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  return attend(layer, x, NULL, NULL, mode);
}

tn_tensor *tn_forward_attention(const tn_module *layer, tn_tensor *x, tn_tensor *source,
                                tn_tensor *mask, tn_mode mode) {
  tn_tensor *refusal = module_refusal(layer, x, mode, run_attention, "an attention layer");
  if (refusal || !layer) return refusal;
  tn_context *context = layer->tree->context;
  tn_scope_begin(context);
  return tn_scope_return(context, module_blame(layer, attend(layer, x, source, mask, mode)));
}

tn_module *tn_nn_attention(tn_module *parent, const char *name, int64_t features, int heads,
                           tn_attention_layer options) {
  attention_settings my = {
      .features = features,
      .head_features = heads > 0 ? features / heads : 0,
      .heads = heads,
      .key_heads = options.key_heads ? options.key_heads : heads,
      .causal = options.causal,
  };
  tn_module *layer = module_add_layer(parent, name, (layer_recipe){run_attention, &my, sizeof my});
  module_require_size(layer, "features", features);
  module_require(layer, heads > 0 && features % heads == 0,
                 "%" PRId64 " features do not divide into %d heads", features, heads);
  if (!module_require(layer, my.key_heads > 0 && heads % my.key_heads == 0,
                      "%d heads cannot share %d key heads evenly", heads, my.key_heads)) {
    return layer;
  }
  module_summarize(layer, "%d heads%s", heads, options.causal ? ", causal" : "");
  int64_t rows = features + 2 * my.head_features * my.key_heads;
  double glorot_bound = sqrt(6.0 / (double)(rows + features));
  module_add_uniform(layer, "in_proj_weight", TN_SHAPE(rows, features), glorot_bound);
  if (!options.no_bias) module_add_filled(layer, "in_proj_bias", TN_SHAPE(rows), 0);
  tn_module *output =
      tn_nn_linear(layer, "out_proj", features, features, (tn_linear_layer){.no_bias = true});
  if (!options.no_bias) module_add_filled(output, "bias", TN_SHAPE(features), 0);
  return layer;
}
