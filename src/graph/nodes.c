/* The constructors of nodes, each with its shape rule. */
#include "graph/intern.h"

#define MAKE(owner, code, type, dims, ...) \
  node_intern(                             \
      &(node){.graph = (owner), .op = (code), .dtype = (type), .shape = (dims), __VA_ARGS__})

/* A node with the dtype of its one input. */
#define MAKE_FROM(x, code, dims, ...) \
  MAKE((x)->graph, code, (x)->dtype, dims, .input_count = 1, .inputs = &(x), __VA_ARGS__)

static const char *describe(const node *x) {
  arena *memory = x->graph->memory;
  return format_string(memory, "%s%s", tn_dtype_name(x->dtype), shape_string(memory, x->shape));
}

static void check_pair(bool holds, const char *operation, const node *a, const node *b) {
  if (holds) return;
  raise_error(TN_ERROR_ARGUMENT, "%s cannot take %s with %s", operation, describe(a), describe(b));
}

static void check_shape(bool holds, const char *operation, const node *x, const shape *dims) {
  if (holds) return;
  raise_error(TN_ERROR_ARGUMENT, "cannot %s %s to %s", operation, describe(x),
              shape_string(x->graph->memory, dims));
}

static void check_dtype(const node *x, int families, const char *operation) {
  if (dtype_is(x->dtype, families)) return;
  raise_error(TN_ERROR_ARGUMENT, "%s does not take %s", operation, tn_dtype_name(x->dtype));
}

static void check_axis(const node *x, int axis) {
  if (axis >= 0 && axis < node_rank(x)) return;
  raise_error(TN_ERROR_ARGUMENT, "%s has no axis %d", describe(x), axis);
}

static bool agree_but_on(const node *a, const node *b, int axis) {
  if (node_rank(a) != node_rank(b)) return false;
  shape changed = shape_with(a->shape, axis, node_dim(b, axis));
  return shape_equal(&changed, b->shape);
}

/* ---- Sources */

const node *node_input(graph *owner, int number, tn_dtype dtype, const shape *dims) {
  return MAKE(owner, OP_INPUT, dtype, dims, .as.number = number);
}

const node *node_weight(graph *owner, const weight *data, tn_dtype dtype, const shape *dims) {
  ENSURE(expr_is(expr_times(shape_size(owner->exprs, dims), dtype_bytes(dtype)),
                 (int64_t)data->size_bytes));
  return MAKE(owner, OP_WEIGHT, dtype, dims, .as.weight = data);
}

const node *node_prepared(graph *owner, int number, tn_dtype dtype, const shape *dims) {
  return MAKE(owner, OP_PREPARED, dtype, dims, .as.number = number);
}

const node *node_literal(graph *owner, tn_dtype dtype, scalar value, const shape *dims) {
  return MAKE(owner, OP_LITERAL, dtype, dims, .as.literal = value);
}

const node *node_like(const node *model, double value) {
  return node_literal(model->graph, model->dtype, scalar_of_real(model->dtype, value),
                      model->shape);
}

const node *node_size(graph *owner, const expr *size, const shape *dims) {
  if (!expr_is_constant(size)) return MAKE(owner, OP_SIZE, TN_I64, dims, .as.size = size);
  return node_literal(owner, TN_I64, (scalar){.integer = size->constant}, dims);
}

const node *node_iota(graph *owner, const shape *dims, int axis) {
  ENSURE(axis >= 0 && axis < dims->rank);
  return MAKE(owner, OP_IOTA, TN_I64, dims, .as.axis = axis);
}

/* ---- Elementwise */

const node *node_alu(alu_op alu, const node *const *operands) {
  const alu_description *about = &alu_ops[alu];
  ENSURE(about->operand_count <= 3);
  const node *last = operands[about->operand_count - 1];
  for (int i = 0; i < about->operand_count; i++) {
    tn_dtype wanted = alu == ALU_WHERE && i == 0 ? TN_BOOL : last->dtype;
    check_pair(operands[i]->shape == last->shape && operands[i]->dtype == wanted, about->name,
               operands[i], last);
  }
  check_dtype(last, about->dtypes, about->name);
  return MAKE(last->graph, OP_ALU, about->traits & COMPARES ? TN_BOOL : last->dtype, last->shape,
              .input_count = about->operand_count, .inputs = operands, .as.alu = alu);
}

const node *node_unary(alu_op alu, const node *x) {
  ENSURE(alu_ops[alu].operand_count == 1);
  return node_alu(alu, (const node *[]){x, x, x});
}

const node *node_binary(alu_op alu, const node *a, const node *b) {
  ENSURE(alu_ops[alu].operand_count == 2);
  return node_alu(alu, (const node *[]){a, b, b});
}

const node *node_where(const node *condition, const node *a, const node *b) {
  return node_alu(ALU_WHERE, (const node *[]){condition, a, b});
}

const node *node_cast(const node *x, tn_dtype dtype) {
  if (dtype == x->dtype) return x;
  return MAKE(x->graph, OP_CAST, dtype, x->shape, .input_count = 1, .inputs = &x);
}

const node *node_bitcast(const node *x, tn_dtype dtype) {
  if (dtype == x->dtype) return x;
  if (dtype_bytes(dtype) != dtype_bytes(x->dtype) || dtype == TN_BOOL || x->dtype == TN_BOOL) {
    raise_error(TN_ERROR_ARGUMENT, "cannot read the bits of %s as %s", tn_dtype_name(x->dtype),
                tn_dtype_name(dtype));
  }
  return MAKE(x->graph, OP_BITCAST, dtype, x->shape, .input_count = 1, .inputs = &x);
}

const node *node_barrier(const node *x) {
  return x->op == OP_BARRIER ? x : MAKE_FROM(x, OP_BARRIER, x->shape, .id = 0);
}

const node *node_keep(const node *x) {
  return MAKE_FROM(x, OP_BARRIER, x->shape, .as.is_kept = true);
}

/* ---- Views */

const node *node_reshape(const node *x, const shape *dims) {
  if (shape_equal(x->shape, dims)) return x;
  const expr *same_count = expr_equal(node_element_count(x), shape_size(x->graph->exprs, dims));
  check_shape(graph_require(x->graph, same_count), "reshape", x, dims);
  return MAKE_FROM(x, OP_RESHAPE, dims, .id = 0);
}

const node *node_permute(const node *x, permutation order) {
  axis_set seen = 0;
  for (int axis = 0; axis < node_rank(x); axis++) {
    check_axis(x, order.from[axis]);
    if (seen & AXIS(order.from[axis])) {
      raise_error(TN_ERROR_ARGUMENT, "a permutation names axis %d twice", order.from[axis]);
    }
    seen |= AXIS(order.from[axis]);
  }
  if (permutation_is_identity(order, node_rank(x))) return x;
  shape dims = shape_permuted(x->shape, order);
  return MAKE_FROM(x, OP_PERMUTE, &dims, .as.order = order);
}

const node *node_expand(const node *x, const shape *dims) {
  if (shape_equal(x->shape, dims)) return x;
  check_shape(dims->rank == node_rank(x), "expand", x, dims);
  for (int axis = 0; axis < dims->rank; axis++) {
    const expr *dim = node_dim(x, axis);
    check_shape(dim == dims->dims[axis] || expr_is(dim, 1), "expand", x, dims);
  }
  return MAKE_FROM(x, OP_EXPAND, dims, .id = 0);
}

const node *node_slice(const node *x, int axis, const expr *start, int64_t step,
                       const expr *count) {
  check_axis(x, axis);
  ENSURE(step != 0);
  if (expr_is(count, 1)) step = 1;
  if (expr_is(start, 0) && step == 1 && count == node_dim(x, axis)) return x;
  shape dims = shape_with(x->shape, axis, count);
  return MAKE_FROM(x, OP_SLICE, &dims, .as.slice = {axis, step, start});
}

const node *node_conform(const node *x, const shape *dims) {
  const node *original = x;
  check_shape(dims->rank == node_rank(x), "match", original, dims);
  for (int axis = 0; axis < dims->rank; axis++) {
    const expr *same = expr_equal(node_dim(x, axis), dims->dims[axis]);
    check_shape(graph_require(x->graph, same), "match", original, dims);
    x = node_slice(x, axis, graph_number(x->graph, 0), 1, dims->dims[axis]);
  }
  return x;
}

/* The number of whole windows along an axis, which must hold at least one. */
static const expr *count_windows(const node *x, int axis, window taps) {
  if (taps.length < 1 || taps.stride < 1 || taps.dilation < 1) {
    raise_error(TN_ERROR_ARGUMENT, "a window's length, stride and dilation must be positive");
  }
  const expr *reach = expr_times(graph_number(x->graph, taps.length - 1), taps.dilation);
  const expr *last_start = expr_sub(node_dim(x, axis), expr_plus(reach, 1));
  if (!graph_require(x->graph, expr_nonnegative(last_start))) {
    raise_error(TN_ERROR_ARGUMENT, "a window that spans %s does not fit axis %d of %s",
                expr_string(expr_plus(reach, 1)), axis, describe(x));
  }
  return expr_plus(expr_over(last_start, taps.stride), 1);
}

const node *node_window(const node *x, int axis, window taps) {
  check_axis(x, axis);
  shape dims = shape_with(x->shape, axis, count_windows(x, axis, taps));
  shape_append(&dims, graph_number(x->graph, taps.length));
  return MAKE_FROM(x, OP_WINDOW, &dims, .as.window = {axis, taps.stride, taps.dilation});
}

const node *node_unpack(const node *x, int batch, const expr *columns) {
  ENSURE(batch >= 0 && batch + 2 <= node_rank(x) && expr_is_constant(node_dim(x, -1)));
  ENSURE(node_dim(x, batch) == expr_ceil_div(columns, node_dim(x, -1)));
  shape dims = shape_part(x->shape, 0, batch);
  shape_extend(&dims, x->shape, batch + 1, node_rank(x) - batch - 2);
  shape_append(&dims, columns);
  return MAKE_FROM(x, OP_UNPACK, &dims, .as.axis = batch);
}

/* ---- Selections */

const node *node_pad(const node *x, int axis, const expr *before, const expr *after, scalar value) {
  check_axis(x, axis);
  if (expr_is(before, 0) && expr_is(after, 0)) return x;
  if (!graph_require(x->graph, expr_both(expr_nonnegative(before), expr_nonnegative(after)))) {
    raise_error(TN_ERROR_ARGUMENT, "cannot pad by %s and %s", expr_string(before),
                expr_string(after));
  }
  shape dims = shape_with(x->shape, axis, expr_add(node_dim(x, axis), expr_add(before, after)));
  return MAKE_FROM(x, OP_PAD, &dims, .as.pad = {axis, before, value});
}

const node *node_concat(const node *const *pieces, int count, int axis) {
  ENSURE(count > 0);
  const node *first = pieces[0];
  check_axis(first, axis);
  if (count == 1) return first;
  shape dims = *first->shape;
  for (int i = 1; i < count; i++) {
    check_pair(pieces[i]->dtype == first->dtype && agree_but_on(first, pieces[i], axis), "concat",
               first, pieces[i]);
    dims.dims[axis] = expr_add(dims.dims[axis], node_dim(pieces[i], axis));
  }
  return MAKE(first->graph, OP_CONCAT, first->dtype, &dims, .input_count = count, .inputs = pieces,
              .as.axis = axis);
}

const node *node_gather(const node *x, int axis, const node *indices) {
  check_axis(x, axis);
  check_pair(dtype_is(indices->dtype, SIGNED) && agree_but_on(x, indices, axis), "gather", x,
             indices);
  return MAKE(x->graph, OP_GATHER, x->dtype, indices->shape, .input_count = 2,
              .inputs = (const node *[]){x, indices}, .as.axis = axis);
}

/* ---- Anchors */

static void check_reducer(const node *x, alu_op alu) {
  ENSURE(alu == ALU_ADD || alu == ALU_MUL || alu == ALU_MAX || alu == ALU_MIN);
  check_dtype(x, alu_ops[alu].dtypes, alu_ops[alu].name);
}

const node *node_reduce(const node *x, alu_op alu, axis_set axes) {
  check_reducer(x, alu);
  ENSURE(axes < AXIS(node_rank(x)));
  shape dims = *x->shape;
  for (int axis = 0; axis < dims.rank; axis++) {
    if (expr_is(dims.dims[axis], 1)) axes &= ~AXIS(axis);
    if (axes & AXIS(axis)) dims.dims[axis] = graph_number(x->graph, 1);
  }
  return axes ? MAKE_FROM(x, OP_REDUCE, &dims, .as.reduce = {alu, axes}) : x;
}

const node *node_scan(const node *x, alu_op alu, int axis) {
  check_reducer(x, alu);
  check_axis(x, axis);
  if (expr_is(node_dim(x, axis), 1)) return x;
  return MAKE_FROM(x, OP_SCAN, x->shape, .as.scan = {alu, axis});
}

const node *node_sort(const node *x, int axis, bool descending) {
  check_dtype(x, NUMERIC, "sort");
  check_axis(x, axis);
  return MAKE(x->graph, OP_SORT, TN_I64, x->shape, .input_count = 1, .inputs = &x,
              .as.sort = {axis, descending});
}

static const node *make_scatter(const node *x, const node *indices, const node *updates,
                                attributes as) {
  check_axis(x, as.scatter.axis);
  check_pair(dtype_is(indices->dtype, SIGNED) && agree_but_on(x, indices, as.scatter.axis),
             "scatter", x, indices);
  check_pair(updates->shape == indices->shape, "scatter", indices, updates);
  check_pair(updates->dtype == x->dtype, "scatter", x, updates);
  tn_dtype wide = as.scatter.adds ? dtype_widened(x->dtype) : x->dtype;
  const node *inputs[] = {node_cast(x, wide), indices, node_cast(updates, wide)};
  return node_cast(
      MAKE(x->graph, OP_SCATTER, wide, x->shape, .input_count = 3, .inputs = inputs, .as = as),
      x->dtype);
}

const node *node_scatter_by(alu_op by, const node *x, int axis, const node *indices,
                            const node *updates) {
  check_dtype(x, alu_ops[by].dtypes, "scatter");
  return make_scatter(x, indices, updates, (attributes){.scatter = {axis, true, by}});
}

const node *node_scatter(const node *x, int axis, const node *indices, const node *updates,
                         bool adds) {
  if (adds) return node_scatter_by(ALU_ADD, x, axis, indices, updates);
  return make_scatter(x, indices, updates, (attributes){.scatter = {.axis = axis}});
}

static bool is_result_of(tn_dtype result, tn_dtype operand) {
  return result == operand || result == dtype_widened(operand);
}

static bool is_sum_of(tn_dtype result, tn_dtype operand) {
  bool is_small = operand == TN_I8 || operand == TN_U8 || operand == TN_I16;
  return is_result_of(result, operand) || (result == TN_I32 && is_small);
}

const node *node_contract(const node *left, const node *right, contraction_axes axes,
                          tn_dtype result) {
  check_dtype(left, NUMERIC, "a product");
  ENSURE(node_rank(left) == axes.batch + axes.rows + axes.depth);
  ENSURE(node_rank(right) == axes.batch + axes.depth + axes.columns);
  shape expected = shape_part(left->shape, 0, axes.batch);
  shape_extend(&expected, left->shape, axes.batch + axes.rows, axes.depth);
  shape_extend(&expected, right->shape, axes.batch + axes.depth, axes.columns);
  check_pair(is_sum_of(result, right->dtype) && shape_equal(&expected, right->shape), "a product",
             left, right);
  ENSURE(is_sum_of(result, left->dtype));
  shape dims = shape_part(left->shape, 0, axes.batch + axes.rows);
  shape_extend(&dims, right->shape, axes.batch + axes.depth, axes.columns);
  return MAKE(left->graph, OP_CONTRACT, result, &dims, .input_count = 2,
              .inputs = (const node *[]){left, right}, .as.contract = axes);
}

const node *node_convolve(const node *x, const node *filters, convolution how) {
  int spatial = node_rank(x) - 2;
  check_dtype(x, NUMERIC, "a convolution");
  check_pair(x->dtype == filters->dtype && node_rank(filters) == node_rank(x) && spatial >= 1 &&
                 spatial <= MAX_SPATIAL_RANK && shape_is_constant(filters->shape),
             "a convolution", x, filters);
  const expr *outputs = node_dim(filters, 0);
  if (how.groups < 1 || outputs->constant % how.groups != 0 ||
      node_dim(x, 1) != expr_times(node_dim(filters, 1), how.groups)) {
    raise_error(TN_ERROR_ARGUMENT, "a convolution in %d group(s) cannot take %s with filters %s",
                how.groups, describe(x), describe(filters));
  }
  shape dims = shape_with(x->shape, 1, outputs);
  for (int i = 0; i < MAX_SPATIAL_RANK; i++) {
    if (i >= spatial) {
      how.strides[i] = how.dilations[i] = 1;
      continue;
    }
    window taps = {node_dim(filters, 2 + i)->constant, how.strides[i], how.dilations[i]};
    dims.dims[2 + i] = count_windows(x, 2 + i, taps);
  }
  return MAKE(x->graph, OP_CONVOLVE, x->dtype, &dims, .input_count = 2,
              .inputs = (const node *[]){x, filters}, .as.convolve = how);
}

/* Returns the shape of the result. */
static shape check_attention(const node *const *inputs) {
  const node *queries = inputs[QUERIES];
  const node *keys = inputs[KEYS];
  const node *values = inputs[VALUES];
  int last = node_rank(queries) - 1;
  check_dtype(queries, FLOATING, "attention");
  check_pair(last >= 1 && keys->dtype == queries->dtype && agree_but_on(queries, keys, last - 1),
             "attention", queries, keys);
  check_pair(values->dtype == keys->dtype && agree_but_on(keys, values, last), "attention", keys,
             values);
  shape scores = shape_with(queries->shape, last, node_dim(keys, -2));
  for (int i = SCORE_BIAS; i <= SCORE_KEEP; i++) {
    tn_dtype dtype = inputs[i]->dtype;
    bool suits = i == SCORE_KEEP ? dtype == TN_BOOL : is_result_of(dtype, queries->dtype);
    check_pair(suits && shape_equal(inputs[i]->shape, &scores), "attention", queries, inputs[i]);
  }
  return shape_with(queries->shape, last, node_dim(values, -1));
}

const node *node_attention(const node *const inputs[ATTENTION_INPUTS], attention how,
                           tn_dtype result) {
  shape dims = check_attention(inputs);
  ENSURE(is_result_of(result, inputs[QUERIES]->dtype));
  return MAKE(inputs[QUERIES]->graph, OP_ATTENTION, result, &dims, .input_count = ATTENTION_INPUTS,
              .inputs = inputs, .as.attention = how);
}

const node *node_attention_part(const node *const *inputs, attention_part which, double scale) {
  shape dims = check_attention(inputs);
  const node *bias = inputs[SCORE_BIAS];
  int last = dims.rank - 1;
  ENSURE(bias->dtype == dtype_widened(inputs[QUERIES]->dtype));
  ENSURE(which != PART_LOG_TOTAL || expr_is(dims.dims[last], 1));
  if (which == PART_SLOPE_SUM) {
    for (int i = QUERIES; i <= KEYS; i++) {
      const node *factor = inputs[SLOPE_LEFT + i];
      ENSURE(factor->dtype == inputs[i]->dtype && agree_but_on(factor, inputs[i], last));
    }
    ENSURE(node_dim(inputs[SLOPE_LEFT], -1) == node_dim(inputs[SLOPE_RIGHT], -1));
    ENSURE(inputs[SLOPE_OFFSET]->shape == bias->shape &&
           inputs[SLOPE_OFFSET]->dtype == bias->dtype);
  }
  return MAKE(bias->graph, OP_ATTENTION_PART, bias->dtype, &dims, .inputs = inputs,
              .input_count = which == PART_SLOPE_SUM ? SLOPE_INPUTS : ATTENTION_INPUTS,
              .as.part = {scale, which});
}

const node *node_custom(graph *owner, const custom_kernel *kernel, node_list inputs, tn_dtype dtype,
                        const shape *dims) {
  return MAKE(owner, OP_CUSTOM, dtype, dims, .input_count = inputs.count, .inputs = inputs.items,
              .as.custom = kernel);
}

const node *node_collective(const node *x, participation part) {
  ENSURE(!collective_reduces(part.how) || dtype_bytes(x->dtype) >= 4);
  shape dims = *x->shape;
  if (part.how.kind == ALL_GATHER) dims.dims[0] = expr_times(dims.dims[0], part.place.size);
  if (part.how.kind == REDUCE_SCATTER) {
    ENSURE(part.how.by == ALU_ADD && expr_is(dims.dims[0], part.place.size));
    dims.dims[0] = graph_number(x->graph, 1);
  }
  return MAKE_FROM(x, OP_COLLECTIVE, &dims, .as.collective = part);
}
