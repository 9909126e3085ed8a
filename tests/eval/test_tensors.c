/* Cells, scopes, sources, evaluation and variables, through the public API. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/lazy.h"

static void count_release(void *count) {
  ++*(int *)count;
}

static tn_tensor *wrap_counted(tn_context *context, const float *elements, int *releases) {
  return tn_wrap(context, &(tn_array){TN_F32, 1, (int64_t[]){2}, elements}, count_release,
                 releases);
}

static void a_structure_is_compiled_once(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  for (int round = 0; round < 3; round++) {
    tn_tensor *x = tn_pad(FLOATS(context, (float)round), 0, (tn_pad_options){.before = 1});
    tn_tensor *y = tn_multiply(x, tn_scalar(context, TN_F32, round + 2));
    assert_int_equal(tn_compilation_count(context), round > 0);
    assert_floats(y, 0, (float)(round * (round + 2)));
  }
  tn_tensor *x = tn_pad(FLOATS(context, 5), 0, (tn_pad_options){.after = 1});
  assert_floats(tn_multiply(x, tn_scalar(context, TN_F32, 2)), 10, 0);
  assert_floats(tn_reshape(FLOATS(context, 5, 6), TN_SHAPE(2, 1)), 5, 6);
  assert_int_equal(tn_compilation_count(context), 2);
}

static void structures_differ_in_what_they_share(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *a = FLOATS(context, 7), *b = FLOATS(context, 3);
  assert_floats(tn_subtract(a, a), 0);
  assert_floats(tn_subtract(a, b), 4);
  assert_floats(tn_subtract(tn_add(a, b), a), 3);
  assert_floats(tn_subtract(tn_add(a, b), b), 7);
  for (int length = 1; length < 300; length++) {
    assert_true(tn_item(tn_sum(lazy_ramp(context, TN_SHAPE(length + 1)), TN_ALL_AXES)) ==
                length * (length + 1) / 2.0);
  }
  assert_floats(tn_subtract(a, b), 4);
}

static void tensors_are_evaluated_together(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_tensor *x = FLOATS(context, 1, 2);
  tn_tensor *square = tn_square(x), *again = tn_square(x), *sum = tn_sum(square, TN_ALL_AXES);
  tn_tensor *empty = tn_negate(tn_slice(x, 0, 0, 0, 1)), *ones = tn_ones_like(x);
  assert_ok(context, tn_evaluate(context, TN_LIST(square, sum, again, x, empty, ones, sum)));
  assert_floats(again, 1, 4);
  assert_floats(ones, 1, 1);
  assert_true(tn_item(sum) == 5);
  assert_ok(context, tn_read(empty, NULL, 0));
  assert_int_equal(tn_compilation_count(context), 1);
}

static void wrapped_memory_goes_when_no_history_needs_it(arena *memory) {
  int *releases = NEW(memory, int);
  tn_context *context = lazy_context(memory, "cpu");
  char *unaligned = (char *)arena_allocate(memory, 9, 1) + 1;
  memcpy(unaligned, (float[]){1, 2}, 8);
  tn_scope_begin(context);
  tn_tensor *x =
      tn_wrap(context, &(tn_array){TN_F32, 1, (int64_t[]){2}, unaligned}, count_release, releases);
  tn_tensor *y = tn_scope_return(context, tn_negate(x));
  assert_int_equal(*releases, 0);
  assert_floats(y, -1, -2);
  assert_int_equal(*releases, 1);
  assert_failed(wrap_counted(context, NULL, releases), TN_ERROR_ARGUMENT, "array->data");
  assert_int_equal(*releases, 2);
}

static void scopes_and_keeps_decide_lifetimes(arena *memory) {
  (void)memory;
  static const float elements[] = {1, 2};
  int releases = 0;
  tn_context *context = tn_context_create();
  tn_scope_begin(context);
  tn_tensor *outer = wrap_counted(context, elements, &releases);
  tn_scope_begin(context);
  tn_tensor *kept = tn_keep(tn_keep(wrap_counted(context, elements, &releases)));
  tn_release(wrap_counted(context, elements, &releases)); /* never kept, so this does nothing */
  assert_int_equal(releases, 0);
  assert_ptr_equal(tn_scope_return(context, outer), outer);
  assert_int_equal(releases, 1);
  tn_scope_end(context);
  tn_scope_end(context); /* one too many */
  tn_release(kept);
  assert_int_equal(releases, 2);
  tn_release(kept);
  assert_int_equal(releases, 3);
  tn_keep(wrap_counted(context, elements, &releases));
  tn_context_free(context);
  assert_int_equal(releases, 4);
}

static void failures_travel_onward(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *x = FLOATS(context, 1, 2);
  tn_tensor *bad = tn_exp(tn_add(x, FLOATS(context, 1, 2, 3)));
  assert_floats(tn_negate(x), -1, -2);
  assert_refused(context, tn_read(bad, NULL, 0), "add: ");
  assert_true(isnan(tn_item(bad)));
  assert_contains(tn_format(bad), "[3]");
  assert_int_equal(tn_rank(bad) + tn_dim(bad, 0) + tn_element_count(bad), 0);
  assert_failed(tn_add(x, NULL), TN_ERROR_ARGUMENT, "add: a tensor is NULL");
  assert_null(tn_exp(NULL));
  assert_failed(tn_add(x, FLOATS(lazy_context(memory, "reference"), 1)), TN_ERROR_ARGUMENT,
                "different contexts");
  assert_refused(context, tn_read(x, (float[1]){0}, 4), "f32[2] takes 8 bytes");
  assert_true(isnan(tn_item(x)));
  assert_failed(lazy_vector(context, TN_F32, -1, NULL), TN_ERROR_ARGUMENT, "length of -1");
  assert_failed(lazy_vector(context, (tn_dtype)99, 1, "abcd"), TN_ERROR_ARGUMENT, "99");
  assert_failed(tn_zeros(context, TN_F32, TN_SHAPE(-7)), TN_ERROR_ARGUMENT, "-7");
}

static void a_wrong_environment_fails_every_tensor(arena *memory) {
  (void)memory;
  setenv("TENTER_THREADS", "many", 1);
  tn_context *context = tn_context_create();
  unsetenv("TENTER_THREADS");
  assert_failed(tn_exp(FLOATS(context, 1)), TN_ERROR_ARGUMENT, "TENTER_THREADS");
  tn_context_free(context);
}

static void the_context_outlives_exhausted_memory_and_bad_indices(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_tensor *x = FLOATS(context, 1, 2);
  tn_tensor *huge = tn_exp(tn_expand(x, TN_SHAPE(INT64_C(1) << 44, 2)));
  assert_int_equal(tn_evaluate(context, TN_LIST(huge)), TN_ERROR_MEMORY);
  assert_contains(tn_error_message(context), "140737488355328 bytes");
  assert_int_not_equal(tn_check(tn_zeros(context, TN_F32, TN_SHAPE(INT64_MAX / 2, 1))), TN_OK);
  assert_refused(context, tn_evaluate(context, TN_LIST(tn_take(x, 0, INTEGERS(context, 5)))),
                 "take: index 5 is out of range");
  assert_floats(tn_take(x, 0, INTEGERS(context, 1)), 2);
}

static void devices_do_not_mix(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_tensor *here = FLOATS(context, 1, 2);
  const char *other = strcmp(tn_device_of(here), "reference") == 0 ? "cpu" : "reference";
  tn_tensor *there = tn_to_device(tn_negate(here), other);
  assert_string_equal(tn_device_of(there), other);
  assert_failed(tn_add(here, there), TN_ERROR_ARGUMENT, other);
  assert_failed(tn_add(here, there), TN_ERROR_ARGUMENT, tn_device_of(here));
  tn_tensor *ones = tn_ones(context, TN_F32, TN_SHAPE(2));
  assert_floats(ones, 1, 1);
  assert_floats(tn_add(there, ones), 0, -1);
  assert_floats(tn_to_device(there, tn_device_of(here)), -1, -2);
  assert_refused(context, tn_assign(tn_variable(here), there), other);
  assert_failed(tn_to_device(here, "abacus"), TN_ERROR_ARGUMENT, "abacus");
}

static void tensors_are_printed(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  assert_string_equal(tn_format(tn_scalar(context, TN_I32, 7)), "i32[] 7");
  assert_string_equal(tn_format(lazy_ramp(context, TN_SHAPE(2, 2))),
                      "f32[2, 2]\n[[0.0, 1.0],\n [2.0, 3.0]]");
  assert_string_equal(tn_format(tn_arange(context, 1000)),
                      "i64[1000] [0, 1, 2, ..., 997, 998, 999]");
  assert_string_equal(tn_format(tn_zeros(context, TN_F32, TN_SHAPE(1 << 30, 0))),
                      "f32[1073741824, 0] []");
}

/* ---- Variables */

static void a_lazy_copy_stays_before_a_write(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_tensor *source = tn_variable(lazy_ramp(context, TN_SHAPE(12)));
  tn_tensor *copy = tn_snapshot(source), *negated = tn_negate(source);
  assert_ok(context, tn_assign(source, tn_plus(source, 1)));
  assert_floats(source, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12);
  assert_same_elements(copy, lazy_ramp(context, TN_SHAPE(12)));
  assert_floats(negated, 0, -1, -2, -3, -4, -5, -6, -7, -8, -9, -10, -11);
}

static void a_refused_assignment_changes_nothing(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *x = FLOATS(context, 1, 2), *variable = tn_variable(x);
  assert_refused(context, tn_assign(x, x), "not a variable");
  assert_refused(context, tn_assign(variable, FLOATS(context, 1)),
                 "assign: the value is f32[1], but the variable is f32[2]");
  assert_refused(context, tn_assign(variable, INTEGERS(context, 1, 2)), "i64[2]");
  assert_refused(context, tn_assign(variable, tn_flip(x, 3)), "flip");
  assert_floats(variable, 1, 2);
}

static void assignments_that_cannot_be_evaluated_are_undone(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *x = FLOATS(context, 1, 2), *a = tn_variable(x), *b = tn_variable(x);
  tn_tensor *bad = tn_take(x, 0, INTEGERS(context, 0, 9));
  assert_ok(context, tn_assign(a, tn_negate(a)));
  assert_refused(context, tn_evaluate(context, TN_LIST(bad)), "index 9");
  assert_floats(a, -1, -2);
  assert_ok(context, tn_assign(a, tn_square(a)));
  assert_ok(context, tn_assign(b, bad));
  assert_refused(context, tn_evaluate(context, TN_EMPTY_LIST), "undone");
  assert_floats(a, -1, -2);
  assert_floats(b, 1, 2);
}

TEST_MAIN(TEST(a_structure_is_compiled_once), TEST(structures_differ_in_what_they_share),
          TEST(tensors_are_evaluated_together), TEST(wrapped_memory_goes_when_no_history_needs_it),
          TEST(scopes_and_keeps_decide_lifetimes), TEST(failures_travel_onward),
          TEST(a_wrong_environment_fails_every_tensor),
          TEST(the_context_outlives_exhausted_memory_and_bad_indices), TEST(devices_do_not_mix),
          TEST(tensors_are_printed), TEST(a_lazy_copy_stays_before_a_write),
          TEST(a_refused_assignment_changes_nothing),
          TEST(assignments_that_cannot_be_evaluated_are_undone))
