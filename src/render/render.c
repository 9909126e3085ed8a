/* Instructions as C statements, kernels as functions, and units as files. */
#include <string.h>

#include "render/llvm_printer.h"
#include "render/printer.h"

/* ---- Which values are printed in place. One that is used once, by the very next statement, can
 * be, since nothing runs in between. */

enum { DEEPEST_EXPRESSION = 3 };

static void count_uses(instruction *at, void *uses) {
  for (int i = 0; i < at->operand_count; i++) ((int *)uses)[at->operands[i]->id]++;
}

static bool is_always_inlined(const value *x) {
  if (x->opcode != INSTR_VECTOR) return x->opcode == INSTR_CONSTANT || x->opcode == INSTR_ADDRESS;
  for (int i = 0; i < x->operand_count; i++) {
    if (x->operands[i]->opcode != INSTR_CONSTANT) return false;
  }
  return true;
}

static bool can_inline(const instruction *at, const instruction *next, const int *uses) {
  if (!next || at->name || uses[at->id] != 1 || opcode_is_kept(at->opcode)) return false;
  if (next->opcode == INSTR_MATRIX || (next->opcode == INSTR_VECTOR && next->operand_count > 1)) {
    return false;
  }
  for (int i = 0; i < next->operand_count; i++) {
    if (next->operands[i] == at) return true;
  }
  return false;
}

static void choose_inlined(printer *to, const block *contents, const int *uses) {
  const instruction *next = NULL;
  int depth = 0;
  for (int i = contents ? contents->instructions.count - 1 : -1; i >= 0; i--) {
    const instruction *at = contents->instructions.items[i];
    choose_inlined(to, at->body, uses);
    choose_inlined(to, at->otherwise, uses);
    to->is_inlined[at->id] = is_always_inlined(at);
    if (to->is_inlined[at->id]) continue;
    bool is_repeated = next && next->opcode == INSTR_SHUFFLE && to->language->has_strict_vectors;
    to->is_inlined[at->id] =
        depth < DEEPEST_EXPRESSION && !is_repeated && can_inline(at, next, uses);
    depth = to->is_inlined[at->id] ? depth + 1 : 0;
    next = at;
  }
}

/* ---- Statements */

static void print_block(printer *to, const block *contents);

static void print_pointer(printer *to, const value *memory, const char *qualifier) {
  if (memory->as.memory.has_other_writers) qualifier = "";
  text_print(to->out, "%s%s%s *%s%s%s", space_of(to, memory),
             memory->as.memory.is_written ? "" : "const ", use_type(to, memory->type), qualifier,
             *qualifier ? " " : "", value_name(to->given, memory));
}

static void print_variable(printer *to, const instruction *at) {
  text_print(to->out, "const %s %s = ", tn_dtype_name(to->code->index_dtype),
             variable_name(at->variable, to->given));
}

static void print_range(printer *to, const instruction *loop) {
  const char *counter = variable_name(loop->variable, to->given);
  if (loop->as.unroll) {
    text_print(to->out, "%s\n", fill_in(to, to->language->unroll, "", loop->type, loop->as.unroll));
  }
  text_print(to->out, "for (%s %s = 0; %s < ", tn_dtype_name(to->code->index_dtype), counter,
             counter);
  print_index(to, loop->index);
  text_print(to->out, "; %s++) {\n", counter);
  print_block(to, loop->body);
  text_append(to->out, "}\n");
}

static void print_if(printer *to, const instruction *choice) {
  text_append(to->out, "if (");
  print_guard(to, choice->guard);
  text_append(to->out, ") {\n");
  print_block(to, choice->body);
  if (choice->otherwise && choice->otherwise->instructions.count) {
    text_append(to->out, "} else {\n");
    print_block(to, choice->otherwise);
  }
  text_append(to->out, "}\n");
}

static void print_store(printer *to, const instruction *store) {
  const value *stored = store->operands[1];
  if (store->guard) {
    text_append(to->out, "if (");
    print_guard(to, store->guard);
    text_append(to->out, ") ");
  }
  if (store->operand_count == 2) {
    print_place(to, store, stored->type);
    text_append(to->out, " = ");
    print_argument(to, stored);
    return;
  }
  text_print(to->out, "%s(", use_helper(to, "store_masked", stored->type, 0));
  print_address(to, store);
  for (int i = 1; i <= 2; i++) {
    text_append(to->out, ", ");
    print_argument(to, store->operands[i]);
  }
  text_append(to->out, ")");
}

static void print_definition(printer *to, const instruction *at) {
  const dialect *language = to->language;
  if (at->opcode == INSTR_SHARED) {
    print_pointer(to, at, language->restrict_keyword);
    text_print(to->out, " = (%s%s *)(%s + %d)", space_of(to, at), use_type(to, at->type),
               language->shared_memory, at->as.memory.offset_bytes);
    return;
  }
  print_variable(to, at);
  if (at->opcode != INSTR_LET) {
    text_append(to->out,
                at->opcode == INSTR_BLOCK_INDEX ? language->block_index : language->thread_index);
  } else if (at->index) {
    print_index(to, at->index);
  } else {
    print_argument(to, at->operands[0]);
  }
}

static void print_statement(printer *to, const instruction *at) {
  bool is_parameter =
      at->opcode == INSTR_GLOBAL || at->opcode == INSTR_SIZE || at->opcode == INSTR_MAP;
  if (to->is_inlined[at->id] || is_parameter) return;
  if (at->body) {
    (at->opcode == INSTR_RANGE ? print_range : print_if)(to, at);
    return;
  }
  if (at->variable || at->opcode == INSTR_SHARED) {
    print_definition(to, at);
  } else if (at->opcode == INSTR_SYNC) {
    const char *spelling = to->language->syncs[at->as.sync.kind][at->as.sync.scope];
    ENSURE(spelling);
    text_append(to->out, spelling);
  } else if (at->opcode == INSTR_STORE) {
    print_store(to, at);
  } else if (at->opcode == INSTR_ASSIGN) {
    text_print(to->out, "%s = ", value_name(to->given, at->operands[0]));
    print_argument(to, at->operands[1]);
  } else {
    if (at->type.lanes)
      text_print(to->out, "%s %s = ", use_type(to, at->type), value_name(to->given, at));
    print_expression(to, at);
  }
  text_append(to->out, ";\n");
}

static void print_block(printer *to, const block *contents) {
  to->out->indent++;
  FOR_EACH (next, contents->instructions) print_statement(to, *next);
  to->out->indent--;
}

/* ---- Kernels. Buffers come first, then sizes, which arrive as 64 bits, then maps. */

static void print_parameter_list(printer *to, expr_list sizes) {
  const dialect *language = to->language;
  const char *separator = "\n    ";
  text_append(to->out, "(");
  FOR_EACH (next, to->code->body.instructions) {
    if ((*next)->opcode != INSTR_GLOBAL) continue;
    const char *name = value_name(to->given, *next);
    text_append(to->out, separator);
    if (language->parameters == PARAMETERS_WITH_OFFSETS) {
      text_print(to->out, "%schar *%s_buffer, i64 %s_offset", space_of(to, *next), name, name);
    } else {
      print_pointer(to, *next, language->restrict_keyword);
    }
    separator = ",\n    ";
  }
  for (int i = 0; i < sizes.count; i++) {
    text_print(to->out, "%s%s", separator,
               fill_in(to, language->size_parameter, "", (value_type){0}, i));
  }
  FOR_EACH (next, to->code->body.instructions) {
    if ((*next)->opcode != INSTR_MAP) continue;
    text_print(to->out, "%s%s %s", separator, use_helper(to, "map_parameter", (value_type){0}, 0),
               value_name(to->given, *next));
  }
  if (language->last_parameters) text_print(to->out, "%s%s", separator, language->last_parameters);
  text_append(to->out, ")");
}

static void print_arguments(printer *to, expr_list sizes) {
  bool are_packed = to->language->parameters == PARAMETERS_PACKED;
  int count = 0;
  FOR_EACH (next, to->code->body.instructions) {
    if ((*next)->opcode != INSTR_GLOBAL || to->language->parameters == PARAMETERS_LISTED) continue;
    const char *name = value_name(to->given, *next);
    text_append(to->out, "  ");
    print_pointer(to, *next, to->language->restrict_keyword);
    if (are_packed) {
      text_print(to->out, " = arguments[%d].address;\n", count++);
    } else {
      text_print(to->out, " = (%s%s *)(%s_buffer + %s_offset);\n", space_of(to, *next),
                 use_type(to, (*next)->type), name, name);
    }
  }
  FOR_EACH (size, sizes) {
    text_append(to->out, "  ");
    print_variable(to, &(instruction){.variable = *size});
    text_print(to->out, are_packed ? "arguments[%d].size;\n" : "size%d;\n", count++);
  }
}

static void print_body(printer *to) {
  const char *loop = to->language->block_loop;
  if (!loop) {
    print_block(to, &to->code->body);
    return;
  }
  to->out->indent++;
  text_append(to->out,
              fill_in(to, loop, "", (value_type){0}, (int)to->code->machine->shared_bytes));
  print_block(to, &to->code->body);
  text_append(to->out, "}\n");
  to->out->indent--;
}

static rendered_kernel render_in_dialect(arena *memory, const lowered_kernel *code) {
  text out = {.memory = code->memory};
  printer to = {&out,
                code,
                dialect_of(code->machine),
                names_create(code),
                NEW_ARRAY(code->memory, bool, code->instruction_count),
                memory,
                .spelled = {.memory = code->memory}};
  if (to.language->keywords) names_reserve(to.given, to.language->keywords);
  int *uses = NEW_ARRAY(code->memory, int, code->instruction_count);
  block_walk(&code->body, count_uses, uses);
  choose_inlined(&to, &code->body, uses);

  expr_list sizes = lowered_sizes(code, code->memory);
  text_print(&out, "/* %s */\n", code->summary);
  text_append(&out,
              fill_in(&to, to.language->kernel_head, code->name, (value_type){0}, code->threads));
  if (to.language->parameters != PARAMETERS_PACKED) print_parameter_list(&to, sizes);
  text_append(&out, " {\n");
  print_arguments(&to, sizes);
  print_body(&to);
  text_append(&out, "}\n");
  return (rendered_kernel){arena_copy(memory, out.bytes, out.length + 1), to.needs, 0};
}

static void add_value_bytes(instruction *at, void *total) {
  *(int64_t *)total += larger(8, at->type.lanes * larger(4, dtype_bytes(at->type.dtype)));
}

rendered_kernel render_kernel(arena *memory, const lowered_kernel *code) {
  bool is_llvm = code->machine->language == LANGUAGE_LLVM;
  rendered_kernel made = (is_llvm ? render_llvm_kernel : render_in_dialect)(memory, code);
  block_walk(&code->body, add_value_bytes, &made.value_bytes);
  return made;
}

const char *render_unit(arena *memory, const target *machine, const rendered_kernel *kernels,
                        int count) {
  arena *scratch = arena_create_child(memory);
  text out = {.memory = scratch};
  table written = {.memory = scratch};
  bool is_llvm = machine->language == LANGUAGE_LLVM;
  text_append(&out, is_llvm ? "; Generated by Tenter.\n" : dialect_of(machine)->prelude);
  for (int i = 0; i < count; i++) {
    FOR_EACH (need, kernels[i].needs) {
      const void **place = table_place(&written, *need, strlen(*need));
      if (!*place) text_append(&out, *need);
      *place = *need;
    }
  }
  for (int i = 0; i < count; i++) {
    text_append(&out, "\n");
    text_append(&out, kernels[i].definition);
  }
  const char *source = arena_copy(memory, out.bytes, out.length + 1);
  arena_destroy(scratch);
  return source;
}
