/* The rules for reductions and scans. Products are undone without dividing, so that zeros need no
 * care at any order. */
#include "ops/reductions.h"
#include "transform/rules.h"

/* ---- Reductions */

static const node *product_of_others(const node *x, int axis) {
  const node *before = op_accumulate(x, axis, (accumulation){.by = ALU_MUL, .exclusive = true});
  const node *after =
      op_accumulate(x, axis, (accumulation){.by = ALU_MUL, .exclusive = true, .reverse = true});
  return op_multiply(before, after);
}

static const node *pull_product(const node *y, const node *g) {
  const node *x = y->inputs[0];
  for (int axis = 0; axis < node_rank(y); axis++) {
    if (!(y->as.reduce.axes & AXIS(axis))) continue;
    g = op_multiply(g, product_of_others(x, axis));
    x = op_product(x, AXIS(axis));
  }
  return g;
}

/* Ties are shared evenly. */
static const node *pull_extreme(const node *y, const node *g) {
  const node *is_extreme = op_equal(y->inputs[0], y);
  const node *ties = op_sum(node_cast(is_extreme, dtype_widened(y->dtype)), y->as.reduce.axes);
  const node *share = node_cast(op_divide(op_widen(g), ties), g->dtype);
  return op_where(is_extreme, share, op_number(g, 0));
}

/* Whether y reduces the taps of windows. */
static bool is_pool(const node *y) {
  const node *x = y->inputs[0];
  if (x->op == OP_SLICE) x = x->inputs[0];
  return x->op == OP_WINDOW && !(y->as.reduce.axes & AXIS(x->as.window.axis)) &&
         y->as.reduce.axes & AXIS(node_rank(x) - 1);
}

/* A pool gives all to the first of equal taps. */
static const node *pull_pool(const node *y, const node *g) {
  const node *x = y->inputs[0];
  const node *places = NULL;
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (!(y->as.reduce.axes & AXIS(axis))) continue;
    const node *place = node_iota(y->graph, x->shape, axis);
    if (places) place = op_add(op_multiply(places, op_size(y->graph, node_dim(x, axis))), place);
    places = place;
  }
  places = node_cast(places, TN_I32);
  const node *candidates = node_where(op_equal(x, y), places, node_like(places, INT32_MAX));
  return op_where(op_equal(places, op_min(candidates, y->as.reduce.axes)), g, op_number(g, 0));
}

const node *pull_reduce(const node *y, const node *g, int input) {
  if (y->as.reduce.alu == ALU_ADD) return node_expand(g, y->inputs[input]->shape);
  if (y->as.reduce.alu == ALU_MUL) return pull_product(y, g);
  return is_pool(y) ? pull_pool(y, g) : pull_extreme(y, g);
}

/* ---- Scans */

/* result[i] = x[i + distance], or 0 past the end. */
static const node *look_ahead(const node *x, int axis, int64_t distance) {
  const expr *ahead = graph_number(x->graph, distance);
  const node *longer = node_pad(x, axis, graph_number(x->graph, 0), ahead, (scalar){0});
  return node_slice(longer, axis, ahead, 1, node_dim(x, axis));
}

/* The share of x[i] is the product before it times s[i] = g[i] + x[i + 1] s[i + 1]. Each round
 * doubles the terms of s that are summed, so a symbolic length must be given a limit. */
static const node *pull_running_product(const node *y, const node *g) {
  enum { LONGEST_SYMBOLIC = 1 << 16 };
  int axis = y->as.scan.axis;
  const expr *length = node_dim(y, axis);
  int64_t longest = smaller(length->bounds.max, larger(length->bounds.min, LONGEST_SYMBOLIC));
  graph_require(y->graph, expr_less(length, graph_number(y->graph, longest + 1)));
  const node *x = op_widen(y->inputs[0]);
  const node *sums = op_widen(g);
  const node *links = look_ahead(x, axis, 1);
  for (int64_t reach = 1; reach < longest; reach *= 2) {
    sums = op_add(sums, op_multiply(look_ahead(sums, axis, reach), links));
    links = op_multiply(links, look_ahead(links, axis, reach));
  }
  const node *before = op_accumulate(x, axis, (accumulation){.by = ALU_MUL, .exclusive = true});
  return node_cast(op_multiply(sums, before), g->dtype);
}

/* All goes to the latest of equal elements. */
static const node *pull_running_extreme(const node *y, const node *g) {
  int axis = y->as.scan.axis;
  const node *places = node_iota(y->graph, y->shape, axis);
  const node *records = node_where(op_equal(y->inputs[0], y), places, node_like(places, 0));
  return node_scatter(node_like(y, 0), axis, node_scan(records, ALU_MAX, axis), g, true);
}

const node *pull_scan(const node *y, const node *g, int input) {
  (void)input;
  if (y->as.scan.alu == ALU_MUL) return pull_running_product(y, g);
  if (y->as.scan.alu != ALU_ADD) return pull_running_extreme(y, g);
  return op_accumulate(g, y->as.scan.axis, (accumulation){.by = ALU_ADD, .reverse = true});
}
