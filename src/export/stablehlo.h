/* The inside of the StableHLO writer. */
#ifndef TENTER_EXPORT_STABLEHLO_H
#define TENTER_EXPORT_STABLEHLO_H

#include "graph/function.h"

/* stablehlo_rules.c: leaves only nodes that StableHLO has an operation for, with the same meaning
 * for all values. */
void keep_to_stablehlo(function *whole);

/* stablehlo_ops.c */

typedef struct hlo_writer {
  text *out;
  const char **names; /* by node id */
  int count;          /* of the values named so far */
} hlo_writer;

/* "tensor<2x3xf32>" */
const char *hlo_type(arena *memory, tn_dtype dtype, const shape *dims);

/* An input of `x`; or a node beneath it, where one operation also does the work of some views. */
const node *hlo_operand(const node *x, int number);

/* Writes the operations of a node that is not stored, and returns the name of its value. */
const char *hlo_write_node(hlo_writer *to, const node *x);

#endif
