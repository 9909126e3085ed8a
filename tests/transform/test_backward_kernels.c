/* What backward passes compile to: how many kernels, in which layout, and in how much memory. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/activations.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "ops/windows.h"
#include "runtime/memory_plan.h"
#include "support/pipeline.h"
#include "transform/transform.h"

typedef struct network {
  sketch *s;
  node_list watched;
} network;

#define DATA(net, ...) sketch_input((net)->s, TN_F32, DIMS((net)->s, __VA_ARGS__), NULL)
#define PARAMETER(net, ...) watch(net, DATA(net, __VA_ARGS__))

static const node *watch(network *net, const node *x) {
  PUSH(net->s->memory, net->watched, node_watch(x));
  return LAST(net->watched);
}

/* The gradients become the outputs. A cotangent is an input, or for a loss 1. */
static sketch *differentiate(network *net, const node *y) {
  const node *g = node_rank(y) ? sketch_input(net->s, y->dtype, y->shape, NULL) : node_like(y, 1);
  const node **gradients = NEW_ARRAY(net->s->memory, const node *, net->watched.count);
  vjp(NODES(&y, 1), NODES(&g, 1), net->watched, gradients);
  if (node_rank(y) == 0) sketch_output(net->s, y);
  for (int i = 0; i < net->watched.count; i++) sketch_output(net->s, gradients[i]);
  strip_marks(&net->s->whole);
  return net->s;
}

static const node *cross_entropy(network *net, const node *logits) {
  shape column = shape_with(logits->shape, 1, graph_number(logits->graph, 1));
  const node *labels = sketch_input(net->s, TN_I64, &column, NULL);
  const node *picked = op_gather_elements(op_log_softmax(logits, AXIS(1)), 1, labels);
  return op_squeeze_all(op_negate(op_mean(picked, AXIS(0))));
}

static const node *linear(network *net, const node *x, int64_t outputs) {
  const node *weights = PARAMETER(net, outputs, node_dim(x, -1)->constant);
  return op_add(op_matmul(x, op_move_axis(weights, 0, 1)), PARAMETER(net, outputs));
}

static affine new_affine(network *net, const expr *length) {
  const node *scale = PARAMETER(net, length->constant);
  return (affine){scale, PARAMETER(net, length->constant)};
}

static const node *layer_norm(network *net, const node *x) {
  return op_layer_norm(x, AXIS(node_rank(x) - 1), new_affine(net, node_dim(x, -1)), 1e-5).value;
}

static const node *convolve_and_norm(network *net, const node *x, int64_t outputs, int64_t stride,
                                     int64_t groups) {
  sliding_axis along = {{3, stride, 1}, 1, 1};
  const node *filters = PARAMETER(net, outputs, node_dim(x, 1)->constant / groups, 3, 3);
  x = op_convolve(x, (filter_bank){filters, NULL, groups}, &(sliding){.axes = {along, along}});
  return op_relu(op_batch_norm(x, op_batch_moments(x), new_affine(net, node_dim(x, 1)), 1e-5));
}

static const node *max_pool(const node *x, int64_t length) {
  sliding_axis along = {{length, 2, 1}, length % 2, length % 2};
  return op_max_pool(x, &(sliding){.axes = {along, along}});
}

static sketch *small_cnn(arena *memory, int64_t images) {
  network net = {sketch_create(memory), {0}};
  const node *x = max_pool(convolve_and_norm(&net, DATA(&net, images, 1, 28, 28), 32, 1, 1), 2);
  x = max_pool(convolve_and_norm(&net, x, 64, 1, 1), 2);
  return differentiate(&net, cross_entropy(&net, linear(&net, op_merge_axes(x, 1, 3), 10)));
}

/* Strides, groups, a residual, and pools that overlap or take the whole image. */
static sketch *mobile_cnn(arena *memory, int64_t images) {
  network net = {sketch_create(memory), {0}};
  const node *x = max_pool(convolve_and_norm(&net, DATA(&net, images, 3, 40, 40), 32, 1, 1), 3);
  x = op_add(x, convolve_and_norm(&net, x, 32, 1, 32));
  x = convolve_and_norm(&net, convolve_and_norm(&net, x, 64, 2, 1), 64, 1, 2);
  x = op_squeeze(op_mean(x, AXIS(2) | AXIS(3)), AXIS(2) | AXIS(3));
  return differentiate(&net, cross_entropy(&net, linear(&net, x, 10)));
}

static const node *transformer_block(network *net, const node *x) {
  int64_t width = node_dim(x, -1)->constant;
  node_list parts = op_split_evenly(linear(net, layer_norm(net, x), 3 * width), 2, 3);
  FOR_EACH (part, parts) *part = op_split_heads(*part, 4);
  shape square = {2, {node_dim(x, 1), node_dim(x, 1)}};
  attention_rules causal = {
      .scale = NAN,
      .allowed = op_less_equal(node_iota(x->graph, &square, 1), node_iota(x->graph, &square, 0))};
  const node *mixed = op_attention(parts.items[0], parts.items[1], parts.items[2], causal).value;
  x = op_add(x, linear(net, op_join_heads(mixed), width));
  return op_add(x, linear(net, op_gelu_tanh(linear(net, layer_norm(net, x), 4 * width)), width));
}

static sketch *small_gpt(arena *memory, int64_t tokens) {
  network net = {sketch_create(memory), {0}};
  const node *table = PARAMETER(&net, 100, 128);
  const node *x = op_gather(table, 0, sketch_input(net.s, TN_I64, DIMS(net.s, 2, tokens), NULL));
  x = layer_norm(&net, transformer_block(&net, op_add(x, PARAMETER(&net, tokens, 128))));
  const node *logits = op_matmul(x, op_move_axis(table, 0, 1));
  return differentiate(&net, cross_entropy(&net, op_merge_axes(logits, 0, 2)));
}

static sketch *deep_chain(arena *memory, bool recomputes) {
  network net = {sketch_create(memory), {0}};
  const node *x = DATA(&net, 4096, 32);
  for (int block = 0; block < 6; block++) {
    const node *input = node_watch(x);
    const node *y = op_add(input, linear(&net, op_gelu(linear(&net, input, 256)), 32));
    x = y;
    if (recomputes) recompute(NODES(&y, 1), NODES(&input, 1), &x);
  }
  return differentiate(&net, cross_entropy(&net, x));
}

/* ---- Questions about schedules */

static const char *schedule_of(sketch *s) {
  return sketch_listing(s, DEPTH_SCHEDULE, false);
}

/* The last length above 1 in the shape that starts at `dims`; 0 unless it has four axes or more. */
static long innermost_length(const char *dims) {
  long innermost = 0;
  int rank = 0;
  for (char *next = (char *)dims; *next != ']'; rank++) {
    long length = strtol(next + 1, &next, 10);
    if (length > 1) innermost = length;
  }
  return rank < 4 ? 0 : innermost;
}

/* Every temporary that holds images ends in its channels, which come in 32s but for the first. The
 * exception is the copy that a linear layer reads in the order of a flattening. */
static void assert_channels_stay_last(const char *listing, long images) {
  int checked = 0;
  for (const char *at = strstr(listing, ": global "); at; at = strstr(at + 1, ": global ")) {
    const char *dims = strchr(at, '[');
    const char *role = strstr(at, "temporary");
    if (!role || role > strchr(at, '\n') || strtol(dims + 1, NULL, 10) != images) continue;
    bool is_first_layers = checked == 0 && strchr(dims, ']')[-2] == ' '; /* one digit */
    bool is_flattened = strncmp(strchr(dims, ','), ", 64, 7, 7", strlen(", 64, 7, 7")) == 0;
    if (!is_first_layers && !is_flattened && innermost_length(dims) % 32 != 0)
      fail_msg("%.70s", at);
    checked += innermost_length(dims) > 0;
  }
  assert_true(checked > 5);
}

static int64_t arena_bytes(sketch *s) {
  target *machine = NEW(s->memory, target);
  *machine = target_find(&s->settings);
  const compilation *made =
      compile(&(compile_request){&s->whole, &s->settings, machine, .stop_after = DEPTH_SOURCE});
  LIST(placement) buffers = {0};
  FOR_EACH (next, made->package.main.slots) {
    if (next->kind != SLOT_TEMPORARY) continue;
    PUSH(s->memory, buffers,
         (placement){next->size_bytes->constant, next->first_step, next->last_step, 0});
  }
  return plan_memory(s->memory, buffers.items, buffers.count);
}

/* ---- Tests */

static const node *softmax(const node *x) {
  return op_softmax(x, AXIS(1));
}

static const node *log_softmax(const node *x) {
  return op_log_softmax(x, AXIS(1));
}

static const node *log_sum_exp(const node *x) {
  return op_log_sum_exp(x, AXIS(1));
}

static const node *plain_layer_norm(const node *x) {
  return op_layer_norm(x, AXIS(1), (affine){0}, 1e-5).value;
}

static const node *plain_rms_norm(const node *x) {
  return op_rms_norm(x, AXIS(1), (affine){0}, 1e-5);
}

static void a_row_operation_and_its_gradient_are_one_kernel(arena *memory) {
  unary_op *const rows[] = {softmax, log_softmax, log_sum_exp, plain_layer_norm, plain_rms_norm};
  for (int i = 0; i < COUNT_OF(rows); i++) {
    network net = {sketch_create(memory), {0}};
    const node *y = rows[i](PARAMETER(&net, 256, 512));
    const char *listing = schedule_of(differentiate(&net, op_multiply(y, y)));
    if (count_of(listing, ": kernel ") != 1) fail_msg("%s", listing);
  }
}

static void an_activation_keeps_one_slope(arena *memory) {
  network net = {sketch_create(memory), {0}};
  const node *hidden = op_gelu_tanh(linear(&net, DATA(&net, 200, 64), 320));
  const char *listing = schedule_of(differentiate(&net, linear(&net, hidden, 64)));
  assert_in_range(count_of(listing, "f32[200, 320]"), 1, 3); /* value, slope and cotangent */
}

static void convolutions_keep_their_channels_last(arena *memory) {
  const char *listing = schedule_of(small_cnn(memory, 47));
  assert_channels_stay_last(listing, 47);
  assert_int_equal(count_of(listing, ": kernel contract"), 8);
  assert_in_range(count_of(listing, ": kernel "), 8, 38);
  listing = schedule_of(mobile_cnn(memory, 47));
  assert_channels_stay_last(listing, 47);
  assert_int_equal(count_of(listing, ": kernel scatter"), 0);
  assert_in_range(count_of(listing, ": kernel "), 11, 74);
}

static void attention_never_holds_its_scores(arena *memory) {
  const char *listing = schedule_of(small_gpt(memory, 160));
  assert_int_equal(count_of(listing, "4, 160, 160]"), 0);
  assert_int_equal(count_of(listing, ": kernel attention_part"), 2);
  assert_in_range(count_of(listing, ": kernel "), 20, 52);
}

static void a_causal_mask_is_never_read_across(arena *memory) {
  const char *listing = sketch_listing(small_gpt(memory, 160), DEPTH_GRAPH, false);
  for (const char *at = strstr(listing, "= permute"); at; at = strstr(at + 1, "= permute")) {
    assert_int_not_equal(strncmp(strchr(at, '\n') - 9, "160, 160]", 9), 0);
  }
}

static void recomputation_saves_memory(arena *memory) {
  int64_t kept = arena_bytes(deep_chain(memory, false));
  int64_t recomputed = arena_bytes(deep_chain(memory, true));
  print_message("%ld bytes, or %ld when recomputing\n", (long)kept, (long)recomputed);
  assert_true(2 * recomputed < kept);
}

static void compiled_training_steps_match_the_reference(arena *memory) {
  assert_matches_reference(small_cnn(memory, 2), 1e-3);
  assert_matches_reference(mobile_cnn(memory, 2), 1e-3);
  assert_matches_reference(small_gpt(memory, 21), 1e-2);
}

/* The gradient finds the maximum by comparing with it, which holds only if every kernel that
 * computes an element gets the same bits. The shares of each maximum then add up to 1. */
static void a_maximum_of_fused_arithmetic_is_found_again(arena *memory) {
  static const tn_dtype dtypes[] = {TN_F32, TN_BF16, TN_F16};
  static const int64_t lengths[][2] = {{100, 37}, {1, 70001}};
  sketch *s = sketch_create(memory);
  for (int i = 0; i < COUNT_OF(dtypes) * COUNT_OF(lengths); i++) {
    const node *in[4];
    for (int k = 0; k < 4; k++) {
      in[k] = sketch_input(s, dtypes[i / 2], sketch_shape(s, 2, lengths[i % 2]), NULL);
    }
    const node *x = node_watch(op_add(op_multiply(in[0], in[1]), op_multiply(in[2], in[3])));
    const node *y = op_max(x, AXIS(1));
    const node *ones = node_like(y, 1);
    const node *gradient;
    vjp(NODES(&y, 1), NODES(&ones, 1), NODES(&x, 1), &gradient);
    sketch_output(s, op_sum(op_widen(node_barrier(gradient)), AXIS(1)));
  }
  strip_marks(&s->whole);
  assert_matches_reference(s, 0.01);
}

TEST_MAIN(TEST(a_maximum_of_fused_arithmetic_is_found_again),
          TEST(a_row_operation_and_its_gradient_are_one_kernel),
          TEST(an_activation_keeps_one_slope), TEST(convolutions_keep_their_channels_last),
          TEST(attention_never_holds_its_scores), TEST(a_causal_mask_is_never_read_across),
          TEST(recomputation_saves_memory), TEST(compiled_training_steps_match_the_reference))
