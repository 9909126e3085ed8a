/* Questions about kernels and items. */
#include <string.h>

#include "schedule/schedule.h"

const binding *kernel_find_read(const kernel *in, const node *value) {
  FOR_EACH (read, in->reads) {
    if (read->value == value) return read;
  }
  return NULL;
}

int kernel_find_overwrite(const kernel *in, const binding *read) {
  for (int i = 0; i < in->writes.count; i++) {
    if (in->writes.items[i].buffer->replaced == read->buffer) return i;
  }
  return -1;
}

bool kernel_patches(const kernel *of) {
  if (!of->anchor || of->anchor->op != OP_SCATTER) return false;
  const binding *old = kernel_find_read(of, of->anchor->inputs[0]);
  return old && kernel_find_overwrite(of, old) >= 0;
}

bool kernel_is_source(const kernel *of) {
  return of->anchor && of->anchor->op == OP_CUSTOM && of->anchor->as.custom->source;
}

node_list kernel_gathers(const kernel *of, arena *memory) {
  node_list gathers = {0};
  FOR_EACH (next, of->nodes) {
    if (node_index_limit(*next)) PUSH(memory, gathers, *next);
  }
  return gathers;
}

static bool is_worth_naming(const node *x) {
  if (x->op == OP_WINDOW || x->op == OP_PERMUTE) return true;
  return x->op != OP_BARRIER && x->op != OP_LITERAL && node_class(x) != CLASS_VIEW;
}

const char *kernel_name(const kernel *of, arena *memory) {
  enum { MOST_WORDS = 5 };
  const char *words[MOST_WORDS] = {of->anchor ? node_name(of->anchor) : "map"};
  int count = 1;
  text name = {.memory = memory};
  text_append(&name, words[0]);
  FOR_EACH (next, of->nodes) {
    bool is_new = count < MOST_WORDS && is_worth_naming(*next);
    for (int i = 0; i < count; i++) is_new &= strcmp(words[i], node_name(*next)) != 0;
    if (!is_new) continue;
    words[count++] = node_name(*next);
    text_print(&name, "_%s", node_name(*next));
  }
  return text_string(&name);
}

void item_visit_buffers(const item *of, buffer_visitor *visit, void *state) {
  switch (of->kind) {
    case ITEM_KERNEL:
      FOR_EACH (read, of->kernel->reads) visit(read->buffer, false, state);
      FOR_EACH (write, of->kernel->writes) visit(write->buffer, true, state);
      return;
    case ITEM_TRANSFER:
      visit(of->transfer.from, false, state);
      visit(of->transfer.to, true, state);
      return;
    case ITEM_START:
    case ITEM_WAIT:
      FOR_EACH (member, of->bucket->members) {
        if (member->from != member->to) visit(member->from, false, state);
        visit(member->to, true, state);
      }
      return;
    case ITEM_SYNC:
    case ITEM_CALLBACK: return;
  }
}
