/* The lowered IR as text: one instruction a line, blocks indented, constants in place. */
#include <inttypes.h>

#include "lowered/names.h"

static void print_operand(text *out, names *given, const value *operand) {
  if (operand->opcode == INSTR_CONSTANT) {
    scalar_print(out, operand->type.dtype, operand->as.constant);
  } else {
    text_append(out, value_name(given, operand));
  }
}

static void print_mnemonic(text *out, const instruction *at) {
  if (at->opcode == INSTR_ALU) {
    text_append(out, alu_ops[at->as.alu].name);
  } else if (at->opcode == INSTR_CUSTOM) {
    text_print(out, "custom.%s.%d", intrinsic_name(at->as.custom.intrinsic),
               at->as.custom.immediate);
  } else {
    text_append(out, opcode_name(at->opcode));
  }
  if (at->opcode == INSTR_EXTRACT) text_print(out, ".%d", at->as.lane);
  if (at->opcode == INSTR_RANGE && at->as.unroll) text_print(out, ".unroll%d", at->as.unroll);
  if (at->opcode == INSTR_GLOBAL && at->as.memory.is_written) text_append(out, ".written");
  if (at->opcode == INSTR_SYNC) {
    text_print(out, ".%s.%s", sync_kind_name(at->as.sync.kind), sync_scope_name(at->as.sync.scope));
  }
  if (at->opcode == INSTR_MATRIX) {
    matrix_step step = at->as.matrix;
    text_print(out, ".%dx%dx%d.%s", step.rows, step.columns, step.depth,
               tn_dtype_name(step.operands));
    static const char *const places[] = {"held", "along", "across"};
    text_print(out, ".%s.%s%s", places[step.left], places[step.right],
               step.replaces ? ".replacing" : "");
  }
  for (int lane = 0; at->opcode == INSTR_SHUFFLE && lane < at->type.lanes; lane++) {
    text_print(out, ".%d", at->as.picks[lane]);
  }
}

static void print_block(text *out, names *given, const block *contents);

static void print_instruction(text *out, names *given, const instruction *at) {
  if (at->variable) text_print(out, "%s = ", variable_name(at->variable, given));
  if (at->type.lanes) {
    text_print(out, "%s: %s = ", value_name(given, at), type_name(out->memory, at->type));
  }
  print_mnemonic(out, at);
  for (int i = 0; i < at->operand_count; i++) {
    text_append(out, i ? ", " : " ");
    print_operand(out, given, at->operands[i]);
  }
  if (at->index) {
    text_append(out, " [");
    expr_print(out, at->index, variable_name, given);
    text_append(out, "]");
  }
  if (at->opcode == INSTR_MAP) {
    tensor_map map = at->as.map;
    text_print(out, " [%s lines of %s, %s apart] in boxes of %d", expr_string(map.lines),
               expr_string(map.length), expr_string(map.pitch), map.box_lines);
  }
  if (at->guard) {
    text_append(out, at->opcode == INSTR_LOAD || at->opcode == INSTR_STORE ? " if " : " ");
    expr_print_condition(out, at->guard, variable_name, given);
  }
  text_append(out, "\n");
  if (at->body) print_block(out, given, at->body);
  if (at->otherwise) {
    text_append(out, "else\n");
    print_block(out, given, at->otherwise);
  }
}

static void print_block(text *out, names *given, const block *contents) {
  out->indent++;
  FOR_EACH (next, contents->instructions) {
    if ((*next)->opcode != INSTR_CONSTANT) print_instruction(out, given, *next);
  }
  out->indent--;
}

void lowered_print(text *out, const lowered_kernel *code) {
  names *given = names_create(code);
  text_print(out, "kernel %s: ", code->name);
  expr_print(out, code->blocks, variable_name, given);
  text_print(out, " blocks, %d threads, %" PRId64 " shared bytes, %s indices\n", code->threads,
             code->shared_bytes, tn_dtype_name(code->index_dtype));
  print_block(out, given, &code->body);
}
