/* Quantised weights stay narrow in memory.
 *
 * A CPU multiplies them as integers. A GPU makes floats of them as it goes: in its registers if
 * there are only a few rows, and else in a temporary. That takes time in each run, so for many rows
 * it is done only where the floats would take much of the GPU's memory. */
#include "graph/patterns.h"
#include "graph/survey.h"
#include "schedule/planners.h"
#include "schedule/quantised.h"

enum { SHORTEST_DEPTH = 64, SHARE_OF_MEMORY = 8 };

typedef LIST(quantised) quantised_list;

typedef struct keeper {
  survey graph;
  const target *machine;
  quantised_list *pieces; /* of each product's right operand, if that is all quantised */
  double float_bytes;     /* of all those */
} keeper;

static const node *transposed(const node *matrix) {
  return node_permute(matrix, permutation_moving(2, 0, 1));
}

/* Merged siblings are found one by one. Returns whether all of the matrix is quantised. */
static bool find_pieces(const node *matrix, bool is_transposed, arena *memory,
                        quantised_list *found) {
  const node *unrounded = without_cast(matrix, DTYPE_BIT(TN_F32));
  if (unrounded) matrix = unrounded;
  if (matrix->op == OP_PERMUTE)
    return find_pieces(matrix->inputs[0], !is_transposed, memory, found);
  if (matrix->op != OP_CONCAT || matrix->as.axis != is_transposed) {
    if (matrix->dtype != TN_F32) return false;
    PUSH(memory, *found, find_quantised(is_transposed ? transposed(matrix) : matrix));
    return LAST(*found).codes != NULL;
  }
  for (int i = 0; i < matrix->input_count; i++) {
    if (!find_pieces(matrix->inputs[i], is_transposed, memory, found)) return false;
  }
  return true;
}

static bool has_constant_matrix(const keeper *pass, const node *product) {
  if (product->op != OP_CONTRACT || product->as.contract.batch > 0 ||
      product->as.contract.depth != 1 || product->as.contract.columns != 1 ||
      pass->graph.is_constant[product->id] || is_empty(product))
    return false;
  const node *right = product->inputs[1];
  bool is_float =
      right->dtype == TN_F32 || (pass->machine->warp_size && dtype_is_half(right->dtype));
  return is_float && pass->graph.is_constant[right->id] &&
         node_dim(right, 0)->constant >= SHORTEST_DEPTH;
}

static void find_matrices(keeper *pass) {
  pass->pieces = NEW_NOTES(&pass->graph, quantised_list);
  FOR_EACH (next, pass->graph.order) {
    if (!has_constant_matrix(pass, *next)) continue;
    const node *right = (*next)->inputs[1];
    quantised_list found = {0};
    if (!find_pieces(right, true, pass->graph.memory, &found)) continue;
    pass->pieces[(*next)->id] = found;
    pass->float_bytes += (double)node_element_count(right)->constant * dtype_bytes(right->dtype);
  }
}

/* Matrices that are coded alike, side by side. */
static quantised joined(const quantised *pieces, int count, arena *memory) {
  quantised whole = pieces[0];
  const node **parts = NEW_ARRAY(memory, const node *, count);
  for (int i = 0; i < count; i++) parts[i] = pieces[i].codes;
  whole.codes = node_concat(parts, count, 0);
  for (int n = 0; n < whole.factor_count; n++) {
    for (int i = 0; i < count; i++) parts[i] = pieces[i].factors[n].value;
    whole.factors[n].value = node_concat(parts, count, 0);
  }
  return whole;
}

static const node *multiply(const node *x, quantised by, tn_dtype dtype, const target *machine) {
  if (!machine->warp_size) return multiply_in_fixed_point(x, &by, machine);
  const node *weights = transposed(decode_in_each_run(&by, x->dtype));
  return node_contract(x, weights, (contraction_axes){0, 1, 1, 1}, dtype);
}

static bool is_worth_keeping(const keeper *pass, const node *product) {
  const target *machine = pass->machine;
  return !machine->warp_size || is_vector_product(product, machine) ||
         pass->float_bytes * SHARE_OF_MEMORY > (double)machine->memory_bytes;
}

static const node *keep(const node *old, const node *rebuilt, void *state) {
  const keeper *pass = state;
  quantised_list pieces = pass->pieces[old->id];
  if (!pieces.count || !is_worth_keeping(pass, old)) return NULL;

  const node *left = rebuilt->inputs[0];
  shape rows = shape_part(left->shape, 0, old->as.contract.rows);
  left =
      node_reshape(left, &(shape){2, {shape_size(old->graph->exprs, &rows), node_dim(left, -1)}});
  node_list products = {0};
  for (int first = 0, end = 1; first < pieces.count; first = end++) {
    while (end < pieces.count && are_coded_alike(&pieces.items[first], &pieces.items[end])) end++;
    quantised by = joined(&pieces.items[first], end - first, pass->graph.memory);
    const node *product = multiply(left, by, old->dtype, pass->machine);
    shape dims = shape_with(old->shape, rows.rank, node_dim(product, 1));
    PUSH(pass->graph.memory, products, node_reshape(product, &dims));
  }
  return node_concat(products.items, products.count, rows.rank);
}

void keep_quantised(function *whole, const schedule_request *request) {
  const target *machine = request->machine;
  if (machine->warp_size ? !machine->memory_bytes
                         : !machine->vector_bytes || request->forbids_fixed_point)
    return;
  keeper pass = {survey_begin(whole), .machine = machine};
  find_matrices(&pass);
  survey_rewrite(&pass.graph, keep, &pass);
}
