#include "ops/resize.h"

#include <math.h>

#include "ops/indexing.h"

typedef struct resized_axis {
  graph *graph;
  int axis;
  const expr *from, *to;
  double scale; /* 0 if it is exactly to / from */
  const node *const *box;
} resized_axis;

/* floor(length * scale), with the product rounded to f32, as the frameworks have it. */
static const expr *scaled_length(graph *owner, const expr *length, double scale) {
  if (!(scale > 0 && scale <= INT32_MAX)) {
    raise_error(TN_ERROR_ARGUMENT, "a scale must be positive and at most %d", INT32_MAX);
  }
  if (scale == floor(scale)) return expr_times(length, (int64_t)scale);
  if (expr_is_constant(length)) {
    scalar product = scalar_of_real(TN_I64, (float)length->constant * (float)scale);
    return graph_number(owner, product.integer);
  }
  enum { DENOMINATOR = 256 };
  if (scale * DENOMINATOR != floor(scale * DENOMINATOR)) {
    raise_error(TN_ERROR_UNSUPPORTED, "this scale needs a fixed length, not %s; set it with --dim",
                expr_string(length));
  }
  return expr_over(expr_times(length, (int64_t)(scale * DENOMINATOR)), DENOMINATOR);
}

/* ---- Places in the input, as an f64 vector */

static const node *real_size(graph *owner, const expr *size) {
  return op_cast(op_size(owner, size), TN_F64);
}

/* (i * step + start) / divisor: one rounding, so a tie is exactly a tie. */
static const node *exact_places(const resized_axis *along, const expr *step, const expr *start,
                                const expr *divisor) {
  graph *owner = along->graph;
  const node *numerators = op_range(op_size(owner, start), op_size(owner, step), along->to);
  return op_divide(op_cast(numerators, TN_F64), real_size(owner, expr_at_least(divisor, 1)));
}

/* (i + lead) / scale - lag, where each of the two is 0.5 or 0. */
static const node *scaled_places(const resized_axis *along, bool leads, bool lags) {
  if (along->scale == 0) {
    const expr *start = expr_sub(expr_times(along->from, leads), expr_times(along->to, lags));
    return exact_places(along, expr_times(along->from, 2), start, expr_times(along->to, 2));
  }
  const node *places = op_plus(op_cast(op_count(along->graph, along->to), TN_F32), 0.5 * leads);
  places = op_divide(places, op_number(places, along->scale));
  return op_cast(op_plus(places, -0.5 * lags), TN_F64);
}

static const node *places_in_box(const resized_axis *along) {
  graph *owner = along->graph;
  const node *start = op_cast(along->box[0], TN_F64), *end = op_cast(along->box[1], TN_F64);
  const expr *steps = expr_plus(along->to, -1);
  const expr *middle =
      expr_at_least(expr_sub(graph_number(owner, 1), steps), 0); /* for a lone one */
  const node *shares =
      exact_places(along, graph_number(owner, 2), middle, expr_at_least(expr_times(steps, 2), 2));
  return op_multiply(op_add(start, op_multiply(shares, op_subtract(end, start))),
                     real_size(owner, expr_plus(along->from, -1)));
}

static const node *source_places(const resized_axis *along, resize_alignment alignment) {
  graph *owner = along->graph;
  const node *centres = scaled_places(along, true, true);
  switch (alignment) {
    case ALIGN_CENTRES: return centres;
    case ALIGN_CENTRES_SYMMETRIC: {
      if (along->scale == 0) return centres;
      const node *covered = op_times(real_size(owner, along->to), 1 / along->scale);
      return op_add(centres, op_times(op_subtract(real_size(owner, along->from), covered), 0.5));
    }
    case ALIGN_CENTRES_OR_FIRST:
      return op_multiply(centres, real_size(owner, expr_at_most(expr_plus(along->to, -1), 1)));
    case ALIGN_CORNERS:
      return exact_places(along, expr_plus(along->from, -1), graph_number(owner, 0),
                          expr_plus(along->to, -1));
    case ALIGN_STARTS: return scaled_places(along, false, false);
    case ALIGN_CENTRE_TO_START: return scaled_places(along, true, false);
    case ALIGN_BOX: return places_in_box(along);
  }
  UNREACHABLE();
}

/* Whole places as indices, with those past an edge at that edge. */
static const node *clamped_indices(const resized_axis *along, const node *places) {
  const node *last = real_size(along->graph, expr_plus(along->from, -1));
  return op_cast(op_clip(places, op_number(places, 0), last), TN_I64);
}

/* ---- Nearest */

static const node *round_places(const node *places, nearest_rounding rounding, bool shrinks) {
  switch (rounding) {
    case TIES_DOWN: return op_ceil(op_plus(places, -0.5));
    case TIES_UP: return op_floor(op_plus(places, 0.5));
    case ROUND_DOWN: return op_floor(places);
    case ROUND_UP: return op_ceil(places);
    case ROUND_UP_IF_SHRINKING: return shrinks ? op_ceil(places) : op_floor(places);
  }
  UNREACHABLE();
}

/* The factor, if each element is simply repeated; else NULL. */
static const expr *repetition(const resized_axis *along, const resampling *how) {
  bool by_centres = how->alignment == ALIGN_CENTRES && how->rounding <= TIES_UP;
  bool by_starts = how->alignment == ALIGN_STARTS &&
                   (how->rounding == ROUND_DOWN || how->rounding == ROUND_UP_IF_SHRINKING);
  const expr *factor = expr_div(along->to, along->from);
  bool is_whole = expr_is_constant(factor) && expr_mul(factor, along->from) == along->to &&
                  (along->scale == 0 || along->scale == (double)factor->constant);
  return is_whole && (by_centres || by_starts) ? factor : NULL;
}

static const node *pick_nearest(const node *x, const resized_axis *along, const resampling *how) {
  const expr *factor = repetition(along, how);
  if (factor) {
    x = op_tile(op_unsqueeze(x, AXIS(along->axis + 1)), along->axis + 1, factor);
    return op_merge_axes(x, along->axis, 2);
  }
  bool shrinks = along->scale != 0 ? along->scale < 1 : !expr_less(along->to, along->from);
  const node *places = round_places(source_places(along, how->alignment), how->rounding, shrinks);
  return op_gather(x, along->axis, clamped_indices(along, places));
}

/* ---- Linear and cubic */

const node *op_tap_weights(const node *distance, const resampling *how) {
  const node *zero = op_number(distance, 0);
  const node *one = op_number(distance, 1);
  if (how->method == INTERPOLATE_LINEAR) return op_maximum(op_subtract(one, distance), zero);
  double slope = how->cubic_slope;
  const node *square = op_multiply(distance, distance);
  const node *near = op_multiply(op_plus(op_times(distance, slope + 2), -(slope + 3)), square);
  const node *to_end = op_minimum(op_plus(distance, -2), zero);
  const node *far = op_multiply(op_plus(distance, -1), op_multiply(to_end, to_end));
  return op_where(op_less_equal(distance, one), op_plus(near, 1), op_times(far, slope));
}

/* How much narrower than usual the kernel's steps are: below 1 only when antialiasing. */
static double kernel_scale(const resized_axis *along, const resampling *how) {
  if (!how->antialiases) return 1;
  if (along->scale != 0) return fmin(along->scale, 1);
  if (!expr_is_constant(along->from) || !expr_is_constant(along->to)) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "antialiasing from %s to %s needs fixed lengths; set them with --dim",
                expr_string(along->from), expr_string(along->to));
  }
  return fmin((double)larger(along->to->constant, 1) / (double)along->from->constant, 1);
}

static const node *interpolate(const node *x, const resized_axis *along, const resampling *how) {
  enum { MOST_TAPS = 512 };
  double scale = kernel_scale(along, how);
  double reach = ceil((how->method == INTERPOLATE_LINEAR ? 1 : 2) / scale);
  if (2 * reach > MOST_TAPS) {
    raise_error(TN_ERROR_UNSUPPORTED, "antialiasing may take at most %d taps", MOST_TAPS);
  }
  const node *places = source_places(along, how->alignment);
  const node *total = NULL;
  const node *total_weight = NULL;
  for (int tap = 1 - (int)reach; tap <= (int)reach; tap++) {
    const node *taps = op_plus(op_floor(places), tap);
    const node *indices = clamped_indices(along, taps);
    const node *weights = op_tap_weights(op_times(op_abs(op_subtract(taps, places)), scale), how);
    if (how->excludes_outside) {
      weights = op_where(op_equal(op_cast(indices, TN_F64), taps), weights, op_number(weights, 0));
    }
    weights = op_along(op_cast(weights, x->dtype), along->axis, node_rank(x));
    const node *part = op_multiply(op_gather(x, along->axis, indices), weights);
    total = total ? op_add(total, part) : part;
    total_weight = total_weight ? op_add(total_weight, weights) : weights;
  }
  return how->excludes_outside || scale < 1 ? op_divide(total, total_weight) : total;
}

const node *op_resize(const node *x, const resize_target *targets, const resampling *how) {
  bool blends = how->method != INTERPOLATE_NEAREST;
  const node *y = x;
  if (blends) y = dtype_is(x->dtype, FLOATING) ? op_widen(x) : op_cast(x, TN_F64);
  for (int axis = node_rank(x) - 1; axis >= 0; axis--) {
    resized_axis along = {
        x->graph,         axis, node_dim(x, axis), targets[axis].length, targets[axis].scale,
        targets[axis].box};
    if (!along.to && along.scale == 0) continue;
    if (!along.to) along.to = scaled_length(x->graph, along.from, along.scale);
    bool has_box = how->alignment == ALIGN_BOX;
    if (!has_box && along.to == along.from && (along.scale == 0 || along.scale == 1)) continue;
    if (!graph_require(x->graph, expr_nonnegative(along.to)) || expr_is(along.from, 0)) {
      raise_error(TN_ERROR_ARGUMENT, "cannot resize axis %d of %s to %s", axis, op_describe(x),
                  expr_string(along.to));
    }
    y = (blends ? interpolate : pick_nearest)(y, &along, how);
    if (!has_box) continue;
    const node *places = op_along(places_in_box(&along), axis, node_rank(x));
    const node *last = real_size(x->graph, expr_plus(along.from, -1));
    const node *is_inside = op_equal(places, op_clip(places, op_number(places, 0), last));
    y = op_where(is_inside, y, op_number(y, how->outside));
  }
  return op_cast(y, x->dtype);
}
