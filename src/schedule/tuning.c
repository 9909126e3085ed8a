#include "schedule/tuning.h"

#include <string.h>

#include "schedule/planners.h"

const knob_description knobs[KNOB_COUNT] = {
#define X(id, name, least, most) {name, least, most},
    KNOBS(X)
#undef X
};

/* A product is known by its extents, whatever is fused after it. */
static void print_product(text *out, const node *product) {
  plan flat = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  shape extents = {0};
  for (int axis = BATCH; axis <= DEPTH; axis++) shape_append(&extents, flat.axes[axis].extent);
  text_print(out, "%s %s ", product->as.contract.depth > 1 ? "convolution" : "product",
             tn_dtype_name(product->inputs[0]->dtype));
  shape_print(out, &extents);
  if (product->inputs[1]->op == OP_UNPACK) text_append(out, " packed");
}

void tuning_attach(const tuning *from, kernel *to) {
  if (!from || (!from->is_searching && !from->choices.count)) return;
  const node *anchor = to->anchor, *written = to->writes.items[0].value;
  arena *memory = written->graph->memory;
  text line = {.memory = memory};
  if (anchor && anchor->op == OP_CONTRACT) {
    print_product(&line, anchor);
  } else {
    const node *space = anchor && anchor->op == OP_REDUCE ? anchor->inputs[0] : written;
    text_print(&line, "%s %s", kernel_name(to, memory), node_type_string(space, NULL, memory));
  }
  const char *key = printable_string(memory, text_string(&line));
  const plan_choice *choice = table_find(&from->choices, key, strlen(key));
  to->tuning = NEW(memory, tuning_site);
  to->tuning->key = key;
  if (choice) to->tuning->choice = *choice;
}

int tuned_setting(const kernel *of, knob which) {
  if (!of->tuning) return 0;
  of->tuning->consulted |= 1U << which;
  return of->tuning->choice.settings[which];
}

int64_t tuned(const kernel *of, knob which, int64_t figure) {
  int setting = tuned_setting(of, which);
  return setting >= 0 ? figure << setting : larger(figure >> -setting, 1);
}
