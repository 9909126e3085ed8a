/* (convolve(x, w) + a) * s + b  ->  convolve(x, w * s) + (a * s + b)
 *
 * Here w is constant, and a, s and b are constants for each output channel, as in a batch norm.
 * The same goes for a contraction. Half types are left alone, since w * s could leave their range.
 */
#include <math.h>

#include "graph/origin.h"
#include "graph/passes.h"
#include "graph/patterns.h"
#include "graph/survey.h"

/* A value that equals product + expand(bias). Both are new nodes, and `bias` may be NULL. */
typedef struct affine {
  const node *product, *bias;
} affine;

typedef struct folder {
  survey graph;
  affine *forms;
} folder;

static axis_set channel_axes(const node *product) {
  if (product->op == OP_CONVOLVE) return AXIS(1);
  contraction_axes axes = product->as.contract;
  return axis_range(0, axes.batch) | axis_range(axes.batch + axes.rows, node_rank(product));
}

static const node *scale_weights(const node *product, alu_op alu, const node *factors) {
  const node *weights = product->inputs[1];
  axis_set channels = AXIS(0);
  if (product->op == OP_CONTRACT) {
    contraction_axes axes = product->as.contract;
    channels = ~axis_range(axes.batch, axes.batch + axes.depth);
  }
  shape dims = *weights->shape;
  for (int axis = 0; axis < dims.rank; axis++) {
    if (!(channels & AXIS(axis))) dims.dims[axis] = graph_number(product->graph, 1);
  }
  weights = node_binary(alu, weights, node_expand(node_reshape(factors, &dims), weights->shape));
  const origin *scaling = product->graph->current_origin;
  product->graph->current_origin = origin_union(product->graph, node_origin(product), scaling);
  const node *scaled = node_with_inputs(product, (const node *[]){product->inputs[0], weights});
  product->graph->current_origin = scaling;
  return scaled;
}

/* The form of `old`, if its input `i` has one and the other is a constant for each channel. */
static affine extend_form(const folder *pass, const node *old, int i) {
  alu_op alu = old->as.alu;
  affine form = pass->forms[old->inputs[i]->id];
  if (!form.product || pass->graph.uses[old->inputs[i]->id] != 1) return (affine){0};
  const node *constant =
      per_channel_constant(&pass->graph, old->inputs[1 - i], channel_axes(form.product));
  if (!constant || (i == 1 && !(alu_ops[alu].traits & COMMUTES))) return (affine){0};
  const node *bias = form.bias ? node_binary(alu, form.bias, constant) : NULL;
  if (alu == ALU_ADD) return (affine){form.product, bias ? bias : constant};
  if (alu == ALU_SUB) return (affine){form.product, bias ? bias : node_unary(ALU_NEG, constant)};
  if (constant->op == OP_LITERAL && !isnormal((float)constant->as.literal.real)) return (affine){0};
  return (affine){scale_weights(form.product, alu, constant), bias};
}

static const node *fold_node(const node *old, const node *rebuilt, void *state) {
  folder *pass = state;
  if (old->dtype != TN_F32 && old->dtype != TN_F64) return NULL;
  if (old->op == OP_CONVOLVE || old->op == OP_CONTRACT) {
    const node *weights = old->inputs[1];
    bool suits = pass->graph.is_constant[weights->id] && weights->dtype == old->dtype;
    if (suits) pass->forms[old->id].product = rebuilt;
  }
  if (!node_is_alu(old, ALU_ADD) && !node_is_alu(old, ALU_SUB) && !node_is_alu(old, ALU_MUL) &&
      !node_is_alu(old, ALU_DIV)) {
    return NULL;
  }
  affine form = extend_form(pass, old, 0);
  if (!form.product) form = extend_form(pass, old, 1);
  pass->forms[old->id] = form;
  if (!form.bias) return form.product;
  return node_binary(ALU_ADD, form.product, node_expand(form.bias, old->shape));
}

void fold_scales(function *whole) {
  folder pass = {.graph = survey_begin(whole)};
  pass.forms = NEW_NOTES(&pass.graph, affine);
  survey_rewrite(&pass.graph, fold_node, &pass);
}
