#include "ops/products.h"

#include <string.h>

/* ---- Matrices */

static const node *with_batch(const node *x, const shape *batch) {
  shape dims = *batch;
  shape_extend(&dims, x->shape, node_rank(x) - 2, 2);
  return op_broadcast_to(x, &dims);
}

static const node *with_length(const node *x, int axis, const expr *length) {
  shape dims = shape_with(x->shape, axis, length);
  return node_conform(x, &dims);
}

static const node *multiply_matrices(const node *left, const node *right) {
  graph *owner = left->graph;
  const expr *depth = op_same_size(owner, node_dim(left, -1), node_dim(right, -2));
  if (!depth) {
    raise_error(TN_ERROR_ARGUMENT, "left has %s columns, right has %s rows",
                expr_string(node_dim(left, -1)), expr_string(node_dim(right, -2)));
  }
  left = with_length(left, node_rank(left) - 1, depth);
  right = with_length(right, node_rank(right) - 2, depth);
  if (node_rank(right) == 2) {
    return node_contract(left, right, (contraction_axes){0, node_rank(left) - 1, 1, 1},
                         left->dtype);
  }
  shape left_batch = shape_part(left->shape, 0, node_rank(left) - 2);
  shape right_batch = shape_part(right->shape, 0, node_rank(right) - 2);
  shape batch = op_broadcast_shapes(owner, &left_batch, &right_batch);
  return node_contract(with_batch(left, &batch), with_batch(right, &batch),
                       (contraction_axes){batch.rank, 1, 1, 1}, left->dtype);
}

const node *op_matmul(const node *left, const node *right) {
  op_check_rank(left, "left", 1, MAX_RANK);
  op_check_rank(right, "right", 1, MAX_RANK);
  bool is_row = node_rank(left) == 1;
  bool is_column = node_rank(right) == 1;
  const node *product = multiply_matrices(is_row ? op_unsqueeze(left, AXIS(0)) : left,
                                          is_column ? op_unsqueeze(right, AXIS(1)) : right);
  int last = node_rank(product) - 1;
  return op_squeeze(product, (is_row ? AXIS(last - 1) : 0) | (is_column ? AXIS(last) : 0));
}

static const node *scale_by(const node *x, double factor) {
  if (factor == 1) return x;
  tn_dtype real = dtype_is(x->dtype, FLOATING) ? dtype_widened(x->dtype) : TN_F64;
  return op_cast(op_times(op_cast(x, real), factor), x->dtype);
}

const node *op_matmul_add(const node *left, const node *right, scaled_sum how) {
  op_check_rank(right, "right", 2, 2);
  const node *product = scale_by(op_matmul(left, right), how.product_scale);
  if (!how.addend || how.addend_scale == 0) return product;
  return op_add(product, op_broadcast_to(scale_by(how.addend, how.addend_scale), product->shape));
}

const node *op_linear(const node *x, const node *weights, const node *bias) {
  op_check_rank(x, "the input", 1, MAX_RANK);
  op_check_rank(weights, "the weight", 2, 2);
  if (!op_same_size(x->graph, node_dim(x, -1), node_dim(weights, 1))) {
    raise_error(TN_ERROR_ARGUMENT, "the input is %s, but the weight %s takes %s features",
                op_describe(x), op_describe(weights), expr_string(node_dim(weights, 1)));
  }
  if (bias && !op_same_shape(x->graph, bias->shape, &(shape){1, {node_dim(weights, 0)}})) {
    raise_error(TN_ERROR_ARGUMENT, "the bias is %s, but the weight %s gives %s features",
                op_describe(bias), op_describe(weights), expr_string(node_dim(weights, 0)));
  }
  const node *product = op_matmul(x, op_move_axis(weights, 0, 1));
  return bias ? op_add(product, bias) : product;
}

/* ---- Einsum. Labels are numbered: the axes of "..." (aligned at their end), A to Z, a to z. */

enum { LETTERS = 26, FIRST_LETTER = MAX_USER_RANK, LABELS = FIRST_LETTER + 2 * LETTERS };

typedef uint64_t label_set;
#define LABEL(n) ((label_set)1 << (n))

typedef struct labels {
  int count;
  int of_axis[MAX_RANK];
} labels;

typedef struct labelled {
  const node *value;
  labels axes;
} labelled;

static _Noreturn void refuse_equation(const char *reason) {
  raise_error(TN_ERROR_ARGUMENT, "the equation %s", reason);
}

static void add_label(labels *to, int label) {
  if (to->count == MAX_RANK) refuse_equation("has too many axes in one term");
  to->of_axis[to->count++] = label;
}

static label_set set_of(const labels *axes) {
  label_set set = 0;
  for (int axis = 0; axis < axes->count; axis++) set |= LABEL(axes->of_axis[axis]);
  return set;
}

static int find_label(const labels *axes, int label) {
  int axis = 0;
  while (axis < axes->count && axes->of_axis[axis] != label) axis++;
  return axis;
}

/* Appends those of `from` that are in `wanted`. Returns how many they are. */
static int add_labels(labels *to, const labels *from, label_set wanted) {
  int before = to->count;
  for (int axis = 0; axis < from->count; axis++) {
    if (wanted & LABEL(from->of_axis[axis])) add_label(to, from->of_axis[axis]);
  }
  return to->count - before;
}

/* Reads up to a comma, an arrow or the end. "..." stands for `unnamed` axes. */
static labels read_term(const char **cursor, int unnamed) {
  labels term = {0};
  const char *at = *cursor;
  for (; *at && *at != ',' && *at != '-'; at++) {
    if (*at >= 'A' && *at <= 'Z') {
      add_label(&term, FIRST_LETTER + *at - 'A');
    } else if (*at >= 'a' && *at <= 'z') {
      add_label(&term, FIRST_LETTER + LETTERS + *at - 'a');
    } else if (strncmp(at, "...", 3) == 0) {
      for (; unnamed > 0; unnamed--) add_label(&term, FIRST_LETTER - unnamed);
      at += 2;
    } else if (*at != ' ') {
      refuse_equation("may hold only letters, commas, \"...\" and \"->\"");
    }
  }
  *cursor = at;
  return term;
}

/* The result has the axes in `order`, which names each once. */
static const node *arrange(labelled x, const labels *order) {
  permutation axes = {0};
  for (int axis = 0; axis < order->count; axis++) {
    axes.from[axis] = (uint8_t)find_label(&x.axes, order->of_axis[axis]);
  }
  return node_permute(x.value, axes);
}

/* Two axes become one, at the place of the first, that runs along their diagonal. */
static const node *take_diagonal(const node *x, int first, int second) {
  const expr *length = node_dim(x, first);
  if (!expr_is_constant(length)) {
    shape dims = shape_with(x->shape, second, graph_number(x->graph, 1));
    x = node_gather(with_length(x, second, length), second, node_iota(x->graph, &dims, first));
    return op_squeeze(x, AXIS(second));
  }
  x = op_merge_axes(op_move_axis(with_length(x, second, length), second, first + 1), first, 2);
  return node_slice(x, first, graph_number(x->graph, 0), length->constant + 1, length);
}

static labelled read_operand(const char **cursor, const node *x) {
  op_check_rank(x, "an operand", 0, MAX_USER_RANK);
  const char *start = *cursor;
  labels term = read_term(cursor, node_rank(x) - read_term(&start, 0).count);
  if (term.count != node_rank(x)) {
    raise_error(TN_ERROR_ARGUMENT, "the equation gives %d axes to %s", term.count, op_describe(x));
  }
  labelled operand = {.value = x};
  for (int axis = 0; axis < term.count; axis++) {
    int earlier = find_label(&operand.axes, term.of_axis[axis]);
    if (earlier == operand.axes.count) {
      add_label(&operand.axes, term.of_axis[axis]);
    } else {
      operand.value = take_diagonal(operand.value, earlier, operand.axes.count);
    }
  }
  return operand;
}

/* Without an arrow, the result has "..." and then the letters that appear once, in order. */
static labels read_result(const char *equation, const char *cursor, label_set used) {
  int unnamed = __builtin_popcountll(used & (LABEL(FIRST_LETTER) - 1));
  if (*cursor) {
    if (strncmp(cursor, "->", 2) != 0) refuse_equation("does not have one term for each operand");
    cursor += 2;
    labels result = read_term(&cursor, unnamed);
    label_set named = set_of(&result);
    if (*cursor || named & ~used || __builtin_popcountll(named) != result.count) {
      refuse_equation("must end in one term that names distinct axes of the operands");
    }
    return result;
  }
  labels result = {0};
  for (int label = FIRST_LETTER - unnamed; label < LABELS; label++) {
    int letter = label - FIRST_LETTER;
    int character = letter < LETTERS ? 'A' + letter : 'a' + letter - LETTERS;
    bool is_kept = letter < 0 || (used & LABEL(label) &&
                                  strchr(equation, character) == strrchr(equation, character));
    if (is_kept) add_label(&result, label);
  }
  return result;
}

static labelled sum_all_but(labelled x, label_set kept) {
  labelled result = {0};
  add_labels(&result.axes, &x.axes, kept);
  axis_set summed = 0;
  for (int axis = 0; axis < x.axes.count; axis++) {
    if (!(kept & LABEL(x.axes.of_axis[axis]))) summed |= AXIS(axis);
  }
  result.value = summed ? op_squeeze(node_reduce(x.value, ALU_ADD, summed), summed) : x.value;
  return result;
}

static void broadcast_shared_axes(labelled *left, labelled *right) {
  shape left_dims = *left->value->shape;
  shape right_dims = *right->value->shape;
  for (int axis = 0; axis < left_dims.rank; axis++) {
    int other = find_label(&right->axes, left->axes.of_axis[axis]);
    if (other == right->axes.count) continue;
    shape common = op_broadcast_shapes(left->value->graph, &(shape){1, {left_dims.dims[axis]}},
                                       &(shape){1, {right_dims.dims[other]}});
    left_dims.dims[axis] = right_dims.dims[other] = common.dims[0];
  }
  left->value = op_broadcast_to(left->value, &left_dims);
  right->value = op_broadcast_to(right->value, &right_dims);
}

/* The product, summed over every axis that is not needed later. */
static labelled multiply_pair(labelled left, labelled right, label_set needed) {
  label_set shared = set_of(&left.axes) & set_of(&right.axes);
  left = sum_all_but(left, needed | shared);
  right = sum_all_but(right, needed | shared);
  broadcast_shared_axes(&left, &right);
  labelled product = {0};
  contraction_axes axes = {.batch = add_labels(&product.axes, &left.axes, shared & needed)};
  labels right_order = product.axes;
  axes.rows = add_labels(&product.axes, &left.axes, ~shared);
  labels left_order = product.axes;
  axes.depth = add_labels(&left_order, &left.axes, shared & ~needed);
  add_labels(&right_order, &left.axes, shared & ~needed);
  axes.columns = add_labels(&right_order, &right.axes, ~shared);
  add_labels(&product.axes, &right.axes, ~shared);
  const node *a = arrange(left, &left_order);
  const node *b = arrange(right, &right_order);
  if (axes.depth > 0) {
    product.value = node_contract(a, b, axes, a->dtype);
  } else {
    product.value = op_multiply(op_unsqueeze(a, op_axes_from(node_rank(a), product.axes.count)),
                                op_unsqueeze(b, op_axes_from(axes.batch, node_rank(a))));
  }
  return product;
}

const node *op_einsum(const char *equation, const node *const *operands, int count) {
  arena *memory = operands[0]->graph->memory;
  labelled *terms = NEW_ARRAY(memory, labelled, count);
  const char *cursor = equation;
  label_set used = 0;
  for (int i = 0; i < count; i++) {
    if (i > 0 && *cursor++ != ',') refuse_equation("does not have one term for each operand");
    terms[i] = read_operand(&cursor, operands[i]);
    used |= set_of(&terms[i].axes);
  }
  labels result = read_result(equation, cursor, used);
  label_set *needed_after = NEW_ARRAY(memory, label_set, count);
  needed_after[count - 1] = set_of(&result);
  for (int i = count - 1; i > 0; i--)
    needed_after[i - 1] = needed_after[i] | set_of(&terms[i].axes);
  labelled product = terms[0];
  for (int i = 1; i < count; i++) product = multiply_pair(product, terms[i], needed_after[i]);
  return arrange(sum_all_but(product, set_of(&result)), &result);
}
