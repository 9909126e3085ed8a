/* Quantised weights stay as narrow in memory as they came, and a CPU multiplies them as integers.
 *
 *   contract(x, cast(q) * scale + offset)  ->  contract_codes(fixed(x), pack_codes(q), scale,
 * offset)
 *
 * For that each group of x is rounded to 16 bits, in units that follow its largest element. */
#include "graph/patterns.h"
#include "graph/survey.h"
#include "schedule/panels.h"
#include "schedule/quantised.h"

enum { SHORTEST_DEPTH = 64, PANEL_VECTORS = 2 };

/* A small float plus this is rounded to an integer, which its low bits then hold. */
static const double ROUNDER = 0x1.8p23;

typedef struct keeper {
  survey graph;
  int64_t width; /* of a panel */
} keeper;

static const node *with_number(alu_op alu, const node *x, double number) {
  return node_binary(alu, x, node_like(x, number));
}

static const node *transposed(const node *matrix) {
  return node_permute(matrix, permutation_moving(2, 0, 1));
}

/* The first three inputs of the product, from x [rows, depth]. */
static node_list to_fixed_point(const node *x, int64_t group, arena *memory) {
  const expr *half = graph_number(x->graph, group / 2);
  shape groups = {3, {node_dim(x, 0), expr_over(node_dim(x, 1), group), expr_times(half, 2)}};
  x = node_reshape(x, &groups);
  const node *halves[] = {node_slice(x, 2, graph_number(x->graph, 0), 1, half),
                          node_slice(x, 2, half, 1, half)};
  const node *largest =
      node_binary(ALU_MAX, node_unary(ALU_ABS, halves[0]), node_unary(ALU_ABS, halves[1]));
  largest = with_number(ALU_MAX, node_reduce(largest, ALU_MAX, AXIS(2)), 0x1p-110);
  const node *unit = with_number(ALU_MUL, largest, 1.0 / INT16_MAX);
  const node *gain = node_expand(node_binary(ALU_DIV, node_like(unit, 1), unit), halves[0]->shape);
  const node *counts[2], *bits[2];
  for (int i = 0; i < 2; i++) {
    const node *rounded = with_number(ALU_ADD, node_binary(ALU_MUL, halves[i], gain), ROUNDER);
    counts[i] = with_number(ALU_SUB, rounded, ROUNDER);
    bits[i] = node_bitcast(rounded, TN_I32);
  }
  const node *total = node_reduce(node_binary(ALU_ADD, counts[0], counts[1]), ALU_ADD, AXIS(2));
  node_list inputs = {0};
  PUSH(memory, inputs,
       node_binary(ALU_OR, with_number(ALU_AND, bits[0], UINT16_MAX),
                   with_number(ALU_SHL, bits[1], HALF_WORD_BITS)));
  PUSH(memory, inputs, unit);
  PUSH(memory, inputs, node_binary(ALU_MUL, total, unit));
  return inputs;
}

/* One element of each run: [columns, depth] -> [columns, runs] */
static const node *sampled(const node *x, int64_t run) {
  if (node_is_alu(x, ALU_NEG)) return node_unary(ALU_NEG, sampled(x->inputs[0], run));
  return node_slice(x, 1, graph_number(x->graph, 0), run, expr_over(node_dim(x, 1), run));
}

/* [columns, runs] -> [panels, runs, width] */
static const node *in_panels(const node *x, int64_t width) {
  const expr *panels = expr_ceil_over(node_dim(x, 0), width);
  shape dims = {3, {panels, graph_number(x->graph, width), node_dim(x, 1)}};
  x = node_pad(x, 0, graph_number(x->graph, 0), expr_sub(expr_times(panels, width), node_dim(x, 0)),
               (scalar){0});
  return node_barrier(node_permute(node_reshape(x, &dims), permutation_moving(3, 1, 2)));
}

/* By `count` matrices that are coded alike, side by side. */
static const node *multiply(const keeper *pass, const node *x, const quantised *by, int count) {
  arena *memory = pass->graph.memory;
  node_list inputs = to_fixed_point(x, by->how.group, memory);
  const node **pieces = NEW_ARRAY(memory, const node *, count);
  for (int i = 0; i < count; i++) pieces[i] = by[i].codes;
  const node *codes = node_concat(pieces, count, 0);
  PUSH(memory, inputs, node_barrier(node_pack_codes(codes, by->how, pass->width)));
  for (int n = 0; n < by->factor_count; n++) {
    for (int i = 0; i < count; i++)
      pieces[i] = sampled(by[i].factors[n].value, by[i].factors[n].run);
    PUSH(memory, inputs, in_panels(node_concat(pieces, count, 0), pass->width));
  }
  return node_contract_codes(inputs, by->how, node_dim(codes, 0));
}

typedef LIST(quantised) quantised_list;

/* Merged siblings are found one by one. Returns whether all of the matrix is quantised. */
static bool find_pieces(const node *matrix, bool is_transposed, arena *memory,
                        quantised_list *found) {
  if (matrix->op == OP_PERMUTE)
    return find_pieces(matrix->inputs[0], !is_transposed, memory, found);
  if (matrix->op != OP_CONCAT || matrix->as.axis != is_transposed) {
    PUSH(memory, *found, find_quantised(is_transposed ? transposed(matrix) : matrix));
    return LAST(*found).codes != NULL;
  }
  for (int i = 0; i < matrix->input_count; i++) {
    if (!find_pieces(matrix->inputs[i], is_transposed, memory, found)) return false;
  }
  return true;
}

static const node *keep(const node *old, const node *rebuilt, void *state) {
  const keeper *pass = state;
  if (old->op != OP_CONTRACT || old->as.contract.batch > 0 || old->as.contract.depth != 1 ||
      old->as.contract.columns != 1 || pass->graph.is_constant[old->id])
    return NULL;
  const node *left = rebuilt->inputs[0], *right = old->inputs[1];
  bool suits = pass->graph.is_constant[right->id] && right->dtype == TN_F32 && !is_empty(old) &&
               node_dim(right, 0)->constant >= SHORTEST_DEPTH;
  quantised_list pieces = {0};
  if (!suits || !find_pieces(right, true, pass->graph.memory, &pieces)) return NULL;

  shape rows = shape_part(left->shape, 0, old->as.contract.rows);
  left =
      node_reshape(left, &(shape){2, {shape_size(old->graph->exprs, &rows), node_dim(left, -1)}});
  node_list products = {0};
  for (int first = 0, end = 1; first < pieces.count; first = end++) {
    while (end < pieces.count && are_coded_alike(&pieces.items[first], &pieces.items[end])) end++;
    const node *product = multiply(pass, left, &pieces.items[first], end - first);
    shape dims = shape_with(old->shape, rows.rank, node_dim(product, 1));
    PUSH(pass->graph.memory, products, node_reshape(product, &dims));
  }
  return node_concat(products.items, products.count, rows.rank);
}

void keep_quantised(function *whole, const schedule_request *request) {
  if (!request->machine->vector_bytes || request->forbids_fixed_point) return;
  register_tile tile = tile_of(PANEL_VECTORS, TN_F32, request->machine);
  keeper pass = {survey_begin(whole), tile.vectors * tile.lanes};
  survey_rewrite(&pass.graph, keep, &pass);
}
