/* Variables are written over only where that gives the answer that a copy would. */
#include "eval/store.h"
#include "schedule/schedule.h"
#include "support/lazy.h"
#include "support/pipeline.h"

static void reverse(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)inputs;
  (void)outputs;
  tn_assign(user, tn_flip(user, 0));
}

static void a_vector_is_assigned_its_own_reversal(arena *memory) {
  enum { LENGTH = 1 << 20 };
  tn_context *context = lazy_context(memory, NULL);
  float *expected = NEW_ARRAY(memory, float, LENGTH);
  for (int i = 0; i < LENGTH; i++) expected[i] = (float)(LENGTH - 1 - i);
  tn_tensor *x = tn_variable(lazy_ramp(context, TN_SHAPE(LENGTH)));
  tn_jit *jit = tn_jit_create(context, FUNCTION(reverse, x, 0, 0), (tn_jit_options){0});
  for (int round = 0; round < 3; round++) assert_ok(context, tn_jit_call(jit, TN_EMPTY_LIST, NULL));
  assert_elements(x, LENGTH, expected);
  reverse(x, NULL, NULL);
  assert_same_elements(x, lazy_ramp(context, TN_SHAPE(LENGTH)));
}

static void add_input(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)outputs;
  tn_assign(user, tn_add(user, tn_flip(inputs[0], 0)));
}

static const void *address_of(tn_tensor *tensor) {
  return history_value(&tensor->context->tensors->nodes, tensor->value)->bytes;
}

static void only_unshared_memory_is_written_over(arena *memory) {
  tn_context *context = lazy_context(memory, "cpu");
  static const float wrapped[] = {1, 2}; /* read-only */
  tn_scope_begin(context);
  tn_tensor *given = tn_wrap(context, &(tn_array){TN_F32, 1, (int64_t[]){2}, wrapped}, NULL, NULL);
  tn_tensor *x = tn_scope_return(context, tn_variable(given)), *step = FLOATS(context, 10, 20);
  tn_jit *jit = tn_jit_create(context, FUNCTION(add_input, x, 1, 0), (tn_jit_options){0});
  assert_ok(context, tn_jit_call(jit, TN_LIST(step), NULL));
  const void *own = address_of(x);
  assert_ok(context, tn_jit_call(jit, TN_LIST(step), NULL));
  assert_ptr_equal(address_of(x), own);
  assert_floats(x, 41, 22);
  assert_ok(context, tn_jit_call(jit, TN_LIST(x), NULL));
  tn_tensor *lazy = tn_negate(x);
  assert_ok(context, tn_jit_call(jit, TN_LIST(step), NULL));
  assert_floats(lazy, -63, -63);
  assert_floats(x, 83, 73);
}

/* ---- Random steps, jitted on the device and plainly on the reference */

enum { VARIABLES = 4, SIDE = 37, MOVES = 7 };

typedef struct random_step {
  uint64_t seed;
  tn_tensor *variables[VARIABLES];
} random_step;

static tn_tensor *combine(uint64_t *seed, tn_tensor *own, tn_tensor *other) {
  switch (random_between(seed, 0, 7)) {
    case 0: return other;
    case 1: return tn_transpose(own, 0, 1);
    case 2: return tn_maximum(own, tn_flip(other, 1));
    case 3: return tn_subtract(own, tn_max(other, TN_KEEP_AXES(0)));
    case 4: return tn_negate(other);
    default: return tn_times(tn_add(own, other), 0.5);
  }
}

static void take_random_step(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)inputs;
  const random_step *step = user;
  uint64_t seed = step->seed;
  tn_tensor *values[VARIABLES + MOVES];
  for (int i = 0; i < VARIABLES; i++) values[i] = tn_snapshot(step->variables[i]);
  for (int count = VARIABLES; count < VARIABLES + MOVES; count++) {
    tn_tensor *variable = step->variables[random_between(&seed, 0, VARIABLES - 1)];
    tn_tensor *other = values[random_between(&seed, 0, count - 1)];
    values[count] = tn_snapshot(combine(&seed, variable, other));
    tn_assign(variable, values[count]);
  }
  outputs[0] = values[random_between(&seed, 0, VARIABLES + MOVES - 1)];
}

static random_step start_step(tn_context *context, uint64_t seed) {
  random_step made = {.seed = seed};
  for (int n = 0; n < VARIABLES; n++) {
    float elements[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) elements[i] = (float)random_between(&seed, -99, 99);
    tn_array array = {TN_F32, 2, (int64_t[]){SIDE, SIDE}, elements};
    made.variables[n] = tn_variable(tn_from_array(context, &array));
  }
  return made;
}

static void random_steps_match_plain_ones(arena *memory) {
  tn_context *context = lazy_context(memory, NULL), *plain = lazy_context(memory, "reference");
  for (uint64_t seed = 0; seed < 12; seed++) {
    random_step jitted = start_step(context, seed), expected = start_step(plain, seed);
    tn_jit *jit =
        tn_jit_create(context, FUNCTION(take_random_step, &jitted, 0, 1), (tn_jit_options){0});
    for (int round = 0; round < 3; round++) {
      tn_tensor *output;
      take_random_step(&expected, NULL, &output);
      tn_scope_begin(context);
      assert_same_elements(call_jit(jit, TN_EMPTY_LIST), output);
      tn_scope_end(context);
    }
    for (int n = 0; n < VARIABLES; n++) {
      assert_same_elements(jitted.variables[n], expected.variables[n]);
    }
    tn_jit_free(jit);
  }
}

/* ---- The schedule */

static schedule *schedule_updates(sketch *s) {
  destination *destinations = NEW_ARRAY(s->memory, destination, s->whole.outputs.count);
  for (int i = 0; i < s->whole.outputs.count; i++) {
    destinations[i] = (destination){TO_INPUT, .input = i};
  }
  s->settings.device = DEVICE_CPU;
  target *machine = NEW(s->memory, target);
  *machine = target_find(&s->settings);
  return schedule_function(&s->whole, &(schedule_request){machine, .destinations = destinations});
}

static int count_transfers(const schedule *of) {
  int count = 0;
  FOR_EACH (next, of->items) count += (*next)->kind == ITEM_TRANSFER;
  return count;
}

static void verify(void *planned) {
  schedule_verify(planned);
}

static void updates_follow_the_readers_of_old_values(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *velocity = sketch_input(s, TN_F32, DIMS(s, 64), NULL);
  const node *weights = sketch_input(s, TN_F32, DIMS(s, 64), NULL);
  const node *gradient = node_scan(weights, ALU_ADD, 0);
  sketch_output(s, node_binary(ALU_ADD, velocity,
                               node_slice(gradient, 0, graph_number(s->graph, 63), -1,
                                          graph_number(s->graph, 64))));
  sketch_output(s, node_binary(ALU_SUB, weights, s->whole.outputs.items[0].value));
  schedule *planned = schedule_updates(s);
  schedule_verify(planned);
  assert_int_equal(count_transfers(planned), 0);
  for (int i = planned->first_effect_item; i < planned->end_body_item; i++) {
    planned->items.items[i]->control_dependencies.count = 0;
  }
  assert_raises(verify, planned, TN_ERROR_INTERNAL, "overwrites follow reads");
}

static void a_reversal_is_not_written_in_place(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = sketch_input(s, TN_F32, DIMS(s, 64), NULL);
  sketch_output(s, node_slice(x, 0, graph_number(s->graph, 63), -1, graph_number(s->graph, 64)));
  schedule *planned = schedule_updates(s);
  schedule_verify(planned);
  assert_int_equal(count_transfers(planned), 1);
  kernel *reverser = planned->items.items[0]->kernel;
  reverser->writes.items[0].buffer->replaced = reverser->reads.items[0].buffer;
  assert_raises(verify, planned, TN_ERROR_INTERNAL, "only in step");
}

TEST_MAIN(TEST(a_vector_is_assigned_its_own_reversal), TEST(only_unshared_memory_is_written_over),
          TEST(random_steps_match_plain_ones), TEST(updates_follow_the_readers_of_old_values),
          TEST(a_reversal_is_not_written_in_place))
