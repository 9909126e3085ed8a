/* Life inside someone else's process: its files, its locale, its forks and its memory. */
#include <locale.h>
#include <malloc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "support/sketch.h"

static const float ones[] = {1, 1, 1}, twos[] = {2, 2, 2}, threes[] = {3, 3, 3};

static const char scale[] = "input x f32 3\nexternal w weights.bin 3\ny = Mul x w\noutput y f32 3";

static const char *save_scale(arena *memory, const char *folder, const float weights[3]) {
  byte_list bytes = sketch_bytes(memory, scale);
  sketch_file(memory, folder, "weights.bin", weights, 3 * sizeof *weights);
  return sketch_file(memory, folder, "model.onnx", bytes.items, bytes.count);
}

static tn_runner *runner_on_ones(arena *memory, tn_context *context, const char *path) {
  tn_runner *runner = sketch_runner(memory, sketch_load(memory, context, path));
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(ones, 3)));
  return runner;
}

static void two_models_each_have_their_own_external_data(arena *memory) {
  tn_context *context = sketch_context(memory, "");
  tn_runner *first =
      runner_on_ones(memory, context, save_scale(memory, sketch_folder(memory), ones));
  tn_runner *second =
      runner_on_ones(memory, context, save_scale(memory, sketch_folder(memory), twos));
  assert_run_gives(first, ones, 3);
  assert_run_gives(second, twos, 3);
  assert_run_gives(first, ones, 3);
  assert_int_equal(tn_runner_count(second, TN_COUNT_SOURCES_BUILT), 0);
}

static void copied_weights_survive_their_files(arena *memory) {
  const char *folder = sketch_folder(memory);
  tn_context *context = sketch_context(memory, "weights copy");
  tn_runner *runner = runner_on_ones(memory, context, save_scale(memory, folder, twos));
  sketch_file(memory, folder, "model.onnx", "", 0);
  sketch_file(memory, folder, "weights.bin", "", 0);
  assert_run_gives(runner, twos, 3);
  assert_run_gives(runner_on_ones(memory, context, save_scale(memory, folder, threes)), threes, 3);
  assert_run_gives(runner, twos, 3);
}

static void a_model_in_memory_has_no_external_data(arena *memory) {
  tn_context *context = sketch_context(memory, "");
  byte_list bytes = sketch_bytes(memory, scale);
  tn_model *model;
  assert_int_not_equal(tn_model_load_memory(context, bytes.items, bytes.count, &model), TN_OK);
  assert_contains(tn_error_message(context), "external");
}

static int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

static void restore_locale(void *unused) {
  (void)unused;
  setlocale(LC_ALL, "C");
}

/* Built here, since few machines have it installed. */
static void use_german_locale(arena *memory) {
  const char *folder = sketch_folder(memory);
  char *words[] = {"localedef", "-i",         "de_DE",
                   "-f",        "ISO-8859-1", format_string(memory, "%s/de_DE", folder),
                   NULL};
  pid_t child;
  assert_int_equal(posix_spawnp(&child, words[0], NULL, NULL, words, environ), 0);
  assert_int_equal(status_of(child), 0);
  setenv("LOCPATH", folder, 1);
  assert_non_null(setlocale(LC_ALL, "de_DE"));
  unsetenv("LOCPATH");
  arena_defer(memory, restore_locale, NULL);
  assert_string_equal(localeconv()->decimal_point, ",");
}

static void the_locale_reaches_no_code(arena *memory) {
  byte_list bytes =
      sketch_bytes(memory, "input x f32 3\nweight w = 0.5\ny = Mul x w\noutput y f32 3");
  const char *path = sketch_file(memory, sketch_folder(memory), "m.onnx", bytes.items, bytes.count);
  use_german_locale(memory);
  tn_context *context = sketch_context(memory, "");
  tn_model *model = sketch_load(memory, context, path);
  tn_runner *runner = sketch_runner(memory, model);
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(threes, 3)));
  assert_run_gives(runner, (float[]){1.5F, 1.5F, 1.5F}, 3);
  const char *listing;
  assert_int_equal(tn_model_list(context, model, TN_DEPTH_GRAPH, &listing), TN_OK);
  assert_contains(listing, "0.5");
}

/* Long enough for every thread of the pool to have a part. */
enum { LONG_ROW = 1 << 20 };
static const char doubling[] = "input x f32 n\ny = Add x x\noutput y f32 n";
static const char doubling_in_stages[] =
    "input x f32 n\ns = SequenceConstruct x\na = SequenceAt s\ny = Add a x\noutput y f32 n";

static bool doubles_right(tn_runner *runner, const float *values, int64_t length) {
  if (tn_runner_set_input(runner, "x", FLOATS(values, length)) != TN_OK) return false;
  if (tn_runner_run(runner) != TN_OK) return false;
  const float *doubled = tn_runner_output(runner, 0)->data;
  for (int64_t n = 0; n < length; n += 1 + n / 4) {
    if (doubled[n] != 2 * values[n]) return false;
  }
  return doubled[length - 1] == 2 * values[length - 1];
}

static const float *long_row(arena *memory) {
  float *values = NEW_ARRAY(memory, float, LONG_ROW);
  for (int n = 0; n < LONG_ROW; n++) values[n] = (float)(n + 1);
  return values;
}

static void run_and_free_in_a_child(arena *memory, const char *sketch) {
  tn_context *context = sketch_context(memory, "threads 4");
  byte_list bytes = sketch_bytes(memory, sketch);
  const float *values = long_row(memory);
  tn_model *model;
  assert_int_equal(tn_model_load_memory(context, bytes.items, bytes.count, &model), TN_OK);
  tn_runner *runner = sketch_runner(memory, model);
  tn_model_free(model);
  assert_true(doubles_right(runner, values, LONG_ROW));
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    bool is_right = doubles_right(runner, values + 1, LONG_ROW - 1);
    tn_runner_free(runner);
    _exit(!is_right);
  }
  assert_int_equal(status_of(child), 0);
  assert_true(doubles_right(runner, values + 2, LONG_ROW - 2));
}

static void a_forked_child_runs_and_frees_the_model(arena *memory) {
  run_and_free_in_a_child(memory, doubling);
  run_and_free_in_a_child(memory, doubling_in_stages);
}

/* The heap in use, and all that is mapped. A sanitizer's own allocator makes both meaningless. */
static int64_t bytes_held(void) {
  char line[128] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  ENSURE(file && fgets(line, sizeof line, file));
  fclose(file);
  return (int64_t)mallinfo2().uordblks + strtoll(line, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void run_many_lengths(arena *memory, const char *sketch) {
  enum { RUNS = 10000, LENGTHS = 200, STEP = 100, SLACK_BYTES = 64 << 10 };
  tn_model *model = sketch_model(memory, sketch_context(memory, ""), sketch);
  tn_runner *runner = sketch_runner(memory, model);
  const float *values = long_row(memory);
  int64_t settled = 0;
  for (int run = 0; run < RUNS; run++) {
    if (run == 2 * LENGTHS) settled = bytes_held();
    assert_true(doubles_right(runner, values, STEP * (1 + run * 37 % LENGTHS)));
    assert_int_not_equal(tn_runner_copy_input(runner, "z", FLOATS(values, 1)), TN_OK);
    assert_runner_ok(runner, tn_runner_copy_input(runner, "x", FLOATS(values, STEP)));
    tn_runner_free(tn_runner_create(model));
  }
  bool is_sanitized = mallinfo2().uordblks == 0;
  assert_true(is_sanitized || bytes_held() <= settled + SLACK_BYTES);
}

static void memory_is_flat_after_the_longest_input(arena *memory) {
  run_many_lengths(memory, doubling);
  run_many_lengths(memory, doubling_in_stages);
}

TEST_MAIN(TEST(two_models_each_have_their_own_external_data),
          TEST(copied_weights_survive_their_files), TEST(a_model_in_memory_has_no_external_data),
          TEST(the_locale_reaches_no_code), TEST(a_forked_child_runs_and_frees_the_model),
          TEST(memory_is_flat_after_the_longest_input))
