/* A wrong argument gives a message with the operation's name and the values at fault. */
#include <math.h>

#include "api/tensors.h"

#define F32(...) tn_ones(context, TN_F32, TN_SHAPE(__VA_ARGS__))
#define I64(...) tn_ones(context, TN_I64, TN_SHAPE(__VA_ARGS__))

static void refused(tn_tensor *result, const char *message) {
  assert_int_equal(tn_check(result), TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(tn_context_of(result)), message);
}

static void shapes_that_do_not_fit(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *x = F32(2, 3);
  refused(tn_add(x, F32(4)), "add: shapes [2, 3] and [4] do not broadcast");
  refused(tn_matmul(x, x), "matmul: left has 3 columns, right has 2 rows");
  refused(tn_linear(x, F32(3, 2), NULL),
          "linear: the input is f32[2, 3], but the weight f32[3, 2]");
  refused(tn_linear(x, x, F32(3)), "linear: the bias is f32[3]");
  refused(tn_reshape(x, TN_SHAPE(4, -1)), "reshape: cannot reshape f32[2, 3] to [4, -1]");
  refused(tn_reshape(x, TN_SHAPE(-1, -1)), "reshape: cannot reshape f32[2, 3] to [-1, -1]");
  refused(tn_expand(x, TN_SHAPE(4, 3)), "expand: f32[2, 3] does not broadcast to [4, 3]");
  refused(tn_expand(x, TN_SHAPE(-1, 2, 3)), "expand: axis 0 is new to f32[2, 3]");
  refused(tn_squeeze(x, 0), "squeeze: cannot drop axis 0 of f32[2, 3]");
  refused(tn_concat(TN_LIST(x, F32(3, 3)), 1), "concat: cannot join f32[2, 3] and f32[3, 3]");
  refused(tn_stack(TN_LIST(x, F32(3)), 2), "stack: cannot stack f32[2, 3] and f32[3]");
  refused(tn_scatter(x, 0, I64(2), x), "scatter: the tensor of indices is i64[2]");
  refused(tn_einsum("ijk", TN_LIST(x)), "einsum: the equation gives 3 axes to f32[2, 3]");
  refused(tn_layer_norm(x, F32(2), NULL, 0), "layer_norm: the weight is f32[2], but the input");
  refused(tn_group_norm(x, 2, NULL, NULL, 0), "group_norm: axis 1 of f32[2, 3] does not divide");
  refused(tn_squared_error(F32(3, 1), F32(3), TN_REDUCE_MEAN), "targets are f32[3]");
  refused(tn_cross_entropy(x, I64(3), (tn_cross_entropy_options){0}), "the labels are i64[3]");
  refused(tn_max(F32(2, 0), TN_AXES(1)), "max: axis 1 of f32[2, 0] has no element");
  tn_tensor *parts[2];
  tn_split(x, 1, 2, NULL, parts);
  refused(parts[1], "split: axis 1 of f32[2, 3] does not divide into 2");
  tn_split(x, 1, 2, (int64_t[]){1, 1}, parts);
  refused(parts[0], "split: the parts add up to 2");
  assert_true(tn_item(tn_sum(x, TN_ALL_AXES)) == 6);
}

static void images_and_heads_that_do_not_fit(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *x = F32(1, 4, 5, 6);
  tn_convolution_options plain = {0};
  refused(tn_convolve(x, F32(2, 3, 1, 1), NULL, plain), "convolve: the input has 4 channels");
  refused(tn_convolve(x, F32(2, 4, 7, 7), NULL, plain), "convolve: a window that spans 7");
  refused(tn_convolve_transposed(x, F32(4, 2, 1, 1), NULL, (tn_convolution_options){.stride = -1}),
          "convolve_transposed: a stride is -1");
  refused(tn_max_pool(x, (tn_pool_options){0}), "max_pool: a window's length is 0");
  refused(tn_adaptive_max_pool(x, TN_SHAPE(2)), "the size is [2], but f32[1, 4, 5, 6] has 2");
  refused(tn_adaptive_average_pool(x, TN_SHAPE(2, 0)), "cannot pool axis 3");
  refused(tn_resize(x, (tn_resize_options){0}), "resize: f32[1, 4, 5, 6] needs either a scale");
  refused(tn_batch_norm(x, F32(5), NULL, (tn_batch_norm_options){0}), "input has 4 channels");
  tn_attention_options open = {0};
  refused(tn_attention(x, F32(1, 4, 5, 7), x, open), "differ in their number of features");
  refused(tn_attention(x, x, F32(1, 4, 3, 6), open), "differ in their number of tokens");
  refused(tn_attention(x, F32(1, 3, 5, 6), F32(1, 3, 5, 6), open), "cannot evenly share");
  refused(tn_attention(x, x, x, (tn_attention_options){.mask = F32(5, 6)}), "does not broadcast");
}

static void axes_and_indices_out_of_range(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *x = F32(2, 3);
  refused(tn_sum(x, TN_AXES(2)), "sum: axis 2 is out of range for 2 axes");
  refused(tn_mean(x, TN_AXES(1, -1)), "mean: axis 1 is named twice");
  refused(tn_sum(x, (tn_axes){.count = 11}), "sum: a list cannot have 11 axes");
  refused(tn_softmax(x, -3), "softmax: axis -3 is out of range");
  refused(tn_permute(x, TN_AXES(0, 0)), "permute: a permutation names axis 0 twice");
  refused(tn_select(x, 1, -4), "select: index -4 is out of range for axis 1 of f32[2, 3]");
  refused(tn_slice(x, 0, 0, 1, 0), "slice: a slice's step cannot be 0");
  refused(tn_top_k(x, 1, 4, NULL), "top_k: axis 1 of f32[2, 3] has fewer than 4 elements");
}

static void dtypes_that_do_not_fit(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *x = F32(2, 2);
  refused(tn_add(I64(2), tn_cast(x, TN_U64)), "add: no dtype holds both i64 and u64");
  refused(tn_matmul(x, tn_cast(x, TN_BF16)), "matmul: the operands are f32[2, 2] and bf16[2, 2]");
  refused(tn_where(x, x, x), "where: the condition cannot be of type f32");
  refused(tn_take(x, 0, x), "take: indices cannot be of type f32");
  refused(tn_xor(x, x), "xor does not take f32");
  refused(tn_cast(x, (tn_dtype)99), "99");
  refused(tn_normal(tn_random_state(context, 0), TN_I32, TN_SHAPE(1)), "normal: the dtype is i32");
  refused(tn_cross_entropy(x, F32(2), (tn_cross_entropy_options){0}), "cannot be of type f32");
}

static void numbers_out_of_range(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *x = F32(2, 2);
  tn_tensor *state = tn_random_state(context, 0);
  refused(tn_zeros(context, TN_F32, TN_SHAPE(-2)), "-2");
  refused(tn_range(context, TN_F32, 0, 1, 0), "range: cannot count from 0 to 1 in steps of 0");
  refused(tn_dropout(state, x, 1.5), "dropout: the rate is 1.5");
  refused(tn_integers(state, TN_SHAPE(1), 3, 3), "integers: no integer lies in [3, 3)");
  refused(tn_uniform(tn_variable(x), TN_F32, TN_SHAPE(1)), "the random state is f32[2, 2]");
  refused(tn_uniform(I64(2), TN_F32, TN_SHAPE(1)), "variable");
  refused(tn_clip(x, NAN, 1), "clip: a bound is NaN");
  refused(tn_pad(x, 0, (tn_pad_options){.mode = (tn_pad_mode)7}), "pad: 7 is no padding mode");
  refused(tn_huber_loss(x, x, 0, TN_REDUCE_SUM), "huber_loss: delta is 0");
  refused(tn_einsum(NULL, TN_LIST(x)), "einsum: the equation is NULL");
  assert_int_equal(((int64_t *)elements_of(memory, state))[1], 0);
}

static void failure_travels_onward(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *failed = tn_flip(F32(2), 1);
  refused(tn_relu(tn_linear(F32(2), F32(2, 2), failed)), "flip: axis 1 is out of range");
  assert_int_not_equal(tn_check(tn_add(F32(2), NULL)), TN_OK);
  assert_int_not_equal(tn_check(tn_concat(TN_EMPTY_LIST, 0)), TN_OK);
  assert_int_not_equal(tn_check(tn_random_state(NULL, 0)), TN_OK);
}

static void failed_run(tn_tensor *result, const char *message) {
  assert_int_equal(tn_check(result), TN_OK);
  assert_true(isnan(tn_item(tn_sum(result, TN_ALL_AXES))));
  assert_contains(tn_error_message(tn_context_of(result)), message);
}

static void an_index_out_of_range_fails_the_run(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *x = F32(2, 3);
  tn_cross_entropy_options plain = {0};
  failed_run(tn_take(x, 1, INTEGERS(context, 0, 3)), "take: index 3 is out of range");
  failed_run(tn_scatter_add(F32(3), 0, INTEGERS(context, -4), F32(1)), "scatter_add: index -4");
  failed_run(tn_one_hot(INTEGERS(context, 5), 5, TN_F32), "one_hot: index 5 is out of range");
  failed_run(tn_cross_entropy(x, INTEGERS(context, 0, 3), plain), "cross_entropy: index 3");
  failed_run(tn_cross_entropy(x, INTEGERS(context, 0, -1), plain), "out of range");
  double loss = tn_item(tn_cross_entropy(x, INTEGERS(context, 2, -100), plain));
  assert_true(fabs(loss - log(3)) < 1e-6);
}

TEST_MAIN(TEST(shapes_that_do_not_fit), TEST(images_and_heads_that_do_not_fit),
          TEST(axes_and_indices_out_of_range), TEST(dtypes_that_do_not_fit),
          TEST(numbers_out_of_range), TEST(failure_travels_onward),
          TEST(an_index_out_of_range_fails_the_run))
