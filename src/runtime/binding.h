/* A program made concrete for one set of sizes: its memory planned, its steps turned to commands.
 */
#ifndef TENTER_RUNTIME_BINDING_H
#define TENTER_RUNTIME_BINDING_H

#include "runtime/world/relay.h"

struct executable {
  const device *on;
  const package *compiled;
  void **kernels;  /* by entry point */
  char **prepared; /* by number */
  int64_t constant_bytes;
};

typedef struct fault_record {
  int64_t happened;
  int64_t index;
} fault_record;

/* An argument that holds the address of an input. */
typedef struct input_use {
  argument *place;
  int number;
} input_use;

/* A run works in two blocks. The device's holds the temporaries, the host's the outputs; the fault
 * records follow in both. */
typedef struct binding {
  const executable *code;
  const program *steps;
  const int64_t *sizes;

  /* From binding_plan: */
  int64_t *slot_bytes; /* 0 for a slot that only skipped steps use */
  int64_t *slot_offsets;
  int64_t *output_offsets; /* by number */
  int64_t arena_bytes, output_bytes;
  int64_t block_bytes[2];   /* by memory_kind */
  int64_t fault_offsets[2]; /* likewise */

  /* From binding_place: */
  char *blocks[2];
  batch work;
  batch effects;  /* what waits until `work` is known to have met no fault; often empty */
  batch *filling; /* one of the two */
  LIST(input_use) input_uses;
  int launches;
  int last_callback; /* the step, or 0 */
  LIST(shipment *) shipments;
  junction_list junctions;
  relay *exchanges; /* runs `work`, if that has any */
} binding;

/* The binding lives in `memory`, with a copy of the sizes. `earlier` is one of the same program, or
 * NULL; it saves planning memory again if no temporary has changed its size. */
binding *binding_plan(arena *memory, const executable *code, const program *steps,
                      const int64_t *sizes, const binding *earlier);

/* Makes the commands, for blocks of at least block_bytes. */
void binding_place(binding *bound, char *device_block, char *host_block);

/* Sets each command's `independent_of`. */
void find_overlaps(const binding *bound, batch *work);

/* Runs the commands and waits. Raises if the run was cancelled or a kernel reported a fault. */
void binding_run(binding *bound, void *queue, const void *const *inputs, const atomic_bool *cancel);

/* As the driver's run, but command by command, for the program's watcher and the device's trace. */
bool run_watched(const binding *bound, void *queue, const batch *work, const atomic_bool *cancel);

#endif
