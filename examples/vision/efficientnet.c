/* EfficientNet (Tan and Le, 2019), padded on both sides as PyTorch's are. */
#include "family.h"

typedef struct stage {
  int expansion, taps, stride, outputs, depth;
} stage;

enum { STAGES = 7 };
static const stage stages_of_b0[STAGES] = {
    {1, 3, 1, 16, 1},  {6, 3, 2, 24, 2},  {6, 5, 2, 40, 2},  {6, 3, 2, 80, 3},
    {6, 5, 1, 112, 3}, {6, 5, 2, 192, 4}, {6, 3, 1, 320, 1},
};

/* To the nearest multiple of 8 that loses no more than a tenth. */
static int widen(int channels, const design *plan) {
  double wanted = channels * plan->widening;
  int rounded = (int)(wanted / 8 + 0.5) * 8;
  return rounded < 0.9 * wanted ? rounded + 8 : rounded;
}

/* Squeeze and excitation: the whole picture decides how much each channel counts. */
static tn_tensor *excite(const tn_module *group, tn_tensor *x, tn_mode mode) {
  tn_tensor *summary = tn_silu(run_child(group, "reduce", tn_mean(x, TN_KEEP_AXES(2, 3)), mode));
  return tn_multiply(x, tn_sigmoid(run_child(group, "restore", summary, mode)));
}

static void add_block(tn_module *parent, int inputs, stage plan, double epsilon) {
  bool is_residual = inputs == plan.outputs && plan.stride == 1;
  tn_module *block =
      is_residual ? tn_nn_custom(parent, NULL, run_residual) : tn_module_group(parent, NULL);
  tn_module *branch = tn_module_group(block, "branch");
  int wide = inputs * plan.expansion;
  if (wide > inputs) add_unit(branch, "expand", (unit){inputs, wide, 1, 1, 1, tn_silu, epsilon});
  add_unit(branch, "filter", (unit){wide, wide, plan.taps, plan.stride, wide, tn_silu, epsilon});

  tn_module *excitation = tn_nn_custom(branch, "excite", excite);
  tn_convolution_layer pointwise = {.kernel = TN_SHAPE(1, 1)};
  tn_nn_convolution(excitation, "reduce", wide, inputs / 4, pointwise);
  tn_nn_convolution(excitation, "restore", inputs / 4, wide, pointwise);
  add_unit(branch, "project", (unit){wide, plan.outputs, 1, .epsilon = epsilon});
}

static int build(tn_module *root, const design *plan) {
  int channels = widen(32, plan);
  add_unit(root, "stem", (unit){3, channels, 3, 2, 1, tn_silu, plan->epsilon});
  tn_module *stages = tn_module_group(root, "stages");
  for (int number = 0; number < STAGES; number++) {
    tn_module *group = tn_module_group(stages, NULL);
    stage next = stages_of_b0[number];
    next.outputs = widen(next.outputs, plan);
    for (int n = 0; n < next.depth * plan->deepening; n++) {
      add_block(group, channels, next, plan->epsilon);
      channels = next.outputs;
      next.stride = 1;
    }
  }
  add_unit(root, "top", (unit){channels, 4 * channels, 1, 1, 1, tn_silu, plan->epsilon});
  tn_nn_apply(root, "average", average_places);
  tn_nn_dropout(root, "dropout", 0.2);
  return 4 * channels;
}

#define B(size, repository, side, ...) \
  { "efficientnet_b" size, size, repository, side, .widening = __VA_ARGS__ }

static const design designs[] = {
    {"efficientnet_tiny", "tiny", NULL, 64, .widening = 0.25, 0.25},
    B("0", "timm/efficientnet_b0.ra_in1k", 224, 1.0, 1.0),
    B("1", "timm/efficientnet_b1.ft_in1k", 240, 1.0, 1.1),
    B("2", "timm/efficientnet_b2.ra_in1k", 288, 1.1, 1.2),
    B("3", "timm/efficientnet_b3.ra2_in1k", 300, 1.2, 1.4),
    B("4", "timm/efficientnet_b4.ra2_in1k", 380, 1.4, 1.8),
    B("5", "timm/efficientnet_b5.sw_in12k_ft_in1k", 456, 1.6, 2.2, .torchvision_epsilon = 1e-3),
    B("6", NULL, 528, 1.8, 2.6, .torchvision_epsilon = 1e-3),
    B("7", NULL, 600, 2.0, 3.1, .torchvision_epsilon = 1e-3),
    {0},
};

/* The first stage expands nothing, so both libraries number its layers differently. */
#define IN_FIRST(own, timm, torchvision) \
  { "stages.0.#.branch." own, "blocks.0.#." timm, "features.1.#.block." torchvision }
#define IN_LATER(own, timm, torchvision) \
  { "stages.#.#.branch." own, "blocks.#.#." timm, "features.+.#.block." torchvision }

static const alias aliases[] = {
    {"stem.conv.", "conv_stem.", "features.0.0."},
    {"stem.norm.", "bn1.", "features.0.1."},
    IN_FIRST("filter.conv.", "conv_dw.", "0.0."),
    IN_FIRST("filter.norm.", "bn1.", "0.1."),
    IN_FIRST("excite.reduce.", "se.conv_reduce.", "1.fc1."),
    IN_FIRST("excite.restore.", "se.conv_expand.", "1.fc2."),
    IN_FIRST("project.conv.", "conv_pw.", "2.0."),
    IN_FIRST("project.norm.", "bn2.", "2.1."),
    IN_LATER("expand.conv.", "conv_pw.", "0.0."),
    IN_LATER("expand.norm.", "bn1.", "0.1."),
    IN_LATER("filter.conv.", "conv_dw.", "1.0."),
    IN_LATER("filter.norm.", "bn2.", "1.1."),
    IN_LATER("excite.reduce.", "se.conv_reduce.", "2.fc1."),
    IN_LATER("excite.restore.", "se.conv_expand.", "2.fc2."),
    IN_LATER("project.conv.", "conv_pwl.", "3.0."),
    IN_LATER("project.norm.", "bn3.", "3.1."),
    {"top.conv.", "conv_head.", "features.8.0."},
    {"top.norm.", "bn2.", "features.8.1."},
    {"head.", "classifier.", "classifier.1."},
    {0},
};

const family efficientnets = {"efficientnet", "0", "7", designs, aliases, build};
