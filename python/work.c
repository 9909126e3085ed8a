/* Work without the interpreter's lock: what a signal does to it, and what the interpreter's end. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "binding.h"

enum { SIGNAL_CHECK_MILLISECONDS = 50, EXIT_WAIT_MILLISECONDS = 10 * 1000 };

_Thread_local PyThreadState *working_thread;
static _Thread_local bool has_raised; /* a signal handler, during this work */
static atomic_int threads_at_work;
static atomic_bool is_exiting;

PyThreadState *begin_work(void) {
  if (working_thread) {
    PyErr_SetString(PyExc_RuntimeError, "Tenter was called by code that interrupted it");
    return NULL;
  }
  has_raised = false;
  threads_at_work++;
  return working_thread = PyEval_SaveThread();
}

bool end_work(PyThreadState *thread) {
  threads_at_work--;
  PyEval_RestoreThread(thread);
  working_thread = NULL;
  return !PyErr_Occurred();
}

static int64_t milliseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / (1000 * 1000);
}

/* Only the main thread runs signal handlers. It looks seldom, since it may wait for the lock. */
int is_interrupted(void *unused) {
  static int64_t next_check;
  (void)unused;
  if (is_exiting) return true;
  if (!working_thread || syscall(SYS_gettid) != getpid()) return false;
  if (has_raised || milliseconds_now() < next_check) return has_raised;
  PyEval_RestoreThread(working_thread);
  has_raised = PyErr_Occurred() || PyErr_CheckSignals() != 0;
  PyEval_SaveThread();
  next_check = milliseconds_now() + SIGNAL_CHECK_MILLISECONDS;
  return has_raised;
}

/* Daemon threads outlive the interpreter. They must clear up their temporary files, and be out of
 * the drivers before exit() takes those apart. */
static void stop_work(void) {
  is_exiting = true;
  int64_t deadline = milliseconds_now() + EXIT_WAIT_MILLISECONDS;
  while (threads_at_work > 0 && milliseconds_now() < deadline) usleep(1000);
}

static void forget_other_threads(void) {
  threads_at_work = working_thread != NULL;
}

bool add_work(PyObject *Py_UNUSED(module)) {
  if (Py_AtExit(stop_work) != 0) atexit(stop_work);
  return pthread_atfork(NULL, NULL, forget_other_threads) == 0 || PyErr_NoMemory();
}
