/* A GGUF file as a language model. Its settings have the architecture's name in front. */
#include <math.h>
#include <string.h>

#include "text/source.h"

typedef struct settings {
  const gguf *file;
  const char *family;
} settings;

static const char *key_of(settings in, const char *name) {
  return format_string(in.file->memory, "%s.%s", in.family, name);
}

static double number_at(settings in, const char *name, double fallback) {
  return gguf_number(in.file, key_of(in, name), fallback);
}

static int64_t count_at(settings in, const char *name, double fallback, int64_t most) {
  return whole_number(number_at(in, name, fallback), key_of(in, name), 1, most);
}

/* Llama 3's scaling is not a setting here, but a tensor of divisors. */
static rotation read_rotation(settings in, const architecture *design) {
  rotation made = {
      .base = number_at(in, "rope.freq_base", 10000),
      .pairs_neighbours = strcmp(in.family, "llama") == 0,
      .factor = number_at(in, "rope.scaling.factor", number_at(in, "rope.scale_linear", 1)),
      .trained_tokens =
          number_at(in, "rope.scaling.original_context_length", (double)design->context_tokens),
      .slow_turns = 1,
      .fast_turns = 32};
  if (made.factor == 0) made.factor = 1;
  const char *type = gguf_string(in.file, key_of(in, "rope.scaling.type"), "linear");
  if (strcmp(type, "linear") == 0) {
    made.scaling = SCALED_LINEARLY;
  } else if (strcmp(type, "yarn") == 0) {
    made.scaling = SCALED_BY_YARN;
  } else if (strcmp(type, "none") != 0) {
    raise_error(TN_ERROR_UNSUPPORTED, "its scaling of rotations is %s; Tenter has linear and yarn",
                quoted_string(in.file->memory, type));
  }
  double head_width = (double)design->head_width;
  if (number_at(in, "rope.dimension_count", head_width) != head_width) {
    raise_error(TN_ERROR_UNSUPPORTED, "it rotates only part of each head, which Tenter does not");
  }
  return made;
}

static architecture read_design(const gguf *file) {
  settings in = {file, gguf_string(file, "general.architecture", "")};
  architecture made = {.is_gpt2 = strcmp(in.family, "gpt2") == 0};
  if (!made.is_gpt2 && strcmp(in.family, "llama") != 0 && strcmp(in.family, "qwen2") != 0 &&
      strcmp(in.family, "qwen3") != 0) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "its architecture is %s; Tenter has gpt2, llama, qwen2 and qwen3",
                quoted_string(file->memory, in.family));
  }
  if (number_at(in, "expert_count", 0) > 1) {
    raise_error(TN_ERROR_UNSUPPORTED, "it is a mixture of experts, which Tenter does not run");
  }
  made.has_projection_biases = strcmp(in.family, "qwen2") == 0;
  made.has_head_norms = strcmp(in.family, "qwen3") == 0;
  made.layers = count_at(in, "block_count", NAN, MOST_LAYERS);
  made.width = count_at(in, "embedding_length", NAN, WIDEST);
  made.inner_width = count_at(in, "feed_forward_length", NAN, WIDEST);
  made.heads = count_at(in, "attention.head_count", NAN, WIDEST);
  made.key_heads = count_at(in, "attention.head_count_kv", (double)made.heads, WIDEST);
  made.head_width =
      count_at(in, "attention.key_length", floor((double)made.width / (double)made.heads), WIDEST);
  made.context_tokens = count_at(in, "context_length", NAN, LONGEST_CONTEXT);
  made.epsilon = number_at(
      in, made.is_gpt2 ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", 1e-5);
  if (!made.is_gpt2) made.turning = read_rotation(in, &made);
  return made;
}

static int32_t read_token(const source *made, const gguf *file, const char *name) {
  double id =
      gguf_number(file, format_string(file->memory, "tokenizer.ggml.%s_token_id", name), -1);
  return id >= 0 && id < (double)made->design.vocabulary_size ? (int32_t)id : NO_TOKEN;
}

/* A chat model's file often names only the token that ends a turn, so the others go by spelling. */
static void read_end_tokens(source *made, const gguf *file) {
  static const char *const keys[] = {"eos", "eot", "eom"};
  static const char *const spellings[] = {"<|endoftext|>", "<|end_of_text|>", "<|eom_id|>"};
  for (int n = 0; n < COUNT_OF(keys); n++) {
    int32_t id = read_token(made, file, keys[n]);
    if (id != NO_TOKEN) PUSH(made->memory, made->end_tokens, id);
  }
  gguf_items tokens = gguf_array(file, "tokenizer.ggml.tokens");
  for (int32_t id = 0; tokens.count > 0 && id < made->design.vocabulary_size; id++) {
    tn_text next = gguf_next_string(&tokens);
    for (int n = 0; n < COUNT_OF(spellings); n++) {
      if (next.size_bytes == strlen(spellings[n]) &&
          memcmp(next.bytes, spellings[n], next.size_bytes) == 0) {
        PUSH(made->memory, made->end_tokens, id);
      }
    }
  }
}

void read_gguf(source *made, tn_text content) {
  static const char embeddings_name[] = "token_embd.weight", head_name[] = "output.weight";
  if (made->is_seeded)
    raise_error(TN_ERROR_ARGUMENT, "seeded weights need a config.json, not a GGUF file");
  const gguf *file = gguf_parse(made->memory, content, false);
  if (gguf_number(file, "split.count", 1) > 1) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "it is one of several parts; join them with llama-gguf-split --merge");
  }
  made->names = NAMED_AS_GGUF;
  made->design = read_design(file);
  FOR_EACH (next, file->tensors)
    *table_place(&made->tensors, next->name, strlen(next->name)) = next;
  const gguf_tensor *embeddings =
      table_find(&made->tensors, embeddings_name, strlen(embeddings_name));
  if (!embeddings) raise_error(TN_ERROR_FILE, "the tensor \"%s\" is missing", embeddings_name);
  made->design.vocabulary_size =
      whole_number((double)embeddings->shape[0], "the number of embeddings", 1, MOST_TOKENS);
  made->design.is_tied = !table_find(&made->tensors, head_name, strlen(head_name));
  made->start_token = read_token(made, file, "bos");
  read_end_tokens(made, file);
}
