/* A Python function as the oracle of a program of ATen operators. Elements cross as copies, so that
 * nothing in Python is left pointing into the library's memory. */
#include <string.h>

#include "binding.h"

static Py_ssize_t size_of(const tn_array *array) {
  return (Py_ssize_t)tn_array_count(array) * (Py_ssize_t)tn_dtype_size(array->dtype);
}

/* Each is (dtype, shape, elements), where an output has no elements; or None if it is skipped. */
static PyObject *describe_arrays(const tn_array *arrays, int count, bool with_elements) {
  PyObject *rows = PyList_New(0);
  for (const tn_array *next = arrays; rows && next < arrays + count; next++) {
    PyObject *row =
        next->rank < 0 ? Py_NewRef(Py_None)
                       : Py_BuildValue("iNN", (int)next->dtype, tuple_from(next->shape, next->rank),
                                       PyByteArray_FromStringAndSize(
                                           next->data, with_elements ? size_of(next) : 0));
    if (!append_new(rows, row)) Py_CLEAR(rows);
  }
  return rows;
}

static bool take_results(PyObject *results, const tn_array *outputs, int count) {
  for (int n = 0; n < count; n++) {
    if (outputs[n].rank < 0) continue;
    PyObject *item = PyList_GetItem(results, n);
    char *bytes;
    Py_ssize_t size_bytes;
    if (!item || PyBytes_AsStringAndSize(item, &bytes, &size_bytes) != 0) return false;
    if (size_bytes != size_of(&outputs[n])) {
      return raise_status(TN_ERROR_ARGUMENT, "the oracle's result has the wrong size");
    }
    if (size_bytes > 0) memcpy((void *)outputs[n].data, bytes, (size_t)size_bytes);
  }
  return true;
}

/* An exception stays set, and ends the work. */
tn_status ask_python_oracle(void *user, const char *call, int is_wide, const tn_array *inputs,
                            int input_count, const tn_array *outputs, int output_count) {
  const python_oracle *oracle = user;
  PyGILState_STATE held = PyGILState_Ensure();
  PyObject *results =
      PyErr_Occurred()
          ? NULL
          : PyObject_CallFunction(oracle->function, "siONN", call, is_wide, oracle->sizes,
                                  describe_arrays(inputs, input_count, true),
                                  describe_arrays(outputs, output_count, false));
  tn_status status = results == Py_None ? TN_ERROR_UNSUPPORTED : TN_ERROR_CANCELLED;
  if (results && results != Py_None && take_results(results, outputs, output_count)) status = TN_OK;
  Py_XDECREF(results);
  PyGILState_Release(held);
  return status;
}
