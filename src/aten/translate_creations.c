/* Operators that make tensors from numbers, positions and chance. Those that would be left empty
 * are zeros. */
#include "aten/call.h"
#include "ops/indexing.h"
#include "ops/random.h"

static const node *filled(aten_call *call) {
  scalar value = scalar_of_integer(result_dtype(call), call->entry->number);
  return node_literal(call->graph, result_dtype(call), value, result_shape(call));
}

static const node *full(aten_call *call) {
  const char *name = is_given(call, "fill_value") ? "fill_value"
                     : is_given(call, "s")        ? "s"
                                                  : "value";
  return op_broadcast_to(given_operand(call, name, result_dtype(call)), result_shape(call));
}

static const expr *result_count(const aten_call *call) {
  return shape_size(call->graph->exprs, result_shape(call));
}

/* Floats are worked out in f64, as PyTorch does on the CPU. */
static const node *arange(aten_call *call) {
  const node *places = op_count(call->graph, result_count(call));
  tn_dtype dtype = dtype_is(result_dtype(call), FLOATING) ? TN_F64 : TN_I64;
  bool is_spaced = is_given(call, "step") && !given_word_is(call, "step", "1");
  bool is_shifted = is_given(call, "start") && !given_word_is(call, "start", "0");
  if (is_spaced) places = op_multiply(op_cast(places, dtype), given_operand(call, "step", dtype));
  return is_shifted ? op_add(op_cast(places, dtype), given_operand(call, "start", dtype)) : places;
}

/* ---- Chance */

static const node *operand_or(const aten_call *call, const char *name, const node *model,
                              double fallback) {
  return is_given(call, name) ? given_operand(call, name, model->dtype)
                              : op_number(model, fallback);
}

static const node *uniform(aten_call *call) {
  const node *x = op_uniform(aten_random_state(call), result_dtype(call), result_shape(call));
  if (!is_given(call, "to")) return x;
  const node *low = operand_or(call, "from", op_widen(x), 0);
  return op_add(op_multiply(op_widen(x), op_subtract(operand_or(call, "to", low, 1), low)), low);
}

static const node *normal(aten_call *call) {
  tn_dtype dtype = dtype_widened(result_dtype(call));
  const node *x = op_normal(aten_random_state(call), dtype, result_shape(call));
  return op_add(op_multiply(x, operand_or(call, "std", x, 1)), operand_or(call, "mean", x, 0));
}

static const node *integers(aten_call *call) {
  const node *high = given_operand(call, "high", TN_I64);
  const node *low = operand_or(call, "low", high, 0);
  return op_random_integers(aten_random_state(call), result_shape(call), low,
                            op_cast(op_subtract(high, low), TN_U64));
}

static const node *shuffled(aten_call *call) {
  return op_random_permutation(aten_random_state(call), result_count(call));
}

static const node *happens(const aten_call *call, const char *chance) {
  const node *draws = op_uniform(aten_random_state(call), TN_F32, result_shape(call));
  return op_less(draws, given_operand(call, chance, TN_F32));
}

static const node *bernoulli(aten_call *call) {
  return happens(call, is_given(call, "p") ? "p" : "self");
}

/* The second result is true where an element is kept. */
static const node *dropout(aten_call *call) {
  const node *x = op_widen(given_tensor(call, "input"));
  if (given_word_is(call, "train", "false")) {
    set_result(call, 1, node_like(x, 1));
    return x;
  }
  const node *is_kept = op_not(happens(call, "p"));
  const node *share = op_subtract(op_number(x, 1), given_operand(call, "p", x->dtype));
  set_result(call, 1, is_kept);
  return op_where(is_kept, op_multiply(x, op_reciprocal(share)), op_number(x, 0));
}

const aten_operator aten_creations[] = {
    {"empty.memory_format empty_strided empty_permuted empty_like new_empty new_empty_strided "
     "zeros zeros_like new_zeros zero _efficientzerotensor",
     filled, .number = 0},
    {"ones ones_like new_ones", filled, .number = 1},
    {"full full_like new_full scalar_tensor fill.Scalar fill.Tensor", .translate = full},
    {"arange arange.start arange.start_step", .translate = arange},
    {"rand rand_like uniform", .translate = uniform},
    {"randn randn_like normal_functional normal.Tensor_float normal.float_Tensor "
     "normal.Tensor_Tensor normal.float_float",
     .translate = normal},
    {"randint randint.low randint_like randint_like.low_dtype", .translate = integers},
    {"randperm", .translate = shuffled},
    {"bernoulli bernoulli.p bernoulli.Tensor", .translate = bernoulli},
    {"native_dropout", .translate = dropout},
    {0},
};
