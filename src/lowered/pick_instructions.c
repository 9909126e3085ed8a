/* Finds the choices that x86 makes in one instruction, NaN and signed zeros included.
 *
 *   where(x < y, x, y)  ->  lesser(x, y)          where(y < x, x, y)  ->  greater(x, y)
 */
#include "lowered/builder.h"

static instruction *pick(builder *b, instruction *old, void *state) {
  (void)state;
  value_type whole = {TN_F32, b->code->machine->vector_bytes / (int)sizeof(float)};
  if (old->opcode != INSTR_ALU || old->as.alu != ALU_WHERE || !types_equal(old->type, whole))
    return old;
  const value *test = old->operands[0];
  value *const *arms = old->operands + 1;
  if (test->opcode != INSTR_ALU || test->as.alu != ALU_LT) return old;
  for (int side = 0; side < 2; side++) {
    if (test->operands[side] != arms[0] || test->operands[1 - side] != arms[1]) continue;
    custom_call call = {side == 0 ? INTRINSIC_LESSER : INTRINSIC_GREATER, 0};
    return named(old->name, build_custom(b, call, whole, arms, 2));
  }
  return old;
}

void pick_instructions(lowered_kernel *code) {
  if (code->machine->features & HAS_AVX2) rewrite_instructions(code, pick, NULL);
}
