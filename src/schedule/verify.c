/* The schedule's rules, checked by replaying it. */
#include "schedule/schedule.h"

typedef struct checker {
  const item *current;
  arena *scratch;
  item_list *writers; /* by buffer id, so far */
  bool *is_read;      /* likewise */
} checker;

static void require(const checker *check, bool holds, const char *rule) {
  if (holds) return;
  raise_error(TN_ERROR_INTERNAL, "schedule item #%d breaks the rule that %s", check->current->id,
              rule);
}

static bool depends_on(const item *user, const item *writer) {
  FOR_EACH (dependency, user->data_dependencies) {
    if (*dependency == writer) return true;
  }
  return false;
}

static void check_use(buffer *touched, bool is_written, void *state) {
  checker *check = state;
  const buffer *owner = touched->alias_group;
  item_list *writers = &check->writers[owner->id];
  int now = check->current->id;
  require(check, owner->first_item <= now && now <= owner->last_item, "uses lie within lifetimes");
  require(check, owner->alias_group == owner && owner->dtype == touched->dtype, "aliases agree");
  if (is_written) {
    require(check, owner->storage != STORAGE_INPUT && !owner->weight, "sources are not written");
    require(check, !check->is_read[owner->id], "nothing is written after it is read");
    PUSH(check->scratch, *writers, (item *)check->current);
    return;
  }
  bool needs_writer = owner->storage == STORAGE_TEMPORARY || owner->storage == STORAGE_OUTPUT;
  require(check, writers->count > 0 || !needs_writer, "values are written before they are read");
  FOR_EACH (writer, *writers)
    require(check, depends_on(check->current, *writer), "readers depend on writers");
  check->is_read[owner->id] = true;
}

static bool is_available(const kernel *in, const node *x, int computed) {
  for (int i = 0; i < computed; i++) {
    if (in->nodes.items[i] == x) return true;
  }
  return kernel_find_read(in, x);
}

static void check_kernel(const checker *check, const kernel *of) {
  require(check, of->writes.count > 0 && of->twin->plans.count > 0,
          "kernels have writes and plans");
  for (int i = 0; i < of->nodes.count; i++) {
    const node *x = of->nodes.items[i];
    bool is_own_anchor =
        x == of->anchor || (x->op == OP_REDUCE && x->as.reduce.axes == of->reduced);
    require(check, node_class(x) != CLASS_ANCHOR || is_own_anchor, "kernels have one anchor");
    for (int j = 0; j < x->input_count; j++) {
      require(check, is_available(of, x->inputs[j], i), "operands are read or computed first");
    }
  }
  FOR_EACH (write, of->writes) {
    require(check, is_available(of, write->value, of->nodes.count), "what is written is known");
    require(check, shape_equal(write->value->shape, &write->buffer->layout.dims), "shapes agree");
  }
}

void schedule_verify(const schedule *whole) {
  arena *scratch = arena_create_child(whole->graph->memory);
  checker check = {NULL, scratch, NEW_ARRAY(scratch, item_list, whole->buffers.count),
                   NEW_ARRAY(scratch, bool, whole->buffers.count)};
  FOR_EACH (next, whole->items) {
    check.current = *next;
    require(&check, (*next)->id == next - whole->items.items, "items are numbered in order");
    FOR_EACH (earlier, (*next)->data_dependencies) {
      require(&check, (*earlier)->id < (*next)->id, "dependencies come first");
    }
    FOR_EACH (earlier, (*next)->control_dependencies) {
      require(&check, (*earlier)->id < (*next)->id, "dependencies come first");
    }
    item_visit_buffers(*next, check_use, &check);
    if ((*next)->kind == ITEM_KERNEL) check_kernel(&check, (*next)->kernel);
  }
  arena_destroy(scratch);
}
