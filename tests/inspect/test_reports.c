/* Inspections from C: of models, of tensors, and of random graphs, which must raise no alarm. */
#include <stdlib.h>
#include <string.h>

#include "inspect/inspect.h"
#include "support/lazy.h"
#include "support/random_graph.h"
#undef FLOATS
#include "support/sketch.h"

enum { EVERY_STUDY = STUDIES_OF_OPERATIONS | STUDIES_OF_THE_WHOLE };

static const char layer[] =
    "input x f32 rows 2\n"
    "weight w 2 2 = 1 2 3 4\n"
    "h = MatMul x w\n"
    "y = Relu h\n"
    "output y f32 rows 2";

static void free_report(void *report) {
  tn_report_free(report);
}

static void a_report_outlives_its_model(arena *memory) {
  arena *short_lived = arena_create_child(memory);
  tn_context *context = sketch_context(memory, "");
  tn_runner *runner = sketch_runner(short_lived, sketch_model(short_lived, context, layer));
  tn_report *report;
  assert_int_equal(tn_runner_inspect(runner, 0, &report), TN_ERROR_ARGUMENT);
  assert_int_equal(tn_runner_inspect(runner, EVERY_STUDY + 1, &report), TN_ERROR_ARGUMENT);
  assert_null(report);
  assert_runner_ok(runner, tn_runner_inspect(runner, EVERY_STUDY, &report));
  arena_defer(memory, free_report, report);
  assert_runner_ok(runner, tn_runner_run(runner)); /* on the inputs that were invented */
  arena_destroy(short_lived);

  assert_null(tn_report_first_failure(report));
  const char *parts[] = {"intermediates: all 1 checks pass", "\"first_failure\": null",
                         "\"op-by-op\",\"ok\"", "<!doctype html>", "traceEvents"};
  const char *shown;
  for (int format = 0; format < COUNT_OF(parts); format++) {
    assert_ok(context, tn_report_text(context, report, (tn_report_format)format, &shown));
    assert_contains(shown, parts[format]);
  }
  assert_refused(context, tn_report_text(context, report, COUNT_OF(parts), &shown), "not a format");
  assert_refused(context, tn_report_text(context, NULL, TN_FORMAT_CSV, &shown), "NULL");
}

static void collect(void *user, tn_log_level level, const char *message) {
  (void)level;
  text_print(user, "%s\n", message);
}

static void tensors_obey_the_options_too(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  text log = {.memory = memory};
  tn_set_log(context, collect, &log);
  tn_tensor *x = lazy_ramp(context, TN_SHAPE(2, 2));
  assert_ok(context, tn_set_option(context, "verify_op_by_op", "on"));
  assert_ok(context, tn_set_option(context, "verify_intermediates", "on"));
  assert_floats(tn_negate(tn_matmul(x, x)), -2, -3, -6, -11);
  assert_contains(text_string(&log), "op-by-op: all 2 checks pass");
  assert_contains(text_string(&log), "intermediates: all 1 checks pass");
  assert_contains(text_string(&log), "matmul");

  assert_ok(context, tn_set_option(context, "compile_depth", "graph"));
  assert_int_equal(tn_evaluate(context, TN_LIST(tn_abs(x))), TN_STOPPED);
  assert_contains(text_string(&log), "= abs %0");
  assert_ok(context, tn_set_option(context, "compile_depth", "execute"));
}

/* They have every dtype, and NaNs and extremes. TEST_SEED_COUNT asks for more of them. */
static void random_graphs_raise_no_alarm(arena *memory) {
  enum { AT_ONCE = 8 };
  options settings = options_create(memory);
  settings.kernel_cache = false;
  target machine = target_find(&settings);
  device *on = device_open(memory, &settings, &machine);
  const int64_t sizes[RANDOM_SIZE_COUNT] = {5, 7};
  for (long first = 0; first < from_environment("TEST_SEED_COUNT", 16); first += AT_ONCE) {
    arena *scratch = arena_create_child(memory);
    recipe recipes[AT_ONCE];
    for (int i = 0; i < AT_ONCE; i++) recipes[i] = (recipe){.seed = (uint64_t)(first + i)};
    random_function made = random_function_create(scratch, recipes, AT_ONCE);
    subject of = {"random",
                  made.whole,
                  &settings,
                  &machine,
                  on,
                  sizes,
                  .inputs = random_inputs(&made, sizes, scratch)};
    tn_report *report = report_create(scratch);
    inspect(&of, TN_STUDY_VERIFY_INTERMEDIATES, report);
    assert_true(sheet_row_count(&report->checks) > 0);
    if (report->first_failure) fail_msg("seeds from %ld: %s", first, text_string(&report->verdict));
    arena_destroy(scratch);
  }
}

TEST_MAIN(TEST(a_report_outlives_its_model), TEST(tensors_obey_the_options_too),
          TEST(random_graphs_raise_no_alarm))
