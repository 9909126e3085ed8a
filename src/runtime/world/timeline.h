/* Option `timeline`: when this rank's kernels and collectives ran, in Chrome's trace format. The
 * file is whole after every run. */
#ifndef TENTER_RUNTIME_WORLD_TIMELINE_H
#define TENTER_RUNTIME_WORLD_TIMELINE_H

#include "base/text.h"

/* Does nothing for an empty path. */
void timeline_open(const char *path, int rank, arena *scratch);

/* Whether there is a file, and room for another run in it. */
bool timeline_is_open(void);

typedef enum track { TRACK_KERNELS = 1, TRACK_WAITS, TRACK_COLLECTIVES } track;

typedef struct timed_span {
  track on;
  const char *name;              /* needs no escapes */
  double start_seconds, seconds; /* by clock_seconds */
  int64_t size_bytes;
} timed_span;
typedef LIST(timed_span) timed_spans;

void timeline_add_run(timed_spans spans, arena *scratch);

#endif
