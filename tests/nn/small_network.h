/* A small network that has every kind of state: weights, statistics, dropout and Adam's averages.
 */
#ifndef TENTER_TESTS_SMALL_NETWORK_H
#define TENTER_TESTS_SMALL_NETWORK_H

#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "base/text.h"
#include "support/harness.h"
#include "tenter/tenter.h"

typedef struct learner {
  tn_context *context;
  tn_module *net;
  tn_optimizer *optimizer;
  tn_jit *jit;
  int64_t step;
  tn_checkpoint_counter counter;
} learner;

static inline void free_context(void *context) {
  tn_context_free(context);
}

/* On TENTER_DEVICE, or else on `device`. */
static inline tn_context *new_context(arena *memory, const char *device) {
  tn_context *context = tn_context_create();
  arena_defer(memory, free_context, context);
  if (!getenv("TENTER_DEVICE")) tn_set_option(context, "device", device);
  return context;
}

static inline void require_ok(tn_context *context, tn_status status) {
  if (status != TN_OK) raise_error(status, "%s", tn_error_message(context));
}

static inline void regression_loss(void *user, tn_tensor *const *in, tn_tensor **out) {
  (void)in;
  const learner *my = user;
  tn_tensor *x = tn_normal(tn_module_random_state(my->net), TN_F32, TN_SHAPE(16, 3));
  tn_tensor *target = tn_sum(x, TN_KEEP_AXES(1));
  out[0] = tn_squared_error(tn_forward(my->net, x, TN_TRAINING), target, TN_REDUCE_MEAN);
}

static inline void learn(void *user, tn_tensor *const *in, tn_tensor **out) {
  const learner *my = user;
  tn_minimize(my->optimizer, (tn_function){regression_loss, user, 0, 1}, TN_EMPTY_LIST, in[0], out);
}

static inline learner *new_learner(arena *memory, const char *device, uint64_t seed, int hidden) {
  learner *my = NEW(memory, learner);
  my->context = new_context(memory, device);
  my->net = tn_module_create(my->context, (tn_module_options){.seed = seed});
  tn_nn_linear(my->net, "first", 3, hidden, (tn_linear_layer){.no_bias = true});
  tn_nn_batch_norm(my->net, "norm", hidden, (tn_norm_layer){0});
  tn_nn_dropout(my->net, "dropout", 0.1);
  tn_nn_linear(my->net, "last", hidden, 1, (tn_linear_layer){0});
  tn_optimizer_options options = {.weight_decay = 0.01, .max_gradient_norm = 1};
  my->optimizer = tn_optimizer_create(my->net, TN_ADAMW, options);
  my->jit = tn_jit_create(my->context, (tn_function){learn, my, 1, 1}, (tn_jit_options){0});
  my->counter = (tn_checkpoint_counter){"step", &my->step};
  return my;
}

static inline tn_checkpoint all_of(const learner *my) {
  return (tn_checkpoint){my->net, my->optimizer, &my->counter, .counter_count = 1};
}

/* Returns the last loss. */
static inline double train_until(learner *my, int64_t last_step) {
  double loss = 0;
  for (; my->step < last_step; my->step++) {
    tn_scope_begin(my->context);
    tn_tensor *rate = tn_scalar(my->context, TN_F32, 0.05 * tn_schedule_warmup(my->step, 5)), *out;
    require_ok(my->context, tn_jit_call(my->jit, TN_LIST(rate), &out));
    loss = tn_item(out);
    tn_scope_end(my->context);
  }
  return loss;
}

/* Of the bits of the module's variables and the step. */
static inline uint64_t fingerprint(const learner *my) {
  digest all = digest_add((digest){0}, &my->step, sizeof my->step);
  const tn_list lists[] = {tn_module_parameters(my->net), tn_module_buffers(my->net),
                           TN_LIST(tn_module_random_state(my->net))};
  for (int list = 0; list < COUNT_OF(lists); list++) {
    for (int n = 0; n < lists[list].count; n++) {
      tn_tensor *variable = lists[list].items[n];
      char bytes[1024];
      size_t size_bytes = (size_t)tn_element_count(variable) * tn_dtype_size(tn_dtype_of(variable));
      ENSURE(size_bytes <= sizeof bytes);
      require_ok(my->context, tn_read(variable, bytes, size_bytes));
      all = digest_add(all, bytes, size_bytes);
    }
  }
  return all.low;
}

static inline void assert_failed(tn_tensor *tensor, const char *part) {
  assert_int_equal(tn_check(tensor), TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(tn_context_of(tensor)), part);
}

#endif
