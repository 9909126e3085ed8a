/* Rules for elementwise operations. They hold for NaN, infinities and both zeros, which is why
 * x * 0 and x + 0 stay where x is a float. */
#include <math.h>

#include "graph/patterns.h"
#include "graph/ranges.h"
#include "graph/simplify_rules.h"

static const node *fold_literals(const node *x) {
  scalar operands[3] = {0};
  for (int i = 0; i < x->input_count; i++) {
    if (x->inputs[i]->op != OP_LITERAL) return NULL;
    operands[i] = x->inputs[i]->as.literal;
  }
  tn_dtype from = x->inputs[x->input_count - 1]->dtype;
  scalar value;
  if (x->op == OP_ALU) {
    value = alu_apply(x->as.alu, from, operands);
  } else if (x->op == OP_CAST) {
    value = scalar_cast(operands[0], from, x->dtype);
  } else {
    scalar bits = {0};
    scalar_store(from, &bits, 0, operands[0]);
    value = scalar_load(x->dtype, &bits, 0);
    if (dtype_is(x->dtype, FLOATING) && isnan(value.real)) return NULL; /* its bits would go */
  }
  return node_literal(x->graph, x->dtype, value, x->shape);
}

/* f(expand(a), expand(b)) -> expand(f(a, b)), on the axes that every operand repeats. */
static const node *compute_before_expanding(const node *x) {
  axis_set kept = 0;
  for (int i = 0; i < x->input_count; i++) kept |= varying_axes(x->inputs[i]);
  if (kept == long_axes(x->shape)) return NULL;
  const node *operands[3] = {0};
  for (int i = 0; i < x->input_count; i++) operands[i] = node_shrunk(x->inputs[i], kept);
  const node *small = x->op == OP_ALU    ? node_alu(x->as.alu, operands)
                      : x->op == OP_CAST ? node_cast(operands[0], x->dtype)
                                         : node_bitcast(operands[0], x->dtype);
  return node_expand(small, x->shape);
}

/* ---- Casts */

/* Whether a cast of `cast` to `dtype` may as well start from its input. From an integer through a
 * float it may not always, since a float saturates where an integer wraps. */
static bool is_idle_before(const node *cast, tn_dtype dtype) {
  if (cast->op != OP_CAST) return false;
  tn_dtype first = cast->inputs[0]->dtype;
  bool would_wrap = dtype_is(first, INTEGER) && dtype_is(cast->dtype, FLOATING) &&
                    dtype_is(dtype, INTEGER) && !dtype_holds(dtype, first);
  return dtype_holds(cast->dtype, first) && !would_wrap;
}

/* i16(u8(x)) -> i16(x), for an i32 that fits. A cast back to the full width stays, because it tells
 * a product that its operand is narrow. */
static bool is_detour(const node *cast, tn_dtype dtype) {
  if (cast->op != OP_CAST || !dtype_is(cast->dtype, INTEGER)) return false;
  const node *first = cast->inputs[0];
  if (first->dtype != TN_I32 || dtype != TN_I16) return false;
  interval before = integer_range(first), after = integer_range(cast);
  return before.min == after.min && before.max == after.max;
}

static const node *simplify_cast(const node *x, tn_dtype dtype) {
  if (is_idle_before(x, dtype) || is_detour(x, dtype)) return node_cast(x->inputs[0], dtype);
  const node *base = x;
  for (int i = 0; i < SIMPLIFY_REACH / 4 && node_class(base) == CLASS_VIEW; i++) {
    base = base->inputs[0];
  }
  bool cancels = is_idle_before(base, dtype) && base->inputs[0]->dtype == dtype;
  return cancels ? node_retyped(x, node_cast(x->inputs[0], dtype)) : NULL;
}

/* ---- Comparisons of positions and sizes */

typedef struct range {
  const expr *low, *high; /* inclusive; NULL if unknown */
} range;

static range find_range(const node *x, int reach) {
  if (x->dtype != TN_I64 || reach == 0) return (range){0};
  if (x->op == OP_SIZE) return (range){x->as.size, x->as.size};
  if (x->op == OP_IOTA) {
    return (range){graph_number(x->graph, 0), expr_plus(node_dim(x, x->as.axis), -1)};
  }
  if (x->op == OP_LITERAL && fabs((double)x->as.literal.integer) <= INT32_MAX) {
    const expr *value = graph_number(x->graph, x->as.literal.integer);
    return (range){value, value};
  }
  if (node_class(x) == CLASS_VIEW) return find_range(x->inputs[0], reach - 1);
  if (!node_is_alu(x, ALU_ADD) && !node_is_alu(x, ALU_SUB)) return (range){0};
  range a = find_range(x->inputs[0], reach - 1);
  range b = find_range(x->inputs[1], reach - 1);
  if (!a.low || !b.low) return (range){0};
  if (x->as.alu == ALU_ADD) return (range){expr_add(a.low, b.low), expr_add(a.high, b.high)};
  return (range){expr_sub(a.low, b.high), expr_sub(a.high, b.low)};
}

static const node *decide_comparison(const node *x) {
  enum { REACH = 5 };
  range a = find_range(x->inputs[0], REACH);
  range b = find_range(x->inputs[1], REACH);
  if (!a.low || !b.low) return NULL;
  bool is_less = expr_provably_at_most(expr_plus(a.high, 1), b.low);
  bool is_greater = expr_provably_at_most(expr_plus(b.high, 1), a.low);
  alu_op alu = x->as.alu;
  if (is_less || is_greater) return node_like(x, alu == ALU_NE || (alu != ALU_EQ && is_less));
  if (alu == ALU_LE && expr_provably_at_most(a.high, b.low)) return node_like(x, true);
  if (alu == ALU_LT && expr_provably_at_most(b.high, a.low)) return node_like(x, false);
  return NULL;
}

/* ---- Identities */

static const node *simplify_where(const node *condition, const node *a, const node *b) {
  if (condition->op == OP_LITERAL) return condition->as.literal.integer ? a : b;
  if (a == b) return a;
  bool is_relu = node_is_alu(condition, ALU_LE) && condition->inputs[0] == b &&
                 condition->inputs[1] == a && is_literal(a, 0);
  if (is_relu) return node_binary(ALU_MAX, b, a);
  if (node_is_alu(condition, ALU_NOT)) return node_where(condition->inputs[0], b, a);
  return a->dtype == TN_BOOL && is_literal(a, true) && is_literal(b, false) ? condition : NULL;
}

/* The reciprocal is then a normal number, even in f16 where `bits` is 14. */
static bool has_exponent_within(double value, int bits) {
  return fabs(value) >= ldexp(1, -bits) && fabs(value) <= ldexp(1, bits);
}

static const node *simplify_float_with_literal(alu_op alu, const node *x, double value) {
  if (value == 1 && (alu == ALU_MUL || alu == ALU_DIV || alu == ALU_POW)) return x;
  if (value == 0 && alu == (signbit(value) ? ALU_ADD : ALU_SUB)) return x;
  if (isinf(value) && alu == (value < 0 ? ALU_MAX : ALU_MIN)) return x;
  if (alu == ALU_POW && value == 2) return node_binary(ALU_MUL, x, x);
  if (alu == ALU_POW && value == 3) return node_binary(ALU_MUL, node_binary(ALU_MUL, x, x), x);
  if (alu != ALU_DIV || !has_exponent_within(value, 14)) return NULL;
  bool is_power_of_two = fabs(value) == ldexp(1, ilogb(value));
  return is_power_of_two ? node_binary(ALU_MUL, x, node_like(x, 1 / value)) : NULL;
}

static const node *simplify_with_literal(alu_op alu, const node *x, const node *literal) {
  scalar value = literal->as.literal;
  if (dtype_is(x->dtype, FLOATING)) return simplify_float_with_literal(alu, x, value.real);
  bool is_zero = value.integer == 0;
  bool is_all_ones = value.integer == scalar_of_integer(x->dtype, -1).integer;
  if (alu == ALU_AND && (is_zero || is_all_ones)) return is_zero ? literal : x;
  if (alu == ALU_OR && (is_zero || is_all_ones)) return is_zero ? x : literal;
  if (is_zero && alu == ALU_MUL) return literal;
  if (is_zero && (alu == ALU_ADD || alu == ALU_SUB || alu == ALU_XOR)) return x;
  if (is_zero && (alu == ALU_SHL || alu == ALU_SHR)) return x;
  if (value.integer == 1 && (alu == ALU_MUL || alu == ALU_DIV)) return x;
  if (x->dtype != TN_BOOL || (alu != ALU_EQ && alu != ALU_NE)) return NULL;
  return is_zero == (alu == ALU_NE) ? x : node_unary(ALU_NOT, x);
}

static const node *simplify_alu(const node *x) {
  alu_op alu = x->as.alu;
  const node *a = x->inputs[0];
  if (alu == ALU_WHERE) return simplify_where(a, x->inputs[1], x->inputs[2]);
  if (x->input_count == 1) {
    return (alu == ALU_NOT || alu == ALU_NEG) && node_is_alu(a, alu) ? a->inputs[0] : NULL;
  }
  const node *b = x->inputs[1];
  if (a == b && (alu == ALU_AND || alu == ALU_OR || alu == ALU_MAX || alu == ALU_MIN)) return a;
  if (a->op == OP_LITERAL && alu_ops[alu].traits & COMMUTES) return node_binary(alu, b, a);
  const node *decided = alu_ops[alu].traits & COMPARES ? decide_comparison(x) : NULL;
  return decided || b->op != OP_LITERAL ? decided : simplify_with_literal(alu, a, b);
}

const node *simplify_elementwise(const node *x) {
  if (x->op == OP_BARRIER) return NULL;
  const node *a = x->inputs[0];
  const node *better = fold_literals(x);
  if (better) return better;
  if (x->op == OP_ALU) better = simplify_alu(x);
  if (x->op == OP_CAST) better = simplify_cast(a, x->dtype);
  if (x->op == OP_BITCAST && a->op == OP_BITCAST) better = node_bitcast(a->inputs[0], x->dtype);
  return better ? better : compute_before_expanding(x);
}

/* A square root has half the exponent of its operand, and a softmax's sum is at least 1. */
const node *multiply_by_reciprocal(const node *x) {
  if (!node_is_alu(x, ALU_DIV) || (x->dtype != TN_F32 && x->dtype != TN_F64)) return NULL;
  const node *divisor = x->inputs[1];
  bool is_safe = divisor->op == OP_LITERAL && has_exponent_within(divisor->as.literal.real, 64);
  if (divisor->op == OP_EXPAND) {
    is_safe = node_is_alu(divisor->inputs[0], ALU_SQRT) || softmax_operand(divisor->inputs[0]);
  }
  if (!is_safe) return NULL;
  return node_binary(ALU_MUL, x->inputs[0], node_binary(ALU_DIV, node_like(x, 1), divisor));
}
