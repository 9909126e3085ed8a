/* Takes the place of the Metal driver in the test programs that are linked with it. It compiles
 * Metal source as C++ against the header beside it, and runs that as the CPU's driver would. */
#include <stdlib.h>
#include <string.h>

#include "runtime/cpu/cpu.h"

extern const driver ABSENT __asm__("__real_METAL_DRIVER");
driver shim_driver __asm__("__wrap_METAL_DRIVER");

static toolchain find_toolchain(arena *memory, const options *settings, const target *machine) {
  static const char *const flags[] = {
      "-std=c++17", "-w",  "-fno-strict-aliasing", "-fPIC", "-pipe", "-shared", "-nostdlib",
      "-lm",        "-lc", "-fno-exceptions"};
  (void)settings, (void)machine;
  toolchain tools = {.path = SHIM_CXX};
  PUSH(memory, tools.flags, "-I" TESTS_FOLDER "/metal_shim");
  for (int i = 0; i < COUNT_OF(flags); i++) PUSH(memory, tools.flags, flags[i]);
  return tools;
}

/* Gives each kernel an entry point that runs one threadgroup. */
static binary compile(arena *memory, const toolchain *tools, const char *source) {
  static const char attribute[] = "[[max_total_threads_per_threadgroup(", head[] = "kernel void ";
  text whole = {.memory = memory};
  text_append(&whole, source);
  /* The header defines this word away, which would leave an attribute with no name. */
  for (char *at = whole.bytes; (at = strstr(at, "[[threadgroup(0)"));) at[2] = 'T';
  for (const char *at = source; (at = strstr(at, attribute));) {
    long size = strtol(at + strlen(attribute), NULL, 10);
    at = strstr(at, head) + strlen(head);
    const char *name = format_string(memory, "%.*s", (int)strcspn(at, "("), at);
    const char *barrier = strstr(at, "threadgroup_barrier");
    text_print(&whole,
               "extern \"C\" void run_%s(void *const *arguments, int64_t group, char *memory) {\n"
               "  shim::run<%s>(arguments, group, memory, %ld, %d);\n"
               "}\n",
               name, name, size, barrier && barrier < strstr(at, "\n}\n"));
  }
  return cpu_compile(memory, tools, text_string(&whole));
}

static void *open_device(arena *memory, const target *machine) {
  (void)machine;
  return CPU_DRIVER.open(memory, &(target){.processors = 2});
}

static void *find_kernel(void *context, void *module, const char *name, int64_t shared_bytes) {
  arena *scratch = arena_create();
  const char *entry = format_string(scratch, "run_%s", name);
  void *kernel = cpu_find_kernel(context, module, entry, shared_bytes);
  arena_destroy(scratch);
  return kernel;
}

static void list_no_devices(arena *memory, const options *settings, driver_report *report) {
  (void)memory, (void)settings, (void)report;
}

__attribute__((constructor)) static void fill_in_driver(void) {
  shim_driver = CPU_DRIVER;
  shim_driver.name = ABSENT.name;
  shim_driver.list_devices = list_no_devices;
  shim_driver.find_target = ABSENT.find_target;
  shim_driver.find_toolchain = find_toolchain;
  shim_driver.compile = compile;
  shim_driver.open = open_device;
  shim_driver.find_kernel = find_kernel;
}
