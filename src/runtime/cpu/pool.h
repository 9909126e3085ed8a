/* A pool of threads that help any number of callers with their launches.
 * This file and pool.c need only libc, so that exported programs can carry them. */
#ifndef TENTER_RUNTIME_CPU_POOL_H
#define TENTER_RUNTIME_CPU_POOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct thread_pool thread_pool;

typedef void pool_kernel(const void *arguments, int64_t block, void *scratch);

typedef struct pool_job {
  pool_kernel *kernel;
  const void *arguments;
  int64_t blocks;
  const atomic_bool *cancel; /* once true, no further block starts; may be NULL */
} pool_job;

/* Worker n passes scratch[n] to its kernels. The threads start when they are first needed, and
 * again in a forked child. Returns NULL if memory ran out. */
thread_pool *thread_pool_create(int worker_count, void *const *scratch);

/* No caller may be inside. */
void thread_pool_destroy(thread_pool *pool);

/* These bracket a series of launches, through which workers stay awake. Each caller beyond the
 * first takes the place of a worker, so that the pool never adds threads to a full machine. */
void thread_pool_enter(thread_pool *pool);
void thread_pool_leave(thread_pool *pool);

/* Calls the kernel once for each block, and returns when all have run; or false, if the job was
 * cancelled before they had. Each thread starts on a range of its own and runs it in order. */
bool thread_pool_launch(thread_pool *pool, const pool_job *job, void *scratch);

#endif
