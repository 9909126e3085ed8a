/* What the files of the extension module, tenter._native, share. As everywhere in Python's C API, a
 * function that returns NULL or false has set an exception. */
#ifndef TENTER_PYTHON_BINDING_H
#define TENTER_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "tenter/tenter.h"

/* ---- Errors */

/* Raises the exception that stands for `status`, unless one is set already: what a callback or a
 * signal handler raised is the cause, and the status only its effect. Returns NULL. */
PyObject *raise_status(tn_status status, const char *message);

/* Text from the library, in which bytes that are not UTF-8 become surrogates, as in paths. */
PyObject *text_from(const char *string);

/* ---- Contexts */

/* A new context, with the TENTER_* variables and then `options` applied. That is a dict of str to
 * str, as tenter._options.as_text makes. The caller frees the context. */
tn_context *context_with(PyObject *options);
bool set_options(tn_context *context, PyObject *options);

/* ---- Long work, during which other Python threads run:
 *
 *     PyThreadState *thread = begin_work();
 *     if (!thread) return NULL;
 *     tn_status status = tn_model_compile(context, model);
 *     if (!end_work(thread) || status != TN_OK) return raise_status(status, message);
 *
 * With a context from context_with, Python's signal handlers run during a compilation, and one that
 * raises stops it. A handler that calls Tenter is refused by begin_work. */

PyThreadState *begin_work(void);
bool end_work(PyThreadState *thread);

/* ---- The parts of the module. Each is a line in module.c, and adds its functions and types. */

/* Adds a type that Python code can neither subclass nor, without a Py_tp_new slot, instantiate.
 * Returns it, and it lasts as long as the process. */
PyTypeObject *add_type(PyObject *module, const char *name, size_t size_bytes, PyType_Slot *slots);

/* The last step of such a type's Py_tp_dealloc. */
void free_instance(PyObject *self);

bool add_support(PyObject *module);

#endif
