/* Scatter: copy a row, then apply its updates one after another. Each place has one owner, so there
 * is no race and no atomic, and repeated indices add up in the same order on every run.
 *
 * A plan may deal a row's places out to several owners. Each then looks at every index. */
#include "kernel/rows.h"

enum { UPDATES_AT_ONCE = 8 };

static const expr *place_of(const emitter *e, const position *at) {
  return buffer_offset(e->group->writes.items[0].buffer, at);
}

static int64_t count_owners(const emitter *e) {
  return larger(e->plan->split, 1);
}

typedef struct update {
  position at;
  const expr *index, *guard;
} update;
typedef LIST(update) update_list;

/* The guard comes to hold only if the place is this owner's. */
static void find_updates(emitter *e, update next, const expr *owner, update_list *found) {
  builder *b = e->b;
  next.index = evaluate_index(e, e->group->anchor, &next.at, &next.guard);
  if (next.index) {
    next.guard = expr_both(next.guard, expr_equal(expr_modulo(next.index, count_owners(e)), owner));
    PUSH(b->memory, *found, next);
    return;
  }
  for (int lane = 0; lane < b->lanes; lane++) {
    update one = {position_in_lane(b, &next.at, lane), NULL, guard_in_lane(b, next.guard, lane)};
    find_updates(e, one, owner, found);
  }
}

static void apply_update(emitter *e, const update *next) {
  builder *b = e->b;
  const node *scatter = e->group->anchor;
  position target = shape_with(&next->at, scatter->as.scatter.axis, next->index);
  const expr *place = place_of(e, &target);
  build_if(b, count_owners(e) > 1 ? guard_part(b, next->guard, false) : NULL);
  value *result = evaluate(e, scatter->inputs[2], &next->at, next->guard);
  if (scatter->as.scatter.adds) {
    result = build_binary(b, scatter->as.scatter.by,
                          build_load(b, e->writes[0], place, next->guard), result);
  }
  build_store(b, e->writes[0], place, to_memory(b, result, scatter->dtype), next->guard);
  build_end(b);
}

static void copy_places(emitter *e, const position *row, const expr *owner, const expr *guard) {
  builder *b = e->b;
  const node *scatter = e->group->anchor;
  int axis = scatter->as.scatter.axis;
  const expr *length = node_dim(scatter, axis);
  const expr *turn = expr_counter("i", expr_ceil_over(length, count_owners(e)));
  build_range_over(b, turn, turn->limit, 0); /* a loop even for one trip: see lowered.h */
  position at = shape_with(row, axis, expr_tiled(turn, count_owners(e), owner));
  guard = expr_both(guard, expr_less(at.dims[axis], length));
  value *original = to_memory(b, evaluate(e, scatter->inputs[0], &at, guard), scatter->dtype);
  build_store(b, e->writes[0], place_of(e, &at), original, guard);
  build_end(b);
}

/* Several owners fetch a few updates at a time, since each would wait long for one. */
void scatter_row(emitter *e, const position *row, const expr *guard) {
  builder *b = e->b;
  const node *scatter = e->group->anchor;
  int axis = scatter->as.scatter.axis;
  const expr *owner = expr_modulo(row->dims[axis], count_owners(e));
  if (!kernel_patches(e->group)) copy_places(e, row, owner, guard);

  int64_t at_once = count_owners(e) > 1 ? UPDATES_AT_ONCE : 1;
  const expr *count = node_dim(scatter->inputs[1], axis);
  const expr *turn = build_range(b, "update", expr_ceil_over(count, at_once));
  update_list found = {0};
  for (int64_t i = 0; i < at_once; i++) {
    update next = {shape_with(row, axis, expr_plus(expr_times(turn, at_once), i)), NULL, NULL};
    next.guard = expr_both(guard, expr_less(next.at.dims[axis], count));
    if (!expr_never(next.guard)) find_updates(e, next, owner, &found);
  }
  FOR_EACH (next, found) {
    if (at_once > 1) read_operand_ahead(e, scatter->inputs[2], &next->at, next->guard);
  }
  FOR_EACH (next, found) apply_update(e, next);
  build_end(b);
}
