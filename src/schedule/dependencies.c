#include "schedule/dependencies.h"

static void add_edges(item_graph *graph, item *user, item_list needs, arena *memory) {
  FOR_EACH (need, needs) {
    item_list *dependents = &graph->dependents[(*need)->id];
    if (dependents->count > 0 && LAST(*dependents) == user) continue;
    PUSH(memory, *dependents, user);
    PUSH(memory, graph->needs[user->id], *need);
  }
}

item_graph find_dependencies(item_list items, arena *memory) {
  item_graph graph = {NEW_ARRAY(memory, item_list, items.count),
                      .dependents = NEW_ARRAY(memory, item_list, items.count)};
  int *waits = NEW_ARRAY(memory, int, items.count);
  FOR_EACH (next, items) {
    add_edges(&graph, *next, (*next)->data_dependencies, memory);
    add_edges(&graph, *next, (*next)->control_dependencies, memory);
    waits[(*next)->id] = graph.needs[(*next)->id].count;
    if (waits[(*next)->id] == 0) PUSH(memory, graph.order, *next);
  }
  for (int done = 0; done < graph.order.count; done++) {
    FOR_EACH (user, graph.dependents[graph.order.items[done]->id]) {
      if (--waits[(*user)->id] == 0) PUSH(memory, graph.order, *user);
    }
  }
  for (int id = 0; id < items.count; id++) {
    if (waits[id]) raise_error(TN_ERROR_INTERNAL, "item #%d waits on a cycle of dependencies", id);
  }
  return graph;
}

item_list find_critical_path(const item_graph *graph, const double *seconds, arena *memory) {
  int count = graph->order.count;
  double *remaining = NEW_ARRAY(memory, double, count); /* from an item's start to the end */
  item **following = NEW_ARRAY(memory, item *, count);
  item *first = NULL;
  for (int n = count - 1; n >= 0; n--) {
    item *own = graph->order.items[n], **next = &following[own->id];
    FOR_EACH (user, graph->dependents[own->id]) {
      if (!*next || remaining[(*user)->id] > remaining[(*next)->id]) *next = *user;
    }
    remaining[own->id] = seconds[own->id] + (*next ? remaining[(*next)->id] : 0);
    if (!first || remaining[own->id] >= remaining[first->id]) first = own;
  }
  item_list path = {0};
  for (item *next = first; next; next = following[next->id]) PUSH(memory, path, next);
  return path;
}
