/* Buckets, and their places among the kernels. Nothing here runs, so it needs no other rank. */
#include "graph/passes.h"
#include "ops/collectives.h"
#include "schedule/schedule.h"
#include "support/pipeline.h"

static const standing FIRST_OF_TWO = {0, 2};
enum { FEATURES = 256, LAYERS = 8 };

static const node *product(const node *left, const node *right) {
  return node_contract(left, right, (contraction_axes){0, 1, 1, 1}, TN_F32);
}

static const node *input(sketch *s, int64_t rows, int64_t columns) {
  return sketch_input(s, TN_F32, DIMS(s, rows, columns), NULL);
}

/* A letter for each run of kernels, start or wait; with a start comes the number of its members. */
static const char *outline(sketch *s, const schedule **made) {
  s->settings.device = DEVICE_CPU;
  target *machine = NEW(s->memory, target);
  *machine = target_find(&s->settings);
  compile_request request = {&s->whole, &s->settings, machine, .stop_after = DEPTH_SCHEDULE};
  *made = compile(&request)->main_plan;
  text out = {.memory = s->memory};
  bool is_computing = false;
  FOR_EACH (next, (*made)->items) {
    if ((*next)->kind == ITEM_START) text_print(&out, "s%d", (*next)->bucket->members.count);
    if ((*next)->kind == ITEM_WAIT) text_append(&out, "w");
    bool is_heavy = (*next)->kind == ITEM_KERNEL && (*next)->kernel->anchor;
    if (is_heavy && !is_computing) text_append(&out, "k");
    is_computing = is_heavy || (is_computing && (*next)->kind == ITEM_KERNEL);
  }
  return text_string(&out);
}

/* As in a backward pass, the first outputs are the last to be ready. */
static void sketch_backward_pass(sketch *s, int64_t rows) {
  const node *cotangent = input(s, rows, FEATURES), *gradients[LAYERS];
  for (int n = LAYERS - 1; n >= 0; n--) {
    gradients[n] = op_sum_ranks(product(input(s, FEATURES, rows), cotangent), FIRST_OF_TWO);
    cotangent = product(cotangent, input(s, FEATURES, FEATURES));
  }
  for (int n = 0; n < LAYERS; n++) sketch_output(s, op_times(gradients[n], 0.5));
}

static void gradients_leave_as_they_appear_and_are_awaited_last(arena *memory) {
  for (int64_t rows = 1; rows <= 64; rows *= 8) {
    sketch *s = sketch_create(memory);
    sketch_backward_pass(s, rows);
    const schedule *made;
    assert_string_equal(outline(s, &made), "ks1ks1ks1ks1ks1ks1ks1ks1wwwwwwww");
    FOR_EACH (next, made->items) {
      if ((*next)->kind != ITEM_START) continue;
      const passage *only = (*next)->bucket->members.items;
      assert_ptr_equal(only->from, only->to);
    }
  }
}

static void small_ones_of_a_kind_share_a_bucket(arena *memory) {
  sketch *s = sketch_create(memory);
  for (int n = 0; n < 5; n++) sketch_output(s, op_sum_ranks(input(s, 2, 3), FIRST_OF_TWO));
  sketch_output(s, op_stack_ranks(input(s, 2, 3), FIRST_OF_TWO));
  sketch_output(s, op_sum_ranks(s->whole.outputs.items[0].value, FIRST_OF_TWO));
  const schedule *made;
  assert_string_equal(outline(s, &made), "s5s1ws1ww");
}

static void other_work_fills_the_wait(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = input(s, 8, 8);
  sketch_output(s, product(op_sum_ranks(x, FIRST_OF_TWO), x));
  sketch_output(s, product(x, x));
  const schedule *made;
  assert_string_equal(outline(s, &made), "s1kwk");
}

static void no_kernel_both_feeds_a_bucket_and_waits_for_it(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = input(s, 8, 8), *square = product(x, x);
  sketch_output(s, op_add(op_sum_ranks(x, FIRST_OF_TWO), square));
  sketch_output(s, op_sum_ranks(square, FIRST_OF_TWO));
  const schedule *made;
  assert_string_equal(outline(s, &made), "ks2w");
}

TEST_MAIN(TEST(gradients_leave_as_they_appear_and_are_awaited_last),
          TEST(small_ones_of_a_kind_share_a_bucket), TEST(other_work_fills_the_wait),
          TEST(no_kernel_both_feeds_a_bucket_and_waits_for_it))
