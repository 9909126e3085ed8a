/* The CUDA driver, and the parts that it is made of. It uses the first GPU that the process sees,
 * which CUDA_VISIBLE_DEVICES chooses; or in a job, the one that goes with its rank on the machine.
 */
#ifndef TENTER_RUNTIME_CUDA_CUDA_H
#define TENTER_RUNTIME_CUDA_CUDA_H

#include "runtime/cuda/api.h"
#include "runtime/driver.h"

extern const driver CUDA_DRIVER;

/* api.c */

/* Loads and initialises NVIDIA's driver, or raises why there is no GPU to use. */
cuda_api cuda_start(void);

/* Of the CUDA that the installed driver supports, or 0 if there is none. */
int cuda_major_version(void);

/* Raises unless `result` is CUDA_OK. `doing` completes "CUDA failed to". */
void cuda_check(const cuda_api *api, cuda_result result, const char *doing);
void cuda_check_kernel(const cuda_api *api, cuda_result result, const char *doing,
                       const char *name);

/* architecture.c */
void cuda_list_devices(arena *memory, const options *settings, driver_report *report);
target cuda_find_target(arena *memory, const options *settings);

/* Returns the GPU's handle, or raises if it cannot run code for `machine`. */
int cuda_choose_gpu(const cuda_api *api, const target *machine);

/* nvrtc.c */
toolchain cuda_find_toolchain(arena *memory, const options *settings, const target *machine);
binary cuda_compile(arena *memory, const toolchain *tools, const char *source);

/* driver.c */
typedef struct cuda_device {
  cuda_api api;
  void *context;
  target machine;
  size_t memory_bytes;
  bool can_start_early; /* kernels within a graph */
} cuda_device;

/* A place for a handle, which is destroyed with the arena, on any thread, unless it is NULL. */
void **cuda_own(arena *memory, const cuda_device *gpu, cuda_result (*destroy)(void *handle));

/* graph.c */
typedef struct cuda_graphs cuda_graphs;
cuda_graphs *cuda_create_graphs(arena *memory, const cuda_device *gpu);

/* An instantiated graph of launches and copies on the device, valid until the next call. */
void *cuda_find_graph(cuda_graphs *kept, const command *commands, int count);

/* queue.c */
void *cuda_create_queue(arena *memory, void *context);
bool cuda_run(void *state, batch *work, const atomic_bool *cancel);
double cuda_time_body(void *state, batch *work);
void cuda_time_steps(void *state, batch *work, double *seconds_by_step);

#endif
