/* Reads a GGUF file as a model's weights and as a tokeniser, and uses the latter. */
#include "fuzz.h"
#include "text/weights.h"

typedef struct trial {
  tn_context *context;
  tn_text content;
} trial;

static void read_weights(arena *scratch, void *state) {
  const trial *job = state;
  source from = {scratch, .tensors = {.memory = scratch}};
  read_gguf(&from, job->content);
  take_weights(job->context, &from);
}

static void read_tokenizer(arena *scratch, void *state) {
  const trial *job = state;
  tn_tokenizer *made =
      tokenizer_read(job->context, scratch, &(location){.gguf_content = job->content});
  tn_text text = text_of_string("ab a  b<|im_end|>\xc3\xa9 12\n");
  tn_tokens tokens = {0};
  require_success(job->context, tn_tokenizer_encode(made, text, &tokens));
  require_success(job->context, tn_tokenizer_decode(made, tokens, &text));
  require_success(job->context,
                  tn_tokenizer_encode_chat(made, &(tn_message){"user", text}, 1, &tokens));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes) {
  trial job = {tn_context_create(), {(const char *)bytes, size_bytes}};
  checked(context_enter(job.context, NULL, read_weights, &job), tn_error_message(job.context));
  checked(context_enter(job.context, NULL, read_tokenizer, &job), tn_error_message(job.context));
  tn_context_free(job.context);
  return 0;
}
