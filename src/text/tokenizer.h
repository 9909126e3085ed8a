/* The inside of a tokeniser. Files spell tokens in an alphabet of their own, with a character for
 * each byte or with U+2581 for a space; here every token is the plain bytes that it stands for. */
#ifndef TENTER_TEXT_TOKENIZER_H
#define TENTER_TEXT_TOKENIZER_H

#include "eval/context.h"
#include "tenter/tokenizer.h"
#include "text/location.h"
#include "text/unicode.h"

enum { NO_TOKEN = -1, MOST_TOKENS = 1 << 22, LONGEST_TOKEN_BYTES = 1 << 10, BYTE_VALUES = 256 };

typedef enum token_kind {
  TOKEN_UNUSED,
  TOKEN_NORMAL,
  TOKEN_BYTE,    /* spelled <0x0A>, for characters that have no token */
  TOKEN_ADDED,   /* found in the text before that is split */
  TOKEN_SPECIAL, /* likewise, but never in a message, and it has no text */
} token_kind;

typedef struct token {
  const char *bytes;
  uint16_t size_bytes;
  uint8_t kind;
  bool eats_space_before : 1, eats_space_after : 1;
  bool is_normalized : 1; /* an added token that is looked for only once the text is */
  float score;
} token;

typedef struct merge {
  int32_t left, right, result;
  int32_t rank; /* from 1; 0 marks a gap */
} merge;

/* Which stretches of text, between added tokens, are given a space to begin with once normal. */
typedef enum leading_space {
  NO_SPACE,
  SPACE_IF_MISSING,
  SPACE_IF_MISSING_AT_START,
} leading_space;

typedef LIST(int32_t) token_list;

/* Tokens to look for in a text. */
typedef struct token_finder {
  table by_spelling;
  bool is_first_byte[BYTE_VALUES], is_length[LONGEST_TOKEN_BYTES + 1];
  int longest_bytes;
} token_finder;

struct tn_tokenizer {
  tn_context *context;
  arena *memory;
  bool is_callers;          /* else a model owns it */
  arena *encoded, *decoded; /* the latest results */

  token *tokens;
  int32_t token_count;
  table by_bytes;
  int32_t byte_tokens[BYTE_VALUES], unknown;
  bool is_byte_level; /* merging starts from bytes, not from characters */
  bool fuses_unknown, prefers_whole_words;
  merge *merges; /* a hash table; without one, the pair that makes the best-scored token merges */
  size_t merge_mask;

  token_finder added;      /* all of them, as they are spelled */
  token_finder normalized; /* those that are normalised, as they then are */

  LIST(const normalizer *) normalizers;
  bool prepends_mark, marks_spaces; /* with U+2581, as the last steps of normalising */
  leading_space space;
  LIST(const pattern *) splitters; /* each cuts the pieces of the one before at its matches */
  token_list before, after;        /* around a document */
  const char *chat_template;
  int32_t start; /* what the template calls bos_token, or NO_TOKEN */
};

/* ---- Building: vocabulary.c, and a reader for each format */

tn_tokenizer *tokenizer_read(tn_context *context, arena *memory, const location *from);
void read_tokenizer_json(tn_tokenizer *made, const location *from, arena *scratch);
void read_tokenizer_gguf(tn_tokenizer *made, const gguf *file);

/* `is_byte_level` must be set by now. The tokens start as unused ones. */
void vocabulary_reserve(tn_tokenizer *made, int64_t token_count, size_t merge_count);
token *vocabulary_define(tn_tokenizer *made, int64_t id, tn_text spelling, token_kind kind);
void vocabulary_add_normalized(tn_tokenizer *made, token *added, tn_text normal_spelling);
void vocabulary_add_merge(tn_tokenizer *made, size_t rank, tn_text left, tn_text right);
void vocabulary_add_spelled_merge(tn_tokenizer *made, size_t rank, tn_text pair); /* "a b" */
void add_splitter(tn_tokenizer *made, const char *expression, bool is_literal);

extern const char gpt2_words[], space_mark[];

/* These give NO_TOKEN or NULL for what there is not. */
int32_t find_token(const tn_tokenizer *in, tn_text bytes);
int32_t find_added_token(const tn_tokenizer *in, tn_text bytes);
const merge *find_merge(const tn_tokenizer *in, int32_t left, int32_t right);

/* ---- Encoding: encode.c, merge.c and chat.c */

typedef struct encoder {
  const tn_tokenizer *tokenizer;
  arena *memory;
  token_list tokens;
  struct merger *room; /* for merge_word, which makes it */
} encoder;

tn_text normalize_text(const tn_tokenizer *in, tn_text valid, arena *memory);
void encode_text(encoder *job, tn_text valid, bool finds_special);
void merge_word(encoder *job, tn_text word);
void encode_chat(encoder *job, const tn_message *messages, int count);

/* Whether it has any part in one of the chat formats, and whether it ends a turn in one. */
bool is_chat_marker(const tn_tokenizer *in, int32_t id);
bool ends_turn(const tn_tokenizer *in, int32_t id);

/* ---- Decoding: decode.c */

/* A zeroed one, but for the first two fields, is in the middle of a text. */
typedef struct detokenizer {
  const tn_tokenizer *tokenizer;
  text out;         /* always valid UTF-8 */
  bool is_at_start; /* where the space that encoding adds is left out */
  char held[4];     /* the start of a character */
  size_t held_bytes;
} detokenizer;

void detokenize(detokenizer *job, int32_t id);
void detokenize_end(detokenizer *job);

void require_tokens(tn_tokens tokens, int64_t vocabulary_size);

#endif
