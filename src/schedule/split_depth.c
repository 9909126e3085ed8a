/* contract(a [m, k], b [k, n])  ->  reduce(contract(a [parts, m, k / parts], b [parts, .., n]))
 *
 * The gradient of a weight is a few tiles, each very deep, and they would leave most of a GPU idle.
 * A cluster splits only small tiles, and only a few ways. Here the partial sums go through memory.
 */
#include "graph/survey.h"
#include "schedule/planners.h"

const node *deal_out(const node *x, int axis, int64_t parts) {
  shape dims = shape_part(x->shape, 0, axis);
  shape_append(&dims, graph_number(x->graph, parts));
  shape_append(&dims, expr_over(node_dim(x, axis), parts));
  shape_extend(&dims, x->shape, axis + 1, node_rank(x) - axis - 1);
  return node_permute(node_reshape(x, &dims), permutation_moving(dims.rank, axis, 0));
}

const node *contract_in_parts(const node *product, int64_t parts) {
  contraction_axes axes = product->as.contract;
  const node *left = deal_out(product->inputs[0], axes.batch + axes.rows, parts);
  const node *right = deal_out(product->inputs[1], axes.batch, parts);
  axes.batch++;
  const node *sums = node_contract(left, right, axes, dtype_widened(product->dtype));
  return node_cast(node_reshape(node_reduce(sums, ALU_ADD, AXIS(0)), product->shape),
                   product->dtype);
}

/* With `count` axes from `first` on made into one, and padded to the parts. */
static const node *flatten_depth(const node *x, int first, int count, depth_parts cut) {
  graph *owner = x->graph;
  shape depth = shape_part(x->shape, first, count);
  const expr *length = shape_size(owner->exprs, &depth);
  shape flat = shape_part(x->shape, 0, first);
  shape_append(&flat, length);
  shape_extend(&flat, x->shape, first + count, node_rank(x) - first - count);
  return node_pad(node_reshape(x, &flat), first, graph_number(owner, 0),
                  graph_number(owner, cut.count * cut.length - length->constant), (scalar){0});
}

typedef struct splitter {
  survey graph;
  const schedule_request *request;
} splitter;

static const node *split(const node *old, const node *rebuilt, void *state) {
  const splitter *pass = state;
  if (old->op != OP_CONTRACT || pass->graph.is_constant[old->inputs[1]->id]) return NULL;
  const node *left = rebuilt->inputs[0];
  const node *right = rebuilt->inputs[1];
  if (!shape_is_constant(left->shape) || !shape_is_constant(right->shape) ||
      larger(node_rank(old), larger(node_rank(left), node_rank(right))) == MAX_RANK)
    return NULL;
  if (suits_vector_contraction(old, pass->request->machine)) return NULL;
  depth_parts cut = choose_depth_parts(old, pass->request);
  if (cut.count == 1) return NULL;
  contraction_axes axes = old->as.contract;
  left = flatten_depth(left, axes.batch + axes.rows, axes.depth, cut);
  right = flatten_depth(right, axes.batch, axes.depth, cut);
  axes.depth = 1;
  return contract_in_parts(node_contract(left, right, axes, old->dtype), cut.count);
}

void split_depth(function *whole, const schedule_request *request) {
  if (!request->machine->warp_size) return;
  splitter pass = {survey_begin(whole), request};
  survey_rewrite(&pass.graph, split, &pass);
}
