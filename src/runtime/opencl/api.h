/* The part of OpenCL 1.2 that Tenter uses. It is declared here and found at run time, so that
 * building needs no SDK. Handles are plain pointers. */
#ifndef TENTER_RUNTIME_OPENCL_API_H
#define TENTER_RUNTIME_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef int opencl_result;

/* X(our name, Khronos's, value) */
#define OPENCL_CONSTANTS(X)                                          \
  X(OPENCL_OK, CL_SUCCESS, 0)                                        \
  X(OPENCL_NO_DEVICE_MEMORY, CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)   \
  X(OPENCL_NO_HOST_MEMORY, CL_OUT_OF_HOST_MEMORY, -6)                \
  X(OPENCL_BUILD_FAILED, CL_BUILD_PROGRAM_FAILURE, -11)              \
  X(OPENCL_TYPE, CL_DEVICE_TYPE, 0x1000)                             \
  X(OPENCL_CPU, CL_DEVICE_TYPE_CPU, 2)                               \
  X(OPENCL_GPU, CL_DEVICE_TYPE_GPU, 4)                               \
  X(OPENCL_ACCELERATOR, CL_DEVICE_TYPE_ACCELERATOR, 8)               \
  X(OPENCL_PROCESSORS, CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)          \
  X(OPENCL_LARGEST_BUFFER, CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)     \
  X(OPENCL_FLOAT_TRAITS, CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)         \
  X(OPENCL_EXACT_DIVISION, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) \
  X(OPENCL_MEMORY_BYTES, CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)          \
  X(OPENCL_LOCAL_BYTES, CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)            \
  X(OPENCL_NAME, CL_DEVICE_NAME, 0x102B)                             \
  X(OPENCL_EXTENSIONS, CL_DEVICE_EXTENSIONS, 0x1030)                 \
  X(OPENCL_READ_WRITE, CL_MEM_READ_WRITE, 1)                         \
  X(OPENCL_OUT_OF_ORDER, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)  \
  X(OPENCL_PROFILING, CL_QUEUE_PROFILING_ENABLE, 2)                  \
  X(OPENCL_BUILD_LOG, CL_PROGRAM_BUILD_LOG, 0x1183)                  \
  X(OPENCL_PARAMETER_COUNT, CL_KERNEL_NUM_ARGS, 0x1191)              \
  X(OPENCL_START_TIME, CL_PROFILING_COMMAND_START, 0x1282)           \
  X(OPENCL_END_TIME, CL_PROFILING_COMMAND_END, 0x1283)

enum {
#define X(name, theirs, value) name = (value),
  OPENCL_CONSTANTS(X)
#undef X
};

#define OPENCL_ANSWER unsigned question, size_t capacity, void *answer, size_t *size_bytes
#define OPENCL_EVENTS unsigned awaited_count, void *const *awaited, void **event

/* X(result, name, parameters) */
#define OPENCL_FUNCTIONS(X)                                                                        \
  X(int, clGetPlatformIDs, (unsigned capacity, void **platforms, unsigned *count))                 \
  X(int, clGetDeviceIDs,                                                                           \
    (void *platform, uint64_t types, unsigned capacity, void **devices, unsigned *count))          \
  X(int, clGetDeviceInfo, (void *device, OPENCL_ANSWER))                                           \
  X(void *, clCreateContext,                                                                       \
    (const void *traits, unsigned count, void *const *devices, void *notify, void *user, int *))   \
  X(void *, clCreateProgramWithSource,                                                             \
    (void *context, unsigned count, const char **sources, const size_t *lengths, int *))           \
  X(int, clBuildProgram,                                                                           \
    (void *program, unsigned count, void *const *devices, const char *flags, void *notify,         \
     void *user))                                                                                  \
  X(int, clGetProgramBuildInfo, (void *program, void *device, OPENCL_ANSWER))                      \
  X(int, clReleaseProgram, (void *program))                                                        \
  X(void *, clCreateKernel, (void *program, const char *name, int *))                              \
  X(int, clGetKernelInfo, (void *kernel, OPENCL_ANSWER))                                           \
  X(int, clSetKernelArg, (void *kernel, unsigned place, size_t size_bytes, const void *bytes))     \
  X(int, clReleaseKernel, (void *kernel))                                                          \
  X(void *, clCreateBuffer, (void *context, uint64_t flags, size_t size_bytes, void *host, int *)) \
  X(int, clReleaseMemObject, (void *buffer))                                                       \
  X(void *, clCreateCommandQueue, (void *context, void *device, uint64_t traits, int *))           \
  X(int, clFinish, (void *queue))                                                                  \
  X(int, clReleaseCommandQueue, (void *queue))                                                     \
  X(int, clEnqueueNDRangeKernel,                                                                   \
    (void *queue, void *kernel, unsigned rank, const size_t *first, const size_t *items,           \
     const size_t *group_items, OPENCL_EVENTS))                                                    \
  X(int, clEnqueueReadBuffer,                                                                      \
    (void *queue, void *from, unsigned waits, size_t offset, size_t size_bytes, void *to,          \
     OPENCL_EVENTS))                                                                               \
  X(int, clEnqueueWriteBuffer,                                                                     \
    (void *queue, void *to, unsigned waits, size_t offset, size_t size_bytes, const void *from,    \
     OPENCL_EVENTS))                                                                               \
  X(int, clEnqueueCopyBuffer,                                                                      \
    (void *queue, void *from, void *to, size_t from_offset, size_t to_offset, size_t size_bytes,   \
     OPENCL_EVENTS))                                                                               \
  X(int, clEnqueueFillBuffer,                                                                      \
    (void *queue, void *to, const void *pattern, size_t pattern_bytes, size_t offset,              \
     size_t size_bytes, OPENCL_EVENTS))                                                            \
  X(int, clEnqueueBarrierWithWaitList, (void *queue, OPENCL_EVENTS))                               \
  X(int, clGetEventProfilingInfo, (void *event, OPENCL_ANSWER))                                    \
  X(int, clReleaseEvent, (void *event))

typedef struct opencl_api {
#define X(result, name, parameters) result(*name) parameters;
  OPENCL_FUNCTIONS(X)
#undef X
} opencl_api;

#endif
