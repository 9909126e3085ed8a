/* What fusion puts together, and what it stores. */
#include <string.h>

#include "ops/activations.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "ops/windows.h"
#include "schedule/schedule.h"
#include "support/pipeline.h"

static int occurrences(const char *string, const char *part) {
  int count = 0;
  for (const char *at = string; (at = strstr(at, part)); at++) count++;
  return count;
}

static const char *main_schedule(sketch *s) {
  return strstr(sketch_listing(s, DEPTH_SCHEDULE, false), "# main");
}

static int kernel_count(sketch *s) {
  return occurrences(main_schedule(s), ": kernel ");
}

static const node *tokens_of(sketch *s, int64_t width) {
  const expr *tokens =
      s->graph->sizes.count ? s->graph->sizes.items[0] : sketch_size(s, "tokens", 1);
  return sketch_input(s, TN_F32, &(shape){2, {tokens, graph_number(s->graph, width)}}, NULL);
}

static const node *linear(sketch *s, const node *x, int64_t width) {
  const node *product =
      op_matmul(x, sketch_weight(s, TN_F32, DIMS(s, node_dim(x, -1)->constant, width)));
  return op_add(product, sketch_weight(s, TN_F32, DIMS(s, width)));
}

static const node *layer_norm(sketch *s, const node *x) {
  const node *scale = sketch_weight(s, TN_F32, DIMS(s, node_dim(x, -1)->constant));
  return op_layer_norm(x, AXIS(1), (affine){scale, NULL}, 1e-5).value;
}

static void a_softmax_or_a_norm_is_one_kernel(arena *memory) {
  sketch *s = sketch_create(memory);
  sketch_output(s, op_softmax(op_times(tokens_of(s, 512), 0.5), AXIS(1)));
  sketch_output(s, layer_norm(s, tokens_of(s, 512)));
  assert_int_equal(kernel_count(s), 2);
}

static void sibling_reductions_share_a_pass(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = tokens_of(s, 128);
  sketch_output(s, op_mean(x, AXIS(1)));
  sketch_output(s, op_sum_of_squares(x, AXIS(1)));
  assert_int_equal(occurrences(sketch_listing(s, DEPTH_LOWERED, false), "= load"), 1);
}

static void a_norm_writes_the_sum_that_it_reads(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = tokens_of(s, 512);
  const node *sum = op_add(x, tokens_of(s, 512));
  sketch_output(s, sum);
  sketch_output(s, op_rms_norm(sum, AXIS(1), (affine){0}, 1e-6));
  assert_int_equal(kernel_count(s), 1);
}

static void epilogues_join_their_product_through_views(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = tokens_of(s, 64);
  const node *heads =
      op_split_axis(op_add(op_gelu(linear(s, x, 64)), x), 1, graph_number(s->graph, 4));
  sketch_output(s, op_tanh(op_move_axis(heads, 1, 0)));
  assert_int_equal(kernel_count(s), 1);
}

static void cheap_values_are_recomputed_and_dear_ones_stored(arena *memory) {
  for (int is_dear = 0; is_dear <= 1; is_dear++) {
    sketch *s = sketch_create(memory);
    const node *x = tokens_of(s, 4096);
    const node *shared = is_dear ? op_erf(op_exp(x)) : op_negate(x);
    sketch_output(s, op_plus(shared, 1));
    sketch_output(s, op_times(shared, 3));
    assert_int_equal(kernel_count(s), 2 + is_dear);
  }
}

static void equal_layers_share_their_code(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = tokens_of(s, 64);
  for (int layer = 0; layer < 20; layer++) x = op_relu(linear(s, x, 64));
  sketch_output(s, x);
  assert_int_equal(occurrences(main_schedule(s), "plan "), 1);
}

/* Computed in place, the last of these would ask for 2^200 elements of the first. */
static void kernels_stay_small_on_deep_graphs(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = sketch_input(s, TN_F32, DIMS(s, 1000), NULL);
  for (int64_t length = 999; length >= 800; length--) {
    const expr *count = graph_number(s->graph, length);
    x = op_add(node_slice(x, 0, graph_number(s->graph, 0), 1, count),
               node_slice(x, 0, graph_number(s->graph, 1), 1, count));
  }
  for (int step = 0; step < 50000; step++) x = op_abs(op_plus(x, -1));
  sketch_output(s, x);
  assert_in_range(strlen(sketch_listing(s, DEPTH_SOURCE, false)), 1, 300000);
}

static void a_window_longer_than_its_input_costs_only_the_input(arena *memory) {
  sketch *s = sketch_create(memory);
  sliding_axis huge = {.taps = {1280, 1280, 1}};
  const node *x = sketch_input(s, TN_F32, DIMS(s, 1, 2, 1, 3), (float[]){1, 2, 6, 0, -1, -5});
  sketch_output(s, op_average_pool(x, &(sliding){{huge, huge}, .rounds_up = true}, true));
  node_list order = function_order(&s->whole, memory);
  FOR_EACH (next, order) assert_in_range(node_element_count(*next)->constant, 1, 6);
  assert_memory_equal(sketch_run(s)[0], ((float[]){3, -2}), 2 * sizeof(float));
}

static sketch *feed_forward(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = tokens_of(s, 96);
  sketch_output(s, layer_norm(s, op_add(op_relu(linear(s, x, 96)), x)));
  return s;
}

static void a_schedule_prints_its_buffers_items_and_plans(arena *memory) {
  assert_golden(sketch_listing(feed_forward(memory), DEPTH_SCHEDULE, false),
                "schedule/feed_forward.txt");
}

static void a_gpu_schedule_moves_data_and_waits(arena *memory) {
  sketch *s = sketch_create(memory);
  sketch_output(s, layer_norm(s, tokens_of(s, 768)));
  assert_golden(sketch_listing(s, DEPTH_SCHEDULE, true), "schedule/gpu_layer_norm.txt");
}

static void verify(void *planned) {
  schedule_verify(planned);
}

static void the_verifier_finds_broken_schedules(arena *memory) {
  sketch *s = feed_forward(memory);
  s->settings.device = DEVICE_CPU;
  target machine = target_find(&s->settings);
  schedule *planned = schedule_function(&s->whole, &(schedule_request){.machine = &machine});
  schedule_verify(planned);
  item *norm = planned->items.items[1];
  buffer *between = planned->items.items[0]->kernel->writes.items[0].buffer;
  between->last_item--;
  assert_raises(verify, planned, TN_ERROR_INTERNAL, "uses lie within lifetimes");
  between->last_item++;
  norm->data_dependencies.count = 0;
  assert_raises(verify, planned, TN_ERROR_INTERNAL, "readers depend on writers");
  norm->kernel->reads.count = 0;
  assert_raises(verify, planned, TN_ERROR_INTERNAL, "operands are read or computed first");
}

TEST_MAIN(TEST(a_softmax_or_a_norm_is_one_kernel), TEST(sibling_reductions_share_a_pass),
          TEST(a_window_longer_than_its_input_costs_only_the_input),
          TEST(a_norm_writes_the_sum_that_it_reads),
          TEST(epilogues_join_their_product_through_views),
          TEST(cheap_values_are_recomputed_and_dear_ones_stored),
          TEST(equal_layers_share_their_code), TEST(kernels_stay_small_on_deep_graphs),
          TEST(a_schedule_prints_its_buffers_items_and_plans),
          TEST(a_gpu_schedule_moves_data_and_waits), TEST(the_verifier_finds_broken_schedules))
