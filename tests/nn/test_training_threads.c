/* Compiled training: one program a step, and the same bits on any thread. */
#include <math.h>
#include <pthread.h>

#include "nn/small_network.h"

enum { THREADS = 4, STEPS = 100 };

static void a_whole_step_is_one_program_at_any_rate(arena *memory) {
  learner *my = new_learner(memory, "cpu", 1, 8);
  fingerprint(my); /* evaluates the initial values */
  int64_t before = tn_compilation_count(my->context);
  double first = train_until(my, 1);
  int64_t after_one = tn_compilation_count(my->context);
  assert_in_range(after_one - before, 1, 2); /* one may fill the optimiser's zeros */
  assert_true(train_until(my, STEPS) < first / 4);
  assert_int_equal(tn_compilation_count(my->context), after_one);
}

static void without_jit_steps_are_the_same_and_stop_compiling(arena *memory) {
  learner *traced = new_learner(memory, "cpu", 1, 8), *my = new_learner(memory, "cpu", 1, 8);
  int64_t compilations = 0;
  for (int step = 0; step < 8; step++) {
    tn_scope_begin(my->context);
    tn_tensor *rate = tn_scalar(my->context, TN_F32, 0.05 * tn_schedule_warmup(step, 5)), *loss;
    learn(my, &rate, &loss);
    assert_true(fabs(tn_item(loss) - train_until(traced, step + 1)) < 1e-4);
    tn_scope_end(my->context);
    if (step == 2) compilations = tn_compilation_count(my->context);
  }
  assert_int_equal(tn_compilation_count(my->context), compilations);
}

typedef struct run {
  uint64_t seed, result;
  arena *memory;
  failure caught;
} run;

static void train(void *state) {
  run *job = state;
  job->memory = arena_create();
  learner *my = new_learner(job->memory, "cpu", job->seed, 8);
  train_until(my, STEPS);
  job->result = fingerprint(my);
}

static void *train_safely(void *state) {
  run *job = state;
  attempt(train, job, &job->caught);
  arena_destroy(job->memory);
  return NULL;
}

static void four_threads_train_as_the_serial_runs_do(arena *memory) {
  run *together = NEW_ARRAY(memory, run, THREADS), *alone = NEW_ARRAY(memory, run, THREADS);
  pthread_t threads[THREADS];
  for (int n = 0; n < THREADS; n++) {
    together[n].seed = alone[n].seed = (uint64_t)n;
    assert_int_equal(pthread_create(&threads[n], NULL, train_safely, &together[n]), 0);
  }
  for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
  for (int n = 0; n < THREADS; n++) {
    train_safely(&alone[n]);
    if (together[n].caught.status != TN_OK) raise_again(&together[n].caught);
    assert_int_equal(together[n].result, alone[n].result);
  }
  assert_int_not_equal(alone[0].result, alone[1].result);
}

TEST_MAIN(TEST(four_threads_train_as_the_serial_runs_do),
          TEST(without_jit_steps_are_the_same_and_stop_compiling),
          TEST(a_whole_step_is_one_program_at_any_rate))
