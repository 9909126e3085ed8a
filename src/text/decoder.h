/* The network, written on the public tensor API. */
#ifndef TENTER_TEXT_DECODER_H
#define TENTER_TEXT_DECODER_H

#include "text/weights.h"

typedef struct decoder {
  architecture design;
  model_weights weights;
  tn_dtype dtype;     /* of the operands of products; the residual stream is f32 */
  tn_tensor **caches; /* for each block: [heads of keys then of values, context, features..] */
} decoder;

tn_shape cache_shape(const architecture *design, int64_t context_tokens);

/* Takes some tokens at consecutive positions, puts their keys and values in the caches, and gives
 * their last states [tokens, width]. They attend to the first `reach` places of the caches: several
 * tokens must be the last of those, but a single one may stand anywhere among them. */
tn_tensor *decoder_run(const decoder *model, tn_tensor *tokens, tn_tensor *positions,
                       int64_t reach);

/* f32 [tokens, vocabulary] */
tn_tensor *decoder_logits(const decoder *model, tn_tensor *states);

#endif
