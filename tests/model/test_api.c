/* Contexts, models and runners: what they own, what they accept, and what they say if not. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/sketch.h"

static const char shift[] =
    "input x f32 rows 3\n"
    "weight w 3 = 10 20 30\n"
    "y = Add x w\n"
    "output y f32 rows 3";
static const float counting[] = {1, 2, 3, 4, 5, 6}, shifted[] = {11, 22, 33, 14, 25, 36};

static tn_runner *runner_for(arena *memory, const char *settings, const char *sketch) {
  return sketch_runner(memory, sketch_model(memory, sketch_context(memory, settings), sketch));
}

static void a_model_describes_its_ports(arena *memory) {
  tn_model *model = sketch_model(memory, sketch_context(memory, "dim rows=2:8"), shift);
  assert_int_equal(tn_model_input_count(model), 1);
  assert_int_equal(tn_model_output_count(model), 1);
  const tn_port *input = tn_model_input(model, 0);
  assert_string_equal(input->name, "x");
  assert_true(input->dtype == TN_F32 && input->rank == 2);
  assert_string_equal(input->axes[0].name, "rows");
  assert_true(input->axes[0].min == 2 && input->axes[0].max == 8);
  assert_true(!input->axes[1].name && input->axes[1].min == 3 && input->axes[1].max == 3);
  assert_string_equal(tn_model_output(model, 0)->name, "y");
  assert_null(tn_model_input(model, 1));
  assert_null(tn_model_output(model, -1));
}

static void things_may_be_freed_in_any_order(arena *memory) {
  byte_list bytes = sketch_bytes(memory, shift);
  tn_context *context = tn_context_create();
  tn_model *model;
  assert_int_equal(tn_set_option(context, "cache_dir", sketch_folder(memory)), TN_OK);
  assert_int_equal(tn_model_load_memory(context, bytes.items, bytes.count, &model), TN_OK);
  memset(bytes.items, 0xff, bytes.count);
  tn_context_free(context);
  tn_runner *runner = sketch_runner(memory, model);
  tn_model_free(model);
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(counting, 2, 3)));
  assert_run_gives(runner, shifted, 6);
}

static void null_is_an_error_and_no_crash(arena *memory) {
  tn_context *context = sketch_context(memory, "");
  tn_model *model = sketch_model(memory, context, shift), *other = model;
  tn_runner *runner = sketch_runner(memory, model);
  const char *report;
  double seconds;
  const tn_status statuses[] = {
      tn_set_option(NULL, "threads", "1"),
      tn_set_option(context, NULL, "1"),
      tn_set_option(context, "threads", NULL),
      tn_describe_devices(NULL, &report),
      tn_describe_cache(context, NULL),
      tn_clear_cache(NULL, NULL),
      tn_model_load(NULL, "model.onnx", &other),
      tn_model_load(context, NULL, &other),
      tn_model_load(context, "model.onnx", NULL),
      tn_model_load_memory(context, NULL, 10, &other),
      tn_model_compile(context, NULL),
      tn_model_describe(context, NULL, &report),
      tn_model_list(context, NULL, TN_DEPTH_GRAPH, &report),
      tn_model_list(context, model, (tn_depth)99, &report),
      tn_runner_set_input(NULL, "x", FLOATS(counting, 2, 3)),
      tn_runner_set_input(runner, NULL, FLOATS(counting, 2, 3)),
      tn_runner_set_input(runner, "x", FLOATS(NULL, 2, 3)),
      tn_runner_set_input(runner, "x", &(tn_array){TN_F32, 2, NULL, counting}),
      tn_runner_copy_input(runner, "x", NULL),
      tn_runner_load_input(runner, "x", NULL),
      tn_runner_run(NULL),
      tn_runner_save_output(runner, 0, NULL),
      tn_runner_time(NULL, &seconds),
      tn_runner_time(runner, NULL),
      tn_runner_profile(NULL),
  };
  for (int n = 0; n < COUNT_OF(statuses); n++) assert_int_equal(statuses[n], TN_ERROR_ARGUMENT);
  assert_true(!other && !tn_runner_create(NULL) && !tn_model_input(NULL, 0));
  assert_true(!tn_runner_input(NULL, 0) && !tn_runner_output(NULL, 0) &&
              !tn_runner_launch(NULL, 0));
  assert_true(!*tn_error_message(NULL) && !*tn_runner_error_message(NULL) && !*report);
  assert_true(!tn_runner_count(NULL, TN_COUNT_LAUNCHES) && isnan(tn_array_element(NULL, 0)));
  tn_set_progress(NULL, NULL, NULL);
  tn_runner_cancel(NULL);
  tn_runner_free(NULL);
  tn_model_free(NULL);
  tn_context_free(NULL);
}

static void a_wrong_input_is_named_and_changes_nothing(arena *memory) {
  tn_runner *runner = runner_for(memory, "dim rows=1:4", shift);
  assert_runner_error(runner, tn_runner_run(runner), TN_ERROR_ARGUMENT, "missing input: \"x\"");
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(counting, 2, 3)));
  const struct {
    const char *name;
    const tn_array *array;
    const char *message;
  } cases[] = {
      {"z", FLOATS(counting, 2, 3), "no input \"z\"; the model takes \"x\" (f32 [rows=1:4, 3])"},
      {"x", FLOATS(counting, 6), "input \"x\": it takes shape [rows=1:4, 3] and was given [6]"},
      {"x", FLOATS(counting, 3, 2), "axis 1 is 2, not 3"},
      {"x", FLOATS(counting, 5, 3), "axis 0 is 5, which option dim rules out"},
      {"x", FLOATS(counting, 0, 3), "axis 0 is 0, which option dim rules out"},
      {"x", FLOATS(counting, -1, 3), "negative"},
      {"x", FLOATS(counting, INT64_MAX, 3), "too large"},
      {"x", &(tn_array){TN_I32, 2, (int64_t[]){2, 3}, counting}, "it takes f32 and was given i32"},
      {"x", &(tn_array){(tn_dtype)99, 0, NULL, counting}, "99 is not a dtype"},
  };
  for (int n = 0; n < COUNT_OF(cases); n++) {
    tn_status status = tn_runner_set_input(runner, cases[n].name, cases[n].array);
    assert_runner_error(runner, status, TN_ERROR_ARGUMENT, cases[n].message);
  }
  assert_run_gives(runner, shifted, 6);
  assert_string_equal(tn_runner_error_message(runner), "");
}

static void inputs_must_agree_on_a_named_axis(arena *memory) {
  tn_runner *runner =
      runner_for(memory, "", "input a f32 n\ninput b f32 n\ny = Add a b\noutput y f32 n");
  assert_runner_ok(runner, tn_runner_set_input(runner, "a", FLOATS(counting, 2)));
  assert_runner_ok(runner, tn_runner_set_input(runner, "b", FLOATS(counting, 3)));
  assert_runner_error(runner, tn_runner_run(runner), TN_ERROR_ARGUMENT,
                      "axis \"n\" is 2 in input \"a\" but 3 in input \"b\"");
  assert_null(tn_runner_output(runner, 0));
  assert_runner_ok(runner, tn_runner_set_input(runner, "a", FLOATS(counting, 3)));
  assert_run_gives(runner, (float[]){2, 4, 6}, 3);
}

static void a_set_input_is_borrowed_and_a_copied_one_is_not(arena *memory) {
  tn_runner *runner = runner_for(memory, "", shift);
  float values[] = {1, 2, 3};
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(values, 1, 3)));
  assert_run_gives(runner, shifted, 3);
  values[0] = 7;
  assert_run_gives(runner, (float[]){17, 22, 33}, 3);
  assert_runner_ok(runner, tn_runner_copy_input(runner, "x", FLOATS(values, 1, 3)));
  values[0] = 8;
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", tn_runner_input(runner, 0)));
  assert_run_gives(runner, (float[]){17, 22, 33}, 3);
}

static void an_output_may_be_the_next_input(arena *memory) {
  tn_runner *runner = runner_for(memory, "", "input x f32 m n\ny = Transpose x\noutput y f32 n m");
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(counting, 2, 3)));
  assert_run_gives(runner, (float[]){1, 4, 2, 5, 3, 6}, 6);
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", tn_runner_output(runner, 0)));
  assert_run_gives(runner, counting, 6);
}

static void a_runner_outlives_an_index_out_of_range(arena *memory) {
  tn_runner *runner = runner_for(
      memory, "", "input i i64 n\nweight w 3 = 10 20 30\npick = Gather w i\noutput pick f32 n");
  int64_t indices[] = {2, 3};
  tn_array array = {TN_I64, 1, (int64_t[]){2}, indices};
  assert_runner_ok(runner, tn_runner_set_input(runner, "i", &array));
  assert_runner_error(runner, tn_runner_run(runner), TN_ERROR_ARGUMENT, "\"pick\"");
  indices[1] = -3;
  assert_run_gives(runner, (float[]){30, 10}, 2);
}

static void a_failed_compilation_fails_alike_again(arena *memory) {
  tn_context *context = sketch_context(memory, "cc /no/such/compiler");
  tn_model *model = sketch_model(memory, context, shift);
  tn_runner *runner = sketch_runner(memory, model);
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(counting, 2, 3)));
  for (int n = 0; n < 2; n++) {
    assert_int_equal(tn_model_compile(context, model), TN_ERROR_COMPILER);
    assert_contains(tn_error_message(context), "/no/such/compiler");
    assert_runner_error(runner, tn_runner_run(runner), TN_ERROR_COMPILER, "/no/such/compiler");
  }
}

static void the_last_run_can_be_measured(arena *memory) {
  tn_runner *runner = runner_for(memory, "", shift);
  double seconds = -1;
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(counting, 2, 3)));
  assert_runner_error(runner, tn_runner_time(runner, &seconds), TN_ERROR_ARGUMENT, "succeeded");
  assert_run_gives(runner, shifted, 6);
  assert_runner_ok(runner, tn_runner_time(runner, &seconds));
  assert_true(seconds >= 0);
  assert_runner_ok(runner, tn_runner_profile(runner));
  assert_int_equal(tn_runner_count(runner, TN_COUNT_LAUNCHES), 1);
  assert_true(*tn_runner_launch(runner, 0)->kernel && tn_runner_launch(runner, 0)->blocks > 0);
  assert_null(tn_runner_launch(runner, 1));
  assert_true(tn_runner_count(runner, TN_COUNT_ACTIVATION_BYTES) >= (int64_t)sizeof shifted);
  assert_int_equal(tn_runner_count(runner, TN_COUNT_TRANSFER_BYTES), 0);
  assert_runner_ok(runner, tn_runner_copy_input(runner, "x", FLOATS(counting, 1, 3)));
  assert_runner_error(runner, tn_runner_profile(runner), TN_ERROR_ARGUMENT, "succeeded");
}

static void count_report(void *user, const char *stage, int done, int total) {
  assert_true(*stage && done >= 0 && done <= total);
  ++*(int *)user;
}

static void compiling_reports_progress_and_happens_once(arena *memory) {
  tn_context *context = sketch_context(memory, "");
  int reports = 0;
  tn_set_progress(context, count_report, &reports);
  tn_model *model = sketch_model(memory, context, shift);
  assert_int_equal(reports, 0);
  assert_int_equal(tn_model_compile(context, model), TN_OK);
  assert_true(reports > 0);
  reports = 0;
  assert_int_equal(tn_model_compile(context, model), TN_OK);
  assert_int_equal(reports, 0);
}

static void a_wrong_variable_fails_every_call(arena *memory) {
  (void)memory;
  setenv("TENTER_THREADS", "many", 1);
  tn_context *context = tn_context_create();
  unsetenv("TENTER_THREADS");
  tn_model *model;
  assert_int_equal(tn_set_option(context, "threads", "1"), TN_ERROR_ARGUMENT);
  assert_int_equal(tn_model_load(context, "model.onnx", &model), TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(context), "TENTER_THREADS");
  tn_context_free(context);
}

TEST_MAIN(TEST(a_model_describes_its_ports), TEST(things_may_be_freed_in_any_order),
          TEST(null_is_an_error_and_no_crash), TEST(a_wrong_input_is_named_and_changes_nothing),
          TEST(inputs_must_agree_on_a_named_axis),
          TEST(a_set_input_is_borrowed_and_a_copied_one_is_not),
          TEST(an_output_may_be_the_next_input), TEST(a_runner_outlives_an_index_out_of_range),
          TEST(a_failed_compilation_fails_alike_again), TEST(the_last_run_can_be_measured),
          TEST(compiling_reports_progress_and_happens_once),
          TEST(a_wrong_variable_fails_every_call))
