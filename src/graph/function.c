/* Walks over functions. None recurses, so a graph may be any depth. */
#include "graph/function.h"

#include "graph/origin.h"

function function_copy(const function *whole) {
  function copy = {whole->graph, whole->inputs, {0}};
  FOR_EACH (output, whole->outputs) PUSH(whole->graph->memory, copy.outputs, *output);
  return copy;
}

typedef struct visit {
  const node *at;
  int next_input;
} visit;

node_list function_order(const function *whole, arena *memory) {
  node_list order = {0};
  LIST(visit) path = {0};
  bool *seen = NEW_ARRAY(memory, bool, whole->graph->node_count);
  FOR_EACH (output, whole->outputs) {
    if (!seen[output->value->id]) PUSH(memory, path, (visit){output->value, 0});
    seen[output->value->id] = true;
    while (path.count > 0) {
      visit *top = &LAST(path);
      if (top->next_input == top->at->input_count) {
        PUSH(memory, order, top->at);
        path.count--;
        continue;
      }
      const node *input = top->at->inputs[top->next_input++];
      if (seen[input->id]) continue;
      seen[input->id] = true;
      PUSH(memory, path, (visit){input, 0});
      for (int i = 0; i < input->input_count; i++) __builtin_prefetch(input->inputs[i]);
    }
  }
  return order;
}

int *function_count_uses(const function *whole, node_list order, arena *memory) {
  int *uses = NEW_ARRAY(memory, int, whole->graph->node_count);
  FOR_EACH (user, order) {
    for (int i = 0; i < (*user)->input_count; i++) uses[(*user)->inputs[i]->id]++;
  }
  FOR_EACH (output, whole->outputs) uses[output->value->id]++;
  return uses;
}

void function_rewrite_in(function *whole, node_list order, rewrite_rule *rule, void *state) {
  graph *owner = whole->graph;
  arena *scratch = arena_create_child(owner->memory);
  int old_count = owner->node_count;
  const node **replacements = NEW_ARRAY(scratch, const node *, old_count);
  node_list inputs = {0};
  FOR_EACH (next, order) {
    const node *old = *next;
    inputs.count = 0;
    for (int i = 0; i < old->input_count; i++) {
      PUSH(scratch, inputs, replacements[old->inputs[i]->id]);
    }
    owner->current_origin = node_origin(old);
    const node *rebuilt = node_with_inputs(old, inputs.items);
    const node *replaced = rule(old, rebuilt, state);
    ENSURE(!replaced || (replaced->shape == old->shape && replaced->dtype == old->dtype));
    replacements[old->id] = replaced ? replaced : rebuilt;
  }
  owner->current_origin = NULL;
  if (owner->keeps_rewrites) {
    size_t size_bytes = (size_t)old_count * sizeof(node *);
    PUSH(owner->memory, owner->rewrites,
         (node_list){arena_copy(owner->memory, replacements, size_bytes), old_count, old_count});
  }
  FOR_EACH (output, whole->outputs) output->value = replacements[output->value->id];
  arena_destroy(scratch);
}

void function_rewrite(function *whole, rewrite_rule *rule, void *state) {
  arena *scratch = arena_create_child(whole->graph->memory);
  function_rewrite_in(whole, function_order(whole, scratch), rule, state);
  arena_destroy(scratch);
}
