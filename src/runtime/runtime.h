/* The runtime as the layers above see it. Everything here raises on failure, and everything made
 * is released with the arena that it was made in. */
#ifndef TENTER_RUNTIME_RUNTIME_H
#define TENTER_RUNTIME_RUNTIME_H

#include <stdatomic.h>

#include "base/options.h"
#include "base/progress.h"
#include "base/target.h"
#include "runtime/program.h"

/* What to generate code for. With the `arch` option, the hardware need not be there. */
target target_find(const options *settings);

typedef struct device_report {
  const char *name; /* as its maker has it */
  target machine;   /* what code would be generated for */
  int64_t memory_bytes;
} device_report;

typedef struct driver_report {
  const char *name;        /* as the `device` option spells it */
  const char *unavailable; /* why it has no devices, or NULL */
  LIST(device_report) devices;
} driver_report;
typedef LIST(driver_report) driver_reports;

/* Every driver and what it finds on this machine. A missing driver is reported, not raised. */
driver_reports list_devices(arena *memory, const options *settings);

typedef struct cache_report {
  const char *folder; /* NULL if neither the options nor the environment give one */
  int64_t entries;
  int64_t size_bytes;
} cache_report;

/* What the disk cache holds. A folder that does not exist holds nothing. */
cache_report cache_describe(arena *memory, const options *settings);

/* Deletes Tenter's entries and no other file, and returns what it deleted. */
cache_report cache_clear(arena *memory, const options *settings);

typedef struct binary {
  const void *bytes;
  size_t size_bytes;
  bool was_cached;
  const char *cache_path; /* a file that starts with the same bytes, or NULL */
} binary;

/* Compiles the package's sources side by side, or finds them in the disk cache; one binary each.
 * This needs the compiler and no device. */
binary *build_binaries(arena *memory, const options *settings, const target *machine,
                       const package *compiled, progress watcher);

/* How many sources build_binaries compiles at once on this machine. */
int build_parallelism(void);

/* Whether its guard holds, and it has anything to do. */
bool step_is_taken(const program *steps, const step *next, const int64_t *sizes);

/* A device serves any number of executables and threads. It must outlive them. */
typedef struct device device;
device *device_open(arena *memory, const options *settings, const target *machine);

/* Loaded code and prepared weights. Immutable once made, so threads share it freely. Making it
 * runs the set-up program. The package must outlive it; the binaries need not. */
typedef struct executable executable;
executable *executable_create(arena *memory, device *on, const package *compiled,
                              const binary *binaries);

/* Where a prepared value lies on the device. */
void *executable_prepared(const executable *code, int number);

/* One thread's stream, arena and outputs, which its executions may share. It must outlive them. */
typedef struct workspace workspace;
workspace *workspace_create(arena *memory, const device *on);

/* Device memory for resident programs, on a SLOT_ALIGNMENT boundary. */
void *workspace_allocate(const workspace *space, arena *memory, int64_t size_bytes);

typedef struct copy_request {
  void *to;
  const void *from;
  int64_t size_bytes;
  bool to_host, from_host;
} copy_request;

/* Returns when the copy is done. */
void workspace_copy(const workspace *space, copy_request request);

/* Waits for all that the process has queued on a device with memory of its own. */
void device_wait_for_all(const device *on);
void workspace_wait_for_all(const workspace *space);

/* One thread's state for running one executable, in a workspace of its own or a shared one. */
typedef struct execution execution;
execution *execution_create(arena *memory, const executable *code);
execution *execution_create_in(arena *memory, const executable *code, workspace *space);

typedef struct run_request {
  const int64_t *sizes;      /* by size_number; the graph's requirements hold for them */
  const void *const *inputs; /* host memory; or all the addresses that a resident program takes */
  const atomic_bool *cancel; /* once true, the run soon raises TN_ERROR_CANCELLED; may be NULL */
  /* If not NULL, a GPU queues the work on this stream of the caller's, and waits only if the host
   * must learn something from it. */
  void *const *stream;
} run_request;

/* Returns when the outputs are in host memory. New sizes are bound first; with the sizes of
 * a recent run, nothing is planned or hashed. After a failure the execution still works. */
void execution_run(execution *state, const run_request *request);

struct watched_launch {
  const step *step;
  int number, total; /* among the launches of the run, from 1 */
  double seconds;
  const int64_t *sizes;
  arena *scratch; /* goes before the next launch */
  const device *on;
  void *queue;
  const union argument *arguments;
};

/* Copies the start of the launch's slot number `place` to host memory. */
void watched_read(const watched_launch *done, int place, void *to, int64_t size_bytes);

/* Valid until the workspace's next run, which may take it as an input. */
const void *execution_output(const execution *state, int number);

/* Repeats the body of the last run, on inputs that are already on the device, and waits for it.
 * Returns the seconds that it took, by the device's own clock where there is one. Where the target
 * shares host memory, the last run's inputs must still be there. */
double execution_time_body(execution *state);

typedef struct execution_counts {
  int launches;           /* in the last run */
  int64_t arena_bytes;    /* planned for the last run's sizes */
  int64_t output_bytes;   /* of the last run */
  int64_t constant_bytes; /* prepared values, and the weights that main reads in place */
} execution_counts;
execution_counts execution_count(const execution *state);

/* As execution_time_body, step by step: seconds[n] is the time of step n of main, or 0. */
void execution_time_steps(execution *state, double *seconds);

#endif
