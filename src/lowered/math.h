/* Floating-point functions and conversions, built from the operations that every target has.
 * They work on scalars and vectors alike. Errors are relative, and hold for normal results. */
#ifndef TENTER_LOWERED_MATH_H
#define TENTER_LOWERED_MATH_H

#include "lowered/builder.h"

/* For f32 and f64; exact. `alu` is FLOOR, CEIL or ROUND. */
value *math_abs(builder *b, value *x);
value *math_round(builder *b, alu_op alu, value *x);

/* For f32. */
value *math_exp(builder *b, value *x);                        /* 2e-7 */
value *math_logistic(builder *b, value *numerator, value *x); /* numerator / (exp(x) + 1) */
value *math_log(builder *b, value *x);                        /* 3e-7 */
value *math_tanh(builder *b, value *x);                       /* 5e-7 */
value *math_erf(builder *b, value *x);                        /* 5e-7 */
value *math_sine(builder *b, alu_op alu, value *x);           /* SIN or COS; 3e-7 */

/* On a GPU, for f32 results that end up rounded to a half type: within 6e-4, in a few instructions.
 * NULL if there is no such way to do the operation. */
value *math_coarse(builder *b, alu_op alu, value *const *operands);

/* exp(x) for x below 88.3, within 3e-7 (1 + |x|), at half the cost. Subnormals become 0. */
value *math_quick_exp(builder *b, value *x);

/* For f32: the device's own quick EXP or LOG over the whole range, or NULL if it has none. */
value *math_native(builder *b, alu_op alu, value *x);

/* Between f32 and the half types, by integer arithmetic. */
value *math_widen_half(builder *b, value *x);
value *math_narrow_to_half(builder *b, value *x, tn_dtype half);

#endif
