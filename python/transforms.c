/* Python functions as tn_functions, for the transformations and jit. Such a function takes a list
 * of handles and returns a tuple of them. What it raises fails the call, and is raised by that. */
#include <stdlib.h>

#include "session.h"

/* ---- Functions */

typedef struct callee {
  tn_context *context;
  PyObject *function;
  int input_count;
  int output_count;          /* TN_ANY_COUNT until a call has told it */
  const struct callee *twin; /* of a backward function, the forward one */
  PyObject *raised[3];       /* as PyErr_Fetch has it */
} callee;

static bool set_outputs(callee *self, tn_list given, tn_tensor **outputs) {
  if (self->output_count != TN_ANY_COUNT && self->output_count != given.count) {
    return raise_formatted(TN_ERROR_ARGUMENT, "the function gave %d tensors, and must give %d",
                           given.count, self->output_count);
  }
  if (given.count > TN_MOST_OUTPUTS) {
    return raise_formatted(TN_ERROR_UNSUPPORTED, "the function gave %d tensors, and %d is the most",
                           given.count, TN_MOST_OUTPUTS);
  }
  for (int n = 0; n < given.count; n++) {
    if (!given.items[n] && !self->twin) return raise_status(TN_ERROR_ARGUMENT, "an output is None");
    outputs[n] = given.items[n] ? tn_snapshot(given.items[n]) : NULL; /* outlives its handle */
  }
  self->output_count = given.count;
  return true;
}

static bool call_in_python(callee *self, tn_tensor *const *inputs, tn_tensor **outputs) {
  int count = self->input_count + (self->twin ? 2 * self->twin->output_count : 0);
  PyObject *results = PyObject_CallFunction(self->function, "(N)", handles_for(inputs, count));
  tn_list given = {0};
  bool is_done = results && to_list(results, &given) && set_outputs(self, given, outputs);
  free_list(given);
  Py_XDECREF(results);
  return is_done;
}

static void forget_exception(callee *self) {
  for (int n = 0; n < 3; n++) Py_CLEAR(self->raised[n]);
}

/* jit calls again, with fixed sizes, after a symbolic trace has failed; but Ctrl-C stands. */
static void call_back(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  callee *self = user;
  bool may_call =
      end_work(working_thread) &&
      (!self->raised[0] || PyErr_GivenExceptionMatches(self->raised[0], PyExc_Exception));
  if (may_call) forget_exception(self);
  if (!may_call || !call_in_python(self, inputs, outputs)) {
    if (!self->raised[0]) PyErr_Fetch(&self->raised[0], &self->raised[1], &self->raised[2]);
    tn_evaluate(self->context, TN_LIST(NULL)); /* a call that fails is how a function does */
  }
  begin_work();
}

static tn_function function_of(callee *self) {
  return (tn_function){call_back, self, self->input_count, self->output_count};
}

/* Raises what the function did, unless a signal handler has raised something since. */
static void raise_again(callee *self) {
  if (self->raised[0] && !PyErr_Occurred()) {
    PyErr_Restore(self->raised[0], self->raised[1], self->raised[2]);
    self->raised[0] = self->raised[1] = self->raised[2] = NULL;
  }
  forget_exception(self);
}

/* ---- Transformations */

typedef struct request {
  callee forward, backward;
  tn_list inputs, with_respect_to, directions;
  tn_check_options check;
  tn_jit *jit;
  tn_tensor **outputs, **derivatives;
  int derivative_count;
} request;

typedef tn_status transformation(request *job);

static int gradient_count(const request *job) {
  return job->with_respect_to.count ? job->with_respect_to.count : job->inputs.count;
}

#define CALL(job) (job)->forward.context, function_of(&(job)->forward), (job)->inputs

static tn_status take_gradients(request *job) {
  job->derivative_count = gradient_count(job);
  return tn_value_and_grad(CALL(job), job->with_respect_to, job->outputs, job->derivatives);
}

static tn_status pull_back(request *job) {
  job->derivative_count = gradient_count(job);
  return tn_vjp(CALL(job), job->with_respect_to, job->directions, job->outputs, job->derivatives);
}

static tn_status push_forward(request *job) {
  tn_status status =
      tn_jvp(CALL(job), job->with_respect_to, job->directions, job->outputs, job->derivatives);
  job->derivative_count = job->forward.output_count;
  return status;
}

static tn_status batch(request *job) {
  return tn_vmap(CALL(job), (tn_vmap_options){0}, job->outputs);
}

static tn_status recompute(request *job) {
  return tn_recompute(CALL(job), job->outputs);
}

static tn_status check_gradients(request *job) {
  return tn_check_gradients(CALL(job), job->with_respect_to, job->check);
}

static tn_status call_with_rule(request *job) {
  callee *forward = &job->forward, *backward = &job->backward;
  *backward = (callee){forward->context, backward->function, job->inputs.count, job->inputs.count,
                       .twin = forward};
  return tn_custom_gradient(forward->context, function_of(forward), function_of(backward),
                            job->inputs, job->outputs);
}

static tn_status replay(request *job) {
  return tn_jit_call(job->jit, job->inputs, job->outputs);
}

static _Thread_local int nesting; /* of this thread's transformations and traces */

/* In the session. Gives a list of outputs and one of derivatives. `called` is the job's function.
 */
static PyObject *perform(transformation *transform, request *job, callee *called) {
  size_t room = (size_t)gradient_count(job) + 2 * (size_t)TN_MOST_OUTPUTS;
  if (job->jit && called->output_count != TN_ANY_COUNT) room = (size_t)called->output_count + 1;
  tn_tensor **results = malloc(room * sizeof *results);
  if (!results) return PyErr_NoMemory();
  job->outputs = results;
  job->derivatives = job->jit ? NULL : results + TN_MOST_OUTPUTS;
  tn_status status = TN_ERROR_INTERNAL;
  if (Py_EnterRecursiveCall(" in a transformation") == 0) {
    nesting++;
    (void)WORK(status = transform(job));
    nesting--;
    Py_LeaveRecursiveCall();
  }
  raise_again(called);
  raise_again(&job->backward);
  PyObject *lists = NULL;
  if (!PyErr_Occurred() && check_status(called->context, status)) {
    int count = transform == check_gradients ? 0 : called->output_count;
    PyObject *outputs = handles_for(job->outputs, count);
    lists = outputs
                ? Py_BuildValue("NN", outputs, handles_for(job->derivatives, job->derivative_count))
                : NULL;
  }
  free((void *)results);
  return lists;
}

static PyObject *transform(PyObject *Py_UNUSED(module), PyObject *arguments, PyObject *keywords) {
  static const struct {
    const char *name;
    transformation *perform;
  } known[] = {
      {"grad", take_gradients},
      {"vjp", pull_back},
      {"jvp", push_forward},
      {"vmap", batch},
      {"recompute", recompute},
      {"check_gradients", check_gradients},
      {"custom_gradient", call_with_rule},
  };
  static char *names[] = {"", "", "", "with_respect_to", "directions", "backward", "check", NULL};
  request job = {.forward.output_count = TN_ANY_COUNT, .backward.function = Py_None};
  PyObject *name, *result = NULL;
  if (PyArg_ParseTupleAndKeywords(
          arguments, keywords, "UOO&|O&O&O(ddi)", names, &name, &job.forward.function, to_list,
          &job.inputs, to_list, &job.with_respect_to, to_list, &job.directions,
          &job.backward.function, &job.check.step, &job.check.tolerance, &job.check.samples)) {
    size_t n = 0, count = sizeof known / sizeof *known;
    while (n < count && PyUnicode_CompareWithASCIIString(name, known[n].name) != 0) n++;
    if (n == count) PyErr_SetString(PyExc_TypeError, "there is no such transformation");
    job.forward.input_count = job.inputs.count;
    job.forward.context = n < count ? enter_session() : NULL;
    if (job.forward.context) result = leave_session(perform(known[n].perform, &job, &job.forward));
  }
  free_list(job.inputs);
  free_list(job.with_respect_to);
  free_list(job.directions);
  return result;
}

static PyObject *is_transforming(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  return PyBool_FromLong(nesting > 0);
}

/* ---- Host callbacks. A program knows one by its place in a list that each call brings, so that
 * the extension holds no reference that the garbage collector cannot see. */

static PyObject *observers; /* of the call under way in the session */
static int64_t showings;

static void show(void *user, const tn_array *value) {
  showings++;
  if (end_work(working_thread)) {
    is_in_host_callback = true;
    PyObject *observer = PySequence_GetItem(observers, (Py_ssize_t)user);
    if (observer) Py_XDECREF(PyObject_CallFunction(observer, "(N)", numpy_from(value)));
    Py_XDECREF(observer);
    is_in_host_callback = false;
  }
  begin_work();
}

static bool add_observer(tn_context *context, tn_tensor *tensor, PyObject *observer) {
  Py_ssize_t place = PyList_Size(observers);
  int64_t earlier = showings;
  tn_status status;
  bool is_added = PyList_Append(observers, observer) == 0 &&
                  WORK(status = tn_call_host(tensor, show, (void *)place)) &&
                  check_status(context, status);
  bool is_spent = is_added && showings != earlier; /* it was called at once, and is in no program */
  return is_spent ? PyList_SetSlice(observers, place, place + 1, NULL) == 0 : is_added;
}

static PyObject *call_host(PyObject *Py_UNUSED(module), PyObject *arguments) {
  tn_tensor *tensor;
  PyObject *observer;
  if (!PyArg_ParseTuple(arguments, "O&O", to_tensor, &tensor, &observer)) return NULL;
  tn_context *context = enter_session();
  if (!context) return NULL;
  bool is_alone = !observers;
  if (is_alone) observers = PyList_New(0);
  bool is_done = observers && add_observer(context, tensor, observer);
  if (is_alone) Py_CLEAR(observers);
  return leave_session(is_done ? Py_NewRef(Py_None) : NULL);
}

/* ---- jit */

typedef struct jit_object {
  PyObject base;
  tn_jit *jit;
  callee called; /* its function is set during a call */
} jit_object;

static PyTypeObject *jit_type;

static void release_jit(void *jit) {
  tn_jit_free(jit);
}

static void free_jit(PyObject *self) {
  release_soon(release_jit, ((jit_object *)self)->jit);
  free_instance(self);
}

/* In the session. */
static bool start_jit(jit_object *self, tn_context *context, PyObject *symbolic_axes) {
  int count = (int)PyTuple_Size(symbolic_axes);
  const char **words = calloc((size_t)count + 1, sizeof *words);
  if (!words) return PyErr_NoMemory();
  bool is_read = true;
  for (int n = 0; is_read && n < count; n++) {
    PyObject *item = instance_of(&PyUnicode_Type, PyTuple_GetItem(symbolic_axes, n));
    is_read = item && PyArg_Parse(item, "s", &words[n]);
  }
  self->called = (callee){context, .input_count = count, .output_count = TN_ANY_COUNT};
  if (is_read)
    self->jit = tn_jit_create(context, function_of(&self->called), (tn_jit_options){words});
  free((void *)words);
  return self->jit || raise_status(TN_ERROR_ARGUMENT, tn_error_message(context));
}

/* From the names of each input's symbolic axes. */
static PyObject *create_jit(PyObject *Py_UNUSED(module), PyObject *symbolic_axes) {
  tn_context *context = instance_of(&PyTuple_Type, symbolic_axes) ? enter_session() : NULL;
  if (!context) return NULL;
  PyObject *made = PyType_GenericAlloc(jit_type, 0);
  if (made && !start_jit((jit_object *)made, context, symbolic_axes)) Py_CLEAR(made);
  return leave_session(made);
}

static PyObject *call_jit(PyObject *object, PyObject *arguments) {
  jit_object *self = (jit_object *)object;
  request job = {.jit = self->jit};
  PyObject *function, *own_observers, *result = NULL;
  if (nesting > 0) return raise_status(TN_ERROR_ARGUMENT, "a jit within another is a plain call");
  if (PyArg_ParseTuple(arguments, "OO&O!", &function, to_list, &job.inputs, &PyList_Type,
                       &own_observers) &&
      enter_session()) {
    self->called.function = function;
    observers = own_observers;
    result = perform(replay, &job, &self->called);
    observers = NULL;
    leave_session(result);
  }
  free_list(job.inputs);
  return result;
}

bool add_transforms(PyObject *module) {
  static PyMethodDef functions[] = {
      {"transform", (PyCFunction)(void (*)(void))transform, METH_VARARGS | METH_KEYWORDS, NULL},
      {"is_transforming", is_transforming, METH_NOARGS, NULL},
      {"call_host", call_host, METH_VARARGS, NULL},
      {"create_jit", create_jit, METH_O, NULL},
      {0},
  };
  static PyMethodDef methods[] = {{"call", call_jit, METH_VARARGS, NULL}, {0}};
  PyType_Slot slots[] = {{Py_tp_dealloc, free_jit}, {Py_tp_methods, methods}, {0}};
  jit_type = add_type(module, "tenter._native.Jit", sizeof(jit_object), slots);
  return jit_type && PyModule_AddFunctions(module, functions) == 0;
}
