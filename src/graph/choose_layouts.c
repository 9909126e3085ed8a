/* f(permute(x), b)  ->  permute(f(x, unpermute(b)))
 *
 * Every stored value is row-major, so a layout is a place for a permutation. The one that brings a
 * convolution's channels back to the front travels on through the graph, until it meets its inverse
 * before the next convolution. All that it has passed is then stored with the channels last. */
#include "graph/passes.h"
#include "graph/patterns.h"
#include "graph/survey.h"

/* The notes go by old id. */
typedef struct chooser {
  survey graph;
  bool *reads_input;
  bool *feeds_convolution;
  bool *travels; /* the replacement is a PERMUTE on its way */
} chooser;

/* A transposition of three axes is common elsewhere, so there it takes windows to tell. */
static bool *find_convolution_feeders(const survey *of) {
  bool *feeds = NEW_NOTES(of, bool);
  bool *is_windowed = NEW_NOTES(of, bool);
  for (int n = of->order.count - 1; n >= 0; n--) {
    const node *x = of->order.items[n];
    bool opens = is_permute_by(x, to_channels_last) && (node_rank(x) > 3 || is_windowed[x->id]);
    for (int i = 0; i < x->input_count; i++) {
      int input = x->inputs[i]->id;
      is_windowed[input] |= x->op == OP_WINDOW || (x->op == OP_PAD && is_windowed[x->id]);
      feeds[input] |= opens || (feeds[x->id] && follows_layout(x));
    }
  }
  return feeds;
}

static const node *permute_further(const node *x, permutation order) {
  if (x->op != OP_PERMUTE) return node_permute(x, order);
  return node_permute(x->inputs[0], permutation_then(x->as.order, order, node_rank(x)));
}

/* The taps go before the last axis, so that a pool too has the channels last. */
static const node *pass_window(const node *x) {
  const node *permute = window_beneath_permute(x, x->inputs[0]);
  int rank = node_rank(x);
  permutation swap = permutation_moving(rank, rank - 1, rank - 2);
  return node_permute(node_permute(permute->inputs[0], swap),
                      permutation_then(swap, permute->as.order, rank));
}

/* x on `inputs`, in which axis n of the result has become order.from[n]. */
static const node *with_moved_axes(const node *x, const node *const *inputs, permutation order) {
  const attributes *as = &x->as;
  const uint8_t *moved = order.from;
  if (x->op == OP_ALU) return node_alu(as->alu, inputs);
  if (x->op == OP_CAST) return node_cast(inputs[0], x->dtype);
  if (x->op == OP_BITCAST) return node_bitcast(inputs[0], x->dtype);
  if (x->op == OP_CONCAT) return node_concat(inputs, x->input_count, moved[as->axis]);
  if (x->op == OP_GATHER) return node_gather(inputs[0], moved[as->axis], inputs[1]);
  if (x->op == OP_SCAN) return node_scan(inputs[0], as->scan.alu, moved[as->scan.axis]);
  if (x->op == OP_SLICE) {
    int axis = as->slice.axis;
    return node_slice(inputs[0], moved[axis], as->slice.start, as->slice.step, node_dim(x, axis));
  }
  if (x->op == OP_PAD) {
    return node_pad(inputs[0], moved[as->pad.axis], as->pad.before, padding_after(x),
                    as->pad.value);
  }
  if (x->op == OP_EXPAND) {
    shape dims = shape_permuted(x->shape, permutation_inverse(order, node_rank(x)));
    return node_expand(inputs[0], &dims);
  }
  ENSURE(x->op == OP_REDUCE);
  axis_set axes = 0;
  for (int axis = 0; axis < node_rank(x); axis++) {
    if (as->reduce.axes & AXIS(axis)) axes |= AXIS(moved[axis]);
  }
  return node_reduce(inputs[0], as->reduce.alu, axes);
}

/* The travelling input whose layout the result takes, or -1. A whole operand that lies otherwise
 * would have to be read across, which only a convolution further on repays. */
static int choose_leader(const chooser *pass, const node *old) {
  if (old->op == OP_GATHER) return pass->travels[old->inputs[0]->id] ? 0 : -1;
  int leader = -1;
  bool is_mixed = false;
  for (int i = 0; i < old->input_count; i++) {
    const node *input = old->inputs[i];
    bool is_whole = varying_axes(input) == long_axes(input->shape);
    if (!pass->travels[input->id]) {
      is_mixed |= is_whole && pass->reads_input[input->id] && long_axes(input->shape) & ~AXIS(0);
    } else if (leader < 0 || (is_whole && old->inputs[leader]->op == OP_EXPAND)) {
      leader = i;
    }
  }
  return is_mixed && !pass->feeds_convolution[old->id] ? -1 : leader;
}

/* Joining spatial axes that lie out of order still leaves the channels where they are. */
static const node *pass_reshape(const node *x) {
  const node *beneath = reshape_beneath_permute(x->inputs[0], x->shape);
  if (beneath || !follows_layout(x)) return beneath;
  const node *input = permute_further(x->inputs[0], to_channels_last(node_rank(x->inputs[0])));
  shape dims = shape_permuted(x->shape, to_channels_last(node_rank(x)));
  return node_permute(node_reshape(input, &dims), to_channels_first(node_rank(x)));
}

static bool keeps_channels_last(const node *x) {
  return x->op == OP_PERMUTE && node_rank(x) > 2 && x->as.order.from[0] == 0 &&
         x->as.order.from[1] == node_rank(x) - 1;
}

static const node *pass_node(const chooser *pass, const node *old, const node *rebuilt) {
  int leader = choose_leader(pass, old);
  if (leader < 0) return NULL;
  if (old->op == OP_RESHAPE) return pass_reshape(rebuilt);
  if (old->op == OP_WINDOW) return pass_window(rebuilt);
  if (!follows_layout(old)) return NULL;
  permutation order = rebuilt->inputs[leader]->as.order;
  permutation inverse = permutation_inverse(order, node_rank(old));
  const node **inputs = NEW_ARRAY(pass->graph.memory, const node *, old->input_count);
  for (int i = 0; i < old->input_count; i++) {
    inputs[i] = permute_further(rebuilt->inputs[i], inverse);
  }
  return node_permute(with_moved_axes(rebuilt, inputs, order), order);
}

static const node *choose_for_node(const node *old, const node *rebuilt, void *state) {
  chooser *pass = state;
  bool *reads_input = &pass->reads_input[old->id];
  *reads_input = old->op == OP_INPUT;
  for (int i = 0; i < old->input_count; i++) *reads_input |= pass->reads_input[old->inputs[i]->id];
  if (old->op == OP_PERMUTE) {
    bool meets_one = pass->travels[old->inputs[0]->id];
    const node *result = meets_one ? permute_further(rebuilt->inputs[0], old->as.order) : rebuilt;
    bool goes_on = meets_one && keeps_channels_last(result);
    pass->travels[old->id] = goes_on || (*reads_input && is_permute_by(result, to_channels_first));
    return result;
  }
  const node *result = pass_node(pass, old, rebuilt);
  pass->travels[old->id] = result && result->op == OP_PERMUTE;
  return result;
}

void choose_layouts(function *whole) {
  chooser pass = {.graph = survey_begin(whole)};
  pass.reads_input = NEW_NOTES(&pass.graph, bool);
  pass.feeds_convolution = find_convolution_feeders(&pass.graph);
  pass.travels = NEW_NOTES(&pass.graph, bool);
  survey_rewrite(&pass.graph, choose_for_node, &pass);
}
