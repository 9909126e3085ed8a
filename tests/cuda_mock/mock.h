/* What the files of the mock share. */
#ifndef TENTER_TESTS_CUDA_MOCK_MOCK_H
#define TENTER_TESTS_CUDA_MOCK_MOCK_H

#include <stdbool.h>
#include <stdint.h>

#include "cuda_mock/machine.h"
#include "runtime/cuda/api.h"

#define EXPORTED __attribute__((visibility("default")))

#define X(name, suffix, parameters) EXPORTED cuda_result name##suffix parameters;
CUDA_FUNCTIONS(X)
#undef X
EXPORTED cuda_edge_adder cuGraphAddDependencies_v2;
EXPORTED cuda_map_encoder cuTensorMapEncodeTiled;

enum {
  MOCK_INVALID_VALUE = 1,
  MOCK_INVALID_IMAGE = 200,
  MOCK_INVALID_CONTEXT = 201,
  MOCK_NOT_FOUND = 500,
  MOCK_LAUNCH_FAILED = 719,
  MOCK_CAPTURE_UNSUPPORTED = 900,
};

enum { POISON = 0xff, MOST_THREADS = 1024, MOST_CLUSTER = 8, MOST_SHARED_BYTES = 227 << 10 };

/* The mock's cubin is this, followed by a shared library. */
typedef struct image_header {
  char magic[8];
  int64_t capability; /* negated for PTX, which also runs on later GPUs */
  size_t library_bytes;
} image_header;
#define IMAGE_MAGIC "mockbin"

/* For tests, which find it as the symbol mock_counts. */
typedef struct mock_counters {
  _Atomic int graphs_built, graph_launches, plain_launches;
  _Atomic int nodes_rewritten, nodes_reordered;
  _Atomic int context_waits;
  _Atomic int live_objects; /* allocations, modules, streams, events and graphs */
} mock_counters;
extern EXPORTED mock_counters mock_counts;

typedef struct loaded_kernel {
  const char *name;
  const mock_kernel *description;
  unsigned shared_limit_bytes;
} loaded_kernel;

typedef struct grid {
  const loaded_kernel *kernel;
  unsigned blocks, threads, shared_bytes, cluster;
  const long long *arguments;
} grid;

/* Returns NULL, or why the launch failed. */
const char *run_grid(const grid *launched);

/* Returns `result`, and keeps the reason for this thread's next cuGetErrorString. */
__attribute__((format(printf, 2, 3))) cuda_result refuse(cuda_result result, const char *format,
                                                         ...);

int capability(void); /* 80 or 90 */
int opened_gpu(void);

/* Calls it on a copy of the state, when the stream gets there. */
typedef cuda_result stream_call(const void *state);
cuda_result enqueue_call(void *stream, stream_call *call, const void *state, size_t size_bytes);

bool has_context(void);
#define REQUIRE_CONTEXT() \
  if (!has_context()) return refuse(MOCK_INVALID_CONTEXT, "no context is current")

typedef enum address_space { SPACE_PAGEABLE, SPACE_PINNED, SPACE_DEVICE } address_space;

/* SPACE_PAGEABLE unless the bytes lie within one of the mock's allocations. */
address_space space_of(const void *address, size_t size_bytes);

/* Memory between two pages that fault when touched, ending right at the second. */
char *map_guarded(size_t size_bytes);
void unmap_guarded(char *bytes, size_t size_bytes);

#endif
