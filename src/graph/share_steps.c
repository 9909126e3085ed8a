/* x[:, 0], x[:, 1] .. x[:, 299]  ->  gather(x, place) for 300 weights of one element each
 *
 * An unrolled recurrence reads its sequence a step at a time. A slice's start is part of its
 * reader's code, so every step would be compiled anew. With the start as data, they are twins. */
#include "graph/passes.h"

enum { MOST_FIXED_STEPS = 16 };

static bool is_step(const node *x) {
  return x->op == OP_SLICE && expr_is_constant(x->as.slice.start) &&
         expr_is(node_dim(x, x->as.slice.axis), 1) && x->as.slice.axis < node_rank(x) - 1;
}

static const node *gather_step(const node *old, const node *rebuilt, void *step_counts) {
  if (!is_step(old) || ((const int *)step_counts)[old->inputs[0]->id] <= MOST_FIXED_STEPS) {
    return NULL;
  }
  graph *owner = old->graph;
  const int64_t *start = &old->as.slice.start->constant;
  weight place = {"step", arena_copy(owner->memory, start, sizeof *start), sizeof *start, false};
  shape ones = {0};
  while (ones.rank < node_rank(old)) shape_append(&ones, graph_number(owner, 1));
  const node *index =
      node_weight(owner, arena_copy(owner->memory, &place, sizeof place), TN_I64, &ones);
  return node_gather(rebuilt->inputs[0], old->as.slice.axis, node_expand(index, old->shape));
}

void share_steps(function *whole) {
  arena *scratch = arena_create_child(whole->graph->memory);
  node_list order = function_order(whole, scratch);
  const bool *is_constant = find_constants(whole, order, scratch);
  int *step_counts = NEW_ARRAY(scratch, int, whole->graph->node_count);
  bool has_sequence = false;
  FOR_EACH (next, order) {
    if (!is_step(*next) || is_constant[(*next)->id]) continue;
    has_sequence |= ++step_counts[(*next)->inputs[0]->id] > MOST_FIXED_STEPS;
  }
  if (has_sequence) function_rewrite(whole, gather_step, step_counts);
  arena_destroy(scratch);
}
