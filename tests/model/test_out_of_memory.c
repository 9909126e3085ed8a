/* Fails each allocation in turn while a model is loaded, compiled and run. The linker sends the
 * library's calls of the allocator here. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "support/sketch.h"

static atomic_long successes_left = -1; /* before the one failure; below 0, there is none to come */
static atomic_long blocks_held;

static bool may_allocate(void) {
  errno = ENOMEM;
  return atomic_fetch_sub(&successes_left, 1) != 0;
}

static void *counted(void *block) {
  blocks_held += block != NULL;
  return block;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(aligned_alloc);
WRAPPED(free);
WRAPPED(mmap);
WRAPPED(munmap);

void *__wrap_malloc(size_t size_bytes) {
  return may_allocate() ? counted(__real_malloc(size_bytes)) : NULL;
}

void *__wrap_calloc(size_t count, size_t size_bytes) {
  return may_allocate() ? counted(__real_calloc(count, size_bytes)) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t size_bytes) {
  return may_allocate() ? counted(__real_aligned_alloc(alignment, size_bytes)) : NULL;
}

void __wrap_free(void *block) {
  blocks_held -= block != NULL;
  __real_free(block);
}

void *__wrap_mmap(void *at, size_t size_bytes, int access, int flags, int file, off_t offset) {
  if (!may_allocate()) return MAP_FAILED;
  return counted(__real_mmap(at, size_bytes, access, flags, file, offset));
}

int __wrap_munmap(void *at, size_t size_bytes) {
  blocks_held--;
  return __real_munmap(at, size_bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const float input[] = {0, 2, 3};

/* A call may be refused for want of memory, once. The same call must then work. */
#define UNTIL_DONE(call, message)                           \
  do {                                                      \
    tn_status status = (call);                              \
    if (status == TN_OK) break;                             \
    if (status != TN_ERROR_MEMORY) fail_msg("%s", message); \
    refusals++;                                             \
    assert_int_equal((call), TN_OK);                        \
  } while (0)

static int load_compile_and_run(tn_context *context, const char *path, const float *expected) {
  int refusals = 0;
  tn_model *model;
  UNTIL_DONE(tn_model_load(context, path, &model), tn_error_message(context));
  UNTIL_DONE(tn_model_compile(context, model), tn_error_message(context));
  tn_runner *runner = tn_runner_create(model);
  refusals += !runner;
  if (!runner) runner = tn_runner_create(model);
  UNTIL_DONE(tn_runner_copy_input(runner, "x", FLOATS(input, 3)), tn_runner_error_message(runner));
  UNTIL_DONE(tn_runner_run(runner), tn_runner_error_message(runner));
  assert_memory_equal(tn_runner_output(runner, 0)->data, expected, 2 * sizeof *expected);
  tn_runner_free(runner);
  tn_model_free(model);
  return refusals;
}

static const float weights[] = {1, 2, 3, 4, 5, 6};

static const char *save_model(arena *memory, const char *sketch) {
  byte_list bytes = sketch_bytes(memory, sketch);
  const char *folder = sketch_folder(memory);
  sketch_file(memory, folder, "weights.bin", weights, sizeof weights);
  return sketch_file(memory, folder, "model.onnx", bytes.items, bytes.count);
}

static void fail_each_allocation(arena *memory, const char *settings, const char *sketch,
                                 const float *expected) {
  const char *path = save_model(memory, sketch);
  tn_context *context = sketch_context(memory, settings);
  assert_int_equal(load_compile_and_run(context, path, expected), 0);
  long held = blocks_held, failures = 0, refusals = 0;
  do {
    successes_left = failures++;
    refusals += load_compile_and_run(context, path, expected);
    assert_int_equal(blocks_held, held);
  } while (successes_left < 0);
  successes_left = -1;
  print_message("%ld allocations, %ld refusals\n", failures - 1, refusals);
  assert_true(failures > 20);
  assert_int_equal(refusals, failures - 1);
}

static void in_one_program(arena *memory) {
  const char *sketch =
      "input x f32 n\nexternal w weights.bin 3 2\np = MatMul x w\ny = Relu p\n"
      "output y f32 2";
  fail_each_allocation(memory, "threads 2", sketch, (float[]){21, 26});
  fail_each_allocation(memory, "device reference weights copy", sketch, (float[]){21, 26});
}

static void in_stages(arena *memory) {
  fail_each_allocation(memory, "threads 2",
                       "input x f32 n\ni = NonZero x\nk = Gather x i\ns = SequenceConstruct k k\n"
                       "a = SequenceAt s\ny = Neg a\noutput y f32 1 m",
                       (float[]){-2, -3});
}

/* An RNN is a Scan. Its weights are so large that each step gives 1, or 0 for an input of 0. */
static void in_a_loop(arena *memory) {
  fail_each_allocation(memory, "threads 2",
                       "input x f32 3\nweight ones 1 1 1 = 1\nweight w 1 1 1 = 50\n"
                       "row = Mul x ones\ntokens = Transpose row\ny = RNN tokens w w\n"
                       "output y f32 3 1 1 1",
                       (float[]){0, 1});
}

/* Without a cache, every attempt that gets so far starts the C compiler. */
static void while_kernels_are_built(arena *memory) {
  fail_each_allocation(memory, "threads 1 kernel_cache off",
                       "input x f32 3\ny = Neg x\noutput y f32 3", (float[]){-0.0F, -2});
}

TEST_MAIN(TEST(in_one_program), TEST(in_stages), TEST(in_a_loop), TEST(while_kernels_are_built))
