/* Ordering, in the words that the schedule, the lowered IR and the runtime share. */
#ifndef TENTER_BASE_SYNC_H
#define TENTER_BASE_SYNC_H

#include <stddef.h>

typedef enum sync_kind {
  SYNC_BARRIER, /* everything in the scope waits until all earlier work is done */
  SYNC_FENCE,   /* earlier writes become visible in the scope before later ones; nothing waits */
  SYNC_EVENT,   /* marks a point in the device's queue, for a host callback to wait for */
} sync_kind;

typedef enum sync_scope {
  SCOPE_WARP,
  SCOPE_BLOCK,
  SCOPE_DEVICE,
  SCOPE_SYSTEM, /* the device and the host */
} sync_scope;

typedef struct synchronisation {
  sync_kind kind;
  sync_scope scope;
} synchronisation;

/* How the blocks of a launch stand to each other, and to the launch before. */
typedef struct launch_order {
  int cluster;       /* if above 1, so many neighbouring blocks run at once and can meet */
  bool starts_early; /* the kernel itself waits for the earlier ones to end */
} launch_order;

/* Called on the running thread, once the device has passed the latest event, if there is one. */
typedef struct host_callback {
  const char *name;
  void (*call)(const void *bytes, size_t size_bytes);
  const void *bytes;
  size_t size_bytes;
} host_callback;

static inline const char *sync_kind_name(sync_kind kind) {
  return (const char *[]){"barrier", "fence", "event"}[kind];
}

static inline const char *sync_scope_name(sync_scope scope) {
  return (const char *[]){"warp", "block", "device", "system"}[scope];
}

#endif
