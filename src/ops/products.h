/* Matrix products and their generalisation. */
#ifndef TENTER_OPS_PRODUCTS_H
#define TENTER_OPS_PRODUCTS_H

#include "ops/elementwise.h"

/* As NumPy's matmul: leading axes broadcast, and a vector is a row (left) or a column (right). */
const node *op_matmul(const node *left, const node *right);

/* product_scale * left right + addend_scale * addend, for a matrix on the right.
 * The addend may be NULL. */
typedef struct scaled_sum {
  double product_scale, addend_scale;
  const node *addend;
} scaled_sum;
const node *op_matmul_add(const node *left, const node *right, scaled_sum how);

/* x [.., inputs] times the transpose of weights [outputs, inputs], plus bias [outputs] or NULL. */
const node *op_linear(const node *x, const node *weights, const node *bias);

/* As NumPy's einsum. Operands are multiplied from left to right. */
const node *op_einsum(const char *equation, const node *const *operands, int count);

#endif
