#include "transform/calls.h"

#include "graph/origin.h"

static node_list call_outputs(const node *call) {
  return NODES((const node **)call->inputs, call->as.mark.number);
}

static node_list call_inputs(const node *call) {
  int outputs = call->as.mark.number;
  return NODES((const node **)call->inputs + outputs, call->input_count - outputs);
}

const node *mark_call(node_list outputs, node_list inputs, const gradient_rule *rule) {
  arena *scratch = arena_create_child(outputs.items[0]->graph->memory);
  node_list both = {0};
  FOR_EACH (output, outputs) PUSH(scratch, both, *output);
  FOR_EACH (input, inputs) PUSH(scratch, both, *input);
  const node *call = node_mark(both, (mark){MARK_CALL, outputs.count, rule});
  arena_destroy(scratch);
  return call;
}

const node *mark_result(const node *call, int number) {
  const node *both[] = {call->inputs[number], call};
  return node_mark(NODES(both, 2), (mark){MARK_RESULT, number, NULL});
}

void custom_gradient(node_list outputs, node_list inputs, const gradient_rule *rule,
                     const node **results) {
  if (outputs.count == 0) return;
  const node *call = mark_call(outputs, inputs, rule);
  for (int i = 0; i < outputs.count; i++) {
    results[i] = inputs.count > 0 ? mark_result(call, i) : outputs.items[i];
  }
}

void recompute(node_list outputs, node_list inputs, const node **results) {
  custom_gradient(outputs, inputs, NULL, results);
}

/* ---- Custom gradients */

static call_shares pull_by_rule(const node *call, const node **cotangents, const region *active) {
  arena *memory = active->memory;
  gradient_call asked = {.inputs = call_inputs(call)};
  call_shares shares = {0};
  for (int i = 0; i < call->as.mark.number; i++) {
    const node *output = call->inputs[i];
    PUSH(memory, shares, (call_share){output, cotangents[i]});
    PUSH(memory, asked.outputs, mark_result(call, i));
    PUSH(memory, asked.cotangents, cotangents[i] ? cotangents[i] : node_like(output, 0));
  }
  const node **gradients = NEW_ARRAY(memory, const node *, asked.inputs.count);
  call->as.mark.rule->apply(call->as.mark.rule->state, &asked, gradients);
  for (int i = 0; i < asked.inputs.count; i++) {
    if (!dtype_is(asked.inputs.items[i]->dtype, FLOATING)) gradients[i] = NULL;
    PUSH(memory, shares, (call_share){asked.inputs.items[i], gradients[i]});
  }
  check_directions(NODES(gradients, asked.inputs.count), "custom gradient", asked.inputs, "input");
  return shares;
}

/* ---- Recomputation. The body is copied onto barriers, which no pass looks through, so that the
 * copy is not taken for the original. The gradients are then those of the copy. */

typedef struct replay {
  const region *active;
  region body;
  const node **copies;   /* by place in the body */
  table watches;         /* by id, of the active nodes that the body reads from outside */
  node_list watched;     /* in the copy */
  call_shares originals; /* of each of those */
} replay;

static const node *watch_for(replay *again, const node *original, const node *value) {
  if (region_place(again->active, original) < 0) return value;
  PUSH(again->body.memory, again->watched, node_watch(value));
  PUSH(again->active->memory, again->originals, (call_share){original, NULL});
  return LAST(again->watched);
}

static const node *copy_of(replay *again, const node *x) {
  int place = region_place(&again->body, x);
  if (place >= 0) return again->copies[place];
  const void **watch = table_place(&again->watches, &x->id, sizeof x->id);
  if (!*watch) *watch = watch_for(again, x, x);
  return *watch;
}

static call_shares pull_by_recomputing(const node *call, const node **cotangents,
                                       const region *active) {
  replay again = {active, region_between(call_inputs(call), call_outputs(call), NULL),
                  .copies = NULL};
  arena *memory = again.watches.memory = again.body.memory;
  again.copies = NEW_ARRAY(memory, const node *, again.body.order.count);
  FOR_EACH (input, call_inputs(call)) {
    int place = region_place(&again.body, *input);
    if (place >= 0) again.copies[place] = watch_for(&again, *input, node_barrier(*input));
  }
  node_list inputs = {0};
  for (int place = 0; place < again.body.order.count; place++) {
    const node *x = again.body.order.items[place];
    if (again.copies[place]) continue;
    inputs.count = 0;
    for (int i = 0; i < x->input_count; i++) PUSH(memory, inputs, copy_of(&again, x->inputs[i]));
    x->graph->current_origin = node_origin(x);
    again.copies[place] = node_with_inputs(x, inputs.items);
  }
  node_list outputs = {0};
  FOR_EACH (output, call_outputs(call)) PUSH(memory, outputs, copy_of(&again, *output));
  const node **gradients = NEW_ARRAY(memory, const node *, again.watched.count);
  pull_back(outputs, NODES(cotangents, outputs.count), again.watched, gradients);
  for (int i = 0; i < again.watched.count; i++) again.originals.items[i].value = gradients[i];
  arena_destroy(memory);
  return again.originals;
}

call_shares pull_call(const node *call, const node **cotangents, const region *active) {
  return (call->as.mark.rule ? pull_by_rule : pull_by_recomputing)(call, cotangents, active);
}
