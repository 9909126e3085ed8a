/* The part of MPI that Tenter uses, found at run time so that building needs no MPI.
 *
 * There are two ABIs. Open MPI's handles are the addresses of its symbols. MPICH's, which Intel
 * MPI, MVAPICH and Cray's share, are fixed ints. Either is passed as a whole word on 64-bit
 * systems, and on little-endian ones can be written into a zeroed word. */
#ifndef TENTER_RUNTIME_WORLD_MPI_H
#define TENTER_RUNTIME_WORLD_MPI_H

#include <stdint.h>

#include "base/options.h"

typedef intptr_t mpi_handle;

/* X(our name, Open MPI's symbol, MPICH's value) */
#define MPI_HANDLES(X)                                 \
  X(comm_world, ompi_mpi_comm_world, 0x44000000)       \
  X(info_null, ompi_mpi_info_null, 0x1c000000)         \
  X(errors_return, ompi_mpi_errors_return, 0x54000001) \
  X(max, ompi_mpi_op_max, 0x58000001)                  \
  X(min, ompi_mpi_op_min, 0x58000002)                  \
  X(sum, ompi_mpi_op_sum, 0x58000003)                  \
  X(i32, ompi_mpi_int32_t, 0x4c000439)                 \
  X(i64, ompi_mpi_int64_t, 0x4c00083a)                 \
  X(u8, ompi_mpi_uint8_t, 0x4c00013b)                  \
  X(u16, ompi_mpi_uint16_t, 0x4c00023c)                \
  X(u32, ompi_mpi_uint32_t, 0x4c00043d)                \
  X(u64, ompi_mpi_uint64_t, 0x4c00083e)                \
  X(f32, ompi_mpi_float, 0x4c00040a)                   \
  X(f64, ompi_mpi_double, 0x4c00080b)

#define MPI_REDUCTION                                                                      \
  (const void *from, void *to, int count, mpi_handle type, mpi_handle by, mpi_handle comm, \
   mpi_handle *request)

/* X(name after MPI_, parameters). All are in MPI 3.0, and return 0 or an error code. */
#define MPI_FUNCTIONS(X)                                                                       \
  X(Initialized, (int *answer))                                                                \
  X(Finalized, (int *answer))                                                                  \
  X(Init_thread, (int *argc, char ***argv, int required, int *provided))                       \
  X(Query_thread, (int *provided))                                                             \
  X(Finalize, (void))                                                                          \
  X(Error_string, (int error, char *description, int *length))                                 \
  X(Comm_dup, (mpi_handle comm, mpi_handle * copy))                                            \
  X(Comm_split_type, (mpi_handle comm, int type, int key, mpi_handle info, mpi_handle *part))  \
  X(Comm_set_errhandler, (mpi_handle comm, mpi_handle handler))                                \
  X(Comm_rank, (mpi_handle comm, int *rank))                                                   \
  X(Comm_size, (mpi_handle comm, int *size))                                                   \
  X(Allgather, (const void *from, int count, mpi_handle type, void *to, int to_count,          \
                mpi_handle to_type, mpi_handle comm))                                          \
  X(Iallreduce, MPI_REDUCTION)                                                                 \
  X(Ireduce_scatter_block, MPI_REDUCTION)                                                      \
  X(Iallgather, (const void *from, int count, mpi_handle type, void *to, int to_count,         \
                 mpi_handle to_type, mpi_handle comm, mpi_handle *request))                    \
  X(Ibcast,                                                                                    \
    (void *bytes, int count, mpi_handle type, int root, mpi_handle comm, mpi_handle *request)) \
  X(Test, (mpi_handle * request, int *is_done, void *status))

enum { MPI_SERIALIZED = 2 }; /* any thread may call, one at a time */

typedef struct mpi_api {
#define X(name, parameters) int(*name) parameters;
  MPI_FUNCTIONS(X)
#undef X
#define X(name, symbol, value) mpi_handle name;
  MPI_HANDLES(X)
#undef X
  const void *in_place;
  int shared_memory; /* the type of a split */
} mpi_api;

/* What the environment says of the launcher that started this process. */
typedef struct launcher {
  const char *variable; /* the one that told; NULL if there is no launcher */
  int size;             /* 0 if it does not say */
  bool is_open_mpi;     /* as far as can be told */
} launcher;

launcher find_launcher(void);

/* The MPI of option `mpi`, or the one that the process has, or the one that suits the launcher. It
 * is never unloaded. */
mpi_api mpi_load(const options *settings, launcher starter);

/* Raises unless `result` is 0. `doing` completes "MPI failed to". */
void mpi_check(const mpi_api *api, int result, const char *doing);

#endif
