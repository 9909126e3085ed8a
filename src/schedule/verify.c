/* The schedule's rules, checked by replaying it. */
#include "schedule/schedule.h"

typedef struct checker {
  const item *current;
  arena *scratch;
  item_list *writers;   /* by buffer id, so far */
  item_list *readers;   /* likewise */
  bool *is_overwritten; /* likewise */
  int first_effect_item;
} checker;

static void require(const checker *check, bool holds, const char *rule) {
  if (holds) return;
  raise_error(TN_ERROR_INTERNAL, "schedule item #%d breaks the rule that %s", check->current->id,
              rule);
}

static bool is_among(item_list items, const item *wanted) {
  FOR_EACH (next, items) {
    if (*next == wanted) return true;
  }
  return false;
}

/* Whether a kernel reaches `old` only through elementwise operations, so at its own point. */
static bool reads_in_step(const kernel *in, const buffer *old, arena *scratch) {
  table reached = {.memory = scratch};
  FOR_EACH (read, in->reads) {
    if (read->buffer == old) *table_place(&reached, &read->value->id, sizeof(int)) = old;
  }
  FOR_EACH (next, in->nodes) {
    for (int i = 0; i < (*next)->input_count; i++) {
      if (!table_find(&reached, &(*next)->inputs[i]->id, sizeof(int))) continue;
      if (node_class(*next) != CLASS_ELEMENTWISE) return false;
      *table_place(&reached, &(*next)->id, sizeof(int)) = old;
    }
  }
  return !in->anchor;
}

static void check_overwrite(checker *check, const buffer *old) {
  const item *writer = check->current;
  bool patches = writer->kind == ITEM_KERNEL && kernel_patches(writer->kernel);
  require(check, patches || writer->id >= check->first_effect_item, "inputs are replaced last");
  require(check, !check->is_overwritten[old->id], "an input is replaced once");
  FOR_EACH (reader, check->readers[old->id]) {
    if (*reader != writer) {
      require(check, is_among(writer->control_dependencies, *reader), "overwrites follow reads");
      continue;
    }
    require(check,
            patches ||
                (writer->kind == ITEM_KERNEL && reads_in_step(writer->kernel, old, check->scratch)),
            "a kernel reads what it overwrites only in step");
  }
  check->is_overwritten[old->id] = true;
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
    require(check, check->readers[owner->id].count == 0, "nothing is written after it is read");
    if (owner->replaced) check_overwrite(check, owner->replaced);
    PUSH(check->scratch, *writers, (item *)check->current);
    return;
  }
  bool needs_writer = owner->storage == STORAGE_TEMPORARY || owner->storage == STORAGE_OUTPUT;
  needs_writer &= !expr_is(buffer_size_bytes(owner), 0);
  require(check, writers->count > 0 || !needs_writer, "values are written before they are read");
  FOR_EACH (writer, *writers)
    require(check, is_among(check->current->data_dependencies, *writer),
            "readers depend on writers");
  require(check, !check->is_overwritten[owner->id], "nothing is read after it is overwritten");
  PUSH(check->scratch, check->readers[owner->id], (item *)check->current);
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
    bool is_own_anchor = x == of->anchor || x == of->companion ||
                         (x->op == OP_REDUCE && x->as.reduce.axes == of->reduced);
    bool is_absorbed = x->op == OP_REDUCE && expr_is(node_element_count(x), 1) &&
                       of->twin->plans.items[0].generator == GENERATOR_VECTOR_CONTRACTION;
    require(check, node_class(x) != CLASS_ANCHOR || is_own_anchor || is_absorbed,
            "kernels have one anchor");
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
  checker check = {NULL,
                   scratch,
                   NEW_ARRAY(scratch, item_list, whole->buffers.count),
                   NEW_ARRAY(scratch, item_list, whole->buffers.count),
                   NEW_ARRAY(scratch, bool, whole->buffers.count),
                   whole->first_effect_item};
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
