/* Spells out what StableHLO lacks, or leaves to its implementations. */
#include <math.h>

#include "export/stablehlo.h"

#define APPLY(op, a, b) node_binary(ALU_##op, a, b)

static const node *polynomial(const node *x, const double *coefficients, int count) {
  const node *sum = node_like(x, coefficients[count - 1]);
  for (int n = count - 2; n >= 0; n--) {
    sum = APPLY(ADD, APPLY(MUL, sum, x), node_like(x, coefficients[n]));
  }
  return sum;
}

/* Taylor's series near 0, and beyond it formula 7.1.26 of Abramowitz and Stegun. */
static const node *error_function(const node *given) {
  static const double SERIES[] = {1, -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320, 1. / 9360};
  static const double TAIL[] = {0,           0.254829592,  -0.284496736,
                                1.421413741, -1.453152027, 1.061405429};
  if (given->dtype == TN_F64) {
    raise_error(TN_ERROR_UNSUPPORTED, "StableHLO has no erf, and Tenter spells it only up to f32");
  }
  const node *x = node_cast(given, TN_F32), *one = node_like(x, 1);
  const node *size = node_unary(ALU_ABS, x), *square = APPLY(MUL, x, x);
  const node *near = APPLY(MUL, APPLY(MUL, x, node_like(x, M_2_SQRTPI)),
                           polynomial(square, SERIES, COUNT_OF(SERIES)));
  const node *t = APPLY(DIV, one, APPLY(ADD, one, APPLY(MUL, size, node_like(x, 0.3275911))));
  const node *bell = node_unary(ALU_EXP, node_unary(ALU_NEG, square));
  const node *far = APPLY(SUB, one, APPLY(MUL, polynomial(t, TAIL, COUNT_OF(TAIL)), bell));
  far = node_where(APPLY(LT, x, node_like(x, 0)), node_unary(ALU_NEG, far), far);
  return node_cast(node_where(APPLY(LT, size, node_like(x, 0.6)), near, far), given->dtype);
}

/* By 0 gives 0, and by -1 wraps. */
static const node *divide_integers(alu_op alu, const node *x, const node *y) {
  const node *zero = node_like(x, 0), *by_zero = APPLY(EQ, y, zero);
  const node *by_minus_one = dtype_is(y->dtype, SIGNED) ? APPLY(EQ, y, node_like(y, -1)) : by_zero;
  const node *divisor = node_where(APPLY(OR, by_zero, by_minus_one), node_like(y, 1), y);
  const node *result = node_binary(alu, x, divisor);
  if (alu == ALU_REM) return result;
  return node_where(by_zero, zero, node_where(by_minus_one, APPLY(SUB, zero, x), result));
}

static const node *plain_arithmetic(const node *x) {
  const node *a = x->inputs[0], *b = x->inputs[x->input_count - 1];
  alu_op alu = x->as.alu;
  bool is_safe = b->op == OP_LITERAL && b->as.literal.integer > 0;
  if (alu == ALU_ERF) return error_function(a);
  if (alu == ALU_ABS && dtype_is(x->dtype, UNSIGNED)) return a;
  if (alu == ALU_NEG && dtype_is(x->dtype, UNSIGNED)) return APPLY(SUB, node_like(a, 0), a);
  bool divides = (alu == ALU_DIV || alu == ALU_REM) && dtype_is(x->dtype, INTEGER);
  return divides && !is_safe ? divide_integers(alu, a, b) : NULL;
}

/* A float saturates as an integer, with NaN as 0. */
static const node *plain_cast(const node *given, tn_dtype to) {
  if (to == TN_BOOL) return APPLY(NE, given, node_like(given, 0));
  if (!dtype_is(given->dtype, FLOATING) || !dtype_is(to, INTEGER)) return NULL;
  const node *x = node_cast(given, dtype_widened(given->dtype));
  double beyond = ldexp(1, 8 * dtype_bytes(to) - dtype_is(to, SIGNED));
  const node *too_high = APPLY(LE, node_like(x, beyond), x);
  const node *tame = APPLY(MAX, x, node_like(x, scalar_as_real(to, scalar_lowest(to))));
  tame = node_where(APPLY(OR, too_high, APPLY(NE, x, x)), node_like(x, 0), tame);
  return node_where(too_high, node_literal(x->graph, to, scalar_highest(to), x->shape),
                    node_cast(tame, to));
}

/* Negative indices count from the end. They stay beneath their broadcast. */
static const node *plain_indices(const node *x) {
  const node *given = x->inputs[1];
  const node *base = node_cast(given->op == OP_EXPAND ? given->inputs[0] : given, TN_I64);
  const node *limit = node_size(x->graph, node_index_limit(x), base->shape);
  base = node_where(APPLY(LT, base, node_like(base, 0)), APPLY(ADD, base, limit), base);
  const node *indices = node_expand(base, given->shape);
  if (x->op == OP_GATHER) return node_gather(x->inputs[0], x->as.axis, indices);
  int axis = x->as.scatter.axis;
  return x->as.scatter.adds
             ? node_scatter_by(x->as.scatter.by, x->inputs[0], axis, indices, x->inputs[2])
             : node_scatter(x->inputs[0], axis, indices, x->inputs[2], false);
}

/* Half types accumulate in f32. */
static const node *wide_accumulation(const node *x) {
  if (!dtype_is_half(x->dtype)) return NULL;
  const node *const *in = x->inputs, *wide = NULL;
  if (x->op == OP_CONTRACT) wide = node_contract(in[0], in[1], x->as.contract, TN_F32);
  if (x->op == OP_SCAN) wide = node_scan(node_cast(in[0], TN_F32), x->as.scan.alu, x->as.scan.axis);
  if (x->op == OP_REDUCE) {
    wide = node_reduce(node_cast(in[0], TN_F32), x->as.reduce.alu, x->as.reduce.axes);
  }
  return wide ? node_cast(wide, x->dtype) : NULL;
}

static const node *open_up(const node *old, const node *x, void *state) {
  (void)old;
  (void)state;
  if (x->op == OP_ATTENTION || x->op == OP_ATTENTION_PART) return spell_out_attention(x);
  return NULL;
}

static const node *plain_node(const node *old, const node *x, void *state) {
  (void)old;
  (void)state;
  if (x->op == OP_ALU) return plain_arithmetic(x);
  if (x->op == OP_CAST) return plain_cast(x->inputs[0], x->dtype);
  if (x->op == OP_GATHER || x->op == OP_SCATTER) return plain_indices(x);
  return wide_accumulation(x);
}

void keep_to_stablehlo(function *whole) {
  function_rewrite(whole, open_up, NULL);
  function_rewrite(whole, plain_node, NULL);
}
