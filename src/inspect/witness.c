#include "inspect/witness.h"

enum { MOST_VIEWS = 64 };

stored_value *find_stored(const witness_finder *finder, const node *x) {
  return (stored_value *)table_find(&finder->by_node, &x->id, sizeof x->id);
}

static bool only_moves(const node *x) {
  return node_class(x) == CLASS_VIEW || x->op == OP_CAST || x->op == OP_BARRIER;
}

/* The input of `x`, from a view that equals x; NULL if elements have been lost. */
static const node *undo(const node *x, const node *view) {
  if (!only_moves(x)) return NULL;
  const node *input = x->inputs[0];
  if (x->op == OP_RESHAPE) return node_reshape(view, input->shape);
  if (x->op == OP_PERMUTE)
    return node_permute(view, permutation_inverse(x->as.order, node_rank(x)));
  bool rounds =
      x->op == OP_CAST && dtype_is(x->dtype, FLOATING) && dtype_is(input->dtype, FLOATING);
  return rounds ? node_cast(view, input->dtype) : x->op == OP_BARRIER ? view : NULL;
}

static void note_ways_back(witness_finder *finder, stored_value *base) {
  const node *view = base->value;
  for (const node *x = view; (view = undo(x, view)) && !find_stored(finder, x->inputs[0]);) {
    x = x->inputs[0];
    const void **place = table_place(&finder->ways_back, &x->id, sizeof x->id);
    if (!*place)
      *place = arena_copy(finder->ways_back.memory, &(witness){view, base}, sizeof(witness));
  }
}

witness_finder witness_finder_create(const inspection *job) {
  arena *memory = job->memory;
  witness_finder finder = {job->of->main.graph, .by_node.memory = memory,
                           .ways_back.memory = memory};
  FOR_EACH (launch, job->launches) {
    FOR_EACH (write, launched_kernel(job, *launch)->writes) {
      const node *whole = write->buffer->alias_group->held;
      if (!find_stored(&finder, whole)) {
        PUSH(memory, finder.stored, NEW(memory, stored_value));
        *table_place(&finder.by_node, &whole->id, sizeof whole->id) = LAST(finder.stored);
      }
      *find_stored(&finder, whole) = (stored_value){whole, .writer = *launch};
    }
  }
  FOR_EACH (next, finder.stored) note_ways_back(&finder, *next);
  return finder;
}

static witness find_at_the_end(const witness_finder *finder, const node *x) {
  stored_value *base = find_stored(finder, x);
  const witness *way_back = table_find(&finder->ways_back, &x->id, sizeof x->id);
  if (base) return (witness){x, base};
  return way_back ? *way_back : (witness){0};
}

/* A view that a pass found unused has no replacement, but what lies beneath it may. */
witness find_witness(const witness_finder *finder, const node *x) {
  const node *views[MOST_VIEWS];
  int count = 0;
  FOR_EACH (pass, finder->graph->rewrites) {
    while (x->id < pass->count && !pass->items[x->id] && only_moves(x) && count < MOST_VIEWS) {
      views[count++] = x;
      x = x->inputs[0];
    }
    if (x->id < pass->count && pass->items[x->id]) x = pass->items[x->id];
  }
  witness found = find_at_the_end(finder, x);
  while (!found.base && only_moves(x) && count < MOST_VIEWS) {
    views[count++] = x;
    x = x->inputs[0];
    found = find_at_the_end(finder, x);
  }
  while (found.base && count > 0) found.view = node_with_inputs(views[--count], &found.view);
  return found;
}
