/* Many steps, long chains, threads and fork. */
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "eval/store.h"
#include "support/lazy.h"

/* A sanitizer makes each step dearer, and hides the heap from mallinfo. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { STEPS = 4000 };
#else
enum { STEPS = 20000 };
#endif

typedef struct learner {
  tn_context *context;
  tn_tensor *weights, *state;
  tn_jit *jit;
} learner;

static void loss(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  const learner *l = user;
  tn_tensor *errors = tn_subtract(l->weights, inputs[0]);
  if (l->state) errors = tn_dropout(l->state, errors, 0.25);
  outputs[0] = tn_sum(tn_square(errors), TN_ALL_AXES);
}

static void take_step(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  learner *l = user;
  tn_tensor *gradient;
  tn_value_and_grad(l->context, FUNCTION(loss, l, 1, 1), TN_LIST(inputs[0]), TN_LIST(l->weights),
                    outputs, &gradient);
  tn_assign(l->weights, tn_subtract(l->weights, tn_times(gradient, 0.125)));
}

static void start(learner *l, tn_context *context, bool is_jitted, bool is_random) {
  *l = (learner){context, .weights = tn_variable(FLOATS(context, 0, 0, 0))};
  if (is_random) l->state = tn_random_state(context, 1);
  if (is_jitted) l->jit = tn_jit_create(context, FUNCTION(take_step, l, 1, 1), (tn_jit_options){0});
}

/* Nothing is read. */
static bool train(learner *l, int steps) {
  bool is_sound = true;
  for (int i = 0; i < steps; i++) {
    tn_scope_begin(l->context);
    tn_tensor *targets = FLOATS(l->context, 1, 2, 3), *output;
    if (l->jit) output = call_jit(l->jit, TN_LIST(targets));
    if (!l->jit) take_step(l, &targets, &output);
    is_sound &= tn_check(output) == TN_OK;
    tn_scope_end(l->context);
  }
  return is_sound;
}

static int64_t heap_bytes(void) {
  struct mallinfo2 heap = mallinfo2();
  return (int64_t)(heap.uordblks + heap.hblkhd);
}

/* The heap rises and falls as the graph is replaced, so it is peaks that are compared. */
static int64_t peak_while_training(learner *l, int steps) {
  int64_t peak = 0;
  for (int done = 0; done < steps; done += 20) {
    assert_true(train(l, 20));
    assert_in_range(l->context->tensors->nodes.graph->node_count, 0, 8192);
    peak = larger(peak, heap_bytes());
  }
  return peak;
}

static void memory_is_flat_jitted_or_not(arena *memory) {
  for (int is_jitted = 0; is_jitted < 2; is_jitted++) {
    learner l;
    start(&l, lazy_context(memory, "cpu"), is_jitted, false);
    int64_t early = peak_while_training(&l, 5000), compilations = tn_compilation_count(l.context);
    assert_in_range(peak_while_training(&l, is_jitted ? 5 * STEPS : STEPS), 0, early + (512 << 10));
    assert_int_equal(tn_compilation_count(l.context), compilations);
    assert_int_equal(compilations, 1);
    assert_floats(l.weights, 1, 2, 3);
  }
}

static void unread_draws_do_not_pile_up(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *state = tn_random_state(context, 1);
  for (int i = 0; i < 3000; i++) {
    tn_scope_begin(context);
    assert_ok(context, tn_check(tn_uniform(state, TN_F32, TN_SHAPE(2))));
    tn_scope_end(context);
    assert_in_range(context->tensors->nodes.held_count, 0, 4096);
  }
  assert_in_range(tn_compilation_count(context), 1, 3);
}

/* Each value is read only after the next has been built on it. */
static void a_late_read_lets_large_histories_go(arena *memory) {
  enum { LENGTH = 1 << 14 };
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *x = tn_keep(lazy_ramp(context, TN_SHAPE(LENGTH)));
  for (int i = 0; i < 40; i++) {
    tn_scope_begin(context);
    tn_tensor *next = tn_keep(tn_negate(x));
    assert_ok(context, tn_evaluate(context, TN_LIST(x)));
    tn_release(x);
    tn_scope_end(context);
    x = next;
    assert_in_range(context->tensors->devices.pools[DEVICE_CPU].busy_bytes, 0, 4 * 4 * LENGTH);
  }
  assert_same_elements(x, lazy_ramp(context, TN_SHAPE(LENGTH)));
}

/* ---- A long chain, on a small stack */

typedef struct chain {
  tn_context *context;
  int length;
  double result, seconds;
} chain;

static void *run_chain(void *state) {
  chain *job = state;
  struct timespec start, stop;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  tn_scope_begin(job->context);
  tn_tensor *x = FLOATS(job->context, 0), *one = FLOATS(job->context, 1);
  for (int i = 0; i < job->length; i += 2) x = tn_abs(tn_add(x, one));
  job->result = tn_item(x);
  tn_scope_end(job->context);
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &stop);
  job->seconds =
      (double)(stop.tv_sec - start.tv_sec) + 1e-9 * (double)(stop.tv_nsec - start.tv_nsec);
  return NULL;
}

static double time_chain(arena *memory, int length) {
  chain job = {lazy_context(memory, "cpu"), .length = length};
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);
  assert_int_equal(pthread_create(&thread, &attributes, run_chain, &job), 0);
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
  if (2 * job.result != length) fail_msg("%g: %s", job.result, tn_error_message(job.context));
  return job.seconds;
}

static void a_chain_takes_linear_time(arena *memory) {
  double short_seconds = time_chain(memory, STEPS / 4);
  assert_true(time_chain(memory, 4 * STEPS) < 4 * 16 * short_seconds);
}

/* ---- Threads and processes */

typedef struct outcome {
  bool is_jitted, is_sound;
  float weights[3];
} outcome;

static void *train_alone(void *state) {
  outcome *result = state;
  learner l;
  start(&l, tn_context_create(), result->is_jitted, true);
  tn_set_option(l.context, "cache_limit_mb", "0");
  result->is_sound =
      train(&l, 8) && tn_read(l.weights, result->weights, sizeof result->weights) == TN_OK;
  tn_context_free(l.context);
  return NULL;
}

static void four_threads_train_as_one_does(arena *memory) {
  (void)memory;
  outcome serial[2] = {{.is_jitted = false}, {.is_jitted = true}}, parallel[4];
  pthread_t threads[4];
  for (int i = 0; i < 2; i++) train_alone(&serial[i]);
  for (int i = 0; i < 4; i++) {
    parallel[i] = (outcome){.is_jitted = i % 2};
    assert_int_equal(pthread_create(&threads[i], NULL, train_alone, &parallel[i]), 0);
  }
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < 4; i++) {
    assert_true(parallel[i].is_sound && parallel[i].weights[2] > 1);
    assert_memory_equal(parallel[i].weights, serial[i % 2].weights, sizeof serial->weights);
  }
}

static void negate(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)user;
  outputs[0] = tn_negate(inputs[0]);
}

static void a_forked_child_goes_on(arena *memory) {
#ifdef __SANITIZE_THREAD__
  skip(); /* it cannot start threads after a fork */
#endif
  tn_context *context = lazy_context(memory, "cpu");
  assert_ok(context, tn_set_option(context, "threads", "2"));
  tn_jit *jit = tn_jit_create(context, FUNCTION(negate, NULL, 1, 1), (tn_jit_options){0});
  tn_tensor *x = call_jit(jit, TN_LIST(lazy_ramp(context, TN_SHAPE(1 << 20))));
  pid_t child = fork();
  if (child == 0) {
    double last = tn_item(tn_max(call_jit(jit, TN_LIST(x)), TN_ALL_AXES));
    tn_context_free(context);
    _exit(last == (1 << 20) - 1 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

TEST_MAIN(TEST(memory_is_flat_jitted_or_not), TEST(unread_draws_do_not_pile_up),
          TEST(a_late_read_lets_large_histories_go), TEST(a_chain_takes_linear_time),
          TEST(four_threads_train_as_one_does), TEST(a_forked_child_goes_on))
