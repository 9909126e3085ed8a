/* Sort: a heapsort of each row's indices, in the place where they are to end up. It needs no other
 * memory and takes n log n steps. Ties go by index, which makes the order total, and so stable. */
#include "kernel/rows.h"

typedef struct sorter {
  emitter *e;
  builder *b;
  const position *row;
  int axis;
  const expr *length;
} sorter;

/* An index that the row holds, and the element that it stands for. */
typedef struct entry {
  value *index, *key;
} entry;

static const expr *place_of(const sorter *job, const expr *slot) {
  position at = shape_with(job->row, job->axis, slot);
  return buffer_offset(job->e->group->writes.items[0].buffer, &at);
}

static void put(const sorter *job, const expr *slot, value *index) {
  build_store(job->b, job->e->writes[0], place_of(job, slot), index, NULL);
}

static entry take(const sorter *job, const expr *slot) {
  value *index = build_load(job->b, job->e->writes[0], place_of(job, slot), NULL);
  position at =
      shape_with(job->row, job->axis, build_let_value(job->b, "index", index, job->length));
  return (entry){index,
                 named("key", evaluate(job->e, job->e->group->anchor->inputs[0], &at, NULL))};
}

static value *is_greater(builder *b, value *x, value *y) {
  value *only_x_is_nan =
      build_binary(b, ALU_AND, build_binary(b, ALU_NE, x, x), build_binary(b, ALU_EQ, y, y));
  return build_binary(b, ALU_OR, build_binary(b, ALU_LT, y, x), only_x_is_nan);
}

/* 1 if x belongs after y, else 0. */
static const expr *comes_after(const sorter *job, entry x, entry y) {
  builder *b = job->b;
  bool descending = job->e->group->anchor->as.sort.descending;
  value *after = descending ? is_greater(b, y.key, x.key) : is_greater(b, x.key, y.key);
  value *before = descending ? is_greater(b, x.key, y.key) : is_greater(b, y.key, x.key);
  value *answer = build_where(b, build_binary(b, ALU_OR, after, before), after,
                              build_binary(b, ALU_LT, y.index, x.index));
  return build_let_value(b, "is_after", build_cast(b, answer, TN_I32), build_number(b, 2));
}

/* Moves the entry at `root` down a heap of `size` entries, until no child belongs after it. */
static void sift_down(const sorter *job, const expr *root, const expr *size) {
  builder *b = job->b;
  int64_t levels = 0;
  while (job->length->bounds.max >> levels > 1 && levels < 40) levels++;
  value *hole = build_accumulator(b, "hole", build_index(b, root, TN_I64));
  build_range(b, "level", build_number(b, levels));
  const expr *parent = build_let_value(b, "parent", hole, job->length);
  const expr *left = expr_plus(expr_times(parent, 2), 1);
  build_if(b, expr_less(left, size));
  const expr *right = expr_min(expr_plus(left, 1), expr_plus(size, -1));
  entry first = take(job, left);
  const expr *child = expr_add(left, comes_after(job, take(job, right), first));
  entry upper = take(job, parent);
  entry lower = take(job, child);
  build_assign(b, hole, build_index(b, expr_plus(job->length, -1), TN_I64)); /* has no child */
  build_if(b, expr_plus(comes_after(job, lower, upper), -1));
  put(job, parent, lower.index);
  put(job, child, upper.index);
  build_assign(b, hole, build_index(b, child, TN_I64));
  for (int opened = 0; opened < 3; opened++) build_end(b);
}

void sort_row(emitter *e, const position *row, const expr *guard) {
  builder *b = e->b;
  int axis = e->group->anchor->as.sort.axis;
  sorter job = {e, b, row, axis, node_dim(e->group->anchor, axis)};
  const expr *zero = build_number(b, 0);
  build_if(b, guard);
  const expr *slot = build_range(b, "slot", job.length);
  put(&job, slot, build_index(b, slot, TN_I64));
  build_end(b);

  /* The first steps make the heap. Each later one takes its top to the end of what is left. */
  const expr *parents = expr_over(job.length, 2);
  const expr *step = build_range(b, "step", expr_add(parents, expr_plus(job.length, -1)));
  const expr *size =
      expr_min(job.length, expr_sub(expr_add(parents, job.length), expr_plus(step, 1)));
  build_if(b, expr_sub(step, parents));
  value *top = take(&job, zero).index;
  put(&job, zero, take(&job, size).index);
  put(&job, size, top);
  build_end(b);
  sift_down(&job, expr_max(expr_sub(parents, expr_plus(step, 1)), zero), size);
  build_end(b);
  build_end(b);
}
