/* What compiled kernels see of the mock GPU. Both C and C++ include this, and it includes nothing,
 * because sources for NVRTC declare the fixed-width integers themselves. */
#ifndef TENTER_TESTS_CUDA_MOCK_MACHINE_H
#define TENTER_TESTS_CUDA_MOCK_MACHINE_H

#pragma GCC visibility push(default)

enum { MOCK_WARP_SIZE = 32, MOCK_EXCHANGE_BYTES = 128, MOCK_MOST_PARAMETERS = 512 };

typedef struct mock_index {
  unsigned x, y, z;
} mock_index;

extern mock_index threadIdx, blockIdx, blockDim, gridDim;

/* What the mock keeps in a tensor map. */
typedef struct mock_map {
  char *address;
  long long element_bytes, extents[3], strides_bytes[2], box_lines;
} mock_map;

/* Exported beside each kernel, as NAME_description. */
typedef struct mock_kernel {
  void (*call)(const long long *arguments);
  int most_threads;
  int parameter_count;
  const unsigned char *is_pointer, *words; /* of each parameter */
} mock_kernel;

void mock_sync_block(void);
void mock_sync_cluster(void);

/* Waits until *word is not `value`. */
void mock_await_change(const unsigned char *word, unsigned char value);

/* Between addresses in this block's shared memory and offsets; and the same place in another's. */
unsigned mock_shared_offset(const void *address);
char *mock_shared_address(unsigned offset, unsigned rank);
unsigned mock_cluster_rank(void);

/* A thread's copies of up to 16 bytes. Until one is awaited its target has all bits set. */
void mock_start_copy(void *to, const void *from, unsigned size_bytes); /* zeros, from NULL */
void mock_commit_copies(void);
void mock_await_copies(int batches_left); /* -1 takes in those that are not committed */

/* Waits for the lanes in `mask` that have not exited. Returns what each gave, as an array by lane
 * that lasts until this thread's next wait; the entries of other lanes have all bits set. */
const void *mock_exchange(unsigned mask, const void *given, int size_bytes);

/* Ends the launch with an error. */
__attribute__((noreturn)) void mock_fail(const char *reason);

#pragma GCC visibility pop

#endif
