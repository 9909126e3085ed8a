/* From text to words: added tokens are cut out, and each stretch between them is normalised and
 * split. */
#include <string.h>

#include "text/tokenizer.h"

static void split_words(encoder *job, tn_text piece, int level) {
  if (piece.size_bytes == 0) return;
  if (level == job->tokenizer->splitters.count) {
    merge_word(job, piece);
    return;
  }
  const pattern *splitter = job->tokenizer->splitters.items[level];
  size_t done = 0;
  for (size_t start = 0, end = 0; pattern_find(splitter, piece, &start, &end); start = done = end) {
    split_words(job, text_between(piece, done, start), level + 1);
    split_words(job, text_between(piece, start, end), level + 1);
  }
  split_words(job, text_between(piece, done, piece.size_bytes), level + 1);
}

static void encode_stretch(encoder *job, tn_text stretch, bool is_first) {
  const tn_tokenizer *in = job->tokenizer;
  if (stretch.size_bytes == 0) return;
  FOR_EACH (form, in->normalizers) stretch = normalize(*form, stretch, job->memory);
  char *spaced = NEW_ARRAY(job->memory, char, stretch.size_bytes + 1);
  size_t length = 0;
  spaced[length++] = ' ';
  for (size_t at = 0; at < stretch.size_bytes; at++) {
    bool is_mark = !in->is_byte_level && stretch.size_bytes - at >= strlen(space_mark) &&
                   memcmp(stretch.bytes + at, space_mark, strlen(space_mark)) == 0;
    spaced[length++] = (char)(is_mark ? ' ' : stretch.bytes[at]);
    if (is_mark) at += strlen(space_mark) - 1;
  }
  bool may_add =
      in->space == SPACE_IF_MISSING || (in->space == SPACE_IF_MISSING_AT_START && is_first);
  bool adds_space = in->space == SPACE_ALWAYS || (may_add && spaced[1] != ' ');
  split_words(job, text_between((tn_text){spaced, length}, adds_space ? 0 : 1, length), 0);
}

/* The longest added token that the text starts with; it is *length bytes long. */
static int32_t leading_added_token(const tn_tokenizer *in, tn_text rest, bool finds_special,
                                   size_t *length) {
  if (!in->starts_added[(unsigned char)*rest.bytes]) return NO_TOKEN;
  for (*length = (size_t)smaller((int64_t)rest.size_bytes, in->longest_added_bytes); *length > 0;
       --*length) {
    if (!in->is_added_length[*length]) continue;
    int32_t id = find_added_token(in, text_between(rest, 0, *length));
    if (id != NO_TOKEN && (finds_special || in->tokens[id].kind != TOKEN_SPECIAL)) return id;
  }
  return NO_TOKEN;
}

void encode_text(encoder *job, tn_text valid, bool finds_special) {
  bool is_first = job->tokens.count == 0;
  for (size_t at = 0, length = 0; at < valid.size_bytes;) {
    const tn_tokenizer *in = job->tokenizer;
    int32_t id =
        leading_added_token(in, text_between(valid, at, valid.size_bytes), finds_special, &length);
    if (id == NO_TOKEN) {
      at++;
      continue;
    }
    tn_text before = text_between(valid, 0, at);
    encode_stretch(job, in->tokens[id].eats_space_before ? trim_end(before) : before, is_first);
    PUSH(job->memory, job->tokens, id);
    valid = text_between(valid, at + length, valid.size_bytes);
    if (in->tokens[id].eats_space_after) valid = trim_start(valid);
    at = 0;
    is_first = false;
  }
  encode_stretch(job, valid, is_first);
}
