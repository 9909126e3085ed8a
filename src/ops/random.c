#include "ops/random.h"

#include <math.h>

#include "ops/indexing.h"

/* 64 bits, as two u32 tensors. */
typedef struct words {
  const node *low, *high;
} words;

static const node *shifted_right(const node *x, int bits) {
  return op_shift_right(x, op_number(x, bits));
}

static words split_words(const node *x) {
  x = op_cast(x, TN_U64);
  return (words){op_cast(x, TN_U32), op_cast(shifted_right(x, 32), TN_U32)};
}

static const node *join_words(words x) {
  const node *high = op_cast(x.high, TN_U64);
  return op_or(op_shift_left(high, op_number(high, 32)), op_cast(x.low, TN_U64));
}

static const node *rotated_left(const node *x, int bits) {
  return op_or(op_shift_left(x, op_number(x, bits)), shifted_right(x, 32 - bits));
}

/* Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3". */
static words threefry(words key, words counter) {
  enum { ROUNDS = 20, ROUNDS_PER_KEY = 4, KEY_PARITY = 0x1BD11BDA };
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const node *keys[] = {key.low, key.high,
                        op_xor(op_xor(key.low, key.high), op_number(key.low, KEY_PARITY))};
  words x = {op_add(counter.low, keys[0]), op_add(counter.high, keys[1])};
  for (int round = 1; round <= ROUNDS; round++) {
    x.low = op_add(x.low, x.high);
    x.high = op_xor(rotated_left(x.high, rotations[(round - 1) % COUNT_OF(rotations)]), x.low);
    if (round % ROUNDS_PER_KEY != 0) continue;
    int turn = round / ROUNDS_PER_KEY;
    x.low = op_add(x.low, keys[turn % 3]);
    x.high = op_plus(op_add(x.high, keys[(turn + 1) % 3]), turn);
  }
  return x;
}

static words draw_blocks(const node **state, const shape *dims) {
  const node *old = *state;
  if (old->dtype != TN_I64 || node_rank(old) != 1 || !expr_is(node_dim(old, 0), 2)) {
    raise_error(TN_ERROR_ARGUMENT, "the random state is %s, but must be i64[2]", op_describe(old));
  }
  graph *owner = old->graph;
  const expr *count = shape_size(owner->exprs, dims);
  const node *seed = op_gather(old, 0, op_number(old, 0));
  const node *counter = op_gather(old, 0, op_number(old, 1));
  *state = op_add(old, op_multiply(op_count(owner, node_dim(old, 0)), op_size(owner, count)));
  const node *counters = op_add(op_reshape(op_count(owner, count), dims), counter);
  return threefry(split_words(seed), split_words(counters));
}

static void check_floating(tn_dtype dtype) {
  if (dtype_is(dtype, FLOATING)) return;
  raise_error(TN_ERROR_ARGUMENT, "the dtype is %s, but must be a float", tn_dtype_name(dtype));
}

/* The top bits, as a fraction. They are made signed first, since machines convert those faster. */
static const node *fraction(const node *x, int bits, tn_dtype dtype) {
  int bytes = dtype_bytes(x->dtype);
  const node *top = op_cast(shifted_right(x, 8 * bytes - bits), dtype_integer(SIGNED, bytes));
  return op_times(op_cast(top, dtype), ldexp(1, -bits));
}

/* No more bits are taken than the dtype holds, so none rounds up to 1. */
const node *op_uniform(const node **state, tn_dtype dtype, const shape *dims) {
  check_floating(dtype);
  words block = draw_blocks(state, dims);
  if (dtype == TN_F64) return fraction(join_words(block), 53, dtype);
  int bits = dtype == TN_F32 ? 24 : dtype == TN_F16 ? 11 : 8;
  return op_cast(fraction(block.low, bits, TN_F32), dtype);
}

/* Box and Muller's method, with one word for the radius and one for the angle. */
const node *op_normal(const node **state, tn_dtype dtype, const shape *dims) {
  enum { BITS = 31 };
  check_floating(dtype);
  tn_dtype wide = dtype_widened(dtype);
  words block = draw_blocks(state, dims);
  const node *above_zero = op_plus(fraction(block.low, BITS, wide), ldexp(0.5, -BITS));
  const node *radius = op_sqrt(op_times(op_log(above_zero), -2));
  const node *angle = op_times(fraction(block.high, BITS, wide), M_PI);
  return op_cast(op_multiply(radius, op_cos(angle)), dtype);
}

const node *op_random_integers(const node **state, const shape *dims, const node *low,
                               const node *count) {
  return op_add(op_cast(op_remainder(join_words(draw_blocks(state, dims)), count), TN_I64), low);
}

const node *op_random_permutation(const node **state, const expr *count) {
  const node *keys = join_words(draw_blocks(state, &(shape){1, {count}}));
  return node_sort(op_cast(keys, TN_I64), 0, false);
}

const node *op_dropout(const node **state, const node *x, double rate) {
  op_check_dtype(x, "the input", FLOATING);
  if (!(rate >= 0 && rate <= 1)) {
    raise_error(TN_ERROR_ARGUMENT, "the rate is %g, but must be from 0 to 1", rate);
  }
  const node *bits = draw_blocks(state, x->shape).low;
  if (rate == 0) return x;
  if (rate == 1) return node_like(x, 0);
  const node *is_dropped = op_less(bits, op_number(bits, ldexp(rate, 32)));
  const node *scaled = op_cast(op_times(op_widen(x), 1 / (1 - rate)), x->dtype);
  return op_where(is_dropped, op_number(x, 0), scaled);
}
