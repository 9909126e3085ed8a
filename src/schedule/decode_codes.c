/* Quantised weights as a GPU holds them: words of eight codes, each of four bits or eight, and a
 * scale and perhaps an offset for each run. The rest is arithmetic, which fuses like any other. */
#include "graph/patterns.h"
#include "schedule/matrix.h"
#include "schedule/planners.h"
#include "schedule/quantised.h"

enum { WORD_CODES = 8, NIBBLE_BITS = 4, BITS_OF_2_TO_23 = 0x4b000000 };

/* [columns, runs] -> [columns, runs * length] */
static const node *repeated(const node *x, int64_t length) {
  shape runs = {3, {node_dim(x, 0), node_dim(x, 1), graph_number(x->graph, 1)}};
  shape all = shape_with(&runs, 2, graph_number(x->graph, length));
  return node_reshape(node_expand(node_reshape(x, &runs), &all),
                      &(shape){2, {runs.dims[0], expr_times(runs.dims[1], length)}});
}

/* [columns, words, WORD_CODES]: where in its word each code starts. */
static const node *shifts_in(const shape *dims, tn_dtype word, graph *owner) {
  const node *place = node_cast(node_iota(owner, dims, 2), word);
  return node_binary(ALU_MUL, place, node_like(place, dtype_bytes(word)));
}

/* The threads of a vector product take turns along the depth. Each one's words are put together. */
static const node *kept_by_thread(const node *words, tn_dtype operand) {
  int64_t sharers = VECTOR_PIECES * PIECE_BYTES / dtype_bytes(operand) / WORD_CODES;
  int64_t count = node_dim(words, 1)->constant;
  int64_t turns = count % sharers
                      ? 1
                      : common_divisor(count / sharers, PIECE_BYTES / dtype_bytes(words->dtype));
  if (turns == 1) return node_keep(words);
  int64_t lengths[] = {node_dim(words, 0)->constant, count / sharers / turns, turns, sharers};
  shape dims = shape_of_numbers(words->graph->exprs, COUNT_OF(lengths), lengths);
  permutation swap = permutation_moving(dims.rank, 2, 3);
  const node *kept = node_keep(node_permute(node_reshape(words, &dims), swap));
  return node_reshape(node_permute(kept, swap), words->shape);
}

/* A code in the low bits of 2^23 is a float already, and a GPU is slow to convert integers. */
static const node *levels_of(const quantised *of, tn_dtype operand) {
  graph *owner = of->codes->graph;
  tn_dtype word = of->how.bits <= NIBBLE_BITS ? TN_U32 : TN_U64;
  shape rows = {2, {node_dim(of->codes, 0), expr_over(node_dim(of->codes, 1), WORD_CODES)}};
  shape fine = {3, {rows.dims[0], rows.dims[1], graph_number(owner, WORD_CODES)}};
  const node *shifts = shifts_in(&fine, word, owner);
  const node *placed =
      node_binary(ALU_SHL, node_cast(node_reshape(of->codes, &fine), word), shifts);
  const node *words =
      kept_by_thread(node_reshape(node_reduce(placed, ALU_ADD, AXIS(2)), &rows), operand);

  const node *bits = node_cast(
      node_binary(ALU_SHR, node_reshape(repeated(words, WORD_CODES), &fine), shifts), TN_U32);
  bits = node_binary(ALU_AND, bits, node_like(bits, (1 << dtype_bytes(word)) - 1));
  const node *raised =
      node_bitcast(node_binary(ALU_OR, bits, node_like(bits, BITS_OF_2_TO_23)), TN_F32);
  return node_reshape(node_binary(ALU_SUB, raised, node_like(raised, 0x1p23 + of->how.zero)),
                      of->codes->shape);
}

/* Several factors are multiplied once and for all. A lone one stays as narrow as it came. */
static const node *product_of(const factor *factors, int count) {
  int64_t run = factors[0].run;
  for (int n = 1; n < count; n++) run = common_divisor(run, factors[n].run);
  const node *product = factors[0].value;
  if (count > 1) product = repeated(node_cast(product, TN_F32), factors[0].run / run);
  for (int n = 1; n < count; n++) {
    product = node_binary(ALU_MUL, product,
                          repeated(node_cast(factors[n].value, TN_F32), factors[n].run / run));
  }
  return repeated(node_cast(node_keep(product), TN_F32), run);
}

const node *decode_in_each_run(const quantised *of, tn_dtype dtype) {
  int scales = of->how.scale_factors, offsets = of->factor_count - scales;
  const node *values = node_binary(ALU_MUL, levels_of(of, dtype), product_of(of->factors, scales));
  if (offsets) values = node_binary(ALU_ADD, values, product_of(of->factors + scales, offsets));
  return node_cast(values, dtype);
}
