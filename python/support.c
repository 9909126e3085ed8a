/* Errors as exceptions, and contexts from options. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "binding.h"

/* ---- Errors */

static PyObject *make_exception; /* tenter._errors.from_status */

PyObject *text_from(const char *string) {
  return PyUnicode_DecodeUTF8(string, (Py_ssize_t)strlen(string), "surrogateescape");
}

PyObject *raise_status(tn_status status, const char *message) {
  if (PyErr_Occurred()) return NULL;
  PyObject *error = PyObject_CallFunction(make_exception, "iy", (int)status, message);
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return NULL;
}

PyObject *raise_formatted(tn_status status, const char *format, ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return raise_status(status, message);
}

bool check_status(const tn_context *context, tn_status status) {
  return status == TN_OK || raise_status(status, tn_error_message(context));
}

/* ---- Objects */

bool append_new(PyObject *list, PyObject *item) {
  bool is_appended = item && PyList_Append(list, item) == 0;
  Py_XDECREF(item);
  return is_appended;
}

PyObject *imported(const char *module, const char *name) {
  PyObject *whole = PyImport_ImportModule(module);
  PyObject *part = whole ? PyObject_GetAttrString(whole, name) : NULL;
  Py_XDECREF(whole);
  return part;
}

/* ---- Contexts */

static bool set_option(tn_context *context, PyObject *name, PyObject *value) {
  PyObject *name_bytes = NULL, *value_bytes = NULL;
  bool is_set = false;
  if (PyUnicode_FSConverter(name, &name_bytes) && PyUnicode_FSConverter(value, &value_bytes)) {
    tn_status status =
        tn_set_option(context, PyBytes_AsString(name_bytes), PyBytes_AsString(value_bytes));
    is_set = check_status(context, status);
  }
  Py_XDECREF(name_bytes);
  Py_XDECREF(value_bytes);
  return is_set;
}

bool set_options(tn_context *context, PyObject *options) {
  PyObject *items = PyDict_Items(options);
  bool is_set = items != NULL;
  for (Py_ssize_t n = 0; is_set && n < PyList_Size(items); n++) {
    PyObject *item = PyList_GetItem(items, n);
    is_set = set_option(context, PyTuple_GetItem(item, 0), PyTuple_GetItem(item, 1));
  }
  Py_XDECREF(items);
  return is_set;
}

tn_context *context_with(PyObject *options) {
  tn_context *context = tn_context_create();
  tn_set_log(context, log_to_python, NULL);
  if (!context) {
    PyErr_NoMemory();
  } else if (*tn_error_message(context)) {
    raise_status(TN_ERROR_ARGUMENT, tn_error_message(context));
  } else if (!options || set_options(context, options)) {
    tn_set_interrupt(context, is_interrupted, NULL);
    return context;
  }
  tn_context_free(context);
  return NULL;
}

static PyObject *check_options(PyObject *Py_UNUSED(module), PyObject *options) {
  tn_context *context = context_with(options);
  if (!context) return NULL;
  tn_context_free(context);
  return Py_NewRef(Py_None);
}

static PyObject *inherited_option(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *name, *value;
  if (!PyArg_ParseTuple(arguments, "s", &name)) return NULL;
  tn_context *context = context_with(NULL);
  bool is_read = context && check_status(context, tn_get_option(context, name, &value));
  PyObject *text = is_read ? text_from(value) : NULL;
  tn_context_free(context);
  return text;
}

static PyObject *list_options(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  PyObject *rows = PyList_New(0);
  for (int n = 0; rows && tn_option_at(n); n++) {
    const tn_option *option = tn_option_at(n);
    PyObject *row =
        Py_BuildValue("ssss", option->name, option->values, option->default_value, option->help);
    if (!append_new(rows, row)) Py_CLEAR(rows);
  }
  return rows;
}

bool add_support(PyObject *module) {
  static PyMethodDef functions[] = {
      {"check_options", check_options, METH_O, NULL},
      {"inherited_option", inherited_option, METH_VARARGS, NULL},
      {"list_options", list_options, METH_NOARGS, NULL},
      {0},
  };
  make_exception = imported("tenter._errors", "from_status");
  return make_exception && PyModule_AddFunctions(module, functions) == 0 &&
         PyModule_AddStringConstant(module, "version", tn_version()) == 0;
}
