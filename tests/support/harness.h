/* cmocka, for code that raises: each test runs inside an attempt, with an arena of its own. */
#ifndef TENTER_TESTS_HARNESS_H
#define TENTER_TESTS_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/arena.h"
#include "base/options.h"

/* static void name(arena *memory) {...}, listed as TEST(name). Anything raised fails the test. */
typedef void test_body(arena *memory);
#define TEST(body)                                    \
  {                                                   \
#body, harness_run, NULL, NULL, &(harness_case) { \
      body                                            \
    }                                                 \
  }

typedef struct harness_case {
  test_body *body;
} harness_case;
void harness_run(void **state);

#define TEST_MAIN(...)                                \
  int main(void) {                                    \
    const struct CMUnitTest tests[] = {__VA_ARGS__};  \
    return cmocka_run_group_tests(tests, NULL, NULL); \
  }

/* Asserts that body(state) raises `status` with a message that holds `part`. */
void assert_raises(void (*body)(void *state), void *state, tn_status status, const char *part);
void assert_contains(const char *string, const char *part);

/* Asserts that `actual` is the content of tests/`path`; with UPDATE_GOLDENS=1, makes it so. */
void assert_golden(const char *actual, const char *path);

/* A seeded generator (SplitMix64). */
uint64_t random_bits(uint64_t *seed);
int64_t random_between(uint64_t *seed, int64_t low, int64_t high); /* inclusive */

int64_t from_environment(const char *name, int64_t fallback);

/* With the verifiers on, and no cache unless TEST_KERNEL_CACHE names one. */
options options_for_tests(arena *memory);

#endif
