/* Every quantisation comes to the same form: small integers in groups, times a scale for each
 * group, plus perhaps an offset. Here a block is the last axis of [rows, blocks, bytes]. */
#include "text/matrix.h"

#include "base/integer.h"

/* ---- Rows */

stored_matrix matrix_take_rows(stored_matrix whole, tn_tensor *rows) {
  return (stored_matrix){whole.kind, tn_take(whole.elements, 0, rows),
                         whole.halves ? tn_take(whole.halves, 0, rows) : NULL};
}

stored_matrix matrix_stack(const stored_matrix *parts, int count) {
  if (count == 1) return parts[0];
  tn_tensor *elements[MOST_STACKED], *halves[MOST_STACKED];
  for (int n = 0; n < count; n++) {
    elements[n] = parts[n].elements;
    halves[n] = parts[n].halves;
  }
  return (stored_matrix){parts[0].kind, tn_concat((tn_list){elements, count}, 0),
                         parts[0].halves ? tn_concat((tn_list){halves, count}, 0) : NULL};
}

static tn_tensor *part_neighbours(tn_tensor *x, int64_t heads) {
  if (!x) return NULL;
  tn_tensor *pairs = tn_reshape(x, TN_SHAPE(heads, tn_dim(x, 0) / heads / 2, 2, -1));
  return tn_reshape(tn_transpose(pairs, 1, 2), tn_shape_of(x));
}

stored_matrix matrix_part_neighbours(stored_matrix whole, int64_t heads) {
  return (stored_matrix){whole.kind, part_neighbours(whole.elements, heads),
                         part_neighbours(whole.halves, heads)};
}

/* ---- The fields of a block */

static tn_tensor *field_at(tn_tensor *blocks, int64_t start, int64_t length) {
  return tn_slice(blocks, 2, start, start + length, 1);
}

static tn_tensor *half_at(stored_matrix whole, int64_t start_bytes) {
  return tn_cast(field_at(whole.halves, start_bytes / 2, 1), TN_F32);
}

static tn_tensor *bits_of(tn_tensor *bytes, int lowest, int count) {
  return tn_and(tn_shift_right(bytes, tn_number(bytes, lowest)),
                tn_number(bytes, (1 << count) - 1));
}

/* Each run of bytes holds 8 / bits runs of codes, of the same length, the lowest bits first. */
static tn_tensor *unpack(tn_tensor *bytes, int bits, int64_t run) {
  int64_t rows = tn_dim(bytes, 0), blocks = tn_dim(bytes, 1), length = tn_dim(bytes, 2);
  tn_tensor *runs = tn_reshape(bytes, TN_SHAPE(rows, blocks, length / run, 1, run));
  tn_tensor *shifts = tn_unsqueeze(tn_range(tn_context_of(bytes), TN_U8, 0, 8, bits), 1);
  tn_tensor *codes = tn_and(tn_shift_right(runs, shifts), tn_number(bytes, (1 << bits) - 1));
  return tn_reshape(codes, TN_SHAPE(rows, blocks, length * 8 / bits));
}

static tn_tensor *above_nibbles(tn_tensor *nibbles, tn_tensor *high) {
  return tn_or(nibbles, tn_shift_left(high, tn_number(high, 4)));
}

static tn_tensor *centred(tn_tensor *codes, int middle) {
  tn_tensor *with_sign = tn_cast(codes, TN_I8);
  return tn_subtract(with_sign, tn_number(with_sign, middle));
}

/* ---- The encodings */

/* Each is [rows, blocks, so many as a block has]. */
typedef struct groups {
  tn_tensor *codes, *scales, *offsets;
} groups;

/* 32 fifth bits, one after another, then the nibbles. */
static tn_tensor *five_bits_at(tn_tensor *bytes, int64_t start) {
  return above_nibbles(unpack(field_at(bytes, start + 4, 16), 4, 16),
                       unpack(field_at(bytes, start, 4), 1, 1));
}

/* Eight factors of six bits. The first four have a byte each, whose top bits belong to the others.
 */
static tn_tensor *six_bit_factors(tn_tensor *bytes, int64_t start, int lowest) {
  tn_tensor *own = field_at(bytes, start, 4);
  tn_tensor *others = above_nibbles(bits_of(field_at(bytes, 12, 4), lowest, 4), bits_of(own, 6, 2));
  return tn_cast(tn_concat(TN_LIST(bits_of(own, 0, 6), others), 2), TN_F32);
}

static groups with_six_bit_factors(stored_matrix whole, tn_tensor *codes) {
  return (groups){codes, tn_multiply(half_at(whole, 0), six_bit_factors(whole.elements, 4, 0)),
                  tn_negate(tn_multiply(half_at(whole, 2), six_bit_factors(whole.elements, 8, 4)))};
}

static groups read_six_bits(stored_matrix whole) {
  tn_tensor *bytes = whole.elements;
  tn_tensor *codes = above_nibbles(unpack(field_at(bytes, 0, 128), 4, 64),
                                   unpack(field_at(bytes, 128, 64), 2, 32));
  tn_tensor *factors = tn_cast(tn_cast(field_at(bytes, 192, 16), TN_I8), TN_F32);
  return (groups){centred(codes, 32), tn_multiply(half_at(whole, 208), factors), NULL};
}

static groups read_groups(stored_matrix whole) {
  tn_tensor *bytes = whole.elements;
  switch (whole.kind) {
    case ENCODING_Q4_0:
      return (groups){centred(unpack(field_at(bytes, 2, 16), 4, 16), 8), half_at(whole, 0), NULL};
    case ENCODING_Q4_1:
      return (groups){unpack(field_at(bytes, 4, 16), 4, 16), half_at(whole, 0), half_at(whole, 2)};
    case ENCODING_Q5_0:
      return (groups){centred(five_bits_at(bytes, 2), 16), half_at(whole, 0), NULL};
    case ENCODING_Q5_1:
      return (groups){five_bits_at(bytes, 4), half_at(whole, 0), half_at(whole, 2)};
    case ENCODING_Q8_0:
      return (groups){tn_cast(field_at(bytes, 2, 32), TN_I8), half_at(whole, 0), NULL};
    case ENCODING_Q4_K: return with_six_bit_factors(whole, unpack(field_at(bytes, 16, 128), 4, 32));
    case ENCODING_Q5_K:
      return with_six_bit_factors(whole, above_nibbles(unpack(field_at(bytes, 48, 128), 4, 32),
                                                       unpack(field_at(bytes, 16, 32), 1, 32)));
    case ENCODING_Q6_K: return read_six_bits(whole);
    case ENCODING_F32:
    case ENCODING_F16:
    case ENCODING_BF16: break;
  }
  return (groups){0};
}

tn_tensor *matrix_values(stored_matrix whole, tn_dtype dtype) {
  if (!whole.halves) return whole.elements ? tn_cast(whole.elements, dtype) : NULL;
  groups read = read_groups(whole);
  int64_t rows = tn_dim(whole.elements, 0), blocks = tn_dim(whole.elements, 1);
  int64_t count = blocks * tn_dim(read.scales, 2),
          columns = blocks * block_format_of(whole.kind).elements;
  tn_tensor *codes = tn_reshape(read.codes, TN_SHAPE(rows, count, columns / larger(count, 1)));
  tn_shape by_group = TN_SHAPE(rows, count, 1);
  tn_tensor *values = tn_multiply(tn_cast(codes, TN_F32), tn_reshape(read.scales, by_group));
  if (read.offsets) values = tn_add(values, tn_reshape(read.offsets, by_group));
  return tn_cast(tn_reshape(values, TN_SHAPE(rows, columns)), dtype);
}
