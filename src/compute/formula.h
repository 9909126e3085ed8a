/* Formulas: what one element of a user's tensor is. They are immutable trees over symbolic indices,
 * and live in the arena of those. Half types are computed in f32, so no formula has one. */
#ifndef TENTER_COMPUTE_FORMULA_H
#define TENTER_COMPUTE_FORMULA_H

#include "base/alu.h"
#include "base/shape.h"

typedef struct stage stage;
typedef struct formula formula;
typedef LIST(const formula *) formula_list;

typedef enum formula_kind {
  FORMULA_INDEX,
  FORMULA_NUMBER,
  FORMULA_READ,
  FORMULA_ALU,
  FORMULA_CAST,   /* rounds to `rounded`, which may be a half type */
  FORMULA_TOTAL,  /* what the stage's reduction comes to */
  FORMULA_LOOKUP, /* the second operand, with the counter `index` set to the first; else 0 */
} formula_kind;

struct formula {
  formula_kind kind;
  tn_dtype dtype;
  expr_pool *exprs;
  bool is_weak; /* only indices and numbers, so it takes the dtype of what it meets */
  const expr *index;
  scalar number;
  tn_dtype rounded;
  alu_op alu;
  int operand_count;
  const formula *operands[3];
  stage *source;
  position at;
  const expr *inside; /* the condition that a read is in range; elsewhere it gives 0 */
  int depth, node_count;
};

/* These raise TN_ERROR_ARGUMENT for dtypes that do not fit, and TN_ERROR_UNSUPPORTED for a formula
 * that is too large. */
const formula *formula_index(const expr *index);
const formula *formula_real(expr_pool *exprs, double number);
const formula *formula_read(stage *source, const position *at);
/* The same at indices of any integer dtype, which may have been loaded. */
const formula *formula_element(stage *source, formula_list indices);
const formula *formula_total(expr_pool *exprs, tn_dtype dtype);
const formula *formula_cast(const formula *x, tn_dtype dtype);
const formula *formula_alu(alu_op alu, const formula *const *operands);
const formula *formula_binary(alu_op alu, const formula *x, const formula *y);

/* Raises for an index so large that work on it would take long; else returns it. */
const expr *require_plain_index(const expr *index);

/* That of a tensor with this formula, which is a half type if it ends in such a cast. */
tn_dtype formula_stored_dtype(const formula *x);

/* With a dtype of its own, if it was weak: i64 or f32. */
const formula *formula_firm(const formula *x);

/* With each of the `axes` replaced by the same entry of `point`. Accepts NULL, as do the rest. */
const formula *formula_moved(const formula *x, const position *axes, const position *point);

/* With the reads of `source` made from `other`; or, if that is NULL, replaced by its formula. */
const formula *formula_redirected(const formula *x, const stage *source, stage *other);

/* Whether its value can change with a counter. */
bool formula_varies(const formula *x, const expr *counter);

void formula_collect_reads(const formula *x, const stage *source, formula_list *reads);

#endif
