/* Views, parts and indexing: the operations that move elements. */
#include "eval/ops_support.h"
#include "eval/store.h"
#include "ops/indexing.h"
#include "ops/losses.h"

/* An axis of the first operand, and a number. */
typedef struct along {
  int axis;
  int64_t number;
} along;

static int axis_of(const operation *call) {
  return op_axis(((const along *)call->arguments)->axis, node_rank(call->operands[0]));
}

static int64_t number_of(const operation *call) {
  return ((const along *)call->arguments)->number;
}

/* ---- Views */

/* The user's shape, in which -1 may stand. */
static shape open_shape(const operation *call) {
  const tn_shape *given = call->arguments;
  tn_shape closed = *given;
  for (int axis = 0; axis < smaller(given->rank, TN_MAX_RANK); axis++) {
    if (given->dims[axis] == -1) closed.dims[axis] = 1;
  }
  shape dims = operation_shape(call, &closed);
  for (int axis = 0; axis < dims.rank; axis++) {
    if (given->dims[axis] == -1) dims.dims[axis] = graph_number(call->graph, -1);
  }
  return dims;
}

static const node *build_reshape(const operation *call) {
  shape dims = open_shape(call);
  return op_reshape_inferring(call->operands[0], &dims, false);
}

tn_tensor *tn_reshape(tn_tensor *x, tn_shape shape) {
  return operate("reshape", TN_LIST(x), build_reshape, &shape);
}

static const node *build_expand(const operation *call) {
  const node *x = call->operands[0];
  shape dims = open_shape(call);
  for (int axis = 0; axis < dims.rank; axis++) {
    if (!expr_is(dims.dims[axis], -1)) continue;
    if (dims.rank - axis > node_rank(x)) {
      raise_error(TN_ERROR_ARGUMENT, "axis %d is new to %s, so its length cannot be -1", axis,
                  op_describe(x));
    }
    dims.dims[axis] = node_dim(x, axis - dims.rank);
  }
  return op_broadcast_to(x, &dims);
}

tn_tensor *tn_expand(tn_tensor *x, tn_shape shape) {
  return operate("expand", TN_LIST(x), build_expand, &shape);
}

static const node *build_flatten(const operation *call) {
  const node *x = call->operands[0];
  int first = op_axis(((const along *)call->arguments)->axis, (int)larger(node_rank(x), 1));
  return op_merge_axes(x, first, node_rank(x) - first);
}

tn_tensor *tn_flatten(tn_tensor *x, int first_axis) {
  return operate("flatten", TN_LIST(x), build_flatten, &(along){.axis = first_axis});
}

static const node *build_squeeze(const operation *call) {
  return op_squeeze(call->operands[0], AXIS(axis_of(call)));
}

tn_tensor *tn_squeeze(tn_tensor *x, int axis) {
  return operate("squeeze", TN_LIST(x), build_squeeze, &(along){.axis = axis});
}

static const node *build_unsqueeze(const operation *call) {
  const node *x = call->operands[0];
  return op_unsqueeze(x, AXIS(op_axis(*(const int *)call->arguments, node_rank(x) + 1)));
}

tn_tensor *tn_unsqueeze(tn_tensor *x, int axis) {
  return operate("unsqueeze", TN_LIST(x), build_unsqueeze, &axis);
}

static const node *build_transpose(const operation *call) {
  const node *x = call->operands[0];
  int one = axis_of(call);
  int other = op_axis(number_of(call), node_rank(x));
  permutation order = permutation_identity(node_rank(x));
  order.from[one] = (uint8_t)other;
  order.from[other] = (uint8_t)one;
  return node_permute(x, order);
}

tn_tensor *tn_transpose(tn_tensor *x, int axis, int other_axis) {
  return operate("transpose", TN_LIST(x), build_transpose, &(along){axis, other_axis});
}

static const node *build_permute(const operation *call) {
  int64_t storage[TN_MAX_RANK];
  return op_transpose(call->operands[0], listed_axes(call->arguments, storage));
}

tn_tensor *tn_permute(tn_tensor *x, tn_axes order) {
  return operate("permute", TN_LIST(x), build_permute, &order);
}

static const node *build_flip(const operation *call) {
  return op_flip(call->operands[0], axis_of(call));
}

tn_tensor *tn_flip(tn_tensor *x, int axis) {
  return operate("flip", TN_LIST(x), build_flip, &(along){.axis = axis});
}

static const node *build_tile(const operation *call) {
  return op_tile(call->operands[0], axis_of(call), operation_size(call, number_of(call)));
}

tn_tensor *tn_tile(tn_tensor *x, int axis, int64_t repeats) {
  return operate("tile", TN_LIST(x), build_tile, &(along){axis, repeats});
}

typedef struct pad_arguments {
  int axis;
  tn_pad_options options;
} pad_arguments;

static const node *build_pad(const operation *call) {
  static const pad_mode modes[] = {[TN_PAD_CONSTANT] = PAD_CONSTANT,
                                   [TN_PAD_REFLECT] = PAD_REFLECT,
                                   [TN_PAD_EDGE] = PAD_EDGE,
                                   [TN_PAD_WRAP] = PAD_WRAP};
  const pad_arguments *given = call->arguments;
  const node *x = call->operands[0];
  require_choice((int)given->options.mode, TN_PAD_WRAP, "padding mode");
  padding how = {operation_offset(call, given->options.before),
                 operation_offset(call, given->options.after), modes[given->options.mode],
                 op_number(x, given->options.value)};
  return op_pad(x, given->axis, how);
}

tn_tensor *tn_pad(tn_tensor *x, int axis, tn_pad_options options) {
  return operate("pad", TN_LIST(x), build_pad, &(pad_arguments){axis, options});
}

/* ---- Parts */

/* Rows cut from stored data are as a rule one batch of many. With the first of them as a run-time
 * number, all the batches share a program. `part` is the first operand, or a slice of it. */
static const node *at_any_start(const operation *call, const node *part) {
  const node *x = call->operands[0];
  bool is_rows = part != x && part->as.slice.axis == 0 && !expr_is(node_dim(part, 0), 0);
  bool is_data = x->op != OP_MARK && history_value(&call->context->tensors->nodes, x);
  if (!is_rows || !is_data || !expr_is_constant(part->as.slice.start)) return part;
  const node *start = operation_integer(call, part->as.slice.start->constant);
  if (start->op == OP_LITERAL) return part;
  const node *step = op_size(call->graph, graph_number(call->graph, part->as.slice.step));
  return op_gather(x, 0, op_range(start, step, node_dim(part, 0)));
}

typedef struct slice_arguments {
  int axis;
  int64_t start, end, step;
} slice_arguments;

static const node *build_slice(const operation *call) {
  const slice_arguments *given = call->arguments;
  slicing range = {operation_offset(call, given->start), operation_offset(call, given->end),
                   given->step};
  const node *x = call->operands[0];
  const expr *length = node_dim(x, op_axis(given->axis, node_rank(x)));
  /* Going backwards from before the start, ONNX takes the first element, and Python none. */
  bool may_start_outside = given->step < 0 && range.start->bounds.max < 0;
  if (may_start_outside &&
      !graph_require(call->graph, expr_nonnegative(expr_add(range.start, length)))) {
    range.start = range.end = graph_number(call->graph, 0);
  }
  return at_any_start(call, op_slice(x, given->axis, range));
}

tn_tensor *tn_slice(tn_tensor *x, int axis, int64_t start, int64_t end, int64_t step) {
  return operate("slice", TN_LIST(x), build_slice, &(slice_arguments){axis, start, end, step});
}

static const node *build_select(const operation *call) {
  int axis = axis_of(call);
  const node *part = op_pick(call->operands[0], axis, operation_offset(call, number_of(call)));
  return op_squeeze(at_any_start(call, part), AXIS(axis));
}

tn_tensor *tn_select(tn_tensor *x, int axis, int64_t index) {
  return operate("select", TN_LIST(x), build_select, &(along){axis, index});
}

typedef struct joining {
  const node *(*join)(const node *const *pieces, int count, int64_t axis);
  int axis;
} joining;

static const node *build_join(const operation *call) {
  const joining *how = call->arguments;
  const node **pieces = NEW_ARRAY(call->scratch, const node *, call->operand_count);
  for (int i = 0; i < call->operand_count; i++) pieces[i] = call->operands[i];
  op_promote(pieces, call->operand_count);
  return how->join(pieces, call->operand_count, how->axis);
}

tn_tensor *tn_concat(tn_list parts, int axis) {
  return operate("concat", parts, build_join, &(joining){op_concat, axis});
}

tn_tensor *tn_stack(tn_list parts, int axis) {
  return operate("stack", parts, build_join, &(joining){op_stack, axis});
}

typedef struct splitting {
  int axis;
  const int64_t *lengths;
} splitting;

static const node *build_split(const operation *call) {
  const splitting *how = call->arguments;
  const node *x = call->operands[0];
  int axis = op_axis(how->axis, node_rank(x));
  const expr *count = graph_number(call->graph, call->result_count);
  expr_list lengths = {0};
  for (int i = 0; i < call->result_count; i++) {
    PUSH(call->scratch, lengths,
         how->lengths ? operation_size(call, how->lengths[i])
                      : node_dim(op_split_axis(x, axis, count), axis + 1));
  }
  node_list parts = op_split(x, axis, lengths);
  for (int i = 1; i < parts.count; i++) call->results[i] = parts.items[i];
  return parts.items[0];
}

void tn_split(tn_tensor *x, int axis, int count, const int64_t *lengths, tn_tensor **parts) {
  if (count < 1 || !parts) {
    tensor_failure(tn_context_of(x), TN_ERROR_ARGUMENT, "split: there is no room for any part");
    return;
  }
  operation_request request = {.name = "split",
                               .operands = TN_LIST(x),
                               .body = build_split,
                               .arguments = &(splitting){axis, lengths}};
  operate_many(&request, parts, count);
}

/* ---- Indexing */

static const node *build_take(const operation *call) {
  return op_gather(call->operands[0], axis_of(call), call->operands[1]);
}

tn_tensor *tn_take(tn_tensor *x, int axis, tn_tensor *indices) {
  return operate("take", TN_LIST(x, indices), build_take, &(along){.axis = axis});
}

static const node *build_gather(const operation *call) {
  return op_gather_elements(call->operands[0], axis_of(call), call->operands[1]);
}

tn_tensor *tn_gather(tn_tensor *x, int axis, tn_tensor *indices) {
  return operate("gather", TN_LIST(x, indices), build_gather, &(along){.axis = axis});
}

typedef struct scattering {
  int axis;
  bool adds;
} scattering;

static const node *build_scatter(const operation *call) {
  const scattering *how = call->arguments;
  require_same_dtype(call->operands[0], call->operands[2]);
  return op_scatter(call->operands[0], how->axis, call->operands[1], call->operands[2], how->adds);
}

tn_tensor *tn_scatter(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *updates) {
  return operate("scatter", TN_LIST(x, indices, updates), build_scatter,
                 &(scattering){axis, false});
}

tn_tensor *tn_scatter_add(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *updates) {
  return operate("scatter_add", TN_LIST(x, indices, updates), build_scatter,
                 &(scattering){axis, true});
}

typedef struct marking {
  int64_t classes;
  tn_dtype dtype;
} marking;

static const node *build_one_hot(const operation *call) {
  const marking *how = call->arguments;
  const node *marks = op_mark_classes(call->operands[0], operation_size(call, how->classes));
  return op_cast(marks, require_dtype(how->dtype));
}

tn_tensor *tn_one_hot(tn_tensor *indices, int64_t classes, tn_dtype dtype) {
  return operate("one_hot", TN_LIST(indices), build_one_hot, &(marking){classes, dtype});
}

typedef struct triangle {
  int64_t diagonal;
  bool is_upper;
} triangle;

static const node *build_triangle(const operation *call) {
  const triangle *how = call->arguments;
  const node *diagonal = op_size(call->graph, operation_offset(call, how->diagonal));
  return op_triangle(call->operands[0], diagonal, how->is_upper);
}

tn_tensor *tn_lower_triangle(tn_tensor *x, int64_t diagonal) {
  return operate("lower_triangle", TN_LIST(x), build_triangle, &(triangle){diagonal, false});
}

tn_tensor *tn_upper_triangle(tn_tensor *x, int64_t diagonal) {
  return operate("upper_triangle", TN_LIST(x), build_triangle, &(triangle){diagonal, true});
}
