/* Places buffers with known lifetimes in one block of memory. */
#ifndef TENTER_RUNTIME_MEMORY_PLAN_H
#define TENTER_RUNTIME_MEMORY_PLAN_H

#include "runtime/program.h"

/* More than any machine has. Sums of sizes stop growing here, so that they cannot overflow. */
#define ABSURD_BYTES (INT64_C(1) << 60)

/* Where a buffer may start that follows one of `size_bytes` at `offset`. */
static inline int64_t offset_after(int64_t offset, int64_t size_bytes) {
  int64_t padded = round_up(clamp(size_bytes, 0, ABSURD_BYTES), SLOT_ALIGNMENT);
  return smaller(offset + padded, ABSURD_BYTES);
}

typedef struct placement {
  int64_t size_bytes;
  int first_step, last_step; /* inclusive */
  int64_t offset;            /* the result, a multiple of SLOT_ALIGNMENT */
} placement;

/* Sets each offset, so that buffers that are live at once do not overlap, and returns the size of
 * the block. If that is ABSURD_BYTES, the offsets mean nothing. Nothing stays in `memory`. */
int64_t plan_memory(arena *memory, placement *buffers, int count);

/* The most bytes that are live at once, padding included: no plan is smaller. */
int64_t peak_live_bytes(arena *memory, const placement *buffers, int count);

/* The memory that a run of a package's main program would have. */
typedef struct program_memory {
  placement *buffers; /* by slot; of size 0 unless it is a temporary in use */
  int count;
  int64_t arena_bytes, output_bytes;
} program_memory;

program_memory plan_program(arena *memory, const package *compiled, const int64_t *sizes);

#endif
