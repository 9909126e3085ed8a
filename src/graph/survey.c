#include "graph/survey.h"

#include "graph/passes.h"
#include "graph/patterns.h"

static bool has_constant_attributes(const node *of) {
  if (of->op == OP_SLICE) return expr_is_constant(of->as.slice.start);
  if (of->op == OP_PAD) return expr_is_constant(of->as.pad.before);
  if (of->op == OP_BARRIER) return !of->as.is_kept;
  return of->op != OP_INPUT && of->op != OP_SIZE && of->op != OP_COLLECTIVE;
}

bool *find_constants(const function *whole, node_list order, arena *memory) {
  bool *is_constant = NEW_ARRAY(memory, bool, whole->graph->node_count);
  FOR_EACH (next, order) {
    const node *x = *next;
    is_constant[x->id] = has_constant_attributes(x) && shape_is_constant(x->shape);
    for (int i = 0; i < x->input_count; i++) is_constant[x->id] &= is_constant[x->inputs[i]->id];
  }
  return is_constant;
}

survey survey_begin(function *whole) {
  survey made = {.whole = whole, .node_count = whole->graph->node_count};
  made.memory = arena_create_child(whole->graph->memory);
  made.order = function_order(whole, made.memory);
  made.uses = function_count_uses(whole, made.order, made.memory);
  made.is_constant = find_constants(whole, made.order, made.memory);
  made.replacements = NEW_NOTES(&made, const node *);
  return made;
}

typedef struct recorder {
  survey *of;
  rewrite_rule *rule;
  void *state;
} recorder;

static const node *apply_and_record(const node *old, const node *rebuilt, void *state) {
  const recorder *pass = state;
  const node *replaced = pass->rule(old, rebuilt, pass->state);
  pass->of->replacements[old->id] = replaced ? replaced : rebuilt;
  return replaced;
}

void survey_rewrite(survey *of, rewrite_rule *rule, void *state) {
  function_rewrite_in(of->whole, of->order, apply_and_record, &(recorder){of, rule, state});
  arena_destroy(of->memory);
}

const node *replacement_of(const survey *of, const node *old) {
  ENSURE(old->id < of->node_count && of->replacements[old->id]);
  return of->replacements[old->id];
}

const node *per_channel_constant(const survey *of, const node *old, axis_set channels) {
  const node *repeated = old->op == OP_EXPAND ? old->inputs[0] : old;
  if (varying_axes(old) & ~channels) return NULL;
  if (repeated->op != OP_LITERAL && !of->is_constant[repeated->id]) return NULL;
  return node_shrunk(old, channels);
}
