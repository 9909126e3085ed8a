/* OpenCL's programs and kernels. What Tenter keeps as a binary is source that is known to build:
 * implementations cache their own machine code, and PoCL makes it only when a kernel first runs. */
#include <string.h>

#include "runtime/host.h"
#include "runtime/opencl/opencl.h"

static const char *build_flags(void) {
  bool is_exact =
      opencl_figure(opencl_start()->device, OPENCL_FLOAT_TRAITS) & OPENCL_EXACT_DIVISION;
  return is_exact ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
}

static toolchain find_toolchain(arena *memory, const options *settings, const target *machine) {
  (void)settings;
  (void)machine;
  toolchain tools = {.path = opencl_start()->path};
  PUSH(memory, tools.flags, build_flags());
  return tools;
}

static void *build_program(arena *memory, const char *source, size_t length) {
  const opencl_system *system = opencl_start();
  const opencl_api *api = &system->api;
  void **program = opencl_own(memory, api->clReleaseProgram);
  opencl_result result = OPENCL_OK;
  *program = api->clCreateProgramWithSource(opencl_context(), 1, &source, &length, &result);
  opencl_check(result, "read the kernels");
  result = api->clBuildProgram(*program, 1, &system->device, build_flags(), NULL, NULL);
  if (result == OPENCL_BUILD_FAILED) {
    size_t size_bytes = 0;
    api->clGetProgramBuildInfo(*program, system->device, OPENCL_BUILD_LOG, 0, NULL, &size_bytes);
    char *log = NEW_ARRAY(memory, char, size_bytes + 1);
    api->clGetProgramBuildInfo(*program, system->device, OPENCL_BUILD_LOG, size_bytes, log, NULL);
    raise_error(TN_ERROR_COMPILER, "the OpenCL compiler failed:%s", first_lines(memory, log));
  }
  opencl_check(result, "build the kernels");
  return *program;
}

static binary compile(arena *memory, const toolchain *tools, const char *source) {
  (void)tools;
  arena *scratch = arena_create_child(memory);
  build_program(scratch, source, strlen(source));
  arena_destroy(scratch);
  return (binary){.bytes = source, .size_bytes = strlen(source)};
}

static void *open_device(arena *memory, const target *machine) {
  opencl_require(machine);
  opencl_context();
  return arena_copy(memory, &(opencl_device){&opencl_start()->api, *machine},
                    sizeof(opencl_device));
}

/* A forked child must not get as far as waiting for threads that it lacks. */
static void enter(void *context) {
  (void)context;
  opencl_start();
}

/* For leaving; and for waiting, since no other library can have work on Tenter's buffers. */
static void do_nothing(void *context) {
  (void)context;
}

typedef struct module {
  arena *memory;
  void *program;
} module;

static void *load_module(arena *memory, void *context, const binary *code) {
  (void)context;
  module made = {memory, build_program(memory, code->bytes, code->size_bytes)};
  return arena_copy(memory, &made, sizeof made);
}

static void *find_kernel(void *context, void *loaded, const char *name, int64_t shared_bytes) {
  (void)shared_bytes;
  const opencl_api *api = ((const opencl_device *)context)->api;
  const module *owner = loaded;
  const char *deed = format_string(owner->memory, "load the kernel %s", name);
  void **handle = opencl_own(owner->memory, api->clReleaseKernel);
  opencl_result result = OPENCL_OK;
  *handle = api->clCreateKernel(owner->program, name, &result);
  opencl_check(result, deed);
  opencl_kernel *made = NEW(owner->memory, opencl_kernel);
  *made = (opencl_kernel){*handle, 0, PTHREAD_MUTEX_INITIALIZER};
  opencl_check(api->clGetKernelInfo(*handle, OPENCL_PARAMETER_COUNT, sizeof made->parameter_count,
                                    &made->parameter_count, NULL),
               deed);
  return made;
}

const driver OPENCL_DRIVER = {
    .name = "opencl",
    .list_devices = opencl_list_devices,
    .find_target = opencl_find_target,
    .find_toolchain = find_toolchain,
    .compile = compile,
    .open = open_device,
    .enter = enter,
    .leave = do_nothing,
    .load_module = load_module,
    .find_kernel = find_kernel,
    .allocate = opencl_allocate,
    .wait_for_all = do_nothing,
    .create_queue = opencl_create_queue,
    .run = opencl_run,
    .time_body = opencl_time_body,
    .time_steps = opencl_time_steps,
    .overlaps = true,
};
