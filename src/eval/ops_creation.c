/* Tensors made from numbers alone, and random ones. */
#include <math.h>

#include "eval/ops_support.h"
#include "ops/indexing.h"
#include "ops/random.h"

/* ---- Filled */

typedef struct filling {
  tn_dtype dtype;
  const tn_shape *shape;
  double value;
} filling;

static const node *build_constant(const operation *call) {
  const filling *how = call->arguments;
  shape dims = operation_shape(call, how->shape);
  tn_dtype dtype = require_dtype(how->dtype);
  return node_literal(call->graph, dtype, scalar_of_real(dtype, how->value), &dims);
}

static const node *build_full(const operation *call) {
  const filling *how = call->arguments;
  const node *model = build_constant(call);
  return op_broadcast_to(operation_number(call, model, how->value), model->shape);
}

static const node *build_constant_like(const operation *call) {
  return node_like(call->operands[0], *(const double *)call->arguments);
}

static const node *build_full_like(const operation *call) {
  const node *x = call->operands[0];
  return op_broadcast_to(operation_number(call, x, *(const double *)call->arguments), x->shape);
}

tn_tensor *tn_zeros(tn_context *context, tn_dtype dtype, tn_shape shape) {
  return operate_in(context, "zeros", build_constant, &(filling){dtype, &shape, 0});
}

tn_tensor *tn_ones(tn_context *context, tn_dtype dtype, tn_shape shape) {
  return operate_in(context, "ones", build_constant, &(filling){dtype, &shape, 1});
}

tn_tensor *tn_full(tn_context *context, tn_dtype dtype, tn_shape shape, double value) {
  return operate_in(context, "full", build_full, &(filling){dtype, &shape, value});
}

tn_tensor *tn_zeros_like(tn_tensor *x) {
  return operate("zeros_like", TN_LIST(x), build_constant_like, &(double){0});
}

tn_tensor *tn_ones_like(tn_tensor *x) {
  return operate("ones_like", TN_LIST(x), build_constant_like, &(double){1});
}

tn_tensor *tn_full_like(tn_tensor *x, double value) {
  return operate("full_like", TN_LIST(x), build_full_like, &value);
}

static const node *build_number(const operation *call) {
  double value = *(const double *)call->arguments;
  tn_dtype dtype = dtype_for_number(call->operands[0]->dtype, value);
  return operation_scalar(call, dtype, scalar_of_real(dtype, value));
}

tn_tensor *tn_number(tn_tensor *x, double value) {
  return operate("number", TN_LIST(x), build_number, &value);
}

static const node *build_length(const operation *call) {
  const node *x = call->operands[0];
  return op_size(call->graph, node_dim(x, op_axis(*(const int *)call->arguments, node_rank(x))));
}

tn_tensor *tn_length(tn_tensor *x, int axis) {
  return operate("length", TN_LIST(x), build_length, &axis);
}

/* ---- From positions */

static const node *build_eye(const operation *call) {
  const node *zeros = build_constant(call);
  const node *numbers = op_diagonal_numbers(zeros);
  return op_cast(op_equal(numbers, op_number(numbers, 0)), zeros->dtype);
}

tn_tensor *tn_eye(tn_context *context, tn_dtype dtype, int64_t rows, int64_t columns) {
  return operate_in(context, "eye", build_eye, &(filling){dtype, &TN_SHAPE(rows, columns), 0});
}

static const node *build_arange(const operation *call) {
  return op_count(call->graph, operation_size(call, *(const int64_t *)call->arguments));
}

tn_tensor *tn_arange(tn_context *context, int64_t count) {
  return operate_in(context, "arange", build_arange, &count);
}

typedef struct stepping {
  tn_dtype dtype;
  double start, end, step;
} stepping;

static const node *build_range(const operation *call) {
  const stepping *how = call->arguments;
  double count = ceil((how->end - how->start) / how->step);
  if (!(fabs(count) < 0x1p53)) {
    raise_error(TN_ERROR_ARGUMENT, "cannot count from %g to %g in steps of %g", how->start,
                how->end, how->step);
  }
  const node *start = operation_scalar(call, TN_F64, (scalar){.real = how->start});
  const node *values = op_range(start, operation_number(call, start, how->step),
                                graph_number(call->graph, larger((int64_t)count, 0)));
  return op_cast(values, require_dtype(how->dtype));
}

tn_tensor *tn_range(tn_context *context, tn_dtype dtype, double start, double end, double step) {
  return operate_in(context, "range", build_range, &(stepping){dtype, start, end, step});
}

/* ---- Random. The state is the first operand. */

tn_tensor *tn_random_state(tn_context *context, uint64_t seed) {
  const uint64_t state[] = {seed, 0};
  return tn_variable(tn_from_array(context, &(tn_array){TN_I64, 1, (int64_t[]){2}, state}));
}

typedef struct drawing {
  const node *(*draw)(const node **state, tn_dtype dtype, const shape *dims);
  tn_dtype dtype;
  const tn_shape *shape;
} drawing;

static const node *build_reals(const operation *call) {
  const drawing *how = call->arguments;
  const node *state = call->operands[0];
  shape dims = operation_shape(call, how->shape);
  const node *drawn = how->draw(&state, require_dtype(how->dtype), &dims);
  operation_assign(call, 0, state);
  return drawn;
}

tn_tensor *tn_uniform(tn_tensor *state, tn_dtype dtype, tn_shape shape) {
  return operate("uniform", TN_LIST(state), build_reals, &(drawing){op_uniform, dtype, &shape});
}

tn_tensor *tn_normal(tn_tensor *state, tn_dtype dtype, tn_shape shape) {
  return operate("normal", TN_LIST(state), build_reals, &(drawing){op_normal, dtype, &shape});
}

typedef struct integer_range {
  const tn_shape *shape;
  int64_t low, high;
} integer_range;

static const node *build_integers(const operation *call) {
  const integer_range *how = call->arguments;
  const node *low = operation_integer(call, how->low);
  const node *high = operation_integer(call, how->high);
  const expr *least = operation_offset(call, how->low);
  const expr *limit = operation_offset(call, how->high);
  bool is_fixed = expr_is_constant(least) && expr_is_constant(limit);
  if (is_fixed ? how->low >= how->high : !graph_require(call->graph, expr_less(least, limit))) {
    raise_error(TN_ERROR_ARGUMENT, "no integer lies in [%s, %s)", expr_string(least),
                expr_string(limit));
  }
  const node *state = call->operands[0];
  shape dims = operation_shape(call, how->shape);
  const node *drawn =
      op_random_integers(&state, &dims, low, op_cast(op_subtract(high, low), TN_U64));
  operation_assign(call, 0, state);
  return drawn;
}

tn_tensor *tn_integers(tn_tensor *state, tn_shape shape, int64_t low, int64_t high) {
  return operate("integers", TN_LIST(state), build_integers, &(integer_range){&shape, low, high});
}

static const node *build_permutation(const operation *call) {
  const node *state = call->operands[0];
  const node *drawn =
      op_random_permutation(&state, operation_size(call, *(const int64_t *)call->arguments));
  operation_assign(call, 0, state);
  return drawn;
}

tn_tensor *tn_permutation(tn_tensor *state, int64_t count) {
  return operate("permutation", TN_LIST(state), build_permutation, &count);
}

static const node *build_dropout(const operation *call) {
  const node *state = call->operands[0];
  const node *thinned = op_dropout(&state, call->operands[1], *(const double *)call->arguments);
  operation_assign(call, 0, state);
  return thinned;
}

tn_tensor *tn_dropout(tn_tensor *state, tn_tensor *x, double rate) {
  return operate("dropout", TN_LIST(state, x), build_dropout, &rate);
}
