#include "ops/promotion.h"

static int kind_of(tn_dtype dtype) {
  return dtype_is(dtype, INTEGER) + 2 * dtype_is(dtype, FLOATING);
}

tn_dtype promoted_dtype(tn_dtype a, tn_dtype b) {
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (dtype_holds(a, b)) return a;
  if (dtype_holds(b, a)) return b;
  static const tn_dtype wider[] = {TN_I16, TN_I32, TN_I64, TN_F32};
  for (int i = 0; i < COUNT_OF(wider); i++) {
    bool holds_both = dtype_holds(wider[i], a) && dtype_holds(wider[i], b);
    if (holds_both && kind_of(wider[i]) == kind_of(a)) return wider[i];
  }
  raise_error(TN_ERROR_ARGUMENT, "no dtype holds both %s and %s; cast one of them",
              tn_dtype_name(a), tn_dtype_name(b));
}

void op_promote(const node **operands, int count) {
  tn_dtype common = operands[0]->dtype;
  for (int i = 1; i < count; i++) common = promoted_dtype(common, operands[i]->dtype);
  for (int i = 0; i < count; i++) operands[i] = op_cast(operands[i], common);
}

static bool holds_number(tn_dtype dtype, double value) {
  return scalar_as_real(dtype, scalar_of_real(dtype, value)) == value;
}

tn_dtype dtype_for_number(tn_dtype other, double value) {
  if (dtype_is(other, FLOATING) || (other != TN_BOOL && holds_number(other, value))) return other;
  return holds_number(TN_I64, value) ? TN_I64 : TN_F32;
}

const node *op_as_float(const node *x) {
  return dtype_is(x->dtype, FLOATING) ? x : op_cast(x, TN_F32);
}

const node *op_as_total(const node *x) {
  return dtype_is(x->dtype, FLOATING) || x->dtype == TN_U64 ? x : op_cast(x, TN_I64);
}
