#include "lowered/lowered.h"

static const struct {
  const char *name;
  bool is_kept;
} opcodes[] = {
#define X(id, name, kept) {name, kept},
    INSTRUCTIONS(X)
#undef X
};

const char *opcode_name(opcode code) {
  return opcodes[code].name;
}

bool opcode_is_kept(opcode code) {
  return opcodes[code].is_kept;
}

const char *intrinsic_name(intrinsic which) {
  static const char *const names[] = {
#define X(id, name) name,
      INTRINSICS(X)
#undef X
  };
  return names[which];
}

bool types_equal(value_type a, value_type b) {
  return a.dtype == b.dtype && a.lanes == b.lanes;
}

const char *type_name(arena *memory, value_type type) {
  const char *element = tn_dtype_name(type.dtype);
  return type.lanes > 1 ? format_string(memory, "%sx%d", element, type.lanes) : element;
}

void block_walk(const block *start, void (*visit)(instruction *at, void *state), void *state) {
  if (!start) return;
  FOR_EACH (next, start->instructions) {
    visit(*next, state);
    block_walk((*next)->body, visit, state);
    block_walk((*next)->otherwise, visit, state);
  }
}

expr_list lowered_sizes(const lowered_kernel *code, arena *memory) {
  expr_list sizes = {0};
  FOR_EACH (next, code->body.instructions) {
    if ((*next)->opcode == INSTR_SIZE) PUSH(memory, sizes, (*next)->variable);
  }
  return sizes;
}

static int parameter_number(const lowered_kernel *code, const value *global) {
  int number = 0;
  for (instruction *const *next = code->body.instructions.items; *next != global; next++)
    number += (*next)->opcode == INSTR_GLOBAL;
  return number;
}

expr_list lowered_numbers(const lowered_kernel *code, arena *memory) {
  expr_list numbers = lowered_sizes(code, memory);
  FOR_EACH (next, code->body.instructions) {
    if ((*next)->opcode != INSTR_MAP) continue;
    const value *global = (*next)->operands[0];
    const tensor_map *map = &(*next)->as.map;
    PUSH(memory, numbers, expr_constant(code->exprs, parameter_number(code, global)));
    PUSH(memory, numbers, expr_constant(code->exprs, dtype_bytes(global->type.dtype)));
    PUSH(memory, numbers, map->length);
    PUSH(memory, numbers, map->lines);
    PUSH(memory, numbers, map->pitch);
    PUSH(memory, numbers, expr_constant(code->exprs, map->box_lines));
  }
  return numbers;
}

int lowered_count_maps(const lowered_kernel *code) {
  int count = 0;
  FOR_EACH (next, code->body.instructions) count += (*next)->opcode == INSTR_MAP;
  return count;
}
