#include "graph/graph.h"

permutation permutation_identity(int rank) {
  permutation order = {{0}};
  for (int axis = 0; axis < rank; axis++) order.from[axis] = (uint8_t)axis;
  return order;
}

permutation permutation_inverse(permutation order, int rank) {
  permutation inverse = {{0}};
  for (int axis = 0; axis < rank; axis++) inverse.from[order.from[axis]] = (uint8_t)axis;
  return inverse;
}

permutation permutation_then(permutation first, permutation second, int rank) {
  permutation both = {{0}};
  for (int axis = 0; axis < rank; axis++) both.from[axis] = first.from[second.from[axis]];
  return both;
}

permutation permutation_moving(int rank, int from, int to) {
  permutation order = permutation_identity(rank);
  for (int axis = from; axis < to; axis++) order.from[axis] = (uint8_t)(axis + 1);
  for (int axis = from; axis > to; axis--) order.from[axis] = (uint8_t)(axis - 1);
  order.from[to] = (uint8_t)from;
  return order;
}

bool permutation_is_identity(permutation order, int rank) {
  for (int axis = 0; axis < rank; axis++) {
    if (order.from[axis] != axis) return false;
  }
  return true;
}

shape shape_permuted(const shape *dims, permutation order) {
  shape permuted = {.rank = dims->rank};
  for (int axis = 0; axis < dims->rank; axis++) permuted.dims[axis] = dims->dims[order.from[axis]];
  return permuted;
}
