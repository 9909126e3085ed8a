/* Nodes that depend on their position alone, as a causal mask does, read as symbolic conditions.
 * Those are cheaper to compute than comparisons of 64-bit vectors, and loops can be clipped by
 * them. */
#include <math.h>

#include "graph/views.h"
#include "kernel/emitter.h"

/* These bound the walks, and keep sums far from overflowing an index. */
enum { DEEPEST = 8, LARGEST_LITERAL = 1 << 20 };

/* Looks through views. NULL for a value that the kernel loads. */
static const node *computed_beneath(const emitter *e, const node *x, position *at) {
  for (; !kernel_find_read(e->group, x); x = x->inputs[0]) {
    if (node_class(x) != CLASS_VIEW) return x;
    *at = view_source(x, at);
  }
  return NULL;
}

static const expr *as_index(const emitter *e, const node *x, position at, int depth) {
  x = x->dtype == TN_I64 && depth < DEEPEST ? computed_beneath(e, x, &at) : NULL;
  if (!x || x->op == OP_IOTA) return x ? at.dims[x->as.axis] : NULL;
  if (x->op == OP_SIZE) return x->as.size;
  if (x->op == OP_LITERAL) {
    int64_t number = x->as.literal.integer;
    return clamp(number, -LARGEST_LITERAL, LARGEST_LITERAL) == number ? build_number(e->b, number)
                                                                      : NULL;
  }
  if (!node_is_alu(x, ALU_ADD) && !node_is_alu(x, ALU_SUB)) return NULL;
  const expr *left = as_index(e, x->inputs[0], at, depth + 3);
  const expr *right = left ? as_index(e, x->inputs[1], at, depth + 3) : NULL;
  return right ? (x->as.alu == ALU_ADD ? expr_add : expr_sub)(left, right) : NULL;
}

static bool includes(const expr *all, const expr *condition) {
  if (!all || all == condition) return all != NULL;
  return all->kind == EXPR_MIN &&
         (includes(all->left, condition) || includes(all->right, condition));
}

bool compares_positions(const emitter *e, const node *x, const position *at, const expr **holds) {
  if (!node_is_alu(x, ALU_LT) && !node_is_alu(x, ALU_LE)) return false;
  const expr *left = as_index(e, x->inputs[0], *at, 0);
  const expr *right = left ? as_index(e, x->inputs[1], *at, 0) : NULL;
  if (!right) return false;
  *holds = expr_less(left, expr_plus(right, x->as.alu == ALU_LE));
  if (includes(e->assumed, *holds)) *holds = NULL;
  if (e->assumed && includes(e->assumed, expr_not(x->graph->exprs, *holds)))
    *holds = build_number(e->b, -1);
  return true;
}

/* A condition that holds wherever the bool x is `wanted`. */
static const expr *needed_for(const emitter *e, const node *x, position at, bool wanted,
                              int depth) {
  x = depth < DEEPEST ? computed_beneath(e, x, &at) : NULL;
  const expr *holds = NULL;
  if (!x) return NULL;
  if (compares_positions(e, x, &at, &holds))
    return wanted ? holds : expr_not(x->graph->exprs, holds);
  if (node_is_alu(x, ALU_NOT)) return needed_for(e, x->inputs[0], at, !wanted, depth + 1);
  if (!node_is_alu(x, wanted ? ALU_AND : ALU_OR)) return NULL;
  const expr *first = needed_for(e, x->inputs[0], at, wanted, depth + 1);
  return expr_both(first, needed_for(e, x->inputs[1], at, wanted, depth + 1));
}

static const expr *needed_to_show(const emitter *e, const node *x, position at, int depth) {
  x = depth < DEEPEST ? computed_beneath(e, x, &at) : NULL;
  if (!x) return NULL;
  if (x->op == OP_LITERAL) return x->as.literal.real == -INFINITY ? build_number(e->b, -1) : NULL;
  if (x->op == OP_CAST && dtype_is(x->inputs[0]->dtype, FLOATING))
    return needed_to_show(e, x->inputs[0], at, depth + 1);
  if (node_is_alu(x, ALU_ADD) || node_is_alu(x, ALU_SUB)) {
    const expr *first = needed_to_show(e, x->inputs[0], at, depth + 1);
    return x->as.alu == ALU_SUB ? first
                                : expr_both(first, needed_to_show(e, x->inputs[1], at, depth + 1));
  }
  for (int hidden = 1; hidden <= 2 && node_is_alu(x, ALU_WHERE); hidden++) {
    if (!expr_never(needed_to_show(e, x->inputs[hidden], at, depth + 1))) continue;
    const expr *chosen = needed_for(e, x->inputs[0], at, hidden == 2, depth + 1);
    return expr_both(chosen, needed_to_show(e, x->inputs[3 - hidden], at, depth + 1));
  }
  return NULL;
}

static void narrow_span(span *keys, const expr *condition, const expr *query, const expr *key,
                        span queries) {
  if (condition && condition->kind == EXPR_MIN) {
    narrow_span(keys, condition->left, query, key, queries);
    narrow_span(keys, condition->right, query, key, queries);
    return;
  }
  const expr *step = condition ? expr_stride(condition, key) : NULL;
  const expr *drift = step ? expr_stride(condition, query) : NULL;
  if (!drift || !expr_is_constant(drift) || !(expr_is(step, 1) || expr_is(step, -1))) return;
  const expr *loosest = drift->constant > 0 ? expr_plus(queries.end, -1) : queries.first;
  const expr *room = expr_substitute(expr_sub(condition, expr_mul(step, key)), query, loosest);
  if (expr_is(step, 1)) keys->first = expr_max(keys->first, expr_times(room, -1));
  if (expr_is(step, -1)) keys->end = expr_min(keys->end, expr_plus(room, 1));
}

const expr *key_is_visible(const emitter *e, const position *at) {
  return needed_to_show(e, e->group->anchor->inputs[SCORE_BIAS], *at, 0);
}

/* With new variables for the query and the key. */
static position any_score(const emitter *e, const position *batch) {
  const node *bias = e->group->anchor->inputs[SCORE_BIAS];
  position at = *batch;
  shape_append(&at, expr_counter("query", node_dim(bias, -2)));
  shape_append(&at, expr_counter("key", node_dim(bias, -1)));
  return at;
}

span visible_keys(const emitter *e, const position *batch, span queries, span keys) {
  position at = any_score(e, batch);
  narrow_span(&keys, key_is_visible(e, &at), at.dims[at.rank - 2], at.dims[at.rank - 1], queries);
  return keys;
}

static const expr *holds_throughout(const expr *condition, const expr *variable, span range) {
  if (!condition) return NULL;
  if (condition->kind == EXPR_MIN) {
    const expr *left = holds_throughout(condition->left, variable, range);
    return expr_both(left, holds_throughout(condition->right, variable, range));
  }
  const expr *step = expr_stride(condition, variable);
  if (!step || !expr_is_constant(step)) return expr_constant(variable->pool, -1);
  const expr *worst = step->constant > 0 ? range.first : expr_plus(range.end, -1);
  return expr_nonnegative(expr_substitute(condition, variable, worst));
}

const expr *keys_are_all_visible(const emitter *e, const position *batch, span queries, span keys) {
  position at = any_score(e, batch);
  const expr *for_key = holds_throughout(key_is_visible(e, &at), at.dims[at.rank - 2], queries);
  return holds_throughout(for_key, at.dims[at.rank - 1], keys);
}
