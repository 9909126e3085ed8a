/* The lowered IR's rules: definitions before uses and in scope, and types that agree. */
#include "lowered/lowered.h"

typedef struct checker {
  const lowered_kernel *code;
  bool *in_scope; /* by id */
  expr_list variables;
} checker;

static void require(const checker *check, const instruction *at, bool holds, const char *rule) {
  if (holds) return;
  raise_error(TN_ERROR_INTERNAL, "kernel %s: instruction %d (%s) breaks the rule that %s",
              check->code->name, at->id, opcode_name(at->opcode), rule);
}

static bool variables_in_scope(const checker *check, const expr *index) {
  expr_list known = {0};
  FOR_EACH (variable, check->variables) PUSH(check->code->memory, known, *variable);
  expr_collect_variables(index, check->code->memory, &known);
  return known.count == check->variables.count;
}

static bool is_memory(const value *x) {
  return x->opcode == INSTR_GLOBAL || x->opcode == INSTR_SHARED;
}

/* `mask_at` is where the optional mask would be among the operands. */
static bool access_is_sound(const instruction *at, value_type accessed, int mask_at) {
  bool mask_fits = at->operand_count == mask_at ||
                   types_equal(at->operands[mask_at]->type, (value_type){TN_BOOL, accessed.lanes});
  return at->index && is_memory(at->operands[0]) && mask_fits &&
         at->operands[0]->type.dtype == accessed.dtype && accessed.dtype != TN_BOOL;
}

static bool alu_is_sound(const instruction *at) {
  const alu_description *about = &alu_ops[at->as.alu];
  if (at->operand_count != about->operand_count) return false;
  value_type taken = at->operands[at->operand_count - 1]->type;
  value_type first = at->operands[0]->type;
  value_type given = {about->traits & COMPARES ? TN_BOOL : taken.dtype, taken.lanes};
  if (!types_equal(at->type, given) || !dtype_is(taken.dtype, about->dtypes)) return false;
  if (at->as.alu != ALU_WHERE) return types_equal(first, taken) && !dtype_is_half(taken.dtype);
  return first.dtype == TN_BOOL && (first.lanes == 1 || first.lanes == taken.lanes) &&
         types_equal(at->operands[1]->type, taken);
}

static bool operands_are(const instruction *at, value_type type) {
  for (int i = 0; i < at->operand_count; i++) {
    if (!types_equal(at->operands[i]->type, type)) return false;
  }
  return at->operand_count > 0;
}

static bool types_agree(const lowered_kernel *code, const instruction *at) {
  value_type first = at->operand_count ? at->operands[0]->type : (value_type){0};
  switch (at->opcode) {
    case INSTR_GLOBAL: return at->parent == &code->body;
    case INSTR_MAP: return at->parent == &code->body && at->operands[0]->opcode == INSTR_GLOBAL;
    case INSTR_SHARED:
      return at->as.memory.offset_bytes + at->index->constant * dtype_bytes(at->type.dtype) <=
             code->shared_bytes;
    case INSTR_ACCUMULATOR:
    case INSTR_SHUFFLE: return operands_are(at, at->type);
    case INSTR_SIZE: return at->variable->size_number >= 0 && at->parent == &code->body;
    case INSTR_BLOCK_INDEX:
    case INSTR_THREAD_INDEX: return at->variable;
    case INSTR_LET: return at->index || (first.lanes == 1 && dtype_is(first.dtype, INTEGER));
    case INSTR_RANGE: return at->index && at->variable && at->body;
    case INSTR_IF: return at->guard && at->body;
    case INSTR_SYNC: return at->as.sync.kind != SYNC_EVENT;
    case INSTR_CONSTANT: return at->type.lanes >= 1;
    case INSTR_INDEX: return at->index && dtype_is(at->type.dtype, INTEGER);
    case INSTR_CONDITION: return at->guard && at->type.dtype == TN_BOOL;
    case INSTR_ADDRESS: return access_is_sound(at, at->type, 1);
    case INSTR_LOAD: return access_is_sound(at, at->type, 1);
    case INSTR_STORE:
      return access_is_sound(at, at->operands[1]->type, 2) && at->operands[0]->as.memory.is_written;
    case INSTR_ALU: return alu_is_sound(at);
    case INSTR_CAST: return first.lanes == at->type.lanes;
    case INSTR_BITCAST:
      return first.lanes == at->type.lanes &&
             dtype_bytes(first.dtype) == dtype_bytes(at->type.dtype);
    case INSTR_VECTOR:
      return operands_are(at, (value_type){at->type.dtype, 1}) &&
             (at->operand_count == 1 || at->operand_count == at->type.lanes);
    case INSTR_EXTRACT: return first.dtype == at->type.dtype && at->as.lane < first.lanes;
    case INSTR_ASSIGN:
      return operands_are(at, first) && at->operands[0]->opcode == INSTR_ACCUMULATOR;
    case INSTR_MATRIX: return first.lanes && at->operands[0]->opcode == INSTR_ACCUMULATOR;
    case INSTR_CUSTOM: return true;
  }
  UNREACHABLE();
}

static void check_block(checker *check, const block *contents) {
  if (!contents) return;
  int outer_variables = check->variables.count;
  FOR_EACH (next, contents->instructions) {
    const instruction *at = *next;
    for (int i = 0; i < at->operand_count; i++) {
      require(check, at, check->in_scope[at->operands[i]->id], "operands are in scope");
    }
    bool defined = variables_in_scope(check, at->index) && variables_in_scope(check, at->guard);
    require(check, at, defined || at->opcode == INSTR_GLOBAL, "variables are in scope");
    require(check, at, types_agree(check->code, at), "types agree");
    if (at->variable) PUSH(check->code->memory, check->variables, at->variable);
    check_block(check, at->body);
    check_block(check, at->otherwise);
    if (at->opcode == INSTR_RANGE) check->variables.count--;
    check->in_scope[at->id] = at->type.lanes > 0;
  }
  FOR_EACH (next, contents->instructions) check->in_scope[(*next)->id] = false;
  check->variables.count = outer_variables;
}

void lowered_verify(const lowered_kernel *code) {
  checker check = {code, NEW_ARRAY(code->memory, bool, code->instruction_count), {0}};
  check_block(&check, &code->body);
}
