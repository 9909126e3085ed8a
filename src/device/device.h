/* The inside of the device API.
 *
 * A driver's queue returns only when its work is done. So each stream has a queue and a thread of
 * its own, and events are kept on the host; that serves every driver alike. One lock guards all the
 * streams and events of a device, and nothing raises while it is held. */
#ifndef TENTER_DEVICE_DEVICE_H
#define TENTER_DEVICE_DEVICE_H

#include <pthread.h>
#include <sys/types.h>

#include "base/dtype.h"
#include "eval/context.h"
#include "eval/ring.h"
#include "runtime/driver.h"
#include "tenter/device.h"

/* The head of each object that a user frees, and that otherwise goes with its owner. */
typedef struct handle {
  ring link;
  arena *memory;
  int64_t last_task; /* once it is retired: the latest that may use it */
} handle;

/* Runs fill(object, state) on a new zeroed object that starts with a handle, and lists that in
 * `owner`. Nothing is left if it raises. */
void *handle_create(ring *owner, size_t size_bytes, void (*fill)(void *object, void *state),
                    void *state);
void handle_destroy(handle *gone);
void handles_destroy(ring *all);

/* What a context owns of this layer. */
typedef struct device_store {
  arena *memory;
  ring handles;
  LIST(tn_device_info) infos;
  table custom_kernels; /* by their content */
} device_store;
device_store *device_store_of(tn_context *context);

typedef struct device_barrier device_barrier;

struct tn_device {
  handle self;
  tn_context *context;
  options settings;
  target machine;
  device *opened;
  void *queue; /* for copies that the caller waits for */
  tn_device_info info;
  ring streams, others, allocations, retired;
  device_barrier *barrier; /* the latest, or NULL */
  pid_t process;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  int64_t task_count; /* ever queued */
  failure fault;      /* the first that no wait has reported */
};

typedef struct allocation {
  handle self;
  char *address;
  int buffer_count;
} allocation;

struct tn_buffer {
  handle self;
  tn_device *device;
  allocation *block;
  char *address; /* the device's, which the host may not be able to follow */
  tn_dtype dtype;
  int64_t count;
  bool is_pinned;
};

/* As context_enter, for a device that can be used in this process. */
tn_status device_enter(tn_device *on, const char *subject, entry_body *body, void *state);

/* Destroys an object once the work that is queued now is done. The caller does not wait. */
void device_retire(tn_device *on, handle *gone);

/* Memory for `purpose`, which stays until it is retired. */
allocation *allocation_create(tn_device *on, memory_kind kind, int64_t size_bytes,
                              const char *purpose);

void require_same_device(const tn_device *on, const tn_device *other, const char *what);
int64_t buffer_bytes(const tn_buffer *of);
bool buffers_overlap(const tn_buffer *a, const tn_buffer *b);

/* ---- streams.c */

tn_device *stream_device(const tn_stream *of);

/* Destroys the retired objects that no work can use any more. */
void device_sweep(tn_device *on);

/* Waits for every stream, and raises the first failure that no wait has reported. */
void device_synchronize(tn_device *on);

/* Queues a copy of the commands. */
void stream_submit(tn_stream *to, const command *commands, int count);

/* Device memory that the stream's next commands may use. */
char *stream_scratch(tn_stream *of, int64_t size_bytes);

command copy_command(arena *memory, copy_request request);

#endif
