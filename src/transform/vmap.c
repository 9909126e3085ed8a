/* Batching: every node that depends on a placeholder is made again, with the batch as its first
 * axis. What does not is computed once, and repeated only where it must be. */
#include "graph/origin.h"
#include "graph/patterns.h"
#include "ops/shapes.h"
#include "transform/calls.h"
#include "transform/rules.h"

typedef struct batching {
  region mapped;
  const expr *count;
  const node **batches; /* by place */
} batching;

static bool is_mapped(const batching *pass, const node *x) {
  return region_place(&pass->mapped, x) >= 0;
}

static shape with_batch(const batching *pass, const shape *dims) {
  shape longer = {1, {pass->count}};
  shape_extend(&longer, dims, 0, dims->rank);
  return longer;
}

static const node *batch_of(const batching *pass, const node *x) {
  if (is_mapped(pass, x)) return pass->batches[region_place(&pass->mapped, x)];
  shape dims = with_batch(pass, x->shape);
  return node_expand(op_unsqueeze(x, AXIS(0)), &dims);
}

/* ---- Where only one operand is mapped, the batch joins an axis that the other lacks. */

static const node *map_contract(const batching *pass, const node *y) {
  contraction_axes axes = y->as.contract;
  const node *left = y->inputs[0];
  const node *right = y->inputs[1];
  int place = 0;
  if (!is_mapped(pass, right)) {
    place = axes.batch;
    left = op_move_axis(batch_of(pass, left), 0, place);
    axes.rows++;
  } else if (!is_mapped(pass, left)) {
    place = axes.batch + axes.rows;
    right = op_move_axis(batch_of(pass, right), 0, axes.batch + axes.depth);
    axes.columns++;
  } else {
    left = batch_of(pass, left);
    right = batch_of(pass, right);
    axes.batch++;
  }
  return op_move_axis(node_contract(left, right, axes, y->dtype), place, 0);
}

static const node *map_gather(const batching *pass, const node *y) {
  int axis = y->as.axis;
  const node *indices = batch_of(pass, y->inputs[1]);
  if (is_mapped(pass, y->inputs[0])) {
    return node_gather(batch_of(pass, y->inputs[0]), axis + 1, indices);
  }
  indices = op_move_axis(indices, 0, axis);
  const node *picked = node_gather(y->inputs[0], axis, op_merge_axes(indices, axis, 2));
  return op_move_axis(node_reshape(picked, indices->shape), axis, 0);
}

static const node *map_convolve(const batching *pass, const node *y) {
  const node *batches[] = {batch_of(pass, y->inputs[0]), batch_of(pass, y->inputs[1])};
  if (!is_mapped(pass, y->inputs[1])) {
    shape dims = with_batch(pass, y->shape);
    const node *images = op_merge_axes(batches[0], 0, 2);
    return node_reshape(node_convolve(images, y->inputs[1], y->as.convolve), &dims);
  }
  const node *items[] = {vmap_placeholder(batches[0]), vmap_placeholder(batches[1])};
  const node *product = spell_out_convolution(node_with_inputs(y, items));
  const node *result;
  vmap(NODES(&product, 1), NODES(items, 2), NODES(batches, 2), &result);
  return result;
}

/* ---- Marks */

/* The rule of a mapped call maps that of the call, which is its state. */
static void apply_to_items(void *state, const gradient_call *call, const node **gradients) {
  const gradient_rule *rule = state;
  arena *scratch = arena_create_child(call->outputs.items[0]->graph->memory);
  node_list batches = {0};
  FOR_EACH (input, call->inputs) PUSH(scratch, batches, *input);
  FOR_EACH (output, call->outputs) PUSH(scratch, batches, *output);
  FOR_EACH (cotangent, call->cotangents) PUSH(scratch, batches, *cotangent);
  node_list items = NODES(NEW_ARRAY(scratch, const node *, batches.count), batches.count);
  for (int i = 0; i < batches.count; i++) items.items[i] = vmap_placeholder(batches.items[i]);
  int inputs = call->inputs.count;
  int outputs = call->outputs.count;
  gradient_call each = {NODES(items.items, inputs), NODES(items.items + inputs, outputs),
                        NODES(items.items + inputs + outputs, outputs)};
  const node **shares = NEW_ARRAY(scratch, const node *, inputs);
  rule->apply(rule->state, &each, shares);
  for (int i = 0; i < inputs; i++) {
    if (!shares[i]) shares[i] = node_like(items.items[i], 0);
  }
  vmap(NODES(shares, inputs), items, batches, gradients);
  arena_destroy(scratch);
}

/* The body of a recomputed call is found from its inputs, so those must be the ones that it reads.
 */
static const node *map_call(const batching *pass, const node *call, const node **inputs) {
  mark how = call->as.mark;
  if (how.rule) {
    gradient_rule mapped = {apply_to_items, (void *)how.rule};
    how.rule = arena_copy(call->graph->memory, &mapped, sizeof mapped);
  }
  for (int i = how.number; !how.rule && i < call->input_count; i++) {
    if (!is_mapped(pass, call->inputs[i])) inputs[i] = call->inputs[i];
  }
  return node_mark(NODES(inputs, call->input_count), how);
}

/* ---- The rest */

static permutation behind_batch(permutation order, int rank) {
  permutation longer = {{0}};
  for (int axis = 0; axis < rank; axis++) longer.from[axis + 1] = order.from[axis] + 1;
  return longer;
}

static const node *map_collective(const node *batch, participation part) {
  if (part.how.kind == ALL_REDUCE || part.how.kind == BROADCAST)
    return node_collective(batch, part);
  return op_move_axis(node_collective(op_move_axis(batch, 0, 1), part), 1, 0);
}

static const node *map_node(const batching *pass, const node *y, const node **in) {
  const attributes *as = &y->as;
  shape dims = with_batch(pass, y->shape);
  switch (y->op) {
    case OP_ALU: return node_alu(as->alu, in);
    case OP_CAST: return node_cast(in[0], y->dtype);
    case OP_BITCAST: return node_bitcast(in[0], y->dtype);
    case OP_BARRIER: return node_barrier(in[0]);
    case OP_MARK:
      if (as->mark.kind == MARK_CALL) return map_call(pass, y, in);
      return node_mark(NODES(in, y->input_count), as->mark);
    case OP_RESHAPE: return node_reshape(in[0], &dims);
    case OP_PERMUTE: return node_permute(in[0], behind_batch(as->order, node_rank(y)));
    case OP_EXPAND: return node_expand(in[0], &dims);
    case OP_SLICE:
      return node_slice(in[0], as->slice.axis + 1, as->slice.start, as->slice.step,
                        node_dim(y, as->slice.axis));
    case OP_WINDOW:
      return node_window(
          in[0], as->window.axis + 1,
          (window){node_dim(y, -1)->constant, as->window.stride, as->window.dilation});
    case OP_UNPACK: return node_unpack(node_barrier(in[0]), as->axis + 1, node_dim(y, -1));
    case OP_PAD:
      return node_pad(in[0], as->pad.axis + 1, as->pad.before, padding_after(y), as->pad.value);
    case OP_CONCAT: return node_concat(in, y->input_count, as->axis + 1);
    case OP_GATHER: return map_gather(pass, y);
    case OP_REDUCE: return node_reduce(in[0], as->reduce.alu, as->reduce.axes << 1);
    case OP_SCAN: return node_scan(in[0], as->scan.alu, as->scan.axis + 1);
    case OP_SORT: return node_sort(in[0], as->sort.axis + 1, as->sort.descending);
    case OP_PACK_CODES:
    case OP_CONTRACT_CODES: UNREACHABLE();
    case OP_COLLECTIVE: return map_collective(in[0], as->collective);
    case OP_CUSTOM:
      raise_error(TN_ERROR_UNSUPPORTED,
                  "the kernel that computes %s cannot be batched; give it a batch axis",
                  as->custom->name);
    case OP_SCATTER:
      return node_scatter(in[0], as->scatter.axis + 1, in[1], in[2], as->scatter.adds);
    case OP_CONTRACT: return map_contract(pass, y);
    case OP_CONVOLVE: return map_convolve(pass, y);
    case OP_ATTENTION: return node_attention(in, as->attention, y->dtype);
    case OP_ATTENTION_PART: return node_attention_part(in, as->part.which, as->part.scale);
    case OP_INPUT:
    case OP_WEIGHT:
    case OP_PREPARED:
    case OP_LITERAL:
    case OP_SIZE:
    case OP_IOTA: break;
  }
  UNREACHABLE();
}

const node *vmap_placeholder(const node *batch) {
  op_check_rank(batch, "a mapped input", 1, MAX_RANK);
  shape dims = shape_part(batch->shape, 1, node_rank(batch) - 1);
  const node *zeros = node_literal(batch->graph, batch->dtype, (scalar){0}, &dims);
  return node_mark(NODES(&zeros, 1), (mark){MARK_PLACEHOLDER, batch->graph->node_count, NULL});
}

static const expr *common_count(node_list batches) {
  const node *first = batches.items[0];
  const expr *count = node_dim(first, 0);
  FOR_EACH (batch, batches) {
    count = op_same_size(first->graph, count, node_dim(*batch, 0));
    if (count) continue;
    raise_error(TN_ERROR_ARGUMENT, "cannot map over %s and %s together: their first axes differ",
                op_describe(first), op_describe(*batch));
  }
  return count;
}

void vmap(node_list outputs, node_list placeholders, node_list batches, const node **results) {
  ENSURE(batches.count > 0 && batches.count == placeholders.count);
  graph *owner = batches.items[0]->graph;
  const origin *caller = owner->current_origin;
  batching pass = {.count = common_count(batches)};
  pass.mapped = region_between(placeholders, outputs, NULL);
  pass.batches = NEW_ARRAY(pass.mapped.memory, const node *, pass.mapped.order.count);
  for (int i = 0; i < batches.count; i++) {
    int place = region_place(&pass.mapped, placeholders.items[i]);
    shape dims = with_batch(&pass, placeholders.items[i]->shape);
    if (place >= 0) pass.batches[place] = node_conform(batches.items[i], &dims);
  }
  for (int place = 0; place < pass.mapped.order.count; place++) {
    const node *y = pass.mapped.order.items[place];
    if (pass.batches[place]) continue;
    owner->current_origin = node_origin(y);
    const node **inputs = NEW_ARRAY(pass.mapped.memory, const node *, y->input_count);
    for (int i = 0; i < y->input_count; i++) inputs[i] = batch_of(&pass, y->inputs[i]);
    pass.batches[place] = map_node(&pass, y, inputs);
  }
  owner->current_origin = caller;
  for (int j = 0; j < outputs.count; j++) results[j] = batch_of(&pass, outputs.items[j]);
  arena_destroy(pass.mapped.memory);
}
