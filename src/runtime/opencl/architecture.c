/* OpenCL devices as targets. A CPU gets the vector plans of the device cpu, and all others get the
 * plans of a GPU without shuffles. */
#include <stdio.h>
#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/opencl/opencl.h"

static target describe_cpu(arena *memory, const options *settings) {
  options own = *settings;
  own.arch = "";
  target machine = cpu_find_target(memory, &own);
  machine.language = LANGUAGE_OPENCL;
  machine.features = 0;
  machine.shares_host_memory = false;
  snprintf(machine.architecture, sizeof machine.architecture, "cpu");
  return machine;
}

static const char *ask_for_text(arena *memory, void *device, unsigned question) {
  const opencl_api *api = &opencl_start()->api;
  size_t size_bytes = 0;
  opencl_check(api->clGetDeviceInfo(device, question, 0, NULL, &size_bytes), "describe the device");
  char *answer = NEW_ARRAY(memory, char, size_bytes + 1);
  opencl_check(api->clGetDeviceInfo(device, question, size_bytes, answer, NULL),
               "describe the device");
  return answer;
}

static target describe(arena *memory, const options *settings, void *device) {
  enum { RESERVED_BYTES = 1024, MOST_SHARED_BYTES = 64 << 10 };
  if (opencl_figure(device, OPENCL_TYPE) & OPENCL_CPU) return describe_cpu(memory, settings);
  int64_t local_bytes = smaller(opencl_figure(device, OPENCL_LOCAL_BYTES), MOST_SHARED_BYTES);
  target machine = plain_gpu(LANGUAGE_OPENCL);
  machine.processors = (int)opencl_figure(device, OPENCL_PROCESSORS);
  machine.shared_bytes = machine.l1_bytes = larger(local_bytes - RESERVED_BYTES, 0);
  const char *extensions = ask_for_text(memory, device, OPENCL_EXTENSIONS);
  machine.lacks_f64 = !strstr(extensions, "cl_khr_fp64");
  machine.lacks_wide_atomics = !strstr(extensions, "cl_khr_int64_base_atomics");
  return machine;
}

target opencl_find_target(arena *memory, const options *settings) {
  const char *name = settings->arch ? settings->arch : "";
  if (!name[0]) return describe(memory, settings, opencl_start()->device);
  if (strcmp(name, "gpu") == 0) return plain_gpu(LANGUAGE_OPENCL);
  if (strcmp(name, "cpu") == 0) return describe_cpu(memory, settings);
  raise_error(TN_ERROR_ARGUMENT, "arch %s is not one of the opencl device's: gpu, cpu",
              quoted_string(memory, name));
}

/* Only a CPU lets a vector lie at any address. */
void opencl_require(const target *machine) {
  if (machine->warp_size || opencl_figure(opencl_start()->device, OPENCL_TYPE) & OPENCL_CPU) return;
  raise_error(TN_ERROR_DEVICE, "this OpenCL device cannot run cpu code; leave arch unset");
}

void opencl_list_devices(arena *memory, const options *settings, driver_report *report) {
  const opencl_api *api = &opencl_start()->api;
  void *devices[OPENCL_MOST_DEVICES];
  int count = opencl_find_devices(api, devices);
  for (int i = 0; i < count; i++) {
    PUSH(memory, report->devices,
         {ask_for_text(memory, devices[i], OPENCL_NAME), describe(memory, settings, devices[i]),
          opencl_figure(devices[i], OPENCL_MEMORY_BYTES)});
  }
}
