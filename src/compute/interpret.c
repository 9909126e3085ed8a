/* A plain interpreter of definitions, which knows nothing of schedules. */
#include <string.h>

#include "compute/definition.h"

/* The lookups that a formula stands within. */
typedef struct looked_up {
  const expr *counter;
  int64_t place;
  const struct looked_up *outer;
} looked_up;

typedef struct interpreter {
  const int64_t *sizes;
  const void **arrays; /* by the number of the stage */
  const stage *of;
  int64_t point[MAX_RANK];
  scalar total;
  const looked_up *places;
} interpreter;

static int64_t index_value(const interpreter *state, const expr *index) {
  if (index->kind == EXPR_VARIABLE) {
    for (int axis = 0; axis < state->of->axes.rank; axis++) {
      if (state->of->axes.dims[axis] == index) return state->point[axis];
    }
    for (const looked_up *next = state->places; next; next = next->outer) {
      if (next->counter == index) return next->place;
    }
    return state->sizes[index->size_number];
  }
  if (!index->left) {
    int64_t sum = index->constant;
    for (const term *next = index->terms; next != index->terms + index->term_count; next++)
      sum = saturating_add(
          sum, saturating_multiply(next->coefficient, index_value(state, next->factor)));
    return sum;
  }
  int64_t x = index_value(state, index->left), y = index_value(state, index->right);
  if (index->kind == EXPR_DIV) return floor_divide(x, larger(y, 1));
  if (index->kind == EXPR_MOD) return floor_modulo(x, larger(y, 1));
  if (index->kind == EXPR_PRODUCT) return saturating_multiply(x, y);
  return index->kind == EXPR_MIN ? smaller(x, y) : larger(x, y);
}

static scalar read_element(const interpreter *state, const formula *read) {
  int64_t offset = 0;
  for (int axis = 0; axis < read->at.rank; axis++) {
    int64_t index = index_value(state, read->at.dims[axis]);
    int64_t length = expr_evaluate(read->source->dims.dims[axis], state->sizes);
    if (index < 0 || index >= length) return (scalar){0};
    offset = offset * length + index;
  }
  return scalar_load(read->source->dtype, state->arrays[stage_number(read->source)], offset);
}

static scalar formula_value(const interpreter *state, const formula *x);

static scalar look_up(interpreter state, const formula *lookup, int64_t place) {
  if (place < 0 || place >= expr_evaluate(lookup->index->limit, state.sizes)) return (scalar){0};
  looked_up found = {lookup->index, place, state.places};
  state.places = &found;
  return formula_value(&state, lookup->operands[1]);
}

static scalar formula_value(const interpreter *state, const formula *x) {
  scalar operands[3] = {{0}};
  for (int i = 0; i < x->operand_count - (x->kind == FORMULA_LOOKUP); i++)
    operands[i] = formula_value(state, x->operands[i]);
  switch (x->kind) {
    case FORMULA_INDEX: return (scalar){.integer = index_value(state, x->index)};
    case FORMULA_NUMBER: return x->number;
    case FORMULA_READ: return read_element(state, x);
    case FORMULA_ALU: return alu_apply(x->alu, x->operands[x->operand_count - 1]->dtype, operands);
    case FORMULA_CAST: return scalar_cast(operands[0], x->operands[0]->dtype, x->rounded);
    case FORMULA_TOTAL: return state->total;
    case FORMULA_LOOKUP: return look_up(*state, x, operands[0].integer);
  }
  UNREACHABLE();
}

static int64_t count_points(const interpreter *state, int first, int end) {
  int64_t count = 1;
  for (int axis = first; axis < end; axis++)
    count =
        saturating_multiply(count, expr_evaluate(state->of->axes.dims[axis]->limit, state->sizes));
  return count;
}

static void go_to(interpreter *state, int first, int end, int64_t flat) {
  for (int axis = end - 1; axis >= first; axis--) {
    int64_t length = count_points(state, axis, axis + 1);
    state->point[axis] = flat % length;
    flat /= length;
  }
}

static scalar reduce_point(interpreter *state) {
  const stage *of = state->of;
  tn_dtype dtype = of->summand->dtype;
  tn_dtype wide = dtype_is(dtype, FLOATING) ? TN_F64 : dtype;
  scalar total = alu_identity(of->reducer, wide);
  int64_t count = count_points(state, of->dims.rank, of->axes.rank);
  for (int64_t flat = 0; flat < count; flat++) {
    go_to(state, of->dims.rank, of->axes.rank, flat);
    total = alu_apply(of->reducer, wide, (scalar[]){total, formula_value(state, of->summand)});
  }
  return scalar_cast(total, wide, dtype);
}

void definition_interpret(const definition *whole, const char *name, const void *const *inputs,
                          const int64_t *sizes, void *result) {
  interpreter state = {sizes,
                       .arrays = NEW_ARRAY(whole->memory, const void *, whole->stages.count)};
  for (int number = 0; number < whole->input_count; number++) state.arrays[number] = inputs[number];
  for (int number = whole->input_count; number < whole->stages.count; number++) {
    const stage *of = state.of = whole->stages.items[number];
    bool is_wanted = strcmp(of->name, name) == 0;
    int64_t count = count_points(&state, 0, of->dims.rank);
    void *array =
        is_wanted ? result : arena_allocate(whole->memory, (size_t)count, tn_dtype_size(of->dtype));
    for (int64_t flat = 0; flat < count; flat++) {
      go_to(&state, 0, of->dims.rank, flat);
      if (of->summand) state.total = reduce_point(&state);
      scalar_store(of->dtype, array, flat, formula_value(&state, of->result));
    }
    if (is_wanted) return;
    state.arrays[number] = array;
  }
}
