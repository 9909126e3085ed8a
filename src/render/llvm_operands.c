/* Types, constants, registers and symbolic indices, as operands of LLVM IR. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "render/llvm_printer.h"

const char *llvm_define(llvm_printer *to, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size_bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *line = NEW_ARRAY(to->code->memory, char, size_bytes);
  va_start(arguments, format);
  vsnprintf(line, size_bytes, format, arguments);
  va_end(arguments);
  const char *name = format_string(to->code->memory, "%%%s.%d", to->role, to->register_count++);
  text_print(to->out, "  %s = %s\n", name, line);
  return name;
}

void llvm_declare(llvm_printer *to, const char *line) {
  const void **known = table_place(&to->declared, line, strlen(line));
  if (!*known) PUSH(to->lasting, to->needs, format_string(to->lasting, "%s\n", line));
  *known = line;
}

const char *llvm_type(const llvm_printer *to, value_type type) {
  arena *memory = to->code->memory;
  int bits = type.dtype == TN_BOOL ? 1 : 8 * dtype_bytes(type.dtype);
  const char *element = type.dtype == TN_F32   ? "float"
                        : type.dtype == TN_F64 ? "double"
                                               : format_string(memory, "i%d", bits);
  return type.lanes > 1 ? format_string(memory, "<%d x %s>", type.lanes, element) : element;
}

/* A float is written as the bits of the double that equals it. */
static const char *scalar_constant(arena *memory, tn_dtype dtype, scalar constant) {
  if (dtype == TN_BOOL) return constant.integer ? "true" : "false";
  if (dtype == TN_F32) constant.real = (float)constant.real;
  if (dtype == TN_F32 || dtype == TN_F64) {
    return format_string(memory, "0x%016" PRIX64, (uint64_t)constant.integer);
  }
  int64_t bits = 0;
  scalar_store(dtype, &bits, 0, constant);
  scalar as_signed = scalar_load(dtype_integer(SIGNED, dtype_bytes(dtype)), &bits, 0);
  return format_string(memory, "%" PRId64, as_signed.integer);
}

const char *llvm_constant(const llvm_printer *to, value_type type, scalar constant) {
  const char *each = scalar_constant(to->code->memory, type.dtype, constant);
  if (type.lanes == 1) return each;
  if (constant.integer == 0) return "zeroinitializer";
  const char *element = llvm_type(to, (value_type){type.dtype, 1});
  text all = {.memory = to->code->memory};
  for (int lane = 0; lane < type.lanes; lane++) {
    text_print(&all, "%s%s %s", lane ? ", " : "<", element, each);
  }
  text_append(&all, ">");
  return text_string(&all);
}

const char *llvm_operand(llvm_printer *to, const value *x) {
  if (x->opcode != INSTR_ACCUMULATOR) return to->values[x->id];
  return llvm_define(to, "load %s, ptr %s", llvm_type(to, x->type), to->values[x->id]);
}

const char *llvm_typed(llvm_printer *to, const value *x) {
  const char *type = x->opcode == INSTR_ADDRESS ? "ptr" : llvm_type(to, x->type);
  return format_string(to->code->memory, "%s %s", type, llvm_operand(to, x));
}

/* ---- Indices */

static const char *number(const llvm_printer *to, int64_t constant) {
  return format_string(to->code->memory, "%" PRId64, constant);
}

typedef struct definition {
  const char *operand;
  int depth;
} definition;

void llvm_set_variable(llvm_printer *to, const expr *variable, const char *operand) {
  *table_place(&to->variables, &variable->id, sizeof variable->id) =
      arena_copy(to->code->memory, &(definition){operand, to->depth}, sizeof(definition));
}

static const definition *definition_of(const llvm_printer *to, const expr *variable) {
  return table_find(&to->variables, &variable->id, sizeof variable->id);
}

/* How many loops it cannot be hoisted out of. */
static int depth_of(const llvm_printer *to, const expr *index) {
  if (index->kind == EXPR_VARIABLE) return definition_of(to, index)->depth;
  if (index->kind != EXPR_SUM && index->kind != EXPR_CONSTANT) {
    return (int)larger(depth_of(to, index->left), depth_of(to, index->right));
  }
  int depth = 0;
  for (int i = 0; i < index->term_count; i++) {
    depth = (int)larger(depth, depth_of(to, index->terms[i].factor));
  }
  return depth;
}

/* Adds the terms of one depth to `total`, for which NULL is zero. */
static const char *add_terms(llvm_printer *to, const char *total, const expr *sum, int depth) {
  for (const term *part = sum->terms; part < sum->terms + sum->term_count; part++) {
    if (depth_of(to, part->factor) != depth) continue;
    const char *next = llvm_index(to, part->factor);
    if (part->coefficient != 1) {
      next = llvm_define(to, "mul nsw i64 %s, %" PRId64, next, part->coefficient);
    }
    total = total ? llvm_define(to, "add nsw i64 %s, %s", total, next) : next;
  }
  return total;
}

static const char *sum_of(llvm_printer *to, const expr *sum) {
  const char *total = NULL;
  for (int depth = 0; depth <= to->depth; depth++) total = add_terms(to, total, sum, depth);
  return sum->constant ? llvm_define(to, "add nsw i64 %s, %" PRId64, total, sum->constant) : total;
}

/* A step for each depth leaves an inner loop with pointers that stand still. Left to itself, LLVM
 * keeps the parts of each sum in registers, runs out of those, and spills vectors too. */
const char *llvm_address(llvm_printer *to, const instruction *access) {
  const value *memory = access->operands[0];
  const char *type = llvm_type(to, memory->type), *address = to->values[memory->id];
  const expr *rest = access->index;
  if (rest->kind == EXPR_SUM) {
    for (int depth = 0; depth <= to->depth; depth++) {
      const char *step = add_terms(to, NULL, rest, depth);
      if (step) address = llvm_define(to, "getelementptr %s, ptr %s, i64 %s", type, address, step);
    }
    if (rest->constant == 0) return address;
    rest = expr_constant(rest->pool, rest->constant);
  }
  return llvm_define(to, "getelementptr %s, ptr %s, i64 %s", type, address, llvm_index(to, rest));
}

static const char *division_of(llvm_printer *to, const expr *whole, const char *x, const char *y) {
  bool is_quotient = whole->kind == EXPR_DIV;
  if (whole->left->bounds.min >= 0) {
    return llvm_define(to, "%s i64 %s, %s", is_quotient ? "udiv" : "urem", x, y);
  }
  const char *remainder = llvm_define(to, "srem i64 %s, %s", x, y);
  const char *borrow = llvm_define(to, "ashr i64 %s, 63", remainder);
  const char *truncated = is_quotient ? llvm_define(to, "sdiv i64 %s, %s", x, y) : remainder;
  const char *correction = is_quotient ? borrow : llvm_define(to, "and i64 %s, %s", borrow, y);
  return llvm_define(to, "add nsw i64 %s, %s", truncated, correction);
}

const char *llvm_index(llvm_printer *to, const expr *index) {
  if (index->kind == EXPR_CONSTANT) return number(to, index->constant);
  if (index->kind == EXPR_VARIABLE) return definition_of(to, index)->operand;
  if (index->kind == EXPR_SUM) return sum_of(to, index);
  const char *x = llvm_index(to, index->left);
  const char *y = llvm_index(to, index->right);
  if (index->kind == EXPR_PRODUCT) return llvm_define(to, "mul nsw i64 %s, %s", x, y);
  if (index->kind == EXPR_DIV || index->kind == EXPR_MOD) {
    const char *result = division_of(to, index, x, y);
    /* Strength reduction gives up on a loop in which it can see a division that might trap. */
    return expr_is_constant(index->right) ? result : llvm_define(to, "freeze i64 %s", result);
  }
  const char *order = index->kind == EXPR_MIN ? "slt" : "sgt";
  const char *takes_x = llvm_define(to, "icmp %s i64 %s, %s", order, x, y);
  return llvm_define(to, "select i1 %s, i64 %s, i64 %s", takes_x, x, y);
}

const char *llvm_guard(llvm_printer *to, const expr *guard) {
  if (!guard) return "true";
  if (guard->kind != EXPR_MIN) return llvm_define(to, "icmp sge i64 %s, 0", llvm_index(to, guard));
  const char *first = llvm_guard(to, guard->right);
  return llvm_define(to, "select i1 %s, i1 %s, i1 false", first, llvm_guard(to, guard->left));
}
