/* What the parts of the stage generator share.
 *
 * A guard is enforced by masking. Branches and shortened loops only save work, and are used where
 * every thread of a block would take them alike, or where the kernel has no barrier. */
#ifndef TENTER_KERNEL_STAGE_CURSOR_H
#define TENTER_KERNEL_STAGE_CURSOR_H

#include "kernel/stage.h"

typedef struct stage_launch {
  builder *b;
  value **memories; /* by stage number: parameters, and the boxes in shared memory */
  const expr *thread;
  bool has_barriers;
  table scratch; /* shared memory, by stage and role */
  int64_t work;  /* done so far, in operations */
} stage_launch;

/* A counter that stands for something else here: one trip of an unrolled loop, or a later one. */
typedef struct pinned_counter pinned_counter;
struct pinned_counter {
  const expr *counter, *value;
  const pinned_counter *outer;
};

/* A stage that has been computed for this trip of its site. */
typedef struct ready_stage ready_stage;
struct ready_stage {
  const stage *of;
  value **registers; /* one for each element of its box, or NULL if that is in shared memory */
  const ready_stage *outer;
};

/* A running reduction: one value, or Welford's count, mean and sum of squares. */
typedef struct total {
  value *parts[3];
} total;

typedef enum stage_task {
  TASK_COMPUTE,
  TASK_DRAIN_REGISTERS, /* these go through the elements of a cache, and pass each on */
  TASK_DRAIN_SHARED,
} stage_task;

/* A place partway into a stage's loops. */
typedef struct stage_cursor {
  stage_launch *launch;
  const stage *of;
  stage_task task;
  const pinned_counter *pinned;
  const ready_stage *ready;
  expr_list guards;  /* not yet enforced; over the counters, pinned or not */
  bool is_ragged;    /* on the masked side of a branch, which is not worth branching again */
  bool is_staged;    /* inside the stage's cache in shared memory */
  total *tile;       /* inside its cache in registers: those */
  value **registers; /* of a stage in registers: where its elements go */
} stage_cursor;

/* ---- stage_values.c */

const expr *cursor_index(const stage_cursor *at, const expr *index); /* accepts NULL */
stage_cursor cursor_pinned(stage_cursor at, const expr *counter, const expr *value);
const expr *cursor_mask(const stage_cursor *at, bool with_spatial, bool with_reducing);
bool guard_reduces(const stage *in, const expr *guard);
void charge_work(stage_launch *launch);

value *cursor_evaluate(const stage_cursor *at, const formula *x, const expr *mask, value *sum);

/* Where an element of a tensor lies in its memory, or in its box. */
const expr *element_offset(const stage_cursor *at, const stage *of, const position *element);

/* Puts the element that the cursor stands at where its stage is kept. */
void store_element(const stage_cursor *at, value *element, const expr *mask);

/* Whether a stage is a pipelined copy that the device may make in the background. */
bool is_copied_in_background(const stage *of, const target *machine);

/* Starts such copies for the point that the cursor stands at. False if they must go through
 * registers, as pieces of less than 4 bytes do. */
bool start_copies(const stage_cursor *at);

value *claim_shared(builder *b, const char *name, tn_dtype dtype, int64_t count);
value *stage_scratch(const stage_cursor *at, const char *role, tn_dtype dtype, int64_t count);
int64_t box_slot_elements(const stage *of);

/* ---- stage_totals.c */

/* The elements of the cache at a depth: one for each trip of the spatial loops inside it. */
int64_t cache_elements(const stage *of, stage_place cache);
total *create_tile(const stage_cursor *at);
void merge_tile(const stage_cursor *into, const total *tile);

/* What is done inside all loops. */
void finish_point(const stage_cursor *at);

#endif
