/* Handles of tensors, and the ways in and out for their elements. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "dlpack.h"
#include "session.h"

typedef struct handle {
  PyObject base;
  tn_tensor *tensor; /* kept */
  const void *lent;  /* the elements, if the handle was made to show them to the host */
  Py_ssize_t lent_bytes;
} handle;

static PyTypeObject *handle_type;

/* ---- Handles */

static void release_tensor(void *tensor) {
  tn_release(tensor);
}

static void free_handle(PyObject *self) {
  release_soon(release_tensor, ((handle *)self)->tensor);
  free_instance(self);
}

static bool check_tensor(const tn_tensor *tensor) {
  if (!tensor) return raise_status(TN_ERROR_ARGUMENT, "no tensor was given");
  return check_status(tn_context_of(tensor), tn_check(tensor));
}

PyObject *handle_for(tn_tensor *tensor) {
  handle *made = check_tensor(tensor) ? (handle *)PyType_GenericAlloc(handle_type, 0) : NULL;
  if (made) made->tensor = tn_keep(tensor);
  return (PyObject *)made;
}

PyObject *handles_for(tn_tensor *const *tensors, int count) {
  PyObject *list = PyList_New(0);
  for (int n = 0; list && n < count; n++) {
    if (!append_new(list, handle_for(tensors[n]))) Py_CLEAR(list);
  }
  return list;
}

tn_tensor *tensor_of(PyObject *object) {
  handle *self = instance_of(handle_type, object);
  return self ? self->tensor : NULL;
}

int to_tensor(PyObject *object, void *tensor) {
  *(tn_tensor **)tensor = tensor_of(object);
  return *(tn_tensor **)tensor != NULL;
}

int to_list(PyObject *handles, void *list) {
  if (!instance_of(&PyTuple_Type, handles)) return false;
  Py_ssize_t count = PyTuple_Size(handles);
  tn_tensor **items = count < INT_MAX ? calloc((size_t)count + 1, sizeof *items) : NULL;
  if (!items) return PyErr_NoMemory() != NULL;
  *(tn_list *)list = (tn_list){items, (int)count};
  for (Py_ssize_t n = 0; n < count; n++) {
    PyObject *item = PyTuple_GetItem(handles, n);
    items[n] = item == Py_None ? NULL : tensor_of(item);
    if (item != Py_None && !items[n]) return false;
  }
  return true;
}

void free_list(tn_list list) {
  free((void *)list.items);
}

/* ---- Questions */

static PyObject *describe(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  const tn_tensor *tensor = tensor_of(self);
  if (!enter_session()) return NULL;
  tn_shape shape = tn_shape_of(tensor);
  return leave_session(Py_BuildValue("iNs", (int)tn_dtype_of(tensor),
                                     tuple_from(shape.dims, shape.rank), tn_device_of(tensor)));
}

/* ---- In */

static void release_object(void *object) {
  Py_DECREF((PyObject *)object);
}

static void end_loan(void *object) {
  release_later(release_object, object);
}

/* The memory from the loan's lowest element to its highest, as a vector. */
static bool find_span(const loan *borrowed, tn_array *span, int64_t *length) {
  int64_t lowest = 0, highest = 0, item_bytes = (int64_t)tn_dtype_size(borrowed->array.dtype);
  bool overflows = false;
  for (int axis = 0; axis < borrowed->array.rank; axis++) {
    int64_t reach, *end = borrowed->strides[axis] < 0 ? &lowest : &highest;
    overflows |=
        __builtin_mul_overflow(borrowed->lengths[axis] - 1, borrowed->strides[axis], &reach);
    overflows |= __builtin_add_overflow(*end, reach, end);
  }
  if (overflows || lowest < INT64_MIN / 32 || highest > INT64_MAX / 32) {
    return raise_status(TN_ERROR_ARGUMENT, "no array has those strides");
  }
  *length = highest - lowest + 1;
  *span = (tn_array){borrowed->array.dtype, 1, length,
                     (const char *)borrowed->array.data + lowest * item_bytes};
  return true;
}

/* A loan that is not dense gives its span, for the caller to make a view of. */
static PyObject *wrap(PyObject *Py_UNUSED(module), PyObject *object) {
  const loan *borrowed = loan_of(object);
  if (!borrowed) return NULL;
  tn_array array = borrowed->array;
  int64_t length;
  if (!loan_is_dense(borrowed) && !find_span(borrowed, &array, &length)) return NULL;
  tn_context *context = enter_session();
  if (!context) return NULL;
  Py_INCREF(object);
  const char *device = borrowed->is_on_gpu ? "cuda" : NULL;
  tn_tensor *made;
  bool is_made = WORK(made = tn_wrap_on(context, device, &array, end_loan, object));
  return leave_session(is_made ? handle_for(made) : NULL);
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *object) {
  const loan *borrowed = loan_of(object);
  if (!borrowed) return NULL;
  if (borrowed->is_on_gpu || !loan_is_dense(borrowed)) {
    return raise_status(TN_ERROR_ARGUMENT, "only a dense array in host memory can be copied");
  }
  tn_context *context = enter_session();
  if (!context) return NULL;
  tn_tensor *made;
  bool is_made = WORK(made = tn_from_array(context, &borrowed->array));
  return leave_session(is_made ? handle_for(made) : NULL);
}

/* ---- Out */

static PyObject *evaluate(PyObject *Py_UNUSED(module), PyObject *handles) {
  tn_list tensors = {0};
  tn_context *context = to_list(handles, &tensors) ? enter_session() : NULL;
  tn_status status;
  bool is_done =
      context && WORK(status = tn_evaluate(context, tensors)) && check_status(context, status);
  free_list(tensors);
  return context ? leave_session(is_done ? Py_NewRef(Py_None) : NULL) : NULL;
}

static PyObject *format(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  tn_tensor *tensor = tensor_of(self);
  if (!enter_session()) return NULL;
  const char *text;
  return leave_session(WORK(text = tn_format(tensor)) ? text_from(text) : NULL);
}

/* In the session. NULL if anything was raised. */
static tn_tensor *lend(tn_tensor *tensor, const void **elements) {
  tn_tensor *keeper;
  return WORK(keeper = tn_lend(tensor, elements)) && check_tensor(keeper) ? keeper : NULL;
}

static bool is_on_gpu(const tn_tensor *tensor) {
  return strcmp(tn_device_of(tensor), "cuda") == 0;
}

static bool is_on_host(const tn_tensor *tensor) {
  return !is_on_gpu(tensor) && strcmp(tn_device_of(tensor), "opencl") != 0;
}

static Py_ssize_t size_of(const tn_tensor *tensor) {
  return tn_element_count(tensor) * (Py_ssize_t)tn_dtype_size(tn_dtype_of(tensor));
}

static PyObject *read_from_gpu(tn_tensor *keeper) {
  size_t size_bytes = (size_t)size_of(keeper);
  PyObject *bytes = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)size_bytes);
  if (!bytes) return NULL;
  char *room = PyByteArray_AsString(bytes);
  tn_status status;
  if (!WORK(status = tn_read(keeper, room, size_bytes)) ||
      !check_status(tn_context_of(keeper), status)) {
    Py_CLEAR(bytes);
  }
  return bytes;
}

/* An object with the buffer protocol: the tensor's own memory, or a copy of what is on a GPU. */
static PyObject *elements(PyObject *self, PyObject *Py_UNUSED(arguments)) {
  if (!enter_session()) return NULL;
  const void *first;
  tn_tensor *keeper = lend(tensor_of(self), &first);
  if (!keeper || !is_on_host(keeper)) return leave_session(keeper ? read_from_gpu(keeper) : NULL);
  handle *made = (handle *)handle_for(keeper);
  if (made) {
    made->lent = first ? first : "";
    made->lent_bytes = size_of(keeper);
  }
  return leave_session((PyObject *)made);
}

static int fill_buffer(PyObject *object, Py_buffer *view, int flags) {
  const handle *self = (handle *)object;
  return PyBuffer_FillInfo(view, object, (void *)(self->lent ? self->lent : ""), self->lent_bytes,
                           true, flags);
}

/* ---- DLPack. A consumer gets one of the two forms, and calls its deleter on any thread. */

typedef struct export {
  dlpack_managed managed;
  dlpack_old_managed old_managed;
  tn_tensor *keeper;
  int64_t lengths[TN_MAX_RANK], strides[TN_MAX_RANK];
}
export;

static void end_export(export *done) {
  release_later(release_tensor, done->keeper);
  free(done);
}

static void delete_managed(dlpack_managed *self) {
  end_export(self->owner);
}

static void delete_old_managed(dlpack_old_managed *self) {
  end_export(self->owner);
}

static void free_capsule(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, DLPACK_CAPSULE)) {
    delete_managed(PyCapsule_GetPointer(capsule, DLPACK_CAPSULE));
  } else if (PyCapsule_IsValid(capsule, DLPACK_OLD_CAPSULE)) {
    delete_old_managed(PyCapsule_GetPointer(capsule, DLPACK_OLD_CAPSULE));
  }
}

static export *make_export(tn_tensor *keeper, const void *first, uint64_t flags) {
  export *made = calloc(1, sizeof *made);
  if (!made) return (export *)PyErr_NoMemory();
  tn_dtype dtype = tn_dtype_of(keeper);
  dlpack_tensor tensor = {(void *)first,
                          is_on_gpu(keeper) ? DLPACK_CUDA : DLPACK_CPU,
                          .rank = tn_rank(keeper),
                          .kind = dlpack_kind_of(dtype),
                          .bits = (uint8_t)(8 * tn_dtype_size(dtype)),
                          .lanes = 1,
                          .shape = made->lengths,
                          .strides = made->strides};
  for (int axis = 0; axis < tensor.rank; axis++) made->lengths[axis] = tn_dim(keeper, axis);
  set_dense_strides(made->strides, made->lengths, tensor.rank);
  made->managed = (dlpack_managed){DLPACK_MAJOR, 0, made, delete_managed, flags, tensor};
  made->old_managed = (dlpack_old_managed){tensor, made, delete_old_managed};
  made->keeper = tn_keep(keeper);
  return made;
}

static PyObject *to_capsule(PyObject *self, PyObject *arguments) {
  int is_versioned, is_copy;
  if (!PyArg_ParseTuple(arguments, "pp", &is_versioned, &is_copy) || !enter_session()) return NULL;
  const void *first;
  tn_tensor *keeper = lend(tensor_of(self), &first);
  uint64_t flags = is_copy ? DLPACK_IS_COPY : DLPACK_READ_ONLY;
  export *made = keeper ? make_export(keeper, first, flags) : NULL;
  if (!made) return leave_session(NULL);
  PyObject *capsule = is_versioned
                          ? PyCapsule_New(&made->managed, DLPACK_CAPSULE, free_capsule)
                          : PyCapsule_New(&made->old_managed, DLPACK_OLD_CAPSULE, free_capsule);
  if (!capsule) end_export(made);
  return leave_session(capsule);
}

bool add_tensors(PyObject *module) {
  static PyMethodDef functions[] = {
      {"wrap", wrap, METH_O, NULL},
      {"copy", copy, METH_O, NULL},
      {"evaluate", evaluate, METH_O, NULL},
      {0},
  };
  static PyMethodDef methods[] = {
      {"describe", describe, METH_NOARGS, NULL},
      {"format", format, METH_NOARGS, NULL},
      {"elements", elements, METH_NOARGS, NULL},
      {"to_capsule", to_capsule, METH_VARARGS, NULL},
      {0},
  };
  PyType_Slot slots[] = {
      {Py_tp_dealloc, free_handle}, {Py_tp_methods, methods}, {Py_bf_getbuffer, fill_buffer}, {0}};
  handle_type = add_type(module, "tenter._native.Handle", sizeof(handle), slots);
  return handle_type && PyModule_AddFunctions(module, functions) == 0;
}
