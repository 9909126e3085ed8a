#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "runtime/cpu/pool.h"
#include "support/harness.h"

enum { WORKERS = 3, MOST_BLOCKS = 3000, CALLERS = 6 };

static void destroy_pool(void *pool) {
  thread_pool_destroy(pool);
}

/* Each worker's scratch is a counter. */
static thread_pool *create_pool(arena *memory) {
  void *scratch[WORKERS];
  for (int i = 0; i < WORKERS; i++) scratch[i] = NEW(memory, int64_t);
  thread_pool *pool = thread_pool_create(WORKERS, scratch);
  arena_defer(memory, destroy_pool, pool);
  return pool;
}

static bool launch_alone(thread_pool *pool, pool_job job) {
  thread_pool_enter(pool);
  bool is_complete = thread_pool_launch(pool, &job, &(int64_t){0});
  thread_pool_leave(pool);
  return is_complete;
}

/* Plain writes, so that ThreadSanitizer sees any missing order between threads. */
static void count_visit(const void *visits, int64_t block, void *scratch) {
  ((int *)visits)[block]++;
  ++*(int64_t *)scratch;
}

typedef struct caller {
  pthread_t thread;
  thread_pool *pool;
  uint64_t seed;
  int wrong;
  int visits[MOST_BLOCKS + 1];
} caller;

static void *launch_many(void *state) {
  caller *self = state;
  int64_t scratch = 0;
  for (int run = 0; run < 300; run++) {
    thread_pool_enter(self->pool);
    for (int launch = 0; launch < 10; launch++) {
      int64_t blocks = random_between(&self->seed, 0, launch % 3 ? 9 : MOST_BLOCKS);
      pool_job job = {count_visit, self->visits, blocks, NULL};
      self->wrong += !thread_pool_launch(self->pool, &job, &scratch);
      for (int64_t block = 0; block <= blocks; block++) {
        self->wrong += self->visits[block] != (block < blocks);
        self->visits[block] = 0;
      }
    }
    thread_pool_leave(self->pool);
    if (random_between(&self->seed, 0, 9) == 0) usleep(200);
  }
  return NULL;
}

static void every_block_runs_once_for_any_number_of_callers(arena *memory) {
  thread_pool *pool = create_pool(memory);
  caller *callers = NEW_ARRAY(memory, caller, CALLERS);
  for (int count = 1; count <= CALLERS; count++) {
    for (int i = 0; i < count; i++) {
      callers[i].pool = pool;
      callers[i].seed += (uint64_t)i;
      assert_int_equal(pthread_create(&callers[i].thread, NULL, launch_many, &callers[i]), 0);
    }
    for (int i = 0; i < count; i++) pthread_join(callers[i].thread, NULL);
    for (int i = 0; i < count; i++) assert_int_equal(callers[i].wrong, 0);
  }
}

typedef struct meeting {
  atomic_int arrived, blocking_signals;
} meeting;

/* No thread leaves its first block until all have come. */
static void meet(const void *arguments, int64_t block, void *scratch) {
  meeting *all = (meeting *)arguments;
  (void)block;
  (void)scratch;
  if (all->arrived > WORKERS) return;
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, NULL, &mask);
  all->blocking_signals += sigismember(&mask, SIGINT);
  all->arrived++;
  while (all->arrived <= WORKERS) usleep(100);
}

static double processor_seconds(void) {
  return (double)clock() / CLOCKS_PER_SEC;
}

static void workers_wake_for_a_run_and_sleep_after_it(arena *memory) {
  thread_pool *pool = create_pool(memory);
  for (int run = 0; run < 3; run++) {
    meeting all = {0};
    assert_true(launch_alone(pool, (pool_job){meet, &all, 10 * (WORKERS + 1), NULL}));
    assert_int_equal(all.blocking_signals, WORKERS);
    usleep(20000);
    double before = processor_seconds();
    usleep(100000);
    assert_true(processor_seconds() - before < 0.02);
  }
}

static void cancel_at_once(const void *cancel, int64_t block, void *scratch) {
  (void)block;
  (void)scratch;
  *(atomic_bool *)cancel = true;
}

static void cancelling_stops_a_launch_that_would_never_end(arena *memory) {
  thread_pool *pool = create_pool(memory);
  atomic_bool cancel = false;
  assert_false(launch_alone(pool, (pool_job){cancel_at_once, &cancel, INT64_C(1) << 50, &cancel}));
  int visits[100] = {0};
  cancel = false;
  assert_true(launch_alone(pool, (pool_job){count_visit, visits, COUNT_OF(visits), &cancel}));
  for (int i = 0; i < COUNT_OF(visits); i++) assert_int_equal(visits[i], 1);
}

TEST_MAIN(TEST(every_block_runs_once_for_any_number_of_callers),
          TEST(workers_wake_for_a_run_and_sleep_after_it),
          TEST(cancelling_stops_a_launch_that_would_never_end))
