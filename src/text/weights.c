#include "text/weights.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "formats/dense.h"
#include "runtime/host.h"
#include "text/sampler.h"

/* X(role, in a Llama folder, in a GPT-2 folder, in GGUF) */
#define ROLES(X)                                               \
  X(EMBEDDINGS, "embed_tokens", "wte", "token_embd")           \
  X(POSITIONS, NULL, "wpe", "position_embd")                   \
  X(LAST_NORM, "norm", "ln_f", "output_norm")                  \
  X(HEAD, "lm_head", "lm_head", "output")                      \
  X(SLOWDOWNS, "rope_freqs", NULL, "rope_freqs")               \
  X(ATTENTION_NORM, "input_layernorm", "ln_1", "attn_norm")    \
  X(PROJECTIONS, NULL, "attn.c_attn", "attn_qkv")              \
  X(QUERIES, "self_attn.q_proj", NULL, "attn_q")               \
  X(KEYS, "self_attn.k_proj", NULL, "attn_k")                  \
  X(VALUES, "self_attn.v_proj", NULL, "attn_v")                \
  X(QUERY_NORM, "self_attn.q_norm", NULL, "attn_q_norm")       \
  X(KEY_NORM, "self_attn.k_norm", NULL, "attn_k_norm")         \
  X(MIX, "self_attn.o_proj", "attn.c_proj", "attn_output")     \
  X(FEED_NORM, "post_attention_layernorm", "ln_2", "ffn_norm") \
  X(GATE, "mlp.gate_proj", NULL, "ffn_gate")                   \
  X(UP, "mlp.up_proj", "mlp.c_fc", "ffn_up")                   \
  X(DOWN, "mlp.down_proj", "mlp.c_proj", "ffn_down")

typedef enum role {
#define X(id, llama, gpt2, gguf) ROLE_##id,
  ROLES(X)
#undef X
} role;

enum { NO_BLOCK = -1 };

typedef struct taker {
  tn_context *context;
  const source *from;
  int64_t block; /* or NO_BLOCK */
  uint64_t random;
} taker;

static void release_tensor(void *tensor) {
  tn_release(tensor);
}

tn_tensor *keep_in(arena *memory, tn_tensor *tensor) {
  require_sound(tensor);
  arena_defer(memory, release_tensor, tn_keep(tensor));
  return tensor;
}

static tn_dtype element_type(encoding kind) {
  return kind == ENCODING_F32    ? TN_F32
         : kind == ENCODING_F16  ? TN_F16
         : kind == ENCODING_BF16 ? TN_BF16
                                 : TN_U8;
}

/* ---- Finding */

static const char *name_of(const taker *job, role which, const char *suffix) {
  static const char *const names[][NAMINGS] = {
#define X(id, llama, gpt2, gguf) {llama, gpt2, gguf},
      ROLES(X)
#undef X
  };
  static const char *const blocks[NAMINGS] = {"layers", "h", "blk"};
  naming names_as = job->from->names;
  if (job->block == NO_BLOCK)
    return format_string(job->from->memory, "%s.%s", names[which][names_as], suffix);
  return format_string(job->from->memory, "%s.%" PRId64 ".%s.%s", blocks[names_as], job->block,
                       names[which][names_as], suffix);
}

static const gguf_tensor *find_tensor(const taker *job, const char *name) {
  const char *unusable = table_find(&job->from->unusable, name, strlen(name));
  if (unusable) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "the tensor \"%s\" is %s, and should be a vector or matrix of f32, f16 or bf16",
                name, unusable);
  }
  return table_find(&job->from->tensors, name, strlen(name));
}

/* A vector is all ones, and a matrix keeps the size of what it multiplies. */
static const gguf_tensor *make_up(taker *job, tn_shape dims) {
  gguf_tensor made = {.kind = job->from->seeded_encoding, dims.rank, {dims.dims[0], dims.dims[1]}};
  tn_dtype dtype = element_type(made.kind);
  float levels[BYTE_VALUES]; /* or half of that room */
  for (int n = 0; n < BYTE_VALUES; n++) {
    double level = dims.rank == 1 ? 1 : (n - 127.5) / 74 / sqrt((double)dims.dims[1]);
    scalar_store(dtype, levels, n, scalar_of_real(dtype, level));
  }
  int64_t count = round_up(saturating_multiply(dims.dims[0], larger(dims.dims[1], 1)), 8);
  char *bytes = arena_allocate(job->from->memory, (size_t)count, (size_t)dtype_bytes(dtype));
  for (int64_t at = 0; at < count;) {
    uint64_t draws = next_random(&job->random);
    for (int n = 0; n < 8; n++, at++, draws >>= 8) {
      if (dtype == TN_F32) {
        memcpy(bytes + 4 * at, &levels[draws % BYTE_VALUES], 4);
      } else {
        memcpy(bytes + 2 * at, (char *)levels + 2 * (draws % BYTE_VALUES), 2);
      }
    }
  }
  made.bytes = bytes;
  return arena_copy(job->from->memory, &made, sizeof made);
}

static void require_shape(const taker *job, const char *name, const gguf_tensor *found,
                          tn_shape dims) {
  bool is_quantized = block_format_of(found->kind).elements > 1;
  if (found->rank == 1 && is_quantized) {
    raise_error(TN_ERROR_UNSUPPORTED, "the vector \"%s\" is quantised", name);
  }
  if (found->rank == dims.rank &&
      memcmp(found->shape, dims.dims, sizeof(int64_t) * (size_t)dims.rank) == 0)
    return;
  raise_error(
      TN_ERROR_FILE, "the tensor \"%s\" has the shape %s, but the model's settings make it %s",
      name,
      dense_shape_string(job->from->memory, &(tn_array){TN_F32, found->rank, found->shape, NULL}),
      dense_shape_string(job->from->memory, &(tn_array){TN_F32, dims.rank, dims.dims, NULL}));
}

/* ---- Wrapping */

static tn_tensor *wrap(const taker *job, tn_dtype dtype, tn_shape dims, const void *bytes,
                       bool is_mapped) {
  tn_array array = {dtype, dims.rank, dims.dims, bytes};
  return keep_in(job->from->memory,
                 tn_wrap_constant(job->context, &array,
                                  is_mapped ? TN_MAPPED_FILE : TN_PLAIN_MEMORY, NULL, NULL));
}

static stored_matrix take_tensor(taker *job, const char *name, tn_shape dims, bool is_needed) {
  const gguf_tensor *found =
      job->from->is_seeded && is_needed ? make_up(job, dims) : find_tensor(job, name);
  if (!found && is_needed) raise_error(TN_ERROR_FILE, "the tensor \"%s\" is missing", name);
  if (!found) return (stored_matrix){0};
  require_shape(job, name, found, dims);
  bool is_mapped = job->from->is_mapped && !job->from->is_seeded;
  block_format block = block_format_of(found->kind);
  if (block.elements == 1) {
    return (stored_matrix){
        found->kind, wrap(job, element_type(found->kind), dims, found->bytes, is_mapped), NULL};
  }
  int64_t rows = dims.dims[0], blocks = dims.dims[1] / block.elements;
  return (stored_matrix){
      found->kind,
      wrap(job, TN_U8, TN_SHAPE(rows, blocks, block.size_bytes), found->bytes, is_mapped),
      wrap(job, TN_F16, TN_SHAPE(rows, blocks, block.size_bytes / 2), found->bytes, is_mapped)};
}

/* Where the architecture leaves a bias open, all blocks must agree. */
static bool needs_bias(const taker *job, role which) {
  const architecture *design = &job->from->design;
  if (job->from->is_seeded) return false;
  if (design->is_gpt2) return job->block != NO_BLOCK || which == ROLE_LAST_NORM;
  if (job->block == NO_BLOCK) return false;
  bool is_projection = which == ROLE_QUERIES || which == ROLE_KEYS || which == ROLE_VALUES;
  taker next = {.from = job->from, .block = (job->block + 1) % design->layers};
  return (is_projection && design->has_projection_biases) ||
         find_tensor(job, name_of(&next, which, "bias"));
}

static stored_layer take_layer(taker *job, role which, tn_shape dims) {
  bool is_gpt2_block = job->from->design.is_gpt2 && job->block != NO_BLOCK;
  stored_layer made = {.is_transposed =
                           is_gpt2_block && dims.rank == 2 && job->from->names == NAMED_AS_GPT2};
  bool is_head_norm = which == ROLE_QUERY_NORM || which == ROLE_KEY_NORM;
  made.weight = take_tensor(job, name_of(job, which, "weight"),
                            made.is_transposed ? TN_SHAPE(dims.dims[1], dims.dims[0]) : dims,
                            !is_head_norm || job->from->design.has_head_norms);
  made.bias =
      take_tensor(job, name_of(job, which, "bias"), TN_SHAPE(dims.dims[0]), needs_bias(job, which));
  return made;
}

static block_weights take_block(taker *job) {
  const architecture *design = &job->from->design;
  int64_t width = design->width, inner = design->inner_width;
  int64_t queries = design->heads * design->head_width,
          keys = design->key_heads * design->head_width;
  block_weights made = {.attention_norm = take_layer(job, ROLE_ATTENTION_NORM, TN_SHAPE(width))};
  if (design->is_gpt2) {
    made.projections[0] = take_layer(job, ROLE_PROJECTIONS, TN_SHAPE(queries + 2 * keys, width));
  } else {
    made.projections[0] = take_layer(job, ROLE_QUERIES, TN_SHAPE(queries, width));
    made.projections[1] = take_layer(job, ROLE_KEYS, TN_SHAPE(keys, width));
    made.projections[2] = take_layer(job, ROLE_VALUES, TN_SHAPE(keys, width));
    made.query_norm = take_layer(job, ROLE_QUERY_NORM, TN_SHAPE(design->head_width));
    made.key_norm = take_layer(job, ROLE_KEY_NORM, TN_SHAPE(design->head_width));
    made.gate = take_layer(job, ROLE_GATE, TN_SHAPE(inner, width));
  }
  made.mix = take_layer(job, ROLE_MIX, TN_SHAPE(width, queries));
  made.feed_norm = take_layer(job, ROLE_FEED_NORM, TN_SHAPE(width));
  made.up = take_layer(job, ROLE_UP, TN_SHAPE(inner, width));
  made.down = take_layer(job, ROLE_DOWN, TN_SHAPE(width, inner));
  return made;
}

static tn_tensor *take_frequencies(const taker *job) {
  tn_shape pairs = TN_SHAPE(job->from->design.head_width / 2);
  float *frequencies = NEW_ARRAY(job->from->memory, float, pairs.dims[0]);
  find_frequencies(&job->from->design, frequencies);
  const char *name = name_of(job, ROLE_SLOWDOWNS, "weight");
  const gguf_tensor *divisors = find_tensor(job, name);
  if (divisors) require_shape(job, name, divisors, pairs);
  for (int64_t n = 0; divisors && n < pairs.dims[0]; n++) {
    frequencies[n] /= (float)scalar_load(element_type(divisors->kind), divisors->bytes, n).real;
  }
  return wrap(job, TN_F32, pairs, frequencies, false);
}

static void require_sound_design(const architecture *design) {
  if (design->heads % design->key_heads != 0) {
    raise_error(TN_ERROR_FILE,
                "its %" PRId64 " heads cannot evenly share %" PRId64 " heads of keys",
                design->heads, design->key_heads);
  }
  whole_number((double)(design->heads * design->head_width), "the width of all heads", 1, WIDEST);
  if (!design->is_gpt2 && design->head_width % 2 != 0) {
    raise_error(TN_ERROR_FILE, "its heads have an odd width, %" PRId64, design->head_width);
  }
}

static void require_room_for_weights(const source *from) {
  const architecture *design = &from->design;
  int64_t rows_in_block = 2 * (design->heads + design->key_heads) * design->head_width +
                          (design->is_gpt2 ? 2 : 3) * design->inner_width;
  int64_t rows = design->layers * rows_in_block + design->vocabulary_size +
                 (design->is_gpt2 ? design->context_tokens : 0);
  int64_t size_bytes = rows * design->width * block_format_of(from->seeded_encoding).size_bytes;
  if (size_bytes <= host_memory_bytes(true)) return;
  raise_error(TN_ERROR_MEMORY, "out of memory: the weights need %s",
              size_string(from->memory, size_bytes));
}

model_weights take_weights(tn_context *context, const source *from) {
  const architecture *design = &from->design;
  require_sound_design(design);
  if (from->is_seeded) require_room_for_weights(from);
  taker job = {context, from, NO_BLOCK, 0};
  tn_shape table_shape = TN_SHAPE(design->vocabulary_size, design->width);
  /* Of two tied tensors, a file may keep either. */
  bool is_kept_as_head = design->is_tied &&
                         !find_tensor(&job, name_of(&job, ROLE_EMBEDDINGS, "weight")) &&
                         find_tensor(&job, name_of(&job, ROLE_HEAD, "weight"));
  model_weights made = {
      .embeddings = take_layer(&job, is_kept_as_head ? ROLE_HEAD : ROLE_EMBEDDINGS, table_shape)};
  made.head = design->is_tied ? made.embeddings : take_layer(&job, ROLE_HEAD, table_shape);
  made.last_norm = take_layer(&job, ROLE_LAST_NORM, TN_SHAPE(design->width));
  if (design->is_gpt2) {
    made.positions =
        take_layer(&job, ROLE_POSITIONS, TN_SHAPE(design->context_tokens, design->width));
  } else {
    made.frequencies = take_frequencies(&job);
  }
  made.blocks = NEW_ARRAY(from->memory, block_weights, design->layers);
  for (job.block = 0; job.block < design->layers; job.block++)
    made.blocks[job.block] = take_block(&job);
  return made;
}
