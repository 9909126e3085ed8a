/* The public transformations: how they treat cells and variables, and how they compose. */
#include "support/lazy.h"

/* sum(x^3) */
static void cube(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)user;
  outputs[0] = tn_sum(tn_multiply(inputs[0], tn_square(inputs[0])), TN_ALL_AXES);
}
static const tn_function CUBE = {cube, NULL, 1, 1};

/* The gradient of the function at `user`. */
static void slope(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_grad(tn_context_of(inputs[0]), *(const tn_function *)user, TN_LIST(inputs[0]), TN_EMPTY_LIST,
          outputs);
}
#define SLOPE_OF(function) FUNCTION(slope, (void *)&(function), 1, 1)

static tn_tensor *apply(tn_function function, tn_tensor *x) {
  tn_tensor *output;
  function.call(function.user, &x, &output);
  return output;
}

static void through_jit(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_jit_call(user, TN_LIST(inputs[0]), outputs);
}

static void transformations_compose(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_function jitted =
      FUNCTION(through_jit, tn_jit_create(context, CUBE, (tn_jit_options){0}), 1, 1);
  tn_function first = SLOPE_OF(jitted), second = SLOPE_OF(first), third = SLOPE_OF(second);
  tn_tensor *x = FLOATS(context, 2), *pair = FLOATS(context, 1, 2), *result, *change;
  assert_floats(apply(second, x), 12);
  assert_floats(call_jit(tn_jit_create(context, third, (tn_jit_options){0}), TN_LIST(x)), 6);
  assert_ok(context, tn_jvp(context, first, TN_LIST(pair), TN_EMPTY_LIST,
                            TN_LIST(FLOATS(context, 1, 10)), &result, &change));
  assert_floats(result, 3, 12);
  assert_floats(change, 6, 120);
  tn_tensor *batch = lazy_ramp(context, TN_SHAPE(2, 3));
  assert_ok(context, tn_vmap(context, first, TN_LIST(batch),
                             (tn_vmap_options){.input_axes = (int[]){-1}}, &result));
  assert_floats(result, 0, 27, 3, 48, 12, 75);
}

static void product(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)user;
  outputs[0] = tn_multiply(inputs[0], tn_multiply(inputs[1], tn_stop_gradient(inputs[1])));
  outputs[1] = tn_greater(inputs[0], inputs[1]);
}

static void equal_inputs_are_told_apart(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_function function = FUNCTION(product, NULL, 2, 2);
  tn_tensor *x = FLOATS(context, 3), *y = FLOATS(context, 2), *outputs[2], *gradients[2];
  assert_ok(context,
            tn_value_and_grad(context, function, TN_LIST(x, x), TN_EMPTY_LIST, outputs, gradients));
  assert_floats(gradients[0], 9);
  assert_floats(gradients[1], 9);
  assert_true(tn_item(outputs[1]) == 0);
  assert_ok(context, tn_grad(context, function, TN_LIST(x, x), TN_LIST(x), gradients));
  assert_floats(gradients[0], 18);
  assert_ok(context, tn_vjp(context, function, TN_LIST(x, y), TN_LIST(y),
                            TN_LIST(FLOATS(context, 10)), NULL, gradients));
  assert_floats(gradients[0], 60);
  tn_vmap_options axes = {(int[]){0, TN_UNBATCHED}, (int[]){1, 0}};
  assert_ok(context, tn_vmap(context, function, TN_LIST(FLOATS(context, 1, 5), y), axes, outputs));
  assert_int_equal(tn_dim(outputs[0], 1), 2);
  assert_floats(outputs[0], 4, 20);
}

/* ---- Variables */

typedef struct state {
  tn_tensor *weight, *seen;
  bool fails;
} state;

static void read_and_assign(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  const state *s = user;
  tn_tensor *hidden = tn_multiply(s->weight, inputs[0]);
  tn_assign(s->seen, tn_add(s->seen, hidden));
  outputs[0] = s->fails ? tn_flip(hidden, 5) : tn_times(tn_square(hidden), tn_item(hidden));
}

static void a_differentiated_function_may_read_and_assign(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  state s = {tn_variable(FLOATS(context, 2)), tn_variable(FLOATS(context, 100)), false};
  tn_function function = FUNCTION(read_and_assign, &s, 1, 1);
  tn_tensor *x = FLOATS(context, 3), *gradient;
  assert_ok(context, tn_grad(context, function, TN_LIST(x), TN_LIST(s.weight), &gradient));
  assert_floats(gradient, 6 * 2 * 6 * 3);
  assert_floats(s.seen, 106);
  s.fails = true;
  assert_refused(context, tn_grad(context, function, TN_LIST(x), TN_LIST(s.weight), &gradient),
                 "grad: flip: ");
  assert_failed(gradient, TN_ERROR_ARGUMENT, "flip");
  assert_floats(s.seen, 106);
  assert_floats(s.weight, 2);
}

static void assign_input(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_assign(user, outputs[0] = tn_negate(inputs[0]));
}

static void bad_requests_are_refused(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *pair = FLOATS(context, 1, 2), *variable = tn_variable(pair), *result;
  tn_function negate = FUNCTION(assign_input, variable, 1, 1);
  assert_failed(apply(SLOPE_OF(CUBE), INTEGERS(context, 1)), TN_ERROR_ARGUMENT,
                "i64[1], but only floating tensors have gradients");
  assert_failed(apply(SLOPE_OF(negate), pair), TN_ERROR_ARGUMENT, "f32[2], but must have one");
  assert_refused(context,
                 tn_vjp(context, CUBE, TN_LIST(pair), TN_EMPTY_LIST, TN_LIST(pair), NULL, &result),
                 "a cotangent is f32[2], but its output is f32[]");
  assert_refused(context,
                 tn_jvp(context, CUBE, TN_LIST(pair), TN_EMPTY_LIST, TN_EMPTY_LIST, NULL, &result),
                 "0 tangents for 1");
  tn_tensor *batch = lazy_ramp(context, TN_SHAPE(3, 2));
  assert_refused(context, tn_vmap(context, negate, TN_LIST(batch), (tn_vmap_options){0}, &result),
                 "depends on one example");
  assert_refused(
      context, tn_vmap(context, CUBE, TN_LIST(batch), (tn_vmap_options){(int[]){2}, NULL}, &result),
      "axis 2");
  assert_floats(variable, 1, 2);
}

/* ---- Custom gradients, recomputation and the checker */

/* factor * x^2 * the cotangent, where the truth has 3 */
static void cube_backward(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  outputs[0] = tn_multiply(tn_times(tn_square(inputs[0]), *(const double *)user), inputs[2]);
}

static void custom_cube(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  double factor = *(const double *)user; /* gone before the backward pass is built */
  tn_custom_gradient(tn_context_of(inputs[0]), CUBE, FUNCTION(cube_backward, &factor, 3, 1),
                     TN_LIST(inputs[0]), outputs);
}

static void a_custom_gradient_is_used_and_checked(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  double factor = 5;
  tn_function custom = FUNCTION(custom_cube, &factor, 1, 1), first = SLOPE_OF(custom);
  tn_tensor *x = FLOATS(context, 2), *several = FLOATS(context, 0, 0.5F, -1), *result;
  assert_floats(apply(custom, x), 8);
  assert_floats(apply(first, x), 20);
  assert_floats(apply(SLOPE_OF(first), x), 20);
  assert_ok(context, tn_vmap(context, first, TN_LIST(several), (tn_vmap_options){0}, &result));
  assert_floats(result, 0, 1.25F, 5);
  tn_check_options defaults = {0};
  assert_refused(context,
                 tn_check_gradients(context, custom, TN_LIST(several), TN_EMPTY_LIST, defaults),
                 "tensor 0 at element 1 is 1.25, but differences give 0.75");
  factor = 3;
  assert_ok(context,
            tn_check_gradients(context, custom, TN_LIST(several), TN_EMPTY_LIST, defaults));
  assert_floats(several, 0, 0.5F, -1);
}

static void drop_and_sum(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  outputs[0] = tn_sum(tn_square(tn_dropout(user, inputs[0], 0.5)), TN_ALL_AXES);
}

static void recomputed(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_recompute(tn_context_of(inputs[0]), *(const tn_function *)user, TN_LIST(inputs[0]), outputs);
}

static void recomputation_sees_the_same_draws(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_function plain = FUNCTION(drop_and_sum, tn_random_state(context, 1), 1, 1);
  tn_function inner = FUNCTION(drop_and_sum, tn_random_state(context, 1), 1, 1);
  tn_function forgetful = FUNCTION(recomputed, &inner, 1, 1);
  tn_tensor *x = lazy_ramp(context, TN_SHAPE(64));
  assert_ok(context, tn_check_gradients(context, forgetful, TN_LIST(tn_times(x, 0.01)),
                                        TN_EMPTY_LIST, (tn_check_options){0}));
  for (int round = 0; round < 2; round++) {
    assert_same_elements(apply(SLOPE_OF(forgetful), x), apply(SLOPE_OF(plain), x));
  }
}

TEST_MAIN(TEST(transformations_compose), TEST(equal_inputs_are_told_apart),
          TEST(a_differentiated_function_may_read_and_assign), TEST(bad_requests_are_refused),
          TEST(a_custom_gradient_is_used_and_checked), TEST(recomputation_sees_the_same_draws))
