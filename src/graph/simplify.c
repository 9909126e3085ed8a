/* Applies local rules to each node until none fits. The rules for views, selections and elementwise
 * operations have files of their own. */
#include "graph/origin.h"
#include "graph/passes.h"
#include "graph/patterns.h"
#include "graph/simplify_rules.h"
#include "graph/survey.h"

/* ---- Sources and anchors */

static const node *simplify_source(const node *x) {
  if (x->op == OP_IOTA && expr_is(node_dim(x, x->as.axis), 1)) return node_like(x, 0);
  if (x->op != OP_WEIGHT || long_axes(x->shape)) return NULL;
  return node_literal(x->graph, x->dtype, scalar_load(x->dtype, x->as.weight->bytes, 0), x->shape);
}

/* [b, m, k] x expand([1, k, n]) -> [(b, m), k] x [k, n]: one large product for many small ones. */
static const node *turn_batch_into_rows(const node *product) {
  const node *right = product->inputs[1];
  contraction_axes axes = product->as.contract;
  int batch = axes.batch;
  while (batch > 0 && !(varying_axes(right) & AXIS(batch - 1))) batch--;
  if (batch == axes.batch) return NULL;
  shape dims = shape_part(right->shape, 0, batch);
  shape_extend(&dims, right->shape, axes.batch, axes.depth + axes.columns);
  right = node_reshape(node_shrunk(right, ~axis_range(batch, axes.batch)), &dims);
  axes.rows += axes.batch - batch;
  axes.batch = batch;
  return node_contract(product->inputs[0], right, axes, product->dtype);
}

/* Queries and keys without a depth score 0, as do zeros with a depth of 1. */
static const node *give_attention_a_depth(const node *x) {
  const node *inputs[ATTENTION_INPUTS];
  for (int i = 0; i < ATTENTION_INPUTS; i++) inputs[i] = x->inputs[i];
  for (int i = QUERIES; i <= KEYS; i++) {
    shape dims = shape_with(inputs[i]->shape, node_rank(x) - 1, graph_number(x->graph, 1));
    inputs[i] = node_literal(x->graph, inputs[i]->dtype, (scalar){0}, &dims);
  }
  return node_attention(inputs, x->as.attention, x->dtype);
}

static const node *simplify_anchor(const node *x) {
  if (x->op == OP_CUSTOM) return NULL;
  if (x->op == OP_SCATTER) return is_empty(x->inputs[1]) ? x->inputs[0] : NULL;
  for (int i = 0; x->op == OP_ATTENTION_PART && i < x->input_count; i++) {
    if (is_empty(x->inputs[i])) return spell_out_attention(x);
  }
  if (x->op == OP_ATTENTION && is_empty(x->inputs[VALUES])) return node_like(x, 0);
  if (!is_empty(x->inputs[0])) return x->op == OP_CONTRACT ? turn_batch_into_rows(x) : NULL;
  if (x->op == OP_ATTENTION) return give_attention_a_depth(x);
  if (x->op != OP_REDUCE) return node_like(x, 0);
  return node_literal(x->graph, x->dtype, alu_identity(x->as.reduce.alu, x->dtype), x->shape);
}

static const node *apply_rules(const node *x) {
  if (x->op == OP_LITERAL) return NULL;
  if (is_empty(x)) return node_like(x, 0);
  switch (node_class(x)) {
    case CLASS_STORED:
    case CLASS_GENERATED: return simplify_source(x);
    case CLASS_ELEMENTWISE: return simplify_elementwise(x);
    case CLASS_VIEW: return simplify_view(x);
    case CLASS_SELECTION: return simplify_selection(x);
    case CLASS_ANCHOR: return simplify_anchor(x);
  }
  UNREACHABLE();
}

/* ---- The walk */

typedef struct simplifier {
  survey graph;
  node_list simplest;   /* by node id, of new nodes too; NULL if not known yet */
  bool *needs_last_bit; /* by old id */
} simplifier;

static const node **simplest_form(simplifier *pass, const node *of) {
  while (pass->simplest.count <= of->id) PUSH(pass->graph.memory, pass->simplest, NULL);
  return &pass->simplest.items[of->id];
}

static const node *settle(simplifier *pass, const node *x, int depth) {
  const node *known = *simplest_form(pass, x);
  if (known || depth > SIMPLIFY_REACH) return known ? known : x;
  const node **inputs = NEW_ARRAY(pass->graph.memory, const node *, x->input_count);
  for (int i = 0; i < x->input_count; i++) inputs[i] = settle(pass, x->inputs[i], depth + 1);
  const node *result = node_with_inputs(x, inputs);
  const node *better = apply_rules(result);
  if (better) result = settle(pass, better, depth + 1);
  *simplest_form(pass, x) = result;
  *simplest_form(pass, result) = result;
  return result;
}

static bool is_step_function(const node *x) {
  if (x->op != OP_ALU) return x->op == OP_BITCAST || !dtype_is(x->dtype, FLOATING);
  return x->as.alu == ALU_FLOOR || x->as.alu == ALU_CEIL || x->as.alu == ALU_ROUND ||
         x->as.alu == ALU_REM || x->dtype == TN_BOOL;
}

static bool has_unsure_last_bit(const node *x) {
  return x->op == OP_CONTRACT || x->op == OP_CONVOLVE || x->op == OP_ATTENTION ||
         node_is_alu(x, ALU_EXP) || node_is_alu(x, ALU_TANH) || node_is_alu(x, ALU_ERF);
}

/* floor(49 / 49) must stay 1, as it would not with a reciprocal. */
static bool *find_needed_last_bits(const survey *of) {
  bool *needed = NEW_NOTES(of, bool);
  for (int n = of->order.count - 1; n >= 0; n--) {
    const node *x = of->order.items[n];
    if (!is_step_function(x) && (!needed[x->id] || has_unsure_last_bit(x))) continue;
    for (int i = 0; i < x->input_count; i++) needed[x->inputs[i]->id] = true;
  }
  return needed;
}

static const node *simplify_node(const node *old, const node *rebuilt, void *state) {
  simplifier *pass = state;
  const node *result = settle(pass, rebuilt, 0);
  const node *cheaper = pass->needs_last_bit[old->id] ? NULL : multiply_by_reciprocal(result);
  if (cheaper) result = settle(pass, cheaper, 0);
  if (result == rebuilt) return NULL;
  node_add_origin(result, node_origin(old));
  if (node_class(rebuilt) == CLASS_VIEW && node_class(rebuilt->inputs[0]) == CLASS_VIEW) {
    node_add_origin(result, node_origin(rebuilt->inputs[0]));
  }
  return result;
}

void simplify_graph(function *whole) {
  simplifier pass = {.graph = survey_begin(whole)};
  pass.needs_last_bit = find_needed_last_bits(&pass.graph);
  survey_rewrite(&pass.graph, simplify_node, &pass);
}
