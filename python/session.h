/* The one context that all of Python's tensors belong to, and the handles that keep them.
 *
 *     tn_context *context = enter_session();
 *     if (!context) return NULL;
 *     tn_tensor *made;
 *     PyObject *result = WORK(made = tn_relu(x)) ? handle_for(made) : NULL;
 *     return leave_session(result); */
#ifndef TENTER_PYTHON_SESSION_H
#define TENTER_PYTHON_SESSION_H

#include "binding.h"

/* Waits until no other thread is in the session, and opens a scope. Calls may nest. */
tn_context *enter_session(void);

/* Returns `result`. */
PyObject *leave_session(PyObject *result);

/* While this is set, the thread in the session is amid a run, and may not enter again. */
extern bool is_in_host_callback;

/* Objects die at any time and on any thread, even inside a call of the library. So what they hold
 * is put on a list, and released in the session, with the interpreter's lock. */
typedef void releaser(void *object);
void release_later(releaser *release, void *object); /* needs no lock, nor even the interpreter */
void release_soon(releaser *release, void *object);  /* now, if the session is free */

/* ---- Handles */

/* In the session: a new _native.Handle that keeps the tensor, or for a failed one its exception. */
PyObject *handle_for(tn_tensor *tensor);
PyObject *handles_for(tn_tensor *const *tensors, int count); /* a list */

tn_tensor *tensor_of(PyObject *handle);
int to_tensor(PyObject *handle, void *tensor); /* the same, as a converter for "O&" */

/* A converter for "O&", from a tuple of handles, in which None is NULL, to a zeroed tn_list. The
 * tuple keeps the tensors, and the caller frees the list. */
int to_list(PyObject *handles, void *list);
void free_list(tn_list list);

#endif
