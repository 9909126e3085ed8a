/* The inside of a workspace: a queue, and two blocks of memory that only grow. */
#ifndef TENTER_RUNTIME_WORKSPACE_H
#define TENTER_RUNTIME_WORKSPACE_H

#include "runtime/driver.h"

typedef struct block {
  arena *memory;
  char *bytes;
  int64_t size_bytes;
} block;

struct workspace {
  const device *on;
  void *queue;
  block blocks[2];    /* by memory_kind */
  block lent;         /* former outputs, which the last run took as inputs */
  int64_t generation; /* changes whenever a block moves */
};

/* The block, of at least this size. The thread must be inside the device. */
char *workspace_reserve(workspace *space, memory_kind kind, int64_t size_bytes);

/* A run must not write over the outputs of the last one if they are its inputs. */
void workspace_protect(workspace *space, const void *const *inputs, int count);

/* From watched_run.c: the command's line in the driver's trace. */
void trace_command(logger log, const command *next);

#endif
