#include "base/shape.h"

#include <inttypes.h>

void shape_append(shape *to, const expr *dim) {
  if (to->rank == MAX_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "a value would have more than %d axes", MAX_RANK);
  }
  to->dims[to->rank++] = dim;
}

void shape_extend(shape *to, const shape *from, int first, int count) {
  ENSURE(first >= 0 && first + count <= from->rank);
  for (int i = 0; i < count; i++) shape_append(to, from->dims[first + i]);
}

shape shape_of_numbers(expr_pool *pool, int rank, const int64_t *dims) {
  shape made = {0};
  for (int axis = 0; axis < rank; axis++) shape_append(&made, expr_constant(pool, dims[axis]));
  return made;
}

shape shape_part(const shape *whole, int first, int count) {
  shape part = {0};
  shape_extend(&part, whole, first, count);
  return part;
}

shape shape_with(const shape *from, int axis, const expr *dim) {
  shape changed = *from;
  changed.dims[axis] = dim;
  return changed;
}

bool shape_equal(const shape *a, const shape *b) {
  if (a->rank != b->rank) return false;
  for (int axis = 0; axis < a->rank; axis++) {
    if (a->dims[axis] != b->dims[axis]) return false;
  }
  return true;
}

bool shape_is_constant(const shape *of) {
  for (int axis = 0; axis < of->rank; axis++) {
    if (!expr_is_constant(of->dims[axis])) return false;
  }
  return true;
}

const expr *shape_size(expr_pool *pool, const shape *of) {
  const expr *size = expr_constant(pool, 1);
  for (int axis = 0; axis < of->rank; axis++) size = expr_mul(size, of->dims[axis]);
  return size;
}

const expr *shape_offset(expr_pool *pool, const shape *of, const position *at) {
  const expr *offset = expr_constant(pool, 0);
  for (int axis = 0; axis < of->rank; axis++) {
    if (expr_is(of->dims[axis], 1)) continue;
    offset = expr_add(expr_mul(offset, of->dims[axis]), at->dims[axis]);
  }
  return offset;
}

position shape_position(const shape *of, const expr *offset) {
  position at = {.rank = of->rank};
  int outermost = 0;
  while (outermost < of->rank && expr_is(of->dims[outermost], 1)) outermost++;
  for (int axis = of->rank - 1; axis >= 0; axis--) {
    at.dims[axis] = axis == outermost ? offset : expr_mod(offset, of->dims[axis]);
    if (axis > outermost) offset = expr_div(offset, of->dims[axis]);
  }
  return at;
}

position shape_counters(const shape *of, const char *name) {
  position at = {.rank = of->rank};
  for (int axis = 0; axis < of->rank; axis++) {
    const expr *dim = of->dims[axis];
    at.dims[axis] = expr_is(dim, 1) ? expr_constant(dim->pool, 0) : expr_counter(name, dim);
  }
  return at;
}

static const expr *replace_counter(const expr *atom, void *state) {
  const position **pair = state;
  for (int axis = 0; axis < pair[0]->rank; axis++) {
    if (pair[0]->dims[axis] == atom) return pair[1]->dims[axis];
  }
  return NULL;
}

position position_substitute(const position *at, const position *counters, const position *values) {
  position moved = {.rank = at->rank};
  for (int axis = 0; axis < at->rank; axis++) {
    moved.dims[axis] =
        expr_rewrite(at->dims[axis], replace_counter, (const position *[]){counters, values});
  }
  return moved;
}

void shape_print(text *out, const shape *of) {
  text_append(out, "[");
  for (int axis = 0; axis < of->rank; axis++) {
    if (axis > 0) text_append(out, ", ");
    expr_print(out, of->dims[axis], NULL, NULL);
  }
  text_append(out, "]");
}

const char *shape_string(arena *memory, const shape *of) {
  text out = {.memory = memory};
  shape_print(&out, of);
  return text_string(&out);
}

void raise_bad_index(const char *where, int64_t index, int64_t length) {
  bool is_refused =
      index < REFUSED_INDEX_OFFSET && index >= REFUSED_INDEX_OFFSET + LEAST_REFUSED_INDEX;
  raise_error(TN_ERROR_ARGUMENT,
              "%s: index %" PRId64 " is out of range for an axis of length %" PRId64 "%s", where,
              is_refused ? index - REFUSED_INDEX_OFFSET : index, length,
              is_refused ? "; it does not count from the end" : "");
}
