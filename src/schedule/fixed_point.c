/* A CPU multiplies by quantised weights as integers.
 *
 *   contract(x, cast(q) * scale + offset)  ->  contract_codes(fixed(x), pack_codes(q), factors)
 *
 * For that each group of x is rounded to 16 bits, in units that follow its largest element. */
#include "graph/patterns.h"
#include "schedule/panels.h"
#include "schedule/quantised.h"

enum { PANEL_VECTORS = 2 };

/* A small float plus this is rounded to an integer, which its low bits then hold. */
static const double ROUNDER = 0x1.8p23;

static const node *with_number(alu_op alu, const node *x, double number) {
  return node_binary(alu, x, node_like(x, number));
}

/* The first three inputs of the product, from x [rows, depth]. */
static node_list to_fixed_point(const node *x, int64_t group) {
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
  arena *memory = x->graph->memory;
  node_list inputs = {0};
  PUSH(memory, inputs,
       node_binary(ALU_OR, with_number(ALU_AND, bits[0], UINT16_MAX),
                   with_number(ALU_SHL, bits[1], HALF_WORD_BITS)));
  PUSH(memory, inputs, unit);
  PUSH(memory, inputs, node_binary(ALU_MUL, total, unit));
  return inputs;
}

/* [columns, runs] -> [panels, runs, width] */
static const node *in_panels(const node *x, int64_t width) {
  const expr *panels = expr_ceil_over(node_dim(x, 0), width);
  shape dims = {3, {panels, graph_number(x->graph, width), node_dim(x, 1)}};
  x = node_pad(x, 0, graph_number(x->graph, 0), expr_sub(expr_times(panels, width), node_dim(x, 0)),
               (scalar){0});
  return node_barrier(node_permute(node_reshape(x, &dims), permutation_moving(3, 1, 2)));
}

const node *multiply_in_fixed_point(const node *x, const quantised *by, const target *machine) {
  register_tile tile = tile_of(PANEL_VECTORS, TN_F32, machine);
  int64_t width = tile.vectors * tile.lanes;
  node_list inputs = to_fixed_point(x, by->how.group);
  PUSH(x->graph->memory, inputs, node_barrier(node_pack_codes(by->codes, by->how, width)));
  for (int n = 0; n < by->factor_count; n++)
    PUSH(x->graph->memory, inputs, in_panels(by->factors[n].value, width));
  return node_contract_codes(inputs, by->how, node_dim(by->codes, 0));
}
