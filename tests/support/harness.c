#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* Outlives the test's frame, which a failed assertion or a skip leaves by longjmp. */
static arena *test_memory;

static void release_test_memory(void) {
  arena_destroy(test_memory);
  test_memory = NULL;
}

static void run_case(void *state) {
  static bool registered;
  if (!registered) registered = atexit(release_test_memory) == 0;
  release_test_memory();
  test_memory = arena_create();
  ((const harness_case *)state)->body(test_memory);
}

void harness_run(void **state) {
  failure caught;
  if (attempt(run_case, *state, &caught) != TN_OK) fail_msg("raised: %s", caught.message);
  release_test_memory();
}

void assert_contains(const char *string, const char *part) {
  if (!strstr(string, part)) fail_msg("no \"%s\" in: %s", part, string);
}

void assert_raises(void (*body)(void *state), void *state, tn_status status, const char *part) {
  failure caught;
  tn_status raised = attempt(body, state, &caught);
  if (raised != status) fail_msg("status %d, not %d: %s", raised, status, caught.message);
  assert_contains(caught.message, part);
}

void assert_golden(const char *actual, const char *path) {
  const char *full_path = format_string(test_memory, "%s/%s", TESTS_FOLDER, path);
  size_t length = strlen(actual);
  FILE *file = fopen(full_path, getenv("UPDATE_GOLDENS") ? "w+" : "r");
  assert_non_null(file);
  if (getenv("UPDATE_GOLDENS")) {
    fputs(actual, file);
    fseek(file, 0, SEEK_SET);
  }
  char *expected = NEW_ARRAY(test_memory, char, length + 2);
  size_t read = fread(expected, 1, length + 1, file);
  fclose(file);
  if (read != length || strcmp(actual, expected) != 0) {
    printf("%s", actual);
    fail_msg("the text above is not %s; UPDATE_GOLDENS=1 accepts it", full_path);
  }
}

uint64_t random_bits(uint64_t *seed) {
  uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

int64_t random_between(uint64_t *seed, int64_t low, int64_t high) {
  return low + (int64_t)(random_bits(seed) % (uint64_t)(high - low + 1));
}

int64_t from_environment(const char *name, int64_t fallback) {
  const char *value = getenv(name);
  return value ? strtoll(value, NULL, 10) : fallback;
}

options options_for_tests(arena *memory) {
  options made = options_create(memory);
  const char *cache = getenv("TEST_KERNEL_CACHE");
  made.check_ir = true;
  made.cache_dir = cache ? cache : "";
  if (!cache) made.cache_limit_mb = 0;
  return made;
}
