/* The C API of language models: arguments, lifetimes, and results that are passed back in. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "runtime/host.h"
#include "support/lazy.h"

static void write_file(arena *memory, const char *folder, const char *name, const char *content) {
  FILE *file = fopen(format_string(memory, "%s/%s", folder, name), "w");
  assert_non_null(file);
  fputs(content, file);
  assert_int_equal(fclose(file), 0);
}

static const char *small_folder(arena *memory) {
  const char *folder = create_private_folder(memory);
  write_file(memory, folder, "config.json",
             "{\"model_type\": \"llama\", \"vocab_size\": 4, \"hidden_size\": 32,"
             " \"intermediate_size\": 48, \"num_hidden_layers\": 2, \"num_attention_heads\": 2,"
             " \"num_key_value_heads\": 1, \"dtype\": \"bfloat16\"}");
  write_file(memory, folder, "tokenizer.json",
             "{\"model\": {\"vocab\": {\"a\": 0, \"b\": 1, \"ab\": 2}, \"merges\": [\"a b\"]}}");
  return folder;
}

static tn_language_model *load_seeded(tn_context *context, const char *folder) {
  tn_language_model *model;
  assert_ok(context, tn_language_load(context, folder, (tn_language_options){16, true}, &model));
  return model;
}

static void a_device_agrees_with_the_oracle(arena *memory) {
  const char *folder = small_folder(memory);
  tn_context *contexts[] = {lazy_context(memory, NULL), lazy_context(memory, "reference")};
  const float *logits[2];
  for (int n = 0; n < 2; n++) {
    tn_language_model *model = load_seeded(contexts[n], folder); /* which goes with its context */
    tn_tokens prompt = {(int32_t[]){0, 3, 1, 2, 2}, 5};
    assert_ok(contexts[n], tn_language_predict(model, prompt, &logits[n]));
  }
  for (int token = 0; token < 4; token++)
    assert_float_equal(logits[0][token], logits[1][token], 1e-4);
}

static void a_result_may_be_the_next_prompt(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  tn_language_model *model = load_seeded(context, small_folder(memory));
  tn_tokenizer *tokenizer;
  tn_tokens prompt;
  const tn_generation *made;
  tn_generation_options options = {.max_tokens = 5, .temperature = 1};
  assert_ok(context, tn_language_tokenizer(model, &tokenizer));
  assert_ok(context, tn_tokenizer_encode(tokenizer, (tn_text){"bab", 3}, &prompt));
  assert_int_equal(prompt.count, 2);
  assert_ok(context, tn_language_generate(model, prompt, options, &made));
  assert_ok(context, tn_language_generate(model, made->tokens, options, &made));
  assert_int_equal(made->tokens.count, 5);
  assert_int_equal(strlen(made->text.bytes), made->text.size_bytes);
  tn_tokenizer_free(tokenizer); /* the model's own is left alone */
  assert_ok(context, tn_language_generate(model, made->tokens, options, NULL));
  tn_language_free(model);
}

static void what_is_missing_is_refused(arena *memory) {
  tn_context *context = lazy_context(memory, "reference");
  const char *folder = small_folder(memory);
  tn_language_model *model = load_seeded(context, folder);
  tn_tokenizer *tokenizer;
  tn_tokens one = {(int32_t[]){0}, 1};
  assert_refused(context, tn_language_load(context, NULL, (tn_language_options){0}, NULL), "path");
  assert_refused(context, tn_language_predict(model, one, NULL), "logits");
  assert_refused(context, tn_language_perplexity(model, one, 3, NULL), "perplexity");
  assert_refused(
      context, tn_language_generate(model, (tn_tokens){NULL, 1}, (tn_generation_options){0}, NULL),
      "ids");
  assert_refused(context,
                 tn_language_generate(model, (tn_tokens){0}, (tn_generation_options){0}, NULL),
                 "no token to start from");
  assert_ok(context, tn_tokenizer_load(context, folder, &tokenizer));
  assert_ok(context, tn_tokenizer_encode(tokenizer, (tn_text){0}, &one));
  assert_int_equal(one.count, 0);
  assert_refused(context, tn_tokenizer_encode(tokenizer, (tn_text){NULL, 1}, &one), "bytes");
  assert_refused(context, tn_tokenizer_encode_chat(tokenizer, NULL, 1, &one), "messages");
  assert_int_equal(tn_tokenizer_decode(NULL, one, NULL), TN_ERROR_ARGUMENT);
  assert_int_equal(tn_language_tokenizer(NULL, &tokenizer), TN_ERROR_ARGUMENT);
  assert_int_equal(tn_language_context_tokens(NULL), 0);
}

TEST_MAIN(TEST(a_device_agrees_with_the_oracle), TEST(a_result_may_be_the_next_prompt),
          TEST(what_is_missing_is_refused))
