/* The rules of reverse mode. Throughout, y is a node and g its cotangent.
 *
 * Every rule is linear in g as it is written, since jvp transposes the rules. Where a function has
 * no derivative, they give what PyTorch does. */
#ifndef TENTER_TRANSFORM_RULES_H
#define TENTER_TRANSFORM_RULES_H

#include "transform/transform.h"

/* The share of g that goes to a floating input of y; NULL for zeros. */
typedef const node *pull_rule(const node *y, const node *g, int input);

pull_rule pull_alu; /* but for WHERE */
pull_rule pull_view, pull_pad, pull_scatter;
pull_rule pull_reduce, pull_scan, pull_collective;
pull_rule pull_contract, pull_convolve, pull_attention;

/* `total`, which may be NULL, plus the share of a gather's first input. */
const node *add_pulled_gather(const node *total, const node *y, const node *g);

/* The node that a convolution's first share is for: its image, beneath any padding. */
const node *convolved_image(const node *convolve);

/* The same value as a CONTRACT, which unlike a CONVOLVE can take a batch of filters. */
const node *spell_out_convolution(const node *convolve);

/* Several nodes that are differentiated as one function of `operand`, for speed or for range. */
typedef struct shortcut {
  const node *operand; /* NULL if y ends none */
  const node *(*pull)(const node *y, const node *g, const node *operand);
  bool is_elementwise;
} shortcut;

shortcut find_shortcut(const node *y);

/* ---- Shared by the rules */

/* Whether x is a literal, perhaps broadcast. */
bool is_constant_number(const node *x);

/* x from index `before` on, in an axis of `length` that is otherwise zero. */
const node *place_in_zeros(const node *x, int axis, const expr *before, const expr *length);

/* An axis of taps becomes [steps, phases]: with the dilation spelled out as zeros, what lies at
 * offset step * stride + phase. Phases that no tap falls in are left off the end. */
const node *split_taps_by_phase(const node *x, int axis, window taps);

/* The axes [count, phases] become one of count * stride. */
const node *interleave_by_phase(const node *x, int axis, int64_t stride);

#endif
