/* Tracing and replaying, through the public API. */
#include "support/lazy.h"

typedef struct model {
  tn_tensor *a, *b;
  int traces;
  LIST(double) shown;
  arena *memory;
} model;

static tn_jit *jit_of(tn_context *context, tn_function function, const char *const *axes) {
  tn_jit *made = tn_jit_create(context, function, (tn_jit_options){axes});
  assert_non_null(made);
  return made;
}

static void scale(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  model *m = user;
  m->traces++;
  outputs[0] = tn_add(tn_multiply(inputs[0], m->a), m->b);
}

static void a_function_is_traced_once_for_each_signature(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  model m = {tn_variable(FLOATS(context, 2)), .b = tn_negate(FLOATS(context, -10))};
  tn_jit *jit = jit_of(context, FUNCTION(scale, &m, 1, 1), NULL);
  tn_tensor *first = call_jit(jit, TN_LIST(FLOATS(context, 1, 2)));
  assert_ok(context, tn_assign(m.a, FLOATS(context, 3)));
  assert_floats(call_jit(jit, TN_LIST(first)), 46, 52);
  assert_floats(first, 12, 14);
  assert_int_equal(m.traces, 1);
  assert_floats(call_jit(jit, TN_LIST(FLOATS(context, 1))), 13);
  assert_floats(call_jit(jit, TN_LIST(first)), 46, 52);
  assert_int_equal(m.traces, 2);
  assert_failed(call_jit(jit, TN_EMPTY_LIST), TN_ERROR_ARGUMENT, "takes 1 inputs, but is given 0");
  tn_jit_free(jit);
}

/* ---- Symbolic sizes */

static void sum_rows(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  ((model *)user)->traces++;
  tn_tensor *rows = tn_reshape(inputs[0], TN_SHAPE(tn_dim(inputs[0], 0), -1));
  outputs[0] = tn_add(tn_sum(rows, TN_AXES(1)), inputs[1]);
}

static void one_program_serves_every_size(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  model m = {0};
  tn_jit *jit = jit_of(context, FUNCTION(sum_rows, &m, 2, 1), (const char *[]){"n _ k", "n"});
  for (int n = 1; n < 40; n += 3) {
    float expected[40];
    for (int i = 0; i < n; i++) expected[i] = (float)(2 * n * (2 * n * i) + n * (2 * n - 1) + i);
    tn_list inputs =
        TN_LIST(lazy_ramp(context, TN_SHAPE(n, 2, n)), lazy_ramp(context, TN_SHAPE(n)));
    assert_elements(call_jit(jit, inputs), n, expected);
  }
  assert_int_equal(m.traces, 1);
  assert_floats(call_jit(jit, TN_LIST(lazy_ramp(context, TN_SHAPE(1, 2, 0)), FLOATS(context, 4))),
                4);
  tn_tensor *cube = lazy_ramp(context, TN_SHAPE(2, 2, 2));
  assert_failed(call_jit(jit, TN_LIST(cube, FLOATS(context, 4))), TN_ERROR_ARGUMENT,
                "\"n\" is 1 in input 1, but 2");
  assert_failed(call_jit(jit, TN_LIST(FLOATS(context, 4), cube)), TN_ERROR_ARGUMENT,
                "3 of its axes");
}

static void add_both(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  ((model *)user)->traces++;
  outputs[0] = tn_add(inputs[0], inputs[1]);
}

static void double_length(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)user;
  outputs[0] = tn_ones(tn_context_of(inputs[0]), TN_F32, TN_SHAPE(2 * tn_dim(inputs[0], 0)));
}

static void sizes_that_break_a_trace_get_their_own(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  model m = {0};
  tn_jit *jit = jit_of(context, FUNCTION(add_both, &m, 2, 1), (const char *[]){"n", "m"});
  tn_tensor *two = FLOATS(context, 1, 2), *three = FLOATS(context, 1, 2, 3);
  assert_floats(call_jit(jit, TN_LIST(two, two)), 2, 4);
  assert_floats(call_jit(jit, TN_LIST(three, three)), 2, 4, 6);
  assert_int_equal(m.traces, 1);
  assert_floats(call_jit(jit, TN_LIST(two, FLOATS(context, 5))), 6, 7);
  assert_failed(call_jit(jit, TN_LIST(two, three)), TN_ERROR_ARGUMENT, "[3]");
  jit = jit_of(context, FUNCTION(double_length, NULL, 1, 1), (const char *[]){"n"});
  assert_floats(call_jit(jit, TN_LIST(two)), 1, 1, 1, 1);
}

/* ---- Variables */

static void squared_error(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  const model *m = user;
  tn_tensor *chosen = tn_take(m->a, 0, inputs[0]);
  outputs[0] = tn_sum(tn_square(tn_subtract(chosen, m->b)), TN_ALL_AXES);
}

static void train(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  model *m = user;
  tn_tensor *gradient;
  tn_value_and_grad(tn_context_of(m->a), FUNCTION(squared_error, m, 1, 1), TN_LIST(inputs[0]),
                    TN_LIST(m->a), outputs, &gradient);
  tn_assign(m->a, tn_subtract(m->a, tn_multiply(gradient, inputs[1])));
}

static void a_training_step_is_one_program(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  model m = {tn_variable(FLOATS(context, 0, 0)), .b = FLOATS(context, 4, 8)};
  tn_jit *jit = jit_of(context, FUNCTION(train, &m, 2, 1), NULL);
  tn_tensor *both = INTEGERS(context, 0, 1), *quarter = tn_scalar(context, TN_F32, 0.25);
  assert_floats(call_jit(jit, TN_LIST(both, quarter)), 80);
  tn_tensor *before = tn_snapshot(m.a);
  assert_floats(call_jit(jit, TN_LIST(both, tn_scalar(context, TN_F32, 0.125))), 20);
  assert_floats(before, 2, 4);
  assert_failed(call_jit(jit, TN_LIST(INTEGERS(context, 0, 2), quarter)), TN_ERROR_ARGUMENT,
                "take: index 2");
  assert_floats(m.a, 2.5F, 5);
  for (int step = 0; step < 30; step++) {
    tn_scope_begin(context);
    assert_ok(context, tn_check(call_jit(jit, TN_LIST(both, quarter))));
    tn_scope_end(context);
  }
  assert_floats(m.a, 4, 8);
  assert_int_equal(tn_compilation_count(context), 1);
}

static void draw(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)inputs;
  tn_tensor *first = tn_uniform(user, TN_F32, TN_SHAPE(4));
  outputs[0] = tn_subtract(first, tn_uniform(user, TN_F32, TN_SHAPE(4)));
}

static void draws_stay_random_under_replay(arena *memory) {
  tn_context *context = lazy_context(memory, NULL), *plain = lazy_context(memory, "reference");
  tn_jit *jit = jit_of(context, FUNCTION(draw, tn_random_state(context, 7), 0, 1), NULL);
  tn_tensor *state = tn_random_state(plain, 7), *expected;
  for (int round = 0; round < 3; round++) {
    draw(state, NULL, &expected);
    assert_same_elements(call_jit(jit, TN_EMPTY_LIST), expected);
  }
}

static void accumulate(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  model *m = user;
  if (!m->a) m->a = tn_keep(tn_variable(tn_zeros_like(inputs[0])));
  tn_tensor *local = tn_variable(inputs[0]);
  tn_assign(local, tn_add(local, local));
  tn_assign(m->a, tn_add(m->a, local));
  outputs[0] = m->a;
}

static void a_function_may_make_its_variables(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  model m = {0};
  tn_jit *jit = jit_of(context, FUNCTION(accumulate, &m, 1, 1), NULL);
  assert_floats(call_jit(jit, TN_LIST(FLOATS(context, 1))), 2);
  assert_floats(call_jit(jit, TN_LIST(m.a)), 6);
  assert_floats(m.a, 6);
}

static void assign_own_square(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)inputs;
  outputs[0] = tn_square(user);
  tn_assign(user, outputs[0]);
}

static void slope_of_assignment(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)inputs;
  tn_grad(tn_context_of(user), FUNCTION(assign_own_square, user, 0, 1), TN_EMPTY_LIST,
          TN_LIST(user), outputs);
}

static void a_watched_variable_may_be_assigned(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *x = tn_variable(FLOATS(context, 3));
  tn_jit *jit = jit_of(context, FUNCTION(slope_of_assignment, x, 0, 1), NULL);
  assert_floats(call_jit(jit, TN_EMPTY_LIST), 6);
  assert_floats(call_jit(jit, TN_EMPTY_LIST), 18);
  assert_floats(x, 81);
}

/* ---- Failures */

static void assign_then_fail(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  model *m = user;
  tn_assign(m->a, tn_negate(m->a));
  m->b = tn_keep(tn_exp(inputs[0]));
  outputs[0] = tn_flip(inputs[0], 4);
}

static void peek(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  outputs[0] = tn_times(inputs[0], tn_item(user));
}

static void a_failed_trace_leaves_nothing(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_tensor *x = FLOATS(context, 3);
  model m = {.a = tn_variable(x)};
  tn_jit *jit = jit_of(context, FUNCTION(assign_then_fail, &m, 1, 1), (const char *[]){"n"});
  for (int round = 0; round < 2; round++) {
    assert_failed(call_jit(jit, TN_LIST(x)), TN_ERROR_ARGUMENT, "jit: flip: ");
    assert_floats(m.a, 3);
  }
  assert_refused(context, tn_evaluate(context, TN_LIST(m.b)), "a traced tensor has no value");
  assert_failed(call_jit(jit_of(context, FUNCTION(peek, m.a, 1, 1), NULL), TN_LIST(x)),
                TN_ERROR_ARGUMENT, "a traced tensor has no value");
  assert_floats(call_jit(jit_of(context, FUNCTION(peek, x, 1, 1), NULL), TN_LIST(x)), 9);
  assert_null(tn_jit_create(context, FUNCTION(NULL, NULL, 1, 1), (tn_jit_options){0}));
}

/* ---- Host callbacks */

static void note_elements(void *user, const tn_array *value) {
  model *m = user;
  for (int64_t i = 0; i < tn_array_count(value); i++) {
    PUSH(m->memory, m->shown, tn_array_element(value, i));
  }
}

static void show_and_count(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)outputs;
  model *m = user;
  tn_call_host(tn_negate(inputs[0]), note_elements, m);
  tn_call_host(m->a, note_elements, m);
  tn_assign(m->a, tn_plus(m->a, 1));
  tn_call_host(m->a, note_elements, m);
  tn_call_host(m->a, note_elements, m);
}

static void callbacks_run_in_order_in_every_run(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  model m = {tn_variable(FLOATS(context, 10)), .memory = memory};
  tn_jit *jit = jit_of(context, FUNCTION(show_and_count, &m, 1, 0), (const char *[]){"n"});
  assert_ok(context, tn_jit_call(jit, TN_LIST(FLOATS(context, 1)), NULL));
  assert_ok(context, tn_jit_call(jit, TN_LIST(FLOATS(context, 2, 3)), NULL));
  assert_ok(context, tn_call_host(m.a, note_elements, &m));
  double expected[] = {-1, 10, 11, 11, -2, -3, 11, 12, 12, 12};
  assert_int_equal(m.shown.count, COUNT_OF(expected));
  assert_memory_equal(m.shown.items, expected, sizeof expected);
}

static void misuse_context(void *user, const tn_array *value) {
  (void)value;
  model *m = user;
  m->b = tn_negate(m->a);
}

static void a_callback_cannot_use_its_context(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  model m = {.a = FLOATS(context, 1)};
  assert_ok(context, tn_call_host(m.a, misuse_context, &m));
  assert_failed(m.b, TN_ERROR_ARGUMENT, "a host callback must not");
}

TEST_MAIN(TEST(a_function_is_traced_once_for_each_signature), TEST(one_program_serves_every_size),
          TEST(sizes_that_break_a_trace_get_their_own), TEST(a_training_step_is_one_program),
          TEST(draws_stay_random_under_replay), TEST(a_function_may_make_its_variables),
          TEST(a_watched_variable_may_be_assigned), TEST(a_failed_trace_leaves_nothing),
          TEST(a_callback_cannot_use_its_context), TEST(callbacks_run_in_order_in_every_run))
