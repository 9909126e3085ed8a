/* The OpenCL driver, and the parts that it is made of.
 *
 * A kernel takes each buffer as a handle and a byte offset, then its sizes, then shared memory and
 * the number of blocks. On a GPU a block is a work-group. On a CPU a few work-groups of one item
 * share out the blocks, and shared memory is a global buffer with a part for each. */
#ifndef TENTER_RUNTIME_OPENCL_OPENCL_H
#define TENTER_RUNTIME_OPENCL_OPENCL_H

#include <pthread.h>
#include <sys/types.h>

#include "runtime/driver.h"
#include "runtime/opencl/api.h"

extern const driver OPENCL_DRIVER;

/* One for the process, so that all of its models and tensors can share memory. */
typedef struct opencl_system {
  opencl_api api;
  const char *path;
  void *device; /* the first GPU, or else the first device */
  pid_t process;
} opencl_system;

/* What the driver's `open` returns. */
typedef struct opencl_device {
  const opencl_api *api;
  target machine;
} opencl_device;

typedef struct opencl_kernel {
  void *handle;
  unsigned parameter_count;
  pthread_mutex_t lock; /* its arguments are part of it, from their setting to the launch */
} opencl_kernel;

/* system.c */
const opencl_system *opencl_start(void);
void *opencl_context(void);
void opencl_check(opencl_result result, const char *doing);
int64_t opencl_figure(void *device, unsigned question);

enum { OPENCL_MOST_DEVICES = 64 };
int opencl_find_devices(const opencl_api *api, void **devices);

/* A place for a handle that is released with the arena, unless it stays NULL. */
void **opencl_own(arena *memory, opencl_result (*release)(void *handle));

/* architecture.c */
void opencl_list_devices(arena *memory, const options *settings, driver_report *report);
target opencl_find_target(arena *memory, const options *settings);
void opencl_require(const target *machine);

/* memory.c. OpenCL's buffers have no addresses, so it makes some up, which allow arithmetic. */
typedef struct opencl_place {
  void *buffer;
  int64_t offset;
} opencl_place;

void *opencl_allocate(arena *memory, void *context, memory_kind kind, int64_t size_bytes);
opencl_place opencl_locate(const void *address);

/* queue.c */
void *opencl_create_queue(arena *memory, void *context);
bool opencl_run(void *queue, batch *work, const atomic_bool *cancel);
double opencl_time_body(void *queue, batch *work);
void opencl_time_steps(void *queue, batch *work, double *seconds_by_step);

#endif
