/* Which commands OpenCL's queue is told to wait for, as seen from its side of the API. */
#include "compile/compile.h"
#include "runtime/opencl/opencl.h"
#include "support/harness.h"

static const opencl_api *real;
static text waits; /* for each command: its initial, and how many events it waits for */

static int spy_write(void *queue, void *to, unsigned blocks, size_t offset, size_t size_bytes,
                     const void *from, OPENCL_EVENTS) {
  text_print(&waits, "w%u ", awaited_count);
  return real->clEnqueueWriteBuffer(queue, to, blocks, offset, size_bytes, from, awaited_count,
                                    awaited, event);
}

static int spy_launch(void *queue, void *kernel, unsigned rank, const size_t *first,
                      const size_t *items, const size_t *group_items, OPENCL_EVENTS) {
  text_print(&waits, "k%u ", awaited_count);
  return real->clEnqueueNDRangeKernel(queue, kernel, rank, first, items, group_items, awaited_count,
                                      awaited, event);
}

static int spy_read(void *queue, void *from, unsigned blocks, size_t offset, size_t size_bytes,
                    void *to, OPENCL_EVENTS) {
  text_print(&waits, "r%u ", awaited_count);
  return real->clEnqueueReadBuffer(queue, from, blocks, offset, size_bytes, to, awaited_count,
                                   awaited, event);
}

/* Two sums, each of an input of its own. */
static void commands_wait_only_for_those_whose_memory_they_share(arena *memory) {
  options settings = options_create(memory);
  options_set(&settings, memory, "device", "opencl");
  options_set(&settings, memory, "arch", "gpu");
  options_set(&settings, memory, "kernel_cache", "off");
  target machine = target_find(&settings);
  function main = {.graph = graph_create(memory)};
  for (int i = 0; i < 2; i++) {
    shape dims = shape_of_numbers(main.graph->exprs, 1, (int64_t[]){3 + i});
    const node *x = node_input(main.graph, i, TN_F32, &dims);
    PUSH(memory, main.inputs, (port){"x", x});
    PUSH(memory, main.outputs, (port){"y", node_reduce(x, ALU_ADD, AXIS(0))});
  }
  device *on = device_open(memory, &settings, &machine);
  opencl_device *inside = on->context;
  opencl_api *spy = arena_copy(memory, real = inside->api, sizeof *spy);
  spy->clEnqueueWriteBuffer = spy_write;
  spy->clEnqueueNDRangeKernel = spy_launch;
  spy->clEnqueueReadBuffer = spy_read;
  inside->api = spy;
  waits = (text){.memory = memory};
  const compilation *built =
      compile(&(compile_request){&main, &settings, &machine, .stop_after = DEPTH_BINARY});
  execution *state =
      execution_create(memory, executable_create(memory, on, &built->package, built->binaries));
  const void *inputs[] = {(float[]){1, 2, 3}, (float[]){4, 5, 6, 7}};
  execution_run(state, &(run_request){.inputs = inputs});
  assert_string_equal(text_string(&waits), "w0 w0 k1 k1 r1 r1 ");
  assert_true(*(const float *)execution_output(state, 0) == 6);
  assert_true(*(const float *)execution_output(state, 1) == 22);
}

TEST_MAIN(TEST(commands_wait_only_for_those_whose_memory_they_share))
