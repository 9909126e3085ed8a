/* Computes each division, modulo, minimum and maximum once, outside the loops that it does not
 * depend on. C compilers will not move a division themselves, since it might trap.
 *
 *   for row: for k: load in[(row / 56)*3712 + k]   ->   for row: quotient = row / 56
 *                                                         for k: load in[quotient*3712 + k] */
#include "lowered/builder.h"

typedef struct hoisting {
  builder *b;
  table definitions; /* the id of a variable -> its instruction */
  table hoisted;     /* the id of an atom -> its LET */
} hoisting;

static void define(hoisting *job, const instruction *definition) {
  *table_place(&job->definitions, &definition->variable->id, sizeof(int)) = definition;
}

/* The innermost open frame that defines a variable of `index`. */
static int frame_needed(const hoisting *job, const expr *index) {
  if (!index) return 0;
  if (index->kind == EXPR_VARIABLE) {
    const instruction *definition = table_find(&job->definitions, &index->id, sizeof(int));
    ENSURE(definition);
    const block *home = definition->body ? definition->body : definition->parent;
    int depth = job->b->frames.count - 1;
    while (depth > 0 && job->b->frames.items[depth].filling != home) depth--;
    return depth;
  }
  int64_t depth = larger(frame_needed(job, index->left), frame_needed(job, index->right));
  for (int i = 0; i < index->term_count; i++) {
    depth = larger(depth, frame_needed(job, index->terms[i].factor));
  }
  return (int)depth;
}

static const expr *hoist_atom(const expr *atom, void *state);

static const expr *hoist_operands(hoisting *job, const expr *atom) {
  const expr *left = expr_rewrite(atom->left, hoist_atom, job);
  if (atom->kind == EXPR_MIN || atom->kind == EXPR_MAX) {
    const expr *right = expr_rewrite(atom->right, hoist_atom, job);
    return (atom->kind == EXPR_MIN ? expr_min : expr_max)(left, right);
  }
  /* Out here the divisor may be the length of a loop that does not run. */
  const expr *divisor = expr_rewrite(expr_at_least(atom->right, 1), hoist_atom, job);
  return (atom->kind == EXPR_DIV ? expr_div : expr_mod)(left, divisor);
}

static const expr *hoist_atom(const expr *atom, void *state) {
  static const char *const roles[] = {
      [EXPR_DIV] = "quotient", [EXPR_MOD] = "rest", [EXPR_MIN] = "least", [EXPR_MAX] = "most"};
  hoisting *job = state;
  if (atom->kind == EXPR_VARIABLE) return atom;
  const void **place = table_place(&job->hoisted, &atom->id, sizeof(int));
  if (!*place || !value_in_scope(*place)) {
    const char *role = roles[atom->kind];
    instruction draft = {INSTR_LET, .index = hoist_operands(job, atom), .name = role};
    draft.variable = expr_variable(atom->pool, role, atom->bounds);
    int depth = job->b->frames.count;
    job->b->frames.count = frame_needed(job, draft.index) + 1;
    *place = build_instruction(job->b, &draft);
    job->b->frames.count = depth;
    define(job, *place);
  }
  return ((const instruction *)*place)->variable;
}

static const expr *hoist_guard(hoisting *job, const expr *guard) {
  if (!guard || guard->kind != EXPR_MIN) return expr_rewrite(guard, hoist_atom, job);
  const expr *right = hoist_guard(job, guard->right);
  return expr_min(hoist_guard(job, guard->left), right);
}

static instruction *hoist(builder *b, instruction *old, void *state) {
  hoisting *job = state;
  job->b = b;
  if (old->opcode == INSTR_LET && old->index && old->index->left &&
      old->index->kind != EXPR_PRODUCT) {
    old->index = hoist_operands(job, old->index);
  } else if (old->opcode != INSTR_GLOBAL) {
    old->index = expr_rewrite(old->index, hoist_atom, job);
  }
  old->guard = hoist_guard(job, old->guard);
  if (old->variable) define(job, old);
  return old;
}

void hoist_indices(lowered_kernel *code) {
  hoisting job = {NULL, {.memory = code->memory}, {.memory = code->memory}};
  rewrite_instructions(code, hoist, &job);
}
