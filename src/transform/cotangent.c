#include "transform/cotangent.h"

#include <stdlib.h>

#include "ops/elementwise.h"
#include "transform/rules.h"

share share_scaled(share of) {
  return of.scale ? (share){op_multiply(of.scale, of.value), of.mask, NULL} : of;
}

const node *share_value(share of) {
  of = share_scaled(of);
  return of.mask ? node_where(of.mask, of.value, node_like(of.value, 0)) : of.value;
}

static bool is_negation(const node *a, const node *b) {
  return a && node_is_alu(a, ALU_NOT) && a->inputs[0] == b;
}

/* The scale is left aside. */
static share add_values(share a, share b) {
  if (a.mask == b.mask) return (share){.value = op_add(a.value, b.value), .mask = a.mask};
  if (is_negation(a.mask, b.mask) || is_negation(b.mask, a.mask)) {
    return (share){.value = node_where(a.mask, a.value, b.value)};
  }
  a.scale = b.scale = NULL;
  const node *either = a.mask && b.mask ? op_or(a.mask, b.mask) : NULL;
  return (share){.value = op_add(share_value(a), share_value(b)), .mask = either};
}

static share add_shares(share a, share b) {
  if (!a.value) return b;
  if (a.scale != b.scale) return add_values(share_scaled(a), share_scaled(b));
  share sum = add_values(a, b);
  sum.scale = a.scale;
  return sum;
}

void cotangent_add(cotangent *to, share added) {
  if (added.value) to->whole = add_shares(to->whole, added);
}

/* ---- Parts */

static bool is_plain_slice(const node *part) {
  return part->op == OP_SLICE && part->as.slice.step == 1 &&
         expr_is_constant(part->as.slice.start) &&
         expr_is_constant(node_dim(part, part->as.slice.axis));
}

/* Plain slices by axis and start, then the other slices, then the gathers. */
static int compare_parts(const void *left, const void *right) {
  int64_t keys[2][3];
  for (int side = 0; side < 2; side++) {
    const node *part = ((const part_share *)(side ? right : left))->part;
    bool is_plain = is_plain_slice(part);
    keys[side][0] = is_plain ? part->as.slice.axis : MAX_RANK + (part->op == OP_GATHER);
    keys[side][1] = is_plain ? part->as.slice.start->constant : 0;
    keys[side][2] = part->id;
  }
  for (int i = 0; i < 3; i++) {
    if (keys[0][i] != keys[1][i]) return keys[0][i] < keys[1][i] ? -1 : 1;
  }
  return 0;
}

static bool comes_after(const node *part, int axis, const expr *end) {
  return is_plain_slice(part) && part->as.slice.axis == axis &&
         part->as.slice.start->constant >= end->constant;
}

/* Takes slices from *next on, for as long as they do not overlap. */
static const node *join_slices(const part_share **next, const part_share *stop, arena *memory) {
  const node *first = (*next)->part;
  int axis = first->as.slice.axis;
  const expr *end = first->as.slice.start;
  node_list pieces = {0};
  for (; *next != stop && comes_after((*next)->part, axis, end); (*next)++) {
    const node *slice = (*next)->part;
    shape gap = shape_with(slice->shape, axis, expr_sub(slice->as.slice.start, end));
    if (slice->as.slice.start != end) {
      PUSH(memory, pieces, node_literal(slice->graph, slice->dtype, (scalar){0}, &gap));
    }
    PUSH(memory, pieces, (*next)->value);
    end = expr_add(slice->as.slice.start, node_dim(slice, axis));
  }
  return place_in_zeros(node_concat(pieces.items, pieces.count, axis), axis, first->as.slice.start,
                        node_dim(first->inputs[0], axis));
}

share cotangent_total(cotangent *of, arena *memory) {
  if (of->parts.count == 0) return of->whole;
  qsort(of->parts.items, (size_t)of->parts.count, sizeof(part_share), compare_parts);
  const part_share *stop = of->parts.items + of->parts.count;
  const node *total = share_value(of->whole);
  for (const part_share *next = of->parts.items; next != stop;) {
    const node *added;
    if (is_plain_slice(next->part)) {
      added = join_slices(&next, stop, memory);
    } else if (next->part->op == OP_SLICE) {
      added = pull_view(next->part, next->value, 0);
      next++;
    } else {
      total = add_pulled_gather(total, next->part, next->value);
      next++;
      continue;
    }
    total = total ? op_add(total, added) : added;
  }
  of->parts.count = 0;
  of->whole = (share){.value = total};
  return of->whole;
}
