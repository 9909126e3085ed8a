/* Collectives on host memory that go on while the caller computes. MPI moves data only inside its
 * calls, so a thread keeps making them for as long as anything is under way. */
#ifndef TENTER_RUNTIME_WORLD_COURIER_H
#define TENTER_RUNTIME_WORLD_COURIER_H

#include "base/collective.h"
#include "runtime/world/mpi.h"

typedef struct message {
  collective how;
  tn_dtype dtype;
  const void *from; /* may be `to` in an all-reduce; a broadcast uses only `to` */
  void *to;
  int count; /* of the elements that are one rank's */

  /* The courier's: */
  struct message *next;
  mpi_handle request;
  bool is_done;
  double done_seconds; /* by clock_seconds */
} message;

/* Once in a process. `api` must last. */
void courier_start(const mpi_api *api, mpi_handle comm);

/* Every rank posts the same messages in the same order. Each stays in its place until it has been
 * awaited, or the courier has stopped. */
void courier_post(message *posted);
void courier_await(const message *posted);

/* Both of the above. */
void courier_deliver(message wanted);

/* Forgets what is under way, and makes no more calls. Posting then raises. A failure does this. */
void courier_stop(void);
bool courier_is_running(void);

/* It is running, and nothing is under way. */
bool courier_is_idle(void);

#endif
