#include "compute/definition.h"

enum { DEEPEST_FORMULA = 256, LARGEST_FORMULA = 4096, LARGEST_INDEX = 512 };

static const formula *keep(formula draft) {
  draft.depth = draft.node_count = 1;
  for (int i = 0; i < draft.operand_count; i++) {
    draft.depth = (int)larger(draft.depth, draft.operands[i]->depth + 1);
    draft.node_count += draft.operands[i]->node_count;
  }
  if (draft.depth > DEEPEST_FORMULA || draft.node_count > LARGEST_FORMULA) {
    raise_error(TN_ERROR_UNSUPPORTED, "a formula has more than %d levels or %d operations",
                DEEPEST_FORMULA, LARGEST_FORMULA);
  }
  return arena_copy(draft.exprs->memory, &draft, sizeof draft);
}

/* Returns what is left of `budget`, or less than 0. */
static int spend_on_terms(const expr *index, int budget) {
  if (!index || budget < 0) return budget;
  for (int i = 0; i < index->term_count; i++)
    budget = spend_on_terms(index->terms[i].factor, budget);
  return spend_on_terms(index->right, spend_on_terms(index->left, budget - 1));
}

const expr *require_plain_index(const expr *index) {
  if (spend_on_terms(index, LARGEST_INDEX) >= 0) return index;
  raise_error(TN_ERROR_UNSUPPORTED, "an index has more than %d operations", LARGEST_INDEX);
}

const formula *formula_index(const expr *index) {
  require_plain_index(index);
  return keep((formula){FORMULA_INDEX, TN_I64, index->pool, .is_weak = true, .index = index});
}

const formula *formula_real(expr_pool *exprs, double number) {
  return keep((formula){FORMULA_NUMBER, TN_F64, exprs, .is_weak = true, .number.real = number});
}

const formula *formula_total(expr_pool *exprs, tn_dtype dtype) {
  return keep((formula){FORMULA_TOTAL, dtype, .exprs = exprs});
}

const formula *formula_read(stage *source, const position *at) {
  if (at->rank != source->dims.rank) {
    raise_error(TN_ERROR_ARGUMENT, "%s has %d axes, but is read with %d indices", source->name,
                source->dims.rank, at->rank);
  }
  formula read = {FORMULA_READ, dtype_widened(source->dtype), source->owner->exprs,
                  .source = source, .at = *at};
  for (int axis = 0; axis < at->rank; axis++)
    read.inside = expr_both(read.inside, expr_within(at->dims[axis], source->dims.dims[axis]));
  return keep(read);
}

/* x[k[i]] -> lookup(c = k[i]: x[c]). To everything that plans boxes, c may be any place on the
 * axis. */
const formula *formula_element(stage *source, formula_list indices) {
  position at = {0};
  FOR_EACH (index, indices) {
    if (!dtype_is((*index)->dtype, SIGNED | UNSIGNED)) {
      raise_error(TN_ERROR_ARGUMENT, "an index of %s is not an integer; cast it, as in i64(...)",
                  source->name);
    }
    const expr *length = at.rank < source->dims.rank ? source->dims.dims[at.rank] : NULL;
    shape_append(&at, (*index)->kind == FORMULA_INDEX ? (*index)->index
                      : length && !expr_is(length, 0) ? expr_counter("place", length)
                                                      : expr_constant((*index)->exprs, 0));
  }
  const formula *element = formula_read(source, &at);
  for (int axis = at.rank - 1; axis >= 0; axis--) {
    if (indices.items[axis]->kind == FORMULA_INDEX || expr_is(source->dims.dims[axis], 0)) continue;
    element = keep((formula){FORMULA_LOOKUP, element->dtype, element->exprs, .index = at.dims[axis],
                             .operand_count = 2,
                             .operands = {formula_cast(indices.items[axis], TN_I64), element}});
  }
  return element;
}

/* Arithmetic on numbers and indices alone is done as finely as its use asks. */
static const formula *settled(const formula *x, tn_dtype wanted) {
  formula made = *x;
  made.is_weak = false;
  if (x->dtype == TN_F64 && wanted != TN_F64) made.dtype = TN_F32;
  if (x->alu == ALU_WHERE) made.dtype = dtype_widened(wanted);
  for (int i = x->alu == ALU_WHERE; i < x->operand_count; i++)
    made.operands[i] = formula_cast(x->operands[i], made.dtype);
  return keep(made);
}

const formula *formula_cast(const formula *x, tn_dtype dtype) {
  if (x->is_weak && x->kind == FORMULA_ALU) x = settled(x, dtype);
  if (formula_stored_dtype(x) == dtype && !x->is_weak) return x;
  formula cast = {FORMULA_CAST, dtype_widened(dtype), x->exprs, .rounded = dtype};
  if (x->kind == FORMULA_NUMBER) {
    cast.kind = FORMULA_NUMBER;
    cast.number = scalar_cast(x->number, x->dtype, dtype);
  } else {
    cast.operands[cast.operand_count++] = x;
  }
  return keep(cast);
}

tn_dtype formula_stored_dtype(const formula *x) {
  return x->kind == FORMULA_CAST || x->kind == FORMULA_NUMBER ? x->rounded : x->dtype;
}

const formula *formula_firm(const formula *x) {
  return x->is_weak ? formula_cast(x, x->dtype == TN_I64 ? TN_I64 : TN_F32) : x;
}

/* ---- Arithmetic */

/* Arithmetic on indices gives an index, where the simplifier has such an operation. */
static const expr *combine_indices(alu_op alu, const expr *x, const expr *y) {
  bool divides = alu == ALU_DIV || alu == ALU_REM;
  if (divides && y->bounds.min < 1) {
    raise_error(TN_ERROR_ARGUMENT, "an index is divided by %s, which may not be positive",
                expr_string(y));
  }
  if (divides) return alu == ALU_DIV ? expr_div(x, y) : expr_mod(x, y);
  if (alu == ALU_NEG) return expr_times(x, -1);
  if (alu == ALU_ABS) return expr_max(x, expr_times(x, -1));
  if (alu == ALU_ADD || alu == ALU_SUB) return alu == ALU_ADD ? expr_add(x, y) : expr_sub(x, y);
  if (alu == ALU_MIN || alu == ALU_MAX) return alu == ALU_MIN ? expr_min(x, y) : expr_max(x, y);
  return alu == ALU_MUL ? expr_mul(x, y) : NULL;
}

static tn_dtype common_dtype(alu_op alu, const formula *x, const formula *y) {
  if (!x->is_weak && !y->is_weak && x->dtype != y->dtype) {
    raise_error(TN_ERROR_ARGUMENT, "%s is given %s and %s; cast one, as in %s(...)",
                alu_ops[alu].name, tn_dtype_name(x->dtype), tn_dtype_name(y->dtype),
                tn_dtype_name(x->dtype));
  }
  const formula *firmer = x->is_weak ? y : x;
  bool is_real = (x->is_weak && x->dtype == TN_F64) || (y->is_weak && y->dtype == TN_F64);
  if (firmer->is_weak) return is_real || alu_ops[alu].dtypes == FLOATING ? TN_F32 : TN_I64;
  return is_real && !dtype_is(firmer->dtype, FLOATING) ? TN_F32 : firmer->dtype;
}

static bool is_plain_number(const formula *x) {
  return x->is_weak && (x->kind == FORMULA_NUMBER || (x->index && expr_is_constant(x->index)));
}

static bool may_not_fit(const formula *x, tn_dtype dtype) {
  if (!x->is_weak || dtype_is(dtype, FLOATING) || dtype_bytes(dtype) == 8) return false;
  if (!x->index) return true;
  interval range = x->index->bounds;
  return scalar_of_integer(dtype, range.min).integer != range.min ||
         scalar_of_integer(dtype, range.max).integer != range.max;
}

/* Whether wrapping an operand first changes the result, as it would in `byte < 256`. */
static bool minds_wrapping(alu_op alu) {
  return alu_ops[alu].traits & COMPARES || alu == ALU_DIV || alu == ALU_REM || alu == ALU_MIN ||
         alu == ALU_MAX || alu == ALU_SHL || alu == ALU_SHR;
}

/* 1.0 / 3 stays a number, with all the digits that an f64 tensor may want of it. */
static const formula *fold_numbers(alu_op alu, const formula *x, const formula *y) {
  scalar numbers[] = {x->number, y->number};
  if (x->index) numbers[0].real = (double)x->index->constant;
  if (y->index) numbers[1].real = (double)y->index->constant;
  return formula_real(x->exprs, alu_apply(alu, TN_F64, numbers).real);
}

const formula *formula_alu(alu_op alu, const formula *const *operands) {
  int count = alu_ops[alu].operand_count;
  int first = alu == ALU_WHERE;
  const formula *x = operands[first], *y = operands[count - 1];
  if (x->kind == FORMULA_INDEX && y->kind == FORMULA_INDEX) {
    const expr *index = combine_indices(alu, x->index, y->index);
    if (index) return formula_index(index);
  }
  if (alu == ALU_WHERE && operands[0]->dtype != TN_BOOL) {
    raise_error(TN_ERROR_ARGUMENT, "the condition of where is %s, not bool",
                tn_dtype_name(operands[0]->dtype));
  }
  tn_dtype dtype = common_dtype(alu, x, y);
  if (!dtype_is(dtype, alu_ops[alu].dtypes)) {
    raise_error(TN_ERROR_ARGUMENT, "%s does not take %s", alu_ops[alu].name, tn_dtype_name(dtype));
  }
  bool compares = alu_ops[alu].traits & COMPARES;
  bool stays_weak = x->is_weak && y->is_weak && !compares;
  if (stays_weak && dtype == TN_F32 && !first && is_plain_number(x) && is_plain_number(y))
    return fold_numbers(alu, x, y);
  bool widens = minds_wrapping(alu) && (may_not_fit(x, dtype) || may_not_fit(y, dtype));
  tn_dtype working = widens ? TN_I64 : stays_weak && dtype == TN_F32 ? TN_F64 : dtype;
  formula made = {FORMULA_ALU, compares ? TN_BOOL : working, x->exprs, stays_weak,
                  .alu = alu,  .operand_count = count};
  for (int i = 0; i < count; i++) {
    bool is_ready =
        i < first || stays_weak || (!operands[i]->is_weak && operands[i]->dtype == working);
    made.operands[i] = is_ready ? operands[i] : formula_cast(operands[i], working);
  }
  return widens && !compares ? formula_cast(keep(made), dtype) : keep(made);
}

const formula *formula_binary(alu_op alu, const formula *x, const formula *y) {
  return formula_alu(alu, (const formula *[]){x, y, y});
}

/* ---- Rewriting */

static const expr *moved_index(const expr *index, const position *axes, const position *point) {
  return index ? position_substitute(&(position){1, {index}}, axes, point).dims[0] : NULL;
}

/* Its reads also happen only where `guard` holds. */
static const formula *move(const formula *x, const position *axes, const position *point,
                           const expr *guard) {
  formula made = *x;
  for (int i = 0; i < x->operand_count; i++)
    made.operands[i] = move(x->operands[i], axes, point, guard);
  made.index = moved_index(x->index, axes, point);
  if (x->kind == FORMULA_READ) {
    made.at = position_substitute(&x->at, axes, point);
    for (int axis = 0; axis < made.at.rank; axis++) require_plain_index(made.at.dims[axis]);
    made.inside = expr_both(guard, expr_nonnegative(moved_index(x->inside, axes, point)));
  }
  return keep(made);
}

const formula *formula_moved(const formula *x, const position *axes, const position *point) {
  return x ? move(x, axes, point, NULL) : NULL;
}

static const formula *inlined(const formula *read) {
  const stage *source = read->source;
  const formula *element = move(source->result, &source->axes, &read->at, read->inside);
  if (!read->inside) return element;
  const formula *zero = formula_index(expr_constant(read->exprs, 0));
  const formula *is_inside = formula_binary(ALU_LE, zero, formula_index(read->inside));
  return formula_alu(ALU_WHERE, (const formula *[]){is_inside, element, zero});
}

const formula *formula_redirected(const formula *x, const stage *source, stage *other) {
  if (!x) return NULL;
  if (x->source == source && !other) return inlined(x);
  formula made = *x;
  if (x->source == source) made.source = other;
  for (int i = 0; i < x->operand_count; i++)
    made.operands[i] = formula_redirected(x->operands[i], source, other);
  return keep(made);
}

bool formula_varies(const formula *x, const expr *counter) {
  bool varies =
      x->kind == FORMULA_TOTAL || expr_uses(x->index, counter) || expr_uses(x->inside, counter);
  for (int axis = 0; axis < x->at.rank; axis++) varies |= expr_uses(x->at.dims[axis], counter);
  for (int i = 0; i < x->operand_count; i++) varies |= formula_varies(x->operands[i], counter);
  return varies;
}

void formula_collect_reads(const formula *x, const stage *source, formula_list *reads) {
  if (!x) return;
  if (x->source == source) PUSH(x->exprs->memory, *reads, x);
  for (int i = 0; i < x->operand_count; i++) formula_collect_reads(x->operands[i], source, reads);
}
