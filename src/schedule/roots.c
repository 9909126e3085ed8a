/* A group takes in every elementwise operation that it can, but each result that others read then
 * costs a store. In a backward pass that is several wide values for one narrow one:
 *
 *   g = contract(..) : bf16;   store g * scale, g * x : f32   ->   store g, and multiply on reading
 *
 * So each node notes its roots, the values in memory that it could be computed from. A member is
 * left to its readers if they would move fewer bytes that way. */
#include "schedule/fusion.h"

enum { MOST_ROOTS = 3, DEEPEST_RECOMPUTING = 24, LEAST_REPETITION = 8 };

typedef struct root {
  const node *value;
  double share; /* of the cost of storing it */
} root;

struct roots {
  root items[MOST_ROOTS];
  int count;
  int depth;
};

/* Returns false if there is no room. */
static bool add_root(roots *to, root added) {
  int i = 0;
  while (i < to->count && to->items[i].value != added.value) i++;
  if (i == MOST_ROOTS) return false;
  if (i == to->count) to->items[to->count++] = (root){added.value, 0};
  to->items[i].share += added.share;
  return true;
}

bool is_much_repeated(const node *x) {
  return x->op == OP_EXPAND && expr_estimate(node_element_count(x)) / LEAST_REPETITION >=
                                   expr_estimate(node_element_count(x->inputs[0]));
}

/* Returns false if x cannot be computed from a few. */
static bool gather_roots(const fusion *state, const node *x, roots *found) {
  if (node_class(x) == CLASS_GENERATED || is_much_repeated(x)) return true;
  bool is_simple = node_class(x) == CLASS_ELEMENTWISE || node_class(x) == CLASS_VIEW;
  if (!is_simple || x->op == OP_BARRIER || state->notes[x->id].is_stored) return false;
  for (int i = 0; i < x->input_count; i++) {
    const roots *beneath = state->notes[x->inputs[i]->id].roots;
    found->depth = (int)larger(found->depth, beneath->depth + 1);
    for (int n = 0; n < beneath->count; n++) {
      root next = beneath->items[n];
      next.share /= state->uses[x->inputs[i]->id];
      if (!add_root(found, next)) return false;
    }
  }
  return found->depth <= DEEPEST_RECOMPUTING;
}

static bool moves_fewer_bytes(const roots *found, const node *x, int readers) {
  double bytes = 0;
  for (int i = 0; i < found->count; i++)
    bytes += dtype_bytes(found->items[i].value->dtype) * (readers + found->items[i].share);
  return bytes < 0.95 * dtype_bytes(x->dtype) * (readers + 1);
}

void find_roots(fusion *state, const node *x) {
  fusion_note *note = &state->notes[x->id];
  roots *found = note->roots = NEW(state->scratch, roots);
  bool has_roots = gather_roots(state, x, found);
  note->is_recomputed = has_roots && note->home && moves_fewer_bytes(found, x, state->uses[x->id]);
  if (has_roots && (!note->home || note->is_recomputed || node_class(x) == CLASS_VIEW)) return;
  *found = (roots){{{x, node_class(x) != CLASS_STORED}}, .count = 1};
}
