#include "gpu/trial.h"

#include <math.h>
#include <string.h>

#include "reference/reference.h"

static const int64_t SIZES[] = {1, 37, 200, 0};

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

trial start_trial(arena *memory, unsigned features, int processors) {
  trial run = {memory,
               {.graph = graph_create(memory)},
               .settings = options_for_tests(memory),
               .listing = {.memory = memory}};
  run.size = graph_add_size(run.whole.graph, "n", (interval){0, 256});
  run.settings.precision = PRECISION_F32;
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

shape dims_of(const trial *run, int rank, const int64_t *extents) {
  shape dims = {0};
  for (int axis = 0; axis < rank; axis++) {
    shape_append(&dims,
                 extents[axis] == N ? run->size : graph_number(run->whole.graph, extents[axis]));
  }
  return dims;
}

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

const node *input(trial *run, tn_dtype dtype, shape dims) {
  const node *x = node_input(run->whole.graph, run->whole.inputs.count, dtype, &dims);
  PUSH(run->memory, run->whole.inputs, (port){"x", x});
  return x;
}

const node *constant(trial *run, tn_dtype dtype, shape dims) {
  int64_t count = shape_size(run->whole.graph->exprs, &dims)->constant;
  weight *data = NEW(run->memory, weight);
  *data =
      (weight){"w", random_array(run, dtype, count), (size_t)(count * dtype_bytes(dtype)), false};
  return node_weight(run->whole.graph, data, dtype, &dims);
}

void add_output(trial *run, const node *x) {
  PUSH(run->memory, run->whole.outputs, (port){"y", x});
}

const node *operand(trial *run, tn_dtype dtype, shape dims, lie how) {
  if (how != TRANSPOSED) return (how == CONSTANT ? constant : input)(run, dtype, dims);
  permutation swap = permutation_moving(dims.rank, dims.rank - 1, dims.rank - 2);
  return node_permute(input(run, dtype, shape_permuted(&dims, swap)), swap);
}

void add_product(trial *run, product of) {
  const node *left = operand(run, of.dtype, DIMS(of.batch, of.rows, of.depth), of.left);
  const node *right = operand(run, of.dtype, DIMS(of.batch, of.depth, of.columns), of.right);
  const node *y =
      node_contract(left, right, (contraction_axes){1, 1, 1, 1}, dtype_widened(of.dtype));
  y = node_binary(ALU_ADD, y, node_expand(input(run, y->dtype, DIMS(1, 1, of.columns)), y->shape));
  y = node_binary(ALU_SUB, y, node_cast(input(run, of.dtype, *y->shape), y->dtype));
  add_output(run, node_cast(y, of.dtype));
  if (y->dtype != of.dtype && of.columns % 16 != 8) add_output(run, y);
}

void add_convolution(trial *run, filtering of) {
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

void add_attention(trial *run, heads of) {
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

void add_banded_attention(trial *run, heads of, int band) {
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

const compilation *compile_copy(trial *run, depth stop_after, text *listing) {
  function *copy = arena_copy(run->memory, &run->whole, sizeof run->whole);
  copy->outputs.items =
      arena_copy(run->memory, copy->outputs.items, sizeof(port) * (size_t)copy->outputs.count);
  options settings = run->settings;
  settings.device = DEVICE_CUDA;
  return compile(&(compile_request){copy, &settings, &run->machine, .stop_after = stop_after,
                                    .listing = listing});
}

void check(trial *run, double tolerance) {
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

void assert_planned(const trial *run, const char *part) {
  if (!strstr(text_string(&run->listing), part)) fail_msg("no plan has \"%s\"", part);
}

int count_planned(const trial *run, const char *part) {
  int count = 0;
  for (const char *at = text_string(&run->listing); (at = strstr(at, part)); at++) count++;
  return count;
}
