#include "support/error_bounds.h"

#include <float.h>
#include <math.h>

#include "graph/intern.h"
#include "graph/patterns.h"
#include "support/random_graph.h"

/* The reference's values of a node, and their bounds. */
typedef struct estimate {
  const node *node;
  const void *bytes;
  int64_t count;
  double *values, *radii;
} estimate;

typedef struct analysis {
  arena *memory;
  const int64_t *sizes;
  tn_dtype narrow;
  estimate *estimates; /* by id */
} analysis;

typedef struct ball {
  double centre, radius;
} ball;

typedef struct format {
  double epsilon, tiny, huge;
} format;

static format format_of(tn_dtype dtype) {
  if (dtype == TN_F16) return (format){0x1p-11, 0x1p-24, 65000};
  if (dtype == TN_BF16) return (format){0x1p-8, 4 * FLT_MIN, 1e37};
  if (dtype == TN_F32) return (format){0x1p-24, 4 * FLT_MIN, 1e37};
  return (format){0x1p-53, 1e-99, 1e99};
}

static double magnitude(double value) {
  return isfinite(value) ? fabs(value) : 0;
}

static double distance(double a, double b) {
  if (a == b || (isnan(a) && isnan(b))) return 0;
  return isfinite(a - b) ? fabs(a - b) : INFINITY;
}

/* The radius after a rounding, or infinity if that might overflow. */
static double after_rounding(ball x, tn_dtype dtype) {
  format limits = format_of(dtype);
  double reach = magnitude(x.centre) + x.radius;
  return reach < limits.huge ? x.radius + 2 * limits.epsilon * reach + limits.tiny : INFINITY;
}

static double after_narrowing(ball x, tn_dtype narrow) {
  bool is_exact = x.radius == 0 && !distance(scalar_of_real(narrow, x.centre).real, x.centre);
  return narrow == TN_F32 || is_exact ? x.radius : after_rounding(x, narrow);
}

/* ---- Elementwise */

static bool may_be_zero(ball x) {
  return fabs(x.centre) <= x.radius;
}

/* Where an operation is not monotonic, the corners of its operands do not bound it. The sign of a
 * computed zero is anyone's guess. */
static bool has_hidden_turn(const node *x, ball a, ball b) {
  alu_op alu = x->as.alu;
  bool is_inexact = a.radius + b.radius > 0;
  if (alu == ALU_EQ || alu == ALU_NE) {
    bool tests_for_nan = x->inputs[0] == x->inputs[1];
    return is_inexact && !tests_for_nan && fabs(a.centre - b.centre) <= a.radius + b.radius;
  }
  if (alu == ALU_DIV) return may_be_zero(b) && x->inputs[1]->input_count > 0;
  if (alu == ALU_POW) return may_be_zero(a) || (a.centre < 0 && b.radius > 0);
  return alu == ALU_REM && is_inexact;
}

static double spread_over_corners(const node *x, ball a, ball b, double value) {
  double spread = 0;
  for (int corner = 0; corner < 4; corner++) {
    scalar operands[] = {{.real = a.centre}, {.real = b.centre}};
    if (a.radius > 0) operands[0].real += corner & 1 ? a.radius : -a.radius;
    if (b.radius > 0) operands[1].real += corner & 2 ? b.radius : -b.radius;
    if (x->inputs[x->input_count - 1] == x->inputs[0]) operands[1] = operands[0];
    scalar result = alu_apply(x->as.alu, TN_F64, operands);
    spread =
        fmax(spread, distance(x->dtype == TN_BOOL ? (double)result.integer : result.real, value));
  }
  return spread;
}

static double bound_float_alu(const node *x, ball a, ball b, double value) {
  alu_op alu = x->as.alu;
  if (has_hidden_turn(x, a, b)) return INFINITY;
  double radius = spread_over_corners(x, a, b, value);
  double unit = format_of(dtype_widened(x->dtype)).epsilon;
  if (x->dtype == TN_BOOL) return radius > 0 ? INFINITY : 0;
  if (alu == ALU_ADD || alu == ALU_SUB) {
    radius += 2 * unit * (magnitude(a.centre) + magnitude(b.centre));
  } else if (alu == ALU_SIN || alu == ALU_COS) {
    radius += a.radius + 8 * unit;
  } else if (alu == ALU_EXP || alu == ALU_LOG || alu == ALU_TANH || alu == ALU_ERF) {
    radius += 16 * unit * magnitude(value);
  } else if (alu == ALU_POW) {
    radius += 16 * unit * magnitude(value) * (1 + magnitude(log(fabs(value))));
  } else if (alu == ALU_MUL || alu == ALU_DIV || alu == ALU_SQRT) {
    radius += 2 * unit * magnitude(value);
  } else {
    return radius;
  }
  return after_rounding((ball){value, radius}, x->dtype);
}

static double bound_cast(tn_dtype from, tn_dtype to, ball a, double value) {
  if (dtype_is(to, FLOATING)) {
    double radius = a.radius + distance(a.centre, value);
    return radius == 0 || dtype_holds(to, from) ? radius
                                                : after_rounding((ball){value, radius}, to);
  }
  if (a.radius == 0) return 0;
  scalar low = scalar_of_real(to, a.centre - a.radius);
  scalar high = scalar_of_real(to, a.centre + a.radius);
  return low.integer != high.integer || (to == TN_BOOL && may_be_zero(a)) ? INFINITY : 0;
}

static double bound_element(const node *x, const ball *in, double value) {
  ball a = in[0];
  ball b = in[x->input_count - 1];
  tn_dtype from = x->inputs[0]->dtype;
  if (node_is_alu(x, ALU_WHERE)) return a.radius > 0 ? INFINITY : in[a.centre ? 1 : 2].radius;
  if (isinf(a.radius) || isinf(b.radius)) return INFINITY;
  if (x->op == OP_CAST) return bound_cast(from, x->dtype, a, value);
  if (!dtype_is(from, FLOATING)) return 0;
  if (x->op == OP_BITCAST) return a.radius > 0 || !(fabs(a.centre) > 0) ? INFINITY : 0;
  return bound_float_alu(x, a, b, value);
}

static void bound_elementwise(const analysis *of, const estimate *own) {
  for (int64_t at = 0; at < own->count; at++) {
    ball operands[3] = {0};
    for (int i = 0; i < own->node->input_count; i++) {
      const estimate *input = &of->estimates[own->node->inputs[i]->id];
      operands[i] = (ball){input->values[at], input->radii[at]};
    }
    own->radii[at] = bound_element(own->node, operands, own->values[at]);
  }
}

/* ---- The other operations are bounded by running them on arrays of doubles */

static double *run_on_doubles(const analysis *of, node draft, const void *const *arrays) {
  const node **inputs = NEW_ARRAY(of->memory, const node *, draft.input_count);
  for (int i = 0; i < draft.input_count; i++) {
    bool is_index = (draft.op == OP_GATHER || draft.op == OP_SCATTER) && i == 1;
    tn_dtype dtype = is_index ? draft.inputs[i]->dtype : TN_F64;
    inputs[i] = node_input(draft.graph, i, dtype, draft.inputs[i]->shape);
  }
  draft.dtype = TN_F64;
  draft.inputs = inputs;
  function alone = {draft.graph, .outputs = {&(port){.value = node_intern(&draft)}, 1, 1}};
  reference_request request = {.sizes = of->sizes, .inputs = arrays};
  return (double *)reference_evaluate(&alone, &request, of->memory)[0];
}

#define RUN(of, draft, ...) run_on_doubles(of, draft, (const void *[]){__VA_ARGS__})

static double *map_balls(const analysis *of, const node *x, double (*map)(ball)) {
  const estimate *found = &of->estimates[x->id];
  double *mapped = NEW_ARRAY(of->memory, double, found->count);
  for (int64_t i = 0; i < found->count; i++)
    mapped[i] = map((ball){found->values[i], found->radii[i]});
  return mapped;
}

static double reach_of(ball x) {
  return magnitude(x.centre) + x.radius;
}

static double reach_at_least_one(ball x) {
  return fmax(reach_of(x), 1);
}

static double least_at_most_one(ball x) {
  if (x.radius == 0 && magnitude(x.centre) == 0) return 1;
  return isfinite(x.centre) ? fmin(fmax(fabs(x.centre) - x.radius, 0), 1) : 1;
}

static double relative_radius(ball x) {
  return x.radius == 0 || (isfinite(x.radius) && !isfinite(x.centre)) ? 0
                                                                      : x.radius / fabs(x.centre);
}

/* An infinity times anything inexact may have either sign, or be NaN. */
static double reach_with_infinity(ball x) {
  return isinf(x.centre) ? 1e250 : reach_of(x);
}

static void bound_moved(const analysis *of, estimate *own) {
  node draft = *own->node;
  const void **arrays = NEW_ARRAY(of->memory, const void *, draft.input_count);
  for (int i = 0; i < draft.input_count; i++) arrays[i] = of->estimates[draft.inputs[i]->id].radii;
  if (draft.op == OP_PAD) draft.as.pad.value = (scalar){0};
  if (draft.op == OP_GATHER) arrays[1] = of->estimates[draft.inputs[1]->id].bytes;
  own->radii = run_on_doubles(of, draft, arrays);
  for (int64_t i = 0; i < own->count && draft.op == OP_GATHER; i++) {
    own->radii[i] += of->estimates[draft.inputs[1]->id].radii[i];
  }
}

/* Adds the error of summing `terms` numbers whose magnitudes add up to `totals`. */
static void add_summation(const estimate *own, const double *totals, int64_t terms) {
  format wide = format_of(dtype_widened(own->node->dtype));
  for (int64_t i = 0; i < own->count; i++) {
    double radius = own->radii[i] + (double)(terms + 4) * (wide.epsilon * totals[i] + wide.tiny);
    ball sum = {isfinite(own->values[i]) ? own->values[i] : totals[i], radius};
    own->radii[i] = totals[i] < wide.huge ? after_rounding(sum, own->node->dtype) : INFINITY;
  }
}

/* A product is right to a relative error, unless some order of it leaves the range. */
static void bound_running_product(const analysis *of, estimate *own, node sum, int64_t terms) {
  const node *x = own->node->inputs[0];
  format wide = format_of(dtype_widened(x->dtype));
  const double *most = RUN(of, *own->node, map_balls(of, x, reach_at_least_one));
  const double *least = RUN(of, *own->node, map_balls(of, x, least_at_most_one));
  const double *relative = RUN(of, sum, map_balls(of, x, relative_radius));
  for (int64_t i = 0; i < own->count; i++) {
    double error = expm1(relative[i] + 2 * wide.epsilon * (double)terms);
    ball result = {own->values[i], error * magnitude(own->values[i])};
    bool is_safe = most[i] < format_of(x->dtype).huge && least[i] > wide.tiny;
    own->radii[i] = is_safe ? after_rounding(result, x->dtype) : INFINITY;
  }
}

static void bound_reduction(const analysis *of, estimate *own) {
  node draft = *own->node;
  const estimate *x = &of->estimates[draft.inputs[0]->id];
  alu_op *alu = draft.op == OP_SCAN ? &draft.as.scan.alu : &draft.as.reduce.alu;
  alu_op original = *alu;
  int64_t terms = draft.op == OP_SCAN
                      ? expr_evaluate(node_dim(x->node, draft.as.scan.axis), of->sizes)
                      : x->count / own->count;
  bool is_exact = original == ALU_MAX || original == ALU_MIN || !dtype_is(draft.dtype, FLOATING);
  *alu = is_exact ? ALU_MAX : ALU_ADD;
  if (terms == 0) return;
  own->radii = RUN(of, draft, x->radii);
  if (is_exact) return;
  if (original == ALU_MUL) {
    bound_running_product(of, own, draft, terms);
  } else {
    add_summation(own, RUN(of, draft, map_balls(of, x->node, reach_of)), terms);
  }
}

/* One doubtful key or index may move anything. */
static void spread_doubt(const estimate *own, const estimate *from) {
  bool is_sure = true;
  for (int64_t i = 0; i < from->count; i++) is_sure &= from->radii[i] == 0;
  for (int64_t i = 0; i < own->count && !is_sure; i++) own->radii[i] = INFINITY;
}

static void bound_scatter(const analysis *of, estimate *own) {
  const estimate *x = &of->estimates[own->node->inputs[0]->id];
  const estimate *indices = &of->estimates[own->node->inputs[1]->id];
  const estimate *updates = &of->estimates[own->node->inputs[2]->id];
  own->radii = RUN(of, *own->node, x->radii, indices->bytes, updates->radii);
  if (own->node->as.scatter.adds && dtype_is(own->node->dtype, FLOATING)) {
    const double *totals = RUN(of, *own->node, map_balls(of, x->node, reach_of), indices->bytes,
                               map_balls(of, updates->node, reach_of));
    const expr *terms = node_dim(indices->node, own->node->as.scatter.axis);
    add_summation(own, totals, expr_evaluate(terms, of->sizes));
  }
  spread_doubt(own, indices);
}

static double *narrowed_radii(const analysis *of, const node *x) {
  const estimate *found = &of->estimates[x->id];
  double *radii = NEW_ARRAY(of->memory, double, found->count);
  for (int64_t i = 0; i < found->count; i++) {
    ball element = {found->values[i], found->radii[i]};
    radii[i] = after_narrowing(element, x->dtype == TN_F32 ? of->narrow : TN_F32);
  }
  return radii;
}

static int64_t count_terms(const analysis *of, const node *product) {
  const node *right = product->inputs[1];
  shape depth = product->op == OP_CONVOLVE ? shape_part(right->shape, 1, node_rank(right) - 1)
                                           : shape_part(right->shape, product->as.contract.batch,
                                                        product->as.contract.depth);
  return expr_evaluate(shape_size(right->graph->exprs, &depth), of->sizes);
}

static void bound_product(const analysis *of, estimate *own) {
  const node *left = own->node->inputs[0];
  const node *right = own->node->inputs[1];
  own->radii =
      RUN(of, *own->node, narrowed_radii(of, left), map_balls(of, right, reach_with_infinity));
  const double *other =
      RUN(of, *own->node, map_balls(of, left, reach_with_infinity), narrowed_radii(of, right));
  for (int64_t i = 0; i < own->count; i++) own->radii[i] += other[i];
  if (!dtype_is(left->dtype, FLOATING)) return;
  const double *totals =
      RUN(of, *own->node, map_balls(of, left, reach_of), map_balls(of, right, reach_of));
  add_summation(own, totals, count_terms(of, own->node));
}

/* ---- The walk */

static void bound_node(const analysis *of, estimate *own) {
  const node *x = own->node;
  own->count = expr_evaluate(node_element_count(x), of->sizes);
  own->values = NEW_ARRAY(of->memory, double, own->count);
  own->radii = NEW_ARRAY(of->memory, double, own->count);
  for (int64_t i = 0; i < own->count; i++) {
    own->values[i] = scalar_as_real(x->dtype, scalar_load(x->dtype, own->bytes, i));
  }
  if (own->count == 0 || x->input_count == 0) return;
  if (x->op == OP_CONTRACT || x->op == OP_CONVOLVE) {
    bound_product(of, own);
  } else if (x->op == OP_SORT) {
    spread_doubt(own, &of->estimates[x->inputs[0]->id]);
  } else if (x->op == OP_SCATTER) {
    bound_scatter(of, own);
  } else if (node_class(x) == CLASS_ANCHOR) {
    bound_reduction(of, own);
  } else if (node_class(x) == CLASS_ELEMENTWISE && x->op != OP_BARRIER) {
    bound_elementwise(of, own);
  } else {
    bound_moved(of, own);
  }
  for (int64_t i = 0; i < own->count; i++) {
    if (isnan(own->radii[i])) own->radii[i] = INFINITY;
  }
  if (node_class(x) != CLASS_VIEW) own->radii = narrowed_radii(of, x);
}

static const node *spell_out(const node *old, const node *rebuilt, void *state) {
  (void)state;
  if (old->op == OP_ATTENTION_PART) return spell_out_attention(rebuilt);
  return old->op == OP_ATTENTION ? spell_attention(rebuilt) : NULL;
}

const double *const *find_error_bounds(const function *whole, const reference_request *request,
                                       tn_dtype narrow, arena *memory) {
  function plain = {whole->graph, whole->inputs, {0}};
  FOR_EACH (output, whole->outputs) PUSH(memory, plain.outputs, *output);
  function_rewrite(&plain, spell_out, NULL);
  function every_node = {whole->graph, whole->inputs, {0}};
  node_list order = function_order(&plain, memory);
  FOR_EACH (next, order) PUSH(memory, every_node.outputs, (port){.value = *next});
  const void *const *values = reference_evaluate(&every_node, request, memory);
  analysis made = {memory, request->sizes, narrow,
                   NEW_ARRAY(memory, estimate, whole->graph->node_count)};
  for (int i = 0; i < order.count; i++) {
    estimate *own = &made.estimates[order.items[i]->id];
    *own = (estimate){.node = order.items[i], .bytes = values[i]};
    bound_node(&made, own);
  }
  const double **bounds = NEW_ARRAY(memory, const double *, plain.outputs.count);
  for (int i = 0; i < plain.outputs.count; i++) {
    bounds[i] = made.estimates[plain.outputs.items[i].value->id].radii;
  }
  return bounds;
}
