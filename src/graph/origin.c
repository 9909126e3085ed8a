#include "graph/origin.h"

const origin *origin_create(graph *owner, const char *name, const char *kind) {
  return arena_copy(owner->memory, &(origin){.name = name, .kind = kind}, sizeof(origin));
}

static bool plainly_holds(const origin *set, const origin *part) {
  return !part || (set && (set == part || set->left == part || set->right == part));
}

const origin *origin_union(graph *owner, const origin *a, const origin *b) {
  if (plainly_holds(a, b)) return a;
  if (plainly_holds(b, a)) return b;
  return arena_copy(owner->memory, &(origin){.left = a, .right = b}, sizeof(origin));
}

const origin *node_origin(const node *of) {
  return of->graph->origins.items[of->id];
}

void node_add_origin(const node *to, const origin *added) {
  if (node_class(to) == CLASS_GENERATED) return;
  to->graph->origins.items[to->id] = origin_union(to->graph, node_origin(to), added);
}

const origin *origin_first(const origin *set) {
  while (set && !set->name) set = set->left;
  return set;
}

origin_list origin_members(const origin *set, arena *memory) {
  origin_list members = {0};
  origin_list pending = {0};
  table seen = {.memory = memory};
  if (set) PUSH(memory, pending, set);
  while (pending.count > 0) {
    const origin *next = pending.items[--pending.count];
    const void **place = table_place(&seen, &next, sizeof(origin *));
    if (*place) continue;
    *place = next;
    if (next->name) {
      PUSH(memory, members, next);
    } else {
      PUSH(memory, pending, next->right);
      PUSH(memory, pending, next->left);
    }
  }
  return members;
}

const char *origin_string(const origin *set, arena *memory) {
  if (!set) return "an unnamed operation";
  set = origin_first(set);
  if (!set->kind) return set->name;
  return format_string(memory, "node %s (%s)", quoted_string(memory, set->name), set->kind);
}
