/* The gradient of an embedding adds many rows into a table, one after another, and a common token
 * makes a long chain. So the updates are cut into parts that are added up side by side, each in a
 * table of its own with a slot for each update:
 *
 *   slots  [parts, places]          the last update of a part to name a place, or else a spare slot
 *   sums   [parts, slots, width]    every update, added at the slot of its place
 *   result [places, width]          x + the sum over the parts of sums[slots] */
#include "graph/passes.h"
#include "graph/patterns.h"

enum { FEWEST_UPDATES = 2048, SHORTEST_PART = 256, MOST_PARTS = 16, NARROWEST_ROW = 16 };

static const node *with_dims(const node *(*view)(const node *, const shape *), const node *x,
                             int64_t parts, int64_t length, int64_t width) {
  shape dims = shape_of_numbers(x->graph->exprs, 3, (int64_t[]){parts, length, width});
  return view(x, &dims);
}

static const node *filled(const node *like, scalar value, int64_t length, int64_t width) {
  int64_t extents[] = {node_dim(like, 0)->constant, length, width};
  shape dims = shape_of_numbers(like->graph->exprs, 3, extents);
  return node_literal(like->graph, like->dtype, value, &dims);
}

/* [count, ..] -> [parts, length, width] */
static const node *cut_rows(const node *x, int64_t parts, int64_t length, scalar padding) {
  graph *owner = x->graph;
  int64_t count = node_dim(x, 0)->constant;
  int64_t width = node_element_count(x)->constant / count;
  x = node_pad(x, 0, graph_number(owner, 0), graph_number(owner, parts * length - count), padding);
  return with_dims(node_reshape, x, parts, length, width);
}

static const node *split_scatter(const node *old, const node *rebuilt, void *state) {
  (void)state;
  if (old->op != OP_SCATTER || !old->as.scatter.adds || old->as.scatter.by != ALU_ADD ||
      old->as.scatter.axis != 0 || !dtype_is(old->dtype, FLOATING) ||
      !shape_is_constant(old->shape) || is_empty(old) ||
      !shape_is_constant(old->inputs[1]->shape) || varying_axes(rebuilt->inputs[1]) != AXIS(0))
    return NULL;
  int64_t count = node_dim(old->inputs[1], 0)->constant;
  int64_t places = node_dim(old, 0)->constant;
  int64_t width = node_element_count(old)->constant / places;
  if (count < FEWEST_UPDATES || width < NARROWEST_ROW) return NULL;
  int64_t parts = smaller(count / SHORTEST_PART, MOST_PARTS);
  int64_t length = ceil_divide(count, parts);

  tn_dtype wide = dtype_widened(old->dtype);
  scalar nothing = alu_identity(ALU_ADD, wide);
  const node *updates = cut_rows(node_cast(rebuilt->inputs[2], wide), parts, length, nothing);
  const node *indices =
      cut_rows(node_shrunk(rebuilt->inputs[1], AXIS(0)), parts, length, (scalar){0});
  const node *turns = node_cast(node_iota(old->graph, indices->shape, 1), TN_I32);
  const node *slots =
      node_scatter(filled(turns, (scalar){.integer = length}, places, 1), 1, indices, turns, false);
  const node *own_slots = node_expand(node_gather(slots, 1, indices), updates->shape);
  const node *sums =
      node_scatter(filled(updates, nothing, length + 1, width), 1, own_slots, updates, true);
  const node *added = node_gather(sums, 1, with_dims(node_expand, slots, parts, places, width));
  added = node_reshape(node_reduce(added, ALU_ADD, AXIS(0)), old->shape);
  return node_cast(node_binary(ALU_ADD, node_cast(rebuilt->inputs[0], wide), added), old->dtype);
}

void split_scatters(function *whole) {
  function_rewrite(whole, split_scatter, NULL);
}
