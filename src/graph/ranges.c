#include "graph/ranges.h"

enum { REACH = 10, WIDEST_SHIFT = 30 };

static const interval UNBOUNDED = {INT64_MIN, INT64_MAX};

static interval range_of_dtype(tn_dtype dtype) {
  if (!dtype_is(dtype, INTEGER | BOOLEAN) || dtype_bytes(dtype) > 4) return UNBOUNDED;
  return (interval){scalar_lowest(dtype).integer, scalar_highest(dtype).integer};
}

static bool lies_within(interval inner, interval outer) {
  return inner.min >= outer.min && inner.max <= outer.max;
}

static interval either(interval a, interval b) {
  return (interval){smaller(a.min, b.min), larger(a.max, b.max)};
}

/* As if nothing wrapped. */
static interval range_of_result(alu_op alu, interval a, interval b) {
  bool are_natural = a.min >= 0 && b.min >= 0;
  if (alu == ALU_ADD) return (interval){a.min + b.min, a.max + b.max};
  if (alu == ALU_SUB) return (interval){a.min - b.max, a.max - b.min};
  if (alu == ALU_MAX) return (interval){larger(a.min, b.min), larger(a.max, b.max)};
  if (alu == ALU_MIN) return (interval){smaller(a.min, b.min), smaller(a.max, b.max)};
  if (alu == ALU_MUL && are_natural) return (interval){0, saturating_multiply(a.max, b.max)};
  if (alu == ALU_AND && are_natural) return (interval){0, smaller(a.max, b.max)};
  if (alu == ALU_AND && (a.min >= 0 || b.min >= 0)) return (interval){0, (a.min >= 0 ? a : b).max};
  if ((alu == ALU_OR || alu == ALU_XOR) && are_natural)
    return (interval){0, power_of_two_above(larger(a.max, b.max) + 1) - 1};
  if (alu == ALU_SHL && are_natural && b.max <= WIDEST_SHIFT) return (interval){0, a.max << b.max};
  if (alu != ALU_SHR) return UNBOUNDED;
  int64_t divisor = INT64_C(1) << clamp(b.min, 0, WIDEST_SHIFT);
  return (interval){smaller(floor_divide(a.min, divisor), 0), larger(a.max / divisor, 0)};
}

static interval find_range(const node *x, int reach) {
  interval whole = range_of_dtype(x->dtype), found = whole;
  if (reach == 0 || whole.max == INT64_MAX) return whole;
  if (x->op == OP_LITERAL) return (interval){x->as.literal.integer, x->as.literal.integer};
  if (node_class(x) == CLASS_VIEW && x->op != OP_UNPACK) return find_range(x->inputs[0], reach);
  if (x->op == OP_CAST || x->op == OP_BITCAST || x->op == OP_GATHER) {
    found = find_range(x->inputs[0], reach);
  } else if (x->op == OP_CONCAT || node_is_alu(x, ALU_WHERE)) {
    found = find_range(x->inputs[x->input_count - 1], reach - 1);
    for (int i = x->op == OP_ALU; i < x->input_count - 1; i++)
      found = either(found, find_range(x->inputs[i], reach - 1));
  } else if (x->op == OP_ALU && x->input_count == 2 && x->dtype != TN_BOOL) {
    found = range_of_result(x->as.alu, find_range(x->inputs[0], reach - 1),
                            find_range(x->inputs[1], reach - 1));
  }
  return lies_within(found, whole) ? found : whole;
}

interval integer_range(const node *x) {
  return find_range(x, REACH);
}

bool is_exact_difference(const node *x) {
  interval whole = range_of_dtype(x->dtype);
  if (!node_is_alu(x, ALU_SUB) || whole.max == INT64_MAX) return false;
  return lies_within(
      range_of_result(ALU_SUB, integer_range(x->inputs[0]), integer_range(x->inputs[1])), whole);
}
