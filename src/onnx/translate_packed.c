/* Codes of fewer than 8 bits, packed into bytes. */
#include "onnx/operators.h"
#include "ops/indexing.h"
#include "ops/packing.h"
#include "ops/products.h"
#include "ops/quantization.h"

static int bits_of(const onnx_call *call) {
  int64_t bits = call_integer(call, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    raise_error(TN_ERROR_ARGUMENT, "\"bits\" must be 2, 4 or 8");
  return (int)bits;
}

static int64_t length_of(const onnx_call *call, const char *name) {
  int64_t length = call_required_integer(call, name);
  if (length < 1 || length > INT32_MAX) {
    raise_error(TN_ERROR_ARGUMENT, "\"%s\" must be from 1 to %d", name, INT32_MAX);
  }
  return length;
}

const node *onnx_matmul_n_bits(onnx_call *call) {
  enum { INPUT, PACKED, SCALES, ZEROS, GROUPS, BIAS };
  int bits = bits_of(call);
  int64_t block = length_of(call, "block_size");
  int64_t depth = length_of(call, "K"), columns = length_of(call, "N");
  graph *owner = call->graph;
  const expr *blocks = graph_number(owner, ceil_divide(depth, block));
  shape by_column = {2, {graph_number(owner, columns), graph_number(owner, -1)}};
  const node *packed = op_reshape_inferring(call_input(call, PACKED), &by_column, false);
  quantized weights = {
      op_unpack_bits(packed, bits, expr_times(blocks, block)),
      .scale = op_reshape(call_input(call, SCALES), &(shape){2, {by_column.dims[0], blocks}})};
  const node *zeros = call_optional_input(call, ZEROS);
  weights.zero = zeros ? op_reshape_inferring(zeros, &by_column, false)
                       : node_like(weights.scale, 1 << (bits - 1));
  if (weights.zero->dtype == TN_U8) weights.zero = op_unpack_bits(weights.zero, bits, blocks);
  const node *x = call_input(call, INPUT), *groups = call_optional_input(call, GROUPS);
  op_check_rank(x, "the input", 1, MAX_USER_RANK);
  if (groups) { /* each code has its own scale */
    op_check_rank(groups, "the vector of groups", 1, 1);
    slicing used = {graph_number(owner, 0), graph_number(owner, depth), 1};
    groups = op_slice(groups, 0, used);
    weights = (quantized){op_slice(weights.codes, 1, used), op_gather(weights.scale, 1, groups),
                          op_gather(weights.zero, 1, groups)};
  } else { /* zeros meet the codes that fill up the last block */
    x = node_pad(x, node_rank(x) - 1, graph_number(owner, 0),
                 graph_number(owner, round_up(depth, block) - depth), (scalar){0});
  }
  return op_linear(x, op_cast(op_dequantize_groups(weights), x->dtype),
                   call_optional_input(call, BIAS));
}

/* What the codes of bitsandbytes' two types stand for, as shares of a block's largest weight. */
static const node *bnb4_levels(const onnx_call *call) {
  static const float levels[][16] = {
      {0, 1 / 192.F, 2 / 3.F, 1, 1 / 3.F, 0.5F, 1 / 6.F, 0.25F, /* FP4 */
       -0.F, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -0.5F, -1 / 6.F, -0.25F},
      {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, /* NF4 */
       -0.091050036F, 0, 0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F,
       0.72295684F, 1}};
  static const weight tables[] = {{"fp4", levels[0], sizeof levels[0], false},
                                  {"nf4", levels[1], sizeof levels[1], false}};
  return node_weight(call->graph, &tables[call_required_integer(call, "quant_type") != 0], TN_F32,
                     &(shape){1, {graph_number(call->graph, COUNT_OF(levels[0]))}});
}

/* The blocks run through the whole matrix, and a byte's first code is its upper half. */
const node *onnx_matmul_bnb4(onnx_call *call) {
  graph *owner = call->graph;
  const node *x = call_input(call, 0), *bytes = call_input(call, 1);
  op_check_rank(bytes, "the packed weight", 1, 1);
  shape dims = {
      2, {graph_number(owner, length_of(call, "N")), graph_number(owner, length_of(call, "K"))}};
  const node *pairs = op_unpack_bits(op_unsqueeze(bytes, AXIS(1)), 4, graph_number(owner, 2));
  const node *codes =
      op_slice(op_merge_axes(op_flip(pairs, 1), 0, 2), 0,
               (slicing){graph_number(owner, 0), shape_size(owner->exprs, &dims), 1});
  const node *scales = op_per_block(call_input(call, 2), codes, 0, length_of(call, "block_size"));
  const node *levels = op_gather(bnb4_levels(call), 0, op_cast(codes, TN_I32));
  const node *weights = op_reshape(op_cast(op_multiply(levels, op_widen(scales)), x->dtype), &dims);
  return call_integer(call, "transB", 1) ? op_linear(x, weights, NULL) : op_matmul(x, weights);
}

/* Rows are picked before they are unpacked and scaled, so that the table stays small. */
const node *onnx_gather_block_quantized(onnx_call *call) {
  const node *table = call_input(call, 0), *indices = call_input(call, 1);
  int rank = node_rank(table), axis = op_axis(call_integer(call, "gather_axis", 0), rank);
  int scaled = op_axis(call_integer(call, "quantize_axis", 1), rank);
  const node *picks = op_merge_axes(indices, 0, node_rank(indices));
  quantized x = {op_gather(table, axis, picks), call_input(call, 2), call_optional_input(call, 3)};
  op_check_rank(x.scale, "the scale", rank, rank);
  if (table->dtype == TN_U8 && !call->step->inputs.items[0]->narrow) {
    int bits = bits_of(call);
    x.codes = op_unpack_bits(x.codes, bits, expr_times(node_dim(x.codes, -1), 8 / bits));
    x.zero = x.zero ? op_unpack_bits(x.zero, bits, node_dim(x.scale, -1))
                    : node_like(x.scale, 1 << (bits - 1));
  }
  int64_t block = call_integer(call, "block_size", 128);
  tn_dtype dtype = x.scale->dtype;
  const node **parameters[] = {&x.scale, &x.zero};
  for (int i = 0; i < COUNT_OF(parameters) && *parameters[i]; i++) {
    const node *each = *parameters[i];
    op_check_rank(each, "the zero", rank, rank);
    if (block && axis == scaled) each = op_per_block(each, table, scaled, block);
    if (!expr_is(node_dim(each, axis), 1)) each = op_gather(each, axis, picks);
    *parameters[i] = block && axis != scaled ? op_per_block(each, x.codes, scaled, block) : each;
  }
  shape dims = shape_part(x.codes->shape, 0, axis);
  shape_extend(&dims, indices->shape, 0, node_rank(indices));
  shape_extend(&dims, x.codes->shape, axis + 1, rank - axis - 1);
  return op_reshape(op_cast(op_dequantize(x), dtype), &dims);
}

/* `group` digits share a number of `bits` bits. Plain codes are digits in groups of one. */
typedef struct digit_layout {
  int64_t radix, group;
  int bits;
} digit_layout;

static digit_layout digit_layout_of(const onnx_call *call) {
  digit_layout layout = {call_integer(call, "radix", 0),
                         .group = call_integer(call, "group_size", 1)};
  int64_t bits = call_integer(call, "bits", 0), count = 1;
  if (bits >= 1 && bits <= 8) layout = (digit_layout){1 << bits, .group = 1};
  bool fits = layout.radix >= 2 && layout.radix <= 256 && layout.group >= 1;
  for (int64_t i = 0; fits && i < layout.group; i++) {
    fits = !__builtin_mul_overflow(count, layout.radix, &count);
  }
  if (!fits)
    raise_error(TN_ERROR_ARGUMENT, "\"bits\", or \"radix\" and \"group_size\", are out of range");
  while ((count - 1) >> layout.bits) layout.bits++;
  return layout;
}

const node *onnx_pack(onnx_call *call) {
  digit_layout layout = digit_layout_of(call);
  int64_t axis = call_integer(call, "axis", -1);
  const node *numbers =
      op_join_digits(op_move_axis(call_input(call, 0), axis, -1), layout.radix, layout.group);
  return op_move_axis(op_pack_bits(numbers, layout.bits, call_dtype_or(call, "output_type", TN_U8)),
                      -1, axis);
}

const node *onnx_unpack(onnx_call *call) {
  digit_layout layout = digit_layout_of(call);
  int64_t axis = call_integer(call, "axis", -1);
  const expr *count = call_size(call, "count", 1);
  const node *numbers = op_unpack_bits(op_move_axis(call_input(call, 0), axis, -1), layout.bits,
                                       expr_ceil_over(count, layout.group));
  const node *digits = op_split_digits(numbers, layout.radix, layout.group);
  return op_move_axis(op_slice(digits, -1, (slicing){graph_number(call->graph, 0), count, 1}), -1,
                      axis);
}
