#include "aten/layout.h"

#include "graph/patterns.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"

typedef struct strided {
  int rank;
  const int64_t *lengths, *strides;
} strided;

static bool steps(strided x, int axis) {
  return x.lengths[axis] > 1 && x.strides[axis] > 0;
}

static bool is_dense_in(strided x, permutation order) {
  int64_t expected = 1;
  for (int place = x.rank - 1; place >= 0; place--) {
    int axis = order.from[place];
    if (x.lengths[axis] > 1 && x.strides[axis] != expected) return false;
    expected = saturating_multiply(expected, x.lengths[axis]);
  }
  return true;
}

/* Axes that take no steps stay in their places. */
static permutation sort_by_stride(strided x) {
  permutation order = permutation_identity(x.rank);
  for (int outer = 0; outer < x.rank; outer++) {
    for (int inner = outer + 1; inner < x.rank && steps(x, outer); inner++) {
      uint8_t a = order.from[outer], b = order.from[inner];
      if (!steps(x, inner) || x.strides[a] >= x.strides[b]) continue;
      order.from[outer] = b;
      order.from[inner] = a;
    }
  }
  return order;
}

/* False if the axes do not nest. Pitches come from the innermost place outwards. */
static bool find_padding(strided x, aten_layout *how, int64_t *pitches) {
  ENSURE(x.rank >= 0 && x.rank <= MAX_USER_RANK);
  int inner_place = x.rank;
  int64_t inner_stride = 1, inner_length = 1;
  for (int place = x.rank - 1; place >= 0; place--) {
    int axis = how->order.from[place];
    if (x.lengths[axis] > 1 && x.strides[axis] == 0) how->repeated |= AXIS(axis);
    if (!steps(x, axis)) continue;
    int64_t room = x.strides[axis] / inner_stride;
    if (x.strides[axis] % inner_stride != 0 || room < inner_length) return false;
    if (room > inner_length) {
      how->padded |= AXIS(inner_place);
      *pitches++ = room;
    }
    inner_place = place;
    inner_stride = x.strides[axis];
    inner_length = x.lengths[axis];
  }
  return true;
}

aten_layout layout_of(int rank, const int64_t *lengths, const int64_t *strides, int64_t *pitches) {
  strided x = {rank, lengths, strides};
  aten_layout how = {.order = permutation_identity(rank)};
  bool is_void = false;
  for (int axis = 0; axis < rank; axis++) is_void |= lengths[axis] == 0;
  if (is_void || is_dense_in(x, how.order)) return how;
  bool has_channels_last = rank > 2 && is_dense_in(x, to_channels_last(rank));
  how.order = has_channels_last ? to_channels_last(rank) : sort_by_stride(x);
  if (find_padding(x, &how, pitches)) return how;
  for (int axis = 0; axis < rank; axis++) pitches[axis] = strides[axis];
  return (aten_layout){.order = permutation_identity(rank), .is_tangled = true};
}

int layout_pitch_count(const aten_layout *how, int rank) {
  return how->is_tangled ? rank : __builtin_popcount(how->padded);
}

bool layout_is_dense(const aten_layout *how) {
  return !how->repeated && !how->padded && !how->is_tangled;
}

/* In memory's order, without repeats or padding. */
static shape distinct_part(graph *owner, const aten_layout *how, const shape *dims) {
  shape part = *dims;
  for (int axis = 0; axis < dims->rank; axis++) {
    if (how->repeated & AXIS(axis)) part.dims[axis] = graph_number(owner, 1);
  }
  return shape_permuted(&part, how->order);
}

shape layout_storage(graph *owner, const aten_layout *how, const shape *dims,
                     const expr *const *pitches) {
  if (how->is_tangled) {
    const expr *span = graph_number(owner, 1);
    for (int axis = 0; axis < dims->rank; axis++) {
      span = expr_add(span, expr_mul(expr_plus(dims->dims[axis], -1), pitches[axis]));
    }
    return (shape){1, {span}};
  }
  shape storage = distinct_part(owner, how, dims);
  if (how->padded & AXIS(dims->rank)) storage.rank++;
  for (int place = storage.rank - 1; place >= 0; place--) {
    if (how->padded & AXIS(place)) storage.dims[place] = *pitches++;
  }
  return storage;
}

const node *strided_offsets(graph *owner, const shape *dims, const expr *const *strides) {
  const node *offsets = node_literal(owner, TN_I64, (scalar){0}, dims);
  for (int axis = 0; axis < dims->rank; axis++) {
    const node *places = node_iota(owner, dims, axis);
    offsets = op_add(offsets, op_multiply(places, op_size(owner, strides[axis])));
  }
  return offsets;
}

const node *layout_view(const node *storage, const aten_layout *how, const shape *dims,
                        const expr *const *pitches) {
  graph *owner = storage->graph;
  if (how->is_tangled) return op_gather(storage, 0, strided_offsets(owner, dims, pitches));
  shape part = distinct_part(owner, how, dims);
  const node *x = storage;
  for (int place = 0; place < node_rank(storage); place++) {
    const expr *length = place < part.rank ? part.dims[place] : graph_number(owner, 1);
    x = node_slice(x, place, graph_number(owner, 0), 1, length);
  }
  x = node_permute(node_reshape(x, &part), permutation_inverse(how->order, dims->rank));
  return node_expand(x, dims);
}
