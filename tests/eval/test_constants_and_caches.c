/* What a decoder asks of jit: weights that are packed once, and a cache that is written by rows. */
#include <sys/mman.h>
#include <unistd.h>

#include "eval/store.h"
#include "support/lazy.h"

enum { SIDE = 48 };

static void multiply(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  outputs[0] = tn_linear(inputs[0], tn_times(user, 2), NULL);
}

static void count_release(void *user) {
  ++*(int *)user;
}

static void programs_share_what_is_made_of_constants(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  float *elements = NEW_ARRAY(memory, float, SIDE *SIDE);
  for (int64_t i = 0; i < SIDE; i++) elements[i * SIDE + i] = 0.5F;
  int releases = 0;
  tn_scope_begin(context);
  tn_tensor *weight =
      tn_wrap_constant(context, &(tn_array){TN_F32, 2, (int64_t[]){SIDE, SIDE}, elements},
                       TN_PLAIN_MEMORY, count_release, &releases);
  tn_tensor *few = lazy_ramp(context, TN_SHAPE(20, SIDE)),
            *many = lazy_ramp(context, TN_SHAPE(30, SIDE));
  assert_same_elements(tn_linear(few, weight, NULL), tn_times(few, 0.5));
  tn_jit *first = tn_jit_create(context, FUNCTION(multiply, weight, 1, 1), (tn_jit_options){0});
  tn_jit *second = tn_jit_create(context, FUNCTION(multiply, weight, 1, 1), (tn_jit_options){0});
  assert_same_elements(call_jit(first, TN_LIST(few)), few);
  elements[0] = 7; /* which shows if they are read again */
  assert_same_elements(call_jit(second, TN_LIST(many)), many);
  tn_jit_free(first);
  assert_same_elements(call_jit(second, TN_LIST(many)), many);
  tn_scope_end(context);
  assert_int_equal(releases, 0);
  tn_jit_free(second);
  assert_int_equal(releases, 1);
}

static void write_and_sum(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_assign(user, tn_scatter(user, 0, inputs[0], inputs[1]));
  outputs[0] = tn_sum(tn_slice(user, 0, 0, 4, 1), TN_ALL_AXES);
}

static int64_t resident_pages(tn_tensor *tensor, arena *memory) {
  const backing *value = history_value(&tensor->context->tensors->nodes, tensor->value);
  size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), count = (size_t)value->size_bytes / page_bytes;
  unsigned char *states = NEW_ARRAY(memory, unsigned char, count);
  assert_int_equal(mincore(value->bytes, count * page_bytes, states), 0);
  int64_t resident = 0;
  for (size_t page = 0; page < count; page++) resident += states[page] & 1;
  return resident;
}

static void a_cache_is_touched_only_where_it_is_written(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_tensor *cache = tn_cache_variable(context, TN_F32, TN_SHAPE(1 << 20));
  tn_jit *jit = tn_jit_create(context, FUNCTION(write_and_sum, cache, 2, 1), (tn_jit_options){0});
  assert_floats(call_jit(jit, TN_LIST(INTEGERS(context, 1, -1), FLOATS(context, 5, 6))), 5);
  assert_floats(call_jit(jit, TN_LIST(INTEGERS(context, 3, 3), FLOATS(context, 1, 2))), 7);
  if (context->settings.device == DEVICE_CPU) assert_int_equal(resident_pages(cache, memory), 2);

  tn_tensor *before = tn_snapshot(cache);
  assert_floats(call_jit(jit, TN_LIST(INTEGERS(context, 0, 1), FLOATS(context, 10, 20))), 32);
  assert_floats(tn_slice(before, 0, 0, 4, 1), 0, 5, 0, 2);
  assert_failed(
      call_jit(jit, TN_LIST(INTEGERS(context, 1 << 20, -(1 << 21)), FLOATS(context, 8, 9))),
      TN_ERROR_ARGUMENT, "index");
  assert_floats(tn_slice(cache, 0, 0, 4, 1), 10, 20, 0, 2);
}

static void shift_along(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)outputs;
  tn_assign(user, tn_scatter(user, 0, inputs[0], tn_plus(tn_slice(user, 0, 0, 2, 1), 1)));
}

static void a_cache_that_is_read_meanwhile_is_copied(arena *memory) {
  tn_context *context = lazy_context(memory, NULL);
  tn_tensor *cache = tn_cache_variable(context, TN_F32, TN_SHAPE(3));
  tn_jit *jit = tn_jit_create(context, FUNCTION(shift_along, cache, 1, 0), (tn_jit_options){0});
  assert_ok(context, tn_jit_call(jit, TN_LIST(INTEGERS(context, 1, 2)), NULL));
  assert_floats(cache, 0, 1, 1);
}

TEST_MAIN(TEST(programs_share_what_is_made_of_constants),
          TEST(a_cache_is_touched_only_where_it_is_written),
          TEST(a_cache_that_is_read_meanwhile_is_copied))
