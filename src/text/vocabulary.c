/* A tokeniser's tables: filling them from a file's spellings, and looking things up. */
#include <stdlib.h>
#include <string.h>

#include "text/tokenizer.h"

const char gpt2_words[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
const char space_mark[] = "\xe2\x96\x81";

/* ---- Spellings */

/* Printable bytes stand for themselves, and the 68 others, in order, are U+0100 and on. */
static int byte_of_character(uint32_t code) {
  if (code < 0x100)
    return (code > ' ' && code < 0x7f) || (code > 0xa0 && code != 0xad) ? (int)code : -1;
  int place = (int)code - 0x100;
  if (place <= ' ') return place;
  return place < 67 ? place - 33 + 0x7f : place == 67 ? 0xad : -1;
}

/* `room` is as long as the spelling. One that is outside the alphabet stands for itself. */
static tn_text plain_bytes(const tn_tokenizer *in, tn_text spelling, char *room) {
  size_t length = 0;
  for (tn_text rest = spelling; rest.size_bytes > 0;) {
    character next = first_character(rest);
    if (in->is_byte_level) {
      int byte = byte_of_character(next.code);
      if (byte < 0) return spelling;
      room[length++] = (char)byte;
    } else if (next.code == 0x2581) {
      room[length++] = ' ';
    } else {
      memcpy(room + length, rest.bytes, next.size_bytes);
      length += next.size_bytes;
    }
    rest = text_between(rest, next.size_bytes, rest.size_bytes);
  }
  return (tn_text){room, length};
}

/* The byte that "<0x0A>" stands for, or -1. */
static int spelled_byte(tn_text spelling) {
  if (spelling.size_bytes != 6 || memcmp(spelling.bytes, "<0x", 3) != 0) return -1;
  char digits[] = {spelling.bytes[3], spelling.bytes[4], 0};
  bool is_hex = strspn(digits, "0123456789ABCDEF") == 2 && spelling.bytes[5] == '>';
  return is_hex ? (int)strtol(digits, NULL, 16) : -1;
}

static void require_short(size_t size_bytes) {
  if (size_bytes <= LONGEST_TOKEN_BYTES) return;
  raise_error(TN_ERROR_UNSUPPORTED, "a token has %zu bytes, and may have %d", size_bytes,
              LONGEST_TOKEN_BYTES);
}

/* ---- Tokens */

void vocabulary_reserve(tn_tokenizer *made, int64_t token_count, size_t merge_count) {
  made->token_count =
      (int32_t)whole_number((double)token_count, "the number of tokens", 1, MOST_TOKENS);
  whole_number((double)merge_count, "the number of merges", 0, MOST_TOKENS);
  made->tokens = NEW_ARRAY(made->memory, token, token_count);
  made->by_bytes = (table){.memory = made->memory};
  made->added.by_spelling = made->normalized.by_spelling = made->by_bytes;
  made->unknown = made->start = NO_TOKEN;
  for (int byte = 0; byte < BYTE_VALUES; byte++) made->byte_tokens[byte] = NO_TOKEN;
  made->merge_mask = (size_t)power_of_two_above((int64_t)merge_count * 5 / 4 + 1) - 1;
  made->merges = NEW_ARRAY(made->memory, merge, made->merge_mask + 1);
}

static void list_added(token_finder *list, const token *added, tn_text spelling) {
  if (spelling.size_bytes == 0) return;
  require_utf8(spelling, "an added token");
  *table_place(&list->by_spelling, spelling.bytes, spelling.size_bytes) = added;
  list->is_first_byte[(unsigned char)spelling.bytes[0]] = true;
  list->is_length[spelling.size_bytes] = true;
  list->longest_bytes = (int)larger(list->longest_bytes, (int64_t)spelling.size_bytes);
}

void vocabulary_add_normalized(tn_tokenizer *made, token *added, tn_text normal_spelling) {
  require_short(normal_spelling.size_bytes);
  added->is_normalized = true;
  list_added(&made->normalized, added, normal_spelling);
}

token *vocabulary_define(tn_tokenizer *made, int64_t id, tn_text spelling, token_kind kind) {
  ENSURE(0 <= id && id < made->token_count);
  require_short(spelling.size_bytes);
  token *defined = &made->tokens[id];
  char room[LONGEST_TOKEN_BYTES];
  bool is_added = kind == TOKEN_ADDED || kind == TOKEN_SPECIAL;
  tn_text bytes = is_added && made->is_byte_level ? spelling : plain_bytes(made, spelling, room);
  int byte = made->is_byte_level || is_added ? -1 : spelled_byte(spelling);
  if (byte >= 0) {
    room[0] = (char)byte;
    bytes = (tn_text){room, 1};
    kind = TOKEN_BYTE;
  }
  *defined = (token){arena_copy(made->memory, bytes.bytes, bytes.size_bytes),
                     (uint16_t)bytes.size_bytes, .kind = (uint8_t)kind};
  if (is_added) list_added(&made->added, defined, spelling);
  if (kind == TOKEN_NORMAL) *table_place(&made->by_bytes, bytes.bytes, bytes.size_bytes) = defined;
  if (byte >= 0 || (made->is_byte_level && kind == TOKEN_NORMAL && bytes.size_bytes == 1)) {
    made->byte_tokens[(unsigned char)bytes.bytes[0]] = (int32_t)id;
  }
  return defined;
}

int32_t find_token(const tn_tokenizer *in, tn_text bytes) {
  const token *found = table_find(&in->by_bytes, bytes.bytes, bytes.size_bytes);
  return found && found->kind != TOKEN_SPECIAL ? (int32_t)(found - in->tokens) : NO_TOKEN;
}

int32_t find_added_token(const tn_tokenizer *in, tn_text bytes) {
  const token *found = table_find(&in->added.by_spelling, bytes.bytes, bytes.size_bytes);
  return found ? (int32_t)(found - in->tokens) : NO_TOKEN;
}

/* ---- Merges */

static merge *probe(const tn_tokenizer *in, int32_t left, int32_t right) {
  uint64_t hash = ((uint64_t)(uint32_t)left << 32 | (uint32_t)right) * UINT64_C(0x9e3779b97f4a7c15);
  for (size_t at = (size_t)(hash >> 40);; at++) {
    merge *next = &in->merges[at & in->merge_mask];
    if (!next->rank || (next->left == left && next->right == right)) return next;
  }
}

const merge *find_merge(const tn_tokenizer *in, int32_t left, int32_t right) {
  const merge *found = probe(in, left, right);
  return found->rank ? found : NULL;
}

/* One that involves a special token, or a token that is not there, is never made. */
void vocabulary_add_merge(tn_tokenizer *made, size_t rank, tn_text left, tn_text right) {
  require_short(left.size_bytes + right.size_bytes);
  char both[LONGEST_TOKEN_BYTES];
  left = plain_bytes(made, left, both);
  right = plain_bytes(made, right, both + left.size_bytes);
  if (left.bytes != both || right.bytes != both + left.size_bytes) return;
  merge added = {find_token(made, left), find_token(made, right),
                 find_token(made, (tn_text){both, left.size_bytes + right.size_bytes}),
                 (int32_t)rank + 1};
  if (added.left == NO_TOKEN || added.right == NO_TOKEN || added.result == NO_TOKEN) return;
  *probe(made, added.left, added.right) = added;
}

void vocabulary_add_spelled_merge(tn_tokenizer *made, size_t rank, tn_text pair) {
  const char *space = memchr(pair.bytes, ' ', pair.size_bytes);
  if (!space) raise_error(TN_ERROR_FILE, "merge %zu of the tokeniser is not a pair", rank);
  size_t middle = (size_t)(space - pair.bytes);
  vocabulary_add_merge(made, rank, text_between(pair, 0, middle),
                       text_between(pair, middle + 1, pair.size_bytes));
}

void add_splitter(tn_tokenizer *made, const char *expression, bool is_literal) {
  enum { MOST_SPLITTERS = 16 };
  whole_number(made->splitters.count, "the number of pre-tokenisers", 0, MOST_SPLITTERS - 1);
  PUSH(made->memory, made->splitters, pattern_compile(made->memory, expression, is_literal));
}
