/* Elementwise operations: one list and one meaning, for the graph, the lowered IR and the oracle.
 *
 * Integers wrap. Integer DIV and REM truncate, and give 0 for a zero divisor. Shifts read their
 * count as unsigned, and shift everything out when it is the width or more. MAX and MIN pass NaN
 * on. ROUND goes to the nearest even. On bools NOT, AND, OR and XOR are logical. */
#ifndef TENTER_BASE_ALU_H
#define TENTER_BASE_ALU_H

#include "base/dtype.h"

enum { COMMUTES = 1, COMPARES = 2 /* gives bool */ };

/* X(id, name, operands, dtypes taken, traits, cost in simple operations)
 * All operands have one dtype, but for WHERE's first, which is bool. */
#define ALU_OPS(X)                                  \
  X(NEG, "neg", 1, NUMERIC, 0, 1)                   \
  X(ABS, "abs", 1, NUMERIC, 0, 1)                   \
  X(NOT, "not", 1, BOOLEAN | INTEGER, 0, 1)         \
  X(SQRT, "sqrt", 1, FLOATING, 0, 8)                \
  X(EXP, "exp", 1, FLOATING, 0, 12)                 \
  X(LOG, "log", 1, FLOATING, 0, 20)                 \
  X(TANH, "tanh", 1, FLOATING, 0, 20)               \
  X(ERF, "erf", 1, FLOATING, 0, 20)                 \
  X(SIN, "sin", 1, FLOATING, 0, 30)                 \
  X(COS, "cos", 1, FLOATING, 0, 30)                 \
  X(FLOOR, "floor", 1, FLOATING, 0, 2)              \
  X(CEIL, "ceil", 1, FLOATING, 0, 2)                \
  X(ROUND, "round", 1, FLOATING, 0, 2)              \
  X(ADD, "add", 2, NUMERIC, COMMUTES, 1)            \
  X(SUB, "sub", 2, NUMERIC, 0, 1)                   \
  X(MUL, "mul", 2, NUMERIC, COMMUTES, 1)            \
  X(DIV, "div", 2, NUMERIC, 0, 8)                   \
  X(REM, "rem", 2, NUMERIC, 0, 40)                  \
  X(POW, "pow", 2, FLOATING, 0, 100)                \
  X(MAX, "max", 2, ANY_DTYPE, COMMUTES, 1)          \
  X(MIN, "min", 2, ANY_DTYPE, COMMUTES, 1)          \
  X(AND, "and", 2, BOOLEAN | INTEGER, COMMUTES, 1)  \
  X(OR, "or", 2, BOOLEAN | INTEGER, COMMUTES, 1)    \
  X(XOR, "xor", 2, BOOLEAN | INTEGER, COMMUTES, 1)  \
  X(SHL, "shl", 2, INTEGER, 0, 1)                   \
  X(SHR, "shr", 2, INTEGER, 0, 1)                   \
  X(EQ, "eq", 2, ANY_DTYPE, COMMUTES | COMPARES, 1) \
  X(NE, "ne", 2, ANY_DTYPE, COMMUTES | COMPARES, 1) \
  X(LT, "lt", 2, NUMERIC, COMPARES, 1)              \
  X(LE, "le", 2, NUMERIC, COMPARES, 1)              \
  X(WHERE, "where", 3, ANY_DTYPE, 0, 1)

typedef enum alu_op {
#define X(id, name, operands, dtypes, traits, cost) ALU_##id,
  ALU_OPS(X)
#undef X
} alu_op;

enum { ALU_OP_COUNT = ALU_WHERE + 1 };

typedef struct alu_description {
  const char *name;
  int operand_count;
  int dtypes;
  int traits;
  int cost;
} alu_description;

extern const alu_description alu_ops[ALU_OP_COUNT];

/* `dtype` is that of the (last) operand. The result is rounded or wrapped to its own dtype. */
scalar alu_apply(alu_op op, tn_dtype dtype, const scalar *operands);

/* Where a reduction by ADD, MUL, MAX or MIN starts. */
scalar alu_identity(alu_op op, tn_dtype dtype);

#endif
