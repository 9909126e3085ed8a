/* contract(softmax(f(contract(q, k^T))), v) -> attention(q, k, v, bias, keep)
 *
 * Here f is any chain of reshapes, casts, literal factors, added terms and selections. The form
 * where(keep, scale * dot, 0) + bias is closed under each of them. Nothing between the two
 * contractions may have another user, since it will not exist. */
#include <math.h>

#include "graph/origin.h"
#include "graph/passes.h"
#include "graph/patterns.h"
#include "graph/survey.h"

enum { LONGEST_CHAIN = 24 };

/* The old nodes from the second contraction's left operand down to the first contraction. */
typedef struct chain {
  const node *links[LONGEST_CHAIN];
  int count;
  int softmax; /* the link that is the softmax's result */
  bool zero_void_rows;
} chain;

/* ---- Sizes may go by several names, as when a mask's length is an input's own axis */

static bool is_same_size(graph *owner, const expr *a, const expr *b) {
  const expr *equal = expr_equal(a, b);
  return !equal || table_find(&owner->required, &equal->id, sizeof equal->id);
}

/* A cast, a reshape, or a slice that node_conform made. */
static bool keeps_elements_in_order(const node *x) {
  if (x->op != OP_SLICE) return x->op == OP_RESHAPE || x->op == OP_CAST;
  int axis = x->as.slice.axis;
  return x->as.slice.step == 1 && expr_is(x->as.slice.start, 0) &&
         is_same_size(x->graph, node_dim(x, axis), node_dim(x->inputs[0], axis));
}

static const node *fit(const node *x, const shape *dims) {
  bool only_renames = node_rank(x) == dims->rank;
  for (int axis = 0; only_renames && axis < dims->rank; axis++) {
    only_renames = is_same_size(x->graph, node_dim(x, axis), dims->dims[axis]);
  }
  return only_renames ? node_conform(x, dims) : node_reshape(x, dims);
}

/* ---- Matching */

static bool add_link(chain *found, const node *x) {
  if (found->count == LONGEST_CHAIN || node_rank(x) == 0 || !dtype_is(x->dtype, FLOATING)) {
    return false;
  }
  const node *top = found->count > 0 ? found->links[0] : x;
  if (!is_same_size(x->graph, node_dim(x, -1), node_dim(top, -1))) return false;
  found->links[found->count++] = x;
  return true;
}

static bool is_plain_product(const node *x) {
  return x->op == OP_CONTRACT && x->as.contract.depth == 1 && x->as.contract.columns == 1;
}

static bool is_ordinary_factor(const node *x) {
  return x->op == OP_LITERAL && isnormal((float)x->as.literal.real);
}

/* Whether input `i` of x can be the scores, with the result still in the closed form. */
static bool passes_scores(const node *x, int i) {
  if (x->op != OP_ALU) return keeps_elements_in_order(x);
  alu_op alu = x->as.alu;
  if (alu == ALU_MUL || (alu == ALU_DIV && i == 0)) return is_ordinary_factor(x->inputs[1 - i]);
  return alu == ALU_ADD || (alu == ALU_SUB && i == 0) || (alu == ALU_WHERE && i > 0);
}

static bool trace_scores(const survey *of, const node *x, int uses, chain *found) {
  if (of->uses[x->id] != uses || !add_link(found, x)) return false;
  if (is_plain_product(x)) return true;
  for (int i = 0; i < x->input_count; i++) {
    if (passes_scores(x, i) && trace_scores(of, x->inputs[i], 1, found)) return true;
  }
  found->count--;
  return false;
}

/* For e / expand(sum) or e * expand(1 / sum) along the last axis: the softmax's operand. */
static const node *match_softmax(const survey *of, const node *x) {
  if (!node_is_alu(x, ALU_DIV) && !node_is_alu(x, ALU_MUL)) return NULL;
  const node *powers = x->inputs[0];
  const node *repeated = x->inputs[1];
  if (repeated->op != OP_EXPAND) return NULL;
  const node *sum = repeated->inputs[0];
  if (x->as.alu == ALU_MUL) {
    if (!node_is_alu(sum, ALU_DIV) || !is_literal(sum->inputs[0], 1)) return NULL;
    if (of->uses[sum->id] != 1) return NULL;
    sum = sum->inputs[1];
  }
  const node *scores = softmax_operand(sum);
  if (!scores || sum->inputs[0] != powers || sum->as.reduce.axes != AXIS(node_rank(x) - 1)) {
    return NULL;
  }
  const node *shifted = powers->inputs[0];
  const node *largest = shifted->inputs[1];
  const node *unshared[] = {repeated, sum, shifted, largest, largest->inputs[0]};
  for (int i = 0; i < COUNT_OF(unshared); i++) {
    if (of->uses[unshared[i]->id] != 1) return NULL;
  }
  return of->uses[powers->id] == 2 ? scores : NULL;
}

/* For where(p != p, 0, p) or where(p == p, p, 0): p. */
static const node *match_nan_to_zero(const survey *of, const node *x) {
  if (!node_is_alu(x, ALU_WHERE)) return NULL;
  const node *test = x->inputs[0];
  if (!node_is_alu(test, ALU_NE) && !node_is_alu(test, ALU_EQ)) return NULL;
  const node *kept = x->inputs[test->as.alu == ALU_NE ? 2 : 1];
  const node *zero = x->inputs[test->as.alu == ALU_NE ? 1 : 2];
  bool matches = test->inputs[0] == kept && test->inputs[1] == kept && is_literal(zero, 0);
  return matches && of->uses[test->id] == 1 ? kept : NULL;
}

static bool trace_probabilities(const survey *of, const node *x, chain *found) {
  int uses = 1;
  while (of->uses[x->id] == uses && add_link(found, x)) {
    const node *scores = match_softmax(of, x);
    if (scores) {
      found->softmax = found->count - 1;
      return trace_scores(of, scores, 2, found);
    }
    const node *cleaned = match_nan_to_zero(of, x);
    if (!cleaned && !keeps_elements_in_order(x)) return false;
    found->zero_void_rows |= cleaned != NULL;
    uses = cleaned ? 3 : 1;
    x = cleaned ? cleaned : x->inputs[0];
  }
  return false;
}

/* ---- The frame: the shape [batch.., queries, keys] in which the attention is built */

/* How many of the frame's axes make up the product's batch, or -1. */
static int count_batch_axes(const shape *frame, const node *product) {
  expr_pool *pool = product->graph->exprs;
  shape batch = shape_part(product->shape, 0, product->as.contract.batch);
  for (int count = 0; count <= frame->rank - 2; count++) {
    shape part = shape_part(frame, 0, count);
    if (is_same_size(product->graph, shape_size(pool, &part), shape_size(pool, &batch)))
      return count;
  }
  return -1;
}

/* The link with the most axes is where masks broadcast and heads are still apart. */
static const shape *choose_frame(const chain *found, const node *first, const node *second) {
  const shape *best = NULL;
  for (int i = 0; i < found->count; i++) {
    const shape *frame = found->links[i]->shape;
    if (best && frame->rank <= best->rank) continue;
    if (count_batch_axes(frame, first) >= 0 && count_batch_axes(frame, second) >= 0) best = frame;
  }
  return best;
}

/* A product's right operand, with the frame's batch axes and its name for the number of keys. */
static const node *spread_over_batch(const node *right, const node *product, const shape *frame,
                                     int key_axis) {
  shape own = shape_part(frame, 0, count_batch_axes(frame, product));
  shape all = shape_part(frame, 0, frame->rank - 2);
  shape named = shape_with(right->shape, node_rank(right) + key_axis, frame->dims[frame->rank - 1]);
  while (own.rank < all.rank) shape_append(&own, graph_number(right->graph, 1));
  shape_extend(&own, &named, named.rank - 2, 2);
  shape_extend(&all, &named, named.rank - 2, 2);
  return node_expand(fit(node_conform(right, &named), &own), &all);
}

/* ---- Building */

/* where(keep, scale * dot, 0) + bias. With no bias yet, that is the literal 0. */
typedef struct score_form {
  double scale;
  const node *keep, *bias;
} score_form;

static double factor_of(const node *x, const node *literal) {
  return x->as.alu == ALU_DIV ? 1 / literal->as.literal.real : literal->as.literal.real;
}

/* Moves a literal factor from beneath x's views into the scale. */
static const node *without_factor(const node *x, double *scale, int reach) {
  if (reach == 0) return x;
  if (node_class(x) == CLASS_VIEW) {
    return node_retyped(x, without_factor(x->inputs[0], scale, reach - 1));
  }
  for (int i = 0; i < 2 && (node_is_alu(x, ALU_MUL) || node_is_alu(x, ALU_DIV)); i++) {
    if (!passes_scores(x, i)) continue;
    *scale *= factor_of(x, x->inputs[1 - i]);
    return without_factor(x->inputs[i], scale, reach - 1);
  }
  return x;
}

static const node *in_frame(const survey *of, const node *old, const node *model) {
  return node_cast(fit(replacement_of(of, old), model->shape), model->dtype);
}

/* The form after the elementwise `link`, one of whose inputs is `scores`. */
static void apply_link(const survey *of, const node *link, const node *scores, score_form *form) {
  alu_op alu = link->as.alu;
  bool is_last = link->inputs[link->input_count - 1] == scores;
  const node *other = link->inputs[link->input_count - 1 - is_last];
  bool has_bias = !is_literal(form->bias, 0);
  if (alu == ALU_MUL || alu == ALU_DIV) {
    const node *factor = node_like(form->bias, factor_of(link, other));
    form->scale *= factor_of(link, other);
    if (has_bias) form->bias = node_binary(ALU_MUL, form->bias, factor);
    return;
  }
  other = in_frame(of, other, form->bias);
  if (alu != ALU_WHERE) {
    form->bias = has_bias || alu == ALU_SUB ? node_binary(alu, form->bias, other) : other;
    return;
  }
  const node *kept = in_frame(of, link->inputs[0], form->keep);
  if (is_last) kept = node_unary(ALU_NOT, kept);
  form->bias = node_where(kept, form->bias, other);
  form->keep = is_literal(form->keep, true) ? kept : node_binary(ALU_AND, form->keep, kept);
}

static const node *build_attention(const survey *of, const chain *found, const node *second,
                                   const shape *frame) {
  graph *owner = second->graph;
  const node *first = replacement_of(of, found->links[found->count - 1]);
  tn_dtype dtype = first->inputs[0]->dtype;
  score_form form = {1, node_literal(owner, TN_BOOL, (scalar){.integer = true}, frame),
                     node_literal(owner, dtype_widened(dtype), (scalar){0}, frame)};
  const node *queries = without_factor(first->inputs[0], &form.scale, LONGEST_CHAIN);
  const node *keys = without_factor(first->inputs[1], &form.scale, LONGEST_CHAIN);
  for (int i = found->count - 2; i > found->softmax; i--) {
    if (found->links[i]->op == OP_ALU) apply_link(of, found->links[i], found->links[i + 1], &form);
  }
  if (!isnormal((float)form.scale)) return NULL;
  bool is_widened = form.bias->op == OP_CAST && form.bias->inputs[0]->dtype == dtype;
  int last = frame->rank - 1;
  shape query_dims = shape_with(frame, last, node_dim(queries, -1));
  const node *inputs[ATTENTION_INPUTS] = {
      [QUERIES] = fit(queries, &query_dims),
      [KEYS] = node_permute(spread_over_batch(keys, first, frame, -1),
                            permutation_moving(frame->rank, last, last - 1)),
      [VALUES] = spread_over_batch(second->inputs[1], second, frame, -2),
      [SCORE_BIAS] = is_widened ? form.bias->inputs[0] : form.bias,
      [SCORE_KEEP] = form.keep,
  };
  const node *result =
      node_attention(inputs, (attention){form.scale, found->zero_void_rows}, second->dtype);
  for (int i = found->count - 1; i >= 0; i--) node_add_origin(result, node_origin(found->links[i]));
  return fit(result, second->shape);
}

static const node *replace_product(const node *old, const node *rebuilt, void *state) {
  const survey *of = state;
  chain found = {0};
  if (!is_plain_product(old) || !trace_probabilities(of, old->inputs[0], &found)) return NULL;
  const node *first = found.links[found.count - 1];
  tn_dtype dtype = first->inputs[0]->dtype;
  if (old->inputs[1]->dtype != dtype) return NULL;
  for (int i = 0; i < found.count; i++) {
    if (!dtype_holds(dtype_widened(dtype), found.links[i]->dtype)) return NULL;
    if (!dtype_holds(found.links[i]->dtype, dtype)) return NULL;
  }
  const shape *frame = choose_frame(&found, first, old);
  return frame ? build_attention(of, &found, rebuilt, frame) : NULL;
}

void find_attention(function *whole) {
  survey graph = survey_begin(whole);
  survey_rewrite(&graph, replace_product, &graph);
}
