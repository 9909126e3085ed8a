#include "text/decoder.h"

/* One run's view of the model. */
typedef struct pass {
  const decoder *model;
  const architecture *design;
  int64_t count, reach; /* perhaps symbolic */
  tn_tensor *positions;
  tn_tensor *cosines, *sines; /* [tokens, 1, 1 or 2, half a head] */
} pass;

/* A head that is rotated has its two halves on an axis of their own, so that vectors stay whole. */
static tn_shape heads_shape(const architecture *design, int64_t first, int64_t second) {
  if (design->is_gpt2) return TN_SHAPE(first, second, 1, design->head_width);
  return TN_SHAPE(first, second, 2, design->head_width / 2);
}

tn_shape cache_shape(const architecture *design, int64_t context_tokens) {
  return heads_shape(design, 2 * design->key_heads, context_tokens);
}

/* ---- Layers */

static tn_tensor *normalize_rows(const decoder *model, tn_tensor *x, stored_layer norm) {
  tn_tensor *weight = matrix_values(norm.weight, TN_F32);
  double epsilon = model->design.epsilon;
  x = model->design.is_gpt2 ? tn_layer_norm(x, weight, matrix_values(norm.bias, TN_F32), epsilon)
                            : tn_rms_norm(x, weight, epsilon);
  return tn_cast(x, model->dtype);
}

static tn_tensor *project(const decoder *model, tn_tensor *x, stored_layer layer) {
  tn_tensor *weight = matrix_values(layer.weight, model->dtype);
  if (layer.is_transposed) weight = tn_transpose(weight, 0, 1);
  x = tn_linear(tn_cast(x, model->dtype), weight, matrix_values(layer.bias, model->dtype));
  return tn_cast(x, TN_F32);
}

static bool can_stack(stored_layer a, stored_layer b) {
  return b.weight.elements && a.weight.kind == b.weight.kind && a.bias.kind == b.bias.kind &&
         !a.bias.elements == !b.bias.elements;
}

static stored_layer stack_layers(const stored_layer *layers, int count) {
  stored_matrix weights[MOST_STACKED], biases[MOST_STACKED];
  for (int n = 0; n < count; n++) {
    weights[n] = layers[n].weight;
    biases[n] = layers[n].bias;
  }
  return (stored_layer){matrix_stack(weights, count),
                        matrix_stack(biases, biases[0].elements ? count : 1),
                        layers[0].is_transposed};
}

/* ---- Attention */

enum { QUERY, KEY, VALUE };

/* Neighbours that are stored alike are made by one product. */
static void project_heads(const pass *run, tn_tensor *x, const block_weights *block,
                          tn_tensor *made[MOST_STACKED]) {
  const architecture *design = run->design;
  int64_t heads[] = {design->heads, design->key_heads, design->key_heads};
  stored_layer layers[] = {block->projections[QUERY], block->projections[KEY],
                           block->projections[VALUE]};
  for (int n = QUERY; n <= KEY && design->turning.pairs_neighbours; n++) {
    layers[n].weight = matrix_part_neighbours(layers[n].weight, heads[n]);
    layers[n].bias = matrix_part_neighbours(layers[n].bias, heads[n]);
  }
  tn_tensor *joined = NULL;
  for (int64_t n = QUERY, stacked_end = 0, start = 0; n <= VALUE; n++) {
    if (n == stacked_end && layers[n].weight.elements) {
      for (stacked_end++; stacked_end <= VALUE && can_stack(layers[n], layers[stacked_end]);)
        stacked_end++;
      joined = project(run->model, x, stack_layers(&layers[n], (int)(stacked_end - n)));
      start = 0;
    }
    int64_t end = start + heads[n] * design->head_width;
    made[n] =
        tn_reshape(tn_slice(joined, 1, start, end, 1), heads_shape(design, run->count, heads[n]));
    start = end;
  }
}

static void find_angles(pass *run) {
  tn_tensor *places = tn_reshape(tn_cast(run->positions, TN_F32), TN_SHAPE(run->count, 1, 1, 1));
  tn_tensor *angles = tn_multiply(places, run->model->weights.frequencies);
  tn_tensor *signs = tn_unsqueeze(tn_range(tn_context_of(places), TN_F32, -1, 2, 2), 1);
  double amplitude = rotation_amplitude(&run->design->turning);
  run->cosines = tn_times(tn_cos(angles), amplitude);
  run->sines = tn_multiply(tn_times(tn_sin(angles), amplitude), signs);
}

/* (a, b) -> (a cos - b sin, b cos + a sin) */
static tn_tensor *place_heads(const pass *run, tn_tensor *x, stored_layer norm) {
  if (norm.weight.elements) {
    tn_tensor *weight = tn_reshape(matrix_values(norm.weight, TN_F32), TN_SHAPE(2, -1));
    x = tn_rms_norm(x, weight, run->design->epsilon);
  }
  if (!run->cosines) return x;
  return tn_add(tn_multiply(x, run->cosines), tn_multiply(tn_flip(x, 2), run->sines));
}

static void remember(const pass *run, tn_tensor *cache, tn_tensor *keys, tn_tensor *values) {
  tn_tensor *both = tn_cast(tn_concat(TN_LIST(keys, values), 1), tn_dtype_of(cache));
  tn_tensor *places = tn_reshape(run->positions, TN_SHAPE(1, run->count, 1, 1));
  tn_assign(cache, tn_scatter(cache, 1, places, tn_transpose(both, 0, 1)));
}

/* [1, heads, reach, features] of the keys or of the values. */
static tn_tensor *recall(const pass *run, tn_tensor *cache, int64_t first_head) {
  int64_t heads = run->design->key_heads;
  tn_tensor *part =
      tn_slice(tn_slice(cache, 0, first_head, first_head + heads, 1), 1, 0, run->reach, 1);
  return tn_reshape(part, TN_SHAPE(1, heads, tn_dim(part, 1), run->design->head_width));
}

static tn_tensor *attend(const pass *run, tn_tensor *queries, tn_tensor *cache) {
  const architecture *design = run->design;
  tn_tensor *keys = recall(run, cache, 0), *values = recall(run, cache, design->key_heads);
  tn_tensor *places = tn_arange(tn_context_of(cache), tn_dim(keys, 2)), *mixed;
  queries = tn_cast(queries, tn_dtype_of(cache));
  if (run->count == 1) {
    /* The heads that share their keys pass for several queries of one head, which reads them once.
     */
    queries = tn_reshape(queries, TN_SHAPE(1, design->key_heads, -1, design->head_width));
    mixed = tn_attention(queries, keys, values,
                         (tn_attention_options){.mask = tn_less_equal(places, run->positions)});
  } else {
    queries = tn_reshape(queries, TN_SHAPE(1, run->count, design->heads, design->head_width));
    int64_t past = tn_dim(tn_slice(places, 0, run->count, TN_END, 1), 0);
    mixed = tn_attention(tn_transpose(queries, 1, 2), keys, values,
                         (tn_attention_options){.causal = true, .past = past});
    mixed = tn_transpose(mixed, 1, 2);
  }
  return tn_reshape(mixed, TN_SHAPE(run->count, design->heads * design->head_width));
}

/* ---- The whole */

static tn_tensor *run_block(const pass *run, tn_tensor *x, const block_weights *block,
                            tn_tensor *cache) {
  const decoder *model = run->model;
  tn_tensor *heads[MOST_STACKED];
  project_heads(run, normalize_rows(model, x, block->attention_norm), block, heads);
  remember(run, cache, place_heads(run, heads[KEY], block->key_norm), heads[VALUE]);
  tn_tensor *mixed = attend(run, place_heads(run, heads[QUERY], block->query_norm), cache);
  x = tn_add(x, project(model, mixed, block->mix));

  tn_tensor *normal = normalize_rows(model, x, block->feed_norm);
  tn_tensor *inner = project(model, normal, block->up);
  inner = run->design->is_gpt2 ? tn_gelu_tanh(inner)
                               : tn_multiply(tn_silu(project(model, normal, block->gate)), inner);
  return tn_add(x, project(model, inner, block->down));
}

static tn_tensor *look_up(stored_layer rows, tn_tensor *indices) {
  return matrix_values(matrix_take_rows(rows.weight, indices), TN_F32);
}

tn_tensor *decoder_run(const decoder *model, tn_tensor *tokens, tn_tensor *positions,
                       int64_t reach) {
  pass run = {model, &model->design, tn_dim(tokens, 0), reach, .positions = positions};
  tn_tensor *x = look_up(model->weights.embeddings, tokens);
  if (model->design.is_gpt2) {
    x = tn_add(x, look_up(model->weights.positions, positions));
  } else {
    find_angles(&run);
  }
  for (int64_t n = 0; n < model->design.layers; n++) {
    x = run_block(&run, x, &model->weights.blocks[n], model->caches[n]);
  }
  return x;
}

tn_tensor *decoder_logits(const decoder *model, tn_tensor *states) {
  return project(model, normalize_rows(model, states, model->weights.last_norm),
                 model->weights.head);
}
