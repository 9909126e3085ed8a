/* The matrix is multiplied out into a sum of products, with its views moved onto the leaves. One
 * leaf must be a small integer, and the others must stay the same along runs of the depth. */
#include "schedule/quantised.h"

#include "graph/patterns.h"
#include "graph/ranges.h"
#include "graph/views.h"

enum { SMALLEST_GROUP = 16, LONGEST_RUN = 1024, MOST_TERMS = 2, REACH = 24 };

/* The views between a node and the matrix, from the node outwards. */
typedef struct view_chain {
  const node *view;
  const struct view_chain *outer;
  int length; /* with the operations on the way */
} view_chain;

/* Until they are sampled, its leaves have the shape of the matrix. */
typedef struct monomial {
  int count;
  factor leaves[MOST_FACTORS];
} monomial;

/* With no terms, it stands for one that is too large. */
typedef struct polynomial {
  int count;
  monomial terms[MOST_TERMS];
} polynomial;

static bool repeats_along(const node *x, int64_t run) {
  const expr *depth = node_dim(x, 1);
  const expr *within = expr_counter("within", graph_number(x->graph, run));
  position at = {2,
                 {expr_counter("column", node_dim(x, 0)),
                  expr_tiled(expr_counter("run", expr_over(depth, run)), run, within)}};
  for (; node_class(x) == CLASS_VIEW; x = x->inputs[0]) at = view_source(x, &at);
  for (int axis = 0; axis < at.rank && x->op != OP_LITERAL; axis++) {
    if (expr_uses(at.dims[axis], within)) return false;
  }
  return true;
}

static factor leaf_of(const node *x, const view_chain *views) {
  for (; views; views = views->outer) x = views->view ? node_retyped(views->view, x) : x;
  int64_t depth = node_dim(x, 1)->constant;
  if (repeats_along(x, depth)) return (factor){x, depth};
  for (int64_t run = common_divisor(depth, LONGEST_RUN); run >= SMALLEST_GROUP; run /= 2) {
    if (repeats_along(x, run)) return (factor){x, run};
  }
  return (factor){x, 1};
}

static polynomial only(factor leaf) {
  return (polynomial){1, {{1, {leaf}}}};
}

static polynomial sum_of(polynomial a, polynomial b) {
  if (!a.count || !b.count || a.count + b.count > MOST_TERMS) return (polynomial){0};
  for (int i = 0; i < b.count; i++) a.terms[a.count++] = b.terms[i];
  return a;
}

static polynomial product_of(polynomial a, polynomial b) {
  if (a.count < b.count) return product_of(b, a);
  if (b.count != 1) return (polynomial){0};
  for (monomial *each = a.terms; each < a.terms + a.count; each++) {
    if (each->count + b.terms[0].count > MOST_FACTORS) return (polynomial){0};
    for (int i = 0; i < b.terms[0].count; i++) each->leaves[each->count++] = b.terms[0].leaves[i];
  }
  return a;
}

/* A sign costs nothing where a floating leaf can take it. */
static polynomial negated(polynomial of) {
  if (of.count != 1) return (polynomial){0};
  for (factor *leaf = of.terms[0].leaves; leaf < of.terms[0].leaves + of.terms[0].count; leaf++) {
    if (!dtype_is(leaf->value->dtype, FLOATING)) continue;
    leaf->value = node_unary(ALU_NEG, leaf->value);
    return of;
  }
  const node *model = of.terms[0].leaves[0].value;
  const node *sign = node_literal(model->graph, TN_I8, (scalar){.integer = -1}, model->shape);
  return product_of(of, only(leaf_of(sign, NULL)));
}

/* A zero point that is a number is left to the range of the codes. */
static bool subtracts_zero_points(const node *x, const view_chain *views) {
  return is_exact_difference(x) && x->inputs[1]->op != OP_LITERAL &&
         leaf_of(x->inputs[1], views).run > 1;
}

static polynomial multiply_out(const node *x, const view_chain *views) {
  view_chain inner = {node_class(x) == CLASS_VIEW ? x : NULL, views, views ? views->length + 1 : 1};
  if (inner.length > REACH) return (polynomial){0};
  bool widens = x->op == OP_CAST && (dtype_holds(x->dtype, x->inputs[0]->dtype) ||
                                     (x->dtype == TN_F32 && x->inputs[0]->dtype == TN_I32));
  if (inner.view || widens) return multiply_out(x->inputs[0], &inner);
  if (x->op != OP_ALU || (x->dtype != TN_F32 && !subtracts_zero_points(x, views)))
    return only(leaf_of(x, views));
  alu_op alu = x->as.alu;
  if (alu == ALU_NEG) return negated(multiply_out(x->inputs[0], &inner));
  if (alu != ALU_ADD && alu != ALU_SUB && alu != ALU_MUL) return only(leaf_of(x, views));
  polynomial a = multiply_out(x->inputs[0], &inner);
  polynomial b = a.count ? multiply_out(x->inputs[1], &inner) : a;
  polynomial whole = alu == ALU_MUL ? product_of(a, b) : sum_of(a, alu == ALU_SUB ? negated(b) : b);
  return whole.count ? whole : only(leaf_of(x, views));
}

static int count_fine_leaves(const monomial *in) {
  int count = 0;
  for (int i = 0; i < in->count; i++) count += in->leaves[i].run == 1;
  return count;
}

/* Integers that span at most a byte, counted from their least. */
static void find_codes(quantised *found, const node *integers) {
  interval range = integer_range(integers);
  if (range.min < INT8_MIN || range.max > UINT8_MAX || range.max - range.min > UINT8_MAX) return;
  coding *how = &found->how;
  how->zero = (int)-smaller(range.min, 0);
  how->bits = 1;
  while ((range.max + how->zero) >> how->bits || how->group / 2 * how->bits % HALF_WORD_BITS)
    how->bits++;
  const node *bytes = node_cast(integers, TN_U8);
  found->codes = node_binary(ALU_ADD, bytes, node_like(bytes, how->zero));
}

/* One element of each run: [columns, depth] -> [columns, runs] */
static const node *sampled(const node *x, int64_t run) {
  if (node_is_alu(x, ALU_NEG)) return node_unary(ALU_NEG, sampled(x->inputs[0], run));
  return node_slice(x, 1, graph_number(x->graph, 0), run, expr_over(node_dim(x, 1), run));
}

quantised find_quantised(const node *matrix) {
  int64_t depth = node_dim(matrix, 1)->constant;
  quantised found = {.how.group = (int)common_divisor(depth, LARGEST_GROUP)};
  polynomial form = found.how.group < SMALLEST_GROUP ? (polynomial){0} : multiply_out(matrix, NULL);
  int fine[MOST_TERMS] = {count_fine_leaves(&form.terms[0]), count_fine_leaves(&form.terms[1])};
  if (fine[0] + fine[1] != 1) return found;
  const node *integers = NULL;
  for (int i = 0; i < form.count; i++) {
    const monomial *each = &form.terms[i ^ fine[1]];
    for (const factor *leaf = each->leaves; leaf < each->leaves + each->count; leaf++) {
      if (leaf->run == 1) {
        integers = leaf->value;
        continue;
      }
      found.how.group = (int)common_divisor(found.how.group, leaf->run);
      found.factors[found.factor_count++] = (factor){sampled(leaf->value, leaf->run), leaf->run};
    }
    if (i == 0) found.how.scale_factors = found.factor_count;
  }
  if (found.how.scale_factors > 0) find_codes(&found, integers);
  return found;
}

bool are_coded_alike(const quantised *a, const quantised *b) {
  bool alike = a->codes && b->codes && a->factor_count == b->factor_count &&
               a->how.bits == b->how.bits && a->how.zero == b->how.zero &&
               a->how.scale_factors == b->how.scale_factors;
  for (int i = 0; alike && i < a->factor_count; i++) {
    alike = a->factors[i].run == b->factors[i].run &&
            a->factors[i].value->dtype == b->factors[i].value->dtype;
  }
  return alike;
}
