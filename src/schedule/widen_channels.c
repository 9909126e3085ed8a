/* A GPU copies the patches of a convolution in pieces of 16 bytes, so a pixel's channels should
 * make whole pieces. Where they do not, the image is stored once with channels of zeros. If they
 * are few, each window along a row first becomes one pixel, so that less is padding:
 *
 *   convolve(x [n, 3, 230, 230], w [64, 3, 7, 7], strides 2, 2)
 *     ->  convolve(x [n, 24, 230, 112], w [64, 24, 7, 1], strides 2, 1) */
#include "graph/patterns.h"
#include "schedule/matrix.h"
#include "schedule/planners.h"

enum { MOST_PIECES_PER_PIXEL = 4 };

/* [n, channels, spatial..] with the channels last, and joined along each of a row's windows. */
static const node *join_pixels(const node *x, window joined, int64_t lanes) {
  int last = node_rank(x) - 1;
  int64_t channels = joined.length * node_dim(x, 1)->constant;
  x = node_permute(node_window(x, last, joined), to_channels_last(last + 2));
  shape dims = shape_part(x->shape, 0, last);
  shape_append(&dims, graph_number(x->graph, channels));
  return node_pad(node_reshape(x, &dims), last, graph_number(x->graph, 0),
                  graph_number(x->graph, round_up(channels, lanes) - channels), (scalar){0});
}

static const node *widen(const node *old, const node *rebuilt, void *state) {
  const schedule_request *request = state;
  if (old->op != OP_CONVOLVE || old->as.convolve.groups != 1) return NULL;
  bool is_lowered = old->dtype == TN_F32 && request->precision != PRECISION_F32;
  tn_dtype dtype = is_lowered && request->precision != PRECISION_TF32 ? TN_BF16 : old->dtype;
  const node *x = rebuilt->inputs[0];
  const node *filters = rebuilt->inputs[1];
  int64_t lanes = PIECE_BYTES / dtype_bytes(dtype);
  int64_t channels = node_dim(x, 1)->constant;
  if (!suits_matrix_units(dtype, request) || channels % lanes == 0) return NULL;

  int rank = node_rank(x);
  convolution how = old->as.convolve;
  int *stride = &how.strides[rank - 3];
  int64_t taps = node_dim(filters, -1)->constant;
  bool is_dense = how.dilations[rank - 3] == 1;
  if (is_dense && taps % lanes == 0 && *stride % lanes == 0 && x->op != OP_PAD) return NULL;

  window joined = {1, 1, 1};
  if (channels < lanes && taps * channels <= MOST_PIECES_PER_PIXEL * lanes * *stride) {
    joined = (window){taps, *stride, how.dilations[rank - 3]};
    *stride = how.dilations[rank - 3] = 1;
  }
  x = node_barrier(join_pixels(x, joined, lanes));
  filters = join_pixels(filters, (window){joined.length, 1, 1}, lanes);
  permutation back = to_channels_first(rank);
  return node_conform(node_convolve(node_permute(x, back), node_permute(filters, back), how),
                      old->shape);
}

void widen_channels(function *whole, const schedule_request *request) {
  if (request->machine->warp_size) function_rewrite(whole, widen, (void *)request);
}
