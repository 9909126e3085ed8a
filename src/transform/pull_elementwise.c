/* The rules for arithmetic. Where they can, they read the result and not the operand, since the
 * result is the one that the forward pass stores. */
#include <math.h>

#include "ops/elementwise.h"
#include "transform/rules.h"

static const node *only_where(const node *condition, const node *g) {
  return node_where(condition, g, node_like(g, 0));
}

/* 0 at 0. */
static const node *pull_abs(const node *x, const node *g) {
  const node *zero = node_like(x, 0);
  return node_where(op_less(zero, x), g, only_where(op_less(x, zero), op_negate(g)));
}

static const node *pull_tanh(const node *y, const node *g) {
  return op_multiply(g, op_subtract(node_like(y, 1), op_multiply(y, y)));
}

static const node *pull_erf(const node *x, const node *g) {
  return op_multiply(g, op_times(op_exp(op_negate(op_multiply(x, x))), M_2_SQRTPI));
}

static const node *pull_divide(const node *y, const node *g, int input) {
  const node *share = op_divide(g, y->inputs[1]);
  return input == 0 ? share : op_negate(op_multiply(share, y));
}

/* y = a - q b, for a whole number q. */
static const node *pull_remainder(const node *y, const node *g, int input) {
  if (input == 0) return g;
  return op_multiply(g, op_round(op_divide(op_subtract(y, y->inputs[0]), y->inputs[1])));
}

/* a^0 is flat in a, even at 0; and so is 0^b in b, unless b is negative. */
static const node *pull_power(const node *y, const node *g, int input) {
  const node *a = y->inputs[0];
  const node *b = y->inputs[1];
  const node *zero = node_like(y, 0);
  if (input == 1) {
    const node *is_flat = op_and(op_equal(a, zero), op_less_equal(zero, b));
    return op_multiply(g, node_where(is_flat, zero, op_multiply(y, op_log(a))));
  }
  const node *slope = op_multiply(b, node_binary(ALU_POW, a, op_plus(b, -1)));
  return op_multiply(g, node_where(op_equal(b, zero), zero, slope));
}

/* A tie is shared evenly. */
static const node *pull_extreme(const node *y, const node *g, int input) {
  const node *own = y->inputs[input];
  const node *other = y->inputs[1 - input];
  const node *loses = y->as.alu == ALU_MAX ? op_less(own, other) : op_less(other, own);
  return node_where(loses, node_like(g, 0), node_where(op_equal(own, other), op_times(g, 0.5), g));
}

const node *pull_alu(const node *y, const node *g, int input) {
  const node *x = y->inputs[0];
  switch (y->as.alu) {
    case ALU_NEG: return op_negate(g);
    case ALU_ABS: return pull_abs(x, g);
    case ALU_SQRT: return op_divide(op_times(g, 0.5), y);
    case ALU_EXP: return op_multiply(g, y);
    case ALU_LOG: return op_divide(g, x);
    case ALU_TANH: return pull_tanh(y, g);
    case ALU_ERF: return pull_erf(x, g);
    case ALU_SIN: return op_multiply(g, op_cos(x));
    case ALU_COS: return op_negate(op_multiply(g, op_sin(x)));
    case ALU_FLOOR:
    case ALU_CEIL:
    case ALU_ROUND: return NULL;
    case ALU_ADD: return g;
    case ALU_SUB: return input == 0 ? g : op_negate(g);
    case ALU_MUL: return op_multiply(g, y->inputs[1 - input]);
    case ALU_DIV: return pull_divide(y, g, input);
    case ALU_REM: return pull_remainder(y, g, input);
    case ALU_POW: return pull_power(y, g, input);
    case ALU_MAX:
    case ALU_MIN: return pull_extreme(y, g, input);
    case ALU_WHERE:
    case ALU_NOT:
    case ALU_AND:
    case ALU_OR:
    case ALU_XOR:
    case ALU_SHL:
    case ALU_SHR:
    case ALU_EQ:
    case ALU_NE:
    case ALU_LT:
    case ALU_LE: break;
  }
  UNREACHABLE();
}
