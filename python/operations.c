/* The operations of ops.h, by name: operate("reshape", (x,), (2, 3)). */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "session.h"

enum { MOST_ARGUMENTS = 8, ANY = -1 };

typedef union argument {
  int64_t integer;  /* 'n', or if it fits an int, 'i' */
  double real;      /* 'd' */
  tn_shape shape;   /* 's', or if each entry fits an int, 'a' */
  const char *text; /* 't' */
} argument;

typedef struct call {
  tn_context *context;
  tn_list operands;
  argument rest[MOST_ARGUMENTS];
} call;

/* ---- The table. Its entries reach the operands and the other arguments through these. */

#define T(n) (c->operands.items[n])
#define N(n) (c->rest[n].integer)
#define I(n) ((int)N(n))
#define D(n) (c->rest[n].real)
#define S(n) (c->rest[n].shape)

static tn_axes axes_of(tn_shape given, bool keep) {
  tn_axes axes = {.count = given.rank, .keep = keep};
  for (int n = 0; n < given.rank; n++) axes.axes[n] = (int)given.dims[n];
  return axes;
}

/* One number holds for every spatial axis. */
static void spread(tn_shape given, int *all, int each[3]) {
  for (int n = 0; n < given.rank && n < 3; n++)
    *(given.rank == 1 ? all : &each[n]) = (int)given.dims[n];
}

static tn_convolution_options convolution_of(const call *c) {
  tn_convolution_options options = {.groups = I(4)};
  spread(S(0), &options.stride, options.strides);
  spread(S(1), &options.padding, options.paddings);
  spread(S(2), &options.dilation, options.dilations);
  spread(S(3), &options.output_padding, options.output_paddings);
  return options;
}

static tn_pool_options pool_of(const call *c) {
  tn_pool_options options = {.ceil = I(4), .exclude_padding = I(5)};
  spread(S(0), &options.size, options.sizes);
  spread(S(1), &options.stride, options.strides);
  spread(S(2), &options.padding, options.paddings);
  spread(S(3), &options.dilation, options.dilations);
  return options;
}

/* clang-format off */
#define UNARY(X, name) X(name, 1, "", T(0))
#define BINARY(X, name) X(name, 2, "", T(0), T(1))
#define ALONG(X, name) X(name, 1, "i", T(0), I(0))
#define REDUCTION(X, name) X(name, 1, "ai", T(0), axes_of(S(0), I(1)))
#define LOSS(X, name) X(name, 2, "i", T(0), T(1), I(0))

/* X(name, operands, kinds of the other arguments, the arguments of tn_name) */
#define OPERATIONS(X)                                                                              \
  X(scalar, 0, "id", c->context, I(0), D(1))                                                       \
  X(full, 0, "isd", c->context, I(0), S(1), D(2))                                                  \
  X(eye, 0, "inn", c->context, I(0), N(1), N(2))                                                   \
  X(arange, 0, "n", c->context, N(0))                                                              \
  X(range, 0, "iddd", c->context, I(0), D(1), D(2), D(3))                                          \
  X(random_state, 0, "n", c->context, (uint64_t)N(0))                                              \
  X(full_like, 1, "d", T(0), D(0))                                                                 \
  X(number, 1, "d", T(0), D(0))                                                                    \
  X(uniform, 1, "is", T(0), I(0), S(1))                                                            \
  X(normal, 1, "is", T(0), I(0), S(1))                                                             \
  X(integers, 1, "snn", T(0), S(0), N(1), N(2))                                                    \
  X(permutation, 1, "n", T(0), N(0))                                                               \
  X(dropout, 2, "d", T(0), T(1), D(0))                                                             \
  X(to_device, 1, "t", T(0), c->rest[0].text)                                                      \
  ALONG(X, all_reduce) UNARY(X, all_gather) UNARY(X, reduce_scatter) ALONG(X, broadcast_from)      \
  UNARY(X, variable) UNARY(X, snapshot) UNARY(X, copy) UNARY(X, stop_gradient)                     \
  ALONG(X, length) ALONG(X, cast)                                                                  \
  BINARY(X, add) BINARY(X, subtract) BINARY(X, multiply) BINARY(X, divide) BINARY(X, floor_divide) \
  BINARY(X, modulo) BINARY(X, power) BINARY(X, maximum) BINARY(X, minimum)                         \
  X(clip, 1, "dd", T(0), D(0), D(1))                                                               \
  UNARY(X, negate) UNARY(X, abs) UNARY(X, sign) UNARY(X, square) UNARY(X, floor) UNARY(X, ceil)    \
  UNARY(X, round) UNARY(X, reciprocal) UNARY(X, sqrt) UNARY(X, rsqrt) UNARY(X, exp)                \
  UNARY(X, expm1) UNARY(X, log) UNARY(X, log1p) UNARY(X, erf) UNARY(X, sin) UNARY(X, cos)          \
  UNARY(X, tan) UNARY(X, asin) UNARY(X, acos) UNARY(X, atan) UNARY(X, sinh) UNARY(X, cosh)         \
  UNARY(X, tanh) UNARY(X, asinh) UNARY(X, acosh) UNARY(X, atanh)                                   \
  UNARY(X, relu) UNARY(X, gelu) UNARY(X, gelu_tanh) UNARY(X, sigmoid) UNARY(X, silu)               \
  UNARY(X, softplus) UNARY(X, mish) UNARY(X, hard_sigmoid) UNARY(X, hard_swish)                    \
  X(leaky_relu, 1, "d", T(0), D(0))                                                                \
  X(elu, 1, "d", T(0), D(0))                                                                       \
  BINARY(X, equal) BINARY(X, not_equal) BINARY(X, less) BINARY(X, less_equal) BINARY(X, greater)   \
  BINARY(X, greater_equal) UNARY(X, is_nan) UNARY(X, is_finite) BINARY(X, and) BINARY(X, or)       \
  BINARY(X, xor) UNARY(X, not) BINARY(X, shift_left) BINARY(X, shift_right)                        \
  X(where, 3, "", T(0), T(1), T(2))                                                                \
  X(reshape, 1, "s", T(0), S(0))                                                                   \
  X(expand, 1, "s", T(0), S(0))                                                                    \
  ALONG(X, flatten) ALONG(X, squeeze) ALONG(X, unsqueeze) ALONG(X, flip)                           \
  X(transpose, 1, "ii", T(0), I(0), I(1))                                                          \
  X(permute, 1, "a", T(0), axes_of(S(0), false))                                                   \
  X(tile, 1, "in", T(0), I(0), N(1))                                                               \
  X(pad, 1, "innid", T(0), I(0), (tn_pad_options){N(1), N(2), I(3), D(4)})                         \
  X(slice, 1, "innn", T(0), I(0), N(1), N(2), N(3))                                                \
  X(select, 1, "in", T(0), I(0), N(1))                                                             \
  X(concat, ANY, "i", c->operands, I(0))                                                           \
  X(stack, ANY, "i", c->operands, I(0))                                                            \
  X(take, 2, "i", T(0), I(0), T(1))                                                                \
  X(gather, 2, "i", T(0), I(0), T(1))                                                              \
  X(scatter, 3, "i", T(0), I(0), T(1), T(2))                                                       \
  X(scatter_add, 3, "i", T(0), I(0), T(1), T(2))                                                   \
  X(one_hot, 1, "ni", T(0), N(0), I(1))                                                            \
  X(lower_triangle, 1, "n", T(0), N(0))                                                            \
  X(upper_triangle, 1, "n", T(0), N(0))                                                            \
  REDUCTION(X, sum) REDUCTION(X, mean) REDUCTION(X, product) REDUCTION(X, max) REDUCTION(X, min)   \
  REDUCTION(X, any) REDUCTION(X, all) REDUCTION(X, logsumexp) REDUCTION(X, norm)                   \
  X(variance, 1, "aii", T(0), axes_of(S(0), I(1)), I(2))                                           \
  ALONG(X, argmax) ALONG(X, argmin) ALONG(X, cumsum) ALONG(X, cumprod)                             \
  X(sort, 1, "ii", T(0), I(0), I(1))                                                               \
  X(argsort, 1, "ii", T(0), I(0), I(1))                                                            \
  BINARY(X, matmul)                                                                                \
  X(linear, 3, "", T(0), T(1), T(2))                                                               \
  X(einsum, ANY, "t", c->rest[0].text, c->operands)                                                \
  X(convolve, 3, "aaaai", T(0), T(1), T(2), convolution_of(c))                                     \
  X(convolve_transposed, 3, "aaaai", T(0), T(1), T(2), convolution_of(c))                          \
  X(max_pool, 1, "aaaaii", T(0), pool_of(c))                                                       \
  X(average_pool, 1, "aaaaii", T(0), pool_of(c))                                                   \
  X(adaptive_max_pool, 1, "s", T(0), S(0))                                                         \
  X(adaptive_average_pool, 1, "s", T(0), S(0))                                                     \
  X(resize, 1, "sdiii", T(0), (tn_resize_options){S(0), D(1), I(2), I(3), I(4)})                   \
  ALONG(X, softmax) ALONG(X, log_softmax)                                                          \
  X(layer_norm, 3, "d", T(0), T(1), T(2), D(0))                                                    \
  X(rms_norm, 2, "d", T(0), T(1), D(0))                                                            \
  X(group_norm, 3, "id", T(0), I(0), T(1), T(2), D(1))                                             \
  X(batch_norm, 5, "idd", T(0), T(1), T(2), (tn_batch_norm_options){T(3), T(4), I(0), D(1), D(2)}) \
  X(attention, 4, "ind", T(0), T(1), T(2), (tn_attention_options){I(0), N(1), T(3), D(2)})         \
  X(cross_entropy, 2, "idn", T(0), T(1), (tn_cross_entropy_options){I(0), D(1), true, N(2)})       \
  LOSS(X, binary_cross_entropy) LOSS(X, squared_error) LOSS(X, absolute_error)                     \
  X(huber_loss, 2, "id", T(0), T(1), D(1), I(0))
/* clang-format on */

#define X(name, operands, kinds, ...)            \
  static tn_tensor *call_##name(const call *c) { \
    return tn_##name(__VA_ARGS__);               \
  }
OPERATIONS(X)
#undef X

static const struct operation {
  const char *name;
  int operand_count;
  const char *kinds;
  tn_tensor *(*perform)(const call *c);
} operations[] = {
#define X(name, operands, kinds, ...) {#name, operands, kinds, call_##name},
    OPERATIONS(X)
#undef X
};

static PyObject *numbers_by_name; /* a dict of places in the table */

/* ---- Arguments */

static bool read_integer(PyObject *object, bool is_short, int64_t *value) {
  int overflow;
  *value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (*value == -1 && PyErr_Occurred()) return false;
  if (!overflow && (!is_short || (*value >= INT_MIN && *value <= INT_MAX))) return true;
  return raise_formatted(TN_ERROR_ARGUMENT, "an integer does not fit in %d bits",
                         is_short ? 32 : 64);
}

static bool read_shape(PyObject *object, bool is_short, tn_shape *shape) {
  if (!instance_of(&PyTuple_Type, object)) return false;
  if (PyTuple_Size(object) > TN_MAX_RANK) {
    return raise_formatted(TN_ERROR_ARGUMENT, "a tensor has 0 to %d axes, not %zd", TN_MAX_RANK,
                           PyTuple_Size(object));
  }
  *shape = (tn_shape){.rank = (int)PyTuple_Size(object)};
  for (int n = 0; n < shape->rank; n++) {
    if (!read_integer(PyTuple_GetItem(object, n), is_short, &shape->dims[n])) return false;
  }
  return true;
}

static bool read_argument(char kind, PyObject *object, argument *value) {
  switch (kind) {
    case 'd': return PyArg_Parse(object, "d", &value->real);
    case 't': return instance_of(&PyUnicode_Type, object) && PyArg_Parse(object, "s", &value->text);
    case 's':
    case 'a': return read_shape(object, kind == 'a', &value->shape);
    default: return read_integer(object, kind == 'i', &value->integer);
  }
}

static const struct operation *read_call(PyObject *const *given, Py_ssize_t count, call *c) {
  PyObject *number = count >= 2 ? PyDict_GetItem(numbers_by_name, given[0]) : NULL;
  if (!number) return (void *)PyErr_Format(PyExc_TypeError, "there is no such operation");
  const struct operation *found = &operations[PyLong_AsLong(number)];
  if (!to_list(given[1], &c->operands)) return NULL;
  if ((found->operand_count != ANY && found->operand_count != c->operands.count) ||
      (Py_ssize_t)strlen(found->kinds) != count - 2) {
    return (void *)PyErr_Format(PyExc_TypeError, "%s takes other arguments", found->name);
  }
  for (int n = 0; found->kinds[n]; n++) {
    if (!read_argument(found->kinds[n], given[n + 2], &c->rest[n])) return NULL;
  }
  return found;
}

/* ---- Calls. Any of them may evaluate, so each is work. */

static PyObject *operate(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count) {
  call c = {0};
  const struct operation *found = read_call(given, count, &c);
  c.context = found ? enter_session() : NULL;
  tn_tensor *made;
  PyObject *result = c.context && WORK(made = found->perform(&c)) ? handle_for(made) : NULL;
  free_list(c.operands);
  return c.context ? leave_session(result) : NULL;
}

static PyObject *assign(PyObject *Py_UNUSED(module), PyObject *arguments) {
  tn_tensor *variable, *value;
  if (!PyArg_ParseTuple(arguments, "O&O&", to_tensor, &variable, to_tensor, &value)) return NULL;
  tn_context *context = enter_session();
  if (!context) return NULL;
  tn_status status;
  bool is_done = WORK(status = tn_assign(variable, value)) && check_status(context, status);
  return leave_session(is_done ? Py_NewRef(Py_None) : NULL);
}

static PyObject *top_k(PyObject *Py_UNUSED(module), PyObject *arguments) {
  tn_tensor *x, *results[2];
  int axis;
  long long k;
  if (!PyArg_ParseTuple(arguments, "O&iL", to_tensor, &x, &axis, &k) || !enter_session()) {
    return NULL;
  }
  bool is_made = WORK(results[0] = tn_top_k(x, axis, k, &results[1]));
  return leave_session(is_made ? handles_for(results, 2) : NULL);
}

static PyObject *cut(tn_tensor *x, int axis, int count, const int64_t *lengths) {
  tn_tensor **parts = calloc((size_t)count, sizeof *parts);
  if (!parts) return PyErr_NoMemory();
  PyObject *result = NULL;
  if (enter_session()) {
    bool is_made = WORK(tn_split(x, axis, count, lengths, parts));
    result = leave_session(is_made ? handles_for(parts, count) : NULL);
  }
  free((void *)parts);
  return result;
}

/* `lengths` are packed as int64; with none, the parts are equal. */
static PyObject *split(PyObject *Py_UNUSED(module), PyObject *arguments) {
  tn_tensor *x;
  int axis, count;
  PyObject *lengths;
  if (!PyArg_ParseTuple(arguments, "O&iiS", to_tensor, &x, &axis, &count, &lengths)) return NULL;
  Py_ssize_t given = PyBytes_Size(lengths) / (Py_ssize_t)sizeof(int64_t);
  if (count < 1 || (given != 0 && given != count)) {
    return raise_formatted(TN_ERROR_ARGUMENT, "split: there cannot be %d parts", count);
  }
  return cut(x, axis, count, given ? (const void *)PyBytes_AsString(lengths) : NULL);
}

bool add_operations(PyObject *module) {
  static PyMethodDef functions[] = {
      {"operate", (PyCFunction)(void (*)(void))operate, METH_FASTCALL, NULL},
      {"assign", assign, METH_VARARGS, NULL},
      {"top_k", top_k, METH_VARARGS, NULL},
      {"split", split, METH_VARARGS, NULL},
      {0},
  };
  numbers_by_name = PyDict_New();
  bool is_filled = numbers_by_name != NULL;
  for (size_t n = 0; is_filled && n < sizeof operations / sizeof *operations; n++) {
    PyObject *number = PyLong_FromSize_t(n);
    is_filled = number && PyDict_SetItemString(numbers_by_name, operations[n].name, number) == 0;
    Py_XDECREF(number);
  }
  return is_filled && PyModule_AddFunctions(module, functions) == 0;
}
