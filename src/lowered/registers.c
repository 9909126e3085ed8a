/* Counts the most values that are live at once. The C compiler or ptxas has the last word. */
#include "lowered/lowered.h"

enum { DEEPEST_LOOPS = 64 };

/* Places count instructions in the order of the listing. The arrays go by id. */
typedef struct liveness {
  int *made_at, *ends_at, *last_use;
  int place;
  const instruction *loops[DEEPEST_LOOPS];
  int depth;
} liveness;

static void number_block(liveness *state, const block *body) {
  FOR_EACH (next, body->instructions) {
    state->made_at[(*next)->id] = state->place++;
    if ((*next)->body) number_block(state, (*next)->body);
    if ((*next)->otherwise) number_block(state, (*next)->otherwise);
    state->ends_at[(*next)->id] = state->place;
  }
}

/* A value from outside a loop lives through all of it. */
static void note_use(liveness *state, const value *used, int place) {
  for (int i = state->depth - 1; i >= 0; i--) {
    int loop = state->loops[i]->id;
    if (state->made_at[loop] > state->made_at[used->id]) place = state->ends_at[loop];
  }
  state->last_use[used->id] = (int)larger(state->last_use[used->id], place);
}

static void find_uses(liveness *state, const block *body) {
  FOR_EACH (next, body->instructions) {
    const instruction *at = *next;
    for (int i = 0; i < at->operand_count; i++)
      note_use(state, at->operands[i], state->made_at[at->id]);
    bool loops = at->opcode == INSTR_RANGE && state->depth < DEEPEST_LOOPS;
    if (loops) state->loops[state->depth++] = at;
    if (at->body) find_uses(state, at->body);
    if (at->otherwise) find_uses(state, at->otherwise);
    state->depth -= loops;
  }
}

typedef struct tally {
  const liveness *live;
  int register_bytes;
  int *changes; /* by place */
} tally;

static void count_value(instruction *at, void *state) {
  const tally *count = state;
  bool is_memory = at->opcode == INSTR_GLOBAL || at->opcode == INSTR_SHARED;
  int first = count->live->made_at[at->id], last = count->live->last_use[at->id];
  if (is_memory || at->opcode == INSTR_CONSTANT || at->type.lanes == 0 || last <= first) return;
  int64_t size_bytes = (int64_t)at->type.lanes * dtype_bytes(at->type.dtype);
  int registers = (int)ceil_divide(size_bytes, count->register_bytes);
  count->changes[first] += registers;
  count->changes[last] -= registers;
}

int lowered_count_registers(const lowered_kernel *code) {
  arena *memory = code->memory;
  int count = code->instruction_count;
  liveness live = {NEW_ARRAY(memory, int, count), NEW_ARRAY(memory, int, count),
                   .last_use = NEW_ARRAY(memory, int, count)};
  number_block(&live, &code->body);
  find_uses(&live, &code->body);
  tally changes = {&live, (int)larger(code->machine->vector_bytes, sizeof(float)),
                   NEW_ARRAY(memory, int, live.place + 1)};
  block_walk(&code->body, count_value, &changes);
  int most = 0;
  for (int place = 0, now = 0; place < live.place; place++) {
    now += changes.changes[place];
    most = (int)larger(most, now);
  }
  return (int)smaller(most, code->machine->vector_registers);
}
