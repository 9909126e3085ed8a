/* The inside of the printer of LLVM IR, which its files share. The text is for LLVM 15 and later,
 * and names no machine. Half types are i16, and a mask is a vector of i1. */
#ifndef TENTER_RENDER_LLVM_PRINTER_H
#define TENTER_RENDER_LLVM_PRINTER_H

#include "lowered/names.h"
#include "render/render.h"

typedef struct llvm_printer {
  text *out;
  const lowered_kernel *code;
  names *given;
  const char **values; /* by id: a register or a constant; of an accumulator, its address */
  table variables;     /* by id: the latest definition */
  int depth;           /* of loops around what is being printed */
  const char *role;    /* what new registers are named after */
  int register_count, label_count;
  arena *lasting; /* where `needs` lives */
  string_list needs;
  table declared;
} llvm_printer;

rendered_kernel render_llvm_kernel(arena *memory, const lowered_kernel *code);

/* ---- llvm_operands.c. What returns a string gives an operand, and may print its instructions. */

/* Prints "%new = ..." and returns "%new". */
const char *llvm_define(llvm_printer *to, const char *format, ...) PRINTF_LIKE(2);

/* Adds a line to the top of the unit, once. */
void llvm_declare(llvm_printer *to, const char *line);

const char *llvm_type(const llvm_printer *to, value_type type);
const char *llvm_constant(const llvm_printer *to, value_type type, scalar constant);
const char *llvm_operand(llvm_printer *to, const value *x);
const char *llvm_typed(llvm_printer *to, const value *x); /* "float %x" */

void llvm_set_variable(llvm_printer *to, const expr *variable, const char *operand);
const char *llvm_index(llvm_printer *to, const expr *index); /* an i64 */
const char *llvm_guard(llvm_printer *to, const expr *guard); /* an i1 */
const char *llvm_address(llvm_printer *to, const instruction *access);

/* ---- llvm_values.c */

const char *llvm_convert(llvm_printer *to, const char *x, value_type from, tn_dtype into);
const char *llvm_reinterpret(llvm_printer *to, const value *bitcast);
const char *llvm_alu(llvm_printer *to, const instruction *of);
const char *llvm_vector(llvm_printer *to, const instruction *of);
const char *llvm_shuffle(llvm_printer *to, const instruction *of);
const char *llvm_dot_pairs(llvm_printer *to, const instruction *of);

#endif
