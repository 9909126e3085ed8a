#include "schedule/tuning.h"

#include <string.h>

#include "schedule/planners.h"

const knob_description knobs[KNOB_COUNT] = {
#define X(id, name, least, most) {name, least, most},
    KNOBS(X)
#undef X
};

/* ---- Keys */

static const char *family_of(const node *anchor) {
  if (anchor->op == OP_CONTRACT) return anchor->as.contract.depth > 1 ? "convolution" : "product";
  return anchor->op == OP_ATTENTION || anchor->op == OP_ATTENTION_PART ? "attention" : NULL;
}

/* A product or an attention is known by its extents, whatever is fused after it. Returns those. */
static shape describe_kernel(text *out, const kernel *of) {
  const node *anchor = of->anchor;
  if (!anchor || !family_of(anchor)) {
    const node *space =
        anchor && anchor->op == OP_REDUCE ? anchor->inputs[0] : of->writes.items[0].value;
    text_print(out, "%s %s", kernel_name(of, out->memory),
               node_type_string(space, NULL, out->memory));
    return *space->shape;
  }
  plan flat = plan_axes_of(anchor, GENERATOR_NEST);
  shape extents = {0};
  for (int axis = BATCH; axis < TILED_AXES && flat.axes[axis].name; axis++)
    shape_append(&extents, flat.axes[axis].extent);
  text_print(out, "%s %s ", family_of(anchor), tn_dtype_name(anchor->inputs[0]->dtype));
  shape_print(out, &extents);
  if (anchor->inputs[1]->op == OP_UNPACK) text_append(out, " packed");
  return extents;
}

static graph *graph_of(const kernel *of) {
  return of->writes.items[0].value->graph;
}

digest plans_digest(const kernel *of) {
  text all = {.memory = graph_of(of)->memory};
  FOR_EACH (next, of->plans) {
    plan_print(&all, next);
    text_print(&all, "%d", next->columns_outermost);
  }
  return digest_add((digest){0}, all.bytes, all.length);
}

static void name_site(const kernel *planned) {
  text line = {.memory = graph_of(planned)->memory};
  shape extents = describe_kernel(&line, planned);
  digest plans = plans_digest(planned);
  uint32_t brief;
  memcpy(&brief, &plans, sizeof brief);
  text_print(&line, " #%06x", brief >> 8);
  planned->tuning->key = printable_string(line.memory, text_string(&line));
  planned->tuning->work = shape_size(graph_of(planned)->exprs, &extents);
}

/* ---- Planning */

static bool fits(const plan *made, const target *machine) {
  int64_t shared_bytes = 0;
  FOR_EACH (local, made->locals) {
    if ((*local)->scope == MEMORY_SHARED)
      shared_bytes += round_up(buffer_size_bytes(*local)->constant, 128);
  }
  return shared_bytes <= machine->shared_bytes;
}

kernel plan_with_choice(const kernel *of, const schedule_request *request, tuning_entry asked) {
  kernel copy = *of;
  copy.plans.count = copy.plans.capacity = 0;
  copy.tuning = arena_copy(graph_of(of)->memory, of->tuning, sizeof *of->tuning);
  copy.tuning->asked = asked;
  plan_kernel(&copy, request);
  bool all_fit = true;
  FOR_EACH (made, copy.plans) all_fit &= fits(made, request->machine);
  if (!all_fit) copy.plans.count = 0;
  return copy;
}

static void add_plans(kernel *to, const kernel *from, const expr *condition) {
  FOR_EACH (next, from->plans) {
    plan narrowed = *next;
    narrowed.guard = expr_both(condition, next->guard);
    if (!expr_never(narrowed.guard)) PUSH(graph_of(to)->memory, to->plans, narrowed);
  }
}

static const expr *holds_for(const tuning_entry *entry, const expr *work) {
  if (entry->work.max == 0) return NULL;
  return expr_both(expr_nonnegative(expr_plus(work, -entry->work.min)),
                   expr_nonnegative(expr_sub(expr_constant(work->pool, entry->work.max), work)));
}

void plan_as_tuned(kernel *planned, const schedule_request *request) {
  const tuning *from = request->tuning;
  if (from && (from->is_searching || from->entries.count))
    planned->tuning = NEW(graph_of(planned)->memory, tuning_site);
  plan_kernel(planned, request);
  if (!from || !planned->tuning) return;
  name_site(planned);
  const tuning_site *site = planned->tuning;
  const tuning_entries *entries = table_find(&from->entries, site->key, strlen(site->key));
  if (!entries) return;
  kernel standard = *planned;
  planned->plans.count = planned->plans.capacity = 0;
  const expr *elsewhere = NULL;
  FOR_EACH (entry, *entries) {
    kernel chosen = plan_with_choice(&standard, request, *entry);
    if (!chosen.plans.count) continue;
    const expr *holds = from->is_searching ? NULL : holds_for(entry, site->work);
    add_plans(planned, &chosen, expr_both(elsewhere, holds));
    elsewhere = expr_both(elsewhere, expr_not(site->work->pool, holds));
  }
  add_plans(planned, &standard, elsewhere);
}

/* ---- For planners */

int tuned_setting(const kernel *of, knob which) {
  if (!of->tuning) return 0;
  of->tuning->consulted |= 1U << which;
  return of->tuning->asked.choice.settings[which];
}

int64_t tuned(const kernel *of, knob which, int64_t figure) {
  int setting = tuned_setting(of, which);
  return setting >= 0 ? figure << setting : larger(figure >> -setting, 1);
}
