/* SGD, Adam and AdamW. A step works out every new value before it assigns any. */
#include "nn/optimizer.h"

#include <math.h>

#include "base/dtype.h"
#include "eval/collectives.h"
#include "nn/distribute.h"
#include "tenter/distributed.h"

/* ---- Creation */

static void require_below(const char *name, double value, double limit) {
  if (value >= 0 && value < limit) return;
  raise_error(TN_ERROR_ARGUMENT, "`%s` is %g, and must be at least 0 and below %g", name, value,
              limit);
}

static tn_optimizer_options completed(tn_algorithm algorithm, tn_optimizer_options options) {
  if (algorithm != TN_SGD && algorithm != TN_ADAM && algorithm != TN_ADAMW) {
    raise_error(TN_ERROR_ARGUMENT, "%d is not an algorithm", (int)algorithm);
  }
  if (algorithm == TN_SGD && (options.beta1 != 0 || options.beta2 != 0 || options.epsilon != 0)) {
    raise_error(TN_ERROR_ARGUMENT, "`beta1`, `beta2` and `epsilon` are for Adam and AdamW");
  }
  if (algorithm != TN_SGD && options.momentum != 0) {
    raise_error(TN_ERROR_ARGUMENT, "`momentum` is for SGD; Adam's is `beta1`");
  }
  if (options.nesterov && options.momentum == 0) {
    raise_error(TN_ERROR_ARGUMENT, "`nesterov` needs SGD with a momentum");
  }
  if (options.beta1 == 0) options.beta1 = 0.9;
  if (options.beta2 == 0) options.beta2 = 0.999;
  if (options.epsilon == 0) options.epsilon = 1e-8;
  require_below("max_gradient_norm", options.max_gradient_norm, INFINITY);
  require_below("weight_decay", options.weight_decay, INFINITY);
  require_below("momentum", options.momentum, 1);
  require_below("beta1", options.beta1, 1);
  require_below("beta2", options.beta2, 1);
  require_below("epsilon", options.epsilon, INFINITY);
  return options;
}

static tn_list chosen_parameters(arena *scratch, const tn_module *module, tn_list chosen) {
  if (chosen.count == 0) chosen = tn_module_parameters(module);
  if (chosen.count <= 0 || !chosen.items) raise_error(TN_ERROR_ARGUMENT, "it has no parameters");
  table free_to_choose = {.memory = scratch};
  FOR_EACH (parameter, module->parameters) {
    *table_place(&free_to_choose, (const void *)parameter, sizeof *parameter) = module;
  }
  for (int n = 0; n < chosen.count; n++) {
    require_sound(chosen.items[n]);
    const void **place =
        table_place(&free_to_choose, (const void *)&chosen.items[n], sizeof chosen.items[n]);
    if (!*place) {
      raise_error(TN_ERROR_ARGUMENT, "parameter %d is not one of the module's, or is repeated", n);
    }
    *place = NULL;
  }
  size_t size_bytes = (size_t)chosen.count * sizeof *chosen.items;
  chosen.items =
      (tn_tensor **)arena_copy(module->tree->memory, (const void *)chosen.items, size_bytes);
  return chosen;
}

static tn_tensor *add_variable(tn_optimizer *optimizer, const char *name, tn_tensor *initial) {
  module_tree *tree = optimizer->module->tree;
  tn_tensor *variable = module_keep_variable(tree, initial);
  PUSH(tree->memory, optimizer->variables, (named_variable){name, variable, NULL});
  return variable;
}

/* Statistics of a half-precision parameter would vanish in its own type. */
static tn_tensor *widened(tn_tensor *x) {
  return tn_cast(x, dtype_widened(tn_dtype_of(x)));
}

static tn_tensor *add_statistic(tn_optimizer *optimizer, tn_tensor *parameter, const char *role) {
  const tn_module *module = optimizer->module;
  const char *name =
      format_string(module->tree->memory, "%s.%s", tn_module_name_of(module, parameter), role);
  if (!module->tree->shards_optimizers)
    return add_variable(optimizer, name, tn_zeros_like(widened(parameter)));
  tn_tensor *part = add_variable(optimizer, name, tn_zeros_like(shard_take(widened(parameter))));
  LAST(optimizer->variables).shard_of = parameter;
  return part;
}

static parameter_state first_state(tn_optimizer *optimizer, tn_tensor *parameter) {
  const tn_optimizer_options *options = &optimizer->options;
  parameter_state state = {0};
  if (!options->decays ||
      options->decays(tn_module_name_of(optimizer->module, parameter), parameter)) {
    state.weight_decay = options->weight_decay;
  }
  if (optimizer->algorithm != TN_SGD) {
    state.mean = add_statistic(optimizer, parameter, "exp_avg");
    state.mean_square = add_statistic(optimizer, parameter, "exp_avg_sq");
  } else if (options->momentum > 0) {
    state.velocity = add_statistic(optimizer, parameter, "momentum_buffer");
  }
  return state;
}

/* Ranks that differed in any of this would drift apart, with no collective the wiser. */
static const char *describe_optimizer(arena *scratch, const tn_optimizer *of) {
  const tn_optimizer_options *options = &of->options;
  text out = {.memory = scratch};
  text_print(&out, "the algorithm %s%s\n", (const char *[]){"SGD", "Adam", "AdamW"}[of->algorithm],
             options->nesterov ? ", with Nesterov's momentum" : "");
  text_print(&out, "a max_gradient_norm of %.15g\na momentum of %.15g\n",
             options->max_gradient_norm, options->momentum);
  text_print(&out, "betas of %.15g and %.15g\nan epsilon of %.15g\n", options->beta1,
             options->beta2, options->epsilon);
  for (int n = 0; n < options->parameters.count; n++) {
    const char *name = tn_module_name_of(of->module, options->parameters.items[n]);
    text_print(&out, "%s to train, with a decay of %.15g\n", quoted_string(scratch, name),
               of->states[n].weight_decay);
  }
  return text_string(&out);
}

typedef struct creation {
  tn_optimizer draft;
  tn_optimizer *result;
} creation;

static void create(arena *scratch, void *state) {
  creation *request = state;
  tn_optimizer *draft = &request->draft;
  module_tree *tree = draft->module->tree;
  draft->options = completed(draft->algorithm, draft->options);
  tn_list parameters = chosen_parameters(scratch, draft->module, draft->options.parameters);
  draft->options.parameters = parameters;
  draft->first_kept = tree->kept.count;
  draft->steps = add_variable(draft, "step", tn_zeros(tree->context, TN_I64, TN_SCALAR_SHAPE));
  draft->states = NEW_ARRAY(tree->memory, parameter_state, parameters.count);
  for (int n = 0; n < parameters.count; n++) {
    draft->states[n] = first_state(draft, parameters.items[n]);
  }
  module_agree(tree, describe_optimizer(scratch, draft));
  request->result = arena_copy(tree->memory, draft, sizeof *draft);
}

tn_optimizer *tn_optimizer_create(tn_module *module, tn_algorithm algorithm,
                                  tn_optimizer_options options) {
  if (tn_module_check(module) != TN_OK) return NULL;
  creation request = {.draft = {.module = module, .algorithm = algorithm, .options = options}};
  if (nn_enter(module->tree->context, "optimiser", create, &request) != TN_OK) {
    tn_optimizer_free(&request.draft);
  }
  return request.result;
}

/* Its few bytes of bookkeeping stay in the tree's arena. */
void tn_optimizer_free(tn_optimizer *optimizer) {
  if (!optimizer) return;
  for (int n = 0; n < optimizer->variables.count; n++) {
    tn_tensor **kept = &optimizer->module->tree->kept.items[optimizer->first_kept + n];
    tn_release(*kept);
    *kept = NULL;
  }
  optimizer->variables.count = 0;
}

/* ---- Clipping */

static tn_tensor *clip(tn_tensor **gradients, int count, double max_norm, bool are_shards) {
  tn_tensor *total = NULL;
  for (int n = 0; n < count; n++) {
    tn_tensor *squares = tn_sum(tn_square(widened(gradients[n])), TN_ALL_AXES);
    total = n == 0 ? squares : tn_add(total, squares);
  }
  if (are_shards) total = lazy_sum_ranks(total);
  if (!(max_norm >= 0)) {
    total = tensor_failure(tn_context_of(total), TN_ERROR_ARGUMENT,
                           "clip_gradients: the norm is %g, and must be at least 0", max_norm);
  }
  tn_tensor *norm = tn_sqrt(total);
  tn_tensor *scale = tn_clip(tn_times(tn_reciprocal(tn_plus(norm, 1e-6)), max_norm), -INFINITY, 1);
  for (int n = 0; n < count; n++) {
    gradients[n] = tn_cast(tn_multiply(gradients[n], scale), tn_dtype_of(gradients[n]));
  }
  return norm;
}

tn_tensor *tn_clip_gradients(tn_tensor **gradients, int count, double max_norm) {
  return gradients && count >= 1 ? clip(gradients, count, max_norm, false) : NULL;
}

/* ---- A step */

typedef struct step {
  tn_optimizer *optimizer;
  tn_list gradients;
  tn_tensor *rate;
  bool is_weighted; /* the ranks' gradients need only be added, and not averaged */
  tn_list results;  /* of the same passes as the gradients */
  arena *scratch;
  assignment_list changes;
  tn_tensor *mean_scale, *deviation_scale; /* Adam's corrections for starting from zero */
} step;

static tn_tensor *change(step *now, tn_tensor *variable, tn_tensor *value) {
  PUSH(now->scratch, now->changes, (assignment){variable, tn_cast(value, tn_dtype_of(variable))});
  return value;
}

static tn_tensor *sgd_move(step *now, const parameter_state *state, tn_tensor *gradient) {
  const tn_optimizer_options *options = &now->optimizer->options;
  tn_tensor *direction = gradient;
  if (state->velocity) {
    direction = tn_add(tn_times(state->velocity, options->momentum), gradient);
    change(now, state->velocity, direction);
  }
  if (options->nesterov) direction = tn_add(gradient, tn_times(direction, options->momentum));
  return tn_multiply(direction, now->rate);
}

static tn_tensor *update_average(step *now, tn_tensor *average, tn_tensor *x, double beta) {
  return change(now, average, tn_add(tn_times(average, beta), tn_times(x, 1 - beta)));
}

static tn_tensor *adam_move(step *now, const parameter_state *state, tn_tensor *gradient) {
  const tn_optimizer_options *options = &now->optimizer->options;
  tn_tensor *mean = update_average(now, state->mean, gradient, options->beta1);
  tn_tensor *square = update_average(now, state->mean_square, tn_square(gradient), options->beta2);
  tn_tensor *deviation = tn_multiply(tn_sqrt(square), now->deviation_scale);
  return tn_divide(tn_multiply(mean, now->mean_scale), tn_plus(deviation, options->epsilon));
}

/* 1 - beta^steps, without the cancellation that a beta near 1 would bring. */
static tn_tensor *weight_so_far(tn_tensor *steps, double beta) {
  return tn_negate(tn_expm1(tn_times(tn_cast(steps, TN_F32), log(beta))));
}

static void update_parameter(step *now, int number, tn_tensor *gradient) {
  const tn_optimizer *optimizer = now->optimizer;
  const parameter_state *state = &optimizer->states[number];
  tn_tensor *parameter = optimizer->options.parameters.items[number];
  bool is_sharded = optimizer->module->tree->shards_optimizers;
  tn_tensor *weight = widened(is_sharded ? shard_take(parameter) : parameter);
  if (state->weight_decay > 0 && optimizer->algorithm == TN_ADAMW) {
    weight = tn_multiply(weight, tn_plus(tn_times(now->rate, -state->weight_decay), 1));
  } else if (state->weight_decay > 0) {
    gradient = tn_add(gradient, tn_times(weight, state->weight_decay));
  }
  tn_tensor *move = (optimizer->algorithm == TN_SGD ? sgd_move : adam_move)(now, state, gradient);
  weight = tn_cast(tn_subtract(weight, move), tn_dtype_of(parameter));
  change(now, parameter, is_sharded ? shard_gather(weight, parameter) : weight);
}

static bool has_shape_of(const tn_tensor *x, const tn_tensor *model) {
  for (int axis = 0; axis < tn_rank(model); axis++) {
    if (tn_dim(x, axis) != tn_dim(model, axis)) return false;
  }
  return tn_rank(x) == tn_rank(model);
}

static tn_tensor **checked_gradients(const step *now) {
  tn_list parameters = now->optimizer->options.parameters;
  if (now->gradients.count != parameters.count || !now->gradients.items) {
    raise_error(TN_ERROR_ARGUMENT, "it has %d parameters, and was given %d gradients",
                parameters.count, now->gradients.items ? now->gradients.count : 0);
  }
  tn_tensor **gradients = NEW_ARRAY(now->scratch, tn_tensor *, parameters.count);
  for (int n = 0; n < parameters.count; n++) {
    gradients[n] = widened(require_sound(now->gradients.items[n]));
    if (has_shape_of(gradients[n], parameters.items[n])) continue;
    const char *name = tn_module_name_of(now->optimizer->module, parameters.items[n]);
    raise_error(TN_ERROR_ARGUMENT, "gradient %d does not have the shape of %s", n,
                quoted_string(now->scratch, name));
  }
  return gradients;
}

/* The compiler puts these sums into buckets, and starts each while the backward pass goes on. */
static void combine_gradients(const step *now, tn_tensor **gradients) {
  const module_tree *tree = now->optimizer->module->tree;
  for (int n = 0; tree->is_distributed && n < now->gradients.count; n++) {
    gradients[n] = (tree->shards_optimizers ? shard_take_sum : lazy_sum_ranks)(gradients[n]);
    if (!now->is_weighted) gradients[n] = tn_times(gradients[n], 1.0 / tn_world_size());
  }
}

static void take_step(arena *scratch, void *state) {
  step *now = state;
  now->scratch = scratch;
  const tn_optimizer *optimizer = now->optimizer;
  const tn_optimizer_options *options = &optimizer->options;
  tn_tensor **gradients = checked_gradients(now);
  require_argument(now->rate, "learning_rate");
  if (tn_element_count(require_sound(now->rate)) != 1) {
    raise_error(TN_ERROR_ARGUMENT, "the learning rate must have one element");
  }
  now->rate = tn_reshape(tn_cast(now->rate, TN_F32), TN_SCALAR_SHAPE);
  const module_tree *tree = optimizer->module->tree;
  /* A rate may follow what one rank alone has seen, such as its own loss. */
  if (tree->is_distributed)
    now->rate = lazy_collective(now->rate, (collective){BROADCAST, ALU_ADD, 0});
  combine_gradients(now, gradients);
  if (options->max_gradient_norm > 0) {
    clip(gradients, options->parameters.count, options->max_gradient_norm, tree->shards_optimizers);
  }
  tn_tensor *steps = change(now, optimizer->steps, tn_plus(optimizer->steps, 1));
  now->mean_scale = tn_divide(now->rate, weight_so_far(steps, options->beta1));
  now->deviation_scale = tn_rsqrt(weight_so_far(steps, options->beta2));
  for (int n = 0; n < options->parameters.count; n++) update_parameter(now, n, gradients[n]);
  assign_together(scratch, now->changes);
  if (tree->is_distributed)
    require_success(tree->context, settle_among_ranks(tree->context, now->results));
}

tn_status tn_optimizer_step(tn_optimizer *optimizer, tn_list gradients, tn_tensor *learning_rate) {
  if (!optimizer) return TN_ERROR_ARGUMENT;
  step now = {.optimizer = optimizer, .gradients = gradients, .rate = learning_rate};
  return nn_enter(optimizer->module->tree->context, "optimiser", take_step, &now);
}

/* ---- The gradients and the step at once */

typedef struct descent {
  tn_optimizer *optimizer;
  tn_function loss;
  tn_list inputs;
  tn_tensor *rate;
  tn_tensor **outputs;
} descent;

/* What a forward pass may assign, with the values to go back to. */
static assignment_list undoing_of_forward(arena *scratch, const module_tree *tree) {
  assignment_list undoing = {0};
  PUSH(scratch, undoing, (assignment){tree->random_state, tn_snapshot(tree->random_state)});
  FOR_EACH (buffer, tree->root->buffers) {
    PUSH(scratch, undoing, (assignment){*buffer, tn_snapshot(*buffer)});
  }
  return undoing;
}

/* With its loss weighted by its share of the rows, a rank's gradients add up to those of the whole
 * batch. It is done before they are taken, since batch norm passes some on to other ranks. */
static void weigh_loss(void *state, tn_tensor *const *in, tn_tensor **out) {
  const descent *request = state;
  request->loss.call(request->loss.user, in, out);
  if (!out[0] || tn_check(out[0]) != TN_OK) return;
  tn_tensor *share = share_of_rows(tn_context_of(out[0]), request->inputs.count > 0 ? in[0] : NULL);
  out[0] = tn_multiply(out[0], tn_cast(share, tn_dtype_of(out[0])));
}

/* The outputs must outlive this call, so it works in the caller's scope. */
static void descend(arena *scratch, void *state) {
  const descent *request = state;
  const module_tree *tree = request->optimizer->module->tree;
  tn_list parameters = request->optimizer->options.parameters;
  tn_tensor **gradients = NEW_ARRAY(scratch, tn_tensor *, parameters.count);
  assignment_list undoing = undoing_of_forward(scratch, tree);
  tn_function loss = request->loss;
  if (tree->is_distributed && loss.call && loss.output_count != 0) {
    loss = (tn_function){weigh_loss, state, loss.input_count, loss.output_count};
  }
  tn_tensor **outputs = request->outputs;
  require_success(tree->context, tn_value_and_grad(tree->context, loss, request->inputs, parameters,
                                                   outputs, gradients));
  step now = {
      request->optimizer, {gradients, parameters.count}, request->rate, .is_weighted = true};
  if (tree->is_distributed && outputs) {
    outputs[0] = lazy_sum_ranks(outputs[0]);
    now.results = (tn_list){outputs, (int)larger(loss.output_count, 1)};
  }
  if (nn_enter(tree->context, "optimiser", take_step, &now) == TN_OK) return;
  failure cause = tree->context->error;
  assign_together(scratch, undoing);
  raise_again(&cause);
}

tn_status tn_minimize(tn_optimizer *optimizer, tn_function loss, tn_list inputs,
                      tn_tensor *learning_rate, tn_tensor **outputs) {
  tn_context *context = optimizer ? optimizer->module->tree->context : tn_context_of(learning_rate);
  failure caught = {TN_ERROR_ARGUMENT, "minimize: the optimiser is NULL"};
  descent request = {optimizer, loss, inputs, learning_rate, outputs};
  if (optimizer && enter(&caught, NULL, descend, &request) == TN_OK) return TN_OK;
  tn_tensor *failed = tensor_failure(context, caught.status, "%s", caught.message);
  for (int n = 0; outputs && n < loss.output_count; n++) outputs[n] = failed;
  return caught.status;
}
