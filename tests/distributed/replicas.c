/* Each rank trains a distributed network on its rows, and a private one on all of them. The two
 * must end alike, by each way of taking a step that the arguments name. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenter/tenter.h>

enum { TOKENS = 2, FEATURES = 3, HIDDEN = 5, STEPS = 3 };

typedef struct way {
  const char *name;
  tn_algorithm algorithm;
  bool is_sharded, is_jitted, is_by_hand;
} way;

static const way WAYS[] = {
    {"plain", TN_SGD, false, false, false},
    {"symbolic", TN_SGD, true, true, false},
    {"by-hand", TN_SGD, false, true, true},
    {"sharded-adam", TN_ADAM, true, false, true},
};

static tn_context *context;

static void require(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "rank %d: %s (%s)\n", tn_world_rank(), what, tn_error_message(context));
  exit(1);
}

typedef struct replica {
  const way *how;
  bool is_distributed;
  tn_module *net;
  tn_optimizer *optimizer;
  tn_jit *jit;
} replica;

static void loss(void *user, tn_tensor *const *in, tn_tensor **out) {
  const replica *my = user;
  out[0] = tn_mean(tn_square(tn_plus(tn_forward(my->net, in[0], TN_TRAINING), -1)), TN_ALL_AXES);
}

static void step(void *user, tn_tensor *const *in, tn_tensor **out) {
  const replica *my = user;
  tn_function objective = {loss, user, 1, 1};
  double own_rate = my->is_distributed ? 0.1 + tn_world_rank() : 0.1; /* rank 0's is the one used */
  tn_tensor *rate = tn_scalar(context, TN_F32, own_rate), *gradients[32];
  if (!my->how->is_by_hand) {
    tn_minimize(my->optimizer, objective, TN_LIST(in[0]), rate, out);
    return;
  }
  tn_list parameters = tn_module_parameters(my->net);
  tn_value_and_grad(context, objective, TN_LIST(in[0]), parameters, out, gradients);
  tn_list found = {gradients, parameters.count};
  require(tn_optimizer_step(my->optimizer, found, rate) == TN_OK, "step");
}

static void build(replica *my) {
  uint64_t seed = my->is_distributed ? (uint64_t)tn_world_rank() : 0;
  my->net = tn_module_create(context, (tn_module_options){.seed = seed});
  tn_nn_gru(my->net, "gru", FEATURES, HIDDEN, (tn_recurrent_layer){.layers = 2, .dropout = 0.2});
  tn_nn_batch_norm(my->net, "norm", TOKENS, (tn_norm_layer){0});
  tn_nn_dropout(my->net, "dropout", 0.3);
  tn_nn_linear(my->net, "last", HIDDEN, 1, (tn_linear_layer){0});
  tn_distribution sharing = {.shard_optimizer = my->how->is_sharded};
  require(!my->is_distributed || tn_module_distribute(my->net, sharing) == TN_OK, "distribute");
  tn_optimizer_options options = {.max_gradient_norm = 0.5, .weight_decay = 0.1};
  if (my->how->algorithm == TN_SGD) options.momentum = 0.9;
  my->optimizer = tn_optimizer_create(my->net, my->how->algorithm, options);
  tn_jit_options any_rows = {(const char *[]){"rows"}};
  my->jit = tn_jit_create(context, (tn_function){step, my, 1, 1}, any_rows);
}

static tn_tensor *train(replica *my, tn_tensor *batch) {
  tn_tensor *result = NULL;
  if (my->how->is_jitted) {
    tn_jit_call(my->jit, TN_LIST(batch), &result);
  } else {
    step(my, &batch, &result);
  }
  require(tn_check(result) == TN_OK, "step");
  return result;
}

static void require_alike(tn_list found, tn_list wanted) {
  for (int n = 0; n < found.count; n++) {
    tn_tensor *apart = tn_abs(tn_subtract(found.items[n], wanted.items[n]));
    require(tn_item(tn_max(apart, TN_ALL_AXES)) < 1e-4, "the two differ");
  }
}

/* An average of the ranks' gradients is the batch's only if their shares are equal. */
static void compare(const way *how) {
  replica shared = {how, .is_distributed = true}, alone = {how, .is_distributed = false};
  build(&shared);
  build(&alone);
  tn_tensor *data = tn_random_state(context, 7);
  for (int n = 1; n <= STEPS; n++) {
    int64_t rows = n * tn_world_size() + !how->is_by_hand, first, count;
    require(tn_world_split(context, rows, &first, &count) == TN_OK, "split");
    tn_tensor *batch = tn_normal(data, TN_F32, TN_SHAPE(rows, TOKENS, FEATURES));
    tn_tensor *wanted = train(&alone, batch);
    tn_tensor *found = train(&shared, tn_slice(batch, 0, first, first + count, 1));
    if (how->is_by_hand) found = tn_all_reduce(found, TN_COMBINE_MEAN);
    if (tn_world_rank() == 0) require_alike(TN_LIST(found), TN_LIST(wanted));
  }
  require_alike(tn_module_parameters(shared.net), tn_module_parameters(alone.net));
  require_alike(tn_module_buffers(shared.net), tn_module_buffers(alone.net));
}

static void require_refusal(tn_module *module, const char *part) {
  require(tn_module_distribute(module, (tn_distribution){0}) == TN_ERROR_ARGUMENT, part);
  require(strstr(tn_error_message(context), part), part);
}

static void require_disagreement(tn_module *net, tn_optimizer_options own, const char *part) {
  require(!tn_optimizer_create(net, TN_ADAM, own), part);
  require(strstr(tn_error_message(context), part), part);
}

static bool decays_on_first_rank(const char *name, const tn_tensor *parameter) {
  (void)name, (void)parameter;
  return tn_world_rank() == 0;
}

static void misuse(void) {
  tn_module *net = tn_module_create(context, (tn_module_options){0});
  require_refusal(tn_nn_linear(net, "only", 2, 2, (tn_linear_layer){0}), "not the root");
  tn_optimizer *early = tn_optimizer_create(net, TN_SGD, (tn_optimizer_options){0});
  require_refusal(net, "has an optimiser already");
  tn_optimizer_free(early);
  require(tn_module_distribute(net, (tn_distribution){0}) == TN_OK, "distribute");
  require_refusal(net, "distributed already");
  int rank = tn_world_rank();
  require_disagreement(net, (tn_optimizer_options){.weight_decay = rank}, "a decay of 1");
  require_disagreement(net, (tn_optimizer_options){.epsilon = rank}, "an epsilon of 1e-08");
  require_disagreement(net,
                       (tn_optimizer_options){.weight_decay = 2, .decays = decays_on_first_rank},
                       "a decay of 2");
  tn_list one = {tn_module_parameters(net).items + (rank > 0), 1};
  require_disagreement(net, (tn_optimizer_options){.parameters = one},
                       "1 has \"only.bias\" to train");
}

int main(int argc, char **argv) {
  context = tn_context_create();
  require(tn_world_join(context) == TN_OK, "join");
  misuse();
  for (size_t n = 0; n < sizeof WAYS / sizeof *WAYS; n++) {
    for (int word = 1; word < argc; word++) {
      if (strcmp(argv[word], WAYS[n].name) != 0) continue;
      compare(&WAYS[n]);
      if (tn_world_rank() == 0) puts(WAYS[n].name);
    }
  }
  tn_context_free(context);
}
