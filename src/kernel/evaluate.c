/* Graph nodes, one element or one vector at a time, as lowered instructions. */
#include "graph/patterns.h"
#include "graph/views.h"
#include "kernel/emitter.h"
#include "lowered/math.h"
#include "schedule/matrix.h"

location locate(emitter *e, const node *x, const position *at, const expr *guard) {
  const binding *read = kernel_find_read(e->group, x);
  if (read) {
    return (location){e->reads[read - e->group->reads.items], buffer_offset(read->buffer, at),
                      guard};
  }
  if (node_class(x) == CLASS_VIEW) {
    position source = view_source(x, at);
    return locate(e, x->inputs[0], &source, guard);
  }
  if (!is_zero_pad(x)) return (location){0};
  piece source = pad_source(x, at);
  return locate(e, x->inputs[0], &source.at, expr_both(guard, source.inside));
}

static value *literal(builder *b, tn_dtype dtype, scalar number) {
  return build_constant(b, (value_type){dtype_widened(dtype), 1}, number);
}

value *build_rounding(builder *b, value *x, tn_dtype dtype) {
  x = build_cast(b, x, dtype_widened(dtype));
  return dtype_is_half(dtype) ? from_memory(b, to_memory(b, x, dtype), dtype) : x;
}

/* y / (exp(z) + 1), the shape of sigmoids: z. No subnormal matters there. */
static const node *logistic_exponent(const emitter *e, const node *x) {
  if (!node_is_alu(x, ALU_DIV) || dtype_widened(x->dtype) != TN_F32) return NULL;
  const node *sum = x->inputs[1];
  if (!node_is_alu(sum, ALU_ADD) || !is_literal(sum->inputs[1], 1)) return NULL;
  const node *power = sum->inputs[0];
  bool is_here = !kernel_find_read(e->group, sum) && !kernel_find_read(e->group, power) &&
                 power != e->plan->kept;
  return is_here && node_is_alu(power, ALU_EXP) ? power->inputs[0] : NULL;
}

static value *evaluate_elementwise(emitter *e, const node *x, const position *at,
                                   const expr *guard) {
  const expr *holds = NULL;
  if (compares_positions(e, x, at, &holds)) return build_condition(e->b, holds);
  value *operands[3] = {evaluate(e, x->inputs[0], at, guard)};
  const node *exponent = e->b->code->machine->vector_bytes ? logistic_exponent(e, x) : NULL;
  if (x == e->plan->kept && dtype_widened(x->dtype) == TN_F32)
    return math_quick_exp(e->b, operands[0]);
  if (exponent) return math_logistic(e->b, operands[0], evaluate(e, exponent, at, guard));
  for (int i = 1; i < x->input_count; i++) operands[i] = evaluate(e, x->inputs[i], at, guard);
  if (x->op == OP_ALU) {
    bool is_coarse =
        dtype_widened(x->dtype) == TN_F32 && table_find(&e->coarse, &x->id, sizeof x->id);
    value *quick = is_coarse ? math_coarse(e->b, x->as.alu, operands) : NULL;
    return quick ? quick : build_alu(e->b, x->as.alu, operands);
  }
  if (x->op == OP_CAST) return build_rounding(e->b, operands[0], x->dtype);
  if (x->op == OP_BARRIER) return operands[0];
  value *bits = to_memory(e->b, operands[0], x->inputs[0]->dtype);
  return from_memory(e->b, build_bitcast(e->b, bits, x->dtype), x->dtype);
}

/* The piece where it applies, else `elsewhere`, which may be NULL if nothing else does. */
static value *overlay(emitter *e, const node *input, piece source, const expr *guard,
                      value *elsewhere) {
  if (expr_never(source.inside)) return elsewhere;
  value *inside = evaluate(e, input, &source.at, expr_both(guard, source.inside));
  return elsewhere ? build_where(e->b, build_condition(e->b, source.inside), inside, elsewhere)
                   : inside;
}

static value *evaluate_concat(emitter *e, const node *x, const position *at, const expr *guard) {
  value *result = NULL;
  const expr *start = build_number(e->b, 0);
  for (int i = 0; i < x->input_count; i++) {
    result = overlay(e, x->inputs[i], concat_source(x, i, start, at), guard, result);
    start = expr_add(start, node_dim(x->inputs[i], x->as.axis));
  }
  return result ? result : literal(e->b, x->dtype, (scalar){0});
}

/* ---- Gathers */

/* An index that is out of range is recorded as a fault, and replaced by 0. A scatter in place must
 * not write there either, so it has *use narrowed. */
static const expr *check_index(emitter *e, const node *gather, value *loaded, const expr *guard,
                               const expr **use) {
  builder *b = e->b;
  const expr *length = node_index_limit(gather);
  value *zero = build_integer(b, TN_I64, 0);
  value *limit = build_index(b, length, TN_I64);
  value *given = named("given", build_cast(b, loaded, TN_I64));
  value *wrapped = build_where(b, build_binary(b, ALU_LT, given, zero),
                               build_binary(b, ALU_ADD, given, limit), given);
  value *is_bad =
      build_binary(b, ALU_LE, build_bitcast(b, limit, TN_U64), build_bitcast(b, wrapped, TN_U64));

  int64_t site = 0;
  while (e->gathers.items[site] != gather) site++;
  const expr *flag =
      build_let_value(b, "is_bad", build_cast(b, is_bad, TN_I32), build_number(b, 2));
  build_if(b, expr_both(guard, expr_plus(flag, -1)));
  build_store(b, e->faults, build_number(b, 2 * site), build_integer(b, TN_I64, 1), NULL);
  build_store(b, e->faults, build_number(b, 2 * site + 1), given, NULL);
  build_end(b);
  if (gather == e->group->anchor && kernel_patches(e->group))
    *use = expr_both(*use, expr_times(flag, -1));
  return build_let_value(b, "index", build_where(b, is_bad, zero, wrapped), length);
}

const expr *evaluate_index(emitter *e, const node *x, const position *at, const expr **guard) {
  builder *b = e->b;
  const node *indices = x->inputs[1];
  position source = *at;
  while (node_class(indices) == CLASS_VIEW && !kernel_find_read(e->group, indices)) {
    source = view_source(indices, &source);
    indices = indices->inputs[0];
  }
  /* One index for all lanes is read whichever of them are masked, provided that it exists. */
  const expr *exists = guard_part(b, *guard, false);
  for (int axis = 0; axis < source.rank; axis++) {
    if (expr_uses(source.dims[axis], b->lane)) return NULL;
    if (guard_part(b, *guard, true)) {
      exists = expr_both(exists, expr_within(source.dims[axis], node_dim(indices, axis)));
    }
  }
  *guard = expr_both(*guard, expr_nonnegative(expr_plus(node_index_limit(x), -1)));
  return check_index(e, x, evaluate(e, indices, &source, exists), exists, guard);
}

static value *evaluate_gather(emitter *e, const node *x, const position *at, const expr *guard) {
  const expr *index = evaluate_index(e, x, at, &guard);
  if (index) {
    position source = shape_with(at, x->as.axis, index);
    return evaluate(e, x->inputs[0], &source, guard);
  }
  value *lanes[MAX_LANES];
  for (int lane = 0; lane < e->b->lanes; lane++) {
    position one = position_in_lane(e->b, at, lane);
    lanes[lane] = evaluate(e, x, &one, guard_in_lane(e->b, guard, lane));
  }
  return build_vector(e->b, lanes, e->b->lanes);
}

/* ---- Dispatch */

static value *evaluate_afresh(emitter *e, const node *x, const position *at, const expr *guard) {
  builder *b = e->b;
  if (kernel_find_read(e->group, x) || is_zero_pad(x)) {
    location place = locate(e, x, at, guard);
    if (place.memory)
      return from_memory(b, build_load(b, place.memory, place.index, place.guard), x->dtype);
  }
  switch (node_class(x)) {
    case CLASS_GENERATED:
      if (x->op == OP_LITERAL) return literal(b, x->dtype, x->as.literal);
      return build_index(b, x->op == OP_SIZE ? x->as.size : at->dims[x->as.axis], x->dtype);
    case CLASS_ELEMENTWISE: return evaluate_elementwise(e, x, at, guard);
    case CLASS_VIEW: {
      position source = view_source(x, at);
      return evaluate(e, x->inputs[0], &source, guard);
    }
    case CLASS_SELECTION:
      if (x->op == OP_GATHER) return evaluate_gather(e, x, at, guard);
      if (x->op == OP_CONCAT) return evaluate_concat(e, x, at, guard);
      return overlay(e, x->inputs[0], pad_source(x, at), guard,
                     literal(b, x->dtype, x->as.pad.value));
    case CLASS_STORED:
    case CLASS_ANCHOR: break;
  }
  UNREACHABLE();
}

void emitter_give(emitter *e, const node *x, value *result) {
  *table_place(&e->given, &x->id, sizeof x->id) = result;
}

value *evaluate(emitter *e, const node *x, const position *at, const expr *guard) {
  const value *given = table_find(&e->given, &x->id, sizeof x->id);
  if (given) return (value *)given;
  if (expr_never(guard)) return literal(e->b, x->dtype, (scalar){0});
  int key[2 + MAX_RANK] = {x->id, guard ? guard->id : -1};
  for (int axis = 0; axis < at->rank; axis++) key[2 + axis] = at->dims[axis]->id;
  const void **known = table_place(&e->evaluated, key, sizeof *key * (size_t)(2 + at->rank));
  if (!*known || !value_in_scope(*known)) *known = evaluate_afresh(e, x, at, guard);
  return (value *)*known;
}

/* ---- Reading ahead. The builder shares equal loads, so `evaluate` will find these. */

typedef struct lookahead {
  table seen;
  bool only_settled;
} lookahead;

static void load_beneath(emitter *e, const node *x, const position *at, const expr *guard,
                         lookahead *walk) {
  const void **place = table_place(&walk->seen, &x->id, sizeof x->id);
  if (*place) return;
  *place = x;
  location found = locate(e, x, at, guard);
  if (found.memory) {
    op source = plain_read(e->group, x)->value->op;
    if (!walk->only_settled || source == OP_PREPARED || source == OP_INPUT)
      build_load(e->b, found.memory, found.index, found.guard);
  } else if (node_class(x) == CLASS_VIEW) {
    position source = view_source(x, at);
    load_beneath(e, x->inputs[0], &source, guard, walk);
  } else if (node_class(x) == CLASS_ELEMENTWISE) {
    for (int i = 0; i < x->input_count; i++) load_beneath(e, x->inputs[i], at, guard, walk);
  }
}

void read_operand_ahead(emitter *e, const node *x, const position *at, const expr *guard) {
  load_beneath(e, x, at, guard, &(lookahead){.seen.memory = e->b->memory});
}

void read_settled_ahead(emitter *e, const node *x, const position *at, const expr *guard) {
  load_beneath(e, x, at, guard, &(lookahead){.seen.memory = e->b->memory, .only_settled = true});
}

void read_ahead(emitter *e, const position *point, const expr *guard) {
  lookahead walk = {.seen.memory = e->b->memory};
  FOR_EACH (write, e->group->writes) {
    position at = position_substitute(&write->at, &e->group->counters, point);
    load_beneath(e, write->value, &at, guard, &walk);
  }
}
