/* Derivatives where there is strictly none, where a careless rule gives NaN, and through marks.
 * The expected values at kinks and ties are PyTorch's. */
#include <math.h>
#include <time.h>

#include "ops/activations.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/reductions.h"
#include "ops/windows.h"
#include "reference/reference.h"
#include "support/pipeline.h"
#include "transform/transform.h"

typedef struct numbers {
  int count;
  const float *items;
} numbers;
#define NUMBERS(...) ((numbers){COUNT_OF(((float[]){__VA_ARGS__})), (float[]){__VA_ARGS__}})

static const node *vector(sketch *s, numbers values) {
  const void *copy = arena_copy(s->memory, values.items, (size_t)values.count * sizeof(float));
  return sketch_input(s, TN_F32, DIMS(s, values.count), copy);
}

static void assert_values(sketch *s, const node *x, numbers expected) {
  function whole = {s->graph, s->whole.inputs, {&(port){.value = node_cast(x, TN_F32)}, 1, 1}};
  strip_marks(&whole);
  reference_request request = {s->sizes.items, .inputs = s->inputs.items};
  const float *actual = reference_evaluate(&whole, &request, s->memory)[0];
  assert_int_equal(expr_evaluate(node_element_count(x), s->sizes.items), expected.count);
  for (int i = 0; i < expected.count; i++) {
    if (fabsf(actual[i] - expected.items[i]) <= 1e-5F * (1 + fabsf(expected.items[i]))) continue;
    fail_msg("element %d is %g, not %g", i, actual[i], expected.items[i]);
  }
}

static const node *pull(const node *y, const node *g, const node *x) {
  const node *gradient;
  vjp(NODES(&y, 1), NODES(&g, 1), NODES(&x, 1), &gradient);
  return gradient;
}

/* Of the sum of y. */
static const node *gradient_of(const node *y, const node *x) {
  return pull(y, node_like(y, 1), x);
}

static const node *push(const node *y, const node *tangent, const node *x) {
  const node *change;
  jvp(NODES(&y, 1), NODES(&tangent, 1), NODES(&x, 1), &change);
  return change;
}

/* `y` is an expression in x and in the sketch s. */
#define ASSERT_GRADIENT(y, at, expected)           \
  do {                                             \
    sketch *s = sketch_create(memory);             \
    const node *x = node_watch(vector(s, at));     \
    assert_values(s, gradient_of(y, x), expected); \
  } while (0)

static void ties_and_kinks(arena *memory) {
  ASSERT_GRADIENT(op_relu(x), NUMBERS(-1, 0, 2), NUMBERS(0, 0, 1));
  ASSERT_GRADIENT(op_abs(x), NUMBERS(-1, 0, 2), NUMBERS(-1, 0, 1));
  ASSERT_GRADIENT(op_softplus(x), NUMBERS(0), NUMBERS(0.5F));
  ASSERT_GRADIENT(op_maximum(x, op_number(x, 0)), NUMBERS(-1, 0, 2), NUMBERS(0, 0.5F, 1));
  ASSERT_GRADIENT(op_minimum(x, x), NUMBERS(3), NUMBERS(1));
  ASSERT_GRADIENT(op_max(x, AXIS(0)), NUMBERS(3, 1, 3), NUMBERS(0.5F, 0, 0.5F));
  ASSERT_GRADIENT(node_scan(x, ALU_MAX, 0), NUMBERS(3, 1, 3), NUMBERS(2, 0, 1));
  ASSERT_GRADIENT(op_l2_norm(x, AXIS(0)), NUMBERS(0, 0), NUMBERS(0, 0));
  sliding pairs = {.axes = {{{2, 1, 1}, 0, 0}}};
  ASSERT_GRADIENT(op_max_pool(op_reshape(x, DIMS(s, 1, 1, 3)), &pairs), NUMBERS(5, 5, 5),
                  NUMBERS(1, 1, 0));
}

static void powers_and_products_of_zero(arena *memory) {
  ASSERT_GRADIENT(op_power(x, op_number(x, 0)), NUMBERS(0, 2), NUMBERS(0, 0));
  ASSERT_GRADIENT(op_power(x, op_number(x, 1)), NUMBERS(0, 2), NUMBERS(1, 1));
  ASSERT_GRADIENT(op_power(x, op_number(x, 2)), NUMBERS(0, -3), NUMBERS(0, -6));
  ASSERT_GRADIENT(op_power(node_like(x, 0), x), NUMBERS(0, 2), NUMBERS(0, 0));
  ASSERT_GRADIENT(op_product(x, AXIS(0)), NUMBERS(0, 2, 3), NUMBERS(6, 0, 0));
  ASSERT_GRADIENT(op_product(x, AXIS(0)), NUMBERS(0, 0, 3), NUMBERS(0, 0, 0));
  ASSERT_GRADIENT(gradient_of(op_product(x, AXIS(0)), x), NUMBERS(0, 0, 3), NUMBERS(3, 3, 0));
  ASSERT_GRADIENT(node_scan(x, ALU_MUL, 0), NUMBERS(2, 0, 3, 0), NUMBERS(1, 8, 0, 0));
}

static void tails_and_branches_not_taken_make_no_nan(arena *memory) {
  ASSERT_GRADIENT(op_sigmoid(x), NUMBERS(-200, 0, 200), NUMBERS(0, 0.25F, 0));
  ASSERT_GRADIENT(op_swish(x, 1), NUMBERS(-200, 0, 200), NUMBERS(0, 0.5F, 1));
  ASSERT_GRADIENT(op_gelu_tanh(x), NUMBERS(-200, 0, 200), NUMBERS(0, 0.5F, 1));
  ASSERT_GRADIENT(op_where(op_less(node_like(x, 0), x), op_times(op_sqrt(x), 3), x),
                  NUMBERS(-1, 0, 4), NUMBERS(1, 1, 0.75F));
  ASSERT_GRADIENT(op_log_sum_exp(x, AXIS(0)), NUMBERS(-INFINITY, 500, 500), NUMBERS(0, 0.5F, 0.5F));
}

static void repeated_indices_add_up(arena *memory) {
  ASSERT_GRADIENT(op_gather(x, 0, sketch_input(s, TN_I64, DIMS(s, 2), (int64_t[]){0, 0})),
                  NUMBERS(7), NUMBERS(2));
}

static void shared_heads_add_up(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *values = node_watch(op_reshape(vector(s, NUMBERS(5, 6)), DIMS(s, 1, 2, 1, 1)));
  const node *g = op_reshape(vector(s, NUMBERS(1, 2, 3, 4)), DIMS(s, 1, 4, 1, 1));
  const node *y =
      op_attention(g, node_like(values, 1), values, (attention_rules){.scale = 1}).value;
  assert_values(s, pull(y, g, values), NUMBERS(3, 7));
}

static void a_row_that_sees_nothing_has_no_gradient(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = node_watch(op_reshape(vector(s, NUMBERS(1, 2)), DIMS(s, 1, 1, 2, 1)));
  const node *allowed = sketch_input(s, TN_BOOL, DIMS(s, 2, 2), (bool[]){0, 0, 1, 0});
  const node *y = op_attention(x, x, x, (attention_rules){.scale = 1, .allowed = allowed}).value;
  assert_values(s, gradient_of(y, x), NUMBERS(1, 0));
}

static void an_image_may_be_all_padding(arena *memory) {
  sketch *s = sketch_create(memory);
  shape dims = shape_with(DIMS(s, 1, 1, 1), 2, sketch_size(s, "width", 0));
  const node *x = node_watch(sketch_input(s, TN_F32, &dims, NULL));
  filter_bank bank = {sketch_input(s, TN_F32, DIMS(s, 1, 1, 3), NULL), NULL, 1};
  const node *y = op_convolve(x, bank, &(sliding){.axes = {{{3, 1, 1}, 1, 2}}});
  assert_values(s, op_sum(gradient_of(y, x), AXIS(2)), NUMBERS(0));
  FOR_EACH (required, s->graph->requirements) {
    assert_true(expr_evaluate(required->condition, s->sizes.items) >= 0);
  }
}

static void casts_and_unreached_values(arena *memory) {
  ASSERT_GRADIENT(op_times(op_cast(x, TN_BF16), 3), NUMBERS(1.001F), NUMBERS(3));
  ASSERT_GRADIENT(op_cast(op_cast(x, TN_I32), TN_F32), NUMBERS(1.5F), NUMBERS(0));
  ASSERT_GRADIENT(vector(s, NUMBERS(1)), NUMBERS(1, 2), NUMBERS(0, 0));
  ASSERT_GRADIENT(op_multiply(x, node_stop_gradient(x)), NUMBERS(3), NUMBERS(3));
  ASSERT_GRADIENT(op_multiply(x, x->inputs[0]), NUMBERS(3), NUMBERS(3));
}

/* ---- Custom gradients and recomputation */

/* Of (a + b, a - b), it claims that the gradients are (g0 a^2, g1 times output 0). */
static void claim(void *state, const gradient_call *call, const node **gradients) {
  (void)state;
  const node *a = call->inputs.items[0];
  gradients[0] = op_multiply(call->cotangents.items[0], op_multiply(a, a));
  gradients[1] = op_multiply(call->cotangents.items[1], call->outputs.items[0]);
}

static const node *sum_or_difference(const node *a, const node *b, const node *factor, int which) {
  static const gradient_rule rule = {claim, NULL};
  const node *inputs[] = {a, b};
  a = node_stop_gradient(a);
  b = node_stop_gradient(b);
  const node *outputs[] = {op_multiply(op_add(a, b), factor), op_subtract(a, b)};
  const node *results[2];
  custom_gradient(NODES(outputs, 2), NODES(inputs, 2), &rule, results);
  return results[which];
}

static const node *custom_sum(const node *x) {
  return sum_or_difference(x, node_like(x, 10), node_like(x, 1), 0);
}

static const node *mapped(unary_op *each, const node *batch) {
  const node *item = vmap_placeholder(batch);
  const node *y = each(item);
  const node *result;
  vmap(NODES(&y, 1), NODES(&item, 1), NODES(&batch, 1), &result);
  return result;
}

static void custom_gradients_compose(arena *memory) {
  ASSERT_GRADIENT(custom_sum(x), NUMBERS(2, 3), NUMBERS(4, 9));
  ASSERT_GRADIENT(sum_or_difference(node_like(x, 1), x, node_like(x, 1), 1), NUMBERS(2),
                  NUMBERS(3));
  ASSERT_GRADIENT(gradient_of(custom_sum(x), x), NUMBERS(2, 3), NUMBERS(4, 6));
  ASSERT_GRADIENT(mapped(custom_sum, x), NUMBERS(2, 3), NUMBERS(4, 9));
  ASSERT_GRADIENT(gradient_of(mapped(custom_sum, x), x), NUMBERS(2, 3), NUMBERS(4, 6));
  sketch *s = sketch_create(memory);
  const node *x = node_watch(vector(s, NUMBERS(2, 3)));
  assert_values(s, custom_sum(x), NUMBERS(12, 13));
  assert_values(s, push(custom_sum(x), node_like(x, 2), x), NUMBERS(8, 18));
}

static void what_a_custom_gradient_captures_is_differentiated_too(arena *memory) {
  ASSERT_GRADIENT(sum_or_difference(node_like(x, 1), node_like(x, 2), x, 0), NUMBERS(5),
                  NUMBERS(3));
}

/* x^2 times `captured` */
static const node *recomputed(const node *x, const node *captured) {
  const node *input = node_watch(x);
  const node *y = op_multiply(op_multiply(input, input), captured);
  const node *result;
  recompute(NODES(&y, 1), NODES(&input, 1), &result);
  return result;
}

static const node *cube(const node *x) {
  return recomputed(x, x);
}

static const node *ninth_power(const node *x) {
  const node *input = node_watch(x);
  const node *y = cube(cube(input));
  const node *result;
  recompute(NODES(&y, 1), NODES(&input, 1), &result);
  return result;
}

static void recomputation_changes_no_derivative(arena *memory) {
  ASSERT_GRADIENT(cube(x), NUMBERS(2, 3), NUMBERS(12, 27));
  ASSERT_GRADIENT(recomputed(node_like(x, 3), x), NUMBERS(2), NUMBERS(9));
  ASSERT_GRADIENT(gradient_of(cube(x), x), NUMBERS(2, 3), NUMBERS(12, 18));
  ASSERT_GRADIENT(mapped(cube, x), NUMBERS(2, 3), NUMBERS(12, 27));
  ASSERT_GRADIENT(push(cube(x), node_like(x, 1), x), NUMBERS(2, 3), NUMBERS(12, 18));
  ASSERT_GRADIENT(ninth_power(x), NUMBERS(2), NUMBERS(2304));
}

/* ---- Bad input */

static void differentiate_integers(void *s) {
  const node *x = node_watch(sketch_input(s, TN_I32, DIMS(s, 3), NULL));
  gradient_of(op_cast(x, TN_F32), x);
}

static void differentiate_to_integers(void *s) {
  const node *x = node_watch(vector(s, NUMBERS(1)));
  gradient_of(op_cast(x, TN_I32), x);
}

static void give_a_misshapen_cotangent(void *s) {
  const node *x = node_watch(vector(s, NUMBERS(1)));
  pull(x, vector(s, NUMBERS(1, 2)), x);
}

static void map_unequal_batches(void *s) {
  const node *batches[] = {vector(s, NUMBERS(1)), vector(s, NUMBERS(1, 2))};
  const node *items[] = {vmap_placeholder(batches[0]), vmap_placeholder(batches[1])};
  const node *result;
  vmap(NODES(items, 1), NODES(items, 2), NODES(batches, 2), &result);
}

static void read_a_placeholder(void *s) {
  assert_values(s, op_exp(vmap_placeholder(vector(s, NUMBERS(1)))), NUMBERS(0));
}

static void mistakes_are_named(arena *memory) {
  sketch *s = sketch_create(memory);
  assert_raises(differentiate_integers, s, TN_ERROR_ARGUMENT, "value 0, which is i32[3]");
  assert_raises(differentiate_to_integers, s, TN_ERROR_ARGUMENT, "output 0 is i32[1]");
  assert_raises(give_a_misshapen_cotangent, s, TN_ERROR_ARGUMENT, "its cotangent is f32[2]");
  assert_raises(map_unequal_batches, s, TN_ERROR_ARGUMENT, "f32[1] and f32[2]");
  assert_raises(read_a_placeholder, s, TN_ERROR_ARGUMENT, "has no value of its own");
}

/* ---- Cost */

static const node *long_chain(const node *x) {
  for (int i = 0; i < 100001; i++) x = op_negate(x);
  return x;
}

static void depth_needs_no_stack(arena *memory) {
  ASSERT_GRADIENT(mapped(long_chain, x), NUMBERS(1, 2), NUMBERS(-1, -1));
}

static double time_small_gradients(const node *value) {
  clock_t start = clock();
  for (int i = 0; i < 3000; i++) {
    const node *x = node_watch(value);
    gradient_of(op_multiply(op_exp(x), value), x);
  }
  return (double)(clock() - start) / CLOCKS_PER_SEC;
}

static void older_nodes_cost_nothing(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = vector(s, NUMBERS(1));
  double alone = time_small_gradients(x);
  assert_true(time_small_gradients(long_chain(x)) < 5 * alone + 0.2);
}

static void the_slices_of_a_sequence_are_joined_once(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = node_watch(sketch_input(s, TN_F32, DIMS(s, 50, 4), NULL));
  node_list steps = op_split_evenly(x, 0, 50);
  const node *state = steps.items[0];
  FOR_EACH (next, steps) state = op_tanh(op_add(state, *next));
  const node *gradient = gradient_of(state, x);
  assert_int_equal(gradient->op, OP_CONCAT);
  assert_int_equal(gradient->input_count, 50);
}

TEST_MAIN(TEST(ties_and_kinks), TEST(powers_and_products_of_zero),
          TEST(tails_and_branches_not_taken_make_no_nan), TEST(repeated_indices_add_up),
          TEST(shared_heads_add_up), TEST(a_row_that_sees_nothing_has_no_gradient),
          TEST(an_image_may_be_all_padding), TEST(casts_and_unreached_values),
          TEST(custom_gradients_compose),
          TEST(what_a_custom_gradient_captures_is_differentiated_too),
          TEST(recomputation_changes_no_derivative), TEST(mistakes_are_named),
          TEST(depth_needs_no_stack), TEST(older_nodes_cost_nothing),
          TEST(the_slices_of_a_sequence_are_joined_once))
