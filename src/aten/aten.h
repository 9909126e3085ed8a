/* PyTorch's graphs of ATen operators, in the text form that tenter/aten.h describes, to a function.
 * Everything here raises on failure. */
#ifndef TENTER_ATEN_ATEN_H
#define TENTER_ATEN_ATEN_H

#include "aten/layout.h"
#include "graph/function.h"

/* `word`, `word[items]` or `[items]`. A statement is a keyword with the rest of its line as items.
 */
typedef struct aten_term aten_term;
typedef LIST(aten_term) aten_terms;
struct aten_term {
  const char *word;
  bool has_items;
  aten_terms items;
};

typedef struct aten_size {
  const char *name;
  interval bounds;
  int64_t example;
} aten_size;

/* A parsed graph. The last `weight_count` of its inputs are weights. */
typedef struct aten_graph {
  LIST(aten_size) sizes;
  aten_terms inputs, calls, outputs;
  int weight_count;
} aten_graph;

const aten_graph *aten_parse(arena *memory, const char *source);

typedef struct aten_refusal {
  const char *call, *reason;
} aten_refusal;
typedef LIST(aten_refusal) aten_refusals;

typedef struct aten_request {
  /* Of the graph's sizes and then of the layouts' pitches; NULL for the declared ones. */
  const interval *bounds;
  const aten_layout *layouts; /* by input; NULL if all are row-major */
  const void *const *data;    /* by input; only the weights' are read, and they must stay */
  /* If not NULL, the calls that cannot be translated are listed here instead of raising, and the
   * function is good for nothing. */
  aten_refusals *refusals;
} aten_request;

/* A tensor as PyTorch sees it. The function sees its elements as they lie in memory. */
typedef struct aten_port {
  const char *name;
  tn_dtype dtype;
  shape dims;
  permutation order; /* of an output: its axes, from the outermost in memory */
  int replaces;      /* the input that an output is written over, or -1 */
} aten_port;

/* Each node's origin is its call's name. The function's inputs are those that are not weights. */
typedef struct aten_function {
  function main;
  LIST(aten_port) inputs, outputs;
} aten_function;

aten_function aten_import(const aten_graph *source, const aten_request *request, arena *memory);

/* The operators that can be imported, such as "add.Tensor"; NULL past the last. Each string may
 * hold several, with spaces between. */
const char *aten_operator_names(int index);

#endif
