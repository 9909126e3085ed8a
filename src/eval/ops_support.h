/* What the public operations share. Each of those reads its arguments, and leaves the rest to
 * src/ops or, where a derivative is given by hand, to ops_gradients.h. */
#ifndef TENTER_EVAL_OPS_SUPPORT_H
#define TENTER_EVAL_OPS_SUPPORT_H

#include "eval/tensor.h"
#include "ops/promotion.h"
#include "tenter/ops.h"

/* As operate, where all but the first `required` operands may be NULL. */
tn_tensor *operate_with_optional(const char *name, tn_list operands, int required,
                                 operation_body *body, const void *arguments);

/* ---- For bodies. These raise. */

/* A number that may be negative, or a handle from tn_dim. */
const expr *operation_offset(const operation *call, int64_t offset);

/* The same as an i64 scalar, whose value is no part of any program's key. */
const node *operation_integer(const operation *call, int64_t offset);

/* A scalar of the model's dtype, likewise. */
const node *operation_number(const operation *call, const node *model, double value);

/* The axes as they are listed. The list borrows `storage`. */
number_list listed_axes(const tn_axes *axes, int64_t storage[TN_MAX_RANK]);

void require_same_dtype(const node *a, const node *b);

/* For an enum whose values run from 0 to `last`. */
void require_choice(int value, int last, const char *role);

#endif
