/* One compilation serves all ordinary sizes; the others get compilations of their own. */
#include "model/model.h"
#include "support/sketch.h"

static const float counting[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

static const char total[] = "input x f32 m n\ny = ReduceSum x\noutput y f32 1 1";

/* Imported on the assumption that m is n, though either may be 1 instead. */
static const char broadcast[] = "input a f32 m\ninput b f32 n\nsum = Add a b\noutput sum f32 k";

static tn_runner *runner_for(arena *memory, const char *settings, const char *sketch) {
  return sketch_runner(memory, sketch_model(memory, sketch_context(memory, settings), sketch));
}

static void assert_total(tn_runner *runner, int64_t m, int64_t n, int compilations) {
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(counting, m, n)));
  assert_run_gives(runner, &(float){(float)(m * n * (m * n + 1)) / 2}, 1);
  assert_int_equal(tn_runner_count(runner, TN_COUNT_COMPILATIONS), compilations);
}

static void one_compilation_serves_many_sizes(arena *memory) {
  tn_runner *runner = runner_for(memory, "", total);
  for (int m = 1; m <= 16; m++) {
    for (int n = 1; m * n <= 16; n++) assert_total(runner, m, n, 1);
  }
}

static void a_size_of_zero_is_compiled_once_for_all_other_sizes(arena *memory) {
  tn_runner *runner = runner_for(memory, "", total);
  assert_total(runner, 0, 3, 1);
  assert_total(runner, 0, 5, 1);
  assert_total(runner, 2, 5, 2);
  assert_total(runner, 0, 1, 2);
  assert_total(runner, 4, 0, 3);
  assert_total(runner, 0, 0, 4);
  assert_total(runner, 3, 3, 4);
}

static void bounds_may_take_in_zero(arena *memory) {
  tn_runner *runner = runner_for(memory, "dim m=0:8", total);
  assert_total(runner, 2, 3, 1);
  assert_total(runner, 0, 3, 1);
}

static void an_empty_output_has_its_shape(arena *memory) {
  tn_runner *runner = runner_for(memory, "", "input x f32 m 3\ny = Transpose x\noutput y f32 3 m");
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(NULL, 0, 3)));
  assert_run_gives(runner, NULL, 0);
  const tn_array *output = tn_runner_output(runner, 0);
  assert_true(output->rank == 2 && output->shape[0] == 3 && output->shape[1] == 0);
}

static void set_lengths(tn_runner *runner, int64_t m, int64_t n) {
  assert_runner_ok(runner, tn_runner_set_input(runner, "a", FLOATS(counting, m)));
  assert_runner_ok(runner, tn_runner_set_input(runner, "b", FLOATS(counting, n)));
}

static void a_broken_requirement_works_or_fails_exactly(arena *memory) {
  tn_runner *runner = runner_for(memory, "", broadcast);
  set_lengths(runner, 3, 3);
  assert_run_gives(runner, (float[]){2, 4, 6}, 3);
  set_lengths(runner, 1, 3);
  assert_run_gives(runner, (float[]){2, 3, 4}, 3);
  set_lengths(runner, 2, 3);
  for (int n = 0; n < 2; n++) {
    assert_runner_error(runner, tn_runner_run(runner), TN_ERROR_ARGUMENT, "node \"sum\" (Add)");
    assert_contains(tn_runner_error_message(runner), "[2]");
    assert_contains(tn_runner_error_message(runner), "[3]");
  }
  set_lengths(runner, 1, 0);
  assert_run_gives(runner, NULL, 0);
  set_lengths(runner, 2, 2);
  assert_run_gives(runner, (float[]){2, 4}, 2);
}

static void a_variant_outlives_its_place_in_the_model(arena *memory) {
  tn_model *model = sketch_model(memory, sketch_context(memory, ""), broadcast);
  tn_runner *keeper = sketch_runner(memory, model), *other = sketch_runner(memory, model);
  set_lengths(keeper, 1, 2);
  assert_run_gives(keeper, counting + 1, 2);
  for (int n = 3; n < 3 + 2 * KEPT_VARIANTS; n++) {
    set_lengths(other, 1, n);
    assert_run_gives(other, counting + 1, n);
  }
  int64_t compilations = tn_runner_count(other, TN_COUNT_COMPILATIONS);
  set_lengths(other, 1, 3 + KEPT_VARIANTS);
  assert_run_gives(other, counting + 1, 3 + KEPT_VARIANTS);
  assert_run_gives(keeper, counting + 1, 2);
  assert_int_equal(tn_runner_count(other, TN_COUNT_COMPILATIONS), compilations);
}

TEST_MAIN(TEST(one_compilation_serves_many_sizes),
          TEST(a_size_of_zero_is_compiled_once_for_all_other_sizes), TEST(bounds_may_take_in_zero),
          TEST(an_empty_output_has_its_shape), TEST(a_broken_requirement_works_or_fails_exactly),
          TEST(a_variant_outlives_its_place_in_the_model))
