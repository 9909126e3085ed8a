/* Tenter's side of test_against_pytorch.py:  twin CASE FOLDER
 *
 * Builds the case's network beside an input, "x", and saves them as FOLDER/fresh. Loads them from
 * FOLDER/given, works, and saves them with its results as FOLDER/result. */
#include "../../examples/support.h"

enum { STEPS = 6 };

typedef struct twin {
  tn_context *context;
  tn_module *root, *net;
  tn_optimizer *optimizer;
  tn_tensor *(*run)(const struct twin *my, tn_mode mode);
} twin;

static tn_tensor *member(const twin *my, const char *name) {
  return tn_module_find(my->root, name);
}

static void add_input(const twin *my, const char *name, tn_shape shape) {
  tn_module_parameter(my->root, name, tn_zeros(my->context, TN_F32, shape));
}

/* ---- Ways to run a layer */

static tn_tensor *run_plainly(const twin *my, tn_mode mode) {
  return tn_forward(my->net, member(my, "x"), mode);
}

static tn_tensor *run_on_indices(const twin *my, tn_mode mode) {
  return tn_forward(my->net, tn_argmax(member(my, "x"), -1), mode);
}

static tn_tensor *run_with_source(const twin *my, tn_mode mode) {
  tn_tensor *mask = tn_lower_triangle(tn_ones(my->context, TN_BOOL, TN_SHAPE(5, 7)), 1);
  return tn_forward_attention(my->net, member(my, "x"), member(my, "source"), mask, mode);
}

static tn_tensor *run_with_state(const twin *my, tn_mode mode) {
  tn_recurrent_state state = {member(my, "hidden"), member(my, "cell")};
  tn_tensor *y = tn_forward_recurrent(my->net, member(my, "x"), &state, mode);
  tn_tensor *parts[] = {y, state.hidden, state.cell};
  for (int n = 0; n < 3; n++) parts[n] = parts[n] ? tn_flatten(parts[n], 0) : NULL;
  return tn_concat((tn_list){parts, state.cell ? 3 : 2}, 0);
}

/* ---- The cases. Each sets my->net, and returns the shape of x. */

#define IS(case_name) (strcmp(name, case_name) == 0)

static tn_shape build_convolution(twin *my, const char *name) {
  tn_convolution_layer options = {.kernel = TN_SHAPE(3, 2), .window = {.stride = 2, .padding = 1}};
  tn_shape shape = TN_SHAPE(2, 8, 7, 6);
  if (IS("convolution_1d")) {
    options = (tn_convolution_layer){.kernel = TN_SHAPE(3), .window = {.dilation = 2, .groups = 2}};
    shape = TN_SHAPE(2, 8, 9);
  }
  if (IS("convolution_3d")) {
    options = (tn_convolution_layer){.kernel = TN_SHAPE(2, 2, 2), .no_bias = true};
    shape = TN_SHAPE(2, 8, 3, 4, 3);
  }
  if (IS("convolution_transposed")) {
    options.transposed = true;
    options.window.groups = 2;
    options.window.output_padding = 1;
  }
  my->net = tn_nn_convolution(my->root, "net", 8, 24, options);
  return shape;
}

static tn_shape build_norm(twin *my, const char *name) {
  tn_norm_layer options = {0};
  if (IS("norm_batch")) my->net = tn_nn_batch_norm(my->root, "net", 6, options);
  if (IS("norm_group")) my->net = tn_nn_group_norm(my->root, "net", 3, 6, options);
  if (IS("norm_layer")) my->net = tn_nn_layer_norm(my->root, "net", 5, options);
  if (IS("norm_rms")) my->net = tn_nn_rms_norm(my->root, "net", 5, options);
  if (IS("norm_bare_batch")) {
    options = (tn_norm_layer){.epsilon = 0.1, .momentum = 0.5, .no_weight = true, .no_bias = true};
    my->net = tn_nn_batch_norm(my->root, "net", 6, options);
  }
  return TN_SHAPE(3, 6, 4, 5);
}

static tn_shape build_attention(twin *my, const char *name) {
  tn_attention_layer options = {.causal = !IS("attention_cross")};
  if (IS("attention_grouped")) options.key_heads = 2;
  if (IS("attention_cross")) {
    add_input(my, "source", TN_SHAPE(2, 7, 16));
    my->run = run_with_source;
  }
  my->net = tn_nn_attention(my->root, "net", 16, 4, options);
  return TN_SHAPE(2, 5, 16);
}

static tn_shape build_recurrent(twin *my, const char *name) {
  tn_recurrent_layer options = {.no_bias = true};
  if (strstr(name, "deep")) {
    options = (tn_recurrent_layer){.layers = 2, .bidirectional = true};
    add_input(my, "hidden", TN_SHAPE(4, 2, 8));
    add_input(my, "cell", TN_SHAPE(4, 2, 8));
    my->run = run_with_state;
  }
  my->net = (strstr(name, "lstm") ? tn_nn_lstm : tn_nn_gru)(my->root, "net", 5, 8, options);
  return TN_SHAPE(2, 3, 5);
}

static tn_shape build(twin *my, const char *name) {
  if (strstr(name, "convolution")) return build_convolution(my, name);
  if (strstr(name, "norm")) return build_norm(my, name);
  if (strstr(name, "attention")) return build_attention(my, name);
  if (strstr(name, "recurrent")) return build_recurrent(my, name);
  if (IS("embedding")) {
    my->net = tn_nn_embedding(my->root, "net", 9, 32, (tn_embedding_layer){0});
    my->run = run_on_indices;
    return TN_SHAPE(3, 7, 9);
  }
  my->net = tn_module_group(my->root, "net");
  tn_nn_linear(my->net, NULL, 16, 24, (tn_linear_layer){0});
  tn_nn_apply(my->net, NULL, tn_tanh);
  tn_nn_linear(my->net, NULL, 24, 8, (tn_linear_layer){.no_bias = true});
  return TN_SHAPE(2, 5, 16);
}

static bool is_weight(const char *name, const tn_tensor *parameter) {
  (void)parameter;
  return strstr(name, "weight");
}

static tn_optimizer *optimizer_for(const twin *my, const char *name) {
  const struct {
    const char *name;
    tn_algorithm algorithm;
    tn_optimizer_options options;
  } cases[] = {
      {"sgd", TN_SGD, {.weight_decay = 0}},
      {"momentum", TN_SGD, {.momentum = 0.9, .weight_decay = 0.1, .max_gradient_norm = 2}},
      {"nesterov", TN_SGD, {.momentum = 0.8, .nesterov = true, .max_gradient_norm = 1e6}},
      {"adam", TN_ADAM, {.weight_decay = 0.1}},
      {"adamw", TN_ADAMW, {.weight_decay = 0.5, .decays = is_weight, .beta2 = 0.9, .epsilon = 0.1}},
  };
  for (size_t n = 0; n < sizeof cases / sizeof *cases; n++) {
    if (IS(cases[n].name))
      return tn_optimizer_create(my->net, cases[n].algorithm, cases[n].options);
  }
  return NULL;
}

/* ---- The work */

static void loss(void *user, tn_tensor *const *in, tn_tensor **out) {
  (void)in;
  const twin *my = user;
  out[1] = tn_cast(my->run(my, TN_TRAINING), TN_F32);
  out[0] = tn_sum(tn_sin(out[1]), TN_ALL_AXES);
}

static void differentiate(twin *my) {
  enum { MOST_PARAMETERS = 32 };
  tn_tensor *outputs[2], *gradients[MOST_PARAMETERS];
  tn_list parameters = tn_module_parameters(my->root);
  check(my->context, tn_value_and_grad(my->context, (tn_function){loss, my, 0, 2}, TN_EMPTY_LIST,
                                       parameters, outputs, gradients));
  tn_module_buffer(my->root, "trained", outputs[1]);
  tn_module_buffer(my->root, "evaluated", my->run(my, TN_EVALUATING));
  for (int n = 0; n < parameters.count; n++) {
    char name[64];
    snprintf(name, sizeof name, "gradient of %s", tn_module_name_of(my->root, parameters.items[n]));
    for (char *dot = NULL; (dot = strchr(name, '.'));) *dot = '/';
    tn_module_buffer(my->root, name, gradients[n]);
  }
}

static void take_step(void *user, tn_tensor *const *in, tn_tensor **out) {
  const twin *my = user;
  tn_minimize(my->optimizer, (tn_function){loss, user, 0, 2}, TN_EMPTY_LIST, in[0], out);
}

static void optimize(twin *my) {
  tn_jit *jit = tn_jit_create(my->context, (tn_function){take_step, my, 1, 2}, (tn_jit_options){0});
  for (int step = 0; step < STEPS; step++) {
    tn_tensor *rate = tn_scalar(my->context, TN_F32, 0.01 * tn_schedule_cosine(step, STEPS, 0.1));
    check(my->context, tn_jit_call(jit, TN_LIST(rate), (tn_tensor *[2]){0}));
  }
}

int main(int argc, char **argv) {
  if (argc != 3 || chdir(argv[2]) != 0) quit(FAILED, "usage: twin CASE FOLDER");
  twin my = {tn_context_create(), .run = run_plainly};
  tn_module_options options = {.compute_dtype = strstr(argv[1], "bf16") ? TN_BF16 : TN_F32};
  my.root = tn_module_create(my.context, options);
  add_input(&my, "x", build(&my, argv[1]));
  save(my.context, "fresh", (tn_checkpoint){.module = my.root});
  resume(my.context, "given", (tn_checkpoint){.module = my.root});
  my.optimizer = optimizer_for(&my, argv[1]);
  (my.optimizer ? optimize : differentiate)(&my);
  save(my.context, "result", (tn_checkpoint){.module = my.root, .optimizer = my.optimizer});
  tn_context_free(my.context);
}
