/* What the runtime asks of a kind of device. Everything raises on failure, and whatever a driver
 * makes is released with the arena that it was made in. */
#ifndef TENTER_RUNTIME_DRIVER_H
#define TENTER_RUNTIME_DRIVER_H

#include "runtime/runtime.h"

typedef union argument {
  void *address;
  int64_t size;
} argument;

/* A step with its sizes and addresses filled in. */
typedef enum command_kind {
  COMMAND_LAUNCH,
  COMMAND_COPY, /* to arguments[0] from arguments[1] */
  COMMAND_ZERO, /* device memory at arguments[0] */
  COMMAND_MARK, /* the point in the queue that the next calls wait for */
  COMMAND_CALL,
} command_kind;

enum { OVERLAP_WINDOW = 32 };

typedef struct command {
  command_kind kind;
  int step; /* its place in the program, or -1 if the runtime added it */
  argument *arguments;
  int argument_count;
  uint32_t independent_of; /* bit n: it may run beside the command that stands n + 1 before it */
  union {
    struct {
      void *kernel;
      const char *name;
      int64_t blocks;
      int threads;
      int64_t shared_bytes;
      launch_order order;
      int map_count;
      const launch *source;      /* these two say what memory it touches; only a body needs them */
      const int64_t *slot_bytes; /* by slot */
    } launch;
    struct {
      int64_t size_bytes;
      bool to_host, from_host;
    } span; /* COPY and ZERO */
    host_callback callback;
  };
} command;

/* What a driver keeps from one run of a program to the next, whatever their sizes. */
typedef struct recording {
  arena *memory;
  void *own; /* NULL at first */
} recording;

/* Commands, in order. Between runs, only the addresses that the caller gives can change. */
typedef struct batch {
  arena *memory;
  LIST(command) commands;
  int first_body, end_body;
  void *const *stream; /* as in run_request */
  recording *kept;     /* NULL for commands that run once */
} batch;

/* A compiler that was found, but not yet started or loaded. */
typedef struct toolchain {
  const char *path;
  LIST(const char *) flags;
  const atomic_bool *cancel; /* once true, a compiler that can be stopped is; may be NULL */
  void *shared;              /* the driver's own, for all the threads of one build */
} toolchain;

typedef enum memory_kind { MEMORY_DEVICE, MEMORY_HOST } memory_kind;

typedef struct driver {
  const char *name;
  void (*list_devices)(arena *memory, const options *settings, driver_report *report);
  target (*find_target)(arena *memory, const options *settings);

  /* A binary depends on nothing but the source, the flags and the file at the path. */
  toolchain (*find_toolchain)(arena *memory, const options *settings, const target *machine);
  binary (*compile)(arena *memory, const toolchain *tools, const char *source);

  /* Returns the driver's own state, the `context` of the calls below. A thread makes them only
   * between enter and leave. Leaving never raises. */
  void *(*open)(arena *memory, const target *machine);
  void (*enter)(void *context);
  void (*leave)(void *context);

  void *(*load_module)(arena *memory, void *context, const binary *code);
  void *(*find_kernel)(void *context, void *module, const char *name, int64_t shared_bytes);

  /* On a SLOT_ALIGNMENT boundary, with any content; NULL if there is not enough memory. */
  void *(*allocate)(arena *memory, void *context, memory_kind kind, int64_t size_bytes);

  /* Waits for the work of every queue in the process, other libraries' too. NULL for a device
   * whose memory is the host's. */
  void (*wait_for_all)(void *context);

  /* A queue serves one thread at a time. It is idle again when a call returns or raises, but
   * for work on a caller's stream. */
  void *(*create_queue)(arena *memory, void *context);

  /* Returns false if it saw *cancel true, and may then have left out any of the work. */
  bool (*run)(void *queue, batch *work, const atomic_bool *cancel);
  double (*time_body)(void *queue, batch *work);
  void (*time_steps)(void *queue, batch *work, double *seconds_by_step);

  bool overlaps; /* it heeds `independent_of`, which is otherwise left 0 */
} driver;

static inline bool is_cancelled(const atomic_bool *cancel) {
  return cancel && atomic_load_explicit(cancel, memory_order_relaxed);
}

/* The reference interpreter has no driver of its own, and gets the CPU's. */
const driver *driver_for(const options *settings);

struct device {
  const driver *driver;
  void *context;
  bool is_traced;
  logger log;
};

/* Runs body(state) between the driver's enter and leave. */
void device_perform(const device *on, void (*body)(void *state), void *state);

/* As the driver's allocate, but raises TN_ERROR_MEMORY and says what the memory was for. */
char *device_allocate(arena *memory, const device *on, memory_kind kind, int64_t size_bytes,
                      const char *purpose);

#endif
