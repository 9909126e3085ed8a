#include "ops/packing.h"

#include "ops/indexing.h"
#include "ops/reductions.h"

/* The last axis as [groups, group], with zeros to fill the last. */
static const node *in_groups(const node *x, int64_t group) {
  const expr *length = node_dim(x, -1);
  const expr *groups = expr_ceil_over(length, group);
  int last = node_rank(x) - 1;
  x = node_pad(x, last, graph_number(x->graph, 0), expr_sub(expr_times(groups, group), length),
               (scalar){0});
  shape dims = shape_with(x->shape, last, groups);
  shape_append(&dims, graph_number(x->graph, group));
  return op_reshape(x, &dims);
}

static const node *shifts(const node *model, int bits, int64_t count) {
  return op_times(op_cast(op_count(model->graph, graph_number(model->graph, count)), model->dtype),
                  bits);
}

/* Each element as `count` fields of `bits` bits, side by side. */
static const node *split_fields(const node *x, int bits, int64_t count) {
  const node *moved = op_shift_right(op_unsqueeze(x, AXIS(node_rank(x))), shifts(x, bits, count));
  return op_merge_axes(op_and(moved, op_number(x, (1 << bits) - 1)), node_rank(x) - 1, 2);
}

static const node *sum_groups(const node *x) {
  axis_set last = AXIS(node_rank(x) - 1);
  return op_squeeze(op_sum(x, last), last);
}

static const node *join_fields(const node *x, int bits, int64_t count) {
  return sum_groups(op_shift_left(in_groups(x, count), shifts(x, bits, count)));
}

static const node *first_of_row(const node *x, const expr *count) {
  if (!graph_require(x->graph, expr_within(count, expr_plus(node_dim(x, -1), 1)))) {
    raise_error(TN_ERROR_ARGUMENT, "%s codes are wanted, but a row holds %s", expr_string(count),
                expr_string(node_dim(x, -1)));
  }
  return node_slice(x, node_rank(x) - 1, graph_number(x->graph, 0), 1, count);
}

const node *op_unpack_bits(const node *words, int bits, const expr *count) {
  op_check_rank(words, "the packed tensor", 1, MAX_USER_RANK);
  op_check_dtype(words, "packed words", UNSIGNED);
  int word_bits = 8 * dtype_bytes(words->dtype);
  if (bits <= 8 && word_bits % bits == 0) {
    return op_cast(first_of_row(split_fields(words, bits, word_bits / bits), count), TN_U8);
  }
  const node *stream = first_of_row(split_fields(words, 1, word_bits), expr_times(count, bits));
  return op_cast(join_fields(op_cast(stream, TN_I64), 1, bits), bits <= 8 ? TN_U8 : TN_I64);
}

const node *op_pack_bits(const node *codes, int bits, tn_dtype word) {
  op_check_rank(codes, "the tensor of codes", 1, MAX_USER_RANK);
  const node *stream = op_cast(split_fields(codes, 1, bits), TN_I64);
  return op_cast(join_fields(stream, 1, 8 * (int64_t)dtype_bytes(word)), word);
}

static const node *place_values(graph *owner, int64_t radix, int64_t group) {
  return op_power(op_size(owner, graph_number(owner, radix)),
                  op_count(owner, graph_number(owner, group)));
}

const node *op_join_digits(const node *digits, int64_t radix, int64_t group) {
  const node *groups = in_groups(op_cast(digits, TN_I64), group);
  return sum_groups(op_multiply(groups, place_values(digits->graph, radix, group)));
}

const node *op_split_digits(const node *numbers, int64_t radix, int64_t group) {
  const node *x = op_unsqueeze(op_cast(numbers, TN_I64), AXIS(node_rank(numbers)));
  x = op_divide(x, place_values(x->graph, radix, group));
  x = op_remainder(x, op_number(x, (double)radix));
  return op_cast(op_merge_axes(x, node_rank(numbers) - 1, 2), TN_U8);
}
