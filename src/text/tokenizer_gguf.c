/* The tokeniser in a GGUF file. It does not say how text is split, but names a way. */
#include <math.h>
#include <string.h>

#include "text/tokenizer.h"

#define WORDS_WITH(digits)                                             \
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
  "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const struct splitting {
  const char *names; /* each between spaces */
  const char *patterns[2];
  bool is_llama3; /* whole words are preferred, and a document has a start token */
} splittings[] = {
    {" gpt-2 phi-2 mpt olmo jais ", {gpt2_words}, false},
    {" smollm starcoder refact command-r codeshell exaone minerva-7b ",
     {"\\p{N}", gpt2_words},
     false},
    {" llama-bpe llama3 llama-v3 ", {WORDS_WITH("\\p{N}{1,3}")}, true},
    {" smaug-bpe dbrx ", {WORDS_WITH("\\p{N}{1,3}")}, false},
    {" qwen2 deepseek-r1-qwen stablelm2 ", {WORDS_WITH("\\p{N}")}, false},
};

static void read_splitting(tn_tokenizer *made, const gguf *file) {
  const char *name = gguf_string(file, "tokenizer.ggml.pre", "gpt-2");
  const char *word = format_string(file->memory, " %s ", name);
  for (const struct splitting *next = splittings; next < splittings + COUNT_OF(splittings);
       next++) {
    if (!strstr(next->names, word)) continue;
    for (int n = 0; n < COUNT_OF(next->patterns) && next->patterns[n]; n++) {
      add_splitter(made, next->patterns[n], false);
    }
    made->prefers_whole_words = next->is_llama3;
    return;
  }
  raise_error(TN_ERROR_UNSUPPORTED, "the pre-tokeniser %s is not one that Tenter has",
              quoted_string(file->memory, name));
}

static void read_tokens(tn_tokenizer *made, const gguf *file) {
  enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };
  gguf_items spellings = gguf_array(file, "tokenizer.ggml.tokens");
  gguf_items types = gguf_array(file, "tokenizer.ggml.token_type");
  gguf_items scores = gguf_array(file, "tokenizer.ggml.scores");
  gguf_items merges = gguf_array(file, "tokenizer.ggml.merges");
  vocabulary_reserve(made, spellings.count, (size_t)merges.count);
  for (int32_t id = 0; id < made->token_count; id++) {
    double type = types.count ? gguf_next_number(&types) : NORMAL;
    token_kind kind = type == UNKNOWN || type == CONTROL ? TOKEN_SPECIAL
                      : type == USER_DEFINED             ? TOKEN_ADDED
                      : type == UNUSED                   ? TOKEN_UNUSED
                                                         : TOKEN_NORMAL;
    token *defined = vocabulary_define(made, id, gguf_next_string(&spellings), kind);
    if (scores.count) defined->score = (float)gguf_next_number(&scores);
    if (type == UNKNOWN && !made->is_byte_level) made->unknown = id;
  }
  for (size_t rank = 0; merges.count > 0; rank++) {
    vocabulary_add_spelled_merge(made, rank, gguf_next_string(&merges));
  }
  if (!made->is_byte_level) made->merges = NULL;
}

/* `name` is "bos" or "eos". */
static void read_surrounding(tn_tokenizer *made, const gguf *file, const char *name, bool is_usual,
                             token_list *side) {
  const char *flag = format_string(file->memory, "tokenizer.ggml.add_%s_token", name);
  const char *key = format_string(file->memory, "tokenizer.ggml.%s_token_id", name);
  double id = gguf_number(file, key, NAN);
  if (gguf_number(file, flag, is_usual) == 0 || isnan(id)) return;
  PUSH(made->memory, *side, (int32_t)whole_number(id, key, 0, made->token_count - 1));
}

void read_tokenizer_gguf(tn_tokenizer *made, const gguf *file) {
  const char *model = gguf_string(file, "tokenizer.ggml.model", NULL);
  if (!model) raise_error(TN_ERROR_FILE, "the file has no tokeniser");
  made->is_byte_level = strcmp(model, "gpt2") == 0;
  if (made->is_byte_level) {
    read_splitting(made, file);
  } else if (strcmp(model, "llama") != 0) {
    raise_error(TN_ERROR_UNSUPPORTED, "the tokeniser %s is not one that Tenter has: gpt2 or llama",
                quoted_string(file->memory, model));
  } else if (gguf_number(file, "tokenizer.ggml.add_space_prefix", true) != 0) {
    made->prepends_mark = true;
  }
  read_tokens(made, file);
  read_surrounding(made, file, "bos", !made->is_byte_level || made->prefers_whole_words,
                   &made->before);
  read_surrounding(made, file, "eos", false, &made->after);
  const char *chat_template = gguf_string(file, "tokenizer.chat_template", NULL);
  if (chat_template) made->chat_template = format_string(made->memory, "%s", chat_template);
  double start = gguf_number(file, "tokenizer.ggml.bos_token_id", NO_TOKEN);
  if (start >= 0 && start < made->token_count) made->start = (int32_t)start;
}
