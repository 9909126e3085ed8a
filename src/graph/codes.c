#include "graph/codes.h"

#include "graph/intern.h"

int words_in_group(coding how) {
  return how.group / 2 * how.bits / HALF_WORD_BITS;
}

const node *node_pack_codes(const node *codes, coding how, int64_t width) {
  ENSURE(codes->dtype == TN_U8 && node_rank(codes) == 2 && shape_is_constant(codes->shape));
  ENSURE(how.bits <= 8 && how.group <= LARGEST_GROUP && how.group / 2 * how.bits % 16 == 0);
  int64_t depth = node_dim(codes, 1)->constant;
  ENSURE(depth % how.group == 0);
  int64_t lengths[] = {ceil_divide(node_dim(codes, 0)->constant, width),
                       depth / how.group * words_in_group(how), width};
  shape dims = shape_of_numbers(codes->graph->exprs, COUNT_OF(lengths), lengths);
  return node_intern(&(node){codes->graph, .op = OP_PACK_CODES, TN_U32, 1, &dims, &codes,
                             .as.coding = {how.bits, how.group, 0, 0}});
}

const node *node_contract_codes(node_list inputs, coding how, const expr *columns) {
  ENSURE(how.scale_factors <= MOST_FACTORS && inputs.count >= CODED_FACTORS + how.scale_factors);
  const node *pairs = inputs.items[CODED_PAIRS], *words = inputs.items[CODED_WORDS];
  ENSURE(node_dim(words, 0) == expr_ceil_div(columns, node_dim(words, 2)));
  ENSURE(node_dim(words, 1) == expr_times(node_dim(pairs, 1), words_in_group(how)));
  shape dims = {2, {node_dim(pairs, 0), columns}};
  return node_intern(&(node){pairs->graph, .op = OP_CONTRACT_CODES, TN_F32, inputs.count, &dims,
                             inputs.items, .as.coding = how});
}
