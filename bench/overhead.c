/* What the tensor library costs beside its kernels: a replay, a lazy step and a long chain.
 *
 *     cc -O2 bench/overhead.c -Iinclude build/libtenter.a -pthread -ldl -lm -o build/overhead */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <tenter/tenter.h>
#include <time.h>

enum { STEPS = 100000, ROUNDS = 10 };

static double now(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double peak_megabytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return (double)usage.ru_maxrss / 1024;
}

static void check(tn_context *context, tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "%s\n", tn_error_message(context));
  exit(EXIT_FAILURE);
}

static tn_tensor *eight_ones(tn_context *context) {
  return tn_from_array(context,
                       &(tn_array){TN_F32, 1, (int64_t[]){8}, (float[]){1, 1, 1, 1, 1, 1, 1, 1}});
}

static void square(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)user;
  outputs[0] = tn_square(inputs[0]);
}

static void loss(void *weights, tn_tensor *const *inputs, tn_tensor **outputs) {
  outputs[0] = tn_sum(tn_square(tn_subtract(weights, inputs[0])), TN_ALL_AXES);
}

static void descend(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_tensor *weights = user, *gradient;
  tn_value_and_grad(tn_context_of(weights), (tn_function){loss, weights, 1, 1}, TN_LIST(inputs[0]),
                    TN_LIST(weights), outputs, &gradient);
  tn_assign(weights, tn_subtract(weights, tn_times(gradient, 0.125)));
}

/* Each call has a scope of its own. The first round, which compiles, is not counted. */
static void time_calls(tn_context *context, const char *name, tn_function function, bool jits) {
  tn_jit *jit = jits ? tn_jit_create(context, function, (tn_jit_options){0}) : NULL;
  tn_tensor *input = eight_ones(context), *output;
  double start = 0, early_megabytes = 0;
  for (int step = -STEPS / ROUNDS; step < STEPS; step++) {
    if (step == 0) {
      early_megabytes = peak_megabytes();
      start = now();
    }
    tn_scope_begin(context);
    if (jit) tn_jit_call(jit, TN_LIST(input), &output);
    if (!jit) function.call(function.user, &input, &output);
    check(context, tn_check(output));
    tn_scope_end(context);
  }
  printf("%-24s %6.2f us a call; peak memory %.1f MB, and %.1f MB after %d more\n", name,
         (now() - start) / STEPS * 1e6, early_megabytes, peak_megabytes(), STEPS);
}

static void time_chain(tn_context *context, int length) {
  tn_scope_begin(context);
  double start = now();
  tn_tensor *one = eight_ones(context), *x = one;
  for (int i = 0; i < length; i += 2) x = tn_abs(tn_add(x, one));
  double built = now();
  check(context, tn_evaluate(context, TN_LIST(x)));
  printf("chain of %7d ops      built in %.2f s, compiled and run in %.2f s; peak memory %.0f MB\n",
         length, built - start, now() - built, peak_megabytes());
  tn_scope_end(context);
}

int main(void) {
  tn_context *context = tn_context_create();
  tn_function step = {descend, tn_variable(tn_negate(eight_ones(context))), 1, 1};
  time_calls(context, "one kernel, jitted", (tn_function){square, NULL, 1, 1}, true);
  time_calls(context, "training step, jitted", step, true);
  time_calls(context, "training step, lazy", step, false);
  for (int length = 10000; length <= 1000000; length *= 10) time_chain(context, length);
  tn_context_free(context);
  return EXIT_SUCCESS;
}
