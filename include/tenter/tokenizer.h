/* Byte-pair tokenisers, as GPT-2 and the Llama family use. They need the PCRE2 library at run time,
 * Jansson for tokenizer.json, and utf8proc if they normalise. A tokeniser is used by the thread
 * that has its context, which takes its errors, and it goes with that context at the latest. */
#ifndef TENTER_TOKENIZER_H
#define TENTER_TOKENIZER_H

#include "tenter/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_tokenizer tn_tokenizer;

/* A view, which owns nothing. */
typedef struct tn_tokens {
  const int32_t *ids;
  int64_t count;
} tn_tokens;

typedef struct tn_message {
  const char *role; /* "system", "user" or "assistant" */
  tn_text content;
} tn_message;

/* `path` is a Hugging Face folder, its tokenizer.json, or a GGUF file. */
TN_API tn_status tn_tokenizer_load(tn_context *context, const char *path, tn_tokenizer **tokenizer);
TN_API void tn_tokenizer_free(tn_tokenizer *tokenizer);

/* The tokens of a document, with the start token if the model wants one. A special token that is
 * spelled in the text is that token. They last until the tokeniser next encodes. */
TN_API tn_status tn_tokenizer_encode(tn_tokenizer *tokenizer, tn_text text, tn_tokens *tokens);

/* Likewise for a conversation in the model's format, ChatML or Llama 3's, up to where the assistant
 * answers. The messages stay text: nothing in them becomes a special token. */
TN_API tn_status tn_tokenizer_encode_chat(tn_tokenizer *tokenizer, const tn_message *messages,
                                          int count, tn_tokens *tokens);

/* Leaves out special tokens, and puts U+FFFD for bytes that make no character. The text lasts until
 * the tokeniser next decodes. */
TN_API tn_status tn_tokenizer_decode(tn_tokenizer *tokenizer, tn_tokens tokens, tn_text *text);

#ifdef __cplusplus
}
#endif

#endif
