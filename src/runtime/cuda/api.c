#include <dlfcn.h>
#include <stdio.h>

#include "runtime/cuda/cuda.h"

/* The driver starts threads and registers exit handlers, so it is never unloaded. */
static void *open_driver(void) {
  return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

static void *find_function(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function) {
    raise_error(TN_ERROR_DEVICE, "the NVIDIA driver is too old (it lacks %s); update it", name);
  }
  return function;
}

cuda_api cuda_start(void) {
  void *library = open_driver();
  if (!library) {
    raise_error(TN_ERROR_DEVICE, "no NVIDIA driver (%s); install one, or use the device cpu",
                dlerror());
  }
  cuda_api api;
#define X(name, suffix, parameters) \
  api.name = (__typeof__(api.name))find_function(library, #name #suffix);
  CUDA_FUNCTIONS(X)
#undef X
  api.encode_map = (cuda_map_encoder *)dlsym(library, CUDA_MAP_ENCODER);
  api.add_edges = (cuda_edge_adder *)dlsym(library, CUDA_EDGE_ADDER);
  int count = 0;
  cuda_result result = api.cuInit(0);
  if (result == CUDA_OK) result = api.cuDeviceGetCount(&count);
  if (result != CUDA_NO_DEVICE) cuda_check(&api, result, "start");
  if (count == 0) {
    raise_error(TN_ERROR_DEVICE,
                "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
                "the device cpu");
  }
  return api;
}

int cuda_major_version(void) {
  void *library = open_driver();
  cuda_result (*ask)(int *) =
      library ? (cuda_result(*)(int *))dlsym(library, "cuDriverGetVersion") : NULL;
  int version;
  return ask && ask(&version) == CUDA_OK ? version / 1000 : 0;
}

void cuda_check(const cuda_api *api, cuda_result result, const char *doing) {
  if (result == CUDA_OK) return;
  const char *name = NULL, *description = NULL;
  if (api->cuGetErrorName(result, &name) != CUDA_OK) name = "error";
  if (api->cuGetErrorString(result, &description) != CUDA_OK) description = "unknown cause";
  raise_error(result == CUDA_OUT_OF_MEMORY ? TN_ERROR_MEMORY : TN_ERROR_DEVICE,
              "CUDA failed to %s: %s (%s %d)", doing, description, name, result);
}

void cuda_check_kernel(const cuda_api *api, cuda_result result, const char *doing,
                       const char *name) {
  if (result == CUDA_OK) return;
  char deed[256];
  snprintf(deed, sizeof deed, "%s the kernel %s", doing, name);
  cuda_check(api, result, deed);
}
