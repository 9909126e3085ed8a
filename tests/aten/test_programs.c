/* Programs of ATen operators through the C API, on the device that TENTER_DEVICE names. */
#include <string.h>

#include "eval/store.h"
#include "runtime/cuda/cuda.h"
#include "runtime/workspace.h"
#include "support/sketch.h"

typedef struct rig {
  arena *memory;
  tn_context *context;
  workspace *space;
  void *streams[2];
} rig;

static void create_streams(void *state) {
  rig *on = state;
  const cuda_device *gpu = on->space->on->context;
  for (int i = 0; i < COUNT_OF(on->streams); i++) {
    void **stream = cuda_own(on->memory, gpu, gpu->api.cuStreamDestroy);
    assert_int_equal(gpu->api.cuStreamCreate(stream, CUDA_NON_BLOCKING), CUDA_OK);
    on->streams[i] = *stream;
  }
}

static rig set_up(arena *memory) {
  rig on = {memory, .context = sketch_context(memory, "check_ir on")};
  device_kind kind = on.context->settings.device == DEVICE_CUDA ? DEVICE_CUDA : DEVICE_CPU;
  on.space = find_engine(&on.context->tensors->devices, on.context, kind)->space;
  if (kind == DEVICE_CUDA) device_perform(on.space->on, create_streams, &on);
  return on;
}

static void free_program(void *program) {
  tn_aten_free(program);
}

static void assert_ok(const rig *on, tn_status status) {
  if (status != TN_OK) fail_msg("%s", tn_error_message(on->context));
}

static tn_aten *load(const rig *on, const char *graph) {
  tn_aten *program;
  assert_ok(on, tn_aten_load(on->context, graph, &program));
  arena_defer(on->memory, free_program, program);
  return program;
}

enum { ROOM = 64 };

/* 0, 1, 2... on the device. */
static float *counting(const rig *on) {
  float values[ROOM];
  for (int i = 0; i < ROOM; i++) values[i] = (float)i;
  float *placed = workspace_allocate(on->space, on->memory, sizeof values);
  workspace_copy(on->space, (copy_request){placed, values, sizeof values, .from_host = true});
  return placed;
}

static void assert_holds(const rig *on, const float *placed, const float *expected, int count) {
  float found[ROOM];
  workspace_copy(on->space, (copy_request){found, placed, count * 4L, .to_host = true});
  assert_memory_equal(found, expected, count * sizeof *found);
}

#define LIST_OF(...) ((const int64_t[]){__VA_ARGS__})

static const char row_sums[] =
    "aten 1\n"
    "size $n 1 100 4\n"
    "input x f32[2 $n]\n"
    "call twice mul.Tensor [f32[2 $n]] self %x other 2.0\n"
    "call sums sum.dim_IntList [f32[2]] self %twice dim [-1]\n"
    "output %sums [0]\n";

static void inputs_may_have_any_strides(arena *memory) {
  static const struct {
    int64_t start, length, strides[2];
    float sums[2];
    int compilations;
  } cases[] = {
      {0, 3, {3, 1}, {6, 24}, 1},  {0, 4, {4, 1}, {12, 44}, 1}, {0, 3, {1, 2}, {12, 18}, 2},
      {0, 3, {5, 1}, {6, 36}, 3},  {0, 2, {7, 1}, {2, 30}, 3},  {0, 3, {0, 2}, {12, 12}, 4},
      {1, 3, {1, 1}, {12, 18}, 5}, {0, 0, {1, 1}, {0, 0}, 6},
  };
  rig on = set_up(memory);
  tn_aten *program = load(&on, row_sums);
  float *x = counting(&on), *sums = counting(&on);
  for (int i = 0; i < COUNT_OF(cases); i++) {
    tn_strided input = {TN_F32, 2, LIST_OF(2, cases[i].length), cases[i].strides,
                        x + cases[i].start};
    assert_ok(&on, tn_aten_prepare(program, &cases[i].length, 1, &input, 1));
    assert_ok(&on, tn_aten_run(program, (void *[]){sums}, on.streams[0]));
    assert_holds(&on, sums, cases[i].sums, 2);
    assert_int_equal(tn_aten_compilations(program), cases[i].compilations);
  }
}

/* On a GPU the input is off the usual boundary, and later runs replay a graph. */
static void updates_follow_each_other_across_streams(arena *memory) {
  rig on = set_up(memory);
  tn_aten *program = load(&on,
                          "aten 1\ninput x f32[8]\nweight w f32[8]\n"
                          "call y add.Tensor [f32[8]] self %x other %w alpha 2\nupdate %y x\n");
  float *x = counting(&on), w[] = {1, 1, 1, 1, 2, 2, 2, 2};
  tn_strided inputs[] = {{TN_F32, 1, LIST_OF(8), LIST_OF(1), x + 1},
                         {TN_F32, 1, LIST_OF(8), LIST_OF(1), w}};
  for (int run = 0; run < 5; run++) {
    assert_ok(&on, tn_aten_prepare(program, NULL, 0, inputs, 2));
    assert_ok(&on, tn_aten_run(program, NULL, on.streams[run / 2 % 2]));
  }
  assert_holds(&on, x, (float[]){0, 11, 12, 13, 14, 25, 26, 27, 28, 9}, 10);
}

static void what_cannot_be_compiled_is_listed(arena *memory) {
  rig on = set_up(memory);
  tn_aten *program = load(&on,
                          "aten 1\ninput x f32[2]\ncall a lgamma [f32[2]] self %x\n"
                          "call b exp [f32[2]] self %a\ncall c mm [f32[2]] self %b\n");
  const char *reason;
  assert_string_equal(tn_aten_refusal(program, 0, &reason), "a");
  assert_string_equal(tn_aten_refusal(program, 1, &reason), "c");
  assert_contains(reason, "\"mat2\" is missing");
  assert_null(tn_aten_refusal(program, 2, &reason));
  assert_int_equal(tn_aten_prepare(program, NULL, 0, NULL, 0), TN_ERROR_UNSUPPORTED);
}

static void wrong_calls_are_refused(arena *memory) {
  rig on = set_up(memory);
  tn_aten *program = load(&on, row_sums);
  tn_strided input = {TN_F32, 2, LIST_OF(2, 3), LIST_OF(3, -1), &on};
  assert_int_equal(tn_aten_prepare(program, LIST_OF(4), 1, &input, 1), TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(on.context), "input x is f32[2, 3], but must be f32[2, 4]");
  assert_int_equal(tn_aten_prepare(program, LIST_OF(3), 1, &input, 1), TN_ERROR_ARGUMENT);
  assert_contains(tn_error_message(on.context), "negative stride");
  assert_int_equal(tn_aten_run(program, NULL, NULL), TN_ERROR_ARGUMENT);
  assert_int_equal(tn_aten_load(on.context, "aten 2\n", &program), TN_ERROR_UNSUPPORTED);
}

static void a_damaged_graph_loads_or_is_refused(arena *memory) {
  rig on = set_up(memory);
  for (size_t at = 0; at < strlen(row_sums); at++) {
    const char *wrong = "[] \n%$-9";
    do {
      char *graph = arena_copy(memory, row_sums, sizeof row_sums);
      graph[at] = *wrong;
      tn_aten *program;
      assert_int_not_equal(tn_aten_load(on.context, graph, &program), TN_ERROR_INTERNAL);
      tn_aten_free(program);
    } while (*wrong++);
  }
}

TEST_MAIN(TEST(inputs_may_have_any_strides), TEST(updates_follow_each_other_across_streams),
          TEST(what_cannot_be_compiled_is_listed), TEST(wrong_calls_are_refused),
          TEST(a_damaged_graph_loads_or_is_refused))
