/* The memory behind evaluated tensors: counted, and pooled by size. */
#ifndef TENTER_EVAL_BACKING_H
#define TENTER_EVAL_BACKING_H

#include "graph/graph.h"
#include "runtime/runtime.h"
#include "tenter/tensor.h"

typedef struct backing backing;

enum { CLASSES_PER_OCTAVE = 8, SIZE_CLASSES = 64 * CLASSES_PER_OCTAVE };

/* A zeroed pool is an empty one of host memory. */
typedef struct pool {
  workspace *space; /* of the device whose memory it is */
  backing *idle[SIZE_CLASSES];
  int64_t idle_bytes, busy_bytes;
  bool may_have_readers; /* other libraries' queued work, of idle memory that was lent */
} pool;

struct backing {
  int references;
  void *bytes;
  int64_t size_bytes;
  pool *home;       /* NULL if the memory is the caller's */
  workspace *space; /* of the device whose memory it is; NULL for the host's */
  bool is_lent;     /* since it left the pool */
  backing *next_idle;
  arena *device_memory;
  tn_release_callback *release; /* of the caller's memory */
  void *user;
  weight frozen; /* what a trace takes it for, if it is a constant; else its name is NULL */
};

/* These return one reference, or raise. New memory has any content. */
backing *backing_allocate(pool *from, int64_t size_bytes);
backing *backing_wrap(const void *bytes, int64_t size_bytes, tn_release_callback *release,
                      void *user);

backing *backing_retain(backing *shared);
void backing_release(backing *held); /* accepts NULL */

/* Hands a reference to an arena, and returns the backing. */
backing *backing_held_by(arena *memory, backing *held);

void backing_clear(backing *cleared, arena *scratch);
void backing_write(backing *to, const void *host_bytes);
void backing_read(const backing *from, void *host_bytes);

/* A copy in a pool, which goes with `scratch` unless it is retained. */
backing *backing_copy(const backing *from, pool *to, arena *scratch);

/* The same backing if it is in the pool's kind of memory, else a copy that goes with `scratch`. */
backing *backing_within_reach(backing *from, pool *of, arena *scratch);

/* Frees what is idle. */
void pool_drain(pool *drained);

#endif
