/* The transformations on seeded random graphs in f64, run by the reference interpreter.
 * TEST_FIRST_SEED and TEST_SEED_COUNT choose other graphs. About one in a thousand of those has no
 * derivative worth the name, such as that of sqrt(0 * x), and fails. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops/indexing.h"
#include "reference/reference.h"
#include "support/harness.h"
#include "support/random_graph.h"
#include "transform/transform.h"

typedef struct trial {
  arena *memory;
  random_function made;
  int64_t sizes[RANDOM_SIZE_COUNT];
  int order;                   /* of the gradient that is taken before the check */
  int64_t compared, uncertain; /* elements, over all the graphs */
} trial;

static node_list outputs_of(const trial *run) {
  node_list outputs = {0};
  FOR_EACH (output, run->made.whole.outputs) PUSH(run->memory, outputs, output->value);
  return outputs;
}

static const node *new_like(trial *run, const node *model) {
  return random_function_input(&run->made, model->dtype, model->shape, NULL);
}

static node_list list_of_length(const trial *run, int count) {
  return NODES(NEW_ARRAY(run->memory, const node *, count), count);
}

static const void *const *evaluate(const trial *run, node_list values, const void *const *inputs) {
  function whole = {run->made.whole.graph, run->made.whole.inputs, {0}};
  FOR_EACH (value, values) PUSH(run->memory, whole.outputs, (port){.value = *value});
  function_verify(&whole);
  FOR_EACH (required, whole.graph->requirements) {
    ENSURE(expr_evaluate(required->condition, run->sizes) >= 0);
  }
  return reference_evaluate(&whole, &(reference_request){run->sizes, .inputs = inputs},
                            run->memory);
}

static int64_t count_reals(const trial *run, const node *x) {
  return x && x->dtype == TN_F64 ? expr_evaluate(node_element_count(x), run->sizes) : 0;
}

static void expect_near(trial *run, double actual, double expected, double tolerance) {
  bool is_certain = isfinite(expected) && isfinite(tolerance);
  run->uncertain += !is_certain;
  run->compared += is_certain;
  if (!is_certain || fabs(actual - expected) <= tolerance) return;
  raise_error(TN_ERROR_INTERNAL, "%.12g is not %.12g, to within %g", actual, expected, tolerance);
}

/* ---- Derivatives */

typedef struct dot_product {
  double total, magnitude;
} dot_product;

static dot_product dot(const trial *run, node_list a, node_list b, const void *const *inputs) {
  const void *const *left = evaluate(run, a, inputs);
  const void *const *right = evaluate(run, b, inputs);
  dot_product sum = {0, 1};
  for (int n = 0; n < a.count; n++) {
    for (int64_t i = 0; i < count_reals(run, a.items[n]); i++) {
      double product = ((const double *)left[n])[i] * ((const double *)right[n])[i];
      sum.total += product;
      sum.magnitude += fabs(product);
    }
  }
  return sum;
}

/* A kink or a jump shows as one-sided differences that disagree, and widens the tolerance. */
static void compare_with_differences(trial *run, node_list outputs, node_list changes,
                                     const void *const *inputs, double *step) {
  const double width = 1e-6;
  const double start = *step;
  const void *const *slopes = evaluate(run, changes, inputs);
  const void *const *around[3];
  for (int k = 0; k < 3; k++) {
    *step = start + (k - 1) * width;
    around[k] = evaluate(run, outputs, inputs);
  }
  for (int n = 0; n < outputs.count; n++) {
    const double *below = around[0][n];
    const double *at = around[1][n];
    const double *above = around[2][n];
    double largest = 1;
    int64_t count = count_reals(run, outputs.items[n]);
    for (int64_t i = 0; i < count; i++) largest = fmax(largest, fabs(at[i]));
    for (int64_t i = 0; i < count; i++) {
      double slope = (above[i] - below[i]) / (2 * width);
      double bend = fabs(above[i] - 2 * at[i] + below[i]) / width;
      expect_near(run, ((const double *)slopes[n])[i], slope,
                  2 * bend + 1e-4 * fabs(slope) + 1e-6 * largest);
    }
  }
}

static void check_derivatives(void *state) {
  trial *run = state;
  const node *step = random_function_input(&run->made, TN_F64, &(shape){0}, NULL);
  node_list tangents = {0};
  node_list watched = random_function_watch(&run->made, step, &tangents);
  for (int i = 0; i < run->order; i++) random_function_differentiate(&run->made, watched);
  node_list outputs = {0};
  node_list cotangents = {0};
  FOR_EACH (output, run->made.whole.outputs) {
    if (output->value->dtype != TN_F64) continue;
    PUSH(run->memory, outputs, output->value);
    PUSH(run->memory, cotangents, new_like(run, output->value));
  }
  node_list changes = list_of_length(run, outputs.count);
  node_list gradients = list_of_length(run, watched.count);
  jvp(outputs, tangents, watched, changes.items);
  vjp(outputs, cotangents, watched, gradients.items);

  const void *const *inputs = random_inputs(&run->made, run->sizes, run->memory);
  double *step_value = (double *)inputs[step->as.number];
  *step_value = 0.0123; /* off the round numbers that inputs like to take */
  dot_product forwards = dot(run, changes, cotangents, inputs);
  dot_product backwards = dot(run, gradients, tangents, inputs);
  expect_near(run, backwards.total, forwards.total,
              1e-8 * (forwards.magnitude + backwards.magnitude));
  compare_with_differences(run, outputs, changes, inputs, step_value);
}

/* ---- Batches */

static const node *replace_input(const node *old, const node *rebuilt, void *state) {
  const node **by_number = state;
  return old->op == OP_INPUT ? by_number[rebuilt->as.number] : NULL;
}

static node_list outputs_on(const trial *run, const node **inputs) {
  trial copy = *run;
  port_list *outputs = &copy.made.whole.outputs;
  outputs->items = arena_copy(run->memory, outputs->items, (size_t)outputs->count * sizeof(port));
  function_rewrite(&copy.made.whole, replace_input, inputs);
  return outputs_of(&copy);
}

static const node *item_of(const node *batch, int64_t index) {
  const expr *one = graph_number(batch->graph, 1);
  return op_squeeze(node_slice(batch, 0, expr_times(one, index), 1, one), AXIS(0));
}

static void compare_values(trial *run, node_list actual, node_list expected) {
  const void *const *inputs = random_inputs(&run->made, run->sizes, run->memory);
  const void *const *got = evaluate(run, actual, inputs);
  const void *const *wanted = evaluate(run, expected, inputs);
  for (int n = 0; n < actual.count; n++) {
    const node *y = expected.items[n];
    ENSURE(actual.items[n]->shape == y->shape && actual.items[n]->dtype == y->dtype);
    for (int64_t i = 0; i < expr_evaluate(node_element_count(y), run->sizes); i++) {
      double value = scalar_as_real(y->dtype, scalar_load(y->dtype, wanted[n], i));
      expect_near(run, scalar_as_real(y->dtype, scalar_load(y->dtype, got[n], i)), value,
                  1e-7 * (1 + fabs(value)));
    }
  }
}

/* Two inputs in three are mapped, over a symbolic number of items. */
static void check_batches(void *state) {
  trial *run = state;
  if (run->order)
    random_function_differentiate(&run->made, random_function_watch(&run->made, NULL, NULL));
  int count = run->made.whole.inputs.count;
  const node **items = NEW_ARRAY(run->memory, const node *, count);
  const node **mapped = NEW_ARRAY(run->memory, const node *, count);
  node_list batches = {0};
  node_list placeholders = {0};
  for (int i = 0; i < count; i++) {
    const node *x = run->made.whole.inputs.items[i].value;
    if ((i + count) % 3 == 0) continue;
    shape dims = {1, {x->graph->sizes.items[0]}};
    shape_extend(&dims, x->shape, 0, node_rank(x));
    mapped[i] =
        random_function_input(&run->made, x->dtype, &dims, run->made.fillings.items[i].index_limit);
    items[i] = vmap_placeholder(mapped[i]);
    PUSH(run->memory, batches, mapped[i]);
    PUSH(run->memory, placeholders, items[i]);
  }
  if (batches.count == 0) return;
  node_list results = list_of_length(run, run->made.whole.outputs.count);
  vmap(outputs_on(run, items), placeholders, batches, results.items);
  for (int64_t index = 0; index < run->sizes[0]; index++) {
    node_list picked = {0};
    FOR_EACH (result, results) PUSH(run->memory, picked, item_of(*result, index));
    for (int i = 0; i < count; i++) items[i] = mapped[i] ? item_of(mapped[i], index) : NULL;
    compare_values(run, picked, outputs_on(run, items));
  }
}

/* ---- The seeds */

static void assert_holds(void (*check)(void *), int order, int usual_count, arena *memory) {
  int64_t first = from_environment("TEST_FIRST_SEED", 1);
  int64_t count = from_environment("TEST_SEED_COUNT", usual_count);
  trial run = {.order = order};
  int failures = 0;
  for (int64_t seed = first; seed < first + count; seed++) {
    recipe plan = {.seed = (uint64_t)seed, .is_smooth = true};
    run.memory = arena_create_child(memory);
    run.made = random_function_create(run.memory, &plan, 1);
    run.sizes[0] = 2 + seed % 2;
    run.sizes[1] = seed % 8;
    text listing = {.memory = run.memory};
    function_print(&listing, &run.made.whole);
    failure caught;
    if (attempt(check, &run, &caught) != TN_OK) {
      fprintf(stderr, "seed %" PRId64 ": %s\n%s", seed, caught.message, text_string(&listing));
      failures++;
    }
    arena_destroy(run.memory);
  }
  print_message("%" PRId64 " elements compared, %" PRId64 " not finite\n", run.compared,
                run.uncertain);
  assert_int_equal(failures, 0);
  assert_true(run.compared > 5 * run.uncertain);
}

static void both_modes_match_differences_and_each_other(arena *memory) {
  assert_holds(check_derivatives, 0, 600, memory);
}

static void so_do_the_derivatives_of_gradients(arena *memory) {
  assert_holds(check_derivatives, 1, 200, memory);
}

static void vmap_matches_a_loop(arena *memory) {
  assert_holds(check_batches, 0, 300, memory);
}

static void vmap_of_gradients_matches_a_loop(arena *memory) {
  assert_holds(check_batches, 1, 150, memory);
}

TEST_MAIN(TEST(both_modes_match_differences_and_each_other),
          TEST(so_do_the_derivatives_of_gradients), TEST(vmap_matches_a_loop),
          TEST(vmap_of_gradients_matches_a_loop))
