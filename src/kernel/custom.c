/* The generator for a node that is one stage of a user's kernel. */
#include "kernel/emitter.h"
#include "kernel/stage.h"

void generate_custom(emitter *e) {
  const node *x = e->group->anchor;
  const custom_kernel *own = x->as.custom;
  definition *whole = definition_for_nodes(x->graph, own->definition, x->inputs, own->input_count);
  definition_schedule(whole, own->schedule, e->b->code->machine);
  const stage *launched = definition_find(whole, own->name);
  value **memories = NEW_ARRAY(e->b->memory, value *, whole->stages.count);
  int input = 0;
  for (int number = 0; number < stage_number(launched); number++) {
    if (whole->stages.items[number]->place != PLACE_GLOBAL) continue;
    memories[number] =
        e->reads[kernel_find_read(e->group, x->inputs[input++]) - e->group->reads.items];
  }
  memories[stage_number(launched)] = e->writes[0];
  bool clears = launched->clearing && e->plan == e->group->plans.items;
  generate_stage(e->b, clears ? launched->clearing : launched, memories);
}
