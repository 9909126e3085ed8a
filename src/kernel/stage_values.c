/* A stage's formulas as lowered values, and its elements in memory. */
#include <string.h>

#include "kernel/emitter.h"
#include "kernel/stage_cursor.h"

const expr *cursor_index(const stage_cursor *at, const expr *index) {
  for (const pinned_counter *next = at->pinned; next; next = next->outer)
    index = expr_substitute(index, next->counter, next->value);
  return index;
}

stage_cursor cursor_pinned(stage_cursor at, const expr *counter, const expr *value) {
  pinned_counter pin = {counter, value, at.pinned};
  at.pinned = arena_copy(at.launch->b->memory, &pin, sizeof pin);
  return at;
}

bool guard_reduces(const stage *in, const expr *guard) {
  FOR_EACH (next, in->loops.loops) {
    if (next->reduces && expr_uses(guard, next->counter)) return true;
  }
  return false;
}

const expr *cursor_mask(const stage_cursor *at, bool with_spatial, bool with_reducing) {
  const expr *mask = NULL;
  FOR_EACH (guard, at->guards) {
    if (guard_reduces(at->of, *guard) ? with_reducing : with_spatial)
      mask = expr_both(mask, expr_nonnegative(cursor_index(at, *guard)));
  }
  return mask;
}

void charge_work(stage_launch *launch) {
  enum { MOST_OPERATIONS = 50000 };
  if (++launch->work <= MOST_OPERATIONS) return;
  raise_error(TN_ERROR_UNSUPPORTED, "the kernel unrolls to more than %d operations",
              MOST_OPERATIONS);
}

/* ---- Memory */

value *claim_shared(builder *b, const char *name, tn_dtype dtype, int64_t count) {
  int64_t room = b->code->machine->shared_bytes;
  int64_t needed = saturating_add(round_up(b->code->shared_bytes, 128),
                                  saturating_multiply(count, dtype_bytes(dtype)));
  if (needed <= room) return build_shared(b, name, memory_dtype(dtype), count);
  raise_error(TN_ERROR_ARGUMENT, "a block needs %lld bytes of shared memory, and may have %lld",
              (long long)needed, (long long)room);
}

/* It is declared at the head of the kernel, so that every branch that needs it has the same. */
value *stage_scratch(const stage_cursor *at, const char *role, tn_dtype dtype, int64_t count) {
  builder *b = at->launch->b;
  const char *key = format_string(b->memory, "%s %s", role, at->of->name);
  const void **known = table_place(&at->launch->scratch, key, strlen(key));
  if (*known) return (value *)*known;
  int depth = b->frames.count;
  b->frames.count = 1;
  *known = claim_shared(b, role, dtype, count);
  b->frames.count = depth;
  return (value *)*known;
}

int64_t box_slot_elements(const stage *of) {
  int64_t count = shape_size(of->owner->exprs, &of->held.dims)->constant;
  return of->slots > 1 ? round_up(count, 32) : count;
}

const expr *stage_span(const stage *of) {
  const expr *span = expr_plus(of->offset, 1);
  for (int axis = 0; axis < of->dims.rank; axis++)
    span = expr_add(span, expr_mul(expr_plus(of->dims.dims[axis], -1), of->strides.dims[axis]));
  return span;
}

const expr *element_offset(const stage_cursor *at, const stage *of, const position *element) {
  const expr *offset = of->offset;
  for (int axis = 0; axis < element->rank; axis++) {
    offset = of->site ? expr_add(expr_mul(offset, of->held.dims.dims[axis]),
                                 expr_sub(element->dims[axis], of->held.origin.dims[axis]))
                      : expr_add(offset, expr_mul(element->dims[axis], of->strides.dims[axis]));
  }
  if (of->site && of->slots > 1)
    offset = expr_tiled(expr_modulo(of->site->counter, of->slots), box_slot_elements(of), offset);
  return cursor_index(at, offset);
}

static value *memory_of(const stage_cursor *at, const stage *of) {
  return at->launch->memories[stage_number(definition_find(of->owner, of->name))];
}

/* NULL for a place outside the box, which only a masked lane asks for. */
static value **find_register(builder *b, value **registers, const stage *of, const expr *offset,
                             int lane) {
  offset = index_in_lane(b, offset, lane);
  if (!expr_is_constant(offset)) {
    raise_error(TN_ERROR_ARGUMENT,
                "%s is in registers, so the loops that read it must be unrolled or vectorized",
                of->name);
  }
  bool exists = offset->constant >= 0 && offset->constant < box_slot_elements(of);
  return exists ? &registers[offset->constant] : NULL;
}

static void add_atomically(builder *b, value *memory, const expr *offset, value *x,
                           const expr *mask) {
  if (x->type.dtype == TN_I32) x = build_bitcast(b, x, TN_U32);
  for (int lane = 0; lane < (expr_uses(offset, b->lane) || expr_uses(mask, b->lane) ? b->lanes : 1);
       lane++) {
    build_if(b, guard_in_lane(b, mask, lane));
    value *operands[] = {build_address(b, memory, index_in_lane(b, offset, lane)),
                         build_extract(b, x, lane)};
    build_custom(b, (custom_call){INTRINSIC_ATOMIC_ADD, 0}, operands[1]->type, operands, 2);
    build_end(b);
  }
}

void store_element(const stage_cursor *at, value *element, const expr *mask) {
  builder *b = at->launch->b;
  const stage *of = at->of;
  const expr *offset = element_offset(at, of, &of->at);
  if (of->plans & BY_ATOMIC) {
    add_atomically(b, memory_of(at, of), offset, element, mask);
  } else if (of->place != PLACE_REGISTERS) {
    build_store(b, memory_of(at, of), offset, to_memory(b, element, of->dtype), mask);
  } else {
    element = build_snapshot(b, element);
    for (int lane = 0; lane < b->lanes; lane++) {
      value **place = find_register(b, at->registers, of, offset, lane);
      if (place && !expr_never(guard_in_lane(b, mask, lane)))
        *place = build_extract(b, element, lane);
    }
  }
}

/* ---- Copies in the background */

enum { PIECE_BYTES = 16 };

bool is_copied_in_background(const stage *of, const target *machine) {
  const formula *read = of->result;
  return machine->features & HAS_WARP_MATRIX && of->slots > 1 && read->kind == FORMULA_READ &&
         read->source->place == PLACE_GLOBAL && !read->source->bits &&
         read->source->dtype == of->dtype && of->cache_depth[PLACE_SHARED] < 0 &&
         of->cache_depth[PLACE_REGISTERS] < 0;
}

/* Whether each `count` lanes of an access are one aligned piece of memory. */
static bool has_pieces(builder *b, const value *memory, const expr *offset, int count) {
  const expr *first = expr_sub(offset, b->lane);
  return !expr_uses(first, b->lane) && expr_known_divisor(first) % count == 0 &&
         memory->as.memory.alignment_bytes >= count * dtype_bytes(memory->type.dtype);
}

/* Whether a guard holds for all the lanes of such a piece, or for none. */
static bool treats_alike(builder *b, const expr *guard, int count) {
  if (!expr_uses(guard, b->lane)) return true;
  if (guard->kind == EXPR_MIN)
    return treats_alike(b, guard->left, count) && treats_alike(b, guard->right, count);
  const expr *step = expr_stride(guard, b->lane), *first = index_in_lane(b, guard, 0);
  if (!step || !(expr_is(step, 1) || expr_is(step, -1))) return false;
  return expr_known_divisor(expr_plus(first, step->constant < 0)) % count == 0;
}

bool start_copies(const stage_cursor *at) {
  builder *b = at->launch->b;
  const stage *of = at->of;
  if (!is_copied_in_background(of, b->code->machine)) return false;
  const formula *read = of->result;
  value *to = memory_of(at, of), *from = memory_of(at, read->source);
  const expr *place = element_offset(at, of, &of->at);
  const expr *offset = element_offset(at, read->source, &read->at);
  const expr *mask = cursor_mask(at, true, true);
  const expr *inside = expr_nonnegative(cursor_index(at, read->inside));
  int element_bytes = dtype_bytes(of->dtype);
  int count = (int)smaller(b->lanes, PIECE_BYTES / element_bytes);
  while (count > 1 && !(has_pieces(b, to, place, count) && has_pieces(b, from, offset, count) &&
                        treats_alike(b, mask, count) && treats_alike(b, inside, count))) {
    count /= 2;
  }
  int size_bytes = count * element_bytes;
  if (size_bytes < 4) return false;
  for (int lane = 0; lane < b->lanes; lane += count) {
    charge_work(at->launch);
    build_if(b, guard_in_lane(b, mask, lane));
    value *operands[] = {build_address(b, to, index_in_lane(b, place, lane)),
                         build_address(b, from, index_in_lane(b, offset, lane)),
                         build_condition(b, guard_in_lane(b, inside, lane))};
    build_effect(b, size_bytes == PIECE_BYTES ? INTRINSIC_COPY : INTRINSIC_COPY_SMALL,
                 size_bytes % PIECE_BYTES, operands, COUNT_OF(operands));
    build_end(b);
  }
  return true;
}

/* ---- Formulas */

static value *read_registers(builder *b, const ready_stage *from, const expr *offset) {
  value *lanes[MAX_LANES];
  for (int lane = 0; lane < b->lanes; lane++) {
    value **place = find_register(b, from->registers, from->of, offset, lane);
    lanes[lane] = place && *place ? *place : build_integer(b, dtype_widened(from->of->dtype), 0);
  }
  return build_vector(b, lanes, b->lanes);
}

static value *read_argument(builder *b, const stage *scalar_input) {
  tn_dtype dtype = dtype_widened(scalar_input->dtype);
  if (!dtype_is(dtype, FLOATING))
    return build_rounding(b, build_index(b, scalar_input->bits, TN_I64), dtype);
  value *bits = build_index(b, scalar_input->bits, dtype == TN_F64 ? TN_I64 : TN_U32);
  return build_bitcast(b, bits, dtype);
}

/* A box holds every element that any lane asks for, but outside its tensor these are not zero. */
static value *read_box(const stage_cursor *at, const formula *read, const expr *inside,
                       const expr *mask) {
  builder *b = at->launch->b;
  const stage *source = read->source;
  const ready_stage *from = at->ready;
  while (from && from->of != source) from = from->outer;
  if (!from) {
    raise_error(TN_ERROR_ARGUMENT, "%s reads %s outside the loop %s.%s, in which that is computed",
                at->of->name, source->name, source->site->owner->name, source->site->name);
  }
  const expr *offset = element_offset(at, source, &read->at);
  const expr *guard = source->held.is_cut ? expr_both(mask, inside) : NULL;
  value *element =
      from->registers
          ? read_registers(b, from, offset)
          : from_memory(b, build_load(b, memory_of(at, source), offset, guard), source->dtype);
  return build_where(b, build_condition(b, inside), element, build_integer(b, read->dtype, 0));
}

static value *read_element(const stage_cursor *at, const formula *read, const expr *mask) {
  builder *b = at->launch->b;
  const stage *source = read->source;
  const expr *inside = expr_nonnegative(cursor_index(at, read->inside));
  if (source->bits) return read_argument(b, source);
  if (source->site) return read_box(at, read, inside, mask);
  const expr *offset = element_offset(at, source, &read->at);
  return from_memory(b, build_load(b, memory_of(at, source), offset, expr_both(mask, inside)),
                     source->dtype);
}

/* A place that is out of range reads the first one, and gives 0. */
static value *look_up_place(const stage_cursor *at, const formula *lookup, value *place,
                            const expr *mask, value *sum) {
  builder *b = at->launch->b;
  const expr *length = lookup->index->limit;
  value *exists =
      build_binary(b, ALU_LT, build_bitcast(b, place, TN_U64), build_index(b, length, TN_U64));
  place = build_where(b, exists, place, build_integer(b, TN_I64, 0));
  stage_cursor there =
      cursor_pinned(*at, lookup->index, build_let_value(b, "place", place, length));
  return build_where(b, exists, cursor_evaluate(&there, lookup->operands[1], mask, sum),
                     build_integer(b, lookup->dtype, 0));
}

static const expr *holds_in_any_lane(builder *b, const expr *guard) {
  if (!expr_uses(guard, b->lane)) return guard;
  const expr *most = index_in_lane(b, guard, 0);
  for (int lane = 1; lane < b->lanes; lane++) most = expr_max(most, index_in_lane(b, guard, lane));
  return expr_nonnegative(most);
}

/* One place for all lanes leaves the read a vector. Otherwise each lane reads for itself. */
static value *look_up(const stage_cursor *at, const formula *lookup, const expr *mask, value *sum) {
  builder *b = at->launch->b;
  const expr *lane = b->lane;
  if (!lane || !formula_varies(lookup->operands[0], lane)) {
    value *place = cursor_evaluate(at, lookup->operands[0], holds_in_any_lane(b, mask), sum);
    return look_up_place(at, lookup, build_extract(b, place, 0), mask, sum);
  }
  value *places = cursor_evaluate(at, lookup->operands[0], mask, sum), *lanes[MAX_LANES];
  for (int i = 0; i < b->lanes; i++) {
    stage_cursor alone = cursor_pinned(*at, lane, build_number(b, i));
    const expr *own = guard_in_lane(b, mask, i);
    builder_use_lane(b, NULL);
    lanes[i] = look_up_place(&alone, lookup, build_extract(b, places, i), own,
                             sum ? build_extract(b, sum, i) : NULL);
    builder_use_lane(b, lane);
  }
  return build_vector(b, lanes, b->lanes);
}

value *cursor_evaluate(const stage_cursor *at, const formula *x, const expr *mask, value *sum) {
  builder *b = at->launch->b;
  value *operands[3] = {NULL};
  charge_work(at->launch);
  for (int i = 0; i < x->operand_count && x->kind != FORMULA_LOOKUP; i++)
    operands[i] = cursor_evaluate(at, x->operands[i], mask, sum);
  switch (x->kind) {
    case FORMULA_INDEX: return build_index(b, cursor_index(at, x->index), TN_I64);
    case FORMULA_NUMBER: return build_constant(b, (value_type){x->dtype, 1}, x->number);
    case FORMULA_READ: return read_element(at, x, mask);
    case FORMULA_ALU: return build_alu(b, x->alu, operands);
    case FORMULA_CAST: return build_rounding(b, operands[0], x->rounded);
    case FORMULA_TOTAL: return sum;
    case FORMULA_LOOKUP: return look_up(at, x, mask, sum);
  }
  UNREACHABLE();
}
