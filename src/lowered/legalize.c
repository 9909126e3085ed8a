/* Gives the lowered IR's operations their full meaning (see base/alu.h) in terms of the few that a
 * C-family language defines for all inputs, so that renderers decide nothing. Afterwards there is
 * no ABS or signed overflow, no trapping division, oversized shift or unbounded cast, and MAX and
 * MIN only where the machine has ones that pass NaN on. */
#include <math.h>

#include "lowered/math.h"

#define APPLY(op, x, y) build_binary(b, ALU_##op, x, y)

static value *number_like(builder *b, const value *model, int64_t number) {
  return build_integer(b, model->type.dtype, number);
}

static value *as_unsigned(builder *b, value *x) {
  return build_bitcast(b, x, dtype_integer(UNSIGNED, dtype_bytes(x->type.dtype)));
}

/* C promotes narrow scalars to int, which could overflow, so those go through u32. */
static value *wrapping(builder *b, alu_op alu, value *x, value *y) {
  tn_dtype dtype = x->type.dtype;
  if (dtype_bytes(dtype) < 4 && x->type.lanes == 1) {
    value *wide = build_binary(b, alu, build_cast(b, x, TN_U32), build_cast(b, y, TN_U32));
    return build_cast(b, wide, dtype);
  }
  return build_bitcast(b, build_binary(b, alu, as_unsigned(b, x), as_unsigned(b, y)), dtype);
}

static value *negated(builder *b, value *x) {
  return wrapping(b, ALU_SUB, build_splat(b, number_like(b, x, 0), x->type.lanes), x);
}

static value *extremum(builder *b, alu_op alu, value *x, value *y) {
  if (x->type.dtype == TN_BOOL) return build_binary(b, alu == ALU_MAX ? ALU_OR : ALU_AND, x, y);
  if (x->type.dtype == TN_F32 && (b->code->machine->features & HAS_WARP_MATRIX)) return NULL;
  if (x->opcode == INSTR_CONSTANT && y->opcode != INSTR_CONSTANT) return extremum(b, alu, y, x);
  value *takes_y = alu == ALU_MAX ? APPLY(LT, x, y) : APPLY(LT, y, x);
  value *chosen = build_where(b, takes_y, y, x);
  return dtype_is(x->type.dtype, FLOATING) ? build_where(b, APPLY(NE, y, y), y, chosen) : chosen;
}

static value *divide_integers(builder *b, alu_op alu, value *x, value *y) {
  value *by_zero = APPLY(EQ, y, number_like(b, y, 0));
  value *by_minus_one = dtype_is(y->type.dtype, SIGNED) ? APPLY(EQ, y, number_like(b, y, -1))
                                                        : build_integer(b, TN_BOOL, 0);
  value *divisor = build_where(b, APPLY(OR, by_zero, by_minus_one), number_like(b, y, 1), y);
  value *result = build_binary(b, alu, x, divisor);
  if (alu == ALU_REM) return result;
  result = build_where(b, by_minus_one, negated(b, x), result);
  return build_where(b, by_zero, number_like(b, x, 0), result);
}

static value *shift(builder *b, alu_op alu, value *x, value *count) {
  int64_t bits = 8 * (int64_t)dtype_bytes(x->type.dtype);
  value *amount = count->opcode == INSTR_CONSTANT
                      ? build_cast(b, count, dtype_integer(UNSIGNED, (int)bits / 8))
                      : as_unsigned(b, count);
  value *fits = APPLY(LT, amount, number_like(b, amount, bits));
  value *safe = build_where(b, fits, count, number_like(b, x, bits - 1));
  value *shifted = alu == ALU_SHL ? wrapping(b, alu, x, safe) : APPLY(SHR, x, safe);
  if (alu == ALU_SHR && dtype_is(x->type.dtype, SIGNED)) return shifted;
  return build_where(b, fits, shifted, number_like(b, x, 0));
}

/* A GPU's own library is as good as ours, and f64 is left to the library everywhere. */
static value *approximate(builder *b, alu_op alu, value *x) {
  if (x->type.dtype != TN_F32) return NULL;
  value *native = b->code->has_native_exp_log ? math_native(b, alu, x) : NULL;
  if (alu == ALU_ERF && b->code->machine->lacks_erf) return math_erf(b, x);
  if (native || !b->code->machine->vector_bytes) return native;
  if (alu == ALU_EXP) return math_exp(b, x);
  if (alu == ALU_LOG) return math_log(b, x);
  if (alu == ALU_TANH) return math_tanh(b, x);
  return alu == ALU_ERF ? math_erf(b, x) : math_sine(b, alu, x);
}

static value *legalize_alu(builder *b, const instruction *old) {
  alu_op alu = old->as.alu;
  value *x = old->operands[0];
  value *y = old->operands[old->operand_count - 1];
  bool is_float = dtype_is(y->type.dtype, FLOATING);
  bool is_signed = dtype_is(y->type.dtype, SIGNED);
  switch (alu) {
    case ALU_NEG: return is_float ? NULL : negated(b, x);
    case ALU_ABS:
      if (!is_signed) return is_float ? math_abs(b, x) : build_snapshot(b, x);
      return build_where(b, APPLY(LT, x, number_like(b, x, 0)), negated(b, x), x);
    case ALU_EXP:
    case ALU_LOG:
    case ALU_TANH:
    case ALU_ERF:
    case ALU_SIN:
    case ALU_COS: return approximate(b, alu, x);
    case ALU_FLOOR:
    case ALU_CEIL:
    case ALU_ROUND: return b->code->machine->vector_bytes ? math_round(b, alu, x) : NULL;
    case ALU_ADD:
    case ALU_SUB:
    case ALU_MUL: return is_signed || (!is_float && alu == ALU_MUL) ? wrapping(b, alu, x, y) : NULL;
    case ALU_DIV:
    case ALU_REM: return is_float ? NULL : divide_integers(b, alu, x, y);
    case ALU_MAX:
    case ALU_MIN: return extremum(b, alu, x, y);
    case ALU_SHL:
    case ALU_SHR: return shift(b, alu, x, y);
    case ALU_NOT:
    case ALU_SQRT:
    case ALU_POW:
    case ALU_AND:
    case ALU_OR:
    case ALU_XOR:
    case ALU_EQ:
    case ALU_NE:
    case ALU_LT:
    case ALU_LE:
    case ALU_WHERE: break;
  }
  return NULL;
}

/* Compilers convert vectors well only between 32-bit integers and floats. */
static value *convert(builder *b, value *x, tn_dtype to) {
  tn_dtype from = x->type.dtype;
  bool is_narrow = dtype_bytes(from) < 4 || dtype_bytes(to) < 4;
  if (is_narrow && dtype_is(from, FLOATING) != dtype_is(to, FLOATING)) x = build_cast(b, x, TN_I32);
  return build_cast(b, x, to);
}

static value *saturate(builder *b, value *x, tn_dtype to) {
  tn_dtype from = x->type.dtype;
  value_type result = {to, 1};
  double beyond = ldexp(1, 8 * dtype_bytes(to) - dtype_is(to, SIGNED));
  value *too_high = APPLY(LE, build_real(b, from, beyond), x);
  value *lowest = build_real(b, from, scalar_as_real(to, scalar_lowest(to)));
  value *tame = build_where(b, APPLY(LT, x, lowest), lowest, x);
  tame = build_where(b, APPLY(OR, too_high, APPLY(NE, x, x)), build_real(b, from, 0), tame);
  return build_where(b, too_high, build_constant(b, result, scalar_highest(to)),
                     convert(b, tame, to));
}

static value *legalize_cast(builder *b, value *x, tn_dtype to) {
  tn_dtype from = x->type.dtype;
  unsigned features = b->code->machine->features;
  bool has_f16c = features & HAS_AVX2 && x->type.lanes >= 8 && to != TN_BF16 &&
                  4 * x->type.lanes <= b->code->machine->vector_bytes;
  bool converts_halves = features & HAS_WARP_MATRIX || has_f16c;
  if (x->type.lanes > 1 && (to == TN_BOOL || from == TN_BOOL) &&
      dtype_bytes(to) == dtype_bytes(from)) {
    x = legalize_cast(b, x, TN_I32); /* the lanes of a mask are as wide as that */
    return legalize_cast(b, x, to);
  }
  if (to == TN_BOOL) return APPLY(NE, x, number_like(b, x, 0));
  if (from == TN_BOOL) return build_where(b, x, build_integer(b, to, 1), build_integer(b, to, 0));
  if (dtype_is_half(from) || dtype_is_half(to)) {
    ENSURE(from == TN_F32 || to == TN_F32);
    if (converts_halves && from != TN_BF16) return NULL;
    return from == TN_F32 ? math_narrow_to_half(b, x, to) : math_widen_half(b, x);
  }
  return dtype_is(from, FLOATING) && dtype_is(to, INTEGER) ? saturate(b, x, to) : convert(b, x, to);
}

static instruction *legalize_instruction(builder *b, instruction *old, void *state) {
  (void)state;
  value *legal = NULL;
  if (old->opcode == INSTR_ALU) legal = legalize_alu(b, old);
  if (old->opcode == INSTR_CAST) legal = legalize_cast(b, old->operands[0], old->type.dtype);
  return legal ? named(old->name, legal) : old;
}

void legalize(lowered_kernel *code) {
  rewrite_instructions(code, legalize_instruction, NULL);
}
