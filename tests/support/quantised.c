#include "support/quantised.h"

#include "ops/products.h"

const node *bytes_of(sketch *s, tn_dtype dtype, const shape *dims) {
  int64_t count = shape_size(s->graph->exprs, dims)->constant;
  unsigned char *bytes = NEW_ARRAY(s->memory, unsigned char, count);
  for (int64_t i = 0; i < count; i++) bytes[i] = (unsigned char)(i * i / 7 + i);
  weight *data = NEW(s->memory, weight);
  *data = (weight){"bytes", bytes, (size_t)count, false};
  return node_weight(s->graph, data, dtype, dims);
}

const node *quantised(sketch *s, format how, int64_t depth, int64_t columns) {
  const shape *fine = DIMS(s, columns, depth / 64, 64 / how.group, how.group);
  const shape *groups = DIMS(s, columns, depth / 64, 64 / how.group, 1);
  const node *codes = bytes_of(s, TN_I8, fine);
  if (how.bits < 8) {
    codes = node_binary(ALU_AND, codes, node_like(codes, (1 << how.bits) - 1));
    codes = node_binary(ALU_SUB, codes, node_like(codes, how.zero));
  }
  const node *factors[2];
  for (int i = 0; i < 2; i++) {
    const node *coarse = sketch_weight(s, TN_F16, DIMS(s, columns, depth / 64, 1, 1));
    factors[i] =
        op_multiply(node_cast(coarse, TN_F32), node_cast(bytes_of(s, TN_U8, groups), TN_F32));
  }
  const node *values = op_multiply(node_cast(codes, TN_F32), factors[0]);
  if (how.has_offset) values = op_subtract(values, factors[1]);
  return op_move_axis(node_reshape(values, DIMS(s, columns, depth)), 0, 1);
}
