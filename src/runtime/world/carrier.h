/* What takes exchanges between the ranks, for one kind of memory: MPI for the host's, and NCCL for
 * CUDA's. Its functions raise, and are called inside the device. */
#ifndef TENTER_RUNTIME_WORLD_CARRIER_H
#define TENTER_RUNTIME_WORLD_CARRIER_H

#include "runtime/driver.h"

/* A point in a run. */
typedef struct moment {
  double seconds; /* by clock_seconds; on a GPU, once it is `read` */
  void *event;
} moment;

typedef struct parcel {
  argument from, to;
  int64_t count; /* of the elements that this rank gives */
} parcel;

/* An exchange with its sizes and addresses filled in. Only addresses change between runs. */
typedef struct shipment {
  const exchange *what;
  parcel *parcels; /* one for each member */
  moment started, landed;
  void *packing; /* the carrier's own */
} shipment;

/* Where the kernels run on the calling thread, `stream`, `finish` and `read` are NULL. */
typedef struct carrier {
  void (*prepare)(arena *memory, shipment *cargo); /* may be NULL */

  /* Every rank calls this at once. Returns the `line` of the calls below. */
  void *(*open)(arena *memory, const device *on);

  /* What the kernels' batches must have as their stream. */
  void *const *(*stream)(void *line);

  /* These take their places among the kernels. A wait need not hold up the host. */
  void (*start)(void *line, shipment *cargo);
  void (*wait)(void *line, shipment *cargo);
  void (*mark)(void *line, moment *now);

  /* Returns when all of the above is done. */
  void (*finish)(void *line);
  void (*read)(void *line, const moment *first, moment *later);
} carrier;

extern const carrier MPI_CARRIER, NCCL_CARRIER;

#endif
