/* tokenizer.json, as the `tokenizers` library writes it for byte-level and for SentencePiece-style
 * byte-pair encoding. A step that would change the tokens, and that is not done here, is refused.
 */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "runtime/host.h"
#include "text/tokenizer.h"

static _Noreturn void refuse_step(field step, const char *role) {
  raise_error(TN_ERROR_UNSUPPORTED, "%s: the %s %s is not one that Tenter has, with these settings",
              step.file, role,
              quoted_string(step.json->memory, field_string(field_member(step, "type"), "")));
}

static bool has_type(field step, const char *type) {
  return field_is(field_member(step, "type"), type);
}

/* Jansson bounds the depth of this recursion. */
static void read_steps(tn_tokenizer *made, field step, const char *list_key,
                       void (*read)(tn_tokenizer *, field)) {
  if (!step.value) return;
  if (!has_type(step, "Sequence")) read(made, step);
  field list = field_member(step, list_key);
  for (size_t n = 0; n < field_length(list); n++) {
    read_steps(made, field_item(list, n), list_key, read);
  }
}

static void read_normalizer(tn_tokenizer *made, field step) {
  if (has_type(step, "Prepend") && field_is(field_member(step, "prepend"), space_mark)) {
    made->prepends_mark = true;
    return;
  }
  if (has_type(step, "Replace") && field_is(field_member(step, "content"), space_mark) &&
      field_is(field_member(field_member(step, "pattern"), "String"), " ")) {
    made->marks_spaces = true;
    return;
  }
  const normalizer *form =
      normalizer_create(made->memory, field_string(field_member(step, "type"), ""));
  if (!form) refuse_step(step, "normaliser");
  PUSH(made->memory, made->normalizers, form);
}

static void read_metaspace(tn_tokenizer *made, field step) {
  field scheme = field_member(step, "prepend_scheme");
  if (field_flag(field_member(step, "add_prefix_space"), true) && !field_is(scheme, "never")) {
    made->space = field_is(scheme, "first") ? SPACE_IF_MISSING_AT_START : SPACE_IF_MISSING;
  }
  if (field_flag(field_member(step, "split"), true)) add_splitter(made, " [^ ]*", false);
}

static void read_pre_tokenizer(tn_tokenizer *made, field step) {
  bool is_first = made->splitters.count == 0;
  bool adds_space = field_flag(field_member(step, "add_prefix_space"), false);
  if (made->is_byte_level) refuse_step(step, "pre-tokeniser");
  if (has_type(step, "ByteLevel") && (is_first || !adds_space)) {
    made->is_byte_level = true;
    if (adds_space) made->space = SPACE_IF_MISSING;
    if (field_flag(field_member(step, "use_regex"), true)) add_splitter(made, gpt2_words, false);
  } else if (has_type(step, "Digits")) {
    bool is_single = field_flag(field_member(step, "individual_digits"), false);
    add_splitter(made, is_single ? "\\p{N}" : "\\p{N}+", false);
  } else if (has_type(step, "Split") && field_is(field_member(step, "behavior"), "Isolated")) {
    field pattern = field_member(step, "pattern"), literal = field_member(pattern, "String");
    add_splitter(made, field_string(literal.value ? literal : field_member(pattern, "Regex"), ""),
                 literal.value != NULL);
  } else if (has_type(step, "Metaspace") && is_first &&
             field_is(field_member(step, "replacement"), space_mark)) {
    read_metaspace(made, step);
  } else {
    refuse_step(step, "pre-tokeniser");
  }
}

static int32_t read_id(field id, int64_t token_count) {
  return (int32_t)whole_number(field_number(id, NAN), "the id of a token", 0, token_count - 1);
}

static void read_post_processor(tn_tokenizer *made, field step) {
  if (has_type(step, "ByteLevel")) return;
  if (!has_type(step, "TemplateProcessing")) refuse_step(step, "post-processor");
  field parts = field_member(step, "single");
  token_list *side = &made->before;
  for (size_t n = 0; n < field_length(parts); n++) {
    field special = field_member(field_item(parts, n), "SpecialToken");
    if (!special.value) side = &made->after;
    const char *name = field_string(field_member(special, "id"), "");
    field ids = field_member(field_member(field_member(step, "special_tokens"), name), "ids");
    for (size_t i = 0; i < field_length(ids); i++) {
      PUSH(made->memory, *side, read_id(field_item(ids, i), made->token_count));
    }
  }
}

/* ---- The vocabulary */

static int64_t count_tokens(field vocabulary, field added) {
  int64_t count = 0;
  for (field next = field_first(vocabulary); next.key; next = field_next(vocabulary, next)) {
    count = larger(count, read_id(next, MOST_TOKENS) + 1);
  }
  for (size_t n = 0; n < field_length(added); n++) {
    count = larger(count, read_id(field_member(field_item(added, n), "id"), MOST_TOKENS) + 1);
  }
  return count;
}

static void read_added_token(tn_tokenizer *made, field added) {
  const char *content = field_string(field_member(added, "content"), "");
  if (field_flag(field_member(added, "single_word"), false)) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s: the token %s is for whole words only", added.file,
                quoted_string(made->memory, content));
  }
  bool is_special = field_flag(field_member(added, "special"), false);
  token *defined =
      vocabulary_define(made, read_id(field_member(added, "id"), made->token_count),
                        text_of_string(content), is_special ? TOKEN_SPECIAL : TOKEN_ADDED);
  defined->eats_space_before = field_flag(field_member(added, "lstrip"), false);
  defined->eats_space_after = field_flag(field_member(added, "rstrip"), false);
  if (field_flag(field_member(added, "normalized"), false)) {
    vocabulary_add_normalized(made, defined,
                              normalize_text(made, text_of_string(content), made->memory));
  }
}

static tn_text text_of_field(field string) {
  return text_of_string(field_string(string, ""));
}

static void read_vocabulary(tn_tokenizer *made, field model, field added) {
  field vocabulary = field_member(model, "vocab"), merges = field_member(model, "merges");
  vocabulary_reserve(made, count_tokens(vocabulary, added), field_length(merges));
  for (field next = field_first(vocabulary); next.key; next = field_next(vocabulary, next)) {
    vocabulary_define(made, read_id(next, made->token_count), text_of_string(next.key),
                      TOKEN_NORMAL);
  }
  for (size_t n = 0; n < field_length(added); n++) read_added_token(made, field_item(added, n));
  for (size_t rank = 0; rank < field_length(merges); rank++) {
    field pair = field_item(merges, rank);
    if (field_length(pair) == 2) {
      vocabulary_add_merge(made, rank, text_of_field(field_item(pair, 0)),
                           text_of_field(field_item(pair, 1)));
    } else {
      vocabulary_add_spelled_merge(made, rank, text_of_field(pair));
    }
  }
  const char *unknown = field_string(field_member(model, "unk_token"), NULL);
  field id = field_member(vocabulary, unknown ? unknown : "");
  if (unknown && id.value) made->unknown = read_id(id, made->token_count);
  made->fuses_unknown = field_flag(field_member(model, "fuse_unk"), false);
  made->prefers_whole_words = field_flag(field_member(model, "ignore_merges"), false);
}

/* ---- The whole */

static const char *read_chat_template(arena *memory, const char *folder, field settings,
                                      arena *scratch) {
  static const char name[] = "chat_template.jinja";
  const char *path = format_string(scratch, "%s/%s", folder, name);
  if (is_file_for(path, R_OK)) {
    tn_text content = load_file(scratch, path, name, false);
    return format_string(memory, "%.*s", (int)smaller((int64_t)content.size_bytes, INT32_MAX),
                         content.bytes);
  }
  field given = field_member(settings, "chat_template");
  if (field_length(given) > 0) given = field_member(field_item(given, 0), "template");
  return given.value ? format_string(memory, "%s", field_string(given, "")) : NULL;
}

static int32_t read_start_token(const tn_tokenizer *in, field settings) {
  field given = field_member(settings, "bos_token");
  if (json_is_object(given.value)) given = field_member(given, "content");
  if (given.value) return find_added_token(in, text_of_field(given));
  return in->before.count ? in->before.items[0] : NO_TOKEN;
}

void read_tokenizer_json(tn_tokenizer *made, const location *from, arena *scratch) {
  field file = read_main_file(scratch, from, "tokenizer.json"), model = field_member(file, "model");
  if (!model.value) raise_error(TN_ERROR_FILE, "%s describes no tokeniser", file.file);
  bool is_pairs = has_type(model, "BPE") ||
                  (!field_member(model, "type").value && field_member(model, "merges").value);
  if (!is_pairs || *field_string(field_member(model, "continuing_subword_prefix"), "") ||
      *field_string(field_member(model, "end_of_word_suffix"), "")) {
    refuse_step(model, "tokeniser");
  }
  read_steps(made, field_member(file, "normalizer"), "normalizers", read_normalizer);
  read_steps(made, field_member(file, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer);
  read_vocabulary(made, model, field_member(file, "added_tokens"));
  read_steps(made, field_member(file, "post_processor"), "processors", read_post_processor);
  field settings = field_read(scratch, from->folder, "tokenizer_config.json");
  made->chat_template = read_chat_template(made->memory, from->folder, settings, scratch);
  made->start = read_start_token(made, settings);
}
