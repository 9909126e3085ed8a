/* Puts a graph's nodes in an order in which they can run. A file that is in order stays so. */
#include <string.h>

#include "onnx/model.h"

static void add_name(table *names, const char *name, const void *value) {
  if (*name) *table_place(names, name, strlen(name)) = value;
}

static void capture_unless_local(onnx_node *owner, const table *local, const char *name,
                                 arena *memory) {
  if (*name && !table_find(local, name, strlen(name))) PUSH(memory, owner->captures, name);
}

static void add_captures(onnx_node *owner, const onnx_graph *body, arena *memory) {
  table local = {.memory = memory};
  FOR_EACH (input, body->inputs) add_name(&local, input->name, body);
  FOR_EACH (tensor, body->initializers) add_name(&local, (*tensor)->data.name, body);
  FOR_EACH (inner, body->nodes) {
    FOR_EACH (name, inner->inputs) capture_unless_local(owner, &local, *name, memory);
    FOR_EACH (name, inner->captures) capture_unless_local(owner, &local, *name, memory);
    FOR_EACH (name, inner->outputs) add_name(&local, *name, body);
  }
  FOR_EACH (output, body->outputs) capture_unless_local(owner, &local, output->name, memory);
}

static table find_producers(const onnx_graph *body, arena *scratch) {
  table producers = {.memory = scratch};
  FOR_EACH (producer, body->nodes) {
    FOR_EACH (name, producer->outputs) {
      if (table_find(&producers, *name, strlen(*name))) {
        raise_error(TN_ERROR_FILE, "value %s is made twice", quoted_string(scratch, *name));
      }
      add_name(&producers, *name, producer);
    }
  }
  return producers;
}

typedef enum progress { UNSEEN, OPEN, PLACED } progress;

typedef struct visit {
  const onnx_node *at;
  int next_read;
} visit;

/* The next name that the node reads, or NULL. */
static const char *next_read(visit *current) {
  const onnx_node *at = current->at;
  int index = current->next_read++;
  if (index < at->inputs.count) return at->inputs.items[index];
  index -= at->inputs.count;
  return index < at->captures.count ? at->captures.items[index] : NULL;
}

static void sort_nodes(onnx_graph *body, arena *scratch) {
  const onnx_node *nodes = body->nodes.items;
  table producers = find_producers(body, scratch);
  progress *states = NEW_ARRAY(scratch, progress, body->nodes.count);
  onnx_node *sorted = NEW_ARRAY(scratch, onnx_node, body->nodes.count);
  int placed = 0;
  LIST(visit) path = {0};
  FOR_EACH (root, body->nodes) {
    if (states[root - nodes] == UNSEEN) PUSH(scratch, path, (visit){root, 0});
    while (path.count > 0) {
      const onnx_node *at = LAST(path).at;
      const char *name = next_read(&LAST(path));
      states[at - nodes] = name ? OPEN : PLACED;
      if (!name) {
        sorted[placed++] = *at;
        path.count--;
        continue;
      }
      const onnx_node *producer = table_find(&producers, name, strlen(name));
      if (!producer || states[producer - nodes] == PLACED) continue;
      if (states[producer - nodes] == OPEN) {
        raise_error(TN_ERROR_FILE, "value %s depends on itself", quoted_string(scratch, name));
      }
      PUSH(scratch, path, (visit){producer, 0});
    }
  }
  for (int i = 0; i < placed; i++) body->nodes.items[i] = sorted[i];
}

void onnx_order_nodes(onnx_graph *body, arena *memory) {
  FOR_EACH (owner, body->nodes) {
    FOR_EACH (attribute, owner->attributes) {
      if (attribute->graph) add_captures(owner, attribute->graph, memory);
    }
  }
  arena *scratch = arena_create_child(memory);
  sort_nodes(body, scratch);
  arena_destroy(scratch);
}
