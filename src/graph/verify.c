/* The rules live in the constructors alone. A node is sound if its constructor, given its inputs
 * and attributes again, accepts them and finds that very node. */
#include "graph/codes.h"
#include "graph/marks.h"
#include "graph/origin.h"
#include "graph/patterns.h"

static int expected_input_count(const node *of) {
  if (node_class(of) == CLASS_STORED || node_class(of) == CLASS_GENERATED) return 0;
  if (of->op == OP_ALU) return alu_ops[of->as.alu].operand_count;
  if (of->op == OP_CONCAT) return (int)larger(of->input_count, 2);
  if (of->op == OP_ATTENTION_PART && of->as.part.which == PART_SLOPE_SUM) return SLOPE_INPUTS;
  if (of->op == OP_ATTENTION || of->op == OP_ATTENTION_PART) return ATTENTION_INPUTS;
  if (of->op == OP_MARK) return (int)larger(of->input_count, 1);
  if (of->op == OP_CONTRACT_CODES || of->op == OP_CUSTOM) return of->input_count;
  if (of->op == OP_SCATTER) return 3;
  return of->op == OP_GATHER || of->op == OP_CONTRACT || of->op == OP_CONVOLVE ? 2 : 1;
}

static const node *construct_again(const node *of) {
  const attributes *as = &of->as;
  const node *const *in = of->inputs;
  switch (of->op) {
    case OP_INPUT: return node_input(of->graph, as->number, of->dtype, of->shape);
    case OP_WEIGHT: return node_weight(of->graph, as->weight, of->dtype, of->shape);
    case OP_PREPARED: return node_prepared(of->graph, as->number, of->dtype, of->shape);
    case OP_LITERAL: return node_literal(of->graph, of->dtype, as->literal, of->shape);
    case OP_SIZE: return node_size(of->graph, as->size, of->shape);
    case OP_IOTA: return node_iota(of->graph, of->shape, as->axis);
    case OP_ALU: return node_alu(as->alu, in);
    case OP_CAST: return node_cast(in[0], of->dtype);
    case OP_BITCAST: return node_bitcast(in[0], of->dtype);
    case OP_BARRIER:
      if (as->is_kept) return node_keep(in[0]);
      return in[0]->op == OP_BARRIER ? of : node_barrier(in[0]);
    case OP_MARK: return node_mark((node_list){(const node **)in, of->input_count, 0}, as->mark);
    case OP_RESHAPE: return node_reshape(in[0], of->shape);
    case OP_PERMUTE: return node_permute(in[0], as->order);
    case OP_EXPAND: return node_expand(in[0], of->shape);
    case OP_SLICE:
      return node_slice(in[0], as->slice.axis, as->slice.start, as->slice.step,
                        node_dim(of, as->slice.axis));
    case OP_WINDOW:
      return node_window(
          in[0], as->window.axis,
          (window){node_dim(of, -1)->constant, as->window.stride, as->window.dilation});
    case OP_UNPACK: return node_unpack(in[0], as->axis, node_dim(of, -1));
    case OP_PAD:
      return node_pad(in[0], as->pad.axis, as->pad.before, padding_after(of), as->pad.value);
    case OP_CONCAT: return node_concat(in, of->input_count, as->axis);
    case OP_GATHER: return node_gather(in[0], as->axis, in[1]);
    case OP_REDUCE: return node_reduce(in[0], as->reduce.alu, as->reduce.axes);
    case OP_SCAN: return node_scan(in[0], as->scan.alu, as->scan.axis);
    case OP_COLLECTIVE: return node_collective(in[0], as->collective);
    case OP_CUSTOM: return of;
    case OP_SORT: return node_sort(in[0], as->sort.axis, as->sort.descending);
    case OP_SCATTER:
      return as->scatter.adds
                 ? node_scatter_by(as->scatter.by, in[0], as->scatter.axis, in[1], in[2])
                 : node_scatter(in[0], as->scatter.axis, in[1], in[2], false);
    case OP_ATTENTION_PART: return node_attention_part(in, as->part.which, as->part.scale);
    case OP_CONTRACT: return node_contract(in[0], in[1], as->contract, of->dtype);
    case OP_PACK_CODES: return node_pack_codes(in[0], as->coding, node_dim(of, -1)->constant);
    case OP_CONTRACT_CODES:
      return node_contract_codes((node_list){(const node **)in, of->input_count, 0}, as->coding,
                                 node_dim(of, -1));
    case OP_CONVOLVE: return node_convolve(in[0], in[1], as->convolve);
    case OP_ATTENTION: return node_attention(in, as->attention, of->dtype);
  }
  UNREACHABLE();
}

static bool is_plainly_out_of_range(const node *slice) {
  int axis = slice->as.slice.axis;
  const expr *count = node_dim(slice, axis);
  const expr *length = node_dim(slice->inputs[0], axis);
  const expr *first = slice->as.slice.start;
  const expr *last = expr_tiled(expr_plus(count, -1), slice->as.slice.step, first);
  return count->bounds.min > 0 &&
         (expr_never(expr_within(first, length)) || expr_never(expr_within(last, length)));
}

static void insist(bool holds, const char *complaint) {
  if (!holds) raise_error(TN_ERROR_INTERNAL, "%s", complaint);
}

static void verify_node(const function *whole, const node *of) {
  insist(of->graph == whole->graph, "it belongs to another graph");
  insist(of->input_count == expected_input_count(of), "it has the wrong number of inputs");
  for (int i = 0; i < of->input_count; i++) {
    insist(of->inputs[i]->id < of->id, "it is older than one of its inputs");
  }
  for (int axis = 0; axis < node_rank(of); axis++) {
    insist(node_dim(of, axis)->bounds.max >= 0, "an axis has a negative length");
  }
  insist(construct_again(of) == of, "its shape or dtype does not follow from its inputs");
  insist(of->op != OP_SLICE || !is_plainly_out_of_range(of), "it reads out of range");
  if (of->op != OP_INPUT) return;
  insist(of->as.number >= 0 && of->as.number < whole->inputs.count &&
             whole->inputs.items[of->as.number].value == of,
         "the function does not list it");
}

typedef struct verification {
  const function *whole;
  node_list order;
  int reached;
} verification;

static void verify_in_order(void *state) {
  verification *walk = state;
  for (; walk->reached < walk->order.count; walk->reached++) {
    verify_node(walk->whole, walk->order.items[walk->reached]);
  }
}

void function_verify(const function *whole) {
  arena *scratch = arena_create_child(whole->graph->memory);
  verification walk = {whole, function_order(whole, scratch), 0};
  const origin *current = whole->graph->current_origin;
  whole->graph->current_origin = NULL;
  failure caught;
  tn_status status = attempt(verify_in_order, &walk, &caught);
  whole->graph->current_origin = current;
  if (status == TN_ERROR_MEMORY) raise_again(&caught);
  if (status != TN_OK) {
    const node *broken = walk.order.items[walk.reached];
    raise_error(TN_ERROR_INTERNAL, "%%%d = %s, from %s, is malformed: %s", walk.reached,
                node_name(broken), origin_string(node_origin(broken), scratch), caught.message);
  }
  arena_destroy(scratch);
}
