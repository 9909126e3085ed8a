/* x q + a,  x k + b  ->  slices of  x concat(q, k) + concat(a, b)
 *
 * One wide product reads x once and fills the machine better than several narrow ones. But nothing
 * after a slice joins the product's kernel, so a product with more to fuse than a bias stays. */
#include "graph/origin.h"
#include "graph/passes.h"
#include "graph/patterns.h"
#include "graph/survey.h"

/* Old nodes. `result` is the product, or its sum with `bias`. */
typedef struct sibling {
  const node *product, *bias, *result;
} sibling;

typedef struct family {
  LIST(sibling) members;
  const expr *columns;
  const node *merged;
} family;

typedef struct membership {
  family *of;
  const expr *first_column;
} membership;

typedef struct merger {
  survey graph;
  membership *memberships; /* by the id of a sibling's result */
} merger;

/* Whether a value, perhaps reshaped or permuted, goes on to arithmetic or is an output. */
static bool *find_epilogues(const survey *of) {
  bool *has_epilogue = NEW_NOTES(of, bool);
  FOR_EACH (output, of->whole->outputs) has_epilogue[output->value->id] = true;
  for (int n = of->order.count - 1; n >= 0; n--) {
    const node *x = of->order.items[n];
    bool passes_on = (x->op == OP_RESHAPE || x->op == OP_PERMUTE) && has_epilogue[x->id];
    if (!passes_on && node_class(x) != CLASS_ELEMENTWISE) continue;
    for (int i = 0; i < x->input_count; i++) has_epilogue[x->inputs[i]->id] = true;
  }
  return has_epilogue;
}

static bool can_merge(const survey *of, const node *x) {
  return x->op == OP_CONTRACT && x->as.contract.batch == 0 && x->as.contract.columns == 1 &&
         of->is_constant[x->inputs[1]->id] && !of->is_constant[x->id];
}

static sibling match_sibling(const survey *of, const node *x) {
  if (can_merge(of, x)) return (sibling){x, NULL, x};
  for (int i = 0; i < 2 && node_is_alu(x, ALU_ADD); i++) {
    const node *product = x->inputs[i];
    if (!can_merge(of, product) || of->uses[product->id] != 1) continue;
    const node *bias = per_channel_constant(of, x->inputs[1 - i], AXIS(node_rank(x) - 1));
    if (bias) return (sibling){product, bias, x};
  }
  return (sibling){0};
}

static void find_families(merger *pass) {
  const survey *of = &pass->graph;
  const bool *has_epilogue = find_epilogues(of);
  table families = {.memory = of->memory};
  FOR_EACH (next, of->order) {
    sibling found = has_epilogue[(*next)->id] ? (sibling){0} : match_sibling(of, *next);
    if (!found.product) continue;
    const node *product = found.product;
    int key[] = {product->inputs[0]->id, product->as.contract.depth, (int)product->dtype};
    const void **place = table_place(&families, key, sizeof key);
    if (!*place) *place = NEW(of->memory, family);
    family *joined = (family *)*place;
    if (!joined->columns) joined->columns = graph_number(product->graph, 0);
    pass->memberships[found.result->id] = (membership){joined, joined->columns};
    joined->columns = expr_add(joined->columns, node_dim(product, -1));
    PUSH(of->memory, joined->members, found);
  }
}

/* Adding -0 changes no float, and as an integer it is 0. */
static const node *bias_of(const sibling *member) {
  if (member->bias) return member->bias;
  return node_shrunk(node_like(member->product, -0.0), AXIS(node_rank(member->product) - 1));
}

/* Constants are never rewritten by this pass, so the old weights and biases serve. */
static const node *merge_family(const survey *of, const family *siblings) {
  graph *owner = of->whole->graph;
  node_list weights = {0};
  node_list biases = {0};
  const origin *products = NULL;
  const origin *sums = NULL;
  bool has_bias = false;
  FOR_EACH (member, siblings->members) {
    PUSH(of->memory, weights, member->product->inputs[1]);
    PUSH(of->memory, biases, bias_of(member));
    products = origin_union(owner, products, node_origin(member->product));
    sums = origin_union(owner, sums, node_origin(member->result));
    has_bias |= member->bias != NULL;
  }
  const node *first = siblings->members.items[0].product;
  const node *right = node_concat(weights.items, weights.count, first->as.contract.depth);
  const node *left = replacement_of(of, first->inputs[0]);
  const origin *own = owner->current_origin;
  owner->current_origin = products;
  const node *merged = node_contract(left, right, first->as.contract, first->dtype);
  owner->current_origin = sums;
  if (has_bias) {
    const node *bias = node_concat(biases.items, biases.count, node_rank(first) - 1);
    merged = node_binary(ALU_ADD, merged, node_expand(bias, merged->shape));
  }
  owner->current_origin = own;
  return merged;
}

static const node *slice_from_family(const node *old, const node *rebuilt, void *state) {
  const merger *pass = state;
  membership place = pass->memberships[old->id];
  if (!place.of || place.of->members.count < 2) return NULL;
  if (!place.of->merged) place.of->merged = merge_family(&pass->graph, place.of);
  int last = node_rank(rebuilt) - 1;
  return node_slice(place.of->merged, last, place.first_column, 1, node_dim(rebuilt, last));
}

void merge_siblings(function *whole) {
  merger pass = {.graph = survey_begin(whole)};
  pass.memberships = NEW_NOTES(&pass.graph, membership);
  find_families(&pass);
  survey_rewrite(&pass.graph, slice_from_family, &pass);
}
