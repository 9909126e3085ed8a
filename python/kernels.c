/* The device API and users' kernels, in the session's context. Each object is a _native.Owned,
 * which keeps alive what it was made from. */
#include <stdlib.h>

#include "session.h"

typedef enum owned_kind { DEVICE, BUFFER, STREAM, EVENT, KERNEL, LIBRARY } owned_kind;

/* Python's objects die in any order, so these are counted apart from them. */
typedef struct resource {
  owned_kind kind;
  void *object;
  struct resource *device; /* NULL for a device or a kernel */
  int holders;
} resource;

typedef struct owned {
  PyObject base;
  resource *held;
} owned;

static PyTypeObject *owned_type;
static int pending_callbacks; /* guarded by the interpreter's lock */

/* An interpreter that is ending stops the threads of callbacks, so nothing may wait for those. */
static void release_resource(void *pointer) {
  resource *gone = pointer;
  if (!gone || --gone->holders > 0 || (pending_callbacks && !Py_IsInitialized())) return;
  PyThreadState *thread = PyEval_SaveThread(); /* a callback that this waits for needs the lock */
  switch (gone->kind) {
    case DEVICE: tn_device_close(gone->object); break;
    case BUFFER: tn_buffer_free(gone->object); break;
    case STREAM: tn_stream_free(gone->object); break;
    case EVENT: tn_event_free(gone->object); break;
    case KERNEL: tn_kernel_free(gone->object); break;
    case LIBRARY: tn_library_free(gone->object); break;
  }
  PyEval_RestoreThread(thread);
  release_resource(gone->device);
  free(gone);
}

static void free_owned(PyObject *self) {
  release_soon(release_resource, ((owned *)self)->held);
  free_instance(self);
}

static resource *resource_of(PyObject *object, owned_kind kind) {
  const owned *self = instance_of(owned_type, object);
  if (self && self->held->kind == kind) return self->held;
  return self ? (void *)PyErr_Format(PyExc_TypeError, "an object of the wrong kind was given")
              : NULL;
}

/* Converters for "O&". */
#define CONVERTER(name, kind)                                          \
  static int name(PyObject *object, void *result) {                    \
    return (*(resource **)result = resource_of(object, kind)) != NULL; \
  }
CONVERTER(to_device, DEVICE)
CONVERTER(to_buffer, BUFFER)
CONVERTER(to_stream, STREAM)
CONVERTER(to_event, EVENT)
CONVERTER(to_kernel, KERNEL)
CONVERTER(to_library, LIBRARY)

/* Enters the session, and makes a call that gives a status. If that is true, the caller leaves. */
#define CALL(call) \
  ((context = enter_session()) && check_call(context, WORK(status = (call)), &status))

static bool check_call(tn_context *context, bool has_run, const tn_status *status) {
  if (has_run && check_status(context, *status)) return true;
  leave_session(NULL);
  return false;
}

#define WITH_STATUS           \
  tn_context *context = NULL; \
  tn_status status = TN_OK

static PyObject *leave_with_none(void) {
  return leave_session(Py_NewRef(Py_None));
}

/* Without memory for that, the object is left to its device or its context. */
static PyObject *leave_with(owned_kind kind, void *object, resource *device) {
  resource *held = malloc(sizeof *held);
  owned *made = held ? (owned *)PyType_GenericAlloc(owned_type, 0) : NULL;
  if (!made) {
    free(held);
    return leave_session(PyErr_NoMemory());
  }
  *held = (resource){kind, object, device, 1};
  made->held = held;
  if (device) device->holders++;
  return leave_session((PyObject *)made);
}

/* ---- Devices and buffers */

static PyObject *row_of(const tn_device_info *is) {
  return Py_BuildValue("(szssLLiiiNI)", is->driver, is->unavailable, is->name, is->architecture,
                       (long long)is->memory_bytes, (long long)is->shared_bytes, is->processors,
                       is->warp_size, is->vector_bytes, PyBool_FromLong(is->shares_host_memory),
                       (unsigned)is->scalar_dtypes);
}

static PyObject *list_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  tn_context *context = enter_session();
  if (!context) return NULL;
  PyObject *list = PyList_New(0);
  const tn_device_info *is;
  for (int n = 0; list && (is = tn_device_info_at(context, n)); n++) {
    if (!append_new(list, row_of(is))) Py_CLEAR(list);
  }
  return leave_session(list);
}

static PyObject *open_device(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  WITH_STATUS;
  tn_device *made = NULL;
  return CALL(tn_device_open(context, &made)) ? leave_with(DEVICE, made, NULL) : NULL;
}

static PyObject *describe_device(PyObject *Py_UNUSED(module), PyObject *device) {
  WITH_STATUS;
  const resource *on = resource_of(device, DEVICE);
  const tn_device_info *is = NULL;
  return on && CALL((is = tn_device_info_of(on->object)) ? TN_OK : TN_ERROR_DEVICE)
             ? leave_session(row_of(is))
             : NULL;
}

static PyObject *device_barrier(PyObject *Py_UNUSED(module), PyObject *device) {
  WITH_STATUS;
  const resource *on = resource_of(device, DEVICE);
  return on && CALL(tn_device_barrier(on->object)) ? leave_with_none() : NULL;
}

static PyObject *create_buffer(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *on;
  int dtype, is_pinned;
  long long count;
  tn_buffer *made = NULL;
  if (!PyArg_ParseTuple(arguments, "O&iLp", to_device, &on, &dtype, &count, &is_pinned))
    return NULL;
  if (!CALL(tn_buffer_create(on->object, (tn_dtype)dtype, count, (tn_memory)is_pinned, &made)))
    return NULL;
  return leave_with(BUFFER, made, on);
}

static PyObject *view_buffer(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *whole;
  int dtype;
  long long offset_bytes, count;
  tn_buffer *made = NULL;
  if (!PyArg_ParseTuple(arguments, "O&LiL", to_buffer, &whole, &offset_bytes, &dtype, &count))
    return NULL;
  if (!CALL(tn_buffer_view(whole->object, offset_bytes, (tn_dtype)dtype, count, &made)))
    return NULL;
  return leave_with(BUFFER, made, whole->device);
}

static PyObject *buffer_address(PyObject *Py_UNUSED(module), PyObject *buffer) {
  const resource *of = resource_of(buffer, BUFFER);
  return of ? PyLong_FromVoidPtr(tn_buffer_data(of->object)) : NULL;
}

static PyObject *transfer(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *buffer;
  Py_buffer host;
  int reads;
  PyObject *array;
  if (!PyArg_ParseTuple(arguments, "O&Op", to_buffer, &buffer, &array, &reads)) return NULL;
  if (PyObject_GetBuffer(array, &host, reads ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0) return NULL;
  bool is_done = CALL(reads ? tn_buffer_read(buffer->object, host.buf, (size_t)host.len)
                            : tn_buffer_write(buffer->object, host.buf, (size_t)host.len));
  PyBuffer_Release(&host);
  return is_done ? leave_with_none() : NULL;
}

/* ---- Streams and events */

static PyObject *create_stream(PyObject *Py_UNUSED(module), PyObject *device) {
  WITH_STATUS;
  resource *on = resource_of(device, DEVICE);
  tn_stream *made = NULL;
  return on && CALL(tn_stream_create(on->object, &made)) ? leave_with(STREAM, made, on) : NULL;
}

static PyObject *synchronize_stream(PyObject *Py_UNUSED(module), PyObject *stream) {
  WITH_STATUS;
  const resource *of = resource_of(stream, STREAM);
  return of && CALL(tn_stream_synchronize(of->object)) ? leave_with_none() : NULL;
}

static PyObject *stream_copy(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *stream, *to, *from;
  long long n[4] = {0};
  if (!PyArg_ParseTuple(arguments, "O&O&O&|LLLL", to_stream, &stream, to_buffer, &to, to_buffer,
                        &from, n, n + 1, n + 2, n + 3))
    return NULL;
  bool is_whole = PyTuple_Size(arguments) == 3;
  tn_rows rows = {n[0], n[1], n[2], n[3]};
  if (!CALL(is_whole ? tn_stream_copy(stream->object, to->object, from->object)
                     : tn_stream_copy_rows(stream->object, to->object, from->object, rows)))
    return NULL;
  return leave_with_none();
}

static void call_back(void *function) {
  if (!Py_IsInitialized()) return;
  PyGILState_STATE state = PyGILState_Ensure();
  working_thread = PyThreadState_Get(); /* so that a call of Tenter is refused */
  PyObject *result = PyObject_CallNoArgs(function);
  if (!result) PyErr_WriteUnraisable(function);
  Py_XDECREF(result);
  Py_DECREF((PyObject *)function);
  pending_callbacks--;
  working_thread = NULL;
  PyGILState_Release(state);
}

static PyObject *stream_call(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *stream;
  PyObject *function;
  if (!PyArg_ParseTuple(arguments, "O&O", to_stream, &stream, &function)) return NULL;
  Py_INCREF(function);
  pending_callbacks++;
  if (CALL(tn_stream_call(stream->object, call_back, function))) return leave_with_none();
  pending_callbacks--;
  Py_DECREF(function);
  return NULL;
}

static PyObject *record_event(PyObject *Py_UNUSED(module), PyObject *stream) {
  WITH_STATUS;
  const resource *of = resource_of(stream, STREAM);
  tn_event *made = NULL;
  return of && CALL(tn_event_record(of->object, &made)) ? leave_with(EVENT, made, of->device)
                                                        : NULL;
}

static PyObject *stream_wait(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *stream, *event;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_stream, &stream, to_event, &event)) return NULL;
  return CALL(tn_stream_wait(stream->object, event->object)) ? leave_with_none() : NULL;
}

static PyObject *event_has_passed(PyObject *Py_UNUSED(module), PyObject *event) {
  const resource *of = resource_of(event, EVENT);
  return of ? PyBool_FromLong(tn_event_has_passed(of->object)) : NULL;
}

static PyObject *synchronize_event(PyObject *Py_UNUSED(module), PyObject *event) {
  WITH_STATUS;
  const resource *of = resource_of(event, EVENT);
  double seconds = 0;
  return of && CALL(tn_event_synchronize(of->object, &seconds))
             ? leave_session(PyFloat_FromDouble(seconds))
             : NULL;
}

/* ---- Kernels */

static PyObject *define_kernel(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  const char *definition;
  tn_kernel *made = NULL;
  if (!PyArg_ParseTuple(arguments, "s", &definition)) return NULL;
  return CALL(tn_kernel_define(context, definition, &made)) ? leave_with(KERNEL, made, NULL) : NULL;
}

static PyObject *schedule_kernel(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *kernel;
  const char *steps;
  if (!PyArg_ParseTuple(arguments, "O&s", to_kernel, &kernel, &steps)) return NULL;
  return CALL(tn_kernel_schedule(kernel->object, steps)) ? leave_with_none() : NULL;
}

static PyObject *kernel_source(PyObject *Py_UNUSED(module), PyObject *kernel) {
  WITH_STATUS;
  const resource *of = resource_of(kernel, KERNEL);
  const char *source = NULL;
  return of && CALL(tn_kernel_source(of->object, &source)) ? leave_session(text_from(source))
                                                           : NULL;
}

static PyObject *apply_kernel(PyObject *Py_UNUSED(module), PyObject *arguments) {
  enum { MOST_OUTPUTS = 64 };
  WITH_STATUS;
  resource *kernel;
  tn_list inputs = {0};
  tn_tensor *outputs[MOST_OUTPUTS];
  bool is_read = PyArg_ParseTuple(arguments, "O&O&", to_kernel, &kernel, to_list, &inputs);
  int count = is_read ? tn_kernel_output_count(kernel->object) : 0;
  bool is_done = is_read && count <= MOST_OUTPUTS &&
                 CALL(tn_kernel_apply(kernel->object, inputs, outputs, count));
  free_list(inputs);
  return is_done ? leave_session(handles_for(outputs, count)) : NULL;
}

static int to_numbers(PyObject *tuple, void *numbers) {
  tn_shape *read = numbers;
  if (!instance_of(&PyTuple_Type, tuple)) return false;
  if (PyTuple_Size(tuple) > TN_MAX_RANK)
    return raise_status(TN_ERROR_ARGUMENT, "more than 10 numbers") != NULL;
  for (; read->rank < PyTuple_Size(tuple) && !PyErr_Occurred(); read->rank++)
    read->dims[read->rank] = PyLong_AsLongLong(PyTuple_GetItem(tuple, read->rank));
  return !PyErr_Occurred();
}

static PyObject *apply_source(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  tn_source_kernel kernel = {0};
  tn_list inputs = {0};
  tn_tensor *made = NULL;
  int dtype = 0;
  long long blocks = 0, shared_bytes = 0;
  bool is_read = PyArg_ParseTuple(arguments, "ssO&iO&LiLO&", &kernel.source, &kernel.entry, to_list,
                                  &inputs, &dtype, to_numbers, &kernel.shape, &blocks,
                                  &kernel.threads, &shared_bytes, to_numbers, &kernel.numbers);
  kernel.dtype = (tn_dtype)dtype;
  kernel.blocks = blocks;
  kernel.shared_bytes = shared_bytes;
  bool is_done = is_read && CALL(tn_check(made = tn_source_apply(context, &kernel, inputs)));
  free_list(inputs);
  return is_done ? leave_session(handle_for(made)) : NULL;
}

/* ---- Libraries */

static PyObject *build_library(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *on;
  PyObject *given;
  if (!PyArg_ParseTuple(arguments, "O&O!", to_device, &on, &PyTuple_Type, &given)) return NULL;
  int count = 0;
  tn_library *made = NULL;
  tn_kernel **kernels = (tn_kernel **)calloc((size_t)PyTuple_Size(given) + 1, sizeof(tn_kernel *));
  if (!kernels) return PyErr_NoMemory();
  for (const resource *next;
       count < PyTuple_Size(given) && (next = resource_of(PyTuple_GetItem(given, count), KERNEL));)
    kernels[count++] = next->object;
  bool is_done = !PyErr_Occurred() && CALL(tn_library_build(on->object, kernels, count, &made));
  free((void *)kernels);
  return is_done ? leave_with(LIBRARY, made, on) : NULL;
}

static bool read_argument(PyObject *pair, tn_argument *read) {
  PyObject *value;
  if (!PyArg_ParseTuple(pair, "sO", &read->name, &value)) return false;
  if (PyFloat_Check(value)) {
    read->real = PyFloat_AsDouble(value);
  } else if (Py_IS_TYPE(value, owned_type)) {
    const resource *buffer = resource_of(value, BUFFER);
    read->buffer = buffer ? buffer->object : NULL;
  } else {
    read->integer = PyLong_AsLongLong(value);
  }
  return !PyErr_Occurred();
}

static PyObject *find_entry(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *library;
  const char *name;
  const tn_entry *entry = NULL;
  if (!PyArg_ParseTuple(arguments, "O&s", to_library, &library, &name)) return NULL;
  return CALL(tn_library_find(library->object, name, &entry)) ? leave_with_none() : NULL;
}

static tn_status launch_by_name(tn_stream *stream, tn_library *library, const char *name,
                                const tn_argument *given, int count) {
  const tn_entry *entry = NULL;
  tn_status status = tn_library_find(library, name, &entry);
  return status == TN_OK ? tn_stream_launch(stream, entry, given, count) : status;
}

static PyObject *stream_launch(PyObject *Py_UNUSED(module), PyObject *arguments) {
  WITH_STATUS;
  resource *stream, *library;
  const char *name;
  PyObject *pairs;
  if (!PyArg_ParseTuple(arguments, "O&O&sO!", to_stream, &stream, to_library, &library, &name,
                        &PyTuple_Type, &pairs))
    return NULL;
  int count = 0;
  tn_argument *given = calloc((size_t)PyTuple_Size(pairs) + 1, sizeof *given);
  if (!given) return PyErr_NoMemory();
  while (count < PyTuple_Size(pairs) && read_argument(PyTuple_GetItem(pairs, count), &given[count]))
    count++;
  bool is_done = !PyErr_Occurred() &&
                 CALL(launch_by_name(stream->object, library->object, name, given, count));
  free(given);
  return is_done ? leave_with_none() : NULL;
}

bool add_kernels(PyObject *module) {
#define FUNCTION(name, convention) \
  { #name, name, convention, NULL }
  static PyMethodDef functions[] = {
      FUNCTION(list_devices, METH_NOARGS),
      FUNCTION(open_device, METH_NOARGS),
      FUNCTION(device_barrier, METH_O),
      FUNCTION(create_buffer, METH_VARARGS),
      FUNCTION(view_buffer, METH_VARARGS),
      FUNCTION(buffer_address, METH_O),
      FUNCTION(transfer, METH_VARARGS),
      FUNCTION(create_stream, METH_O),
      FUNCTION(synchronize_stream, METH_O),
      FUNCTION(stream_copy, METH_VARARGS),
      FUNCTION(stream_call, METH_VARARGS),
      FUNCTION(record_event, METH_O),
      FUNCTION(stream_wait, METH_VARARGS),
      FUNCTION(event_has_passed, METH_O),
      FUNCTION(synchronize_event, METH_O),
      FUNCTION(define_kernel, METH_VARARGS),
      FUNCTION(schedule_kernel, METH_VARARGS),
      FUNCTION(kernel_source, METH_O),
      FUNCTION(apply_kernel, METH_VARARGS),
      FUNCTION(apply_source, METH_VARARGS),
      FUNCTION(build_library, METH_VARARGS),
      FUNCTION(find_entry, METH_VARARGS),
      FUNCTION(stream_launch, METH_VARARGS),
      FUNCTION(describe_device, METH_O),
      {0},
  };
#undef FUNCTION
  static PyType_Slot slots[] = {{Py_tp_dealloc, free_owned}, {0}};
  owned_type = add_type(module, "tenter._native.Owned", sizeof(owned), slots);
  return owned_type && PyModule_AddFunctions(module, functions) == 0;
}
