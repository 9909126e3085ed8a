/* Language models and tokenisers, each with a context of its own. Tokens cross as the bytes of an
 * array of int32, and tenter._language lets in one thread at a time. */
#include "binding.h"

typedef struct language_object {
  PyObject base;
  tn_context *context;
  tn_language_model *model; /* or else: */
  tn_tokenizer *tokenizer;
} language_object;

static PyTypeObject *language_type;

/* Whether a call of the library, made as work, succeeded. */
#define SUCCEEDS(self, call) (WORK(status = (call)) && check_status((self)->context, status))

static void free_language(PyObject *object) {
  tn_context_free(((language_object *)object)->context);
  free_instance(object);
}

static PyObject *load_language(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *path, *options;
  int has_model, is_seeded;
  long long context_tokens;
  if (!PyArg_ParseTuple(arguments, "pLpO!O&", &has_model, &context_tokens, &is_seeded, &PyDict_Type,
                        &options, PyUnicode_FSConverter, &path)) {
    return NULL;
  }
  const char *name = PyBytes_AsString(path);
  language_object *made = (language_object *)PyType_GenericAlloc(language_type, 0);
  if (made) made->context = context_with(options);
  tn_language_options wanted = {context_tokens, is_seeded};
  tn_status status;
  bool is_loaded =
      made && made->context &&
      SUCCEEDS(made, has_model ? tn_language_load(made->context, name, wanted, &made->model)
                               : tn_tokenizer_load(made->context, name, &made->tokenizer));
  Py_DECREF(path);
  if (!is_loaded) Py_CLEAR(made);
  return (PyObject *)made;
}

/* ---- Conversions. Those from bytes are for "O&", and last as the bytes do. */

static int to_text(PyObject *bytes, void *text) {
  const char *content = PyBytes_AsString(bytes);
  if (content) *(tn_text *)text = (tn_text){content, (size_t)PyBytes_Size(bytes)};
  return content != NULL;
}

static int to_tokens(PyObject *bytes, void *tokens) {
  tn_text content;
  if (!to_text(bytes, &content)) return 0;
  *(tn_tokens *)tokens =
      (tn_tokens){(const int32_t *)content.bytes, (int64_t)(content.size_bytes / sizeof(int32_t))};
  return 1;
}

static PyObject *list_from(tn_tokens tokens) {
  PyObject *list = PyList_New(0);
  for (int64_t n = 0; list && n < tokens.count; n++) {
    if (!append_new(list, PyLong_FromLong(tokens.ids[n]))) Py_CLEAR(list);
  }
  return list;
}

static PyObject *string_from(tn_text text) {
  return PyUnicode_DecodeUTF8(text.bytes, (Py_ssize_t)text.size_bytes, NULL);
}

/* ---- The tokeniser */

static bool find_tokenizer(language_object *self) {
  return self->tokenizer ||
         check_status(self->context, tn_language_tokenizer(self->model, &self->tokenizer));
}

static PyObject *encode(PyObject *object, PyObject *bytes) {
  language_object *self = (language_object *)object;
  tn_text text;
  tn_tokens tokens;
  tn_status status;
  bool is_done = to_text(bytes, &text) && find_tokenizer(self) &&
                 SUCCEEDS(self, tn_tokenizer_encode(self->tokenizer, text, &tokens));
  return is_done ? list_from(tokens) : NULL;
}

static PyObject *encode_chat(PyObject *object, PyObject *pairs) {
  language_object *self = (language_object *)object;
  int count = (int)PyTuple_Size(pairs);
  if (count < 0 || !find_tokenizer(self)) return NULL;
  tn_message *messages = PyMem_Calloc((size_t)count + 1, sizeof *messages);
  if (!messages) return PyErr_NoMemory();
  bool is_done = true;
  for (int n = 0; is_done && n < count; n++) {
    is_done = PyArg_ParseTuple(PyTuple_GetItem(pairs, n), "sO&", &messages[n].role, to_text,
                               &messages[n].content);
  }
  tn_tokens tokens;
  tn_status status;
  is_done = is_done &&
            SUCCEEDS(self, tn_tokenizer_encode_chat(self->tokenizer, messages, count, &tokens));
  PyMem_Free(messages);
  return is_done ? list_from(tokens) : NULL;
}

static PyObject *decode(PyObject *object, PyObject *bytes) {
  language_object *self = (language_object *)object;
  tn_tokens tokens;
  tn_text text;
  tn_status status;
  bool is_done = to_tokens(bytes, &tokens) && find_tokenizer(self) &&
                 SUCCEEDS(self, tn_tokenizer_decode(self->tokenizer, tokens, &text));
  return is_done ? string_from(text) : NULL;
}

/* ---- The model */

static PyObject *sizes(PyObject *object, PyObject *Py_UNUSED(arguments)) {
  const tn_language_model *model = ((language_object *)object)->model;
  return tuple_from(
      (int64_t[]){tn_language_vocabulary_size(model), tn_language_context_tokens(model)}, 2);
}

static PyObject *predict(PyObject *object, PyObject *bytes) {
  language_object *self = (language_object *)object;
  tn_tokens prompt;
  const float *logits;
  tn_status status;
  if (!to_tokens(bytes, &prompt) ||
      !SUCCEEDS(self, tn_language_predict(self->model, prompt, &logits)))
    return NULL;
  return numpy_from(
      &(tn_array){TN_F32, 1, (int64_t[]){tn_language_vocabulary_size(self->model)}, logits});
}

static PyObject *perplexity(PyObject *object, PyObject *arguments) {
  language_object *self = (language_object *)object;
  tn_tokens tokens;
  long long window_tokens;
  double found;
  tn_status status;
  bool is_done = PyArg_ParseTuple(arguments, "O&L", to_tokens, &tokens, &window_tokens) &&
                 SUCCEEDS(self, tn_language_perplexity(self->model, tokens, window_tokens, &found));
  return is_done ? PyFloat_FromDouble(found) : NULL;
}

/* The work pauses for each token. An exception stays set, and ends it. */
static int hand_to_python(void *callback, int32_t token, tn_text text) {
  bool goes_on = end_work(working_thread) && PyErr_CheckSignals() == 0;
  if (goes_on && callback != Py_None) {
    PyObject *answer = PyObject_CallFunction(callback, "iN", (int)token, string_from(text));
    goes_on = answer && answer != Py_True;
    Py_XDECREF(answer);
  }
  begin_work();
  return !goes_on;
}

static PyObject *generate(PyObject *object, PyObject *arguments) {
  language_object *self = (language_object *)object;
  tn_tokens prompt;
  tn_generation_options options = {.callback = hand_to_python};
  long long max_tokens, top_k;
  unsigned long long seed;
  int ignores_end;
  if (!PyArg_ParseTuple(arguments, "O&LdLdKpO", to_tokens, &prompt, &max_tokens,
                        &options.temperature, &top_k, &options.top_p, &seed, &ignores_end,
                        &options.user)) {
    return NULL;
  }
  options.max_tokens = max_tokens;
  options.top_k = top_k;
  options.seed = seed;
  options.ignores_end = ignores_end;
  const tn_generation *made;
  tn_status status;
  if (!SUCCEEDS(self, tn_language_generate(self->model, prompt, options, &made))) return NULL;
  return Py_BuildValue("NNiLdd", string_from(made->text), list_from(made->tokens),
                       (int)made->ending, (long long)made->prompt_tokens, made->prompt_seconds,
                       made->decode_seconds);
}

bool add_language(PyObject *module) {
  static PyMethodDef functions[] = {{"load_language", load_language, METH_VARARGS, NULL}, {0}};
  static PyMethodDef methods[] = {
      {"encode", encode, METH_O, NULL},           {"encode_chat", encode_chat, METH_O, NULL},
      {"decode", decode, METH_O, NULL},           {"sizes", sizes, METH_NOARGS, NULL},
      {"predict", predict, METH_O, NULL},         {"perplexity", perplexity, METH_VARARGS, NULL},
      {"generate", generate, METH_VARARGS, NULL}, {0},
  };
  PyType_Slot slots[] = {{Py_tp_dealloc, free_language}, {Py_tp_methods, methods}, {0}};
  language_type = add_type(module, "tenter._native.Language", sizeof(language_object), slots);
  return language_type && PyModule_AddFunctions(module, functions) == 0;
}
