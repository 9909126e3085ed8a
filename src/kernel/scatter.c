/* Scatter: copy a row, then apply its updates one after another. Rows are independent, so there is
 * no race and no atomic, and repeated indices add up in the same order on every run. */
#include "kernel/rows.h"

static const expr *place_of(const emitter *e, const position *at) {
  return buffer_offset(e->group->writes.items[0].buffer, at);
}

static void apply_update(emitter *e, const position *at, const expr *guard) {
  builder *b = e->b;
  const node *scatter = e->group->anchor;
  const expr *index = evaluate_index(e, scatter, at, &guard);
  if (!index) {
    for (int lane = 0; lane < b->lanes; lane++) {
      position one = position_in_lane(b, at, lane);
      apply_update(e, &one, guard_in_lane(b, guard, lane));
    }
    return;
  }
  position target = shape_with(at, scatter->as.scatter.axis, index);
  const expr *place = place_of(e, &target);
  value *update = evaluate(e, scatter->inputs[2], at, guard);
  if (scatter->as.scatter.adds) {
    update =
        build_binary(b, scatter->as.scatter.by, build_load(b, e->writes[0], place, guard), update);
  }
  build_store(b, e->writes[0], place, to_memory(b, update, scatter->dtype), guard);
}

void scatter_row(emitter *e, const position *row, const expr *guard) {
  builder *b = e->b;
  const node *scatter = e->group->anchor;
  int axis = scatter->as.scatter.axis;
  const expr *length = node_dim(scatter, axis);
  position at = shape_with(row, axis, expr_counter("i", length));
  build_range_over(b, at.dims[axis], length, 0); /* a loop even for one trip: see lowered.h */
  value *original = to_memory(b, evaluate(e, scatter->inputs[0], &at, guard), scatter->dtype);
  build_store(b, e->writes[0], place_of(e, &at), original, guard);
  build_end(b);

  at = shape_with(row, axis, build_range(b, "update", node_dim(scatter->inputs[1], axis)));
  apply_update(e, &at, guard);
  build_end(b);
}
