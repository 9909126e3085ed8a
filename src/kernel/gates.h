/* A ring of stages between the warps that fill them and those that use them. Each stage has a gate
 * that opens when it is full and one that opens when it is empty, and each lap is a phase of them.
 */
#ifndef TENTER_KERNEL_GATES_H
#define TENTER_KERNEL_GATES_H

#include "kernel/emitter.h"

enum { WARP = 32, WARPS = 4, WARPGROUP = WARPS * WARP };

/* A ring's rows among the plan's gates. */
typedef enum gate_kind { FULL, EMPTY, GATE_KINDS } gate_kind;

typedef struct gated_ring {
  builder *b;
  scratch gates;
  int first_row, stages;
  int blocks;       /* of the cluster, which fill each other's stages; 1 if there is none */
  const expr *lane; /* this thread's place in its warp */
} gated_ring;

value *gate_at(const gated_ring *ring, int row, const expr *stage);

/* Issues an instruction on a gate, and on a number unless that is NULL. */
void use_gate(builder *b, intrinsic action, value *gate, const expr *number);

/* Each of the first warps creates one stage's. `users` counts the arrivals from one block. */
void create_gates(const gated_ring *ring, const expr *warp, int64_t fillers, int64_t users);

/* A place in the ring. It is carried along, since a division would take as long as a small step.
 * Those who fill start a lap ahead, since new gates count as having just opened. */
typedef struct cursor {
  value *stage, *phase;
} cursor;
cursor cursor_at(const gated_ring *ring, const expr *count);
cursor filling_cursor(const gated_ring *ring);

/* Waits for the stage's gate of this kind, and moves on. Returns the stage. */
const expr *take_stage(const gated_ring *ring, cursor at, gate_kind kind);

/* The stage that an accumulator holds. */
const expr *stage_in(const gated_ring *ring, value *held);

/* One arrival for the whole warp, if the guard holds. */
void arrive_for_warp(const gated_ring *ring, value *gate, const expr *guard);

/* The warp has done with the stage, and tells every block that fills it. */
void release_stage(const gated_ring *ring, const expr *stage, const expr *guard);

/* Opens the producer's branch, which the last warpgroup takes; and then that of the consumers.
 * The producer hands all but `kept` of each thread's registers over. */
typedef struct roles {
  int64_t consumers; /* warpgroups */
  int kept;
} roles;
void open_producer(builder *b, roles of, const expr *warp);
void open_consumers(builder *b, roles of);

#endif
