/* Programs of ATen operators, run on PyTorch's tensors. DLPack's exchange table describes a tensor
 * without a call into Python, so a run's cost hardly grows with the number of its inputs. */
#include "binding.h"
#include "dlpack.h"

#include <sys/mman.h>

/* A context, whose threads and working memory its programs share, taking turns. */
typedef struct engine_object {
  PyObject base;
  tn_context *context;
  PyThread_type_lock turn;
  unsigned long user; /* the thread whose turn it is, or 0 */
  PyObject *tensor_type;
  const dlpack_exchange *exchange;
  int device_kind;
} engine_object;

/* A tensor's lengths and strides are copied, since another thread could change its own. */
typedef struct extents {
  int64_t lengths[TN_MAX_RANK], strides[TN_MAX_RANK];
} extents;

typedef struct program_object {
  PyObject base;
  engine_object *engine;
  tn_aten *program;
  PyObject *allocators; /* a tuple: for each output, what makes it from a shape and strides */
  PyObject *bound;      /* a tuple of the last inputs, which no run is given */
  int input_count;      /* with those */
  tn_strided *inputs;
  extents *extents;
  void **outputs;
  python_oracle oracle;
} program_object;

static PyTypeObject *engine_type, *program_type;

/* ---- Engines */

static void free_engine(PyObject *object) {
  engine_object *self = (engine_object *)object;
  tn_context_free(self->context);
  if (self->turn) PyThread_free_lock(self->turn);
  Py_XDECREF(self->tensor_type);
  free_instance(object);
}

static bool start_engine(engine_object *self, PyObject *options) {
  self->tensor_type = imported("torch", "Tensor");
  if (!self->tensor_type) return false;
  PyObject *capsule = PyObject_GetAttrString(self->tensor_type, "__dlpack_c_exchange_api__");
  self->exchange = capsule ? PyCapsule_GetPointer(capsule, DLPACK_EXCHANGE_CAPSULE) : NULL;
  Py_XDECREF(capsule);
  if (!self->exchange) return false;
  if (self->exchange->major != DLPACK_MAJOR || !self->exchange->describe) {
    return raise_status(TN_ERROR_UNSUPPORTED, "this PyTorch has another version of DLPack");
  }
  self->turn = PyThread_allocate_lock();
  if (!self->turn) return PyErr_NoMemory();
  self->context = context_with(options);
  if (!self->context) return false;
  PyObject *device = PyDict_GetItemString(options, "device");
  if (!device) return raise_status(TN_ERROR_ARGUMENT, "an engine needs the option device");
  bool is_cuda = PyUnicode_Check(device) && PyUnicode_CompareWithASCIIString(device, "cuda") == 0;
  self->device_kind = is_cuda ? DLPACK_CUDA : DLPACK_CPU;
  return true;
}

static PyObject *open_engine(PyObject *Py_UNUSED(module), PyObject *options) {
  PyObject *made = PyType_GenericAlloc(engine_type, 0);
  if (made && !start_engine((engine_object *)made, options)) Py_CLEAR(made);
  return made;
}

static bool take_turn(engine_object *engine) {
  unsigned long thread = PyThread_get_thread_ident();
  if (engine->user == thread) {
    PyErr_SetString(PyExc_RuntimeError, "Tenter was called by code that interrupted it");
    return false;
  }
  if (!PyThread_acquire_lock(engine->turn, NOWAIT_LOCK)) {
    PyThreadState *waiting = PyEval_SaveThread();
    PyThread_acquire_lock(engine->turn, WAIT_LOCK);
    PyEval_RestoreThread(waiting);
  }
  engine->user = thread;
  return true;
}

static void end_turn(engine_object *engine) {
  engine->user = 0;
  PyThread_release_lock(engine->turn);
}

/* ---- Tensors */

/* A `device_kind` of 0 allows any. */
static bool describe(const engine_object *engine, PyObject *tensor, int device_kind,
                     tn_strided *view, extents *room) {
  if (!PyObject_TypeCheck(tensor, (PyTypeObject *)engine->tensor_type)) {
    return PyErr_Format(PyExc_TypeError, "expected a tensor, not %R", Py_TYPE(tensor));
  }
  dlpack_tensor found;
  if (engine->exchange->describe(tensor, &found) != 0) return false;
  if (device_kind && found.device_kind != device_kind) {
    return raise_status(TN_ERROR_ARGUMENT, "a tensor is on another device than the graph");
  }
  tn_dtype dtype = TN_BOOL;
  while (dtype <= TN_F64 &&
         (dlpack_kind_of(dtype) != found.kind || 8 * tn_dtype_size(dtype) != found.bits)) {
    dtype++;
  }
  if (found.rank > TN_MAX_RANK)
    return raise_status(TN_ERROR_ARGUMENT, "a tensor has too many axes");
  for (int axis = 0; axis < found.rank; axis++) {
    room->lengths[axis] = found.shape[axis];
    room->strides[axis] = found.strides[axis];
  }
  void *first = found.data ? (char *)found.data + found.offset_bytes : NULL;
  *view = (tn_strided){dtype, found.rank, room->lengths, room->strides, first};
  return true;
}

static bool take_inputs(program_object *self, PyObject *tensors, int first, int device_kind) {
  for (int n = 0; n < PyTuple_Size(tensors); n++) {
    if (!describe(self->engine, PyTuple_GetItem(tensors, n), device_kind, &self->inputs[first + n],
                  &self->extents[first + n])) {
      return false;
    }
  }
  return true;
}

/* A large output is usually fresh from the system, and its page faults can cost more than filling
 * it does. */
static void ask_for_huge_pages(const tn_strided *output) {
  enum { HUGE_PAGE_BYTES = 2 << 20 };
  int64_t count = tn_array_count(&(tn_array){output->dtype, output->rank, output->shape, NULL});
  size_t size_bytes = (size_t)count * tn_dtype_size(output->dtype);
  size_t lead_bytes = -(uintptr_t)output->data % HUGE_PAGE_BYTES;
  if (size_bytes < lead_bytes + HUGE_PAGE_BYTES) return;
  size_t whole_bytes = (size_bytes - lead_bytes) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
  madvise((char *)output->data + lead_bytes, whole_bytes, MADV_HUGEPAGE);
}

static PyObject *allocate_output(program_object *self, int number) {
  const tn_strided *wanted = tn_aten_output(self->program, number);
  PyObject *made = PyObject_CallFunction(PyTuple_GetItem(self->allocators, number), "NN",
                                         tuple_from(wanted->shape, wanted->rank),
                                         tuple_from(wanted->strides, wanted->rank));
  tn_strided view = {0};
  extents room;
  if (made && !describe(self->engine, made, self->engine->device_kind, &view, &room))
    Py_CLEAR(made);
  bool fits = view.dtype == wanted->dtype && view.rank == wanted->rank;
  for (int axis = 0; fits && axis < view.rank; axis++) {
    fits = view.shape[axis] == wanted->shape[axis] &&
           (view.shape[axis] < 2 || view.strides[axis] == wanted->strides[axis]);
  }
  if (made && !fits) {
    raise_formatted(TN_ERROR_ARGUMENT, "output %d was not allocated as it was asked for", number);
    Py_CLEAR(made);
  }
  if (made && self->engine->device_kind == DLPACK_CPU) ask_for_huge_pages(&view);
  self->outputs[number] = view.data;
  return made;
}

/* ---- Programs */

static void free_program(PyObject *object) {
  program_object *self = (program_object *)object;
  tn_aten_free(self->program);
  PyMem_Free(self->inputs);
  PyMem_Free(self->extents);
  PyMem_Free((void *)self->outputs);
  Py_XDECREF(self->allocators);
  Py_XDECREF(self->bound);
  Py_XDECREF(self->oracle.function);
  Py_XDECREF((PyObject *)self->engine);
  free_instance(object);
}

static bool start_program(program_object *self, const char *graph, int given_count) {
  if (given_count < 0) return raise_status(TN_ERROR_ARGUMENT, "a count cannot be negative");
  self->input_count = given_count + (int)PyTuple_Size(self->bound);
  self->inputs = PyMem_Calloc((size_t)self->input_count, sizeof *self->inputs);
  self->extents = PyMem_Calloc((size_t)self->input_count, sizeof *self->extents);
  self->outputs = (void **)PyMem_Calloc((size_t)PyTuple_Size(self->allocators), sizeof(void *));
  if (!self->inputs || !self->extents || !self->outputs) return PyErr_NoMemory();
  if (!take_inputs(self, self->bound, given_count, 0) || !take_turn(self->engine)) return false;
  tn_context *context = self->engine->context;
  tn_status status = TN_OK;
  bool is_loaded =
      WORK(status = tn_aten_load(context, graph, &self->program)) && check_status(context, status);
  end_turn(self->engine);
  return is_loaded;
}

static PyObject *load_program(PyObject *engine, PyObject *arguments) {
  const char *graph;
  int given_count;
  PyObject *allocators, *bound;
  if (!PyArg_ParseTuple(arguments, "siO!O!", &graph, &given_count, &PyTuple_Type, &bound,
                        &PyTuple_Type, &allocators)) {
    return NULL;
  }
  program_object *made = (program_object *)PyType_GenericAlloc(program_type, 0);
  if (!made) return NULL;
  made->engine = (engine_object *)Py_NewRef(engine);
  made->allocators = Py_NewRef(allocators);
  made->bound = Py_NewRef(bound);
  if (!start_program(made, graph, given_count)) Py_CLEAR(made);
  return (PyObject *)made;
}

static bool prepare(program_object *self, PyObject *sizes, PyObject *tensors) {
  tn_context *context = self->engine->context;
  Py_ssize_t given_count = self->input_count - PyTuple_Size(self->bound);
  if (PyTuple_Size(tensors) != given_count) {
    return raise_formatted(TN_ERROR_ARGUMENT, "the graph takes %zd tensors", given_count);
  }
  self->oracle.sizes = sizes;
  int size_count = (int)PyTuple_Size(sizes);
  int64_t *values = PyMem_Calloc((size_t)size_count, sizeof *values);
  if (!values) return PyErr_NoMemory();
  for (int n = 0; n < size_count && !PyErr_Occurred(); n++) {
    values[n] = PyLong_AsLongLong(PyTuple_GetItem(sizes, n));
  }
  tn_status status = TN_OK;
  bool is_prepared =
      !PyErr_Occurred() && take_inputs(self, tensors, 0, self->engine->device_kind) &&
      WORK(status =
               tn_aten_prepare(self->program, values, size_count, self->inputs, self->input_count));
  PyMem_Free(values);
  return is_prepared && check_status(context, status);
}

static PyObject *finish(program_object *self) {
  const engine_object *engine = self->engine;
  int count = (int)PyTuple_Size(self->allocators);
  if (tn_aten_output(self->program, count) ||
      (count && !tn_aten_output(self->program, count - 1))) {
    return raise_status(TN_ERROR_ARGUMENT, "each output needs an allocator");
  }
  PyObject *outputs = PyList_New(0);
  for (int n = 0; outputs && n < count; n++) {
    if (!append_new(outputs, allocate_output(self, n))) Py_CLEAR(outputs);
  }
  void *stream = NULL;
  tn_status status = TN_OK;
  bool has_run = outputs &&
                 (engine->device_kind == DLPACK_CPU ||
                  engine->exchange->current_stream(DLPACK_CUDA, 0, &stream) == 0) &&
                 WORK(status = tn_aten_run(self->program, self->outputs, stream)) &&
                 check_status(engine->context, status);
  if (!has_run) Py_CLEAR(outputs);
  return outputs;
}

static PyObject *run_program(PyObject *object, PyObject *arguments) {
  program_object *self = (program_object *)object;
  PyObject *sizes, *tensors;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &sizes, &PyTuple_Type, &tensors) ||
      !take_turn(self->engine)) {
    return NULL;
  }
  PyObject *outputs = prepare(self, sizes, tensors) ? finish(self) : NULL;
  end_turn(self->engine);
  return outputs;
}

static PyObject *inspect_program(PyObject *object, PyObject *arguments) {
  program_object *self = (program_object *)object;
  PyObject *sizes, *tensors;
  unsigned studies;
  if (!PyArg_ParseTuple(arguments, "O!O!I", &PyTuple_Type, &sizes, &PyTuple_Type, &tensors,
                        &studies) ||
      !take_turn(self->engine)) {
    return NULL;
  }
  tn_report *report = NULL;
  tn_status status = TN_OK;
  bool is_made = prepare(self, sizes, tensors) &&
                 WORK(status = tn_aten_inspect(self->program, studies, &report)) &&
                 check_status(self->engine->context, status);
  end_turn(self->engine);
  if (!is_made) tn_report_free(report);
  return is_made ? report_from(report) : NULL;
}

static PyObject *set_oracle(PyObject *object, PyObject *function) {
  program_object *self = (program_object *)object;
  if (self->oracle.function) return raise_status(TN_ERROR_ARGUMENT, "the program has an oracle");
  self->oracle.function = Py_NewRef(function);
  tn_aten_set_oracle(self->program, ask_python_oracle, &self->oracle);
  return Py_NewRef(Py_None);
}

static PyObject *list_refusals(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  const tn_aten *program = ((program_object *)object)->program;
  PyObject *rows = PyList_New(0);
  const char *call, *reason;
  for (int n = 0; rows && (call = tn_aten_refusal(program, n, &reason)); n++) {
    if (!append_new(rows, Py_BuildValue("NN", text_from(call), text_from(reason)))) Py_CLEAR(rows);
  }
  return rows;
}

static PyObject *count_compilations(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  return PyLong_FromLongLong(tn_aten_compilations(((program_object *)object)->program));
}

static PyObject *list_operators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
  PyObject *rows = PyList_New(0);
  for (int n = 0; rows && tn_aten_operators(n); n++) {
    if (!append_new(rows, text_from(tn_aten_operators(n)))) Py_CLEAR(rows);
  }
  return rows;
}

bool add_aten(PyObject *module) {
  static PyMethodDef engine_methods[] = {{"load", load_program, METH_VARARGS, NULL}, {0}};
  static PyMethodDef program_methods[] = {
      {"run", run_program, METH_VARARGS, NULL},
      {"inspect", inspect_program, METH_VARARGS, NULL},
      {"set_oracle", set_oracle, METH_O, NULL},
      {"refusals", list_refusals, METH_NOARGS, NULL},
      {"compilations", count_compilations, METH_NOARGS, NULL},
      {0},
  };
  static PyMethodDef functions[] = {
      {"open_aten_engine", open_engine, METH_O, NULL},
      {"aten_operators", list_operators, METH_NOARGS, NULL},
      {0},
  };
  PyType_Slot engine_slots[] = {{Py_tp_dealloc, free_engine}, {Py_tp_methods, engine_methods}, {0}};
  PyType_Slot program_slots[] = {
      {Py_tp_dealloc, free_program}, {Py_tp_methods, program_methods}, {0}};
  engine_type = add_type(module, "tenter._native.AtenEngine", sizeof(engine_object), engine_slots);
  if (!engine_type) return false;
  program_type =
      add_type(module, "tenter._native.AtenProgram", sizeof(program_object), program_slots);
  return program_type && PyModule_AddFunctions(module, functions) == 0;
}
