/* Exports of models, and of graphs of ATen operators. */
#include "binding.h"

static PyObject *export_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *object, *path;
  int emit;
  if (!PyArg_ParseTuple(arguments, "OiO&", &object, &emit, PyUnicode_FSConverter, &path)) {
    return NULL;
  }
  const tn_model *model = model_of(object);
  const char *name = PyBytes_AsString(path);
  tn_context *context = model ? context_with(NULL) : NULL;
  tn_status status;
  bool is_done = context && WORK(status = tn_model_export(context, model, (tn_emit)emit, name)) &&
                 check_status(context, status);
  tn_context_free(context);
  Py_DECREF(path);
  return is_done ? Py_NewRef(Py_None) : NULL;
}

/* The caller frees the result. */
static tn_array *arrays_of(PyObject *loans) {
  tn_array *arrays = PyMem_Calloc((size_t)PyTuple_Size(loans) + 1, sizeof *arrays);
  if (!arrays) return (tn_array *)PyErr_NoMemory();
  for (Py_ssize_t n = 0; n < PyTuple_Size(loans); n++) {
    const loan *borrowed = loan_of(PyTuple_GetItem(loans, n));
    if (borrowed && !borrowed->is_on_gpu && loan_is_dense(borrowed)) {
      arrays[n] = borrowed->array;
      continue;
    }
    PyMem_Free(arrays);
    return (tn_array *)raise_status(TN_ERROR_ARGUMENT, "a weight must be dense and in host memory");
  }
  return arrays;
}

static PyObject *export_aten(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *loans, *options, *path;
  const char *graph;
  int emit;
  if (!PyArg_ParseTuple(arguments, "sO!O!iO&", &graph, &PyTuple_Type, &loans, &PyDict_Type,
                        &options, &emit, PyUnicode_FSConverter, &path)) {
    return NULL;
  }
  const char *name = PyBytes_AsString(path);
  int count = (int)PyTuple_Size(loans);
  tn_array *values = arrays_of(loans);
  tn_context *context = values ? context_with(options) : NULL;
  tn_status status;
  bool is_done =
      context &&
      WORK(status = tn_aten_export(context, graph, values, count, (tn_emit)emit, name)) &&
      check_status(context, status);
  tn_context_free(context);
  PyMem_Free(values);
  Py_DECREF(path);
  return is_done ? Py_NewRef(Py_None) : NULL;
}

bool add_exports(PyObject *module) {
  static PyMethodDef functions[] = {
      {"export_model", export_model, METH_VARARGS, NULL},
      {"export_aten", export_aten, METH_VARARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions) == 0;
}
