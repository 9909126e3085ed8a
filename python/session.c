#include "session.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { SIGNAL_CHECK_MICROSECONDS = 50 * 1000 };

typedef struct chore {
  struct chore *next;
  releaser *release;
  void *object;
} chore;

static tn_context *shared; /* made when it is first needed, and never freed: handles outlive all */
static PyThread_type_lock lock;
static _Thread_local int depth; /* of this thread's holds on the lock */
static bool is_lost;            /* a fork left the lock with a thread that is gone */
static _Atomic(chore *) chores;
bool is_in_host_callback;

/* ---- The lock */

/* Whether this thread's Python code runs in the midst of a call that cannot bear another. */
static bool is_amid_call(void) {
  return working_thread || (depth > 0 && is_in_host_callback);
}

static bool try_lock(void) {
  if (depth == 0 && !PyThread_acquire_lock(lock, NOWAIT_LOCK)) return false;
  depth++;
  return true;
}

static bool wait_for_lock(void) {
  while (!try_lock()) {
    if (is_lost || !Py_IsInitialized()) {
      PyErr_SetString(PyExc_RuntimeError, "the tensors were in use by a thread that is gone");
      return false;
    }
    PyThreadState *thread = PyEval_SaveThread();
    bool is_taken = PyThread_acquire_lock_timed(lock, SIGNAL_CHECK_MICROSECONDS, 0);
    PyEval_RestoreThread(thread);
    if (is_taken) return ++depth;
    if (PyErr_CheckSignals() != 0) return false;
  }
  return true;
}

static void unlock(void) {
  if (--depth == 0) PyThread_release_lock(lock);
}

/* ---- Releasing */

static void do_chores(void) {
  for (chore *next; atomic_load(&chores) && (next = atomic_exchange(&chores, NULL));) {
    while (next) {
      chore done = *next;
      free(next);
      done.release(done.object);
      next = done.next;
    }
  }
}

/* Without memory for that, the object is left to the end of the process. */
void release_later(releaser *release, void *object) {
  chore *added = malloc(sizeof *added);
  if (!added) return;
  *added = (chore){atomic_load(&chores), release, object};
  while (!atomic_compare_exchange_weak(&chores, &added->next, added)) continue;
}

void release_soon(releaser *release, void *object) {
  if (is_amid_call() || !try_lock()) {
    release_later(release, object);
    return;
  }
  release(object);
  do_chores();
  unlock();
}

/* ---- Entering and leaving */

tn_context *enter_session(void) {
  if (is_amid_call()) {
    PyErr_SetString(PyExc_RuntimeError,
                    "a host callback, or a signal handler that interrupts "
                    "Tenter, cannot use tensors");
    return NULL;
  }
  if (!wait_for_lock()) return NULL;
  do_chores();
  if (!shared) shared = context_with(NULL);
  if (shared) {
    tn_scope_begin(shared);
  } else {
    unlock();
  }
  return shared;
}

PyObject *leave_session(PyObject *result) {
  tn_scope_end(shared);
  do_chores();
  unlock();
  return result;
}

/* ---- Forking waits for the session, so that the child gets whole tensors. */

static _Thread_local bool is_held_for_fork;

static PyObject *before_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  is_held_for_fork = wait_for_lock();
  return is_held_for_fork ? Py_NewRef(Py_None) : NULL;
}

static PyObject *after_fork(PyObject *Py_UNUSED(module), PyObject *is_child) {
  if (is_held_for_fork) unlock();
  is_lost |= !is_held_for_fork && is_child == Py_True;
  is_held_for_fork = false;
  Py_RETURN_NONE;
}

/* ---- The context's own calls */

static PyObject *set_session_options(PyObject *Py_UNUSED(module), PyObject *options) {
  tn_context *context = enter_session();
  if (!context) return NULL;
  return leave_session(set_options(context, options) ? Py_NewRef(Py_None) : NULL);
}

static PyObject *compilation_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  tn_context *context = enter_session();
  return context ? leave_session(PyLong_FromLongLong(tn_compilation_count(context))) : NULL;
}

bool add_session(PyObject *module) {
  static PyMethodDef functions[] = {
      {"before_fork", before_fork, METH_NOARGS, NULL},
      {"after_fork", after_fork, METH_O, NULL},
      {"set_session_options", set_session_options, METH_O, NULL},
      {"compilation_count", compilation_count, METH_NOARGS, NULL},
      {0},
  };
  lock = PyThread_allocate_lock();
  if (!lock) return PyErr_NoMemory();
  return PyModule_AddFunctions(module, functions) == 0;
}
