/* An image of few channels, as a first layer has, is stored once with its padding and its channels
 * last. A CPU's register tiles then read each row of a filter's taps where it lies.
 *
 *   convolve(pad(x), w)  ->  convolve(permute(barrier(permute(pad(x)))), w)
 */
#include "graph/patterns.h"
#include "schedule/planners.h"

enum { MOST_CHANNELS = 15 };

static const node *store_image(const node *old, const node *rebuilt, void *state) {
  (void)state;
  if (old->op != OP_CONVOLVE || old->as.convolve.groups != 1) return NULL;
  const node *x = rebuilt->inputs[0];
  const node *filters = rebuilt->inputs[1];
  int rank = node_rank(x);
  bool overlaps = node_dim(filters, -1)->constant > old->as.convolve.strides[rank - 3];
  if (!overlaps || node_dim(x, 1)->constant > MOST_CHANNELS) return NULL;
  x = node_barrier(node_permute(x, to_channels_last(rank)));
  return node_convolve(node_permute(x, to_channels_first(rank)), filters, old->as.convolve);
}

void pad_images(function *whole, const schedule_request *request) {
  if (request->machine->vector_bytes) function_rewrite(whole, store_image, NULL);
}
