/* Options from text and from the environment. */
#include <stdlib.h>

#include "base/options.h"
#include "support/harness.h"

static void names_and_choices_are_read_loosely(arena *memory) {
  options settings = options_create(memory);
  options_set(&settings, memory, "Precision", "BF16");
  options_set(&settings, memory, "cache-limit_MB", "12");
  options_set(&settings, memory, "check-ir", "True");
  options_set(&settings, memory, "cc", "My Compiler");
  assert_int_equal(settings.precision, PRECISION_BF16);
  assert_int_equal(settings.cache_limit_mb, 12);
  assert_true(settings.check_ir);
  assert_string_equal(settings.cc, "My Compiler");
}

static void assert_range(const options *settings, int place, const char *name, interval bounds) {
  assert_string_equal(settings->dim.items[place].name, name);
  assert_memory_equal(&settings->dim.items[place].bounds, &bounds, sizeof bounds);
}

static void dims_accumulate_and_the_latest_wins(arena *memory) {
  arena *first = arena_create_child(memory);
  options original = options_create(first);
  options_set(&original, first, "dim", "batch=1,Min(a, b)=0:64");
  options_set(&original, first, "dim", "tokens=2:,batch=8");
  options settings = options_copy(&original, memory);
  arena_destroy(first);
  assert_int_equal(settings.dim.count, 3);
  assert_range(&settings, 0, "batch", (interval){8, 8});
  assert_range(&settings, 1, "Min(a, b)", (interval){0, 64});
  assert_range(&settings, 2, "tokens", (interval){2, INT64_MAX});
  options_set(&settings, memory, "dim", "");
  assert_int_equal(settings.dim.count, 0);
}

typedef struct mistake {
  const char *name, *value;
  options *settings;
  arena *memory;
} mistake;

static void make_mistake(void *state) {
  const mistake *made = state;
  options_set(made->settings, made->memory, made->name, made->value);
}

static void a_mistake_is_explained_and_changes_nothing(arena *memory) {
  static const char *const cases[][3] = {
      {"device", "gpu", "cannot be \"gpu\"; it takes cpu|cuda|llvm|opencl|metal|reference"},
      {"device", "cp", "it takes"},
      {"device", "", "it takes"},
      {"threads", "-1", "a whole number"},
      {"threads", "2 ", "a whole number"},
      {"threads", "99999999999999999999", "a whole number"},
      {"check_ir", "maybe", "on|off"},
      {"dim", "n=9,m", "NAME=N"},
      {"dim", "n=9:2", "MIN is at most MAX"},
      {"dim", "=3", "NAME=N"},
      {"dim", "n=1:99999999999999999999", "NAME=N"},
      {"percision", "f16", "did you mean precision?"},
      {"colour", "red", "the options are device, threads"},
      {"", "", "the options are"},
  };
  options settings = options_create(memory);
  options_set(&settings, memory, "dim", "n=4");
  for (int n = 0; n < COUNT_OF(cases); n++) {
    mistake made = {cases[n][0], cases[n][1], &settings, memory};
    assert_raises(make_mistake, &made, TN_ERROR_ARGUMENT, cases[n][2]);
  }
  assert_int_equal(settings.dim.count, 1);
  assert_range(&settings, 0, "n", (interval){4, 4});
}

static void create_options(void *memory) {
  options_create(memory);
}

static void the_environment_beats_the_default(arena *memory) {
  setenv("TENTER_CACHE_LIMIT_MB", "7", 1);
  assert_int_equal(options_create(memory).cache_limit_mb, 7);
  setenv("TENTER_CACHE_LIMIT_MB", "", 1);
  assert_int_equal(options_create(memory).cache_limit_mb, 1024);
  setenv("TENTER_CACHE_LIMIT_MB", "lots", 1);
  assert_raises(create_options, memory, TN_ERROR_ARGUMENT, "TENTER_CACHE_LIMIT_MB: ");
  unsetenv("TENTER_CACHE_LIMIT_MB");
}

TEST_MAIN(TEST(names_and_choices_are_read_loosely), TEST(dims_accumulate_and_the_latest_wins),
          TEST(a_mistake_is_explained_and_changes_nothing), TEST(the_environment_beats_the_default))
