#include "schedule/workload.h"

#include <math.h>

static double span(const node *x, int first, int count, const int64_t *sizes) {
  double product = 1;
  for (int axis = first; axis < first + count; axis++) {
    product *= (double)expr_evaluate(node_dim(x, axis), sizes);
  }
  return product;
}

static double elements(const node *x, const int64_t *sizes) {
  return span(x, 0, node_rank(x), sizes);
}

double node_bytes_at(const node *of, const int64_t *sizes) {
  return elements(of, sizes) * dtype_bytes(of->dtype);
}

static double count_product_flops(const node *x, const int64_t *sizes) {
  if (x->op == OP_CONTRACT) {
    contraction_axes axes = x->as.contract;
    return 2 * elements(x, sizes) * span(x->inputs[1], axes.batch, axes.depth, sizes);
  }
  if (x->op == OP_CONTRACT_CODES)
    return 2 * elements(x, sizes) * span(x->inputs[0], 1, 1, sizes) * x->as.coding.group;
  if (x->op != OP_ATTENTION && x->op != OP_ATTENTION_PART) return 0;
  int last = node_rank(x) - 1;
  double depths = span(x->inputs[QUERIES], last, 1, sizes) + span(x, last, 1, sizes);
  if (x->input_count > SLOPE_LEFT) depths += span(x->inputs[SLOPE_LEFT], last, 1, sizes);
  return 2 * elements(x->inputs[SCORE_BIAS], sizes) * depths;
}

static void count_arithmetic(workload *total, const node *x, double needed, const int64_t *sizes) {
  double products = count_product_flops(x, sizes);
  double others = x->op == OP_ALU ? needed : 0;
  double cost = x->op == OP_ALU ? alu_ops[x->as.alu].cost : 1;
  if (products > 0 && (x->op == OP_ATTENTION || x->op == OP_ATTENTION_PART)) {
    others = elements(x->inputs[SCORE_BIAS], sizes);
    cost = alu_ops[ALU_EXP].cost;
  } else if (products == 0 && node_class(x) == CLASS_ANCHOR && x->op != OP_CUSTOM) {
    others = elements(x->inputs[x->input_count - 1], sizes);
  }
  total->flops += products + others;
  total->product_flops += products;
  total->simple_operations += others * cost;
}

/* How many elements of a value the kernel needs. */
static double *demand_for(table *demands, const node *x) {
  const void **place = table_place(demands, &x->id, sizeof x->id);
  if (!*place) *place = NEW(demands->memory, double);
  return (double *)*place;
}

/* Demand flows back from the writes, so that a gather or a slice counts only what it takes. */
static workload kernel_workload(const kernel *of, const int64_t *sizes, arena *scratch) {
  workload total = {0};
  table demands = {.memory = scratch};
  FOR_EACH (write, of->writes) {
    *demand_for(&demands, write->value) = elements(write->value, sizes);
    total.bytes_written += node_bytes_at(write->value, sizes);
  }
  for (int n = of->nodes.count - 1; n >= 0; n--) {
    const node *x = of->nodes.items[n];
    double needed = *demand_for(&demands, x);
    count_arithmetic(&total, x, needed, sizes);
    for (int i = 0; i < x->input_count; i++) {
      double all = elements(x->inputs[i], sizes), *demand = demand_for(&demands, x->inputs[i]);
      *demand = node_class(x) == CLASS_ANCHOR ? all : fmin(all, *demand + needed);
    }
  }
  FOR_EACH (read, of->reads) {
    total.bytes_read += *demand_for(&demands, read->value) * dtype_bytes(read->value->dtype);
  }
  return total;
}

workload item_workload(const item *of, const int64_t *sizes, arena *scratch) {
  if (of->kind == ITEM_KERNEL) return kernel_workload(of->kernel, sizes, scratch);
  if (of->kind != ITEM_TRANSFER) return (workload){0};
  double bytes = dtype_bytes(of->transfer.from->dtype);
  const shape *dims = &of->transfer.from->layout.dims;
  for (int axis = 0; axis < dims->rank; axis++) {
    bytes *= (double)expr_evaluate(dims->dims[axis], sizes);
  }
  return (workload){.bytes_read = bytes, .bytes_written = bytes};
}
