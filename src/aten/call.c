#include "aten/call.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "ops/known.h"
#include "ops/promotion.h"
#include "transform/transform.h"

/* ---- Terms */

static bool is_word(const aten_term *given, const char *word) {
  return !given->has_items && strcmp(given->word, word) == 0;
}

static bool is_truth(const aten_term *given) {
  return is_word(given, "true") || is_word(given, "false");
}

static bool is_integer(const aten_term *given) {
  const char *digits = given->word + (*given->word == '-');
  return *digits && !digits[strspn(digits, "0123456789")];
}

static bool is_value(const aten_term *given) {
  return *given->word == '%';
}

static bool is_symbolic(const aten_term *given) {
  return *given->word == '$' || given->has_items;
}

/* A tensor or a size in the place of a number is valid, but not supported. */
static _Noreturn void refuse(const aten_term *given, const char *expected) {
  tn_status status =
      is_value(given) || is_symbolic(given) ? TN_ERROR_UNSUPPORTED : TN_ERROR_ARGUMENT;
  raise_error(status, "\"%.60s\" is not %s", given->word, expected);
}

/* Those beyond the signed range wrap, as the elements of a u64 do. */
int64_t aten_term_integer(const aten_term *number) {
  if (is_truth(number)) return is_word(number, "true");
  if (!is_integer(number)) refuse(number, "a constant integer");
  return (int64_t)strtoull(number->word, NULL, 10);
}

static double term_real(const aten_term *number) {
  if (is_truth(number)) return is_word(number, "true");
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) raise_error(TN_ERROR_MEMORY, "out of memory for a locale");
  char *end;
  double value = strtod_l(number->word, &end, plain);
  freelocale(plain);
  if (*end || end == number->word) refuse(number, "a constant number");
  return value;
}

static const struct {
  const char *name;
  const expr *(*apply)(const expr *, const expr *);
  bool divides;
} size_functions[] = {
    {"add", expr_add, false}, {"mul", expr_mul, false}, {"min", expr_min, false},
    {"max", expr_max, false}, {"div", expr_div, true},  {"mod", expr_mod, true},
};

static const expr *apply_to_sizes(const aten_scope *scope, const aten_term *applied, int which) {
  const expr *size = aten_term_size(scope, applied->items.items);
  for (int i = 1; i < applied->items.count; i++) {
    const expr *next = aten_term_size(scope, &applied->items.items[i]);
    if (size_functions[which].divides &&
        !graph_require(scope->graph, expr_nonnegative(expr_plus(next, -1)))) {
      raise_error(TN_ERROR_UNSUPPORTED, "a size is divided by %s", expr_string(next));
    }
    size = size_functions[which].apply(size, next);
    if (!size_is_manageable(size)) raise_error(TN_ERROR_UNSUPPORTED, "a size is too intricate");
  }
  return size;
}

const expr *aten_term_size(const aten_scope *scope, const aten_term *size) {
  if (!is_symbolic(size)) return graph_number(scope->graph, aten_term_integer(size));
  for (int i = 0; i < COUNT_OF(size_functions) && size->items.count > 0; i++) {
    if (strcmp(size->word, size_functions[i].name) == 0) return apply_to_sizes(scope, size, i);
  }
  const expr *variable = table_find(&scope->sizes, size->word, strlen(size->word));
  if (!variable) raise_error(TN_ERROR_ARGUMENT, "there is no size \"%.60s\"", size->word);
  return variable;
}

const node *aten_term_value(const aten_scope *scope, const aten_term *name) {
  if (!is_value(name)) refuse(name, "a tensor");
  const node *value = table_find(&scope->values, name->word + 1, strlen(name->word + 1));
  if (!value) raise_error(TN_ERROR_ARGUMENT, "nothing defines \"%.60s\"", name->word);
  return value;
}

static shape term_shape(const aten_scope *scope, const aten_term *list) {
  if (list->items.count > MAX_USER_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "a tensor may have at most %d axes", MAX_USER_RANK);
  }
  shape dims = {0};
  FOR_EACH (size, list->items) shape_append(&dims, aten_term_size(scope, size));
  return dims;
}

aten_type aten_term_type(const aten_scope *scope, const aten_term *type) {
  if (is_word(type, "none")) return (aten_type){.is_none = true};
  aten_type made = {.dims = term_shape(scope, type)};
  while (strcmp(tn_dtype_name(made.dtype), type->word) != 0) {
    if (made.dtype++ == DTYPE_COUNT - 1) refuse(type, "a dtype");
  }
  for (int axis = 0; axis < made.dims.rank; axis++) {
    if (graph_require(scope->graph, expr_nonnegative(made.dims.dims[axis]))) continue;
    raise_error(TN_ERROR_ARGUMENT, "no axis has length %s", expr_string(made.dims.dims[axis]));
  }
  return made;
}

/* ---- Arguments */

static const aten_term *find(const aten_call *call, const char *name) {
  for (int i = 0; i < call->arguments.count; i += 2) {
    if (is_word(&call->arguments.items[i], name)) return &call->arguments.items[i + 1];
  }
  return NULL;
}

static const aten_term *require(const aten_call *call, const char *name) {
  const aten_term *given = find(call, name);
  if (!given) raise_error(TN_ERROR_ARGUMENT, "the argument \"%s\" is missing", name);
  return given;
}

static bool is_stood_in_for(const aten_call *call, const char *name) {
  return call->self && strcmp(name, "self") == 0;
}

bool is_given(const aten_call *call, const char *name) {
  return find(call, name) != NULL;
}

const node *given_tensor(const aten_call *call, const char *name) {
  if (is_stood_in_for(call, name)) return call->self;
  return aten_term_value(call->scope, require(call, name));
}

const node *given_optional(const aten_call *call, const char *name) {
  return is_given(call, name) ? given_tensor(call, name) : NULL;
}

node_list given_tensors(const aten_call *call, const char *name) {
  node_list tensors = {0};
  FOR_EACH (item, require(call, name)->items) {
    PUSH(call->scope->scratch, tensors,
         is_word(item, "none") ? NULL : aten_term_value(call->scope, item));
  }
  return tensors;
}

const node *given_array(const aten_call *call, const char *name) {
  const node *x = given_tensor(call, name);
  return node_rank(x) == 0 ? op_unsqueeze(x, AXIS(0)) : x;
}

/* Numbers are bool, i64 or f64. */
static const node *as_written(const aten_call *call, const char *name) {
  if (is_stood_in_for(call, name)) return call->self;
  const aten_term *given = require(call, name);
  if (is_value(given)) return aten_term_value(call->scope, given);
  if (is_symbolic(given) || is_integer(given) || is_truth(given)) {
    const node *integer = op_size(call->graph, aten_term_size(call->scope, given));
    return is_truth(given) ? op_cast(integer, TN_BOOL) : integer;
  }
  return node_literal(call->graph, TN_F64, (scalar){.real = term_real(given)}, &(shape){0});
}

const node *given_operand(const aten_call *call, const char *name, tn_dtype dtype) {
  return op_cast(as_written(call, name), dtype);
}

static int kind_of(tn_dtype dtype) {
  return dtype_is(dtype, INTEGER) + 2 * dtype_is(dtype, FLOATING);
}

/* Within a kind, a tensor with axes outranks one without, and that outranks a number. */
tn_dtype given_common_dtype(const aten_call *call, const char *first, const char *second) {
  const char *names[] = {first, second};
  tn_dtype dtypes[2];
  int standings[2];
  for (int i = 0; i < 2; i++) {
    const node *x = as_written(call, names[i]);
    bool is_number = !is_value(require(call, names[i]));
    dtypes[i] = is_number && x->dtype == TN_F64 ? TN_F32 : x->dtype;
    standings[i] = 3 * kind_of(x->dtype) + !is_number + (node_rank(x) > 0);
  }
  if (standings[0] == standings[1]) return promoted_dtype(dtypes[0], dtypes[1]);
  return dtypes[standings[1] > standings[0]];
}

const expr *given_size(const aten_call *call, const char *name) {
  return aten_term_size(call->scope, require(call, name));
}

shape given_shape(const aten_call *call, const char *name) {
  return term_shape(call->scope, require(call, name));
}

static int64_t constant_of(const aten_call *call, const aten_term *given) {
  const expr *size = aten_term_size(call->scope, given);
  if (!expr_is_constant(size)) refuse(given, "a constant integer");
  return size->constant;
}

int64_t given_integer(const aten_call *call, const char *name) {
  return constant_of(call, require(call, name));
}

number_list given_integers(const aten_call *call, const char *name) {
  const aten_term *given = find(call, name);
  number_list numbers = {0};
  if (!given) return numbers;
  if (*given->word) {
    PUSH(call->scope->scratch, numbers, constant_of(call, given));
  } else {
    FOR_EACH (item, given->items) PUSH(call->scope->scratch, numbers, constant_of(call, item));
  }
  return numbers;
}

double given_real(const aten_call *call, const char *name) {
  const aten_term *given = require(call, name);
  return is_symbolic(given) ? (double)constant_of(call, given) : term_real(given);
}

bool given_flag(const aten_call *call, const char *name) {
  return is_given(call, name) && given_integer(call, name);
}

bool given_word_is(const aten_call *call, const char *name, const char *word) {
  const aten_term *given = find(call, name);
  return given && is_word(given, word);
}

int given_axis(const aten_call *call, const char *name, const node *of) {
  return op_axis(given_integer(call, name), node_rank(of));
}

/* ---- Results */

bool wants_result(const aten_call *call, int number) {
  return number < call->result_count && !call->types[number].is_none;
}

void set_result(aten_call *call, int number, const node *value) {
  if (wants_result(call, number)) call->results[number] = value;
}

/* ---- Gradients and randomness */

const node *pull_results(aten_call *call, const node *y, const node *gradient,
                         const node *const *watched, int count) {
  gradient = op_reshape(op_cast(gradient, y->dtype), y->shape);
  for (int i = 0; i < count; i++) {
    const node *by = watched[i];
    if (by && wants_result(call, i)) {
      vjp(NODES(&y, 1), NODES(&gradient, 1), NODES(&by, 1), &call->results[i]);
    }
  }
  return call->results[0];
}

const node *aten_gradient(aten_call *call) {
  const node *gradient = given_tensor(call, "grad_output");
  const node *x = given_optional(call, "self");
  if (!x) x = node_literal(call->graph, gradient->dtype, (scalar){0}, result_shape(call));
  aten_call forward = *call;
  forward.self = node_watch(op_widen(x));
  forward.result_count = 1;
  forward.types = &(aten_type){.dtype = forward.self->dtype, .dims = *gradient->shape};
  return pull_results(call, call->entry->forward(&forward), gradient, &forward.self, 1);
}

void aten_recall(const aten_call *call, const node *computed, const node *saved) {
  *table_place(&call->scope->recalled, &computed->id, sizeof computed->id) =
      node_conform(op_cast(saved, computed->dtype), computed->shape);
}

const node **aten_random_state(const aten_call *call) {
  static const char name[] = "random_state";
  const node **state = (const node **)table_place(&call->scope->values, name, sizeof name - 1);
  if (!*state) raise_error(TN_ERROR_ARGUMENT, "the graph has no input named %s", name);
  return state;
}
