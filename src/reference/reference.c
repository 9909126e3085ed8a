/* Evaluates one node at a time. A view only changes strides; anything else fills a new array. */
#include "reference/reference.h"

#include "graph/origin.h"
#include "reference/anchors.h"

/* ---- Sources and views, which get the result's lengths and return its elements */

static array repeat_scalar(const evaluation *step, scalar value, arena *memory) {
  array result = step->result;
  result.bytes = NEW(memory, scalar);
  scalar_store(result.dtype, result.bytes, 0, value);
  return result;
}

static array count_along_axis(const evaluation *step, arena *memory) {
  array result = step->result;
  int axis = step->node->as.axis;
  int64_t *counts = NEW_ARRAY(memory, int64_t, result.dims[axis]);
  for (int64_t i = 0; i < result.dims[axis]; i++) counts[i] = i;
  result.bytes = counts;
  result.strides[axis] = 1;
  return result;
}

static array reshape(const array *x, const array *model, arena *memory) {
  if (array_is_row_major(x)) {
    array result = array_over(model, x->bytes);
    result.first = x->first;
    return result;
  }
  array result = array_like(model, memory);
  array_copy(&result, x);
  return result;
}

static array expand(const evaluation *step) {
  array result = step->inputs[0];
  for (int axis = 0; axis < result.rank; axis++) {
    if (result.dims[axis] == 1) result.strides[axis] = 0;
    result.dims[axis] = step->result.dims[axis];
  }
  return result;
}

static array slice(const evaluation *step) {
  const array *x = &step->inputs[0];
  int axis = step->node->as.slice.axis;
  int64_t start = expr_evaluate(step->node->as.slice.start, step->sizes);
  int64_t count = step->result.dims[axis];
  int64_t last = start + (count - 1) * step->node->as.slice.step;
  ENSURE(smaller(start, last) >= 0 && larger(start, last) < x->dims[axis]);
  return array_sliced(x, axis, start, step->node->as.slice.step, count);
}

static array take_windows(const evaluation *step) {
  const attributes *as = &step->node->as;
  window taps = {step->result.dims[step->result.rank - 1], as->window.stride, as->window.dilation};
  return array_windowed(&step->inputs[0], as->window.axis, taps);
}

static array unpack(const evaluation *step, arena *memory) {
  const array *x = &step->inputs[0];
  int last = step->result.rank - 1;
  array panels = array_permuted(x, permutation_moving(x->rank, step->node->as.axis, last));
  array padded = step->result;
  padded.dims[last] = array_span(&panels, last, 2);
  padded = reshape(&panels, &padded, memory);
  return array_sliced(&padded, last, 0, 1, step->result.dims[last]);
}

static array bitcast(const evaluation *step) {
  array result = step->inputs[0];
  result.dtype = step->node->dtype;
  return result;
}

/* ---- Operations that fill the result */

static void evaluate_elementwise(const evaluation *step) {
  const node *of = step->node;
  tn_dtype dtype = of->inputs[of->input_count - 1]->dtype;
  cursor readers[3];
  scalar operands[3] = {0};
  cursor writer = {.over = &step->result};
  for (int i = 0; i < of->input_count; i++) readers[i] = (cursor){.over = &step->inputs[i]};
  for (int64_t left = array_count(&step->result); left > 0; left--) {
    stop_if_cancelled(step);
    for (int i = 0; i < of->input_count; i++) operands[i] = cursor_read(&readers[i]);
    cursor_write(&writer, of->op == OP_CAST ? scalar_cast(operands[0], dtype, of->dtype)
                                            : alu_apply(of->as.alu, dtype, operands));
  }
}

static void place_piece(const array *whole, int axis, int64_t start, const array *piece) {
  array place = array_sliced(whole, axis, start, 1, piece->dims[axis]);
  array_copy(&place, piece);
}

static void evaluate_pad(const evaluation *step) {
  const attributes *as = &step->node->as;
  array_fill(&step->result, as->pad.value);
  place_piece(&step->result, as->pad.axis, expr_evaluate(as->pad.before, step->sizes),
              &step->inputs[0]);
}

static void evaluate_concat(const evaluation *step) {
  int axis = step->node->as.axis;
  int64_t start = 0;
  for (int i = 0; i < step->node->input_count; i++) {
    place_piece(&step->result, axis, start, &step->inputs[i]);
    start += step->inputs[i].dims[axis];
  }
}

/* Reads the next index, and returns how far it lies from the start of its line of `x`. */
static int64_t follow_index(const evaluation *step, cursor *indices, const array *x, int axis) {
  int64_t index = cursor_read(indices).integer;
  int64_t length = x->dims[axis];
  if (index < -length || index >= length) {
    raise_bad_index(origin_string(node_origin(step->node), step->scratch), index, length);
  }
  return (index < 0 ? index + length : index) * x->strides[axis];
}

static void evaluate_gather(const evaluation *step) {
  const array *x = &step->inputs[0];
  int axis = step->node->as.axis;
  array starts = array_sliced(x, axis, 0, 0, step->result.dims[axis]);
  cursor start = {.over = &starts};
  cursor indices = {.over = &step->inputs[1]};
  cursor writer = {.over = &step->result};
  for (int64_t left = array_count(&step->result); left > 0; left--) {
    int64_t element = cursor_next(&start) + follow_index(step, &indices, x, axis);
    cursor_write(&writer, scalar_load(x->dtype, x->bytes, element));
  }
}

static void evaluate_scatter(const evaluation *step) {
  const array *x = &step->result;
  int axis = step->node->as.scatter.axis;
  array_copy(x, &step->inputs[0]);
  array starts = array_sliced(x, axis, 0, 0, step->inputs[1].dims[axis]);
  cursor start = {.over = &starts};
  cursor indices = {.over = &step->inputs[1]};
  cursor updates = {.over = &step->inputs[2]};
  for (int64_t left = array_count(&starts); left > 0; left--) {
    int64_t element = cursor_next(&start) + follow_index(step, &indices, x, axis);
    scalar both[] = {scalar_load(x->dtype, x->bytes, element), cursor_read(&updates)};
    scalar stored = step->node->as.scatter.adds
                        ? alu_apply(step->node->as.scatter.by, x->dtype, both)
                        : both[1];
    scalar_store(x->dtype, x->bytes, element, stored);
  }
}

static array fill(evaluation *step, void (*evaluate)(const evaluation *), arena *memory) {
  step->result = array_like(&step->result, memory);
  evaluate(step);
  return step->result;
}

static array exchange(const evaluation *step, const reference_request *request, arena *memory) {
  ENSURE(request->exchange);
  array sent = array_like(&step->inputs[0], step->scratch), got = array_like(&step->result, memory);
  array_copy(&sent, &step->inputs[0]);
  request->exchange(step->node->as.collective.how,
                    &(tn_array){sent.dtype, sent.rank, sent.dims, sent.bytes}, got.bytes);
  return got;
}

/* ---- The walk */

static array evaluate_node(evaluation *step, const reference_request *request, arena *memory) {
  const attributes *as = &step->node->as;
  if (array_count(&step->result) == 0) return step->result;
  switch (step->node->op) {
    case OP_INPUT: return array_over(&step->result, request->inputs[as->number]);
    case OP_WEIGHT: return array_over(&step->result, as->weight->bytes);
    case OP_PREPARED: return array_over(&step->result, request->prepared[as->number]);
    case OP_LITERAL: return repeat_scalar(step, as->literal, memory);
    case OP_SIZE:
      return repeat_scalar(step, (scalar){.integer = expr_evaluate(as->size, step->sizes)}, memory);
    case OP_IOTA: return count_along_axis(step, memory);
    case OP_ALU:
    case OP_CAST: return fill(step, evaluate_elementwise, memory);
    case OP_BITCAST: return bitcast(step);
    case OP_MARK:
    case OP_BARRIER: return step->inputs[0];
    case OP_RESHAPE: return reshape(&step->inputs[0], &step->result, memory);
    case OP_PERMUTE: return array_permuted(&step->inputs[0], as->order);
    case OP_EXPAND: return expand(step);
    case OP_SLICE: return slice(step);
    case OP_WINDOW: return take_windows(step);
    case OP_UNPACK: return unpack(step, memory);
    case OP_PAD: return fill(step, evaluate_pad, memory);
    case OP_CONCAT: return fill(step, evaluate_concat, memory);
    case OP_GATHER: return fill(step, evaluate_gather, memory);
    case OP_REDUCE: return fill(step, evaluate_reduce, memory);
    case OP_SCAN: return fill(step, evaluate_scan, memory);
    case OP_COLLECTIVE: return exchange(step, request, memory);
    case OP_CUSTOM: return fill(step, evaluate_custom, memory);
    case OP_SORT: return fill(step, evaluate_sort, memory);
    case OP_SCATTER: return fill(step, evaluate_scatter, memory);
    case OP_CONTRACT: return fill(step, evaluate_contract, memory);
    case OP_PACK_CODES: return fill(step, evaluate_pack_codes, memory);
    case OP_CONTRACT_CODES: return fill(step, evaluate_contract_codes, memory);
    case OP_CONVOLVE: return fill(step, evaluate_convolve, memory);
    case OP_ATTENTION:
    case OP_ATTENTION_PART: return fill(step, evaluate_attention, memory);
  }
  UNREACHABLE();
}

/* A node's dtype and lengths, with no elements yet and every stride 0. */
static array describe(const node *of, const int64_t *sizes) {
  array made = {.dtype = of->dtype, .rank = node_rank(of)};
  for (int axis = 0; axis < made.rank; axis++) {
    made.dims[axis] = expr_evaluate(node_dim(of, axis), sizes);
    ENSURE(made.dims[axis] >= 0);
  }
  return made;
}

typedef struct value {
  array elements;
  arena *memory;
  int uses_left;
} value;

static bool borrows_its_input(const node *of) {
  return node_class(of) == CLASS_VIEW || of->op == OP_BITCAST || of->op == OP_BARRIER ||
         of->op == OP_MARK;
}

/* A view's use of its input ends only when the view itself goes. */
static void end_use(value *values, const node *of) {
  while (--values[of->id].uses_left == 0) {
    arena_destroy(values[of->id].memory);
    if (!borrows_its_input(of)) return;
    of = of->inputs[0];
  }
}

static void advance(value *values, const node *next, const reference_request *request,
                    arena *memory) {
  arena *scratch = arena_create_child(memory);
  array *inputs = NEW_ARRAY(scratch, array, next->input_count);
  for (int i = 0; i < next->input_count; i++) inputs[i] = values[next->inputs[i]->id].elements;
  evaluation step = {next,           inputs,          describe(next, request->sizes),
                     request->sizes, request->cancel, scratch};
  stop_if_cancelled(&step);
  values[next->id].memory = arena_create_child(memory);
  values[next->id].elements = evaluate_node(&step, request, values[next->id].memory);
  arena_destroy(scratch);
  if (borrows_its_input(next)) return;
  for (int i = 0; i < next->input_count; i++) end_use(values, next->inputs[i]);
}

const void *const *reference_evaluate(const function *whole, const reference_request *request,
                                      arena *memory) {
  arena *scratch = arena_create_child(memory);
  node_list order = function_order(whole, scratch);
  int *uses = function_count_uses(whole, order, scratch);
  value *values = NEW_ARRAY(scratch, value, whole->graph->node_count);
  FOR_EACH (next, order) {
    values[(*next)->id].uses_left = uses[(*next)->id];
    advance(values, *next, request, scratch);
  }
  const void **outputs = NEW_ARRAY(memory, const void *, whole->outputs.count);
  for (int i = 0; i < whole->outputs.count; i++) {
    const array *found = &values[whole->outputs.items[i].value->id].elements;
    array copy = array_like(found, memory);
    array_copy(&copy, found);
    outputs[i] = copy.bytes;
  }
  arena_destroy(scratch);
  return outputs;
}
