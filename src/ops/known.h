/* The elements of small tensors that depend on constants and sizes alone.
 *
 * Exporters compute shapes with ordinary operations: Shape, Gather, Mul, Concat, then Reshape.
 * Those become ordinary nodes, and evaluating the nodes over symbolic integers gives Reshape its
 * dimensions as expressions, with nothing to read back at run time. Each node is evaluated once. */
#ifndef TENTER_OPS_KNOWN_H
#define TENTER_OPS_KNOWN_H

#include "graph/graph.h"

/* Tensors with more elements are not looked into. */
enum { KNOWN_ELEMENT_LIMIT = 1024 };

/* `number`, unless `size` is set: then size / denominator. Only floats have a denominator but 1. */
typedef struct known_value {
  scalar number;
  const expr *size;
  int64_t denominator;
} known_value;

typedef struct knowledge knowledge;

knowledge *knowledge_create(arena *memory);

/* The elements of x in row-major order, or NULL. Where a comparison of sizes could go either way,
 * the likelier way is taken and required. */
const known_value *known_values(knowledge *known, const node *x);

/* x as a LITERAL or SIZE, if it is one element that is known for all sizes; else x. */
const node *known_fold(knowledge *known, const node *x);

/* An element as an integer expression, or NULL if it is a fraction. */
const expr *known_integer(const node *of, known_value element);

/* Whether an expression is small enough to compute with. One from a file can be any size. */
bool size_is_manageable(const expr *size);

#endif
