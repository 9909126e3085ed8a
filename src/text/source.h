/* A language model as its files describe it, whichever their format. */
#ifndef TENTER_TEXT_SOURCE_H
#define TENTER_TEXT_SOURCE_H

#include "text/tokenizer.h"

enum { MOST_LAYERS = 1 << 10, WIDEST = 1 << 20, LONGEST_CONTEXT = 1 << 24 };

typedef enum rotation_scaling {
  UNSCALED,
  SCALED_LINEARLY,
  SCALED_AS_LLAMA3,
  SCALED_BY_YARN
} rotation_scaling;

/* Rotary position embeddings. */
typedef struct rotation {
  double base;
  bool pairs_neighbours; /* else a feature is paired with the one half a head away */
  rotation_scaling scaling;
  double factor, trained_tokens;
  double slow_turns, fast_turns; /* in the trained length: those between are scaled in part */
  double amplitude;              /* 0 for the usual one */
  bool keeps_fractions;          /* YaRN: the ramp's ends are not rounded */
} rotation;

typedef struct architecture {
  bool is_gpt2; /* learnt positions, layer norms and GELU; else rotations, RMS norms and SwiGLU */
  bool is_tied; /* the embeddings also make the logits */
  bool has_head_norms;        /* of queries and keys */
  bool has_projection_biases; /* of queries, keys and values; other biases are as the file has them
                               */
  int64_t layers, width, inner_width, heads, key_heads, head_width;
  int64_t vocabulary_size, context_tokens;
  double epsilon;
  rotation turning;
} architecture;

typedef enum naming { NAMED_AS_LLAMA, NAMED_AS_GPT2, NAMED_AS_GGUF, NAMINGS } naming;

typedef struct source {
  arena *memory;
  architecture design;
  naming names;
  table tensors;  /* of gguf_tensor, by name */
  table unusable; /* the dtypes and shapes of the file's other tensors, as text */
  bool is_mapped;
  bool is_seeded; /* it has no tensors; they are made up, in this encoding */
  encoding seeded_encoding;
  int32_t start_token; /* or NO_TOKEN */
  token_list end_tokens;
} source;

/* These fill a source in which `memory`, `is_mapped` and `is_seeded` are set. */
void read_folder(source *made, const location *from);
void read_gguf(source *made, tn_text content);

/* The angle by which each pair of a head's features turns from one position to the next. */
void find_frequencies(const architecture *design, float *frequencies);
double rotation_amplitude(const rotation *turning);

#endif
