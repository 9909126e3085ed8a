/* The builder's accesses: from an index and a guard over the lane variable to loads and stores. */
#include "lowered/builder.h"

const expr *index_in_lane(builder *b, const expr *index, int lane) {
  return expr_substitute(index, b->lane, build_number(b, lane));
}

position position_in_lane(builder *b, const position *at, int lane) {
  position one = *at;
  for (int axis = 0; axis < at->rank; axis++)
    one.dims[axis] = index_in_lane(b, at->dims[axis], lane);
  return one;
}

const expr *guard_in_lane(builder *b, const expr *guard, int lane) {
  return expr_uses(guard, b->lane) ? expr_nonnegative(index_in_lane(b, guard, lane)) : guard;
}

/* The step from lane to lane, if SIMD registers exist and it is a small constant; else 0. */
static int64_t lane_step(const builder *b, const expr *index) {
  const expr *step = b->code->machine->vector_bytes ? expr_stride(index, b->lane) : NULL;
  bool is_small = step && expr_is_constant(step) && step->constant > -4096 && step->constant < 4096;
  return is_small ? step->constant : 0;
}

static value *build_ramp(builder *b, tn_dtype dtype, int64_t step) {
  value *lanes[MAX_LANES];
  for (int lane = 0; lane < b->lanes; lane++) lanes[lane] = build_integer(b, dtype, lane * step);
  return build_vector(b, lanes, b->lanes);
}

value *build_index(builder *b, const expr *index, tn_dtype dtype) {
  if (expr_is_constant(index)) return build_integer(b, dtype, index->constant);
  if (!expr_uses(index, b->lane)) {
    return build_pure(b, &(instruction){INSTR_INDEX, {dtype, 1}, .index = index});
  }
  int64_t step = lane_step(b, index);
  if (step) {
    value *first = build_index(b, index_in_lane(b, index, 0), dtype);
    return build_binary(b, ALU_ADD, first, build_ramp(b, dtype, step));
  }
  value *lanes[MAX_LANES];
  for (int lane = 0; lane < b->lanes; lane++) {
    lanes[lane] = build_index(b, index_in_lane(b, index, lane), dtype);
  }
  return build_vector(b, lanes, b->lanes);
}

value *build_condition(builder *b, const expr *guard) {
  if (!guard || expr_never(guard)) return build_integer(b, TN_BOOL, !guard);
  if (!expr_uses(guard, b->lane)) {
    return build_pure(b, &(instruction){INSTR_CONDITION, {TN_BOOL, 1}, .guard = guard});
  }
  if (guard->kind == EXPR_MIN && b->code->machine->vector_bytes) {
    value *left = build_condition(b, guard->left);
    return build_binary(b, ALU_AND, left, build_condition(b, guard->right));
  }
  int64_t step = lane_step(b, guard);
  if (step) {
    /* first + step * lane >= 0, with `first` clamped to where 32 bits compare it rightly. */
    const expr *first =
        expr_at_most(expr_at_least(index_in_lane(b, guard, 0), -(1 << 20)), 1 << 20);
    value *ramp = build_ramp(b, TN_I32, -step);
    return build_binary(b, ALU_LE, ramp, build_index(b, first, TN_I32));
  }
  value *lanes[MAX_LANES];
  for (int lane = 0; lane < b->lanes; lane++) {
    lanes[lane] = build_condition(b, guard_in_lane(b, guard, lane));
  }
  return build_vector(b, lanes, b->lanes);
}

const expr *guard_part(const builder *b, const expr *guard, bool by_lane) {
  if (guard && guard->kind == EXPR_MIN && expr_uses(guard, b->lane)) {
    return expr_both(guard_part(b, guard->left, by_lane), guard_part(b, guard->right, by_lane));
  }
  return expr_uses(guard, b->lane) == by_lane ? guard : NULL;
}

/* A LOAD or STORE of neighbouring elements. The caller fills in what is not about the place. */
static instruction *build_wide(builder *b, instruction draft, const expr *index,
                               const expr *guard) {
  const expr *by_lane = guard_part(b, guard, true);
  if (by_lane)
    draft.operands[draft.operand_count++] =
        named("mask", build_splat(b, build_condition(b, by_lane), b->lanes));
  draft.index = index_in_lane(b, index, 0);
  draft.guard = guard_part(b, guard, false);
  return draft.opcode == INSTR_LOAD ? build_pure(b, &draft) : build_instruction(b, &draft);
}

/* Every other element: two loads that overlap by one, so that neither passes the last, and a
 * shuffle. Each load's mask is the lanes' own, spread to where they lie in it. */
static value *load_alternate(builder *b, value *memory, const expr *index, const expr *guard) {
  int lanes = b->lanes;
  const expr *by_lane = guard_part(b, guard, true);
  uint8_t picks[MAX_LANES];
  value *halves[2];
  for (int half = 0; half < 2; half++) {
    int start = half * (lanes - 1);
    instruction draft = {INSTR_LOAD,
                         {memory->type.dtype, lanes},
                         .operand_count = 1,
                         .operands = (value *[2]){memory},
                         .index = expr_plus(index_in_lane(b, index, 0), start),
                         .guard = guard_part(b, guard, false)};
    if (by_lane) {
      for (int i = 0; i < lanes; i++)
        picks[i] = (uint8_t)((start + i) % 2 ? lanes : (start + i) / 2);
      value *none = build_constant(b, (value_type){TN_BOOL, lanes}, (scalar){0});
      draft.operands[draft.operand_count++] =
          build_shuffle(b, build_splat(b, build_condition(b, by_lane), lanes), none, picks);
    }
    halves[half] = build_pure(b, &draft);
  }
  for (int lane = 0; lane < lanes; lane++) picks[lane] = (uint8_t)(2 * lane + (2 * lane >= lanes));
  return build_shuffle(b, halves[0], halves[1], picks);
}

static bool fails_from_some_lane_on(const builder *b, const expr *guard) {
  if (!expr_uses(guard, b->lane)) return true;
  if (guard->kind == EXPR_MIN)
    return fails_from_some_lane_on(b, guard->left) && fails_from_some_lane_on(b, guard->right);
  const expr *step = expr_stride(guard, b->lane);
  return step && step->bounds.max < 0;
}

/* Whether the lanes are one of the buffer's aligned vectors, which exists if its first lane does.
 * Then loads under one guard can be joined. */
static bool is_ragged_vector(const builder *b, const value *memory, const expr *index,
                             const expr *guard) {
  const expr *first = expr_sub(index, b->lane);
  return expr_uses(guard, b->lane) && !expr_uses(first, b->lane) &&
         expr_known_divisor(first) % b->lanes == 0 &&
         expr_known_divisor(memory->index) % b->lanes == 0 && fails_from_some_lane_on(b, guard);
}

value *build_load(builder *b, value *memory, const expr *index, const expr *guard) {
  tn_dtype dtype = memory->type.dtype;
  if (expr_never(guard)) return build_integer(b, dtype, 0);
  if (!expr_uses(index, b->lane) && !expr_uses(guard, b->lane)) {
    return build_pure(b, &(instruction){INSTR_LOAD,
                                        {dtype, 1},
                                        .operand_count = 1,
                                        .operands = &memory,
                                        .index = index,
                                        .guard = guard});
  }
  if (!expr_uses(index, b->lane) && b->code->machine->vector_bytes) {
    /* All lanes want one element, or none does; then it need not exist. */
    const expr *exists = expr_both(guard_part(b, guard, false), expr_within(index, memory->index));
    value *element = build_load(b, memory, index, exists);
    return build_where(b, build_condition(b, guard), element, build_integer(b, dtype, 0));
  }
  if (lane_step(b, index) == 1) {
    instruction draft = {
        INSTR_LOAD, {dtype, b->lanes}, .operand_count = 1, .operands = (value *[2]){memory}};
    return build_wide(b, draft, index, guard);
  }
  if (lane_step(b, index) == 2) return load_alternate(b, memory, index, guard);
  value *lanes[MAX_LANES];
  bool is_ragged = is_ragged_vector(b, memory, index, guard);
  for (int lane = 0; lane < b->lanes; lane++) {
    const expr *own = guard_in_lane(b, guard, lane);
    lanes[lane] = build_load(b, memory, index_in_lane(b, index, lane),
                             is_ragged ? guard_in_lane(b, guard, 0) : own);
    if (is_ragged)
      lanes[lane] =
          build_where(b, build_condition(b, own), lanes[lane], build_integer(b, dtype, 0));
  }
  return build_vector(b, lanes, b->lanes);
}

void build_store(builder *b, value *memory, const expr *index, value *stored, const expr *guard) {
  if (expr_never(guard)) return;
  if (!expr_uses(index, b->lane) && !expr_uses(guard, b->lane)) {
    value *operands[] = {memory, build_extract(b, stored, 0)};
    build_instruction(b, &(instruction){INSTR_STORE, .operand_count = 2, .operands = operands,
                                        .index = index, .guard = guard});
  } else if (lane_step(b, index) == 1) {
    instruction draft = {INSTR_STORE, .operand_count = 2,
                         .operands = (value *[3]){memory, build_splat(b, stored, b->lanes)}};
    build_wide(b, draft, index, guard);
  } else {
    for (int lane = 0; lane < b->lanes; lane++) {
      build_store(b, memory, index_in_lane(b, index, lane), build_extract(b, stored, lane),
                  guard_in_lane(b, guard, lane));
    }
  }
}

value *build_address(builder *b, value *memory, const expr *index) {
  return build_pure(b, &(instruction){INSTR_ADDRESS, memory->type, .operand_count = 1,
                                      .operands = &memory, .index = index});
}

void build_prefetch(builder *b, value *memory, const expr *index) {
  value *address = build_address(b, memory, index);
  build_custom(b, (custom_call){INTRINSIC_PREFETCH, 0}, (value_type){0}, &address, 1);
}
