/* Attention and rotary positions, on tensors [batch, heads, tokens, features]. */
#ifndef TENTER_OPS_ATTENTION_H
#define TENTER_OPS_ATTENTION_H

#include "ops/elementwise.h"

/* [batch, tokens, heads * features] to [batch, heads, tokens, features], and back. */
const node *op_split_heads(const node *x, int64_t heads);
const node *op_join_heads(const node *x);

typedef struct attention_rules {
  const node *mask;    /* true where a key is seen, or added to the scores; or NULL */
  const node *allowed; /* a second mask of bools, or NULL */
  double scale;        /* NaN for 1 / sqrt(features) */
  double cap;          /* scores become cap * tanh(score / cap); 0 for none */
} attention_rules;

/* The result, and the steps to it, which cost nothing unless they are used. */
typedef struct attended {
  const node *value;
  const node *scores, *capped, *masked, *weights;
} attended;

/* Consecutive query heads may share a key head. A query that sees no key gives zeros. */
attended op_attention(const node *queries, const node *keys, const node *values,
                      attention_rules rules);

/* Turns pairs among the first features of x by angles [.., pairs], which broadcast. A pair is two
 * neighbours if `interleaved`, else a feature from each half. */
const node *op_rotate_pairs(const node *x, const node *cosines, const node *sines,
                            bool interleaved);

#endif
