/* The part of NVIDIA's driver API that Tenter uses. It is declared here and found at run time, so
 * that building needs no toolkit. Handles and device addresses are plain pointers, which they are
 * passed as on 64-bit systems. */
#ifndef TENTER_RUNTIME_CUDA_API_H
#define TENTER_RUNTIME_CUDA_API_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef int cuda_result;

/* X(our name, NVIDIA's, value) */
#define CUDA_CONSTANTS(X)                                                         \
  X(CUDA_OK, CUDA_SUCCESS, 0)                                                     \
  X(CUDA_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE, 1)                              \
  X(CUDA_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, 2)                              \
  X(CUDA_NO_DEVICE, CUDA_ERROR_NO_DEVICE, 100)                                    \
  X(CUDA_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED, 801)                            \
  X(CUDA_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)         \
  X(CUDA_PROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                \
  X(CUDA_L2_BYTES, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                         \
  X(CUDA_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                 \
  X(CUDA_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                 \
  X(CUDA_SHARED_BYTES, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(CUDA_KERNEL_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(CUDA_LAUNCH_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4)                \
  X(CUDA_LAUNCH_EARLY, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)  \
  X(CUDA_MAP_U16, CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                              \
  X(CUDA_MAP_U32, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                              \
  X(CUDA_MAP_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B, 3)                          \
  X(CUDA_MAP_PROMOTE_128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)                  \
  X(CUDA_ON_DEVICE, CU_MEMORYTYPE_DEVICE, 2)                                      \
  X(CUDA_EARLY_PORT, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1)                   \
  X(CUDA_EARLY_EDGE, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1)                    \
  X(CUDA_NON_BLOCKING, CU_STREAM_NON_BLOCKING, 1)                                 \
  X(CUDA_CAPTURE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)

enum {
#define X(name, theirs, value) name = value,
  CUDA_CONSTANTS(X)
#undef X
};

/* What a kernel may have without asking. */
enum { CUDA_DEFAULT_SHARED_BYTES = 48 << 10 };

typedef struct cuda_launch_attribute {
  int which;
  _Alignas(8) unsigned values[16];
} cuda_launch_attribute;

typedef struct cuda_launch {
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  void *stream;
  cuda_launch_attribute *attributes;
  unsigned attribute_count;
} cuda_launch;

typedef struct cuda_kernel_node {
  void *kernel;
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  void **parameters, **extra;
} cuda_kernel_node;

typedef struct cuda_copy_end {
  size_t origin[4];
  int space;
  void *host, *address, *array, *reserved;
  size_t pitch, height;
} cuda_copy_end;

typedef struct cuda_copy_node {
  cuda_copy_end from, to;
  size_t extent[3];
} cuda_copy_node;

typedef struct cuda_edge {
  unsigned char from_port, to_port, type, reserved[5];
} cuda_edge;

/* X(name, the suffix of its symbol, parameters). Every driver since CUDA 11.8 has them all. */
#define CUDA_FUNCTIONS(X)                                                                         \
  X(cuInit, , (unsigned flags))                                                                   \
  X(cuDriverGetVersion, , (int *version))                                                         \
  X(cuGetErrorName, , (cuda_result error, const char **name))                                     \
  X(cuGetErrorString, , (cuda_result error, const char **description))                            \
  X(cuDeviceGetCount, , (int *count))                                                             \
  X(cuDeviceGet, , (int *gpu, int ordinal))                                                       \
  X(cuDeviceGetName, , (char *name, int capacity, int gpu))                                       \
  X(cuDeviceGetAttribute, , (int *value, int attribute, int gpu))                                 \
  X(cuDeviceTotalMem, _v2, (size_t * size_bytes, int gpu))                                        \
  X(cuDevicePrimaryCtxRetain, , (void **context, int gpu))                                        \
  X(cuCtxPushCurrent, _v2, (void *context))                                                       \
  X(cuCtxPopCurrent, _v2, (void **context))                                                       \
  X(cuCtxSynchronize, , (void))                                                                   \
  X(cuModuleLoadData, , (void **module, const void *image))                                       \
  X(cuModuleUnload, , (void *module))                                                             \
  X(cuModuleGetFunction, , (void **kernel, void *module, const char *name))                       \
  X(cuFuncSetAttribute, , (void *kernel, int attribute, int value))                               \
  X(cuMemAlloc, _v2, (void **address, size_t size_bytes))                                         \
  X(cuMemFree, _v2, (void *address))                                                              \
  X(cuMemHostAlloc, , (void **address, size_t size_bytes, unsigned flags))                        \
  X(cuMemFreeHost, , (void *address))                                                             \
  X(cuMemcpyAsync, , (void *to, const void *from, size_t size_bytes, void *stream))               \
  X(cuMemcpyHtoDAsync, _v2, (void *to, const void *from, size_t size_bytes, void *stream))        \
  X(cuMemcpyDtoHAsync, _v2, (void *to, const void *from, size_t size_bytes, void *stream))        \
  X(cuMemcpyDtoDAsync, _v2, (void *to, const void *from, size_t size_bytes, void *stream))        \
  X(cuMemsetD8Async, , (void *to, unsigned char value, size_t size_bytes, void *stream))          \
  X(cuLaunchKernelEx, , (const cuda_launch *how, void *kernel, void **parameters, void **extra))  \
  X(cuStreamCreate, , (void **stream, unsigned flags))                                            \
  X(cuStreamDestroy, _v2, (void *stream))                                                         \
  X(cuStreamSynchronize, , (void *stream))                                                        \
  X(cuStreamBeginCapture, _v2, (void *stream, int mode))                                          \
  X(cuStreamEndCapture, , (void *stream, void **graph))                                           \
  X(cuGraphCreate, , (void **graph, unsigned flags))                                              \
  X(cuGraphAddKernelNode, ,                                                                       \
    (void **node, void *graph, void *const *after, size_t count, const cuda_kernel_node *what))   \
  X(cuGraphAddMemcpyNode, ,                                                                       \
    (void **node, void *graph, void *const *after, size_t count, const cuda_copy_node *what,      \
     void *context))                                                                              \
  X(cuGraphKernelNodeSetAttribute, , (void *node, int which, const unsigned *values))             \
  X(cuGraphExecKernelNodeSetParams, , (void *instance, void *node, const cuda_kernel_node *what)) \
  X(cuGraphExecMemcpyNodeSetParams, ,                                                             \
    (void *instance, void *node, const cuda_copy_node *what, void *context))                      \
  X(cuGraphInstantiateWithFlags, , (void **instance, void *graph, unsigned long long flags))      \
  X(cuGraphDestroy, , (void *graph))                                                              \
  X(cuGraphLaunch, , (void *instance, void *stream))                                              \
  X(cuGraphExecDestroy, , (void *instance))                                                       \
  X(cuEventCreate, , (void **event, unsigned flags))                                              \
  X(cuEventDestroy, _v2, (void *event))                                                           \
  X(cuEventRecord, , (void *event, void *stream))                                                 \
  X(cuEventSynchronize, , (void *event))                                                          \
  X(cuEventElapsedTime, , (float *milliseconds, void *start, void *end))

typedef struct cuda_map {
  _Alignas(64) uint64_t opaque[16];
} cuda_map;

/* Came with CUDA 12, as did the kernels that need it. */
#define CUDA_MAP_ENCODER "cuTensorMapEncodeTiled"
typedef cuda_result cuda_map_encoder(cuda_map *map, int type, unsigned rank, void *address,
                                     const uint64_t *extents, const uint64_t *strides_bytes,
                                     const unsigned *box, const unsigned *steps, int interleave,
                                     int swizzle, int promotion, int fill);

/* Came with CUDA 12.3. */
#define CUDA_EDGE_ADDER "cuGraphAddDependencies_v2"
typedef cuda_result cuda_edge_adder(void *graph, void *const *from, void *const *to,
                                    const cuda_edge *edges, size_t count);

typedef struct cuda_api {
#define X(name, suffix, parameters) cuda_result(*name) parameters;
  CUDA_FUNCTIONS(X)
#undef X
  cuda_map_encoder *encode_map; /* NULL in an older driver */
  cuda_edge_adder *add_edges;   /* likewise */
} cuda_api;

/* ---- A kernel's parameters */

enum { CUDA_MOST_PARAMETERS = 4096 / 8 };
enum { CUDA_MOST_MAPS = 8, CUDA_MAP_NUMBERS = 6, CUDA_MAP_SHEET_BYTES = 16 };

/* The arguments that describe a tensor map. Lengths count elements. */
typedef struct cuda_map_numbers {
  int64_t buffer; /* which argument holds its address */
  int64_t element_bytes, length, lines, pitch, box_lines;
} cuda_map_numbers;

/* Points `parameters` at arguments of 8 bytes each. The last of those describe `map_count` maps,
 * which are made in `maps`. A map holds its buffer's address, so it is out of date once that moves.
 * Its third axis steps through the whole buffer, which lets a kernel start a sheet anywhere. */
static inline cuda_result cuda_gather_parameters(const cuda_api *api, void *arguments, int count,
                                                 int map_count, cuda_map *maps, void **parameters) {
  int64_t *words = arguments;
  int plain_count = count - map_count * CUDA_MAP_NUMBERS;
  for (int i = 0; i < plain_count; i++) parameters[i] = &words[i];
  cuda_result result = map_count && !api->encode_map ? CUDA_NOT_SUPPORTED : CUDA_OK;
  for (int i = 0; i < map_count && result == CUDA_OK; i++) {
    cuda_map_numbers of;
    void *address;
    memcpy(&of, &words[plain_count + i * CUDA_MAP_NUMBERS], sizeof of);
    memcpy(&address, &words[of.buffer], sizeof address);
    uint64_t extents[] = {(uint64_t)of.length, (uint64_t)of.lines, INT32_MAX};
    uint64_t strides_bytes[] = {(uint64_t)(of.pitch * of.element_bytes), CUDA_MAP_SHEET_BYTES};
    unsigned box[] = {(unsigned)(128 / of.element_bytes), (unsigned)of.box_lines, 1};
    unsigned steps[] = {1, 1, 1};
    parameters[plain_count + i] = &maps[i];
    result = api->encode_map(&maps[i], of.element_bytes == 2 ? CUDA_MAP_U16 : CUDA_MAP_U32, 3,
                             address, extents, strides_bytes, box, steps, 0, CUDA_MAP_SWIZZLE_128,
                             CUDA_MAP_PROMOTE_128, 0);
  }
  return result;
}

#endif
