/* A caller posts its launch on a board: the job, and one range of chunks for each thread. A thread
 * takes chunks from the front of its own range, then from the back of the others'.
 *
 * A range is one atomic word, and changing it is the only way to take work. A worker reads the job
 * only while it holds chunks that it has not reported, and until then the board cannot be reused.
 * So a worker may be late, asleep or missing at any time: nobody waits for it unless it took work.
 * There are no locks, and hence none that a fork could leave held. */
#include "pool.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  LINE_BYTES = 128,        /* processors fetch cache lines in pairs */
  CHUNKS_PER_THREAD = 128, /* at most; a chunk is one block unless there are more */
  SPINS_PER_YIELD = 128,
  LINGER_NANOSECONDS = 50000, /* about the cost of waking up, in case another run follows at once */
};

/* The first chunk in the low half, and the end in the high half. */
typedef struct range {
  alignas(LINE_BYTES) _Atomic uint64_t chunks;
} range;

typedef struct board {
  alignas(LINE_BYTES) atomic_bool is_taken;
  alignas(LINE_BYTES) pool_job job;
  int64_t chunk_blocks;
  atomic_uint range_count;
  atomic_bool was_cancelled;
  alignas(LINE_BYTES) atomic_uint unfinished; /* chunks */
} board;

typedef struct worker {
  thread_pool *pool;
  int number;
  void *scratch;
  pthread_t thread;
} worker;

struct thread_pool {
  alignas(LINE_BYTES) atomic_int callers; /* changes twice a run, and the rest more seldom */
  int worker_count, started_count;
  worker *workers;
  board *boards;      /* one for each worker: with more callers than that, none is awake */
  range *ranges;      /* for each board, the caller's and then the workers' */
  atomic_int process; /* the one that the threads run in; negated while they are being started */
  atomic_int boards_used;
  atomic_int first_sleeper; /* the least number of a worker that is asleep, or INT_MAX */
  atomic_uint alarm;        /* sleepers wait for it to change */
  atomic_int caller_core;   /* of the last launch */
  atomic_bool is_closing;
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Those with lower numbers than this should be awake. */
static int wanted_workers(const thread_pool *pool) {
  int callers = pool->callers;
  return callers > 0 ? pool->worker_count + 1 - callers : 0;
}

/* ---- Taking and running work */

typedef struct share {
  uint32_t first, end;
} share;

static range *ranges_of(const thread_pool *pool, const board *posted) {
  return pool->ranges + (posted - pool->boards) * (pool->worker_count + 1);
}

static uint64_t pack(share chunks) {
  return (uint64_t)chunks.end << 32 | chunks.first;
}

/* An owner takes the first chunk. A thief takes one `fraction`th from the back: several chunks to
 * run in order, and yet few enough that the others need not wait for it. */
static bool take(range *from, uint32_t fraction, share *taken) {
  uint64_t seen = atomic_load_explicit(&from->chunks, memory_order_relaxed);
  for (;;) {
    share left = {(uint32_t)seen, (uint32_t)(seen >> 32)};
    if (left.first == left.end) return false;
    *taken = left;
    if (fraction == 0) {
      taken->end = ++left.first;
    } else {
      left.end -= (left.end - left.first + fraction - 1) / fraction;
      taken->first = left.end;
    }
    if (atomic_compare_exchange_weak(&from->chunks, &seen, pack(left))) return true;
  }
}

static bool run_blocks(const pool_job *job, int64_t first, int64_t end, void *scratch) {
  int64_t block = first;
  while (block < end && !(job->cancel && atomic_load_explicit(job->cancel, memory_order_relaxed)))
    job->kernel(job->arguments, block++, scratch);
#if defined(__x86_64__)
  __builtin_ia32_sfence(); /* kernels may store past the caches, and leave the waiting to this */
#endif
  return block >= end;
}

/* Runs chunks from one range until it is empty, and reports them. */
static void drain(board *posted, range *from, uint32_t fraction, void *scratch) {
  uint32_t finished = 0;
  for (share taken; take(from, fraction, &taken); finished += taken.end - taken.first) {
    int64_t first = taken.first * posted->chunk_blocks, end = taken.end * posted->chunk_blocks;
    if (end > posted->job.blocks) end = posted->job.blocks;
    if (!run_blocks(&posted->job, first, end, scratch)) posted->was_cancelled = true;
  }
  if (finished) posted->unfinished -= finished;
}

static void help(const thread_pool *pool, board *posted, uint32_t own, void *scratch) {
  range *ranges = ranges_of(pool, posted);
  drain(posted, &ranges[own], 0, scratch);
  uint32_t count = atomic_load_explicit(&posted->range_count, memory_order_relaxed);
  for (uint32_t i = 1; i <= count && posted->unfinished; i++) {
    uint32_t victim = (own + i) % count;
    if (victim != own) drain(posted, &ranges[victim], 2 * count, scratch);
  }
}

/* ---- Workers */

/* The system tends to wake a thread on its waker's core, and is slow to part two that yield to each
 * other. A worker is bound only for as long as it takes to move. */
static void leave_callers_core(const thread_pool *pool) {
  int core = sched_getcpu();
  cpu_set_t allowed;
  if (core < 0 || core != pool->caller_core || pool->callers != 1 ||
      sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      CPU_COUNT(&allowed) <= pool->worker_count)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static void sleep_until_wanted(const worker *self) {
  thread_pool *pool = self->pool;
  for (;;) {
    unsigned alarm = pool->alarm;
    int first = pool->first_sleeper;
    while (self->number < first &&
           !atomic_compare_exchange_weak(&pool->first_sleeper, &first, self->number)) {
    }
    if (pool->is_closing || self->number < wanted_workers(pool)) return;
    syscall(SYS_futex, &pool->alarm, FUTEX_WAIT_PRIVATE, alarm, NULL, NULL, 0);
    if (pool->is_closing || self->number < wanted_workers(pool)) return;
  }
}

static void wake_workers(thread_pool *pool) {
  pool->first_sleeper = INT_MAX;
  pool->alarm++;
  syscall(SYS_futex, &pool->alarm, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Watches only the worker's own ranges, which keeps it off the lines that others are working on.
 * Returns whether there was work. */
static bool poll_boards(const worker *self) {
  const thread_pool *pool = self->pool;
  uint32_t own = (uint32_t)self->number + 1;
  bool found = false;
  for (board *posted = pool->boards; posted < pool->boards + pool->boards_used; posted++) {
    uint64_t seen =
        atomic_load_explicit(&ranges_of(pool, posted)[own].chunks, memory_order_relaxed);
    if ((uint32_t)seen == seen >> 32) continue;
    help(pool, posted, own, self->scratch);
    found = true;
  }
  return found;
}

static void *work(void *state) {
  const worker *self = state;
  thread_pool *pool = self->pool;
  int64_t last_wanted = nanoseconds();
  while (!pool->is_closing) {
    leave_callers_core(pool);
    bool found = false;
    for (int spin = 0; spin < SPINS_PER_YIELD && !found; spin++) {
      found = poll_boards(self);
      if (!found) relax();
    }
    int callers = pool->callers;
    if (callers > pool->worker_count - self->number) {
      sleep_until_wanted(self);
    } else if (found) {
      last_wanted = 0;
    } else if (callers > 0) {
      last_wanted = 0;
      for (board *posted = pool->boards; posted < pool->boards + pool->boards_used; posted++) {
        help(pool, posted, (uint32_t)self->number + 1, self->scratch);
      }
      sched_yield();
    } else if (last_wanted == 0) {
      last_wanted = nanoseconds();
    } else if (nanoseconds() - last_wanted > LINGER_NANOSECONDS) {
      sleep_until_wanted(self);
      last_wanted = 0;
    }
  }
  return NULL;
}

/* Forgets whatever was going on in the parent process. Launches work with however few threads the
 * system grants. Signals are left to the host's own threads. */
static void start_workers(thread_pool *pool) {
  size_t count = (size_t)pool->worker_count;
  memset(pool->boards, 0, count * sizeof(board));
  memset(pool->ranges, 0, count * (count + 1) * sizeof(range));
  pool->boards_used = 0;
  pool->callers = 0;
  pool->first_sleeper = INT_MAX;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pool->started_count = 0; pool->started_count < pool->worker_count; pool->started_count++) {
    worker *next = &pool->workers[pool->started_count];
    if (pthread_create(&next->thread, NULL, work, next) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* ---- Callers */

thread_pool *thread_pool_create(int worker_count, void *const *scratch) {
  size_t count = (size_t)worker_count;
  thread_pool *pool = aligned_alloc(LINE_BYTES, sizeof *pool);
  if (!pool) return NULL;
  memset(pool, 0, sizeof *pool);
  if (worker_count == 0) return pool;
  pool->worker_count = worker_count;
  pool->workers = calloc(count, sizeof(worker));
  pool->boards = aligned_alloc(LINE_BYTES, count * sizeof(board));
  pool->ranges = aligned_alloc(LINE_BYTES, count * (count + 1) * sizeof(range));
  if (!pool->workers || !pool->boards || !pool->ranges) {
    thread_pool_destroy(pool);
    return NULL;
  }
  for (int i = 0; i < worker_count; i++) {
    pool->workers[i] = (worker){.pool = pool, .number = i, .scratch = scratch[i]};
  }
  return pool;
}

void thread_pool_destroy(thread_pool *pool) {
  if (pool->process == getpid()) {
    pool->is_closing = true;
    wake_workers(pool);
    for (int i = 0; i < pool->started_count; i++) pthread_join(pool->workers[i].thread, NULL);
  }
  free(pool->workers);
  free(pool->boards);
  free(pool->ranges);
  free(pool);
}

void thread_pool_enter(thread_pool *pool) {
  if (pool->worker_count == 0) return;
  int process = getpid();
  for (int seen; (seen = pool->process) != process;) {
    if (seen != -process && atomic_compare_exchange_strong(&pool->process, &seen, -process)) {
      start_workers(pool);
      pool->process = process;
    } else {
      sched_yield();
    }
  }
  pool->callers++;
}

void thread_pool_leave(thread_pool *pool) {
  if (pool->worker_count > 0) pool->callers--;
}

static board *take_board(thread_pool *pool) {
  for (int i = 0; i < pool->worker_count; i++) {
    if (pool->boards[i].is_taken || atomic_exchange(&pool->boards[i].is_taken, true)) continue;
    int used = pool->boards_used;
    while (used <= i && !atomic_compare_exchange_weak(&pool->boards_used, &used, i + 1)) continue;
    return &pool->boards[i];
  }
  return NULL;
}

static void post(const thread_pool *pool, board *posted, const pool_job *job, int64_t threads) {
  posted->job = *job;
  posted->chunk_blocks = (job->blocks - 1) / (threads * CHUNKS_PER_THREAD) + 1;
  int64_t chunks = (job->blocks - 1) / posted->chunk_blocks + 1;
  int64_t count = threads < chunks ? threads : chunks;
  atomic_store_explicit(&posted->was_cancelled, false, memory_order_relaxed);
  atomic_store_explicit(&posted->range_count, (uint32_t)count, memory_order_relaxed);
  atomic_store_explicit(&posted->unfinished, (uint32_t)chunks, memory_order_relaxed);
  range *ranges = ranges_of(pool, posted);
  for (int64_t i = count - 1; i >= 0; i--) {
    share own = {(uint32_t)((chunks * i + count - 1) / count),
                 (uint32_t)((chunks * (i + 1) + count - 1) / count)};
    atomic_store_explicit(&ranges[i].chunks, pack(own), memory_order_release);
  }
}

bool thread_pool_launch(thread_pool *pool, const pool_job *job, void *scratch) {
  int helpers = job->blocks > 1 ? wanted_workers(pool) : 0;
  board *posted = helpers > 0 ? take_board(pool) : NULL;
  if (!posted) return run_blocks(job, 0, job->blocks, scratch);
  post(pool, posted, job, helpers + 1);
  int core = sched_getcpu();
  if (pool->caller_core != core) pool->caller_core = core;
  if (pool->first_sleeper < helpers) {
    wake_workers(pool);
    sched_yield(); /* to any that was put on this core, so that it can leave */
  }
  help(pool, posted, 0, scratch);
  for (unsigned spin = 1; posted->unfinished; spin++) {
    if (spin % SPINS_PER_YIELD == 0) sched_yield();
    relax();
  }
  bool is_complete = !posted->was_cancelled;
  atomic_store_explicit(&posted->is_taken, false, memory_order_release);
  return is_complete;
}
