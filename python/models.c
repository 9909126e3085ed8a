/* Models. Each run takes a runner that no other thread has, so any number may run at once. */
#include <stdlib.h>

#include "binding.h"

enum { MOST_IDLE_RUNNERS = 64 };

typedef struct model_object {
  PyObject base;
  tn_model *model;
  tn_runner *idle[MOST_IDLE_RUNNERS]; /* guarded by the interpreter's lock */
  int idle_count;
} model_object;

static PyTypeObject *model_type;

tn_model *model_of(PyObject *object) {
  model_object *self = instance_of(model_type, object);
  return self ? self->model : NULL;
}

/* ---- Life */

static void free_model(PyObject *object) {
  model_object *self = (model_object *)object;
  while (self->idle_count > 0) tn_runner_free(self->idle[--self->idle_count]);
  tn_model_free(self->model);
  free_instance(object);
}

static bool read_model(tn_context *context, PyObject *source, tn_model **model) {
  bool is_path = !PyBytes_Check(source);
  PyObject *bytes = is_path ? NULL : Py_NewRef(source);
  if (is_path && !PyUnicode_FSConverter(source, &bytes)) return false;
  const char *content = PyBytes_AsString(bytes);
  size_t size_bytes = (size_t)PyBytes_Size(bytes);
  tn_status status;
  bool is_read = WORK(status = is_path ? tn_model_load(context, content, model)
                                       : tn_model_load_memory(context, content, size_bytes, model));
  Py_DECREF(bytes);
  return is_read && check_status(context, status);
}

static PyObject *load_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *source, *options;
  if (!PyArg_ParseTuple(arguments, "OO!", &source, &PyDict_Type, &options)) return NULL;
  tn_context *context = context_with(options);
  PyObject *made = context ? PyType_GenericAlloc(model_type, 0) : NULL;
  if (made && !read_model(context, source, &((model_object *)made)->model)) Py_CLEAR(made);
  tn_context_free(context);
  return made;
}

/* ---- Questions */

static PyObject *describe_axes(const tn_port *port) {
  if (port->rank < 0) return Py_NewRef(Py_None);
  PyObject *axes = PyList_New(0);
  for (int n = 0; axes && n < port->rank; n++) {
    const tn_axis *axis = &port->axes[n];
    bool is_free = axis->name && axis->min != axis->max;
    if (!append_new(axes, is_free ? text_from(axis->name) : PyLong_FromLongLong(axis->min))) {
      Py_CLEAR(axes);
    }
  }
  return axes;
}

static PyObject *ports(PyObject *self, PyObject *of_outputs) {
  const tn_port *(*port_at)(const tn_model *, int) =
      of_outputs == Py_True ? tn_model_output : tn_model_input;
  PyObject *rows = PyList_New(0);
  const tn_port *port;
  for (int n = 0; rows && (port = port_at(model_of(self), n)); n++) {
    if (!append_new(rows,
                    Py_BuildValue("NiNii", text_from(port->name), (int)port->dtype,
                                  describe_axes(port), port->is_sequence, port->is_optional))) {
      Py_CLEAR(rows);
    }
  }
  return rows;
}

static PyObject *describe(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  tn_context *context = context_with(NULL);
  const char *report;
  bool is_made =
      context && check_status(context, tn_model_describe(context, model_of(self), &report));
  PyObject *text = is_made ? text_from(report) : NULL;
  tn_context_free(context);
  return text;
}

/* ---- Compiling and running */

static PyObject *compile(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  tn_model *model = model_of(self);
  tn_context *context = context_with(NULL);
  tn_status status;
  bool is_compiled =
      context && WORK(status = tn_model_compile(context, model)) && check_status(context, status);
  tn_context_free(context);
  return is_compiled ? Py_NewRef(Py_None) : NULL;
}

static bool check_runner(const tn_runner *runner, tn_status status) {
  return status == TN_OK || raise_status(status, tn_runner_error_message(runner));
}

/* Those of a run's inputs that are on the GPU. */
typedef struct gpu_inputs {
  tn_gpu_input *items;
  int count;
} gpu_inputs;

static bool set_items(tn_runner *runner, const char *name, PyObject *given) {
  Py_ssize_t count = PyTuple_Size(given);
  tn_array *items = PyMem_Calloc((size_t)count + 1, sizeof *items);
  if (!items) return PyErr_NoMemory();
  bool is_set = true;
  for (Py_ssize_t n = 0; is_set && n < count; n++) {
    const loan *item = loan_of(PyTuple_GetItem(given, n));
    if (item) items[n] = item->array;
    is_set = item && ((loan_is_dense(item) && !item->is_on_gpu) ||
                      raise_formatted(TN_ERROR_ARGUMENT,
                                      "the items of \"%s\" must be in host memory", name));
  }
  is_set = is_set && check_runner(runner, tn_runner_copy_items(runner, name, items, count));
  PyMem_Free(items);
  return is_set;
}

/* The name and the loan last as long as `input` does. */
static bool set_input(tn_runner *runner, PyObject *input, gpu_inputs *left) {
  const char *name;
  PyObject *array;
  int converts;
  if (!PyArg_ParseTuple(input, "yOp", &name, &array, &converts)) return false;
  if (PyTuple_Check(array)) return set_items(runner, name, array);
  const loan *borrowed = loan_of(array);
  if (!borrowed) return false;
  if (!loan_is_dense(borrowed) || (borrowed->is_on_gpu && !left)) {
    return raise_formatted(TN_ERROR_ARGUMENT, "input \"%s\" must be row-major%s", name,
                           left ? "" : " and in host memory");
  }
  if (borrowed->is_on_gpu) {
    left->items[left->count++] = (tn_gpu_input){name, borrowed->array};
    return true;
  }
  return check_runner(runner, (converts ? tn_runner_copy_input : tn_runner_set_input)(
                                  runner, name, &borrowed->array));
}

static tn_runner *prepare_runner(PyObject *model, PyObject *inputs, gpu_inputs *left) {
  model_object *self = (model_object *)model;
  tn_runner *runner =
      self->idle_count > 0 ? self->idle[--self->idle_count] : tn_runner_create(self->model);
  if (!runner) return (tn_runner *)PyErr_NoMemory();
  for (Py_ssize_t n = 0; n < PyTuple_Size(inputs); n++) {
    PyObject *input = instance_of(&PyTuple_Type, PyTuple_GetItem(inputs, n));
    if (input && set_input(runner, input, left)) continue;
    hand_back_runner(model, runner);
    return NULL;
  }
  return runner;
}

tn_runner *take_runner(PyObject *model, PyObject *inputs) {
  bool are_fit = model_of(model) && instance_of(&PyTuple_Type, inputs);
  return are_fit ? prepare_runner(model, inputs, NULL) : NULL;
}

void hand_back_runner(PyObject *model, tn_runner *runner) {
  model_object *self = (model_object *)model;
  tn_runner_clear_inputs(runner);
  if (self->idle_count < MOST_IDLE_RUNNERS) {
    self->idle[self->idle_count++] = runner;
  } else {
    tn_runner_free(runner);
  }
}

/* An array, a list of them, or None. */
static PyObject *output_of(const tn_runner *runner, const tn_port *port, int index) {
  const tn_array *output = tn_runner_output(runner, index), *item;
  if (!port->is_sequence && !port->is_optional) return numpy_from(output);
  if (tn_array_element(output, 0) < 0) return Py_NewRef(Py_None);
  if (!port->is_sequence) return numpy_from(tn_runner_output_item(runner, index, 0));
  PyObject *items = PyList_New(0);
  for (int64_t n = 0; items && (item = tn_runner_output_item(runner, index, n)); n++) {
    if (!append_new(items, numpy_from(item))) Py_CLEAR(items);
  }
  return items;
}

static PyObject *run(PyObject *self, PyObject *inputs) {
  if (!instance_of(&PyTuple_Type, inputs)) return NULL;
  gpu_inputs left = {calloc((size_t)PyTuple_Size(inputs) + 1, sizeof *left.items), 0};
  if (!left.items) return PyErr_NoMemory();
  tn_runner *runner = prepare_runner(self, inputs, &left);
  tn_status status;
  bool has_run = runner && WORK(status = tn_runner_run_from_gpu(runner, left.items, left.count)) &&
                 check_runner(runner, status);
  free(left.items);
  if (!runner) return NULL;
  PyObject *outputs = has_run ? PyList_New(0) : NULL;
  for (int n = 0; outputs && tn_runner_output(runner, n); n++) {
    if (!append_new(outputs, output_of(runner, tn_model_output(model_of(self), n), n)))
      Py_CLEAR(outputs);
  }
  hand_back_runner(self, runner);
  return outputs;
}

bool add_models(PyObject *module) {
  static PyMethodDef functions[] = {{"load_model", load_model, METH_VARARGS, NULL}, {0}};
  static PyMethodDef methods[] = {
      {"ports", ports, METH_O, NULL},
      {"describe", describe, METH_NOARGS, NULL},
      {"compile", compile, METH_NOARGS, NULL},
      {"run", run, METH_O, NULL},
      {0},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, free_model}, {Py_tp_methods, methods}, {0}};
  model_type = add_type(module, "tenter._native.Model", sizeof(model_object), slots);
  return model_type && PyModule_AddFunctions(module, functions) == 0;
}
