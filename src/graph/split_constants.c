/* main: f(x, expand(g(w)))  ->  set-up: g(w);  main: f(x, expand(prepared 0))
 *
 * Work on constants is done once, except where doing it in place is free or storing it is dear. */
#include "base/pages.h"
#include "graph/passes.h"
#include "graph/survey.h"

enum {
  MOST_FREE_COST = 16,            /* in simple operations for each element */
  MOST_GROWTH = 4,                /* of a prepared value over its sources... */
  ALWAYS_ALLOWED_BYTES = 4 << 20, /* ...beyond this */
};

/* Of a constant node. Shared inputs count once for each path, so these are upper bounds. */
typedef struct burden {
  double cost;         /* of one element, from its position alone; else above MOST_FREE_COST */
  double source_bytes; /* of the stored values that it comes from */
} burden;

typedef struct splitter {
  survey graph;
  function set_up;
  bool *is_prepared;
  const node **prepared; /* by the id of a set-up output */
} splitter;

static double count_bytes(const node *x) {
  return (double)node_element_count(x)->constant * dtype_bytes(x->dtype);
}

static burden weigh(const node *x, const burden *burdens) {
  if (node_class(x) == CLASS_STORED || x->op == OP_BARRIER) {
    return (burden){MOST_FREE_COST + 1, count_bytes(x)};
  }
  burden total = {x->op == OP_ALU ? alu_ops[x->as.alu].cost : x->input_count > 0, 0};
  if (node_class(x) == CLASS_ANCHOR || x->op == OP_GATHER) total.cost = MOST_FREE_COST + 1;
  for (int i = 0; i < x->input_count; i++) {
    total.cost += burdens[x->inputs[i]->id].cost;
    total.source_bytes += burdens[x->inputs[i]->id].source_bytes;
  }
  return total;
}

/* A permutation is not free: done once, it lets every run read along the rows. */
static bool is_worth_preparing(const node *x, burden own, bool keep_weights_in_place) {
  if (x->op == OP_BARRIER) return true;
  if (x->op == OP_WEIGHT)
    return !keep_weights_in_place ||
           (x->as.weight->is_mapped && count_bytes(x) < SMALL_MAPPING_BYTES);
  if (x->op == OP_PERMUTE && x->inputs[0]->op == OP_BARRIER) return false; /* laid out on purpose */
  if (own.cost <= MOST_FREE_COST || (node_class(x) == CLASS_VIEW && x->op != OP_PERMUTE)) {
    return false;
  }
  return count_bytes(x) <= MOST_GROWTH * own.source_bytes + ALWAYS_ALLOWED_BYTES;
}

static bool *choose_prepared(const survey *of, bool keep_weights_in_place) {
  burden *burdens = NEW_NOTES(of, burden);
  FOR_EACH (next, of->order) {
    ENSURE((*next)->op != OP_PREPARED);
    if (of->is_constant[(*next)->id]) burdens[(*next)->id] = weigh(*next, burdens);
  }
  bool *is_prepared = NEW_NOTES(of, bool);
  bool *main_reads = NEW_NOTES(of, bool);
  FOR_EACH (output, of->whole->outputs) main_reads[output->value->id] = true;
  for (int n = of->order.count - 1; n >= 0; n--) {
    const node *x = of->order.items[n];
    if (!main_reads[x->id]) continue;
    is_prepared[x->id] = of->is_constant[x->id]
                             ? is_worth_preparing(x, burdens[x->id], keep_weights_in_place)
                             : x->op == OP_BARRIER && x->as.is_kept;
    for (int i = 0; i < x->input_count; i++) main_reads[x->inputs[i]->id] |= !is_prepared[x->id];
  }
  return is_prepared;
}

static const node *read_prepared(const node *old, const node *rebuilt, void *state) {
  splitter *pass = state;
  if (!pass->is_prepared[old->id]) return rebuilt;
  const node *value = old->op == OP_BARRIER ? old->inputs[0] : old;
  if (!pass->prepared[value->id]) {
    graph *owner = old->graph;
    int number = pass->set_up.outputs.count;
    const char *name = format_string(owner->memory, "prepared %d", number);
    PUSH(owner->memory, pass->set_up.outputs, (port){name, value});
    pass->prepared[value->id] = node_prepared(owner, number, value->dtype, value->shape);
  }
  return pass->prepared[value->id];
}

function split_constants(function *main, bool keep_weights_in_place) {
  splitter pass = {.graph = survey_begin(main), .set_up = {.graph = main->graph}};
  pass.is_prepared = choose_prepared(&pass.graph, keep_weights_in_place);
  pass.prepared = NEW_NOTES(&pass.graph, const node *);
  survey_rewrite(&pass.graph, read_prepared, &pass);
  return pass.set_up;
}
