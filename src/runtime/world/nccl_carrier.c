/* Exchanges in CUDA memory. The kernels go on one stream and NCCL on another, with events between
 * them, so the host waits for neither until the run ends. A bucket is one of NCCL's groups. */
#include <dlfcn.h>
#include <sched.h>

#include "runtime/cuda/cuda.h"
#include "runtime/world/carrier.h"
#include "runtime/world/nccl.h"
#include "runtime/world/world.h"

/* A process is one rank on one GPU, so it has one communicator, which lasts as long as it does. */
static struct {
  nccl_api api;
  void *comm;
  void *kernel_stream, *stream;
} nccl;

typedef struct line {
  arena *memory;
  const cuda_device *gpu;
} line;

/* `doing` completes "NCCL failed to". */
static void nccl_check(int result, const char *doing) {
  if (result == NCCL_OK) return;
  raise_error(TN_ERROR_DEVICE, "NCCL failed to %s: %s (error %d); NCCL_DEBUG=WARN says more", doing,
              nccl.api.ncclGetErrorString(result), result);
}

/* ---- Opening */

static void *find_function(const char *library_name, const char *name) {
  void *library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void *function = library ? dlsym(library, name) : NULL;
  if (function) return function;
  raise_error(TN_ERROR_DEVICE,
              "collectives on a GPU need NCCL (%s); install it, or add its folder to "
              "LD_LIBRARY_PATH",
              dlerror());
}

typedef struct opening {
  const cuda_api *cuda;
  nccl_id id;
  void *comm;
} opening;

static void load(void *state) {
  opening *job = state;
#define FIND(library, name) \
  nccl.api.name = (__typeof__(nccl.api.name))find_function(library, #name);
#define X(name, parameters) FIND("libnccl.so.2", name)
  NCCL_FUNCTIONS(X)
  X(ncclGetErrorString, )
#undef X
#define X(name, parameters) FIND("libcuda.so.1", name)
  NCCL_DRIVER_FUNCTIONS(X)
#undef X
#undef FIND
  void **streams[] = {&nccl.kernel_stream, &nccl.stream};
  for (int i = 0; i < COUNT_OF(streams); i++) {
    if (*streams[i]) continue;
    cuda_check(job->cuda, job->cuda->cuStreamCreate(streams[i], CUDA_NON_BLOCKING),
               "create a stream");
  }
  if (world_standing().rank == 0) nccl_check(nccl.api.ncclGetUniqueId(&job->id), "start");
}

/* NCCL takes the GPU from the current context. */
static void connect_ranks(void *state) {
  opening *job = state;
  standing place = world_standing();
  nccl_check(nccl.api.ncclCommInitRank(&job->comm, place.size, job->id, place.rank),
             "connect the ranks, each of which needs a GPU of its own");
}

static void *open_line(arena *memory, const device *on) {
  const cuda_device *gpu = on->context;
  if (!nccl.comm) {
    opening job = {.cuda = &gpu->api};
    world_attempt(load, &job);
    nccl_id own = job.id;
    world_exchange((collective){BROADCAST, ALU_ADD, 0},
                   &(tn_array){TN_U8, 1, (const int64_t[]){sizeof own}, &own}, &job.id);
    world_attempt(connect_ranks, &job);
    nccl.comm = job.comm;
  }
  return arena_copy(memory, &(line){memory, gpu}, sizeof(line));
}

static void *const *kernel_stream(void *state) {
  (void)state;
  return &nccl.kernel_stream;
}

/* ---- Running */

static void record(const line *own, moment *now, void *stream) {
  const cuda_api *cuda = &own->gpu->api;
  if (!now->event) {
    void **event = cuda_own(own->memory, own->gpu, cuda->cuEventDestroy);
    cuda_check(cuda, cuda->cuEventCreate(event, 0), "create an event");
    now->event = *event;
  }
  cuda_check(cuda, cuda->cuEventRecord(now->event, stream), "record an event");
}

static void follow(const line *own, void *stream, const moment *earlier) {
  cuda_check(&own->gpu->api, nccl.api.cuStreamWaitEvent(stream, earlier->event, 0),
             "order the streams");
}

static void mark(void *state, moment *now) {
  record(state, now, nccl.kernel_stream);
}

static int reduced_type(tn_dtype dtype) {
  bool is_long = dtype_bytes(dtype) == 8;
  if (dtype_is(dtype, FLOATING)) return is_long ? NCCL_F64 : NCCL_F32;
  if (dtype_is(dtype, SIGNED)) return is_long ? NCCL_I64 : NCCL_I32;
  return is_long ? NCCL_U64 : NCCL_U32;
}

/* What is only moved goes as bytes. */
static int send_parcel(const exchange *what, const parcel *next) {
  const nccl_api *api = &nccl.api;
  const void *from = next->from.address;
  void *to = next->to.address;
  size_t count = (size_t)next->count, size_bytes = count * dtype_bytes(what->dtype);
  int type = reduced_type(what->dtype);
  int by = what->how.by == ALU_MAX ? NCCL_MAX : what->how.by == ALU_MIN ? NCCL_MIN : NCCL_SUM;
  switch (what->how.kind) {
    case ALL_REDUCE: return api->ncclAllReduce(from, to, count, type, by, nccl.comm, nccl.stream);
    case ALL_GATHER:
      return api->ncclAllGather(from, to, size_bytes, NCCL_U8, nccl.comm, nccl.stream);
    case REDUCE_SCATTER:
      return api->ncclReduceScatter(from, to, count / world_standing().size, type, by, nccl.comm,
                                    nccl.stream);
    case BROADCAST: break;
  }
  return api->ncclBroadcast(from, to, size_bytes, NCCL_U8, what->how.root, nccl.comm, nccl.stream);
}

/* A group is ended even after a failure, and reaches the stream only then. */
static void start(void *state, shipment *cargo) {
  mark(state, &cargo->started);
  follow(state, nccl.stream, &cargo->started);
  nccl_check(nccl.api.ncclGroupStart(), "begin a bucket");
  int result = NCCL_OK;
  for (int n = 0; n < cargo->what->members.count && result == NCCL_OK; n++) {
    result = send_parcel(cargo->what, &cargo->parcels[n]);
  }
  int ended = nccl.api.ncclGroupEnd();
  nccl_check(result == NCCL_OK ? ended : result, "queue a collective");
  record(state, &cargo->landed, nccl.stream);
}

static void wait(void *state, shipment *cargo) {
  follow(state, nccl.kernel_stream, &cargo->landed);
}

/* A collective whose network has failed never ends, so the stream is polled and not waited for. */
static void finish(void *state) {
  const line *own = state;
  cuda_result result;
  while ((result = nccl.api.cuStreamQuery(nccl.kernel_stream)) == NCCL_STREAM_NOT_READY) {
    int error = NCCL_OK;
    nccl_check(nccl.api.ncclCommGetAsyncError(nccl.comm, &error), "report on a collective");
    if (error != NCCL_OK) nccl.api.ncclCommAbort(nccl.comm);
    nccl_check(error, "carry a collective");
    sched_yield();
  }
  cuda_check(&own->gpu->api, result, "run the kernels");
}

static void read_moment(void *state, const moment *first, moment *later) {
  const cuda_api *cuda = &((const line *)state)->gpu->api;
  float milliseconds = 0;
  cuda_check(cuda, cuda->cuEventElapsedTime(&milliseconds, first->event, later->event),
             "read a time");
  later->seconds = first->seconds + 1e-3 * milliseconds;
}

const carrier NCCL_CARRIER = {.open = open_line,
                              .stream = kernel_stream,
                              .start = start,
                              .wait = wait,
                              .mark = mark,
                              .finish = finish,
                              .read = read_moment};
