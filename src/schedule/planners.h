/* The heuristics that choose plans, and what they need to know about a kernel. */
#ifndef TENTER_SCHEDULE_PLANNERS_H
#define TENTER_SCHEDULE_PLANNERS_H

#include "schedule/schedule.h"

/* Gives a kernel its plans and its index type. */
void plan_kernel(kernel *planned, const schedule_request *request);

/* ---- Loop nests */

/* An offset that a kernel computes, over its counters. If `bytes` is 0, it reads nothing there: it
 * is an index that a pad or an iota depends on. */
typedef struct memory_access {
  const expr *offset;
  int bytes;
  bool is_write;
  const node *value; /* that is read, or NULL */
} memory_access;
typedef LIST(memory_access) access_list;

access_list kernel_accesses(const kernel *of);

/* Of a node read at a position. */
access_list operand_accesses(const kernel *in, const node *operand, const position *at);

/* A kernel's nest, in which neighbouring loops that every access treats as one are fused. */
nest coalesced_nest(const kernel *of, access_list *accesses);

/* The step between lanes, if the loop were cut into vectors; NULL if they are not evenly spaced. */
const expr *lane_stride(const expr *offset, const expr *counter, int lanes);

/* Whether a loop may be cut into lanes or threads: not if its anchor goes through it in order. */
bool may_spread(const kernel *of, const loop *along);

plan plan_simd_nest(const kernel *of, const schedule_request *request);
plan plan_thread_nest(const kernel *of, const target *machine);

/* ---- Contractions and attention */

/* A plan with the names and extents of its axes filled in, and all tiles 1. */
plan plan_axes_of(const node *anchor, generator which);

/* The node to use in place of a contraction with a constant right operand, or NULL. */
const node *pack_into_panels(const node *product, const target *machine);

bool suits_panel_attention(const node *whole);
void plan_simd_product(kernel *planned, const schedule_request *request);
plan plan_pack_codes(const kernel *of, const target *machine);
void plan_panel_attention(kernel *planned, const target *machine);

/* Whether a GPU multiplies such operands on its matrix units. */
bool suits_matrix_units(tn_dtype operands, const schedule_request *request);
bool suits_warp_attention(const node *whole, const target *machine);

/* Whether the kernel for `anchor` can make this part of attention on the way. */
bool can_accompany(const node *part, const node *anchor);

/* [batch.., before.., length, ..] -> [parts, batch.., before.., length / parts, ..] */
const node *deal_out(const node *x, int axis, int64_t parts);

/* The same value as a sum of products. `parts` divides the first axis of the depth. */
const node *contract_in_parts(const node *product, int64_t parts);

/* How to cut the depth of a product of constant sizes. The last part may need padding. */
typedef struct depth_parts {
  int64_t count, length;
} depth_parts;
depth_parts choose_depth_parts(const node *product, const schedule_request *request);

void plan_tiled_contraction(kernel *planned, const schedule_request *request);
void plan_tiled_attention(kernel *planned, const target *machine);

/* ---- A few rows on a GPU */

/* Whether a node is a product of the right sizes; and whether its operands also lie well. */
bool is_vector_product(const node *product, const target *machine);
bool suits_vector_contraction(const node *product, const target *machine);
bool suits_vector_attention(const node *whole, const target *machine);

/* Returns false if the kernel is of no such kind. */
bool plan_vectors(kernel *planned, const target *machine);

/* ---- Variants */

/* Plans with the same axes, any of which is right for all sizes. */
typedef struct plan_contest {
  LIST(plan) candidates;
  const expr *measure;     /* it grows with the sizes, and the guards are on it */
  int64_t largest_measure; /* beyond which the winner does not change */
  double (*cost)(const plan *candidate, const int64_t *extents, const void *state);
  const void *state;
} plan_contest;

/* Gives the kernel the few candidates that serve all its sizes well. */
void choose_variants(kernel *planned, const plan_contest *contest);

#endif
