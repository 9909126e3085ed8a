/* Joins scalar accesses to neighbouring elements, under one guard, into aligned wide ones.
 *
 *   a = load in[4*i]      ...        v = load.f32x4 in[4*i]
 *   d = load in[4*i + 3]       ->    a = extract v, 0   ...   d = extract v, 3
 *
 * Loads join at the first of them, and stores at the last. Neither moves out of its stretch: a run
 * of one block's instructions in which nothing could tell the difference. */
#include "lowered/builder.h"

typedef struct joining {
  table accesses;     /* by access_key */
  int *stretches;     /* by id */
  const expr **bases; /* by id: an index less its constant part */
  int stretch_count;
  value **wide_loads; /* by the id of the first element's load */
  value **stored;     /* by id: the values of the stores that have been passed */
} joining;

typedef struct access_key {
  int64_t opcode, memory, stretch, base, offset, guard;
} access_key;

static bool is_scalar_access(const instruction *at) {
  if (at->opcode == INSTR_LOAD) return at->type.lanes == 1;
  return at->opcode == INSTR_STORE && at->operands[1]->type.lanes == 1;
}

static access_key key_of(const joining *job, const instruction *access, int64_t offset) {
  return (access_key){(int)access->opcode,
                      access->operands[0]->id,
                      job->stretches[access->id],
                      job->bases[access->id]->id,
                      offset,
                      access->guard ? access->guard->id : -1};
}

static void index_accesses(joining *job, const block *contents) {
  if (!contents) return;
  int whole_block = job->stretch_count++;
  int loads = job->stretch_count++;
  int stores = job->stretch_count++;
  FOR_EACH (next, contents->instructions) {
    const instruction *at = *next;
    bool reads_written = at->opcode == INSTR_LOAD && at->operands[0]->as.memory.is_written;
    if (is_scalar_access(at)) {
      job->stretches[at->id] = at->opcode == INSTR_STORE ? stores
                               : reads_written           ? loads
                                                         : whole_block;
      job->bases[at->id] = expr_plus(at->index, -at->index->constant);
      access_key key = key_of(job, at, at->index->constant);
      const void **place = table_place(&job->accesses, &key, sizeof key);
      if (!*place) *place = at;
    }
    bool has_effect = at->body || opcode_is_kept(at->opcode);
    if (has_effect && at->opcode != INSTR_ASSIGN) loads = job->stretch_count++;
    if (reads_written || (has_effect && at->opcode != INSTR_STORE)) stores = job->stretch_count++;
    index_accesses(job, at->body);
    index_accesses(job, at->otherwise);
  }
}

typedef struct neighbours {
  int count;
  int own_lane;
  const instruction *lanes[MAX_LANES];
} neighbours;

static bool find_neighbours(const joining *job, const instruction *access, neighbours *found) {
  found->own_lane = (int)floor_modulo(access->index->constant, found->count);
  int64_t first = access->index->constant - found->own_lane;
  if (expr_known_divisor(job->bases[access->id]) % found->count != 0) return false;
  for (int lane = 0; lane < found->count; lane++) {
    access_key key = key_of(job, access, first + lane);
    found->lanes[lane] = table_find(&job->accesses, &key, sizeof key);
    if (!found->lanes[lane]) return false;
  }
  return found->lanes[found->own_lane] == access;
}

static value *join_load(builder *b, joining *job, const instruction *load,
                        const neighbours *group) {
  value **wide = &job->wide_loads[group->lanes[0]->id];
  if (!*wide) {
    instruction draft = *load;
    draft.type.lanes = group->count;
    draft.index = group->lanes[0]->index;
    *wide = build_instruction(b, &draft);
  }
  return build_extract(b, *wide, group->own_lane);
}

/* Halves that have just been rounded are rounded together, two to an instruction. */
static value *join_values(builder *b, value *const *lanes, int count) {
  value_type type = {lanes[0]->type.dtype, count};
  value *wide[MAX_LANES];
  for (int lane = 0; lane < count; lane++) {
    bool is_rounded = dtype_is_half(type.dtype) && lanes[lane]->opcode == INSTR_CAST;
    wide[lane] = is_rounded ? lanes[lane]->operands[0] : NULL;
    if (!is_rounded || wide[lane]->opcode == INSTR_ACCUMULATOR)
      return build_vector(b, lanes, count);
  }
  value *whole = build_vector(b, wide, count);
  return build_instruction(
      b, &(instruction){INSTR_CAST, type, .operand_count = 1, .operands = &whole});
}

static instruction *join_store(builder *b, joining *job, const instruction *store,
                               const neighbours *group) {
  ENSURE(group->count > 1);
  value *lanes[MAX_LANES];
  job->stored[store->id] = store->operands[1];
  for (int lane = 0; lane < group->count; lane++) {
    lanes[lane] = job->stored[group->lanes[lane]->id];
    if (!lanes[lane]) return NULL;
  }
  instruction draft = *store;
  draft.operands = (value *[]){store->operands[0], join_values(b, lanes, group->count)};
  draft.index = group->lanes[0]->index;
  return build_instruction(b, &draft);
}

static instruction *join(builder *b, instruction *old, void *state) {
  if (!is_scalar_access(old)) return old;
  const value *memory = old->operands[0];
  int64_t widest = smaller(b->code->machine->access_bytes, memory->as.memory.alignment_bytes);
  neighbours group = {.count = (int)smaller(widest / dtype_bytes(memory->type.dtype), MAX_LANES)};
  for (; group.count > 1; group.count /= 2) {
    if (!find_neighbours(state, old, &group)) continue;
    return (old->opcode == INSTR_LOAD ? join_load : join_store)(b, state, old, &group);
  }
  return old;
}

void join_accesses(lowered_kernel *code) {
  if (code->machine->vector_bytes) return;
  joining job = {.accesses = {.memory = code->memory},
                 .stretches = NEW_ARRAY(code->memory, int, code->instruction_count),
                 .bases = NEW_ARRAY(code->memory, const expr *, code->instruction_count),
                 .wide_loads = NEW_ARRAY(code->memory, value *, code->instruction_count),
                 .stored = NEW_ARRAY(code->memory, value *, code->instruction_count)};
  index_accesses(&job, &code->body);
  rewrite_instructions(code, join, &job);
}
