/* Names, sharing, modes, and what modules and optimisers do with mistakes. */
#include <math.h>

#include "nn/small_network.h"

static tn_module *new_root(arena *memory) {
  return tn_module_create(new_context(memory, "reference"), (tn_module_options){0});
}

static tn_context *context_of(const tn_module *module) {
  return tn_context_of(tn_module_random_state(module));
}

static void names_are_relative_and_shared_weights_count_once(arena *memory) {
  tn_module *root = new_root(memory), *group = tn_module_group(root, "group");
  tn_nn_apply(group, NULL, tn_relu);
  tn_module *first = tn_nn_linear(group, NULL, 3, 2, (tn_linear_layer){0});
  tn_tensor *weight = tn_module_find(first, "weight");
  tn_module *tied = tn_nn_linear(root, "tied", 3, 2, (tn_linear_layer){true, weight});
  assert_ptr_equal(tn_module_find(root, "group.1.weight"), weight);
  assert_ptr_equal(tn_module_find(root, "tied.weight"), weight);
  assert_string_equal(tn_module_name_of(root, weight), "group.1.weight");
  assert_string_equal(tn_module_name_of(tied, weight), "weight");
  assert_int_equal(tn_module_parameters(root).count, 2);
  assert_int_equal(tn_module_parameters(tied).count, 1);
  assert_failed(tn_module_find(group, "0.weight"), "\"group.0.weight\"");
  assert_int_equal(tn_module_check(root), TN_OK);
  tn_module_free(group);
  tn_module_free(root);
}

static tn_tensor *add_branch(const tn_module *group, tn_tensor *x, tn_mode mode) {
  return tn_add(x, tn_forward(tn_module_child(group, "branch"), x, mode));
}

static void a_custom_group_runs_its_function_and_blames_the_innermost_layer(arena *memory) {
  tn_module *root = new_root(memory), *outer = tn_nn_custom(root, "outer", add_branch);
  tn_module *inner = tn_nn_custom(outer, "branch", add_branch);
  tn_tensor *x = tn_full(context_of(root), TN_F32, TN_SHAPE(1, 2), 3);
  assert_failed(tn_forward(root, x, TN_TRAINING), "\"outer.branch\": forward: the module is NULL");
  tn_linear_layer identity = {true, tn_eye(context_of(root), TN_F32, 2, 2)};
  tn_module *linear = tn_nn_linear(inner, "branch", 2, 2, identity);
  assert_ptr_equal(tn_module_child(inner, "branch"), linear);
  assert_null(tn_module_child(root, "branch"));
  assert_null(tn_module_child(NULL, NULL));
  assert_true(tn_item(tn_sum(tn_forward(root, x, TN_TRAINING), TN_ALL_AXES)) == 18);
  assert_failed(tn_forward(root, tn_tile(x, 1, 2), TN_TRAINING), "\"outer.branch.branch\": ");
  assert_null(strstr(tn_error_message(context_of(root)), "\"outer\""));
}

static void evaluate(void *net, tn_tensor *const *in, tn_tensor **out) {
  out[0] = tn_forward(net, in[0], TN_EVALUATING);
}

static void a_frozen_copy_keeps_its_answers_and_outlives_its_source(arena *memory) {
  tn_context *context = new_context(memory, "cpu");
  tn_module *root = tn_module_create(context, (tn_module_options){0});
  tn_module *block = tn_nn_custom(root, "block", add_branch);
  tn_module *branch = tn_module_group(block, "branch");
  tn_tensor *weight =
      tn_module_find(tn_nn_linear(branch, "a", 4, 4, (tn_linear_layer){0}), "weight");
  tn_nn_batch_norm(branch, "norm", 4, (tn_norm_layer){.epsilon = 0.5});
  tn_nn_linear(branch, "b", 4, 4, (tn_linear_layer){true, weight});
  tn_tensor *x = tn_normal(tn_module_random_state(root), TN_F32, TN_SHAPE(3, 4));
  tn_tensor *expected = tn_forward(root, x, TN_EVALUATING), *found;

  tn_module *frozen = tn_module_freeze(block);
  assert_int_equal(tn_assign(weight, tn_zeros_like(weight)), TN_OK);
  tn_module_free(root);
  tn_tensor *shared = tn_module_find(frozen, "branch.a.weight");
  assert_ptr_equal(tn_module_find(frozen, "branch.b.weight"), shared);
  assert_int_equal(tn_module_parameters(frozen).count, 0);
  assert_int_equal(tn_assign(shared, shared), TN_ERROR_ARGUMENT);
  assert_failed(tn_forward(frozen, x, TN_TRAINING), "variable");
  tn_jit *jit = tn_jit_create(context, (tn_function){evaluate, frozen, 1, 1}, (tn_jit_options){0});
  require_ok(context, tn_jit_call(jit, TN_LIST(x), &found));
  assert_true(tn_item(tn_max(tn_abs(tn_subtract(found, expected)), TN_ALL_AXES)) < 1e-5);
  assert_null(tn_module_freeze(NULL));
}

static const char *make_mistake(tn_module *root, int number) {
  tn_linear_layer plain = {0};
  switch (number) {
    case 0: tn_nn_linear(root, "a", 0, 2, plain); return "\"a\": the number of inputs is 0";
    case 1: tn_nn_linear(root, "a.b", 2, 2, plain); return "has a dot";
    case 2: tn_module_group(root, "taken"); return "\"taken\" is taken";
    case 3: tn_nn_dropout(root, "a", NAN); return "from 0 to 1";
    case 4: tn_nn_convolution(root, "a", 2, 2, (tn_convolution_layer){0}); return "`kernel`";
    case 5: tn_nn_group_norm(root, "a", 0, 4, (tn_norm_layer){0}); return "into 0 groups";
    case 6: tn_nn_attention(root, "a", 8, 4, (tn_attention_layer){.key_heads = 3}); return "3 key";
    case 7: tn_nn_gru(root, "a", 2, 2, (tn_recurrent_layer){.layers = -1}); return "-1 layers";
    case 8: tn_module_parameter(root, "a", tn_arange(context_of(root), 2)); return "floating";
    case 9: tn_module_buffer(root, "a", NULL); return "NULL";
    case 10:
      tn_nn_embedding(root, "a", INT64_MAX, 2, (tn_embedding_layer){0});
      return "the number of entries";
    case 11:
      for (int n = 0; n < 100; n++) root = tn_module_group(root, NULL);
      return "nest more than 64";
    case 12: tn_nn_custom(root, "a", NULL); return "the function is NULL";
    default: return NULL;
  }
}

static void the_first_mistake_in_building_reaches_every_use(arena *memory) {
  tn_context *context = new_context(memory, "reference");
  for (int number = 0;; number++) {
    tn_module *root = tn_module_create(context, (tn_module_options){0});
    tn_module *early = tn_module_group(root, "taken");
    const char *part = make_mistake(root, number);
    if (!part) break;
    tn_nn_lstm(root, "later", -1, -1, (tn_recurrent_layer){0});
    assert_int_not_equal(tn_check(tn_forward(early, tn_scalar(context, TN_F32, 1), 0)), TN_OK);
    assert_contains(tn_error_message(context), part);
    assert_null(tn_optimizer_create(root, TN_SGD, (tn_optimizer_options){0}));
    assert_contains(tn_error_message(context), part);
    tn_module_free(root);
  }
}

static void a_mistake_in_running_names_the_layer_and_spoils_nothing(arena *memory) {
  learner *my = new_learner(memory, "reference", 1, 4);
  tn_tensor *wide = tn_ones(my->context, TN_F32, TN_SHAPE(2, 5));
  assert_failed(tn_forward(my->net, wide, TN_TRAINING), "module \"first\": linear");
  assert_failed(tn_forward(my->net, NULL, TN_TRAINING), "the input is NULL");
  assert_failed(tn_forward(NULL, wide, TN_TRAINING), "the module is NULL");
  assert_failed(tn_forward_attention(my->net, wide, NULL, NULL, 0), "not an attention layer");
  tn_module *lstm = tn_nn_lstm(my->net, "lstm", 5, 4, (tn_recurrent_layer){0});
  tn_recurrent_state state = {.cell = wide};
  assert_failed(tn_forward_recurrent(lstm, tn_unsqueeze(wide, 0), &state, 0), "[1, batch, 4]");
  assert_failed(state.hidden, "\"lstm\"");
  assert_int_equal(tn_check(tn_forward(lstm, tn_unsqueeze(wide, 0), 0)), TN_OK);
  tn_module *bare = tn_nn_rms_norm(my->net, "bare", 4, (tn_norm_layer){.no_weight = true});
  assert_failed(tn_forward(bare, wide, 0), "it takes 4 features, and was given 5");
  tn_module *table = tn_nn_embedding(my->net, "table", 3, 1, (tn_embedding_layer){0});
  tn_tensor *row = tn_forward(table, tn_scalar(my->context, TN_I32, -1), 0);
  assert_int_equal(tn_evaluate(my->context, TN_LIST(row)), TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(my->context), "embedding: index -1 is out of range");
}

static void null_is_taken_everywhere(arena *memory) {
  (void)memory;
  assert_null(tn_module_create(NULL, (tn_module_options){0}));
  assert_null(tn_nn_batch_norm(NULL, "a", 2, (tn_norm_layer){0}));
  assert_null(tn_nn_attention(NULL, "a", 2, 1, (tn_attention_layer){0}));
  assert_null(tn_forward(NULL, NULL, TN_TRAINING));
  assert_null(tn_forward_recurrent(NULL, NULL, NULL, TN_TRAINING));
  assert_null(tn_optimizer_create(NULL, TN_SGD, (tn_optimizer_options){0}));
  assert_int_equal(tn_minimize(NULL, (tn_function){0}, TN_EMPTY_LIST, NULL, NULL),
                   TN_ERROR_ARGUMENT);
  assert_int_equal(tn_checkpoint_load(NULL, NULL, (tn_checkpoint){0}), TN_ERROR_ARGUMENT);
  tn_optimizer_free(NULL);
  tn_module_free(NULL);
}

static void predict(void *net, tn_tensor *const *in, tn_tensor **out) {
  out[0] = tn_sum(tn_forward(net, in[0], TN_EVALUATING), TN_ALL_AXES);
}

static void evaluation_changes_nothing_and_sees_later_training(arena *memory) {
  learner *my = new_learner(memory, "reference", 1, 4);
  tn_jit *jit =
      tn_jit_create(my->context, (tn_function){predict, my->net, 1, 1}, (tn_jit_options){0});
  tn_tensor *x = tn_ones(my->context, TN_F32, TN_SHAPE(1, 3)), *replayed, *direct;
  for (int round = 1; round <= 3; round++) {
    train_until(my, 2 * round);
    uint64_t before = fingerprint(my);
    require_ok(my->context, tn_jit_call(jit, TN_LIST(x), &replayed));
    predict(my->net, &x, &direct);
    assert_true(fabs(tn_item(replayed) - tn_item(direct)) < 1e-5);
    assert_int_equal(fingerprint(my), before);
  }
  assert_true(tn_item(tn_module_find(my->net, "norm.num_batches_tracked")) == 6);
}

static void a_failed_step_changes_nothing(arena *memory) {
  learner *my = new_learner(memory, "reference", 1, 4);
  uint64_t before = fingerprint(my);
  tn_tensor *pair = tn_ones(my->context, TN_F32, TN_SHAPE(2)), *loss;
  learn(my, &pair, &loss);
  assert_failed(loss, "the learning rate must have one element");
  tn_tensor *rate = tn_scalar(my->context, TN_F32, 1), *gradients[5];
  memcpy((void *)gradients, (const void *)tn_module_parameters(my->net).items, sizeof gradients);
  assert_int_equal(tn_optimizer_step(my->optimizer, (tn_list){gradients, 4}, rate),
                   TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(my->context), "5 parameters, and was given 4");
  gradients[4] = rate;
  assert_int_equal(tn_optimizer_step(my->optimizer, (tn_list){gradients, 5}, rate),
                   TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(my->context), "\"last.bias\"");
  assert_int_equal(fingerprint(my), before);
}

static void step_without_gradients(void *user, tn_tensor *const *in, tn_tensor **out) {
  (void)out;
  tn_optimizer_step(((learner *)user)->optimizer, TN_EMPTY_LIST, in[0]);
}

static void a_failed_step_fails_the_function_that_ignores_it(arena *memory) {
  learner *my = new_learner(memory, "reference", 1, 4);
  tn_function careless = {step_without_gradients, my, 1, 0};
  tn_jit *jit = tn_jit_create(my->context, careless, (tn_jit_options){0});
  assert_int_equal(tn_jit_call(jit, TN_LIST(tn_scalar(my->context, TN_F32, 1)), NULL),
                   TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(my->context), "was given 0 gradients");
}

static void layers_take_symbolic_sizes(arena *memory) {
  tn_module *net = new_root(memory);
  tn_context *context = context_of(net);
  tn_nn_attention(net, NULL, 8, 4, (tn_attention_layer){.key_heads = 2, .causal = true});
  tn_nn_layer_norm(net, NULL, 8, (tn_norm_layer){0});
  tn_nn_gru(net, NULL, 8, 3, (tn_recurrent_layer){.bidirectional = true});
  tn_function function = {predict, net, 1, 1};
  const char *const symbolic_axes[] = {"batch", "batch tokens"};
  for (int n = 0; n < COUNT_OF(symbolic_axes); n++) {
    tn_jit *jit = tn_jit_create(context, function, (tn_jit_options){&symbolic_axes[n]});
    for (int size = 1; size <= 3; size++) {
      tn_tensor *x =
          tn_normal(tn_module_random_state(net), TN_F32, TN_SHAPE(size, 2 + n * size, 8));
      tn_tensor *replayed, *direct;
      require_ok(context, tn_jit_call(jit, TN_LIST(x), &replayed));
      predict(net, &x, &direct);
      assert_true(fabs(tn_item(replayed) - tn_item(direct)) < 1e-5);
    }
  }
}

static void an_optimiser_trains_only_what_it_is_given(arena *memory) {
  learner *my = new_learner(memory, "reference", 1, 4);
  tn_tensor *bias = tn_module_find(my->net, "last.bias");
  tn_tensor *frozen = tn_module_find(my->net, "last.weight");
  tn_tensor *old_bias = tn_snapshot(bias), *old_frozen = tn_snapshot(frozen);
  tn_optimizer_free(my->optimizer);
  const tn_optimizer_options wrong[] = {{.parameters = TN_LIST(bias, bias)},
                                        {.parameters = TN_LIST(old_bias)},
                                        {.nesterov = true},
                                        {.beta1 = 0.5},
                                        {.weight_decay = -1},
                                        {.momentum = NAN}};
  for (int n = 0; n < COUNT_OF(wrong); n++)
    assert_null(tn_optimizer_create(my->net, TN_SGD, wrong[n]));
  my->optimizer =
      tn_optimizer_create(my->net, TN_SGD, (tn_optimizer_options){.parameters = TN_LIST(bias)});
  train_until(my, 1);
  assert_true(tn_item(tn_not_equal(bias, old_bias)) == 1);
  assert_true(tn_item(tn_all(tn_equal(frozen, old_frozen), TN_ALL_AXES)) == 1);
}

static void schedules_have_their_stated_ends(arena *memory) {
  (void)memory;
  assert_true(tn_schedule_warmup(0, 4) == 0.25 && tn_schedule_warmup(3, 4) == 1);
  assert_true(tn_schedule_warmup(INT64_MAX, 4) == 1 && tn_schedule_warmup(0, 0) == 1);
  assert_true(tn_schedule_linear(-1, 4, 0.5) == 1 && tn_schedule_linear(2, 4, 0.5) == 0.75);
  assert_true(tn_schedule_cosine(0, 6, 0) == 1 && tn_schedule_cosine(9, 6, 0.25) == 0.25);
  assert_true(fabs(tn_schedule_cosine(2, 6, 0) - 0.75) < 1e-15);
  assert_true(tn_schedule_step(2, 3, 0.5) == 1 && tn_schedule_step(6, 3, 0.5) == 0.25);
  assert_true(tn_schedule_step(6, 0, 0.5) == 1);
}

TEST_MAIN(TEST(names_are_relative_and_shared_weights_count_once),
          TEST(a_custom_group_runs_its_function_and_blames_the_innermost_layer),
          TEST(a_frozen_copy_keeps_its_answers_and_outlives_its_source),
          TEST(the_first_mistake_in_building_reaches_every_use),
          TEST(a_mistake_in_running_names_the_layer_and_spoils_nothing),
          TEST(null_is_taken_everywhere), TEST(evaluation_changes_nothing_and_sees_later_training),
          TEST(a_failed_step_changes_nothing), TEST(an_optimiser_trains_only_what_it_is_given),
          TEST(a_failed_step_fails_the_function_that_ignores_it), TEST(layers_take_symbolic_sizes),
          TEST(schedules_have_their_stated_ends))
