/* The switches that bear on lazy tensors and jit, and the log that a host can replace. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "support/lazy.h"

static void collect(void *user, tn_log_level level, const char *message) {
  text_print(user, "%d %s\n", (int)level, message);
}

static text *log_of(tn_context *context, arena *memory) {
  text *log = arena_copy(memory, &(text){.memory = memory}, sizeof(text));
  tn_set_log(context, collect, log);
  return log;
}

static int count_in(const text *log, const char *part) {
  int count = 0;
  for (const char *at = text_string(log); (at = strstr(at, part)); at++) count++;
  return count;
}

static tn_context *context_under(arena *memory, const char *variable, const char *value) {
  setenv(variable, value, true);
  tn_context *context = lazy_context(memory, "cpu");
  assert_ok(context, tn_set_option(context, "trace_driver", "on"));
  assert_ok(context, tn_read_short_names(context));
  unsetenv(variable);
  return context;
}

static void without_laziness_each_operation_runs_at_once(arena *memory) {
  for (int is_lazy = 0; is_lazy < 2; is_lazy++) {
    tn_context *context = context_under(memory, "LAZY", is_lazy ? "1" : "0");
    const text *log = log_of(context, memory);
    tn_tensor *result = tn_abs(tn_negate(FLOATS(context, 1, -2)));
    assert_int_equal(count_in(log, "launch"), is_lazy ? 0 : 2);
    assert_floats(result, 1, 2);
    assert_int_equal(count_in(log, "launch"), is_lazy ? 1 : 2);
  }
}

typedef struct counted {
  tn_tensor *variable;
  int calls;
} counted;

static void double_it(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)inputs;
  (void)outputs;
  counted *state = user;
  state->calls++;
  tn_assign(state->variable, tn_add(state->variable, state->variable));
}

/* Returns how often the function itself was called. */
static int double_thrice(tn_context *context) {
  counted state = {tn_variable(FLOATS(context, 1, 2)), 0};
  tn_jit *jit = tn_jit_create(context, FUNCTION(double_it, &state, 0, 0), (tn_jit_options){0});
  for (int round = 0; round < 3; round++) assert_ok(context, tn_jit_call(jit, TN_EMPTY_LIST, NULL));
  assert_floats(state.variable, 8, 16);
  return state.calls;
}

static void without_jit_nothing_is_replayed(arena *memory) {
  const char *names[] = {"JIT", "CLCACHE", "TENTER_JIT"};
  for (int i = 0; i < COUNT_OF(names) + 1; i++) {
    bool is_off = i < COUNT_OF(names);
    tn_context *context = context_under(memory, names[i % COUNT_OF(names)], is_off ? "0" : "1");
    log_of(context, memory);
    assert_int_equal(double_thrice(context), is_off ? 3 : 1);
  }
}

static void disallowed_assignments_go_through_a_copy(arena *memory) {
  int copies[2];
  for (int is_on = 0; is_on < 2; is_on++) {
    tn_context *context = context_under(memory, "DISALLOW_ASSIGN", is_on ? "1" : "0");
    const text *log = log_of(context, memory);
    double_thrice(context);
    copies[is_on] = count_in(log, "copy 8 bytes");
  }
  assert_int_equal(copies[1], copies[0] + 3);
}

static void the_library_leaves_short_names_alone(arena *memory) {
  setenv("DEBUG", "3", true);
  tn_context *context = lazy_context(memory, "cpu");
  const char *value;
  assert_ok(context, tn_get_option(context, "debug", &value));
  assert_string_equal(value, "0");
  assert_ok(context, tn_read_short_names(context));
  unsetenv("DEBUG");
  assert_ok(context, tn_get_option(context, "DEBUG", &value));
  assert_string_equal(value, "3");
  assert_refused(context, tn_get_option(context, "debgu", &value), "did you mean debug?");
}

static void every_option_reads_back_as_its_default(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  const char *value;
  for (int n = 0; tn_option_at(n); n++) {
    const tn_option *option = tn_option_at(n);
    assert_ok(context, tn_set_option(context, option->name, option->default_value));
    assert_ok(context, tn_get_option(context, option->name, &value));
    assert_string_equal(value, option->default_value);
  }
  assert_ok(context, tn_set_option(context, "dim", "a=2,b=3:"));
  assert_ok(context, tn_get_option(context, "dim", &value));
  assert_string_equal(value, "a=2:2,b=3:");
}

static void warnings_wait_for_the_hosts_log(arena *memory) {
  setenv("TENTER_DEVISE", "cpu", true);
  tn_context *context = tn_context_create();
  unsetenv("TENTER_DEVISE");
  const text *log = log_of(context, memory);
  for (int round = 0; round < 2; round++) assert_ok(context, tn_set_option(context, "opt", "1"));
  tn_context_free(context);
  assert_string_equal(text_string(log),
                      "0 the variable \"TENTER_DEVISE\" means nothing to Tenter; did you mean "
                      "TENTER_DEVICE?\n");
}

TEST_MAIN(TEST(without_laziness_each_operation_runs_at_once), TEST(without_jit_nothing_is_replayed),
          TEST(disallowed_assignments_go_through_a_copy),
          TEST(the_library_leaves_short_names_alone), TEST(every_option_reads_back_as_its_default),
          TEST(warnings_wait_for_the_hosts_log))
