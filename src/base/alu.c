#include "base/alu.h"

#include <math.h>

const alu_description alu_ops[ALU_OP_COUNT] = {
#define X(id, name, operands, dtypes, traits, cost) {name, operands, dtypes, traits, cost},
    ALU_OPS(X)
#undef X
};

static double apply_to_reals(alu_op op, double a, double b) {
  switch (op) {
    case ALU_NEG: return -a;
    case ALU_ABS: return fabs(a);
    case ALU_SQRT: return sqrt(a);
    case ALU_EXP: return exp(a);
    case ALU_LOG: return log(a);
    case ALU_TANH: return tanh(a);
    case ALU_ERF: return erf(a);
    case ALU_SIN: return sin(a);
    case ALU_COS: return cos(a);
    case ALU_FLOOR: return floor(a);
    case ALU_CEIL: return ceil(a);
    case ALU_ROUND: return nearbyint(a);
    case ALU_ADD: return a + b;
    case ALU_SUB: return a - b;
    case ALU_MUL: return a * b;
    case ALU_DIV: return a / b;
    case ALU_REM: return fmod(a, b);
    case ALU_POW: return pow(a, b);
    case ALU_MAX: return a > b || isnan(a) ? a : b;
    case ALU_MIN: return a < b || isnan(a) ? a : b;
    case ALU_EQ: return a == b;
    case ALU_NE: return a != b;
    case ALU_LT: return a < b;
    case ALU_LE: return a <= b;
    case ALU_NOT:
    case ALU_AND:
    case ALU_OR:
    case ALU_XOR:
    case ALU_SHL:
    case ALU_SHR:
    case ALU_WHERE: break;
  }
  UNREACHABLE();
}

/* Works on the bits, which the caller wraps to the dtype. */
static uint64_t apply_to_integers(alu_op op, tn_dtype dtype, int64_t left, int64_t right) {
  uint64_t a = (uint64_t)left;
  uint64_t b = (uint64_t)right;
  bool is_signed = dtype_is(dtype, SIGNED);
  bool less = is_signed ? left < right : a < b;
  bool shifts_out = b >= 8 * tn_dtype_size(dtype);
  switch (op) {
    case ALU_NEG: return -a;
    case ALU_ABS: return is_signed && left < 0 ? -a : a;
    case ALU_NOT: return dtype == TN_BOOL ? !a : ~a;
    case ALU_ADD: return a + b;
    case ALU_SUB: return a - b;
    case ALU_MUL: return a * b;
    case ALU_DIV: return !b ? 0 : !is_signed ? a / b : right == -1 ? -a : (uint64_t)(left / right);
    case ALU_REM: return !b ? 0 : !is_signed ? a % b : right == -1 ? 0 : (uint64_t)(left % right);
    case ALU_MAX: return less ? b : a;
    case ALU_MIN: return less ? a : b;
    case ALU_AND: return a & b;
    case ALU_OR: return a | b;
    case ALU_XOR: return a ^ b;
    case ALU_SHL: return shifts_out ? 0 : a << b;
    case ALU_SHR:
      if (is_signed) return (uint64_t)(left >> (shifts_out ? 63 : b));
      return shifts_out ? 0 : a >> b;
    case ALU_EQ: return a == b;
    case ALU_NE: return a != b;
    case ALU_LT: return less;
    case ALU_LE: return less || a == b;
    case ALU_SQRT:
    case ALU_EXP:
    case ALU_LOG:
    case ALU_TANH:
    case ALU_ERF:
    case ALU_SIN:
    case ALU_COS:
    case ALU_FLOOR:
    case ALU_CEIL:
    case ALU_ROUND:
    case ALU_POW:
    case ALU_WHERE: break;
  }
  UNREACHABLE();
}

scalar alu_apply(alu_op op, tn_dtype dtype, const scalar *operands) {
  if (op == ALU_WHERE) return operands[0].integer ? operands[1] : operands[2];
  scalar a = operands[0];
  scalar b = operands[alu_ops[op].operand_count - 1];
  tn_dtype result = alu_ops[op].traits & COMPARES ? TN_BOOL : dtype;
  if (dtype_is(dtype, FLOATING)) return scalar_of_real(result, apply_to_reals(op, a.real, b.real));
  return scalar_of_integer(result, (int64_t)apply_to_integers(op, dtype, a.integer, b.integer));
}

scalar alu_identity(alu_op op, tn_dtype dtype) {
  if (op == ALU_MAX) return scalar_lowest(dtype);
  if (op == ALU_MIN) return scalar_highest(dtype);
  ENSURE(op == ALU_ADD || op == ALU_MUL);
  return scalar_of_integer(dtype, op == ALU_MUL);
}
