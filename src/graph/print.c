/* The listing of a function:
 *
 *   %0 = input 0 "x" : f32[rows, 4]
 *   %1 = reduce add %0 axes=[1] : f32[rows, 1]  # "sum"
 *   output "y" = %1
 */
#include <inttypes.h>

#include "graph/function.h"
#include "graph/origin.h"

static void print_numbers(text *out, const char *name, const int *numbers, int count) {
  text_print(out, " %s=[", name);
  for (int i = 0; i < count; i++) text_print(out, "%s%d", i ? ", " : "", numbers[i]);
  text_append(out, "]");
}

static void print_order(text *out, const node *permute) {
  int axes[MAX_RANK] = {0};
  for (int axis = 0; axis < node_rank(permute); axis++) axes[axis] = permute->as.order.from[axis];
  print_numbers(out, "order", axes, node_rank(permute));
}

static void print_axis_set(text *out, axis_set set) {
  int axes[MAX_RANK] = {0};
  int count = 0;
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (set & AXIS(axis)) axes[count++] = axis;
  }
  print_numbers(out, "axes", axes, count);
}

static void print_size(text *out, const char *label, const expr *size) {
  text_append(out, label);
  expr_print(out, size, NULL, NULL);
}

static void print_scalar(text *out, const char *label, tn_dtype dtype, scalar value) {
  text_append(out, label);
  scalar_print(out, dtype, value);
}

static void print_name(text *out, const char *name) {
  if (!name) return;
  text_append(out, " ");
  text_quoted(out, name);
}

static void print_attributes(text *out, const function *whole, const node *of) {
  const attributes *as = &of->as;
  switch (of->op) {
    case OP_INPUT:
      text_print(out, " %d", as->number);
      if (as->number < whole->inputs.count) print_name(out, whole->inputs.items[as->number].name);
      break;
    case OP_WEIGHT: print_name(out, as->weight->name); break;
    case OP_PREPARED: text_print(out, " %d", as->number); break;
    case OP_LITERAL: print_scalar(out, " ", of->dtype, as->literal); break;
    case OP_SIZE: print_size(out, " ", as->size); break;
    case OP_IOTA:
    case OP_UNPACK:
    case OP_CONCAT:
    case OP_GATHER: text_print(out, " axis=%d", as->axis); break;
    case OP_PERMUTE: print_order(out, of); break;
    case OP_SLICE:
      text_print(out, " axis=%d", as->slice.axis);
      print_size(out, " start=", as->slice.start);
      if (as->slice.step != 1) text_print(out, " step=%" PRId64, as->slice.step);
      break;
    case OP_WINDOW:
      text_print(out, " axis=%d stride=%" PRId64 " dilation=%" PRId64, as->window.axis,
                 as->window.stride, as->window.dilation);
      break;
    case OP_PAD:
      text_print(out, " axis=%d", as->pad.axis);
      print_size(out, " before=", as->pad.before);
      print_scalar(out, " value=", of->dtype, as->pad.value);
      break;
    case OP_REDUCE: print_axis_set(out, as->reduce.axes); break;
    case OP_SCAN: text_print(out, " axis=%d", as->scan.axis); break;
    case OP_COLLECTIVE:
      text_print(out, " turn=%d", as->collective.turn);
      if (as->collective.how.kind == BROADCAST)
        text_print(out, " root=%d", as->collective.how.root);
      if (as->collective.how.by != ALU_ADD)
        text_print(out, " by=%s", alu_ops[as->collective.how.by].name);
      break;
    case OP_CUSTOM: text_print(out, " %s", quoted_string(out->memory, as->custom->name)); break;
    case OP_SORT:
      text_print(out, " axis=%d%s", as->sort.axis, as->sort.descending ? " descending" : "");
      break;
    case OP_SCATTER:
      text_print(out, " axis=%d", as->scatter.axis);
      if (as->scatter.adds) text_print(out, " by=%s", alu_ops[as->scatter.by].name);
      break;
    case OP_ATTENTION_PART:
      text_append(out,
                  (const char *[]){" log_total", " weighted_sum", " slope_sum"}[as->part.which]);
      print_scalar(out, " scale=", TN_F64, (scalar){.real = as->part.scale});
      break;
    case OP_CONTRACT:
      text_print(out, " batch=%d rows=%d depth=%d columns=%d", as->contract.batch,
                 as->contract.rows, as->contract.depth, as->contract.columns);
      break;
    case OP_PACK_CODES:
    case OP_CONTRACT_CODES:
      text_print(out, " bits=%d group=%d", as->coding.bits, as->coding.group);
      if (of->op == OP_CONTRACT_CODES)
        text_print(out, " zero=%d scale_factors=%d", as->coding.zero, as->coding.scale_factors);
      break;
    case OP_CONVOLVE:
      text_print(out, " groups=%d", as->convolve.groups);
      print_numbers(out, "strides", as->convolve.strides, node_rank(of) - 2);
      print_numbers(out, "dilations", as->convolve.dilations, node_rank(of) - 2);
      break;
    case OP_ATTENTION:
      print_scalar(out, " scale=", TN_F64, (scalar){.real = as->attention.scale});
      if (as->attention.zero_void_rows) text_append(out, " zero_void_rows");
      break;
    case OP_MARK:
      text_append(out, (const char *[]){" watch", " placeholder", " stop", " call",
                                        " result"}[as->mark.kind]);
      break;
    case OP_BARRIER: text_append(out, as->is_kept ? " kept" : ""); break;
    case OP_ALU:
    case OP_CAST:
    case OP_BITCAST:
    case OP_RESHAPE:
    case OP_EXPAND: break;
  }
}

/* Only the oldest of the user's operations: a shared node may stand for hundreds. */
static void print_origin(text *out, const node *of) {
  const origin *first = node_origin(of);
  if (!first || node_class(of) == CLASS_STORED) return;
  while (!first->name) first = first->left;
  text_append(out, "  #");
  print_name(out, first->name);
}

static void print_node(text *out, const function *whole, const node *of, const int *numbers) {
  text_print(out, "%%%d = %s", numbers[of->id], node_name(of));
  if (of->op == OP_REDUCE) text_print(out, " %s", alu_ops[of->as.reduce.alu].name);
  if (of->op == OP_SCAN) text_print(out, " %s", alu_ops[of->as.scan.alu].name);
  for (int i = 0; i < of->input_count; i++) {
    text_print(out, "%s %%%d", i ? "," : "", numbers[of->inputs[i]->id]);
  }
  print_attributes(out, whole, of);
  text_print(out, " : %s", tn_dtype_name(of->dtype));
  shape_print(out, of->shape);
  print_origin(out, of);
  text_append(out, "\n");
}

void function_print(text *out, const function *whole) {
  arena *scratch = arena_create_child(out->memory);
  node_list order = function_order(whole, scratch);
  int *numbers = NEW_ARRAY(scratch, int, whole->graph->node_count);
  for (int i = 0; i < order.count; i++) {
    numbers[order.items[i]->id] = i;
    print_node(out, whole, order.items[i], numbers);
  }
  FOR_EACH (output, whole->outputs) {
    text_append(out, "output");
    print_name(out, output->name);
    text_print(out, " = %%%d\n", numbers[output->value->id]);
  }
  arena_destroy(scratch);
}
