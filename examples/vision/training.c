#include "training.h"

enum { SAVE_PERIOD = 500 };

/* ---- A step, and its parts */

typedef struct trainer {
  course plan;
  tn_optimizer *optimizer;
  int parameter_count;
} trainer;

static int count_lessons(const trainer *my) {
  return my->plan.lessons[1].pupil ? 2 : 1;
}

/* (pictures, labels) -> the sum of the losses */
static void forward(void *user, tn_tensor *const *in, tn_tensor **out) {
  const trainer *my = user;
  for (int n = 0; n < count_lessons(my); n++) {
    tn_tensor *loss;
    my->plan.lessons[n].loss(my->plan.user, in, &loss);
    out[0] = n ? tn_add(out[0], loss) : loss;
  }
}

/* (pictures, labels) -> the same, and a gradient for each parameter */
static void differentiate(void *user, tn_tensor *const *in, tn_tensor **out) {
  const trainer *my = user;
  tn_tensor *loss, **gradients = out + 1;
  for (int n = 0; n < count_lessons(my); n++) {
    tn_function function = {my->plan.lessons[n].loss, my->plan.user, 2, 1};
    tn_list parameters = tn_module_parameters(my->plan.lessons[n].pupil);
    tn_value_and_grad(tn_context_of(in[0]), function, (tn_list){in, 2}, parameters, &loss,
                      gradients);
    gradients += parameters.count;
    out[0] = n ? tn_add(out[0], loss) : loss;
  }
}

/* (learning rate, gradients..) -> something to wait for */
static void update(void *user, tn_tensor *const *in, tn_tensor **out) {
  const trainer *my = user;
  tn_optimizer_step(my->optimizer, (tn_list){in + 1, my->parameter_count}, in[0]);
  out[0] = tn_sum(tn_module_parameters(my->plan.root).items[my->parameter_count - 1], TN_ALL_AXES);
}

/* (pictures, labels, learning rate) -> loss */
static void take_step(void *user, tn_tensor *const *in, tn_tensor **out) {
  const trainer *my = user;
  tn_tensor **results = allocate(1 + (size_t)my->parameter_count, sizeof *results);
  differentiate(user, in, results);
  tn_optimizer_step(my->optimizer, (tn_list){results + 1, my->parameter_count}, in[2]);
  out[0] = results[0];
  free(results);
}

/* ---- Timing */

double time_in_ms(tn_context *context, tn_function function, tn_list inputs, int count) {
  tn_jit *jit = tn_jit_create(context, function, (tn_jit_options){0});
  tn_tensor **outputs = allocate((size_t)function.output_count, sizeof *outputs);
  double *seconds = allocate(1 + (size_t)count, sizeof *seconds);
  for (int n = 0; n <= count; n++) {
    double start = seconds_now();
    tn_scope_begin(context);
    check(context, tn_jit_call(jit, inputs, outputs));
    tn_item(outputs[0]);
    tn_scope_end(context);
    seconds[n] = seconds_now() - start;
  }
  qsort(seconds + 1, (size_t)count, sizeof *seconds, compare_reals);
  double median = seconds[1 + (count - 1) / 2];
  free(seconds);
  free(outputs);
  tn_jit_free(jit);
  return 1e3 * median;
}

/* A step is one program, so each part is timed as a program of its own. The backward pass needs the
 * forward one, and is what it adds to that. */
static void time_parts(tn_context *context, const settings *run, dataset data, trainer *my) {
  int count = my->parameter_count;
  tn_tensor *inputs[3], **gradients = allocate(1 + (size_t)count, sizeof *gradients);
  upload(context, data, 0, run->batch, inputs);
  inputs[2] = gradients[0] = tn_scalar(context, TN_F32, 1e-6);
  double forward_ms =
      time_in_ms(context, (tn_function){forward, my, 2, 1}, (tn_list){inputs, 2}, run->count);
  printf("forward_ms=%.3f", forward_ms);
  if (run->backward) {
    tn_function both = {differentiate, my, 2, 1 + count}, last = {update, my, 1 + count, 1};
    printf(" backward_ms=%.3f",
           time_in_ms(context, both, (tn_list){inputs, 2}, run->count) - forward_ms);
    for (int n = 0; n < count; n++) {
      gradients[1 + n] = tn_copy(tn_module_parameters(my->plan.root).items[n]);
    }
    printf(" update_ms=%.3f",
           time_in_ms(context, last, (tn_list){gradients, 1 + count}, run->count));
    printf(" step_ms=%.3f", time_in_ms(context, (tn_function){take_step, my, 3, 1},
                                       (tn_list){inputs, 3}, run->count));
  }
  putchar('\n');
  free(gradients);
}

/* ---- Training */

static int compare_keys(const void *a, const void *b) {
  return (*(const uint64_t *)a > *(const uint64_t *)b) -
         (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Each key is a picture's index under random bits, which depend on the epoch alone. */
static void shuffle(uint64_t *keys, int count, uint64_t epoch) {
  for (uint64_t n = 0; n < (uint64_t)count; n++) keys[n] = scramble(epoch << 32 | n) << 32 | n;
  qsort(keys, (size_t)count, sizeof *keys, compare_keys);
}

static void take_steps(tn_context *context, const settings *run, dataset data, trainer *my,
                       double rate) {
  int64_t step = 0, epoch = -1;
  tn_checkpoint state = {my->plan.root, my->optimizer, &(tn_checkpoint_counter){"step", &step},
                         .counter_count = 1};
  resume(context, run->checkpoint, state);

  tn_jit *jit = tn_jit_create(context, (tn_function){take_step, my, 3, 1}, (tn_jit_options){0});
  dataset batch = create_dataset(data.side, data.channels, run->batch);
  uint64_t *keys = allocate((size_t)data.count, sizeof *keys);
  for (progress bar = start_progress(run->steps); step < run->steps;) {
    for (batch.count = 0; batch.count < run->batch;) {
      int64_t place = step * run->batch + batch.count;
      if (epoch != place / data.count)
        shuffle(keys, data.count, (uint64_t)(epoch = place / data.count));
      add_copy(&batch, data, (int)(uint32_t)keys[place % data.count]);
    }
    tn_scope_begin(context);
    tn_tensor *inputs[3], *output;
    upload(context, batch, 0, batch.count, inputs);
    double share =
        tn_schedule_warmup(step, run->steps / 5) * tn_schedule_linear(step, run->steps, 0);
    inputs[2] = tn_scalar(context, TN_F32, rate * share);
    check(context, tn_jit_call(jit, (tn_list){inputs, 3}, &output));
    double loss = tn_item(output);
    tn_scope_end(context);
    if (!isfinite(loss)) quit(FAILED, "the loss is no longer finite; try a --rate below %g", rate);
    show_progress(&bar, (int)++step, loss);
    if (step % SAVE_PERIOD == 0 || step == run->steps) save(context, run->checkpoint, state);
  }
  free(keys);
  free_dataset(batch);
  tn_jit_free(jit);
}

void train(tn_context *context, const settings *run, dataset data, course plan) {
  tn_algorithm algorithm = equals(run->optimizer, "adam") ? TN_ADAM : TN_ADAMW;
  tn_optimizer_options options = {.beta1 = plan.beta1,
                                  .weight_decay = algorithm == TN_ADAMW ? 0.05 : 0};
  double rate = plan.adam_rate;
  if (equals(run->optimizer, "sgd")) {
    algorithm = TN_SGD;
    options =
        (tn_optimizer_options){.momentum = 0.9, .nesterov = true, .weight_decay = plan.sgd_decay};
    rate = plan.sgd_rate;
  } else if (algorithm == TN_ADAMW && !equals(run->optimizer, "adamw")) {
    quit(MISUSED, "--optimizer is sgd, adam or adamw, not \"%s\"", run->optimizer);
  }
  trainer my = {plan, tn_optimizer_create(plan.root, algorithm, options),
                tn_module_parameters(plan.root).count};
  if (!my.optimizer) quit(FAILED, "%s", tn_error_message(context));
  if (!data.count) quit(FAILED, "there are no pictures to train on");
  if (run->count) {
    time_parts(context, run, data, &my);
  } else {
    take_steps(context, run, data, &my, run->rate > 0 ? run->rate : rate);
  }
  tn_optimizer_free(my.optimizer);
}

void load_own_weights(tn_context *context, const settings *run, tn_module *root) {
  if (equals(run->weights, "pretrained")) {
    quit(MISUSED, "this network has no pretrained weights; --weights takes a checkpoint of it");
  }
  if (run->weights)
    check(context, tn_checkpoint_load(context, run->weights, (tn_checkpoint){.module = root}));
}
