/* An update is written in place if its kernel can run after every other reader of the old value,
 * and itself reads each old element only on its way to writing that element. The other updates go
 * through a temporary and a copy. */
#include "schedule/updates.h"

typedef struct node_facts {
  bool is_update;
  bool is_read_early;
  bool is_placed;
  int late_writer;      /* its place among the kernels, plus 1; or 0 */
  int last_reader;      /* likewise */
  const node *built_on; /* the last old value that it was found to depend on */
} node_facts;

static bool can_wait(const fusion *state, const kernel *candidate, const node_facts *facts) {
  if (candidate->anchor || kernel_gathers(candidate, state->scratch).count > 0) return false;
  bool updates = false;
  FOR_EACH (write, candidate->writes) {
    const fusion_note *note = &state->notes[write->value->id];
    if (note->writers.count != 1 || note->writers.items[0] != candidate) return false;
    if (facts[write->value->id].is_read_early) return false;
    updates |= facts[write->value->id].is_update;
  }
  return updates;
}

/* Both parts keep their order, and no early kernel reads what a late one writes. */
static int move_late_kernels(const fusion *state, kernel_list kernels, node_facts *facts) {
  kernel_list early = {0};
  int first_late = kernels.count;
  for (int i = kernels.count - 1; i >= 0; i--) {
    kernel *next = kernels.items[i];
    if (can_wait(state, next, facts)) {
      kernels.items[--first_late] = next;
      continue;
    }
    PUSH(state->scratch, early, next);
    FOR_EACH (read, next->reads) facts[read->value->id].is_read_early = true;
  }
  for (int i = 0; i < early.count; i++) kernels.items[i] = early.items[early.count - 1 - i];
  return first_late;
}

/* The update must itself need the old element, so that it is loaded, once, before the store. */
static bool reads_in_step(const kernel *writer, const node *update, const node *old,
                          node_facts *facts) {
  if (!kernel_find_read(writer, old)) return true;
  FOR_EACH (read, writer->reads) facts[read->value->id].built_on = NULL;
  facts[old->id].built_on = old;
  FOR_EACH (next, writer->nodes) {
    bool depends = false;
    for (int i = 0; i < (*next)->input_count; i++) {
      depends |= facts[(*next)->inputs[i]->id].built_on == old;
    }
    if (depends && node_class(*next) != CLASS_ELEMENTWISE) return false;
    facts[(*next)->id].built_on = depends ? old : NULL;
  }
  FOR_EACH (write, writer->writes) {
    if (!shape_equal(&write->at, &writer->counters)) return false;
  }
  return facts[update->id].built_on == old;
}

/* With no other reader of the old value, such a scatter has nothing to copy and nothing to wait
 * for. */
static bool patches_cache(const fusion *state, const node *update, const destination *to) {
  if (!to->is_cache || update->op != OP_SCATTER) return false;
  const node *old = state->whole->inputs.items[to->input].value;
  return update->inputs[0] == old && state->uses[old->id] == 1;
}

update_plan plan_updates(const fusion *state, kernel_list kernels,
                         const destination *destinations) {
  const function *whole = state->whole;
  update_plan made = {kernels.count, NEW_ARRAY(state->scratch, bool, whole->outputs.count)};
  if (!destinations) return made;
  node_facts *facts = NEW_ARRAY(state->scratch, node_facts, whole->graph->node_count);
  for (int i = 0; i < whole->outputs.count; i++) {
    facts[whole->outputs.items[i].value->id].is_update |= destinations[i].kind == TO_INPUT;
  }
  made.first_late = move_late_kernels(state, kernels, facts);
  for (int i = made.first_late; i < kernels.count; i++) {
    FOR_EACH (read, kernels.items[i]->reads) facts[read->value->id].last_reader = i + 1;
    FOR_EACH (write, kernels.items[i]->writes) facts[write->value->id].late_writer = i + 1;
  }
  for (int i = 0; i < whole->outputs.count; i++) {
    const node *update = whole->outputs.items[i].value;
    node_facts *known = &facts[update->id];
    if (patches_cache(state, update, &destinations[i])) {
      made.is_in_place[i] = known->is_placed = true;
    }
    if (destinations[i].kind != TO_INPUT || !known->late_writer || known->is_placed) continue;
    const node *old = whole->inputs.items[destinations[i].input].value;
    made.is_in_place[i] = facts[old->id].last_reader <= known->late_writer &&
                          reads_in_step(kernels.items[known->late_writer - 1], update, old, facts);
    known->is_placed = made.is_in_place[i];
  }
  return made;
}
