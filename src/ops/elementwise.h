/* Arithmetic, comparisons and logic. Operands broadcast, and must have one dtype. */
#ifndef TENTER_OPS_ELEMENTWISE_H
#define TENTER_OPS_ELEMENTWISE_H

#include "ops/shapes.h"

typedef const node *unary_op(const node *x);
typedef const node *binary_op(const node *a, const node *b);

/* ---- Scalars and types */

const node *op_number(const node *model, double value); /* a scalar of the model's dtype */
const node *op_size(graph *owner, const expr *size);    /* an i64 scalar */
const node *op_single(const node *x, const char *role); /* a tensor of one element, as a scalar */
const node *op_cast(const node *x, tn_dtype dtype);
const node *op_widen(const node *x); /* a half type as f32 */

/* ---- One ALU operation each, with the meaning that base/alu.h gives it */

#define UNARY_PRIMITIVES(X) \
  X(op_negate, NEG)         \
  X(op_abs, ABS)            \
  X(op_not, NOT)            \
  X(op_sqrt, SQRT)          \
  X(op_exp, EXP)            \
  X(op_log, LOG)            \
  X(op_tanh, TANH)          \
  X(op_erf, ERF)            \
  X(op_sin, SIN)            \
  X(op_cos, COS)            \
  X(op_floor, FLOOR)        \
  X(op_ceil, CEIL)          \
  X(op_round, ROUND)

#define BINARY_PRIMITIVES(X) \
  X(op_add, ADD)             \
  X(op_subtract, SUB)        \
  X(op_multiply, MUL)        \
  X(op_divide, DIV)          \
  X(op_remainder, REM)       \
  X(op_maximum, MAX)         \
  X(op_minimum, MIN)         \
  X(op_and, AND)             \
  X(op_or, OR)               \
  X(op_xor, XOR)             \
  X(op_shift_left, SHL)      \
  X(op_shift_right, SHR)     \
  X(op_equal, EQ)            \
  X(op_not_equal, NE)        \
  X(op_less, LT)             \
  X(op_less_equal, LE)

#define X(name, alu) unary_op name;
UNARY_PRIMITIVES(X)
#undef X
#define X(name, alu) binary_op name;
BINARY_PRIMITIVES(X)
#undef X

const node *op_where(const node *condition, const node *a, const node *b);

/* ---- Composed */

const node *op_plus(const node *x, double addend);
const node *op_times(const node *x, double factor);
const node *op_greater(const node *a, const node *b);
const node *op_greater_equal(const node *a, const node *b);
const node *op_reciprocal(const node *x);
const node *op_sign(const node *x);
const node *op_is_nan(const node *x);
const node *op_is_infinite(const node *x, bool negative, bool positive);

/* Either bound may be NULL. If they cross, `high` wins. */
const node *op_clip(const node *x, const node *low, const node *high);

/* The quotient rounded down, and the remainder that goes with it, which has the divisor's sign. */
const node *op_floor_divide(const node *a, const node *b);
const node *op_modulo(const node *a, const node *b);

/* Of the base's dtype; the exponent may have another. Exact for integers, if the result fits. */
const node *op_power(const node *base, const node *exponent);

/* Half types are computed in f32. */
unary_op op_log1p, op_expm1;
unary_op op_tan, op_asin, op_acos, op_atan;
unary_op op_sinh, op_cosh, op_asinh, op_acosh, op_atanh;

#endif
