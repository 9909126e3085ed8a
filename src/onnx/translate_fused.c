/* The fused operators of ONNX Runtime's domain, com.microsoft, that its optimiser leaves in
 * transformers. */
#include <math.h>

#include "onnx/activations.h"
#include "onnx/operators.h"
#include "ops/activations.h"
#include "ops/attention.h"
#include "ops/indexing.h"
#include "ops/products.h"

static const node *biased(const onnx_call *call, const node *x, int index) {
  const node *bias = call_optional_input(call, index);
  return bias ? op_add(x, bias) : x;
}

static void refuse_switch(const onnx_call *call, const char *name) {
  if (call_integer(call, name, 0) > 0)
    raise_error(TN_ERROR_UNSUPPORTED, "\"%s\" is not supported", name);
}

static void refuse_inputs_from(const onnx_call *call, int first) {
  for (int i = first; i < call->inputs.count; i++) {
    if (call->inputs.items[i]) raise_error(TN_ERROR_UNSUPPORTED, "input %d is not supported", i);
  }
}

const node *onnx_biased_activation(onnx_call *call) {
  return call->entry->unary(biased(call, call_input(call, 0), 1));
}

const node *onnx_quick_gelu(onnx_call *call) {
  return op_swish(call_input(call, 0), call_real(call, "alpha", 1.702F));
}

static const node *fused_operand(const onnx_call *call, int index, const char *batch,
                                 const char *matrix) {
  const node *x = call_input(call, index);
  if (call_integer(call, batch, 0)) x = op_move_axis(x, 0, -2);
  return call_integer(call, matrix, 0) && node_rank(x) > 1 ? op_move_axis(x, -1, -2) : x;
}

const node *onnx_fused_matmul(onnx_call *call) {
  const node *product = op_matmul(fused_operand(call, 0, "transBatchA", "transA"),
                                  fused_operand(call, 1, "transBatchB", "transB"));
  return op_times(product, call_real(call, "alpha", 1));
}

static const node *activated(const onnx_call *call, const node *x, real_list parameters) {
  if (!call_attribute(call, "activation")) return x;
  named_activation chosen = onnx_find_activation(call, call_string(call, "activation"));
  if (parameters.count > 0) chosen.alpha = parameters.items[0];
  if (parameters.count > 1) chosen.beta = parameters.items[1];
  return onnx_activate(chosen, x);
}

const node *onnx_fused_gemm(onnx_call *call) {
  real_list parameters = call_reals(call, "activation_alpha", NO_INPUT);
  if (call_attribute(call, "activation_beta"))
    PUSH(call->owner->scratch, parameters, call_real(call, "activation_beta", 0));
  return activated(call, onnx_gemm(call), parameters);
}

const node *onnx_fused_conv(onnx_call *call) {
  return activated(call, biased(call, onnx_conv(call), 3),
                   call_reals(call, "activation_params", NO_INPUT));
}

/* ---- Norms */

static axis_set last_axis(const node *x) {
  return AXIS(op_axis(-1, node_rank(x)));
}

static const node *skip_sum(onnx_call *call, int bias) {
  const node *sum = biased(call, op_add(call_input(call, 0), call_input(call, 1)), bias);
  call_set_output(call, 3, sum);
  return sum;
}

const node *onnx_skip_layer_norm(onnx_call *call) {
  const node *sum = skip_sum(call, 4);
  affine after = {call_input(call, 2), call_optional_input(call, 3)};
  normalized result = op_layer_norm(sum, last_axis(sum), after, call_real(call, "epsilon", 1e-12F));
  call_set_output(call, 1, result.mean);
  call_set_output(call, 2, result.inverse_deviation);
  return result.value;
}

const node *onnx_skip_rms_norm(onnx_call *call) {
  const node *sum = skip_sum(call, 3);
  return op_rms_norm(sum, last_axis(sum), (affine){call_input(call, 2), NULL},
                     call_real(call, "epsilon", 1e-12F));
}

const node *onnx_embed_layer_norm(onnx_call *call) {
  enum {
    TOKENS,
    SEGMENTS,
    WORD_TABLE,
    PLACE_TABLE,
    SEGMENT_TABLE,
    SCALE,
    SHIFT,
    MASK_GIVEN,
    PLACES
  };
  const node *tokens = call_input(call, TOKENS), *places = call_optional_input(call, PLACES);
  op_check_rank(tokens, "the tensor of tokens", 2, 2);
  if (!places) places = op_count(call->graph, node_dim(tokens, 1));
  const node *sum = op_add(op_gather(call_input(call, WORD_TABLE), 0, tokens),
                           op_gather(call_input(call, PLACE_TABLE), 0, places));
  if (call_optional_input(call, SEGMENTS)) {
    sum = op_add(sum, op_gather(call_input(call, SEGMENT_TABLE), 0, call_input(call, SEGMENTS)));
  }
  const node *mask = call_optional_input(call, MASK_GIVEN);
  mask = mask ? node_conform(mask, tokens->shape) : node_like(tokens, 0);
  call_set_output(call, 1, op_squeeze(op_sum(mask, AXIS(1)), AXIS(1)));
  call_set_output(call, 2, sum);
  affine after = {call_input(call, SCALE), call_input(call, SHIFT)};
  return op_layer_norm(sum, last_axis(sum), after, call_real(call, "epsilon", 1e-12F)).value;
}

/* ---- Attention. Queries, keys and values are [batch, heads, tokens, features]. */

static const node *places_along(const node *x, int axis) {
  return op_along(op_count(x->graph, node_dim(x, 2)), axis, 4);
}

static double scale_of(const onnx_call *call) {
  double scale = call_real(call, "scale", 0);
  return scale == 0 ? NAN : scale;
}

/* A mask is [batch, keys], [batch, queries, keys], each sequence's end, or the ends and then the
 * starts. */
static const node *seen_by_mask(const node *mask, const node *keys) {
  op_check_rank(mask, "the mask", 1, 3);
  mask = op_cast(mask, TN_I64);
  if (node_rank(mask) > 1) {
    return op_unsqueeze(op_less(op_number(mask, 0), mask),
                        node_rank(mask) == 2 ? AXIS(1) | AXIS(2) : AXIS(1));
  }
  bool has_starts = node_dim(mask, 0) == expr_times(node_dim(keys, 0), 2);
  node_list ends = op_split_evenly(op_along(mask, 0, 4), 0, 1 + has_starts);
  const node *places = places_along(keys, 3);
  const node *is_seen = op_less(places, ends.items[0]);
  return has_starts ? op_and(is_seen, op_less_equal(ends.items[1], places)) : is_seen;
}

/* Takes the mask and the bias from the inputs at those places. */
static const node *attend(const onnx_call *call, const node *const *heads, int mask, int bias) {
  const node *queries = heads[QUERIES], *keys = heads[KEYS];
  attention_rules rules = {call_optional_input(call, bias), .scale = scale_of(call)};
  if (call_optional_input(call, mask)) {
    const node *zero = op_number(op_widen(queries), 0);
    const node *hidden = op_number(zero, call_real(call, "mask_filter_value", -10000));
    const node *added = op_where(seen_by_mask(call_input(call, mask), keys), zero, hidden);
    rules.mask = rules.mask ? op_add(op_widen(rules.mask), added) : added;
  }
  if (call_integer(call, "unidirectional", 0)) {
    const node *past = op_size(call->graph, expr_sub(node_dim(keys, 2), node_dim(queries, 2)));
    rules.allowed = op_less_equal(places_along(keys, 3), op_add(places_along(queries, 2), past));
  }
  return op_join_heads(op_attention(queries, keys, heads[VALUES], rules).value);
}

static const node *after_past(const node *past, const node *latest) {
  return past ? op_concat((const node *[]){past, latest}, 2, 2) : latest;
}

static const node *layer_of(const node *x, int axis, int place) {
  return op_squeeze(op_pick(x, axis, graph_number(x->graph, place)), AXIS(axis));
}

const node *onnx_attend_to_self(onnx_call *call, const node *projected, self_attention_inputs at) {
  refuse_switch(call, "do_rotary");
  refuse_switch(call, "past_present_share_buffer");
  expr_list widths = call_sizes(call, "qkv_hidden_sizes", NO_INPUT);
  node_list heads =
      widths.count ? op_split(projected, -1, widths) : op_split_evenly(projected, -1, 3);
  call_check_count("qkv_hidden_sizes", heads.count, 3);
  const node *past = call_optional_input(call, at.past);
  if (past) op_check_rank(past, "the past", 5, 5);
  for (int i = QUERIES; i <= VALUES; i++) {
    heads.items[i] = op_split_heads(heads.items[i], call_required_integer(call, "num_heads"));
    if (past && i != QUERIES)
      heads.items[i] = after_past(layer_of(past, 0, i - KEYS), heads.items[i]);
  }
  if (call->outputs.count > 1) call_set_output(call, 1, op_stack(heads.items + KEYS, 2, 0));
  return attend(call, heads.items, at.mask, at.score_addend);
}

const node *onnx_packed_attention(onnx_call *call) {
  enum { INPUT, WEIGHTS, BIAS, MASK_GIVEN, PAST, SCORE_ADDEND };
  const node *projected =
      biased(call, op_matmul(call_input(call, INPUT), call_input(call, WEIGHTS)), BIAS);
  return onnx_attend_to_self(call, projected,
                             (self_attention_inputs){MASK_GIVEN, PAST, SCORE_ADDEND});
}

/* [batch, tokens, heads * features], or if it is a cache already, [batch, heads, tokens, features].
 * An input of five axes holds those after it too. */
static const node *unpacked_input(const onnx_call *call, int which) {
  int holder = which;
  while (holder > QUERIES && !call_optional_input(call, holder)) holder--;
  const node *x = call_input(call, holder);
  if (node_rank(x) == 5) return op_merge_axes(layer_of(x, 3, which - holder), 2, 2);
  return call_input(call, which);
}

const node *onnx_multi_head_attention(onnx_call *call) {
  enum { BIAS = 3, MASK_GIVEN, SCORE_ADDEND, PAST_KEYS, PAST_VALUES };
  refuse_inputs_from(call, PAST_VALUES + 1);
  const node *heads[3], *bias = call_optional_input(call, BIAS);
  const expr *start = graph_number(call->graph, 0);
  for (int i = QUERIES; i <= VALUES; i++) {
    heads[i] = unpacked_input(call, i);
    op_check_rank(heads[i], "an input", 3, i == QUERIES ? 3 : 4);
    if (node_rank(heads[i]) == 3) {
      const expr *end = expr_add(start, node_dim(heads[i], 2));
      if (bias) heads[i] = op_add(heads[i], op_slice(bias, 0, (slicing){start, end, 1}));
      heads[i] = op_split_heads(heads[i], call_required_integer(call, "num_heads"));
      start = end;
    }
    if (i == QUERIES) continue;
    heads[i] = after_past(call_optional_input(call, PAST_KEYS + i - KEYS), heads[i]);
    call_set_output(call, i, heads[i]);
  }
  return attend(call, heads, MASK_GIVEN, SCORE_ADDEND);
}

/* x turned by the rows of the tables, inputs `tables` and the next, at places [batch, tokens]. */
static const node *rotated(const onnx_call *call, const node *x, const node *places, int tables,
                           const char *interleaving) {
  const node *angles[2];
  int64_t turned = call_integer(call, "rotary_embedding_dim", 0);
  for (int i = 0; i < 2; i++) {
    const node *table = call_input(call, tables + i);
    if (turned > 0)
      table = op_slice(
          table, -1,
          (slicing){graph_number(call->graph, 0), graph_number(call->graph, turned / 2), 1});
    angles[i] = op_unsqueeze(op_gather(table, 0, places), AXIS(1));
  }
  return op_rotate_pairs(x, angles[0], angles[1], call_integer(call, interleaving, 0));
}

const node *onnx_fused_rotary_embedding(onnx_call *call) {
  refuse_switch(call, "is_packed_batching");
  const node *x = call_input(call, 0), *places = call_input(call, 1);
  op_check_rank(x, "the input", 3, 4);
  op_check_rank(call_input(call, 2), "the table of cosines", 2, 2);
  bool is_joined = node_rank(x) == 3;
  if (is_joined) {
    int64_t heads = call_integer(call, "num_heads", 0);
    const expr *count =
        heads ? graph_number(call->graph, heads)
              : expr_div(node_dim(x, 2), expr_times(node_dim(call_input(call, 2), 1), 2));
    x = op_move_axis(op_split_axis(x, 2, count), 2, 1);
  }
  if (node_rank(places) < 2) {
    places = op_add(op_single(places, "the first position"),
                    op_along(op_count(call->graph, node_dim(x, 2)), 1, 2));
  }
  x = rotated(call, x, places, 2, "interleaved");
  return is_joined ? op_join_heads(x) : x;
}

/* The past, grown to `length`, with the latest tokens at each sequence's own start. */
static const node *updated_cache(const node *past, const node *latest, const node *starts,
                                 const expr *length) {
  graph *owner = latest->graph;
  const expr *zero = graph_number(owner, 0);
  if (!past) past = node_slice(latest, 2, zero, 1, zero);
  op_check_rank(past, "the past", 4, 4);
  past = op_pad(
      past, 2,
      (padding){.before = zero, .after = expr_at_least(expr_sub(length, node_dim(past, 2)), 0)});
  const node *places = op_subtract(places_along(past, 2), starts);
  const node *within =
      op_clip(places, op_number(places, 0), op_size(owner, expr_plus(node_dim(latest, 2), -1)));
  shape dims = shape_with(latest->shape, 2, node_dim(past, 2));
  return op_where(op_equal(places, within), node_gather(latest, 2, op_broadcast_to(within, &dims)),
                  past);
}

const node *onnx_group_query_attention(onnx_call *call) {
  enum { PAST_KEYS = 3, LAST_PLACES = 5, TOTAL, COSINES, PLACES = 9, SCORE_ADDEND };
  refuse_switch(call, "smooth_softmax");
  refuse_inputs_from(call, SCORE_ADDEND + 1);
  graph *owner = call->graph;
  int64_t shared = call_required_integer(call, "kv_num_heads");
  const expr *counts[] = {graph_number(owner, call_required_integer(call, "num_heads")),
                          graph_number(owner, shared), graph_number(owner, shared)};
  const node *heads[3];
  for (int i = QUERIES; i <= VALUES; i++) {
    if (call_optional_input(call, KEYS)) {
      heads[i] = op_split_heads(call_input(call, i), counts[i]->constant);
    } else {
      const node *all =
          op_split_heads(call_input(call, QUERIES),
                         expr_add(counts[QUERIES], expr_times(counts[KEYS], 2))->constant);
      heads[i] = op_split(all, 1, (expr_list){counts, 3, 3}).items[i];
    }
  }
  const node *last = op_cast(call_input(call, LAST_PLACES), TN_I64);
  const node *ends = op_along(op_plus(op_merge_axes(last, 0, node_rank(last)), 1), 0, 4);
  const node *starts = op_maximum(op_subtract(ends, op_size(owner, node_dim(heads[QUERIES], 2))),
                                  op_number(ends, 0));
  const node *places = op_add(starts, places_along(heads[QUERIES], 2));
  const node *turns = call_optional_input(call, PLACES);
  for (int i = QUERIES; i <= KEYS && call_integer(call, "do_rotary", 0); i++) {
    heads[i] = rotated(call, heads[i], turns ? turns : op_squeeze(places, AXIS(1) | AXIS(3)),
                       COSINES, "rotary_interleaved");
  }
  const expr *total = call_size(call, "total_sequence_length", TOTAL);
  for (int i = KEYS; i <= VALUES; i++) {
    heads[i] =
        updated_cache(call_optional_input(call, PAST_KEYS + i - KEYS), heads[i], starts, total);
    call_set_output(call, i, heads[i]);
    heads[i] = op_slice(heads[i], 2, (slicing){graph_number(owner, 0), total, 1});
  }
  const node *key_places = places_along(heads[KEYS], 3);
  const node *behind = op_subtract(places, key_places);
  attention_rules rules = {
      call_optional_input(call, SCORE_ADDEND),
      op_and(op_less_equal(op_number(behind, 0), behind), op_less(key_places, ends)),
      scale_of(call), call_real(call, "softcap", 0)};
  double window_length = call_real(call, "local_window_size", -1);
  if (window_length >= 0)
    rules.allowed = op_and(rules.allowed, op_less(behind, op_number(behind, window_length)));
  return op_join_heads(op_attention(heads[QUERIES], heads[KEYS], heads[VALUES], rules).value);
}
