#include "eval/ops_gradients.h"

#include <math.h>

#include "graph/patterns.h"
#include "ops/activations.h"
#include "ops/collectives.h"
#include "ops/indexing.h"
#include "runtime/world/world.h"
#include "transform/transform.h"

/* `value` comes from the stopped inputs. */
static const node *with_rule(const node *value, node_list inputs, const gradient_rule *rule) {
  const node *result;
  custom_gradient(NODES(&value, 1), inputs, rule, &result);
  return result;
}

/* ---- Curves. Each pull takes the input x, the result y and y's gradient, and gives x's. */

typedef struct point {
  const node *x, *y, *gradient;
} point;

static point point_of(const gradient_call *call) {
  return (point){call->inputs.items[0], call->outputs.items[0], call->cotangents.items[0]};
}

static const node *one_minus(const node *x) {
  return op_subtract(op_number(x, 1), x);
}

static const node *one_plus_square(const node *x) {
  return op_plus(op_multiply(x, x), 1);
}

static const node *one_minus_square(const node *x) {
  return op_multiply(one_minus(x), op_plus(x, 1));
}

static const node *pull_softplus(point at) {
  return op_multiply(at.gradient, op_sigmoid(at.x));
}

/* A GELU's slope is finished before it meets the gradient. The product that feeds the GELU then
 * computes it beside the value, from the same gate, and stores it in place of its several parts. */
static const node *pull_gelu(point at) {
  const node *scaled = op_times(at.x, M_SQRT1_2);
  const node *bell = op_exp(op_negate(op_multiply(scaled, scaled)));
  const node *rise = op_multiply(op_times(scaled, M_2_SQRTPI), bell);
  return op_multiply(at.gradient, op_times(op_add(op_plus(op_erf(scaled), 1), rise), 0.5));
}

static const node *pull_gelu_tanh(point at) {
  const node *curve = op_gelu_curve(at.x);
  const node *gate = op_tanh(op_multiply(at.x, curve));
  const node *steepness = op_plus(op_times(curve, 3), -2 * GELU_SLOPE);
  const node *rise = op_multiply(op_multiply(at.x, one_minus_square(gate)), steepness);
  return op_multiply(at.gradient, op_times(op_add(op_plus(gate, 1), rise), 0.5));
}

static const node *pull_expm1(point at) {
  return op_multiply(at.gradient, op_plus(at.y, 1));
}

static const node *pull_log1p(point at) {
  return op_divide(at.gradient, op_plus(at.x, 1));
}

static const node *pull_tan(point at) {
  return op_multiply(at.gradient, one_plus_square(at.y));
}

static const node *pull_asin(point at) {
  return op_divide(at.gradient, op_sqrt(one_minus_square(at.x)));
}

static const node *pull_acos(point at) {
  return op_negate(pull_asin(at));
}

static const node *pull_atan(point at) {
  return op_divide(at.gradient, one_plus_square(at.x));
}

static const node *pull_sinh(point at) {
  return op_multiply(at.gradient, differentiable_cosh(at.x));
}

static const node *pull_cosh(point at) {
  return op_multiply(at.gradient, differentiable_sinh(at.x));
}

static const node *pull_asinh(point at) {
  return op_divide(at.gradient, op_sqrt(one_plus_square(at.x)));
}

static const node *pull_acosh(point at) {
  return op_divide(at.gradient, op_sqrt(op_multiply(op_plus(at.x, -1), op_plus(at.x, 1))));
}

static const node *pull_atanh(point at) {
  return op_divide(at.gradient, one_minus_square(at.x));
}

#define X(name)                                                                              \
  static void apply_##name(void *state, const gradient_call *call, const node **gradients) { \
    (void)state;                                                                             \
    gradients[0] = pull_##name(point_of(call));                                              \
  }                                                                                          \
  const node *differentiable_##name(const node *x) {                                         \
    static const gradient_rule rule = {apply_##name, NULL};                                  \
    return with_rule(op_##name(node_stop_gradient(x)), NODES(&x, 1), &rule);                 \
  }
CURVES(X)
#undef X

/* ---- Pooling */

/* The axes that a reduction has brought to length 1, and perhaps some that had it before. */
static axis_set short_axes(const node *reduced) {
  return op_axes_from(0, node_rank(reduced)) & ~long_axes(reduced->shape);
}

/* Row-major places within the axes. */
static const node *places_within(const node *x, axis_set axes) {
  shape dims = *x->shape;
  for (int axis = 0; axis < dims.rank; axis++) {
    if (!(axes & AXIS(axis))) dims.dims[axis] = graph_number(x->graph, 1);
  }
  const expr *count = shape_size(x->graph->exprs, &dims);
  const node *places = op_reshape(op_count(x->graph, count), &dims);
  return count->bounds.max <= INT32_MAX ? op_cast(places, TN_I32) : places;
}

static void apply_first_max(void *state, const gradient_call *call, const node **gradients) {
  (void)state;
  point at = point_of(call);
  axis_set axes = short_axes(at.y);
  const node *places = places_within(at.x, axes);
  const node *is_greatest = op_or(op_equal(at.x, at.y), op_is_nan(at.x));
  const node *first = op_min(op_where(is_greatest, places, op_number(places, INFINITY)), axes);
  gradients[0] = op_where(op_equal(places, first), at.gradient, op_number(at.x, 0));
}

const node *differentiable_first_max(const node *x, axis_set axes) {
  static const gradient_rule rule = {apply_first_max, NULL};
  return with_rule(op_max(node_stop_gradient(x), axes), NODES(&x, 1), &rule);
}

/* ---- Norms. The gradient of x takes in all that flows through the moments, by two sums that one
 * pass can make, and that are the gradients of the scale and the shift too. The moments are inputs
 * only so that the rule's own derivatives see them. */

enum { NORM_X, NORM_MEAN, NORM_INVERSE_DEVIATION, NORM_SCALE, NORM_SHIFT, NORM_INPUTS };

/* Moments over all ranks come with one more input, the count. The sums then go over the ranks too,
 * but not on their way to the scale and the shift, whose gradients stay this rank's own. */
enum { NORM_COUNT = NORM_INPUTS };

static void apply_standardize(void *state, const gradient_call *call, const node **gradients) {
  (void)state;
  const node *const *given = call->inputs.items;
  const node *gradient = call->cotangents.items[0];
  const node *inverse = given[NORM_INVERSE_DEVIATION];
  axis_set axes = short_axes(inverse);
  bool is_pooled = call->inputs.count > NORM_COUNT;
  standing place = is_pooled ? world_standing() : (standing){0};
  const node *count = is_pooled ? given[NORM_COUNT] : op_reduced_count(gradient, axes);
  /* Mirrored, so that it is not the forward pass's node, which would then be stored. */
  const node *below = op_subtract(given[NORM_MEAN], given[NORM_X]);
  const node *against = op_multiply(op_sum(op_multiply(gradient, below), axes), inverse);
  gradients[NORM_SHIFT] = op_sum(gradient, axes);
  gradients[NORM_SCALE] = op_negate(against);
  const node *slope = op_divide(op_multiply(op_sum_ranks(against, place), inverse), count);
  const node *trend = op_add(op_multiply(below, slope),
                             op_divide(op_sum_ranks(gradients[NORM_SHIFT], place), count));
  gradients[NORM_X] =
      op_multiply(op_subtract(gradient, trend), op_multiply(inverse, given[NORM_SCALE]));
}

/* The passes drop a factor of 1 and an addend of -0. */
const node *differentiable_standardize_by(const node *x, normalized by, const node *count,
                                          affine after) {
  static const gradient_rule rule = {apply_standardize, NULL};
  const node *inputs[] = {
      [NORM_X] = x,
      [NORM_MEAN] = by.mean,
      [NORM_INVERSE_DEVIATION] = by.inverse_deviation,
      [NORM_SCALE] = op_broadcast_to(after.scale ? after.scale : op_number(x, 1), by.mean->shape),
      [NORM_SHIFT] =
          op_broadcast_to(after.shift ? after.shift : op_number(x, -0.0), by.mean->shape),
      [NORM_COUNT] = count,
  };
  const node *stopped[NORM_INPUTS];
  for (int i = 0; i < NORM_INPUTS; i++) stopped[i] = node_stop_gradient(inputs[i]);
  const node *centred = op_subtract(stopped[NORM_X], stopped[NORM_MEAN]);
  const node *factor = op_multiply(stopped[NORM_INVERSE_DEVIATION], stopped[NORM_SCALE]);
  const node *value = op_add(op_multiply(centred, factor), stopped[NORM_SHIFT]);
  return with_rule(value, NODES(inputs, NORM_INPUTS + (count != NULL)), &rule);
}

const node *differentiable_standardize(const node *x, axis_set axes, affine after, double epsilon) {
  return differentiable_standardize_by(x, op_layer_norm(x, axes, (affine){0}, epsilon), NULL,
                                       after);
}
