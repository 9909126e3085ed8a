/* A Hugging Face folder: config.json, and weights in one safetensors file or in shards. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "formats/safetensors.h"
#include "text/source.h"

/* ---- Settings */

static double number_at(field object, const char *key, double fallback) {
  return field_number(field_member(object, key), fallback);
}

static int64_t count_at(field object, const char *key, double fallback, int64_t most) {
  const char *name = format_string(object.json->memory, "%s: %s", object.file, key);
  return whole_number(number_at(object, key, fallback), name, 1, most);
}

static _Noreturn void refuse_setting(field setting, const char *known) {
  raise_error(TN_ERROR_UNSUPPORTED, "%s: %s is %s; Tenter has %s", setting.file, setting.key,
              quoted_string(setting.json->memory, field_string(setting, "")), known);
}

/* Releases of transformers differ in where these are, and in what they are called. */
static rotation read_rotation(field config, int64_t context_tokens) {
  field scaling = field_member(config, "rope_scaling");
  if (!scaling.value) scaling = field_member(config, "rope_parameters");
  field type = field_member(scaling, "rope_type");
  if (!type.value) type = field_member(scaling, "type");
  rotation made = {.base = number_at(scaling, "rope_theta", number_at(config, "rope_theta", 10000)),
                   .factor = number_at(scaling, "factor", 1),
                   .trained_tokens = number_at(scaling, "original_max_position_embeddings",
                                               (double)context_tokens)};
  if (field_is(type, "linear")) {
    made.scaling = SCALED_LINEARLY;
  } else if (field_is(type, "llama3")) {
    made.scaling = SCALED_AS_LLAMA3;
    made.slow_turns = number_at(scaling, "low_freq_factor", 1);
    made.fast_turns = number_at(scaling, "high_freq_factor", 4);
  } else if (field_is(type, "yarn") && !field_member(scaling, "mscale_all_dim").value) {
    made.scaling = SCALED_BY_YARN;
    made.slow_turns = number_at(scaling, "beta_slow", 1);
    made.fast_turns = number_at(scaling, "beta_fast", 32);
    made.amplitude = number_at(scaling, "attention_factor", 0);
    made.keeps_fractions = !field_flag(field_member(scaling, "truncate"), true);
  } else if (type.value && !field_is(type, "default") && !field_is(type, "dynamic")) {
    refuse_setting(type,
                   "linear, dynamic, llama3 and plain yarn"); /* dynamic starts past the context */
  }
  if (number_at(scaling, "partial_rotary_factor", number_at(config, "partial_rotary_factor", 1)) !=
      1) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s: Tenter has no partial_rotary_factor but 1", config.file);
  }
  return made;
}

static architecture read_llama(field config) {
  field activation = field_member(config, "hidden_act");
  if (activation.value && !field_is(activation, "silu")) refuse_setting(activation, "silu");
  architecture made = {.is_tied = field_flag(field_member(config, "tie_word_embeddings"), false)};
  made.layers = count_at(config, "num_hidden_layers", NAN, MOST_LAYERS);
  made.width = count_at(config, "hidden_size", NAN, WIDEST);
  made.inner_width = count_at(config, "intermediate_size", NAN, WIDEST);
  made.heads = count_at(config, "num_attention_heads", NAN, WIDEST);
  made.key_heads = count_at(config, "num_key_value_heads", (double)made.heads, WIDEST);
  made.head_width =
      count_at(config, "head_dim", floor((double)made.width / (double)made.heads), WIDEST);
  made.context_tokens = count_at(config, "max_position_embeddings", 2048, LONGEST_CONTEXT);
  made.epsilon = number_at(config, "rms_norm_eps", 1e-6);
  made.turning = read_rotation(config, made.context_tokens);
  field type = field_member(config, "model_type");
  bool is_mistral = field_is(type, "mistral");
  made.has_head_norms = field_is(type, "qwen3");
  made.has_projection_biases =
      field_is(type, "qwen2") ||
      (!is_mistral && field_flag(field_member(config, "attention_bias"), false));
  /* As long as the text fits in a sliding window, that hides nothing. */
  if (field_flag(field_member(config, "use_sliding_window"), is_mistral)) {
    made.context_tokens = smaller(
        made.context_tokens, count_at(config, "sliding_window", LONGEST_CONTEXT, LONGEST_CONTEXT));
  }
  return made;
}

static architecture read_gpt2(field config) {
  field activation = field_member(config, "activation_function");
  if (activation.value && !field_is(activation, "gelu_new") &&
      !field_is(activation, "gelu_pytorch_tanh")) {
    refuse_setting(activation, "gelu_new");
  }
  if (field_flag(field_member(config, "scale_attn_by_inverse_layer_idx"), false) ||
      !field_flag(field_member(config, "scale_attn_weights"), true)) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s: Tenter has only the usual scale of attention",
                config.file);
  }
  architecture made = {true,
                       .is_tied = field_flag(field_member(config, "tie_word_embeddings"), true)};
  made.layers = count_at(config, "n_layer", 12, MOST_LAYERS);
  made.width = count_at(config, "n_embd", 768, WIDEST);
  made.inner_width = count_at(config, "n_inner", 4 * (double)made.width, WIDEST);
  made.heads = made.key_heads = count_at(config, "n_head", 12, made.width);
  made.head_width = made.width / made.heads;
  made.context_tokens = count_at(config, "n_positions", 1024, LONGEST_CONTEXT);
  made.epsilon = number_at(config, "layer_norm_epsilon", 1e-5);
  return made;
}

static void read_design(source *made, field config) {
  field type = field_member(config, "model_type");
  if (!type.value) raise_error(TN_ERROR_FILE, "%s: model_type is missing", config.file);
  if (field_is(type, "gpt2")) {
    made->names = NAMED_AS_GPT2;
    made->design = read_gpt2(config);
  } else if (field_is(type, "llama") || field_is(type, "mistral") || field_is(type, "qwen2") ||
             field_is(type, "qwen3")) {
    made->design = read_llama(config);
  } else {
    refuse_setting(type, "the architectures gpt2, llama, mistral, qwen2 and qwen3");
  }
  made->design.vocabulary_size = count_at(config, "vocab_size", NAN, MOST_TOKENS);
  field method = field_member(field_member(config, "quantization_config"), "quant_method");
  if (method.value) refuse_setting(method, "quantised weights only in GGUF files");
  field dtype = field_member(config, field_member(config, "dtype").value ? "dtype" : "torch_dtype");
  made->seeded_encoding = field_is(dtype, "bfloat16")  ? ENCODING_BF16
                          : field_is(dtype, "float16") ? ENCODING_F16
                                                       : ENCODING_F32;
}

static void read_marking_tokens(source *made, field settings) {
  double count = (double)made->design.vocabulary_size,
         start = number_at(settings, "bos_token_id", -1);
  if (start >= 0 && start < count) made->start_token = (int32_t)start;
  field ends = field_member(settings, "eos_token_id");
  for (size_t n = 0; n < (json_is_array(ends.value) ? field_length(ends) : 1); n++) {
    double end = field_number(field_length(ends) ? field_item(ends, n) : ends, -1);
    if (end >= 0 && end < count) PUSH(made->memory, made->end_tokens, (int32_t)end);
  }
}

/* ---- Weights */

typedef struct shard {
  source *into;
  const char *path;
  arena *scratch;
} shard;

/* A name loses the prefix that a model has only with its head. */
static const char *bare_name(const char *name) {
  static const char *const prefixes[] = {"model.", "transformer."};
  for (int n = 0; n < COUNT_OF(prefixes); n++) {
    if (strncmp(name, prefixes[n], strlen(prefixes[n])) == 0) return name + strlen(prefixes[n]);
  }
  return name;
}

static void read_shard(void *state) {
  const shard *job = state;
  source *made = job->into;
  tn_text content = load_file(made->memory, job->path, NULL, made->is_mapped);
  refuse_failed_download(content);
  const safetensors *file = safetensors_open(job->scratch, job->path);
  FOR_EACH (entry, file->entries) {
    tn_dtype dtype = entry->array.dtype;
    const char *name = bare_name(entry->name);
    if ((dtype != TN_F32 && !dtype_is_half(dtype)) || entry->array.rank > GGUF_MOST_AXES) {
      *table_place(&made->unusable, name, strlen(name)) =
          format_string(made->memory, "%s %s", tn_dtype_name(dtype),
                        dense_shape_string(job->scratch, &entry->array));
      continue;
    }
    if ((size_t)entry->offset_bytes + dense_bytes(&entry->array) > content.size_bytes) {
      raise_error(TN_ERROR_FILE, "the file changed while it was being read");
    }
    gguf_tensor *added = NEW(made->memory, gguf_tensor);
    added->kind = dtype == TN_F32 ? ENCODING_F32 : dtype == TN_F16 ? ENCODING_F16 : ENCODING_BF16;
    added->rank = entry->array.rank;
    for (int axis = 0; axis < added->rank; axis++) added->shape[axis] = entry->array.shape[axis];
    added->bytes = content.bytes + entry->offset_bytes;
    *table_place(&made->tensors, name, strlen(name)) = added;
  }
}

static void add_shard(source *made, const char *folder, const char *name, arena *scratch) {
  shard job = {made, format_string(scratch, "%s/%s", folder, name), arena_create_child(scratch)};
  failure caught;
  if (attempt(read_shard, &job, &caught) != TN_OK) {
    raise_within(&caught, "%s", printable_string(scratch, name));
  }
  arena_destroy(job.scratch);
}

static bool has_file(const char *folder, const char *name, arena *scratch) {
  return access(format_string(scratch, "%s/%s", folder, name), F_OK) == 0;
}

static void refuse_pickles(const char *folder, arena *scratch) {
  if (has_file(folder, "pytorch_model.bin", scratch) ||
      has_file(folder, "pytorch_model.bin.index.json", scratch)) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "its weights are pickled, as pytorch_model.bin; transformers' save_pretrained "
                "writes them as safetensors, which Tenter reads");
  }
}

static void read_weights(source *made, const char *folder, arena *scratch) {
  static const char single[] = "model.safetensors";
  if (has_file(folder, single, scratch)) {
    add_shard(made, folder, single, scratch);
    return;
  }
  field index = field_read(scratch, folder, "model.safetensors.index.json");
  if (!index.value) {
    refuse_pickles(folder, scratch);
    raise_error(TN_ERROR_FILE, "the folder has neither %s nor %s", single, index.file);
  }
  field places = field_member(index, "weight_map");
  table opened = {.memory = scratch};
  for (field next = field_first(places); next.key; next = field_next(places, next)) {
    const char *name = field_string(next, "");
    if (strchr(name, '/')) {
      raise_error(TN_ERROR_FILE, "%s: the shard %s is not in the folder", index.file,
                  quoted_string(scratch, name));
    }
    const void **seen = table_place(&opened, name, strlen(name));
    if (!*seen) add_shard(made, folder, name, scratch);
    *seen = name;
  }
}

void read_folder(source *made, const location *from) {
  arena *scratch = arena_create_child(made->memory);
  field config = read_main_file(scratch, from, "config.json");
  read_design(made, config);
  read_marking_tokens(made, config);
  read_marking_tokens(made, field_read(scratch, from->folder, "generation_config.json"));
  if (!made->is_seeded) read_weights(made, from->folder, scratch);
  arena_destroy(scratch);
}
