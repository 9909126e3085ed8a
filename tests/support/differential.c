#include "support/differential.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "graph/marks.h"
#include "support/error_bounds.h"
#include "support/harness.h"

/* Of the outputs that have elements, those in which most have a tight bound. */
typedef struct coverage {
  int64_t outputs, tight;
} coverage;

typedef struct trial {
  const subject *tested;
  recipe *recipes;
  int count;
  coverage *seen;
  arena *memory;
} trial;

static _Noreturn void raise_mismatch(const trial *run, const port *output, int64_t index,
                                     const scalar pair[2], double bound) {
  text out = {.memory = run->memory};
  text_print(&out, "element %" PRId64 " of output \"%s\" is ", index, output->name);
  scalar_print(&out, output->value->dtype, pair[0]);
  text_append(&out, ", not ");
  scalar_print(&out, output->value->dtype, pair[1]);
  raise_error(TN_ERROR_INTERNAL, "%s (to within %g)", text_string(&out), bound);
}

static bool agree(tn_dtype dtype, const scalar pair[2], double bound) {
  if (isinf(bound)) return true;
  if (!dtype_is(dtype, FLOATING)) return pair[0].integer == pair[1].integer;
  return pair[0].real == pair[1].real || (isnan(pair[0].real) && isnan(pair[1].real)) ||
         fabs(pair[0].real - pair[1].real) <= bound;
}

static void compare(const trial *run, const port *output, const void *const arrays[2],
                    const double *bounds, const int64_t *sizes) {
  tn_dtype dtype = output->value->dtype;
  int64_t count = expr_evaluate(node_element_count(output->value), sizes);
  int64_t tight = 0;
  for (int64_t i = 0; i < count; i++) {
    scalar pair[] = {scalar_load(dtype, arrays[0], i), scalar_load(dtype, arrays[1], i)};
    if (!agree(dtype, pair, bounds[i])) raise_mismatch(run, output, i, pair, bounds[i]);
    tight += bounds[i] < 0.01 || bounds[i] < 0.1 * fabs(scalar_as_real(dtype, pair[1]));
  }
  run->seen->outputs += count > 0;
  run->seen->tight += 2 * tight > count;
}

typedef struct binding_trial {
  const trial *run;
  const random_function *original;
  void *prepared;
  int64_t sizes[RANDOM_SIZE_COUNT];
} binding_trial;

static void try_binding(void *state) {
  const binding_trial *at = state;
  const function *whole = &at->original->whole;
  const subject *tested = at->run->tested;
  arena *memory = arena_create_child(at->run->memory);
  FOR_EACH (required, whole->graph->requirements) {
    if (expr_evaluate(required->condition, at->sizes) >= 0) continue;
    raise_error(TN_ERROR_INTERNAL, "%s >= 0 is required", expr_string(required->condition));
  }
  reference_request request = {at->sizes, .inputs = random_inputs(at->original, at->sizes, memory)};
  const void *const *expected = reference_evaluate(whole, &request, memory);
  const double *const *bounds = find_error_bounds(whole, &request, tested->narrow, memory);
  const void *const *actual = tested->run(at->prepared, &request, memory);
  for (int i = 0; i < whole->outputs.count; i++) {
    compare(at->run, &whole->outputs.items[i], (const void *[]){actual[i], expected[i]}, bounds[i],
            at->sizes);
  }
  arena_destroy(memory);
}

static function *try_function(const trial *run, const random_function *original) {
  static const int64_t bindings[][RANDOM_SIZE_COUNT] = {{4, 67}, {1, 0}, {LARGEST_N - 3, 8}};
  function *copy = NEW(run->memory, function);
  *copy = (function){original->whole.graph, original->whole.inputs, {0}};
  FOR_EACH (output, original->whole.outputs) PUSH(run->memory, copy->outputs, *output);
  function_verify(copy);
  void *prepared = run->tested->prepare(copy, run->tested->settings);
  for (int i = 0; i < COUNT_OF(bindings); i++) {
    binding_trial at = {run, original, prepared, {bindings[i][0], bindings[i][1]}};
    failure caught;
    if (attempt(try_binding, &at, &caught) == TN_OK) continue;
    raise_within(&caught, "n = %" PRId64 ", m = %" PRId64, at.sizes[0], at.sizes[1]);
  }
  return copy;
}

function *assert_agrees_on(const subject *tested, const random_function *original) {
  trial run = {.tested = tested, .seen = &(coverage){0}, .memory = original->whole.graph->memory};
  return try_function(&run, original);
}

static random_function grow_for(const subject *tested, arena *memory, recipe *recipes, int count) {
  random_function made = random_function_create(memory, recipes, count);
  if (tested->takes_gradients) {
    random_function_differentiate(&made, random_function_watch(&made, NULL, NULL));
    strip_marks(&made.whole);
  }
  return made;
}

static void try_recipes(void *state) {
  const trial *run = state;
  random_function original = grow_for(run->tested, run->memory, run->recipes, run->count);
  try_function(run, &original);
}

/* `caught` changes only if they fail. */
static bool fail_together(const subject *tested, recipe *recipes, int count, coverage *seen,
                          failure *caught) {
  trial run = {tested, recipes, count, seen, arena_create()};
  failure latest;
  bool failed = attempt(try_recipes, &run, &latest) != TN_OK;
  arena_destroy(run.memory);
  if (failed) *caught = latest;
  return failed;
}

/* Looks for the earliest step that fails alone, then does without one step after another. */
static recipe shrink(const subject *tested, recipe failing, failure *caught) {
  coverage ignored = {0};
  for (uint32_t step = 1; step < failing.outputs; step *= 2) {
    recipe smaller = {failing.seed, step, 0, false};
    if (fail_together(tested, &smaller, 1, &ignored, caught)) failing = smaller;
  }
  for (uint32_t step = 1U << MOST_RANDOM_STEPS; step > 0; step /= 2) {
    if (step >= failing.outputs) continue;
    recipe smaller = {failing.seed, failing.outputs & ~step, failing.replaced | step, false};
    if (fail_together(tested, &smaller, 1, &ignored, caught)) failing = smaller;
  }
  return failing;
}

static void report(const subject *tested, recipe failing, failure caught) {
  bool shrinks = from_environment("TEST_SHRINK", 1);
  if (shrinks) failing = shrink(tested, failing, &caught);
  text listing = {.memory = arena_create()};
  random_function smallest = grow_for(tested, listing.memory, &failing, 1);
  if (shrinks) function_print(&listing, &smallest.whole);
  fprintf(stderr, "seed %" PRIu64 ": %s\n%s", failing.seed, caught.message, text_string(&listing));
  arena_destroy(listing.memory);
}

/* Returns the number of failures, which it finds by halving. */
static int check_recipes(const subject *tested, recipe *recipes, int count, coverage *seen) {
  failure caught;
  if (!fail_together(tested, recipes, count, seen, &caught)) return 0;
  if (count == 1) {
    report(tested, recipes[0], caught);
    return 1;
  }
  int failures = check_recipes(tested, recipes, count / 2, seen);
  failures += check_recipes(tested, recipes + count / 2, count - count / 2, seen);
  if (failures > 0) return failures;
  fprintf(stderr, "the %d seeds from %" PRIu64 " on, only together: %s\n", count, recipes[0].seed,
          caught.message);
  return 1;
}

void assert_agrees_on_random_graphs(const subject *tested) {
  enum { MOST_AT_ONCE = 64, MOST_FAILURES = 10, FEWEST_TO_JUDGE = 100 };
  int64_t seed = from_environment("TEST_FIRST_SEED", 1);
  int64_t end = seed + from_environment("TEST_SEED_COUNT", tested->usual_seed_count);
  coverage seen = {0};
  int failures = 0;
  while (seed < end && failures < MOST_FAILURES) {
    recipe recipes[MOST_AT_ONCE];
    int count = (int)smaller(end - seed, smaller(tested->graphs_at_once, MOST_AT_ONCE));
    for (int i = 0; i < count; i++) recipes[i] = (recipe){.seed = (uint64_t)seed++};
    failures += check_recipes(tested, recipes, count, &seen);
  }
  print_message("%" PRId64 " outputs, %" PRId64 " of them tightly bounded\n", seen.outputs,
                seen.tight);
  assert_int_equal(failures, 0);
  assert_true(seen.outputs < FEWEST_TO_JUDGE || 2 * seen.tight > seen.outputs);
}
