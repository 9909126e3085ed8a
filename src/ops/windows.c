#include "ops/windows.h"

#include <inttypes.h>

#include "ops/indexing.h"
#include "ops/reductions.h"

int op_spatial_rank(const node *x) {
  op_check_rank(x, "the input", 3, 2 + MAX_SPATIAL_RANK);
  return node_rank(x) - 2;
}

static void check_range(int64_t value, const char *role, int64_t least) {
  if (value >= least && value <= INT32_MAX) return;
  raise_error(TN_ERROR_ARGUMENT, "%s is %" PRId64 ", but must be from %" PRId64 " to %d", role,
              value, least, INT32_MAX);
}

/* How far one window reaches. */
static int64_t checked_span(sliding_axis along) {
  check_range(along.taps.length, "a window's length", 1);
  check_range(along.taps.stride, "a stride", 1);
  check_range(along.taps.dilation, "a dilation", 1);
  check_range(along.before, "padding", 0);
  check_range(along.after, "padding", 0);
  return (along.taps.length - 1) * along.taps.dilation + 1;
}

static padding share_padding(const expr *total, bool odd_one_after) {
  const expr *half = expr_over(total, 2);
  const expr *rest = expr_sub(total, half);
  return (padding){.before = odd_one_after ? half : rest, .after = odd_one_after ? rest : half};
}

static padding padding_of(const node *x, int spatial_axis, const sliding *how) {
  sliding_axis along = how->axes[spatial_axis];
  int64_t span = checked_span(along);
  if (how->padding == PADDING_GIVEN) {
    return (padding){.before = graph_number(x->graph, along.before),
                     .after = graph_number(x->graph, along.after)};
  }
  const expr *length = node_dim(x, 2 + spatial_axis);
  const expr *last = expr_plus(expr_ceil_over(length, along.taps.stride), -1);
  const expr *total = expr_sub(expr_plus(expr_times(last, along.taps.stride), span), length);
  return share_padding(expr_at_least(total, 0), how->padding == PADDING_SAME_AFTER);
}

/* ---- Convolution */

/* `how`, with the lengths of the filters. */
static sliding check_filters(const node *x, filter_bank bank, const sliding *how) {
  int spatial = op_spatial_rank(x);
  op_check_rank(bank.filters, "the tensor of filters", node_rank(x), node_rank(x));
  check_range(bank.groups, "the number of groups", 1);
  if (!shape_is_constant(bank.filters->shape)) {
    raise_error(TN_ERROR_UNSUPPORTED, "filters must have a fixed shape, not %s",
                op_describe(bank.filters));
  }
  sliding complete = *how;
  for (int i = 0; i < spatial; i++) {
    complete.axes[i].taps.length = node_dim(bank.filters, 2 + i)->constant;
  }
  return complete;
}

static const node *with_channels(const node *x, const expr *channels) {
  if (!op_same_size(x->graph, node_dim(x, 1), channels)) {
    raise_error(TN_ERROR_ARGUMENT, "the input has %s channels, the filters take %s",
                expr_string(node_dim(x, 1)), expr_string(channels));
  }
  shape dims = shape_with(x->shape, 1, channels);
  return node_conform(x, &dims);
}

static const node *add_bias(const node *y, const node *bias) {
  if (!bias) return y;
  if (node_rank(bias) != 1 || !op_same_size(y->graph, node_dim(bias, 0), node_dim(y, 1))) {
    raise_error(TN_ERROR_ARGUMENT, "the bias is %s, but there are %s output channels",
                op_describe(bias), expr_string(node_dim(y, 1)));
  }
  return op_add(y, op_along(bias, 1, node_rank(y)));
}

const node *op_convolve(const node *x, filter_bank bank, const sliding *how) {
  sliding complete = check_filters(x, bank, how);
  x = with_channels(x, expr_times(node_dim(bank.filters, 1), bank.groups));
  convolution steps = {.groups = (int)bank.groups};
  for (int i = 0; i < op_spatial_rank(x); i++) {
    x = op_pad(x, 2 + i, padding_of(x, i, &complete));
    steps.strides[i] = (int)complete.axes[i].taps.stride;
    steps.dilations[i] = (int)complete.axes[i].taps.dilation;
  }
  return add_bias(node_convolve(x, bank.filters, steps), bank.bias);
}

/* ---- Transposed convolution. With stride s, output q*s + r is the sum of x[q - j] w[j*s + r]:
 * an ordinary convolution for each phase r, so no zeros are put between the inputs. */

/* An axis of taps becomes [j, r], with the dilation spelled out and j reversed. */
static const node *split_into_phases(const node *filters, int axis, sliding_axis along) {
  graph *owner = filters->graph;
  const expr *zero = graph_number(owner, 0);
  int64_t span = checked_span(along);
  int64_t steps = ceil_divide(span, along.taps.stride);
  padding gaps = {.before = zero, .after = graph_number(owner, along.taps.dilation - 1)};
  filters = op_pad(op_unsqueeze(filters, AXIS(axis + 1)), axis + 1, gaps);
  filters = op_merge_axes(filters, axis, 2);
  const expr *whole = graph_number(owner, steps * along.taps.stride);
  padding fill = {.before = zero, .after = expr_sub(whole, node_dim(filters, axis))};
  return op_flip(op_split_axis(op_pad(filters, axis, fill), axis, graph_number(owner, steps)),
                 axis);
}

/* [channels, outputs / groups, taps..] -> [outputs * phases, channels / groups, steps..] */
static const node *phase_filters(filter_bank bank, const sliding *how) {
  int spatial = node_rank(bank.filters) - 2;
  const node *filters = bank.filters;
  for (int i = spatial - 1; i >= 0; i--) filters = split_into_phases(filters, 2 + i, how->axes[i]);
  filters = op_split_axis(filters, 0, graph_number(filters->graph, bank.groups));
  permutation order = {{0, 2}};
  order.from[2 + spatial] = 1;
  for (int i = 0; i < spatial; i++) {
    order.from[2 + i] = (uint8_t)(4 + 2 * i);
    order.from[3 + spatial + i] = (uint8_t)(3 + 2 * i);
  }
  return op_merge_axes(node_permute(filters, order), 0, 2 + spatial);
}

/* [images, outputs * phases, spatial..] -> [images, outputs, spatial * phases..] */
static const node *interleave_phases(const node *y, const expr *outputs, const sliding *how) {
  int spatial = op_spatial_rank(y);
  shape dims = {2, {node_dim(y, 0), outputs}};
  shape result = dims;
  permutation order = {{0, 1}};
  for (int i = 0; i < spatial; i++) {
    shape_append(&dims, graph_number(y->graph, how->axes[i].taps.stride));
    shape_append(&result, expr_times(node_dim(y, 2 + i), how->axes[i].taps.stride));
    order.from[2 + 2 * i] = (uint8_t)(2 + spatial + i);
    order.from[3 + 2 * i] = (uint8_t)(2 + i);
  }
  shape_extend(&dims, y->shape, 2, spatial);
  return op_reshape(node_permute(op_reshape(y, &dims), order), &result);
}

/* Crops or extends one axis of the uncropped result y, for an input of `length`. */
static const node *trim_output(const node *y, int spatial_axis, const expr *length,
                               const sliding *how, output_extent extent) {
  sliding_axis along = how->axes[spatial_axis];
  check_range(extent.extra, "the output's padding", 0);
  const expr *full = expr_times(expr_plus(length, -1), along.taps.stride);
  full = expr_plus(full, checked_span(along) + extent.extra);
  const expr *wanted = extent.length;
  if (!wanted && how->padding != PADDING_GIVEN) wanted = expr_times(length, along.taps.stride);
  const expr *front = graph_number(y->graph, along.before);
  if (wanted) {
    const expr *total = expr_at_least(expr_sub(full, wanted), 0);
    front = share_padding(total, how->padding == PADDING_SAME_AFTER).before;
  } else {
    wanted = expr_plus(full, -along.before - along.after);
  }
  const expr *back = expr_sub(expr_add(front, wanted), node_dim(y, 2 + spatial_axis));
  return op_pad(y, 2 + spatial_axis, (padding){.before = expr_times(front, -1), .after = back});
}

const node *op_convolve_transposed(const node *x, filter_bank bank, const sliding *how,
                                   const output_extent *extents) {
  sliding complete = check_filters(x, bank, how);
  int spatial = op_spatial_rank(x);
  x = with_channels(x, node_dim(bank.filters, 0));
  filter_bank phases = {.filters = phase_filters(bank, &complete), .groups = bank.groups};
  sliding full = {0};
  for (int i = 0; i < spatial; i++) {
    int64_t overhang = node_dim(phases.filters, 2 + i)->constant - 1;
    full.axes[i] = (sliding_axis){{.stride = 1, .dilation = 1}, overhang, overhang};
  }
  const expr *outputs = expr_times(node_dim(bank.filters, 1), bank.groups);
  const node *y = interleave_phases(op_convolve(x, phases, &full), outputs, &complete);
  for (int i = 0; i < spatial; i++)
    y = trim_output(y, i, node_dim(x, 2 + i), &complete, extents[i]);
  return add_bias(y, bank.bias);
}

/* ---- Pooling */

typedef struct pooled_axis {
  window taps;
  padding declared;
  const expr *overhang; /* of the last window, past the declared padding */
  const expr *count;    /* of windows; NULL for every whole one */
} pooled_axis;

static pooled_axis plan_axis(const node *x, int spatial_axis, const sliding *how) {
  sliding_axis along = how->axes[spatial_axis];
  pooled_axis plan = {along.taps, padding_of(x, spatial_axis, how), graph_number(x->graph, 0),
                      NULL};
  int64_t stride = along.taps.stride;
  if (!how->rounds_up || how->padding != PADDING_GIVEN) return plan;
  const expr *starts = expr_plus(node_dim(x, 2 + spatial_axis), along.before);
  const expr *slack = expr_plus(starts, along.after - checked_span(along));
  const expr *last =
      expr_min(expr_ceil_over(slack, stride), expr_over(expr_plus(starts, -1), stride));
  plan.count = expr_plus(last, 1);
  plan.overhang = expr_at_least(expr_sub(expr_times(last, stride), slack), 0);
  if (!graph_require(x->graph, expr_nonnegative(last))) {
    raise_error(TN_ERROR_ARGUMENT, "no window fits axis %d of %s", 2 + spatial_axis,
                op_describe(x));
  }
  if (slack->bounds.max < 0 && expr_is_constant(starts)) {
    /* One window, longer than the input, is how some models spell a global pool. */
    plan.taps.length = ceil_divide(starts->constant + along.after, along.taps.dilation);
    plan.overhang = graph_number(x->graph, 0);
  }
  return plan;
}

static const node *pad_for_windows(const node *x, int axis, pooled_axis plan, scalar fill) {
  return node_pad(x, axis, plan.declared.before, expr_add(plan.declared.after, plan.overhang),
                  fill);
}

static const node *slide(const node *padded, int axis, pooled_axis plan) {
  const node *windows = node_window(padded, axis, plan.taps);
  if (!plan.count) return windows;
  return node_slice(windows, axis, graph_number(padded->graph, 0), 1, plan.count);
}

const node *op_pool_windows(const node *x, const sliding *how, scalar fill) {
  int spatial = op_spatial_rank(x);
  const node *y = x;
  for (int i = 0; i < spatial; i++) y = pad_for_windows(y, 2 + i, plan_axis(x, i, how), fill);
  for (int i = 0; i < spatial; i++) y = slide(y, 2 + i, plan_axis(x, i, how));
  return y;
}

static axis_set tap_axes(const node *x) {
  return op_axes_from(node_rank(x), node_rank(x) + op_spatial_rank(x));
}

static const node *pool(const node *x, const sliding *how, alu_op by) {
  const node *windows = op_pool_windows(x, how, alu_identity(by, x->dtype));
  return op_squeeze(node_reduce(windows, by, tap_axes(x)), tap_axes(x));
}

const node *op_max_pool(const node *x, const sliding *how) {
  return pool(x, how, ALU_MAX);
}

/* How many elements each window counts along one axis; NULL if always all of them. */
static const node *count_taps(const node *x, int spatial_axis, const sliding *how,
                              bool counts_padding) {
  pooled_axis plan = plan_axis(x, spatial_axis, how);
  const expr *length = node_dim(x, 2 + spatial_axis);
  if (counts_padding) {
    length = expr_add(length, expr_add(plan.declared.before, plan.declared.after));
    plan.declared.before = plan.declared.after = graph_number(x->graph, 0);
  }
  const node *ones = op_broadcast_to(op_number(x, 1), &(shape){1, {length}});
  const node *padded = pad_for_windows(ones, 0, plan, (scalar){0});
  if (padded == ones) return NULL;
  const node *counts = op_sum(slide(padded, 0, plan), AXIS(1));
  return op_along(op_squeeze(counts, AXIS(1)), 2 + spatial_axis, node_rank(x));
}

const node *op_average_pool(const node *x, const sliding *how, bool counts_padding) {
  op_check_dtype(x, "the input", FLOATING);
  const node *wide = op_widen(x);
  const node *total = pool(wide, how, ALU_ADD);
  const node *varying = NULL;
  double fixed = 1;
  for (int i = 0; i < op_spatial_rank(x); i++) {
    const node *counts = count_taps(wide, i, how, counts_padding);
    if (counts) {
      varying = varying ? op_multiply(varying, counts) : counts;
    } else {
      fixed *= (double)plan_axis(wide, i, how).taps.length;
    }
  }
  const node *divisor = varying ? op_times(varying, fixed) : op_number(wide, fixed);
  return op_cast(op_divide(total, divisor), x->dtype);
}

const node *op_norm_pool(const node *x, const sliding *how, double power) {
  op_check_dtype(x, "the input", FLOATING);
  return op_squeeze(op_lp_norm(op_pool_windows(x, how, (scalar){0}), tap_axes(x), power),
                    tap_axes(x));
}

const node *op_max_pool_labels(const node *x, const sliding *how, const node *labels) {
  const node *windows = op_pool_windows(x, how, scalar_lowest(x->dtype));
  const node *is_greatest =
      op_or(op_equal(windows, op_max(windows, tap_axes(x))), op_is_nan(windows));
  scalar none = scalar_highest(TN_I64);
  const node *candidates = op_where(is_greatest, op_pool_windows(labels, how, none),
                                    node_literal(x->graph, TN_I64, none, windows->shape));
  return op_squeeze(op_min(candidates, tap_axes(x)), tap_axes(x));
}

/* ---- Adaptive pooling */

typedef struct adaptive_axis {
  const node *windows; /* the axis has become [windows, taps] */
  const node *is_own;  /* false at the taps that repeat; NULL if none does */
} adaptive_axis;

static adaptive_axis adapt_axis(const node *x, int axis, const expr *count) {
  graph *owner = x->graph;
  const expr *length = node_dim(x, axis);
  const expr *zero = graph_number(owner, 0);
  if (!graph_require(owner, expr_both(expr_less(zero, count), expr_less(zero, length)))) {
    raise_error(TN_ERROR_ARGUMENT, "cannot pool axis %d of %s to length %s", axis, op_describe(x),
                expr_string(count));
  }
  if (expr_is(expr_mod(length, count), 0)) {
    return (adaptive_axis){op_split_axis(x, axis, count), NULL};
  }
  const node *whole = op_size(owner, length);
  const node *parts = op_size(owner, count);
  const node *front = op_unsqueeze(op_multiply(op_count(owner, count), whole), AXIS(1));
  const node *last = op_divide(op_plus(op_add(front, whole), -1), parts);
  const node *taps = op_count(owner, expr_plus(expr_ceil_div(length, count), 1));
  const node *places = op_add(op_divide(front, parts), taps);
  return (adaptive_axis){
      op_gather(x, axis, op_minimum(places, last)),
      op_unsqueeze(op_less_equal(places, last), op_axes_from(2, node_rank(x) + 1 - axis)),
  };
}

static void check_counts(const node *x, const shape *counts) {
  if (counts->rank == op_spatial_rank(x)) return;
  raise_error(TN_ERROR_ARGUMENT, "the size is %s, but %s has %d spatial axes",
              shape_string(x->graph->memory, counts), op_describe(x), op_spatial_rank(x));
}

const node *op_adaptive_windows(const node *x, const shape *counts) {
  check_counts(x, counts);
  for (int i = 0; i < counts->rank; i++) {
    x = op_move_axis(adapt_axis(x, 2 + i, counts->dims[i]).windows, 3 + i, -1);
  }
  return x;
}

const node *op_adaptive_average_pool(const node *x, const shape *counts) {
  op_check_dtype(x, "the input", FLOATING);
  check_counts(x, counts);
  const node *y = op_widen(x);
  const node *sizes = op_number(y, 1);
  axis_set taps = 0;
  for (int i = 0; i < counts->rank; i++) taps |= AXIS(3 + 2 * i);
  for (int i = counts->rank - 1; i >= 0; i--) {
    adaptive_axis along = adapt_axis(y, 2 + i, counts->dims[i]);
    y = along.is_own ? op_where(along.is_own, along.windows, op_number(y, 0)) : along.windows;
    sizes =
        op_multiply(sizes, along.is_own ? op_sum(op_cast(along.is_own, y->dtype), AXIS(1))
                                        : op_cast(op_size(y->graph, node_dim(y, 3 + i)), y->dtype));
  }
  return op_cast(op_squeeze(op_divide(op_sum(y, taps), sizes), taps), x->dtype);
}
