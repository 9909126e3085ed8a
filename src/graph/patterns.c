#include "graph/patterns.h"

#include <string.h>

#include "graph/intern.h"

bool is_literal(const node *x, double value) {
  return x->op == OP_LITERAL && scalar_as_real(x->dtype, x->as.literal) == value;
}

bool is_zero_pad(const node *x) {
  return x->op == OP_PAD && x->as.pad.value.integer == 0;
}

bool is_empty(const node *x) {
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (expr_is(node_dim(x, axis), 0)) return true;
  }
  return false;
}

const expr *padding_after(const node *pad) {
  const expr *end = expr_add(pad->as.pad.before, node_dim(pad->inputs[0], pad->as.pad.axis));
  return expr_sub(node_dim(pad, pad->as.pad.axis), end);
}

axis_set axis_range(int first, int end) {
  return AXIS(end) - AXIS(first);
}

axis_set long_axes(const shape *dims) {
  axis_set axes = 0;
  for (int axis = 0; axis < dims->rank; axis++) {
    if (!expr_is(dims->dims[axis], 1)) axes |= AXIS(axis);
  }
  return axes;
}

axis_set varying_axes(const node *x) {
  if (x->op == OP_LITERAL || x->op == OP_SIZE) return 0;
  if (x->op == OP_IOTA) return long_axes(x->shape) & AXIS(x->as.axis);
  return long_axes(x->op == OP_EXPAND ? x->inputs[0]->shape : x->shape);
}

const node *node_shrunk(const node *x, axis_set kept) {
  ENSURE(!(varying_axes(x) & ~kept));
  shape dims = *x->shape;
  for (int axis = 0; axis < dims.rank; axis++) {
    if (!(kept & AXIS(axis))) dims.dims[axis] = graph_number(x->graph, 1);
  }
  if (x->op == OP_EXPAND) return node_expand(x->inputs[0], &dims);
  if (node_class(x) != CLASS_GENERATED) return x;
  node draft = *x;
  draft.shape = &dims;
  return node_intern(&draft);
}

const node *without_cast(const node *x, unsigned sources) {
  if (x->op == OP_CAST) return DTYPE_BIT(x->inputs[0]->dtype) & sources ? x->inputs[0] : NULL;
  bool only_moves = node_class(x) == CLASS_VIEW || x->op == OP_BARRIER || is_zero_pad(x);
  const node *beneath = only_moves ? without_cast(x->inputs[0], sources) : NULL;
  return beneath ? node_retyped(x, beneath) : NULL;
}

const node *node_retyped(const node *view, const node *input) {
  ENSURE(node_class(view) == CLASS_VIEW || view->op == OP_BARRIER || is_zero_pad(view));
  ENSURE(input->shape == view->inputs[0]->shape);
  node draft = *view;
  draft.dtype = input->dtype;
  draft.inputs = &input;
  return node_intern(&draft);
}

const node *softmax_operand(const node *sum) {
  if (sum->op != OP_REDUCE || sum->as.reduce.alu != ALU_ADD) return NULL;
  if (!node_is_alu(sum->inputs[0], ALU_EXP)) return NULL;
  const node *shifted = sum->inputs[0]->inputs[0];
  if (!node_is_alu(shifted, ALU_SUB) || shifted->inputs[1]->op != OP_EXPAND) return NULL;
  const node *largest = shifted->inputs[1]->inputs[0];
  bool matches = largest->op == OP_REDUCE && largest->as.reduce.alu == ALU_MAX &&
                 largest->as.reduce.axes == sum->as.reduce.axes &&
                 largest->inputs[0] == shifted->inputs[0];
  return matches ? shifted->inputs[0] : NULL;
}

/* ---- Moving views past each other */

/* One side of a reshape, while a group of its axes grows. */
typedef struct side {
  const shape *dims;
  int first, end;
  const expr *size;
} side;

static bool has_more(const side *of) {
  return of->end < of->dims->rank;
}

static void take_axis(side *of) {
  const expr *dim = of->dims->dims[of->end++];
  of->size = of->size ? expr_mul(of->size, dim) : dim;
}

static axis_set close_group(side *of) {
  while (has_more(of) && expr_is(of->dims->dims[of->end], 1)) of->end++;
  axis_set group = axis_range(of->first, of->end);
  *of = (side){of->dims, of->end, of->end, NULL};
  return group;
}

bool find_regrouping(const shape *from, const shape *to, regrouping *found) {
  side left = {.dims = from};
  side right = {.dims = to};
  for (found->count = 0;;) {
    found->from[found->count] = close_group(&left);
    found->to[found->count++] = close_group(&right);
    if (!has_more(&left) || !has_more(&right)) return has_more(&left) == has_more(&right);
    take_axis(&left);
    take_axis(&right);
    while (left.size != right.size) {
      if (!has_more(&left) && !has_more(&right)) return false;
      bool left_is_behind = expr_estimate(left.size) <= expr_estimate(right.size);
      take_axis(!has_more(&right) || (has_more(&left) && left_is_behind) ? &left : &right);
    }
  }
}

/* The long axes of a permutation's input that become `axes`, if they are neighbours in order. */
static bool find_source_run(const node *permute, axis_set axes, axis_set *run) {
  axis_set sources = long_axes(permute->inputs[0]->shape);
  int previous = -1;
  for (int axis = 0; axis < node_rank(permute); axis++) {
    int source = permute->as.order.from[axis];
    if (!(axes & AXIS(axis)) || !(sources & AXIS(source))) continue;
    if (source < previous) return false;
    if (previous >= 0 && (sources & axis_range(previous + 1, source))) return false;
    *run |= AXIS(source);
    previous = source;
  }
  return true;
}

const node *reshape_beneath_permute(const node *permute, const shape *dims) {
  regrouping groups;
  axis_set runs[MAX_RANK + 1] = {0};
  if (!find_regrouping(permute->shape, dims, &groups)) return NULL;
  for (int group = 0; group < groups.count; group++) {
    if (!find_source_run(permute, groups.from[group], &runs[group])) return NULL;
  }
  /* The runs are disjoint, so as numbers they compare as they lie in the input. */
  permutation order = {{0}};
  shape inner = {.rank = dims->rank};
  for (int group = 0; group < groups.count; group++) {
    int place = 0;
    for (int other = 0; other < groups.count; other++) {
      if (runs[other] < runs[group]) place += __builtin_popcount(groups.to[other]);
    }
    for (int axis = 0; axis < dims->rank; axis++) {
      if (!(groups.to[group] & AXIS(axis))) continue;
      inner.dims[place] = dims->dims[axis];
      order.from[axis] = (uint8_t)place++;
    }
  }
  return node_permute(node_reshape(permute->inputs[0], &inner), order);
}

const node *window_beneath_permute(const node *windows, const node *permute) {
  permutation order = permute->as.order;
  order.from[node_rank(permute)] = (uint8_t)node_rank(permute);
  window taps = {node_dim(windows, -1)->constant, windows->as.window.stride,
                 windows->as.window.dilation};
  int axis = order.from[windows->as.window.axis];
  return node_permute(node_window(permute->inputs[0], axis, taps), order);
}

/* ---- Layouts */

permutation to_channels_last(int rank) {
  return permutation_moving(rank, 1, rank - 1);
}

permutation to_channels_first(int rank) {
  return permutation_moving(rank, rank - 1, 1);
}

bool is_permute_by(const node *x, permutation (*order)(int rank)) {
  int rank = node_rank(x);
  if (x->op != OP_PERMUTE || rank < 3 || rank > 2 + MAX_SPATIAL_RANK) return false;
  return memcmp(x->as.order.from, order(rank).from, (size_t)rank) == 0;
}

bool follows_layout(const node *x) {
  if (x->op == OP_RESHAPE) {
    const node *input = x->inputs[0];
    return node_rank(x) > 2 && node_rank(input) > 2 && node_dim(x, 0) == node_dim(input, 0) &&
           node_dim(x, 1) == node_dim(input, 1);
  }
  return (node_class(x) == CLASS_ELEMENTWISE && x->op != OP_BARRIER) ||
         node_class(x) == CLASS_SELECTION || x->op == OP_EXPAND || x->op == OP_SLICE ||
         x->op == OP_WINDOW || x->op == OP_REDUCE || x->op == OP_SCAN;
}
