/* The part of NCCL that Tenter uses, declared here and found at run time, as CUDA's driver is. */
#ifndef TENTER_RUNTIME_WORLD_NCCL_H
#define TENTER_RUNTIME_WORLD_NCCL_H

#include "runtime/cuda/api.h"

/* X(our name, NVIDIA's, value) */
#define NCCL_CONSTANTS(X)     \
  X(NCCL_OK, ncclSuccess, 0)  \
  X(NCCL_SUM, ncclSum, 0)     \
  X(NCCL_MAX, ncclMax, 2)     \
  X(NCCL_MIN, ncclMin, 3)     \
  X(NCCL_U8, ncclUint8, 1)    \
  X(NCCL_I32, ncclInt32, 2)   \
  X(NCCL_U32, ncclUint32, 3)  \
  X(NCCL_I64, ncclInt64, 4)   \
  X(NCCL_U64, ncclUint64, 5)  \
  X(NCCL_F32, ncclFloat32, 7) \
  X(NCCL_F64, ncclFloat64, 8)

enum {
#define X(name, theirs, value) name = value,
  NCCL_CONSTANTS(X)
#undef X
};

typedef struct nccl_id {
  char bytes[128];
} nccl_id;

#define NCCL_REDUCTION \
  (const void *from, void *to, size_t count, int type, int by, void *comm, void *stream)

/* X(name, parameters). Each returns an int. NCCL has had them all since 2.4. */
#define NCCL_FUNCTIONS(X)                                                                          \
  X(ncclGetUniqueId, (nccl_id * id))                                                               \
  X(ncclCommInitRank, (void **comm, int size, nccl_id id, int rank))                               \
  X(ncclCommGetAsyncError, (void *comm, int *error))                                               \
  X(ncclCommAbort, (void *comm))                                                                   \
  X(ncclGroupStart, (void))                                                                        \
  X(ncclGroupEnd, (void))                                                                          \
  X(ncclAllReduce, NCCL_REDUCTION)                                                                 \
  X(ncclReduceScatter, NCCL_REDUCTION)                                                             \
  X(ncclAllGather, (const void *from, void *to, size_t count, int type, void *comm, void *stream)) \
  X(ncclBroadcast,                                                                                 \
    (const void *from, void *to, size_t count, int type, int root, void *comm, void *stream))

/* Likewise, what only collectives need of CUDA's driver. */
#define NCCL_DRIVER_FUNCTIONS(X)                                    \
  X(cuStreamWaitEvent, (void *stream, void *event, unsigned flags)) \
  X(cuStreamQuery, (void *stream))

enum { NCCL_STREAM_NOT_READY = 600 }; /* CUDA_ERROR_NOT_READY */

typedef struct nccl_api {
#define X(name, parameters) int(*name) parameters;
  NCCL_FUNCTIONS(X)
  NCCL_DRIVER_FUNCTIONS(X)
#undef X
  const char *(*ncclGetErrorString)(int error);
} nccl_api;

#endif
