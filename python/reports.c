/* Reports, the inspections of models that make them, and the log. */
#include "binding.h"

typedef struct report_object {
  PyObject base;
  tn_report *report;
} report_object;

static PyTypeObject *report_type;

static void free_report(PyObject *self) {
  tn_report_free(((report_object *)self)->report);
  free_instance(self);
}

PyObject *report_from(tn_report *report) {
  report_object *made = (report_object *)PyType_GenericAlloc(report_type, 0);
  if (made) made->report = report;
  if (!made) tn_report_free(report);
  return (PyObject *)made;
}

static PyObject *first_failure(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  const char *name = tn_report_first_failure(((report_object *)self)->report);
  return name ? text_from(name) : Py_NewRef(Py_None);
}

static PyObject *report_text(PyObject *self, PyObject *arguments) {
  int format;
  if (!PyArg_ParseTuple(arguments, "i", &format)) return NULL;
  tn_context *context = context_with(NULL);
  const tn_report *report = ((report_object *)self)->report;
  const char *text;
  bool is_made = context && check_status(context, tn_report_text(context, report,
                                                                 (tn_report_format)format, &text));
  PyObject *made = is_made ? text_from(text) : NULL;
  tn_context_free(context);
  return made;
}

/* With no format, it is the failing case that is saved. */
static PyObject *save_report(PyObject *self, PyObject *arguments) {
  const char *path;
  int format = -1;
  if (!PyArg_ParseTuple(arguments, "y|i", &path, &format)) return NULL;
  tn_context *context = context_with(NULL);
  if (!context) return NULL;
  const tn_report *report = ((report_object *)self)->report;
  bool is_saved = check_status(
      context, format < 0 ? tn_report_save_case(context, report, path)
                          : tn_report_save(context, report, (tn_report_format)format, path));
  tn_context_free(context);
  return is_saved ? Py_NewRef(Py_None) : NULL;
}

static PyObject *inspect_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *model, *inputs;
  unsigned studies;
  if (!PyArg_ParseTuple(arguments, "OOI", &model, &inputs, &studies)) return NULL;
  tn_runner *runner = take_runner(model, inputs);
  if (!runner) return NULL;
  tn_report *report = NULL;
  tn_status status = TN_OK;
  bool is_made = WORK(status = tn_runner_inspect(runner, studies, &report)) && status == TN_OK;
  if (!is_made) {
    raise_status(status, tn_runner_error_message(runner));
    tn_report_free(report);
  }
  hand_back_runner(model, runner);
  return is_made ? report_from(report) : NULL;
}

static PyObject *list_model(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *model;
  int depth;
  if (!PyArg_ParseTuple(arguments, "Oi", &model, &depth)) return NULL;
  const tn_model *listed = model_of(model);
  tn_context *context = listed ? context_with(NULL) : NULL;
  const char *text = "";
  tn_status status = TN_OK;
  bool is_made = context && WORK(status = tn_model_list(context, listed, (tn_depth)depth, &text)) &&
                 check_status(context, status);
  PyObject *made = is_made ? text_from(text) : NULL;
  tn_context_free(context);
  return made;
}

/* The library cannot be unwound from here, so what the handler raises is only shown. */
void log_to_python(void *Py_UNUSED(user), tn_log_level level, const char *message) {
  PyGILState_STATE held = PyGILState_Ensure();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyObject *deliver = imported("tenter._log", "deliver");
  PyObject *result = deliver ? PyObject_CallFunction(deliver, "iy", (int)level, message) : NULL;
  if (!result) PyErr_WriteUnraisable(deliver);
  Py_XDECREF(result);
  Py_XDECREF(deliver);
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(held);
}

bool add_reports(PyObject *module) {
  static PyMethodDef functions[] = {
      {"inspect_model", inspect_model, METH_VARARGS, NULL},
      {"list_model", list_model, METH_VARARGS, NULL},
      {0},
  };
  static PyMethodDef methods[] = {
      {"first_failure", first_failure, METH_NOARGS, NULL},
      {"text", report_text, METH_VARARGS, NULL},
      {"save", save_report, METH_VARARGS, NULL},
      {0},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, free_report}, {Py_tp_methods, methods}, {0}};
  report_type = add_type(module, "tenter._native.Report", sizeof(report_object), slots);
  return report_type && PyModule_AddFunctions(module, functions) == 0;
}
