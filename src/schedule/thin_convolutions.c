/* Convolutions with too few channels to fill a CPU's vectors.
 *
 * An image of few channels, as a first layer has, is stored once with its padding and its channels
 * last. Register tiles then read each row of a filter's taps where it lies.
 *
 *   convolve(pad(x), w)  ->  convolve(permute(barrier(permute(pad(x)))), w)
 *
 * Small groups of 3x3 filters are joined, with zeros between them, into groups that are wide enough
 * for Winograd's algorithm. Like that, this can spread a NaN to results that do not depend on it.
 */
#include "graph/patterns.h"
#include "schedule/planners.h"

enum { ENOUGH_CHANNELS = 16 };

static const node *store_image(const node *old, const node *rebuilt) {
  const node *x = rebuilt->inputs[0];
  const node *filters = rebuilt->inputs[1];
  int rank = node_rank(x);
  bool overlaps = node_dim(filters, -1)->constant > old->as.convolve.strides[rank - 3];
  if (!overlaps || node_dim(x, 1)->constant >= ENOUGH_CHANNELS) return NULL;
  x = node_barrier(node_permute(x, to_channels_last(rank)));
  return node_convolve(node_permute(x, to_channels_first(rank)), filters, old->as.convolve);
}

/* [outputs, channels, y, x] -> [outputs, joined * channels, y, x] */
static const node *spread_filters(const node *filters, int64_t group_outputs, int64_t joined) {
  graph *owner = filters->graph;
  int64_t outputs = node_dim(filters, 0)->constant;
  int64_t rest = node_element_count(filters)->constant / outputs;
  int64_t lengths[] = {outputs / group_outputs / joined, joined, group_outputs, joined, rest};
  shape dims = shape_of_numbers(owner->exprs, COUNT_OF(lengths), lengths);
  shape own = shape_with(&dims, 3, graph_number(owner, 1));
  const node *repeated = node_expand(node_reshape(filters, &own), &dims);
  const node *is_own = node_binary(ALU_EQ, node_iota(owner, &dims, 1), node_iota(owner, &dims, 3));
  shape wide = shape_with(filters->shape, 1, expr_times(node_dim(filters, 1), joined));
  return node_reshape(node_where(is_own, repeated, node_like(repeated, 0)), &wide);
}

static const node *join_groups(const node *convolve) {
  const node *filters = convolve->inputs[1];
  convolution how = convolve->as.convolve;
  if (node_rank(filters) != 4 || convolve->dtype != TN_F32 || is_empty(filters)) return NULL;
  for (int i = 0; i < 2; i++) {
    bool is_dense = how.strides[i] == 1 && how.dilations[i] == 1;
    if (!is_dense || !expr_is(node_dim(filters, 2 + i), WINOGRAD_TAPS)) return NULL;
  }
  int64_t outputs = node_dim(filters, 0)->constant / how.groups;
  int64_t channels = node_dim(filters, 1)->constant;
  int64_t joined =
      common_divisor(how.groups, larger(1, ENOUGH_CHANNELS / larger(outputs, channels)));
  if (channels == 1 || joined == 1) return NULL;
  how.groups /= (int)joined;
  return node_convolve(convolve->inputs[0], spread_filters(filters, outputs, joined), how);
}

static const node *thicken(const node *old, const node *rebuilt, void *state) {
  const schedule_request *request = state;
  if (old->op != OP_CONVOLVE) return NULL;
  if (old->as.convolve.groups == 1) return store_image(old, rebuilt);
  return request->forbids_winograd ? NULL : join_groups(rebuilt);
}

void thicken_convolutions(function *whole, const schedule_request *request) {
  if (request->machine->vector_bytes) function_rewrite(whole, thicken, (void *)request);
}
