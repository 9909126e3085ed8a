/* A model's weights, checked against its architecture and wrapped as constants. */
#ifndef TENTER_TEXT_WEIGHTS_H
#define TENTER_TEXT_WEIGHTS_H

#include "nn/module.h"
#include "text/matrix.h"
#include "text/source.h"

/* A product's weight [outputs, inputs], or a norm's; and a bias, if there is one. */
typedef struct stored_layer {
  stored_matrix weight, bias;
  bool is_transposed;
} stored_layer;

typedef struct block_weights {
  stored_layer attention_norm, query_norm, key_norm, feed_norm;
  stored_layer projections[MOST_STACKED]; /* queries, keys and values; or one that makes them all */
  stored_layer mix, gate, up, down;
} block_weights;

typedef struct model_weights {
  stored_layer embeddings, positions, last_norm, head;
  block_weights *blocks;
  tn_tensor *frequencies;
} model_weights;

/* The tensors are kept for as long as the source's memory. */
model_weights take_weights(tn_context *context, const source *from);

/* Raises if the tensor has failed. Else it is kept for as long as `memory`. */
tn_tensor *keep_in(arena *memory, tn_tensor *tensor);

#endif
