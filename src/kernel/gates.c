#include "kernel/gates.h"

value *gate_at(const gated_ring *ring, int row, const expr *stage) {
  return build_address(ring->b, ring->gates.memory,
                       expr_plus(stage, (ring->first_row + row) * ring->gates.pitch));
}

void use_gate(builder *b, intrinsic action, value *gate, const expr *number) {
  value *operands[] = {gate, number ? build_index(b, number, TN_I32) : NULL};
  build_effect(b, action, 0, operands, number ? 2 : 1);
}

void create_gates(const gated_ring *ring, const expr *warp, int64_t fillers, int64_t users) {
  builder *b = ring->b;
  build_if(b, expr_less(warp, build_number(b, ring->stages)));
  use_gate(b, INTRINSIC_CREATE_GATE, gate_at(ring, FULL, warp), build_number(b, fillers));
  use_gate(b, INTRINSIC_CREATE_GATE, gate_at(ring, EMPTY, warp),
           build_number(b, users * ring->blocks));
  build_end(b);
}

cursor cursor_at(const gated_ring *ring, const expr *count) {
  builder *b = ring->b;
  value *stage = build_index(b, expr_modulo(count, ring->stages), TN_I32);
  value *phase = build_index(b, expr_over(count, ring->stages), TN_I32);
  return (cursor){build_accumulator(b, "stage", stage), build_accumulator(b, "phase", phase)};
}

cursor filling_cursor(const gated_ring *ring) {
  return cursor_at(ring, build_number(ring->b, ring->stages));
}

const expr *stage_in(const gated_ring *ring, value *held) {
  if (ring->stages == 1) return build_number(ring->b, 0);
  return build_let_value(ring->b, "slot", held, build_number(ring->b, ring->stages));
}

const expr *take_stage(const gated_ring *ring, cursor at, gate_kind kind) {
  builder *b = ring->b;
  const expr *stage = stage_in(ring, at.stage);
  build_effect(b, INTRINSIC_AWAIT_GATE, 0, (value *[]){gate_at(ring, kind, stage), at.phase}, 2);
  value *wraps = build_condition(b, expr_nonnegative(expr_plus(stage, 1 - ring->stages)));
  build_assign(b, at.stage,
               build_where(b, wraps, build_integer(b, TN_I32, 0),
                           build_index(b, expr_plus(stage, 1), TN_I32)));
  build_assign(b, at.phase, build_binary(b, ALU_XOR, at.phase, build_cast(b, wraps, TN_I32)));
  return stage;
}

void arrive_for_warp(const gated_ring *ring, value *gate, const expr *guard) {
  build_if(ring->b, expr_both(guard, expr_times(ring->lane, -1)));
  use_gate(ring->b, INTRINSIC_ARRIVE, gate, NULL);
  build_end(ring->b);
}

void release_stage(const gated_ring *ring, const expr *stage, const expr *guard) {
  builder *b = ring->b;
  if (ring->blocks == 1) {
    arrive_for_warp(ring, gate_at(ring, EMPTY, stage), guard);
    return;
  }
  build_if(b, expr_both(guard, expr_less(ring->lane, build_number(b, ring->blocks))));
  use_gate(b, INTRINSIC_ARRIVE_IN, gate_at(ring, EMPTY, stage), ring->lane);
  build_end(b);
}

void open_producer(builder *b, roles of, const expr *warp) {
  build_if(b, expr_plus(warp, -WARPS * of.consumers));
  if (of.consumers > 1) build_effect(b, INTRINSIC_SHED_REGISTERS, of.kept, NULL, 0);
}

/* Threads start with equal shares of the processor's registers, in multiples of eight. */
void open_consumers(builder *b, roles of) {
  enum { REGISTERS = 65536 / WARPGROUP };
  int64_t all = REGISTERS / (of.consumers + 1) / 8 * 8 * (of.consumers + 1);
  build_else(b);
  if (of.consumers == 1) return;
  build_effect(b, INTRINSIC_CLAIM_REGISTERS, (int)((all - of.kept) / of.consumers / 8 * 8), NULL,
               0);
}
