/* From tokens to text. A token may end within a character, whose start is then held back. */
#include <inttypes.h>

#include "text/tokenizer.h"

void require_tokens(tn_tokens tokens, int64_t vocabulary_size) {
  if (tokens.count < 0) raise_error(TN_ERROR_ARGUMENT, "the count of tokens is negative");
  if (tokens.count > 0) require_argument(tokens.ids, "ids");
  for (int64_t n = 0; n < tokens.count; n++) {
    if (tokens.ids[n] >= 0 && tokens.ids[n] < vocabulary_size) continue;
    raise_error(TN_ERROR_ARGUMENT, "token %" PRId64 " is %d, but the vocabulary has %" PRId64, n,
                tokens.ids[n], vocabulary_size);
  }
}

void detokenize_end(detokenizer *job) {
  if (job->held_bytes > 0) text_append(&job->out, "\xef\xbf\xbd");
  job->held_bytes = 0;
}

static void add_byte(detokenizer *job, char byte) {
  job->held[job->held_bytes++] = byte;
  character next = first_character((tn_text){job->held, job->held_bytes});
  if (next.state == WHOLE) {
    text_append_bytes(&job->out, job->held, job->held_bytes);
    job->held_bytes = 0;
  } else if (next.state == BROKEN) {
    bool may_start_another = job->held_bytes > 1;
    detokenize_end(job);
    if (may_start_another) add_byte(job, byte);
  }
}

/* A model may have more tokens than its tokeniser, to make a round number. */
void detokenize(detokenizer *job, int32_t id) {
  const tn_tokenizer *in = job->tokenizer;
  if (id >= in->token_count) return;
  const token *next = &in->tokens[id];
  if (next->kind == TOKEN_SPECIAL || next->kind == TOKEN_UNUSED) return;
  for (int at = 0; at < next->size_bytes; at++) {
    bool was_added =
        job->is_at_start && !in->is_byte_level && (in->prepends_mark || in->space != NO_SPACE);
    if (!was_added || next->bytes[at] != ' ') add_byte(job, next->bytes[at]);
    job->is_at_start = false;
  }
}
