/* The CUDA driver. Kernels run when TENTER_DEVICE is cuda, on a GPU or on the mock; the tests of
 * what only the mock can tell, and of the mock itself, are skipped on a GPU. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_mock/mock.h"
#include "runtime/binding.h"
#include "runtime/cuda/cuda.h"
#include "support/harness.h"
#include "support/packages.h"

static workbench *on_gpu(arena *memory) {
  workbench *bench = workbench_create(memory);
  if (bench->settings.device != DEVICE_CUDA) skip();
  return bench;
}

static const mock_counters *find_mock(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  const mock_counters *counts = library ? dlsym(library, "mock_counts") : NULL;
  if (!counts) skip();
  return counts;
}

enum { BLOCKS = 3, THREADS = 128, LENGTH = BLOCKS * THREADS };

/* Makes the package one kernel that writes LENGTH ints to y, with i as its thread's place. */
static void make_kernel(workbench *bench, int64_t shared_bytes, const char *body) {
  int kernel = add_unit(
      bench, "probe",
      format_string(
          bench->memory,
          "static __device__ int read_lane_register() {\n"
          "  int lane;\n"
          "  asm(\"mov.u32 %%0, %%%%laneid;\" : \"=r\"(lane));\n"
          "  return lane;\n"
          "}\n"
          "extern \"C\" __global__ void __launch_bounds__(%d) probe(int *__restrict__ y) {\n"
          "  extern __shared__ __align__(128) unsigned char shared_memory[];\n"
          "  int *shared = (int *)shared_memory;\n"
          "  int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;\n"
          "  %s\n"
          "}\n",
          THREADS, body));
  program *steps = &bench->made.main;
  const expr *size_bytes = expr_constant(bench->pool, LENGTH * sizeof(int));
  int y = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, size_bytes, 0, 1});
  int output = add_slot(bench, steps, (slot){SLOT_OUTPUT, 0, NULL, size_bytes, 0, 0});
  launch call = {kernel, .blocks = expr_constant(bench->pool, BLOCKS), .threads = THREADS,
                 .shared_bytes = shared_bytes};
  PUSH(bench->memory, call.slots, y);
  add_step(bench, steps, (step){STEP_LAUNCH, .launch = call});
  add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {y, output}});
  steps->end_body_step = 1;
  bench->made.size_count = 0;
  bench->made.output_count = 1;
}

static void run_once(void *state) {
  execution_run(state, &(run_request){0});
}

static execution *start_kernel(arena *memory, int64_t shared_bytes, const char *body) {
  workbench *bench = on_gpu(memory);
  make_kernel(bench, shared_bytes, body);
  return execution_create(memory, workbench_load(bench));
}

static const int *run_kernel(arena *memory, int64_t shared_bytes, const char *body) {
  execution *state = start_kernel(memory, shared_bytes, body);
  run_once(state);
  return execution_output(state, 0);
}

static void large_shared_memory_and_barriers_work(arena *memory) {
  const int *y = run_kernel(memory, 100 << 10,
                            "shared[25599 - t] = i; __syncthreads();"
                            "y[i] = shared[25600 - blockDim.x + t] + 1000 * gridDim.x;");
  for (int i = 0; i < LENGTH; i++) assert_int_equal(y[i], (i ^ (THREADS - 1)) + 1000 * BLOCKS);
}

static void warps_shuffle(arena *memory) {
  const int *y = run_kernel(memory, 0,
                            "float sum = i;"
                            "for (int m = 16; m; m /= 2) sum += __shfl_xor_sync(~0u, sum, m);"
                            "long long third = __shfl_sync(~0u, (long long)i << 32, 3, 8) >> 32;"
                            "if (t % 32 < 16) __syncwarp(0xffff);"
                            "y[i] = (int)sum + 100000 * third - read_lane_register();");
  for (int i = 0; i < LENGTH; i++) {
    assert_int_equal(y[i], 32 * (i & ~31) + 496 + 100000 * ((i & ~7) + 3) - i % 32);
  }
}

static void the_mock_exposes_faulty_kernels(arena *memory) {
  find_mock();
  const int *y = run_kernel(memory, 512, "shared[t] = 7; if (i) y[i] = shared[t ^ 64];");
  assert_int_equal(y[0], -1);
  assert_int_equal(y[1], -1);
  assert_int_equal(y[THREADS + 64], -1);
  const char *faults[][2] = {
      {"*(int4 *)(y + 2) = make_int4(i, i, i, i);", "probe: misaligned address"},
      {"uint2 v = *(const uint2 *)(shared + 1); y[i] = v.x + v.y;", "misaligned address"},
      {"if (t % 2) __syncwarp(); else __syncthreads();", "diverged"},
      {"shared[4] = 1;", "past the end of shared memory"},
  };
  for (int i = 0; i < COUNT_OF(faults); i++) {
    assert_raises(run_once, start_kernel(memory, 16, faults[i][0]), TN_ERROR_DEVICE, faults[i][1]);
  }
}

static void one_graph_serves_every_size_and_all_is_released(arena *memory) {
  const mock_counters *counts = find_mock();
  int live = counts->live_objects;
  arena *inner = arena_create_child(memory);
  workbench *bench = on_gpu(inner);
  make_lookup(bench, 0);
  execution *state = execution_create(inner, workbench_load(bench));
  int built = counts->graphs_built, replayed = counts->graph_launches;
  int plain = counts->plain_launches;
  for (int n = 100; n > 50; n--) assert_true(lookup_is_right(state, n, 0, n));
  for (int i = 0; i < 30; i++) assert_true(lookup_is_right(state, 1 + i % 3 * 4000, 0, i));
  assert_int_equal(counts->graphs_built - built, 1);
  assert_int_equal(counts->graph_launches - replayed, 79);
  assert_int_equal(counts->plain_launches - plain, 2);
  int rewritten = counts->nodes_rewritten;
  assert_true(lookup_is_right(state, 8001, 0, 0));
  assert_int_equal(counts->nodes_rewritten, rewritten);
  arena_destroy(inner);
  assert_int_equal(counts->live_objects, live);
}

enum { BRANCHES = 20 };

/* Each branch adds 1 to a row of its own, and is copied. Then the caller's row 0 gets their sum. */
static void make_branches(workbench *bench) {
  program *steps = &bench->made.main;
  const expr *size_bytes = expr_times(bench->n, sizeof(int));
  int step_up = add_map_kernel(bench, "step_up", "const int *x,int *y", "y[i] = x[i] + 1;");
  int add_in = add_map_kernel(bench, "add_in", "const int *x,int *y", "y[i] += x[i];");
  int rows[BRANCHES], copies[BRANCHES];
  for (int i = 0; i < BRANCHES; i++) {
    rows[i] = add_slot(bench, steps, (slot){SLOT_RESIDENT, i, NULL, size_bytes, 0, 0});
    int made =
        add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, size_bytes, 2 * i, 2 * i + 5});
    copies[i] =
        add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, size_bytes, 2 * i, 3 * BRANCHES});
    add_map_launch(bench, steps, step_up, (int[]){rows[i], made, -1}, bench->n)->launch.read_count =
        1;
    add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {made, copies[i]}});
  }
  for (int i = 0; i < BRANCHES; i++)
    add_map_launch(bench, steps, add_in, (int[]){copies[i], rows[0], -1}, bench->n)
        ->launch.read_count = 1;
  steps->end_body_step = steps->steps.count;
  bench->made.input_count = BRANCHES;
}

/* The rows change places from run to run. Three temporaries at a time have memory of their own. */
static void branches_overlap_wherever_their_memory_lies(arena *memory) {
  enum { LONGEST = 1000 };
  workbench *bench = on_gpu(memory);
  make_branches(bench);
  const executable *code = workbench_load(bench);
  workspace *space = workspace_create(memory, code->on);
  execution *state = execution_create_in(memory, code, space);
  int *values = NEW_ARRAY(memory, int, LONGEST);
  char *block = workspace_allocate(space, memory, (int64_t)sizeof(int[BRANCHES][LONGEST]));
  const int64_t lengths[] = {5, 5, 700, LONGEST, 3};
  for (int run = 0; run < COUNT_OF(lengths); run++) {
    int64_t n = lengths[run], size_bytes = n * (int64_t)sizeof(int);
    const void *rows[BRANCHES];
    for (int row = 0; row < BRANCHES; row++) {
      rows[row] = block + (row + run) % BRANCHES * sizeof(int[LONGEST]);
      for (int i = 0; i < n; i++) values[i] = row * i + run;
      workspace_copy(space,
                     (copy_request){(void *)rows[row], values, size_bytes, .from_host = true});
    }
    execution_run(state, &(run_request){&n, rows, .cancel = NULL});
    workspace_copy(space, (copy_request){values, rows[0], size_bytes, .to_host = true});
    for (int i = 0; i < n; i++)
      assert_int_equal(values[i], run + BRANCHES * (run + 1) + BRANCHES * (BRANCHES - 1) / 2 * i);
  }
  const mock_counters *counts = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "mock_counts");
  assert_true(!counts || counts->nodes_reordered >= BRANCHES);
}

static void load(void *bench) {
  workbench_load(bench);
}

static void run_large(void *state) {
  execution_run(state,
                &(run_request){(int64_t[]){200 << 20}, (const void *[]){""}, .cancel = NULL});
}

static void missing_gpus_and_memory_are_explained(arena *memory) {
  find_mock();
  workbench *bench = on_gpu(memory);
  make_lookup(bench, 0);
  execution *state = execution_create(memory, workbench_load(bench));
  for (int run = 0; run < 2; run++) {
    assert_raises(run_large, state, TN_ERROR_MEMORY,
                  "out of cuda memory: the intermediate values need 3355443328 bytes");
    assert_true(lookup_is_right(state, 9, 0, run) && lookup_is_right(state, 70, 0, run));
  }
  setenv("CUDA_MOCK_DRIVER", "11080", 1);
  assert_raises(load, bench, TN_ERROR_DEVICE, "the NVIDIA driver is for CUDA 11, and cannot load");
  unsetenv("CUDA_MOCK_DRIVER");
  bench->settings.arch = "sm_89";
  assert_raises(load, bench, TN_ERROR_DEVICE, "cannot run sm_89 code");
  bench->settings.arch = "";
  setenv("CUDA_MOCK_ARCH", "sm_90", 1);
  driver_report report = list_devices(memory, &bench->settings).items[DEVICE_CUDA];
  unsetenv("CUDA_MOCK_ARCH");
  assert_int_equal(report.devices.count, 1);
  assert_string_equal(report.devices.items[0].machine.architecture, "sm_90a");
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  assert_raises(load, bench, TN_ERROR_DEVICE, "finds no GPU");
  unsetenv("CUDA_VISIBLE_DEVICES");
}

static void a_missing_driver_is_explained(arena *memory) {
  if (cuda_major_version() != 0) skip();
  workbench *bench = workbench_create(memory);
  bench->settings.device = DEVICE_CUDA;
  assert_raises(load, bench, TN_ERROR_DEVICE, "no NVIDIA driver");
  assert_contains(list_devices(memory, &bench->settings).items[DEVICE_CUDA].unavailable,
                  "libcuda.so.1");
}

static void targets_are_known_by_name(arena *memory) {
  workbench *bench = workbench_create(memory);
  bench->settings.device = DEVICE_CUDA;
  bench->settings.arch = "sm_90a";
  target hopper = target_find(&bench->settings);
  assert_int_equal(hopper.features, HAS_WARP_MATRIX | HAS_WARPGROUP_MATRIX);
  assert_int_equal(hopper.processors, 132);
  assert_int_equal(hopper.shared_bytes, 227 << 10);
  bench->settings.arch = "sm_86";
  assert_int_equal(target_find(&bench->settings).features, HAS_WARP_MATRIX);
  bench->settings.arch = "avx2";
  assert_raises(load, bench, TN_ERROR_ARGUMENT, "sm_80, sm_86");
}

static void build(void *bench) {
  workbench_build(bench);
}

static void nvrtc_compiles_without_a_gpu(arena *memory) {
  workbench *bench = workbench_create(memory);
  bench->settings.device = DEVICE_CUDA;
  bench->settings.arch = "sm_80";
  make_kernel(bench, 0, "y[i] = __shfl_xor_sync(~0u, shared[t], 1) + read_lane_register();");
  make_lookup(bench, 0);
  const char *names[] = {"sm_80", "sm_90a"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    bench->settings.arch = names[i];
    failure caught;
    if (attempt(build, bench, &caught) != TN_OK) {
      assert_contains(caught.message, "no CUDA compiler");
      skip();
    }
    binary cubin = workbench_build(bench)[0];
    assert_true(cubin.was_cached);
    assert_non_null(memmem(cubin.bytes, cubin.size_bytes, "probe", strlen("probe")));
    assert_int_equal(cache_describe(memory, &bench->settings).entries, 4 * (i + 1));
  }
  add_map_kernel(bench, "broken", "float *y", "y[i] = no_such_variable;");
  assert_raises(build, bench, TN_ERROR_COMPILER, "no_such_variable");
}

TEST_MAIN(TEST(large_shared_memory_and_barriers_work), TEST(warps_shuffle),
          TEST(the_mock_exposes_faulty_kernels),
          TEST(one_graph_serves_every_size_and_all_is_released),
          TEST(branches_overlap_wherever_their_memory_lies),
          TEST(missing_gpus_and_memory_are_explained), TEST(a_missing_driver_is_explained),
          TEST(targets_are_known_by_name), TEST(nvrtc_compiles_without_a_gpu))
