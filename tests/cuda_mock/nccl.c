/* NCCL for the ranks on one machine, which meet in a mapped file. A collective is an operation on
 * its stream. Every other group runs at once, and the rest as late as can be: so a missing wait for
 * the kernels shows, and so does one for the collective. */
#include "runtime/world/nccl.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/collective.h"
#include "cuda_mock/mock.h"

#define X(name, parameters) EXPORTED int name parameters;
NCCL_FUNCTIONS(X)
NCCL_DRIVER_FUNCTIONS(X)
#undef X
EXPORTED const char *ncclGetErrorString(int error);

enum { SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum { MOST_RANKS = 4, MOST_BYTES = 1 << 20, MOST_GROUPED = 256 };

typedef struct meeting {
  atomic_int arrivals;
  int gpus[MOST_RANKS];
  _Alignas(8) char given[MOST_RANKS][MOST_BYTES];
} meeting;

typedef struct call {
  collective_kind kind;
  const char *from;
  char *to;
  size_t count;
  int type, by, root;
  void *stream;
} call;

static struct {
  meeting *place; /* which is also the communicator's handle */
  int rank, size, barriers;
  bool is_grouping;
  call grouped[MOST_GROUPED];
  int grouped_count, groups, queries;
} own;

static void wait_for_all_ranks(void) {
  own.place->arrivals++;
  for (own.barriers++; own.place->arrivals < own.barriers * own.size;) usleep(200);
}

/* ---- Communicators */

int ncclGetUniqueId(nccl_id *id) {
  const char *folder = getenv("TMPDIR");
  snprintf(id->bytes, sizeof id->bytes, "%s/nccl-XXXXXX", folder ? folder : "/tmp");
  int file = mkstemp(id->bytes);
  return file >= 0 && ftruncate(file, sizeof(meeting)) == 0 && close(file) == 0 ? NCCL_OK
                                                                                : SYSTEM_ERROR;
}

int ncclCommInitRank(void **comm, int size, nccl_id id, int rank) {
  if (!has_context() || own.is_grouping) return INVALID_USAGE;
  int file = open(id.bytes, O_RDWR);
  if (file < 0 || size > MOST_RANKS || rank < 0 || rank >= size) return INVALID_ARGUMENT;
  *comm = own.place = mmap(NULL, sizeof(meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  own.rank = rank;
  own.size = size;
  own.barriers = 0;
  own.place->gpus[rank] = opened_gpu();
  wait_for_all_ranks();
  unlink(id.bytes);
  unsigned taken = 0;
  for (int n = 0; n < size; n++) taken |= 1U << own.place->gpus[n];
  return __builtin_popcount(taken) == size ? NCCL_OK : INVALID_USAGE;
}

static bool network_fails(void) {
  return getenv("NCCL_MOCK_FAILS");
}

int ncclCommGetAsyncError(void *comm, int *error) {
  *error = network_fails() ? REMOTE_ERROR : NCCL_OK;
  return comm == own.place ? NCCL_OK : INVALID_ARGUMENT;
}

int ncclCommAbort(void *comm) {
  fputs("the mock's communicator is aborted\n", stderr);
  return comm == own.place ? NCCL_OK : INVALID_ARGUMENT;
}

const char *ncclGetErrorString(int error) {
  return error == REMOTE_ERROR ? "remote process exited" : "invalid usage";
}

/* ---- Collectives */

static size_t block_bytes(const call *of) {
  bool is_long = of->type == NCCL_I64 || of->type == NCCL_U64 || of->type == NCCL_F64;
  return of->count * (of->type == NCCL_U8 ? 1 : is_long ? 8 : 4);
}

static size_t given_bytes(const call *of) {
  return block_bytes(of) * (of->kind == REDUCE_SCATTER ? own.size : 1);
}

#define COMBINE(type)                                                                           \
  for (size_t i = 0; i < of->count; i++) {                                                      \
    type a = ((type *)of->to)[i], b = ((const type *)next)[i];                                  \
    ((type *)of->to)[i] = of->by == NCCL_SUM ? a + b : (of->by == NCCL_MAX) == (a > b) ? a : b; \
  }

static void combine(const call *of, const char *next) {
  switch (of->type) {
    case NCCL_I32: COMBINE(int32_t) break;
    case NCCL_U32: COMBINE(uint32_t) break;
    case NCCL_I64: COMBINE(int64_t) break;
    case NCCL_U64: COMBINE(uint64_t) break;
    case NCCL_F32: COMBINE(float) break;
    default: COMBINE(double) break;
  }
}

static cuda_result carry(const void *state) {
  const call *of = state;
  size_t size_bytes = block_bytes(of);
  memcpy(own.place->given[own.rank], of->from, given_bytes(of));
  wait_for_all_ranks();
  for (int n = 0; n < own.size; n++) {
    const char *next =
        own.place->given[n] + (of->kind == REDUCE_SCATTER ? own.rank * size_bytes : 0);
    if (of->kind == ALL_GATHER) {
      memcpy(of->to + n * size_bytes, next, size_bytes);
    } else if (n == of->root) {
      memcpy(of->to, next, size_bytes);
    } else if (of->kind != BROADCAST) {
      combine(of, next);
    }
  }
  wait_for_all_ranks();
  return CUDA_OK;
}

static int add_call(const void *comm, call added) {
  size_t got_bytes = block_bytes(&added) * (added.kind == ALL_GATHER ? own.size : 1);
  bool is_sound = comm == own.place && added.stream && given_bytes(&added) <= MOST_BYTES &&
                  space_of(added.from, given_bytes(&added)) == SPACE_DEVICE &&
                  space_of(added.to, got_bytes) == SPACE_DEVICE && added.root < own.size;
  if (!is_sound) return INVALID_ARGUMENT;
  if (!has_context() || !own.is_grouping || own.grouped_count == MOST_GROUPED) return INVALID_USAGE;
  own.grouped[own.grouped_count++] = added;
  return NCCL_OK;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int by, void *comm,
                  void *stream) {
  return add_call(comm, (call){ALL_REDUCE, from, to, count, type, by, 0, stream});
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int by, void *comm,
                      void *stream) {
  return add_call(comm, (call){REDUCE_SCATTER, from, to, count, type, by, 0, stream});
}

int ncclAllGather(const void *from, void *to, size_t count, int type, void *comm, void *stream) {
  return add_call(comm, (call){ALL_GATHER, from, to, count, type, 0, 0, stream});
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, void *comm,
                  void *stream) {
  return add_call(comm, (call){BROADCAST, from, to, count, type, 0, root, stream});
}

int ncclGroupStart(void) {
  own.is_grouping = true;
  own.grouped_count = 0;
  return NCCL_OK;
}

int ncclGroupEnd(void) {
  if (!own.is_grouping) return INVALID_USAGE;
  own.is_grouping = false;
  for (int n = 0; n < own.grouped_count; n++) {
    enqueue_call(own.grouped[n].stream, carry, &own.grouped[n], sizeof(call));
  }
  bool runs_now = own.grouped_count > 0 && own.groups++ % 2 == 1;
  return runs_now && cuStreamSynchronize(own.grouped[0].stream) != CUDA_OK ? SYSTEM_ERROR : NCCL_OK;
}

/* ---- What only collectives need of the driver */

static cuda_result await_event(const void *state) {
  return cuEventSynchronize(*(void *const *)state);
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
  if (flags) return refuse(MOCK_INVALID_VALUE, "the mock knows no flags");
  return enqueue_call(stream, await_event, (const void *)&event, sizeof event);
}

int cuStreamQuery(void *stream) {
  return network_fails() || own.queries++ % 2 == 0 ? NCCL_STREAM_NOT_READY
                                                   : cuStreamSynchronize(stream);
}
