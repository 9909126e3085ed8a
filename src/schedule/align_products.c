/* A GPU moves operands and results in aligned pieces of 16 bytes. Where a large product's rows in
 * memory are no whole number of those, as with a vocabulary of 50,257, that axis gets zeros:
 *
 *   contract(x, w^T)   ->  slice(contract(x, pad(w)^T))         the result is stored with its pad
 *   contract(g, w)     ->  contract(barrier(pad(g)), pad(w))    and so is the operand */
#include "graph/survey.h"
#include "graph/views.h"
#include "schedule/matrix.h"
#include "schedule/planners.h"

enum { SHORTEST_ROW = 128, FEWEST_PRODUCTS = 1 << 23 };

typedef struct aligner {
  survey graph;
  const schedule_request *request;
} aligner;

/* The axis of x whose elements would be neighbours, if what is beneath its permutations were
 * stored. */
static int axis_along_memory(const node *x) {
  if (x->op != OP_PERMUTE) return node_rank(x) - 1;
  return permutation_inverse(x->as.order, node_rank(x)).from[axis_along_memory(x->inputs[0])];
}

/* The pad goes beneath the permutations, so that products which read x either way share it. */
static const node *lengthen(const node *x, int axis, const expr *length, bool may_store) {
  if (x->op == OP_PERMUTE) {
    return node_permute(lengthen(x->inputs[0], x->as.order.from[axis], length, may_store),
                        x->as.order);
  }
  const node *padded = node_pad(x, axis, graph_number(x->graph, 0),
                                expr_sub(length, node_dim(x, axis)), (scalar){0});
  return may_store && axis == node_rank(x) - 1 ? node_barrier(padded) : padded;
}

/* The left operand's axes are numbered as they stand, and the columns follow them. */
static int label_on_right(contraction_axes axes, int axis) {
  return axis < axes.batch ? axis : axis + axes.rows;
}

static bool is_ragged(const node *x, int axis) {
  const expr *length = node_dim(x, axis);
  return expr_is_constant(length) && length->constant >= SHORTEST_ROW &&
         length->constant * dtype_bytes(x->dtype) % PIECE_BYTES != 0;
}

/* Windows and broadcasts are larger than what they show, and must not be stored. */
static bool is_worth_aligning(const node *product) {
  double products = (double)expr_estimate(node_element_count(product)) *
                    (double)expr_estimate(operand_matrix(product, 0).columns);
  for (int input = 0; input < 2; input++) {
    const node *x = product->inputs[input];
    if (node_rank(x) == 0 ||
        expr_estimate(node_element_count(x)) > expr_estimate(node_element_count(beneath_views(x))))
      return false;
  }
  return products >= FEWEST_PRODUCTS;
}

static const node *align(const node *old, const node *rebuilt, void *state) {
  const aligner *pass = state;
  if (old->op != OP_CONTRACT || !suits_matrix_units(old->inputs[0]->dtype, pass->request) ||
      !is_worth_aligning(old) || suits_vector_contraction(old, pass->request->machine))
    return NULL;
  contraction_axes axes = old->as.contract;
  const node *operands[] = {rebuilt->inputs[0], rebuilt->inputs[1]};
  bool is_packed = pass->graph.is_constant[old->inputs[1]->id];
  bool is_padded[2 * MAX_RANK] = {0};
  int along[] = {axis_along_memory(operands[0]), axis_along_memory(operands[1])};
  int last = node_rank(operands[1]) - 1;
  is_padded[along[0]] = is_ragged(operands[0], along[0]);
  is_padded[label_on_right(axes, along[1])] |= !is_packed && is_ragged(operands[1], along[1]);
  is_padded[label_on_right(axes, last)] |= axes.columns > 0 && is_ragged(operands[1], last);

  for (int input = 0; input < 2; input++) {
    const node *x = operands[input];
    int64_t line = LINE_BYTES / dtype_bytes(x->dtype);
    /* The axis along memory comes first, so that no other pad lies beneath its barrier. */
    for (int i = 0; i < node_rank(x); i++) {
      int axis = (along[input] + i) % node_rank(x);
      if (!is_padded[input ? label_on_right(axes, axis) : axis]) continue;
      const expr *length = graph_number(x->graph, round_up(node_dim(x, axis)->constant, line));
      x = lengthen(x, axis, length, input == 0 || !is_packed);
    }
    operands[input] = x;
  }
  const node *result = node_contract(operands[0], operands[1], axes, old->dtype);
  for (int axis = 0; axis < node_rank(old); axis++) {
    if (node_dim(result, axis) == node_dim(old, axis)) continue;
    result = node_slice(result, axis, graph_number(old->graph, 0), 1, node_dim(old, axis));
  }
  return result;
}

void align_products(function *whole, const schedule_request *request) {
  if (!request->machine->warp_size) return;
  aligner pass = {survey_begin(whole), request};
  survey_rewrite(&pass.graph, align, &pass);
}
