/* From text to words. Added tokens are cut out, and each stretch between them is normalised. Those
 * that are themselves normalised are cut out of that, and what is left is split. */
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

static void split_stretch(encoder *job, tn_text stretch, bool is_first) {
  const tn_tokenizer *in = job->tokenizer;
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
  bool adds_space = may_add && spaced[1] != ' ';
  split_words(job, text_between((tn_text){spaced, length}, adds_space ? 0 : 1, length), 0);
}

tn_text normalize_text(const tn_tokenizer *in, tn_text valid, arena *memory) {
  if (valid.size_bytes == 0) return valid;
  FOR_EACH (form, in->normalizers) valid = normalize(*form, valid, memory);
  if (!in->prepends_mark && !in->marks_spaces) return valid;
  text marked = {.memory = memory};
  if (in->prepends_mark) text_append(&marked, space_mark);
  for (const char *at = valid.bytes; at < valid.bytes + valid.size_bytes; at++) {
    bool is_marked = in->marks_spaces && *at == ' ';
    text_append_bytes(&marked, is_marked ? space_mark : at, is_marked ? strlen(space_mark) : 1);
  }
  return text_content(&marked);
}

typedef struct stage {
  bool is_normal; /* the text has been normalised */
  bool finds_special;
} stage;

/* The longest added token that the text starts with, or NULL; it is *length bytes long. */
static const token *leading_added_token(const tn_tokenizer *in, tn_text rest, stage now,
                                        size_t *length) {
  const token_finder *list = now.is_normal ? &in->normalized : &in->added;
  if (!list->is_first_byte[(unsigned char)*rest.bytes]) return NULL;
  for (*length = (size_t)smaller((int64_t)rest.size_bytes, list->longest_bytes); *length > 0;
       --*length) {
    if (!list->is_length[*length]) continue;
    const token *found = table_find(&list->by_spelling, rest.bytes, *length);
    if (!found || found->is_normalized != now.is_normal) continue;
    if (now.finds_special) return found;
    if (found->kind != TOKEN_SPECIAL && !is_chat_marker(in, (int32_t)(found - in->tokens))) {
      return found;
    }
  }
  return NULL;
}

static void cut_out_added(encoder *job, tn_text valid, stage now, bool is_first);

static void encode_stretch(encoder *job, tn_text stretch, stage now, bool is_first) {
  if (stretch.size_bytes == 0) return;
  if (now.is_normal) {
    split_stretch(job, stretch, is_first);
  } else {
    cut_out_added(job, normalize_text(job->tokenizer, stretch, job->memory),
                  (stage){true, now.finds_special}, is_first);
  }
}

static void cut_out_added(encoder *job, tn_text valid, stage now, bool is_first) {
  const tn_tokenizer *in = job->tokenizer;
  for (size_t at = 0, length = 0; at < valid.size_bytes;) {
    const token *found =
        leading_added_token(in, text_between(valid, at, valid.size_bytes), now, &length);
    if (!found) {
      at++;
      continue;
    }
    tn_text before = text_between(valid, 0, at);
    encode_stretch(job, found->eats_space_before ? trim_end(before) : before, now, is_first);
    PUSH(job->memory, job->tokens, (int32_t)(found - in->tokens));
    valid = text_between(valid, at + length, valid.size_bytes);
    if (found->eats_space_after) valid = trim_start(valid);
    at = 0;
    is_first = false;
  }
  encode_stretch(job, valid, now, is_first);
}

void encode_text(encoder *job, tn_text valid, bool finds_special) {
  cut_out_added(job, valid, (stage){.finds_special = finds_special}, job->tokens.count == 0);
}
