/* The job that this process is one rank of. MPI can be started only once, so this alone of the
 * library's state belongs to the process. One thread at a time may talk to the other ranks. */
#ifndef TENTER_RUNTIME_WORLD_WORLD_H
#define TENTER_RUNTIME_WORLD_WORLD_H

#include "base/collective.h"
#include "base/options.h"
#include "tenter/array.h"

/* Does nothing the second time, nor without a launcher or option `mpi`. */
void world_join(const options *settings);

standing world_standing(void);

/* Among the ranks on this machine; 0 if there is no job. */
int world_local_rank(void);

/* This rank's share of the processors that it may use. */
int world_processors(void);

/* Every rank says what it is about to do, in lines. Unless they all say the same, they all raise,
 * with the first line that differs. This goes before any other collective, so a rank that has
 * strayed or ended leaves none waiting. */
void world_agree(const char *plan);

/* Attempts body(state). If that fails on any rank, they all raise the first one's failure. The body
 * may have collectives of its own. */
void world_attempt(void (*body)(void *state), void *state);

/* One collective on host memory, with its agreement. */
void world_exchange(collective how, const tn_array *sent, void *got);

/* The elements of one rank, as MPI counts them. Raises if they are too many. */
int world_count(collective how, int64_t sent_count);

#endif
