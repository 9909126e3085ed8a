/* The builder's arithmetic: constants, ALU operations, casts and vectors, with their folding. */
#include <math.h>
#include <string.h>

#include "lowered/builder.h"

static bool takes_vectors_apart(const builder *b) {
  return b->code->machine->vector_bytes == 0;
}

static bool is_constant(const value *x) {
  return x->opcode == INSTR_CONSTANT;
}

value *build_constant(builder *b, value_type type, scalar constant) {
  return build_pure(b, &(instruction){INSTR_CONSTANT, type, .as.constant = constant});
}

value *build_real(builder *b, tn_dtype dtype, double number) {
  return build_constant(b, (value_type){dtype, 1}, scalar_of_real(dtype, number));
}

value *build_integer(builder *b, tn_dtype dtype, int64_t number) {
  return build_constant(b, (value_type){dtype, 1}, scalar_of_integer(dtype, number));
}

/* ---- Vectors */

static bool is_splat(const value *x) {
  return x->opcode == INSTR_VECTOR && x->operand_count == 1;
}

value *build_splat(builder *b, value *x, int lanes) {
  if (x->type.lanes == lanes) return x;
  ENSURE(x->type.lanes == 1);
  value_type type = {x->type.dtype, lanes};
  if (is_constant(x)) return build_constant(b, type, x->as.constant);
  return build_pure(b, &(instruction){INSTR_VECTOR, type, .operand_count = 1, .operands = &x});
}

/* Whether these are the lanes of one vector, in order. */
static bool reassemble(value *const *lanes, int count) {
  for (int lane = 0; lane < count; lane++) {
    const value *part = lanes[lane];
    if (part->opcode != INSTR_EXTRACT || part->as.lane != lane) return false;
    if (part->operands[0] != lanes[0]->operands[0]) return false;
  }
  const value *whole = lanes[0]->operands[0];
  return whole->type.lanes == count && whole->opcode != INSTR_ACCUMULATOR;
}

value *build_vector(builder *b, value *const *lanes, int count) {
  ENSURE(count >= 1);
  bool all_equal = true;
  for (int lane = 1; lane < count; lane++) all_equal &= lanes[lane] == lanes[0];
  if (all_equal) return build_splat(b, lanes[0], count);
  if (reassemble(lanes, count)) return lanes[0]->operands[0];
  return build_pure(b, &(instruction){INSTR_VECTOR,
                                      {lanes[0]->type.dtype, count},
                                      .operand_count = count,
                                      .operands = (value **)lanes});
}

value *build_extract(builder *b, value *x, int lane) {
  value_type type = {x->type.dtype, 1};
  if (x->type.lanes == 1) return x;
  if (is_constant(x)) return build_constant(b, type, x->as.constant);
  if (x->opcode == INSTR_VECTOR) return x->operands[is_splat(x) ? 0 : lane];
  return build_pure(
      b, &(instruction){INSTR_EXTRACT, type, .operand_count = 1, .operands = &x, .as.lane = lane});
}

value *build_shuffle(builder *b, value *low, value *high, const uint8_t *picks) {
  instruction draft = {INSTR_SHUFFLE, low->type, .operand_count = 2,
                       .operands = (value *[]){low, high}, .as.picks = {0}};
  memcpy(draft.as.picks, picks, (size_t)low->type.lanes);
  return build_pure(b, &draft);
}

static value *swap_lanes(builder *b, value *x, int distance) {
  uint8_t picks[MAX_LANES];
  for (int lane = 0; lane < x->type.lanes; lane++) picks[lane] = (uint8_t)(lane ^ distance);
  return build_shuffle(b, x, x, picks);
}

value *build_all_lanes(builder *b, value *(*combine)(builder *, value *, value *), value *x) {
  for (int distance = x->type.lanes / 2; distance >= 1; distance /= 2) {
    x = combine(b, x, swap_lanes(b, x, distance));
  }
  return build_extract(b, x, 0);
}

value *build_lane_reduction(builder *b, alu_op alu, value *x) {
  int lanes = x->type.lanes;
  if (!takes_vectors_apart(b)) {
    for (int distance = lanes / 2; distance >= 1; distance /= 2) {
      x = build_binary(b, alu, x, swap_lanes(b, x, distance));
    }
    return build_extract(b, x, 0);
  }
  value *total = build_extract(b, x, 0);
  for (int lane = 1; lane < lanes; lane++) {
    total = build_binary(b, alu, total, build_extract(b, x, lane));
  }
  return total;
}

/* Exchanges one bit of a row's number with the same bit of the lane's. */
static void exchange_bit(builder *b, value **upper, int bit) {
  int lanes = (*upper)->type.lanes;
  uint8_t picks[2][MAX_LANES];
  for (int lane = 0; lane < lanes; lane++) {
    picks[0][lane] = (uint8_t)(lane & bit ? lanes + lane - bit : lane);
    picks[1][lane] = (uint8_t)(lane & bit ? lanes + lane : lane + bit);
  }
  value *old = *upper;
  *upper = build_shuffle(b, old, upper[bit], picks[0]);
  upper[bit] = build_shuffle(b, old, upper[bit], picks[1]);
}

void build_transpose(builder *b, value **square) {
  int lanes = square[0]->type.lanes;
  for (int bit = 1; bit < lanes; bit *= 2) {
    for (int row = 0; row < lanes; row++) {
      if (!(row & bit)) exchange_bit(b, &square[row], bit);
    }
  }
}

value *build_lane_sums(builder *b, value **square) {
  int lanes = square[0]->type.lanes;
  for (int bit = 1; bit < lanes; bit *= 2) {
    for (int row = 0; row < lanes; row += 2 * bit) {
      exchange_bit(b, &square[row], bit);
      square[row] = build_binary(b, ALU_ADD, square[row], square[row + bit]);
    }
  }
  return square[0];
}

/* ---- Operations on each lane: ALU, CAST and BITCAST */

static bool is_number(const value *x, double number) {
  if (!is_constant(x)) return false;
  double held = scalar_as_real(x->type.dtype, x->as.constant);
  return held == number && !signbit(held) == !signbit(number);
}

/* x op neutral -> x. For floats the neutral addend is -0, not 0. */
static value *drop_neutral(alu_op alu, value *x, value *other) {
  double zero = dtype_is(x->type.dtype, FLOATING) ? -0.0 : 0.0;
  bool is_bool = x->type.dtype == TN_BOOL;
  if (alu == ALU_ADD || alu == ALU_OR) return is_number(other, zero) ? x : NULL;
  if (alu == ALU_MUL || (alu == ALU_AND && is_bool)) return is_number(other, 1) ? x : NULL;
  return NULL;
}

static value *fold_alu(builder *b, const instruction *draft) {
  value **operands = draft->operands;
  if (draft->as.alu == ALU_WHERE) {
    if (is_constant(operands[0])) return operands[operands[0]->as.constant.integer ? 1 : 2];
    return operands[1] == operands[2] ? operands[1] : NULL;
  }
  value *x = operands[0];
  value *y = operands[draft->operand_count - 1];
  if (is_constant(x) && is_constant(y)) {
    scalar both[] = {x->as.constant, y->as.constant};
    return build_constant(b, draft->type, alu_apply(draft->as.alu, x->type.dtype, both));
  }
  value *kept = drop_neutral(draft->as.alu, x, y);
  return kept ? kept : drop_neutral(draft->as.alu, y, x);
}

static value *fold_conversion(builder *b, const instruction *draft) {
  value *x = draft->operands[0];
  tn_dtype from = x->type.dtype;
  tn_dtype to = draft->type.dtype;
  bool is_cast = draft->opcode == INSTR_CAST;
  if (from == to) return x;
  if (is_constant(x) && is_cast) {
    return build_constant(b, draft->type, scalar_cast(x->as.constant, from, to));
  }
  if (x->opcode != draft->opcode || x->operands[0]->opcode == INSTR_ACCUMULATOR) return NULL;
  value *source = x->operands[0];
  return source->type.dtype == to && (!is_cast || dtype_holds(from, to)) ? source : NULL;
}

static value *build_lanewise(builder *b, instruction draft);

/* The operation on one lane of each operand. */
static value *build_one_lane(builder *b, instruction draft, int lane) {
  value *operands[3];
  for (int i = 0; i < draft.operand_count; i++) {
    operands[i] = build_extract(b, draft.operands[i], lane);
  }
  draft.operands = operands;
  return build_lanewise(b, draft);
}

static value *build_lanewise(builder *b, instruction draft) {
  int lanes = 1;
  bool is_uniform = true;
  for (int i = 0; i < draft.operand_count; i++) {
    const value *operand = draft.operands[i];
    lanes = (int)larger(lanes, operand->type.lanes);
    is_uniform &= operand->type.lanes == 1 || is_splat(operand) || is_constant(operand);
  }
  draft.type.lanes = lanes;
  if (lanes > 1 && is_uniform) return build_splat(b, build_one_lane(b, draft, 0), lanes);
  if (lanes > 1 && takes_vectors_apart(b)) {
    value *parts[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) parts[lane] = build_one_lane(b, draft, lane);
    return build_vector(b, parts, lanes);
  }
  value *operands[3];
  for (int i = 0; i < draft.operand_count; i++) {
    bool is_choice = draft.operand_count == 3 && i == 0;
    operands[i] = is_choice ? draft.operands[i] : build_splat(b, draft.operands[i], lanes);
  }
  draft.operands = operands;
  value *folded = draft.opcode == INSTR_ALU ? fold_alu(b, &draft) : fold_conversion(b, &draft);
  return folded ? build_snapshot(b, folded) : build_pure(b, &draft);
}

value *build_alu(builder *b, alu_op alu, value *const *operands) {
  int count = alu_ops[alu].operand_count;
  tn_dtype dtype = alu_ops[alu].traits & COMPARES ? TN_BOOL : operands[count - 1]->type.dtype;
  return build_lanewise(b, (instruction){INSTR_ALU,
                                         {dtype, 1},
                                         .operand_count = count,
                                         .operands = (value **)operands,
                                         .as.alu = alu});
}

value *build_unary(builder *b, alu_op alu, value *x) {
  return build_alu(b, alu, (value *[]){x, x, x});
}

value *build_binary(builder *b, alu_op alu, value *x, value *y) {
  return build_alu(b, alu, (value *[]){x, y, y});
}

value *build_where(builder *b, value *condition, value *x, value *y) {
  return build_alu(b, ALU_WHERE, (value *[]){condition, x, y});
}

value *build_multiply_add(builder *b, value *x, value *y, value *addend) {
  return build_binary(b, ALU_ADD, addend, build_binary(b, ALU_MUL, x, y));
}

value *build_dot(builder *b, value *x, value *y, value *addend) {
  for (int lane = 0; lane < x->type.lanes; lane++)
    addend = build_multiply_add(b, build_extract(b, x, lane), build_extract(b, y, lane), addend);
  return addend;
}

value *build_across_warp(builder *b, alu_op alu, value *x, int64_t step, int64_t span) {
  for (; step < span; step *= 2) {
    value *others[MAX_LANES];
    for (int lane = 0; lane < x->type.lanes; lane++)
      others[lane] = build_shuffle_xor(b, build_extract(b, x, lane), step);
    x = build_binary(b, alu, x, build_vector(b, others, x->type.lanes));
  }
  return x;
}

value *build_cast(builder *b, value *x, tn_dtype dtype) {
  if (x->type.dtype == dtype) return x;
  return build_lanewise(b,
                        (instruction){INSTR_CAST, {dtype, 1}, .operand_count = 1, .operands = &x});
}

value *build_bitcast(builder *b, value *x, tn_dtype dtype) {
  if (x->type.dtype == dtype) return x;
  return build_lanewise(
      b, (instruction){INSTR_BITCAST, {dtype, 1}, .operand_count = 1, .operands = &x});
}

/* ---- Accumulators. Taken apart, a vector one is a VECTOR of scalar ones. */

value *build_accumulator(builder *b, const char *name, value *initial) {
  int lanes = initial->type.lanes;
  if (lanes == 1 || !takes_vectors_apart(b)) {
    return build_instruction(b, &(instruction){INSTR_ACCUMULATOR, initial->type, .operand_count = 1,
                                               .operands = &initial, .name = name});
  }
  value *parts[MAX_LANES];
  for (int lane = 0; lane < lanes; lane++) {
    parts[lane] = build_accumulator(b, name, build_extract(b, initial, lane));
  }
  return build_vector(b, parts, lanes);
}

void build_assign(builder *b, value *accumulator, value *assigned) {
  if (accumulator->opcode == INSTR_VECTOR) {
    for (int lane = 0; lane < accumulator->type.lanes; lane++) {
      build_assign(b, accumulator->operands[lane], build_extract(b, assigned, lane));
    }
    return;
  }
  value *operands[] = {accumulator, build_splat(b, assigned, accumulator->type.lanes)};
  build_instruction(b, &(instruction){INSTR_ASSIGN, .operand_count = 2, .operands = operands});
}

value *build_snapshot(builder *b, value *accumulator) {
  if (accumulator->opcode == INSTR_ACCUMULATOR) {
    return build_instruction(b,
                             &(instruction){INSTR_BITCAST, accumulator->type, .operand_count = 1,
                                            .operands = &accumulator, .name = accumulator->name});
  }
  if (accumulator->opcode != INSTR_VECTOR || !takes_vectors_apart(b)) return accumulator;
  value *parts[MAX_LANES];
  for (int lane = 0; lane < accumulator->type.lanes; lane++) {
    parts[lane] = build_snapshot(b, build_extract(b, accumulator, lane));
  }
  return build_vector(b, parts, accumulator->type.lanes);
}
