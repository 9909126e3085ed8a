/* Runs a batch that has exchanges among its commands. It is cut at each start and wait into *legs*,
 * which the device's driver runs as it would any batch: so drivers know nothing of collectives. */
#ifndef TENTER_RUNTIME_WORLD_RELAY_H
#define TENTER_RUNTIME_WORLD_RELAY_H

#include "runtime/world/carrier.h"

typedef struct junction {
  int command; /* the first that comes after it */
  shipment *cargo;
  bool is_start; /* else a wait */
} junction;
typedef LIST(junction) junction_list;

typedef struct relay relay;

/* It lives in the batch's memory. `sizes` are the binding's. */
relay *relay_create(const device *on, batch *whole, junction_list junctions, const int64_t *sizes);

/* The ranks first agree on all of the exchanges. Returns when the work is done. If it raises after
 * they have agreed, this rank has left the job. */
typedef void leg_runner(void *state, batch *leg);
void relay_run(relay *course, leg_runner *run, void *state);

#endif
