/* Exporting jitted functions, and running the libraries beside them. */
#include <dlfcn.h>
#include <unistd.h>

#include "base/text.h"
#include "export/carried/entry.h"
#include "runtime/host.h"
#include "support/lazy.h"
#include "tenter/nn.h"
#include "tenter/optimizer.h"

typedef struct opened {
  const tnx_entry *entry;
  void *library;
  char *instance;
} opened;

static void close_export(void *object) {
  const opened *done = object;
  done->entry->close(done->instance);
  dlclose(done->library);
}

static opened *export_and_open(arena *memory, tn_context *context, tn_jit *jit, tn_list inputs,
                               tn_list variables) {
  const char *path = format_string(memory, "%s/step.so", create_private_folder(memory));
  assert_ok(context, tn_jit_export(jit, inputs, variables, TN_EMIT_SO, path));
  opened *made = NEW(memory, opened);
  made->library = dlopen(path, RTLD_NOW);
  assert_non_null(made->library);
  made->entry = dlsym(made->library, "tenter_export");
  made->instance = arena_allocate(memory, 1, made->entry->instance_bytes);
  if (made->entry->open(made->instance, NULL) != TNX_OK) fail_msg("%s", made->instance);
  arena_defer(memory, close_export, made);
  return made;
}

static tnx_status copy_variable(const opened *from, const char *verb, int number, float *elements) {
  tnx_status (*copy)(void *, int, void *) = (__typeof__(copy))dlsym(from->library, verb);
  return copy(from->instance, number, elements);
}

/* ---- A training step: a table of embeddings, under Adam */

enum { ROWS = 4, WIDTH = 3, STEPS = 6 };

typedef struct learner {
  tn_tensor *table, *scale, *goal;
  tn_optimizer *optimizer;
} learner;

static void loss(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  const learner *my = user;
  tn_tensor *rows = tn_multiply(tn_take(my->table, 0, inputs[0]), my->scale);
  tn_tensor *miss = tn_subtract(rows, my->goal);
  outputs[0] = tn_mean(tn_multiply(miss, miss), TN_ALL_AXES);
}

static void train(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  const learner *my = user;
  tn_minimize(my->optimizer, FUNCTION(loss, user, 1, 1), TN_LIST(inputs[0]), inputs[1], outputs);
}

static void a_training_step_learns_as_the_jit_does(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_module *net = tn_module_create(context, (tn_module_options){0});
  learner my = {tn_module_parameter(net, "table", lazy_ramp(context, TN_SHAPE(ROWS, WIDTH))),
                tn_variable(FLOATS(context, 2)), tn_negate(FLOATS(context, 1, 2, 3)),
                tn_optimizer_create(net, TN_ADAM, (tn_optimizer_options){0})};
  tn_jit *jit = tn_jit_create(context, FUNCTION(train, &my, 2, 1),
                              (tn_jit_options){(const char *[]){"n", ""}});
  int64_t picks[STEPS] = {3, 1, 1, 0, -1, 2};
  float rate = 0.25F, table[ROWS * WIDTH];
  tn_tensor *rate_tensor = tn_from_array(context, &(tn_array){TN_F32, .data = &rate});
  opened *step = export_and_open(memory, context, jit, TN_LIST(INTEGERS(context, 0), rate_tensor),
                                 TN_LIST(my.table));
  assert_same_elements(my.table, lazy_ramp(context, TN_SHAPE(ROWS, WIDTH)));
  assert_true(step->entry->about->variable_count > 2);

  tnx_array found;
  for (int n = 0; n < 2 * STEPS; n++) {
    int64_t count = n < STEPS ? n + 1 : STEPS;
    tnx_array inputs[] = {{picks, &count}, {&rate, NULL}};
    assert_int_equal(step->entry->run(step->instance, inputs, &found, NULL), TNX_OK);
    tn_list given = TN_LIST(lazy_vector(context, TN_I64, count, picks), rate_tensor);
    assert_elements(call_jit(jit, given), 1, found.data);
  }
  tnx_array wild[] = {{(int64_t[]){0, ROWS}, (int64_t[]){2}}, {&rate, NULL}};
  assert_int_equal(step->entry->run(step->instance, wild, &found, NULL), TNX_ERROR_ARGUMENT);
  assert_contains(step->instance, "index 4 is out of range");
  assert_int_equal(copy_variable(step, "model_read_variable", 0, table), TNX_OK);
  assert_elements(my.table, ROWS * WIDTH, table);

  for (int n = 0; n < ROWS * WIDTH; n++) table[n] = -0.5F * (float)(n % WIDTH + 1);
  assert_int_equal(copy_variable(step, "model_write_variable", 0, table), TNX_OK);
  tnx_array inputs[] = {{picks, (int64_t[]){2}}, {&rate, NULL}};
  assert_int_equal(step->entry->run(step->instance, inputs, &found, NULL), TNX_OK);
  assert_true(*(const float *)found.data == 0);
  assert_int_equal(copy_variable(step, "model_read_variable", 99, table), TNX_ERROR_ARGUMENT);
}

/* ---- Functions that change nothing */

static void project(void *weights, tn_tensor *const *inputs, tn_tensor **outputs) {
  outputs[0] = tn_matmul(inputs[0], weights);
}

static void what_is_only_read_becomes_a_weight(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_tensor *weights = tn_variable(lazy_ramp(context, TN_SHAPE(2, 3)));
  tn_jit *jit = tn_jit_create(context, FUNCTION(project, weights, 1, 1), (tn_jit_options){0});
  opened *made =
      export_and_open(memory, context, jit, TN_LIST(FLOATS(context, 0, 0)), TN_EMPTY_LIST);
  assert_int_equal(made->entry->about->variable_count, 0);
  tnx_array input = {(float[]){1, 10}, NULL}, output;
  assert_int_equal(made->entry->run(made->instance, &input, &output, NULL), TNX_OK);
  assert_elements(FLOATS(context, 30, 41, 52), 3, output.data);
}

static void the_target_need_not_be_this_machine(arena *memory) {
  tn_context *context = lazy_context(memory, "cpu");
  tn_tensor *weights = tn_exp(lazy_ramp(context, TN_SHAPE(2, 3))), *x = FLOATS(context, 0, 0);
  tn_jit *jit = tn_jit_create(context, FUNCTION(project, weights, 1, 1), (tn_jit_options){0});
  const char *folder = create_private_folder(memory);
  assert_ok(context, tn_set_option(context, "arch", "neon"));
  assert_ok(context, tn_jit_export(jit, TN_LIST(x), TN_EMPTY_LIST, TN_EMIT_C, folder));
  int header = open_in(memory, format_string(memory, "%s/model.h", folder), 0);
  assert_contains(read_contents(memory, header).bytes, "for neon");
}

static void ignore(void *user, const tn_array *value) {
  (void)user;
  (void)value;
}

static void chatter(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_call_host(inputs[0], ignore, user);
  outputs[0] = inputs[0];
}

static void wrong_requests_are_refused(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_jit *jit = tn_jit_create(context, FUNCTION(chatter, NULL, 1, 1), (tn_jit_options){0});
  const char *path = format_string(memory, "%s/out", create_private_folder(memory));
  tn_list x = TN_LIST(FLOATS(context, 1)), none = TN_EMPTY_LIST;
  assert_int_equal(tn_jit_export(jit, x, none, TN_EMIT_C, path), TN_ERROR_UNSUPPORTED);
  assert_contains(tn_error_message(context), "calls the host");
  assert_refused(context, tn_jit_export(jit, x, x, TN_EMIT_C, path), "not a variable that");
  assert_refused(context, tn_jit_export(jit, none, none, TN_EMIT_C, path), "takes 1 inputs");
  assert_refused(context, tn_jit_export(jit, x, none, TN_EMIT_C, NULL), "`path` is NULL");
  assert_refused(context, tn_jit_export(jit, x, none, (tn_emit)9, path), "not a kind of export");
  assert_int_equal(access(path, F_OK), -1);
}

TEST_MAIN(TEST(a_training_step_learns_as_the_jit_does), TEST(what_is_only_read_becomes_a_weight),
          TEST(the_target_need_not_be_this_machine), TEST(wrong_requests_are_refused))
