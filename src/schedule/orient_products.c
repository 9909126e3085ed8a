/* A CPU multiplies scalars of the left operand by vectors of the right, so it matters which is
 * which. This pass is about products of two variable operands, as backward passes have.
 *
 *   contract(windows(x)^T, g)  ->  permute(contract(g^T, windows(x)))    vectors run along channels
 *   contract(x, w^T)           ->  contract(x, unpack(barrier(pack(w))))  if x has many rows
 *   contract(x^T, g)           ->  sum(contract(parts of x^T, parts of g))  if it is mostly depth
 *   contract(x, w^T)           ->  sum(x * w)                             if x has a few rows
 */
#include "graph/patterns.h"
#include "graph/survey.h"
#include "graph/views.h"
#include "schedule/planners.h"

enum { MANY_ROWS = 768 };

/* How an operand lies in memory, if what is beneath its views and pads is stored. */
typedef struct lie {
  axis_set contiguous; /* the axes along which neighbours are neighbours */
  bool is_plain;       /* without pads or windows, so that it can be read in place */
} lie;

static lie lie_of(const node *x) {
  position counters = shape_counters(x->shape, "i");
  position at = counters;
  lie found = {.is_plain = true};
  for (; node_class(x) == CLASS_VIEW || x->op == OP_PAD; x = x->inputs[0]) {
    found.is_plain &= x->op != OP_PAD && x->op != OP_WINDOW;
    at = x->op == OP_PAD ? pad_source(x, &at).at : view_source(x, &at);
  }
  const expr *offset = shape_offset(x->graph->exprs, x->shape, &at);
  for (int axis = 0; axis < counters.rank; axis++) {
    if (expr_is_constant(counters.dims[axis])) continue;
    const expr *stride = lane_stride(offset, counters.dims[axis], 4);
    if (stride && expr_is(stride, 1)) found.contiguous |= AXIS(axis);
  }
  return found;
}

/* [batch.., first.., second..] -> [batch.., second.., first..] */
static const node *swap_groups(const node *x, int batch, int first) {
  permutation order = permutation_identity(batch);
  int moved = node_rank(x) - batch;
  for (int i = 0; i < moved; i++) order.from[batch + i] = (uint8_t)(batch + (first + i) % moved);
  return node_permute(x, order);
}

static bool is_better_transposed(const node *product) {
  contraction_axes axes = product->as.contract;
  plan sizes = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  const tiled_axis *extents = sizes.axes;
  bool lacks_columns =
      extents[COLUMNS].extent->bounds.max < 4 && expr_estimate(extents[ROWS].extent) >= 8;
  lie left = lie_of(product->inputs[0]);
  if (!(left.contiguous & axis_range(axes.batch, axes.batch + axes.rows))) return false;
  int last = node_rank(product->inputs[0]) - 1;
  while (last > 0 && expr_is(node_dim(product->inputs[0], last), 1)) last--;
  bool is_packed_across = !left.is_plain && !(left.contiguous & AXIS(last));
  return lacks_columns || (is_packed_across && lie_of(product->inputs[1]).is_plain);
}

/* An operand with no axis along memory, as a flattened image has, is better copied by a kernel that
 * transposes squares than gathered lane by lane. */
static const node *gather_first(const node *x) {
  enum { FEWEST_ELEMENTS = 4096 };
  if (x->op == OP_PERMUTE) return node_permute(gather_first(x->inputs[0]), x->as.order);
  if (x->op != OP_RESHAPE || x->inputs[0]->op != OP_PERMUTE) return x;
  lie found = lie_of(x);
  bool is_scattered = found.is_plain && !found.contiguous &&
                      expr_estimate(node_element_count(x)) >= FEWEST_ELEMENTS;
  return is_scattered ? node_reshape(node_barrier(x->inputs[0]), x->shape) : x;
}

/* The gradient of a weight has few results and a long depth. Threads that share out the depth each
 * read and pack their own part of both operands. */
static const node *share_out_depth(const node *product) {
  enum { SHORTEST_PART = 512, MOST_PARTS = 16, MOST_RESULTS = 1 << 17 };
  const node *left = product->inputs[0];
  const node *right = product->inputs[1];
  contraction_axes axes = product->as.contract;
  bool has_room = larger(node_rank(product), larger(node_rank(left), node_rank(right))) < MAX_RANK;
  if (!has_room || axes.depth == 0 || !shape_is_constant(left->shape) ||
      !shape_is_constant(right->shape))
    return product;
  plan sizes = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  int64_t depth = sizes.axes[DEPTH].extent->constant;
  int64_t widest = larger(sizes.axes[ROWS].extent->constant, sizes.axes[COLUMNS].extent->constant);
  if (node_element_count(product)->constant > MOST_RESULTS || depth < 2 * widest) return product;
  int64_t parts = clamp(depth / SHORTEST_PART, 1, MOST_PARTS);
  parts = common_divisor(power_of_two_above(parts + 1) / 2, node_dim(right, axes.batch)->constant);
  if (parts == 1) return product;
  return contract_in_parts(product, parts);
}

static const node *transpose_product(const node *product) {
  contraction_axes axes = product->as.contract;
  const node *left = swap_groups(product->inputs[1], axes.batch, axes.depth);
  const node *right = swap_groups(product->inputs[0], axes.batch, axes.rows);
  contraction_axes swapped = {axes.batch, axes.columns, axes.depth, axes.rows};
  return swap_groups(share_out_depth(node_contract(left, right, swapped, product->dtype)),
                     axes.batch, axes.columns);
}

/* x, repeated along one axis of `space`, in the dtype of the sums. */
static const node *as_factor(const node *x, const shape *space, int repeated_axis, tn_dtype dtype) {
  shape dims = shape_with(space, repeated_axis, graph_number(x->graph, 1));
  return node_expand(node_cast(node_reshape(x, &dims), dtype_widened(dtype)), space);
}

/* A matrix that lies along the depth would be transposed for the sake of a row or two, or would
 * meet mostly empty lanes. Dot products read it as it is. */
static const node *as_dot_products(const node *product) {
  enum { MOST_ROWS = 4, MOST_COLUMNS = 2, SHORTEST_DEPTH = 32 };
  contraction_axes axes = product->as.contract;
  plan sizes = plan_axes_of(product, GENERATOR_PANEL_CONTRACTION);
  const expr *rows = sizes.axes[ROWS].extent, *columns = sizes.axes[COLUMNS].extent;
  bool has_few_rows = rows->bounds.max <= MOST_ROWS;
  if (axes.depth != 1 || !dtype_is(product->dtype, FLOATING) || axes.batch + 3 > MAX_RANK ||
      expr_estimate(sizes.axes[DEPTH].extent) < SHORTEST_DEPTH ||
      (!has_few_rows && columns->bounds.max > MOST_COLUMNS))
    return NULL;
  const node *left = product->inputs[0], *right = swap_groups(product->inputs[1], axes.batch, 1);
  const node *few = has_few_rows ? left : right, *many = has_few_rows ? right : left;
  for (int i = 0; i < 2; i++) {
    lie found = lie_of(i ? few : many);
    if (!found.is_plain || !(found.contiguous & AXIS(node_rank(i ? few : many) - 1))) return NULL;
  }
  shape space = shape_part(product->shape, 0, axes.batch);
  shape_append(&space, has_few_rows ? columns : rows);
  shape_append(&space, has_few_rows ? rows : columns);
  shape_append(&space, sizes.axes[DEPTH].extent);
  const node *terms = node_binary(ALU_MUL, as_factor(few, &space, axes.batch, product->dtype),
                                  as_factor(many, &space, axes.batch + 1, product->dtype));
  const node *sums = node_reduce(terms, ALU_ADD, AXIS(axes.batch + 2));
  if (has_few_rows && !expr_is(rows, 1)) sums = swap_groups(sums, axes.batch, 1);
  return node_cast(node_reshape(sums, product->shape), product->dtype);
}

/* One row times a large matrix that lies along its columns: panels would take a little of each of
 * its rows. Adding up a few whole rows at a time goes straight through memory. */
static const node *as_scaled_rows(const node *product) {
  enum { ROWS_AT_ONCE = 16, FEWEST_COLUMNS = 256 };
  const node *left = product->inputs[0], *right = product->inputs[1];
  if (node_rank(right) != 2 || product->as.contract.depth != 1 || product->as.contract.batch > 0 ||
      !dtype_is(product->dtype, FLOATING) || !shape_is_constant(right->shape) ||
      node_element_count(left) != node_dim(right, 0))
    return NULL;
  int64_t depth = node_dim(right, 0)->constant, columns = node_dim(right, 1)->constant;
  lie found = lie_of(right);
  if (depth % ROWS_AT_ONCE || columns < FEWEST_COLUMNS || !found.is_plain ||
      !(found.contiguous & AXIS(1)))
    return NULL;
  shape space = shape_of_numbers(product->graph->exprs, 3,
                                 (int64_t[]){depth / ROWS_AT_ONCE, ROWS_AT_ONCE, columns});
  right = node_cast(node_reshape(right, &space), dtype_widened(product->dtype));
  const node *terms = node_binary(ALU_MUL, as_factor(left, &space, 2, product->dtype), right);
  const node *sums = node_reduce(node_reduce(terms, ALU_ADD, AXIS(1)), ALU_ADD, AXIS(0));
  return node_cast(node_reshape(sums, product->shape), product->dtype);
}

typedef struct orientation {
  survey graph;
  const target *machine;
} orientation;

static const node *orient(const node *old, const node *rebuilt, void *state) {
  const orientation *pass = state;
  if (old->op != OP_CONTRACT || pass->graph.is_constant[old->inputs[1]->id]) return NULL;
  const node *operands[] = {gather_first(rebuilt->inputs[0]), gather_first(rebuilt->inputs[1])};
  rebuilt = node_with_inputs(rebuilt, operands);
  const node *summed = as_dot_products(rebuilt);
  if (!summed) summed = as_scaled_rows(rebuilt);
  if (summed) return summed;
  if (is_better_transposed(rebuilt)) return transpose_product(rebuilt);
  const node *right = rebuilt->inputs[1];
  const expr *rows = plan_axes_of(old, GENERATOR_PANEL_CONTRACTION).axes[ROWS].extent;
  bool is_reused =
      expr_estimate(rows) >= MANY_ROWS && shape_is_constant(right->shape) &&
      2 * node_element_count(right)->constant <= expr_estimate(node_element_count(old->inputs[0]));
  const node *packed = is_reused ? pack_into_panels(rebuilt, pass->machine) : NULL;
  return packed ? packed : share_out_depth(rebuilt);
}

void orient_products(function *whole, const schedule_request *request) {
  if (!request->machine->vector_bytes) return;
  orientation pass = {survey_begin(whole), request->machine};
  survey_rewrite(&pass.graph, orient, &pass);
}
