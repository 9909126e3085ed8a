/* Pieces of a graph: what lies between some results and the values that are already known, as a
 * function of its own. The cost is that of the piece, however large the graph. */
#ifndef TENTER_INSPECT_PIECE_H
#define TENTER_INSPECT_PIECE_H

#include "graph/function.h"
#include "tenter/array.h"

/* The elements of a node, row-major in host memory. Floats may be wider than the node's. */
typedef struct sample {
  tn_dtype dtype;
  bool is_constant; /* a piece then takes it as a weight */
  const void *bytes;
} sample;

/* The known value of a node, where a piece ends; NULL for one that it must compute. */
typedef struct knower {
  const sample *(*find)(const node *x, void *state);
  void *state;
} knower;

/* As `exact`, but each float is moved up or down by one part in 16,384, and held in f64. */
knower knower_jittered(knower exact, const int64_t *sizes, arena *memory);

/* The nodes that the roots need, inputs first, down to those that are known. */
node_list piece_order(node_list roots, knower known, arena *memory);

typedef struct piece {
  function main;       /* in a new graph, with the same sizes; it has an output for each root */
  node_list leaves;    /* the old node behind each input */
  const void **inputs; /* and its elements */
} piece;

/* `arithmetic` is TN_F32 for the nodes as they are. A half type rounds the f32 operands of products
 * to it. TN_F64 does all floating-point arithmetic in that, for the interpreter alone. */
piece piece_cut(node_list roots, knower known, tn_dtype arithmetic, arena *memory);

/* Cuts a piece and interprets it. Gives one sample for each root. */
sample *piece_evaluate(node_list roots, knower known, tn_dtype arithmetic, const int64_t *sizes,
                       arena *memory);

int64_t element_count_at(const node *x, const int64_t *sizes);

/* With the shape of `x`. */
tn_array sample_array(sample value, const node *x, const int64_t *sizes, arena *memory);

/* `value` as `dtype`, which may be what it is already. The result has elements of its own. */
sample sample_convert(sample value, tn_dtype dtype, int64_t count, arena *memory);

#endif
