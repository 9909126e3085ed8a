#include "ops/known.h"

#include <math.h>

#include "graph/views.h"

/* Two sets of answers are kept, so that folding never leans on a guess that nobody needed. */
typedef struct evaluator {
  arena *memory;
  LIST(const known_value *) by_id; /* NULL until visited */
  node_list path;
  bool may_guess;
} evaluator;

struct knowledge {
  evaluator certain, likely;
};

/* Past this, code made for the actual sizes serves better than code that indexes by formula. */
enum { MOST_PARTS_OF_A_SIZE = 100 };

/* What a node that was visited in vain maps to. */
static const known_value unknown[1];

knowledge *knowledge_create(arena *memory) {
  knowledge *known = NEW(memory, knowledge);
  known->certain = (evaluator){.memory = memory};
  known->likely = (evaluator){.memory = memory, .may_guess = true};
  return known;
}

static void spend_on(const expr *size, int *budget) {
  if (!size || (*budget)-- <= 0) return;
  spend_on(size->left, budget);
  spend_on(size->right, budget);
  for (int i = 0; i<size->term_count && * budget> 0; i++) spend_on(size->terms[i].factor, budget);
}

bool size_is_manageable(const expr *size) {
  int budget = MOST_PARTS_OF_A_SIZE;
  spend_on(size, &budget);
  return budget > 0;
}

/* ---- Arithmetic on one element */

/* An operation on elements of one node. */
typedef struct step {
  graph *graph;
  bool may_guess;
  bool failed;
} step;

static known_value fail(step *doing) {
  doing->failed = true;
  return (known_value){0};
}

static known_value of_number(scalar number) {
  return (known_value){.number = number};
}

static bool assume(step *doing, const expr *condition) {
  doing->failed |= condition && !(doing->may_guess && graph_require(doing->graph, condition));
  return !doing->failed;
}

/* size / denominator as a value of `dtype`, which is assumed to hold it without rounding. */
static known_value of_size(step *doing, tn_dtype dtype, const expr *size, int64_t denominator) {
  enum { LARGEST_DENOMINATOR = 1 << 24 };
  if (expr_is_constant(size)) {
    if (denominator == 1) return of_number(scalar_of_integer(dtype, size->constant));
    return of_number(scalar_of_real(dtype, (double)size->constant / (double)denominator));
  }
  if (dtype_is_half(dtype) || denominator > LARGEST_DENOMINATOR || !size_is_manageable(size)) {
    return fail(doing);
  }
  if (dtype != TN_I64) {
    int bits = 8 * dtype_bytes(dtype) - (dtype_is(dtype, FLOATING) ? 9 : 1);
    int64_t limit = INT64_C(1) << smaller(bits, 52);
    int64_t lowest = dtype_is(dtype, UNSIGNED) ? 0 : -limit;
    assume(doing,
           expr_within(expr_plus(size, -lowest), graph_number(doing->graph, limit - lowest)));
  }
  return (known_value){.size = size, .denominator = denominator};
}

/* Gives a plain number the form size / denominator too, if it has one of modest height. */
static known_value as_fraction(step *doing, tn_dtype dtype, known_value value) {
  if (value.size) return value;
  if (!dtype_is(dtype, FLOATING)) {
    if (dtype == TN_U64 && value.number.integer < 0) return fail(doing);
    return (known_value){.size = graph_number(doing->graph, value.number.integer),
                         .denominator = 1};
  }
  for (int64_t denominator = 1; denominator <= 256; denominator *= 2) {
    double scaled = value.number.real * (double)denominator;
    if (scaled != floor(scaled) || fabs(scaled) > INT32_MAX) continue;
    return (known_value){.size = graph_number(doing->graph, (int64_t)scaled),
                         .denominator = denominator};
  }
  return fail(doing);
}

static known_value decide(step *doing, const expr *condition, bool is_likely) {
  const int64_t *const *example = doing->graph->example;
  if (condition && example) is_likely = expr_evaluate(condition, *example) >= 0;
  bool holds = !condition || (!expr_never(condition) && is_likely);
  assume(doing, holds ? condition : expr_not(doing->graph->exprs, condition));
  return of_number((scalar){.integer = holds});
}

static known_value compare(step *doing, alu_op alu, const expr *a, const expr *b) {
  if (alu == ALU_EQ) return decide(doing, expr_equal(a, b), false);
  if (alu == ALU_NE) return decide(doing, expr_not(a->pool, expr_equal(a, b)), true);
  const expr *margin = expr_plus(expr_sub(b, a), alu == ALU_LT ? -1 : 0);
  return decide(doing, expr_nonnegative(margin), expr_estimate(margin) >= 0);
}

/* Integer division truncates, which is the expressions' floor where nothing is negative. */
static known_value divide(step *doing, alu_op alu, tn_dtype dtype, const expr *a, const expr *b) {
  if (alu == ALU_DIV && dtype_is(dtype, FLOATING)) {
    bool is_plain = expr_is_constant(b) && b->constant > 0;
    return is_plain ? of_size(doing, dtype, a, b->constant) : fail(doing);
  }
  bool is_negative = a->bounds.max <= 0;
  const expr *size = is_negative ? expr_times(a, -1) : a;
  if (dtype_is(dtype, FLOATING) || !assume(doing, expr_nonnegative(size)) ||
      !assume(doing, expr_nonnegative(expr_plus(b, -1)))) {
    return fail(doing);
  }
  const expr *result = alu == ALU_DIV ? expr_div(size, b) : expr_mod(size, b);
  return of_size(doing, dtype, is_negative ? expr_times(result, -1) : result, 1);
}

static bool is_extreme(const expr *size) {
  return size->bounds.min > INT64_C(1) << 48 || size->bounds.max < -(INT64_C(1) << 48);
}

/* A quotient by anything but a power of two was rounded, so it may only be rounded again. */
static bool is_exact(known_value value) {
  return power_of_two_above(value.denominator) == value.denominator;
}

static known_value apply_to_sizes(step *doing, alu_op alu, tn_dtype dtype, known_value left,
                                  known_value right) {
  if (alu == ALU_FLOOR) return of_size(doing, dtype, expr_over(left.size, left.denominator), 1);
  if (alu == ALU_CEIL) return of_size(doing, dtype, expr_ceil_over(left.size, left.denominator), 1);
  if (!is_exact(left) || !is_exact(right)) return fail(doing);
  int64_t common = larger(left.denominator, right.denominator);
  const expr *a = expr_times(left.size, common / left.denominator);
  const expr *b = expr_times(right.size, common / right.denominator);
  if (alu == ALU_MAX) return of_size(doing, dtype, expr_max(a, b), common);
  if (alu == ALU_MIN) return of_size(doing, dtype, expr_min(a, b), common);
  if (is_extreme(a) || is_extreme(b)) return fail(doing);
  if (alu_ops[alu].traits & COMPARES) return compare(doing, alu, a, b);
  if (alu == ALU_DIV || alu == ALU_REM) return divide(doing, alu, dtype, a, b);
  if (alu == ALU_ADD) return of_size(doing, dtype, expr_add(a, b), common);
  if (alu == ALU_SUB) return of_size(doing, dtype, expr_sub(a, b), common);
  if (alu == ALU_NEG) return of_size(doing, dtype, expr_times(a, -1), common);
  if (alu == ALU_ABS) return of_size(doing, dtype, expr_max(a, expr_times(a, -1)), common);
  if (alu != ALU_MUL) return fail(doing);
  return of_size(doing, dtype, expr_mul(left.size, right.size),
                 left.denominator * right.denominator);
}

/* For a unary operation, `right` is `left` again. */
static known_value apply(step *doing, alu_op alu, tn_dtype dtype, known_value left,
                         known_value right) {
  if (!left.size && !right.size) {
    return of_number(alu_apply(alu, dtype, (scalar[]){left.number, right.number}));
  }
  left = as_fraction(doing, dtype, left);
  right = as_fraction(doing, dtype, right);
  return left.size && right.size ? apply_to_sizes(doing, alu, dtype, left, right) : fail(doing);
}

static known_value convert(step *doing, known_value value, tn_dtype from, tn_dtype to) {
  if (!value.size) return of_number(scalar_cast(value.number, from, to));
  if (to == TN_BOOL) return compare(doing, ALU_NE, value.size, graph_number(doing->graph, 0));
  if (dtype_is(to, FLOATING) || value.denominator == 1) {
    return of_size(doing, to, value.size, value.denominator);
  }
  return divide(doing, ALU_DIV, to, value.size, graph_number(doing->graph, value.denominator));
}

/* ---- One element of a node whose inputs are known, and so have constant shapes */

static const known_value *input_values(const evaluator *memo, const node *x, int input) {
  return memo->by_id.items[x->inputs[input]->id];
}

static int64_t length_of(const node *x, int axis) {
  return node_dim(x, axis)->constant;
}

static known_value read_at(step *doing, const node *x, const known_value *values,
                           const position *at) {
  const expr *offset = shape_offset(x->graph->exprs, x->shape, at);
  bool is_inside = expr_is_constant(offset) && !expr_within(offset, node_element_count(x));
  return is_inside ? values[offset->constant] : fail(doing);
}

static known_value alu_element(const evaluator *memo, step *doing, const node *x, int64_t index) {
  known_value first = input_values(memo, x, 0)[index];
  known_value last = input_values(memo, x, x->input_count - 1)[index];
  if (x->as.alu == ALU_WHERE) return first.number.integer ? input_values(memo, x, 1)[index] : last;
  return apply(doing, x->as.alu, x->inputs[0]->dtype, first, last);
}

static known_value concat_element(const evaluator *memo, step *doing, const node *x, position at) {
  int axis = x->as.axis;
  int64_t place = at.dims[axis]->constant;
  int input = 0;
  while (place >= length_of(x->inputs[input], axis)) place -= length_of(x->inputs[input++], axis);
  at.dims[axis] = graph_number(x->graph, place);
  return read_at(doing, x->inputs[input], input_values(memo, x, input), &at);
}

static known_value gather_element(const evaluator *memo, step *doing, const node *x, position at) {
  known_value index = read_at(doing, x->inputs[1], input_values(memo, x, 1), &at);
  int64_t length = length_of(x->inputs[0], x->as.axis);
  int64_t place = index.number.integer;
  if (index.size || place < -length || place >= length) return fail(doing);
  at.dims[x->as.axis] = graph_number(x->graph, place < 0 ? place + length : place);
  return read_at(doing, x->inputs[0], input_values(memo, x, 0), &at);
}

static known_value pad_element(const evaluator *memo, step *doing, const node *x, position at) {
  piece source = pad_source(x, &at);
  if (source.inside) return expr_never(source.inside) ? of_number(x->as.pad.value) : fail(doing);
  return read_at(doing, x->inputs[0], input_values(memo, x, 0), &source.at);
}

/* A REDUCE or SCAN. Floats are left to the kernels, whose order and precision are their own. */
static known_value folded_element(const evaluator *memo, step *doing, const node *x, position at) {
  const node *input = x->inputs[0];
  if (dtype_is(x->dtype, FLOATING)) return fail(doing);
  bool is_scan = x->op == OP_SCAN;
  alu_op alu = is_scan ? x->as.scan.alu : x->as.reduce.alu;
  axis_set axes = is_scan ? AXIS(x->as.scan.axis) : x->as.reduce.axes;
  shape box = *input->shape;
  for (int axis = 0; axis < box.rank; axis++) {
    if (!(axes & AXIS(axis))) box.dims[axis] = graph_number(x->graph, 1);
    if (axes & AXIS(axis) && is_scan) box.dims[axis] = expr_plus(at.dims[axis], 1);
  }
  known_value total = of_number(alu_identity(alu, x->dtype));
  int64_t count = shape_size(x->graph->exprs, &box)->constant;
  for (int64_t i = 0; i < count && !doing->failed; i++) {
    position within = shape_position(&box, graph_number(x->graph, i));
    for (int axis = 0; axis < box.rank; axis++) {
      if (axes & AXIS(axis)) at.dims[axis] = within.dims[axis];
    }
    total =
        apply(doing, alu, x->dtype, total, read_at(doing, input, input_values(memo, x, 0), &at));
  }
  return total;
}

static known_value view_element(const evaluator *memo, step *doing, const node *x, position at) {
  position source = view_source(x, &at);
  return read_at(doing, x->inputs[0], input_values(memo, x, 0), &source);
}

static position position_of(const node *x, int64_t index) {
  return shape_position(x->shape, graph_number(x->graph, index));
}

static known_value element(const evaluator *memo, step *doing, const node *x, int64_t index) {
  switch (x->op) {
    case OP_WEIGHT: return of_number(scalar_load(x->dtype, x->as.weight->bytes, index));
    case OP_LITERAL: return of_number(x->as.literal);
    case OP_SIZE: return of_size(doing, TN_I64, x->as.size, 1);
    case OP_IOTA: return of_size(doing, TN_I64, position_of(x, index).dims[x->as.axis], 1);
    case OP_ALU: return alu_element(memo, doing, x, index);
    case OP_CAST:
      return convert(doing, input_values(memo, x, 0)[index], x->inputs[0]->dtype, x->dtype);
    case OP_RESHAPE: return input_values(memo, x, 0)[index];
    case OP_PERMUTE:
    case OP_EXPAND:
    case OP_SLICE:
    case OP_WINDOW: return view_element(memo, doing, x, position_of(x, index));
    case OP_PAD: return pad_element(memo, doing, x, position_of(x, index));
    case OP_CONCAT: return concat_element(memo, doing, x, position_of(x, index));
    case OP_GATHER: return gather_element(memo, doing, x, position_of(x, index));
    case OP_REDUCE:
    case OP_SCAN: return folded_element(memo, doing, x, position_of(x, index));
    case OP_INPUT:
    case OP_PREPARED:
    case OP_BITCAST:
    case OP_BARRIER:
    case OP_MARK:
    case OP_UNPACK:
    case OP_CONTRACT:
    case OP_PACK_CODES:
    case OP_CONTRACT_CODES:
    case OP_CONVOLVE:
    case OP_COLLECTIVE:
    case OP_CUSTOM:
    case OP_SORT:
    case OP_SCATTER:
    case OP_ATTENTION_PART:
    case OP_ATTENTION: break;
  }
  return fail(doing);
}

/* ---- The walk */

static bool is_small(const node *x) {
  return shape_is_constant(x->shape) && node_element_count(x)->constant <= KNOWN_ELEMENT_LIMIT;
}

static const known_value *evaluate_node(const evaluator *memo, const node *x) {
  int64_t count = node_element_count(x)->constant;
  for (int i = 0; i < x->input_count; i++) {
    if (count > 0 && input_values(memo, x, i) == unknown) return unknown;
  }
  step doing = {.graph = x->graph, .may_guess = memo->may_guess};
  known_value *values = NEW_ARRAY(memo->memory, known_value, larger(count, 1));
  for (int64_t i = 0; i < count && !doing.failed; i++) values[i] = element(memo, &doing, x, i);
  return doing.failed ? unknown : values;
}

static const known_value *evaluate(evaluator *memo, const node *root) {
  while (memo->by_id.count <= root->id) PUSH(memo->memory, memo->by_id, NULL);
  const known_value **by_id = memo->by_id.items;
  memo->path.count = 0;
  PUSH(memo->memory, memo->path, root);
  while (memo->path.count > 0) {
    const node *x = LAST(memo->path);
    int waiting = memo->path.count;
    if (!by_id[x->id] && !is_small(x)) by_id[x->id] = unknown;
    for (int i = 0; !by_id[x->id] && i < x->input_count; i++) {
      if (!by_id[x->inputs[i]->id]) PUSH(memo->memory, memo->path, x->inputs[i]);
    }
    if (memo->path.count > waiting) continue;
    if (!by_id[x->id]) by_id[x->id] = evaluate_node(memo, x);
    memo->path.count--;
  }
  return by_id[root->id] == unknown ? NULL : by_id[root->id];
}

const known_value *known_values(knowledge *known, const node *x) {
  const known_value *values = evaluate(&known->certain, x);
  return values ? values : evaluate(&known->likely, x);
}

const node *known_fold(knowledge *known, const node *x) {
  if (node_class(x) == CLASS_GENERATED && x->op != OP_IOTA) return x;
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (!expr_is(node_dim(x, axis), 1)) return x;
  }
  const known_value *value = evaluate(&known->certain, x);
  if (!value) return x;
  if (!value->size) return node_literal(x->graph, x->dtype, value->number, x->shape);
  return x->dtype == TN_I64 ? node_size(x->graph, value->size, x->shape) : x;
}

const expr *known_integer(const node *of, known_value element) {
  step doing = {.graph = of->graph};
  known_value fraction = as_fraction(&doing, of->dtype, element);
  return fraction.denominator == 1 ? fraction.size : NULL;
}
