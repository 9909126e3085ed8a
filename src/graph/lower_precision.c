/* contract(view(x), w), f(x)  ->  contract(view(h), cast(w)), f(cast(h, f32))  where h = cast(x)
 *
 * The cast goes beneath the views, where it joins the kernel that makes x. The other users of x
 * read the rounded value too, so that it is stored once, at half the size. Inputs, outputs,
 * constants and attention's biases keep their f32 form for those others. A product that is added to
 * another is stored rounded too, if their sum will be.
 *
 * A depthwise convolution is a sum of windows times filters. Where memory is what it waits for, its
 * image is rounded likewise, and so is a result that is only to be scaled and rounded. */
#include "graph/passes.h"
#include "graph/patterns.h"
#include "graph/survey.h"

typedef struct demand {
  bool wants_half;     /* a product reads it, perhaps through views */
  bool may_round;      /* all of its users may read it rounded... */
  bool must_remain;    /* ...unless this is set */
  bool ends_rounded;   /* some value that it goes into, element by element, is rounded */
  bool is_product;     /* it is a contraction, with its bias if it has one */
  bool is_filtered;    /* it follows from a depthwise convolution, element by element */
  bool weighs_windows; /* it is the products that such a convolution adds up */
  const node *half;
} demand;

typedef struct rounder {
  survey graph;
  tn_dtype half;
  demand *demands;
} rounder;

static bool is_attention(const node *x) {
  return x->op == OP_ATTENTION || x->op == OP_ATTENTION_PART;
}

static bool is_rounded_operand(const node *x, int input) {
  bool is_factor = input <= VALUES || input == SLOPE_LEFT || input == SLOPE_RIGHT;
  return (x->op == OP_CONTRACT || is_attention(x)) && is_factor && x->inputs[0]->dtype == TN_F32;
}

static bool only_moves_elements(const node *x) {
  return node_class(x) == CLASS_VIEW || x->op == OP_BARRIER || is_zero_pad(x);
}

/* Whether rounding the operands changes nothing, once the result is rounded. */
static bool commutes_with_rounding(const node *x) {
  if (x->op == OP_REDUCE) return x->as.reduce.alu == ALU_MAX || x->as.reduce.alu == ALU_MIN;
  return only_moves_elements(x) || x->op == OP_PAD || x->op == OP_CONCAT;
}

static void find_products(const survey *of, demand *demands) {
  FOR_EACH (next, of->order) {
    const node *x = *next;
    bool is_biased = node_is_alu(x, ALU_ADD) && of->is_constant[x->inputs[1]->id];
    demands[x->id].is_product = is_biased || x->op == OP_RESHAPE
                                    ? demands[x->inputs[0]->id].is_product
                                    : x->op == OP_CONTRACT && is_rounded_operand(x, 0);
  }
}

static bool is_depthwise(const node *sum) {
  if (sum->op != OP_REDUCE || sum->as.reduce.alu != ALU_ADD || sum->dtype != TN_F32 ||
      !node_is_alu(sum->inputs[0], ALU_MUL))
    return false;
  const node *image = sum->inputs[0]->inputs[0];
  while (node_class(image) == CLASS_VIEW && image->op != OP_WINDOW) image = image->inputs[0];
  return image->op == OP_WINDOW;
}

static void find_depthwise(const survey *of, demand *demands) {
  FOR_EACH (next, of->order) {
    const node *x = *next;
    demand *own = &demands[x->id];
    own->is_filtered = is_depthwise(x);
    if (own->is_filtered) demands[x->inputs[0]->id].weighs_windows = true;
    for (int i = 0; i < x->input_count && (x->op == OP_ALU || x->op == OP_RESHAPE); i++)
      own->is_filtered |= demands[x->inputs[i]->id].is_filtered;
  }
}

/* As by a squeeze-and-excitation block, which must see all of it first. */
static bool is_scaled_later(const survey *of, const node *user, int input, const demand *demands) {
  const node *x = user->inputs[input];
  return node_is_alu(user, ALU_MUL) && demands[x->id].is_filtered && x->op != OP_EXPAND &&
         of->uses[x->id] > 1 && user->inputs[1 - input]->op == OP_EXPAND;
}

/* Of two products that are added, as a block and its shortcut are, the first waits in memory. */
static void round_first_product(const survey *of, const node *sum, demand *demands) {
  const node *first = sum->inputs[0];
  if (demands[first->id].is_product && demands[sum->inputs[1]->id].is_product &&
      of->uses[first->id] == 1) {
    demands[first->id].may_round = true;
  }
}

static void find_demands(const survey *of, demand *demands) {
  FOR_EACH (output, of->whole->outputs) demands[output->value->id].must_remain = true;
  for (int n = of->order.count - 1; n >= 0; n--) {
    const node *x = of->order.items[n];
    const demand *own = &demands[x->id];
    bool ends_rounded = (own->may_round || own->ends_rounded) && !own->must_remain;
    if (ends_rounded && node_is_alu(x, ALU_ADD)) round_first_product(of, x, demands);
    for (int i = 0; i < x->input_count; i++) {
      demand *input = &demands[x->inputs[i]->id];
      input->ends_rounded |= ends_rounded && (x->op == OP_ALU || x->op == OP_RESHAPE);
      input->wants_half |= is_rounded_operand(x, i) || (own->wants_half && only_moves_elements(x));
      input->wants_half |= own->weighs_windows && i == 0;
      input->may_round |= ends_rounded && is_scaled_later(of, x, i, demands);
      input->may_round |= input->wants_half || (own->may_round && commutes_with_rounding(x));
      input->must_remain |= (is_attention(x) && (i == SCORE_BIAS || i == SLOPE_OFFSET)) ||
                            (own->must_remain && commutes_with_rounding(x));
    }
  }
}

static const node *with_rounded_operands(const rounder *pass, const node *old,
                                         const node *rebuilt) {
  const node *inputs[SLOPE_INPUTS] = {0};
  for (int i = 0; i < old->input_count; i++) {
    bool is_rounded = is_rounded_operand(old, i);
    inputs[i] = is_rounded ? pass->demands[old->inputs[i]->id].half : rebuilt->inputs[i];
  }
  if (old->op == OP_ATTENTION) return node_attention(inputs, old->as.attention, TN_F32);
  if (old->op == OP_ATTENTION_PART) {
    return node_attention_part(inputs, old->as.part.which, old->as.part.scale);
  }
  return node_contract(inputs[0], inputs[1], old->as.contract, TN_F32);
}

static const node *round_node(const node *old, const node *rebuilt, void *state) {
  const rounder *pass = state;
  demand *own = &pass->demands[old->id];
  if (is_rounded_operand(old, 0)) rebuilt = with_rounded_operands(pass, old, rebuilt);
  if (own->weighs_windows) {
    const node *image = node_cast(pass->demands[old->inputs[0]->id].half, TN_F32);
    rebuilt = node_binary(ALU_MUL, image, rebuilt->inputs[1]);
  }
  if (!own->may_round || (old->op == OP_PAD && !own->wants_half)) return rebuilt;
  if (only_moves_elements(old)) {
    if (own->wants_half) own->half = node_retyped(old, pass->demands[old->inputs[0]->id].half);
    return rebuilt;
  }
  own->half = node_cast(rebuilt, pass->half);
  bool remains = own->must_remain || old->input_count == 0 || pass->graph.is_constant[old->id];
  return remains ? rebuilt : node_cast(own->half, TN_F32);
}

void lower_precision(function *whole, tn_dtype half, bool includes_depthwise) {
  ENSURE(dtype_is_half(half));
  rounder pass = {.graph = survey_begin(whole), .half = half};
  pass.demands = NEW_NOTES(&pass.graph, demand);
  find_products(&pass.graph, pass.demands);
  if (includes_depthwise) find_depthwise(&pass.graph, pass.demands);
  find_demands(&pass.graph, pass.demands);
  survey_rewrite(&pass.graph, round_node, &pass);
}
