/* Users' kernels: what is refused, what each step does, libraries, and operations on tensors. */
#include "device/bench.h"
#include "tenter/transform.h"

#define MATMUL \
  "matmul(a: f32[m, k], b: f32[k, n]) -> c  c[i < m, j < n] = sum(p < k: a[i, p] * b[p, j])"
#define SPREAD \
  "spread(x: f32[m, k]) -> v  t[r < m, s < k] = x[r, s] + 1000  v[i < m] = var(p < k: t[i, p])"
#define TOTAL "total(x: f32[m, k]) -> y  y[i < m] = sum(p < k: x[i, p])"

static void faulty_definitions_are_explained(arena *memory) {
  static const char *const cases[][2] = {
      {"f(x: f32[n]) -> y\ny[i < n] = z[i]", "line 2, column 13: z is not defined"},
      {"f(x: f32[n]) -> y  y[i < n] = y[i - 1]", "y is not defined before this"},
      {"f(x: f32[n], k: i32[n]) -> y  y[i < n] = x[i] + k[i]", "add is given f32 and i32"},
      {"f(x: f32[n]) -> y  y[i < n] = x[x[i]]", "an index of x is not an integer"},
      {"f(k: i32[n]) -> y  y[i < k[0]] = 1", "made of sizes and whole numbers"},
      {"f(x: f32[n]) -> y  y[i < n] = x[i, i]", "x has 1 axes, but is read with 2"},
      {"f(x: f32[n]) -> y  y[i < n] = sum(p < i: x[p])", "depends on a loop"},
      {"f(x: f32[n]) -> y  y = sum(p < n: x[p]) + sum(q < n: x[q])", "has one reduction"},
      {"f(x: f32[n]) -> y  y[i < n] = x[n / i]", "may not be positive"},
      {"f(x: f32[n]) -> y, z  y = 1", "the output z has no formula"},
      {"f(x: f32[n] strides(1, 1)) -> y  y = 1", "1 axes, but 2 strides"},
      {"f(x: f32[n]) -> y  y = \xff", "expected a number, a name"},
      {"f(x: bool[n]) -> y  y = x[0] and x[1]", "write and(a, b)"},
      {"", "found the end"}};
  bench on = open_bench(memory);
  tn_kernel *made = NULL;
  for (int i = 0; i < COUNT_OF(cases); i++)
    is_refused(&on, tn_kernel_define(on.context, cases[i][0], &made), cases[i][1]);
  text deep = {.memory = memory};
  text_append(&deep, "f() -> y y = ");
  for (int i = 0; i < 5000; i++) text_append(&deep, "-(");
  is_refused(&on, tn_kernel_define(on.context, text_string(&deep), &made), "nested more than");
}

static void illegal_schedules_are_refused_with_the_reason(arena *memory) {
  static const char *const cases[][3] = {
      {MATMUL, "split(q, 2, o, l)", "matmul: split(q, 2, o, l): there is no loop named q"},
      {MATMUL, "split(i, 0, o, l)", "the factor must be from 1"},
      {MATMUL, "vectorize(j)", "c.j has n trips"},
      {MATMUL, "split(j, 8, o, l); vectorize(l)", "must be the innermost"},
      {MATMUL, "split(p, 6, o, l); vectorize(l)", "2, 4, 8 or 16 lanes"},
      {MATMUL, "fuse(j, p, f)", "only one of them reduces"},
      {MATMUL, "parallel(p)", "the plan grid or atomic"},
      {MATMUL, "cache_write(i, registers)", "c.j is inside a cache in registers"},
      {MATMUL, "cache_read(a, i, shared, row)", "depends on the sizes"},
      {MATMUL, "split(p, 4, o, l); cache_read(a, o, registers, four)", "must be unrolled"},
      {MATMUL,
       "split(p, 1000000, o, l); split(j, 16, x, y); reorder(o, y); cache_read(b, o, shared, s)",
       "bytes of shared memory"},
      {MATMUL, "cache_write(j, registers); split(j, 2, o, l)", "that loop must stay"},
      {MATMUL, "inline(c)", "c is an output"},
      {MATMUL, "reduce(c, welford)", "a plan for var"},
      {MATMUL, "reduce(c, tree)", "a tree needs branches"},
      {SPREAD, "reorder(p, i)", "unfinished totals"},
      {SPREAD, "inline(v_mean)", "is a reduction"},
      {SPREAD, "reduce(v, atomic)", "a bare sum"},
      {SPREAD, "pipeline(t, 2)", "needs t in shared memory"}};
  bench on = open_bench(memory);
  for (int i = 0; i < COUNT_OF(cases); i++) {
    tn_kernel *kernel = kernel_of(&on, cases[i][0], "");
    is_refused(&on, tn_kernel_schedule(kernel, cases[i][1]), cases[i][2]);
    succeeds(&on, tn_kernel_schedule(kernel, "split(i, 2, o, l)"));
  }
  text tangle = {.memory = memory};
  for (int i = 0; i < 30; i++) text_print(&tangle, "split(i, %d, o, l); fuse(l, o, i);", i + 3);
  is_refused(&on, tn_kernel_schedule(kernel_of(&on, TOTAL, ""), text_string(&tangle)),
             "an index has more than");
}

/* Its last step must change the code, and the answer must be the reference's. */
typedef struct step_case {
  const char *definition, *before, *step;
  bool needs_threads;
} step_case;

#define TILED "tile(i, j, 4, 8, io, jo, ii, ji); split(p, 8, po, pi); reorder(po, ii, ji, pi);"
#define THREADED TILED "bind(io, block); bind(jo, block); bind(ii, thread); bind(ji, thread);"
#define STAGED "cache_read(a, po, shared, sa); cache_read(b, po, shared, sb);"

static const step_case step_cases[] = {
    {MATMUL, "", "split(i, 4, o, l)", false},
    {MATMUL, "", "fuse(i, j, f)", false},
    {MATMUL, "", "tile(i, j, 4, 8, io, jo, ii, ji)", false},
    {MATMUL, "", "reorder(p, j)", false},
    {MATMUL, "", "parallel(i)", false},
    {MATMUL, "", "auto(c)", false},
    {MATMUL, TILED "reorder(pi, ji)", "vectorize(ji)", false},
    {MATMUL, TILED, "unroll(pi)", false},
    {MATMUL, TILED, "cache_write(jo, shared)", false},
    {MATMUL, TILED "unroll(ii); reorder(pi, ji); vectorize(ji)", "cache_write(jo, registers)",
     false},
    {MATMUL, TILED "unroll(pi)", "cache_read(a, ii, registers, row)", false},
    {MATMUL, TILED, "prefetch(b, po, 2)", false},
    {MATMUL, TILED STAGED, "pipeline(sa, 3)", false},
    {MATMUL, THREADED, STAGED, true},
    {MATMUL, THREADED STAGED, "pipeline(sa, 2); pipeline(sb, 3)", true},
    {SPREAD, "", "inline(t)", false},
    {SPREAD, "inline(t)", "compute_at(v_mean, i, registers)", false},
    {SPREAD, "split(p, 8, o, l); vectorize(l)", "reduce(v, welford)", false},
    {SPREAD, "reduce(v, welford); reduce(v, shared); split(p, 64, o, l); bind(l, thread)",
     "reduce(v, shuffle)", true},
    {TOTAL, "split(i, 2, o, l); reorder(p, l); unroll(l); cache_read(x, p, registers, two)",
     "split(i1, 4, run, lane); vectorize(lane)", false},
    {SPREAD,
     "split(v.p, 5, o, l); unroll(l); split(o, 16, far, lane); reorder(l, lane); vectorize(lane); "
     "reduce(v, welford)",
     "compute_at(t, l, registers)", false},
    {TOTAL, "split(p, 8, o, l); unroll(l)", "reduce(y, tree)", false},
    {TOTAL, "split(p, 8, o, l)", "reduce(y, grid); parallel(o)", false},
    {TOTAL, "split(p, 8, o, l); reduce(y, grid); parallel(o)", "reduce(y, atomic)", false},
    {TOTAL, "split(p, 12, o, l); reduce(y, shared)", "bind(l, thread)", true}};

static tn_tensor *small_integers(tn_context *context, arena *memory, int64_t rows,
                                 int64_t columns) {
  uint64_t seed = (uint64_t)rows;
  float *elements = NEW_ARRAY(memory, float, rows *columns);
  for (int64_t i = 0; i < rows * columns; i++) elements[i] = (float)random_between(&seed, -4, 4);
  return tn_from_array(context, &(tn_array){TN_F32, 2, (int64_t[]){rows, columns}, elements});
}

static tn_tensor *applied(tn_kernel *kernel, tn_list inputs) {
  tn_tensor *result = NULL;
  tn_kernel_apply(kernel, inputs, &result, 1);
  return result;
}

static void assert_close(arena *memory, tn_tensor *actual, tn_tensor *expected) {
  const float *got = elements_of(memory, actual), *wanted = elements_of(memory, expected);
  assert_int_equal(tn_element_count(actual), tn_element_count(expected));
  for (int64_t i = 0; i < tn_element_count(expected); i++)
    assert_true(fabsf(got[i] - wanted[i]) <= 1e-4F * (1 + fabsf(wanted[i])));
}

static void each_step_changes_the_code_and_not_the_answer(arena *memory) {
  bench on = open_bench(memory);
  tn_tensor *a = small_integers(on.context, memory, 7, 75),
            *b = small_integers(on.context, memory, 75, 11);
  tn_tensor *results[COUNT_OF(step_cases)], *expected[COUNT_OF(step_cases)];
  int count = 0;
  for (const step_case *next = step_cases; next < step_cases + COUNT_OF(step_cases); next++) {
    if (next->needs_threads && !on.has_threads) continue;
    if (strstr(next->step, "shuffle") && on.info->warp_size < 2) continue;
    const char *source = NULL;
    tn_kernel *kernel = kernel_of(&on, next->definition, next->before);
    succeeds(&on, tn_kernel_source(kernel, &source));
    const char *before = format_string(memory, "%s", source);
    succeeds(&on, tn_kernel_schedule(kernel, next->step));
    succeeds(&on, tn_kernel_source(kernel, &source));
    if (strcmp(before, source) == 0) fail_msg("%s changes nothing", next->step);
    int inputs = next->definition[0] == 'm' ? 2 : 1;
    results[count] = applied(kernel, (tn_list){(tn_tensor *[]){a, b}, inputs});
    expected[count++] = applied(kernel, (tn_list){(tn_tensor *[]){tn_to_device(a, "reference"),
                                                                  tn_to_device(b, "reference")},
                                                  inputs});
    tn_kernel_free(kernel);
  }
  succeeds(&on, tn_evaluate(on.context, (tn_list){results, count}));
  for (int i = 0; i < count; i++) assert_close(memory, results[i], expected[i]);
  assert_close(memory, expected[0],
               tn_matmul(tn_to_device(a, "reference"), tn_to_device(b, "reference")));
}

static void a_library_takes_strides_offsets_and_scalars(arena *memory) {
  bench on = open_bench(memory);
  tn_kernel *kernels[] = {
      kernel_of(&on,
                "axpy(x: f32[m, n] strides(1, pitch) offset(skip), a: f32, b: i8) -> y strides(4, "
                "2) offset(1)"
                "  y[i < m, j < n] = a * x[i, j] + f32(b)",
                "auto(y)"),
      kernel_of(&on, "step(x: f32[n] aligned) -> y  y[i < n - 1] = x[i + 1] - x[i]", "")};
  tn_library *library = NULL;
  const tn_entry *axpy = NULL, *step = NULL;
  is_refused(&on, tn_library_build(on.device, (tn_kernel *[]){kernels[0], kernels[0]}, 2, &library),
             "two kernels");
  succeeds(&on, tn_library_build(on.device, kernels, 2, &library));
  is_refused(&on, tn_library_find(library, "gemm", &axpy), "no kernel named \"gemm\"");
  succeeds(&on, tn_library_find(library, "axpy", &axpy));
  succeeds(&on, tn_library_find(library, "step", &step));
  tn_buffer *x = buffer_of(&on, TN_F32, 6, (float[]){9, 2, 4, 9, 6, 8}),
            *y = buffer_of(&on, TN_F32, 8, (float[8]){0});
  tn_argument given[] = {{"x", .buffer = x},     {"y", .buffer = y},  {"m", .integer = 2},
                         {"n", .integer = 2},    {"a", .real = 0.5},  {"pitch", .integer = 3},
                         {"skip", .integer = 1}, {"b", .integer = -1}};
  succeeds(&on, tn_stream_launch(on.stream, axpy, given, 8));
  assert_memory_equal(contents_of(&on, y), ((float[]){0, 0, 0, 2, 0, 1, 0, 3}), 32);
  is_refused(&on, tn_stream_launch(on.stream, axpy, given, 7), "axpy: b is not given");
  is_refused(&on, tn_stream_launch(on.stream, step, given, 3), "no argument \"m\"");
  given[6].integer = 2;
  is_refused(&on, tn_stream_launch(on.stream, axpy, given, 8), "x needs 7 elements of f32");
  given[2] = (tn_argument){"n", .integer = 1};
  is_refused(&on, tn_stream_launch(on.stream, step, given, 3), "must be from 1");
  given[2].integer = 3;
  given[1].buffer = x;
  is_refused(&on, tn_stream_launch(on.stream, step, given, 3), "the output y overlaps x");
  succeeds(&on, tn_buffer_view(y, 4, TN_F32, 4, &given[0].buffer));
  is_refused(&on, tn_stream_launch(on.stream, step, given, 3), "declared aligned");
}

static void an_output_may_have_a_size_of_its_own_but_no_shared_places(arena *memory) {
  bench on = open_bench(memory);
  tn_kernel *ramp = kernel_of(
      &on, "ramp(n: size, by: i32) -> y strides(pitch, 1)  y[i < 2, j < n] = by * i + j", "");
  tn_library *library = NULL;
  const tn_entry *entry = NULL;
  succeeds(&on, tn_library_build(on.device, &ramp, 1, &library));
  succeeds(&on, tn_library_find(library, "ramp", &entry));
  tn_buffer *y = buffer_of(&on, TN_I32, 6, (int32_t[6]){0});
  tn_argument given[] = {
      {"pitch", .integer = 3}, {"y", .buffer = y}, {"n", .integer = 3}, {"by", .integer = 10}};
  succeeds(&on, tn_stream_launch(on.stream, entry, given, 4));
  assert_memory_equal(contents_of(&on, y), ((int32_t[]){0, 1, 2, 10, 11, 12}), 24);
  given[0].integer = 2;
  is_refused(&on, tn_stream_launch(on.stream, entry, given, 4), "needs at least 3");
}

/* ---- Operations */

static void call_kernel(void *kernel, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_kernel_apply(kernel, (tn_list){inputs, 1}, outputs, 1);
}

static void call_gradient(void *kernel, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_kernel_apply(kernel, (tn_list){inputs, 3}, outputs, 1);
}

static void sum_cubes(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  tn_kernel **pair = user;
  tn_tensor *cubes = NULL, *doubled = tn_add(inputs[0], inputs[0]);
  tn_function forward = {call_kernel, pair[0], 1, 1};
  if (pair[1]) {
    tn_custom_gradient(tn_context_of(doubled), forward, (tn_function){call_gradient, pair[1], 3, 1},
                       TN_LIST(doubled), &cubes);
  } else {
    call_kernel(pair[0], &doubled, &cubes);
  }
  outputs[0] = tn_sum(cubes, TN_ALL_AXES);
}

static void a_kernel_has_its_own_gradient(arena *memory) {
  bench on = open_bench(memory);
  tn_kernel *pair[] = {
      kernel_of(&on, "cube(x: f32[n]) -> y  y[i < n] = x[i] * x[i] * x[i]", "auto(y)"),
      kernel_of(&on,
                "slope(x: f32[n], y: f32[n], g: f32[n]) -> d  d[i < n] = 3 * x[i] * x[i] * g[i]",
                "auto(d)")};
  tn_tensor *x = vector_of(on.context, TN_F32, 3, (float[]){1, 2, -1}), *gradient = NULL;
  tn_function function = {sum_cubes, (void *)pair, 1, 1};
  succeeds(&on, tn_grad(on.context, function, TN_LIST(x), TN_EMPTY_LIST, &gradient));
  assert_memory_equal(elements_of(memory, gradient), ((float[]){24, 96, 24}), 12);
  pair[1] = NULL;
  is_refused(&on, tn_grad(on.context, function, TN_LIST(x), TN_EMPTY_LIST, &gradient),
             "has no gradient");
}

static void operands_may_be_views_repeated_or_empty(arena *memory) {
  bench on = open_bench(memory);
  tn_kernel *matmul = kernel_of(&on, MATMUL, TILED);
  tn_tensor *x = tn_reshape(small_integers(on.context, memory, 2, 8), TN_SHAPE(4, 4));
  tn_tensor *wide = tn_ones(on.context, TN_F32, TN_SHAPE(0, 4)),
            *tall = tn_ones(on.context, TN_F32, TN_SHAPE(4, 0));
  assert_close(memory, tn_add(applied(matmul, TN_LIST(x, x)), applied(matmul, TN_LIST(tall, wide))),
               tn_matmul(x, x));
  is_refused(&on, tn_check(applied(matmul, TN_LIST(x, wide))),
             "an axis of b has length 0, where 4");
  is_refused(&on, tn_check(applied(matmul, TN_LIST(x, tn_cast(x, TN_I32)))),
             "matmul: b must be f32");
  is_refused(&on, tn_check(applied(matmul, TN_LIST(x))), "matmul has 2 inputs");
}

static void a_kernel_needs_no_inputs_or_none_with_elements(arena *memory) {
  bench on = open_bench(memory);
  tn_kernel *ramp = kernel_of(&on, "ramp() -> y  y[i < 3] = 2.0 * i", "auto(y)");
  tn_kernel *shift =
      kernel_of(&on, "shift(x: f32[k], b: f32[n]) -> y  y[i < n] = b[i] + sum(p < k: x[p])", "");
  tn_tensor *none = tn_ones(on.context, TN_F32, TN_SHAPE(0));
  tn_tensor *y = applied(shift, TN_LIST(none, applied(ramp, TN_EMPTY_LIST)));
  assert_memory_equal(elements_of(memory, y), ((float[]){0, 2, 4}), 12);
}

static void loaded_indices_read_zero_outside(arena *memory) {
  bench on = open_bench(memory);
  tn_kernel *pick = kernel_of(
      &on, "pick(x: f64[n], at: i64[m]) -> y  y[i < m] = x[at[i]] * (1.0 / 3)", "auto(y)");
  tn_tensor *at = vector_of(on.context, TN_I64, 5, (int64_t[]){1, -1, 2, 0, INT64_MIN});
  tn_tensor *y = applied(pick, TN_LIST(vector_of(on.context, TN_F64, 2, (double[]){3, 6}), at));
  assert_memory_equal(elements_of(memory, y), ((double[]){2, 0, 0, 1, 0}), 40);
  y = applied(pick, TN_LIST(tn_ones(on.context, TN_F64, TN_SHAPE(0)), at));
  assert_memory_equal(elements_of(memory, y), ((double[5]){0}), 40);
}

static void a_pipeline_on_cuda_copies_in_the_background(arena *memory) {
  tn_context *context = open_context(memory);
  bench on = {memory, .context = context};
  succeeds(&on, tn_set_option(context, "device", "cuda"));
  succeeds(&on, tn_set_option(context, "arch", "sm_90a"));
  tn_kernel *kernel =
      kernel_of(&on,
                "f(a: f32[m, 64], b: f32[64, 32] aligned) -> c  c[i < m, j < 32] = sum(p < 64: "
                "a[i, p] * b[p, j])",
                THREADED STAGED
                "pipeline(sa, 3); pipeline(sb, 3); split(sb.i1, 4, run, lane); vectorize(lane)");
  const char *source = NULL;
  succeeds(&on, tn_kernel_source(kernel, &source));
  assert_contains(source, "cp.async.ca.shared.global [%0], [%1], 4,");
  assert_contains(source, "cp.async.cg.shared.global [%0], [%1], 16,");
  assert_contains(source, "cp.async.wait_group 1;");
}

static void source_code_is_an_operation(arena *memory) {
  static const char c[] =
      "void shift(long long *arguments, long long block, void *shared) {\n"
      "  float *x = (float *)arguments[0], *y = (float *)arguments[1], *z = (float "
      "*)arguments[2];\n"
      "  z[block] = x[block] * y[block] + arguments[3];\n}\n";
  static const char cuda[] =
      "extern \"C\" __global__ void __launch_bounds__(1) shift(float *x, float *y, float *z, long "
      "long by) {\n"
      "  z[blockIdx.x] = x[blockIdx.x] * y[blockIdx.x] + by;\n}\n";
  static const char opencl[] =
      "kernel void shift(global char *x, long xo, global char *y, long yo, global char *z, long "
      "zo,\n"
      "                  long by, global char *scratch, long blocks) {\n"
      "  for (long i = get_group_id(0); i < blocks; i += get_num_groups(0))\n"
      "    ((global float *)(z + zo))[i] =\n"
      "        ((global float *)(x + xo))[i] * ((global float *)(y + yo))[i] + by;\n}\n";
  bench on = open_bench(memory);
  const char *source = strcmp(on.info->driver, "cpu") == 0                         ? c
                       : strcmp(on.info->driver, "cuda") == 0                      ? cuda
                       : strcmp(on.info->driver, "opencl") == 0 && !on.has_threads ? opencl
                                                                                   : NULL;
  if (!source) return;
  tn_tensor *x = vector_of(on.context, TN_F32, 3, (float[]){1, 2, 3});
  tn_source_kernel shift = {source, "shift", TN_F32, TN_SHAPE(3), 3, .numbers = TN_SHAPE(10)};
  tn_tensor *y = tn_add(tn_source_apply(on.context, &shift, TN_LIST(x, x)), x);
  assert_memory_equal(elements_of(memory, y), ((float[]){12, 16, 22}), 12);
  shift.source = "nonsense";
  y = tn_source_apply(on.context, &shift, TN_LIST(x, x));
  assert_int_equal(tn_evaluate(on.context, TN_LIST(y)), TN_ERROR_COMPILER);
}

TEST_MAIN(TEST(faulty_definitions_are_explained),
          TEST(illegal_schedules_are_refused_with_the_reason),
          TEST(each_step_changes_the_code_and_not_the_answer),
          TEST(a_library_takes_strides_offsets_and_scalars),
          TEST(an_output_may_have_a_size_of_its_own_but_no_shared_places),
          TEST(a_kernel_has_its_own_gradient), TEST(operands_may_be_views_repeated_or_empty),
          TEST(a_kernel_needs_no_inputs_or_none_with_elements),
          TEST(loaded_indices_read_zero_outside), TEST(a_pipeline_on_cuda_copies_in_the_background),
          TEST(source_code_is_an_operation))
