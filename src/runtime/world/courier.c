#include "runtime/world/courier.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum {
  NAP_NANOSECONDS = 150000, /* between the thread's visits, which take a core from the kernels */
  TESTS_IN_A_VISIT = 4,     /* each may take an algorithm a round further */
  EAGER_MILLISECONDS = 20,  /* a caller polls for so long before it too takes naps */
};

/* MPI is one for the process, and so is this. The lock covers every call of MPI. */
static struct {
  pthread_mutex_t lock;
  pthread_cond_t has_work;
  const mpi_api *api;
  mpi_handle comm;
  pid_t process;
  pthread_t thread;
  bool is_running, is_awaited;
  int error;
  message *first, *last; /* under way */
} courier = {PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};

static void take_nap(void) {
  nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
}

/* Testing the oldest moves them all along. */
static void make_progress(void) {
  while (courier.first && !courier.error) {
    int64_t status[8];
    int is_done = 0;
    courier.error = courier.api->Test(&courier.first->request, &is_done, status);
    if (!is_done || courier.error) return;
    courier.first->done_seconds = clock_seconds();
    courier.first->is_done = true;
    courier.first = courier.first->next;
  }
}

static void *keep_moving(void *unused) {
  pthread_mutex_lock(&courier.lock);
  while (courier.is_running) {
    if (!courier.first || courier.is_awaited) {
      pthread_cond_wait(&courier.has_work, &courier.lock);
      continue;
    }
    for (int i = 0; i < TESTS_IN_A_VISIT; i++) make_progress();
    pthread_mutex_unlock(&courier.lock);
    take_nap();
    pthread_mutex_lock(&courier.lock);
  }
  pthread_mutex_unlock(&courier.lock);
  return unused;
}

void courier_start(const mpi_api *api, mpi_handle comm) {
  courier.api = api;
  courier.comm = comm;
  courier.process = getpid();
  courier.is_running = true;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&courier.thread, NULL, keep_moving, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error == 0) return;
  courier.is_running = false;
  raise_error(TN_ERROR_MEMORY, "cannot start the thread that carries collectives");
}

bool courier_is_running(void) {
  return courier.is_running && courier.process == getpid();
}

/* Takes no lock, since a signal's handler may exit while its own thread holds that. */
bool courier_is_idle(void) {
  return courier_is_running() && !courier.is_awaited && !courier.first;
}

void courier_stop(void) {
  if (!courier_is_running()) return;
  pthread_mutex_lock(&courier.lock);
  courier.is_running = false;
  courier.first = NULL;
  pthread_cond_signal(&courier.has_work);
  pthread_mutex_unlock(&courier.lock);
  pthread_join(courier.thread, NULL);
}

/* ---- Messages */

/* Of the types that are only moved, the size is all that matters. */
static mpi_handle type_for(const mpi_api *api, tn_dtype dtype) {
  if (dtype_bytes(dtype) < 4) return dtype_bytes(dtype) == 1 ? api->u8 : api->u16;
  bool is_long = dtype_bytes(dtype) == 8;
  if (dtype_is(dtype, FLOATING)) return is_long ? api->f64 : api->f32;
  if (dtype_is(dtype, SIGNED)) return is_long ? api->i64 : api->i32;
  return is_long ? api->u64 : api->u32;
}

static int begin(message *it) {
  const mpi_api *api = courier.api;
  mpi_handle type = type_for(api, it->dtype), comm = courier.comm;
  mpi_handle by = it->how.by == ALU_MAX ? api->max : it->how.by == ALU_MIN ? api->min : api->sum;
  const void *from = it->from == it->to ? api->in_place : it->from;
  switch (it->how.kind) {
    case ALL_REDUCE: return api->Iallreduce(from, it->to, it->count, type, by, comm, &it->request);
    case ALL_GATHER:
      return api->Iallgather(from, it->count, type, it->to, it->count, type, comm, &it->request);
    case REDUCE_SCATTER:
      return api->Ireduce_scatter_block(from, it->to, it->count, type, by, comm, &it->request);
    case BROADCAST: break;
  }
  return api->Ibcast(it->to, it->count, type, it->how.root, comm, &it->request);
}

static void unlock_and_check(void) {
  int error = courier.error;
  if (courier.first) pthread_cond_signal(&courier.has_work);
  pthread_mutex_unlock(&courier.lock);
  if (error) courier_stop();
  mpi_check(courier.api, error, "carry a collective");
}

static void post(message *posted, bool is_awaited) {
  if (courier.process != getpid()) {
    raise_error(TN_ERROR_UNSUPPORTED, "a forked child is no rank, and cannot use collectives");
  }
  int has_ended = 0;
  pthread_mutex_lock(&courier.lock);
  courier.api->Finalized(&has_ended);
  if (!courier.is_running || has_ended) {
    pthread_mutex_unlock(&courier.lock);
    raise_error(TN_ERROR_DEVICE, "this rank has left the job, %s",
                has_ended ? "since MPI was finalised" : "after a failure amid its collectives");
  }
  posted->next = NULL;
  posted->request = 0;
  posted->is_done = false;
  if (!courier.error) courier.error = begin(posted);
  *(courier.first ? &courier.last->next : &courier.first) = posted;
  courier.last = posted;
  courier.is_awaited = is_awaited;
  unlock_and_check();
}

void courier_post(message *posted) {
  post(posted, false);
}

void courier_await(const message *posted) {
  pthread_mutex_lock(&courier.lock);
  courier.is_awaited = true;
  double patience = clock_seconds() + 1e-3 * EAGER_MILLISECONDS;
  for (make_progress(); !posted->is_done && !courier.error; make_progress()) {
    if (clock_seconds() < patience) {
      sched_yield();
    } else {
      take_nap();
    }
  }
  courier.is_awaited = false;
  unlock_and_check();
}

void courier_deliver(message wanted) {
  post(&wanted, true);
  courier_await(&wanted);
}
