#include "transform/region.h"

static bool spans(const region *within, const node *of) {
  return of->id >= within->first_id && of->id - within->first_id < within->id_count;
}

int region_place(const region *within, const node *of) {
  return spans(within, of) ? within->places[of->id - within->first_id] - 1 : -1;
}

/* By id from the first; NULL where the outputs do not need the node. */
static const node **find_needed(const region *within, node_list outputs) {
  const node **needed = NEW_ARRAY(within->memory, const node *, within->id_count);
  FOR_EACH (output, outputs) {
    if (spans(within, *output)) needed[(*output)->id - within->first_id] = *output;
  }
  for (int n = within->id_count - 1; n >= 0; n--) {
    for (int i = 0; needed[n] && i < needed[n]->input_count; i++) {
      const node *input = needed[n]->inputs[i];
      if (spans(within, input)) needed[input->id - within->first_id] = input;
    }
  }
  return needed;
}

bool region_feeds(const region *within, const node *of) {
  for (int i = 0; i < of->input_count; i++) {
    if (region_place(within, of->inputs[i]) >= 0) return true;
  }
  return false;
}

region region_between(node_list sources, node_list outputs, region_filter *passes) {
  graph *owner = sources.items[0]->graph;
  region made = {.memory = arena_create_child(owner->memory), .first_id = owner->node_count};
  FOR_EACH (source, sources) made.first_id = (int)smaller(made.first_id, (*source)->id);
  FOR_EACH (output, outputs) {
    made.id_count = (int)larger(made.id_count, (*output)->id - made.first_id + 1);
  }
  made.places = NEW_ARRAY(made.memory, int, made.id_count);
  bool *is_source = NEW_ARRAY(made.memory, bool, made.id_count);
  FOR_EACH (source, sources) {
    if (spans(&made, *source)) is_source[(*source)->id - made.first_id] = true;
  }
  const node **needed = find_needed(&made, outputs);
  for (int n = 0; n < made.id_count; n++) {
    const node *next = needed[n];
    if (next && (is_source[n] || (region_feeds(&made, next) && (!passes || passes(next))))) {
      PUSH(made.memory, made.order, next);
      made.places[n] = made.order.count;
    }
  }
  return made;
}
