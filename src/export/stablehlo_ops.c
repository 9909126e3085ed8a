/* Nodes as StableHLO operations, in MLIR's text form. All shapes are constant. */
#include <inttypes.h>

#include "export/stablehlo.h"
#include "graph/origin.h"

typedef struct hlo_value {
  const char *name;
  tn_dtype dtype;
  shape dims;
} hlo_value;

typedef struct numbers {
  int count;
  int64_t items[MAX_RANK];
} numbers;

/* ---- Spelling */

const char *hlo_type(arena *memory, tn_dtype dtype, const shape *dims) {
  text out = {.memory = memory};
  const char *name = tn_dtype_name(dtype);
  text_append(&out, "tensor<");
  for (int n = 0; n < dims->rank; n++) text_print(&out, "%" PRId64 "x", dims->dims[n]->constant);
  if (dtype_is(dtype, UNSIGNED)) name = format_string(memory, "ui%s", name + 1);
  text_print(&out, "%s>", dtype == TN_BOOL ? "i1" : name);
  return text_string(&out);
}

static const char *type_of(const hlo_writer *to, hlo_value x) {
  return hlo_type(to->out->memory, x.dtype, &x.dims);
}

static numbers counting(int first, int count) {
  numbers made = {.count = count};
  for (int n = 0; n < count; n++) made.items[n] = first + n;
  return made;
}

static numbers all_of(int count, int64_t number) {
  numbers made = {.count = count};
  for (int n = 0; n < count; n++) made.items[n] = number;
  return made;
}

static numbers with(numbers list, int place, int64_t number) {
  list.items[place] = number;
  return list;
}

static numbers axes_in(axis_set chosen, int rank) {
  numbers made = {0};
  for (int axis = 0; axis < rank; axis++) {
    if (chosen & AXIS(axis)) made.items[made.count++] = axis;
  }
  return made;
}

static const char *joined(const hlo_writer *to, numbers list) {
  text out = {.memory = to->out->memory};
  for (int n = 0; n < list.count; n++) text_print(&out, "%s%" PRId64, n ? ", " : "", list.items[n]);
  return text_string(&out);
}

static int64_t length_of(const node *x, int axis) {
  return node_dim(x, axis)->constant;
}

static hlo_value value_of(const hlo_writer *to, const node *x) {
  return (hlo_value){to->names[x->id], x->dtype, *x->shape};
}

static hlo_value reshaped_like(hlo_value x, const shape *dims) {
  return (hlo_value){NULL, x.dtype, *dims};
}

/* Starts "%n = ", and returns `result` with that name. */
static hlo_value begin(hlo_writer *to, hlo_value result) {
  result.name = format_string(to->out->memory, "%%%d", to->count++);
  text_print(to->out, "%s = ", result.name);
  return result;
}

static void print_names(const hlo_writer *to, const hlo_value *operands, int count) {
  for (int n = 0; n < count; n++) text_print(to->out, "%s%s", n ? ", " : "", operands[n].name);
}

static void print_signature(const hlo_writer *to, const hlo_value *operands, int count,
                            const char *results) {
  text_append(to->out, " : (");
  for (int n = 0; n < count; n++)
    text_print(to->out, "%s%s", n ? ", " : "", type_of(to, operands[n]));
  text_print(to->out, ") -> %s\n", results);
}

/* "%n = stablehlo.NAME operands, ATTRIBUTES : (types) -> type" */
static hlo_value operate(hlo_writer *to, hlo_value result, const char *name,
                         const hlo_value *operands, int count, const char *attributes) {
  result = begin(to, result);
  text_print(to->out, "stablehlo.%s ", name);
  print_names(to, operands, count);
  if (attributes) text_print(to->out, ", %s", attributes);
  print_signature(to, operands, count, type_of(to, result));
  return result;
}

#define SPELL(...) format_string(to->out->memory, __VA_ARGS__)

/* ---- Simple operations */

/* Floats are spelled by their bits, which is exact. */
static hlo_value constant(hlo_writer *to, tn_dtype dtype, scalar number, const shape *dims) {
  hlo_value result = begin(to, (hlo_value){NULL, dtype, *dims});
  uint64_t bits = 0;
  scalar_store(dtype, &bits, 0, number);
  const char *spelled = dtype == TN_BOOL          ? (bits ? "true" : "false")
                        : dtype_is(dtype, SIGNED) ? SPELL("%" PRId64, number.integer)
                        : dtype_is(dtype, UNSIGNED)
                            ? SPELL("%" PRIu64, bits)
                            : SPELL("0x%0*" PRIX64, 2 * dtype_bytes(dtype), bits);
  text_print(to->out, "stablehlo.constant dense<%s> : %s\n", spelled, type_of(to, result));
  return result;
}

static hlo_value iota(hlo_writer *to, const shape *dims, int axis) {
  hlo_value result = begin(to, (hlo_value){NULL, TN_I64, *dims});
  text_print(to->out, "stablehlo.iota dim = %d : %s\n", axis, type_of(to, result));
  return result;
}

static hlo_value reshape(hlo_writer *to, hlo_value x, const shape *dims) {
  if (shape_equal(&x.dims, dims)) return x;
  return operate(to, reshaped_like(x, dims), "reshape", &x, 1, NULL);
}

static const char *operation_name(alu_op alu, tn_dtype dtype) {
  static const char *const names[ALU_OP_COUNT] = {
      [ALU_NEG] = "negate",     [ALU_EXP] = "exponential", [ALU_SIN] = "sine",
      [ALU_COS] = "cosine",     [ALU_SUB] = "subtract",    [ALU_MUL] = "multiply",
      [ALU_DIV] = "divide",     [ALU_REM] = "remainder",   [ALU_POW] = "power",
      [ALU_MAX] = "maximum",    [ALU_MIN] = "minimum",     [ALU_SHL] = "shift_left",
      [ALU_WHERE] = "select",   [ALU_EQ] = "compare EQ,",  [ALU_NE] = "compare NE,",
      [ALU_LT] = "compare LT,", [ALU_LE] = "compare LE,",  [ALU_ROUND] = "round_nearest_even"};
  if (alu == ALU_SHR) {
    return dtype_is(dtype, SIGNED) ? "shift_right_arithmetic" : "shift_right_logical";
  }
  if (dtype == TN_BOOL && (alu == ALU_MAX || alu == ALU_MIN)) return alu == ALU_MAX ? "or" : "and";
  return names[alu] ? names[alu] : alu_ops[alu].name;
}

static hlo_value arithmetic(hlo_writer *to, alu_op alu, const hlo_value *operands) {
  int count = alu_ops[alu].operand_count;
  hlo_value result = operands[count - 1];
  const char *name = operation_name(alu, result.dtype);
  bool compares = alu_ops[alu].traits & COMPARES;
  if (compares) result.dtype = TN_BOOL;
  if (compares || alu == ALU_WHERE) return operate(to, result, name, operands, count, NULL);
  result = begin(to, result);
  text_print(to->out, "stablehlo.%s ", name);
  print_names(to, operands, count);
  text_print(to->out, " : %s\n", type_of(to, result));
  return result;
}

#define APPLY(op, a, b) arithmetic(to, ALU_##op, (hlo_value[]){a, b})

static hlo_value slice(hlo_writer *to, const node *x, hlo_value source) {
  int axis = x->as.slice.axis;
  int64_t start = x->as.slice.start->constant, step = x->as.slice.step;
  if (step < 0) {
    source = operate(to, source, "reverse", &source, 1, SPELL("dims = [%d]", axis));
    start = source.dims.dims[axis]->constant - 1 - start;
    step = -step;
  }
  hlo_value result = begin(to, value_of(to, x));
  text_print(to->out, "stablehlo.slice %s [", source.name);
  for (int n = 0; n < node_rank(x); n++) {
    int64_t first = n == axis ? start : 0, stride = n == axis && length_of(x, n) > 1 ? step : 1;
    text_print(to->out, "%s%" PRId64 ":%" PRId64 ":%" PRId64, n ? ", " : "", first,
               first + (length_of(x, n) - 1) * stride + 1, stride);
  }
  text_append(to->out, "]");
  print_signature(to, &source, 1, type_of(to, result));
  return result;
}

static hlo_value pad(hlo_writer *to, const node *x, hlo_value source) {
  int axis = x->as.pad.axis;
  int64_t before = x->as.pad.before->constant;
  int64_t after = length_of(x, axis) - length_of(x->inputs[0], axis) - before;
  numbers zeros = all_of(node_rank(x), 0);
  hlo_value operands[] = {source, constant(to, x->dtype, x->as.pad.value, &(shape){0})};
  return operate(
      to, value_of(to, x), "pad", operands, 2,
      SPELL("low = [%s], high = [%s], interior = [%s]", joined(to, with(zeros, axis, before)),
            joined(to, with(zeros, axis, after)), joined(to, zeros)));
}

/* ---- Operations with a region */

/* Starts the generic form, up to the region's first operation. Its arguments come in pairs, one
 * for each of the first `pairs` operands. */
static void open_region(hlo_writer *to, const char *name, const hlo_value *operands, int count,
                        int pairs, hlo_value *arguments) {
  text_print(to->out, "\"stablehlo.%s\"(", name);
  print_names(to, operands, count);
  text_append(to->out, ") ({\n^region(");
  for (int n = 0; n < 2 * pairs; n++) {
    arguments[n] = (hlo_value){SPELL("%%%d", to->count++), .dtype = operands[n / 2].dtype};
    text_print(to->out, "%s%s: %s", n ? ", " : "", arguments[n].name, type_of(to, arguments[n]));
  }
  text_append(to->out, "):\n");
  to->out->indent++;
}

static void close_region(hlo_writer *to, hlo_value result, const char *attributes) {
  text_print(to->out, "stablehlo.return %s : %s\n", result.name, type_of(to, result));
  to->out->indent--;
  text_print(to->out, "}) {%s}", attributes);
}

static hlo_value reduce_by(hlo_writer *to, hlo_value result, const char *name, alu_op alu,
                           hlo_value source, const char *attributes) {
  hlo_value start = constant(to, source.dtype, alu_identity(alu, source.dtype), &(shape){0});
  hlo_value operands[] = {source, start}, pair[2];
  result = begin(to, result);
  open_region(to, name, operands, 2, 1, pair);
  close_region(to, arithmetic(to, alu, pair), attributes);
  print_signature(to, operands, 2, type_of(to, result));
  return result;
}

/* A reduction along exactly the taps of some windows, each on an axis of its own, is a pooling. */
static const node *pooled_source(const node *x) {
  const node *source = x->inputs[0];
  axis_set taps = 0, windowed = 0;
  while (taps != x->as.reduce.axes && source->op == OP_WINDOW &&
         !(windowed & AXIS(source->as.window.axis))) {
    windowed |= AXIS(source->as.window.axis);
    taps |= AXIS(node_rank(source) - 1);
    source = source->inputs[0];
  }
  return taps == x->as.reduce.axes && !(windowed & taps) ? source : x->inputs[0];
}

static hlo_value pool(hlo_writer *to, const node *x, const node *source) {
  numbers lengths = all_of(node_rank(source), 1), strides = lengths, dilations = lengths;
  for (const node *view = x->inputs[0]; view != source; view = view->inputs[0]) {
    int axis = view->as.window.axis;
    lengths.items[axis] = length_of(view, -1);
    strides.items[axis] = view->as.window.stride;
    dilations.items[axis] = view->as.window.dilation;
  }
  hlo_value result = {NULL, x->dtype, shape_part(x->shape, 0, node_rank(source))};
  return reduce_by(to, result, "reduce_window", x->as.reduce.alu, value_of(to, source),
                   SPELL("window_dimensions = array<i64: %s>, window_strides = array<i64: %s>, "
                         "window_dilations = array<i64: %s>",
                         joined(to, lengths), joined(to, strides), joined(to, dilations)));
}

static hlo_value reduce(hlo_writer *to, const node *x) {
  const node *source = pooled_source(x);
  if (source != x->inputs[0]) return reshape(to, pool(to, x, source), x->shape);
  hlo_value result = {.dtype = x->dtype};
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (!(x->as.reduce.axes & AXIS(axis))) shape_append(&result.dims, node_dim(x, axis));
  }
  numbers axes = axes_in(x->as.reduce.axes, node_rank(x));
  result =
      reduce_by(to, result, "reduce", x->as.reduce.alu, value_of(to, source),
                SPELL("dimensions = array<i64%s%s>", axes.count ? ": " : "", joined(to, axes)));
  return reshape(to, result, x->shape);
}

/* Each element reduces a window that reaches back to the first. */
static hlo_value scan(hlo_writer *to, const node *x, hlo_value source) {
  int axis = x->as.scan.axis, rank = node_rank(x);
  text padding = {.memory = to->out->memory};
  for (int n = 0; n < rank; n++) {
    text_print(&padding, "%s[%" PRId64 ", 0]", n ? ", " : "", n == axis ? length_of(x, n) - 1 : 0);
  }
  return reduce_by(to, source, "reduce_window", x->as.scan.alu, source,
                   SPELL("window_dimensions = array<i64: %s>, padding = dense<[%s]> : "
                         "tensor<%dx2xi64>",
                         joined(to, with(all_of(rank, 1), axis, length_of(x, axis))),
                         text_string(&padding), rank));
}

static hlo_value sort(hlo_writer *to, const node *x, hlo_value keys) {
  hlo_value operands[] = {keys, iota(to, x->shape, x->as.sort.axis)}, pairs[4];
  int number = to->count++;
  text_print(to->out, "%%%d:2 = ", number);
  open_region(to, "sort", operands, 2, 2, pairs);
  hlo_value low = pairs[x->as.sort.descending], high = pairs[!x->as.sort.descending];
  hlo_value precedes = APPLY(LT, low, high);
  if (dtype_is(keys.dtype, FLOATING)) {
    hlo_value is_number = APPLY(EQ, low, low), is_nan = APPLY(NE, high, high);
    hlo_value yields_to_nan = APPLY(AND, is_number, is_nan);
    precedes = APPLY(OR, precedes, yields_to_nan);
  }
  close_region(to, precedes, SPELL("dimension = %d : i64, is_stable = true", x->as.sort.axis));
  print_signature(to, operands, 2, SPELL("(%s, %s)", type_of(to, keys), type_of(to, operands[1])));
  return (hlo_value){SPELL("%%%d#1", number), TN_I64, *x->shape};
}

/* ---- Indexing */

/* For each position of `indices` on the `varying` axes, its coordinates there, along a new last
 * axis; but with the index itself on `axis`. The other axes have length 1. */
static hlo_value coordinates(hlo_writer *to, hlo_value indices, axis_set varying, int axis) {
  numbers axes = axes_in(varying, indices.dims.rank);
  expr_pool *pool = indices.dims.dims[0]->pool;
  shape dims = {0};
  for (int n = 0; n < axes.count; n++) shape_append(&dims, indices.dims.dims[axes.items[n]]);
  shape_append(&dims, expr_constant(pool, 1));
  hlo_value parts[MAX_RANK] = {{0}};
  for (int n = 0; n < axes.count; n++) {
    parts[n] = axes.items[n] == axis ? reshape(to, indices, &dims) : iota(to, &dims, n);
  }
  if (axes.count == 1) return parts[0];
  dims.dims[axes.count] = expr_constant(pool, axes.count);
  return operate(to, reshaped_like(indices, &dims), "concatenate", parts, axes.count,
                 SPELL("dim = %d", axes.count));
}

static hlo_value gather_slices(hlo_writer *to, hlo_value result, hlo_value source, hlo_value starts,
                               axis_set indexed, axis_set kept) {
  numbers axes = axes_in(indexed, source.dims.rank), sizes = all_of(source.dims.rank, 1);
  for (int n = 0; n < sizes.count; n++) {
    if (!(indexed & AXIS(n))) sizes.items[n] = source.dims.dims[n]->constant;
  }
  result = begin(to, result);
  text_print(to->out,
             "\"stablehlo.gather\"(%s, %s) {dimension_numbers = #stablehlo.gather<offset_dims = "
             "[%s], collapsed_slice_dims = [%s], start_index_map = [%s], index_vector_dim = %d>, "
             "slice_sizes = array<i64: %s>}",
             source.name, starts.name, joined(to, axes_in(kept, result.dims.rank)),
             joined(to, axes), joined(to, axes), starts.dims.rank - 1, joined(to, sizes));
  print_signature(to, (hlo_value[]){source, starts}, 2, type_of(to, result));
  return result;
}

/* Whole slices are taken along the axes on which the indices are only broadcast. */
static const node *distinct_indices(const node *x) {
  const node *indices = x->inputs[1];
  const node *base = indices->op == OP_EXPAND ? indices->inputs[0] : indices;
  return node_dim(base, x->as.axis) == node_dim(indices, x->as.axis) ? base : indices;
}

static hlo_value gather(hlo_writer *to, const node *x, hlo_value source) {
  const node *base = distinct_indices(x);
  int axis = x->as.axis;
  axis_set varying = AXIS(axis);
  for (int n = 0; n < node_rank(x); n++) varying |= length_of(base, n) != 1 ? AXIS(n) : 0;
  hlo_value starts = coordinates(to, value_of(to, base), varying, axis);
  return gather_slices(to, value_of(to, x), source, starts, varying, ~varying);
}

static hlo_value windows(hlo_writer *to, const node *x, hlo_value source) {
  int axis = x->as.window.axis, last = node_rank(x) - 1;
  shape dims = {3, {node_dim(x, axis), node_dim(x, last), graph_number(x->graph, 1)}};
  int64_t steps[] = {x->as.window.stride, x->as.window.dilation};
  hlo_value terms[2];
  for (int n = 0; n < 2; n++) {
    hlo_value step = constant(to, TN_I64, (scalar){.integer = steps[n]}, &dims);
    hlo_value count = iota(to, &dims, n);
    terms[n] = APPLY(MUL, count, step);
  }
  return gather_slices(to, value_of(to, x), source, arithmetic(to, ALU_ADD, terms), AXIS(axis),
                       ~(AXIS(axis) | AXIS(last)));
}

static hlo_value scatter(hlo_writer *to, const node *x, const hlo_value *given) {
  int rank = node_rank(x);
  hlo_value starts = coordinates(to, given[1], AXIS(rank) - 1, x->as.scatter.axis);
  hlo_value operands[] = {given[0], starts, given[2]}, pair[2];
  hlo_value result = begin(to, given[0]);
  const char *axes = joined(to, counting(0, rank));
  open_region(to, "scatter", operands, 3, 1, pair);
  close_region(to, x->as.scatter.adds ? arithmetic(to, x->as.scatter.by, pair) : pair[1],
               SPELL("scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [%s], "
                     "scatter_dims_to_operand_dims = [%s], index_vector_dim = %d>",
                     axes, axes, rank));
  print_signature(to, operands, 3, type_of(to, result));
  return result;
}

/* ---- Products. Without the highest precision, a TPU would round their operands to bf16. */

static hlo_value contract(hlo_writer *to, const node *x, const hlo_value *operands) {
  contraction_axes axes = x->as.contract;
  const char *batch = joined(to, counting(0, axes.batch));
  return operate(to, value_of(to, x), "dot_general", operands, 2,
                 SPELL("%scontracting_dims = [%s] x [%s], precision = [HIGHEST, HIGHEST]",
                       axes.batch ? SPELL("batching_dims = [%s] x [%s], ", batch, batch) : "",
                       joined(to, counting(axes.batch + axes.rows, axes.depth)),
                       joined(to, counting(axes.batch, axes.depth))));
}

static hlo_value convolve(hlo_writer *to, const node *x, const hlo_value *operands) {
  const convolution *how = &x->as.convolve;
  numbers strides = {.count = node_rank(x) - 2}, dilations = strides;
  for (int n = 0; n < strides.count; n++) {
    strides.items[n] = how->strides[n];
    dilations.items[n] = how->dilations[n];
  }
  const char *spatial = joined(to, counting(0, strides.count));
  hlo_value result = begin(to, value_of(to, x));
  text_print(to->out,
             "stablehlo.convolution(%s, %s) dim_numbers = [b, f, %s]x[o, i, %s]->[b, f, %s], "
             "window = {stride = [%s], rhs_dilate = [%s]} {batch_group_count = 1 : i64, "
             "feature_group_count = %d : i64, precision_config = "
             "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]}",
             operands[0].name, operands[1].name, spatial, spatial, spatial, joined(to, strides),
             joined(to, dilations), how->groups);
  print_signature(to, operands, 2, type_of(to, result));
  return result;
}

static hlo_value write_node(hlo_writer *to, const node *x, const hlo_value *in) {
  hlo_value result = value_of(to, x);
  numbers axes = counting(0, node_rank(x));
  switch (x->op) {
    case OP_LITERAL: return constant(to, x->dtype, x->as.literal, x->shape);
    case OP_IOTA: return iota(to, x->shape, x->as.axis);
    case OP_ALU: return arithmetic(to, x->as.alu, in);
    case OP_CAST: return operate(to, result, "convert", in, 1, NULL);
    case OP_BITCAST: return operate(to, result, "bitcast_convert", in, 1, NULL);
    case OP_BARRIER:
    case OP_MARK: return in[0];
    case OP_RESHAPE: return reshape(to, in[0], x->shape);
    case OP_PERMUTE:
      for (int n = 0; n < axes.count; n++) axes.items[n] = x->as.order.from[n];
      return operate(to, result, "transpose", in, 1, SPELL("dims = [%s]", joined(to, axes)));
    case OP_EXPAND:
      return operate(to, result, "broadcast_in_dim", in, 1, SPELL("dims = [%s]", joined(to, axes)));
    case OP_SLICE: return slice(to, x, in[0]);
    case OP_WINDOW: return windows(to, x, in[0]);
    case OP_PAD: return pad(to, x, in[0]);
    case OP_CONCAT:
      return operate(to, result, "concatenate", in, x->input_count, SPELL("dim = %d", x->as.axis));
    case OP_GATHER: return gather(to, x, in[0]);
    case OP_REDUCE: return reduce(to, x);
    case OP_SCAN: return scan(to, x, in[0]);
    case OP_SORT: return sort(to, x, in[0]);
    case OP_COLLECTIVE: raise_error(TN_ERROR_UNSUPPORTED, "a collective cannot be exported");
    case OP_CUSTOM: raise_error(TN_ERROR_UNSUPPORTED, "a user's kernel has no StableHLO form");
    case OP_SCATTER: return scatter(to, x, in);
    case OP_CONTRACT: return contract(to, x, in);
    case OP_CONVOLVE: return convolve(to, x, in);
    default: /* what is stored, spelled out, or a target's own */
      raise_error(TN_ERROR_UNSUPPORTED, "%s: %s cannot be written as StableHLO",
                  origin_string(node_origin(x), to->out->memory), node_name(x));
  }
}

const node *hlo_operand(const node *x, int number) {
  if (x->op == OP_REDUCE) return pooled_source(x);
  return x->op == OP_GATHER && number == 1 ? distinct_indices(x) : x->inputs[number];
}

const char *hlo_write_node(hlo_writer *to, const node *x) {
  arena *scratch = arena_create_child(to->out->memory);
  hlo_value *operands = NEW_ARRAY(scratch, hlo_value, x->input_count);
  for (int n = 0; n < x->input_count; n++) operands[n] = value_of(to, x->inputs[n]);
  const char *name = write_node(to, x, operands).name;
  arena_destroy(scratch);
  return name;
}
