/* The job of distributed.h. Its collectives are in the table of operations. */
#include "session.h"

static PyObject *world_join(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  tn_context *context = enter_session();
  if (!context) return NULL;
  tn_status status;
  bool is_done = WORK(status = tn_world_join(context)) && check_status(context, status);
  return leave_session(is_done ? Py_NewRef(Py_None) : NULL);
}

static PyObject *world_standing(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  return Py_BuildValue("ii", tn_world_rank(), tn_world_size());
}

static PyObject *world_split(PyObject *Py_UNUSED(module), PyObject *arguments) {
  long long rows;
  tn_context *context = PyArg_ParseTuple(arguments, "L", &rows) ? enter_session() : NULL;
  if (!context) return NULL;
  int64_t first = 0, count = 0;
  tn_status status;
  bool is_done =
      WORK(status = tn_world_split(context, rows, &first, &count)) && check_status(context, status);
  return leave_session(is_done ? Py_BuildValue("LL", (long long)first, (long long)count) : NULL);
}

bool add_world(PyObject *module) {
  static PyMethodDef functions[] = {
      {"world_join", world_join, METH_NOARGS, NULL},
      {"world_standing", world_standing, METH_NOARGS, NULL},
      {"world_split", world_split, METH_VARARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions) == 0;
}
