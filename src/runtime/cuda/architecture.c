/* Targets for NVIDIA GPUs: from the device's attributes, or by name when there need be none. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/cuda.h"
#include "runtime/world/world.h"

typedef struct gpu_model {
  int capability; /* ten times the major number, plus the minor */
  int processors;
  int shared_bytes, l2_bytes;
  double gigabytes;
  double teraflops, matrix_teraflops, terabytes_per_second; /* f32; f16 with f32 sums; memory */
} gpu_model;

/* What the `arch` option stands for: a well-known GPU of each kind. */
static const gpu_model MODELS[] = {
    {75, 40, 64 << 10, 4 << 20, 16, 8.1, 0, 0.32},       /* T4 */
    {80, 108, 163 << 10, 40 << 20, 40, 19.5, 312, 1.56}, /* A100 */
    {86, 82, 99 << 10, 6 << 20, 24, 35.6, 71, 0.94},     /* RTX 3090 */
    {89, 128, 99 << 10, 72 << 20, 24, 82.6, 165, 1.01},  /* RTX 4090 */
    {90, 132, 227 << 10, 50 << 20, 80, 67, 989, 3.35},   /* H100 */
    {100, 148, 227 << 10, 126 << 20, 180, 75, 2250, 8},  /* B200 */
    {120, 170, 99 << 10, 96 << 20, 32, 105, 210, 1.79},  /* RTX 5090 */
};

/* Hopper's own instructions need the suffix "a", and no later GPU has them. Without it, a
 * Hopper GPU runs the plans of the others. */
enum { AMPERE = 80, HOPPER = 90 };

/* A GPU is taken to be as fast, processor for processor, as the known one nearest below it. */
static const gpu_model *find_known(int capability) {
  const gpu_model *known = MODELS;
  while (known + 1 < MODELS + COUNT_OF(MODELS) && known[1].capability <= capability) known++;
  return known;
}

static target describe(gpu_model model) {
  const gpu_model *known = find_known(model.capability);
  target machine = {
      .language = LANGUAGE_CUDA,
      .features = (model.capability >= AMPERE ? HAS_WARP_MATRIX : 0) |
                  (model.capability == HOPPER ? HAS_WARPGROUP_MATRIX : 0),
      .processors = model.processors,
      .warp_size = 32,
      .vector_registers = 255,
      .access_bytes = 16,
      .shared_bytes = model.shared_bytes,
      .l1_bytes = model.shared_bytes, /* the two are carved from one store */
      .l2_bytes = model.l2_bytes,
      .memory_bytes = (int64_t)(model.gigabytes * (1 << 30)),
      .flops_per_processor = 1e12 * known->teraflops / known->processors,
      .matrix_flops_per_processor = 1e12 * known->matrix_teraflops / known->processors,
      .bytes_per_second = 1e12 * known->terabytes_per_second * model.processors / known->processors,
  };
  snprintf(machine.architecture, sizeof machine.architecture, "sm_%d%s", model.capability,
           model.capability == HOPPER ? "a" : "");
  return machine;
}

static int gpu_at(const cuda_api *api, int ordinal) {
  int gpu = 0;
  cuda_check(api, api->cuDeviceGet(&gpu, ordinal), "find the GPU");
  return gpu;
}

/* A launcher that shows each rank one GPU has chosen already. */
static int own_gpu(const cuda_api *api) {
  int count = 1;
  cuda_check(api, api->cuDeviceGetCount(&count), "count the GPUs");
  return gpu_at(api, world_local_rank() % count);
}

static int attribute(const cuda_api *api, int gpu, int which) {
  int value = 0;
  cuda_check(api, api->cuDeviceGetAttribute(&value, which, gpu), "describe the GPU");
  return value;
}

static gpu_model inspect(const cuda_api *api, int gpu) {
  size_t memory_bytes = 0;
  cuda_check(api, api->cuDeviceTotalMem(&memory_bytes, gpu), "describe the GPU");
  return (gpu_model){
      .capability = 10 * attribute(api, gpu, CUDA_MAJOR) + attribute(api, gpu, CUDA_MINOR),
      .processors = attribute(api, gpu, CUDA_PROCESSORS),
      .shared_bytes = attribute(api, gpu, CUDA_SHARED_BYTES),
      .l2_bytes = attribute(api, gpu, CUDA_L2_BYTES),
      .gigabytes = (double)memory_bytes / (1 << 30),
  };
}

static target named_target(arena *memory, const char *name) {
  text names = {.memory = memory};
  for (int i = 0; i < COUNT_OF(MODELS); i++) {
    target machine = describe(MODELS[i]);
    const char *plain_name = format_string(memory, "sm_%d", MODELS[i].capability);
    if (strcmp(name, machine.architecture) == 0) return machine;
    if (strcmp(name, plain_name) == 0) {
      machine.features &= ~(unsigned)HAS_WARPGROUP_MATRIX;
      snprintf(machine.architecture, sizeof machine.architecture, "%s", plain_name);
      return machine;
    }
    text_print(&names, "%s%s", i ? ", " : "", machine.architecture);
  }
  raise_error(TN_ERROR_ARGUMENT, "arch %s is not one of the cuda device's: %s",
              quoted_string(memory, name), text_string(&names));
}

target cuda_find_target(arena *memory, const options *settings) {
  if (settings->arch && settings->arch[0]) return named_target(memory, settings->arch);
  cuda_api api = cuda_start();
  return describe(inspect(&api, own_gpu(&api)));
}

/* A binary runs on its own generation, from its minor number up. */
int cuda_choose_gpu(const cuda_api *api, const target *machine) {
  int gpu = own_gpu(api);
  gpu_model model = inspect(api, gpu);
  long wanted = strtol(machine->architecture + strlen("sm_"), NULL, 10);
  if (wanted / 10 != model.capability / 10 || wanted > model.capability ||
      machine->shared_bytes > model.shared_bytes) {
    target own = describe(model);
    raise_error(TN_ERROR_DEVICE, "this GPU is %s and cannot run %s code; leave arch unset",
                own.architecture, machine->architecture);
  }
  return gpu;
}

void cuda_list_devices(arena *memory, const options *settings, driver_report *report) {
  enum { NAME_BYTES = 256 };
  (void)settings;
  cuda_api api = cuda_start();
  int count = 0;
  cuda_check(&api, api.cuDeviceGetCount(&count), "count the GPUs");
  for (int ordinal = 0; ordinal < count; ordinal++) {
    int gpu = gpu_at(&api, ordinal);
    char *name = NEW_ARRAY(memory, char, NAME_BYTES + 1);
    cuda_check(&api, api.cuDeviceGetName(name, NAME_BYTES, gpu), "describe the GPU");
    target machine = describe(inspect(&api, gpu));
    PUSH(memory, report->devices, {name, machine, machine.memory_bytes});
  }
}
