/* Removes what no effect depends on. Uses follow definitions, so one walk backwards finds it all.
 */
#include "lowered/lowered.h"

typedef struct liveness {
  arena *memory;
  bool *used; /* by id */
  expr_list variables;
} liveness;

static bool is_needed(const liveness *live, const instruction *at) {
  if (at->body) {
    return at->body->instructions.count || (at->otherwise && at->otherwise->instructions.count);
  }
  FOR_EACH (variable, live->variables) {
    if (*variable == at->variable) return true;
  }
  return live->used[at->id] || opcode_is_kept(at->opcode);
}

static void sweep(liveness *live, block *contents) {
  if (!contents || contents->instructions.count == 0) return;
  instruction **all = contents->instructions.items;
  int first_kept = contents->instructions.count;
  for (int i = first_kept - 1; i >= 0; i--) {
    instruction *at = all[i];
    sweep(live, at->otherwise);
    sweep(live, at->body);
    if (!is_needed(live, at)) continue;
    all[--first_kept] = at;
    for (int j = 0; j < at->operand_count; j++) live->used[at->operands[j]->id] = true;
    if (at->opcode == INSTR_GLOBAL) continue;
    expr_collect_variables(at->index, live->memory, &live->variables);
    expr_collect_variables(at->guard, live->memory, &live->variables);
  }
  contents->instructions.items += first_kept;
  contents->instructions.count -= first_kept;
  contents->instructions.capacity -= first_kept;
}

void remove_dead_code(lowered_kernel *code) {
  liveness live = {code->memory, NEW_ARRAY(code->memory, bool, code->instruction_count), {0}};
  sweep(&live, &code->body);
}
