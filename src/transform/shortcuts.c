/* Compositions whose derivative is simpler, or safer, than those of their parts. Each is an
 * identity for all operands, so it holds at every order. */
#include "graph/patterns.h"
#include "ops/reductions.h"
#include "transform/rules.h"

/* The analyzer takes a failed match for a null input.
 * NOLINTBEGIN(clang-analyzer-core.NullDereference) */

/* A broadcast is an expansion of a reshape. */
static const node *unbroadcast(const node *x) {
  if (x->op == OP_EXPAND) x = x->inputs[0];
  return x->op == OP_RESHAPE ? x->inputs[0] : x;
}

static bool is_number(const node *x, double value) {
  return is_literal(unbroadcast(x), value);
}

bool is_constant_number(const node *x) {
  return unbroadcast(x)->op == OP_LITERAL;
}

static const node *unexpanded(const node *x) {
  return x->op == OP_EXPAND ? x->inputs[0] : x;
}

static bool is_sum(const node *x) {
  return x->op == OP_REDUCE && x->as.reduce.alu == ALU_ADD;
}

/* If y is the sum of x * x: x. */
static const node *squared_in(const node *y) {
  const node *square = is_sum(y) ? y->inputs[0] : y;
  bool matches =
      is_sum(y) && node_is_alu(square, ALU_MUL) && square->inputs[0] == square->inputs[1];
  return matches ? square->inputs[0] : NULL;
}

/* ---- where(x <= 0, 0, x), whose result alone tells where it is flat. */

static const node *match_relu(const node *y) {
  if (!node_is_alu(y, ALU_WHERE) || !node_is_alu(y->inputs[0], ALU_LE)) return NULL;
  const node *const *compared = y->inputs[0]->inputs;
  bool matches =
      is_number(y->inputs[1], 0) && compared[0] == y->inputs[2] && compared[1] == y->inputs[1];
  return matches ? y->inputs[2] : NULL;
}

static const node *pull_relu(const node *y, const node *g, const node *x) {
  return node_where(op_less_equal(y, node_like(x, 0)), node_like(x, 0), g);
}

/* ---- 1 / (exp(x) + 1), whose parts give 0 times infinity in the tail. */

static const node *match_sigmoid(const node *y) {
  if (!node_is_alu(y, ALU_DIV) || !is_number(y->inputs[0], 1)) return NULL;
  const node *sum = y->inputs[1];
  bool matches = node_is_alu(sum, ALU_ADD) && node_is_alu(sum->inputs[0], ALU_EXP) &&
                 is_number(sum->inputs[1], 1);
  return matches ? sum->inputs[0]->inputs[0] : NULL;
}

static const node *pull_sigmoid(const node *y, const node *g, const node *x) {
  return op_multiply(g, op_multiply(y, op_subtract(y, node_like(x, 1))));
}

/* ---- Softmax and its relatives do not depend on the maximum that they subtract. */

static const node *match_softmax(const node *y) {
  if (!node_is_alu(y, ALU_DIV)) return NULL;
  const node *sum = unexpanded(y->inputs[1]);
  return is_sum(sum) && sum->inputs[0] == y->inputs[0] ? softmax_operand(sum) : NULL;
}

static const node *pull_softmax(const node *y, const node *g, const node *x) {
  (void)x;
  axis_set axes = unexpanded(y->inputs[1])->as.reduce.axes;
  return op_multiply(op_subtract(g, op_sum(op_multiply(g, y), axes)), y);
}

static const node *match_log_softmax(const node *y) {
  if (!node_is_alu(y, ALU_SUB) || !node_is_alu(unexpanded(y->inputs[1]), ALU_LOG)) return NULL;
  const node *sum = unexpanded(y->inputs[1])->inputs[0];
  const node *x = softmax_operand(sum);
  return x && sum->inputs[0]->inputs[0] == y->inputs[0] ? x : NULL;
}

static const node *pull_log_softmax(const node *y, const node *g, const node *x) {
  (void)x;
  axis_set axes = unexpanded(y->inputs[1])->inputs[0]->as.reduce.axes;
  return op_subtract(g, op_multiply(op_sum(g, axes), op_exp(y)));
}

/* log(sum exp(x - shift)) + shift, whatever the shift is. */
static const node *match_log_sum_exp(const node *y) {
  if (!node_is_alu(y, ALU_ADD) || !node_is_alu(y->inputs[0], ALU_LOG)) return NULL;
  const node *sum = y->inputs[0]->inputs[0];
  if (!is_sum(sum) || !node_is_alu(sum->inputs[0], ALU_EXP)) return NULL;
  const node *shifted = sum->inputs[0]->inputs[0];
  bool matches = node_is_alu(shifted, ALU_SUB) && unexpanded(shifted->inputs[1]) == y->inputs[1];
  return matches ? shifted->inputs[0] : NULL;
}

static const node *pull_log_sum_exp(const node *y, const node *g, const node *x) {
  (void)x;
  const node *sum = y->inputs[0]->inputs[0];
  return op_multiply(op_divide(g, sum), sum->inputs[0]);
}

/* ---- Deviations from the mean add up to 0, so the sum of their squares does not depend on the
 * mean. That spares a norm one pass over its input. */

static bool is_term_count(const node *divisor, const node *sum) {
  const expr *count = graph_number(sum->graph, 1);
  for (int axis = 0; axis < node_rank(sum); axis++) {
    if (sum->as.reduce.axes & AXIS(axis)) count = expr_mul(count, node_dim(sum->inputs[0], axis));
  }
  divisor = unbroadcast(divisor);
  if (divisor->op == OP_CAST) divisor = divisor->inputs[0];
  if (divisor->op == OP_SIZE) return divisor->as.size == count;
  return expr_is_constant(count) && is_literal(divisor, (double)count->constant);
}

static const node *match_variance(const node *y) {
  const node *centred = squared_in(y);
  if (!centred || !node_is_alu(centred, ALU_SUB)) return NULL;
  const node *mean = unexpanded(centred->inputs[1]);
  if (!node_is_alu(mean, ALU_DIV)) return NULL;
  const node *sum = mean->inputs[0];
  bool matches = is_sum(sum) && sum->as.reduce.axes == y->as.reduce.axes &&
                 sum->inputs[0] == centred->inputs[0] && is_term_count(mean->inputs[1], sum);
  return matches ? centred->inputs[0] : NULL;
}

static const node *pull_variance(const node *y, const node *g, const node *x) {
  (void)x;
  return op_multiply(op_times(g, 2), squared_in(y));
}

/* ---- x / sqrt(mean(x * x) + epsilon), where x may have been centred, needs only its result and
 * the factor of each row. */

/* The sum of squares beneath such a y, or NULL. */
static const node *squares_in_norm(const node *y) {
  if (!node_is_alu(y, ALU_MUL)) return NULL;
  const node *factor = unexpanded(y->inputs[1]);
  if (!node_is_alu(factor, ALU_DIV) || !is_number(factor->inputs[0], 1)) return NULL;
  if (!node_is_alu(factor->inputs[1], ALU_SQRT)) return NULL;
  const node *spread = factor->inputs[1]->inputs[0];
  if (!node_is_alu(spread, ALU_ADD) || !is_constant_number(spread->inputs[1])) return NULL;
  const node *mean = spread->inputs[0];
  bool matches = node_is_alu(mean, ALU_DIV) && squared_in(mean->inputs[0]) == y->inputs[0] &&
                 is_term_count(mean->inputs[1], mean->inputs[0]);
  return matches ? mean->inputs[0] : NULL;
}

static const node *match_norm(const node *y) {
  const node *squares = squares_in_norm(y);
  if (!squares) return NULL;
  return match_variance(squares) ? match_variance(squares) : y->inputs[0];
}

static const node *pull_norm(const node *y, const node *g, const node *x) {
  axis_set axes = squares_in_norm(y)->as.reduce.axes;
  const node *across = op_subtract(g, op_multiply(op_mean(op_multiply(g, y), axes), y));
  if (x != y->inputs[0]) across = op_subtract(across, op_mean(across, axes));
  return op_multiply(across, y->inputs[1]);
}

/* ---- The length of a vector is flat at 0. */

static const node *match_length(const node *y) {
  return node_is_alu(y, ALU_SQRT) ? squared_in(y->inputs[0]) : NULL;
}

static const node *pull_length(const node *y, const node *g, const node *x) {
  const node *zero = node_like(y, 0);
  return op_multiply(node_where(op_equal(y, zero), zero, op_divide(g, y)), x);
}

/* NOLINTEND(clang-analyzer-core.NullDereference) */

shortcut find_shortcut(const node *y) {
  static const struct {
    const node *(*match)(const node *y);
    shortcut way;
  } known[] = {
      {match_relu, {.pull = pull_relu, .is_elementwise = true}},
      {match_sigmoid, {.pull = pull_sigmoid, .is_elementwise = true}},
      {match_softmax, {.pull = pull_softmax}},
      {match_log_softmax, {.pull = pull_log_softmax}},
      {match_log_sum_exp, {.pull = pull_log_sum_exp}},
      {match_variance, {.pull = pull_variance}},
      {match_norm, {.pull = pull_norm}},
      {match_length, {.pull = pull_length}},
  };
  shortcut found = {0};
  for (int i = 0; i < COUNT_OF(known) && !found.operand; i++) {
    found = known[i].way;
    found.operand = known[i].match(y);
  }
  return found;
}
