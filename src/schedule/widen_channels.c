/* A GPU copies the patches of a convolution in pieces of 16 bytes, so a pixel's channels should
 * make whole pieces. Where they do not, the image is stored once with channels of zeros. If they
 * are few, each stride's worth of pixels in a row first becomes one pixel, so that less is padding:
 *
 *   convolve(x [n, 3, 230, 230], w [64, 3, 7, 7], strides 2, 2)
 *     ->  convolve(x [n, 8, 230, 115], w [64, 8, 7, 4], strides 2, 1)
 *
 * Taps that are added have weights of zero, and would turn an infinity beneath them into NaN, where
 * the original has no such tap. So pixels are joined only where lower precision was asked for. */
#include "graph/patterns.h"
#include "schedule/matrix.h"
#include "schedule/planners.h"

/* x with one axis cut or padded to a length. */
static const node *fit_axis(const node *x, int axis, const expr *length) {
  const expr *zero = graph_number(x->graph, 0);
  const expr *kept = expr_min(node_dim(x, axis), length);
  x = node_pad(node_slice(x, axis, zero, 1, kept), axis, zero, expr_sub(length, kept), (scalar){0});
  shape dims = shape_with(x->shape, axis, length);
  return node_conform(x, &dims);
}

/* [n, channels, spatial..] with the channels last, as `width` pixels a row of `joined` each. */
static const node *join_pixels(const node *x, int64_t joined, const expr *width, int64_t lanes) {
  int last = node_rank(x) - 1;
  int64_t channels = joined * node_dim(x, 1)->constant;
  x = node_permute(fit_axis(x, last, expr_times(width, joined)), to_channels_last(last + 1));
  shape dims = shape_with(x->shape, last - 1, width);
  dims.dims[last] = graph_number(x->graph, channels);
  return fit_axis(node_reshape(x, &dims), last, graph_number(x->graph, round_up(channels, lanes)));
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

  int64_t joined = 1;
  const expr *width = node_dim(x, -1);
  if (is_dense && channels < lanes && (is_lowered || taps % *stride == 0)) {
    joined = *stride;
    taps = ceil_divide(taps, joined);
    width = expr_plus(node_dim(old, -1), taps - 1);
    *stride = 1;
  }
  x = node_barrier(join_pixels(x, joined, width, lanes));
  filters = join_pixels(filters, joined, graph_number(x->graph, taps), lanes);
  permutation back = to_channels_first(rank);
  return node_conform(node_convolve(node_permute(x, back), node_permute(filters, back), how),
                      old->shape);
}

void widen_channels(function *whole, const schedule_request *request) {
  if (request->machine->warp_size) function_rewrite(whole, widen, (void *)request);
}
