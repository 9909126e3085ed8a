/* The schedule as text: its buffers, then its items, each kernel with its plans. */
#include <inttypes.h>

#include "graph/origin.h"
#include "schedule/schedule.h"

static void print_layout(text *out, const buffer *of) {
  text_append(out, tn_dtype_name(of->dtype));
  shape_print(out, &of->layout.dims);
  text_append(out, " strides ");
  shape_print(out, &of->layout.strides);
  text_print(out, " align %d vector %d", of->layout.alignment_bytes, of->layout.vector_width);
}

static void print_buffer(text *out, const buffer *of) {
  static const char *const storages[] = {"temporary", "input", "output", "weight", "prepared"};
  text_print(out, "b%d: global ", of->id);
  print_layout(out, of);
  if (of->alias_group != of) {
    late_number start = of->layout.start;
    const expr *offset = expr_substitute(of->layout.offset, start.variable, start.value);
    text_print(out, ", in b%d from %s\n", of->alias_group->id, expr_string(offset));
    return;
  }
  text_print(out, ", %s", storages[of->storage]);
  if (of->weight) {
    text_print(out, " %s", quoted_string(out->memory, of->weight->name));
  } else if (of->storage != STORAGE_TEMPORARY) {
    text_print(out, of->is_resident ? " at address %d" : " %d", of->number);
    if (of->replaced) text_print(out, ", over b%d", of->replaced->id);
  } else if (of->first_item >= 0) {
    text_print(out, ", live #%d to #%d", of->first_item, of->last_item);
  }
  text_append(out, "\n");
}

static void print_space(text *out, const plan *of) {
  FOR_EACH (next, of->loops.loops) {
    text_print(out, "%s %s: %s\n", next->reduces ? "reduction" : "normal",
               expr_string(next->extent), mapping_name(next->mapping));
  }
  for (const tiled_axis *axis = of->axes; axis < of->axes + TILED_AXES && axis->name; axis++) {
    text_print(out, "%s %s %s: %s %" PRId64 ", thread %" PRId64 ", vector %" PRId64 "\n",
               axis->reduces ? "reduction" : "normal", axis->name, expr_string(axis->extent),
               axis->reduces ? "serial" : "block", axis->block, axis->thread, axis->vector);
  }
}

static void print_pipeline(text *out, const plan *of) {
  static const char *const fills[] = {"computed", "copied", "packed", "mapped"};
  text_append(out, "operands");
  for (int i = 0; i < (of->axes[WIDTH].name ? 3 : 2); i++) {
    text_print(out, "%s %s%s", i ? "," : "", fills[of->operands[i].fill],
               of->operands[i].is_transposed ? " transposed" : "");
  }
  text_print(out, "; %d stages", of->stages);
  if (of->split > 1) text_print(out, "; depth split %d ways", of->split);
  if (of->teams > 1) text_print(out, "; %d teams", of->teams);
  if (of->sharers > 1) text_print(out, "; %d blocks share the right tiles", of->sharers);
  if (of->panel_columns) text_append(out, "; results mapped");
  if (of->runs_ahead) text_append(out, "; scores a chunk ahead");
  text_append(out, "\n");
}

void plan_print(text *out, const plan *of) {
  text_print(out, "plan %s", generator_name(of->generator));
  if (of->guard) {
    text_append(out, " if ");
    expr_print_condition(out, of->guard, NULL, NULL);
  }
  text_append(out, "\n");
  out->indent++;
  print_space(out, of);
  if (of->stages) print_pipeline(out, of);
  if (of->reduction) {
    text_print(out, "combined across%s%s%s\n", of->reduction & ACROSS_LANES ? " lanes" : "",
               of->reduction & ACROSS_WARP ? " warp" : "",
               of->reduction & ACROSS_BLOCK ? " block" : "");
  }
  FOR_EACH (local, of->locals) {
    text_print(out, "%s: %s ", (*local)->name,
               (*local)->scope == MEMORY_SHARED ? "shared" : "register");
    print_layout(out, *local);
    text_append(out, "\n");
  }
  out->indent--;
}

static void print_origins(text *out, const kernel *of) {
  enum { MOST_NAMES = 12 };
  const origin *all = NULL;
  FOR_EACH (next, of->nodes) all = origin_union((*next)->graph, all, node_origin(*next));
  origin_list members = origin_members(all, out->memory);
  for (int i = 0; i < smaller(members.count, MOST_NAMES); i++) {
    text_append(out, i ? ", " : "covers ");
    text_quoted(out, members.items[i]->name);
  }
  if (members.count > MOST_NAMES) text_print(out, " and %d more", members.count - MOST_NAMES);
  if (members.count > 0) text_append(out, "\n");
}

static void print_dependencies(text *out, const char *label, item_list items) {
  for (int i = 0; i < items.count; i++)
    text_print(out, "%s #%d", i ? "" : label, items.items[i]->id);
}

static void print_item(text *out, const item *of, table *kernel_items) {
  text_print(out, "#%d: ", of->id);
  switch (of->kind) {
    case ITEM_KERNEL:
      text_print(out, "kernel %s", kernel_name(of->kernel, out->memory));
      FOR_EACH (read, of->kernel->reads) text_print(out, " b%d", read->buffer->id);
      text_append(out, " ->");
      FOR_EACH (write, of->kernel->writes) text_print(out, " b%d", write->buffer->id);
      break;
    case ITEM_TRANSFER:
      text_print(out, "transfer b%d -> b%d", of->transfer.from->id, of->transfer.to->id);
      break;
    case ITEM_SYNC:
      text_print(out, "%s %s", sync_kind_name(of->sync.kind), sync_scope_name(of->sync.scope));
      break;
    case ITEM_START:
      text_append(out, "start ");
      collective_print(out, of->bucket->how);
      FOR_EACH (member, of->bucket->members) text_print(out, " b%d", member->from->id);
      text_append(out, " ->");
      FOR_EACH (member, of->bucket->members) text_print(out, " b%d", member->to->id);
      break;
    case ITEM_WAIT: text_append(out, "wait"); break;
    case ITEM_CALLBACK: text_print(out, "callback %s", of->callback.name); break;
  }
  print_dependencies(out, ", needs", of->data_dependencies);
  print_dependencies(out, ", after", of->control_dependencies);
  text_append(out, "\n");
  if (of->kind != ITEM_KERNEL) return;

  out->indent++;
  print_origins(out, of->kernel);
  const void **first = table_place(kernel_items, &of->kernel->twin, sizeof(kernel *));
  if (*first) text_print(out, "code of #%d\n", ((const item *)*first)->id);
  if (!*first) *first = of;
  FOR_EACH (next, of->kernel->plans) plan_print(out, next);
  out->indent--;
}

void schedule_print(text *out, const schedule *whole) {
  table kernel_items = {.memory = out->memory};
  FOR_EACH (next, whole->buffers) print_buffer(out, *next);
  FOR_EACH (next, whole->items) print_item(out, *next, &kernel_items);
}
