/* Operations on tensors. docs/operations.md has the promotion table and the gradients at corners.
 *
 * None computes anything: each returns a lazy tensor in the innermost scope, which is a failed one
 * if an operand is or an argument is wrong. Operands broadcast as in NumPy, and the operations mean
 * what their namesakes in PyTorch do. A negative axis or index counts from the end. A length may be
 * a symbolic one from tn_dim. In a struct of options, zero stands for the default. */
#ifndef TENTER_OPS_H
#define TENTER_OPS_H

#include <stdbool.h>

#include "tenter/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Some axes, or all of them if `count` is 0. With `keep`, a reduction leaves them with length 1. */
typedef struct tn_axes {
  int count;
  bool keep;
  int axes[TN_MAX_RANK];
} tn_axes;

#define TN_AXES(...) ((tn_axes){TN_COUNT_OF(int, __VA_ARGS__), false, {__VA_ARGS__}})
#define TN_KEEP_AXES(...) ((tn_axes){TN_COUNT_OF(int, __VA_ARGS__), true, {__VA_ARGS__}})
#define TN_ALL_AXES ((tn_axes){0, false, {0}})

/* ---- Creation */

TN_API tn_tensor *tn_zeros(tn_context *context, tn_dtype dtype, tn_shape shape);
TN_API tn_tensor *tn_ones(tn_context *context, tn_dtype dtype, tn_shape shape);
TN_API tn_tensor *tn_full(tn_context *context, tn_dtype dtype, tn_shape shape, double value);
TN_API tn_tensor *tn_zeros_like(tn_tensor *x);
TN_API tn_tensor *tn_ones_like(tn_tensor *x);
TN_API tn_tensor *tn_full_like(tn_tensor *x, double value);
TN_API tn_tensor *tn_eye(tn_context *context, tn_dtype dtype, int64_t rows, int64_t columns);

/* The i64 vector 0, 1... count - 1. */
TN_API tn_tensor *tn_arange(tn_context *context, int64_t count);

/* start, start + step..., up to but without `end`. */
TN_API tn_tensor *tn_range(tn_context *context, tn_dtype dtype, double start, double end,
                           double step);

/* A number to stand beside x: a scalar of x's dtype. If that is no float and cannot hold the
 * number, an i64 or f32 one. */
TN_API tn_tensor *tn_number(tn_tensor *x, double value);

/* The length of an axis, symbolic or not, as an i64 scalar. */
TN_API tn_tensor *tn_length(tn_tensor *x, int axis);

/* ---- Random numbers. A state is a variable, i64 {seed, counter}, that each draw advances. */

TN_API tn_tensor *tn_random_state(tn_context *context, uint64_t seed);
TN_API tn_tensor *tn_uniform(tn_tensor *state, tn_dtype dtype, tn_shape shape); /* in [0, 1) */
TN_API tn_tensor *tn_normal(tn_tensor *state, tn_dtype dtype, tn_shape shape);  /* deviation 1 */

/* Of i64, in [low, high). */
TN_API tn_tensor *tn_integers(tn_tensor *state, tn_shape shape, int64_t low, int64_t high);

/* The i64 numbers below `count`, shuffled. */
TN_API tn_tensor *tn_permutation(tn_tensor *state, int64_t count);

/* Zeroes each element with probability `rate`, and divides the others by 1 - rate. */
TN_API tn_tensor *tn_dropout(tn_tensor *state, tn_tensor *x, double rate);

/* ---- Arithmetic */

TN_API tn_tensor *tn_add(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_subtract(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_multiply(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_divide(tn_tensor *a, tn_tensor *b);       /* integers give f32 */
TN_API tn_tensor *tn_floor_divide(tn_tensor *a, tn_tensor *b); /* as Python's // */
TN_API tn_tensor *tn_modulo(tn_tensor *a, tn_tensor *b);       /* as Python's % */
TN_API tn_tensor *tn_power(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_maximum(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_minimum(tn_tensor *a, tn_tensor *b);

/* With a number, whose dtype is as in tn_number. An infinite bound clips nothing. */
TN_API tn_tensor *tn_plus(tn_tensor *x, double addend);
TN_API tn_tensor *tn_times(tn_tensor *x, double factor);
TN_API tn_tensor *tn_clip(tn_tensor *x, double low, double high);

TN_API tn_tensor *tn_negate(tn_tensor *x);
TN_API tn_tensor *tn_abs(tn_tensor *x);
TN_API tn_tensor *tn_sign(tn_tensor *x);
TN_API tn_tensor *tn_square(tn_tensor *x);
TN_API tn_tensor *tn_floor(tn_tensor *x);
TN_API tn_tensor *tn_ceil(tn_tensor *x);
TN_API tn_tensor *tn_round(tn_tensor *x); /* ties to even */

/* Floats become integers towards zero, saturating, with NaN as 0. Integers wrap. */
TN_API tn_tensor *tn_cast(tn_tensor *x, tn_dtype dtype);

/* ---- Real functions, which take integers as f32 */

TN_API tn_tensor *tn_reciprocal(tn_tensor *x);
TN_API tn_tensor *tn_sqrt(tn_tensor *x);
TN_API tn_tensor *tn_rsqrt(tn_tensor *x);
TN_API tn_tensor *tn_exp(tn_tensor *x);
TN_API tn_tensor *tn_expm1(tn_tensor *x);
TN_API tn_tensor *tn_log(tn_tensor *x);
TN_API tn_tensor *tn_log1p(tn_tensor *x);
TN_API tn_tensor *tn_erf(tn_tensor *x);
TN_API tn_tensor *tn_sin(tn_tensor *x);
TN_API tn_tensor *tn_cos(tn_tensor *x);
TN_API tn_tensor *tn_tan(tn_tensor *x);
TN_API tn_tensor *tn_asin(tn_tensor *x);
TN_API tn_tensor *tn_acos(tn_tensor *x);
TN_API tn_tensor *tn_atan(tn_tensor *x);
TN_API tn_tensor *tn_sinh(tn_tensor *x);
TN_API tn_tensor *tn_cosh(tn_tensor *x);
TN_API tn_tensor *tn_tanh(tn_tensor *x);
TN_API tn_tensor *tn_asinh(tn_tensor *x);
TN_API tn_tensor *tn_acosh(tn_tensor *x);
TN_API tn_tensor *tn_atanh(tn_tensor *x);

/* ---- Activations */

TN_API tn_tensor *tn_relu(tn_tensor *x);
TN_API tn_tensor *tn_leaky_relu(tn_tensor *x, double slope);
TN_API tn_tensor *tn_elu(tn_tensor *x, double alpha);
TN_API tn_tensor *tn_gelu(tn_tensor *x);
TN_API tn_tensor *tn_gelu_tanh(tn_tensor *x); /* GPT-2's approximation */
TN_API tn_tensor *tn_sigmoid(tn_tensor *x);
TN_API tn_tensor *tn_silu(tn_tensor *x);
TN_API tn_tensor *tn_softplus(tn_tensor *x);
TN_API tn_tensor *tn_mish(tn_tensor *x);
TN_API tn_tensor *tn_hard_sigmoid(tn_tensor *x);
TN_API tn_tensor *tn_hard_swish(tn_tensor *x);

/* ---- Comparison and logic */

TN_API tn_tensor *tn_equal(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_not_equal(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_less(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_less_equal(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_greater(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_greater_equal(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_is_nan(tn_tensor *x);
TN_API tn_tensor *tn_is_finite(tn_tensor *x);

/* Logical on bools, bit by bit on integers. */
TN_API tn_tensor *tn_and(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_or(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_xor(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_not(tn_tensor *x);
TN_API tn_tensor *tn_shift_left(tn_tensor *a, tn_tensor *b);
TN_API tn_tensor *tn_shift_right(tn_tensor *a, tn_tensor *b);

TN_API tn_tensor *tn_where(tn_tensor *condition, tn_tensor *a, tn_tensor *b);

/* ---- Views */

TN_API tn_tensor *tn_reshape(tn_tensor *x, tn_shape shape); /* one -1 stands for what is left */
TN_API tn_tensor *tn_expand(tn_tensor *x, tn_shape shape);  /* a -1 keeps x's length */
TN_API tn_tensor *tn_flatten(tn_tensor *x, int first_axis); /* that axis and all after it */
TN_API tn_tensor *tn_squeeze(tn_tensor *x, int axis);
TN_API tn_tensor *tn_unsqueeze(tn_tensor *x, int axis);
TN_API tn_tensor *tn_transpose(tn_tensor *x, int axis, int other_axis);
TN_API tn_tensor *tn_permute(tn_tensor *x, tn_axes order);
TN_API tn_tensor *tn_flip(tn_tensor *x, int axis);
TN_API tn_tensor *tn_tile(tn_tensor *x, int axis, int64_t repeats);

typedef enum tn_pad_mode {
  TN_PAD_CONSTANT = 0,
  TN_PAD_REFLECT = 1,
  TN_PAD_EDGE = 2,
  TN_PAD_WRAP = 3,
} tn_pad_mode;

typedef struct tn_pad_options {
  int64_t before, after; /* a negative amount crops */
  tn_pad_mode mode;
  double value;
} tn_pad_options;

TN_API tn_tensor *tn_pad(tn_tensor *x, int axis, tn_pad_options options);

/* ---- Parts */

/* As Python's start:end:step. TN_END and -TN_END lie past the two ends. */
#define TN_END INT64_MAX
TN_API tn_tensor *tn_slice(tn_tensor *x, int axis, int64_t start, int64_t end, int64_t step);

/* One place along an axis, which goes. */
TN_API tn_tensor *tn_select(tn_tensor *x, int axis, int64_t index);

TN_API tn_tensor *tn_concat(tn_list parts, int axis);
TN_API tn_tensor *tn_stack(tn_list parts, int axis);

/* Cuts an axis into `count` parts, of these lengths or, if `lengths` is NULL, of one length. On
 * failure every part is a failed tensor. */
TN_API void tn_split(tn_tensor *x, int axis, int count, const int64_t *lengths, tn_tensor **parts);

/* ---- Indexing by tensors. An index out of range fails the evaluation that needs it. */

/* result[a.., i.., b..] = x[a.., indices[i..], b..]: along axis 0, an embedding. */
TN_API tn_tensor *tn_take(tn_tensor *x, int axis, tn_tensor *indices);

/* result[a.., i, b..] = x[a.., indices[a.., i, b..], b..] */
TN_API tn_tensor *tn_gather(tn_tensor *x, int axis, tn_tensor *indices);

/* x, with updates[a.., i, b..] put at or added to x[a.., indices[a.., i, b..], b..] for each i in
 * turn. Indices and updates broadcast to each other and, off the axis, to x. */
TN_API tn_tensor *tn_scatter(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *updates);
TN_API tn_tensor *tn_scatter_add(tn_tensor *x, int axis, tn_tensor *indices, tn_tensor *updates);

/* Adds a last axis. */
TN_API tn_tensor *tn_one_hot(tn_tensor *indices, int64_t classes, tn_dtype dtype);

/* The lower or upper triangle of the last two axes, from a diagonal (0 is the main one) on. */
TN_API tn_tensor *tn_lower_triangle(tn_tensor *x, int64_t diagonal);
TN_API tn_tensor *tn_upper_triangle(tn_tensor *x, int64_t diagonal);

/* ---- Reductions. Sums and products of bools and integers are i64, of u64 u64. */

TN_API tn_tensor *tn_sum(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_mean(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_product(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_max(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_min(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_any(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_all(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_logsumexp(tn_tensor *x, tn_axes axes);
TN_API tn_tensor *tn_norm(tn_tensor *x, tn_axes axes); /* Euclidean */

/* Divides by the count less `correction`: 0 for a population, 1 for a sample. */
TN_API tn_tensor *tn_variance(tn_tensor *x, tn_axes axes, int correction);

/* The i64 index of the first extreme element. The axis goes. */
TN_API tn_tensor *tn_argmax(tn_tensor *x, int axis);
TN_API tn_tensor *tn_argmin(tn_tensor *x, int axis);

TN_API tn_tensor *tn_cumsum(tn_tensor *x, int axis);
TN_API tn_tensor *tn_cumprod(tn_tensor *x, int axis);

/* ---- Order. Equal elements keep theirs, and NaN is greater than everything. */

typedef enum tn_order { TN_ASCENDING = 0, TN_DESCENDING = 1 } tn_order;

TN_API tn_tensor *tn_sort(tn_tensor *x, int axis, tn_order order);
TN_API tn_tensor *tn_argsort(tn_tensor *x, int axis, tn_order order);

/* The k greatest, greatest first; and their indices, unless `indices` is NULL. */
TN_API tn_tensor *tn_top_k(tn_tensor *x, int axis, int64_t k, tn_tensor **indices);

/* ---- Products. The factors must have one dtype; a bias, which may be NULL, is cast to it. */

TN_API tn_tensor *tn_matmul(tn_tensor *a, tn_tensor *b);

/* x [.., inputs] times the transpose of weight [outputs, inputs], plus bias [outputs]. */
TN_API tn_tensor *tn_linear(tn_tensor *x, tn_tensor *weight, tn_tensor *bias);

TN_API tn_tensor *tn_einsum(const char *equation, tn_list operands);

/* ---- Images: x is [batch, channels, spatial..], with one to three spatial axes. In the options,
 * `stride` holds for each of them whose entry in `strides` is 0, and so on. */

typedef struct tn_convolution_options {
  int stride, padding, dilation, groups; /* by default 1, 0, 1, 1 */
  int output_padding;                    /* transposed only: added at the end */
  int strides[3], paddings[3], dilations[3], output_paddings[3];
} tn_convolution_options;

/* The weight is [outputs, channels / groups, taps..]; transposed, [channels, outputs / groups,
 * taps..]. */
TN_API tn_tensor *tn_convolve(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                              tn_convolution_options options);
TN_API tn_tensor *tn_convolve_transposed(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                         tn_convolution_options options);

typedef struct tn_pool_options {
  int size, stride, padding, dilation; /* the last three are by default the size, 0 and 1 */
  int sizes[3], strides[3], paddings[3], dilations[3];
  bool ceil;            /* a last window may hang over the end */
  bool exclude_padding; /* from the divisor of an average */
} tn_pool_options;

TN_API tn_tensor *tn_max_pool(tn_tensor *x, tn_pool_options options);
TN_API tn_tensor *tn_average_pool(tn_tensor *x, tn_pool_options options);

/* `size` has the result's spatial lengths. With all of them 1, this is global pooling. */
TN_API tn_tensor *tn_adaptive_max_pool(tn_tensor *x, tn_shape size);
TN_API tn_tensor *tn_adaptive_average_pool(tn_tensor *x, tn_shape size);

typedef enum tn_interpolation { TN_NEAREST = 0, TN_LINEAR = 1, TN_CUBIC = 2 } tn_interpolation;

typedef struct tn_resize_options {
  tn_shape size; /* the result's spatial lengths; or else */
  double scale;  /* a factor for each of them */
  tn_interpolation method;
  bool align_corners, antialias; /* not for TN_NEAREST */
} tn_resize_options;

TN_API tn_tensor *tn_resize(tn_tensor *x, tn_resize_options options);

/* ---- Softmax and norms. A weight or a bias may be NULL. */

TN_API tn_tensor *tn_softmax(tn_tensor *x, int axis);
TN_API tn_tensor *tn_log_softmax(tn_tensor *x, int axis);

/* Over as many last axes as the weight has; without one, over the last. */
TN_API tn_tensor *tn_layer_norm(tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon);
TN_API tn_tensor *tn_rms_norm(tn_tensor *x, tn_tensor *weight, double epsilon);

/* For x [batch, channels, ..], with a weight and a bias for each channel. */
TN_API tn_tensor *tn_group_norm(tn_tensor *x, int groups, tn_tensor *weight, tn_tensor *bias,
                                double epsilon);

/* In training, and without running statistics, the batch's own are used. Training assigns the
 * running ones, which must then be variables, a value `momentum` of the way to the batch's. */
typedef struct tn_batch_norm_options {
  tn_tensor *running_mean, *running_variance;
  bool training;
  double momentum, epsilon; /* by default 0.1 and 1e-5 */
} tn_batch_norm_options;

TN_API tn_tensor *tn_batch_norm(tn_tensor *x, tn_tensor *weight, tn_tensor *bias,
                                tn_batch_norm_options options);

/* ---- Attention */

typedef struct tn_attention_options {
  bool causal;     /* query i sees the keys up to past + i */
  int64_t past;    /* how many keys come before the first query's own */
  tn_tensor *mask; /* true where a key is seen, or floats to add; broadcasts to the scores */
  double scale;    /* by default 1 / sqrt(features) */
} tn_attention_options;

/* On [batch, heads, tokens, features]. Consecutive query heads may share a head of the keys and
 * values. A query that sees no key gives zeros. The scores are never stored. */
TN_API tn_tensor *tn_attention(tn_tensor *queries, tn_tensor *keys, tn_tensor *values,
                               tn_attention_options options);

/* ---- Losses. Those of half types are f32. */

typedef enum tn_reduction {
  TN_REDUCE_MEAN = 0,
  TN_REDUCE_SUM = 1,
  TN_REDUCE_NONE = 2,
} tn_reduction;

typedef struct tn_cross_entropy_options {
  tn_reduction reduction; /* a mean is over the labels that are not ignored */
  double label_smoothing;
  bool has_ignore_index; /* without one, the label -100 is ignored */
  int64_t ignore_index;
} tn_cross_entropy_options;

/* For logits [.., classes] and integer labels [..]. One out of range fails the evaluation. */
TN_API tn_tensor *tn_cross_entropy(tn_tensor *logits, tn_tensor *labels,
                                   tn_cross_entropy_options options);

/* The two tensors must have one shape. */
TN_API tn_tensor *tn_binary_cross_entropy(tn_tensor *logits, tn_tensor *targets,
                                          tn_reduction reduction);
TN_API tn_tensor *tn_squared_error(tn_tensor *x, tn_tensor *targets, tn_reduction reduction);
TN_API tn_tensor *tn_absolute_error(tn_tensor *x, tn_tensor *targets, tn_reduction reduction);
TN_API tn_tensor *tn_huber_loss(tn_tensor *x, tn_tensor *targets, double delta,
                                tn_reduction reduction);

#ifdef __cplusplus
}
#endif

#endif
