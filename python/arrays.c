/* Other libraries' arrays: borrowed through DLPack or the buffer protocol, and made for NumPy. */
#include "binding.h"
#include "dlpack.h"

/* At most one of the three owners is set. */
typedef struct loan_object {
  PyObject base;
  loan borrowed;
  Py_buffer buffer;
  dlpack_managed *managed;
  dlpack_old_managed *old_managed;
} loan_object;

static PyTypeObject *loan_type;

PyObject *tuple_from(const int64_t *numbers, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int n = 0; tuple && n < count; n++) {
    PyObject *number = PyLong_FromLongLong(numbers[n]);
    if (!number || PyTuple_SetItem(tuple, n, number) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

void set_dense_strides(int64_t *strides, const int64_t *lengths, int rank) {
  uint64_t stride = 1; /* may wrap if there are no elements */
  for (int axis = rank - 1; axis >= 0; axis--) {
    strides[axis] = (int64_t)stride;
    stride *= (uint64_t)lengths[axis];
  }
}

/* ---- Loans */

const loan *loan_of(PyObject *object) {
  loan_object *self = instance_of(loan_type, object);
  return self ? &self->borrowed : NULL;
}

bool loan_is_dense(const loan *borrowed) {
  if (tn_array_count(&borrowed->array) == 0) return true;
  int64_t expected = 1;
  for (int axis = borrowed->array.rank - 1; axis >= 0; axis--) {
    if (borrowed->lengths[axis] > 1 && borrowed->strides[axis] != expected) return false;
    expected *= borrowed->lengths[axis];
  }
  return true;
}

/* A deleter may run Python code, which must not see an exception that is on its way up. */
static void free_loan(PyObject *object) {
  loan_object *self = (loan_object *)object;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyBuffer_Release(&self->buffer);
  if (self->managed && self->managed->deleter) self->managed->deleter(self->managed);
  if (self->old_managed && self->old_managed->deleter)
    self->old_managed->deleter(self->old_managed);
  PyErr_Restore(type, value, traceback);
  free_instance(object);
}

/* Takes the array's lengths, and its strides if there are any. */
static bool lay_out(loan *borrowed, tn_array array, const int64_t *strides) {
  if (array.rank > TN_MAX_RANK) {
    return raise_formatted(TN_ERROR_UNSUPPORTED, "the array has %d axes, and %d is the most",
                           array.rank, TN_MAX_RANK);
  }
  if (tn_array_count(&array) < 0) return raise_status(TN_ERROR_ARGUMENT, "no array has that shape");
  set_dense_strides(borrowed->strides, array.shape, array.rank);
  for (int axis = 0; axis < array.rank; axis++) {
    borrowed->lengths[axis] = array.shape[axis];
    if (strides) borrowed->strides[axis] = strides[axis];
  }
  borrowed->array = array;
  borrowed->array.shape = borrowed->lengths;
  return true;
}

static bool take_buffer(loan_object *self, PyObject *array, tn_dtype dtype) {
  _Static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "a buffer's shape serves as an array's");
  Py_buffer *view = &self->buffer;
  if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS) != 0) return false;
  if ((size_t)view->itemsize != tn_dtype_size(dtype)) {
    return raise_status(TN_ERROR_ARGUMENT, "the elements are not of the dtype's size");
  }
  return lay_out(&self->borrowed,
                 (tn_array){dtype, view->ndim, (const int64_t *)view->shape, view->buf}, NULL);
}

static bool take_tensor(loan *borrowed, const dlpack_tensor *tensor) {
  borrowed->is_on_gpu = tensor->device_kind == DLPACK_CUDA;
  if (borrowed->is_on_gpu && tensor->device_number != 0) {
    return raise_formatted(TN_ERROR_UNSUPPORTED,
                           "the array is on GPU %d, and Tenter uses GPU 0; choose which that is "
                           "with CUDA_VISIBLE_DEVICES",
                           tensor->device_number);
  }
  if (tensor->device_kind < DLPACK_CPU || tensor->device_kind > DLPACK_PINNED) {
    return raise_formatted(TN_ERROR_UNSUPPORTED,
                           "the array is on DLPack's device type %d, neither the CPU nor CUDA",
                           tensor->device_kind);
  }
  for (tn_dtype dtype = TN_BOOL; dtype <= TN_F64 && tensor->lanes == 1; dtype++) {
    if (dlpack_kind_of(dtype) != tensor->kind || 8 * tn_dtype_size(dtype) != tensor->bits) continue;
    const char *first = tensor->data ? (const char *)tensor->data + tensor->offset_bytes : NULL;
    return lay_out(borrowed, (tn_array){dtype, tensor->rank, tensor->shape, first},
                   tensor->strides);
  }
  return raise_formatted(TN_ERROR_ARGUMENT, "Tenter has no dtype for DLPack's kind %d of %d bits",
                         tensor->kind, tensor->bits * tensor->lanes);
}

static bool take_capsule(loan_object *self, PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, DLPACK_OLD_CAPSULE)) {
    self->old_managed = PyCapsule_GetPointer(capsule, DLPACK_OLD_CAPSULE);
    PyCapsule_SetName(capsule, DLPACK_USED(DLPACK_OLD_CAPSULE));
    return take_tensor(&self->borrowed, &self->old_managed->tensor);
  }
  if (!PyCapsule_IsValid(capsule, DLPACK_CAPSULE)) {
    return raise_status(TN_ERROR_ARGUMENT, "__dlpack__ gave no DLPack capsule, or a used one");
  }
  self->managed = PyCapsule_GetPointer(capsule, DLPACK_CAPSULE);
  PyCapsule_SetName(capsule, DLPACK_USED(DLPACK_CAPSULE));
  if (self->managed->major == DLPACK_MAJOR) {
    return take_tensor(&self->borrowed, &self->managed->tensor);
  }
  return raise_formatted(TN_ERROR_UNSUPPORTED, "DLPack %u is not supported", self->managed->major);
}

static PyObject *borrow_buffer(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *array;
  int dtype;
  if (!PyArg_ParseTuple(arguments, "Oi", &array, &dtype)) return NULL;
  PyObject *made = PyType_GenericAlloc(loan_type, 0);
  if (made && !take_buffer((loan_object *)made, array, (tn_dtype)dtype)) Py_CLEAR(made);
  return made;
}

static PyObject *borrow_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
  PyObject *made = PyType_GenericAlloc(loan_type, 0);
  if (made && !take_capsule((loan_object *)made, capsule)) Py_CLEAR(made);
  return made;
}

static PyObject *layout(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  const loan *borrowed = loan_of(self);
  return Py_BuildValue("NN", tuple_from(borrowed->lengths, borrowed->array.rank),
                       tuple_from(borrowed->strides, borrowed->array.rank));
}

static PyObject *is_dense(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  return PyBool_FromLong(loan_is_dense(loan_of(self)));
}

static PyObject *is_on_gpu(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  return PyBool_FromLong(loan_of(self)->is_on_gpu);
}

/* ---- NumPy */

PyObject *numpy_from(const tn_array *array) {
  static PyObject *from_bytes;
  if (!from_bytes) from_bytes = imported("tenter._arrays", "from_bytes");
  if (!from_bytes) return NULL;
  Py_ssize_t size_bytes = tn_array_count(array) * (Py_ssize_t)tn_dtype_size(array->dtype);
  return PyObject_CallFunction(from_bytes, "NiN",
                               PyByteArray_FromStringAndSize(array->data, size_bytes),
                               (int)array->dtype, tuple_from(array->shape, array->rank));
}

static bool add_dtype_names(PyObject *module) {
  PyObject *names = PyList_New(0);
  for (tn_dtype dtype = TN_BOOL; names && tn_dtype_name(dtype); dtype++) {
    if (!append_new(names, text_from(tn_dtype_name(dtype)))) Py_CLEAR(names);
  }
  bool is_added = names && PyModule_AddObjectRef(module, "dtype_names", names) == 0;
  Py_XDECREF(names);
  return is_added;
}

bool add_arrays(PyObject *module) {
  static PyMethodDef functions[] = {
      {"borrow_buffer", borrow_buffer, METH_VARARGS, NULL},
      {"borrow_capsule", borrow_capsule, METH_O, NULL},
      {0},
  };
  static PyMethodDef methods[] = {
      {"layout", layout, METH_NOARGS, NULL},
      {"is_on_gpu", is_on_gpu, METH_NOARGS, NULL},
      {"is_dense", is_dense, METH_NOARGS, NULL},
      {0},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, free_loan}, {Py_tp_methods, methods}, {0}};
  loan_type = add_type(module, "tenter._native.Loan", sizeof(loan_object), slots);
  return loan_type && PyModule_AddFunctions(module, functions) == 0 && add_dtype_names(module);
}
