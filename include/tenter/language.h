/* Text generation with GPT-2 and the Llama family. docs/generate.md says which files load.
 *
 * A model is used by the thread that has its context, which takes its errors, and it goes with that
 * context at the latest. The context's device and precision must stay as they were at its loading.
 * It remembers the tokens that it saw last, so a call that begins with those computes only the
 * rest.
 */
#ifndef TENTER_LANGUAGE_H
#define TENTER_LANGUAGE_H

#include <stdbool.h>

#include "tenter/tokenizer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_language_model tn_language_model;

/* Zero means the default. */
typedef struct tn_language_options {
  int64_t context_tokens;  /* the longest text; by default the model's own, but at most 8192 */
  bool has_seeded_weights; /* made up from config.json alone, in its dtype, to measure speed */
} tn_language_options;

/* `path` is a Hugging Face folder, a file of JSON in it that stands for config.json, or a GGUF
 * file. This compiles the model. Its files must not change while it is loaded. */
TN_API tn_status tn_language_load(tn_context *context, const char *path,
                                  tn_language_options options, tn_language_model **model);
TN_API void tn_language_free(tn_language_model *model);

/* The model owns it. This fails if its files have none that Tenter reads. */
TN_API tn_status tn_language_tokenizer(tn_language_model *model, tn_tokenizer **tokenizer);

TN_API int64_t tn_language_vocabulary_size(const tn_language_model *model);
TN_API int64_t tn_language_context_tokens(const tn_language_model *model);

/* Points *logits at a score for each token that might come next, valid until the model's next call.
 * Here and below, an empty prompt stands for the model's start token. */
TN_API tn_status tn_language_predict(tn_language_model *model, tn_tokens prompt,
                                     const float **logits);

/* Takes each new token, with the whole characters that it completes; without a tokeniser, none. An
 * answer other than 0 stops the generation. It must not use the model or its context. */
typedef int tn_token_callback(void *user, int32_t token, tn_text text);

/* Zero means the default. Of the tokens at that temperature, the `top_k` likeliest are kept, and of
 * those the fewest that make up a share of `top_p`. */
typedef struct tn_generation_options {
  int64_t max_tokens; /* by default, until the context is full */
  double temperature; /* by default the likeliest token is taken */
  int64_t top_k;      /* by default all */
  double top_p;       /* by default 1 */
  uint64_t seed;
  bool ignores_end; /* go on past the tokens that end a text */
  tn_token_callback *callback;
  void *user;
} tn_generation_options;

/* Values are fixed for good. */
typedef enum tn_ending {
  TN_END_TOKEN = 0, /* which is the last of the new ones */
  TN_END_MAX_TOKENS = 1,
  TN_END_CONTEXT = 2,
  TN_END_CALLBACK = 3,
} tn_ending;

/* Tenter owns these, and later releases may add fields. */
typedef struct tn_generation {
  tn_tokens tokens; /* the new ones */
  tn_text text;
  tn_ending ending;
  int64_t prompt_tokens; /* that had to be computed */
  double prompt_seconds; /* until the first new token was chosen */
  double decode_seconds; /* from then until the last was, less the callback's time */
} tn_generation;

/* The result is valid until the model's next call. `result` may be NULL. */
TN_API tn_status tn_language_generate(tn_language_model *model, tn_tokens prompt,
                                      tn_generation_options options, const tn_generation **result);

/* Cuts the tokens into whole windows of that length, and scores the second half of each, as
 * llama.cpp does. */
TN_API tn_status tn_language_perplexity(tn_language_model *model, tn_tokens tokens,
                                        int64_t window_tokens, double *perplexity);

#ifdef __cplusplus
}
#endif

#endif
