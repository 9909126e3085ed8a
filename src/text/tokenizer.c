/* The public calls of tokenisers. */
#include "text/tokenizer.h"

enum { LONGEST_TEXT_BYTES = 1 << 28 };

static void drop_results(void *object) {
  const tn_tokenizer *done = object;
  arena_destroy(done->encoded);
  arena_destroy(done->decoded);
}

tn_tokenizer *tokenizer_read(tn_context *context, arena *memory, const location *from) {
  tn_tokenizer *made = NEW(memory, tn_tokenizer);
  *made = (tn_tokenizer){context, .memory = memory};
  arena_defer(memory, drop_results, made);
  arena *scratch = arena_create_child(memory);
  if (from->folder) {
    read_tokenizer_json(made, from, scratch);
  } else {
    read_tokenizer_gguf(made, gguf_parse(scratch, from->gguf_content, true));
  }
  arena_destroy(scratch);
  return made;
}

typedef struct loading {
  tn_context *context;
  const char *path;
  tn_tokenizer **made;
  arena *memory;
} loading;

static void load(arena *scratch, void *state) {
  loading *job = state;
  require_argument(job->path, "path");
  require_argument(job->made, "tokenizer");
  job->memory = context_create_arena(job->context);
  location from = locate_model(scratch, job->path, true);
  *job->made = tokenizer_read(job->context, job->memory, &from);
  (*job->made)->is_callers = true;
}

tn_status tn_tokenizer_load(tn_context *context, const char *path, tn_tokenizer **tokenizer) {
  loading job = {context, path, tokenizer, NULL};
  if (tokenizer) *tokenizer = NULL;
  tn_status status = context_enter(context, path, load, &job);
  if (status != TN_OK) arena_destroy(job.memory);
  return status;
}

void tn_tokenizer_free(tn_tokenizer *tokenizer) {
  if (tokenizer && tokenizer->is_callers) arena_destroy(tokenizer->memory);
}

/* ---- Encoding and decoding */

typedef struct translation {
  tn_tokenizer *tokenizer;
  tn_text *text;
  tn_tokens *tokens;
  const tn_message *messages;
  int message_count;
} translation;

static tn_status translate(entry_body *body, translation job) {
  return job.tokenizer ? context_enter(job.tokenizer->context, NULL, body, &job)
                       : TN_ERROR_ARGUMENT;
}

/* The result that is replaced may be among the call's arguments, so this comes last. */
static void *keep_result(arena **latest, const void *bytes, size_t size_bytes) {
  arena_destroy(*latest);
  *latest = NULL;
  *latest = arena_create();
  return arena_copy(*latest, bytes, size_bytes);
}

static void keep_tokens(const translation *job, token_list made) {
  require_argument(job->tokens, "tokens");
  size_t size_bytes = (size_t)made.count * sizeof *made.items;
  *job->tokens =
      (tn_tokens){keep_result(&job->tokenizer->encoded, made.items, size_bytes), made.count};
}

static void require_text(tn_text given, const char *what) {
  if (given.size_bytes > 0) require_argument(given.bytes, "bytes");
  if (given.size_bytes > LONGEST_TEXT_BYTES) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s has %zu bytes, and may have %d", what, given.size_bytes,
                LONGEST_TEXT_BYTES);
  }
  require_utf8(given, what);
}

static void encode_document(arena *scratch, void *state) {
  const translation *job = state;
  require_text(*job->text, "the text");
  encoder body = {job->tokenizer, .memory = scratch};
  encode_text(&body, *job->text, true);
  token_list whole = {0};
  const token_list parts[] = {job->tokenizer->before, body.tokens, job->tokenizer->after};
  for (int n = 0; n < COUNT_OF(parts); n++) {
    FOR_EACH (id, parts[n]) PUSH(scratch, whole, *id);
  }
  keep_tokens(job, whole);
}

tn_status tn_tokenizer_encode(tn_tokenizer *tokenizer, tn_text text, tn_tokens *tokens) {
  return translate(encode_document, (translation){tokenizer, &text, .tokens = tokens});
}

static void encode_messages(arena *scratch, void *state) {
  const translation *job = state;
  if (job->message_count < 0) raise_error(TN_ERROR_ARGUMENT, "the count of messages is negative");
  for (int n = 0; n < job->message_count; n++) {
    require_argument(job->messages, "messages");
    require_argument(job->messages[n].role, "role");
    require_text(text_of_string(job->messages[n].role), "a role");
    require_text(job->messages[n].content, "a message");
  }
  encoder chat = {job->tokenizer, .memory = scratch};
  encode_chat(&chat, job->messages, job->message_count);
  keep_tokens(job, chat.tokens);
}

tn_status tn_tokenizer_encode_chat(tn_tokenizer *tokenizer, const tn_message *messages, int count,
                                   tn_tokens *tokens) {
  return translate(encode_messages, (translation){tokenizer, NULL, tokens, messages, count});
}

static void decode(arena *scratch, void *state) {
  const translation *job = state;
  require_argument(job->text, "text");
  require_tokens(*job->tokens, job->tokenizer->token_count);
  detokenizer reader = {job->tokenizer, {.memory = scratch}, .is_at_start = true};
  for (int64_t n = 0; n < job->tokens->count; n++) detokenize(&reader, job->tokens->ids[n]);
  detokenize_end(&reader);
  *job->text = text_content(&reader.out);
  job->text->bytes = keep_result(&job->tokenizer->decoded, job->text->bytes, reader.out.length + 1);
}

tn_status tn_tokenizer_decode(tn_tokenizer *tokenizer, tn_tokens tokens, tn_text *text) {
  return translate(decode, (translation){tokenizer, text, .tokens = &tokens});
}
