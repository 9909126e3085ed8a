/* The extension module. It keeps to the stable ABI, so one build serves every later Python. */
#include "binding.h"

static bool (*const parts[])(PyObject *module) = {
    add_support,    add_work,       add_arrays, add_exports, add_models,  add_session, add_tensors,
    add_operations, add_transforms, add_aten,   add_kernels, add_reports, add_world,   add_language,
};

PyTypeObject *add_type(PyObject *module, const char *name, size_t size_bytes, PyType_Slot *slots) {
  PyType_Spec spec = {name, (int)size_bytes, 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  for (const PyType_Slot *slot = slots; slot->slot; slot++) {
    if (slot->slot == Py_tp_new) spec.flags = 0;
  }
  spec.flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE;
  PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(&spec);
  return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

void free_instance(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF((PyObject *)type);
}

void *instance_of(PyTypeObject *type, PyObject *object) {
  if (Py_IS_TYPE(object, type)) return object;
  return PyErr_Format(PyExc_TypeError, "expected %R, not %R", type, Py_TYPE(object));
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tenter._native", .m_size = -1};
  PyObject *module = PyModule_Create(&definition);
  for (size_t n = 0; module && n < sizeof parts / sizeof *parts; n++) {
    if (!parts[n](module)) Py_CLEAR(module);
  }
  return module;
}
