/* The builder's structure: blocks, definitions and control flow. */
#include "lowered/builder.h"

#include <string.h>

static void open_block(builder *b, block *filling, instruction *owner) {
  filling->is_open = true;
  PUSH(b->memory, b->frames, (frame){filling, owner, true});
}

static builder *builder_for(lowered_kernel *code) {
  builder *b = NEW(code->memory, builder);
  *b = (builder){code->memory, code, .shared_values = {.memory = code->memory}, .lanes = 1};
  open_block(b, &code->body, NULL);
  return b;
}

builder *builder_create(arena *memory, expr_pool *exprs, const target *machine) {
  lowered_kernel *code = NEW(memory, lowered_kernel);
  *code = (lowered_kernel){memory,
                           exprs,
                           machine,
                           .name = "kernel",
                           .summary = "",
                           .index_dtype = TN_I64,
                           .blocks = expr_constant(exprs, 1),
                           .threads = 1};
  return builder_for(code);
}

const expr *build_number(builder *b, int64_t number) {
  return expr_constant(b->code->exprs, number);
}

bool value_in_scope(const value *made) {
  return made->parent->is_open;
}

value *named(const char *role, value *made) {
  if (!made->name) made->name = role;
  return made;
}

static instruction *create(builder *b, const instruction *draft) {
  instruction *made = arena_copy(b->memory, draft, sizeof *draft);
  made->operands = arena_copy(b->memory, draft->operands, sizeof(value *) * draft->operand_count);
  made->id = b->code->instruction_count++;
  return made;
}

static instruction *append(builder *b, instruction *made) {
  made->parent = LAST(b->frames).filling;
  PUSH(b->memory, made->parent->instructions, made);
  return made;
}

instruction *build_instruction(builder *b, const instruction *draft) {
  return append(b, create(b, draft));
}

static bool can_change(const value *x) {
  if (x->opcode == INSTR_GLOBAL || x->opcode == INSTR_SHARED) return x->as.memory.is_written;
  return x->opcode == INSTR_ACCUMULATOR;
}

value *build_pure(builder *b, const instruction *draft) {
  enum { HEAD = 9 };
  int key[HEAD + MAX_LANES] = {(int)draft->opcode, (int)draft->type.dtype, draft->type.lanes,
                               draft->index ? draft->index->id : -1,
                               draft->guard ? draft->guard->id : -1};
  if (draft->opcode == INSTR_CONSTANT) memcpy(key + 5, &draft->as.constant, sizeof(scalar));
  if (draft->opcode == INSTR_SHUFFLE) memcpy(key + 5, draft->as.picks, MAX_LANES);
  if (draft->opcode == INSTR_ALU) key[5] = (int)draft->as.alu;
  if (draft->opcode == INSTR_EXTRACT) key[5] = draft->as.lane;
  for (int i = 0; i < draft->operand_count; i++) {
    if (can_change(draft->operands[i])) return build_instruction(b, draft);
    key[HEAD + i] = draft->operands[i]->id;
  }
  size_t key_bytes = sizeof *key * (size_t)(HEAD + draft->operand_count);
  const void **place = table_place(&b->shared_values, key, key_bytes);
  if (!*place || !value_in_scope(*place)) *place = build_instruction(b, draft);
  return (value *)*place;
}

/* ---- Definitions */

value *build_global(builder *b, const char *name, tn_dtype dtype, const expr *count,
                    memory_attributes attributes) {
  return build_instruction(
      b, &(instruction){
             INSTR_GLOBAL, {dtype, 1}, .index = count, .as.memory = attributes, .name = name});
}

value *build_map(builder *b, value *global, tensor_map map) {
  return build_instruction(b, &(instruction){INSTR_MAP,
                                             {TN_U64, 1},
                                             .operand_count = 1,
                                             .operands = &global,
                                             .as.map = map,
                                             .name = "map"});
}

value *build_shared(builder *b, const char *name, tn_dtype dtype, int64_t count) {
  enum { ALIGNMENT = 128 };
  int64_t offset = round_up(b->code->shared_bytes, ALIGNMENT);
  b->code->shared_bytes = offset + count * dtype_bytes(dtype);
  ENSURE(b->code->shared_bytes <= b->code->machine->shared_bytes);
  return build_instruction(b, &(instruction){INSTR_SHARED,
                                             {dtype, 1},
                                             .index = build_number(b, count),
                                             .as.memory = {ALIGNMENT, (int)offset, true,
                                                           b->code->machine->warp_size > 0},
                                             .name = name});
}

static const expr *define_counter(builder *b, instruction draft, const expr *limit) {
  draft.variable = expr_counter(draft.name, limit);
  build_instruction(b, &draft);
  return draft.variable;
}

const expr *build_block_index(builder *b, const expr *blocks) {
  b->code->blocks = blocks;
  if (expr_is(blocks, 1)) return build_number(b, 0);
  return define_counter(b, (instruction){INSTR_BLOCK_INDEX, .name = "block"}, blocks);
}

const expr *build_thread_index(builder *b, int threads) {
  b->code->threads = threads;
  if (threads == 1) return build_number(b, 0);
  const expr *limit = build_number(b, threads);
  return define_counter(b, (instruction){INSTR_THREAD_INDEX, .name = "thread"}, limit);
}

const expr *build_let(builder *b, const char *name, const expr *index, const expr *limit) {
  if (expr_is_constant(index)) return index;
  if (expr_is(limit, 1)) return build_number(b, 0);
  return define_counter(b, (instruction){INSTR_LET, .index = index, .name = name}, limit);
}

const expr *build_let_value(builder *b, const char *name, value *index, const expr *limit) {
  instruction draft = {INSTR_LET, .operand_count = 1, .operands = &index, .name = name};
  return define_counter(b, draft, limit);
}

const expr *build_uniform(builder *b, const char *name, const expr *index) {
  value *own = build_index(b, index, TN_I32);
  value *agreed = build_custom(b, (custom_call){INTRINSIC_UNIFORM, 0}, own->type, &own, 1);
  return build_let_value(b, name, agreed, build_number(b, index->bounds.max + 1));
}

void build_define(builder *b, const expr *counter, const expr *index) {
  build_instruction(b, &(instruction){INSTR_LET, .index = index, .variable = counter});
}

const expr *build_peel(builder *b, const char *name, const expr **index, const expr *count) {
  const expr *part = build_let(b, name, expr_mod(*index, count), count);
  *index = expr_div(*index, count);
  return part;
}

void builder_use_lane(builder *b, const expr *lane) {
  b->lane = lane;
  b->lanes = lane ? (int)lane->bounds.max + 1 : 1;
  ENSURE(b->lanes <= MAX_LANES);
}

const expr *build_lanes(builder *b, int count) {
  builder_use_lane(b, count > 1 ? expr_counter("lane", build_number(b, count)) : NULL);
  return count > 1 ? b->lane : build_number(b, 0);
}

/* ---- Control. An owner joins its parent when it is closed, so that while it is open, appending to
 * the parent puts an instruction ahead of it. */

/* The body of a loop of one trip, or of a condition that is decided. */
static void open_decided(builder *b, bool runs) {
  if (runs) {
    PUSH(b->memory, b->frames, (frame){LAST(b->frames).filling, NULL, false});
  } else {
    open_block(b, NEW(b->memory, block), NULL);
  }
}

static void open_owner(builder *b, const instruction *draft) {
  instruction *owner = create(b, draft);
  owner->body = NEW(b->memory, block);
  open_block(b, owner->body, owner);
}

static frame close_frame(builder *b) {
  frame closed = b->frames.items[--b->frames.count];
  if (closed.owns_block) closed.filling->is_open = false;
  return closed;
}

void build_range_over(builder *b, const expr *counter, const expr *count, int unroll) {
  if (count->bounds.max <= 0) {
    open_decided(b, false);
  } else {
    open_owner(b, &(instruction){INSTR_RANGE, .index = count, .variable = counter,
                                 .as.unroll = unroll, .name = counter->name});
  }
}

const expr *build_unrolled_range(builder *b, const char *name, const expr *count, int unroll) {
  if (count->bounds.max <= 1) {
    build_if(b, expr_nonnegative(expr_plus(count, -1)));
    return build_number(b, 0);
  }
  const expr *counter = expr_counter(name, count);
  build_range_over(b, counter, count, unroll);
  return counter;
}

const expr *build_range(builder *b, const char *name, const expr *count) {
  return build_unrolled_range(b, name, count, 0);
}

void build_if(builder *b, const expr *guard) {
  guard = expr_nonnegative(guard);
  if (!guard || expr_never(guard)) {
    open_decided(b, !guard);
  } else {
    open_owner(b, &(instruction){INSTR_IF, .guard = guard});
  }
}

void build_else(builder *b) {
  frame closed = close_frame(b);
  if (closed.owner) {
    closed.owner->otherwise = NEW(b->memory, block);
    open_block(b, closed.owner->otherwise, closed.owner);
  } else {
    open_decided(b, closed.owns_block);
  }
}

void build_end(builder *b) {
  ENSURE(b->frames.count > 1);
  frame closed = close_frame(b);
  if (closed.owner) append(b, closed.owner);
}

void build_sync(builder *b, sync_kind kind, sync_scope scope) {
  build_instruction(b, &(instruction){INSTR_SYNC, .as.sync = {kind, scope}});
}

void build_matrix(builder *b, matrix_step step, value *const *operands, int count) {
  build_instruction(b, &(instruction){INSTR_MATRIX, .operand_count = count,
                                      .operands = (value **)operands, .as.matrix = step});
}

value *build_custom(builder *b, custom_call call, value_type result, value *const *operands,
                    int count) {
  return build_instruction(b, &(instruction){INSTR_CUSTOM, result, .operand_count = count,
                                             .operands = (value **)operands, .as.custom = call});
}

void build_effect(builder *b, intrinsic which, int immediate, value *const *operands, int count) {
  build_custom(b, (custom_call){which, immediate}, (value_type){0}, operands, count);
}

value *build_shuffle_xor(builder *b, value *x, int64_t distance) {
  value *operands[] = {x, build_integer(b, TN_I32, distance)};
  return build_custom(b, (custom_call){INTRINSIC_SHUFFLE_XOR, 0}, x->type, operands, 2);
}

/* ---- Finishing */

typedef struct variable_search {
  arena *memory;
  expr_list found;
} variable_search;

static void collect_variables(instruction *at, void *state) {
  variable_search *search = state;
  if (at->opcode == INSTR_GLOBAL) return;
  expr_collect_variables(at->index, search->memory, &search->found);
  expr_collect_variables(at->guard, search->memory, &search->found);
}

lowered_kernel *builder_finish(builder *b) {
  ENSURE(b->frames.count == 1);
  block *body = &b->code->body;
  variable_search search = {.memory = b->memory};
  block_walk(body, collect_variables, &search);
  block rest = *body;
  *body = (block){0};
  FOR_EACH (variable, search.found) {
    if ((*variable)->size_number < 0) continue;
    build_instruction(b,
                      &(instruction){INSTR_SIZE, .variable = *variable, .name = (*variable)->name});
  }
  FOR_EACH (next, rest.instructions) append(b, *next);
  return b->code;
}

/* ---- Rewriting */

typedef struct rewriting {
  builder *b;
  instruction_rule *rule;
  void *state;
  value **replacements; /* by id */
} rewriting;

static void rewrite_block(const rewriting *job, block *contents) {
  block old = *contents;
  *contents = (block){0};
  open_block(job->b, contents, NULL);
  FOR_EACH (next, old.instructions) {
    instruction *at = *next;
    for (int i = 0; i < at->operand_count; i++) {
      at->operands[i] = job->replacements[at->operands[i]->id];
    }
    job->replacements[at->id] = job->rule(job->b, at, job->state);
    if (job->replacements[at->id] != at) continue;
    if (at->body) rewrite_block(job, at->body);
    if (at->otherwise) rewrite_block(job, at->otherwise);
    append(job->b, at);
  }
  close_frame(job->b);
}

void rewrite_instructions(lowered_kernel *code, instruction_rule *rule, void *state) {
  rewriting job = {builder_for(code), rule, state,
                   NEW_ARRAY(code->memory, value *, code->instruction_count)};
  close_frame(job.b);
  rewrite_block(&job, &code->body);
}
