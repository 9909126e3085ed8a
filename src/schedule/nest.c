#include "schedule/nest.h"

#include <string.h>

nest nest_create(arena *memory, const position *counters, axis_set reduced) {
  nest made = {.memory = memory, .point = *counters};
  for (int axis = 0; axis < counters->rank; axis++) {
    const expr *counter = counters->dims[axis];
    if (expr_is_constant(counter)) continue;
    PUSH(memory, made.loops,
         (loop){counter, counter->limit, (reduced & AXIS(axis)) != 0, TO_SERIAL});
  }
  return made;
}

loop *nest_find(const nest *in, const expr *counter) {
  FOR_EACH (candidate, in->loops) {
    if (candidate->counter == counter) return candidate;
  }
  UNREACHABLE();
}

static void substitute(nest *in, const expr *counter, const expr *replacement) {
  for (int axis = 0; axis < in->point.rank; axis++) {
    in->point.dims[axis] = expr_substitute(in->point.dims[axis], counter, replacement);
  }
  FOR_EACH (guard, in->guards) *guard = expr_substitute(*guard, counter, replacement);
}

static loop take_out(nest *in, const expr *counter) {
  loop *place = nest_find(in, counter);
  loop taken = *place;
  memmove(place, place + 1, (size_t)(&LAST(in->loops) - place) * sizeof *place);
  in->loops.count--;
  return taken;
}

static loop loop_like(const loop *model, const expr *extent) {
  return (loop){expr_counter(model->reduces ? "k" : "i", extent), extent, model->reduces,
                TO_SERIAL};
}

split_loops nest_split(nest *in, const expr *counter, int64_t factor) {
  loop whole = *nest_find(in, counter);
  loop outer = loop_like(&whole, expr_ceil_over(whole.extent, factor));
  loop inner = loop_like(&whole, expr_constant(counter->pool, factor));
  PUSH(in->memory, in->loops, inner);
  loop *place = nest_find(in, counter);
  memmove(place + 1, place, (size_t)(&LAST(in->loops) - place) * sizeof *place);
  place[0] = outer;
  place[1] = inner;

  const expr *index = expr_tiled(outer.counter, factor, inner.counter);
  substitute(in, counter, index);
  const expr *guard = expr_less(index, whole.extent);
  if (guard) PUSH(in->memory, in->guards, guard);
  return (split_loops){outer.counter, inner.counter};
}

split_loops nest_split_overlapping(nest *in, const expr *counter, int64_t factor) {
  const expr *last_start = expr_plus(nest_find(in, counter)->extent, -factor);
  int guard_count = in->guards.count;
  split_loops parts = nest_split(in, counter, factor);
  if (in->guards.count == guard_count) return parts;
  in->guards.count = guard_count;
  const expr *start = expr_times(parts.outer, factor);
  substitute(in, parts.inner, expr_add(parts.inner, expr_sub(expr_min(start, last_start), start)));
  return parts;
}

const expr *nest_fuse(nest *in, const expr *outer, const expr *inner) {
  loop first = take_out(in, outer);
  loop *second = nest_find(in, inner);
  ENSURE(first.reduces == second->reduces);
  loop both = loop_like(second, expr_mul(first.extent, second->extent));
  substitute(in, outer, expr_div(both.counter, second->extent));
  substitute(in, inner, expr_mod(both.counter, second->extent));
  *second = both;
  return both.counter;
}

void nest_sink(nest *in, const expr *counter) {
  PUSH(in->memory, in->loops, take_out(in, counter));
}

void nest_bind(nest *in, const expr *counter, mapping to) {
  loop *bound = nest_find(in, counter);
  ENSURE(to == TO_SERIAL || (to == TO_BLOCK ? !bound->reduces : expr_is_constant(bound->extent)));
  bound->mapping = to;
}

const expr *nest_extent(const nest *of, expr_pool *pool, mapping which) {
  const expr *product = expr_constant(pool, 1);
  FOR_EACH (next, of->loops) {
    if (next->mapping == which) product = expr_mul(product, next->extent);
  }
  return product;
}

const char *mapping_name(mapping which) {
  return (const char *[]){"serial", "block", "thread", "vector", "unrolled", "interleaved"}[which];
}
