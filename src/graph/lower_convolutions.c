/* convolve(pad(x), w)  ->  permute(contract(windows(pad(permute(x))), permute(w)))
 *
 * The product's rows are the images and their pixels, its columns the output channels, and its
 * depth the taps and the input channels. The windows are views, so nothing is unfolded in memory.
 * The permutations around it are left for choose_layouts to cancel. */
#include "graph/passes.h"
#include "graph/patterns.h"
#include "graph/survey.h"

/* With fewer channels, a run of them is too short to be worth a copy of the image. */
enum { FEWEST_CHANNELS_TO_COPY = 16 };

/* A convolution's operands, as [images, pixels.., groups, channels, taps..] and [groups, outputs,
 * channels, taps..]. An axis of one tap is left out. */
typedef struct operands {
  const node *patches, *filters;
  int spatial, taps; /* these count axes */
  bool channels_last;
} operands;

static const node *permute_axes(const node *x, const axis_set *groups, int count) {
  permutation order = {{0}};
  int place = 0;
  for (int group = 0; group < count; group++) {
    for (int axis = 0; axis < node_rank(x); axis++) {
      if (groups[group] & AXIS(axis)) order.from[place++] = (uint8_t)axis;
    }
  }
  return node_permute(x, order);
}

/* x with its axes in the order of these sets, which hold each of them once. */
#define ARRANGE(x, ...) \
  permute_axes(x, (axis_set[]){__VA_ARGS__}, COUNT_OF(((axis_set[]){__VA_ARGS__})))

static const node *split_axis(const node *x, int axis, int64_t outer) {
  shape dims = shape_part(x->shape, 0, axis);
  shape_append(&dims, graph_number(x->graph, outer));
  shape_append(&dims, expr_over(node_dim(x, axis), outer));
  shape_extend(&dims, x->shape, axis + 1, node_rank(x) - axis - 1);
  return node_reshape(x, &dims);
}

static const node *drop_axis(const node *x, int axis) {
  shape dims = shape_part(x->shape, 0, axis);
  shape_extend(&dims, x->shape, axis + 1, node_rank(x) - axis - 1);
  return node_reshape(x, &dims);
}

/* The image with its channels last. Its zero pads stay on top, where a kernel reads them freely. */
static const node *move_channels_last(const node *x, bool copy, int pads_left) {
  if (pads_left == 0 || !is_zero_pad(x) || x->as.pad.axis < 2) {
    x = node_permute(x, to_channels_last(node_rank(x)));
    return copy ? node_barrier(x) : x;
  }
  int axis = x->as.pad.axis;
  return node_pad(move_channels_last(x->inputs[0], copy, pads_left - 1), axis - 1, x->as.pad.before,
                  padding_after(x), x->as.pad.value);
}

static operands take_operands(const node *convolve, bool lies_channels_last) {
  const convolution *how = &convolve->as.convolve;
  const node *x = convolve->inputs[0];
  const node *filters = convolve->inputs[1];
  bool copy = !lies_channels_last && node_dim(x, 1)->constant >= FEWEST_CHANNELS_TO_COPY;
  operands made = {.spatial = node_rank(x) - 2, .channels_last = lies_channels_last || copy};
  shape filter_dims = shape_part(filters->shape, 0, 2);
  x = move_channels_last(x, copy, 2 * MAX_SPATIAL_RANK);
  for (int i = 0; i < made.spatial; i++) {
    const expr *length = node_dim(filters, 2 + i);
    if (expr_is(length, 1)) {
      const expr *zero = graph_number(x->graph, 0);
      x = node_slice(x, 1 + i, zero, how->strides[i], node_dim(convolve, 2 + i));
      continue;
    }
    x = node_window(x, 1 + i, (window){length->constant, how->strides[i], how->dilations[i]});
    shape_append(&filter_dims, length);
    made.taps++;
  }
  made.patches = split_axis(x, 1 + made.spatial, how->groups);
  made.filters = split_axis(node_reshape(filters, &filter_dims), 0, how->groups);
  return made;
}

/* Gives [images, pixels.., groups, outputs]. The depth runs as the image lies in memory. */
static const node *contract_patches(const operands *of) {
  int rows = 1 + of->spatial;
  axis_set taps = axis_range(rows + 2, rows + 2 + of->taps);
  axis_set filter_taps = axis_range(3, 3 + of->taps);
  const node *left;
  const node *right;
  if (of->channels_last) {
    left = ARRANGE(of->patches, AXIS(rows), axis_range(0, rows), taps, AXIS(rows + 1));
    right = ARRANGE(of->filters, AXIS(0), filter_taps, AXIS(2), AXIS(1));
  } else {
    left = ARRANGE(of->patches, AXIS(rows), axis_range(0, rows), AXIS(rows + 1), taps);
    right = ARRANGE(of->filters, AXIS(0), AXIS(2), filter_taps, AXIS(1));
  }
  contraction_axes axes = {.rows = rows, .depth = 1 + of->taps, .columns = 1};
  if (expr_is(node_dim(left, 0), 1)) {
    return node_contract(drop_axis(left, 0), drop_axis(right, 0), axes, left->dtype);
  }
  axes.batch = 1;
  return node_permute(node_contract(left, right, axes, left->dtype),
                      permutation_moving(rows + 2, 0, rows));
}

/* With one channel in each group there is no product of matrices, and vectors run along the groups
 * instead. Gives [images, pixels.., 1.., groups, outputs], without the last if it is 1. */
static const node *reduce_patches(const operands *of) {
  int rows = 1 + of->spatial;
  tn_dtype wide = dtype_widened(of->patches->dtype);
  axis_set taps = axis_range(rows + 2, rows + 2 + of->taps);
  const node *x = ARRANGE(of->patches, axis_range(0, rows), taps, axis_range(rows, rows + 2));
  const node *filters =
      ARRANGE(of->filters, AXIS(2), axis_range(3, 3 + of->taps), axis_range(0, 2));
  if (expr_is(node_dim(filters, -1), 1)) {
    x = drop_axis(x, node_rank(x) - 1);
    filters = drop_axis(filters, node_rank(filters) - 1);
  }
  shape filter_dims = {0};
  while (filter_dims.rank < of->spatial) shape_append(&filter_dims, graph_number(x->graph, 1));
  shape_extend(&filter_dims, filters->shape, 0, node_rank(filters));
  shape dims = shape_with(x->shape, node_rank(x) - 1, node_dim(filters, -1));
  filters = node_expand(node_reshape(node_cast(filters, wide), &filter_dims), &dims);
  const node *products = node_binary(ALU_MUL, node_expand(node_cast(x, wide), &dims), filters);
  return node_cast(node_reduce(products, ALU_ADD, axis_range(rows, rows + of->taps)), x->dtype);
}

typedef struct lowering {
  survey graph;
  bool *lies_channels_last; /* or will, once choose_layouts has run */
} lowering;

static const node *lower_node(const node *old, const node *rebuilt, void *state) {
  lowering *pass = state;
  bool *own = &pass->lies_channels_last[old->id];
  *own = old->op == OP_CONVOLVE || is_permute_by(old, to_channels_first);
  for (int i = 0; i < old->input_count && follows_layout(old); i++) {
    *own |= pass->lies_channels_last[old->inputs[i]->id];
  }
  if (old->op != OP_CONVOLVE) return NULL;
  operands parts = take_operands(rebuilt, pass->lies_channels_last[old->inputs[0]->id]);
  bool is_depthwise = old->as.convolve.groups > 1 && expr_is(node_dim(old->inputs[1], 1), 1);
  const node *result = is_depthwise ? reduce_patches(&parts) : contract_patches(&parts);
  int rank = node_rank(old);
  shape dims = shape_permuted(old->shape, to_channels_last(rank));
  return node_permute(node_reshape(result, &dims), to_channels_first(rank));
}

void lower_convolutions(function *whole) {
  lowering pass = {.graph = survey_begin(whole)};
  pass.lies_channels_last = NEW_NOTES(&pass.graph, bool);
  survey_rewrite(&pass.graph, lower_node, &pass);
}
