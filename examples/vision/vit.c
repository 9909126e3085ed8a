/* The Vision Transformer (Dosovitskiy et al., 2020). */
#include "family.h"

/* [batch, 3, side, side] -> [batch, 1 + patches, width] */
static tn_tensor *embed(const tn_module *group, tn_tensor *x, tn_mode mode) {
  tn_tensor *patches = tn_transpose(tn_flatten(run_child(group, "patches", x, mode), 2), 1, 2);
  tn_tensor *first = tn_expand(tn_module_find(group, "first"), TN_SHAPE(tn_dim(x, 0), -1, -1));
  tn_tensor *tokens = tn_concat(TN_LIST(first, tn_cast(patches, TN_F32)), 1);
  return tn_add(tokens, tn_module_find(group, "positions"));
}

static tn_tensor *first_token(tn_tensor *x) {
  return tn_select(x, 1, 0);
}

static void add_tokens(tn_module *group, const char *name, int count, int width) {
  tn_tensor *normal = tn_normal(tn_module_random_state(group), TN_F32, TN_SHAPE(1, count, width));
  tn_module_parameter(group, name, tn_times(normal, 0.02));
}

static tn_module *add_branch(tn_module *block, const char *name, const design *plan) {
  tn_module *branch = tn_module_group(tn_nn_custom(block, name, run_residual), "branch");
  tn_nn_layer_norm(branch, "norm", plan->width, (tn_norm_layer){.epsilon = plan->epsilon});
  return branch;
}

static int build(tn_module *root, const design *plan) {
  int width = plan->width, hidden = width * plan->expansion, across = plan->side / plan->patch;
  tn_module *embedding = tn_nn_custom(root, "embedding", embed);
  tn_convolution_layer cut = {TN_SHAPE(plan->patch, plan->patch), .window.stride = plan->patch};
  tn_nn_convolution(embedding, "patches", 3, width, cut);
  add_tokens(embedding, "first", 1, width);
  add_tokens(embedding, "positions", 1 + across * across, width);

  tn_module *blocks = tn_module_group(root, "blocks");
  for (int n = 0; n < plan->depths[0]; n++) {
    tn_module *block = tn_module_group(blocks, NULL);
    tn_module *attention = add_branch(block, "attention", plan);
    tn_nn_attention(attention, "heads", width, plan->heads, (tn_attention_layer){0});
    tn_module *mlp = add_branch(block, "mlp", plan);
    tn_nn_linear(mlp, "up", width, hidden, (tn_linear_layer){0});
    tn_nn_apply(mlp, "gelu", tn_gelu);
    tn_nn_linear(mlp, "down", hidden, width, (tn_linear_layer){0});
  }
  tn_nn_apply(root, "summary", first_token);
  tn_nn_layer_norm(root, "norm", width, (tn_norm_layer){.epsilon = plan->epsilon});
  return width;
}

#define VIT(size, repository, width, depth)                                                 \
  {                                                                                         \
    "vit_" size "_patch16_224", size, repository, 224, width, {depth}, 4, (width) / 64, 16, \
        .epsilon = 1e-6                                                                     \
  }

static const design designs[] = {
    VIT("tiny", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 192, 12),
    VIT("small", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", 384, 12),
    VIT("base", "google/vit-base-patch16-224", 768, 12),
    VIT("large", "timm/vit_large_patch16_224.augreg_in21k_ft_in1k", 1024, 24),
    {0},
};

#define IN_BLOCK(own, timm, torchvision, transformers)                                \
  {                                                                                   \
    "blocks.#." own, "blocks.#." timm, "encoder.layers.encoder_layer_#." torchvision, \
        "vit.encoder.layer.#." transformers                                           \
  }

static const alias aliases[] = {
    {"embedding.patches.", "patch_embed.proj.", "conv_proj.",
     "vit.embeddings.patch_embeddings.projection."},
    {"embedding.first", "cls_token", "class_token", "vit.embeddings.cls_token"},
    {"embedding.positions", "pos_embed", "encoder.pos_embedding",
     "vit.embeddings.position_embeddings"},
    IN_BLOCK("attention.branch.norm.", "norm1.", "ln_1.", "layernorm_before."),
    IN_BLOCK("attention.branch.heads.in_proj_", "attn.qkv.", "self_attention.in_proj_",
             "attention.attention.*."),
    IN_BLOCK("attention.branch.heads.out_proj.", "attn.proj.", "self_attention.out_proj.",
             "attention.output.dense."),
    IN_BLOCK("mlp.branch.norm.", "norm2.", "ln_2.", "layernorm_after."),
    IN_BLOCK("mlp.branch.up.", "mlp.fc1.", "mlp.0.", "intermediate.dense."),
    IN_BLOCK("mlp.branch.down.", "mlp.fc2.", "mlp.3.", "output.dense."),
    {"norm.", "norm.", "encoder.ln.", "vit.layernorm."},
    {"head.", "head.", "heads.head.", "classifier."},
    {0},
};

const family vits = {"vit", "base", "large", designs, aliases, build};
