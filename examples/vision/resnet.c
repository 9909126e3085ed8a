/* ResNet (He et al., 2015), with a bottleneck's stride in its 3x3 convolution. */
#include "family.h"

static tn_tensor *pool(tn_tensor *x) {
  return tn_max_pool(x, (tn_pool_options){.size = 3, .stride = 2, .padding = 1});
}

static tn_tensor *run_block(const tn_module *block, tn_tensor *x, tn_mode mode) {
  tn_tensor *change = run_child(block, "branch", x, mode);
  return tn_relu(tn_add(run_child(block, "shortcut", x, mode), change));
}

static void add_block(tn_module *stage, int inputs, int width, int outputs, int stride) {
  tn_module *block = tn_nn_custom(stage, NULL, run_block);
  tn_module *branch = tn_module_group(block, "branch");
  if (outputs == width) {
    add_unit(branch, NULL, (unit){inputs, width, 3, stride, .activation = tn_relu});
    add_unit(branch, NULL, (unit){width, outputs, .taps = 3});
  } else {
    add_unit(branch, NULL, (unit){inputs, width, 1, .activation = tn_relu});
    add_unit(branch, NULL, (unit){width, width, 3, stride, .activation = tn_relu});
    add_unit(branch, NULL, (unit){width, outputs, .taps = 1});
  }
  if (inputs == outputs && stride == 1) {
    tn_module_group(block, "shortcut"); /* empty, so it passes x on */
  } else {
    add_unit(block, "shortcut", (unit){inputs, outputs, 1, .stride = stride});
  }
}

static int build(tn_module *root, const design *plan) {
  int channels = plan->width;
  add_unit(root, "stem", (unit){3, channels, 7, 2, .activation = tn_relu});
  tn_nn_apply(root, "pool", pool);
  tn_module *stages = tn_module_group(root, "stages");
  for (int number = 0; number < 4; number++) {
    tn_module *stage = tn_module_group(stages, NULL);
    int width = plan->width << number;
    for (int n = 0; n < plan->depths[number]; n++) {
      add_block(stage, channels, width, width * plan->expansion, number > 0 && n == 0 ? 2 : 1);
      channels = width * plan->expansion;
    }
  }
  tn_nn_apply(root, "average", average_places);
  return channels;
}

static const design designs[] = {
    {"resnet_tiny", "tiny", NULL, 64, 16, {1, 1, 1, 1}, .expansion = 1},
    {"resnet18", "18", "timm/resnet18.a1_in1k", 224, 64, {2, 2, 2, 2}, .expansion = 1},
    {"resnet34", "34", "timm/resnet34.a1_in1k", 224, 64, {3, 4, 6, 3}, .expansion = 1},
    {"resnet50", "50", "microsoft/resnet-50", 224, 64, {3, 4, 6, 3}, .expansion = 4},
    {"resnet101", "101", "timm/resnet101.a1_in1k", 224, 64, {3, 4, 23, 3}, .expansion = 4},
    {"resnet152", "152", "timm/resnet152.a1_in1k", 224, 64, {3, 8, 36, 3}, .expansion = 4},
    {0},
};

#define BLOCK "resnet.encoder.stages.#.layers.#."

/* torchvision's names are timm's. */
static const alias aliases[] = {
    {"stem.conv.", "conv1.", NULL, "resnet.embedder.embedder.convolution."},
    {"stem.norm.", "bn1.", NULL, "resnet.embedder.embedder.normalization."},
    {"stages.#.#.branch.#.conv.", "layer+.#.conv+.", NULL, BLOCK "layer.#.convolution."},
    {"stages.#.#.branch.#.norm.", "layer+.#.bn+.", NULL, BLOCK "layer.#.normalization."},
    {"stages.#.#.shortcut.conv.", "layer+.#.downsample.0.", NULL, BLOCK "shortcut.convolution."},
    {"stages.#.#.shortcut.norm.", "layer+.#.downsample.1.", NULL, BLOCK "shortcut.normalization."},
    {"head.", "fc.", NULL, "classifier.1."},
    {0},
};

const family resnets = {"resnet", "50", "152", designs, aliases, build};
