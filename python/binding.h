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
PyObject *raise_formatted(tn_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Whether the status is TN_OK. If not, raises it with the context's message. */
bool check_status(const tn_context *context, tn_status status);

/* ---- Objects */

/* Appends an item, which may be NULL, and gives up the caller's reference to it. */
bool append_new(PyObject *list, PyObject *item);

/* from `module` import `name` */
PyObject *imported(const char *module, const char *name);

/* Text from the library, in which bytes that are not UTF-8 become surrogates, as in paths. */
PyObject *text_from(const char *string);

/* ---- Contexts */

/* A new context, with the TENTER_* variables and then `options` applied. That is a dict of str to
 * str, as tenter._options.as_text makes, or NULL. The caller frees the context. */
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

/* The same for one expression, which touches no Python object. True if nothing was raised. */
#define WORK(expression) (begin_work() && ((void)(expression), end_work(working_thread)))
extern _Thread_local PyThreadState *working_thread; /* NULL unless this thread is at work */

/* A tn_interrupt_callback for such work. */
int is_interrupted(void *unused);

/* ---- Arrays */

/* Another library's array, which lasts as long as the _native.Loan that holds it. */
typedef struct loan {
  tn_array array;
  bool is_on_gpu;
  int64_t lengths[TN_MAX_RANK];
  int64_t strides[TN_MAX_RANK]; /* in elements */
} loan;

const loan *loan_of(PyObject *object);
bool loan_is_dense(const loan *borrowed);
void set_dense_strides(int64_t *strides, const int64_t *lengths, int rank);

/* A NumPy array with a copy of the elements, which are in host memory. */
PyObject *numpy_from(const tn_array *array);

PyObject *tuple_from(const int64_t *numbers, int count);

/* ---- Models */

/* The model in a _native.Model. */
tn_model *model_of(PyObject *object);

/* A runner for this thread alone, with its inputs set from a tuple that tenter._model.as_inputs
 * made. The tuple must last until the runner is handed back. */
tn_runner *take_runner(PyObject *model, PyObject *inputs);
void hand_back_runner(PyObject *model, tn_runner *runner);

/* ---- Reports and the log */

/* A _native.Report, which takes the report over. */
PyObject *report_from(tn_report *report);

tn_log_callback log_to_python;

/* A tenter._torch.oracle.Oracle, and the sizes of the run that is being prepared. */
typedef struct python_oracle {
  PyObject *function, *sizes;
} python_oracle;
tn_aten_oracle ask_python_oracle;

/* ---- The parts of the module. Each is a line in module.c, and adds its functions and types. */

/* Adds a type that Python code can neither subclass nor, without a Py_tp_new slot, instantiate.
 * Returns it, and it lasts as long as the process. */
PyTypeObject *add_type(PyObject *module, const char *name, size_t size_bytes, PyType_Slot *slots);

/* The last step of such a type's Py_tp_dealloc. */
void free_instance(PyObject *self);

/* The object, if it is of the type. */
void *instance_of(PyTypeObject *type, PyObject *object);

bool add_support(PyObject *module);
bool add_work(PyObject *module);
bool add_arrays(PyObject *module);
bool add_aten(PyObject *module);
bool add_exports(PyObject *module);
bool add_kernels(PyObject *module);
bool add_language(PyObject *module);
bool add_models(PyObject *module);
bool add_reports(PyObject *module);
bool add_world(PyObject *module);
bool add_session(PyObject *module);
bool add_tensors(PyObject *module);
bool add_operations(PyObject *module);
bool add_transforms(PyObject *module);

#endif
