/* Every GPU plan agrees with the reference, on shapes that are chosen to reach it and to leave
 * ragged edges. With TENTER_DEVICE=cuda the kernels run; otherwise NVRTC only compiles them.
 *
 * Operands are multiples of a quarter, so a product is exact in every type and in any order. */
#include <math.h>
#include <string.h>

#include "compile/compile.h"
#include "reference/reference.h"
#include "support/harness.h"

enum { PLAIN = 0, WARPS = HAS_WARP_MATRIX, WARPGROUPS = HAS_WARP_MATRIX | HAS_WARPGROUP_MATRIX };

/* In place of an extent: the graph's one size, which takes each value of SIZES in turn. */
enum { N = -1 };
static const int64_t SIZES[] = {1, 37, 200, 0};

typedef struct trial {
  arena *memory;
  function whole;
  const expr *size;
  uint64_t seed;
  options settings;
  target machine;
  text listing;
} trial;

static bool runs_kernels(const trial *run) {
  return run->settings.device == DEVICE_CUDA;
}

static void find_compiler(void *state) {
  trial *run = state;
  options settings = run->settings;
  settings.device = DEVICE_CUDA;
  run->machine = target_find(&settings);
  package probe = {0};
  PUSH(run->memory, probe.sources, "");
  build_binaries(run->memory, &settings, &run->machine, &probe, (progress){0});
}

/* The machine is made out to have only these features and so many processors. */
static trial start_trial(arena *memory, unsigned features, int processors) {
  trial run = {memory,
               {.graph = graph_create(memory)},
               .settings = options_create(memory),
               .listing = {.memory = memory}};
  run.size = graph_add_size(run.whole.graph, "n", (interval){0, 256});
  run.settings.check_ir = true;
  run.settings.precision = PRECISION_F32;
  run.settings.cache_limit_mb = 0;
  if (!runs_kernels(&run))
    run.settings.arch = features == PLAIN ? "sm_75" : features == WARPS ? "sm_80" : "sm_90a";
  if (runs_kernels(&run)) run.machine = target_find(&run.settings);
  if (!runs_kernels(&run) && attempt(find_compiler, &run, &(failure){0}) != TN_OK) skip();
  if (features & ~run.machine.features) skip();
  run.machine.features = features;
  run.machine.processors = processors;
  return run;
}

/* ---- Graphs */

static shape dims_of(const trial *run, int rank, const int64_t *extents) {
  shape dims = {0};
  for (int axis = 0; axis < rank; axis++) {
    shape_append(&dims,
                 extents[axis] == N ? run->size : graph_number(run->whole.graph, extents[axis]));
  }
  return dims;
}
#define DIMS(...) dims_of(run, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

static const void *random_array(trial *run, tn_dtype dtype, int64_t count) {
  void *array = arena_allocate(run->memory, (size_t)count + 1, (size_t)dtype_bytes(dtype));
  for (int64_t i = 0; i < count; i++) {
    int64_t number = random_between(&run->seed, -4, 4);
    scalar_store(dtype, array, i,
                 dtype_is(dtype, FLOATING) ? scalar_of_real(dtype, (double)number / 4)
                                           : scalar_of_integer(dtype, number));
  }
  return array;
}

static const node *input(trial *run, tn_dtype dtype, shape dims) {
  const node *x = node_input(run->whole.graph, run->whole.inputs.count, dtype, &dims);
  PUSH(run->memory, run->whole.inputs, (port){"x", x});
  return x;
}

static const node *constant(trial *run, tn_dtype dtype, shape dims) {
  int64_t count = shape_size(run->whole.graph->exprs, &dims)->constant;
  weight *data = NEW(run->memory, weight);
  *data =
      (weight){"w", random_array(run, dtype, count), (size_t)(count * dtype_bytes(dtype)), false};
  return node_weight(run->whole.graph, data, dtype, &dims);
}

static void add_output(trial *run, const node *x) {
  PUSH(run->memory, run->whole.outputs, (port){"y", x});
}

typedef enum lie { AS_GIVEN, TRANSPOSED, CONSTANT } lie;

static const node *operand(trial *run, tn_dtype dtype, shape dims, lie how) {
  if (how != TRANSPOSED) return (how == CONSTANT ? constant : input)(run, dtype, dims);
  permutation swap = permutation_moving(dims.rank, dims.rank - 1, dims.rank - 2);
  return node_permute(input(run, dtype, shape_permuted(&dims, swap)), swap);
}

typedef struct product {
  tn_dtype dtype;
  int64_t batch, rows, columns, depth;
  lie left, right;
} product;

/* With a bias and a residual, stored in the operands' type, and for some widths in f32 too. */
static void add_product(trial *run, product of) {
  const node *left = operand(run, of.dtype, DIMS(of.batch, of.rows, of.depth), of.left);
  const node *right = operand(run, of.dtype, DIMS(of.batch, of.depth, of.columns), of.right);
  const node *y =
      node_contract(left, right, (contraction_axes){1, 1, 1, 1}, dtype_widened(of.dtype));
  y = node_binary(ALU_ADD, y, node_expand(input(run, y->dtype, DIMS(1, 1, of.columns)), y->shape));
  y = node_binary(ALU_SUB, y, node_cast(input(run, of.dtype, *y->shape), y->dtype));
  add_output(run, node_cast(y, of.dtype));
  if (y->dtype != of.dtype && of.columns % 16 != 8) add_output(run, y);
}

typedef struct filtering {
  tn_dtype dtype;
  int64_t images, channels, side, outputs, taps;
  int stride, dilation, groups;
} filtering;

static void add_convolution(trial *run, filtering of) {
  shape dims = DIMS(of.images, of.channels, 6, of.side);
  dims.dims[3] = expr_plus(dims.dims[3], 5);
  const node *x = input(run, of.dtype, dims);
  const expr *margin = graph_number(x->graph, of.taps / 2);
  for (int axis = 2; axis < 4; axis++) x = node_pad(x, axis, margin, margin, (scalar){0});
  const node *filters =
      constant(run, of.dtype, DIMS(of.outputs, of.channels / of.groups, of.taps, of.taps));
  add_output(
      run,
      node_convolve(x, filters,
                    (convolution){of.groups, {of.stride, of.stride}, {of.dilation, of.dilation}}));
}

typedef struct heads {
  tn_dtype dtype;
  int64_t count, queries, keys, depth, width;
  lie how;
  bool zero_void_rows;
} heads;

/* Query q is masked from its first 3q keys, so that whole chunks and whole rows are. */
static void add_attention(trial *run, heads of) {
  shape scores = DIMS(of.count, of.queries, of.keys);
  const node *query = node_iota(run->whole.graph, &scores, 1);
  const node *is_masked = node_binary(ALU_LT, node_iota(run->whole.graph, &scores, 2),
                                      node_binary(ALU_MUL, query, node_like(query, 3)));
  const node *bias = input(run, TN_F32, scores);
  const node *inputs[SLOPE_INPUTS];
  inputs[QUERIES] = operand(run, of.dtype, DIMS(of.count, of.queries, of.depth), of.how);
  inputs[KEYS] = operand(run, of.dtype, DIMS(of.count, of.keys, of.depth), of.how);
  inputs[VALUES] = operand(run, of.dtype, DIMS(of.count, of.keys, of.width), of.how);
  inputs[SCORE_BIAS] =
      node_where(is_masked, node_like(bias, of.zero_void_rows ? -INFINITY : -0x1.fffffep127), bias);
  inputs[SCORE_KEEP] = node_expand(input(run, TN_BOOL, DIMS(of.count, 1, of.keys)), &scores);
  add_output(run, node_attention(inputs, (attention){0.4, of.zero_void_rows}, TN_F32));
  if (of.depth != 64) return;
  inputs[SLOPE_LEFT] = operand(run, of.dtype, DIMS(of.count, of.queries, of.depth), of.how);
  inputs[SLOPE_RIGHT] = inputs[VALUES];
  inputs[SLOPE_OFFSET] = bias;
  inputs[SCORE_BIAS] =
      node_where(node_binary(ALU_LT, query, node_iota(run->whole.graph, &scores, 2)),
                 node_like(bias, -INFINITY), bias);
  for (attention_part which = PART_WEIGHTED_SUM; which <= PART_SLOPE_SUM; which++) {
    const node *sums = node_attention_part(inputs, which, 0.1);
    add_output(run,
               node_binary(ALU_MUL, sums, node_like(sums, 0.01))); /* to the size of the rest */
  }
  shape column = DIMS(of.count, of.keys, 1);
  inputs[VALUES] = node_literal(run->whole.graph, of.dtype, (scalar){0}, &column);
  add_output(run, node_attention_part(inputs, PART_LOG_TOTAL, 0.1));
}

/* With the parts of its gradient that can share scores. Each query sees a band of keys. */
static void add_banded_attention(trial *run, heads of, int band) {
  shape scores = DIMS(of.count, of.queries, of.keys);
  const node *query = node_iota(run->whole.graph, &scores, 1);
  const node *key = node_iota(run->whole.graph, &scores, 2);
  const node *is_near = node_binary(ALU_LT, query, node_binary(ALU_ADD, key, node_like(key, band)));
  const node *zeros = node_literal(run->whole.graph, TN_F32, (scalar){0}, &scores);
  const node *in[SLOPE_INPUTS];
  in[QUERIES] = operand(run, of.dtype, DIMS(of.count, of.queries, of.depth), of.how);
  in[KEYS] = operand(run, of.dtype, DIMS(of.count, of.keys, of.depth), of.how);
  in[VALUES] = operand(run, of.dtype, DIMS(of.count, of.keys, of.depth), of.how);
  in[SCORE_BIAS] = node_where(node_binary(ALU_AND, node_binary(ALU_LE, key, query), is_near), zeros,
                              node_like(zeros, -INFINITY));
  in[SCORE_KEEP] = node_literal(run->whole.graph, TN_BOOL, (scalar){.integer = 1}, &scores);
  in[SLOPE_LEFT] = operand(run, of.dtype, DIMS(of.count, of.queries, of.depth), of.how);
  in[SLOPE_RIGHT] = in[VALUES];
  in[SLOPE_OFFSET] = node_expand(input(run, TN_F32, DIMS(of.count, 1, of.keys)), &scores);
  add_output(run, node_attention(in, (attention){0.125, true}, TN_F32));
  shape column = DIMS(of.count, of.keys, 1);
  in[VALUES] = node_literal(run->whole.graph, of.dtype, (scalar){0}, &column);
  const node *totals = node_attention_part(in, PART_LOG_TOTAL, 0.125);
  in[SCORE_BIAS] = node_binary(ALU_SUB, in[SCORE_BIAS], node_expand(totals, &scores));
  in[VALUES] = in[KEYS];
  const node *slopes = node_attention_part(in, PART_SLOPE_SUM, 0.125);
  slopes = node_binary(ALU_MUL, slopes, node_like(slopes, 0.1)); /* to the size of the rest */
  in[VALUES] = in[SLOPE_RIGHT];
  const node *pieces[] = {slopes, node_attention_part(in, PART_WEIGHTED_SUM, 0.125),
                          input(run, TN_F32, *slopes->shape)};
  add_output(run, node_concat(pieces, COUNT_OF(pieces), 2));
}

/* ---- Checking */

static void compare(const port_list *outputs, int number, const void *const arrays[2], int64_t size,
                    double tolerance) {
  const node *y = outputs->items[number].value;
  for (int64_t i = expr_evaluate(node_element_count(y), &size) - 1; i >= 0; i--) {
    double expected = scalar_as_real(y->dtype, scalar_load(y->dtype, arrays[0], i));
    double actual = scalar_as_real(y->dtype, scalar_load(y->dtype, arrays[1], i));
    if (fabs(expected - actual) <= tolerance || (isnan(expected) && isnan(actual))) continue;
    raise_error(TN_ERROR_INTERNAL, "output %d %s with n = %d: element %d is %g, not %g", number,
                shape_string(y->graph->memory, y->shape), (int)size, (int)i, actual, expected);
  }
}

static void run_with_size(trial *run, const function *original, execution *state, int64_t size,
                          double tolerance) {
  FOR_EACH (next, original->graph->requirements)
    assert_true(expr_evaluate(next->condition, &size) >= 0);
  const void **inputs = NEW_ARRAY(run->memory, const void *, original->inputs.count);
  for (int i = 0; i < original->inputs.count; i++) {
    const node *x = original->inputs.items[i].value;
    inputs[i] = random_array(run, x->dtype, expr_evaluate(node_element_count(x), &size));
  }
  const void *const *expected =
      reference_evaluate(original, &(reference_request){&size, .inputs = inputs}, run->memory);
  execution_run(state, &(run_request){&size, inputs, .cancel = NULL});
  for (int i = 0; i < original->outputs.count; i++) {
    compare(&original->outputs, i, (const void *[]){expected[i], execution_output(state, i)}, size,
            tolerance);
  }
}

static const compilation *compile_copy(trial *run, depth stop_after, text *listing) {
  function *copy = arena_copy(run->memory, &run->whole, sizeof run->whole);
  copy->outputs.items =
      arena_copy(run->memory, copy->outputs.items, sizeof(port) * (size_t)copy->outputs.count);
  options settings = run->settings;
  settings.device = DEVICE_CUDA;
  return compile(&(compile_request){copy, &settings, &run->machine, .stop_after = stop_after,
                                    .listing = listing});
}

static void check(trial *run, double tolerance) {
  compile_copy(run, DEPTH_SCHEDULE, &run->listing);
  const compilation *compiled = compile_copy(run, DEPTH_BINARY, NULL);
  if (!runs_kernels(run)) return;
  device *gpu = device_open(run->memory, &run->settings, &run->machine);
  execution *state = execution_create(
      run->memory, executable_create(run->memory, gpu, &compiled->package, compiled->binaries));
  bool is_symbolic = false;
  FOR_EACH (next, run->whole.inputs) is_symbolic |= !shape_is_constant(next->value->shape);
  for (int i = 0; i < (is_symbolic ? COUNT_OF(SIZES) : 1); i++)
    run_with_size(run, &run->whole, state, SIZES[i], tolerance);
}

static void assert_planned(const trial *run, const char *part) {
  if (!strstr(text_string(&run->listing), part)) fail_msg("no plan has \"%s\"", part);
}

static int count_planned(const trial *run, const char *part) {
  int count = 0;
  for (const char *at = text_string(&run->listing); (at = strstr(at, part)); at++) count++;
  return count;
}

/* ---- Contractions */

static void plain_arithmetic_takes_every_type(arena *memory) {
  trial run = start_trial(memory, PLAIN, 1);
  add_product(&run, (product){TN_F32, 1, 250, 252, 67, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_F32, 2, N, 37, 20, TRANSPOSED, TRANSPOSED});
  add_product(&run, (product){TN_F32, 1, 5, 9, N, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F64, 3, 61, 60, 33, AS_GIVEN, TRANSPOSED});
  add_product(&run, (product){TN_I8, 1, 30, 31, 300, TRANSPOSED, AS_GIVEN});
  add_product(&run, (product){TN_I32, 1, 275, 1, 1, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_I64, 1, 1, 70, 40, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_BF16, 1, 33, 1, 64, AS_GIVEN, AS_GIVEN});
  add_convolution(&run, (filtering){TN_F32, 2, 16, 9, 20, 3, 2, 1, 1});
  check(&run, 0);
  assert_planned(&run, "plan thread_contraction");
  assert_planned(&run, "block 128, thread 8");
}

static void add_every_staging(trial *run) {
  add_product(run, (product){TN_BF16, 1, N, 72, 136, AS_GIVEN, CONSTANT});
  add_product(run, (product){TN_F16, 2, 70, 43, 200, AS_GIVEN, TRANSPOSED});
  add_product(run, (product){TN_BF16, 2, 72, 136, 75, TRANSPOSED, AS_GIVEN});
  add_product(run, (product){TN_F16, 2, 40, 50, 70, TRANSPOSED, CONSTANT});
  add_product(run, (product){TN_F16, 1, 9, 24, 72, AS_GIVEN, AS_GIVEN});
  add_product(run, (product){TN_BF16, 1, 24, 40, N, TRANSPOSED, AS_GIVEN});
  add_product(run, (product){TN_BF16, 1, 35, 37, 71, AS_GIVEN, AS_GIVEN});
  add_product(run, (product){TN_F32, 1, 70, 40, 100, AS_GIVEN, CONSTANT});
  add_product(run, (product){TN_F32, 1, 36, 40, 44, TRANSPOSED, TRANSPOSED});
  add_convolution(run, (filtering){TN_BF16, 2, 24, 9, 40, 3, 1, 1, 1});
  add_convolution(run, (filtering){TN_BF16, 2, 3, 19, 16, 7, 2, 1, 1});
  add_convolution(run, (filtering){TN_F32, N, 3, 8, 8, 5, 2, 1, 1});
  add_convolution(run, (filtering){TN_F16, 1, 32, 10, 24, 3, 2, 1, 2});
  run->settings.precision = PRECISION_TF32;
}

static void assert_every_staging(const trial *run, const char *fill) {
  assert_planned(run, "operands copied, packed");
  assert_planned(run, format_string(run->memory, "operands %s, %s;", fill, fill));
  assert_planned(run,
                 format_string(run->memory, "operands %s transposed, %s transposed", fill, fill));
  assert_planned(run, "operands computed, computed transposed");
}

static void warps_take_operands_however_they_lie(arena *memory) {
  trial run = start_trial(memory, WARPS, 4);
  add_every_staging(&run);
  check(&run, 0);
  assert_planned(&run, "plan warp_contraction");
  assert_every_staging(&run, "copied");
}

static void warps_take_large_tiles(arena *memory) {
  trial run = start_trial(memory, WARPS, 1);
  add_product(&run, (product){TN_BF16, 1, 250, 248, 328, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_F16, 1, 376, 56, 264, TRANSPOSED, AS_GIVEN});
  check(&run, 0);
  assert_planned(&run, "block 128, thread 64");
}

static void warpgroups_take_operands_however_they_lie(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 4);
  add_every_staging(&run);
  check(&run, 0);
  assert_planned(&run, "plan warpgroup_contraction");
  assert_every_staging(&run, "mapped");
}

static void resident_blocks_take_tile_after_tile(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 2);
  add_product(&run, (product){TN_BF16, 1, 250, 250, 3096, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_BF16, 1, 250, 184, 1096, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F16, 3, 380, 120, 200, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_BF16, 1, 1200, 56, 64, AS_GIVEN, TRANSPOSED});
  check(&run, 0);
  assert_planned(&run, "2 teams");
  assert_planned(&run, "block 128, thread 64");
}

static const node *multiply(const node *left, const node *right) {
  int batch = node_rank(left) - 2;
  return node_contract(left, right, (contraction_axes){batch, 1, 1, 1}, left->dtype);
}

static void blocks_share_tiles_and_send_results_through_maps(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPGROUPS, 2)}, sizeof(trial));
  add_output(run, multiply(input(run, TN_BF16, DIMS(250, 3080)),
                           operand(run, TN_BF16, DIMS(3080, 248), TRANSPOSED)));
  const node *y = multiply(operand(run, TN_F16, DIMS(1, 248, 3080), TRANSPOSED),
                           input(run, TN_F16, DIMS(1, 3080, 232)));
  add_output(run, node_cast(y, TN_F32));
  add_product(run, (product){TN_BF16, 1, 500, 248, 456, AS_GIVEN, CONSTANT});
  check(run, 0);
  assert_planned(run, "mapped, mapped; 4 stages; 2 blocks share the right tiles; results mapped");
  assert_planned(run,
                 "mapped transposed; 4 stages; 2 blocks share the right tiles; results mapped");
  assert_planned(run, "packed; 5 stages; 2 teams; 2 blocks share the right tiles; results mapped");
}

/* Heads lie side by side in their rows, two share each right operand, and lengths may be 0. */
static void maps_follow_views_and_sizes(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPGROUPS, 4)}, sizeof(trial));
  permutation heads_first = {{1, 2, 0, 3}};
  shape all = DIMS(N, 2, 2, 40);
  const node *left = node_permute(input(run, TN_F16, all), heads_first);
  const node *right = node_expand(input(run, TN_F16, DIMS(N, 2, 1, 40)), &all);
  add_output(run, multiply(node_permute(left, permutation_moving(4, 3, 2)),
                           node_permute(right, heads_first)));
  const node *rows = input(run, TN_F16, DIMS(N, 96));
  rows = node_slice(rows, 1, graph_number(rows->graph, 16), 1, graph_number(rows->graph, 72));
  add_output(run, multiply(rows, constant(run, TN_F16, DIMS(72, 40))));
  add_product(run, (product){TN_BF16, 1, 16, 24, 9000, TRANSPOSED, AS_GIVEN});
  check(run, 0);
  assert_null(strstr(text_string(&run->listing), "copied"));
}

static void clusters_split_the_depth_of_skinny_products(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 132);
  add_product(&run, (product){TN_BF16, 1, 49, 72, 4000, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_F16, 1, 1, 43, 1608, AS_GIVEN, TRANSPOSED});
  add_product(&run, (product){TN_BF16, 1, 20, 24, 1001, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F32, 1, 8, 8, N, TRANSPOSED, AS_GIVEN});
  add_product(&run, (product){TN_F32, 1, 19, 35, 1001, AS_GIVEN, CONSTANT});
  check(&run, 0);
  assert_planned(&run, "depth split 8 ways");
}

static void few_deep_tiles_are_cut_into_many(arena *memory) {
  trial run = start_trial(memory, WARPS, 108);
  add_product(&run, (product){TN_BF16, 1, 16, 24, 9000, TRANSPOSED, AS_GIVEN});
  add_product(&run, (product){TN_F32, 2, 9, 5, 4099, AS_GIVEN, TRANSPOSED});
  check(&run, 0);
  assert_int_equal(count_planned(&run, "kernel reduce"), 2);
}

static void long_ragged_rows_are_padded(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 4);
  add_product(&run, (product){TN_BF16, 1, 131, 129, 515, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F16, 1, 131, 515, 129, TRANSPOSED, CONSTANT});
  check(&run, 0);
  assert_int_equal(count_planned(&run, "plan warpgroup_contraction"), 2);
}

static void tiles_go_down_bands_when_the_cache_is_small(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 132);
  run.machine.l2_bytes = 1024;
  add_product(&run, (product){TN_BF16, 2, 1200, 72, 16, AS_GIVEN, CONSTANT});
  check(&run, 0);
}

/* A NaN must reach only the results whose windows hold it. */
static void add_image_with_holes(trial *run) {
  const node *x = input(run, TN_F32, DIMS(1, 1, 200));
  x = node_where(node_binary(ALU_EQ, x, node_like(x, 1)), node_like(x, NAN), x);
  add_output(run,
             node_convolve(x, constant(run, TN_F32, DIMS(8, 1, 3)), (convolution){1, {2}, {1}}));
}

static void few_channels_are_widened_until_they_can_be_copied(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 4);
  run.settings.precision = PRECISION_BF16;
  add_convolution(&run, (filtering){TN_F32, 2, 3, N, 16, 7, 2, 1, 1});
  add_convolution(&run, (filtering){TN_F32, 1, 1, 12, 8, 3, 3, 2, 1});
  add_convolution(&run, (filtering){TN_F32, 1, 2, 12, 8, 1, 4, 1, 1});
  add_convolution(&run, (filtering){TN_F16, 1, 12, 4, 8, 3, 2, 1, 1});
  add_image_with_holes(&run);
  check(&run, 0);
  assert_null(strstr(text_string(&run.listing), "operands computed"));
}

static void half_results_take_quick_functions(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPS, 4)}, sizeof(trial));
  const node *x =
      node_contract(input(run, TN_F16, DIMS(40, 32)), constant(run, TN_F16, DIMS(32, 32)),
                    (contraction_axes){0, 1, 1, 1}, TN_F32);
  const node *one = node_like(x, 1);
  add_output(run, node_cast(node_unary(ALU_ERF, x), TN_F16));
  add_output(run, node_cast(node_unary(ALU_TANH, x), TN_F16));
  add_output(run,
             node_cast(node_binary(ALU_DIV, one, node_binary(ALU_ADD, one, node_unary(ALU_EXP, x))),
                       TN_F16));
  check(run, 0x1p-10);
  compile_copy(run, DEPTH_SOURCE, &run->listing);
  assert_planned(run, "quick_tanh");
}

/* ---- Attention */

static void attention_runs_on_matrix_units(arena *memory) {
  for (unsigned features = WARPS; features <= WARPGROUPS; features += HAS_WARPGROUP_MATRIX) {
    trial run = start_trial(memory, features, 4);
    add_attention(&run, (heads){TN_BF16, 2, N, N, 64, 64, AS_GIVEN, true});
    add_attention(&run, (heads){TN_F16, 1, 72, 136, 40, 24, TRANSPOSED, false});
    add_attention(&run, (heads){TN_F16, 2, 5, N, 19, 13, AS_GIVEN, true});
    add_attention(&run, (heads){TN_BF16, 1, 70, 150, 128, 128, AS_GIVEN, false});
    add_attention(&run, (heads){TN_BF16, 1, 72, 72, 136, 168, TRANSPOSED, false});
    check(&run, 8e-3);
    assert_planned(&run, features == WARPS ? "thread 16, vector 16" : "thread 16, vector 64");
  }
}

static void attention_runs_in_plain_arithmetic(arena *memory) {
  for (unsigned features = PLAIN; features <= WARPS; features += WARPS) {
    trial run = start_trial(memory, features, 4);
    add_attention(&run, (heads){TN_F32, 2, N, N, 64, 64, AS_GIVEN, true});
    add_attention(&run, (heads){features ? TN_F32 : TN_BF16, 1, 70, 75, 19, 35, TRANSPOSED, false});
    check(&run, 1e-5);
    assert_planned(&run, "shares: shared");
  }
}

static void parts_of_attention_share_their_scores(arena *memory) {
  const struct {
    unsigned features;
    heads sizes;
  } cases[] = {{WARPGROUPS, {TN_BF16, 1, 260, 260, 64, 64, AS_GIVEN, true}},
               {WARPGROUPS, {TN_F16, 2, 136, 136, 96, 96, TRANSPOSED, true}},
               {WARPS, {TN_F16, 1, N, N, 24, 24, AS_GIVEN, true}},
               {WARPS, {TN_F32, 1, 70, 70, 20, 20, AS_GIVEN, true}}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    trial run = start_trial(memory, cases[i].features, 1);
    add_banded_attention(&run, cases[i].sizes, 150);
    check(&run, cases[i].sizes.dtype == TN_F32 ? 1e-5 : 8e-3);
    assert_int_equal(count_planned(&run, "kernel attention"), 2);
    assert_int_equal(count_planned(&run, "kernel map"), 1);
    if (i == 1) assert_planned(&run, "block 128, thread 16");
  }
}

static void resident_blocks_attend_with_maps(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 2);
  add_attention(&run, (heads){TN_BF16, 2, N, N, 64, 64, AS_GIVEN, true});
  add_attention(&run, (heads){TN_F16, 3, 72, 136, 40, 24, TRANSPOSED, false});
  add_banded_attention(&run, (heads){TN_BF16, 1, 330, 330, 128, 128, AS_GIVEN, true}, 200);
  check(&run, 8e-3);
  assert_int_equal(count_planned(&run, "plan warpgroup_attention"), 7);
}

static void few_queries_split_their_keys(arena *memory) {
  trial run = start_trial(memory, WARPS, 8);
  add_attention(&run, (heads){TN_BF16, 2, 1, 1100, 32, 32, AS_GIVEN, true});
  add_attention(&run, (heads){TN_F16, 1, 60, 1024, 16, 24, AS_GIVEN, false});
  check(&run, 8e-3);
  assert_int_equal(count_planned(&run, "kernel attention"), 2);
  assert_planned(&run, "normal batch 16");
}

/* ---- A few rows */

static void vectors_meet_weights_however_they_lie(arena *memory) {
  for (unsigned features = PLAIN; features <= WARPGROUPS; features += WARPGROUPS) {
    trial run = start_trial(memory, features, 4);
    add_product(&run, (product){TN_BF16, 1, 1, 43, 4200, AS_GIVEN, CONSTANT});
    add_product(&run,
                (product){TN_F32, 2, 4, 9, 131, TRANSPOSED, features ? CONSTANT : TRANSPOSED});
    if (features) add_product(&run, (product){TN_F16, N, 3, 21, 576, AS_GIVEN, TRANSPOSED});
    check(&run, 0);
    assert_int_equal(count_planned(&run, "plan vector_contraction"), features ? 3 : 2);
  }
}

static const node *across_row(const node *x, alu_op alu) {
  return node_expand(node_reduce(x, alu, AXIS(1)), x->shape);
}

/* The second norm is an output too, so it keeps its kernel. */
static void products_of_a_vector_take_in_its_norm(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPGROUPS, 4)}, sizeof(trial));
  for (int64_t depth = 1100; depth > 0; depth -= 900) {
    const node *x = input(run, TN_F32, DIMS(1, depth));
    x = node_binary(ALU_SUB, node_binary(ALU_SUB, x, node_like(x, 3)), across_row(x, ALU_MIN));
    x = node_binary(ALU_DIV, x, across_row(x, ALU_MAX));
    x = node_binary(ALU_MUL, x, constant(run, TN_F32, DIMS(1, depth)));
    for (lie how = TRANSPOSED; how <= CONSTANT; how++) {
      add_output(run, node_contract(x, operand(run, TN_F32, DIMS(depth, 16), how),
                                    (contraction_axes){0, 1, 1, 1}, TN_F32));
    }
    if (depth == 200) add_output(run, x);
  }
  check(run, 0);
  assert_int_equal(count_planned(run, "kernel reduce"), 1);
}

/* Each of two heads of keys serves three heads of queries. */
static void add_grouped_attention(trial *run, tn_dtype dtype, int64_t spacing) {
  shape lines = DIMS(2, 1, N, 64), scores = DIMS(2, 3, 1, N);
  scores.dims[3] = lines.dims[2] = expr_times(run->size, spacing);
  shape repeated = shape_with(&lines, 1, scores.dims[1]);
  const node *in[] = {input(run, dtype, DIMS(2, 3, 1, 64)),
                      node_expand(input(run, dtype, lines), &repeated),
                      node_expand(input(run, dtype, lines), &repeated), input(run, TN_F32, scores),
                      node_literal(run->whole.graph, TN_BOOL, (scalar){.integer = 1}, &scores)};
  add_output(run, node_attention(in, (attention){0.4, false}, TN_F32));
}

static void a_few_queries_stream_their_keys(arena *memory) {
  for (unsigned features = PLAIN; features <= WARPGROUPS; features += WARPGROUPS) {
    trial run = start_trial(memory, features, 16);
    add_grouped_attention(&run, features ? TN_BF16 : TN_F32, features ? 6 : 1);
    add_attention(&run, (heads){TN_F16, 2, 8, features ? 20 : N, 19, 40, AS_GIVEN, features});
    check(&run, 1e-5);
    assert_int_equal(count_planned(&run, "plan vector_attention"), features ? 3 : 2);
    assert_int_equal(count_planned(&run, "kernel"), 2);
    if (features) assert_planned(&run, "block 3, thread 3");
    if (features) assert_planned(&run, "partials: shared");
  }
}

/* ---- Others */

static void windows_that_overlap_are_taken_in_strips(arena *memory) {
  trial run = start_trial(memory, PLAIN, 1);
  run.settings.precision = PRECISION_BF16;
  add_convolution(&run, (filtering){TN_F32, N, 16, 8, 16, 3, 1, 1, 16});
  add_convolution(&run, (filtering){TN_F16, 9, 22, 16, 22, 5, 2, 1, 22});
  add_convolution(&run, (filtering){TN_F32, 4, 16, 6, 32, 3, 1, 1, 16});
  check(&run, 0);
  assert_int_equal(count_planned(&run, ": interleaved"), 3);
  assert_planned(&run, "global bf16[n, 6, 13, 16]");
}

static void transpositions_go_square_by_square(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, PLAIN, 1)}, sizeof(trial));
  add_output(run, operand(run, TN_BF16, DIMS(2, 72, 136), TRANSPOSED));
  add_output(run, node_binary(ALU_ADD, operand(run, TN_F32, DIMS(N, 49, 20), TRANSPOSED),
                              input(run, TN_F32, DIMS(N, 49, 20))));
  check(run, 0);
  assert_int_equal(count_planned(run, "normal 16: thread"), 2);
  compile_copy(run, DEPTH_SOURCE, &run->listing);
  assert_int_equal(count_planned(run, "= in0["), 4); /* only rows of 49 are read singly */
}

static void a_scatter_deals_its_places_out(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, PLAIN, 2)}, sizeof(trial));
  for (int64_t width = 3; width <= 16; width += 13) {
    shape dims = DIMS(N, width);
    const node *indices = input(run, TN_I32, DIMS(N, width == 3 ? 3 : 1));
    add_output(run, node_scatter(input(run, TN_F32, DIMS(11, width)), 0,
                                 node_expand(indices, &dims), input(run, TN_F32, dims), width > 3));
  }
  check(run, 0);
  assert_planned(run, "normal 8: block");
}

static void many_rows_are_added_in_parts(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, PLAIN, 1)}, sizeof(trial));
  shape dims = DIMS(2051, 16);
  add_output(run, node_scatter(input(run, TN_F32, DIMS(11, 16)), 0,
                               node_expand(input(run, TN_I64, DIMS(2051, 1)), &dims),
                               input(run, TN_F32, dims), true));
  check(run, 0);
  assert_int_equal(count_planned(run, "kernel scatter"), 2);
}

static void a_long_row_masks_only_its_last_vector(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPS, 4)}, sizeof(trial));
  const node *padded = input(run, TN_F16, DIMS(2, 36872));
  const expr *zero = graph_number(padded->graph, 0);
  const node *x = node_slice(padded, 1, zero, 1, graph_number(padded->graph, 36867));
  add_output(run, node_reduce(node_cast(x, TN_F32), ALU_ADD, AXIS(1)));
  check(run, 0);
}

static void a_product_of_halves_is_stored_once_for_its_readers(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPS, 4)}, sizeof(trial));
  const node *y = node_contract(input(run, TN_F16, DIMS(40, 16)), input(run, TN_F16, DIMS(16, 32)),
                                (contraction_axes){0, 1, 1, 1}, TN_F16);
  y = node_cast(y, TN_F32);
  add_output(run, node_reduce(node_binary(ALU_MUL, y, y), ALU_ADD, AXIS(0)));
  add_output(run, node_reduce(node_unary(ALU_ABS, y), ALU_ADD, AXIS(1)));
  check(run, 0);
  assert_int_equal(count_planned(run, "global f16[40, 32]"), 1);
  assert_int_equal(count_planned(run, "global f32[40, 32]"), 0);
}

TEST_MAIN(TEST(plain_arithmetic_takes_every_type), TEST(warps_take_operands_however_they_lie),
          TEST(warps_take_large_tiles), TEST(warpgroups_take_operands_however_they_lie),
          TEST(resident_blocks_take_tile_after_tile),
          TEST(blocks_share_tiles_and_send_results_through_maps), TEST(maps_follow_views_and_sizes),
          TEST(resident_blocks_attend_with_maps), TEST(clusters_split_the_depth_of_skinny_products),
          TEST(few_deep_tiles_are_cut_into_many), TEST(long_ragged_rows_are_padded),
          TEST(tiles_go_down_bands_when_the_cache_is_small),
          TEST(few_channels_are_widened_until_they_can_be_copied),
          TEST(half_results_take_quick_functions), TEST(attention_runs_on_matrix_units),
          TEST(attention_runs_in_plain_arithmetic), TEST(parts_of_attention_share_their_scores),
          TEST(few_queries_split_their_keys), TEST(vectors_meet_weights_however_they_lie),
          TEST(products_of_a_vector_take_in_its_norm), TEST(a_few_queries_stream_their_keys),
          TEST(windows_that_overlap_are_taken_in_strips), TEST(transpositions_go_square_by_square),
          TEST(a_scatter_deals_its_places_out), TEST(many_rows_are_added_in_parts),
          TEST(a_long_row_masks_only_its_last_vector),
          TEST(a_product_of_halves_is_stored_once_for_its_readers))
