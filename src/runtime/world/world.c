#include "runtime/world/world.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/processors.h"
#include "runtime/world/courier.h"
#include "runtime/world/timeline.h"

static struct {
  pthread_mutex_t joining;
  atomic_bool is_joined; /* what follows is then known */
  failure refusal;       /* why MPI, once started, could not be used */
  mpi_api api;
  standing place;
  int local_rank;
  int sharers;             /* the ranks that may run on this one's processors, itself too */
  int64_t shared_failures; /* the meetings at which every rank has raised */
} world = {.joining = PTHREAD_MUTEX_INITIALIZER};

standing world_standing(void) {
  return world.is_joined ? world.place : (standing){0};
}

int world_local_rank(void) {
  return world.is_joined ? world.local_rank : 0;
}

int world_processors(void) {
  return (int)larger(1, usable_processors() / (world.is_joined ? world.sharers : 1));
}

/* ---- Agreement */

static void find_greatest(int64_t *numbers, int count) {
  courier_deliver((message){{ALL_REDUCE, ALU_MAX, 0}, TN_I64, numbers, numbers, .count = count});
}

static void broadcast_bytes(void *bytes, size_t size_bytes, int root) {
  courier_deliver(
      (message){{BROADCAST, ALU_ADD, root}, TN_U8, bytes, bytes, .count = (int)size_bytes});
}

/* Of a line, in a message. */
enum { MOST_SHOWN = 400 };

static void show_line(char shown[MOST_SHOWN], const char *plan, int64_t place, int rank) {
  if (rank == world.place.rank) {
    while (place > 0 && plan[place - 1] != '\n') place--;
    const char *line = plan[place] ? plan + place : "nothing more";
    snprintf(shown, MOST_SHOWN, "%.*s", (int)strcspn(line, "\n"), line);
  }
  broadcast_bytes(shown, MOST_SHOWN, rank);
}

/* Rank 0's plan goes round in pieces, until some rank finds that its own departs from it. */
static _Noreturn void raise_disagreement(const char *plan) {
  int64_t size = world.place.size, length = (int64_t)strlen(plan), earliest = INT64_MIN;
  char piece[4096];
  for (int64_t start = 0; earliest == INT64_MIN; start += (int64_t)sizeof piece) {
    snprintf(piece, sizeof piece, "%s", plan + smaller(start, length));
    piece[sizeof piece - 1] = plan[smaller(start + (int64_t)sizeof piece - 1, length)];
    broadcast_bytes(piece, sizeof piece, 0);
    for (int64_t at = start; at <= length && at < start + (int64_t)sizeof piece; at++) {
      if (plan[at] != piece[at - start])
        earliest = larger(earliest, -(at * size + world.place.rank));
    }
    find_greatest(&earliest, 1);
  }
  int other = (int)(-earliest % size);
  char lines[2][MOST_SHOWN] = {""};
  show_line(lines[0], plan, -earliest / size, 0);
  show_line(lines[1], plan, -earliest / size, other);
  raise_error(TN_ERROR_ARGUMENT, "the ranks disagree: rank 0 has %s, where rank %d has %s",
              lines[0], other, lines[1]);
}

/* Every meeting is the same collective, whatever each rank came for. */
static void meet(const char *plan, failure *own) {
  int64_t sign = (int64_t)digest_add((digest){0}, plan, strlen(plan)).low;
  bool has_failed = own->status != TN_OK;
  int64_t greatest[] = {sign, ~sign, has_failed ? world.place.size - world.place.rank : 0};
  find_greatest(greatest, COUNT_OF(greatest));
  if (greatest[2] == 0 && greatest[0] == ~greatest[1]) return;
  world.shared_failures++;
  if (greatest[2] > 0) {
    int first = world.place.size - (int)greatest[2];
    broadcast_bytes(own, sizeof *own, first);
    raise_within(own, "rank %d", first);
  }
  raise_disagreement(plan);
}

void world_agree(const char *plan) {
  if (world.is_joined) meet(plan, &(failure){0});
}

void world_attempt(void (*body)(void *state), void *state) {
  failure caught = {0};
  int64_t shared_before = world.shared_failures;
  tn_status status = attempt(body, state, &caught);
  bool is_news = world.is_joined && courier_is_running() && world.shared_failures == shared_before;
  if (status != TN_OK && !is_news) raise_again(&caught);
  if (world.is_joined) meet("an outcome to report", &caught);
}

int world_count(collective how, int64_t sent_count) {
  int64_t count = how.kind == REDUCE_SCATTER ? sent_count / world.place.size : sent_count;
  if (sent_count <= INT32_MAX) return (int)count;
  raise_error(TN_ERROR_UNSUPPORTED, "%s: MPI takes up to %d elements at once, not %" PRId64,
              collective_name(how.kind), INT32_MAX, sent_count);
}

void world_exchange(collective how, const tn_array *sent, void *got) {
  char plan[MOST_SHOWN];
  int length = snprintf(plan, sizeof plan, "%s (%s, root %d) of %s", collective_name(how.kind),
                        alu_ops[how.by].name, how.root, tn_dtype_name(sent->dtype));
  int64_t count = 1;
  for (int axis = 0; axis < sent->rank; axis++) {
    length += snprintf(plan + length, sizeof plan - (size_t)length, " %" PRId64, sent->shape[axis]);
    count *= sent->shape[axis];
  }
  world_agree(plan);
  if (how.kind == BROADCAST) memcpy(got, sent->data, (size_t)count * dtype_bytes(sent->dtype));
  courier_deliver((message){how, sent->dtype, sent->data, got, .count = world_count(how, count)});
}

/* ---- Joining and leaving */

static void agree_to_end(void *unused) {
  (void)unused;
  world_agree("come to its end");
}

static bool mpi_has_ended(void) {
  int has_ended = 0;
  world.api.Finalized(&has_ended);
  return has_ended;
}

/* A rank that ends early answers the others until they have all been told. One that failed amid its
 * collectives does not finalise, which has the launcher end the job. */
static void leave(void) {
  failure caught;
  while (courier_is_idle() && !mpi_has_ended()) {
    if (attempt(agree_to_end, NULL, &caught) != TN_OK) continue;
    courier_stop();
    world.api.Finalize();
  }
}

static void find_neighbours(mpi_handle comm, arena *scratch) {
  const mpi_api *api = &world.api;
  const char *doing = "find the ranks on this machine";
  mpi_handle local = 0;
  int count = 0;
  mpi_check(api, api->Comm_split_type(comm, api->shared_memory, 0, api->info_null, &local), doing);
  mpi_check(api, api->Comm_rank(local, &world.local_rank), doing);
  mpi_check(api, api->Comm_size(local, &count), doing);
  cpu_set_t own, *all = NEW_ARRAY(scratch, cpu_set_t, count);
  if (sched_getaffinity(0, sizeof own, &own) != 0) memset(&own, 0xff, sizeof own);
  mpi_check(api, api->Allgather(&own, sizeof own, api->u8, all, sizeof own, api->u8, local), doing);
  for (int n = 0; n < count; n++) {
    CPU_AND(&all[n], &all[n], &own);
    world.sharers += CPU_COUNT(&all[n]) > 0;
  }
}

typedef struct entrance {
  const options *settings;
  launcher starter;
  arena *scratch;
  bool has_started_mpi;
} entrance;

static void enter_world(void *state) {
  entrance *job = state;
  const mpi_api *api = &world.api;
  job->scratch = arena_create();
  world.api = mpi_load(job->settings, job->starter);
  int was_started = 0, threading = 0;
  api->Initialized(&was_started);
  job->has_started_mpi = true;
  if (mpi_has_ended()) raise_error(TN_ERROR_DEVICE, "MPI has been finalised");
  mpi_check(api,
            was_started ? api->Query_thread(&threading)
                        : api->Init_thread(NULL, NULL, MPI_SERIALIZED, &threading),
            "start");
  if (threading < MPI_SERIALIZED) {
    raise_error(TN_ERROR_UNSUPPORTED, "MPI must be started with MPI_THREAD_SERIALIZED or more");
  }
  mpi_handle comm = 0;
  mpi_check(api, api->Comm_dup(api->comm_world, &comm), "make a communicator");
  mpi_check(api, api->Comm_set_errhandler(comm, api->errors_return), "make a communicator");
  mpi_check(api, api->Comm_rank(comm, &world.place.rank), "count the ranks");
  mpi_check(api, api->Comm_size(comm, &world.place.size), "count the ranks");
  if (job->starter.size > 1 && world.place.size == 1) {
    raise_error(TN_ERROR_DEVICE,
                "the launcher started %d ranks, but the MPI library finds this one alone; name the "
                "launcher's own library in TENTER_MPI",
                job->starter.size);
  }
  find_neighbours(comm, job->scratch);
  timeline_open(job->settings->timeline, world.place.rank, job->scratch);
  courier_start(api, comm);
  if (!was_started) atexit(leave);
  world.is_joined = true;
}

void world_join(const options *settings) {
  entrance job = {settings, .starter = find_launcher()};
  if (!job.starter.variable && !*settings->mpi) return;
  pthread_mutex_lock(&world.joining);
  failure caught = world.refusal;
  if (!world.is_joined && caught.status == TN_OK) attempt(enter_world, &job, &caught);
  if (job.has_started_mpi) world.refusal = caught;
  pthread_mutex_unlock(&world.joining);
  arena_destroy(job.scratch);
  if (caught.status != TN_OK) raise_again(&caught);
}
